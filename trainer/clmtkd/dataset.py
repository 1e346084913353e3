"""The examples as network inputs: one row for each time slot, and one column for each point.

Training runs in stages. Each but the last ends at an origin of forward validation, and the last uses all readings.
"""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from edge_runtime.model.factors import OVERSHOOT, Factors
from edge_runtime.model.lags import compute_span_edges
from edge_runtime.readings import Times, Values
from edge_runtime.times import DAY, YEAR
from trainer.dataset.table import Examples
from trainer.hst.point_fit import PointFit
from trainer.hst.scales import compute_scale_bounds, from_curved_scale
from trainer.networks.loop import to_tensor

YEARS_AHEAD = 3  # the horizon of the synthetic inputs' dates
FLOOD_SHARE = 1 / 6  # of the synthetic inputs
FLOOD_RISE_TIMES = (2 * DAY, 200 * DAY)  # from a storm to a wet season


class Dataset:
    """The training tensors on `device`.

    `rows` maps each point's readings to row indices, and `times` holds the rows' times.
    """

    def __init__(self, examples: Examples, points: list[PointFit], device: torch.device) -> None:
        self.examples, self.points, self.device = examples, points, device
        timestamps, reading_counts = np.unique(
            np.concatenate([point.times for point in points]), return_counts=True
        )
        by_frequency = timestamps[np.argsort(-reading_counts, kind="stable")]
        slots, first_indices = np.unique(by_frequency // examples.slot, return_index=True)
        self.times: Times = by_frequency[first_indices]
        self.rows = [np.searchsorted(slots, point.times // examples.slot) for point in points]
        self.ends = to_tensor(
            np.column_stack([compute_scale_bounds(point.target) for point in points]), device
        )
        self.sequence = self.build_inputs(self.times)[1]

    def copy_with_loads(self, examples: Examples) -> Self:
        """Return a shallow copy that uses `examples`, which may differ only by having later load readings too."""
        extended = copy.copy(self)
        extended.examples = examples
        return extended

    def build_inputs(self, times: Times) -> tuple[Tensor, Tensor]:
        """Return the factors [time, factor] and the sequence [time, span, channel] at `times`."""
        factors, window = self.examples.factors, self.examples.compute_window(times)
        return to_tensor(factors.build_matrix(times, window), self.device), to_tensor(
            factors.build_sequence(times, window), self.device
        )

    def compute_weights(self, stage: int, held_out: bool = False) -> Tensor:
        """Return the weights [row, point] of the training readings of `stage`, or with `held_out` of the later
        ones. Each column sums to one.
        """
        weights = np.zeros((len(self.times), len(self.points)))
        for column, (point, rows) in enumerate(zip(self.points, self.rows, strict=True)):
            selection = slice(point.counts[stage], None) if held_out else slice(point.counts[stage])
            np.add.at(weights[:, column], rows[selection], point.compute_importance(selection))
        return to_tensor(weights, self.device)

    def compute_residuals(self, paths: Tensor, curvatures: Tensor | None = None) -> Tensor:
        """Return the residuals [model, row, point] of the linear `paths` [model, factor, point], with zero where
        there is no reading.

        `curvatures` [model] are those of the paths' scales, and default to zero.
        """
        weights = paths.cpu().numpy()
        curvature_values = np.zeros(len(paths)) if curvatures is None else curvatures.cpu().numpy()
        residuals = np.zeros((len(self.points), len(self.times), len(paths)), np.float32)
        for column, (point, rows) in enumerate(zip(self.points, self.rows, strict=True)):
            fitted = from_curved_scale(
                point.matrix @ weights[:, :, column].T, curvature_values, compute_scale_bounds(point.target)
            )
            residuals[column, rows] = point.target[:, None] - fitted
        return torch.from_numpy(residuals).permute(2, 1, 0).contiguous().to(self.device)

    def sample_synthetic_inputs(self, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` synthetic factors and sequences for the teachers to label: future dates, and loads that
        may never have occurred.

        All start from the loads of a day in the record. Half get the other loads from another day, and half get a
        history of the first load that is a blend of two days'. `FLOOD_SHARE` of them end in a flood.
        """
        factors, rng = self.examples.factors, np.random.default_rng(int(torch.randint(2**31, ())))
        times = rng.integers(self.times[0], self.times[-1] + 1, count)
        window, half = self.examples.compute_window(times), count // 2
        if factors.level:
            window[::2, :, 1:] = window[rng.permutation(count)][::2, :, 1:]
        other = window[rng.permutation(count)[:half], :, :1]
        window[:half, :, :1] += rng.uniform(-0.25, 1, (half, 1, 1)) * (other - window[:half, :, :1])
        if factors.level:
            flooded = slice(count - int(FLOOD_SHARE * count), None)
            window[flooded] = add_floods(factors, window[flooded], rng)
        times += ((factors.last - times) // YEAR + rng.integers(1, YEARS_AHEAD + 1, count)) * YEAR
        return to_tensor(factors.build_matrix(times, window), self.device), to_tensor(
            factors.build_sequence(times, window), self.device
        )


def add_floods(factors: Factors, window: Values, rng: np.random.Generator) -> Values:
    """Return `window` [time, span, load] with the level rising to a random peak above its range in training."""
    level, ages = factors.loads[0], compute_span_edges(factors.step)[:-1]
    peaks = rng.uniform(1, 1 + OVERSHOOT, (len(window), 1))
    shortest, longest = np.log(FLOOD_RISE_TIMES).tolist()
    rise_times = np.exp(rng.uniform(shortest, longest, (len(window), 1)))
    rises = (peaks - factors.compute_heads(window)) * np.exp(-ages / rise_times)
    flooded = window.copy()
    flooded[:, :, 0] += rises * (level.high - level.low) / level.scale
    return flooded


def sample_rows(weights: Tensor, count: int, emphasis: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    """Sample `count` row indices in proportion to `weights` [row, point], times each model's `emphasis` [model,
    row] if given.

    Return the indices and the importance weight of each sampled reading.
    """
    rows = torch.multinomial(weights.mean(dim=1) * emphasis, count, replacement=True)
    return rows, weights[rows] / weights[rows].mean(dim=-1, keepdim=True)
