"""`damsight cancel`."""

from typing import Any

import click

from export.commands._orders import EXIT_STATUS_HELP, OrderDispatcher, add_order_options


@click.command(epilog=EXIT_STATUS_HELP)
@click.argument("site")
@click.argument("order_id", metavar="ORDER")
@add_order_options(needs_note=False, replaces=False)
def command(order_id: str, **options: Any) -> None:
    """Cancel an order that waits for a site's gateway. `damsight orders` lists them."""
    dispatcher = OrderDispatcher(**options)
    request = dispatcher.build_cancellation(order_id)
    with dispatcher.open_sender(order_ids=[order_id]) as sender:
        dispatcher.send_order(sender, request)
