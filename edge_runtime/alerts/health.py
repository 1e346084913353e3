"""The sources of alerts on the gateway's own health and on the loggers' clocks."""

from collections.abc import Collection, Mapping, Sequence

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.justification import ValidReading
from edge_runtime.alerts.source import AlertSource, Instant, OperatorChange
from edge_runtime.clock import MAX_SKEW
from edge_runtime.readings import Reading
from edge_runtime.site.alerts import Kind, Level
from edge_runtime.store.archive import Archive
from edge_runtime.times import DAY, MINUTE, format_duration

# Kind and level of the gateway's own problems that stop monitoring, lose readings, block operators' access, or
# would prevent the next start.
PROBLEM_SEVERITIES: dict[str, tuple[Kind, Level]] = {
    "disk": ("instrument", "alarm"),
    "session": ("instrument", "alarm"),
    "database": ("instrument", "watch"),
    "broker": ("instrument", "watch"),
    "uplink": ("instrument", "watch"),
    "site": ("instrument", "watch"),
    "updates": ("model", "watch"),
    "page": ("instrument", "watch"),
    "model": ("model", "alarm"),
}
# How long a problem must last before it raises an alert. A broker queues readings during a short outage, and an
# error in the site file is usually fixed quickly. An uplink on a poor line often drops for hours, and its outbox
# loses nothing.
PROBLEM_GRACE_PERIODS = {"broker": 15 * MINUTE, "site": 15 * MINUTE, "uplink": DAY}
RETENTION_CHECK = "retention"
AHEAD_CHECK = "ahead"


class HealthSource(AlertSource):
    """Raises an alert for each of the gateway's problems that outlasts its grace period."""

    checks = (*PROBLEM_SEVERITIES, RETENTION_CHECK)

    def __init__(self, alerts: ActiveAlerts) -> None:
        super().__init__(alerts)
        self._start_times: dict[str, int] = {}  # monotonic ms

    def observe_problems(self, problems: Mapping[str, str], instant: Instant) -> None:
        """Update the alerts from the current `problems`, which maps component to description."""
        for component, (kind, level) in PROBLEM_SEVERITIES.items():
            if component not in problems:
                self._start_times.pop(component, None)
                self.alerts.update_state_alert(component, "", kind, level, "", instant.now)
                continue
            duration = instant.monotonic_ms - self._start_times.setdefault(component, instant.monotonic_ms)
            if duration >= PROBLEM_GRACE_PERIODS.get(component, 0):
                reason = f"{component}: {problems[component]}"
                self.alerts.update_state_alert(component, "", kind, level, reason, instant.now)


class ClockSource(AlertSource):
    """Raises a watch for each of `channels` whose readings are stamped ahead of the gateway's clock."""

    checks = (AHEAD_CHECK,)

    def __init__(self, alerts: ActiveAlerts, archive: Archive, channels: Collection[str]) -> None:
        super().__init__(alerts)
        self._archive, self._channels = archive, channels

    def is_monitored(self, alert: Alert) -> bool:
        """Return whether the alert's channel is still rated."""
        return alert.condition.channel in self._channels

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Raise or end the watch of each channel in `new_readings`, by its last timestamp."""
        now, _, max_plausible_time = instant
        for name, timestamp in {name: time for name, time, _ in new_readings}.items():
            if timestamp > max_plausible_time and name in self._channels:
                reason = (
                    f"its readings are stamped {format_duration(timestamp - now)} ahead: check the logger's "
                    "clock and zone"
                )
                self.alerts.update_state_alert(AHEAD_CHECK, name, "instrument", "watch", reason, now)
            elif self.alerts.open and timestamp <= max_plausible_time - MAX_SKEW // 2:  # with hysteresis
                self.alerts.clear_condition(AHEAD_CHECK, name, ValidReading(now), now)

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """End the watch of each channel whose readings ahead of the clock have been withdrawn."""
        for name, change in changes.items():
            statistics = self._archive.channels.get(name)
            if statistics and statistics.newest <= statistics.received_at + MAX_SKEW:
                self.alerts.clear_condition(AHEAD_CHECK, name, change.person, instant.now)
