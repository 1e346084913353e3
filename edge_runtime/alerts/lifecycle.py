"""The state machine of one alert, after ISA-18.2. Each function returns the new alert and the event, or "" for
none.

    unacknowledged --acknowledge--> acknowledged --the condition ends--> closed
    unacknowledged --the condition ends--> returned --acknowledge--> closed
    any open state --shelve, suspend--> shelved, out_of_service --time, resume--> unacknowledged or closed

A condition that is worse than last notified leads back to unacknowledged from every state: see `worsening`.
"""

import hashlib

from msgspec.structs import replace

from edge_runtime.alerts.alert import (
    MUTED_STATES,
    UNACKNOWLEDGED_STATES,
    Action,
    Alert,
    AlertError,
    Condition,
    Event,
    Verb,
    validate_author_and_note,
)
from edge_runtime.alerts.worsening import (
    compute_magnitudes,
    drop_limit_magnitudes,
    get_acknowledged_magnitudes,
    is_worse,
    merge_notified_magnitudes,
    update_magnitudes,
)
from edge_runtime.site.alerts import Alerts, Level
from edge_runtime.times import DAY, HOUR, MINUTE, format_duration

type Transition = tuple[Alert, Event]

MAX_SHELVE_DURATION = 90 * DAY
MAX_REPEAT_INTERVAL = DAY
SUSPENSION_EXPIRY = 7 * DAY  # without the condition; long enough to span a fault that recurs daily
SUSPENSION_REMINDER_INTERVAL = 30 * DAY
MAX_CLOCK_SETBACK = HOUR  # a larger setback expires all timeouts, or one could last years
ANNOUNCEMENT_EVENTS = ("raised", "rose", "recurred", "unshelved", "resumed")
REMINDER_EVENTS = ("repeated", "escalated", "reminded")
DUPLICATE_ACTION_WINDOW = MINUTE
EVENT_BY_VERB: dict[Verb, Event] = {
    "acknowledge": "acknowledged",
    "shelve": "shelved",
    "suspend": "suspended",
    "resume": "resumed",
    "accept": "accepted",
}


def create_alert(site: str, condition: Condition, now: int) -> Transition:
    """Create an unacknowledged alert for a new `condition` at `site`."""
    episode_key = repr((site, condition.check, condition.channel, condition.time, now))
    alert = Alert(
        id=hashlib.sha256(episode_key.encode()).hexdigest()[:10],
        site=site,
        condition=condition,
        since=condition.time,
        peak=condition.level,
        announced=now,
        reminded=now,
        told=False,
        origin=condition.measured,
        recent=(compute_magnitudes(condition, condition.measured),),
    )
    return _announce_alert(alert, "raised", now)


def observe_condition(alert: Alert, condition: Condition, now: int) -> Transition:
    """Update `alert` with current evidence of its condition. Announce it again if it recurred or worsened."""
    is_muted = alert.state in MUTED_STATES
    has_risen = (alert.muted if is_muted else alert.condition.level, condition.level) == ("watch", "alarm")
    are_limits_muted = alert.state == "out_of_service" and alert.limits_muted
    has_worsened = (has_risen and not are_limits_muted) or is_worse(alert, condition)
    worst = alert.worst or alert.condition
    # A later reading that is no worse, such as one back within its limits, is less informative, so `worst` is
    # retained.
    has_eased = (
        condition.kind == "behaviour"
        and worst.time != condition.time
        and worst.severity_key >= condition.severity_key
    )
    updated_alert = replace(
        update_magnitudes(alert, condition),
        condition=condition,
        worst=worst if has_eased and (alert.news or not has_worsened) else None,
        since=min(alert.since, condition.time) if alert.active else condition.time,
        ended=None,
    )
    if not alert.active and not is_muted:
        return _announce_alert(updated_alert, "recurred", now)
    if has_worsened:
        return _announce_alert(updated_alert, "rose", now)
    if not alert.active:
        return updated_alert, "recurred"
    return updated_alert, "fell" if (alert.condition.level, condition.level) == ("alarm", "watch") else ""


def observe_past_condition(alert: Alert, condition: Condition, now: int) -> Transition:
    """Apply an alarm found among late readings.

    It is announced, but does not change whether the condition is active.
    """
    are_limits_muted = alert.state == "out_of_service" and alert.limits_muted
    is_new_emergency = condition.emergency and not alert.is_emergency
    is_known = alert.peak == "alarm" and (condition.emergency or not is_worse(alert, condition))
    if (are_limits_muted or is_known) and not is_new_emergency:
        return alert, ""
    updated_alert = replace(alert, peak="alarm", known=merge_notified_magnitudes(alert, condition))
    if alert.active:
        return _announce_alert(replace(updated_alert, worst=condition), "rose", now, condition.emergency)
    announced_alert, event = _announce_alert(replace(updated_alert, condition=condition), "recurred", now)
    return replace(announced_alert, state="returned", since=condition.time, ended=condition.time), event


def clear_condition(alert: Alert, time: int) -> Transition:
    """End the condition at reading time `time`.

    An unacknowledged behaviour alarm becomes "returned", a muted alert stays muted, and others close.
    """
    if not alert.active:
        return alert, ""
    worst = alert.worst or alert.condition
    ended_alert = replace(
        clear_dispute(alert), condition=worst, worst=None, ended=time, rests_on="", rules=None
    )
    if alert.state in MUTED_STATES:
        return replace(ended_alert, known=drop_limit_magnitudes(alert)), "returned"
    needs_acknowledgement = alert.state == "unacknowledged" and all(alert.severity)
    return _set_pending_event(
        replace(ended_alert, state="returned" if needs_acknowledgement else "closed"), "returned"
    )


def archive_alert(alert: Alert) -> Transition:
    """Close an episode that ended long before its readings were first loaded. It is logged without notification."""
    return replace(alert, state="closed", news=""), "historical"


def close_alert(alert: Alert, now: int, by: str, note: str) -> Transition:
    """Close `alert` without acknowledgement, because the operator `by` has removed its evidence."""
    closed_alert = replace(
        clear_dispute(alert),
        state="closed",
        ended=alert.ended or now,
        by=by,
        note=note,
        acted=now,
        shelved_until=None,
    )
    return _set_pending_event(closed_alert, "returned" if alert.active else "closed")


def expire_suspension(alert: Alert, time: int) -> Transition:
    """Close an out-of-service alert whose condition has been absent for `SUSPENSION_EXPIRY` at `time`."""
    if alert.state != "out_of_service" or alert.ended is None or time - alert.ended < SUSPENSION_EXPIRY:
        return alert, ""
    return _set_pending_event(replace(alert, state="closed", limits_muted=False), "unsuspended")


def clear_dispute(alert: Alert) -> Alert:
    """Return `alert` without its dispute."""
    return replace(alert, disputed=False, disputing_rules=None, dispute="")


def dispute_alert(alert: Alert) -> Transition:
    """Mark `alert` as disputed: a new model or an edited site file rates it less severe, and an operator must
    decide.
    """
    if alert.disputed:
        return alert, ""
    disputed_alert = replace(alert, disputed=True)
    return (
        (disputed_alert, "disputed")
        if alert.state in MUTED_STATES
        else _set_pending_event(disputed_alert, "disputed")
    )


def apply_timeouts(alert: Alert, settings: Alerts, now: int) -> Transition:
    """End an expired shelving, remind of a suspension, or repeat or escalate an unacknowledged alarm.

    The repeat interval doubles after each reminder, except for an emergency.
    """
    if alert.shelved_until is not None and alert.acted is not None:
        has_expired = _has_timed_out(alert.acted, alert.shelved_until - alert.acted, now)
        return _unmute_alert(alert, "unshelved", now) if has_expired else (alert, "")
    if alert.state == "out_of_service":
        # A behaviour alert's end is a reading time, so only a later reading can expire its suspension.
        if alert.condition.check != "behaviour" and (transition := expire_suspension(alert, now))[1]:
            return transition
        if _has_timed_out(alert.reminded, SUSPENSION_REMINDER_INTERVAL, now):
            return _set_pending_event(replace(alert, reminded=now), "reminded")
    if not _is_unacknowledged_alarm(alert):
        return alert, ""
    reminded_alert = replace(alert, reminded=now, reminders=alert.reminders + 1)
    if (
        _has_timed_out(alert.announced, settings.escalate_after, now)
        and (transition := escalate_alert(alert, settings, now))[1]
    ):
        return transition
    doubling_count = 0 if alert.is_emergency else alert.reminders
    repeat_interval = max(
        settings.repeat_after, min(settings.repeat_after << doubling_count, MAX_REPEAT_INTERVAL)
    )
    return (
        _set_pending_event(reminded_alert, "repeated")
        if _has_timed_out(alert.reminded, repeat_interval, now)
        else (alert, "")
    )


def copy_reminder(alert: Alert, reminder: Transition) -> Transition:
    """Repeat or escalate `alert` together with the other alert of `reminder`, and adopt its timers."""
    other, event = reminder
    escalated = alert.escalated or other.escalated
    return _set_pending_event(
        replace(alert, reminded=other.reminded, reminders=other.reminders, escalated=escalated), event
    )


def escalate_alert(alert: Alert, settings: Alerts, now: int) -> Transition:
    """Escalate an unacknowledged alarm once, if `settings` has an escalation route for its kind."""
    has_escalation_route = any(
        route.escalation and alert.condition.kind in route.kinds for route in settings.routes
    )
    if not has_escalation_route or alert.escalated or not _is_unacknowledged_alarm(alert):
        return alert, ""
    return _set_pending_event(
        replace(alert, reminded=now, reminders=alert.reminders + 1, escalated=True), "escalated"
    )


def apply_action(alert: Alert, action: Action, now: int) -> Transition:
    """Apply an operator's `action`. A duplicate of the previous action has no effect.

    Raises AlertError if the action is invalid, or if the alert's revision differs from `action.seen`.
    """
    validate_author_and_note(action.by, action.note)
    if _is_duplicate_action(alert, action, now):
        return alert, ""
    _validate_action(alert, action)
    # Without a revision, the operator may have seen the alert before a limit was exceeded, so the limit does not
    # count as known.
    lacks_revision = action.verb == "suspend" and alert.id not in action.seen
    known_magnitudes = drop_limit_magnitudes(alert) if lacks_revision else get_acknowledged_magnitudes(alert)
    signed_alert = replace(
        alert, by=action.by.strip(), note=action.note.strip(), acted=now, known=known_magnitudes
    )
    acknowledged_alert = replace(
        signed_alert, state="acknowledged" if alert.active else "closed", shelved_until=None
    )
    muted_alert = replace(
        signed_alert,
        muted=alert.condition.level,
        shelved_until=None,
        limits_muted=action.limits and action.verb == "suspend",
    )
    match action.verb:
        case "resume":
            return _unmute_alert(signed_alert, "resumed", now)
        case "acknowledge":
            updated_alert = acknowledged_alert
        case "shelve":
            updated_alert = replace(muted_alert, state="shelved", shelved_until=now + action.duration)
        case "suspend":
            updated_alert = replace(muted_alert, state="out_of_service", reminded=now)
        case "accept":
            rules = alert.disputing_rules or alert.rules
            updated_alert = replace(clear_dispute(acknowledged_alert), rests_on="", rules=rules, worst=None)
    # The other recipients of an alarm are notified that an operator has responded.
    return (
        _set_pending_event(updated_alert, EVENT_BY_VERB[action.verb])
        if alert.peak == "alarm"
        else (updated_alert, EVENT_BY_VERB[action.verb])
    )


def _is_duplicate_action(alert: Alert, action: Action, now: int) -> bool:
    """Return whether `alert` is already in the state that this same `action` produced, as after a double click."""
    if alert.acted is None or (alert.by, alert.note) != (action.by.strip(), action.note.strip()):
        return False
    is_recent = abs(now - alert.acted) < DUPLICATE_ACTION_WINDOW
    match action.verb:
        case "acknowledge":
            return alert.state == "acknowledged"
        case "shelve":
            return is_recent and alert.shelved_until == alert.acted + action.duration
        case "suspend":
            return alert.state == "out_of_service" and alert.limits_muted == action.limits
        case "resume":
            return is_recent and alert.state == "unacknowledged" and alert.announced == alert.acted
        case "accept":
            return alert.state == "acknowledged" and not (alert.rests_on or alert.disputed)


def _validate_action(alert: Alert, action: Action) -> None:
    if action.seen.get(alert.id, alert.revision) != alert.revision:
        raise AlertError(
            f"alert {alert.id} has changed since you saw it, so nothing was done: {_describe_state(alert)}"
        )
    if action.verb in ("shelve", "suspend", "accept") and not action.note.strip():
        raise AlertError(f"to {action.verb} an alert, say why in a note")
    if action.verb == "shelve" and not 0 < action.duration <= MAX_SHELVE_DURATION:
        raise AlertError(f"an alert can be shelved for up to {format_duration(MAX_SHELVE_DURATION)}")
    if action.verb == "accept" and not (alert.rests_on or alert.disputed):
        raise AlertError(f"alert {alert.id} does not rest on a model, so there is nothing to accept")
    if action.verb == "resume" and alert.state not in MUTED_STATES:
        raise AlertError(f"alert {alert.id} is neither shelved nor out of service")
    if action.verb == "acknowledge" and alert.state in MUTED_STATES:
        raise AlertError(
            f"alert {alert.id} needs no acknowledgement: {_describe_state(alert)}. To end that, resume it."
        )


def _describe_state(alert: Alert) -> str:
    level = {"alarm": "an alarm", "watch": "a watch"}[alert.condition.level] if alert.active else "over"
    state = (
        "unacknowledged"
        if alert.state in UNACKNOWLEDGED_STATES
        else f"{alert.state.replace('_', ' ')} by {alert.by}"
    )
    return f"it is now {level} ({alert.condition.reason}), and is {state}"


def _unmute_alert(alert: Alert, event: Event, now: int) -> Transition:
    if alert.active:
        return _announce_alert(alert, event, now)
    return replace(alert, state="closed", shelved_until=None, limits_muted=False), event


def _announce_alert(alert: Alert, event: Event, now: int, is_emergency: bool = False) -> Transition:
    """Make `alert` unacknowledged, with `event` pending.

    An unacknowledged alarm that recurs keeps its `announced` time, or it would never escalate. An emergency,
    by its condition or by `is_emergency`, is escalated at once.
    """
    if not _is_unacknowledged_alarm(alert):
        alert = replace(
            alert, announced=now, reminded=now, reminders=0, escalated=False, announced_emergency=False
        )
    if is_emergency or alert.condition.emergency:
        alert = replace(alert, reminded=now, escalated=True, announced_emergency=True)
    peak: Level = "alarm" if alert.condition.level == "alarm" else alert.peak
    alert = replace(alert, known=merge_notified_magnitudes(alert, alert.condition))
    return replace(
        alert, state="unacknowledged", peak=peak, shelved_until=None, limits_muted=False, news=event
    ), event


def _is_unacknowledged_alarm(alert: Alert) -> bool:
    return alert.state in UNACKNOWLEDGED_STATES and alert.peak == "alarm"


def _set_pending_event(alert: Alert, event: Event) -> Transition:
    """Set `event` as the pending notification, unless an announcement is still pending."""
    return (alert if alert.news in ANNOUNCEMENT_EVENTS else replace(alert, news=event)), event


def _has_timed_out(start: int, timeout: int, now: int) -> bool:
    return not -MAX_CLOCK_SETBACK <= now - start < timeout
