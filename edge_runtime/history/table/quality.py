"""Remove the cells whose quality code says that the reading is missing."""

import re

import numpy as np

from edge_runtime.history import vocabulary
from edge_runtime.history.diagnostics import quote_cell
from edge_runtime.history.table.rows import TableRows
from edge_runtime.site.channels import SENTINELS

# These mean "missing" in QARTOD, Rijkswaterstaat's exports, WISKI and NOAA's files, but may mean something else in
# others. So they count only beside a placeholder value.
_AMBIGUOUS_MISSING_CODE = re.compile(r"\s*(?:(?:9|99|255|-1)(?:[.,]0)?|[Mm])\s*")
_PLACEHOLDER_VALUES = (
    0.0,
    *SENTINELS,
    *(sign * (10.0**digits - 1) for sign in (1, -1) for digits in range(2, 10)),
)


def drop_missing_readings(rows: TableRows, group: range) -> None:
    """Blank the value cells in `group` that a "state" column marks as missing, with a warning."""
    columns = rows.description.columns
    for state_column in rows.description.find_columns("state", within=group):
        cells = rows.texts[state_column]
        texts = cells.texts
        is_missing = np.array([vocabulary.is_missing_word(text) for text in texts])[cells.codes]
        is_ambiguous = np.array([bool(_AMBIGUOUS_MISSING_CODE.fullmatch(text)) for text in texts])[
            cells.codes
        ]
        for value_column in _find_qualified_columns(rows, state_column, group):
            values = rows.numbers[value_column].values
            dropped = np.flatnonzero(
                (is_missing & ~np.isnan(values)) | (is_ambiguous & np.isin(values, _PLACEHOLDER_VALUES))
            )
            if len(dropped):
                values[dropped] = np.nan
                rows.warning_log.add_warning(
                    "columns with missing readings",
                    f"{rows.format_location(int(dropped[0]))}: code {quote_cell(texts[cells.codes[dropped[0]]])} in "
                    f"column {columns[state_column].heading!r} means that {columns[value_column].heading!r} is "
                    f"missing, so it is left out ({len(dropped):,} in all)",
                )


def _find_qualified_columns(rows: TableRows, state_column: int, group: range) -> list[int]:
    """Return the value column on the left if `state_column` is named after it or is one of several, or else all."""
    description = rows.description
    value_columns = description.find_columns("value", within=group)
    left_columns = [column for column in value_columns if column < state_column][-1:]
    heading = description.columns[state_column].heading
    is_specific = len(description.find_columns("state", within=group)) > 1 or any(
        heading.startswith(description.columns[column].heading) for column in left_columns
    )
    return left_columns if is_specific else value_columns
