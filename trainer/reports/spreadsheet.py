"""A report's figures as CSV files beside it."""

import csv
from collections.abc import Callable, Iterable
from datetime import tzinfo
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edge_runtime.files import replace_atomically
from edge_runtime.scoring.score import escape_formula
from edge_runtime.times import to_iso

_TIME_COLUMN_SUFFIXES = ("time", "origin", "first", "last", "from", "since", "until", "at")
_ROWS_PER_CHUNK = 20_000  # bounds how many cells are in memory as text


def build_csv_paths(report_path: Path, names: Iterable[str]) -> dict[str, Path]:
    """Return the path `<report stem>-<name>.csv` in the report's directory, for each of `names`."""
    return {name: report_path.with_name(f"{report_path.stem}-{name}.csv") for name in names}


def write_table(table: pd.DataFrame, path: Path, timezone: tzinfo) -> None:
    """Write `table` to `path` as CSV, atomically.

    Times become ISO 8601 in `timezone`, and formula-like text is escaped.
    """
    columns = [_format_column(column, timezone) for _, column in table.items()]
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(table.columns)
        for start in range(0, len(table), _ROWS_PER_CHUNK):
            writer.writerows(
                zip(
                    *(format_cells(slice(start, start + _ROWS_PER_CHUNK)) for format_cells in columns),
                    strict=True,
                )
            )


def _format_column(column: pd.Series[Any], timezone: tzinfo) -> Callable[[slice], list[object]]:
    """Return a function that gives the cells of a slice of `column`. A missing value is an empty cell."""
    is_time = str(column.name).split("_")[-1] in _TIME_COLUMN_SUFFIXES
    if pd.api.types.is_float_dtype(column) and not is_time:
        return lambda rows: _format_floats(column.to_numpy()[rows].tolist())
    codes, values = pd.factorize(column)
    if is_time:
        cells = [to_iso(int(time), timezone) for time in values]
    else:
        cells = [escape_formula(value) if isinstance(value, str) else value for value in values]
    cells_by_code = np.array([*cells, ""], object)
    return lambda rows: cells_by_code[codes[rows]].tolist()


def _format_floats(values: list[float]) -> list[object]:
    """Format all `values` in one operation, which is several times as fast as pandas."""
    return [*("%.10g " * len(values) % tuple(values)).replace("nan", "").split(" ")[:-1]]
