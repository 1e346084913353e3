"""The open alerts, one per check and channel, and their changes since the last save."""

import copy
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, tzinfo

from msgspec.structs import replace

from edge_runtime.alerts import lifecycle
from edge_runtime.alerts.alert import Action, Alert, AlertError, Condition, LogEntry, Rules
from edge_runtime.alerts.justification import (
    Justification,
    Person,
    Recovery,
    ValidReading,
    describe_justification,
    find_objection,
)
from edge_runtime.alerts.zone_movements import group_zone_movements, include_zone_members
from edge_runtime.site.alerts import Alerts, Kind, Level
from edge_runtime.times import NEVER, format_duration, to_iso


@dataclass
class AlertChanges:
    """Unsaved changes: the modified alerts by id, and the new log entries."""

    alerts: dict[str, Alert] = field(default_factory=dict)  # includes updates without an event
    log: list[LogEntry] = field(default_factory=list)


class ActiveAlerts:
    """In-memory set of one site's alerts. Applies `lifecycle` transitions and records the changes.

    `alerts` are the initial alerts: open ones, and closed ones with a pending notification. `open` maps (check,
    channel) to the open alert. `pending_notifications` maps id to each alert with a pending notification.

    Only `relax_alert` can end or lower an active alert: every other method raises AssertionError if it would.
    """

    def __init__(self, site: str, alerts: Iterable[Alert] = ()) -> None:
        self.site = site
        self.open: dict[tuple[str, str], Alert] = {}
        self.pending_notifications: dict[str, Alert] = {}
        self.history_until = NEVER  # unnotified episodes that end earlier are only logged
        self.change_count = 0  # so that a caller can skip what it derives from unchanged alerts
        self._changes = AlertChanges()
        self._root = self  # a restricted view shares its state
        self._own_checks: Collection[str] | None = None
        for alert in alerts:
            self._index_alert(alert)

    def restrict_to_checks(self, checks: Collection[str]) -> ActiveAlerts:
        """Return a view of the same alerts that raises AssertionError on a change to an alert of any other check."""
        view = copy.copy(self)
        view._own_checks = checks
        return view

    def observe_condition(
        self, condition: Condition, now: int, justification: Justification | None = None
    ) -> Alert:
        """Raise an alert for `condition`, or update the open one. Return the resulting alert.

        A `condition` of a lower rank than the active one takes effect only with a `justification`.
        """
        if not (alert := self.open.get((condition.check, condition.channel))):
            return self._record_transition(lifecycle.create_alert(self.site, condition, now), now)
        if alert.active and condition.rank < alert.condition.rank:
            return self.relax_alert(alert, justification, now, condition) if justification else alert
        return self._record_transition(lifecycle.observe_condition(alert, condition, now), now)

    def relax_alert(
        self, alert: Alert, justification: Justification, now: int, lower_condition: Condition | None = None
    ) -> Alert:
        """End the open `alert`, or lower it to `lower_condition`, and log `justification`. Return the result.

        A `Person` closes it. After a `ValidReading`, an unacknowledged behaviour alarm still awaits acknowledgement.
        The alert is disputed instead if the reading is not evidence under the rules that raised it.
        """
        if isinstance(justification, Recovery) and (alert.condition.kind, alert.condition.level) == (
            "behaviour",
            "alarm",
        ):
            raise AssertionError(
                f"alert {alert.key} is a behaviour alarm, so it needs a ValidReading or a Person"
            )
        if isinstance(justification, ValidReading) and (objection := find_objection(alert, justification)):
            alert = self.dispute_alert(alert, now, objection, justification.rules)
            if lower_condition and lower_condition.level == "alarm":
                # It stays an emergency, and may still worsen.
                return self.observe_condition(replace(lower_condition, emergency=True), now)
            return alert
        by, note = describe_justification(justification)
        if lower_condition:
            alert, event = lifecycle.observe_condition(lifecycle.clear_dispute(alert), lower_condition, now)
            transition: lifecycle.Transition = alert, event or "fell"
            note = (
                lower_condition.reason
                if note == lower_condition.reason
                else f"{lower_condition.reason}: {note}"
            )
        elif isinstance(justification, Person):
            transition = lifecycle.close_alert(alert, now, by, note)
        else:
            transition = lifecycle.clear_condition(alert, justification.time)
        alert = self._record_transition(transition, now, by, note, is_justified=True)
        self.archive_if_historical(alert, now)
        return alert

    def update_state_alert(
        self, check: str, channel: str, kind: Kind, level: Level, reason: str, now: int
    ) -> None:
        """Raise or update the alert of a state that is timed by the clock and has no readings.

        An empty `reason` clears it.
        """
        alert = self.open.get((check, channel))
        if not reason:
            self.clear_condition(check, channel, Recovery(now), now)
        elif not (
            alert and alert.active and (alert.condition.level, alert.condition.reason) == (level, reason)
        ):
            self.observe_condition(
                Condition(
                    check=check, channel=channel, kind=kind, level=level, time=now, cause=check, reason=reason
                ),
                now,
                Recovery(now, reason),
            )

    def observe_past_condition(self, condition: Condition, now: int) -> None:
        """Record an alarm whose reading is not the channel's latest.

        Without an open alert, raise one and clear it immediately.
        """
        if alert := self.open.get((condition.check, condition.channel)):
            self._record_transition(
                lifecycle.observe_past_condition(alert, condition, now), now, logged_condition=condition
            )
        else:
            self.observe_condition(condition, now)
            justification = ValidReading(condition.time, note="found among earlier readings")
            self.clear_condition(condition.check, condition.channel, justification, now)

    def restore_alarm(self, alarm: Alert, now: int) -> None:
        """Reopen the `alarm` that was lost with the database, or make the open alert of its channel continue it."""
        if self.open.get(alarm.key):
            self.observe_past_condition(replace(alarm.worst or alarm.condition, level="alarm"), now)
            alarm = replace(self.open[alarm.key], peak="alarm")
        # The hub takes the log entry at `announced` as proof that the gateway knows the alarm.
        alarm = replace(alarm, announced=now, told=True, restored_until=alarm.ended or alarm.condition.time)
        self._record_transition((alarm, "restored"), now)

    def clear_condition(self, check: str, channel: str, justification: Justification, now: int) -> None:
        """End the active alert of (`check`, `channel`), if there is one, through `relax_alert`."""
        if (alert := self.open.get((check, channel))) and alert.active:
            self.relax_alert(alert, justification, now)

    def expire_suspension(self, alert: Alert, time: int, now: int) -> None:
        """Close `alert` if it is out of service and its channel has been normal for long enough at reading `time`."""
        if (transition := lifecycle.expire_suspension(alert, time))[1]:
            self._record_transition(
                transition, now, note=f"normal for {format_duration(lifecycle.SUSPENSION_EXPIRY)}"
            )

    def archive_if_historical(self, alert: Alert, now: int) -> None:
        """Close `alert` without notification if it was never notified and ended before `history_until`."""
        if not alert.told and alert.ended is not None and alert.ended < self._root.history_until:
            self._record_transition(lifecycle.archive_alert(alert), now)

    def escalate_alert(self, alert: Alert, settings: Alerts, now: int, reason: str) -> None:
        """Escalate `alert` if it is an unacknowledged alarm with an escalation route, and log `reason`."""
        if (transition := lifecycle.escalate_alert(alert, settings, now))[1]:
            self._record_transition(transition, now, note=reason)

    def dispute_alert(self, alert: Alert, now: int, reason: str, rules: Rules | None = None) -> Alert:
        """Mark `alert` as disputed by `rules`, and log `reason` unless it is disputed already. Return the result."""
        disputed_alert = replace(alert, disputing_rules=rules, dispute=reason)
        return self._record_transition(lifecycle.dispute_alert(disputed_alert), now, note=reason)

    def apply_timeouts(self, settings: Alerts, now: int) -> None:
        """Unshelve, repeat or escalate each open alert whose timeout has expired at `now`.

        A zone's movement is repeated and escalated as a whole, by its earliest timeout.
        """
        transitions = {
            alert.id: transition
            for alert in self.open.values()
            if (transition := lifecycle.apply_timeouts(alert, settings, now))[1]
        }
        for group in group_zone_movements(self.open.values()) if transitions else ():
            due = [transitions[alert.id] for alert in group if alert.id in transitions]
            if reminders := [transition for transition in due if transition[1] in ("repeated", "escalated")]:
                reminder = max(reminders, key=lambda transition: transition[1] == "escalated")
                transitions |= {alert.id: lifecycle.copy_reminder(alert, reminder) for alert in group}
        for alert, event in transitions.values():
            self._record_transition((alert, event), now, note=alert.note * (event == "reminded"))

    def apply_action(self, action: Action, now: int, zone: tzinfo = UTC) -> list[Alert]:
        """Apply an operator's action atomically to all alerts in `action.ids`, and return the updated alerts.

        An acknowledgement covers the whole movement of a zone.

        Raises AlertError, and changes nothing, if an id is unknown or the action is invalid for any of the alerts.
        """
        alerts_by_id = {alert.id: alert for alert in self.open.values()}
        if unknown_ids := [id for id in action.ids if id not in alerts_by_id]:
            channel_alert_ids = ", ".join(
                id for id, alert in alerts_by_id.items() if alert.condition.channel == unknown_ids[0]
            )
            hint = (
                f"that is a channel, so give its alert's id: {channel_alert_ids}"
                if channel_alert_ids
                else "it may have closed by itself"
            )
            raise AlertError(f"no open alert has the id {unknown_ids[0][:40]!r}: {hint}")
        ids = (
            include_zone_members(self.open.values(), action.ids)
            if action.verb == "acknowledge"
            else action.ids
        )
        transitions = [lifecycle.apply_action(alerts_by_id[id], action, now) for id in dict.fromkeys(ids)]
        alerts = [
            self._record_transition(
                transition, now, transition[0].by, _format_action_note(transition[0], zone)
            )
            for transition in transitions
        ]
        # No reading can end the alert of a channel that was removed, so accepting its dispute does.
        return [
            self.relax_alert(alert, Person(alert.by, alert.note), now)
            if action.verb == "accept" and alert.orphaned
            else alert
            for alert in alerts
        ]

    def update_alert(self, alert: Alert) -> None:
        """Store a new version of `alert` without logging an event."""
        self._store_alert(alert, is_justified=False)

    def pop_notifications(self, alerts: list[Alert] | None = None) -> list[Alert]:
        """Mark `alerts` as notified, by default all pending ones, and return them as they were before."""
        alerts = list(self.pending_notifications.values()) if alerts is None else alerts
        for alert in alerts:
            self.update_alert(replace(alert, news="", told=True))
        return alerts

    def pop_changes(self) -> AlertChanges:
        """Return the changes since the previous call, and reset them."""
        changes = copy.copy(self._changes)
        self._changes.alerts, self._changes.log = {}, []
        return changes

    def _record_transition(
        self,
        transition: lifecycle.Transition,
        now: int,
        by: str = "",
        note: str | None = None,
        logged_condition: Condition | None = None,
        is_justified: bool = False,
    ) -> Alert:
        alert, event = transition
        if event and event not in lifecycle.REMINDER_EVENTS:
            alert = replace(alert, revision=alert.revision + 1)
        self._store_alert(alert, is_justified)
        if event:
            condition = logged_condition or alert.condition
            time = condition.time if alert.ended is None else alert.ended
            note = "emergency: " * condition.emergency + condition.reason if note is None else note
            self._changes.log.append(
                LogEntry(
                    now, event, alert.id, condition.channel, condition.kind, condition.level, time, by, note
                )
            )
        return alert

    def _store_alert(self, alert: Alert, is_justified: bool) -> None:
        if self._own_checks is not None and alert.condition.check not in self._own_checks:
            raise AssertionError(
                f"a source of {self._own_checks} changed an alert of check={alert.condition.check!r}"
            )
        previous = self.open.get(alert.key)
        if (
            previous
            and previous.id == alert.id
            and previous.active
            and not is_justified
            and (
                not alert.active or alert.state == "closed" or alert.condition.rank < previous.condition.rank
            )
        ):
            raise AssertionError(f"alert {alert.key} was ended or lowered without a justification")
        self._index_alert(alert)
        self._changes.alerts[alert.id] = alert
        self._root.change_count += 1

    def _index_alert(self, alert: Alert) -> None:
        if alert.state != "closed":
            self.open[alert.key] = alert
        elif (current := self.open.get(alert.key)) and current.id == alert.id:
            del self.open[alert.key]
        if alert.news:
            self.pending_notifications[alert.id] = alert
        else:
            self.pending_notifications.pop(alert.id, None)


def _format_action_note(alert: Alert, zone: tzinfo) -> str:
    if alert.limits_muted:
        return f"limits muted too: {alert.note}"
    return (
        alert.note
        if alert.shelved_until is None
        else f"until {to_iso(alert.shelved_until // 1000 * 1000, zone)}: {alert.note}"
    )
