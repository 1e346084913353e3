"""Checks each prerequisite of a gateway's start, and continues after a failure."""

import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from edge_runtime.alerts.notifier import build_recipients
from edge_runtime.clock import Clock, get_system_time
from edge_runtime.errors import DamsightError
from edge_runtime.gateway.endpoints import resolve_site_endpoints
from edge_runtime.model.file import read_model
from edge_runtime.mqtt.endpoint import Endpoint
from edge_runtime.mqtt.link import Link
from edge_runtime.protocol.release import shorten_hex
from edge_runtime.service.connections import Connections
from edge_runtime.site.alerts import Kind
from edge_runtime.site.file import Site
from edge_runtime.store.database import check_sqlite_version
from edge_runtime.store.outbox import BROKER
from edge_runtime.times import SECOND, to_iso
from edge_runtime.updates.keys import read_public_keys
from edge_runtime.web.server import PageServer


class Checklist:
    """Runs checks and reports each result through `print_line`. `failed` is true once any check has failed.

    The constructor checks the site's limits, the system clock and the SQLite version.
    """

    def __init__(self, site: Site, print_line: Callable[[str], None]) -> None:
        self.failed = False
        self._site, self._print_line = site, print_line
        counts = f"points {len(site.points)}, loads {len(site.loads)}, sources {len(site.sources)}"
        self._report_result("site", "ok", f"{site.name}: {counts}")
        for name, channel in site.channels.items():
            for key in channel.find_unreachable_limits():
                self._report_failure(
                    "site",
                    f"channels.{name}.limits.{key} lies outside its `range`, so a reading past it would count as "
                    "invalid and raise no alarm. Move the limit inside the range, or widen the range",
                )
        members = {name for mode in site.failure_modes.values() for name in mode.channels}
        if site.failure_modes and (unassigned := [name for name in site.points if name not in members]):
            self._report_result("site", "note", f"in no failure mode: {', '.join(unassigned)}")
        now = to_iso(get_system_time() // SECOND * SECOND, site.timezone)
        self._report_result(
            "clock", *(("note", f"it is not set: {now}") if Clock().is_behind else ("ok", now))
        )
        with self._catch_failure("sqlite"):
            check_sqlite_version()
            self._report_result("sqlite", "ok", sqlite3.sqlite_version)

    def check_model(self, path: Path | None) -> None:
        """Check that the model at `path` loads, passes its self-test and matches the site."""
        if path is None:
            self._report_result(
                "model",
                "note",
                "none given with --model; without a model, only acceleration, limits and silence are checked",
            )
            return
        with self._catch_failure("model"):
            model = read_model(path)
            model.check_compatibility(self._site)
            self._report_result(
                "model", "ok", f"{model.version} fits the site, and passed its self-test here"
            )
            model_points = {point.name for point in model.header.points}
            if unmodelled_points := [name for name in self._site.points if name not in model_points]:
                self._report_result(
                    "model",
                    "note",
                    f"it does not know {', '.join(unmodelled_points)}, where only acceleration, limits and "
                    "silence are checked",
                )
            if model.due < get_system_time():
                self._report_result(
                    "model", "note", f"retraining has been due since {to_iso(model.due)[:10]}"
                )

    def check_public_keys(self, path: Path) -> None:
        """Check that the file at `path` contains valid public keys."""
        with self._catch_failure("trust"):
            self._report_result("trust", "ok", ", ".join(map(shorten_hex, read_public_keys(path))))

    def check_routes_and_page(self) -> None:
        """Check the alert recipients' addresses, and the page's logins and certificate, without sending anything."""
        with self._catch_failure("alerts"):
            if count := len(build_recipients(self._site.alerts)):
                self._report_result(
                    "alerts", "ok", f"recipients {count}: send them a test with `damsight-edge test-routes`"
                )
                routed_kinds = {
                    kind for route in self._site.alerts.routes if not route.escalation for kind in route.kinds
                }
                if unrouted_kinds := [kind for kind in get_args(Kind) if kind not in routed_kinds]:
                    self._report_result(
                        "alerts", "note", f"nobody is told at once of: {', '.join(unrouted_kinds)}"
                    )
            else:
                self._report_result(
                    "alerts", "note", "there are no [[alerts.routes]], so nobody is sent a message"
                )
        with self._catch_failure("page"):
            if page_error := PageServer(lambda *_: [], self._site.page).error_message:
                raise DamsightError(page_error)

    def check_endpoints(self, broker: str | None, uplink: str | None) -> dict[str, Endpoint]:
        """Resolve the broker endpoints and read their certificates and passwords.

        Return them by name, or {} on failure.
        """
        with self._catch_failure("links"):
            links = Connections(self._site.name, resolve_site_endpoints(self._site, broker, uplink)).links
            self._report_result(
                "links", "ok", ", ".join(f"{name} {link.endpoint}" for name, link in links.items())
            )
            return {name: link.endpoint for name, link in links.items()}
        return {}

    def check_connections(self, endpoints: dict[str, Endpoint], topics: list[str]) -> Link | None:
        """Connect to each of `endpoints`.

        Return the open link to the site's broker, subscribed to `topics`, or None.
        """
        for name in sorted(endpoints, key=lambda name: name == BROKER):
            # With the gateway's client ID, the broker would disconnect the gateway and discard its queued messages.
            client_id = f"damsight-check-{secrets.token_hex(4)}"
            link = Link(
                endpoints[name], client_id, topics if name == BROKER else [], persistent_session=False
            )
            with self._catch_failure(name):
                link.wait_until_connected(0)
                self._report_result(name, "ok", "connected")
                for shortcoming in link.broker_limitations:
                    self._report_result(name, "note", shortcoming)
                if name == BROKER:
                    return link
            link.close()
        return None

    @contextmanager
    def _catch_failure(self, part: str) -> Iterator[None]:
        try:
            yield
        except (DamsightError, OSError) as error:
            self._report_failure(part, str(error))

    def _report_failure(self, part: str, text: str) -> None:
        self.failed = True
        self._report_result(part, "FAILED", text)

    def _report_result(self, part: str, verdict: str, text: str) -> None:
        self._print_line(f"{part:8}{verdict:8}{text}")
