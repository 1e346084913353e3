"""Reads the latest rows of many channels at once, in the row format of `downsampling`.

The search steps back from scan to scan within a day, and from day to day through `outline` beyond it. So its cost
depends on the number of channels, and hardly on the length of the history.
"""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from edge_runtime.readings import Values
from edge_runtime.store.archive import Archive
from edge_runtime.store.downsampling import CHANNEL, RANK, READING_COLUMNS, SCORE_COLUMNS, get_outline_end
from edge_runtime.times import DAY, NEVER

_IS_LISTED = "channel IN (SELECT value FROM json_each(?))"


def read_latest_rows(archive: Archive, names: Sequence[str], first: int, last: int) -> Values:
    """Return the last row from `first` to `last` of each channel in `names`, or a row of NaN if it has none."""
    ids_by_table: dict[tuple[str, str], set[int]] = {}
    for statistics in filter(None, map(archive.channels.get, names)):
        if max(statistics.newest, statistics.scored) >= first:
            table = (
                ("scores WHERE site = ?", SCORE_COLUMNS)
                if statistics.scored != NEVER
                else (f"readings WHERE site = ? AND load = {statistics.load:d}", READING_COLUMNS)
            )
            ids_by_table.setdefault(table, set()).add(statistics.id)
    split_time = max(first, min(get_outline_end(archive), last // DAY * DAY))
    rows_by_id: dict[int | None, tuple[int, ...]] = {}
    for table, missing_ids in ids_by_table.items():
        rows = list(_scan_backwards(archive, *table, missing_ids, split_time, last))
        for day, ids in _find_latest_days(archive, missing_ids, first, split_time - 1):
            rows += _scan_backwards(archive, *table, ids, max(first, day * DAY), (day + 1) * DAY - 1)
        rows_by_id |= {row[CHANNEL]: row for row in rows}
    no_row = (None,) * (RANK + 1)
    ids_in_order = (archive.channels[name].id if name in archive.channels else None for name in names)
    return np.array([rows_by_id.get(id_, no_row) for id_ in ids_in_order], float).reshape(-1, RANK + 1)


def _scan_backwards(
    archive: Archive, source: str, columns: str, missing_ids: set[int], first: int, last: int
) -> Iterator[tuple[int, ...]]:
    """Yield the last row in `source` from `first` to `last` of each of `missing_ids`, and remove those ids."""
    previous_scan = f"SELECT max(time) FROM {source} AND time BETWEEN ? AND ?"
    while (
        missing_ids
        and (time := archive.database.query_scalar(previous_scan, archive.id, first, last)) is not None
    ):
        rows = archive.database.execute(
            f"SELECT {columns} FROM {source} AND time = ? AND {_IS_LISTED}",
            (archive.id, time, json.dumps(list(missing_ids))),
        ).fetchall()
        missing_ids -= {row[CHANNEL] for row in rows}
        yield from rows
        last = time - 1


def _find_latest_days(
    archive: Archive, missing_ids: set[int], first: int, last: int
) -> Iterator[tuple[int, set[int]]]:
    """Yield the days from `last` back to `first`, each with those of `missing_ids` whose last row is on that day."""
    previous_day = "SELECT max(day) FROM outline WHERE site = ? AND day BETWEEN ? AND ?"
    day = last // DAY + 1
    while (
        missing_ids
        and first <= last
        and (day := archive.database.query_scalar(previous_day, archive.id, first // DAY, day - 1))
        is not None
    ):
        rows = archive.database.execute(
            f"SELECT channel FROM outline WHERE site = ? AND day = ? AND {_IS_LISTED}",
            (archive.id, day, json.dumps(list(missing_ids))),
        )
        if ids := {id_ for (id_,) in rows}:
            missing_ids = missing_ids - ids
            yield day, ids
