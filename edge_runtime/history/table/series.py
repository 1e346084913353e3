"""Convert a table's cells into series of readings, named according to its description."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.history import vocabulary
from edge_runtime.history.diagnostics import LineOutcome, format_setting_hint, quote_cell
from edge_runtime.history.table import timeline
from edge_runtime.history.table.clock import TimeSpan
from edge_runtime.history.table.entries import Entry, find_split_rows, iter_entries
from edge_runtime.history.table.numbers import is_blank
from edge_runtime.history.table.quality import drop_missing_readings
from edge_runtime.history.table.rows import TableRows
from edge_runtime.history.table.times import WallTimes
from edge_runtime.readings import Indices, Mask, Remark, Series, Times, Values
from edge_runtime.site.file import MAX_CHANNELS
from edge_runtime.site.history import TIME_USES, Conventions, Description
from edge_runtime.times import NEVER

MAX_KEYS = 4 * MAX_CHANNELS
MAX_COMPARED_BLOCKS = 10  # per header; each costs a pass over the column


class SeriesKey(NamedTuple):
    """Identifies one series among the rows of a long-format table."""

    name: str  # sensor and quantity; empty in a table with one column per channel
    unit: str


@dataclass
class ExtractedSeries:
    """One series from a table. Its `warning` and `error` are reported only if a channel uses it."""

    name: str
    sensor: str  # from the `name` columns
    column: int
    heading: str
    unit: str
    series: Series
    conflict_times: Times  # times with a different value later in the table
    remarks: Iterator[Remark]  # lazy, and with an empty channel name
    warning: str
    error: str
    entries: list[Entry]  # empty unless the warning log is itemized
    aliases: tuple[str, ...] = ()  # alternative names, for a site file without a description


@dataclass
class Table:
    """One table of a history file: its description and the series extracted from it."""

    path: Path
    source: str  # the file and sheet, for messages
    description: Description
    conventions: Conventions
    declared_zone: ZoneInfo | None
    is_inferred: bool
    default_name: str = ""  # derived from the file name or sheet title
    has_local_times: bool = False
    # By heading, each column that may identify sensors: sample cells, and whether the values jump with it.
    suspect_columns: dict[str, tuple[str, bool]] = field(default_factory=dict)
    extracted_series: list[ExtractedSeries] = field(default_factory=list)
    time_spans: list[TimeSpan] = field(default_factory=list)
    line_counts: Counter[LineOutcome] = field(default_factory=Counter)  # accounts for every line of the table
    has_annotations: bool = False  # whether a row with a time may have a state or a remark


def add_series(
    table: Table, rows: TableRows, group: range, wall_times: WallTimes, zone: ZoneInfo
) -> tuple[Mask, Mask]:
    """Append the series of the columns in `group` to `table`, and remove their numeric cells from `rows`.

    Return which rows have a valid time and sensor, and which have a number.
    """
    drop_missing_readings(rows, group)
    description = rows.description
    value_columns, name_columns = (description.find_columns(use, within=group) for use in ("value", "name"))
    values = [rows.numbers[column_index].values for column_index in value_columns]
    timeline.report_untimed_rows(
        rows, description.find_columns(*TIME_USES, within=group), wall_times.times, values
    )
    configured_headings = [vocabulary.fold_name(name) for name in table.conventions.name_columns or ()]
    name_columns.sort(
        key=lambda column_index: _rank_name_column(
            description.columns[column_index].heading, configured_headings
        )
    )
    keys, codes = compute_row_keys(rows, name_columns, description.find_columns("unit", within=group)[:1])
    row_timeline = timeline.build_timeline(wall_times, codes)
    is_identified, has_number = np.zeros((2, len(codes)), bool)
    if not len(row_timeline.rows):
        return is_identified, has_number
    for column_index in value_columns:
        has_number |= ~np.isnan(rows.numbers[column_index].values)
    row_timeline = timeline.convert_to_utc(
        rows, row_timeline, wall_times, zone, table.conventions.summer_time, values
    )
    row_timeline = timeline.drop_clock_jumps(rows, row_timeline)
    table.has_local_times |= table.declared_zone is None and bool(
        (wall_times.offsets[row_timeline.rows] == NEVER).any()
    )
    table.time_spans += timeline.split_time_spans(rows, row_timeline)
    del values  # so that each column's cells are freed as soon as its series are made
    partitions = []
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(row_timeline.keys)) + 1, len(row_timeline.keys)]):
        order = start + np.argsort(row_timeline.times[start:stop], kind="stable")
        if (key := keys[row_timeline.keys[start]]).name or not name_columns:
            is_identified[row_timeline.rows[order]] = True
            partitions.append((key, row_timeline.rows[order], row_timeline.times[order]))
        elif len(order) > max(5, len(row_timeline.rows) / 2):
            raise HistoryError(
                f"{rows.format_location(int(row_timeline.rows[order].min()))}: no sensor is named, here "
                "or in most other rows. "
                "Write the sensor's name in each of its rows."
            )
        else:
            location = rows.format_location(int(row_timeline.rows[order].min()))
            rows.warning_log.add_warning(
                "lines left out", f"{location} and any like it are left out: no sensor is named"
            )
    annotation_columns = description.find_columns("reader", "remark", "state", within=group)
    split_rows = find_split_rows(rows, group) if rows.warning_log.is_itemized else {}
    if rows.warning_log.is_itemized and not name_columns and len(value_columns) > 1:
        _report_unassigned_remarks(rows, group, is_identified & ~has_number)
    for column_index in value_columns:
        cells = rows.numbers[column_index]  # rows without a time are already reported
        cells.texts = {row: text for row, text in cells.texts.items() if wall_times.times[row] != NEVER}
        table.has_annotations |= any(map(vocabulary.parse_state, set(cells.texts.values())))
        table.extracted_series += _extract_column_series(
            rows, column_index, partitions, annotation_columns, len(value_columns) == 1, split_rows
        )
    table.has_annotations |= any(
        not is_blank(text) for column_index in annotation_columns for text in rows.texts[column_index].texts
    )
    return is_identified, has_number


def _report_unassigned_remarks(rows: TableRows, group: range, is_without_number: Mask) -> None:
    """Warn about each remark in a row that has a column for each of several channels, all of them empty."""
    value_cells = [rows.numbers[index] for index in rows.description.find_columns("value", within=group)]
    for column_index in rows.description.find_columns("remark", within=group):
        texts, codes = rows.texts[column_index].texts, rows.texts[column_index].codes
        for row in np.flatnonzero(is_without_number).tolist():
            if not is_blank(text := texts[codes[row]]) and not any(
                row in cells.texts for cells in value_cells
            ):
                rows.warning_log.add_warning(
                    "lines left out",
                    f"{rows.format_location(row)} is left out: the remark {quote_cell(text)} names no channel. "
                    "Write it in the channel's own cell",
                )


def _rank_name_column(heading: str, configured_headings: list[str]) -> int:
    """Return a name column's sort key: its position in `configured_headings`, or else sensor first and quantity
    last.
    """
    if vocabulary.fold_name(heading) in configured_headings:
        return configured_headings.index(vocabulary.fold_name(heading))
    return bool(vocabulary.QUANTITY.search(vocabulary.normalize_text(heading))) - bool(
        vocabulary.SENSOR.search(vocabulary.normalize_text(heading))
    )


def _extract_column_series(
    rows: TableRows,
    column_index: int,
    partitions: list[tuple[SeriesKey, Indices, Times]],
    annotation_columns: list[int],
    has_one_value_column: bool,
    split_rows: dict[int, str],
) -> Iterator[ExtractedSeries]:
    column, cells = rows.description.columns[column_index], rows.numbers.pop(column_index)
    state_by_text = {text: vocabulary.parse_state(text) for text in set(cells.texts.values())}
    states = {row: text for row, text in cells.texts.items() if state_by_text[text]}
    warning = error = ""
    if unparsed_rows := [row for row in cells.texts if row not in states]:
        suffix = f", with {len(unparsed_rows) - 1:,} more such cells" if len(unparsed_rows) > 1 else ""
        cell = f"{quote_cell(cells.texts[unparsed_rows[0]])} in column {column.heading!r}"
        warning = f"{rows.format_location(unparsed_rows[0])}: {cell} is not a number, and is left out{suffix}"
    if cells.ambiguous:
        row = min(cells.ambiguous)
        error = (
            f"{rows.format_location(row)}: the mark in {quote_cell(cells.ambiguous[row])} in column "
            f"{column.heading!r} may be "
            f"a decimal mark or a thousands mark. {format_setting_hint('decimal', '.', ',')}"
        )
    for key, order, times in partitions:
        is_in_order = len(order) == len(rows.line_numbers) and (order[:-1] < order[1:]).all()  # avoids a copy
        values = cells.values if is_in_order else cells.values[order]
        series, conflicts = deduplicate_readings(times, values)
        if not key.name and (block_start := _find_conflicting_block(rows.block_starts, order, times, values)):
            error = (
                f"{rows.format_location(block_start)}: the header has come again, or a title, and below "
                f"it {column.heading!r} "
                "has other readings for the same period. If they are another sensor's, give each sensor its "
                "own column, sheet or file."
            )
        name = vocabulary.sanitize_name(
            f"{key.name} {column.heading if column.channel is None else column.channel}"
        )
        unit = (
            key.unit
            if key.unit and (has_one_value_column or vocabulary.is_generic_value_heading(column.heading))
            else rows.get_unit(column_index)
        )
        is_single_sensor_row = has_one_value_column or bool(key.name)
        annotate_rows = partial(
            _annotate_rows, rows, annotation_columns, is_single_sensor_row, states, order, times
        )
        remarks = _select_remarks(annotate_rows(), values) if annotation_columns or states else iter(())
        entries = (
            list(iter_entries(cells, order, annotate_rows(), is_single_sensor_row, split_rows))
            if rows.warning_log.is_itemized
            else []
        )
        yield ExtractedSeries(
            name,
            key.name,
            column_index,
            column.heading,
            unit,
            series,
            conflicts,
            remarks,
            warning,
            error,
            entries,
        )


def _select_remarks(annotations: Iterator[Remark], values: Values) -> Iterator[Remark]:
    """Yield the `annotations` that have a state, or that have a reader or a text and a number in `values`."""
    for remark, value in zip(annotations, values, strict=True):
        if remark.state or ((remark.by or remark.text) and not np.isnan(value)):
            yield remark


def _annotate_rows(
    rows: TableRows,
    annotation_columns: list[int],
    is_single_sensor_row: bool,
    states: dict[int, str],
    order: Indices,
    times: Times,
) -> Iterator[Remark]:
    """Yield the reader, remark and state of each row in `order`.

    A row-level state applies only if `is_single_sensor_row` is set.
    """
    columns = [
        (
            rows.description.columns[column_index].use,
            rows.texts[column_index].texts,
            rows.texts[column_index].codes,
        )
        for column_index in annotation_columns
    ]
    for index in range(len(order)):
        row, annotations = int(order[index]), {"reader": "", "remark": "", "state": ""}
        state = vocabulary.parse_state(states[row]) if row in states else ""
        for use, texts, codes in columns:
            if not is_blank(text := texts[codes[row]]):
                annotations[use] = f"{annotations[use]}; {' '.join(text.split())}".removeprefix("; ")
                state = state or (
                    vocabulary.parse_state(text) if is_single_sensor_row and use != "reader" else ""
                )
        yield Remark("", int(times[index]), annotations["reader"], annotations["remark"], state)


def _find_conflicting_block(
    block_starts: list[int], order: Indices, times: Times, values: Values
) -> int | None:
    """Return the first row of a block that has different readings for the previous block's period, or None."""
    starts = sorted(set(block_starts))[:MAX_COMPARED_BLOCKS]
    bounds = [0, *starts, 2**62] if starts else []
    blocks = ((order >= start) & (order < stop) for start, stop in pairwise(bounds))
    series = [deduplicate_readings(times[block], values[block])[0] for block in blocks]
    return next(
        (row for row, pair in zip(starts, pairwise(series), strict=True) if has_conflicting_overlap(*pair)),
        None,
    )


def deduplicate_readings(times: Times, values: Values) -> tuple[Series, Times]:
    """Drop NaNs and keep the first value for each of the sorted `times`.

    Returns the series, and the times of the dropped values that differ from the first.
    """
    if not (has_value := ~np.isnan(values)).all():
        times, values = times[has_value], values[has_value]
    is_repeat = times[1:] == times[:-1]
    if not is_repeat.any():
        return Series(times, values), times[:0]
    is_first = np.concatenate([[True], ~is_repeat])
    return Series(times[is_first], values[is_first]), times[
        values != values[is_first][np.cumsum(is_first) - 1]
    ]


def has_conflicting_overlap(first: Series, second: Series) -> bool:
    """Return whether both series cover a common period in which most readings of `second` are not copies from
    `first`.
    """
    if not len(first) or len(second := second.slice_period(first.times[0], first.times[-1])) < 3:
        return False
    aligned = first[first.find_latest_indices(second.times)]
    return bool(np.mean((aligned.times == second.times) & (aligned.values == second.values)) < 0.5)


def compute_row_keys(
    rows: TableRows, name_columns: list[int], unit_columns: list[int]
) -> tuple[list[SeriesKey], Indices]:
    """Return the distinct keys in `name_columns` and `unit_columns`, and each row's index into those keys.

    Raises HistoryError above `MAX_KEYS` combinations.
    """
    combinations: list[tuple[str, ...]] = [()]
    codes = np.zeros(len(rows.line_numbers), np.int64)
    for column_index in name_columns + unit_columns:
        texts = [
            "" if is_blank(text) else vocabulary.sanitize_name(text)
            for text in rows.texts[column_index].texts
        ]
        pairs = codes * len(texts) + rows.texts[column_index].codes
        present = np.unique(pairs)
        if len(present) > MAX_KEYS:
            heading = rows.description.columns[column_index].heading
            raise HistoryError(f"{rows.sheet}: column {heading!r} names more than {MAX_KEYS:,} channels")
        codes = np.searchsorted(present, pairs)
        combinations = [
            (*combinations[pair // len(texts)], texts[pair % len(texts)]) for pair in present.tolist()
        ]
    # Merge sensor names that are equal after normalization.
    index_by_key: dict[tuple[str, str], int] = {}
    keys: list[SeriesKey] = []
    indexes = []
    for parts in combinations:
        key = SeriesKey(
            _build_series_name(parts[: len(name_columns)]),
            vocabulary.normalize_unit("".join(parts[len(name_columns) :])),
        )
        indexes.append(index_by_key.setdefault((vocabulary.fold_name(key.name), key.unit), len(keys)))
        if indexes[-1] == len(keys):
            keys.append(key)
    return keys, np.array(indexes)[codes]


def _build_series_name(parts: tuple[str, ...]) -> str:
    """Join the sensor name and the quantity, removing from the quantity the characters that MQTT topics reserve."""
    if not parts or not parts[0]:
        return ""
    quantity = re.sub(r"\([+-]\)|[+#]", "", " ".join(parts[1:])).replace("/", "-")
    return vocabulary.sanitize_name(" ".join([parts[0], *quantity.split()]))
