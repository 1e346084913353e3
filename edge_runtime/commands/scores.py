"""`damsight-edge scores`."""

import sys
from pathlib import Path

import click

from edge_runtime.commands._options import site_option, state_option
from edge_runtime.commands._record import add_period_options, parse_period, wait_for_scores


@click.command()
@state_option
@site_option
@click.option("--point", help="Only this point.")
@add_period_options
def command(state: Path, site: str | None, point: str | None, since: str | None, until: str | None) -> None:
    """Print the gateway's scores as CSV."""
    from edge_runtime.scoring.score import write_csv
    from edge_runtime.store.sites import open_site_record

    with open_site_record(state, site) as (archive, zone, channels, store):
        if store and store.checkpoints.stale_since is not None and not wait_for_scores(state):
            click.echo(
                "Some of these scores will change, because late readings or an edit are not yet scored.",
                err=True,
            )
        if point and point not in channels:
            raise click.BadParameter(f"the site has no point {point!r}", param_hint="--point")
        first, last = parse_period(since, until, zone)
        scores = archive.get_point_scores(point, first, last) if point else archive.iter_scores(first, last)
        write_csv(scores, zone, sys.stdout)
