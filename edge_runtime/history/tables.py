"""Read each table of a sheet, using its description in the site file or else an inferred one."""

import glob
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import takewhile
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import WarningLog, quote_cell
from edge_runtime.history.infer.layout import InstrumentListError, infer_layout
from edge_runtime.history.infer.names import add_aliases, complete_description
from edge_runtime.history.table.header import (
    Row,
    build_headings,
    parse_heading_zone,
    parse_title_zone,
    split_rows,
    to_names,
)
from edge_runtime.history.table.numbers import parse_number
from edge_runtime.history.table.rows import TableRows
from edge_runtime.history.table.series import Table, add_series
from edge_runtime.history.table.sheets import NoTableError, Sheet
from edge_runtime.history.table.times import parse_wall_times
from edge_runtime.history.table.timestamps import is_date
from edge_runtime.history.vocabulary import contains_name, fold_name, is_time_heading
from edge_runtime.site.history import HEAD_LINES, TIME_USES, Description, History
from edge_runtime.site.values import parse_zone

MAX_HEADERS = 1000  # distinct headers per sheet


def read_tables(
    sheet: Sheet, history: History, zone: ZoneInfo, warning_log: WarningLog, channels: Collection[str]
) -> Iterator[Table]:
    """Yield one table per header in `sheet`.

    `zone` applies if neither the file nor `history` specifies a time zone. A column that is named in `channels` is
    never inferred to hold quality codes.
    """
    descriptions, declared_zone = history.find_descriptions(sheet.path.name, sheet.title or ""), None
    if sheet.title is not None:  # a workbook's cells come as lines with tabs
        descriptions = [replace(entry, delimiter="\t") for entry in descriptions]
    for _ in range(MAX_HEADERS):
        location = (
            str(sheet) if sheet.line_number == 1 else f"{sheet.format_location(sheet.line_number)} onwards"
        )
        description = next((entry for entry in descriptions if _matches_description(sheet, entry)), None)
        is_inferred, configured_columns = description is None, set[int]()
        if description is None:
            try:
                head = sheet.peek_lines(HEAD_LINES)
                description = infer_layout(
                    head, sheet.title is not None, history.resolve_conventions(sheet.path.name)
                )
            except InstrumentListError as error:
                warning_log.add_warning(
                    "lists of instruments",
                    f"left out the table at {sheet.format_location(sheet.line_number)}: {error}",
                )
                sheet.skip_lines(error.line_count)
                continue
            except NoTableError as error:
                raise type(error)(f"{location}: {error}") from None
            columns = (
                replace(column, use="value")
                if column.use == "state" and contains_name(column.heading, channels)
                else column
                for column in description.columns
            )
            description = replace(description, columns=tuple(columns))
            if descriptions:
                description, configured_columns = _merge_descriptions(description, descriptions)
        rows_above = _peek_rows(sheet, description, description.rows_above)
        if name := _find_declared_zone(description, rows_above):
            declared_zone = _parse_declared_zone(sheet, name, history)
        conventions = history.resolve_conventions(sheet.path.name, declared_zone)
        table = Table(sheet.path, str(sheet), description, conventions, declared_zone, is_inferred)
        first_line_number = sheet.line_number
        _warn_readings_above(sheet, description, warning_log)
        sheet.skip_lines(description.rows_above)
        rows = TableRows(
            sheet,
            replace(description, decimal=description.decimal or conventions.decimal),
            rows_above,
            warning_log,
        )
        _populate_table(table, rows, configured_columns, conventions.timezone or zone)
        table.line_counts["of titles, headers or blanks"] = (
            sheet.line_number - first_line_number - table.line_counts.total()
        )
        if is_inferred and descriptions and table.extracted_series:
            # `init` describes no table without series.
            warning_log.add_warning(
                "changed tables",
                f"{location} is not as the site file describes it, so its layout is inferred anew",
            )
        yield table
        if not sheet.peek_lines(1):
            return
    raise HistoryError(
        f"{sheet} changes its header more than {MAX_HEADERS:,} times: split it into several files"
    )


def _warn_readings_above(sheet: Sheet, description: Description, warning_log: WarningLog) -> None:
    """Warn about each line above the first row that has a date and numbers in the table's own columns."""
    time_column, value_columns = (
        description.find_columns("time", "year")[0],
        description.find_columns("value"),
    )
    lines = sheet.peek_lines(description.rows_above)
    for index, row in split_rows(lines, description.delimiter, sheet.title is None):
        if (
            len(row) == len(description.columns)
            and is_date(row[time_column])
            and any(parse_number(row[column]) for column in value_columns)
        ):
            location = sheet.format_location(sheet.line_number + index)
            warning_log.add_warning(
                "lines left out", f"{location} is left out: it is above the table's first row"
            )


def _populate_table(table: Table, rows: TableRows, configured_columns: set[int], zone: ZoneInfo) -> None:
    if rows.malformed_count and not len(rows.line_numbers):
        raise NoTableError(f"{rows.sheet}: no line has as many cells as the header")
    order = None
    is_identified, is_read = np.zeros((2, len(rows.line_numbers)), bool)
    for group in rows.description.groups if len(rows.line_numbers) else ():
        parsed_times = parse_wall_times(rows, group, table.description.dates or table.conventions.dates)
        order = order or parsed_times.order
        if table.is_inferred:
            complete_description(table, rows, group, parsed_times.times, configured_columns)
        is_group_identified, has_number = add_series(table, rows, group, parsed_times, zone)
        is_identified |= is_group_identified
        is_read |= is_group_identified & has_number
    table.line_counts = rows.line_counts
    table.line_counts["with readings"] = int(is_read.sum())
    table.line_counts["with no number"] = int((is_identified & ~is_read).sum())
    table.line_counts["with no valid time or sensor"] = int((~is_identified).sum())
    if table.is_inferred:
        is_mark_detected = not rows.number_format.is_mixed and not table.conventions.decimal
        table.description = replace(
            rows.description,
            files=(glob.escape(table.path.name),),
            sheet="*" if rows.sheet.title is None else glob.escape(rows.sheet.title),
            delimiter=rows.description.delimiter if rows.sheet.title is None else ",",  # the default
            dates=None if table.conventions.dates else order,
            decimal=rows.number_format.detected_mark
            if is_mark_detected and rows.sheet.title is None
            else None,
        )
        add_aliases(table)


def _peek_rows(sheet: Sheet, description: Description, line_count: int) -> list[Row]:
    """Return the rows that start within the next `line_count` lines, without consuming them."""
    rows = split_rows(sheet.peek_lines(HEAD_LINES), description.delimiter, sheet.title is None)
    return [row for index, row in takewhile(lambda pair: pair[0] < line_count, rows)]


def _matches_description(sheet: Sheet, description: Description) -> bool:
    """Whether the sheet's next lines have the described headings or, without a header, that many cells."""
    if not description.header_row:
        rows = _peek_rows(sheet, description, description.rows_above + 9)[description.rows_above :]
        return any(len(row) == len(description.columns) for row in rows) and not any(
            map(is_time_heading, rows[0])
        )
    expected_headings = [fold_name(column.heading) for column in description.columns]
    rows = _peek_rows(sheet, description, description.header_row) or [[]]
    if " " in description.delimiter:  # a heading cannot be blank there
        expected_headings = list(filter(None, expected_headings))
    return (
        len(rows[-1]) <= len(expected_headings)
        and list(map(fold_name, to_names(build_headings(rows), len(expected_headings)))) == expected_headings
    )


def _merge_descriptions(
    inferred: Description, descriptions: list[Description]
) -> tuple[Description, set[int]]:
    """Override columns of `inferred` with those of the closest description that have the same heading.

    Returns the merged description and the indices of the overridden columns.
    """
    inferred_headings = [fold_name(column.heading) for column in inferred.columns]
    closest = max(
        descriptions,
        key=lambda entry: len({fold_name(c.heading) for c in entry.columns} & set(inferred_headings)),
    )
    counts = Counter(inferred_headings + [fold_name(column.heading) for column in closest.columns])
    column_by_heading = {
        fold_name(c.heading): c for c in closest.columns if c.heading and c.use not in TIME_USES
    }
    time_columns = inferred.find_columns(*TIME_USES)
    configured_columns = {
        column_index
        for column_index, heading in enumerate(inferred_headings)
        if heading in column_by_heading and counts[heading] == 2 and column_index not in time_columns
    }
    columns = tuple(
        column_by_heading[inferred_headings[column_index]] if column_index in configured_columns else column
        for column_index, column in enumerate(inferred.columns)
    )
    return replace(inferred, columns=columns), configured_columns


def _find_declared_zone(description: Description, rows_above: list[Row]) -> str | None:
    time_column = description.find_columns("time", "year")[0]
    rows_below_header = rows_above[description.header_row :]
    heading = " ".join(
        [
            description.columns[time_column].heading,
            *(to_names(row, time_column + 1)[time_column] for row in rows_below_header),
        ]
    )
    return next(
        filter(None, (parse_title_zone(to_names(row, len(row))) for row in rows_above)),
        parse_heading_zone(heading),
    )


def _parse_declared_zone(sheet: Sheet, declared_zone: str, history: History) -> ZoneInfo | None:
    name = declared_zone
    if hours := re.fullmatch(r"(?:UTC|GMT) ?(?:([+-]) ?(\d\d?)(?::?00)?)?", declared_zone.upper()):
        name = f"Etc/GMT{-int(hours[1] + hours[2]):+d}" if hours[1] else "UTC"  # Etc/GMT inverts the sign
    try:
        return parse_zone(name)
    except ValueError:
        if history.resolve_conventions(sheet.path.name).timezone:
            return None
        raise HistoryError(
            f"{sheet} gives its time zone as {quote_cell(declared_zone)}, which is not known. Set `timezone` "
            "under [history] or [[history.files]] in the site file (with init: --history-timezone)."
        ) from None
