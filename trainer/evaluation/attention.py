"""Extracts the attention weights of the zone forecast's network."""

import msgspec
import numpy as np
import pandas as pd

from edge_runtime.model.file import Model
from edge_runtime.model.tokens import LOADS, POINT_TOKENS
from edge_runtime.readings import Readings
from edge_runtime.site.file import Site
from trainer.evaluation.scoring import score_selected_readings
from trainer.pkma.dataset import select_latest_readings
from trainer.pkma.recipe import compute_attention_map, create_network, has_forecast_weights
from trainer.settings import Settings

AVERAGED_READING_COUNT = 200  # a point's attention is averaged over this many latest readings
_COLUMNS = ["point", "asking", "input", "weight"]


def compute_attention_maps(site: Site, model: Model, readings: Readings) -> pd.DataFrame:
    """Return the mean attention weights of the network in `model`.

    There is one row per point, query token (column `asking`) and key token (column `input`). There are none
    if the model has no such network.
    """
    if not has_forecast_weights(model):
        return pd.DataFrame(columns=_COLUMNS)
    latest = select_latest_readings(site, model, readings)
    points = [point for point in model.header.points if point.name in site.points and latest.get(point.name)]
    selected_readings = {point.name: latest[point.name][-AVERAGED_READING_COUNT:] for point in points}
    forecast_dataset = score_selected_readings(site, model, latest, selected_readings).forecast_dataset
    network = create_network(msgspec.convert(model.header.provenance["settings"], Settings), model)
    rows = []
    for point in points:
        column, names = (
            model.columns[point.name],
            [*POINT_TOKENS, *LOADS, *dict(point.forecasting.neighbours)],
        )
        present_tokens = np.flatnonzero(
            forecast_dataset.tokens.numpy()[forecast_dataset.columns == column, :, -1].any(axis=0)
        )
        weights = compute_attention_map(network, forecast_dataset, column)
        rows += [
            (point.name, names[i], names[j], weights[i, j])
            for i in present_tokens[present_tokens < len(weights)]
            for j in present_tokens
        ]
    return pd.DataFrame(rows, columns=_COLUMNS)
