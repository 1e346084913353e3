"""Split lines into rows of cells, and parse the header rows: headings, units and the time zone."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, takewhile

from edge_runtime.history import vocabulary
from edge_runtime.history.table.numbers import is_majority, parse_number
from edge_runtime.history.table.timestamps import is_date

MAX_CELL_LINES = 20  # that one quoted cell may span
_CELL_PATTERN_BY_DELIMITER = {
    " ": re.compile(r'"[^"]*"|(?!#\s)\S+(?: [(\[]\D[^()\[\]]*[)\]])?'),  # "Level (m)" is one heading
    "  ": re.compile(r"\S+(?: \S+)*"),
}

type Row = list[str]


def split_rows(lines: Sequence[str], delimiter: str, allow_quotes: bool) -> Iterator[tuple[int, Row]]:
    """Yield (index of first line, cells) for each row. An unbalanced quote affects only its own line."""
    index = 0
    while index < len(lines):
        row, line_count = lines[index].split(delimiter), 1
        if delimiter in _CELL_PATTERN_BY_DELIMITER:
            row = [cell.strip('"') for cell in _CELL_PATTERN_BY_DELIMITER[delimiter].findall(lines[index])]
        elif allow_quotes and '"' in lines[index]:
            max_lines = MAX_CELL_LINES if lines[index].count('"') % 2 else 1
            lookahead = (line.rstrip(" ") + "\n" for line in lines[index : index + max_lines])
            reader = csv.reader(lookahead, delimiter=delimiter, skipinitialspace=True, strict=True)
            with suppress(csv.Error):
                row, line_count = next(reader), reader.line_num
        yield index, row
        index += line_count


def to_names(row: Row, width: int) -> Row:
    """Return the cells of `row` as sanitized names, truncated or padded to `width`."""
    return [vocabulary.sanitize_name(cell) for cell in row[:width]] + [""] * (width - len(row))


def build_headings(rows: Sequence[Row]) -> Row:
    """Return the headings in the last of `rows`, completing blank or duplicate ones from the rows directly above
    it.
    """
    names = to_names(rows[-1], len(rows[-1]))
    rows_above = [to_names(row, len(names)) for row in takewhile(any, rows[-2::-1]) if not is_unit_row(row)]
    counts = Counter(names)
    repeated = [column_index for column_index, name in enumerate(names) if name and counts[name] > 1]
    repeated = [
        column_index for column_index in repeated if not vocabulary.is_time_heading(names[column_index])
    ]
    # A group's name stands above its first column. Words are preferred to numbers and dates.
    filled_rows = (list(accumulate(row, _fill_blank_from_left)) for row in rows_above if repeated)
    distinguishing_rows = [
        row
        for row in filled_rows
        if len({(row[column_index], names[column_index]) for column_index in repeated}) == len(repeated)
    ]
    for row in sorted(distinguishing_rows, key=lambda row: not _is_word(row[repeated[0]]))[:1]:
        for column_index in repeated:
            names[column_index] = vocabulary.sanitize_name(f"{row[column_index]} {names[column_index]}")
    return [
        name or next((row[column_index] for row in rows_above if _is_word(row[column_index])), "")
        for column_index, name in enumerate(names)
    ]


def _fill_blank_from_left(left: str, cell: str) -> str:
    return cell or left


def _is_word(cell: str) -> bool:
    return bool(cell) and not parse_number(cell) and not is_date(cell)


def is_unit_row(row: Row) -> bool:
    """Return whether most non-blank cells are units, or the row has Campbell's timestamp unit "TS"."""
    return is_majority(vocabulary.is_unit, [cell.strip() for cell in row if cell.strip()]) or "TS" in row


def is_message_row(row: Row) -> bool:
    """Return whether `row` is a single cell that starts with a word, such as a logger's message or a title."""
    cells = [text for cell in row if (text := cell.strip())]
    return len(cells) == 1 and not cells[0][0].isdigit() and _is_word(cells[0])


def parse_title_zone(row: Row) -> str | None:
    """Return the zone in a Worldsensing title row such as "Timezone,Australia/Perth", or None."""
    match = re.fullmatch(r"time ?zone:? +(.+)", " ".join(row).strip(), re.IGNORECASE)
    return match[1] if match else None


def parse_heading_zone(heading: str) -> str | None:
    """Return the zone in a heading such as "Time (UTC)" or "Time, GMT+01:00", or None."""
    match = re.search(r"(?<![A-Z])(?:UTC|GMT)(?![A-Z])(?: ?[+-] ?[\d:]+)?", heading.upper())
    return match[0] if match else None
