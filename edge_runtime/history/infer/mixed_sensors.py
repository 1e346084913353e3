"""Detect a column that may identify sensors but is not used as a name, which would mix their readings in one
series.
"""

from collections.abc import Collection

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.history import vocabulary
from edge_runtime.history.diagnostics import format_name_list, format_setting_hint, quote_cell
from edge_runtime.history.table.numbers import is_blank
from edge_runtime.history.table.rows import TableRows
from edge_runtime.history.table.series import Table, compute_row_keys
from edge_runtime.readings import Indices, Times, Values

# Values jump with a column if their steps are this many times larger where its label changes than between rows with
# the same label. For a column of observer names, the ratio is about 1 or less.
JUMP_RATIO = 3
MIN_LABEL_CHANGE_FRACTION = 0.8  # of rows, for sensors that are read in rotation
MAX_VALUE_COLUMNS = 5  # a wider table has a column per sensor, not numeric sensor ids


def reject_mixed_sensors(tables: list[Table], channels: Collection[str], only_if_jumping: bool) -> None:
    """Raise HistoryError for the first suspect column, except one that is among `channels` and so holds readings.

    With `only_if_jumping`, a column is rejected only if the values jump when its label changes.
    """
    for table in tables:
        for heading, (cells, is_jumping) in table.suspect_columns.items():
            if (is_jumping or not only_if_jumping) and not vocabulary.contains_name(heading, channels):
                raise HistoryError(
                    f"{table.source}: column {heading!r} ({cells}) may name sensors, whose readings must not "
                    f"be mixed. {format_setting_hint('name_columns', [heading])} If it names no sensors, put it in "
                    "skip_columns (--skip-columns) instead."
                )


def detect_mixed_sensors(
    table: Table,
    rows: TableRows,
    column_index: int,
    value_columns: list[int],
    name_columns: list[int],
    wall_times: Times,
) -> None:
    """Add the column to `table.suspect_columns` if it may identify sensors, with whether the values jump with it."""
    heading = rows.description.columns[column_index].heading
    is_label = (
        column_index not in rows.numbers
        and not vocabulary.classify_annotation_heading(heading)
        and not vocabulary.is_metadata_heading(heading)
    )
    if column_index in rows.numbers:
        if name_columns or len(value_columns) > MAX_VALUE_COLUMNS:
            return
        numbers, labels = np.unique(rows.numbers[column_index].values, return_inverse=True)
        cells, is_filled = (f"{number:g}" for number in numbers[:9]), True
    else:
        texts, codes = rows.texts[column_index].texts, rows.texts[column_index].codes
        filled = np.array([not is_blank(text) for text in texts])[codes]
        cells = (quote_cell(text) for text in texts if not is_blank(text))
        is_filled = bool(
            filled.mean() > 0.5 or vocabulary.LOCATION.search(vocabulary.normalize_text(heading))
        )
        if not is_filled and not filled[0]:  # sparse remarks
            return
        # Forward-fill, since a name may appear only in the first row of its block.
        labels = codes[np.maximum.accumulate(np.arange(len(codes)) * filled)].astype(np.int64)
    keys = compute_row_keys(rows, name_columns, [])[1]
    labels = keys * (labels.max() + 1) + labels
    label_count = len(np.unique(labels))
    if label_count == len(np.unique(keys)):
        return
    # A numeric or remark column is suspect only if a few distinct labels alternate in it.
    changes = np.diff(labels[np.lexsort((wall_times, keys))]) != 0
    if not is_label and (label_count > len(labels) / 3 or changes.mean() < MIN_LABEL_CHANGE_FRACTION):
        return
    jumps = [
        _has_label_jumps(rows.numbers[value_column].values, wall_times, keys, labels)
        for value_column in value_columns
        if value_column != column_index
    ]
    is_jumping = bool(jumps and np.mean(jumps) >= 0.5)
    if is_jumping or (is_label and is_filled):
        table.suspect_columns[heading] = format_name_list(cells, 3), is_jumping


def _has_label_jumps(values: Values, wall_times: Times, keys: Indices, labels: Indices) -> bool:
    """Return whether `values` step `JUMP_RATIO` times further across labels than within one.

    False if the label alone determines the value, as a weir's head determines its flow.
    """

    def compute_steps(group_ids: Indices) -> tuple[Values, Indices]:
        order = finite_rows[np.lexsort((wall_times[finite_rows], group_ids[finite_rows]))]
        is_same_group = np.diff(group_ids[order]) == 0
        return np.abs(np.diff(values[order]))[is_same_group], np.diff(labels[order])[is_same_group]

    finite_rows = np.flatnonzero(np.isfinite(values))
    (same_label_steps, _), (all_steps, changes) = compute_steps(labels), compute_steps(keys)
    cross_label_steps = all_steps[changes != 0]
    return bool(
        len(same_label_steps)
        and len(cross_label_steps)
        and 0 < JUMP_RATIO * np.quantile(same_label_steps, 0.75) < np.median(cross_label_steps)
    )
