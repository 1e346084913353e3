"""Formats numbers and dates for the reports and the terminal. A non-finite number is shown as `UNKNOWN`."""

import math
from datetime import tzinfo

from edge_runtime.times import to_iso

UNKNOWN = "\N{EN DASH}"


def format_number(value: float, unit: str = "", sign: str = "") -> str:
    """Format `value` with three significant figures and an exponent only if it is very small.

    A `sign` of `+` forces a sign.
    """
    if not math.isfinite(value):
        return UNKNOWN
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value:{sign},.{decimals}f}" if decimals < 8 else f"{value:{sign}.1e}"
    return f"{text} {unit}".rstrip()


def format_ratio(value: float, decimals: int = 2) -> str:
    """Format a ratio with `decimals` decimals, but with at least two significant figures, and with no decimals from
    100 on.
    """
    if not math.isfinite(value):
        return UNKNOWN
    if 0 < abs(value) < 0.1:
        return f"{value:#.2g}"
    if abs(value) < 100:
        return f"{value:.{decimals}f}"
    return f"{value:,.0f}" if abs(value) < 1e6 else f"{value:.1e}"


def format_percent(value: float) -> str:
    """Format a fraction as a whole percentage, rounded down so that 89.9% is never shown as meeting a 90%
    threshold.
    """
    return f"{math.floor(100 * value + 1e-9)}%" if math.isfinite(value) else UNKNOWN


def format_count(count: float, noun: str) -> str:
    """Format `count` followed by `noun`, in the plural unless the count is 1."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def format_reading(value: float, scale: float, unit: str = "", sign: str = "") -> str:
    """Format `value` with enough decimals to show two significant figures of `scale`, the smallest relevant change."""
    if not math.isfinite(value):
        return UNKNOWN
    if not (0 < scale < math.inf and abs(value) < 1e12):
        return f"{value:{sign}z.6g} {unit}".rstrip()
    decimals = min(max(0, 1 - math.floor(math.log10(scale))), 12)
    return f"{value:{sign}z,.{decimals}f} {unit}".rstrip()


def format_date(time: int, timezone: tzinfo) -> str:
    """Format `time` (epoch milliseconds) as YYYY-MM-DD in `timezone`."""
    return to_iso(int(time), timezone)[:10]


def format_datetime(time: int, timezone: tzinfo) -> str:
    """Format `time` as YYYY-MM-DD HH:MM in `timezone`, or as a date alone at midnight."""
    return to_iso(int(time), timezone)[:16].replace("T", " ").removesuffix(" 00:00")
