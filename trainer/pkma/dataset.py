"""The zone forecast's training examples.

The gateway's scoring code builds them, so training and inference cannot differ.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edge_runtime.model.file import Model
from edge_runtime.model.tokens import MAX_TOKEN_VALUE, NEIGHBOURS, POINT_TOKENS, STEPS
from edge_runtime.readings import Indices, Readings, Times, Values
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.file import Site
from trainer.networks.loop import to_tensor

TOTAL_ROW_BUDGET = 40_000  # divided among the points, which contribute their latest readings
MIN_ROWS_PER_POINT, MAX_ROWS_PER_POINT = 60, 1500
_GAPS = POINT_TOKENS.index("gaps")


@dataclass(frozen=True)
class ForecastDataset:
    """One row for each reading, in time order: its value, its plain forecast, the local error scale `unit`, and the
    network's input.
    """

    columns: Indices  # the model's column of its point
    times: Times
    values: Values
    plain: Values
    unit: Values
    tokens: Tensor

    @property
    def target(self) -> Values:
        """The plain forecast's error, in multiples of `unit`."""
        return (self.values - self.plain) / self.unit

    def mask_neighbours(self) -> ForecastDataset:
        """Return a copy in which all neighbour tokens are zero."""
        tokens = self.tokens.clone()
        tokens[:, -NEIGHBOURS:] = 0
        return replace(self, tokens=tokens)


def build_forecast_dataset(site: Site, model: Model, readings: Readings) -> ForecastDataset:
    """Score `readings`, and return a row for each valid reading that has a predecessor, of the points that have a
    zone forecast in `model`.
    """
    columns, parts = np.array([model.columns.get(name, -1) for name in site.points]), []
    for table in Monitor(site, model).iter_batches(readings):
        if forecast_input := table.forecast_input:
            valid = ~np.isin(forecast_input.rows, list(table.faults)) & (
                forecast_input.tokens[:, _GAPS, -1] > 0
            )
            rows = forecast_input.rows[valid]
            forecast_arrays = (
                forecast_input.plain[valid],
                forecast_input.unit[valid],
                forecast_input.tokens[valid].astype(np.float32),
            )
            parts.append(
                (columns[table.points[rows]], table.times[rows], table.values[rows], *forecast_arrays)
            )
    points, times, values, plain, unit, tokens = (
        np.concatenate(arrays) for arrays in zip(*parts, strict=True)
    )
    order = np.argsort(times, kind="stable")
    return ForecastDataset(
        points[order],
        times[order],
        values[order],
        plain[order],
        unit[order],
        to_tensor(tokens[order], torch.device("cpu")),
    )


def select_latest_readings(site: Site, model: Model, readings: Readings) -> Readings:
    """Return `readings` with each point limited to its share of `TOTAL_ROW_BUDGET`. Loads are not limited."""
    count = int(np.clip(TOTAL_ROW_BUDGET // len(model.columns), MIN_ROWS_PER_POINT, MAX_ROWS_PER_POINT))
    return {
        name: series[-count:] if name in site.point_numbers else series for name, series in readings.items()
    }


def augment_batch(tokens: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return `tokens` and `target` with random sign flips, dropped neighbours, and outliers that the network must
    ignore.
    """
    count, device = len(tokens), tokens.device

    def sample_mask(probability: float, *shape: int) -> Tensor:
        return torch.rand(count, *shape, device=device) < probability

    tokens, sign = tokens.clone(), 1 - 2 * sample_mask(0.5).float()
    is_outlier = sample_mask(0.01, 1 + NEIGHBOURS, STEPS) | sample_mask(0.01, 1, STEPS)
    outlier_values = MAX_TOKEN_VALUE * (1 - 2 * sample_mask(0.5, 1, STEPS).float()).expand_as(is_outlier)
    error_tokens = [0, *range(-NEIGHBOURS, 0)]
    tokens[:, error_tokens, :STEPS] = (
        torch.where(is_outlier, outlier_values, tokens[:, error_tokens, :STEPS])
        * tokens[:, error_tokens, -1:]
    )
    tokens[:, -NEIGHBOURS:] *= ~sample_mask(0.1, NEIGHBOURS, 1)
    tokens[:, :, :STEPS] *= sign[:, None, None]
    tokens[:, _GAPS, :STEPS] *= sign[:, None]
    return tokens, target * sign
