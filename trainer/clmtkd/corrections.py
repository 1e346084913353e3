"""Corrects two errors that all teachers' paths share, and that their weighted mean therefore keeps.

Ridge penalties and averaging shrink the response to the loads. And a point's departure at the end of its record does
not vanish on the next day, but fades over months.
"""

from collections.abc import Sequence

import numpy as np

from edge_runtime.readings import Values
from edge_runtime.times import DAY
from trainer.clmtkd.dataset import Dataset
from trainer.clmtkd.paths import Paths
from trainer.hst.point_fit import Fold, PointFit, compute_fold_weights
from trainer.hst.scales import compute_scale_bounds, from_curved_scale
from trainer.networks.loop import to_tensor

# This share of the gain's error in validation is corrected: the final fit has seen more readings.
GAIN_ERROR_SHARE = 0.25
MAX_GAIN_ERROR = 0.3  # a larger one comes from a trend or a fault
# The latest departure is a mean with the time constant `DEPARTURE_MEMORY`. `DEPARTURE_SHARE` of it is not noise.
DEPARTURE_MEMORY, DEPARTURE_SHARE, DEPARTURE_FADING_TIME = 12 * DAY, 0.7, 120 * DAY


def correct_paths(
    dataset: Dataset, paths: Paths, teacher_weights: Values, folds: Sequence[list[Fold]]
) -> Paths:
    """Return `paths` with each point's gain and latest departure corrected, alike in all teachers.

    `folds` are the forward errors, by point, of the teachers' mean under `teacher_weights` [teacher, point].
    """
    weights, curvatures = paths.weights.cpu().numpy().astype(np.float64), paths.curvatures.cpu().numpy()
    knots, knot_times = dataset.examples.columns["time knots"], np.array(dataset.examples.factors.knots)
    loads = slice(1, knots[0])  # the constant comes first
    for column, point in enumerate(dataset.points):
        point_weights, matrix = weights[:, :, column], point.matrix
        change = GAIN_ERROR_SHARE * estimate_gain_error(point, folds[column]) * point_weights[:, loads]
        point_weights[:, loads] += change
        point_weights[:, 0] -= change @ matrix[:, loads].mean(axis=0)

        fitted = from_curved_scale(matrix @ point_weights.T, curvatures, compute_scale_bounds(point.target))
        recency = np.exp((point.times - point.times[-1]) / DEPARTURE_MEMORY)
        departure = np.average(point.target - fitted @ teacher_weights[:, column], weights=recency)
        fading = np.exp(-np.abs(knot_times - point.times[-1]) / DEPARTURE_FADING_TIME)
        point_weights[:, knots] += DEPARTURE_SHARE * departure * fading
    return paths._replace(weights=to_tensor(weights, dataset.device))


def estimate_gain_error(point: PointFit, folds: list[Fold]) -> float:
    """Return the slope of the errors in `folds` against their predictions, within `MAX_GAIN_ERROR` of zero."""
    moments = [
        np.cov(
            fold.expected, fold.errors.values, aweights=point.compute_importance(slice(count, None)), ddof=0
        )[0]
        for count, fold in zip(point.counts, folds, strict=False)
    ]
    variance, covariance = compute_fold_weights(len(folds)) @ moments
    return float(np.clip(covariance / (variance + point.resolution**2), -MAX_GAIN_ERROR, MAX_GAIN_ERROR))
