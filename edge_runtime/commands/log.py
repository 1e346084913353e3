"""`damsight-edge log`."""

from pathlib import Path

import click

from edge_runtime.commands._options import site_option, state_option


@click.command()
@state_option
@site_option
@click.option("--channel", default="", metavar="NAME", help="Only this channel's entries.")
def command(state: Path, site: str | None, channel: str) -> None:
    """Print who did what, when and why, as CSV with the newest first."""
    import sys

    from edge_runtime.alerts.log import AlertLog, write_log_csv
    from edge_runtime.store.sites import open_site_record

    with open_site_record(state, site, default_to_hub=True) as record:
        if channel and channel not in record.channels:
            raise click.BadParameter(f"the site has no channel {channel!r}", param_hint="--channel")
        write_log_csv(
            (entry for _, entry in AlertLog(record.archive).iter_entries(channel)), record.zone, sys.stdout
        )
