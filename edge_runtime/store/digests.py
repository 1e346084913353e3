"""A digest of each time block of a site's data, by which a hub and a gateway compare their copies.

Triggers mark every block in which a row changes. New readings and scores are marked by the archive instead, one
batch at a time, because a trigger would add half to the cost of inserting them. `refresh_digests` rehashes the
marked blocks. These tables can always be rebuilt from the rows, so they are not part of the schema: after an
upgrade or the recovery of a corrupt database, `refresh_digests` processes the whole history incrementally.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import inf, isfinite
from operator import itemgetter
from typing import Any

from edge_runtime.protocol.catch_up import (
    BLOCK_BITS,
    DIGEST_BYTES,
    LAST_BLOCK,
    TABLES,
    BlockRange,
    RangeDigest,
    Table,
    compute_digest,
    wrap_digest_sum,
)
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.store.database import Database

HUB_ENTRY_KIND = "hub"  # of the log entries that a hub adds, which are not compared
SUBRANGE_COUNT = 16  # per split: three or four questions then locate a day in ten years
_BLOCKS_PER_BATCH = 20  # between two deadline checks

_CHANNEL_JOIN = "JOIN channels ON id = channel WHERE t.site = ?1 AND time BETWEEN ?2 AND ?3"
# Infinite numbers are transmitted as null, so they are hashed as NULL.
_NUMERIC_COLUMNS = ", ".join(
    f"iif(abs({name}) < 9e999, {name}, NULL)"
    for name in ("measured", "expected", "lower", "upper", "forecast")
)
_ROW_QUERIES: dict[Table, list[str]] = {
    "readings": [
        f"SELECT time, name, value FROM readings AS t {_CHANNEL_JOIN} AND t.load IN (0, 1) ORDER BY 1, 2",
        f"SELECT time, name, at FROM amendments AS t {_CHANNEL_JOIN} ORDER BY 1, 2, 3",
        f"SELECT time, name, person, remark, state FROM remarks AS t {_CHANNEL_JOIN} ORDER BY 1, 2, 3, 4, 5",
    ],
    "scores": [
        f"SELECT time, name, {_NUMERIC_COLUMNS}, status, reason FROM scores AS t {_CHANNEL_JOIN} ORDER BY 1, 2"
    ],
    "log": [
        "SELECT DISTINCT at, event, alert, channel, person, note FROM log "
        f"WHERE site = ?1 AND at BETWEEN ?2 AND ?3 AND kind != '{HUB_ENTRY_KIND}' ORDER BY 1, 2, 3, 4, 5, 6"
    ],
}
# For each SQL table: its name, its protocol table, its time column, and a condition on the key columns before that.
_SOURCES: list[tuple[str, Table, str, str]] = [
    ("readings", "readings", "time", "AND load = 0"),
    ("readings", "readings", "time", "AND load = 1"),
    ("amendments", "readings", "time", ""),
    ("remarks", "readings", "time", ""),
    ("scores", "scores", "time", ""),
    ("log", "log", "at", ""),
]
_COUNT_QUERIES = {
    counted_table: "SELECT "
    + " + ".join(
        f"(SELECT count(*) FROM {name} WHERE site = ?1 {key} AND {column} BETWEEN ?2 AND ?3)"
        for name, table, column, key in _SOURCES
        if table == counted_table
    )
    for counted_table in TABLES
}
_SCHEMA_STATEMENTS = [
    "CREATE INDEX IF NOT EXISTS amendments_by_time ON amendments (site, time)",
    "CREATE INDEX IF NOT EXISTS remarks_by_time ON remarks (site, time)",
    """CREATE TABLE IF NOT EXISTS changed_blocks (
        site INTEGER, kind INTEGER, block INTEGER, PRIMARY KEY (site, kind, block)
    ) STRICT, WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS digests (
        site INTEGER, kind INTEGER, block INTEGER, digest INTEGER NOT NULL,
        counted INTEGER NOT NULL,  -- the digest that goes into the sums: see `Digests.accept_remote_digests`
        PRIMARY KEY (site, kind, block)
    ) STRICT, WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS digest_sums (
        site INTEGER, kind INTEGER, total INTEGER NOT NULL,
        unswept INTEGER NOT NULL,  -- rows up to this block may be older than the triggers
        PRIMARY KEY (site, kind)
    ) STRICT, WITHOUT ROWID""",
    *(
        f"""CREATE TRIGGER IF NOT EXISTS {name}_{change.lower()} AFTER {change} ON {name} BEGIN
            INSERT INTO changed_blocks VALUES ({row}.site, {TABLES.index(table)}, {row}.{column} >> {BLOCK_BITS})
            ON CONFLICT DO NOTHING;
        END"""
        for name, table, column, _ in _SOURCES
        for change, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old"))
        if change != "INSERT" or name not in ("readings", "scores")
    ),
]
_RANGE_CONDITION = "site = ? AND kind = ? AND block BETWEEN ? AND ?"


def create_digest_tables(database: Database) -> None:
    """Create the digest tables, indexes and triggers if they do not exist."""
    for statement in _SCHEMA_STATEMENTS:
        database.execute(statement)


def mark_blocks_changed(database: Database, site_id: int, table: Table, times: Iterable[int]) -> None:
    """Mark the blocks that contain `times` as changed.

    Does nothing before `create_digest_tables`, since `refresh_digests` then scans all existing rows.
    """
    if database.has_table("changed_blocks"):
        kind, blocks = TABLES.index(table), {timestamp >> BLOCK_BITS for timestamp in set(times)}
        database.insert_rows(
            "INSERT OR IGNORE INTO changed_blocks", [(site_id, kind, block) for block in blocks]
        )


def _to_hashed_row(row: Reading | Score) -> tuple[Any, ...]:
    """Return `row` as `_ROW_QUERIES` would. Adding 0.0 turns -0.0 into 0.0, as SQLite does."""
    if isinstance(row, Reading):
        return row[1], row[0], row[2] + 0.0
    if 0 < abs(row[2] * row[3] * row[4] * row[5] * row[6]) < inf:  # none is zero, infinite or NaN
        return row[:9]
    return (*row[:2], *(number + 0.0 if isfinite(number) else None for number in row[2:7]), *row[7:9])


class Digests:
    """The block digests of one site. Call `create_digest_tables` first, and use it inside transactions."""

    def __init__(self, database: Database, site_id: int) -> None:
        self._db, self._site_id = database, site_id
        rows = [(site_id, kind, LAST_BLOCK) for kind in range(len(TABLES))]
        database.executemany("INSERT OR IGNORE INTO digest_sums VALUES (?, ?, 0, ?)", rows)

    @property
    def are_up_to_date(self) -> bool:
        """Whether no block is waiting to be hashed."""
        changed = self._db.query_scalar("SELECT 1 FROM changed_blocks WHERE site = ?", self._site_id)
        return not changed and not self._get_backfill_cursor()

    def refresh_digests(self, deadline: float, dropped_until: int) -> list[BlockRange]:
        """Rehash marked blocks until the monotonic `deadline`, and return those blocks.

        Readings and scores up to `dropped_until` were deleted by retention. Their digests are left unchanged, so
        that deleting old history on either side causes no mismatch.
        """
        changed: list[BlockRange] = []
        query = "SELECT kind, block FROM changed_blocks WHERE site = ? LIMIT ?"
        while (
            rows := self._db.execute(query, (self._site_id, _BLOCKS_PER_BATCH)).fetchall()
        ) or self._mark_next_backfill_block():
            for kind, block in rows:
                period = BlockRange(TABLES[kind], block, block)
                if period.table == "log" or period.time_range[0] > dropped_until:
                    self._rehash_block(period, self.get_hashed_rows(period))
                    changed.append(period)
                self._unmark_block(period)
            if time.monotonic() >= deadline:
                break
        return changed

    def hash_new_rows(self, table: Table, rows: Sequence[Reading] | Sequence[Score]) -> list[BlockRange]:
        """If `rows`, which have just been stored, are all the rows of one block, hash them without reading them back.

        Return that block, or nothing if it stays marked for `refresh_digests`. This is a hub's usual case.
        """
        hashed_rows = sorted(map(_to_hashed_row, rows), key=itemgetter(0, 1))
        if not rows or (number := hashed_rows[0][0] >> BLOCK_BITS) != hashed_rows[-1][0] >> BLOCK_BITS:
            return []
        block = BlockRange(table, number, number)
        if self._db.query_scalar(_COUNT_QUERIES[table], self._site_id, *block.time_range) != len(rows):
            return []
        self._rehash_block(block, [hashed_rows, *([] for _ in _ROW_QUERIES[table][1:])])
        self._unmark_block(block)
        return [block]

    def get_totals(self) -> dict[Table, int]:
        """Return the sum of all block digests, by table."""
        rows = self._db.execute("SELECT kind, total FROM digest_sums WHERE site = ?", [self._site_id])
        return {TABLES[kind]: total for kind, total in rows}

    def get_range_digest(self, period: BlockRange) -> RangeDigest:
        """Return the digest sum and the number of non-empty blocks in `period`."""
        query = f"SELECT coalesce(sum(counted), 0), count(*) FROM digests WHERE {_RANGE_CONDITION} AND counted != 0"
        total, count = self._db.execute(query, self._get_range_parameters(period)).fetchone()
        return RangeDigest(period, wrap_digest_sum(total), count)

    def split_range(self, period: BlockRange) -> list[RangeDigest]:
        """Split `period` into at most `SUBRANGE_COUNT` subranges with similar block counts, and return their
        digests.
        """
        range_digest = self.get_range_digest(period)
        step, starts = -(-range_digest.block_count // SUBRANGE_COUNT), [period.first]
        query = f"SELECT block FROM digests WHERE {_RANGE_CONDITION} AND counted != 0 ORDER BY block LIMIT 1 OFFSET ?"
        while step:
            remaining_range = BlockRange(period.table, starts[-1], period.last)
            if (
                start := self._db.query_scalar(query, *self._get_range_parameters(remaining_range), step)
            ) is None:
                break
            starts.append(start)
        return [
            self.get_range_digest(BlockRange(period.table, range_start, range_end - 1))
            for range_start, range_end in pairwise([*starts, period.last + 1])
        ]

    def get_block_digests(self, period: BlockRange, limit: int = -1) -> dict[int, int]:
        """Return up to `limit` digests in `period` by block, the latest first. A negative `limit` returns all."""
        query = (
            f"SELECT block, counted FROM digests WHERE {_RANGE_CONDITION} AND counted != 0 ORDER BY block "
            "DESC LIMIT ?"
        )
        return dict(self._db.execute(query, (*self._get_range_parameters(period), limit)))

    def get_hashed_rows(self, period: BlockRange) -> list[list[tuple[object, ...]]]:
        """Return the rows that the digests of `period` cover, as one list per SQL table."""
        arguments = self._site_id, *period.time_range
        return [self._db.execute(query, arguments).fetchall() for query in _ROW_QUERIES[period.table]]

    def accept_remote_digests(self, period: BlockRange, remote_digests: Mapping[int, int]) -> list[int]:
        """Adopt the gateway's `remote_digests` after a hub has received all of `period`.

        Returns the blocks that still differ. One side has rows there that the other has lost or deleted, so another
        request would not help, and the gateway's digest is used for such a block until it next changes.
        """
        local_digests = self.get_block_digests(period)
        differing = sorted(
            b
            for b in local_digests.keys() | remote_digests.keys()
            if local_digests.get(b) != remote_digests.get(b)
        )
        for block in differing:
            block_range = BlockRange(period.table, block, block)
            local_digest, previous_counted = self._get_stored_digests(block_range)
            self._store_digests(block_range, local_digest, remote_digests.get(block, 0), previous_counted)
        return differing

    def discard_remote_digests(self, period: BlockRange) -> None:
        """Undo `accept_remote_digests` in `period`, once the gateway has been sent the rows that it lacked."""
        query = f"SELECT block, digest, counted FROM digests WHERE {_RANGE_CONDITION} AND digest != counted"
        for block, digest, counted in self._db.execute(query, self._get_range_parameters(period)).fetchall():
            self._store_digests(BlockRange(period.table, block, block), digest, digest, counted)

    def _unmark_block(self, block: BlockRange) -> None:
        self._db.execute(
            f"DELETE FROM changed_blocks WHERE {_RANGE_CONDITION}", self._get_range_parameters(block)
        )

    def _rehash_block(self, block: BlockRange, rows: list[list[tuple[object, ...]]]) -> None:
        new_digest = compute_digest(rows) if any(rows) else 0
        stored_digest, previous_counted = self._get_stored_digests(block)
        if new_digest != stored_digest:
            self._store_digests(block, new_digest, new_digest, previous_counted)

    def _get_stored_digests(self, block: BlockRange) -> tuple[int, int]:
        query = f"SELECT digest, counted FROM digests WHERE {_RANGE_CONDITION}"
        return self._db.execute(query, self._get_range_parameters(block)).fetchone() or (0, 0)

    def _store_digests(
        self, block: BlockRange, local_digest: int, counted_digest: int, previous_counted: int
    ) -> None:
        site, kind, number, _ = self._get_range_parameters(block)
        self._db.execute(
            f"UPDATE digest_sums SET total = (total + ?) % {256**DIGEST_BYTES} WHERE site = ? AND kind = ?",
            (wrap_digest_sum(counted_digest - previous_counted), site, kind),
        )
        self._db.execute(
            "REPLACE INTO digests VALUES (?, ?, ?, ?, ?)", (site, kind, number, local_digest, counted_digest)
        )

    def _get_backfill_cursor(self) -> tuple[int, int] | None:
        query = "SELECT kind, unswept FROM digest_sums WHERE site = ? AND unswept > ?"
        row: tuple[int, int] | None = self._db.execute(query, (self._site_id, -LAST_BLOCK)).fetchone()
        return row

    def _mark_next_backfill_block(self) -> bool:
        """Mark the latest block with rows that predate the triggers. Return False once the backfill is complete."""
        if not (cursor := self._get_backfill_cursor()):
            return False
        kind, last = cursor
        last_time = BlockRange(TABLES[kind], last=last).time_range[1]
        times = [
            self._db.query_scalar(
                f"SELECT max({column}) FROM {name} WHERE site = ? {key} AND {column} <= ?",
                self._site_id,
                last_time,
            )
            for name, table, column, key in _SOURCES
            if table == TABLES[kind]
        ]
        blocks = [timestamp >> BLOCK_BITS for timestamp in times if timestamp is not None]
        if blocks:
            self._db.execute(
                "REPLACE INTO changed_blocks VALUES (?, ?, ?)", (self._site_id, kind, max(blocks))
            )
        next_block = max(blocks) - 1 if blocks else -LAST_BLOCK
        self._db.execute(
            "UPDATE digest_sums SET unswept = ? WHERE site = ? AND kind = ?",
            (next_block, self._site_id, kind),
        )
        return True

    def _get_range_parameters(self, period: BlockRange) -> tuple[int, int, int, int]:
        return self._site_id, TABLES.index(period.table), period.first, period.last
