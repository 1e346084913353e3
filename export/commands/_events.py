"""`declare-event` and `end-event`, which send one order to each of many sites."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from edge_runtime.actions.action import Command
from edge_runtime.actions.commands import Decorator, Invocation, build_commands
from edge_runtime.clock import get_system_time
from edge_runtime.errors import DamsightError
from edge_runtime.protocol import topics
from edge_runtime.protocol.orders import RECEIPTS, Receipt
from edge_runtime.protocol.release import replace_unprintable
from export.commands._orders import OrderDispatcher, add_order_options
from export.commands._releases import ResponseTimeoutError, check_site_names

if TYPE_CHECKING:
    from export.release.delivery import Delivery

_MAX_CONNECTIONS = 16  # each spends most of its time waiting for retained messages


def build_event_command(name: str) -> click.Command:
    """Return the action's command `name`, for any number of sites."""
    epilog = (
        "It goes to each of SITES as a signed order. The exit status is 1 if any order is refused or cannot be sent, "
        "or else 3 if any gateway has not answered in time."
    )
    return build_commands(_send_orders, _list_options, [click.Argument(["sites"], nargs=-1)], epilog)[name]


def _list_options(command: Command) -> list[Decorator]:
    hub_option = click.option(
        "--all",
        "hub_state",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Every site of the hub that has this state directory.",
    )
    return [hub_option, add_order_options(command.requires_note, replaces=False)]


def _send_orders(
    invocation: Invocation, sites: tuple[str, ...], hub_state: Path | None, **options: Any
) -> None:
    from edge_runtime.mqtt.endpoint import parse_uplink_endpoint
    from export.hub.contact import read_contacts
    from export.hub.fleet import open_hub_store
    from export.release.delivery import Delivery

    if bool(sites) == bool(hub_state):
        raise click.UsageError("name the sites, or give --all")
    if hub_state:
        with open_hub_store(hub_state) as store:
            sites = tuple(sorted(read_contacts(store.database)))
    check_site_names(sites := tuple(dict.fromkeys(sites)))
    now, orders, failure_count = get_system_time(), {}, 0

    def send_order(site: str) -> tuple[str, bool]:
        dispatcher = OrderDispatcher(site, **options)
        with dispatcher.open_sender() as sender:
            request = invocation.build_request(
                dispatcher.by, dispatcher.note, sender.parse_time
            ).bind_to_time(now)
            return sender.send_order(request), bool(sender.status)

    # One connection collects the receipts, so that an offline gateway delays no other site's order.
    receipt_filter = topics.build_topic(sites[0] if len(sites) == 1 else "+", RECEIPTS) + "/+"
    with (
        closing(Delivery(parse_uplink_endpoint(options["broker"]), [], [receipt_filter])) as listener,
        ThreadPoolExecutor(_MAX_CONNECTIONS) as pool,
    ):
        futures = {site: pool.submit(send_order, site) for site in sites}
        for site, future in futures.items():
            while not future.done():
                listener.poll_messages(0.05)
            try:
                orders[site] = future.result()
            except (DamsightError, OSError) as error:
                failure_count += 1
                click.echo(replace_unprintable(f"{site}: NOT SENT: {error}"))
        order_ids = {site: order_id for site, (order_id, _) in orders.items()}
        receipts = _wait_for_receipts(
            listener, order_ids, 0 if options["no_wait"] else options["timeout"] / 1000
        )
    for site, (order_id, is_known) in orders.items():
        if receipt := receipts.get(site):
            failure_count += not receipt.done
            outcome = "REFUSED: " * (not receipt.done) + str(receipt.answer)
        else:
            outcome = f"order {order_id} waits at the broker."
            outcome += " The broker knows no gateway of that name: check its spelling." * (not is_known)
        click.echo(replace_unprintable(f"{site}: {outcome}"))
    if failure_count:
        raise click.ClickException(f"it failed at {failure_count} of {len(sites)} sites")
    if len(receipts) < len(orders) and not options["no_wait"]:
        raise ResponseTimeoutError(f"no answer yet from {len(orders) - len(receipts)} of {len(sites)} sites")


def _wait_for_receipts(
    listener: Delivery, order_ids: dict[str, str], timeout_seconds: float
) -> dict[str, Receipt]:
    """Return, by site, the valid receipts for `order_ids` that arrive within `timeout_seconds`."""
    receipt_topics = {site: topics.build_topic(site, RECEIPTS, id_) for site, id_ in order_ids.items()}
    deadline, receipts = time.monotonic() + timeout_seconds, {}
    while not listener.last_payloads.keys() >= set(receipt_topics.values()) and time.monotonic() < deadline:
        listener.poll_messages(0.1)
    for site, topic in receipt_topics.items():
        with suppress(ValueError, RecursionError):
            receipts[site] = msgspec.json.decode(listener.last_payloads.get(topic, b""), type=Receipt)
    return receipts
