"""Bounded storage for refused messages, and for readings whose time is ahead of the clock."""

from collections.abc import Sequence
from typing import NamedTuple

from edge_runtime.readings import Reading
from edge_runtime.store.database import Database
from edge_runtime.store.stored_values import StoredValue

MAX_REFUSALS = 10_000
MAX_EARLY_READINGS = 2_000_000
MAX_EXCERPT_LENGTH = 200  # characters
_EARLY_COUNT = StoredValue[int]("early", int, 0)


class Refusal(NamedTuple):
    """A refused message or reading, with the time at which it was received."""

    received: int
    source: str  # a topic, or the channel of a reading
    reason: str
    excerpt: str


class Quarantine:
    """The tables `refusals` and `early`."""

    def __init__(self, database: Database) -> None:
        self._db = database

    @property
    def refused_count(self) -> int:
        """The total number of refusals, including those that are no longer stored."""
        return int(self._db.query_scalar("SELECT coalesce(max(id), 0) FROM refusals"))

    def add_refusals(self, refusals: Sequence[Refusal]) -> None:
        """Store `refusals` with truncated texts, keeping only the latest `MAX_REFUSALS`."""
        if refusals:
            rows = [
                (id_, received, *(text[:MAX_EXCERPT_LENGTH] for text in texts))
                for id_, (received, *texts) in enumerate(refusals, self.refused_count + 1)
            ]
            self._db.executemany("INSERT INTO refusals VALUES (?, ?, ?, ?, ?)", rows[-MAX_REFUSALS:])
            self._db.execute("DELETE FROM refusals WHERE id <= ?", [self.refused_count - MAX_REFUSALS])

    def get_refusals(self, count: int = MAX_REFUSALS) -> list[Refusal]:
        """Return the latest `count` refusals, oldest first."""
        query = "SELECT received, source, reason, excerpt FROM refusals ORDER BY id DESC LIMIT ?"
        return [Refusal(*row) for row in self._db.execute(query, [count])][::-1]

    @property
    def early_count(self) -> int:
        """The number of quarantined readings."""
        return _EARLY_COUNT.read_value(self._db)

    def add_early_readings(self, readings: Sequence[Reading]) -> None:
        """Quarantine `readings` that are ahead of the clock, since the gateway's clock may be the wrong one.

        Beyond `MAX_EARLY_READINGS`, those with the latest times are deleted.
        """
        if readings:
            added = self._db.executemany("INSERT OR IGNORE INTO early VALUES (?2, ?1, ?3)", readings).rowcount
            count = self.early_count + added
            self._db.execute(
                "DELETE FROM early WHERE (time, channel) IN "
                "(SELECT time, channel FROM early ORDER BY time DESC LIMIT ?)",
                [max(0, count - MAX_EARLY_READINGS)],
            )
            _EARLY_COUNT.write_value(self._db, min(count, MAX_EARLY_READINGS))

    def pop_early_readings(self, until: int, count: int) -> list[Reading]:
        """Remove and return the oldest `count` quarantined readings with a time up to `until`."""
        query = "SELECT channel, time, value FROM early WHERE time <= ? ORDER BY time LIMIT ?"
        readings = [Reading(*row) for row in self._db.execute(query, (until, count))]
        if readings:
            self._db.executemany(
                "DELETE FROM early WHERE channel = ? AND time = ?", [r[:2] for r in readings]
            )
            _EARLY_COUNT.write_value(self._db, max(0, self.early_count - len(readings)))
        return readings
