"""`damsight forget`."""

from pathlib import Path

import click

from edge_runtime.actions.commands import by_option
from export.commands._hub import state_option


@click.command()
@click.argument("site")
@state_option
@by_option
@click.option("--note", required=True, help="Why, for the log.")
def command(site: str, state: Path, by: str, note: str) -> None:
    """Take a retired or mistyped site off the fleet, and end the alarm about its silence.

    Its record stays, and it comes back if its gateway calls again. The hub must be running.
    """
    from edge_runtime.service.control import ServiceNotRunningError, call_service
    from export.hub.fleet import open_hub_store

    with open_hub_store(state):
        try:
            click.echo(call_service(state, "forget", {"site": site, "by": by, "note": note}))
        except ServiceNotRunningError:
            raise click.ClickException(f"no hub is running in {state}: start it first") from None
