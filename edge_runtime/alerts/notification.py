"""Formats alerts as text for messages, the page and the command line."""

import math
import re
from datetime import tzinfo
from typing import Any, NamedTuple

from edge_runtime.alerts.alert import (
    FAILURE_MODE_CHECK,
    LIMIT_CAUSES,
    RANK_NAMES,
    UNACKNOWLEDGED_STATES,
    Alert,
    Condition,
    sort_by_severity,
)
from edge_runtime.alerts.lifecycle import ANNOUNCEMENT_EVENTS
from edge_runtime.alerts.zone_movements import group_zone_movements
from edge_runtime.times import format_duration, to_datetime, to_iso

SMS_LENGTH = 160
MAX_DETAILED_ALERTS = 5  # described in full in a grouped message
MAX_LISTED_ALERTS = 50  # further alerts, with one line each
_EVENT_LABELS = {
    "repeated": "STILL UNACKNOWLEDGED",
    "escalated": "ESCALATED",
    "returned": "OVER:",
    "disputed": "DISPUTED",
    "acknowledged": "ACKNOWLEDGED",
    "shelved": "SHELVED",
    "suspended": "OUT OF SERVICE:",
    "accepted": "ACCEPTED",
    "closed": "CLOSED:",
    "reminded": "STILL OUT OF SERVICE:",
    "unsuspended": "BACK IN SERVICE:",
}
_GROUP_LABELS = {
    "silent": "channels silent",
    "invalid": "channels invalid",
    "gauge": "gauges doubted",
    "excluded": "channels excluded",
    "ahead": "channels stamped ahead",
    "no_model": "points without a model",
    "contact": "gateways silent",
    "inspection": "findings",
    "overdue": "inspections or readings overdue",
    "turbid": "flows turbid",
    "failure_mode": "failure modes",
}
_TRUNCATION_NOTICE = "(Shortened: the page has the rest.)"


class Notification(NamedTuple):
    """One message to a recipient. `action` is the engineer's instruction for the leading alert, if any."""

    headline: str  # fits an SMS
    body: str
    tone: str = "info"  # one of Apprise's: info, success, warning, failure
    action: str = ""

    def format_short_text(self, max_length: int) -> str:
        """Return the headline within `max_length`.

        The action is appended only if all of it fits, since a truncated instruction can mean its opposite.
        """
        full_text = " ".join([f"{self.headline}.", *self.action.split()])
        return (
            full_text
            if self.action and len(full_text) <= max_length
            else _truncate_text(self.headline, max_length)
        )

    def truncate_body(self, max_length: int) -> str:
        """Return the body within `max_length`.

        If it is too long, the action comes first, then as many complete entries as fit.
        """
        if len(self.body) <= max_length:
            return self.body
        action, included = _format_entry("Action", self.action), [_TRUNCATION_NOTICE]
        entries = [entry for entry in re.split(r"\n(?! )", self.body) if entry != action]
        if self.action and len(action) + len(_TRUNCATION_NOTICE) < max_length:
            included.insert(0, action)
        for entry in entries:
            if len("\n".join([*included, entry])) > max_length:
                break
            included.insert(-1, entry)
        return "\n".join(included)


def compose_notification(
    pending_alerts: list[Alert], zone: tzinfo, now: int, page_url: str = "", footer: str = ""
) -> Notification:
    """Compose one message for all `pending_alerts`, which must not be empty.

    Alerts that need a response come first. The message ends with `footer`, or by default with how to acknowledge.
    """
    # Omit closed watches on a point that also has an open alert: a back-fill can contain many.
    open_keys = {alert.key for alert in pending_alerts if alert.state != "closed"}
    pending_alerts = [
        a for a in pending_alerts if a.state != "closed" or a.peak == "alarm" or a.key not in open_keys
    ]
    alerts = sorted(
        sort_by_severity(pending_alerts),
        key=lambda a: (_needs_response(a), a.is_emergency, a.peak == "alarm", a.active),
        reverse=True,
    )
    leading_alert = alerts[0]
    groups = group_zone_movements(alerts)
    parts = [_format_full_alert(group, zone, now) for group in groups[:MAX_DETAILED_ALERTS]]
    if remaining := [alert for group in groups[MAX_DETAILED_ALERTS:] for alert in group]:
        unlisted = ", ".join(
            alert.condition.channel or alert.condition.check for alert in remaining[MAX_LISTED_ALERTS:]
        )
        lines = [
            f"{_format_label(a)} {format_summary(_select_headline_condition(a))} [{a.id}]"
            for a in remaining[:MAX_LISTED_ALERTS]
        ]
        overflow_lines = [f"and {len(remaining) - MAX_LISTED_ALERTS} more: {unlisted}"] if unlisted else []
        parts.append("\n".join(["Also:", *lines, *overflow_lines]))
    if footer:
        parts.append(footer)
    elif any(alert.state in UNACKNOWLEDGED_STATES for alert in alerts):
        parts.append(f"Acknowledge at {page_url}" if page_url else "Acknowledge on the page or by command.")
    tone = (
        {"alarm": "failure", "watch": "warning"}[leading_alert.peak]
        if _needs_response(leading_alert)
        else "info"
    )
    action = leading_alert.action if _needs_response(leading_alert) else ""
    return Notification(_format_headline(alerts, zone), "\n\n".join(parts), tone, action)


def alert_to_dict(alert: Alert, zone: tzinfo, now: int) -> dict[str, Any]:
    """Return the public JSON form of `alert`, as used by MQTT, `alerts --json` and the page."""
    condition = alert.condition
    times = {"since": alert.since, "time": condition.time, "ended": alert.ended}
    times |= {"acted": alert.acted, "shelved_until": alert.shelved_until}
    condition_fields = {name: getattr(condition, name) for name in condition.__struct_fields__}
    return {
        "id": alert.id,
        "site": alert.site,
        **condition_fields,
        **{
            name: getattr(alert, name)
            for name in ("state", "active", "peak", "disputed", "by", "note", "revision", "limits_muted")
        },
        **{name: None if time is None else to_iso(time, zone) for name, time in times.items()},
        "emergency": alert.is_emergency,
        "action": alert.action,
        "failure_modes": [mode.name for mode in alert.failure_modes],
        "summary": format_summary(condition),
        "details": dict(format_details(alert, zone, now)),
    }


def group_to_dict(group: list[Alert], zone: tzinfo, now: int) -> dict[str, Any]:
    """Return a result of `group_zone_movements` as its first alert's JSON form, with all its `ids` and `points`."""
    fields, points = (
        alert_to_dict(group[0], zone, now),
        [a.condition.channel for a in group if a.condition.channel],
    )
    if len(group) > 1:
        fields["summary"] = format_group_summary(group)
        fields["details"] = dict(_format_group_details(group, zone, now))
    return fields | {"ids": [alert.id for alert in group], "points": points}


def format_group_summary(group: list[Alert]) -> str:
    """Return a one-line summary of a result of `group_zone_movements`."""
    if len(group) == 1:
        return format_summary(group[0].condition)
    points = ", ".join(alert.condition.channel for alert in group)
    return f"{len(group)} points in zone {group[0].condition.zone} moved: {points}"


def _format_group_details(group: list[Alert], zone: tzinfo, now: int) -> list[tuple[str, str]]:
    """Return the first alert's details. For several alerts, they follow a list of all the points."""
    details = format_details(group[0], zone, now)
    if len(group) == 1:
        return details
    points = "; ".join(f"{format_summary(alert.condition)} [{alert.id}]" for alert in group)
    return [("Points", points), ("Details of", group[0].condition.channel), *details]


def format_summary(condition: Condition) -> str:
    """Return a one-line summary of `condition`: its measured and expected values, or else its reason."""
    leads_with_reason = condition.emergency or condition.cause in LIMIT_CAUSES
    if condition.measured is None or condition.expected is None or leads_with_reason:
        return (
            f"{condition.channel}: {condition.reason}"
            if condition.channel
            else condition.reason[:1].upper() + condition.reason[1:]
        )
    return (
        f"{condition.channel} {_format_quantity(condition, condition.measured)}, expected "
        f"{_format_number(condition, condition.expected)} ({_format_departure(condition)})"
    )


def format_details(alert: Alert, zone: tzinfo, now: int) -> list[tuple[str, str]]:
    """Return the (label, text) rows that describe `alert`, without the empty ones."""
    condition = alert.condition
    is_silent, has_ended, worst = (
        condition.cause == "silent",
        condition.kind == "behaviour" and not alert.active,
        _select_headline_condition(alert),
    )
    # The gateway's own problems have no readings.
    is_timed_by_clock = is_silent or condition.cause == condition.check
    duration = (alert.ended or (now if is_timed_by_clock else condition.time)) - alert.since
    duration_text = (
        f"{format_duration(duration)}, since {_format_time(alert.since, zone)}"
        if duration > 0
        else "one reading so far"
    )
    time_label = (
        "Last heard"
        if is_silent
        else "Noticed"
        if is_timed_by_clock
        else "Worst reading"
        if has_ended
        else "Reading"
    )
    location = f"in zone {condition.zone}" if condition.zone else "among its neighbours"
    neighbour_texts = {
        "zone": f"others {location} moved too; check the structure",
        "alone": f"it moved alone {location}; check the instrument as well",
    }
    neighbour_fallback = (
        f"not yet known for zone {condition.zone}"
        if condition.zone and condition.expected is not None
        else ""
    )
    modes, is_observed = alert.failure_modes, condition.is_finding or condition.check == FAILURE_MODE_CHECK
    has_no_duration = duration <= 0 and (is_observed or condition.kind == "model")
    lines = [
        ("Why", condition.reason),
        ("Failure mode", "; ".join(f"{mode.name}, at {RANK_NAMES[mode.rank]}" for mode in modes)),
        (
            "Evidence" if condition.check == FAILURE_MODE_CHECK else "Other evidence",
            "; ".join(dict.fromkeys(line for mode in modes for line in mode.evidence)),
        ),
        (time_label, _format_time(condition.time, zone)),
        ("Measured", _format_quantity(condition, condition.measured)),
        ("Expected", _format_quantity(condition, condition.expected)),
        (
            "Band",
            ""
            if condition.lower is None
            else f"{_format_number(condition, condition.lower)} to {_format_quantity(condition, condition.upper)}",
        ),
        (
            "Lasted",
            "" if has_no_duration else duration_text if duration > 0 or alert.active else "one reading",
        ),
        (
            "Earlier",
            "" if worst is condition else f"{worst.level}, {_format_time(worst.time, zone)}: {worst.reason}",
        ),
        ("Ended", "" if alert.ended is None else _format_time(alert.ended, zone)),
        ("Neighbours", neighbour_texts.get(condition.company, neighbour_fallback)),
        (
            "Model",
            ""
            if condition.kind == "instrument" or is_observed
            else condition.model or "none, only acceleration and the engineer's limits",
        ),
        (
            "Disputed",
            f"{alert.dispute or 'a new model or an edit rates it better'}; it stays until someone accepts that"
            * alert.disputed,
        ),
        ("Action", alert.action),
        ("Also", condition.action * (condition.action != alert.action)),
        ("Shelved until", "" if alert.shelved_until is None else _format_time(alert.shelved_until, zone)),
        ("Last handled", _format_last_action(alert, zone)),
    ]
    return [(label, text) for label, text in lines if text]


def _format_headline(alerts: list[Alert], zone: tzinfo) -> str:
    leading_alert = alerts[0]
    condition = _select_headline_condition(leading_alert)
    similar_alerts = [
        a
        for a in alerts
        if (_format_label(a), a.condition.check) == (_format_label(leading_alert), condition.check)
    ]
    channel_texts = {
        alert.condition.channel: _format_channel_departure(_select_headline_condition(alert))
        for alert in similar_alerts
    }
    neighbour_suffix = ""
    if len(channel_texts) > 1:
        zones = {alert.condition.zone for alert in similar_alerts}
        location = f" in zone {condition.zone}" if condition.zone and len(zones) == 1 else ""
        verb = "accelerating" if condition.emergency else "moved"
        group_label = _GROUP_LABELS.get(condition.check, f"points{location} {verb}")
        subject = f"{len(channel_texts)} {group_label}: {', '.join(channel_texts.values())}"
    elif condition.emergency:  # the time to failure must fit
        subject = re.sub(
            r"inverse velocity gives failure in (.*) \(.*", r"may fail in \1", format_summary(condition)
        )
    else:
        subject = format_summary(condition)
        neighbour_suffix = {"alone": ", moved alone", "zone": ", with its zone"}.get(condition.company, "")
    other_count = len(alerts) - (len(similar_alerts) if len(channel_texts) > 1 else 1)
    prefix = f"{_format_label(leading_alert)} {_truncate_text(leading_alert.site, 30)}: "
    suffix = f"{neighbour_suffix}, {_format_time(condition.time, zone)}" + (
        f" (+{other_count} more)" if other_count else ""
    )
    max_length = SMS_LENGTH - len(prefix) - len(suffix)
    mode_names = {alert.failure_modes[0].name if alert.failure_modes else "" for alert in similar_alerts}
    if len(mode_names) == 1 and (mode_name := mode_names.pop()) and condition.check != FAILURE_MODE_CHECK:
        subject_with_mode = f"{_truncate_text(mode_name, 30)}: {subject}"
        subject = (
            subject if condition.emergency and len(subject_with_mode) > max_length else subject_with_mode
        )
    return prefix + _truncate_text(subject, max_length) + suffix


def _select_headline_condition(alert: Alert) -> Condition:
    """Return the latest condition, or the worst one if it was an emergency, at another level or past a limit."""
    worst, condition = alert.worst, alert.condition
    if not worst or condition.emergency:
        return condition
    return (
        worst
        if worst.emergency or worst.level != condition.level or worst.cause in LIMIT_CAUSES
        else condition
    )


def _format_full_alert(group: list[Alert], zone: tzinfo, now: int) -> str:
    alert, condition = group[0], group[0].condition
    name = f"zone {condition.zone}" if len(group) > 1 else condition.channel
    subject = f"{name} at {alert.site}" if name else alert.site
    lines = (_format_entry(label, text) for label, text in _format_group_details(group, zone, now))
    return "\n".join([f"{_format_label(alert)} {subject} ({condition.kind}) [{alert.id}]", *lines])


def _format_entry(label: str, text: str) -> str:
    """Format one labelled entry. Continuation lines are indented, so that a line of a note cannot imitate an entry."""
    return f"{label}: " + "\n    ".join(text.splitlines())


def _format_channel_departure(condition: Condition) -> str:
    return (
        condition.channel
        if condition.expected is None
        else f"{condition.channel} {_format_departure(condition)} {condition.unit}".strip()
    )


def _needs_response(alert: Alert) -> bool:
    return alert.news in (*ANNOUNCEMENT_EVENTS, "repeated", "escalated", "disputed")


def _format_label(alert: Alert) -> str:
    peak = "emergency" if alert.announced_emergency else alert.peak
    current_level: str = "emergency" if alert.condition.emergency else alert.condition.level
    current_level = current_level if alert.active else "over"
    level_suffix = f" (now {current_level})" if current_level != peak and _needs_response(alert) else ""
    return f"{_EVENT_LABELS.get(alert.news, '')} {peak.upper()}{level_suffix}".strip()


def _format_last_action(alert: Alert, zone: tzinfo) -> str:
    if alert.acted is None:
        return ""
    return f"{alert.by}, {_format_time(alert.acted, zone)}" + (f": {alert.note}" if alert.note else "")


def _format_departure(condition: Condition) -> str:
    return _format_number(condition, condition.departure, sign="+")


def _format_quantity(condition: Condition, value: float | None) -> str:
    return "" if value is None else f"{_format_number(condition, value)} {condition.unit}".strip()


def _format_number(condition: Condition, value: float, sign: str = "") -> str:
    """Format `value` with as many decimals as the band's width can resolve."""
    width = (condition.upper or 0) - (condition.lower or 0)
    if not 1e-6 < width < 1e9 or abs(value) > 1e9:
        return f"{value:{sign}.6g}"
    return f"{value:{sign}.{max(0, 2 - math.ceil(math.log10(width / 2)))}f}"


def _format_time(time: int, zone: tzinfo) -> str:
    return f"{to_datetime(time, zone):%Y-%m-%d %H:%M %Z}"


def _truncate_text(text: str, max_length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= max_length else text[: max_length - 3] + "..."
