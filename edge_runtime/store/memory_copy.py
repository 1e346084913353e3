"""Copies into memory the part of a gateway's database that scoring needs to continue without a disk."""

from collections.abc import Sequence
from pathlib import Path

from edge_runtime.model.lags import LOAD_MEMORY
from edge_runtime.store.database import IN_MEMORY, Database
from edge_runtime.store.store import DATABASE_FILENAME, Store
from edge_runtime.times import DAY, NEVER

_NEIGHBOUR_PERIOD = 2 * DAY  # of point readings before the checkpoint, for thermometers and formulas


def copy_recent_state(state_directory: Path, database: Database, log_events: Sequence[str]) -> None:
    """Copy into the empty in-memory `database` the stored values, the alerts, the remarks, operators' amendments, the
    log entries of `log_events`, the newest checkpoint, the loads that it needs, and the readings and scores since.
    It reads `state_directory` without writing to it.

    Raises one of `STORAGE_ERRORS` if the database there cannot be read.
    """
    assert database.path == IN_MEMORY
    uri = f"{(state_directory / DATABASE_FILENAME).absolute().as_uri()}?mode=ro"
    database.execute("ATTACH ? AS disk", [uri])
    with database.transaction():
        for table in ("sites", "channels", "facts", "alerts", "remarks"):
            database.execute(f"INSERT INTO {table} SELECT * FROM disk.{table}")
        database.execute("INSERT INTO amendments SELECT * FROM disk.amendments WHERE person != ''")
        placeholders = ", ".join("?" * len(log_events))
        database.execute(
            f"INSERT INTO log SELECT * FROM disk.log WHERE event IN ({placeholders})", log_events
        )
        database.execute("INSERT INTO checkpoints SELECT * FROM disk.checkpoints ORDER BY time DESC LIMIT 1")
        start = database.query_scalar("SELECT coalesce(max(time), ?) FROM checkpoints", NEVER)
        own_site = "site = (SELECT min(id) FROM sites)"
        database.executemany(
            f"INSERT INTO readings SELECT * FROM disk.readings WHERE {own_site} AND load = ? AND time >= ?",
            [(0, start - _NEIGHBOUR_PERIOD), (1, start - LOAD_MEMORY)],
        )
        database.execute(
            f"INSERT INTO scores SELECT * FROM disk.scores WHERE {own_site} AND time >= ?",
            [start - _NEIGHBOUR_PERIOD],
        )
        database.execute(  # a channel that is read rarely needs its last reading for the rate limit
            "INSERT OR IGNORE INTO readings SELECT r.* FROM channels AS c CROSS JOIN disk.readings AS r "
            "WHERE r.site = c.site AND r.load = c.load AND r.time = c.newest AND r.channel = c.id"
        )
    database.execute("DETACH disk")


def trim_memory_copy(store: Store) -> None:
    """Delete the history before the two newest checkpoints of the in-memory `store`, and its outgoing messages."""
    while (until := store.checkpoints.drop_oldest()) is not None:
        store.archive.delete_history(until - _NEIGHBOUR_PERIOD, until - LOAD_MEMORY)
    store.database.execute("DELETE FROM outbox")
