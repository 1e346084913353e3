"""The hub's latest state of each gateway, in one small row, so that the fleet view reads no history."""

import msgspec

from edge_runtime.protocol.status import Status
from edge_runtime.store.database import Database
from edge_runtime.store.fleet import get_contact_key, read_site_structs
from edge_runtime.times import NEVER


class Contact(msgspec.Struct):
    """The latest state of one gateway. Times are by the hub's clock unless noted otherwise."""

    heard: int  # last message; without `status`, possibly the registration time
    status: Status | None = None
    recent_error: float | None = None
    alerted: int = NEVER  # the latest event of its alerts, by the gateway's clock
    behind: str = ""  # why the hub's copy is incomplete; empty if it is complete
    fetched: float = 0.0  # bytes of the catch-up budget in use at `fetched_at`
    fetched_at: int = 0
    orders: int = 0  # the number of orders without a receipt
    order_summaries: list[str] = []  # of the oldest of those
    refused_orders: int = 0  # the number that nobody has seen yet
    refusal_summaries: list[str] = []  # of the oldest of those
    release: str = ""  # the description of the release that waits for the gateway
    loss: str = ""  # what the gateway has lost; empty if nothing
    dropped: int = 0  # readings and scores deleted to free disk space


def read_contacts(database: Database) -> dict[str, Contact]:
    """Return the `Contact` of every site in the fleet, by site name."""
    return read_site_structs(database, "contact", Contact)


def read_contact(database: Database, site: str) -> Contact:
    """Return the `Contact` of `site`, or one with `heard=NEVER` if there is none."""
    return get_contact_key(site).read_struct(database, Contact) or Contact(NEVER)


def save_contact(database: Database, site: str, contact: Contact | None) -> None:
    """Store the `contact` of `site`. None removes the site from the fleet."""
    get_contact_key(site).write_struct(database, contact)
