"""Keeps a small summary of each site's record, so that the fleet's table and the digest read no history."""

import time
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from edge_runtime.alerts.archive_calibration import read_valid_measurements
from edge_runtime.alerts.event_progress import EventProgress, EventTracker
from edge_runtime.alerts.events import DeclaredEvent, read_current_event
from edge_runtime.alerts.schedule import read_event_schedule
from edge_runtime.readings import Series
from edge_runtime.site.file import Site
from edge_runtime.store import downsampling, fleet
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.database import Database
from edge_runtime.store.log import get_last_log_number
from edge_runtime.store.sites import read_description
from edge_runtime.times import DAY, MINUTE, NEVER, SECOND, YEAR
from export.hub.recent_changes import RECENT_DURATION, list_recent_changes

MAX_NAMES = 8  # per list; the site's page has the rest
USUAL_HISTORY = 10 * YEAR
SEASON_HALF_WIDTH = 30 * DAY
MIN_SEASON_COUNT = 2  # a single year says nothing about the variation between years
MIN_HISTORY = 30 * DAY
USUAL_QUANTILES = (0.05, 0.95)
MIN_REFRESH_INTERVAL = 10 * SECOND  # while only readings arrive
MAX_REFRESH_INTERVAL = 10 * MINUTE  # intervals and the week also expire without any message
_LEVEL_LOOKBACK_READINGS = 10  # searched for a valid level
_BACK_FILL_GROWTH = 1.1  # of the row count, after which the usual range is estimated again


class Names(Struct):
    """A `count`, with the first `MAX_NAMES` of the `names`."""

    count: int = 0
    names: list[str] = []

    def format_names(self) -> str:
        """Return the names, with how many are left out."""
        omitted_count = self.count - len(self.names)
        return ", ".join(self.names) + f" and {omitted_count} more" * bool(omitted_count)


class UsualRange(Struct):
    """The `USUAL_QUANTILES` of the level, at this time of earlier years if `is_seasonal`, else at all times."""

    low: float
    high: float
    is_seasonal: bool


class LevelSummary(Struct):
    """The latest valid level. `week_change` is None without a level from one to two weeks before it."""

    time: int
    value: float
    unit: str
    week_change: float | None
    usual: UsualRange | None
    position: str  # "above", "within" or "below" `usual`, or "" without it


class EventSummary(Struct):
    """The counts of an `EventProgress`. `unknown` has the points that were read, but have no verdict."""

    event: DeclaredEvent
    channel_count: int
    item_count: int
    unread: Names
    uninspected: Names
    due_again: Names
    changed: Names
    alerts: Names
    unknown: Names


class SiteSummary(Struct):
    """What the fleet's row shows of one site's record."""

    newest_reading: int | None = None  # of a point: a live level gauge must not hide a neglected dam
    level: LevelSummary | None = None
    overdue_readings: Names | None = None
    overdue_inspections: Names | None = None
    recent_changes: list[str] = []
    event: EventSummary | None = None


class _Refresh(NamedTuple):
    time: int
    row_count: int


class SummaryUpdater:
    """Refreshes the stored summaries of the sites whose records have changed. Call it inside transactions."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._refreshes: dict[str, _Refresh] = {}
        self._queue: dict[str, None] = {}  # an ordered set
        self._last_log_number = get_last_log_number(database)
        self._trackers: dict[str, EventTracker] = {}
        # Each range with its key and row count.
        self._usual_ranges: dict[str, tuple[object, int, UsualRange | None]] = {}

    def has_refreshed(self, sites: list[str]) -> bool:
        """Return whether each of `sites` has been summarised since this instance was created."""
        return self._refreshes.keys() >= set(sites)

    def refresh_summaries(self, sites: list[str], now: int, deadline: float) -> None:
        """Refresh the outdated summaries of `sites` in turn, until the monotonic `deadline`."""
        database, row_counts = self._database, fleet.read_row_counts(self._database)
        sites_with_entries = fleet.list_sites_with_log_rows(database, self._last_log_number)
        self._last_log_number = get_last_log_number(database)
        for name in sites:
            refresh = self._refreshes.get(name, _Refresh(NEVER, -1))
            interval = MAX_REFRESH_INTERVAL if refresh.row_count == row_counts[name] else MIN_REFRESH_INTERVAL
            if name in sites_with_entries or not 0 <= now - refresh.time < interval:
                self._queue.setdefault(name)
        for name in list(self._queue):
            if time.monotonic() >= deadline:
                return
            del self._queue[name]
            self._refreshes[name] = _Refresh(now, row_counts[name])
            fleet.get_summary_key(name).write_struct(database, self._build_summary(name, now, deadline))

    def _build_summary(self, name: str, now: int, deadline: float) -> SiteSummary:
        archive, site = Archive(self._database, name), read_description(self._database, name)
        newest_times = [
            statistics.newest
            for channel, statistics in archive.channels.items()
            if statistics.newest != NEVER and (not site or channel in site.point_numbers)
        ]
        summary = SiteSummary(
            max(newest_times, default=None), recent_changes=list_recent_changes(archive, now)
        )
        if not site:
            return summary
        event = read_current_event(archive)
        overdue = [e for e in read_event_schedule(site, archive, event) if e.get_status(now) == "overdue"]
        summary.overdue_readings, summary.overdue_inspections = (
            _count_names(names) if (names := [e.name for e in overdue if e.kind == kind]) else None
            for kind in ("channel", "item")
        )
        for level_name in site.get_channels_with_role("level"):
            summary.level = self._summarise_level(site, archive, level_name)
        tracker = self._trackers.pop(name, None) or EventTracker()
        if event:
            self._trackers[name] = tracker
            progress = tracker.build_progress(site, archive, event, now, deadline)
            summary.event = _summarise_progress(progress)
            if progress.is_interrupted:
                self._queue[name] = None
            elif not progress.is_up_to_date:
                self._refreshes[name] = _Refresh(now, -1)
        return summary

    def _summarise_level(self, site: Site, archive: Archive, name: str) -> LevelSummary | None:
        def read_levels(first: int, last: int) -> Series:
            raw = archive.get_last_readings(name, last, _LEVEL_LOOKBACK_READINGS, first)
            return read_valid_measurements(site, archive, name, raw).slice_period(first)

        if not len(latest := read_levels(NEVER, FOREVER)):
            return None
        level_time, value = int(latest.times[-1]), float(latest.values[-1])
        earlier = read_levels(level_time - 2 * RECENT_DURATION, level_time - RECENT_DURATION)
        key, row_count = (level_time // DAY, site.channels[name]), self._refreshes[site.name].row_count
        cached_key, cached_count, usual = self._usual_ranges.get(site.name, (None, 0, None))
        if cached_key != key or row_count > _BACK_FILL_GROWTH * cached_count:
            usual = estimate_usual_range(_read_daily_levels(site, archive, name, level_time), level_time)
            self._usual_ranges[site.name] = key, row_count, usual
        position = ""
        if usual:
            position = "above" if value > usual.high else "below" if value < usual.low else "within"
        week_change = value - float(earlier.values[-1]) if len(earlier) else None
        return LevelSummary(level_time, value, site.channels[name].unit, week_change, usual, position)


def estimate_usual_range(levels: Series, level_time: int) -> UsualRange | None:
    """Return the range that is usual at `level_time`, from earlier daily `levels`, or None if they span too little."""
    if not len(levels) or levels.times[-1] - levels.times[0] < MIN_HISTORY:
        return None
    years_before = np.round((level_time - levels.times) / YEAR)
    is_in_season = (years_before > 0) & (
        np.abs(level_time - levels.times - years_before * YEAR) <= SEASON_HALF_WIDTH
    )
    is_seasonal = len(np.unique(years_before[is_in_season])) >= MIN_SEASON_COUNT
    low, high = np.quantile(levels.values[is_in_season] if is_seasonal else levels.values, USUAL_QUANTILES)
    return UsualRange(float(low), float(high), is_seasonal)


def read_summaries(database: Database) -> dict[str, SiteSummary]:
    """Return the stored summaries, by site name."""
    return fleet.read_site_structs(database, "summary", SiteSummary)


def _read_daily_levels(site: Site, archive: Archive, name: str, level_time: int) -> Series:
    """Return one valid level a day, from `USUAL_HISTORY` to a week before `level_time`."""
    rows, _ = downsampling.read_downsampled_rows(
        archive, name, level_time - USUAL_HISTORY, level_time - RECENT_DURATION, USUAL_HISTORY // DAY
    )
    raw = Series.from_arrays(rows[:, downsampling.TIME], rows[:, downsampling.MEASURED])
    return read_valid_measurements(
        site, archive, name, raw[np.unique(raw.times // DAY, return_index=True)[1]]
    )


def _summarise_progress(progress: EventProgress) -> EventSummary:
    rows, changes = progress.checklist, progress.changes
    unread, uninspected = (
        _count_names([row.name for row in rows if (row.kind, row.status) == (kind, "outstanding")])
        for kind in ("channel", "item")
    )
    return EventSummary(
        progress.event,
        sum(row.kind == "channel" for row in rows),
        sum(row.kind == "item" for row in rows),
        unread,
        uninspected,
        _count_names([row.name for row in rows if row.status == "overdue"]),
        _count_names([name for name, change in changes.items() if change.verdict.startswith("changed")]),
        _count_names([f"{alert.channel} ({alert.level})".lstrip() for alert in progress.alerts]),
        _count_names(
            [n for n, change in changes.items() if change.verdict == "cannot tell"] + progress.uncompared
        ),
    )


def _count_names(names: list[str]) -> Names:
    return Names(len(names), names[:MAX_NAMES])
