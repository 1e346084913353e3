"""Decides when notifications are sent, and on which routes. `monotonic_ms` is a monotonic time in milliseconds."""

from dataclasses import dataclass

from edge_runtime.alerts.alert import LEVEL_RANGE_CAUSE, Alert
from edge_runtime.alerts.lifecycle import ANNOUNCEMENT_EVENTS
from edge_runtime.site.alerts import Route
from edge_runtime.times import MINUTE, NEVER, SECOND

DEBOUNCE_MS = 400  # lets the remainder of a scan or back-fill arrive
MAX_DEBOUNCE_MS = MINUTE
MAX_EMERGENCY_DELAY_MS = 2 * SECOND  # so that one scan's emergencies still share a message
MAX_IMMEDIATE_ALARMS = 5  # messages per `gather` interval; more would flood the recipients
ROUTE_FAILURE_CHECK = "messages"  # name of the check for routes that cannot deliver


def matches_route(route: Route, alert: Alert) -> bool:
    """Return whether `route` receives `alert`.

    Uses the peak level, so a route that received an alarm also receives its end. An emergency goes to every
    behaviour route and every escalation route. The route that owns a failure mode receives all of its evidence.
    A level beyond the known range is a watch that goes to the behaviour routes of alarms too.
    """
    if alert.announced_emergency and (route.escalation or "behaviour" in route.kinds):
        return True
    if any(mode.route == route.name for mode in alert.failure_modes):
        return True
    if alert.condition.check == ROUTE_FAILURE_CHECK:  # route failures go to routes of every kind
        return not route.escalation or alert.peak == "alarm"
    return (
        alert.condition.kind in route.kinds
        and (route.level == "watch" or alert.peak == "alarm" or alert.condition.cause == LEVEL_RANGE_CAUSE)
        and (alert.escalated or not route.escalation)
    )


@dataclass
class NotificationDebouncer:
    """Delays notifications until events pause.

    After a message, delays those that are no more severe for `gather_interval`.

    A new behaviour alarm is exempt from that interval until `MAX_IMMEDIATE_ALARMS` have been sent within it. A
    new emergency is always exempt, and does not wait for a pause in the events.
    """

    _pending_since: int | None = None
    _last_event_at: int = NEVER
    _last_sent_at: int = NEVER
    _last_sent_severity: tuple[bool, bool] = (False, False)
    _alarm_send_times: tuple[int, ...] = (NEVER,) * MAX_IMMEDIATE_ALARMS  # of the latest behaviour alarms

    def extend_debounce(self, monotonic_ms: int) -> None:
        """Restart the `DEBOUNCE_MS` delay, because more events may follow."""
        self._last_event_at = monotonic_ms

    def compute_delay(self, pending_alerts: list[Alert], gather_interval: int, monotonic_ms: int) -> int:
        """Return the milliseconds until `pending_alerts` may be sent, or 0 if they may be sent now."""
        if self._pending_since is None:
            self._pending_since = monotonic_ms
        send_at = min(self._last_event_at + DEBOUNCE_MS, self._pending_since + MAX_DEBOUNCE_MS)
        if any(alert.is_emergency and alert.news in ANNOUNCEMENT_EVENTS for alert in pending_alerts):
            send_at = min(send_at, self._pending_since + MAX_EMERGENCY_DELAY_MS)
        elif all(severity := _get_max_severity(pending_alerts)):
            send_at = max(send_at, self._alarm_send_times[0] + gather_interval)
        elif severity <= self._last_sent_severity:
            send_at = max(send_at, self._last_sent_at + gather_interval)
        return max(0, send_at - monotonic_ms)

    def record_sent(self, pending_alerts: list[Alert], monotonic_ms: int) -> None:
        """Record that a message for `pending_alerts` was queued at `monotonic_ms`."""
        self._pending_since, self._last_sent_at, self._last_sent_severity = (
            None,
            monotonic_ms,
            _get_max_severity(pending_alerts),
        )
        if all(self._last_sent_severity):
            self._alarm_send_times = (*self._alarm_send_times[1:], monotonic_ms)


def _get_max_severity(pending_alerts: list[Alert]) -> tuple[bool, bool]:
    """Return the highest severity among announcements.

    Reminders and recoveries rank lowest, so they never delay a new alarm.
    """
    return max(
        (alert.severity for alert in pending_alerts if alert.news in ANNOUNCEMENT_EVENTS),
        default=(False, False),
    )
