"""The data source for a site's page on the hub. The hub's own alerts have such a page too."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.structs import asdict

from edge_runtime.actions.action import Request, Result, format_site_time
from edge_runtime.actions.definitions.cancellation import CancelRequest
from edge_runtime.actions.definitions.inspections import PhotoRequest
from edge_runtime.actions.definitions.settings import ConfigureRequest
from edge_runtime.actions.registry import decode_result
from edge_runtime.alerts.alert import MAX_NAME_LENGTH, Alert, validate_author_and_note
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.notification import alert_to_dict
from edge_runtime.clock import get_system_time
from edge_runtime.protocol.orders import ORDER_VALIDITY_PERIOD
from edge_runtime.service.control import RequestError, call_service
from edge_runtime.service.status import read_status
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.fleet import find_site_name
from edge_runtime.store.sites import HUB, read_description
from edge_runtime.times import format_duration
from edge_runtime.updates.site_file import format_key
from edge_runtime.web.health import build_gateway_checks, build_problem_checks
from edge_runtime.web.source import HealthCheck
from export.hub.contact import Contact, read_contact
from export.hub.fleet import is_hub_receiving, open_hub_store
from export.hub.hub import RECEPTION_CHECK
from export.hub.loss_alerts import LOSS_CHECK, get_loss_channel
from export.hub.orders import read_refused_orders, read_waiting_orders
from export.hub.settings import HubError
from export.release.waiting_orders import WaitingOrder

RECEIPT_TIMEOUT_SECONDS = 6  # the page's requests time out after 10 seconds
_PLACEHOLDER_CHANNELS = {"(undescribed)": Channel(role="point")}  # a Site needs a point


class SiteSource:
    """A `PageSource` for the site whose id is `number`. `key` is the short form of the hub's key for orders."""

    def __init__(self, state: Path, zone: ZoneInfo, number: str, key: str | None) -> None:
        self._state, self._zone, self._site_id, self._key = state, zone, number, key

    @property
    def site(self) -> Site:
        """The site's description, or a placeholder if its gateway has not sent one."""
        with self.open_archive() as archive:
            description = read_description(archive.database, archive.site)
        return description or Site(name=archive.site, timezone=self._zone, channels=_PLACEHOLDER_CHANNELS)

    @contextmanager
    def open_archive(self) -> Iterator[Archive]:
        """Yield the site's archive. Raises `HubError` if no site has this id."""
        with open_hub_store(self._state) as store:
            if not (name := find_site_name(store.database, self._site_id)):
                raise HubError("The hub knows no such site.")
            yield Archive(store.database, name)

    def check_health(self) -> tuple[int, list[HealthCheck]]:
        """Return the current time and the health checks for the site's page."""
        now, hub_status, (name, contact) = get_system_time(), read_status(self._state), self._read_contact()
        if not (status := hub_status if name == HUB else contact.status):
            return now, [HealthCheck("Contact", False, "the gateway has sent no status yet")]
        if name == HUB:
            return now, build_problem_checks(status) or [HealthCheck("Broker", True, "connected")]
        is_receiving = is_hub_receiving(hub_status)
        contact_text = f"last heard {format_duration(max(0, now - contact.heard))} ago"
        contact_text += ", stopped" * (not status.running) + "; the hub hears no gateway now" * (
            not is_receiving
        )
        is_in_contact = status.running and is_receiving and not _has_contact_alert(self._read_hub_alerts())
        checks = [HealthCheck("Contact", is_in_contact, contact_text)]
        if contact.behind:
            checks.append(HealthCheck("Record", False, contact.behind))
        order_texts = [
            *[f"{contact.refused_orders} refused"] * bool(contact.refused_orders),
            *[f"{contact.orders} waiting for the gateway"] * bool(contact.orders),
        ]
        unavailable_reason = self._explain_orders_unavailable(contact)
        is_ok = False if order_texts else None if unavailable_reason else True
        checks.append(
            HealthCheck("Orders", is_ok, ", ".join(order_texts) or unavailable_reason or "none waiting")
        )
        if contact.release:
            checks.append(HealthCheck("Waiting", False, contact.release))
        return now, build_gateway_checks(status, checks)

    def adapt_overview(self, overview: dict[str, Any]) -> dict[str, Any]:
        """Return `overview` with the hub's alerts about the site first, and with whether orders can be sent."""
        zone, now = ZoneInfo(overview["timezone"]), overview["now"]
        hub_alerts = [alert_to_dict(alert, zone, now) | {"channel": ""} for alert in self._read_hub_alerts()]
        can_send_orders = not self._explain_orders_unavailable(self._read_contact()[1])
        forwarded = [
            alert | {"forwarded": not can_send_orders} for alert in overview["alerts"] if alert["site"] != HUB
        ]
        channels = [
            channel for channel in overview["channels"] if channel["name"] not in _PLACEHOLDER_CHANNELS
        ]
        return overview | {
            "alerts": hub_alerts + forwarded,
            "channels": channels,
            "hub": True,
            "orders": can_send_orders,
            "open_orders": self.list_open_orders(),
        }

    def read_waiting_orders(self) -> list[WaitingOrder]:
        """Return the orders that wait for the site's gateway, oldest first."""
        site, contact = self._read_contact()
        with self.open_archive() as archive:
            return read_waiting_orders(archive.database, site, contact.status) if contact.orders else []

    def list_open_orders(self) -> list[dict[str, Any]]:
        """Return the refused orders that nobody has seen and the waiting ones, as `static/orders.js` shows them."""
        with self.open_archive() as archive:
            rows = [asdict(order) for order in read_refused_orders(archive.database, archive.site)]
            alerts = AlertLog(archive).list_open_alerts()
        for order_id, order, request, summary in self.read_waiting_orders():
            row: dict[str, Any] = {
                "id": order_id,
                "by": order.by[:MAX_NAME_LENGTH],
                "signed": order.counter,
                "summary": summary,
            }
            subjects = request.list_subjects() if request else []
            keys = (
                [format_key(edit.key) for edit in request.edits]
                if isinstance(request, ConfigureRequest)
                else []
            )
            rows.append(
                row
                | {"request": order.request, "subjects": subjects + keys, "time": order.arguments.get("time")}
            )
        zone = self.site.timezone
        for row in rows:
            row["signed"] = format_site_time(row["signed"], zone)
            for alert in alerts:
                if alert.id in row["subjects"] and (channel := alert.condition.channel):
                    row["summary"] = row["summary"].replace(alert.id, f"the alert on {channel}")
        return rows

    def dismiss_order(self, order_id: str, by: str) -> Result:
        """Record that `by` has seen the refused order `order_id`. Raises RequestError if it is not listed."""
        arguments = {"site": self._read_contact()[0], "order_id": order_id, "by": by}
        return Result(call_service(self._state, "dismiss", arguments))

    def send_request(self, request: Request) -> Result:
        """Execute an action on the hub's own alerts locally, or send any other request to the gateway as an order.

        Waits up to `RECEIPT_TIMEOUT_SECONDS` for the answer. Raises `RequestError` if the order cannot be sent or
        is refused.
        """
        site, contact = self._read_contact()
        hub_alerts = self._read_hub_alerts()
        name, arguments = request.get_name(), request.to_arguments()
        if site == HUB or {alert.id for alert in hub_alerts}.intersection(request.list_subjects()):
            return decode_result(request, call_service(self._state, name, arguments))
        if unavailable_reason := self._explain_orders_unavailable(contact):
            raise RequestError(unavailable_reason)
        validate_author_and_note(request.by, request.note)
        if isinstance(request, PhotoRequest):
            return Result(call_service(self._state, "site_photo", {"site": site, "arguments": arguments}))
        order_id = call_service(self._state, "order", {"site": site, "name": name, "arguments": arguments})
        is_offline = _has_contact_alert(hub_alerts) or not (contact.status and contact.status.running)
        deadline = time.monotonic() + (0 if is_offline else RECEIPT_TIMEOUT_SECONDS)
        while (
            not (receipt := call_service(self._state, "receipt", {"id": order_id}))
            and time.monotonic() < deadline
        ):
            time.sleep(0.2)
        if not receipt:
            validity = format_duration(ORDER_VALIDITY_PERIOD)
            return Result(
                "Cancelled. If the gateway had carried it out already, this page will say so."
                if isinstance(request, CancelRequest)
                else f"Sent, but not done yet: the order waits up to {validity} for the gateway."
            )
        if not receipt["done"]:  # the sender sees the refusal now
            with suppress(RequestError):
                self.dismiss_order(order_id, request.by)
        if not (receipt["done"] or "result" in receipt):
            raise RequestError(f"the gateway refused it: {receipt['answer']}")
        return decode_result(request, receipt.get("result", receipt["answer"]))

    def _explain_orders_unavailable(self, contact: Contact) -> str:
        if not self._key:
            return "this page cannot send any: the hub has no operator's key"
        if not (contact.status and self._key in contact.status.operators):
            return "this page cannot send any: the gateway was not given the hub's key with --operator"
        return ""

    def _read_contact(self) -> tuple[str, Contact]:
        with self.open_archive() as archive:
            return archive.site, read_contact(archive.database, archive.site)

    def _read_hub_alerts(self) -> list[Alert]:
        """Return the hub's open alerts that concern this site: its silence, its loss, or a reception failure."""
        with self.open_archive() as archive:
            site, alerts = archive.site, AlertLog(Archive(archive.database, HUB)).list_open_alerts()
        return [
            alert
            for alert in alerts
            if site == HUB
            or alert.condition.channel in (site, get_loss_channel(site))
            or alert.condition.check == RECEPTION_CHECK
        ]


def _has_contact_alert(hub_alerts: list[Alert]) -> bool:
    return any(alert.condition.check != LOSS_CHECK for alert in hub_alerts)
