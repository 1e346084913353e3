"""Compact, append-only storage for a table's text and numeric columns."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import NDArray

from edge_runtime.history.table.numbers import OTHER_MARK, ParsedNumber, is_blank, parse_number, strip_unit
from edge_runtime.readings import Values

MAX_BLANK_TOKENS = 8  # each cached token costs one pass over the text


class TextCells:
    """A dictionary-encoded text column: each distinct text is stored once, since sensor names and times repeat."""

    def __init__(self) -> None:
        self._code_by_text: defaultdict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")

    def append_cells(self, cells: Sequence[str]) -> None:
        """Append one row per element of `cells`."""
        self._codes.frombytes(np.fromiter(map(self._code_by_text.__getitem__, cells), np.intc).tobytes())

    @property
    def texts(self) -> list[str]:
        """The distinct texts, in order of first occurrence."""
        return list(self._code_by_text)

    @property
    def codes(self) -> NDArray[np.intc]:
        """For each row, the index of its text."""
        return np.frombuffer(self._codes, np.intc)


@dataclass
class NumberFormat:
    """The number format of a table, as detected from the rows read so far."""

    delimiter: str
    configured_mark: str | None  # the site file's decimal mark
    detected_mark: str | None = None  # the decimal mark of most unambiguous cells
    is_mixed: bool = False  # some cells use the other mark
    blank_tokens: set[str] = field(default_factory=set)

    @property
    def decimal_mark(self) -> str | None:
        """The effective decimal mark, or None if unknown.

        Semicolon delimiters suggest decimal commas, so 1.234 is ambiguous.
        """
        return self.configured_mark or self.detected_mark or (None if self.delimiter == ";" else ".")


class NumberCells:
    """A numeric column. Plain numbers are converted on append; other cells are deferred to
    `resolve_deferred_cells`.
    """

    def __init__(self, number_format: NumberFormat) -> None:
        self.is_regular = True  # the last cells were all blank or plain
        self.texts: dict[int, str] = {}  # by row, the cells that are neither blank nor numbers
        self.ambiguous: dict[int, str] = {}
        self._number_format = number_format
        self._values = array("d")
        self._deferred_cells, self._deferred_rows = TextCells(), array("q")

    @property
    def values(self) -> Values:
        """A view of the value of each row, with NaN where there is no number."""
        return np.frombuffer(self._values, np.float64)

    @property
    def has_numbers(self) -> bool:
        """Whether any cell is a number, including an ambiguous one."""
        return bool(self.ambiguous) or not np.isnan(self.values).all()

    def append_values(self, values: Values) -> None:
        """Append rows that are already parsed as float64."""
        self._values.frombytes(values.tobytes())

    def append_cells(self, cells: Sequence[str]) -> None:
        """Parse and append `cells`, deferring those that are neither blank nor plain numbers."""
        mark, value_by_cell = self._number_format.decimal_mark, {}
        other_mark = OTHER_MARK[mark] if mark else "."
        for cell in set(cells):
            try:
                plain_text = "" if other_mark in cell or "_" in cell else cell
                value_by_cell[cell] = float(plain_text.replace(",", ".") if mark == "," else plain_text)
            except ValueError:
                if is_blank(cell):
                    value_by_cell[cell] = math.nan
                    if len(self._number_format.blank_tokens) < MAX_BLANK_TOKENS:
                        self._number_format.blank_tokens.add(cell)
        deferred_rows = [row for row, cell in enumerate(cells) if cell not in value_by_cell]
        self.is_regular = not deferred_rows
        self._deferred_cells.append_cells([cells[row] for row in deferred_rows])
        self._deferred_rows.extend([len(self._values) + row for row in deferred_rows])
        self._values.extend([value_by_cell.get(cell, math.nan) for cell in cells])

    def resolve_deferred_cells(self, unit: str) -> None:
        """Parse the deferred cells, ignoring a `unit` suffix. Unresolved cells go to `ambiguous` or `texts`.

        The column's other cells determine whether 1,234 has a decimal or a thousands mark.
        """
        number_format, raw_texts = self._number_format, self._deferred_cells.texts
        texts = [strip_unit(text, unit) for text in raw_texts]
        numbers = list(map(parse_number, texts))
        evidence = [
            (n.decimal_mark, set(text))
            for text, n in zip(texts, numbers, strict=True)
            if n and n.decimal_mark
        ]
        decimal_marks = {mark for mark, characters in evidence if mark in characters}
        thousands_marks = {
            OTHER_MARK[mark] for mark, characters in evidence if OTHER_MARK[mark] in characters
        }
        number_format.is_mixed |= bool(decimal_marks - {number_format.decimal_mark})

        def resolve_value(text: str, number: ParsedNumber) -> float | None:
            separator = "," if "," in text else "."
            if not number.is_ambiguous:
                return number.get_value(number.decimal_mark or ".")
            if number_format.configured_mark:
                return (
                    number.get_value(number_format.configured_mark)
                    if separator in {number_format.decimal_mark, *thousands_marks}
                    or separator not in decimal_marks
                    else None
                )
            if separator in thousands_marks or (
                separator not in decimal_marks
                and (number_format.delimiter, number_format.detected_mark) == (",", ".")
            ):
                return number.get_value(OTHER_MARK[separator])
            return (
                number.get_value(separator)
                if separator in decimal_marks or separator == number_format.decimal_mark
                else None
            )

        if number_format.decimal_mark in thousands_marks and not number_format.configured_mark:
            # 1.234 is ambiguous after all.
            ambiguous_rows = np.flatnonzero(
                (self.values != self.values.round()) & (np.abs(self.values) < 1000)
            )
            self.ambiguous = {row: f"{self.values[row]:.3f}" for row in ambiguous_rows[:1].tolist()}
        values = np.array(
            [n and resolve_value(text, n) for text, n in zip(texts, numbers, strict=True)], float
        )
        rows, codes = np.frombuffer(self._deferred_rows, np.int64), self._deferred_cells.codes
        self.values[rows] = values[codes]
        is_unresolved = np.isnan(values)[codes]
        for row, code in zip(rows[is_unresolved].tolist(), codes[is_unresolved].tolist(), strict=True):
            (self.ambiguous if numbers[code] else self.texts)[row] = raw_texts[code]
