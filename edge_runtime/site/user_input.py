"""Parses numbers and times that a user enters on the page or on the command line."""

import math
import re
from contextlib import suppress
from datetime import date, datetime, tzinfo

from edge_runtime.errors import DamsightError
from edge_runtime.times import to_datetime, to_end_millis, to_millis

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


class UserInputError(DamsightError):
    """The text is not a valid number or time, or is ambiguous."""


def parse_user_number(text: str) -> float:
    """Parse a finite number. A decimal comma is accepted, unless it could be a thousands separator.

    Raises UserInputError.
    """
    text = text.strip().replace("\N{MINUS SIGN}", "-").replace("\N{ARABIC DECIMAL SEPARATOR}", ".")
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
        raise UserInputError("write the value as a finite, plain number, such as -12.5")
    integer_part, comma, decimals = text.partition(",")
    if comma and len(decimals) == 3 and 0 < len(integer_part.lstrip("+-0")) <= 3:
        raise UserInputError(
            f"{text} could be {integer_part}.{decimals} or {integer_part}{decimals}: write one of those"
        )
    return value


def parse_user_time(text: str, zone: tzinfo, last: bool = False) -> int:
    """Parse an ISO 8601 time to epoch milliseconds, in `zone` unless it has an offset. Raises UserInputError.

    A repeated daylight-saving hour means its first occurrence. A date means its first millisecond, or with `last`
    its last.
    """
    with suppress(ValueError):
        return (to_end_millis if last else to_millis)(date.fromisoformat(text.strip()), zone)
    try:
        parsed = datetime.fromisoformat(text.strip())
        local_time = to_datetime(time := to_millis(parsed, zone), zone)
    except ValueError, OverflowError:
        raise UserInputError(f"{text[:40]!r} is no time: write it like 2024-03-01 14:30") from None
    if not parsed.tzinfo and (local_time.hour, local_time.minute) != (parsed.hour, parsed.minute):
        raise UserInputError(f"there was no {parsed:%Y-%m-%d %H:%M} in {zone}, since the clocks went forward")
    return time
