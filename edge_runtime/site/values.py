"""The value types of the site file's sections, and their parsers."""

import re
from datetime import date, tzinfo
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from edge_runtime import times

_UNITS = {"s": times.SECOND, "min": times.MINUTE, "h": times.HOUR, "d": times.DAY, "y": times.YEAR}


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the site file. A ValueError from `__post_init__` is reported with the table's key."""


def get_struct_fields(struct: msgspec.Struct) -> tuple[msgspec.structs.FieldInfo, ...]:
    """Return `msgspec.structs.fields(struct)`, cached by type: each call of that resolves all annotations again."""
    return _get_type_fields(type(struct))


_get_type_fields = cache(msgspec.structs.fields)


class Since(int):
    """A time, written as a TOML date or date-time. A date means its first millisecond in the site's zone."""


class Until(int):
    """Like `Since`, but a date means its last millisecond."""


class Duration(int):
    """A duration in milliseconds, written as "90s", "10min", "36h", "14d" or "2y"."""


def parse_duration(text: object) -> Duration:
    """Parse a duration such as "10min". Raises ValueError."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(s|min|h|d|y)", str(text).strip().lower())
    if not match:
        raise ValueError(f'{text!r} is no duration: write it like "90s", "10min", "36h", "14d" or "2y"')
    return Duration(float(match[1]) * _UNITS[match[2]])


def parse_zone(name: object) -> ZoneInfo:
    """Look up an IANA time zone by `name`. Raises ValueError."""
    try:
        return ZoneInfo(str(name))
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(f'{name!r} is no time zone: write it like "UTC" or "Europe/Paris"') from None


def parse_value(target_type: type, value: object, zone: tzinfo, directory: Path) -> object:
    """Convert `value` to `target_type`, as msgspec's `dec_hook`. A Path is relative to `directory`."""
    if target_type is Duration:
        return parse_duration(value)
    if target_type is ZoneInfo:
        return parse_zone(value)
    if target_type is Path:
        if "\0" in (text := msgspec.convert(value, str)):
            raise ValueError(f"{text!r} is no path: it contains a NUL character")
        return directory / text
    if not isinstance(value, date):
        raise ValueError(f"{value!r} is no date: write 2024-03-01 or 2024-03-01T14:30:00, without quotes")
    return (
        Since(times.to_millis(value, zone))
        if target_type is Since
        else Until(times.to_end_millis(value, zone))
    )
