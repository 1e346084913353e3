"""The gateway service: its broker connections, page, heartbeat and site file reload."""

import logging
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from edge_runtime.clock import Clock
from edge_runtime.errors import DamsightError, SiteError
from edge_runtime.gateway import requests
from edge_runtime.gateway.arrivals import ReadingInbox
from edge_runtime.gateway.centre import CentreListener
from edge_runtime.gateway.endpoints import resolve_site_endpoints
from edge_runtime.gateway.fallback import FallbackSession
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.gateway.heartbeat import StatusReporter
from edge_runtime.gateway.offline_install import handle_install_request
from edge_runtime.mqtt.link import Link
from edge_runtime.protocol.status import Status
from edge_runtime.service.connections import Connections
from edge_runtime.service.interfaces import Page
from edge_runtime.service.loop import Service
from edge_runtime.service.systemd import notify_systemd
from edge_runtime.site.file import Site, read_site
from edge_runtime.store import stored_values
from edge_runtime.store.database import Database
from edge_runtime.updates.downlink import Downlink
from edge_runtime.updates.model_repository import ModelRepository

log = logging.getLogger(__name__)


class GatewayService(Service[Gateway]):
    """Runs a Gateway in the service loop.

    `keys` may sign releases, and `operators` may sign orders. `broker` and `uplink` override the site file's URLs.
    The constructor raises DamsightError for an invalid address or secret.
    """

    # A commit waits for the remainder of a scan, which avoids most disk writes.
    tick_seconds, debounce_seconds, linger_seconds = 1.0, 0.003, 0.02

    def __init__(
        self,
        site_file: Path,
        site: Site,
        state: Path,
        broker: str | None = None,
        uplink: str | None = None,
        keys: Collection[str] = (),
        first_model: bytes | None = None,
        operators: Collection[str] = (),
    ) -> None:
        self._site_file, self._site, self._keys, self._urls = site_file, site, keys, (broker, uplink)
        self._first_model, self._is_reload_pending = first_model, False
        self._clock, self._has_backlog = Clock(), False
        self._fallback_session: FallbackSession | None = None
        self._arrivals = ReadingInbox(site, self._clock)
        self._downlink = Downlink(site.name)
        self._checked_connection: tuple[Link | None, int] = None, 0  # the last whose session was recorded
        connections = Connections(site.name, resolve_site_endpoints(site, *self._urls))
        connections.broker.set_subscriptions(self._arrivals.topics)
        super().__init__(
            site.name, state, connections, self._arrivals, site.alerts, _create_page(site, state)
        )
        self._centre = CentreListener(
            site_file, self.supervisor, connections, operators, self.wake_loop, self.request_reload
        )
        self._reporter = StatusReporter(
            site, self._clock, self.supervisor, connections, self.interfaces, self._centre
        )

    def request_reload(self) -> None:
        """Request a reload of the site file before the next tick. Safe to call from a signal handler."""
        self._is_reload_pending = True
        self.wake_loop()

    def make_worker(self, database: Database) -> Gateway:
        """Create the Gateway, and synchronise the subscriptions, the decoder and the centre listener with it."""
        if self._first_model:
            ModelRepository(self.state_directory).save_initial_model(self._first_model)
            self._first_model = None
        destinations, notifier = self.connections.destinations, self.interfaces.notifier
        gateway = Gateway(
            self._site, self.state_directory, database, self._clock, destinations, notifier, self._keys
        )
        # A persistent session keeps the subscriptions of earlier site files until they are unsubscribed.
        if (previous_topics := stored_values.SUBSCRIBED_TOPICS.read_value(database)) != self._arrivals.topics:
            self.connections.broker.set_subscriptions(self._arrivals.topics, obsolete_topics=previous_topics)
            stored_values.SUBSCRIBED_TOPICS.write_value(database, self._arrivals.topics)
        self._arrivals.restore_decoder_state(database)
        self._centre.attach_gateway(gateway, self._site)
        return gateway

    def get_next_due_time(self, worker: Gateway) -> float:
        """Return the monotonic time at which the gateway or the release download next has work."""
        return min(worker.next_due_time, self._downlink.next_due_time)

    def on_tick_start(self) -> None:
        """Detect a backlog, and reload the site file if that was requested."""
        # An alarm may be queued behind a backlog, so hashing and downsampling wait until it is drained.
        self._has_backlog = self._arrivals.fill_ratio >= 1
        if self._is_reload_pending:
            self._reload_site_file()
        super().on_tick_start()

    def commit_batch(self, ticking: bool) -> None:
        """Record any new broker connection before its messages are stored, then commit as usual."""
        self._check_broker_session()
        super().commit_batch(ticking)

    def process_batch(self, worker: Gateway, storing: bool, ticking: bool) -> None:
        """Do one commit's work: store the buffered messages, run the periodic checks, apply release data, and
        score.
        """
        if storing:
            self._arrivals.store_buffered(worker)
        if ticking:
            worker.run_periodic_checks(self._reporter.get_problems(), self._has_backlog)
        self._downlink.deliver_messages(worker.updater)
        worker.run_due_work()

    def on_tick_end(self) -> None:
        """Process the centre's requests, report the status, and score from memory while storing fails."""
        self._centre.process_requests(self._has_backlog)
        self._reporter.report_status()
        if not (self._arrivals.readings or "disk" in self.supervisor.get_problems()):
            self._stop_fallback_session()
        else:
            broker, notifier = self.connections.broker.endpoint, self.interfaces.notifier
            self._fallback_session = self._fallback_session or FallbackSession(
                self._site, broker, self._clock, notifier, self.state_directory
            )
            self._fallback_session.check_readings(self._arrivals.readings, self.supervisor.worker is not None)

    def send_outbox(self, worker: Gateway) -> None:
        """Send the outbox's messages, and request the next part of a release."""
        super().send_outbox(worker)
        self._downlink.update_subscriptions(self.connections.uplink, worker.updater)

    def get_status(self) -> Status:
        """Return the gateway's current status."""
        return self._reporter.build_status()

    def handle_request(self, worker: Gateway, name: str, arguments: dict[str, Any]) -> object:
        """Execute the control request `name` and return its result."""
        if name == "install":
            return handle_install_request(worker.updater, **arguments)
        return requests.execute_request(name, arguments, worker)

    def finish_pending_work(self) -> None:
        """Write a checkpoint and send a final heartbeat before the service stops."""
        self._stop_fallback_session()
        self._flush_state()
        self._reporter.running = False
        self._reporter.send_heartbeat()
        super().finish_pending_work()
        self._flush_state()

    def _check_broker_session(self) -> None:
        """Report the connections since the last call to the alert engine, which tells people of a lost session."""
        link, (checked_link, checked_number) = self.connections.broker, self._checked_connection
        checked_number = checked_number if link is checked_link else 0
        if link.connection_number > checked_number and (gateway := self.supervisor.worker):
            is_resumed = link.last_sessionless_connection <= checked_number
            with self.supervisor.catch_storage_errors():
                with gateway.transaction():
                    gateway.alert_engine.broker_session.observe_new_session(
                        f"{link.endpoint} {link.client_id}", is_resumed, self._clock.now()
                    )
                self._checked_connection = link, link.connection_number

    def _reload_site_file(self) -> None:
        self._is_reload_pending = False
        notify_systemd("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            site = read_site(self._site_file)
            if site.name != self._site.name:
                raise SiteError("`name` cannot change")
            apply_interface_changes = self.interfaces.prepare_reconfiguration(
                site.alerts, _create_page(site, self.state_directory)
            )
            endpoints = resolve_site_endpoints(site, *self._urls)
        except (DamsightError, OSError) as error:
            self._reporter.site_error = (
                f"the edited site file was not taken, and the earlier one still counts: {error}"
            )
        else:
            self.commit_batch(ticking=True)
            self.connections.set_endpoints(endpoints)
            self._flush_state()
            apply_interface_changes()
            self._site = self._reporter.site = site
            self._reporter.site_error = ""
            self._arrivals.set_site(site)
            self._stop_fallback_session()
            self.connections.broker.set_subscriptions(self._arrivals.topics)
            self.supervisor.recreate_worker()
            log.info("reloaded %s", self._site_file)
        notify_systemd("READY=1")

    def _stop_fallback_session(self) -> None:
        if self._fallback_session:
            self._fallback_session.close()
        self._fallback_session = None

    def _flush_state(self) -> None:
        if gateway := self.supervisor.worker:
            with self.supervisor.catch_storage_errors(), gateway.transaction():
                gateway.flush_scoring()
                self.connections.remove_delivered()


def _create_page(site: Site, state_directory: Path) -> Page | None:
    if not site.page.enabled:
        return None
    from edge_runtime.gateway.page import create_gateway_page  # lazy, to save memory

    return create_gateway_page(site, state_directory)
