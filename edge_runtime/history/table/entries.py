"""Lists a table's value cells one by one, valid or not, so that a round can account for each of them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edge_runtime.history.diagnostics import quote_cell
from edge_runtime.history.table.cells import NumberCells
from edge_runtime.history.table.rows import TableRows
from edge_runtime.readings import Indices, Remark, State


class Entry(NamedTuple):
    """A value, a state or a remark of one sensor. `problem` is why it is no valid reading, or ""."""

    time: int
    value: float | None
    state: State
    by: str
    note: str
    problem: str


def find_split_rows(rows: TableRows, group: range) -> dict[int, str]:
    """Return, by row, the problem of each row in which an unquoted decimal comma seems to have shifted the cells.

    Such a row has an integer value, and only digits in the reader or remark column that follows the values. No row is
    returned if another row shows that readers are identified by numbers.
    """
    description = rows.description
    value_columns = description.find_columns("value", within=group)
    next_column = max(value_columns, default=-2) + 1
    if description.delimiter != "," or rows.sheet.title is not None:
        return {}
    if next_column not in description.find_columns("reader", "remark", within=group):
        return {}
    texts, codes = rows.texts[next_column].texts, rows.texts[next_column].codes
    has_digits = np.array([text.isdigit() for text in texts], bool)[codes]
    values = np.array([rows.numbers[column_index].values for column_index in value_columns])
    has_integer = (values == values.round()).any(axis=0)
    if (has_digits & ~has_integer & ~np.isnan(values).all(axis=0)).any():
        return {}
    heading = description.columns[next_column].heading
    return {
        row: f"{quote_cell(texts[codes[row]])} in column {heading!r} seems to be the decimals of a value: "
        "write the value with a decimal point"
        for row in np.flatnonzero(has_digits & has_integer).tolist()
    }


def iter_entries(
    cells: NumberCells,
    row_indices: Indices,
    remarks: Iterator[Remark],
    is_single_sensor_row: bool,
    split_rows: dict[int, str],
) -> Iterator[Entry]:
    """Yield the entries of one series. `remarks` has one element for each of `row_indices`.

    Text without digits in a value cell is a remark. Beside an empty cell, a remark counts if `is_single_sensor_row`.
    """
    for row, (_, time, by, note, state) in zip(row_indices.tolist(), remarks, strict=True):
        value, problem = float(cells.values[row]), split_rows.get(row, "")
        text = "" if state else cells.texts.get(row, cells.ambiguous.get(row, "")).strip()
        if not math.isnan(value):
            yield Entry(time, value, state, by, note, problem)
        elif any(map(str.isdigit, text)):
            yield Entry(time, None, state, by, note, f"{quote_cell(text)} is not a number")
        elif state or text or (note and is_single_sensor_row):
            yield Entry(time, None, state, by, "; ".join(filter(None, [text, note])), problem)
