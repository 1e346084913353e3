"""The fleet's table as a weekly message, and the state of each event as text."""

from datetime import datetime, time, timedelta, tzinfo
from typing import get_args

from edge_runtime.alerts.notification import Notification
from edge_runtime.protocol.release import replace_unprintable
from edge_runtime.times import format_duration, to_datetime, to_millis
from export.hub.fleet import FleetRow, format_age, format_state
from export.hub.recent_changes import RECENT_DURATION
from export.hub.settings import DigestSettings, Weekday
from export.hub.summaries import EventSummary, LevelSummary


def get_last_digest_time(settings: DigestSettings, zone: tzinfo, now: int) -> int:
    """Return the latest time up to `now` at which a digest was due."""
    today = to_datetime(now, zone).date()
    day = today - timedelta((today.weekday() - get_args(Weekday).index(settings.day)) % 7)
    due_times = (to_millis(datetime.combine(day - timedelta(n), time(settings.hour)), zone) for n in (0, 7))
    return next(due_time for due_time in due_times if due_time <= now)


def compose_digest(rows: list[FleetRow], zone: tzinfo, now: int, page_url: str = "") -> Notification:
    """Return the digest of the fleet's `rows`. Its body has one entry for each site, in their order."""
    counts = {
        "in an emergency": sum(row.emergency for row in rows),
        "in alarm": sum(row.state == "alarm" for row in rows),
        "silent": sum(row.silent for row in rows),
        "on watch": sum(row.state == "watch" for row in rows),
        "in event mode": sum(bool(row.event) for row in rows),
        "overdue": sum(bool(row.overdue_readings or row.overdue_inspections) for row in rows),
        "not read for a week": sum(now - (row.newest_reading or 0) > RECENT_DURATION for row in rows),
    }
    phrases = [f"{sum(row.state == 'normal' for row in rows)} of {len(rows)} sites normal"]
    phrases += [f"{count} {label}" for label, count in counts.items() if count]
    entries = [
        _format_entry(f"{row.site}: {format_state(row)}", _list_details(row, zone, now)) for row in rows
    ]
    return Notification(
        f"Fleet on {to_datetime(now, zone):%Y-%m-%d}: {', '.join(phrases)}",
        "\n".join([*entries, *[page_url] * bool(page_url)]) or "No gateway has called yet.",
    )


def format_events(rows: list[FleetRow], zone: tzinfo) -> str:
    """Return the progress of each site in `rows` that is in event mode."""
    entries = [
        _format_entry(f"{row.site}: {format_state(row)}", _list_event_details(row.event, zone))
        for row in rows
        if row.event
    ]
    return "\n".join(entries) or "No site is in event mode."


def _format_entry(title: str, details: list[str]) -> str:
    return "\n  ".join(map(replace_unprintable, [title, *details]))


def _list_details(row: FleetRow, zone: tzinfo, now: int) -> list[str]:
    details = [
        *row.remarks,
        *(_list_event_details(row.event, zone) if row.event else ()),
        f"Newest reading: {format_age(row.newest_reading, now)}. Last contact: {format_age(row.heard, now)}.",
        *([_format_level(row.level, now)] if row.level else ()),
    ]
    for label, overdue in (("readings", row.overdue_readings), ("inspections", row.overdue_inspections)):
        details += [f"Overdue {label}: {overdue.format_names()}"] if overdue else []
    details += ["Its model is due for retraining."] * row.due
    return [*details, f"Last week: {'; '.join(row.recent_changes) or 'nothing new in its log'}"]


def _format_level(level: LevelSummary, now: int) -> str:
    unit = f" {level.unit}".rstrip()
    parts = [f"Level: {level.value:.2f}{unit}"]
    parts += [f"read {format_duration(now - level.time)} ago"] if now - level.time > RECENT_DURATION else []
    parts += [] if level.week_change is None else [f"{level.week_change:+.2f} in a week"]
    if usual := level.usual:
        season = " for the season" * usual.is_seasonal
        parts.append(f"{level.position} the usual {usual.low:.2f} to {usual.high:.2f}{season}")
    return ", ".join(parts)


def _list_event_details(summary: EventSummary, zone: tzinfo) -> list[str]:
    read_count = summary.channel_count - summary.unread.count
    inspected_count = summary.item_count - summary.uninspected.count
    lists = {
        "Alerts since": summary.alerts,
        "Changed": summary.changed,
        "Not read": summary.unread,
        "Not inspected": summary.uninspected,
        "Overdue again": summary.due_again,
        "No verdict": summary.unknown,
    }
    return [
        f"Event: {summary.event.format_title(zone)}. Read {read_count} of {summary.channel_count}"
        + f", inspected {inspected_count} of {summary.item_count}" * bool(summary.item_count),
        *(f"{label}: {names.format_names()}" for label, names in lists.items() if names.count),
    ]
