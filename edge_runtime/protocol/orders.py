"""Signed orders from the centre to a gateway, and the gateway's receipts. docs/topics.md shows them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from edge_runtime.protocol import topics
from edge_runtime.protocol.release import Envelope, RejectedError, Statement, replace_unprintable
from edge_runtime.times import DAY

# The level of the topic after the site's name.
ORDERS = "orders"
RECEIPTS = "receipts"
SETTINGS = "settings"
# AWS IoT sends no retained message for a wildcard, so the ids of the latest orders are listed under this name.
INDEX = "index"
MAX_INDEXED_ORDERS = 200

ORDER_VALIDITY_PERIOD = 14 * DAY  # longer than most outages; an older order needs a person's review
MAX_EDITS = 1000
PREREQUISITES = "after"  # the argument that lists the orders on which an order builds

OrderId = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]


class Order(Statement, frozen=True, kw_only=True, tag="order"):
    """A signed request to a gateway. `counter` is the signing time in milliseconds since 1970."""

    by: Annotated[str, Meta(max_length=1000)]
    request: Annotated[str, Meta(max_length=40)]
    arguments: dict[str, Any]

    @property
    def prerequisites(self) -> list[str]:
        """The ids of the orders that must have been executed before this one."""
        ids = self.arguments.get(PREREQUISITES, [])
        return [str(id_) for id_ in (ids if isinstance(ids, list) else [ids])]

    @property
    def subjects(self) -> list[str]:
        """The alert ids or the channel name in `arguments`."""
        values = [self.arguments[key] for key in ("ids", "channel", "point") if key in self.arguments]
        return [str(name) for value in values for name in (value if isinstance(value, list) else [value])]

    def __str__(self) -> str:
        """Describe the order for logs, omitting the values of a site-file edit, which may be secret."""
        return replace_unprintable(" ".join([str(self.arguments.get("verb", self.request)), *self.subjects]))[
            :200
        ]


class Receipt(Struct, frozen=True, omit_defaults=True):
    """A gateway's response to an order."""

    format: Literal[1]
    id: str  # of the order's envelope
    done: bool
    answer: Any  # the request's answer, or why it was refused
    result: dict[str, Any] | None = None  # the result's fields, if `answer` is only its message


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    """A change to one key of the site file. Values are TOML text, and None means that the key is absent."""

    key: Annotated[tuple[str, ...], Meta(min_length=3, max_length=6)]
    old: str | None
    new: str | None


class EditableSettings(Struct, frozen=True):
    """The part of a site file that an order may change, without the addresses of its routes."""

    format: Literal[1]
    values: list[tuple[tuple[str, ...], str]]
    undo: list[Edit]  # the edits that would revert the latest order


def build_order_topic(site: str, id_: str) -> str:
    """Return the topic of the order `id_` for `site`."""
    return f"{topics.build_topic(site, ORDERS)}/{id_}"


class _Index(Struct):
    format: Literal[1]
    ids: Annotated[list[OrderId], Meta(max_length=MAX_INDEXED_ORDERS)]


def encode_index(ids: list[str]) -> bytes:
    """Encode the last `MAX_INDEXED_ORDERS` of `ids`, which are ordered oldest first."""
    return msgspec.json.encode(_Index(1, ids[-MAX_INDEXED_ORDERS:]))


def decode_index(payload: bytes) -> list[str]:
    """Return the order ids in `payload`, or none if it is malformed.

    The index is unsigned, and only locates orders.
    """
    try:
        return msgspec.json.decode(payload, type=_Index).ids
    except ValueError, RecursionError:
        return []


def read_order(envelope: Envelope) -> Order:
    """Decode the order in `envelope`, or raise RejectedError.

    The signature is not verified here: see `updates.orders.admit_order`.
    """
    try:
        return msgspec.json.decode(envelope.statement, type=Order)
    except (ValueError, RecursionError) as error:
        raise RejectedError(f"it is no order that this damsight understands ({str(error)[:200]})") from None
