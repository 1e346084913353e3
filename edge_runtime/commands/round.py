"""`damsight-edge round`."""

from pathlib import Path

import click

from edge_runtime.actions.commands import by_option, print_result
from edge_runtime.actions.definitions.readings import ManualReading, RoundRequest
from edge_runtime.commands._options import state_option
from edge_runtime.commands._round import RoundOptions, add_round_options, import_round


@click.command()
@add_round_options
@state_option
@by_option
def command(options: RoundOptions, state: Path, by: str) -> None:
    """Check a sheet of manual readings, CSV or xlsx, and with --save store them.

    With --save, it ends with status 1 if it leaves out any row that is not stored already.
    """
    from edge_runtime.gateway.requests import submit_request
    from edge_runtime.store.effective_site import load_effective_site
    from edge_runtime.store.store import open_store

    def store_readings(readings: list[ManualReading]) -> None:
        print_result(submit_request(state, RoundRequest(readings=readings, by=by)))

    with open_store(state) as store:
        import_round(load_effective_site(store), store.archive, options, store_readings)
