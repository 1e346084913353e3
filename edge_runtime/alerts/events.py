"""Floods and earthquakes, as entries of the log. A hub's copy of the log therefore gives the same events.

A declaration's `kind` is the event's kind, and its `time` the event's start. An ending ends every event that was
declared before it, and that started by its `time`.
"""

from datetime import tzinfo
from typing import Literal

from msgspec import Struct

from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.log import AlertLog
from edge_runtime.store.archive import Archive
from edge_runtime.store.events import DECLARED, ENDED, list_event_rows
from edge_runtime.times import to_datetime


class DeclaredEvent(Struct):
    """A flood or an earthquake. `ended` is None while it keeps the site in event mode."""

    kind: str
    since: int
    by: str
    note: str
    ended: int | None = None
    ended_by: str = ""

    def format_title(self, zone: tzinfo) -> str:
        """Return its kind and its start in `zone`, such as "flood of 2024-03-09 04:12 CET"."""
        return f"{self.kind} of {to_datetime(self.since, zone):%Y-%m-%d %H:%M %Z}"


def read_events(archive: Archive) -> list[DeclaredEvent]:
    """Return the site's events in the order of their declaration."""
    events: list[DeclaredEvent] = []
    for entry in map(LogEntry._make, list_event_rows(archive)):
        time = entry.at if entry.time is None else entry.time
        if entry.event == DECLARED:
            events.append(DeclaredEvent(entry.kind, time, entry.by, entry.note))
        for event in events if entry.event == ENDED else ():
            if event.ended is None and event.since <= time:
                event.ended, event.ended_by = time, entry.by
    return events


def read_current_event(archive: Archive) -> DeclaredEvent | None:
    """Return the open event that was declared last, such as an aftershock, or None outside event mode."""
    return next((event for event in reversed(read_events(archive)) if event.ended is None), None)


def read_latest_event(archive: Archive) -> DeclaredEvent | None:
    """Return the current event, or else the last one that has ended, or None."""
    return read_current_event(archive) or next(reversed(read_events(archive)), None)


def log_event_entry(
    archive: Archive, kind: Literal["flood", "earthquake"] | None, time: int, by: str, note: str, now: int
) -> None:
    """Log the declaration of an event of `kind` that started at `time`, or with None the end of event mode.

    The entry's `at` follows those of the earlier ones even if the clock was set back, because it orders them.
    """
    at = max([now, *(row[0] + 1 for row in list_event_rows(archive))])
    entry = LogEntry(at, DECLARED if kind else ENDED, kind=kind or "", time=time, by=by.strip(), note=note)
    AlertLog(archive).append_entries([entry])
