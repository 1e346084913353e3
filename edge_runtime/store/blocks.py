"""A hub's `blocks` table: a version and error sums for each time block whose rows have changed.

The increasing `version` tells the PostgreSQL replicator which blocks to rewrite. The sum of squared errors gives
the recent error without reading weeks of scores, and is updated when scores are corrected. Like the digests, this
table can always be rebuilt.
"""

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from edge_runtime.protocol.catch_up import BLOCK_BITS, TABLES, BlockRange, Table
from edge_runtime.scoring.noise import BAND
from edge_runtime.store.archive import select_revision_time
from edge_runtime.store.database import Database
from edge_runtime.times import DAY

ERROR_WINDOW = 14 * DAY  # a score's weight in the recent error falls linearly to zero over this time
_MAX_ERROR_STDS = 100.0  # a cap, so that one outlier cannot overflow the sum
_SCORES_KIND = TABLES.index("scores")
_CHANNEL_JOIN = "AS t JOIN channels ON id = channel WHERE t.site = ?1 AND time BETWEEN ?2 AND ?3"
# For each PostgreSQL table, the SQLite query for its columns after `site`. The first column is the time.
_COPY_QUERIES: dict[Table, dict[str, str]] = {
    "readings": {
        "readings": f"SELECT time, name, value, origin FROM readings {_CHANNEL_JOIN} AND t.load IN (0, 1)",
        "corrections": f"SELECT time, name, coalesce({select_revision_time('at')}, at), old, new, person, note "
        f"FROM amendments {_CHANNEL_JOIN}",
    },
    "scores": {
        "scores": "SELECT time, name, measured, expected, lower, upper, forecast, status, reason "
        f"FROM scores {_CHANNEL_JOIN}"
    },
    "log": {
        "log": "SELECT at, event, alert, channel, level, person, note, number FROM log "
        "WHERE site = ?1 AND at BETWEEN ?2 AND ?3"
    },
}


def create_block_table(database: Database) -> None:
    """Create the `blocks` table and its index if they do not exist."""
    database.execute(
        """CREATE TABLE IF NOT EXISTS blocks (
            site INTEGER, kind INTEGER, block INTEGER, version INTEGER NOT NULL,
            squares REAL NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (site, kind, block)
        ) STRICT, WITHOUT ROWID"""
    )
    database.execute("CREATE INDEX IF NOT EXISTS blocks_by_version ON blocks (version)")


def get_last_version(database: Database) -> int:
    """Return the highest block version, or 0 if there are no blocks."""
    return int(database.query_scalar("SELECT coalesce(max(version), 0) FROM blocks"))


def record_changes(database: Database, site_id: int, changed: Sequence[BlockRange]) -> None:
    """Give each block in `changed` a new version, and recompute the error sums of score blocks."""
    # The clock term keeps versions increasing after the hub is restored from a backup.
    first_version = max(get_last_version(database) + 1, time.time_ns() // 1000)
    for version, block in enumerate(changed, first_version):
        errors = _sum_squared_errors(database, site_id, block) if block.table == "scores" else (0.0, 0)
        row = (site_id, TABLES.index(block.table), block.first, version, *errors)
        database.execute("REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?)", row)


def list_changes_since(database: Database, version: int, limit: int) -> list[tuple[int, int, BlockRange]]:
    """Return (version, site id, block) for up to `limit` blocks changed after `version`, oldest first."""
    query = "SELECT version, site, kind, block FROM blocks WHERE version > ? ORDER BY version LIMIT ?"
    rows = database.execute(query, (version, limit))
    return [
        (block_version, site_id, BlockRange(TABLES[kind], block, block))
        for block_version, site_id, kind, block in rows
    ]


def read_block_rows(database: Database, site_id: int, block: BlockRange) -> dict[str, Iterable[Any]]:
    """Return the rows in `block` for each table of the PostgreSQL copy. A row starts with its time."""
    return {
        table: database.execute(query, (site_id, *block.time_range))
        for table, query in _COPY_QUERIES[block.table].items()
    }


def compute_recent_error(database: Database, site_id: int) -> float | None:
    """Return the weighted RMS error of `expected` over the last `ERROR_WINDOW` of scores, or None without scores.

    The unit is the band's standard deviation, so a well-calibrated model gives about 1.
    """
    from_clause = f"FROM blocks WHERE site = ?1 AND kind = {_SCORES_KIND} AND count > 0"
    if (
        newest_block := database.query_scalar(
            f"SELECT block {from_clause} ORDER BY block DESC LIMIT 1", site_id
        )
    ) is None:
        return None
    query = f"SELECT total(squares * (block - ?2)) / total(count * (block - ?2)) {from_clause} AND block > ?2"
    return math.sqrt(database.query_scalar(query, site_id, newest_block - (ERROR_WINDOW >> BLOCK_BITS)))


def _sum_squared_errors(database: Database, site_id: int, block: BlockRange) -> tuple[float, int]:
    sums: tuple[float, int] = database.execute(
        f"""SELECT total(error * error), count(error) FROM (
            SELECT min({_MAX_ERROR_STDS}, {2 * BAND} * abs(measured - expected) / (upper - lower)) AS error FROM scores
            WHERE site = ? AND time BETWEEN ? AND ? AND status NOT IN ('fault', 'unrated') AND upper > lower
            LIMIT -1  -- keeps SQLite from inlining `error`, which would compute it three times
        )""",
        (site_id, *block.time_range),
    ).fetchone()
    return sums
