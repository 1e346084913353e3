"""The stored-value keys of a hub's refused orders and pending releases."""

import msgspec

from edge_runtime.store.stored_values import StoredValue


class RefusedOrder(msgspec.Struct):
    """An order that was refused or has expired, and that nobody has seen yet."""

    id: str
    by: str
    signed: int
    summary: str
    subjects: list[str]
    reason: str


class PendingRelease(msgspec.Struct):
    """A signed release that its gateway has not received in full."""

    envelope: bytes
    placed: int  # when it was first seen on the broker, or last republished
    missing_parts: list[int]  # the indices of the parts that the hub has not fetched
    republications: int = 0


def get_refused_orders_key(site: str) -> StoredValue[list[RefusedOrder]]:
    """Return the key of the refused orders of `site`, oldest first."""
    return StoredValue(f"refused orders/{site}", list[RefusedOrder], [])


def get_pending_release_key(site: str) -> StoredValue[PendingRelease | None]:
    """Return the key of the pending release of `site`."""
    return StoredValue(f"release/{site}", PendingRelease | None, None)


def get_release_part_key(site: str, index: int) -> StoredValue[bytes | None]:
    """Return the key of part `index` of the pending release of `site`."""
    return StoredValue(f"release part/{site}/{index}", bytes | None, None)
