"""Spikes and lasting shifts in a point's history. Neither may be learnt as a response to the loads."""

import numpy as np
from scipy.ndimage import median_filter

from edge_runtime.readings import Mask, Times, Values
from edge_runtime.times import DAY, YEAR
from trainer.dataset.quantiles import compute_quantiles

MAX_SHIFTS = 4
MIN_SHIFT_DURATION = 60 * DAY
MIN_READINGS_PER_SIDE = 5  # of a shift
GROSS_OUTLIER_THRESHOLD = 20  # robust standard deviations of the whole record
SHIFT_THRESHOLD = 4.5  # standard deviations of the residuals
SPIKE_THRESHOLD = 6.0
HUBER_DELTA = 2.0  # standard deviations, beyond which a reading counts less in a robust fit
MIN_ABRUPT_SHARE = 0.6  # of a shift must occur between the readings next to it
MAX_CROSSING_SHARE = 0.1  # of the readings on either side of a shift may lie past its midpoint
# With less than a year on either side, a step differs from a season only by exceeding this many times the point's
# swing, or this many standard deviations. On the development records, transient steps reached 1.8 and 9.
UNSEASONAL_SWINGS, UNSEASONAL_SIZE = 2.0, 15.0


def estimate_robust_std(values: Values) -> float:
    """Return a standard deviation of `values` that is robust to up to 10% of outliers."""
    return compute_quantiles(np.abs(values - compute_quantiles(values, 0.5)), 0.9)[0] / 1.645


def compute_huber_weights(residuals: Values, noise_std: float) -> Values:
    """Return Huber's weights: 1 within `HUBER_DELTA` times `noise_std`, and inverse to the residual beyond."""
    return np.asarray(1 / np.maximum(1, np.abs(residuals) / (HUBER_DELTA * noise_std + 1e-9)))


def find_spikes(values: Values, resolution: float) -> Mask:
    """Return a mask of runs of up to two readings that are far from their neighbours.

    `resolution` is the minimum noise scale.
    """
    distance = np.abs(values - median_filter(values, size=5, mode="mirror"))
    level = median_filter(values, size=15, mode="mirror")
    return np.asarray(
        distance
        > SPIKE_THRESHOLD
        * max(estimate_robust_std(values - level), estimate_robust_std(values) / 2, resolution)
    )


def find_gross_outliers(values: Values, resolution: float) -> Mask:
    """Return a mask of spikes far outside the point's range: typing errors, and error codes that the site file does
    not list.
    """
    is_extreme: Mask = np.abs(values - compute_quantiles(values, 0.5)) > GROSS_OUTLIER_THRESHOLD * max(
        estimate_robust_std(values), resolution
    )
    return is_extreme & find_spikes(values, resolution) if is_extreme.any() else is_extreme


def find_shifts(
    times: Times,
    unexplained: Values,
    trends: Values,
    resolution: float,
    swing: float,
    tentative: bool = False,
) -> list[int]:
    """Return the index of the first reading after each lasting shift in `unexplained`, the readings minus the load
    response.

    `trends` [reading, trend] are smooth curves that are not shifts, and `swing` is the range of the load response.
    A shift is large and abrupt, and the readings never return, which distinguishes it from a wet season or a
    transient dip. With `tentative`, it need only be large and abrupt.
    """
    index = np.arange(len(times))
    allowed = (times - times[0] >= MIN_SHIFT_DURATION) & (times[-1] - times >= MIN_SHIFT_DURATION)
    allowed &= (index >= MIN_READINGS_PER_SIDE) & (index <= len(times) - MIN_READINGS_PER_SIDE)

    def find_best_step(starts: list[int]) -> list[int]:
        """Return the start of the additional step that reduces the squared error most, or an empty list if none is
        allowed.
        """
        candidates = allowed & (np.abs(times[:, None] - times[starts]) >= MIN_SHIFT_DURATION).all(axis=1)
        basis = np.linalg.qr(_build_design_matrix(trends, starts))[0]
        residuals = unexplained - basis @ (basis.T @ unexplained)
        step_norms = (len(times) - index) - (np.cumsum(basis[::-1], axis=0)[::-1] ** 2).sum(axis=1)
        gain = np.cumsum(residuals[::-1])[::-1] ** 2 / np.maximum(step_norms, 1e-9)
        return [int(np.argmax(np.where(candidates, gain, -1)))] if candidates.any() else []

    def is_valid_shift(start: int, size: float, strength: float) -> bool:
        """Test the step without removing the trend, since a trend and an opposite step can mimic a slow
        oscillation.
        """
        before, after = unexplained[:start] * np.sign(size), unexplained[start:] * np.sign(size)
        before, after = (
            before[times[:start] >= times[start - 1] - YEAR],
            after[times[start:] <= times[start] + YEAR],
        )
        low, high = np.median(before[-MIN_READINGS_PER_SIDE:]), np.median(after[:MIN_READINGS_PER_SIDE])
        is_persistent = (
            max(np.mean(before > (low + high) / 2), np.mean(after < (low + high) / 2)) <= MAX_CROSSING_SHARE
        )
        has_full_year = min(times[start] - times[0], times[-1] - times[start]) >= YEAR
        is_huge = abs(size) > UNSEASONAL_SWINGS * swing or strength > UNSEASONAL_SIZE
        return bool(
            high - low >= MIN_ABRUPT_SHARE * abs(size)
            and (tentative or (is_persistent and (has_full_year or is_huge)))
        )

    starts: list[int] = []
    for _ in range(MAX_SHIFTS):
        starts += find_best_step(starts)
    while starts:
        for _ in starts.copy():  # relocate each step given the others
            starts = starts[1:] + (find_best_step(starts[1:]) or starts[:1])
        sizes, residuals = fit_shift_sizes(unexplained, trends, starts)
        strength = np.abs(sizes) / max(estimate_robust_std(residuals), resolution)
        failing = (strength <= SHIFT_THRESHOLD) | ~np.array(
            list(map(is_valid_shift, starts, sizes, strength, strict=True))
        )
        if not failing.any():
            break
        del starts[int(np.argmin(np.where(failing, strength, np.inf)))]
    return sorted(starts)


def fit_shift_sizes(unexplained: Values, trends: Values, starts: list[int]) -> tuple[Values, Values]:
    """Fit steps at the indices `starts` together with `trends` by least squares.

    Return the steps' sizes and the residuals.
    """
    design = _build_design_matrix(trends, starts)
    weights = np.asarray(np.linalg.lstsq(design, unexplained)[0], np.float64)
    return weights[len(weights) - len(starts) :], unexplained - design @ weights


def _build_design_matrix(trends: Values, starts: list[int]) -> Values:
    return np.column_stack(
        [np.ones(len(trends)), trends, np.arange(len(trends))[:, None] >= np.array(starts)]
    )
