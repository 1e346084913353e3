"""`damsight publish`."""

from pathlib import Path
from typing import Any

import click

from edge_runtime.command_line import INPUT_FILE
from export.commands._releases import DeliveryOptions, add_acceptance_options, add_delivery_options


@click.command()
@click.argument("models", nargs=-1, required=True, type=INPUT_FILE, metavar="MODEL...")
@add_delivery_options
@click.option(
    "--now", is_flag=True, help="Skip the comparison with the running model. All other checks apply."
)
@add_acceptance_options
@click.option("--accept-drift", is_flag=True, help="Accept the drift that retraining has reported.")
def command(
    models: tuple[Path, ...],
    key: Path,
    now: bool,
    alarms: tuple[str, ...],
    by: str,
    note: str,
    accept_drift: bool,
    **route: Any,
) -> None:
    """Sign models, send each to its site, and report what the gateways did.

    The exit status is 1 if a gateway refuses, and 3 if one has given no verdict in time.
    """
    from functools import partial

    from edge_runtime.model.file import read_model
    from edge_runtime.protocol.release import PART_SIZE
    from export.release.orders import build_acceptance, check_drifted_points
    from export.release.signing import Signer

    signer, delivery_options, sites, signers = Signer(key), DeliveryOptions(**route), [], {}
    for model in map(read_model, models):
        accepted = build_acceptance(by, note, alarms, check_drifted_points(model, accept_drift))
        sites.append(site := model.header.site)
        signers[site] = partial(signer.sign_release, site, model.content, now=now, acceptance=accepted)
    with delivery_options.open_delivery(sites) as delivery:
        part_size = delivery.part_size if delivery else PART_SIZE
        delivery_options.send_releases(
            delivery, {site: partial(sign, part_size=part_size) for site, sign in signers.items()}
        )
