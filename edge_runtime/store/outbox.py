"""The transactional outbox. A message is committed with the change that caused it, and stays until it is delivered."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from edge_runtime.store.database import Database, compress_blob, decompress_blob

UPLINK = "uplink"
BROKER = "broker"  # the local broker, when there is a separate uplink


class Priority(IntEnum):
    """The sending order of outbox messages: lower values first."""

    ALERT = 0
    HEARTBEAT = 1
    CHANGE = 2
    DATA = 3
    PHOTO = 4


class OutboxMessage(NamedTuple):
    """A queued message with its decompressed payload."""

    id: int
    topic: str
    payload: bytes
    retain: bool


class Outbox:
    """A persistent message queue for each destination and priority."""

    def __init__(self, database: Database) -> None:
        self._db = database
        # Senders rely on increasing ids.
        self.last_id: int = database.query_scalar("SELECT coalesce(max(id), 0) FROM outbox")

    def enqueue_message(
        self,
        destinations: Iterable[str],
        priority: Priority,
        topic: str,
        payload: bytes,
        retain: bool = False,
    ) -> None:
        """Queue one copy of the message for each of `destinations`."""
        compressed = compress_blob(payload)
        for destination in destinations:
            self.last_id += 1
            row = (self.last_id, destination, priority, topic, retain, compressed)
            self._db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?)", row)

    def replace_retained_message(
        self, destinations: list[str], priority: Priority, topic: str, payload: bytes
    ) -> None:
        """Queue a retained message, deleting any queued message with the same destination, priority and topic."""
        self.delete_queued_messages(destinations, priority, topic)
        self.enqueue_message(destinations, priority, topic, payload, retain=True)

    def delete_queued_messages(self, destinations: list[str], priority: Priority, topic: str) -> None:
        """Delete the messages on `topic` that are queued for `destinations` with `priority`."""
        rows = [(destination, priority, topic) for destination in destinations]
        self._db.executemany("DELETE FROM outbox WHERE destination = ? AND priority = ? AND topic = ?", rows)

    def get_next_message(
        self, destination: str, priority: Priority, after_id: int = 0, newest: bool = False
    ) -> OutboxMessage | None:
        """Return the oldest message with an id above `after_id`, or the newest if `newest` is set, or None."""
        row = self._db.execute(
            "SELECT id, topic, payload, retain FROM outbox WHERE destination = ? AND priority = ? AND id > ? "
            f"ORDER BY id {'DESC' if newest else 'ASC'} LIMIT 1",
            (destination, priority, after_id),
        ).fetchone()
        return OutboxMessage(row[0], row[1], decompress_blob(row[2]), bool(row[3])) if row else None

    def remove_messages(self, ids: Iterable[int]) -> None:
        """Delete the messages with the given `ids`."""
        self._db.executemany("DELETE FROM outbox WHERE id = ?", [(id_,) for id_ in ids])

    def clear_queues(self, destinations: Iterable[str], priority: Priority) -> None:
        """Delete every message of `priority` for `destinations`."""
        rows = [(destination, priority) for destination in destinations]
        self._db.executemany("DELETE FROM outbox WHERE destination = ? AND priority = ?", rows)

    def count_pending(self) -> dict[str, int]:
        """Return the number of queued messages by destination."""
        return dict(self._db.execute("SELECT destination, count(*) FROM outbox GROUP BY destination"))

    def estimate_size(self) -> int:
        """Return the approximate size of the outbox in the database, in bytes."""
        return int(self._db.query_scalar("SELECT total(length(payload) + length(topic) + 50) FROM outbox"))
