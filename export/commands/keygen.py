"""`damsight keygen`."""

from pathlib import Path

import click


@click.command()
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The directory for signing.key and signing.pub.",
)
def command(out: Path) -> None:
    """Make a key with which to sign releases or orders."""
    from edge_runtime.protocol.release import shorten_hex
    from export.release.signing import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, generate_keys

    click.echo(f"Made the key {shorten_hex(generate_keys(out))}.")
    click.echo(f"Keep {out / PRIVATE_KEY_FILE} secret, and give {out / PUBLIC_KEY_FILE} to each gateway:")
    click.echo("as its --trust if the key is to sign models, or as its --operator if it is to sign orders.")
