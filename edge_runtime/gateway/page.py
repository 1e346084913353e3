"""A gateway's page: serves its state directory and health through `site_app`, plus `/metrics` and `/health`."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edge_runtime.actions.action import Request, Result
from edge_runtime.alerts.silence import GAP_HISTORY_LENGTH, STARTUP_GRACE_PERIOD
from edge_runtime.clock import get_system_time
from edge_runtime.gateway import requests
from edge_runtime.protocol.status import Status
from edge_runtime.scoring.detectors.silence import get_silence_timeout
from edge_runtime.service.status import read_status
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.database import StoreError
from edge_runtime.store.effective_site import build_effective_site
from edge_runtime.store.store import open_store
from edge_runtime.times import SECOND
from edge_runtime.web.app import HealthCheck, create_site_app
from edge_runtime.web.health import add_monitoring_routes, build_gateway_checks
from edge_runtime.web.server import PageServer


def create_gateway_page(site: Site, state_directory: Path) -> PageServer:
    """Return the page server for `site`. It is not yet listening."""

    def render_metrics() -> str:
        from edge_runtime.web.metrics import format_gateway_metrics  # imports prometheus-client

        latest_scores = {}
        with suppress(StoreError), open_store(state_directory) as store:  # the status reports a store error
            latest_scores = store.archive.get_latest_scores()
        return format_gateway_metrics(read_status(state_directory), latest_scores.values())

    app = create_site_app(_GatewayPageSource(site, state_directory))
    add_monitoring_routes(app, state_directory, render_metrics)
    return PageServer(app, site.page)


class _GatewayPageSource:
    """The `PageSource` for a gateway's state directory."""

    def __init__(self, configured_site: Site, state_directory: Path) -> None:
        self._configured_site, self.state, self._started = configured_site, state_directory, time.monotonic()

    @property
    def site(self) -> Site:
        """The effective site, including stored re-baselines."""
        with open_store(self.state) as store:
            return build_effective_site(self._configured_site, store.database)

    @contextmanager
    def open_archive(self) -> Iterator[Archive]:
        """Open the archive read-only for one request."""
        with open_store(self.state) as store:
            store.database.limit_cache(kilobytes=200)  # a view reads most pages only once
            yield store.archive

    def adapt_overview(self, overview: dict[str, Any]) -> dict[str, Any]:
        """Add the model's trends to `overview`.

        Shortly after a start, when silence raises no alert yet, also mark overdue channels as silent.
        """
        is_starting = time.monotonic() - self._started < 2 * STARTUP_GRACE_PERIOD / SECOND
        with self.open_archive() as archive:
            trends = stored_values.TRENDS.read_value(archive.database)
            for row in overview["channels"]:
                name = row["name"]
                row |= trends.get(name, {})
                if (
                    is_starting
                    and row["status"] == "normal"
                    and self._is_overdue(archive, name, overview["now"])
                ):
                    row |= {"status": "silent", "reason": "no reading since long before the gateway started"}
        return overview

    def send_request(self, request: Request) -> Result:
        """Submit `request` to the gateway and return its result."""
        return requests.submit_request(self.state, request)

    def check_health(self) -> tuple[int, list[HealthCheck]]:
        """Return the time of the status and the health checks, failed ones first."""
        status = read_status(self.state)
        return status.time or get_system_time(), build_gateway_checks(status, self._iter_local_checks(status))

    def _is_overdue(self, archive: Archive, name: str, now: int) -> bool:
        silence_duration, channel = (
            now - archive.channels[name].received_at,
            self._configured_site.channels[name],
        )
        if silence_duration <= get_silence_timeout(channel, 0):
            return False
        gaps = np.diff(archive.get_last_readings(name, FOREVER, GAP_HISTORY_LENGTH).times)
        return silence_duration > get_silence_timeout(channel, int(np.median(gaps)) if len(gaps) else None)

    def _iter_local_checks(self, status: Status) -> Iterator[HealthCheck]:
        for link, is_connected in status.links.items():
            backlog_text = (
                f", {count:,} messages waiting" if (count := status.outbox.get(link, 0)) > 10 else ""
            )
            text = ("connected" if is_connected else "not connected") + backlog_text
            yield HealthCheck(link.capitalize(), is_connected, text, link == "broker" and not is_connected)
        free_bytes = shutil.disk_usage(self.state).free
        yield HealthCheck(
            "Disk", True, f"{status.database_bytes / 1e6:,.0f} MB used, {free_bytes / 1e9:,.1f} GB free"
        )
        if routes := [route.name for route in self._configured_site.alerts.routes]:
            yield HealthCheck("Messages", True, f"go to {', '.join(routes)}")
        elif self._configured_site.alerts.notified_elsewhere:
            yield HealthCheck("Messages", None, "no routes: another system passes on the alerts from MQTT")
