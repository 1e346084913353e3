"""The option that the hub's commands share."""

from pathlib import Path

import click

state_option = click.option(
    "--state",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    envvar="DAMSIGHT_HUB_STATE",
    show_envvar=True,
    help="The hub's state directory.",
)
