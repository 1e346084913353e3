"""`damsight trust`."""

from pathlib import Path
from typing import Any

import click

from edge_runtime.command_line import INPUT_FILE
from export.commands._releases import DeliveryOptions, add_delivery_options


@click.command()
@click.argument("sites", nargs=-1, required=True, metavar="SITE...")
@add_delivery_options
@click.option("--also", multiple=True, type=INPUT_FILE, help="The signing.pub of another key to trust.")
@click.option("--alone", is_flag=True, help="Trust no other key than --key.")
def command(sites: tuple[str, ...], key: Path, also: tuple[Path, ...], alone: bool, **route: Any) -> None:
    """Set which keys the sites trust: --key and those of --also. Every other key is revoked for good.

    To replace a key, first run it with --key OLD --also NEW, and then with --key NEW --alone.
    """
    from functools import partial

    from edge_runtime.protocol.release import MAX_KEYS
    from edge_runtime.updates.keys import read_public_keys
    from export.release.signing import Signer

    if bool(also) == alone:
        raise click.UsageError("give either --also for each other key that is to stay, or --alone")
    signer, delivery_options = Signer(key), DeliveryOptions(**route)
    other_keys = {public_key for path in also for public_key in read_public_keys(path)}
    if len(other_keys | {signer.public_key}) > MAX_KEYS:
        raise click.UsageError(f"a gateway trusts {MAX_KEYS} keys at most")
    with delivery_options.open_delivery(sites) as delivery:
        delivery_options.send_releases(
            delivery, {site: partial(signer.sign_key_list, site, other_keys) for site in sites}
        )
