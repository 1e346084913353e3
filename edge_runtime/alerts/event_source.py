"""Declares a flood when the level reaches `event_mode.flood_level`, and composes the message about event mode."""

from collections.abc import Mapping, Sequence

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.archive_calibration import read_valid_measurements
from edge_runtime.alerts.events import log_event_entry, read_current_event, read_events, read_latest_event
from edge_runtime.alerts.notification import Notification
from edge_runtime.alerts.source import AlertSource, Instant, OperatorChange
from edge_runtime.readings import Reading
from edge_runtime.site.file import Site
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.events import LAST_ANNOUNCED, list_event_rows
from edge_runtime.times import DAY, NEVER, format_duration

MAX_TRIGGER_AGE = 14 * DAY  # covers an outage or a late round, but not the floods in an imported history
_LOOKBACK_READINGS = 10  # searched for the last valid level before the new ones


class FloodLevelSource(AlertSource):
    """Declares a flood at the first valid level that reaches `flood_level`. It needs no model, and raises no alert.

    After a person has ended a flood, the level must fall below `flood_level` before it can declare another.
    """

    checks = ()

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive) -> None:
        super().__init__(alerts)
        self._site, self._archive = site, archive
        self._level_name = next(iter(site.get_channels_with_role("level")), "")
        self._first_unchecked_time = NEVER

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Schedule the new levels for `run_checks`."""
        if self._site.event_mode.flood_level is not None:
            times = (time for name, time, _ in new_readings if name == self._level_name)
            self._first_unchecked_time = min([self._first_unchecked_time, *times])

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """Schedule all recent levels for `run_checks`, if operators have changed any."""
        if self._level_name in changes:
            self._first_unchecked_time = NEVER

    def run_checks(self, instant: Instant) -> None:
        """Declare a flood if one of the scheduled levels has crossed `flood_level`."""
        site, archive, name = self._site, self._archive, self._level_name
        if (flood_level := site.event_mode.flood_level) is None or self._first_unchecked_time == FOREVER:
            return
        first = max(self._first_unchecked_time, instant.now - MAX_TRIGGER_AGE)
        self._first_unchecked_time = FOREVER
        end_times = [event.ended for event in read_events(archive) if event.kind == "flood"]
        if None in end_times:
            return
        first = max([first, *(time + 1 for time in end_times if time is not None)])
        raw = archive.get_last_readings(name, first - 1, _LOOKBACK_READINGS).merge_series(
            archive.get_series(name, first, instant.max_plausible_time)
        )
        levels, is_armed = read_valid_measurements(site, archive, name, raw), True
        for time, level in zip(levels.times.tolist(), levels.values.tolist(), strict=True):
            if is_armed and time >= first and level >= flood_level:
                suffix = site.channels[name].suffix
                note = f"{name} read {level:.6g}{suffix}, and `flood_level` is {flood_level:.6g}{suffix}"
                log_event_entry(archive, "flood", min(time, instant.now), "the site file", note, instant.now)
                return
            is_armed = level < flood_level or not end_times


def pop_event_notification(site: Site, archive: Archive) -> Notification | None:
    """Return the message about a start or end of event mode that has not been announced yet, and mark it as sent."""
    rows = list_event_rows(archive)
    if not rows or (announced_at := LAST_ANNOUNCED.read_value(archive.database)) == rows[-1][0]:
        return None
    LAST_ANNOUNCED.write_value(archive.database, rows[-1][0])
    if not (event := read_latest_event(archive)):
        return None
    title, settings = event.format_title(site.timezone), site.event_mode
    if not read_current_event(archive):
        is_repeated_ending = len(rows) > 1 and rows[-2][:2] == (announced_at, rows[-1][1])
        body = f"Ended by {event.ended_by}. The usual intervals apply again."
        return None if is_repeated_ending else Notification(f"EVENT MODE ENDED {site.name}: {title}", body)
    action = (
        f"Read every point now, and then every {format_duration(settings.reading_interval)} or sooner."
        + f" Inspect now, and then every {format_duration(settings.inspection_interval)} or sooner."
        * bool(site.inspection_items)
    )
    lines = [
        f"Declared by {event.by}" + f": {' '.join(event.note.split())}" * bool(event.note),
        f"Action: {action}",
        *[f"What is outstanding: {site.page.url}#event"] * bool(site.page.url),
    ]
    return Notification(f"EVENT MODE {site.name}: {title}", "\n".join(lines), "warning", action)
