"""The route of the live view of event mode."""

import time
from typing import Any

from msgspec.structs import asdict

from edge_runtime.alerts.event_progress import EventTracker
from edge_runtime.alerts.events import read_latest_event
from edge_runtime.web.source import PageSource

_COMPARISON_BUDGET_SECONDS = 1.0  # per request, which blocks the other views; the next request continues


def add_event_route(app: Any, source: PageSource) -> None:
    """Add `/api/event` to the Bottle `app`. Its `progress` is that of the latest event, or null if there is none."""
    tracker = EventTracker()

    def get_progress() -> dict[str, Any]:
        site, (now, _) = source.site, source.check_health()
        with source.open_archive() as archive:
            event, deadline = read_latest_event(archive), time.monotonic() + _COMPARISON_BUDGET_SECONDS
            if not event:
                return {"progress": None}
            progress = tracker.build_progress(site, archive, event, now, deadline)
        changes = {name: change._asdict() for name, change in progress.changes.items()}
        return {"progress": asdict(progress) | {"changes": changes}}

    app.get("/api/event", callback=get_progress)
