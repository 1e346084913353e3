"""Downsamples a channel's history for plotting, preserving every extreme.

The archive is ordered by time, so ten years of one channel are spread over the whole file. The table `outline`
contains a copy of each day's extreme rows, which the writer extends when it is idle.

Rows are arrays with the columns named below. For a channel that is not scored, `MEASURED` is the raw value.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from sqlite3 import Cursor

import numpy as np
from numpy.typing import NDArray

from edge_runtime.readings import Mask, Values
from edge_runtime.store.archive import Archive, ChannelStatistics
from edge_runtime.times import DAY, NEVER

CHANNEL, TIME, MEASURED, EXPECTED, LOWER, UPPER, RANK = range(7)
STATUSES = ("normal", "unrated", "fault", "watch", "alarm")  # by rank
INTERVALS = 500  # across a plot; each keeps five rows at most
DOWNSAMPLED_FROM = 120 * DAY  # a shorter plot reads the archive itself

_ROWS_PER_CHUNK = 5000
_RANK_EXPRESSION = (
    "CASE status " + " ".join(f"WHEN '{status}' THEN {rank}" for rank, status in enumerate(STATUSES)) + " END"
)
SCORE_COLUMNS = f"channel, time, measured, expected, lower, upper, {_RANK_EXPRESSION}"
READING_COLUMNS = "channel, time, value, NULL, NULL, NULL, 0"


def extend_outline(archive: Archive) -> bool:
    """Downsample the next chunk of completed days into `outline`. Return False if there was none."""
    database, site = archive.database, archive.id
    today = max((statistics.newest for statistics in archive.channels.values()), default=NEVER) // DAY * DAY
    first = database.query_scalar("SELECT outlined FROM sites WHERE id = ?", site)
    if first >= today:
        return False
    last = min(
        today - 1,
        archive.find_nth_time_from(first, _ROWS_PER_CHUNK),
        archive.find_nth_time_from(first, _ROWS_PER_CHUNK, loads=True),
    )
    condition = "site = ?1 AND time BETWEEN ?2 AND ?3"
    cursor = database.execute(
        f"""SELECT {SCORE_COLUMNS} FROM scores WHERE {condition} UNION ALL
            SELECT {READING_COLUMNS} FROM readings WHERE {condition} AND load IN (0, 1)
            AND channel IN (SELECT id FROM channels WHERE site = ?1 AND scored = ?4)""",
        (site, first, last, NEVER),
    )
    rows = select_extremes(_to_array(cursor), DAY)
    database.execute(
        f"DELETE FROM outline WHERE {condition} AND day BETWEEN ?4 AND ?5",
        (site, first, last, first // DAY, last // DAY),
    )
    database.executemany(
        "INSERT INTO outline VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [(site, row[TIME] // DAY, *row) for row in rows.tolist()],
    )
    database.execute("UPDATE sites SET outlined = ? WHERE id = ?", (last + 1, site))
    return True


def get_outline_end(archive: Archive) -> int:
    """Return the start of the first day that `outline` does not cover in full."""
    return int(
        archive.database.query_scalar("SELECT outlined FROM sites WHERE id = ?", archive.id) // DAY * DAY
    )


def read_downsampled_rows(
    archive: Archive, channel: str, first: int, last: int, intervals: int = INTERVALS
) -> tuple[Values, bool]:
    """Return the rows of `channel` from `first` to `last` in time order, and whether any may have been omitted.

    Beyond five rows per interval, only the extremes of each of the `intervals` are kept.
    """
    if not (statistics := archive.channels.get(channel)):
        return _to_array([]), False
    first, last = archive.clip_time_range(channel, first, last)
    outline_end = get_outline_end(archive)
    split_time = max(first, min(outline_end, last + 1)) if last - first > DOWNSAMPLED_FROM else first
    step = max(1, (last - first) // intervals)
    rows, is_downsampled = _to_array([]), False
    for cursor in _iter_cursors(archive, statistics, first, split_time, last):
        while len(chunk := _to_array(islice(cursor, _ROWS_PER_CHUNK))):
            rows = np.concatenate([rows, chunk])
            if len(rows) > 5 * intervals:
                rows, is_downsampled = select_extremes(rows, step), True
    return rows, is_downsampled or (split_time > first and len(set(rows[:, TIME] // DAY)) < len(rows))


def select_extremes(rows: Values, step: int) -> Values:
    """Return, per channel and time `step`, the rows with the extreme values and residuals and the worst status."""
    rows = rows[np.lexsort((rows[:, TIME], rows[:, CHANNEL]))]
    keys = np.column_stack([rows[:, CHANNEL], rows[:, TIME] // step])
    starts: Mask = np.asarray(np.diff(keys, axis=0, prepend=np.nan).any(axis=1))
    groups: NDArray[np.int64] = np.cumsum(starts)
    valid = np.where(rows[:, RANK] == STATUSES.index("fault"), np.nan, rows[:, MEASURED])
    residual = valid - rows[:, EXPECTED]
    # NaN sorts last and ties are broken by value, so a sort key without information selects the lowest value.
    sort_keys = (valid, -valid, residual, -residual, -rows[:, RANK])
    selected = np.zeros(len(rows), bool)
    for sort_key in sort_keys:
        selected[np.lexsort((valid, sort_key, groups))[starts]] = True
    return rows[selected]


def _iter_cursors(
    archive: Archive, statistics: ChannelStatistics, first: int, split_time: int, last: int
) -> Iterator[Cursor]:
    """Yield a cursor over `outline` before `split_time`, then one over the archive. Both skip other channels' rows."""
    yield archive.database.execute(
        """WITH RECURSIVE days (date) AS (SELECT ?5 UNION ALL SELECT date + 1 FROM days WHERE date < ?6)
           SELECT channel, time, measured, expected, lower, upper, rank FROM days CROSS JOIN outline
           WHERE site = ?1 AND day = date AND channel = ?2 AND time >= ?3 AND time < ?4""",
        (archive.id, statistics.id, first, split_time, first // DAY, split_time // DAY),
    )
    scored = statistics.scored != NEVER
    table, columns = ("scores", SCORE_COLUMNS) if scored else ("readings", READING_COLUMNS)
    key = "site = ?1" if scored else f"site = ?1 AND load = {statistics.load:d}"
    yield archive.database.execute(
        f"""WITH RECURSIVE scans (moment) AS (
                SELECT ?3 - 1 UNION ALL
                SELECT (SELECT min(time) FROM {table} WHERE {key} AND time > moment) FROM scans WHERE moment < ?4
            )
            SELECT {columns} FROM scans CROSS JOIN {table}
            WHERE {key} AND time = moment AND channel = ?2 AND moment BETWEEN ?3 AND ?4""",
        (archive.id, statistics.id, split_time, last),
    )


def _to_array(rows: Iterable[tuple[float | None, ...]]) -> Values:
    return np.fromiter(rows, np.dtype((np.float64, RANK + 1)))  # NULL becomes NaN
