"""Lists when each inspection item and manually read channel was last done, and whether it is due."""

from typing import Literal, NamedTuple

from edge_runtime.alerts.events import DeclaredEvent, read_current_event
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.log import LogTable
from edge_runtime.times import NEVER

INSPECTED = "inspected"  # the log event of one item's inspection
DUE_FRACTION = 0.8  # of the interval: a weekly item is listed a day or two ahead


class ScheduleEntry(NamedTuple):
    """An inspection item or a channel. `last_time` is None if it was never inspected or read."""

    name: str
    kind: Literal["item", "channel"]
    interval: int | None
    last_time: int | None
    event_time: int = NEVER  # in event mode, it is due until it has been done since then

    def get_status(self, now: int) -> Literal["current", "due", "overdue"]:
        """Return the entry's status at `now`. One that has an interval and was never done is overdue."""
        if self.interval is None:
            return "current"
        if self.last_time is None or now - self.last_time > self.interval:
            return "overdue"
        is_due = self.last_time < self.event_time or now - self.last_time >= DUE_FRACTION * self.interval
        return "due" if is_due else "current"


def read_schedule(site: Site, archive: Archive) -> list[ScheduleEntry]:
    """Return an entry for every inspection item, and for every channel that has an `interval` or is due by an event."""
    return read_event_schedule(site, archive, read_current_event(archive))


def read_event_schedule(site: Site, archive: Archive, event: DeclaredEvent | None) -> list[ScheduleEntry]:
    """Return the schedule during `event`, or outside event mode for None.

    An event gives the intervals of `site.event_mode` to every item, and to the level and every measured point that
    is not excluded at its start. A shorter interval of their own remains.
    """
    log, settings, event_time = LogTable(archive), site.event_mode, event.since if event else NEVER
    entries = []
    for name, item in site.inspection_items.items():
        interval = _get_shortest_interval(item.interval, settings.inspection_interval if event else None)
        entries.append(
            ScheduleEntry(name, "item", interval, log.find_latest_time(name, INSPECTED), event_time)
        )
    for name, channel in site.channels.items():
        is_required = (
            event
            and channel.role in ("point", "level")
            and not channel.formula
            and not any(period.since <= event_time <= period.until for period in channel.exclude)
        )
        if interval := _get_shortest_interval(
            channel.interval, settings.reading_interval if is_required else None
        ):
            newest_time = archive.channels[name].newest if name in archive.channels else NEVER
            last_time = max(newest_time, archive.get_latest_state(name)[0])
            entries.append(
                ScheduleEntry(
                    name, "channel", interval, None if last_time == NEVER else last_time, event_time
                )
            )
    return entries


def list_due_entries(site: Site, archive: Archive, now: int) -> list[ScheduleEntry]:
    """Return the entries that are due or overdue at `now`, the earliest deadline first."""
    return sorted(
        (entry for entry in read_schedule(site, archive) if entry.get_status(now) != "current"),
        key=lambda entry: NEVER if entry.last_time is None else entry.last_time + (entry.interval or 0),
    )


def _get_shortest_interval(*intervals: int | None) -> int | None:
    return min((int(interval) for interval in intervals if interval), default=None)
