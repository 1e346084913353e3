"""Recovers a corrupt database: copies its intact rows into a new one, and moves it to a subdirectory.

The loss of any one page costs only the rows on that page, and none at all in `sites`, `channels`, `alerts` and
`facts`, which the table `copies` duplicates.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

from edge_runtime.store import stored_values
from edge_runtime.store.checkpoints import Checkpoints
from edge_runtime.store.database import PAGE_SIZE, CorruptionError, Database, decompress_blob
from edge_runtime.store.pages import SCHEMA_ROOT, PageFile, Record
from edge_runtime.store.store import DISK_RESERVE_BYTES
from edge_runtime.times import NEVER, YEAR

MAX_SCORE_ROWS = 2_000_000  # the newest; no alarm is raised until the recovery ends
# Copied last, newest rows first, while the disk has free space. The value is the maximum row count.
_HISTORY_TABLES = {"readings": None, "scores": MAX_SCORE_ROWS, "superseded": MAX_SCORE_ROWS, "outline": None}
_COMPRESSED_TABLES = ("outbox", "checkpoints", "facts", "alerts", "copies")  # in their last column
_MAX_ROWID = 10**10  # as a clock time, it is in 1970
_ROWS_PER_COMMIT, _PAGES_PER_BATCH = 20_000, 1000
_STORED_TYPES: dict[str, set[type]] = {"INTEGER": {int}, "REAL": {int, float}, "TEXT": {str}, "BLOB": {bytes}}
_FILE_SUFFIXES = ("-shm", "-wal", "")  # a write-ahead log that stayed would be replayed into the new database

_LATEST_TIME = f"coalesce((SELECT time FROM {{}} AND channel = c.id ORDER BY time DESC LIMIT 1), {NEVER})"
_RESTORE_STATEMENTS = (
    "INSERT OR IGNORE INTO facts SELECT name, value FROM copies WHERE source = 'facts'",
    "INSERT OR IGNORE INTO alerts SELECT id, name, value FROM copies WHERE source = 'alerts'",
    f"""INSERT OR IGNORE INTO sites SELECT id, name,
            (SELECT count(*) FROM readings WHERE site = c.id) + ?1, (SELECT count(*) FROM scores WHERE site = c.id),
            (SELECT coalesce(max(revision), 0) FROM (
                SELECT revision FROM scores WHERE site = c.id UNION ALL SELECT at FROM amendments WHERE site = c.id
            )), {NEVER}
        FROM copies AS c WHERE source = 'sites' AND id NOT IN (SELECT id FROM sites)""",
    f"""INSERT OR IGNORE INTO channels SELECT id, site, name, load, newest, newest, scored FROM (
            SELECT *, {_LATEST_TIME.format("readings WHERE site = c.site AND load = c.load")} AS newest,
                {_LATEST_TIME.format("scores WHERE site = c.site")} AS scored
            FROM copies AS c WHERE source = 'channels' AND id NOT IN (SELECT id FROM channels)
        )""",
    # If a copy is lost too, rows without a channel would be attributed to the next new channel.
    "DELETE FROM channels WHERE site NOT IN (SELECT id FROM sites)",
    *(
        f"DELETE FROM {table} WHERE channel NOT IN (SELECT id FROM channels)"
        for table in ("readings", "scores", "amendments", "remarks", "superseded", "outline")
    ),
    "DELETE FROM checkpoints WHERE NOT EXISTS (SELECT * FROM channels)",
    f"DELETE FROM early WHERE time < {YEAR}",  # entries of an index on (site, name) have the same types
)
_MISSING_LATEST_SCORE_QUERY = f"""
    SELECT min(scored) FROM channels AS c WHERE site = (SELECT min(id) FROM sites) AND scored != {NEVER}
    AND NOT EXISTS (SELECT * FROM scores WHERE site = c.site AND time = c.scored AND channel = c.id)"""


def recover_database(path: Path, report_progress: Callable[[], None] = lambda: None) -> Path:
    """Replace the corrupt database at `path`, and return the directory to which its files were moved.

    No connection to it may write. `report_progress` is called several times a second. The corrupt database stays
    in place until the new one is complete, so an interrupted recovery starts again.
    """
    draft_path = path.with_name(f"{path.name}.recovered")
    for suffix in _FILE_SUFFIXES:
        Path(f"{draft_path}{suffix}").unlink(missing_ok=True)
    with closing(PageFile(path, PAGE_SIZE)) as pages, closing(Database(draft_path, write=True)) as database:
        database.set_progress_callback(report_progress)
        corrupt_tables = _copy_rows(pages, database, report_progress)
        with database.transaction():
            for statement in _RESTORE_STATEMENTS:
                database.execute(
                    statement, [stored_values.DROPPED.read_value(database)] * ("?1" in statement)
                )
            if (unscored_since := database.query_scalar(_MISSING_LATEST_SCORE_QUERY)) is not None:
                Checkpoints(database).mark_stale(unscored_since)  # alerts are derived from the latest scores
            if "outline" in corrupt_tables:
                database.execute("UPDATE sites SET outlined = ?", [NEVER])
    damaged_directory = Path(tempfile.mkdtemp(prefix="damaged-", dir=path.parent))
    for suffix in _FILE_SUFFIXES:
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(damaged_directory / f"{path.name}{suffix}")
    draft_path.rename(path)
    return damaged_directory


def describe_database_damage(state_directory: Path) -> str | None:
    """Return a problem message while `state_directory` contains a `damaged-*` directory, otherwise None."""
    if not (directory_names := sorted(path.name for path in state_directory.glob("damaged-*"))):
        return None
    return (
        f"a damaged database was put aside in {', '.join(directory_names)}, and part of the history may be "
        "missing: check the disk, then move that directory out of the state directory"
    )


class _TableLayout:
    """The columns of the table `name` in the order in which SQLite stores them, and their valid types."""

    def __init__(self, database: Database, name: str, has_rowid: bool) -> None:
        order = "cid" if has_rowid else "pk = 0, pk, cid"
        query = f'SELECT name, type, "notnull", pk FROM pragma_table_info(?) ORDER BY {order}'
        columns = database.execute(query, [name]).fetchall()
        self.insert = f"INSERT OR IGNORE INTO {name} ({', '.join(column[0] for column in columns)})"
        self._name, self._has_rowid = name, has_rowid
        self._types = [
            _STORED_TYPES[column_type] | (set() if not_null or key_position else {type(None)})
            for _, column_type, not_null, key_position in columns
        ]
        key_indices = [index for index, column in enumerate(columns) if column[3]]
        has_alias = has_rowid and [columns[index][1] for index in key_indices] == ["INTEGER"]
        self._alias_index = key_indices[0] if has_alias else None  # of the rowid, which is stored as NULL
        self._validity: dict[tuple[type, ...], bool] = {}

    def iter_valid_rows(self, records: Iterable[Record]) -> Iterator[list[Any]]:
        """Yield the values of the `records` that can be rows of this table."""
        for rowid, row in records:
            if self._alias_index is not None and len(row) == len(self._types):
                row[self._alias_index] = rowid if row[self._alias_index] is None else None
            if (rowid is not None) == self._has_rowid and self._has_valid_types(row) and self._is_intact(row):
                yield row

    def _has_valid_types(self, row: list[Any]) -> bool:
        if (types := tuple(map(type, row))) not in self._validity:
            self._validity[types] = len(types) == len(self._types) and all(
                actual in valid for actual, valid in zip(types, self._types, strict=True)
            )
        return self._validity[types]

    def _is_intact(self, row: list[Any]) -> bool:
        if self._name in _COMPRESSED_TABLES and row[-1] is not None:
            try:
                decompress_blob(row[-1])
            except CorruptionError:
                return False
        if self._name == "revision_times":  # an index entry (site, time, rowid) has the same types
            return bool(row[-1] > _MAX_ROWID)
        return self._name != "models" or hashlib.sha256(row[1]).hexdigest() == row[0]


def _copy_rows(pages: PageFile, database: Database, report_progress: Callable[[], None]) -> set[str]:
    """Copy the intact rows of every table from `pages` to `database`. Return the tables that were corrupt."""
    query = "SELECT name, NOT wr FROM pragma_table_list WHERE schema = 'main' AND name NOT GLOB 'sqlite_*'"
    has_rowid = dict(database.execute(query))
    trees = _walk_trees(pages, report_progress)
    orphan_pages = list(pages.iter_orphan_pages())
    corrupt_tables = {name for name in has_rowid if None in trees.get(name, [None])}
    for name in [*(name for name in has_rowid if name not in _HISTORY_TABLES), *_HISTORY_TABLES]:
        layout = _TableLayout(database, name, has_rowid[name])
        # The table of an orphan page is unknown, so its rows are recognised by their types.
        numbers = chain(filter(None, trees.get(name, ())), orphan_pages if name in corrupt_tables else ())
        rows = layout.iter_valid_rows(chain.from_iterable(map(pages.read_records, numbers)))
        for batch in batched(islice(rows, _HISTORY_TABLES.get(name)), _ROWS_PER_COMMIT, strict=False):
            if name in _HISTORY_TABLES and shutil.disk_usage(database.path).free < 2 * DISK_RESERVE_BYTES:
                break
            with database.transaction():
                database.insert_rows(layout.insert, batch)
    return corrupt_tables


def _walk_trees(pages: PageFile, report_progress: Callable[[], None]) -> dict[str, list[int | None]]:
    """Return the result of `walk_tree` for each table and index whose schema row is intact, by name."""
    schema_pages = list(pages.walk_tree(SCHEMA_ROOT))
    if schema_pages == [None]:  # its leaves are intact, and only their rows match the pattern below
        schema_pages = list(pages.iter_orphan_pages())
    roots = {}
    for numbers in batched(filter(None, schema_pages), _PAGES_PER_BATCH, strict=False):
        for _, values in chain.from_iterable(map(pages.read_records, numbers)):
            match values:
                case ["table" | "index", str(name), str(), int(root), _]:
                    roots[name] = root
        report_progress()
    trees: dict[str, list[int | None]] = {name: [] for name in roots}
    for name, root in roots.items():
        for batch in batched(pages.walk_tree(root), _PAGES_PER_BATCH, strict=False):
            trees[name] += batch
            report_progress()
    return trees
