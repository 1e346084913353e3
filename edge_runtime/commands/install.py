"""`damsight-edge install`."""

from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE
from edge_runtime.commands._options import state_option


@click.command()
@click.argument("release", type=INPUT_FILE)
@state_option
def command(release: Path, state: Path) -> None:
    """Install a signed model release from a file, such as one on a USB stick.

    The gateway must be running. It checks the release just as it would one that came over MQTT.
    """
    from edge_runtime.gateway.offline_install import install_release

    for report in install_release(state, release):
        if report.failed:
            raise click.ClickException(str(report))
        click.echo(report)
