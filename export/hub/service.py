"""The hub as a service: its link to the central broker, its page, and its own health."""

import logging
from pathlib import Path
from typing import Any, cast

import msgspec

from edge_runtime.actions.definitions.alerts import AlertRequest
from edge_runtime.actions.definitions.inspections import PhotoRequest
from edge_runtime.actions.handlers.alerts import apply_to_annunciator
from edge_runtime.actions.handlers.inspections import store_photo
from edge_runtime.actions.registry import decode_request
from edge_runtime.alerts.annunciator import get_monotonic_ms
from edge_runtime.alerts.dispatch import ROUTE_FAILURE_CHECK, matches_route
from edge_runtime.clock import get_system_time
from edge_runtime.mqtt.endpoint import parse_uplink_endpoint
from edge_runtime.mqtt.link import MAX_BYTES_PER_POLL, Link, Message
from edge_runtime.protocol.release import compute_envelope_id, shorten_hex
from edge_runtime.protocol.status import Status
from edge_runtime.secret_files import resolve_secret_path
from edge_runtime.service.connections import SESSION_PROBLEM, Connections
from edge_runtime.service.control import RequestError
from edge_runtime.service.inbox import Inbox
from edge_runtime.service.loop import Service
from edge_runtime.service.status import build_stored_status
from edge_runtime.service.systemd import notify_systemd
from edge_runtime.store.database import Database
from edge_runtime.store.outbox import BROKER
from edge_runtime.store.sites import HUB, read_description
from edge_runtime.times import MINUTE
from export.hub.hub import POSTGRES_CHECK, Hub
from export.hub.intake import TOPICS
from export.hub.orders import dismiss_refused_order, read_waiting_orders
from export.hub.page import create_page_server
from export.hub.postgres_process import PostgresProcess
from export.hub.releases import PartFetcher
from export.hub.settings import HubSettings
from export.hub.site_replica import SiteReplica
from export.release.signing import Signer
from export.release.waiting_orders import find_duplicate, sign_request

_COMMIT_BATCH_BYTES = 4 * 2**20
_MAX_MAINTENANCE_DELAY = MINUTE  # during a backlog
_POSTGRES_ALERT_DELAY = 15 * MINUTE  # replication recovers by itself, so a server restart needs no alert
_NO_ROUTE_MESSAGE = (
    "it has an unacknowledged alarm, and no route on which to tell anyone: add [[alerts.routes]] to its "
    "settings"
)

log = logging.getLogger(__name__)


class _MessageInbox(Inbox):
    """Buffers the gateways' messages, undecoded, until the next commit."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[Message] = []
        self._size = 0
        self.has_backlog = False  # whether more was waiting on the link than one poll reads

    @property
    def fill_ratio(self) -> float:
        return self._size / _COMMIT_BATCH_BYTES

    def collect_messages(self, link: Link) -> int:
        """Buffer the messages that `link` has received, update `has_backlog`, and return their count."""
        previous_size, count = self._size, super().collect_messages(link)
        self.has_backlog |= self._size - previous_size >= MAX_BYTES_PER_POLL
        return count

    def buffer_message(self, message: Message, link: Link) -> None:
        """Append `message` to the buffer."""
        self.messages.append(message)
        self._size += len(message.topic) + len(message.payload)

    def clear_buffer(self, link: Link) -> None:
        """Clear the buffer."""
        self.messages, self._size, self.has_backlog = [], 0, False


class HubService(Service[Hub]):
    """The main loop of `damsight hub`. `broker` is a URL that overrides the one in `settings`."""

    # A commit writes a page or two for each site in it, however little that site has sent.
    tick_seconds, debounce_seconds, linger_seconds = 0.5, 0.005, 0.25

    def __init__(self, settings: HubSettings, state: Path, broker: str | None) -> None:
        self._settings, self._message_inbox = settings, _MessageInbox()
        self._has_reception_error, self._reception_changed_at = True, get_monotonic_ms()
        self._maintenance_time = get_monotonic_ms()
        connections = Connections(HUB, {BROKER: parse_uplink_endpoint(broker, settings.broker)})
        connections.broker.set_subscriptions(TOPICS)
        self._part_fetcher = PartFetcher()
        key = settings.operator_key_file
        self._signer = Signer(resolve_secret_path(key)) if key else None
        self._postgres = PostgresProcess(settings.postgres, state) if settings.postgres else None
        page = create_page_server(
            settings, state, shorten_hex(self._signer.public_key) if self._signer else None
        )
        super().__init__(HUB, state, connections, self._message_inbox, settings.alerts, page)

    def run_loop(self) -> None:
        """Run the main loop, and stop the replication subprocess when it ends."""
        try:
            super().run_loop()
        finally:
            if self._postgres:
                self._postgres.stop()

    def make_worker(self, database: Database) -> Hub:
        """Build the `Hub` from `database`."""
        return Hub(self._settings, database, self.interfaces.notifier, self._signer)

    def on_tick_start(self) -> None:
        """Record and log the time at which reception fails or recovers."""
        super().on_tick_start()
        reception_error = self._get_reception_error()
        if bool(reception_error) != self._has_reception_error:
            self._has_reception_error, self._reception_changed_at = bool(reception_error), get_monotonic_ms()
            log.log(
                logging.WARNING if reception_error else logging.INFO,
                "%s",
                reception_error or "listening to the gateways",
            )

    def process_batch(self, worker: Hub, storing: bool, ticking: bool) -> None:
        """Store the buffered messages and run the periodic tasks, each if it is due."""
        if storing:
            worker.ingest_messages(self._message_inbox.messages)
        if ticking:
            self._part_fetcher.store_parts(worker.intake.releases)
            sites = [site for site, contact in worker.intake.contacts.items() if contact.release]
            self._part_fetcher.update_subscriptions(self.connections.broker, worker.intake.releases, sites)
            now = get_monotonic_ms()
            has_backlog = (
                self._message_inbox.has_backlog and now - self._maintenance_time < _MAX_MAINTENANCE_DELAY
            )
            self._maintenance_time = self._maintenance_time if has_backlog else now
            worker.run_periodic_tasks(
                self._get_reception_error(), now - self._reception_changed_at, has_backlog
            )
            self._update_postgres_alert(worker)
            session_conflict = self.connections.get_problems().get(SESSION_PROBLEM, "")
            worker.active_alerts.update_state_alert(
                SESSION_PROBLEM, "", "instrument", "alarm", session_conflict, get_system_time()
            )

    def on_tick_end(self) -> None:
        """Poll the replication subprocess and notify systemd's watchdog."""
        if self._postgres:
            self._postgres.poll_process(is_receiving=not self._get_reception_error())
        notify_systemd("WATCHDOG=1", f"STATUS={self._get_reception_error() or 'listening'}")

    def get_status(self) -> Status:
        """Return the hub's own status, with its current problems."""
        status = Status(site=HUB)
        if hub := self.supervisor.worker:
            with self.supervisor.catch_storage_errors():
                status = build_stored_status(hub.store, (), hub.active_alerts.open.values())
        return msgspec.structs.replace(
            status,
            running=True,
            problems=self._collect_problems(),
            time=get_system_time(),
            links={BROKER: self.connections.broker.is_ready},
            notes=self.connections.get_broker_limitations(),
            page=self.interfaces.page_url,
        )

    def handle_request(self, worker: Hub, name: str, arguments: dict[str, Any]) -> object:
        """Execute a request from the control socket. Raises `RequestError` for one that only a gateway supports."""
        match name:
            case "act":
                request = cast(AlertRequest, decode_request(name, arguments))
                return apply_to_annunciator(worker.annunciator, request, get_system_time()).to_answer()
            case "forget":
                return worker.forget_site(**arguments)
            case "order":
                return self._send_order(worker, **arguments)
            case "dismiss":
                replica = _get_replica(worker, arguments["site"])
                return dismiss_refused_order(
                    replica, arguments["order_id"], arguments["by"], get_system_time()
                )
            case "site_photo":
                return _store_site_photo(_get_replica(worker, arguments["site"]), arguments["arguments"])
            case "receipt":
                return worker.intake.orders.receipts.get(arguments["id"])
        raise RequestError(
            "this is the hub's state directory, which holds only a copy: send that to the site as an order, "
            "with the `damsight` command of the same name"
        )

    def _send_order(self, hub: Hub, site: str, name: str, arguments: dict[str, Any]) -> str:
        """Sign and queue an order for `site`, and return its id."""
        if not self._signer:
            raise RequestError("this hub signs no orders: its settings have no `operator_key_file`")
        replica, now = _get_replica(hub, site), get_system_time()
        request, status = decode_request(name, arguments).bind_to_time(now), replica.contact.status
        if duplicate := find_duplicate(
            request, waiting := read_waiting_orders(hub.store.database, site, status)
        ):
            return duplicate.id
        envelope = sign_request(self._signer, site, request, status, waiting)
        try:
            hub.intake.orders.send_order(replica, envelope, now)
        except ValueError as error:
            raise RequestError(str(error)) from None
        return compute_envelope_id(envelope)

    def _update_postgres_alert(self, hub: Hub) -> None:
        replication = self._postgres
        if not replication or replication.is_working:
            hub.active_alerts.update_state_alert(
                POSTGRES_CHECK, "", "instrument", "watch", "", get_system_time()
            )
        elif get_monotonic_ms() - replication.failing_since >= _POSTGRES_ALERT_DELAY:
            reason = "the hub cannot write to PostgreSQL: `damsight-edge status` on its directory says why"
            hub.active_alerts.update_state_alert(
                POSTGRES_CHECK, "", "instrument", "watch", reason, get_system_time()
            )

    def _get_reception_error(self) -> str | None:
        return (
            "; ".join(
                text for component, text in self._collect_problems().items() if component in (BROKER, "disk")
            )
            or None
        )

    def _collect_problems(self) -> dict[str, str]:
        link = self.connections.broker
        link_problems = (
            {} if link.is_ready else {BROKER: f"{link.endpoint}: {link.error_message or 'not connected'}"}
        )
        problems = self.connections.get_problems()
        if (denial := problems.pop(BROKER, None)) and link.is_ready:  # it can receive, but not publish
            problems["acl"] = denial
        if self._postgres and self._postgres.error_message:
            problems[POSTGRES_CHECK] = self._postgres.error_message
        if (hub := self.supervisor.worker) and self._has_unrouted_alarm(hub):
            problems[ROUTE_FAILURE_CHECK] = _NO_ROUTE_MESSAGE
        return link_problems | problems | self.supervisor.get_problems() | self.interfaces.get_problems()

    def _has_unrouted_alarm(self, hub: Hub) -> bool:
        """Return whether an unacknowledged alarm matches no route, so that only the health checks can report it."""
        return any(
            not any(matches_route(route, alert) for route in self._settings.alerts.routes)
            for alert in hub.active_alerts.open.values()
            if alert.state == "unacknowledged" and alert.peak == "alarm"
        )


def _store_site_photo(replica: SiteReplica, arguments: dict[str, Any]) -> str:
    """Store a photo that was uploaded to the hub's page. It stays at the hub, since an order has no room for it."""
    if not (site := read_description(replica.archive.database, replica.site)):
        raise RequestError("the gateway has not described its site yet")
    request = decode_request(PhotoRequest.get_name(), arguments)
    assert isinstance(request, PhotoRequest)
    return store_photo(site, replica.archive, request, is_unsent=True).message


def _get_replica(hub: Hub, site: str) -> SiteReplica:
    if site not in hub.intake.contacts:
        raise RequestError(f"the fleet has no site {site!r}")
    return hub.intake.get_replica(site)
