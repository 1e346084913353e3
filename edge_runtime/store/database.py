"""One SQLite file, with one writer and any number of readers."""

import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress, count
from operator import not_
from pathlib import Path
from typing import Any

from edge_runtime.errors import DamsightError
from edge_runtime.store.schema import MIGRATIONS, to_temporary_schema

MIN_SQLITE_VERSION = (3, 37)  # the first with STRICT tables
PAGE_SIZE = 1024  # bytes; a commit writes every page that it touches, whole
_WRITER_PRAGMAS = f"""
    PRAGMA page_size = {PAGE_SIZE};
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;  -- anything less can lose acknowledged readings at a power cut
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA temp_store = MEMORY;
"""
IN_MEMORY = Path(":memory:")  # the path of a database that has no file
_PROGRESS_INSTRUCTIONS = 100_000  # of SQLite's virtual machine: some milliseconds
_ROWS_PER_INSERT = 50  # larger statements are no faster
_COLUMNS_QUERY = "SELECT t.name, c.name, c.pk FROM sqlite_schema AS t, pragma_table_info(t.name) AS c"


class StoreError(DamsightError):
    """A state directory is missing, locked, corrupt, or from a newer damsight."""


class CorruptionError(StoreError):
    """Corruption that SQLite does not detect, such as flipped bits inside a value."""


STORAGE_ERRORS = (sqlite3.Error, OSError, CorruptionError)


def check_sqlite_version() -> None:
    """Raise StoreError if SQLite is older than `MIN_SQLITE_VERSION`. Its own error would look like a disk failure."""
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        actual_version, required_version = (
            ".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, MIN_SQLITE_VERSION)
        )
        raise StoreError(
            f"this Python uses SQLite {actual_version}, and damsight needs {required_version} or later: "
            "upgrade the system's SQLite library, or use a Python that brings its own"
        )


def limit_sqlite_heap(max_bytes: int) -> None:
    """Make SQLite release cached pages once all connections of this process together use `max_bytes`."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"PRAGMA soft_heap_limit = {max_bytes}")


def compress_blob(content: bytes) -> bytes:
    """Compress `content` with zlib, which also adds a checksum."""
    return zlib.compress(content, 1)


def decompress_blob(stored: bytes) -> bytes:
    """Reverse `compress_blob`. Raises CorruptionError if `stored` is corrupt."""
    try:
        return zlib.decompress(stored)
    except zlib.error as error:
        raise CorruptionError(f"a value in the database is damaged: {error}") from None


def is_corruption_error(error: BaseException) -> bool:
    """Return whether `error` indicates a corrupt database, as opposed to a full disk or a temporary I/O error."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_decode_error = isinstance(error, sqlite3.OperationalError) and str(error).startswith(
        "Could not decode"
    )
    return (
        isinstance(error, CorruptionError)
        or is_decode_error
        or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    )


class Database:
    """A connection to the SQLite file at `path`, for use by one thread.

    With `write`, the caller must hold the state directory's lock, and the schema is migrated on opening.
    """

    def __init__(self, path: Path, write: bool = False) -> None:
        check_sqlite_version()
        self.path = path
        uri = (
            "file::memory:"
            if path == IN_MEMORY
            else f"{path.absolute().as_uri()}?mode={'rwc' if write else 'ro'}"
        )
        self._connection = sqlite3.connect(uri, uri=True, isolation_level=None)
        self.execute, self.executemany = self._connection.execute, self._connection.executemany
        try:
            self._prepare_schema(write)
        except BaseException as error:
            self.close()
            if isinstance(error, UnicodeDecodeError):  # SQLite's error message quotes the corrupt text
                raise CorruptionError("the schema contains invalid UTF-8") from None
            raise

    def _prepare_schema(self, write: bool) -> None:
        version = self.query_scalar("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise StoreError(f"{self.path} was written by a newer damsight: upgrade this one")
        if write:
            self._connection.executescript(_WRITER_PRAGMAS)
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        elif not version:
            raise StoreError(f"{self.path} is not ready for this damsight: start its service once")
        else:
            self.execute("PRAGMA temp_store = MEMORY")
            for script in MIGRATIONS[version:]:
                self._connection.executescript(to_temporary_schema(script))

    def check_integrity(self, max_bytes: int) -> None:
        """Check the schema, and every page if at most `max_bytes` are in use. Raises CorruptionError on failure."""
        with closing(sqlite3.connect(":memory:")) as reference:
            reference.executescript(";".join(MIGRATIONS))
            if not set(reference.execute(_COLUMNS_QUERY)) <= set(self.execute(_COLUMNS_QUERY)):
                raise CorruptionError("a table or a column is missing")
        if (
            self.bytes_used <= max_bytes
            and (result := self.query_scalar("PRAGMA integrity_check(1)")) != "ok"
        ):
            raise CorruptionError(result.splitlines()[-1])

    def has_table(self, name: str) -> bool:
        """Return whether the table `name` exists. Compiling a statement on it is the cheapest test, once cached."""
        try:
            self.execute(f"SELECT 1 FROM {name} WHERE false")
        except sqlite3.OperationalError as error:
            if "no such table" not in str(error):
                raise
            return False
        return True

    def limit_cache(self, kilobytes: int) -> None:
        """Limit this connection's page cache to `kilobytes`."""
        self.execute(f"PRAGMA cache_size = -{kilobytes}")

    def set_progress_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` periodically while statements run."""
        self._connection.set_progress_handler(callback, _PROGRESS_INSTRUCTIONS)

    def write_copy(self, path: Path) -> None:
        """Write a consistent, compacted copy of the database to the new file `path`."""
        self.execute("VACUUM INTO ?", [str(path)])

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in a transaction.

        After a rollback, objects that cache rows are stale and must be recreated.
        """
        self.execute("BEGIN")
        with self._connection:
            yield

    def insert_rows(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Insert `rows`, in order, with `statement`, which ends before VALUES."""
        if len(rows) >= _ROWS_PER_INSERT:
            self.insert_columns(statement, list(zip(*rows, strict=True)))
        elif rows:
            self.executemany(f"{statement} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def insert_columns(self, statement: str, columns: Sequence[Sequence[object]]) -> None:
        """Like `insert_rows`, given each column's values.

        For speed, a statement takes many rows, and a column with a single
        value, such as the time of a scan, is bound once.
        """
        remainder = len(columns[0]) % _ROWS_PER_INSERT
        self.insert_rows(statement, list(zip(*(column[:remainder] for column in columns), strict=True)))
        if len(columns[0]) == remainder:
            return
        columns = [column[remainder:] for column in columns]
        is_constant = [
            column[0] == column[-1] and column.count(column[0]) == len(column) for column in columns
        ]
        is_constant[0] &= not all(is_constant)  # VALUES needs a column
        constants = [column[0] for column in compress(columns, is_constant)]
        variables = list(compress(columns, map(not_, is_constant)))
        numbers, width = count(1), len(variables)
        terms = ["?" if flag else f"column{next(numbers)}" for flag in is_constant]
        values: list[object] = [None] * (width * len(columns[0]))
        for index, column in enumerate(variables):
            values[index::width] = column
        placeholders, step = f"({', '.join('?' * width)})", width * _ROWS_PER_INSERT
        self.executemany(
            f"{statement} SELECT {', '.join(terms)} FROM (VALUES {', '.join([placeholders] * _ROWS_PER_INSERT)})",
            (constants + values[start : start + step] for start in range(0, len(values), step)),
        )

    def query_scalar(self, query: str, *parameters: object) -> Any:
        """Execute `query`, and return the first column of its first row, or None if there is no row."""
        row = self.execute(query, parameters).fetchone()
        return row[0] if row else None

    @property
    def bytes_used(self) -> int:
        """The size of the pages in use."""
        return (
            int(self.query_scalar("PRAGMA page_count") * self.query_scalar("PRAGMA page_size"))
            - self.bytes_free
        )

    @property
    def bytes_free(self) -> int:
        """The size of the free pages within the file, which never shrinks."""
        return int(self.query_scalar("PRAGMA freelist_count") * self.query_scalar("PRAGMA page_size"))
