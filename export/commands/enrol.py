"""`damsight enrol`."""

from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE

_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("site_file", type=INPUT_FILE)
@click.option(
    "--authority",
    required=True,
    type=_DIRECTORY,
    metavar="DIR",
    help="The directory with your ca.pem and ca.key.",
)
@click.option("--uplink", required=True, metavar="URL", help="The central broker, as the site will reach it.")
@click.option(
    "--out", required=True, type=_DIRECTORY, metavar="DIR", help="The site's directory, which must be new."
)
@click.option("--model", type=INPUT_FILE, help="The site's first model.")
@click.option("--trust", type=INPUT_FILE, help="signing.pub of the key that signs models.")
@click.option("--operator", type=INPUT_FILE, help="signing.pub of the key that signs orders.")
@click.option("--hosted", is_flag=True, help="For a dam without a gateway, which `damsight host` will run.")
def command(
    site_file: Path, authority: Path, uplink: str, out: Path, hosted: bool, **files: Path | None
) -> None:
    """Make a new site's certificate and settings, and gather all that its gateway needs in one directory."""
    from export.release.enrolment import enrol_site

    name = enrol_site(site_file, authority, uplink, out, hosted, **files)
    click.echo(f"Enrolled {name} in {out}. That directory holds the site's private key, so keep it secret.")
    if hosted:
        click.echo(f"`damsight host {out.absolute().parent}` runs it.")
    else:
        click.echo(f"Take it to the gateway, and run there: sudo systemd/install.sh --enrolled {out.name}")
