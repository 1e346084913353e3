"""Parse numbers with either decimal mark and with thousands marks."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

OTHER_MARK = {".": ",", ",": "."}
BLANK_TOKENS = frozenset(
    ["", "nan", "na", "n/a", "n.a.", "#n/a", "null", "none", "nd", "n.d.", "-", "--", "---"]
)

_SIGNED = re.compile(r"([+-]?) ?([\d.,' ]+)(e[+-]?\d+)?|\(([\d.,' ]+)\)|([\d.,' ]+)-")
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}' ])\d{{3}}(?:\2\d{{3}})*)(?:[{mark}](\d*))?")
    for mark, other in OTHER_MARK.items()
}
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,20}\.[0-9]{1,20}")
_AMBIGUOUS = re.compile(r"\s*-?[1-9]\d{0,2}[.,]\d{3}\s*")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2010\u2014\u2019", "----'")


class ParsedNumber(NamedTuple):
    """A cell's value for each decimal mark, or None where it is invalid with that mark."""

    with_point: float | None
    with_comma: float | None

    def get_value(self, decimal_mark: str) -> float | None:
        """Return the value if `decimal_mark` is the decimal mark, or None if the cell is then invalid."""
        return self.with_point if decimal_mark == "." else self.with_comma

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that the cell implies: a comma for 1,5 and 1.234,5, and None for 1.234 and 12."""
        if (self.with_point is None) == (self.with_comma is None):
            return None
        return "," if self.with_point is None else "."

    @property
    def is_ambiguous(self) -> bool:
        """Whether both decimal marks give valid but different values, as for 1.234."""
        return None not in self and self.with_point != self.with_comma


def is_blank(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value token such as "n/a"."""
    return cell.strip().lower() in BLANK_TOKENS


def strip_unit(cell: str, unit: str) -> str:
    """Return `cell` without surrounding whitespace and without a case-insensitive `unit` suffix."""
    text = cell.strip()
    return text[: len(text) - len(unit)] if text.lower().endswith(unit.lower()) else text


def parse_number(cell: str) -> ParsedNumber | None:
    """Parse `cell` with both decimal marks, or return None if it is not a number.

    Accepts thousands marks, exponents, infinity, and the negative forms `(1.5)` and `1.5-`.
    """
    if _PLAIN_DECIMAL.fullmatch(cell):  # fast path
        return ParsedNumber(float(cell), float(cell.replace(".", "")) if _AMBIGUOUS.fullmatch(cell) else None)
    text = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY).strip().lower().removeprefix("'")
    if text.lstrip("+-") in ("inf", "infinity"):
        infinity = -math.inf if text[0] == "-" else math.inf
        return ParsedNumber(infinity, infinity)
    if len(text) > 400 or not (match := _SIGNED.fullmatch(text)):
        return None
    sign, digits = (match[1], match[2]) if match[2] else ("-", match[4] or match[5])
    number = ParsedNumber(*(_parse_digits(sign, digits.strip(), match[3] or "", mark) for mark in ".,"))
    return None if number == (None, None) else number


def _parse_digits(sign: str, digits: str, exponent: str, mark: str) -> float | None:
    match = _DIGITS[mark].fullmatch(digits)
    if not match or not (match[1] or match[3]) or (match[2] and exponent):
        return None
    integer_part = match[1].replace(match[2], "") if match[2] else match[1]
    return float(f"{sign}{integer_part}.{match[3] or ''}{exponent}")


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most common decimal mark in the first 500 unambiguous cells, or None if none implies one."""
    unambiguous_cells = (
        cell for cell in cells if ("." in cell or "," in cell) and not _AMBIGUOUS.fullmatch(cell)
    )
    marks = Counter(
        number.decimal_mark
        for number in map(parse_number, islice(unambiguous_cells, 500))
        if number and number.decimal_mark
    )
    return marks.most_common(1)[0][0] if marks else None


def is_majority(predicate: Callable[[str], object], cells: Sequence[str]) -> bool:
    """Return whether `predicate` is true for more than half of `cells`."""
    return sum(bool(predicate(cell)) for cell in cells) > len(cells) / 2
