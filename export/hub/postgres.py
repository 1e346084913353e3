"""Replicate the hub's data to PostgreSQL. `postgres_process` runs this module as a subprocess.

It only reads the hub's database. Each changed time block replaces the same block in PostgreSQL, in the transaction
that also records the replicated version. Backfill, outage recovery and corrections therefore share one code path.
"""

import ipaddress
import math
import os
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.notification import format_group_summary
from edge_runtime.alerts.zone_movements import group_zone_movements
from edge_runtime.errors import DamsightError
from edge_runtime.protocol.description import decode_site
from edge_runtime.store import blocks
from edge_runtime.store.database import Database
from edge_runtime.store.fleet import HUB_ID, get_description_key, get_dropped_until_key, read_site_names
from edge_runtime.times import to_datetime
from export.hub.fleet import FleetRow, open_hub_store, read_fleet, read_open_alerts
from export.hub.postgres_process import ReplicationJob
from export.hub.postgres_schema import OwnedSchema
from export.hub.settings import HubError

MAX_TRANSACTION_ROWS = 20_000
_MAX_TRANSACTION_BLOCKS = 2000
_POLL_SECONDS, _RETRY_SECONDS = 1.0, 3.0

type Row = tuple[Any, ...]
_to_datetime_cached = lru_cache(maxsize=64)(to_datetime)  # the rows of a scan share one timestamp


def connect_to_postgres(job: ReplicationJob) -> psycopg.Connection:
    """Connect in autocommit mode. For a remote server, `sslmode` defaults to verify-full."""
    url_options = conninfo_to_dict(job.url)
    defaults = {
        "sslmode": "prefer"
        if _is_local_host(str(url_options.get("hostaddr") or url_options.get("host", "")))
        else "verify-full",
        "connect_timeout": 10,
        "tcp_user_timeout": 60_000,
        "keepalives_idle": 30,
        "client_encoding": "UTF8",
        "application_name": "damsight hub",
    }
    options: dict[str, Any] = defaults | url_options | {"password": job.password}
    # A prepared statement belongs to one server connection, which a pooler changes between transactions.
    return psycopg.connect(autocommit=True, prepare_threshold=None, **options)


class Replicator:
    """Writes the changes in `database` to `schema`, which it creates if necessary.

    Raises `HubError` if it cannot use the schema: see `OwnedSchema.claim_schema`.
    """

    def __init__(self, connection: psycopg.Connection, schema: str, database: Database) -> None:
        self._postgres, self._database = connection, database
        self._written: dict[str, dict[str, list[Row]]] = {}  # the rows of the small tables, by site
        self._channels: dict[str, tuple[bytes, list[Row]]] = {}
        writer = f"{socket.gethostname()}:{database.path.parent.resolve()}"
        if not (owner := HUB_ID.read_value(database)):
            raise HubError("the hub has not stored its id yet")
        self._schema = OwnedSchema(connection, schema, owner, writer)
        version = self._schema.claim_schema()
        self._version = min(version, blocks.get_last_version(database))  # the hub may have been restored

    def write_changes(self) -> bool:
        """Replicate one transaction's batch of changed blocks. Return whether there were any."""
        site_names = read_site_names(self._database)
        periods: dict[str, list[Row]] = defaultdict(list)
        rows: dict[str, list[Row]] = defaultdict(list)
        version, get_dropped_until = (
            self._version,
            lru_cache(lambda site: get_dropped_until_key(site).read_value(self._database)),
        )
        with self._database.transaction():  # one snapshot, so that no rows are dropped between queries
            for block_version, site_id, block in blocks.list_changes_since(
                self._database, version, _MAX_TRANSACTION_BLOCKS
            ):
                if site_id not in site_names or sum(map(len, rows.values())) >= MAX_TRANSACTION_ROWS:
                    break
                version, site = block_version, site_names[site_id]
                if block.table == "log" or block.time_range[0] > get_dropped_until(site):
                    # PostgreSQL keeps what the hub drops.
                    for table, source_rows in blocks.read_block_rows(self._database, site_id, block).items():
                        periods[table].append((site, *map(to_datetime, block.time_range)))
                        rows[table] += self._convert_rows(table, site, source_rows)
        if version == self._version:
            return False
        with self._schema.transaction(), self._postgres.cursor() as cursor:
            for table, table_periods in periods.items():
                delete = sql.SQL("DELETE FROM {} WHERE site = %s AND time BETWEEN %s AND %s")
                cursor.executemany(delete.format(sql.Identifier(table)), table_periods)
                self._insert_rows(table, rows[table])
            cursor.execute("UPDATE hub SET version = %s", [version])
        self._version = version
        return True

    def write_current_state(self, is_receiving: bool, is_caught_up: bool) -> None:
        """Rewrite the changed rows of `sites`, `channels` and `alerts`. If `is_caught_up`, also set `hub.written`."""
        database = self._database
        fleet, alerts = read_fleet(database, is_receiving), read_open_alerts(database)
        site_names = read_site_names(database)
        site_ids = {row.id for row in fleet} | {min(site_names)}  # the first is the hub itself
        current_rows = {
            "sites": {row.site: [_to_site_row(row)] for row in fleet},
            "channels": {row.site: self._get_channel_rows(row.site) for row in fleet},
            "alerts": {
                site_names[site_id]: [*map(_to_alert_row, group_zone_movements(alerts[site_id]))]
                for site_id in site_ids
            },
        }
        with self._schema.transaction():
            for table, by_site in current_rows.items():
                previous_rows = self._written.get(table)
                changed = [
                    site_name
                    for site_name in by_site.keys() | (previous_rows or {})
                    if by_site.get(site_name) != (previous_rows or {}).get(site_name)
                ]
                delete = sql.SQL("DELETE FROM {} WHERE %s OR site = ANY(%s)").format(sql.Identifier(table))
                if changed or previous_rows is None:
                    self._postgres.execute(delete, (previous_rows is None, changed))
                    self._insert_rows(table, [row for site in changed for row in by_site.get(site, ())])
            if is_caught_up:
                self._postgres.execute("UPDATE hub SET written = now()")
        self._written = current_rows

    def _convert_rows(self, table: str, site: str, cursor: Iterable[Row]) -> list[Row]:
        if table == "corrections":
            return [
                (site, _to_datetime_cached(row[0]), row[1], _to_datetime_cached(row[2]), *row[3:])
                for row in cursor
            ]
        return [(site, _to_datetime_cached(row[0]), *row[1:]) for row in cursor]

    def _get_channel_rows(self, site: str) -> list[Row]:
        payload = get_description_key(site).read_value(self._database)
        if self._channels.get(site, (None,))[0] != payload:
            channels = decode_site(payload).channels if payload else {}
            rows = [
                (
                    site,
                    name,
                    channel.role,
                    channel.unit,
                    *(
                        limit if math.isfinite(limit) else None
                        for limit in (channel.limits.low, channel.limits.high)
                    ),
                )
                for name, channel in channels.items()
            ]
            self._channels[site] = payload, rows
        return self._channels[site][1]

    def _insert_rows(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        statement = sql.SQL("COPY {} FROM STDIN").format(sql.Identifier(table))
        with self._postgres.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:  # PostgreSQL's text has no NUL
                copy.write_row([cell.replace("\0", " ") if type(cell) is str else cell for cell in row])


def _to_site_row(row: FleetRow) -> Row:
    counts = row.alarms, row.watches, row.unacknowledged
    contact = row.silent, _to_optional_datetime(row.heard), row.model
    return row.site, row.state, row.kind, *contact, *counts, row.error, row.complete, "; ".join(row.remarks)


def _to_alert_row(group: list[Alert]) -> Row:
    alert, condition = group[0], group[0].condition
    times = map(_to_optional_datetime, (alert.since, condition.time, alert.ended))
    text_columns = format_group_summary(group), alert.by, alert.note
    return (
        alert.site,
        alert.id,
        condition.channel,
        condition.kind,
        condition.level,
        alert.state,
        *times,
        condition.measured,
        condition.expected,
        *text_columns,
    )


def _to_optional_datetime(millis: int | None) -> datetime | None:
    return None if millis is None else to_datetime(millis)


def _is_local_host(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host in ("", "localhost") or host.startswith("/")


def _read_hub_updates(is_receiving: threading.Event) -> None:
    """Set or clear `is_receiving` for each line from the hub, and exit when standard input closes."""
    for line in sys.stdin.buffer:
        is_receiving.set() if msgspec.json.decode(line) else is_receiving.clear()
    os._exit(0)


def main() -> None:
    """Read a `ReplicationJob` from standard input, then replicate until that input closes, retrying after errors."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the hub ends it
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=ReplicationJob)
    is_receiving, last_reported = threading.Event(), None
    threading.Thread(target=_read_hub_updates, args=[is_receiving], daemon=True).start()
    while True:
        try:
            with open_hub_store(Path(job.state)) as store, connect_to_postgres(job) as connection:
                replicator, inode = (
                    Replicator(connection, job.schema, store.database),
                    store.database.path.stat().st_ino,
                )
                while store.database.path.stat().st_ino == inode:  # until a damaged database is replaced
                    deadline = time.monotonic() + 10 * _POLL_SECONDS
                    while (is_behind := replicator.write_changes()) and time.monotonic() < deadline:
                        pass
                    started = time.monotonic()
                    replicator.write_current_state(is_receiving.is_set(), is_caught_up=not is_behind)
                    if last_reported != "":
                        print(last_reported := "", flush=True)
                    # Reading a large fleet is slow, so the poll interval scales with the time taken.
                    time.sleep(0 if is_behind else max(_POLL_SECONDS, 10 * (time.monotonic() - started)))
        except (psycopg.Error, DamsightError, OSError) as error:
            if last_reported != (error_message := " ".join(str(error).split())[:500]):
                print(last_reported := error_message, flush=True)
            time.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    main()
