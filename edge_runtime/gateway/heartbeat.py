"""Reports the running gateway's status to the log, systemd and the centre."""

import logging
import time
from importlib.metadata import version

import msgspec

from edge_runtime.clock import Clock
from edge_runtime.gateway.centre import CentreListener
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.model.file import Model
from edge_runtime.protocol import messages, topics
from edge_runtime.protocol.status import Status
from edge_runtime.service.connections import Connections
from edge_runtime.service.interfaces import OperatorInterfaces
from edge_runtime.service.status import build_stored_status
from edge_runtime.service.supervisor import DatabaseSupervisor
from edge_runtime.service.systemd import notify_systemd
from edge_runtime.site.file import Site
from edge_runtime.store.outbox import Priority
from edge_runtime.times import SECOND

MAX_TREND_REMARKS = 5  # a heartbeat is sent every minute, possibly over a metered line
_NO_ROUTE_PROBLEM = "nobody gets a message about an alarm: add [[alerts.routes]] to the site file"

log = logging.getLogger(__name__)


class StatusReporter:
    """Builds the gateway's status and sends its heartbeat. Call it between transactions."""

    def __init__(
        self,
        site: Site,
        clock: Clock,
        supervisor: DatabaseSupervisor[Gateway],
        connections: Connections,
        interfaces: OperatorInterfaces,
        centre: CentreListener,
    ) -> None:
        self.site, self.site_error = site, ""
        self.running = True
        self._clock, self._supervisor, self._connections = clock, supervisor, connections
        self._interfaces, self._centre = interfaces, centre
        self._last_stored_status = Status(site=site.name)
        self._version = version("damsight")
        self._logged_problems: dict[str, str] = {}
        self._reported_state: object = None  # a change triggers an immediate heartbeat
        self._next_heartbeat = 0.0

    def build_status(self) -> Status:
        """Return the current status. While the database cannot be read, its figures are the last ones read."""
        if gateway := self._supervisor.worker:
            with self._supervisor.catch_storage_errors():
                alerts = gateway.alert_engine.active_alerts.open.values()
                self._last_stored_status = build_stored_status(
                    gateway.store, gateway.scoring.latest_scores.values(), alerts
                )
                self._last_stored_status.updates = gateway.updater.get_update_status()
                if gateway.model:
                    _add_trends(self._last_stored_status, gateway.model, self.site)
        return msgspec.structs.replace(
            self._last_stored_status,
            running=self.running,
            time=self._clock.now(),
            version=self._version,
            order_format=2,
            heartbeat=int(self.site.gateway.heartbeat),
            page=self._interfaces.page_url,
            operators=self._centre.operators,
            links={name: link.is_ready for name, link in self._connections.links.items()},
            notes=self._connections.get_broker_limitations(),
            problems=self.get_problems(),
        )

    def get_problems(self) -> dict[str, str]:
        """Return the current problems of all components, by component."""
        gateway = self._supervisor.worker
        problems = (
            self._connections.get_problems()
            | self._supervisor.get_problems()
            | (gateway.get_problems() if gateway else {})
            | self._interfaces.get_problems()
        )
        if self.site.alerts.reaches_nobody:
            problems["routes"] = _NO_ROUTE_PROBLEM
        return problems | ({"site": self.site_error} if self.site_error else {})

    def report_status(self) -> None:
        """Notify the systemd watchdog, log changed problems, and send the heartbeat if it is due.

        Call it at each tick.
        """
        problems, previous_problems = self.get_problems(), self._logged_problems
        for component in sorted(problems.keys() | previous_problems.keys()):
            if component not in problems:
                log.info("%s: working again", component)
            elif problems[component] != previous_problems.get(component):
                log.warning("%s: %s", component, problems[component])
        self._logged_problems = problems
        notify_systemd("WATCHDOG=1", "STATUS=" + ("; ".join(map(": ".join, problems.items())) or "watching"))
        gateway = self._supervisor.worker
        current_state = set(problems), gateway and gateway.updater.get_update_status()
        if current_state != self._reported_state or time.monotonic() >= self._next_heartbeat:
            self._reported_state, self._next_heartbeat = (
                current_state,
                time.monotonic() + self.site.gateway.heartbeat / SECOND,
            )
            self.send_heartbeat()

    def send_heartbeat(self) -> None:
        """Queue the status with the inventory, or publish the status directly if the database is unavailable."""
        topic = topics.build_topic(self.site.name, messages.STATUS)
        if gateway := self._supervisor.worker:
            with self._supervisor.catch_storage_errors(), gateway.transaction():
                inventory = self._centre.build_inventory()
                payload = msgspec.json.encode(
                    msgspec.structs.replace(self.build_status(), inventory=inventory)
                )
                gateway.store.outbox.replace_retained_message(
                    gateway.destinations, Priority.HEARTBEAT, topic, payload
                )
        if not self._supervisor.worker:  # the status must be published even without a working disk
            for link in self._connections.links.values():
                link.publish_best_effort(topic, msgspec.json.encode(self.build_status()), retain=True)


def _add_trends(status: Status, model: Model, site: Site) -> None:
    trends = {
        point.name: point.trend
        for point in model.header.points
        if point.trend and point.name in site.channels
    }
    remarks = {
        name: text
        for name, trend in trends.items()
        if (text := trend.format_remark(site.channels[name].unit))
    }
    reported_points = sorted(remarks, key=lambda name: not trends[name].is_quickening)[:MAX_TREND_REMARKS]
    status.trends, status.trending = {name: remarks[name] for name in reported_points}, len(remarks)
    status.quickening = sum(trend.is_quickening for trend in trends.values())
