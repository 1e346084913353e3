"""Parse date and time strings in many formats. The `times` module resolves an ambiguous day and month order."""

import re
import unicodedata
from datetime import date
from functools import lru_cache
from typing import NamedTuple, get_args

from edge_runtime.history.vocabulary import normalize_text
from edge_runtime.site.history import DateOrder
from edge_runtime.times import DAY, HOUR, MINUTE, NEVER, SECOND

DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
FIRST_YEAR, LAST_YEAR = 1800, 2200

_MONTHS = (
    "january janvier janeiro enero gennaio januar janner",
    "february fevrier fevereiro febrero febbraio februar",
    "march mars marco marzo marz mrz",
    "april avril abril aprile",
    "may mai maio mayo maggio",
    "june juin junho junio giugno juni",
    "july juillet julho julio luglio juli",
    "august aout agosto",
    "september septembre setembro septiembre settembre",
    "october octobre outubro octubre ottobre oktober",
    "november novembre novembro noviembre",
    "december decembre dezembro diciembre dicembre dezember",
)
_MONTH_BY_PREFIX = {
    name[:length]: month
    for month, names in enumerate(_MONTHS, 1)
    for name in names.split()
    for length in range(4 if name.startswith("jui") else 3, len(name) + 1)
}
# CST, BST and IST are missing because each has several meanings in wide use.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "mez": 1, "cest": 2, "mesz": 2}
_ZONE_HOURS |= {"eet": 2, "eest": 3, "brt": -3, "aest": 10, "aedt": 11}
_ZONE_HOURS |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_CLOCK = re.compile(
    r"(?:^|(?<=[ t_,日]))(?P<hour>\d\d?)(?P<mark>[:h]|(?<=[ t]\d\d)\.(?=\d\d(?:\.\d\d)?$))(?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?P<fraction>[.,]\d+)?)? ?(?:(?P<half>[ap])\.? ?m\.?)?"
    rf" ?(?P<zone>{'|'.join(_ZONE_HOURS)})? ?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?= |$)"
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _]?(\d\d)(\d\d)?(\d\d)?(z|[+-]\d{4})?)?")
_PART = r"(\d{1,4}|[^\W\d_]{3,9})(?:st|nd|rd|th)?"
_SEPARATOR = r"( de |[-/.年月]| |[.,] )"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = re.compile(rf"{_WEEKDAY}{_PART}{_SEPARATOR}{_PART}(?:{_SEPARATOR}|\.-){_PART}[.日]?")


class ParsedTimestamp(NamedTuple):
    """A date, a time of day or both, in milliseconds. `NEVER` marks a missing or invalid field."""

    day_first: int = NEVER  # start of the day, for each of the DATE_ORDERS
    month_first: int = NEVER
    year_first: int = NEVER
    time_of_day: int = NEVER
    offset: int = NEVER
    dotted: int = 0  # 1 for the form 01.02.2024, which is never month-first

    @property
    def has_date(self) -> bool:
        """Whether the date is valid in at least one date order."""
        return max(self[:3]) != NEVER


@lru_cache(maxsize=2**16)
def parse_timestamp(cell: str) -> ParsedTimestamp | None:
    """Parse a date, a time of day or both, or return None if `cell` is neither."""
    if len(cell) > 80:
        return None
    text = " ".join(unicodedata.normalize("NFKC", cell).lower().split()).removeprefix("'")
    if compact := _COMPACT.fullmatch(text):
        year, month, day, hour, minute, second, zone = compact.groups("")
        text = f"{year}-{month}-{day}" + (hour and f" {hour}:{minute or '00'}:{second or '00'}{zone}")
    timestamp: ParsedTimestamp | None = ParsedTimestamp()
    if time_match := _CLOCK.search(text):
        text = f"{text[: time_match.start()].rstrip(' t_,')} {text[time_match.end() :].lstrip()}"
        timestamp = _parse_time_of_day(time_match)
    if timestamp is None or not (text := text.strip().rstrip("t_,")):
        return timestamp
    parts = _DAY.fullmatch(text)
    if not parts:
        return None
    timestamp = ParsedTimestamp(
        *_parse_date_candidates(parts[1], parts[3], parts[5]),
        timestamp.time_of_day,
        timestamp.offset,
        parts[2][0] == ".",
    )
    return timestamp if timestamp.has_date else None


def is_date(cell: str) -> bool:
    """Return whether `cell` contains a valid date, with or without a time of day."""
    if cell.count(".") == 1 and cell.replace(".", "").isdigit():  # fast path for decimal numbers
        return False
    return (timestamp := parse_timestamp(cell)) is not None and timestamp.has_date


def _parse_time_of_day(match: re.Match[str]) -> ParsedTimestamp | None:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if minute > 59 or second > 60 or (match["half"] and hour > 12):
        return None
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "p")
    time_of_day = (
        hour * HOUR + minute * MINUTE + second * SECOND + int((match["fraction"] or ".")[1:4].ljust(3, "0"))
    )
    offset = _ZONE_HOURS[match["zone"]] * HOUR if match["zone"] else NEVER
    if match["sign"]:
        offset = int(match["sign"] + "1") * (int(match["hours"]) * HOUR + int(match["minutes"] or 0) * MINUTE)
    if time_of_day > DAY or (offset != NEVER and abs(offset) > 14 * HOUR):
        return None
    return ParsedTimestamp(time_of_day=time_of_day, offset=offset)


def _parse_date_candidates(first: str, second: str, third: str) -> tuple[int, int, int]:
    """Return the date in each of the `DATE_ORDERS`.

    A leading four-digit year or a month name makes all three equal.
    """
    day_first, month_first = _parse_date(third, second, first), _parse_date(third, first, second)
    year_first = _parse_date(first, second, third)
    if first.isalpha():
        return (month_first,) * 3
    if len(first) == 4:
        return (year_first,) * 3
    if second.isalpha():
        return (day_first,) * 3
    return day_first, month_first, year_first


def _parse_date(year: str, month: str, day: str) -> int:
    if len(year) not in (2, 4) or len(day) > 2:
        return NEVER
    try:
        full_year = int(year)
        if len(year) == 2:
            full_year += 2000 if full_year < 50 else 1900
        parsed_date = date(
            full_year, int(month) if month.isdigit() else _MONTH_BY_PREFIX[normalize_text(month)], int(day)
        )
    except ValueError, KeyError:
        return NEVER
    return (parsed_date - date(1970, 1, 1)).days * DAY if FIRST_YEAR <= full_year <= LAST_YEAR else NEVER
