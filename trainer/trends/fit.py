"""Decomposes one point's readings into load effects, a smooth curve in time, and sudden shifts.

An initial robust fit finds outliers and the approximate load effects. The readings are then averaged over
time bins, and `Regression` gives the curve with its uncertainty.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from edge_runtime.model.factors import build_hat_basis
from edge_runtime.readings import Mask, Series, Times, Values, estimate_resolution, thin_series
from edge_runtime.times import DAY, YEAR
from trainer.hst.outliers import compute_huber_weights, find_gross_outliers
from trainer.trends.loads import LoadTerms
from trainer.trends.regression import Estimate, Posterior, Regression, build_curve_terms

MAX_READINGS = 800  # more add little, since the noise is autocorrelated
MAX_BINS, MIN_BIN_WIDTH = 130, 14 * DAY
OUTLIER_THRESHOLD = 6.0  # standard deviations from the median of the neighbouring readings
MAX_YEARLY_KNOTS = 20
MAX_SHIFTS = 3
SHIFT_MARGIN_BINS = 3  # required on each side, to show that a shift persists
MIN_SHIFT_SCORE = 3.0  # standard errors from which a step gets a trial fit
MIN_SHIFT_SIZE = 5.0  # in standard deviations of the surrounding readings
SHIFT_PRIOR_STD = 30.0  # a shift's likely size, in standard deviations of the noise
MIN_SHIFT_LOG_BAYES_FACTOR = 7.0  # high, because the shift's time was searched for
_MAD_TO_STD = 1.4826  # a normal's standard deviation over its median absolute deviation


class TrendShift(NamedTuple):
    """A sudden, lasting change in a point's value, with its `size` in the point's unit."""

    time: int  # of the first reading after it
    size: float


class TrendFit:
    """The fit of one point's readings to the loads and to time.

    `series` holds valid measurements at which the level is known, and they must not all be equal. `declared_shifts`
    lists the times of all shifts if the site file gives them; if it is None, shifts are searched for. `compute_gains`
    gives the relative response to the level at any times, if it is not constant. `scatter` is the residuals' standard
    deviation, and `load_effect_range` the range of the load effect.
    """

    def __init__(
        self,
        series: Series,
        loads: LoadTerms,
        declared_shifts: Sequence[int] | None = None,
        compute_gains: Callable[[Times], Values] | None = None,
    ) -> None:
        self.first, self.last, self._loads = int(series.times[0]), int(series.times[-1]), loads
        sample = thin_series(series, MAX_READINGS)
        self._compute_gains = compute_gains
        terms = self._build_load_terms(sample.times)
        is_inlier, weights, noise = _fit_robust_ridge(sample, terms)
        sample, terms = sample[is_inlier], terms[is_inlier]
        self._median = float(np.median(sample.values))

        bin_indices = (sample.times - self.first) // max(
            MIN_BIN_WIDTH, (self.last - self.first) // MAX_BINS + 1
        )
        bin_starts = np.flatnonzero(np.diff(bin_indices, prepend=-1))
        counts = np.diff(bin_starts, append=len(bin_indices))

        def average_bins(table: Values) -> Values:
            return np.asarray((np.add.reduceat(table, bin_starts).T / counts).T)

        # The initial fit used every reading, so its weights are the prior means. The binned fit only corrects them.
        self._prior_means = weights
        residuals = sample.values - self._median - terms @ self._prior_means
        total_std = np.std(terms @ self._prior_means) + noise
        priors = 0.3 * total_std / noise / np.maximum(terms.std(axis=0), 1e-9 * np.abs(terms).max())
        times = average_bins(sample.times.astype(float))
        regression = Regression((times - self.first) / YEAR, (self.last - self.first) / YEAR)

        def fit_with_shifts(shifts: list[int]) -> Posterior:
            table = average_bins(np.hstack([terms, build_step_terms(sample.times, shifts)]))
            return regression.fit_posterior(
                table, np.append(priors, [SHIFT_PRIOR_STD] * len(shifts)), average_bins(residuals)
            )

        self._shift_times = [int(time) for time in declared_shifts or () if self.first < time <= self.last]
        self._posterior = fit_with_shifts(self._shift_times)
        for _ in range(MAX_SHIFTS if declared_shifts is None else 0):
            design = np.hstack([terms, build_step_terms(sample.times, self._shift_times)])
            without_shifts = residuals - design @ self._posterior.mean[: design.shape[1]]
            if (
                time := _find_likeliest_shift(
                    Series(sample.times, without_shifts), bin_starts, self._posterior.step_scores
                )
            ) is None:
                break
            trial = fit_with_shifts([*self._shift_times, time])
            size = float(trial.mean[design.shape[1]])
            design = np.hstack([terms, build_step_terms(sample.times, [*self._shift_times, time])])
            without_shifts = Series(sample.times, residuals - design @ trial.mean[: design.shape[1]])
            if (
                trial.evidence < self._posterior.evidence + MIN_SHIFT_LOG_BAYES_FACTOR
                or not _is_persistent_shift(without_shifts, time, size)
            ):
                break
            self._shift_times, self._posterior = [*self._shift_times, time], trial
        corrected = sample.values - terms @ self._load_weights
        self.scatter = float(np.std(corrected - self.predict_trend(sample.times)))
        self.load_effect_range = float(np.ptp(np.quantile(sample.values - corrected, [0.02, 0.98])))

    @property
    def shifts(self) -> list[TrendShift]:
        """The declared or detected shifts, in time order."""
        sizes = self._posterior.mean[len(self._prior_means) :][: len(self._shift_times)].tolist()
        return sorted(map(TrendShift, self._shift_times, sizes, strict=True))

    def correct_for_loads(self, series: Series) -> Series:
        """Return what `series` would have read at the reference loads."""
        return Series(series.times, series.values - self._build_load_terms(series.times) @ self._load_weights)

    def predict_trend(self, times: Times) -> Values:
        """Return the irreversible part at `times`: the point's value at the reference loads, including shifts."""
        return np.asarray(self._median + self._build_time_terms(times, shifts=True) @ self._posterior.mean)

    def estimate_contrast(
        self, times: tuple[int, ...], weights: tuple[float, ...], shifts: bool = False
    ) -> Estimate:
        """Estimate a weighted sum of the curve's values at `times`, such as a difference or a rate.

        Sudden shifts are included only if `shifts` is true.
        """
        return self._posterior.estimate_linear_combination(
            np.array(weights) @ self._build_time_terms(np.array(times), shifts)
        )

    def estimate_rate(self, since: int, until: int) -> Estimate:
        """Estimate the mean rate per year from `since` to `until`, excluding shifts."""
        return self.estimate_contrast((since, until), (-YEAR / (until - since), YEAR / (until - since)))

    @property
    def _load_weights(self) -> Values:
        return self._prior_means + self._posterior.mean[: len(self._prior_means)]

    def _build_load_terms(self, times: Times) -> Values:
        level_terms, other_terms = self._loads.compute_terms(times)
        if self._compute_gains:
            level_terms = level_terms * self._compute_gains(times)[:, None]
        return np.hstack([level_terms, other_terms])

    def _build_time_terms(self, times: Times, shifts: bool) -> Values:
        no_loads = np.zeros((len(times), len(self._prior_means)))
        curve = build_curve_terms((times - self.first) / YEAR, (self.last - self.first) / YEAR)
        return np.hstack([no_loads, build_step_terms(times, self._shift_times) * shifts, curve])


def build_yearly_basis(times: Times) -> Values:
    """Return [time, knot]: a basis for curves that are linear between knots about a year apart."""
    knot_count = min(int(times[-1] - times[0]) // YEAR, MAX_YEARLY_KNOTS) + 2
    return build_hat_basis(times, np.linspace(times[0], times[-1], knot_count).tolist())


def solve_ridge(
    terms: Values, free_terms: Values, values: Values, sample_weights: Values
) -> tuple[Values, Values]:
    """Fit `values` by weighted least squares, with a slight ridge penalty on `terms` and none on `free_terms`.

    Return the weights of both in that order, and the matrix of the normal equations.
    """
    root_weights, design = np.sqrt(sample_weights), np.vstack([terms.T, free_terms.T])  # [term, reading]
    penalties = np.append(
        0.5 * design[: terms.shape[1]].var(axis=1) + 1e-9, np.full(free_terms.shape[1], 1e-6)
    )
    design *= root_weights
    normal_matrix = design @ design.T + np.diag(penalties)
    weights = np.linalg.solve(normal_matrix, design @ (values * root_weights))
    return np.asarray(weights, float), normal_matrix


def _fit_robust_ridge(sample: Series, terms: Values) -> tuple[Mask, Values, float]:
    """Fit ridge regression with Huber weights.

    Return the inlier mask, the weights of `terms`, and the noise standard deviation.
    """
    curve_terms, values = build_yearly_basis(sample.times), sample.values - np.median(sample.values)
    resolution = estimate_resolution(sample.values)
    sample_weights = 1.0 - find_gross_outliers(values, resolution)  # such as a lost decimal point
    for _ in range(3):
        weights, curve_weights = np.split(
            solve_ridge(terms, curve_terms, values, sample_weights)[0], [terms.shape[1]]
        )
        residuals = values - terms @ weights - curve_terms @ curve_weights
        noise = max(_MAD_TO_STD * float(np.median(np.abs(residuals))), resolution / 2)
        sample_weights = compute_huber_weights(residuals, noise)
    local_residuals = residuals - median_filter(residuals, size=5, mode="mirror")
    return np.abs(local_residuals) < OUTLIER_THRESHOLD * noise, weights, noise


def build_step_terms(times: Times, shifts: Sequence[int]) -> Values:
    """Return [time, shift]: 0 before each of the times `shifts`, and 1 from it on."""
    return np.asarray(times[:, None] >= np.array(shifts, np.int64), float)


def _find_likeliest_shift(readings: Series, bin_starts: Times, scores: Values) -> int | None:
    """Return the time of the reading at which a step fits best, or None.

    `bin_starts` and `scores` have one entry per bin.
    """
    bin_index = int(np.argmax(np.abs(scores[SHIFT_MARGIN_BINS:-SHIFT_MARGIN_BINS]))) + SHIFT_MARGIN_BINS
    if abs(scores[bin_index]) < MIN_SHIFT_SCORE:
        return None
    nearby = readings[bin_starts[bin_index - SHIFT_MARGIN_BINS] : bin_starts[bin_index + SHIFT_MARGIN_BINS]]
    sums = np.cumsum(nearby.values - nearby.values.mean())[:-1]
    return int(nearby.times[np.argmax(-np.sign(scores[bin_index]) * sums) + 1])


def _is_persistent_shift(without_shifts: Series, time: int, size: float) -> bool:
    """Return whether a step of `size` at `time` stands out from the year on each side, unlike a wet season.

    `without_shifts` holds the residuals with that step removed.
    """
    sides = without_shifts.slice_period(time - YEAR, time - 1), without_shifts.slice_period(time, time + YEAR)
    if min(map(len, sides)) < SHIFT_MARGIN_BINS:
        return True  # inside a long gap, so only the Bayes factor decides
    before, after = (float(np.median(side.values)) for side in sides)
    scatter = min(np.std(side.values) for side in sides)
    return bool(np.sign(size) * (size + after - before) > max(abs(size) / 2, MIN_SHIFT_SIZE * scatter))
