"""Builds a gateway's service from its input files, both at a dam and at the centre."""

import filecmp
from pathlib import Path

from edge_runtime.gateway.service import GatewayService
from edge_runtime.model.file import read_model
from edge_runtime.site.file import read_site
from edge_runtime.updates.keys import read_public_keys
from edge_runtime.updates.model_repository import INITIAL_MODEL_FILENAME


def create_gateway_service(
    site_file: Path,
    state: Path,
    model: Path | None,
    trust: Path | None,
    operator: Path | None,
    broker: str | None,
    uplink: str | None = None,
) -> GatewayService:
    """Create the service from the arguments of `damsight-edge run`. Raises DamsightError if one is invalid."""
    site, first_model = read_site(site_file), None
    # An unchanged --model is not validated again and cannot prevent a start: a later release may have replaced it.
    if model and not (
        (state / INITIAL_MODEL_FILENAME).exists()
        and filecmp.cmp(model, state / INITIAL_MODEL_FILENAME, shallow=False)
    ):
        read_model(model).check_compatibility(site)
        first_model = model.read_bytes()
    keys, operators = (read_public_keys(path) if path else [] for path in (trust, operator))
    return GatewayService(site_file, site, state, broker, uplink, keys, first_model, operators)
