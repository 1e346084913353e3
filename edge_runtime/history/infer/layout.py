"""Locate the first table in a sheet's next lines: its delimiter, header row and first data row."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

from edge_runtime.history import vocabulary
from edge_runtime.history.diagnostics import format_name_list, format_setting_hint, quote_cell
from edge_runtime.history.infer.columns import infer_columns, infer_date_order
from edge_runtime.history.infer.keyed_header import parse_keyed_columns
from edge_runtime.history.table.header import (
    Row,
    build_headings,
    is_message_row,
    is_unit_row,
    split_rows,
    to_names,
)
from edge_runtime.history.table.numbers import parse_number
from edge_runtime.history.table.sheets import NoTableError
from edge_runtime.history.table.timestamps import is_date, parse_timestamp
from edge_runtime.site.history import Column, Conventions, Delimiter, Description

MAX_COLUMNS = 20_000
MAX_COVER_SHEET_DATES = 10
MIN_DATES_ACROSS = 3  # a title may have two, for the start and the end
_HEADINGS_HINT = (
    'Set headings = ["Date", "Level", "PZ1"] under [history] in the site file (with init: --headings '
    '"Date,Level,PZ1"). The rows of an array logger start with "Array", "Year", "Day of year", "hhmm".'
)


class HeaderOnlyError(NoTableError):
    """The file has a header but no data rows, as when a logger has just created it."""


class TransposedTableError(NoTableError):
    """The dates run along a row instead of down a column."""


class InstrumentListError(NoTableError):
    """The table lists instruments and their positions instead of readings. It spans `line_count` lines."""

    def __init__(self, names: Row, line_count: int) -> None:
        super().__init__(f"it lists instruments, not readings: {format_name_list(names, 12)}")
        self.line_count = line_count


def rank_delimiters(lines: Sequence[str], is_workbook: bool) -> list[Delimiter]:
    """Return candidate delimiters, most likely first.

    Commas and spaces come last, since they also occur inside cells.
    """
    candidates: tuple[Delimiter, ...] = ("\t",) if is_workbook else ("\t", ";", "|", ",")
    counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in candidates}
    frequent = [delimiter for delimiter in candidates if counts[delimiter] > max(counts.values()) / 2]
    return frequent if is_workbook else [*frequent, "  ", " "]


def infer_layout(lines: Sequence[str], is_workbook: bool, conventions: Conventions) -> Description:
    """Infer a description from the first `lines`. `infer.names` completes it once all rows are read.

    Raises NoTableError if no delimiter produces a table of readings.
    """
    if not any(line.strip() for line in lines):
        raise NoTableError("it is empty")
    errors = []
    for delimiter in rank_delimiters(lines, is_workbook):
        indexed_rows = list(split_rows(lines, delimiter, not is_workbook))
        try:
            return _infer_keyed_description(lines, indexed_rows, delimiter) or _infer_description(
                indexed_rows, delimiter, conventions
            )
        except TransposedTableError:
            raise  # another delimiter could only misread it
        except NoTableError as error:
            errors.append(error)
    raise errors[0] if errors else NoTableError("it has only one column")


def _infer_keyed_description(
    lines: Sequence[str], indexed_rows: list[tuple[int, Row]], delimiter: Delimiter
) -> Description | None:
    """Describe a table with no header row, whose columns are named in the lines above it. Otherwise return None."""
    for (_, row_above), (line_index, row) in pairwise(indexed_rows):
        if row and is_date(row[0]) and _is_numeric_row(row):
            has_clock = (
                parse_timestamp(row[1]) is not None and not parse_number(row[1]) if len(row) > 1 else False
            )
            time_columns = (Column(use="time"), Column(use="clock"))[: 1 + has_clock]
            columns = parse_keyed_columns(lines[:line_index], len(row) - len(time_columns))
            if not columns or len(row_above) == len(row):
                return None
            return Description(
                (*time_columns, *columns), delimiter=delimiter, header_row=0, first_row=line_index + 1
            )
    return None


def _infer_description(
    indexed_rows: list[tuple[int, Row]], delimiter: Delimiter, conventions: Conventions
) -> Description:
    line_numbers, rows = [index + 1 for index, _ in indexed_rows], [row for _, row in indexed_rows]
    if max(map(len, rows)) > MAX_COLUMNS:
        raise NoTableError(
            f"it has more than {MAX_COLUMNS:,} columns, so its times may run across: put each time in a row of its own"
        )
    if _lacks_header(next(filter(any, rows), [])) and not any(map(_is_header, rows[:9])):
        if len(conventions.headings or ()) not in map(len, rows):
            raise NoTableError(
                f"it has no header, so name its {_get_most_common_width(rows)} columns in order. {_HEADINGS_HINT}"
            )
        line_numbers, rows = [0, *line_numbers], [list(conventions.headings or ()), *rows]
    time_column, first_data_index = _find_time_column(rows, conventions.time_column)
    body = [row for row in rows[first_data_index:] if any(row) and not is_message_row(row)]
    header_index = _find_header(rows[:first_data_index], time_column, _get_most_common_width(body))
    if (
        len(
            earlier_data_rows := [
                row_index for row_index in range(header_index) if _is_data_row(rows[row_index])
            ]
        )
        > 1
        and line_numbers[0]
    ):
        return _infer_description(indexed_rows[: earlier_data_rows[-1] + 1], delimiter, conventions)
    # Unit rows may follow the header. A row with numbers is a data row, even if its time is invalid.
    first_data_index = next(
        (
            row_index
            for row_index in range(header_index + 1, first_data_index)
            if _is_numeric_row(rows[row_index])
        ),
        first_data_index,
    )
    while header_index + 1 < first_data_index and _fills_blank_headings(
        rows[header_index + 1], rows[header_index]
    ):
        header_index += 1
    names = build_headings(rows[: header_index + 1]) if line_numbers[0] else to_names(rows[0], len(rows[0]))
    if _is_instrument_list(names, _get_cell(names, time_column)):
        non_numeric_rows = (
            row_index
            for row_index in range(first_data_index, len(rows))
            if "".join(rows[row_index]).strip() and not _is_numeric_row(rows[row_index])
        )
        end = next(non_numeric_rows, len(rows))
        raise InstrumentListError(names, line_numbers[end - 1])
    if (
        " " in delimiter
        and len(names) + 1 == _get_most_common_width(body)
        and ":" in _get_cell(body[0], time_column + 1)
    ):
        names.insert(time_column + 1, "")  # one heading stands for the date and the clock time
    if " " in delimiter and len(names) != _get_most_common_width(body):
        raise NoTableError("its headings do not match its cells: put two spaces or more between the columns")
    names += [""] * (time_column + 1 - len(names))
    units = next(filter(is_unit_row, rows[header_index + 1 : first_data_index]), [])
    units = [unit.strip("()[]- ") for unit in to_names(units, len(names))]
    cells = list(zip(*((row + [""] * len(names))[: len(names)] for row in body), strict=True))
    return Description(
        columns=infer_columns(names, units, cells, time_column, conventions),
        delimiter=delimiter,
        dates=None if conventions.dates else infer_date_order(cells, time_column),
        header_row=line_numbers[header_index],
        first_row=line_numbers[first_data_index]
        if line_numbers[first_data_index] > line_numbers[header_index] + 1
        else None,
    )


def _lacks_header(first_row: Row) -> bool:
    return _is_data_row(first_row) or (len(first_row) > 1 and all(map(parse_number, first_row)))


def _is_header(row: Row) -> bool:
    return len(row) > 1 and not _is_numeric_row(row) and any(row) and not any(map(is_date, row))


def _find_time_column(rows: Sequence[Row], configured_heading: str | None) -> tuple[int, int]:
    """Return the indices of the time column and of the first data row."""
    is_time = (
        (lambda cell: vocabulary.fold_name(cell) == vocabulary.fold_name(configured_heading))
        if configured_heading
        else vocabulary.is_time_heading
    )
    for row_index, row in enumerate(rows):
        time_columns = [column for column, cell in enumerate(row) if is_time(cell)]
        if not time_columns or any(map(is_date, row)):
            continue
        time_columns = sorted(time_columns, key=lambda column: "utc" not in row[column].lower())[:5]
        year_columns = [
            column
            for column, cell in enumerate(row)
            if vocabulary.CALENDAR["year"].search(vocabulary.normalize_text(cell))
        ]
        for predicate, candidates in (
            (is_date, time_columns),
            (_is_numeric_time, time_columns),
            (_is_year, year_columns),
        ):
            for column in candidates:
                timed_rows = [n for n in range(len(rows)) if predicate(_get_cell(rows[n], column))]
                rows_below = [n for n in timed_rows if n > row_index]
                is_top = not any(_is_numeric_row(rows[n]) for n in timed_rows if n < row_index)
                if is_top and len(rows_below) > sum(map(_is_numeric_row, rows[row_index + 1 :])) / 2:
                    return column, _find_first_data_row(rows, rows_below, column)
    date_cells = [
        (column, row_index)
        for row_index, row in enumerate(rows)
        for column, cell in enumerate(row)
        if is_date(cell)
    ]
    if date_cells and not configured_heading:
        column = Counter(column for column, _ in date_cells).most_common(1)[0][0]
        dated_rows = [row_index for c, row_index in date_cells if c == column]
        _reject_scattered_dates(rows, dated_rows)
        return column, _find_first_data_row(rows, dated_rows, column)
    if not any(map(_is_numeric_row, rows)):
        is_header = len(rows) <= 4 and any(len(row) > 1 and any(map(is_time, row)) for row in rows)
        if is_header:
            raise HeaderOnlyError("it has no rows of readings, only a header")
        raise NoTableError("it has no rows of readings")
    sample = format_name_list(map(quote_cell, next(row for row in rows if _is_numeric_row(row))), 4)
    missing = (
        f"no column {configured_heading!r} holds times"
        if configured_heading
        else "no column holds dates that can be read"
    )
    raise NoTableError(
        f"{missing}, in rows such as {sample}. Write times like 2024-01-31 14:30, or name a column that "
        f"counts days or seconds. {format_setting_hint('time_column', 'NAME')} "
        "If the file lists the sensors' positions, give it to init with --positions."
    )


def _reject_scattered_dates(rows: Sequence[Row], dated_rows: list[int]) -> None:
    """Raise NoTableError if `dated_rows` are too few of the rows below them to be a table of readings."""
    rows_below = [row for row in rows[dated_rows[0] :] if any(row) and not is_message_row(row)]
    if len(dated_rows) >= len(rows_below) / 2:
        return
    for row in (rows[row_index] for row_index in dated_rows):
        if len(dates := dict.fromkeys(filter(is_date, row))) >= MIN_DATES_ACROSS:
            raise TransposedTableError(
                f"its dates run across ({format_name_list(dates, 3)}), and that layout is not read. Transpose it, "
                "so that each date has a row and each sensor a column."
            )
    if len(dated_rows) <= MAX_COVER_SHEET_DATES:
        raise NoTableError(f"it is no table of readings: most lines have no date, all but {len(dated_rows)}")


def _find_first_data_row(rows: Sequence[Row], dated_rows: list[int], time_column: int) -> int:
    """Return the first data row's index, skipping dates in title rows, which have no numbers beside or dates below
    them.
    """
    with_numbers = (
        row_index
        for row_index in dated_rows
        if any(map(parse_number, rows[row_index][:time_column] + rows[row_index][time_column + 1 :]))
    )
    first = next(with_numbers, dated_rows[0])
    while first - 1 in dated_rows:
        first -= 1
    return first


def _find_header(rows_above: Sequence[Row], time_column: int, width: int) -> int:
    """Return the index of the row in `rows_above` that distinguishes the most columns. The last one wins a tie."""

    def score_row(row_index: int) -> tuple[float, int]:
        cells = {cell.strip() for cell in rows_above[row_index][:width]} - {""}
        names = sum(0.1 if vocabulary.is_unit(cell) else 0.6 if parse_number(cell) else 1 for cell in cells)
        return names + 1.5 * vocabulary.is_time_heading(
            _get_cell(rows_above[row_index], time_column)
        ), row_index

    after_gap = max(
        (
            row_index + 1
            for row_index in range(len(rows_above) - 1)
            if _is_data_row(rows_above[row_index]) and not any(rows_above[row_index + 1])
        ),
        default=0,
    )
    candidates = [
        row_index
        for row_index, row in enumerate(rows_above)
        if any(row[:time_column] + row[time_column + 1 :]) and row_index >= after_gap
    ]
    if not candidates:
        raise NoTableError(
            "it has no header: add a row that names the columns, with a row for each time below it"
        )
    return max(candidates, key=score_row)


def _fills_blank_headings(row: Row, row_above: Row) -> bool:
    gaps = (cell.strip() and not upper.strip() for cell, upper in zip(row, row_above, strict=False))
    return any(gaps) and not is_unit_row(row)


def _is_instrument_list(names: Row, time_heading: str) -> bool:
    coordinate_headings = [
        name for name in names if re.search("easting|northing|coordina|latitude|longitude", name.lower())
    ]
    is_undated = bool(vocabulary.ADMINISTRATIVE_DATE.search(vocabulary.normalize_text(time_heading)))
    return len(coordinate_headings) > (not is_undated) and not any(map(vocabulary.is_time_heading, names))


def _get_most_common_width(rows: Sequence[Row]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _is_numeric_time(cell: str) -> bool:
    """Return whether `cell` looks like a spreadsheet serial date or a Unix epoch time."""
    return bool(re.fullmatch(r"(?:[1-7]\d{4}|-?\d{9,19})(?:[.,]\d+)?|\d\.\d+[eE]\+?\d\d?", cell.strip()))


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(?:19|20)\d\d", cell.strip()))


def _is_data_row(row: Row) -> bool:
    return any(map(is_date, row)) and _is_numeric_row(row)


def _is_numeric_row(row: Row) -> bool:
    """Return whether `row` has enough numbers to be a data row, which may also have a time and some text cells."""
    cells = [cell for cell in row[:40] if cell.strip()]
    required_count = max(1, len(cells) // 6)
    return len(list(islice(filter(parse_number, cells), required_count))) == required_count


def _get_cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""
