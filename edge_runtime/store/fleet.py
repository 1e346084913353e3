"""The stored-value keys and the queries that only a hub uses. Its database holds every site of the fleet."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database, decompress_blob
from edge_runtime.store.stored_values import StoredStruct, StoredValue
from edge_runtime.times import NEVER

HUB_ID = StoredValue[str]("hub_id", str, "")  # random; it identifies the owner of a PostgreSQL schema
# The sites that a person has removed. A retained message does not add such a site again.
FORGOTTEN_SITES = StoredValue[set[str]]("forgotten", set[str], set())
LAST_COPIED_ENTRY = StoredValue[int]("silences_copied", int, 0)  # the number of the last log entry processed
LAST_DIGEST_TIME = StoredValue[int | None]("digest_sent", int | None, None)  # when it was due


class PendingOrder(msgspec.Struct):
    """A signed order that has no receipt yet."""

    envelope: bytes
    signed: int
    placed: int  # when it was last seen on the broker or republished


def get_contact_key(site: str) -> StoredStruct:
    """Return the key of the latest state of the gateway of `site`. The fleet is the sites that have one."""
    return StoredStruct(f"contact/{site}")


def get_description_key(site: str) -> StoredValue[bytes]:
    """Return the key of the latest `site` message of `site`."""
    return StoredValue(f"site/{site}", bytes, b"")


def get_settings_key(site: str) -> StoredValue[bytes]:
    """Return the key of the encoded `EditableSettings` of `site`."""
    return StoredValue(f"settings/{site}", bytes, b"")


def get_pending_orders_key(site: str) -> StoredValue[dict[str, PendingOrder]]:
    """Return the key of the pending orders of `site`, by id."""
    return StoredValue(f"orders/{site}", dict[str, PendingOrder], {})


def get_loss_key(site: str) -> StoredStruct:
    """Return the key of what the gateway of `site` has lost."""
    return StoredStruct(f"loss/{site}")


def get_dropped_until_key(site: str) -> StoredValue[int]:
    """Return the key of the time up to which the readings and scores of `site` were dropped to free space."""
    return StoredValue(f"dropped/{site}", int, NEVER)


def get_drop_logged_key(site: str) -> StoredValue[int]:
    """Return the key of the time at which a drop of the history of `site` was last logged."""
    return StoredValue(f"dropping logged/{site}", int, NEVER)


def get_summary_key(site: str) -> StoredStruct:
    """Return the key of the summary of the record of `site`."""
    return StoredStruct(f"summary/{site}")


def read_site_structs[T: msgspec.Struct](
    database: Database, prefix: Literal["contact", "summary"], struct_type: type[T]
) -> dict[str, T]:
    """Return the value of every `get_contact_key` or `get_summary_key`, decoded as `struct_type`, by site name."""
    rows = database.execute("SELECT name, value FROM facts WHERE name GLOB ?", [f"{prefix}/*"])
    decode = msgspec.msgpack.Decoder(struct_type).decode
    return {name.partition("/")[2]: decode(decompress_blob(value)) for name, value in rows}


def read_site_names(database: Database) -> dict[int, str]:
    """Return the name of every site by id. The lowest id is the hub's own."""
    return dict(database.execute("SELECT id, name FROM sites"))


def find_site_name(database: Database, site_id: int | str) -> str | None:
    """Return the name of the site `site_id`, which may be a number's text, or None if there is no such site."""
    name: str | None = database.query_scalar("SELECT name FROM sites WHERE id = ?", site_id)
    return name


def read_row_counts(database: Database) -> dict[str, int]:
    """Return the number of readings and scores ever stored, by site name."""
    return dict(database.execute("SELECT name, stored + scored FROM sites"))


def iter_encoded_alerts(database: Database) -> Iterator[tuple[int, bytes]]:
    """Yield the site id and the content of every stored alert."""
    for site_id, stored in database.execute("SELECT site, alert FROM alerts"):
        yield site_id, decompress_blob(stored)


def list_sites_with_log_rows(database: Database, after_number: int) -> set[str]:
    """Return the names of the sites that have a log row with a number above `after_number`."""
    query = "SELECT DISTINCT name FROM log CROSS JOIN sites WHERE number > ? AND id = site"
    return {name for (name,) in database.execute(query, [after_number])}


def list_distinct_log_events(
    archive: Archive, events: Sequence[str], first: int
) -> list[tuple[str, str, str, str]]:
    """Return each (event, kind, level, channel) that the site has logged since `first`, among `events`."""
    query = (
        "SELECT DISTINCT event, kind, level, channel FROM log WHERE site = ? AND at >= ? "
        f"AND event IN ({', '.join('?' * len(events))})"
    )
    return archive.database.execute(query, (archive.id, first, *events)).fetchall()
