"""Convert a table's time columns to wall-clock times, resolving the day and month order for the whole column."""

import math
import re
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import format_setting_hint, quote_cell
from edge_runtime.history.table.cells import TextCells
from edge_runtime.history.table.numbers import is_majority
from edge_runtime.history.table.rows import TableRows
from edge_runtime.history.table.timestamps import (
    DATE_ORDERS,
    FIRST_YEAR,
    LAST_YEAR,
    ParsedTimestamp,
    is_date,
    parse_timestamp,
)
from edge_runtime.readings import Mask, Times
from edge_runtime.site.history import DateOrder
from edge_runtime.times import DAY, HOUR, NEVER, SECOND, YEAR

_UNIX_EPOCH_SERIAL_DATE = 25_569
_EMPTY_TIMESTAMP = ParsedTimestamp()
_DOTTED_CLOCK = re.compile(r"\d\d?(?:[.h][0-5]\d|h)")  # 8.30 or 8h; 0.30 may be a day fraction
_TIME_OF_DAY_INDEX, _OFFSET_INDEX, _DOTTED_INDEX = (
    ParsedTimestamp._fields.index(name) for name in ("time_of_day", "offset", "dotted")
)


class WallTimes(NamedTuple):
    """Each row's wall-clock time and UTC offset in milliseconds. `NEVER` marks an invalid time or a missing offset."""

    times: Times
    offsets: Times
    order: DateOrder | None  # None if the dates can be read in only one way


def parse_wall_times(rows: TableRows, group: range, order: DateOrder | None) -> WallTimes:
    """Parse the time columns in `group`. `order` is the configured date order, or None to infer it.

    Raises HistoryError if the date order is ambiguous or inconsistent.
    """
    cells = {
        rows.description.columns[column_index].use: rows.texts[column_index]
        for column_index in group
        if column_index in rows.texts
    }
    if "time" in cells:
        dates = cells["time"]
    elif "day-of-year" in cells:
        dates = _join_columns(_format_ordinal_date, cells["year"], cells["day-of-year"])
    else:
        dates = _join_columns("{:0>2}-{:0>2}-{:0>2}".format, cells["year"], cells["month"], cells["day"])
    clock = cells.get("clock")
    if clock and "minute" in cells:
        parts = [cells[use] for use in ("clock", "minute", "second") if use in cells]
        clock = _join_columns(lambda *row: ":".join(part.zfill(2) for part in row), *parts)
    if "offset" in cells:
        joined = _join_columns("{} {}".format, clock or dates, cells["offset"])
        dates, clock = (dates, joined) if clock else (joined, None)
    timestamps = _parse_epoch_timestamps(dates.texts)
    if timestamps is None:
        timestamps = _parse_text_timestamps(dates.texts)
    order_index = _resolve_date_order(timestamps, dates, order, rows)
    days = timestamps[:, order_index]
    order = DATE_ORDERS[order_index] if (timestamps[:, :3] != days[:, None]).any() else None
    clocks, offsets = np.maximum(timestamps[:, _TIME_OF_DAY_INDEX], 0), timestamps[:, _OFFSET_INDEX]
    if not clock:
        times = np.where(days == NEVER, NEVER, days + clocks)
        return WallTimes(times[dates.codes], offsets[dates.codes], order)
    texts = [text.strip() for text in clock.texts]
    if all(map(_DOTTED_CLOCK.fullmatch, filter(None, texts))) and not all(
        text[:2] in ("", "0.") for text in texts
    ):
        texts = [text.replace(".", ":").replace("h", ":00" if text[-1:] == "h" else ":") for text in texts]
    as_hhmm = is_majority(lambda text: len(text) > 2 and text.isdigit(), texts)
    parsed_clocks = np.array([_parse_clock_cell(text, as_hhmm) for text in texts], np.int64)
    days, (clocks, offsets) = days[dates.codes], parsed_clocks[clock.codes].T
    return WallTimes(np.where((days == NEVER) | (clocks == NEVER), NEVER, days + clocks), offsets, order)


def _join_columns(join: Callable[..., str], *parts: TextCells) -> TextCells:
    """Combine several text columns row by row with `join`."""
    columns = [np.array([text.strip() for text in part.texts], object)[part.codes] for part in parts]
    joined = TextCells()
    joined.append_cells(list(map(join, *columns, strict=True)))
    return joined


@lru_cache(maxsize=1024)
def _format_ordinal_date(year: str, day: str) -> str:
    try:
        year_start = date(int(year), 1, 1)
        parsed_date = year_start + timedelta(int(day) - 1)
    except ValueError, OverflowError:
        return ""
    return str(parsed_date) if parsed_date.year == year_start.year else ""


def _parse_clock_cell(text: str, as_hhmm: bool) -> tuple[int, int]:
    """Return (time of day, offset) for a cell of a clock column: 14:30, 1430, a whole hour, or a day fraction."""
    if as_hhmm and text.isdigit():
        digits = text.zfill(4)
        text = ":".join(digits[index : index + 2] for index in range(0, len(digits), 2))
    if timestamp := parse_timestamp(text):
        return max(timestamp.time_of_day, 0), timestamp.offset
    number = _parse_decimal(text)
    if number is None or not (0 <= number < 1 or number in range(25)):
        return NEVER, NEVER
    return round(number * (DAY if number < 1 else HOUR) / SECOND) * SECOND, NEVER


def _parse_text_timestamps(texts: list[str]) -> Times:
    """Return an array of shape (text, `ParsedTimestamp` field). Each distinct date and time of day is parsed once."""
    days, clocks = TextCells(), TextCells()
    split_indices = [colon - 2 if (colon := text.find(":")) > 2 else len(text) for text in texts]
    days.append_cells([text[:split_index] for text, split_index in zip(texts, split_indices, strict=True)])
    clocks.append_cells([text[split_index:] for text, split_index in zip(texts, split_indices, strict=True)])
    timestamps, are_days = _parse_cells(days)
    clock_fields, are_clocks = _parse_cells(clocks)
    needs_full_parse = (
        ~are_days
        | ~are_clocks
        | (timestamps[:, _TIME_OF_DAY_INDEX] != NEVER)
        | (clock_fields[:, :3].max(axis=1) != NEVER)
    )
    timestamps[:, [_TIME_OF_DAY_INDEX, _OFFSET_INDEX]] = clock_fields[:, [_TIME_OF_DAY_INDEX, _OFFSET_INDEX]]
    for index in np.flatnonzero(needs_full_parse):
        timestamps[index] = parse_timestamp(texts[index]) or _convert_serial_date(
            _parse_decimal(texts[index])
        )
    return timestamps


def _parse_cells(cells: TextCells) -> tuple[Times, Mask]:
    timestamps = [parse_timestamp(text) for text in cells.texts]
    table = np.array([timestamp or _EMPTY_TIMESTAMP for timestamp in timestamps], np.int64).reshape(
        -1, len(_EMPTY_TIMESTAMP)
    )
    return table[cells.codes], np.array([timestamp is not None for timestamp in timestamps], bool)[
        cells.codes
    ]


def _parse_decimal(text: str) -> Decimal | None:
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return None
    return number if number.is_finite() and abs(number.adjusted()) < 20 else None


def _convert_serial_date(days: Decimal | None) -> ParsedTimestamp:
    """Convert a spreadsheet serial date, rounded to the second because it is no more precise than that."""
    if days is None or not 10_000 <= days < 80_000:
        return _EMPTY_TIMESTAMP
    day, clock = divmod(round((days - _UNIX_EPOCH_SERIAL_DATE) * DAY / SECOND) * SECOND, DAY)
    return ParsedTimestamp(day * DAY, day * DAY, day * DAY, clock)


def _parse_epoch_timestamps(texts: list[str]) -> Times | None:
    """Parse `texts` as Unix epoch times, or return None if most are not. The median magnitude determines the unit."""
    sample = texts[:: 1 + len(texts) // 200]
    magnitudes = sorted(abs(number) for text in sample if (number := _parse_decimal(text)) is not None)
    if len(magnitudes) <= len(sample) / 2 or magnitudes[len(magnitudes) // 2] < 10**6:
        return None
    if sum(map(is_date, sample)) >= 0.9 * len(magnitudes):  # 202401311200 is a compact date
        return None
    unit_exponent = max(0, math.floor((math.log10(magnitudes[len(magnitudes) // 2]) - 8) / 3))
    scale = Decimal(SECOND) / 1000**unit_exponent
    timestamps = np.full((len(texts), len(_EMPTY_TIMESTAMP)), NEVER)
    low, high = ((year - 1970) * YEAR for year in (FIRST_YEAR, LAST_YEAR))
    millis = (
        NEVER if (number := _parse_decimal(text)) is None else math.floor(number * scale) for text in texts
    )
    timestamps[:, :3] = np.array([time if low < time < high else NEVER for time in millis])[:, None]
    timestamps[:, _OFFSET_INDEX] = 0
    return timestamps


def _resolve_date_order(
    timestamps: Times, dates: TextCells, configured_order: DateOrder | None, rows: TableRows
) -> int:
    """Return the index in `DATE_ORDERS` of the dates' order.

    Raises HistoryError if it is ambiguous or inconsistent.
    """
    days = timestamps[:, :3]
    valid = days != NEVER

    def format_example(mask: Mask) -> str:
        text_index = int(np.argmax(mask))
        return (
            f"{rows.format_location(int(np.argmax(dates.codes == text_index)))}: "
            f"{quote_cell(dates.texts[text_index])}"
        )

    def sum_date_steps(order: int) -> int:
        return int(np.abs(np.diff(days[valid[:, order], order])).sum())

    counts = valid.sum(axis=0)
    order = DATE_ORDERS.index(configured_order) if configured_order else int(counts[1] > counts[0])
    # A few mistyped dates only cause their lines to be skipped. More of them indicate a second date order.
    for other in {0, 1} - {order}:
        contradicting = valid[:, other] & ~valid[:, order]
        supporting_count = int((valid[:, order] & ~valid[:, other]).sum())
        if len(set(days[contradicting, other].tolist())) > max(
            int(bool(configured_order)), min(supporting_count // 4, 3)
        ):
            source = "the site file says" if configured_order else "other dates in this file are"
            raise HistoryError(
                f"{format_example(contradicting)} is {DATE_ORDERS[other]}, but {source} {DATE_ORDERS[order]}. "
                "Write all of a file's dates in one order. If files differ, give each its own `dates` under "
                "[[history.tables]] or [[history.files]] in the site file."
            )
    if configured_order:
        return order
    alternatives = []
    if counts[0] == counts[1] and not timestamps[valid[:, 0], _DOTTED_INDEX].all():
        alternatives.append(1)
    if counts[2] > counts[order] or (
        counts[2] == counts[order] and sum_date_steps(2) < sum_date_steps(order)
    ):
        alternatives.append(2)  # 24/01/31 is read day-first unless that scatters the rows
    for alternative in alternatives:
        if (differ := valid[:, alternative] & (days[:, alternative] != days[:, order])).any():
            raise HistoryError(
                f"{format_example(differ)} may be {DATE_ORDERS[order]} or {DATE_ORDERS[alternative]}, and "
                "no other date in the "
                f"file settles it. {format_setting_hint('dates', DATE_ORDERS[order], DATE_ORDERS[alternative])}"
            )
    return order
