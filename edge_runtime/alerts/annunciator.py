"""Persists the active alerts and queues their notifications. A gateway and a hub each have one Annunciator.

Call it inside the writer's transactions, and create a new instance after a failed commit.
"""

import time
from datetime import tzinfo
from itertools import islice
from typing import Any

from msgspec.structs import replace

from edge_runtime.alerts.active import ActiveAlerts, AlertChanges
from edge_runtime.alerts.alert import Action, Alert, LogEntry, validate_author_and_note
from edge_runtime.alerts.dispatch import ROUTE_FAILURE_CHECK, NotificationDebouncer, matches_route
from edge_runtime.alerts.justification import Recovery
from edge_runtime.alerts.lifecycle import ANNOUNCEMENT_EVENTS, EVENT_BY_VERB
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.notification import alert_to_dict, compose_notification, format_group_summary
from edge_runtime.alerts.notifier import RECIPIENT_PREFIX, Notifier
from edge_runtime.alerts.publish import clear_retained_alerts, publish_alerts
from edge_runtime.alerts.zone_movements import (
    ZONE_MOVED,
    extend_announcements,
    group_zone_movements,
    map_group_ids,
)
from edge_runtime.site.alerts import Alerts, Level, Route
from edge_runtime.store.archive import Archive
from edge_runtime.store.outbox import Outbox, Priority

_RETRY_SEARCH_ENTRIES = 5000  # log entries searched to recognise a retried action


def get_monotonic_ms() -> int:
    """Return the monotonic clock in milliseconds."""
    return time.monotonic_ns() // 10**6


class Annunciator:
    """Connects `ActiveAlerts` to the alert log, MQTT and the notifier.

    `brokers` are the outbox destinations for MQTT.
    """

    def __init__(self, archive: Archive, outbox: Outbox, zone: tzinfo, brokers: list[str]) -> None:
        self.alert_log = AlertLog(archive)
        self.active_alerts = ActiveAlerts(archive.site, self.alert_log.load_alerts())
        self.debouncer = NotificationDebouncer()
        self._outbox, self._zone, self._brokers = outbox, zone, brokers
        self._published_group_ids = map_group_ids(group_zone_movements(self.active_alerts.open.values()))

    def save_changes(self, now: int) -> list[LogEntry]:
        """Store and publish the alert changes since the previous call, and return their log entries.

        New evidence without an event is published only as scores.
        """
        changes = self.active_alerts.pop_changes()
        self.alert_log.save_alerts(changes.alerts.values())
        if changes.log or any(alert.condition.zone for alert in changes.alerts.values()):
            self._publish_changes(changes, now)
        if changes.log:
            self.alert_log.append_entries(changes.log)
            self.debouncer.extend_debounce(get_monotonic_ms())
        return changes.log

    def _publish_changes(self, changes: AlertChanges, now: int) -> None:
        """Publish the groups that have a log entry or other members than before, and log those that have grown."""
        logged_ids, old_ids = {entry.alert for entry in changes.log}, self._published_group_ids
        closed_groups = group_zone_movements(
            alert for alert in changes.alerts.values() if alert.state == "closed" and alert.id in logged_ids
        )
        open_groups = group_zone_movements(self.active_alerts.open.values())
        self._published_group_ids = new_ids = map_group_ids(open_groups)
        changed_ids = logged_ids | {id_ for id_ in old_ids | new_ids if old_ids.get(id_) != new_ids.get(id_)}
        group_ids = {ids.get(id_) for id_ in changed_ids for ids in (old_ids, new_ids)}
        changed_groups = [group for group in open_groups if group[0].id in group_ids]
        changes.log += [
            _build_movement_entry(group, now)
            for group in changed_groups
            if len({old_ids.get(alert.id, alert.id) for alert in group}) > 1
        ]
        publish_alerts(
            closed_groups + changed_groups, changes.log, self._outbox, self._brokers, self._zone, now
        )
        # Every closed member is cleared, because a gateway before 0.3.0 retained one message per point.
        retained_ids = {*old_ids.values(), *(alert.id for group in closed_groups for alert in group)}
        obsolete_ids = sorted(retained_ids.difference(new_ids.values()))
        clear_retained_alerts(self.active_alerts.site, obsolete_ids, self._outbox, self._brokers)

    def apply_action(self, action: Action, now: int) -> list[dict[str, Any]]:
        """Apply an operator's `action`, and return the updated alerts as dictionaries.

        A retry skips the alerts that its first attempt closed, but logs a new note. Raises AlertError if the action
        is refused.
        """
        by, note = action.by.strip(), action.note.strip()
        validate_author_and_note(action.by, action.note)
        closed_ids = set(action.ids) - {alert.id for alert in self.active_alerts.open.values()}
        first_attempts = [
            entry
            for _, entry in islice(self.alert_log.iter_entries(), _RETRY_SEARCH_ENTRIES * bool(closed_ids))
            if entry.alert in closed_ids and (entry.event, entry.by) == (EVENT_BY_VERB[action.verb], by)
        ]
        latest_entries = {entry.alert: entry for entry in reversed(first_attempts)}
        remaining_ids = [id_ for id_ in action.ids if id_ not in latest_entries]
        alerts = self.active_alerts.apply_action(replace(action, ids=remaining_ids), now, self._zone)
        self.alert_log.append_entries(
            entry._replace(at=now, note=note)
            for entry in latest_entries.values()
            if note not in ("", entry.note)
        )
        self.save_changes(now)
        return [alert_to_dict(alert, self._zone, now) for alert in alerts]

    def enqueue_notifications(
        self, notifier: Notifier, settings: Alerts, page_url: str, now: int
    ) -> int | None:
        """Queue one message per recipient for the pending notifications, unless the debouncer delays them.

        Return the remaining delay in milliseconds, or None if nothing is delayed.
        """
        if delivery_entries := notifier.collect_results(self._outbox, now):
            self.alert_log.append_entries(delivery_entries)
        self._check_routes(notifier, settings, now)
        history_until = self.active_alerts.history_until  # historical alerts may still end
        pending_alerts = [
            a
            for a in self.active_alerts.pending_notifications.values()
            if a.told or a.condition.time >= history_until
        ]
        if not pending_alerts:
            return None
        if delay_ms := self.debouncer.compute_delay(pending_alerts, settings.gather, get_monotonic_ms()):
            return delay_ms
        self.active_alerts.pop_notifications(pending_alerts)
        self.debouncer.record_sent(pending_alerts, get_monotonic_ms())
        pending_alerts = extend_announcements(self.active_alerts.open.values(), pending_alerts)
        delivery_errors, failing_routes = notifier.delivery_errors, _find_failing_routes(notifier, settings)
        # An alarm whose route is failing is sent to all other routes except escalation routes.
        undeliverable_ids = {
            a.id
            for a in pending_alerts
            if a.peak == "alarm"
            and a.news in ANNOUNCEMENT_EVENTS
            and any(matches_route(route, a) for route in failing_routes)
        }
        for name, (route, _) in notifier.recipients.items():
            route_alerts = [
                alert
                for alert in pending_alerts
                if matches_route(route, alert) or (alert.id in undeliverable_ids and not route.escalation)
            ]
            if name in delivery_errors:  # skip route-failure alerts, and reminders of queued messages
                route_alerts = [
                    a
                    for a in route_alerts
                    if a.condition.check != ROUTE_FAILURE_CHECK and a.news != "repeated"
                ]
            if route_alerts:
                notifier.enqueue_message(
                    self._outbox, name, compose_notification(route_alerts, self._zone, now, page_url)
                )
        self.save_changes(now)
        return None

    def _check_routes(self, notifier: Notifier, settings: Alerts, now: int) -> None:
        """Raise an alert for persistently failing recipients, and escalate the alarms that their routes have not
        received.
        """
        alerts, failing = self.active_alerts, notifier.failing_recipients
        if failing:
            name, undelivered = min(failing.items(), key=lambda pair: pair[1].tone != "failure")
            others_suffix = f", nor to {len(failing) - 1} more" if len(failing) > 1 else ""
            reason = (
                f"messages cannot be sent {name}{others_suffix}: {notifier.delivery_errors[name]}. Not sent: "
                f"{undelivered.headline}"
            )
            level: Level = "alarm" if undelivered.tone == "failure" else "watch"
            alerts.update_state_alert(ROUTE_FAILURE_CHECK, "", "instrument", level, reason, now)
            for route in _find_failing_routes(notifier, settings):
                for alert in [alert for alert in alerts.open.values() if matches_route(route, alert)]:
                    if alert.condition.check != ROUTE_FAILURE_CHECK:
                        alerts.escalate_alert(alert, settings, now, f"it cannot be sent to {route.name}")
        elif (
            ROUTE_FAILURE_CHECK,
            "",
        ) in alerts.open:
            # Failure counts reset at a restart, so check the outbox.
            if not any(self._outbox.get_next_message(name, Priority.ALERT) for name in notifier.recipients):
                alerts.clear_condition(ROUTE_FAILURE_CHECK, "", Recovery(now, "all were delivered"), now)
        else:
            return
        self.save_changes(now)

    def purge_removed_recipients(self, notifier: Notifier, now: int) -> None:
        """Delete the queued messages of recipients that are no longer on any route, and log their count."""
        for name, count in self._outbox.count_pending().items():
            if name.startswith(RECIPIENT_PREFIX) and name not in notifier.recipients:
                self._outbox.clear_queues([name], Priority.ALERT)
                self.alert_log.append_entries(
                    [LogEntry(now, "not sent", note=f"{name}, who is no longer on a route: {count}")]
                )


def _find_failing_routes(notifier: Notifier, settings: Alerts) -> list[Route]:
    """Return the routes whose recipients are all failing persistently."""
    failing = notifier.failing_recipients
    working_routes = {route.name for name, (route, _) in notifier.recipients.items() if name not in failing}
    return [route for route in settings.routes if route.name not in working_routes] if failing else []


def _build_movement_entry(group: list[Alert], now: int) -> LogEntry:
    alert, condition = group[0], group[0].condition
    note = format_group_summary(group)
    return LogEntry(
        now, ZONE_MOVED, alert.id, condition.channel, condition.kind, condition.level, alert.since, "", note
    )
