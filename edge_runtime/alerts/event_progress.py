"""Collects what has been read and inspected since an event, what is outstanding, and what has changed."""

import math
import time
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from edge_runtime.alerts.events import DeclaredEvent
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.notification import format_summary
from edge_runtime.alerts.schedule import read_event_schedule
from edge_runtime.readings import Series
from edge_runtime.scoring.event_change import (
    FOLLOW_UP_DURATION,
    HISTORY_DURATION,
    EventChange,
    ScoreColumns,
    assess_event_change,
    compute_departures,
)
from edge_runtime.site.file import Site
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.events import sample_valid_scores
from edge_runtime.times import NEVER

MAX_COMPARISON_AGE_SECONDS = 60  # for a point without a new score, whose older scores may have been corrected


class ChecklistRow(Struct):
    """An inspection item or a measured channel. `status` is "outstanding", "overdue", "due" or "done".

    It is outstanding until it has been inspected, or has given a valid reading or a state, since the event began.
    """

    name: str
    kind: str
    status: str
    last_time: int | None


class EventAlert(Struct):
    """An open alert on the dam's behaviour, or a finding, that was raised or got worse since the event began."""

    channel: str
    level: str
    summary: str


class EventProgress(Struct):
    """One site's state since `event`. `uncompared` lists the points that were read but are not in `changes` yet."""

    event: DeclaredEvent
    checklist: list[ChecklistRow]
    alerts: list[EventAlert]
    changes: dict[str, EventChange]
    uncompared: list[str]
    is_up_to_date: bool  # whether `changes` has used every stored score
    is_interrupted: bool  # whether the deadline left a comparison undone


class _Comparison(NamedTuple):
    change: EventChange
    latest_score_time: int
    revision: int
    computed_at: float  # monotonic seconds


class EventTracker:
    """Builds one site's `EventProgress`. It caches each point's comparison, so that a call can stop at a deadline."""

    def __init__(self) -> None:
        self._since = NEVER
        self._comparisons: dict[str, _Comparison] = {}

    def build_progress(
        self, site: Site, archive: Archive, event: DeclaredEvent, now: int, deadline: float = math.inf
    ) -> EventProgress:
        """Return the progress at `now`. Past the monotonic `deadline`, it compares at most one more point."""
        if event.since != self._since:
            self._since, self._comparisons = event.since, {}
        statistics = archive.channels
        points = [
            name for name in site.points if name in statistics and statistics[name].scored >= event.since
        ]
        is_complete = self._update_comparisons(site, archive, points, deadline)
        changes = {name: self._comparisons[name].change for name in points if name in self._comparisons}
        checklist = []
        for entry in read_event_schedule(site, archive, event):
            is_done = entry.last_time is not None and entry.last_time >= event.since
            if entry.kind == "channel" and entry.name in changes and changes[entry.name].after_time is None:
                is_done = archive.get_latest_state(entry.name)[0] >= event.since  # its readings are invalid
            status = entry.get_status(now if event.ended is None else event.ended).replace("current", "done")
            checklist.append(
                ChecklistRow(entry.name, entry.kind, status if is_done else "outstanding", entry.last_time)
            )
        alerts = [
            EventAlert(
                alert.condition.channel,
                "emergency" if alert.is_emergency else alert.condition.level,
                "over: " * (not alert.active) + format_summary(alert.condition),
            )
            for alert in AlertLog(archive).list_open_alerts()
            if alert.condition.kind == "behaviour"
            and min(alert.announced, alert.condition.time) >= event.since
        ]
        return EventProgress(
            event,
            checklist,
            alerts,
            {name: change for name, change in changes.items() if change.after_time is not None},
            [name for name in points if name not in changes],
            is_complete
            and {self._comparisons[name].revision for name in points} <= {archive.get_counts()[2]},
            not is_complete,
        )

    def _update_comparisons(self, site: Site, archive: Archive, points: list[str], deadline: float) -> bool:
        """Recompute the outdated comparisons, the oldest first. Return False if `deadline` stopped it."""
        revision, computed_count = archive.get_counts()[2], 0
        missing = _Comparison(EventChange("not yet read"), NEVER, -1, -math.inf)
        for name in sorted(points, key=lambda name: self._comparisons.get(name, missing).computed_at):
            cached, score_time = self._comparisons.get(name, missing), archive.channels[name].scored
            is_recent = time.monotonic() - cached.computed_at < MAX_COMPARISON_AGE_SECONDS
            if cached.latest_score_time == score_time and (cached.revision == revision or is_recent):
                continue
            if computed_count and time.monotonic() >= deadline:
                return False
            change = compare_stored_scores(site, archive, name, self._since)
            self._comparisons[name] = _Comparison(change, score_time, revision, time.monotonic())
            computed_count += 1
        return True


def compare_stored_scores(site: Site, archive: Archive, point: str, since: int) -> EventChange:
    """Apply `assess_event_change` to the stored scores of `point`, for an event at the time `since`."""
    for last in (
        since + FOLLOW_UP_DURATION,
        FOREVER,
    ):
        # The first reading since may be later than the follow-up.
        rows = sample_valid_scores(archive, point, since - HISTORY_DURATION, since, last)
        if rows and rows[-1][0] >= since:
            break
    time_column, measured, expected, upper, has_unknown_loads = np.array(rows, np.float64).reshape(-1, 5).T
    times = time_column.astype(np.int64)
    measured, departures = compute_departures(site.channels[point], times, measured, expected)
    scores = ScoreColumns(times, departures, expected, upper - expected, has_unknown_loads > 0)
    return assess_event_change(since, Series(times, measured)[np.isfinite(measured)], scores)
