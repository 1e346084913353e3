"""`damsight rollback`."""

from pathlib import Path
from typing import Any

import click

from export.commands._releases import DeliveryOptions, add_acceptance_options, add_delivery_options


@click.command()
@click.argument("sites", nargs=-1, required=True, metavar="SITE...")
@add_delivery_options
@add_acceptance_options
def command(
    sites: tuple[str, ...], key: Path, alarms: tuple[str, ...], by: str, note: str, **route: Any
) -> None:
    """Sign a release that takes each site back to the model that it ran before.

    If a release has not taken effect yet, that release is cancelled instead.
    """
    from functools import partial

    from export.release.orders import build_acceptance, select_rollback_target
    from export.release.signing import Signer

    signer, delivery_options, accepted = (
        Signer(key),
        DeliveryOptions(**route),
        build_acceptance(by, note, alarms),
    )
    if not delivery_options.broker:
        raise click.UsageError(
            "rollback needs --broker. For a USB stick, sign the earlier model: publish MODEL --now --out DIR"
        )
    with delivery_options.open_delivery(sites) as delivery:
        assert delivery
        targets = {
            site: select_rollback_target(
                site, delivery.statuses.get(site), delivery.get_pending_release(site)
            )
            for site in sites
        }
        delivery_options.send_releases(
            delivery,
            {site: partial(signer.sign_rollback, site, sha256, accepted) for site, sha256 in targets.items()},
        )
