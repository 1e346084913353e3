"""Infer the use of each column from its heading and its first non-blank cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import filterfalse, groupby, islice, pairwise

from msgspec.structs import replace

from edge_runtime.history import vocabulary
from edge_runtime.history.table.numbers import is_blank, is_majority, parse_number
from edge_runtime.history.table.timestamps import is_date, parse_timestamp
from edge_runtime.site.history import TIME_USES, Column, Conventions, DateOrder, Use
from edge_runtime.times import NEVER

MAX_NOTE_GAPS = 3  # blank rows within a list of notes
MIN_SURVEY_DEPTHS = 3
_CODE = re.compile(r"\s*-?\d{1,3}(?:[.,]0)?\s*")  # pandas writes 10 as 10.0 in a column with a gap


def infer_columns(
    names: list[str],
    units: list[str],
    cells: list[tuple[str, ...]],
    time_column: int,
    conventions: Conventions,
) -> tuple[Column, ...]:
    """Return a `Column` for each heading in `names`. `cells` holds the cells by column.

    Any column that may contain text gets the provisional use "name", which `infer.names` resolves.
    """
    headings = [vocabulary.normalize_text(name) for name in names]
    sample_cells = [list(islice(filterfalse(is_blank, column), 30)) for column in cells]
    date_columns = [
        column_index for column_index, column in enumerate(sample_cells) if is_majority(is_date, column)
    ]
    later_time_columns = [
        column_index
        for column_index in date_columns
        if column_index > time_column
        and vocabulary.is_time_heading(names[column_index])
        and not conventions.time_column
    ]
    # "From" and "To" columns belong to one series. A new column group starts only after a numeric column.
    group_starts = [time_column] + [
        start
        for previous_start, start in pairwise([time_column, *later_time_columns])
        if any(is_majority(parse_number, column) for column in sample_cells[previous_start + 1 : start])
        and any(is_majority(parse_number, column) for column in sample_cells[start + 1 :])
    ]
    uses: dict[int, Use] = dict.fromkeys(date_columns, "skip")
    for start, left, right in zip(
        group_starts, [0, *group_starts[1:]], [*group_starts[1:], len(names)], strict=True
    ):
        uses |= _infer_time_uses(start, range(left, right), headings, sample_cells)
    uses |= dict.fromkeys(_find_side_notes(names, cells, sample_cells, time_column), "skip")
    has_values = any(map(vocabulary.is_generic_value_heading, names))
    columns = []
    for column_index, name in enumerate(names):
        use, only = uses.get(column_index, "value"), None
        if headings[column_index] in ("array", "array id") and sample_cells[column_index]:
            # Other arrays have other columns.
            use, only = "skip", Counter(sample_cells[column_index]).most_common(1)[0][0].strip()
        elif use == "value" and vocabulary.contains_name(name, conventions.skip_columns):
            use = "skip"
        elif (
            use == "value"
            and vocabulary.is_quality_heading(name, names[column_index - 1] if column_index else "")
            and not vocabulary.contains_name(name, conventions.name_columns)
            and all(_CODE.fullmatch(cell) or not parse_number(cell) for cell in sample_cells[column_index])
        ):
            use = "state"
        elif use == "value" and not name and column_index < time_column:
            # pandas and R write row numbers or row names here.
            use = "name" if _is_text_candidate(name, sample_cells[column_index], has_values) else "skip"
        elif use == "value" and (
            vocabulary.contains_name(name, conventions.name_columns)
            or _is_text_candidate(name, sample_cells[column_index], has_values)
        ):
            use = "name"
        unit = units[column_index] if use in ("value", "name") and units[column_index] else None
        columns.append(Column(heading=name, use=use, unit=unit, only=only))
    return tuple(
        replace(column, use="name") if _is_survey_depth(columns, cells, column_index) else column
        for column_index, column in enumerate(columns)
    )


def _is_survey_depth(columns: list[Column], cells: list[tuple[str, ...]], column_index: int) -> bool:
    """Return whether the column has the depths of a survey: the rows of one time and sensor step through them.

    The depth to water is a reading instead, which one sensor has only once for each time.
    """
    if columns[column_index].use != "value" or not vocabulary.is_depth_heading(columns[column_index].heading):
        return False
    key_cells = [cells[index] for index, column in enumerate(columns) if column.use in ("name", *TIME_USES)]
    depths_by_key = defaultdict(list)
    for cell, *key in zip(cells[column_index], *key_cells, strict=True):
        if number := parse_number(cell):
            depths_by_key[tuple(key)].append(number.get_value(number.decimal_mark or ".") or 0)
    surveys = [
        depths
        for depths in depths_by_key.values()
        if len(depths) >= MIN_SURVEY_DEPTHS and sorted(set(depths)) in (depths, depths[::-1])
    ]
    has_values = sum(column.use == "value" for column in columns) > 1
    return has_values and sum(map(len, surveys)) > sum(map(len, depths_by_key.values())) / 2


def _find_side_notes(
    names: list[str], cells: list[tuple[str, ...]], sample_cells: list[list[str]], time_column: int
) -> Iterator[int]:
    """Yield the columns of notes beside the table, from which an empty column separates them.

    They are either text with no heading, or a list of keys and values that ends above the table's last row.
    """
    is_beside = False
    for is_empty, group in groupby(
        range(time_column, len(names)), lambda index: not (names[index] or sample_cells[index])
    ):
        block = list(group)
        if is_beside and not is_empty:
            keys = sample_cells[block[0]]
            is_text = bool(keys) and not any(parse_number(key) or is_date(key) for key in keys)
            is_key_list = (
                is_text
                and len(set(keys)) == len(keys) < len(sample_cells[time_column])
                and not any(any(cells[index][len(keys) + MAX_NOTE_GAPS :]) for index in block)
                and len(block) > 1
            )
            if is_key_list or (is_text and not any(names[index] for index in block)):
                yield from block
        is_beside = is_beside or is_empty


def infer_date_order(cells: list[tuple[str, ...]], time_column: int) -> DateOrder | None:
    """Return the order that the other columns' dates show, if all the dates of `time_column` allow either order."""

    def find_orders(column: tuple[str, ...]) -> set[DateOrder]:
        timestamps = (parse_timestamp(cell) for cell in column if len(cell) > 7 and is_date(cell))
        return {
            "day-first" if timestamp.month_first == NEVER else "month-first"
            for timestamp in timestamps
            if timestamp and (timestamp.day_first == NEVER) != (timestamp.month_first == NEVER)
        }

    if find_orders(cells[time_column]):
        return None
    orders = set().union(*(find_orders(column) for column in cells if any(map(is_date, column[:3]))))
    return orders.pop() if len(orders) == 1 else None


def _is_text_candidate(name: str, cells: list[str], has_values: bool) -> bool:
    """Return whether the column may hold text.

    Integers count as sensor ids if the heading says so or `has_values` is set.
    """
    heading = vocabulary.normalize_text(name)
    if not is_majority(parse_number, cells):
        return bool(cells or vocabulary.classify_annotation_heading(name))
    is_sensor = any(
        pattern.search(heading) for pattern in (vocabulary.SENSOR, vocabulary.LOCATION, vocabulary.QUANTITY)
    )
    if not is_majority(vocabulary.INTEGER_ID.fullmatch, cells):
        return False
    if heading == "id":
        return len(set(cells)) < (len(cells) if has_values else len(cells) / 2)
    is_number = re.search(r"\b(?:id|no|nr|number|code)$|^filter", heading)
    return is_sensor and bool(has_values or is_number)


def _infer_time_uses(
    time_column: int, column_range: range, headings: list[str], sample_cells: list[list[str]]
) -> dict[int, Use]:
    calendar_columns: dict[Use, int] = {
        use: column_index
        for use, pattern in vocabulary.CALENDAR.items()
        for column_index in reversed(column_range)
        if pattern.search(headings[column_index])
    }
    if calendar_columns.get("year") == time_column and (
        "day-of-year" in calendar_columns or calendar_columns.keys() >= {"month", "day"}
    ):
        unused = ["day-of-year"] if calendar_columns.keys() >= {"month", "day"} else ["month", "day"]
        unused += (
            ["minute", "second"]
            if "clock" not in calendar_columns
            else ["second"] * ("minute" not in calendar_columns)
        )
        return {column_index: use for use, column_index in calendar_columns.items() if use not in unused}
    uses: dict[int, Use] = {time_column: "time"}
    if not any(
        (timestamp := parse_timestamp(cell)) and timestamp.time_of_day > 0
        for cell in sample_cells[time_column]
    ):
        for column_index in sorted(
            set(column_range) - {time_column}, key=lambda column_index: abs(column_index - time_column - 0.5)
        ):
            if is_majority(_is_clock, sample_cells[column_index]) or (
                column_index == calendar_columns.get("clock")
                and is_majority(_is_hour, sample_cells[column_index])
            ):
                uses[column_index] = "clock"
                break
    times = sample_cells[list(uses)[-1]]
    offsets = [
        column_index
        for column_index in column_range
        if column_index not in uses and _is_offset_column(sample_cells[column_index], times)
    ]
    return uses | dict.fromkeys(offsets[:1], "offset")


def _is_offset_column(cells: list[str], times: list[str]) -> bool:
    """Return whether `cells` are UTC offsets or AM/PM suffixes.

    An offset needs its colon, since -5 may be a temperature.
    """
    if not times or any(parse_number(cell) or parse_timestamp(cell) for cell in cells[:3]):
        return False
    return is_majority(lambda cell: _has_time_of_day(f"{times[0]} {cell}"), cells)


def _is_clock(cell: str) -> bool:
    return _has_time_of_day(cell) and not is_date(cell)


def _has_time_of_day(cell: str) -> bool:
    return (timestamp := parse_timestamp(cell)) is not None and timestamp.time_of_day >= 0


def _is_hour(cell: str) -> bool:
    return bool(re.fullmatch(r"(?:[01]?\d|2[0-4])(?:[.h]?[0-5]\d|h)?|0[.,]\d+", cell.strip()))
