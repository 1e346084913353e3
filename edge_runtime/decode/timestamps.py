"""Parse logger timestamps into epoch milliseconds. The gateway checks their plausibility later."""

import re
from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple

from edge_runtime.decode.errors import PayloadError, format_value
from edge_runtime.decode.message import SourceMessage
from edge_runtime.site.sources import Epoch, Source
from edge_runtime.times import MINUTE, get_standard_timezone, to_millis

# The range that `datetime` can represent in every time zone
MIN_TIME, MAX_TIME = to_millis(date(2, 1, 1), UTC), to_millis(date(9999, 1, 1), UTC)

_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH_TEXT = re.compile(r"-?\d{1,20}(\.\d+)?(E\+?\d\d?)?", re.ASCII)
_END_OF_DAY = re.compile(r"(?<![\d:+-])24(?=:00(:00([.,]0+)?)?(?![\d:.,]))")  # 24:00, or 24:00:00
_MAX_TIMESTAMP_LENGTH = 64
_MAX_CACHED_READINGS = 20_000


class LoggerTime(NamedTuple):
    """A parsed timestamp, in epoch milliseconds."""

    time: int
    later_time: int | None = None  # the second candidate in a repeated daylight saving hour
    untimed: bool = False  # derived from the message's receive time


def parse_timestamp(raw_time: object, source: Source, zone: tzinfo) -> LoggerTime:
    """Parse an epoch number or a date string according to the settings of `source`.

    `zone` applies to times without a UTC offset. Raises PayloadError if `raw_time` is invalid or out of range.
    """
    if type(raw_time) is int or type(raw_time) is float:
        return LoggerTime(convert_epoch(raw_time, source.epoch))
    if not isinstance(raw_time, str) or len(raw_time) > _MAX_TIMESTAMP_LENGTH:
        raise PayloadError(f"{format_value(raw_time)} is not a valid time")
    text, next_day = _END_OF_DAY.subn("00", raw_time.strip().upper(), count=1)
    try:
        if source.time_format:
            parsed = datetime.strptime(text, source.time_format)  # noqa: DTZ007
        elif _EPOCH_TEXT.fullmatch(text):
            return LoggerTime(convert_epoch(int(text) if text.isdecimal() else float(text), source.epoch))
        else:
            parsed = datetime.fromisoformat(text.replace("/", "-").replace(" UTC", "Z"))
        if next_day:
            parsed += timedelta(days=1)
    except ValueError, OverflowError:
        expected_format = source.time_format or "2024-03-01T14:30:00Z, or set the source's `time_format`"
        raise PayloadError(
            f"{format_value(raw_time)} is not a valid time: write it like {expected_format}"
        ) from None
    if parsed.tzinfo and not source.ignore_offset:
        return LoggerTime(_validate_time_range(to_millis(parsed, zone), raw_time))
    parsed = parsed.replace(tzinfo=None)
    if not source.summer_time:
        zone = get_standard_timezone(zone, parsed.year)
    fold0_time, fold1_time = (
        _validate_time_range(to_millis(parsed, zone), raw_time),
        to_millis(parsed.replace(fold=1), zone),
    )
    if fold1_time < fold0_time and len(text) > len("2024-03-01"):  # a bare date must stay on its day
        # The logger has not put its clock forward yet. The millisecond keeps this reading
        # apart from the one that it will stamp an hour later.
        return LoggerTime(fold0_time - 1)
    return LoggerTime(fold0_time, fold1_time if fold1_time > fold0_time else None)


def convert_epoch(number: float, unit: Epoch) -> int:
    """Convert an epoch `number` in `unit` to milliseconds. Raises PayloadError if it is out of range.

    With "auto", the unit is the one that puts the time between 1973 and the year 5138.
    """
    magnitude = abs(number)
    if not magnitude < 1e21:
        raise PayloadError(f"{format_value(number)} is not a valid time")
    if unit == "auto":
        unit = "s" if magnitude < 1e11 else "ms" if magnitude < 1e14 else "us" if magnitude < 1e17 else "ns"
    nanoseconds = number * _NANOSECONDS_PER_UNIT[unit]
    # A float is accurate to a microsecond, and 76.001 may be stored as 76.000999.
    millis = nanoseconds // 10**6 if isinstance(nanoseconds, int) else round(nanoseconds / 1000) // 1000
    return _validate_time_range(millis, number)


def _validate_time_range(time: int, raw_time: object) -> int:
    if not MIN_TIME <= time < MAX_TIME:
        raise PayloadError(f"{format_value(raw_time)} is not a valid time")
    return time


class RepeatedHourResolver:
    """Disambiguates local times in the hour that repeats when daylight saving time ends."""

    def __init__(self) -> None:
        self._values: OrderedDict[tuple[str, int], float] = OrderedDict()

    def resolve_time(
        self, message: SourceMessage, channel: str, earlier_time: int, later_time: int, value: float
    ) -> int:
        """Return `earlier_time` or `later_time` for a reading, based on the receive time and the values cached for
        both.
        """
        earlier_value, later_value = (
            self._values.get((channel, earlier_time)),
            self._values.get((channel, later_time)),
        )
        is_live = -MINUTE <= message.received - later_time <= 5 * MINUTE
        if earlier_value is None:
            is_later = is_live if later_value is None else later_value == value
        else:
            # An equal value is a duplicate, unless it is live or the same message already has this timestamp.
            is_later = (
                earlier_value != value or is_live or (channel, earlier_time) in message.repeated_hour_keys
            )
        time = later_time if is_later else earlier_time
        message.repeated_hour_keys.add((channel, earlier_time))
        if len(self._values) >= _MAX_CACHED_READINGS:
            self._values.popitem(last=False)
        self._values.setdefault((channel, time), value)
        return time
