"""Times and durations. Everywhere in damsight they are whole milliseconds; times count from 1970 UTC."""

from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365 * DAY + 6 * HOUR
NEVER = -(2**62)  # earlier than any reading
MISSED_INTERVALS = 3  # a poor link often misses one or two readings, but rarely three

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_millis(timestamp: date, zone: tzinfo) -> int:
    """Convert a date or datetime to milliseconds. A date means its start; `zone` applies if there is no offset."""
    if not isinstance(timestamp, datetime):
        timestamp = datetime.combine(timestamp, time())
    return (timestamp.replace(tzinfo=timestamp.tzinfo or zone) - _EPOCH) // _MILLISECOND


def to_end_millis(timestamp: date, zone: tzinfo) -> int:
    """Like `to_millis`, but a date means its last millisecond, so that an "until" date is inclusive."""
    return to_millis(
        timestamp if isinstance(timestamp, datetime) else datetime.combine(timestamp, time.max), zone
    )


def to_datetime(millis: int, zone: tzinfo = UTC) -> datetime:
    """Convert milliseconds since 1970 UTC to an aware datetime in `zone`."""
    return (_EPOCH + millis * _MILLISECOND).astimezone(zone)


def to_iso(millis: int, zone: tzinfo = UTC) -> str:
    """Format a time as ISO 8601 in `zone`, with milliseconds only if they are not zero."""
    return to_datetime(millis, zone).isoformat(timespec="milliseconds" if millis % SECOND else "seconds")


def format_duration(duration: float) -> str:
    """Format a duration in milliseconds as a rounded count of one unit: "3 days", "1 hour"."""
    units = (("year", YEAR), ("day", DAY), ("hour", HOUR), ("minute", MINUTE))
    unit_name, unit_millis = next(
        (unit for unit in units if duration >= 2 * unit[1] or duration == unit[1]), ("second", SECOND)
    )
    count = round(duration / unit_millis)
    return f"{count} {unit_name}{'' if count == 1 else 's'}" if count else "less than a second"


def get_standard_timezone(zone: tzinfo, year: int) -> tzinfo:
    """Return the fixed offset of `zone` in `year` without daylight saving time.

    It is the smaller of the January and July offsets, because Ireland defines its summer time as standard time.
    """
    return timezone(min(datetime(year, month, 1, tzinfo=zone).utcoffset() or timedelta() for month in (1, 7)))


def compute_stale_timeout(spacing: int, min_timeout: int = 0) -> int:
    """Return how long after its last reading a sender with the interval `spacing` counts as stale."""
    return max(MISSED_INTERVALS * spacing, min_timeout)
