"""The tables `alerts` and `log` of one site. `alerts.log` converts their rows to `Alert` and `LogEntry`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.database import Database, compress_blob, decompress_blob

type LogRow = tuple[int, str, str, str, str, str, int | None, str, str]  # the values of `LOG_COLUMNS`

LOG_COLUMNS = "at, event, alert, channel, kind, level, time, person, note"
_PAGE_SIZE = 200

REMARK_EVENT = "remarked"  # a reader's remark with neither a value nor a state


def get_last_log_number(database: Database) -> int:
    """Return the number of the newest log row of any site, or 0 if there is none."""
    return int(database.query_scalar("SELECT coalesce(max(number), 0) FROM log"))


class AlertTable:
    """The encoded alerts of the site of `archive`, by id."""

    def __init__(self, archive: Archive) -> None:
        self._db, self._site_id = archive.database, archive.id

    def put_alert(self, alert_id: str, content: bytes) -> None:
        """Insert or replace the alert `alert_id`."""
        self._db.execute(
            "INSERT INTO alerts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET alert = excluded.alert",
            (self._site_id, alert_id, compress_blob(content)),
        )

    def delete_alert(self, alert_id: str) -> None:
        """Delete the alert `alert_id`, if it is stored."""
        self._db.execute("DELETE FROM alerts WHERE site = ? AND id = ?", (self._site_id, alert_id))

    def find_alert(self, alert_id: str) -> bytes | None:
        """Return the content of the alert `alert_id`, or None."""
        query = "SELECT alert FROM alerts WHERE site = ? AND id = ?"
        return (
            decompress_blob(stored)
            if (stored := self._db.query_scalar(query, self._site_id, alert_id))
            else None
        )

    def read_alerts(self) -> list[bytes]:
        """Return the content of every stored alert."""
        rows = self._db.execute("SELECT alert FROM alerts WHERE site = ?", [self._site_id])
        return [decompress_blob(stored) for (stored,) in rows]


class LogTable:
    """The log of the site of `archive`. Rows are numbered in the order of insertion, and never deleted."""

    def __init__(self, archive: Archive) -> None:
        self._db, self._site_id = archive.database, archive.id

    def append_rows(self, rows: Iterable[LogRow]) -> None:
        """Append `rows` to the log."""
        self._db.executemany(
            f"INSERT INTO log (site, {LOG_COLUMNS}) VALUES ({', '.join('?' * 10)})",
            [(self._site_id, *row) for row in rows],
        )

    def has_row(self, row: LogRow) -> bool:
        """Return whether the log contains a row equal to `row`."""
        query = f"SELECT 1 FROM log WHERE site = ? AND at = ? AND ({LOG_COLUMNS}) IS ({', '.join('?' * 9)})"
        return bool(self._db.query_scalar(query, self._site_id, row[0], *row))

    def has_remark(self, channel: str, time: int, note: str) -> bool:
        """Return whether the log contains a `REMARK_EVENT` on `channel` with this `time` and `note`."""
        query = "SELECT 1 FROM log WHERE site = ? AND channel = ? AND time = ? AND event = ? AND note = ?"
        return bool(self._db.query_scalar(query, self._site_id, channel, time, REMARK_EVENT, note))

    def iter_rows(self, channel: str = "", before: int = FOREVER) -> Iterator[tuple[int, LogRow]]:
        """Yield (number, row) pairs, newest first, starting after row number `before`.

        An empty `channel` selects all channels.
        """
        predicate = "channel = ?2 AND site = ?1" if channel else "+site = ?1"  # the + saves SQLite a sort
        query = f"SELECT number, {LOG_COLUMNS} FROM log WHERE {predicate} AND number < ?3 ORDER BY 1 DESC LIMIT ?4"
        # A hub receives old entries late, so its copies are ordered by time. The local log is ordered by number,
        # which clock changes do not affect.
        if self._site_id != self._db.query_scalar("SELECT min(id) FROM sites"):
            at = "coalesce((SELECT at FROM log WHERE number = ?3), ?3)"
            query = (
                f"SELECT number, {LOG_COLUMNS} FROM log WHERE site = ?1 AND ?2 IN ('', channel) "
                f"AND (at, number) < ({at}, ?3) ORDER BY at DESC, number DESC LIMIT ?4"
            )
        while rows := self._db.execute(query, (self._site_id, channel, before, _PAGE_SIZE)).fetchall():
            yield from ((row[0], row[1:]) for row in rows)
            before = rows[-1][0]

    def list_rows_between(self, first: int, last: int) -> list[LogRow]:
        """Return the rows whose `at` is from `first` to `last`, in the order of insertion."""
        return self._select_rows("site = ? AND at BETWEEN ? AND ?", first, last)

    def list_rows_after(self, number: int) -> list[LogRow]:
        """Return the rows inserted after row `number`, in that order."""
        return self._select_rows("+site = ? AND number > ?", number)

    def list_rows_with_events(self, events: Sequence[str]) -> list[LogRow]:
        """Return the rows whose event is one of `events`, in the order of insertion."""
        return self._select_rows(f"+site = ? AND event IN ({', '.join('?' * len(events))})", *events)

    def list_raise_times(self, channel: str, first: int, last: int) -> list[int]:
        """Return the reading times from `first` to `last` at which alerts on `channel` were raised, rose or
        recurred.
        """
        rows = self._db.execute(
            "SELECT DISTINCT time FROM log WHERE site = ? AND channel = ? AND time BETWEEN ? AND ? "
            "AND event IN ('raised', 'rose', 'recurred')",
            (self._site_id, channel, first, last),
        )
        return [time for (time,) in rows]

    def find_latest_time(self, channel: str, event: str) -> int | None:
        """Return the latest `time` of `event` on `channel`, or None. A time counts as no later than its row's `at`."""
        query = "SELECT max(min(time, at)) FROM log WHERE site = ? AND channel = ? AND event = ?"
        time: int | None = self._db.query_scalar(query, self._site_id, channel, event)
        return time

    def list_latest_rows(
        self, channel: str, events: Sequence[str], count: int, time: int | None = None
    ) -> list[LogRow]:
        """Return the last `count` rows of `events` on `channel`, newest first, optionally only at `time`.

        They are ordered by `at`, since a restored or fetched row is inserted after later ones. In the local log,
        an alert's rows are never restored, so their `at` is an upper bound for every row inserted before them. That
        demotes a row that was logged while the clock was ahead.
        """
        is_bound = "alert != '' AND site = (SELECT min(id) FROM sites)"
        query = (
            f"SELECT {LOG_COLUMNS} FROM ("
            f"SELECT *, min(iif({is_bound}, at, {FOREVER})) OVER (ORDER BY number DESC) AS max_at "
            "FROM log WHERE site = ?1 AND channel = ?2"
            f") WHERE (?3 IS NULL OR time = ?3) AND event IN ({', '.join('?' * len(events))}) "
            "ORDER BY min(at, max_at) DESC, number DESC LIMIT ?"
        )
        return self._db.execute(query, (self._site_id, channel, time, *events, count)).fetchall()

    def _select_rows(self, predicate: str, *parameters: int | str) -> list[Any]:
        query = f"SELECT {LOG_COLUMNS} FROM log WHERE {predicate} ORDER BY number"
        return self._db.execute(query, (self._site_id, *parameters)).fetchall()
