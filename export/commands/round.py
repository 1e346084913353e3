"""`damsight round`."""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from edge_runtime.actions.definitions.readings import ManualReading, RoundRequest
from edge_runtime.commands._round import RoundOptions, add_round_options, import_round
from export.commands._hub import state_option
from export.commands._orders import EXIT_STATUS_HELP, OrderDispatcher, add_order_options


@click.command(epilog=EXIT_STATUS_HELP)
@click.argument("site")
@add_round_options
@state_option
@add_order_options(needs_note=False, always_sends=False)
def command(options: RoundOptions, state: Path, **route: Any) -> None:
    """Check a round's sheet (CSV or xlsx) against the hub's copy, and with --save send it as a signed order.

    The note goes to the readings that have no remark of their own.
    """
    from edge_runtime.store.sites import open_site_record, read_description

    if options.save and not (route["key"] and route["broker"]):
        raise click.UsageError("--save sends a signed order, so it needs --key and --broker.")
    dispatcher = OrderDispatcher(**route)

    def send_round(readings: list[ManualReading]) -> None:
        # The note goes into the readings, because gateways before 0.3.0 refuse a round that has one.
        readings = [replace(reading, note=reading.note or dispatcher.note or "") for reading in readings]
        with dispatcher.open_sender() as sender:
            dispatcher.send_order(sender, RoundRequest(readings=readings, by=dispatcher.by))

    with open_site_record(state, dispatcher.site) as record:
        if not (site := read_description(record.archive.database, dispatcher.site)):
            raise click.ClickException(
                f"the hub in {state} has not been told the channels of {dispatcher.site} yet"
            )
        import_round(site, record.archive, options, send_round)
