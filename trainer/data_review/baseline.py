"""A quick, robust regression of one point on the loads and on time, against which the review measures defects."""

from collections.abc import Sequence

import numpy as np

from edge_runtime.model.factors import build_hat_basis
from edge_runtime.readings import Series, Times, Values, thin_series
from edge_runtime.times import DAY, YEAR
from trainer.hst.outliers import compute_huber_weights, estimate_robust_std
from trainer.trends.fit import build_step_terms
from trainer.trends.loads import LoadTerms

MIN_READINGS = 20
MAX_READINGS = 1000  # more add little, since their errors are strongly correlated
MAX_KNOTS = 20  # of the time curve, which otherwise has one for each year
LOAD_PENALTY = 2.0  # each load term is shrunk as if by this many readings with no response
BEND_PENALTY = 0.3  # on the time curve's second differences, so that it is straight across a gap
ITERATIONS = 3
# Normal white noise: its second differences have 6 times its variance.
SECOND_DIFFERENCE_TO_STD = 1.4826 / 6**0.5


class Baseline:
    """A Huber-weighted ridge regression of `series` on the loads, a piecewise linear time curve, and steps.

    `series` needs `MIN_READINGS` readings at which the level is known. `step_times` are the sorted times of the first
    readings after the steps. `scatter` is the robust standard deviation of the residuals, and at least `resolution`.
    """

    def __init__(
        self, series: Series, loads: LoadTerms, resolution: float, step_times: Sequence[int] = ()
    ) -> None:
        self.sample = sample = thin_series(series, MAX_READINGS)
        self._loads, self._step_times = loads, step_times
        knot_count = min(int(np.ptp(sample.times)) // YEAR + 2, MAX_KNOTS)
        self._knots = np.linspace(sample.times[0], sample.times[-1], knot_count).tolist()

        load_terms = np.hstack(loads.compute_terms(sample.times))
        design = np.hstack([load_terms, self._build_time_terms(sample.times)])
        load_count, median = load_terms.shape[1], float(np.median(sample.values))
        penalty = np.eye(design.shape[1]) * 1e-6
        penalty[range(load_count), range(load_count)] += LOAD_PENALTY * load_terms.var(axis=0)
        bends, knots = np.diff(np.eye(knot_count), 2, axis=0), slice(load_count, load_count + knot_count)
        penalty[knots, knots] += BEND_PENALTY * bends.T @ bends

        residuals = values = sample.values - median
        for _ in range(ITERATIONS):
            weighted = design.T * compute_huber_weights(
                residuals, max(estimate_robust_std(residuals), resolution)
            )
            weights = np.linalg.solve(weighted @ design + penalty, weighted @ values)
            residuals = values - design @ weights
        weights[knots] += median
        self._load_weights, self._time_weights = np.split(weights, [load_count])
        self.load_response: Values = load_terms @ self._load_weights  # at `sample`
        self.scatter = max(estimate_robust_std(residuals), resolution)

    def predict_values(self, times: Times) -> Values:
        """Return the expected values at the sorted `times`. Outside the fitted period, the time curve is constant."""
        # Interpolating a daily response keeps the cost independent of the logging rate.
        days = np.arange(times[0], times[-1] + DAY, DAY)
        knot_times = days if len(days) < len(times) else times
        load_response = np.interp(
            times, knot_times, np.hstack(self._loads.compute_terms(knot_times)) @ self._load_weights
        )
        knot_values, step_sizes = np.split(self._time_weights, [len(self._knots)])
        steps = np.cumsum(np.append(0, step_sizes))[np.searchsorted(self._step_times, times, "right")]
        return np.asarray(load_response + np.interp(times, self._knots, knot_values) + steps)

    def _build_time_terms(self, times: Times) -> Values:
        return np.hstack([build_hat_basis(times, self._knots), build_step_terms(times, self._step_times)])


def estimate_white_noise(values: Values) -> float:
    """Return the standard deviation of the white noise in `values`, from the median of their second differences."""
    return float(np.median(np.abs(np.diff(values, 2)))) * SECOND_DIFFERENCE_TO_STD
