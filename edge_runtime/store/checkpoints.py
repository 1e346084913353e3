"""Snapshots of the monitor, from which scoring resumes after a restart or is repeated for late readings.

A checkpoint contains the state after every stored reading up to its time, unless it is at or after `stale_since`:
from that time on, scores and checkpoints must be recomputed. Only the scores that depend on `stale_channels` are
replaced.
"""

from collections.abc import Iterable
from typing import NamedTuple

from edge_runtime.store.archive import FOREVER
from edge_runtime.store.database import Database, compress_blob, decompress_blob
from edge_runtime.store.stored_values import StoredValue
from edge_runtime.times import NEVER

EVERY_CHANNEL = ""  # no channel has this name

_STALE_CHANNELS = StoredValue[dict[str, int] | None]("stale_channels", dict[str, int] | None, None)
_STALE_SINCE = StoredValue[int | None]("stale_since", int | None, None)
_DROPPED_UNTIL = StoredValue[int]("dropped_until", int, NEVER)


class Checkpoint(NamedTuple):
    """The monitor's state at `time`. `snapshot` is None at the start of the history."""

    time: int
    snapshot: bytes | None


class Checkpoints:
    """The stored checkpoints, and the range of them that is stale."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.stale_since: int | None = _STALE_SINCE.read_value(database)
        stale_channels = _STALE_CHANNELS.read_value(database)
        if stale_channels is None:  # format 1 did not store the channel names
            stale_channels = {} if self.stale_since is None else {EVERY_CHANNEL: self.stale_since}
        self.stale_channels = stale_channels  # the earliest changed time of each
        self.dropped_until: int = _DROPPED_UNTIL.read_value(database)  # by retention

    @property
    def newest_time(self) -> int:
        """The time of the newest checkpoint, or NEVER."""
        return int(self._db.query_scalar("SELECT coalesce(max(time), ?) FROM checkpoints", NEVER))

    def get_latest_before(self, time: int = FOREVER) -> Checkpoint:
        """Return the latest checkpoint before `time`, or an empty one at `dropped_until` if there is none."""
        query = "SELECT time, snapshot FROM checkpoints WHERE time < ? ORDER BY time DESC LIMIT 1"
        row = self._db.execute(query, [time]).fetchone()
        return Checkpoint(row[0], decompress_blob(row[1])) if row else Checkpoint(self.dropped_until, None)

    def save_snapshot(self, time: int, snapshot: bytes) -> None:
        """Store `snapshot` as the checkpoint at `time`, replacing any existing one."""
        self._db.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", (time, compress_blob(snapshot)))

    def delete_range(self, first: int, last: int) -> None:
        """Delete the checkpoints from `first` to `last`, inclusive."""
        self._db.execute("DELETE FROM checkpoints WHERE time BETWEEN ? AND ?", (first, last))

    def mark_stale(self, since: int, channels: Iterable[str] = (EVERY_CHANNEL,)) -> None:
        """Record that the measurements of `channels` have changed from `since` on.

        If `channels` is empty, only the checkpoints are recomputed.
        """
        for name in channels:
            self.stale_channels[name] = min(since, self.stale_channels.get(name, FOREVER))
        since = max(since, self.dropped_until + 1)
        self.set_stale_since(since if self.stale_since is None else min(since, self.stale_since))

    def set_stale_since(self, since: int | None) -> None:
        """Store `stale_since`. None means that nothing is stale, and clears `stale_channels`."""
        self.stale_since = since
        if since is None:
            self.stale_channels = {}
        _STALE_SINCE.write_value(self._db, since)
        _STALE_CHANNELS.write_value(self._db, self.stale_channels)

    def discard_earlier_history(self) -> None:
        """Make the newest checkpoint the start of the history, with nothing stale. It is for an in-memory copy."""
        self.dropped_until = max(self.dropped_until, self.newest_time)
        self.set_stale_since(None)

    def drop_oldest(self) -> int | None:
        """Make the next valid checkpoint the start of the history, and return its time.

        Returns None if there is no such checkpoint before the newest one.
        """
        valid_until = min(self.newest_time, FOREVER if self.stale_since is None else self.stale_since)
        query = "SELECT min(time) FROM checkpoints WHERE time > ? AND time < ?"
        time: int | None = self._db.query_scalar(query, self.dropped_until, valid_until)
        if time is not None:
            self.delete_range(NEVER, time - 1)
            self.dropped_until = time
            _DROPPED_UNTIL.write_value(self._db, time)
        return time
