"""Teachers that use neighbouring points' readings as privileged information, which the student never sees.

One point's few hundred readings give a noisy estimate of its response to the loads. These teachers regress it on
the most correlated points, and combine those points' responses with the regression coefficients. It keeps its own
time term.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from edge_runtime.readings import Values
from edge_runtime.times import YEAR
from trainer.hst.point_fit import PointFit

MAX_NEIGHBOURS = 3  # eight did no better on real dams
RIDGE_PENALTY = 0.01  # per reading, so that nearly collinear neighbours share their weight
PERIOD_TOLERANCE = 0.05  # of a point's record: the allowed offset of a neighbour's start and origins
LEVEL_MEMORY = YEAR / 2  # time constant of the mean in which both paths agree before an origin


def compute_borrowed_paths(points: Sequence[PointFit], correlations: Values, paths: np.ndarray) -> np.ndarray:
    """Return `paths` [stage, teacher, factor, point] with each point's load response replaced by a combination of
    its neighbours'.

    `correlations` [point, point] selects the neighbours. A point without neighbours is unchanged.
    """
    borrowed = paths.copy()
    for column, point in enumerate(points):
        closest = np.argsort(-np.abs(correlations[column]), kind="stable")
        usable = (n for n in closest if n != column and _has_same_period(point, points[n]))
        if not (neighbour_indices := list(islice(usable, MAX_NEIGHBOURS))):
            continue
        matrix, knots = point.matrix, point.examples.columns["time knots"]
        for stage, count in enumerate(point.counts):
            point_paths, times = paths[stage, :, :, column], point.times[:count]
            path = paths[stage][:, :, neighbour_indices] @ _fit_neighbour_coefficients(
                point, [points[n] for n in neighbour_indices], stage
            )
            path[:, knots] = point_paths[:, knots]
            recent = np.average(matrix[:count], axis=0, weights=np.exp((times - times[-1]) / LEVEL_MEMORY))
            path[:, point.examples.columns["constant"][0]] += (point_paths - path) @ recent
            borrowed[stage, :, :, column] = path
    return borrowed


def _has_same_period(point: PointFit, other: PointFit) -> bool:
    """Return whether both records start and reach each origin at about the same time.

    Later readings would leak into validation.
    """
    point_times, other_times = (
        point_fit.times[np.array([1, *point_fit.counts]) - 1] for point_fit in (point, other)
    )
    return bool(np.abs(point_times - other_times).max() <= PERIOD_TOLERANCE * np.ptp(point_times))


def _fit_neighbour_coefficients(point: PointFit, neighbours: Sequence[PointFit], stage: int) -> Values:
    """Return the ridge coefficients of `point` on `neighbours`, whose readings are interpolated to its times."""
    training_slice = slice(point.counts[stage])
    neighbour_values = np.column_stack(
        [
            np.interp(point.times[training_slice], o.times[: o.counts[stage]], o.target[: o.counts[stage]])
            for o in neighbours
        ]
    )
    covariance = np.cov(neighbour_values, point.target[training_slice], rowvar=False, ddof=0)
    return np.asarray(
        np.linalg.solve(covariance[:-1, :-1] + RIDGE_PENALTY * np.eye(len(neighbours)), covariance[:-1, -1])
    )
