"""Options that several commands share."""

from pathlib import Path

import click

state_option = click.option(
    "--state",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    envvar="DAMSIGHT_STATE",
    show_envvar=True,
    help="The gateway's state directory.",
)
site_option = click.option(
    "--site", metavar="NAME", help="Which site to show, if --state is a hub's directory."
)
DATETIME_TYPE = click.DateTime(
    ["%Y-%m-%d", *(f"%Y-%m-%d{t}%H:%M{s}{z}" for t in "T " for s in ("", ":%S") for z in ("", "%z"))]
)
