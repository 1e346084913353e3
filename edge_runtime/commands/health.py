"""`damsight-edge health`."""

import sys
from pathlib import Path

import click

from edge_runtime.commands._options import state_option


@click.command()
@state_option
def command(state: Path) -> None:
    """Exit with 0 if the gateway is running and has no problem."""
    from edge_runtime.service.status import read_status, summarize_health

    healthy, reasons = summarize_health(read_status(state))
    click.echo(reasons)
    sys.exit(0 if healthy else 1)
