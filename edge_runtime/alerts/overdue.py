"""The source of instrument watches for inspections and manual readings that were missed."""

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.schedule import ScheduleEntry, read_event_schedule, read_schedule
from edge_runtime.alerts.source import AlertSource, Instant
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.log import get_last_log_number
from edge_runtime.store.stored_values import SCHEDULED_SINCE
from edge_runtime.times import DAY, MINUTE, NEVER, format_duration, to_datetime

OVERDUE_CHECK = "overdue"
# The grace period is half the interval, so that a weekly round may slip over a weekend, but at most this.
MAX_GRACE_PERIOD = 14 * DAY
_CHECK_INTERVAL = MINUTE


class OverdueSource(AlertSource):
    """Raises a watch for each entry of the schedule that is overdue by more than its grace period.

    Time does not count before the entry got its `interval`, before the current event, or before `first_start_time`:
    the work was not due then.
    """

    checks = (OVERDUE_CHECK,)

    def __init__(
        self, alerts: ActiveAlerts, site: Site, archive: Archive, first_start_time: int, now: int
    ) -> None:
        super().__init__(alerts)
        self._site, self._archive, self._first_start_time = site, archive, first_start_time
        self._next_check_time = NEVER  # monotonic ms
        self._checked_log_number = 0
        stored_times = SCHEDULED_SINCE.read_value(archive.database)
        self._scheduled_since = {
            entry.name: min(stored_times.get(entry.name, now), now)
            for entry in read_event_schedule(site, archive, None)
            if entry.interval
        }
        SCHEDULED_SINCE.write_value(archive.database, self._scheduled_since)

    def run_checks(self, instant: Instant) -> None:
        """Update the alerts every `_CHECK_INTERVAL`, and after each log entry while one is active."""
        active_names = {
            name
            for (check, name), alert in self.alerts.open.items()
            if check == OVERDUE_CHECK and alert.active
        }
        log_number = get_last_log_number(self._archive.database) if active_names else 0
        if instant.monotonic_ms < self._next_check_time and log_number == self._checked_log_number:
            return
        self._next_check_time, self._checked_log_number = instant.monotonic_ms + _CHECK_INTERVAL, log_number
        reasons = dict.fromkeys(active_names, "")
        for entry in read_schedule(self._site, self._archive):
            if entry.interval and entry.get_status(instant.now) == "overdue":
                scheduled_since = self._scheduled_since.get(entry.name, self._first_start_time)
                start_time = max(entry.last_time or NEVER, entry.event_time, scheduled_since)
                timeout = entry.interval + min(entry.interval // 2, MAX_GRACE_PERIOD)
                if entry.name in active_names or instant.now - start_time > timeout:
                    reasons[entry.name] = self._format_reason(entry, entry.interval)
        for name, reason in reasons.items():
            self.alerts.update_state_alert(OVERDUE_CHECK, name, "instrument", "watch", reason, instant.now)

    def _format_reason(self, entry: ScheduleEntry, interval: int) -> str:
        verb = "inspected" if entry.kind == "item" else "read"
        last_time_text = (
            f"never {verb}"
            if entry.last_time is None
            else f"last {verb} on {to_datetime(entry.last_time, self._site.timezone).date()}"
        )
        return f"overdue: {last_time_text}, and due every {format_duration(interval)}"
