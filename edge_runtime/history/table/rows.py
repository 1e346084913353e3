"""Read a table's rows in blocks, according to its description.

NumPy parses a regular block in one call. Any other block is parsed cell by cell, which reports errors and detects
the number format, so that the next block can use the fast path.
"""

import re
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.history import vocabulary
from edge_runtime.history.diagnostics import LineOutcome, WarningLog, quote_cell
from edge_runtime.history.table.cells import NumberCells, NumberFormat, TextCells
from edge_runtime.history.table.header import (
    MAX_CELL_LINES,
    Row,
    is_message_row,
    is_unit_row,
    parse_title_zone,
    split_rows,
)
from edge_runtime.history.table.numbers import OTHER_MARK, detect_decimal_mark, is_blank, parse_number
from edge_runtime.history.table.sheets import Sheet
from edge_runtime.history.table.timestamps import is_date
from edge_runtime.readings import Integers
from edge_runtime.site.history import HEAD_LINES, Description

BLOCK_CELLS = 2**19
_SWAP_MARKS = str.maketrans(OTHER_MARK)
_BLANK_PLACEHOLDER = "+nan"  # NumPy requires a number in every cell
_DIGIT = re.compile(r"\d")


class TableRows:
    """The cells of one table, by column index. The constructor consumes the sheet up to its end or the next table."""

    def __init__(
        self, sheet: Sheet, description: Description, rows_above: list[Row], warning_log: WarningLog
    ) -> None:
        self.sheet, self.description, self.warning_log = sheet, description, warning_log
        self.number_format = NumberFormat(description.delimiter, description.decimal)
        self.numbers = {
            column_index: NumberCells(self.number_format)
            for column_index in description.find_columns("value")
        }
        self.texts = {
            column_index: TextCells()
            for column_index, c in enumerate(description.columns)
            if c.use not in ("value", "skip")
        }
        self.line_counts: Counter[LineOutcome] = Counter()  # of the lines that are not among the rows
        self.block_starts: list[int] = []  # rows that follow a repeated header or a title
        self._line_numbers = array("q")
        self._time_column = description.find_columns("time", "year")[0]
        self._required_values = {
            column_index: column.only
            for column_index, column in enumerate(description.columns)
            if column.only
        }
        self._units = next(filter(is_unit_row, rows_above[description.header_row :]), [])
        self._rows_above = list(filter(None, map(_get_nonblank_names, rows_above)))
        time_heading = description.columns[self._time_column].heading
        self._header = max(self._rows_above, key=lambda row: (time_heading in row, len(row)), default=[])
        self._width = len(description.columns)
        self._min_cell_count = 0
        self._read_blocks()

    @property
    def malformed_count(self) -> int:
        """The number of lines that were skipped for a wrong cell count."""
        return self.line_counts["with the wrong number of cells"]

    @property
    def line_numbers(self) -> Integers:
        """The line number of each row in the sheet."""
        return np.frombuffer(self._line_numbers, np.int64)

    def format_location(self, row: int) -> str:
        """Return the file and line of the row with index `row`, for messages."""
        return self.sheet.format_location(self._line_numbers[row])

    def get_unit(self, column_index: int) -> str:
        """Return the column's configured unit, or else the unit in its heading."""
        column = self.description.columns[column_index]
        return vocabulary.extract_unit(column.heading) if column.unit is None else column.unit

    def _read_blocks(self) -> None:
        size, max_size = HEAD_LINES, max(HEAD_LINES, BLOCK_CELLS // self._width)
        while block := self.sheet.peek_lines(size):
            is_read = bool(self._line_numbers) and self._read_block_fast(block)
            if not is_read and not self._read_block_by_cell(size):
                break
            size = min(4 * size, max_size) if is_read else max(HEAD_LINES, size // 2)
        for column_index, cells in self.numbers.items():
            cells.resolve_deferred_cells(self.get_unit(column_index))

    def _read_block_fast(self, block: list[str]) -> bool:
        """Parse `block` with NumPy. Return False, without consuming it, if it is irregular."""
        delimiter, mark = self.description.delimiter, self.number_format.decimal_mark
        if mark in (None, delimiter) or " " in delimiter or not block[0].strip() or block[-1].count('"') % 2:
            return False
        lines = self._normalize_block(block) if self.number_format.blank_tokens or mark == "," else block
        plain_columns = {column_index for column_index, cells in self.numbers.items() if cells.is_regular}
        dtype = [
            (str(column_index), "f8" if column_index in plain_columns else "O")
            for column_index in range(self._width)
        ]
        try:
            quote = '"' if self.sheet.title is None else None
            table = np.loadtxt(lines, dtype, None, delimiter, quotechar=quote, ndmin=1)
        except ValueError:
            return False
        cells = {
            column_index: table[str(column_index)].tolist()
            for column_index in {*self.texts, *self.numbers, *self._required_values} - plain_columns
        }
        are_times = max(cells[self._time_column]) < ":" or all(map(_DIGIT.search, cells[self._time_column]))
        if len(table) != len(block) or not are_times or self._required_values.keys() & plain_columns:
            return False
        if lines is not block:
            for column_index, column in cells.items():
                text = "\n".join(column).replace(_BLANK_PLACEHOLDER, "")
                cells[column_index] = (text.translate(_SWAP_MARKS) if mark == "," else text).split("\n")
        if any(set(cells[column_index]) - {only, ""} for column_index, only in self._required_values.items()):
            return False
        for column_index in plain_columns:
            self.numbers[column_index].append_values(table[str(column_index)])
        self._append_rows(cells, np.arange(len(block)), len(block))
        return True

    def _normalize_block(self, block: list[str]) -> list[str]:
        """Return `block` with blanks replaced by `_BLANK_PLACEHOLDER` and decimal commas by points."""
        text, delimiter = "\n".join(["", *block, ""]), self.description.delimiter
        for blank in self.number_format.blank_tokens:
            for token in (blank, f'"{blank}"')[: 1 + ('"' in text and f'"{blank}"' in text)]:
                # The first pair occurs twice, since adjacent blanks share a delimiter.
                for before, after in (
                    (delimiter, delimiter),
                    (delimiter, delimiter),
                    (delimiter, "\n"),
                    ("\n", delimiter),
                ):
                    text = text.replace(before + token + after, before + _BLANK_PLACEHOLDER + after)
        return (text.translate(_SWAP_MARKS) if self.number_format.decimal_mark == "," else text).split("\n")[
            1:-1
        ]

    def _read_block_by_cell(self, size: int) -> bool:
        """Read the rows that start within `size` lines. Return False if another table starts among them."""
        block, width = self.sheet.peek_lines(size + MAX_CELL_LINES), self._width
        indexed_rows = list(split_rows(block, self.description.delimiter, self.sheet.title is None))
        self._min_cell_count = self._min_cell_count or self._compute_min_cell_count(
            [row for _, row in indexed_rows]
        )
        end, table_continues = next((index for index, _ in indexed_rows if index >= size), len(block)), True
        rows, lines = list[Row](), []
        for row_index, (index, row) in enumerate(pair for pair in indexed_rows if pair[0] < end):
            has_valid_width = self._min_cell_count <= len(row) and not "".join(row[width:]).strip()
            if not has_valid_width or not (
                row[self._time_column][:1].isdigit() or is_date(row[self._time_column])
            ):
                if not "".join(row).strip():
                    continue
                if (names := _get_nonblank_names(row)) and names in self._rows_above:
                    self.block_starts += [len(self._line_numbers) + len(rows)] * (names == self._header)
                    continue
                if self._is_table_start(row, [row for _, row in indexed_rows[row_index + 1 : row_index + 4]]):
                    end, table_continues = index, False
                    break
                self._reject_unit_change(row, index)
                if len(names) == 1 and not is_date(names[0]):  # perhaps the next sensor's name
                    self.block_starts.append(len(self._line_numbers) + len(rows))
                # A title that comes again may differ in its details, such as the name of the logger's program.
                if not any(map(is_date, row[self._time_column : self._time_column + 1])) and any(
                    names[:1] == title[:1] for title in self._rows_above
                ):
                    continue
            if self._required_values and (mismatch := self._describe_filter_mismatch(row)):
                self.line_counts["of another kind"] += 1
                self.warning_log.add_warning(
                    "kinds of row left out", f"{self.sheet}: the rows {mismatch} are left out"
                )
            elif is_message_row(row):
                self.line_counts["of text"] += 1
                self.warning_log.add_warning(
                    "lines left out",
                    f"{self.sheet.format_location(self.sheet.line_number + index)} is left out: "
                    f"{quote_cell(''.join(row))} is text, not a reading",
                )
            elif has_valid_width:
                rows.append(row if len(row) == width else (row + [""] * width)[:width])
                lines.append(index)
            else:
                self.line_counts["with the wrong number of cells"] += 1
                problem = f"it has {len(row)} cell{'s' * (len(row) != 1)} where the header has {width}"
                self.warning_log.add_warning(
                    "lines left out",
                    f"{self.sheet.format_location(self.sheet.line_number + index)} is left out: {problem}",
                )
        if self.number_format.detected_mark is None:
            self.number_format.detected_mark = detect_decimal_mark(
                row[column_index] for row in rows for column_index in self.numbers
            )
        self._append_rows(dict(enumerate(zip(*rows, strict=True))), np.array(lines, np.int64), end)
        return table_continues

    def _reject_unit_change(self, row: Row, index: int) -> None:
        for old, new in zip(self._units, row, strict=False) if is_unit_row(row) else ():
            if (
                vocabulary.is_unit(old)
                and vocabulary.is_unit(new)
                and vocabulary.fold_name(old) != vocabulary.fold_name(new)
            ):
                raise HistoryError(
                    f"{self.sheet.format_location(self.sheet.line_number + index)}: a unit changes from "
                    f"{quote_cell(old)} to "
                    f"{quote_cell(new)}. Put the rows from here on in a file of their own, with the header."
                )

    def _compute_min_cell_count(self, rows: list[Row]) -> int:
        """Return the number of cells that a row must have.

        Some programs omit trailing empty cells. If short rows are rare, they are treated as truncated instead.
        """
        if " " in self.description.delimiter:  # nothing shows which cell is missing
            return self._width
        headings = [column.heading for column in self.description.columns]
        used_columns = self.description.find_columns("value", "name", "clock")
        required_count = 1 + max(
            [
                self._time_column,
                *(
                    column_index
                    for column_index in used_columns
                    if not vocabulary.classify_annotation_heading(headings[column_index])
                ),
            ]
        )
        short_row_count = sum(self._time_column + 1 < len(row) < required_count for row in rows)
        return self._time_column + 1 if short_row_count >= max(3, len(rows) / 10) else required_count

    def _describe_filter_mismatch(self, row: Row) -> str:
        for column_index, only in self._required_values.items():
            if (
                column_index < len(row)
                and not is_blank(row[column_index])
                and vocabulary.fold_name(row[column_index]) != vocabulary.fold_name(only)
            ):
                return (
                    f"with {quote_cell(row[column_index])} instead of {only!r} in column "
                    f"{self.description.columns[column_index].heading!r}"
                )
        return ""

    def _is_table_start(self, row: Row, rows_below: list[Row]) -> bool:
        """Return whether `row` starts another table: it is a new header, or it declares another time zone."""
        names, time_heading = _get_nonblank_names(row), self.description.columns[self._time_column].heading
        if (zone := parse_title_zone(names)) and zone not in map(parse_title_zone, self._rows_above):
            return True
        if len(names) < 2 or any(map(is_date, names)):
            return False
        if vocabulary.fold_name(time_heading) in map(vocabulary.fold_name, names):
            return True
        if any(parse_number(name) or vocabulary.parse_state(name) or is_blank(name) for name in names):
            return False
        first = row[0].strip()
        if (len(first.split()) <= 2 and vocabulary.is_time_heading(first)) if first else not time_heading:
            return True
        # In any language, a header has a word above each cell of the readings. A remark is shorter.
        readings = (_get_nonblank_names(other) for other in rows_below if any(map(is_date, other)))
        is_short = len(names) < 3 and not any(map(vocabulary.is_time_heading, names))
        return not is_short and any(len(names) >= len(other) for other in islice(readings, 1))

    def _append_rows(
        self, cells: Mapping[int, Sequence[str]], line_offsets: Integers, consumed_line_count: int
    ) -> None:
        self._line_numbers.frombytes((self.sheet.line_number + line_offsets).tobytes())
        self.sheet.skip_lines(consumed_line_count)
        for column_index, column in cells.items():
            if storage := self.texts.get(column_index) or self.numbers.get(column_index):
                storage.append_cells(column)


def _get_nonblank_names(row: Row) -> Row:
    return [name for cell in row if (name := vocabulary.sanitize_name(cell))]
