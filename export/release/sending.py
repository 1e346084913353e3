"""Publish a signed order to the broker, and wait for the gateway's receipt. No hub is needed."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

import msgspec

from edge_runtime.actions.action import Request
from edge_runtime.actions.definitions.cancellation import CancelRequest
from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.publish import ALERTS, decode_alert_records
from edge_runtime.clock import get_system_time
from edge_runtime.mqtt.endpoint import Endpoint
from edge_runtime.protocol import topics
from edge_runtime.protocol.orders import (
    INDEX,
    RECEIPTS,
    SETTINGS,
    Receipt,
    build_order_topic,
    decode_index,
    encode_index,
)
from edge_runtime.protocol.release import compute_envelope_id
from edge_runtime.site.user_input import parse_user_time
from edge_runtime.site.values import parse_zone
from export.release.delivery import Delivery
from export.release.orders import ReleaseError
from export.release.signing import Signer
from export.release.waiting_orders import WaitingOrder, decode_waiting_orders, find_duplicate, sign_request


class OrderReader:
    """Reads what the broker retains about one site: its status, settings, alerts and waiting orders."""

    def __init__(
        self, endpoint: Endpoint, site: str, alert_ids: Iterable[str] = (), order_ids: Iterable[str] = ()
    ) -> None:
        """Connect to the broker.

        `alert_ids` and `order_ids` get exact subscriptions, because AWS IoT sends no retained messages for a wildcard.
        """
        self._site = site
        filters = [f"{topics.build_topic(site, level)}/+" for level in (ALERTS, RECEIPTS)]
        filters += [
            *(build_order_topic(site, level) for level in (INDEX, *order_ids)),
            *(topics.build_topic(site, ALERTS, alert_id) for alert_id in alert_ids),
        ]
        self._delivery = Delivery(
            endpoint, [site], [*filters, build_order_topic(site, "+"), topics.build_topic(site, SETTINGS)]
        )
        self.status = self._delivery.statuses.get(site)

    def close(self) -> None:
        """Close the broker connection."""
        self._delivery.close()

    @property
    def settings(self) -> bytes:
        """The site's encoded `EditableSettings`, or b"" if none are retained."""
        return self._delivery.last_payloads.get(topics.build_topic(self._site, SETTINGS), b"")

    @property
    def alerts(self) -> dict[str, Alert]:
        """The site's open alerts, by id."""
        prefix, open_alerts = f"{topics.build_topic(self._site, ALERTS)}/", []
        for topic, payload in self._delivery.last_payloads.items():
            with suppress(ValueError, RecursionError):
                open_alerts += (
                    [r.record for r in decode_alert_records(payload)] if topic.startswith(prefix) else []
                )
        return {alert.id: alert for alert in open_alerts}

    @property
    def waiting_orders(self) -> list[WaitingOrder]:
        """The site's retained orders, oldest first."""
        prefix, payloads = build_order_topic(self._site, ""), self._delivery.last_payloads
        envelopes = [payload for topic, payload in payloads.items() if topic.startswith(prefix)]
        return decode_waiting_orders(envelopes, self.status, get_system_time())


class OrderSender(OrderReader):
    """Sends orders to one site, signed by `signer`."""

    def __init__(
        self,
        endpoint: Endpoint,
        signer: Signer,
        site: str,
        alert_ids: Iterable[str] = (),
        order_ids: Iterable[str] = (),
    ) -> None:
        super().__init__(endpoint, site, alert_ids, order_ids)
        self._signer = signer

    def parse_time(self, text: str) -> int:
        """Parse `text` in the site's time zone to milliseconds.

        Raises `ReleaseError` if the zone is unknown and `text` has no offset.
        """
        try:
            zone = parse_zone(self.status.timezone) if self.status else UTC
        except ValueError as error:
            raise ReleaseError(str(error)) from None
        time = parse_user_time(text, zone)
        if not self.status and not datetime.fromisoformat(text.strip()).tzinfo:
            raise ReleaseError(
                f"the broker does not know the time zone of {self._site}: "
                "add the offset to the time, like '2024-03-01 14:30+01:00'"
            )
        return time

    def send_order(self, request: Request) -> str:
        """Sign and publish `request` as an order, and return its id once the broker has retained it.

        It builds on the waiting orders. Raises RequestError for a cancellation that is not possible.
        """
        request, waiting = request.bind_to_time(get_system_time()), self.waiting_orders
        if duplicate := find_duplicate(request, waiting):
            return duplicate.id
        envelope = sign_request(self._signer, self._site, request, self.status, waiting)
        self._delivery.publish_and_confirm(
            build_order_topic(self._site, order_id := compute_envelope_id(envelope)), envelope
        )
        if isinstance(request, CancelRequest):
            self._delivery.publish_and_confirm(build_order_topic(self._site, request.order), b"")
        indexed_ids = decode_index(
            self._delivery.last_payloads.get(index_topic := build_order_topic(self._site, INDEX), b"")
        )
        self._delivery.publish_and_confirm(index_topic, encode_index([*indexed_ids, order_id]))
        return order_id

    def wait_for_receipt(self, order_id: str, timeout_seconds: float) -> Receipt | None:
        """Return the receipt for `order_id`, or None if no valid one arrives within `timeout_seconds`."""
        topic, deadline = topics.build_topic(self._site, RECEIPTS, order_id), monotonic() + timeout_seconds
        while topic not in self._delivery.last_payloads and monotonic() < deadline:
            self._delivery.poll_messages(0.1)
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(self._delivery.last_payloads.get(topic, b""), type=Receipt)
        return None
