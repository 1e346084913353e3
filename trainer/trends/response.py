"""Estimates how a point's response to the level has changed, year by year.

A weir that is dry at low levels can leak more at full pool every year, which no additive curve in time shows. So the
response is modelled as a fixed shape in the level, times a gain for each year:

    values = gain[year] * shape(level) + other loads + curve(t) + shifts + noise

A sudden, lasting change of the gain, such as a repair, starts a new regime. The verdict describes the last regime.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from edge_runtime.model.trend import Response
from edge_runtime.readings import Mask, Series, Times, Values, estimate_resolution, thin_series
from edge_runtime.times import DAY, YEAR
from trainer.hst.outliers import compute_huber_weights, estimate_robust_std, find_gross_outliers
from trainer.trends.fit import (
    build_step_terms,
    build_yearly_basis,
    solve_ridge,
)
from trainer.trends.loads import LoadTerms
from trainer.trends.regression import Estimate

MAX_READINGS = 1500  # more than the curve in time needs, since high water may be brief
ALTERNATIONS = 3  # between the shape and the gains
RELATIVE_LEVEL_ERROR = 0.05  # the noise grows by this fraction of the level's effect, as a weir's does
CORRELATION_TIME = 60 * DAY  # of the noise: the readings within it count as one
MIN_RISE_COVERAGE = 0.3  # of the typical rise's effect, which a year must span to have a gain
MAX_RELATIVE_ERROR = 0.3  # of the largest gain; a year with a larger standard error is dropped
MIN_GAIN = 0.05  # of the median gain; the floor that keeps the logarithm finite
MIN_YEARLY_VARIATION = 0.05  # of the log gain: wet and dry years also change the response
MIN_YEARS = 3  # with a gain; two differ by chance
MIN_RESPONSE_RATIO = 1.25  # two responses with a smaller ratio count as unchanged
MIN_RESPONSE_Z_SCORE = 5.0  # of the change; high, because the test is repeated for each point and year
MIN_BREAK_RATIO = 1.5  # of the gains on the two sides of a regime's start
MIN_BREAK_Z_SCORE = 3.0
BREAK_YEARS = 3  # on each side of a regime's start, which must all keep to their side
END_YEARS = 5  # through which a line gives the value at either end of a regime


class YearlyResponses(NamedTuple):
    """A point's response to the level in each year in which the level varied enough. All have shape [year]."""

    times: Times  # of the year's high water
    rises: Values  # how far the level's typical rise moves the point
    errors: Values  # the standard errors of `rises`
    full_pool: Values  # the reading at the typical high level

    def select_years(self, index: slice | Mask) -> YearlyResponses:
        """Return the years at `index`."""
        return YearlyResponses(
            self.times[index], self.rises[index], self.errors[index], self.full_pool[index]
        )

    def compute_log_gains(self) -> tuple[Values, Values]:
        """Return the logarithm of each rise over the median rise, and its standard error."""
        median = float(np.median(self.rises))
        gains = np.maximum(self.rises / median, MIN_GAIN)
        return np.log(gains), self.errors / abs(median) / gains


@dataclass(frozen=True)
class ResponseChange:
    """The verdict on a point's response to the level. The pairs hold the earlier and the present value."""

    verdict: Response
    years: YearlyResponses
    times: tuple[int, int] = (0, 0)
    rises: tuple[float, float] = (np.nan, np.nan)
    full_pool: tuple[float, float] = (np.nan, np.nan)
    regime_start: int | None = None  # the first high water after the last sudden change, if there was one
    full_pool_rate: Estimate | None = None  # per year; only if the response changes within the present regime

    def interpolate_gains(self, times: Times) -> Values:
        """Return the response at `times`, relative to its median."""
        return np.asarray(np.interp(times, self.years.times, np.exp(self.years.compute_log_gains()[0])))


def analyse_response(
    series: Series, loads: LoadTerms, shift_times: Sequence[int], min_response: float
) -> ResponseChange:
    """Decide whether the response of `series` to the level has changed.

    `shift_times` are the times of the point's lasting shifts. The verdict is "unknown" if the level's typical rise
    has never moved the point by `min_response`, or if too few years have a gain.
    """
    years = _estimate_yearly_responses(thin_series(series, MAX_READINGS), loads, shift_times)
    if len(years.times) < MIN_YEARS or np.sort(np.abs(years.rises))[-2] < min_response:
        return ResponseChange("unknown", years)
    years = years.select_years(~_find_outlier_years(*years.compute_log_gains()))
    start = _find_regime_start(*years.compute_log_gains())
    regime, regime_start = years.select_years(slice(start, None)), int(years.times[start]) if start else None
    direction = _test_gradual_change(regime)
    is_sudden = bool(start) and not direction
    earlier, index = (years.select_years(slice(start)), -1) if is_sudden else (regime, 0)
    rises = _smooth_end(earlier, earlier.rises, index), _smooth_end(regime, regime.rises, -1)
    ratio = abs(rises[1]) / (abs(rises[0]) or 1e-300)
    verdict: Response = "unchanged"
    if (direction or is_sudden) and not 1 / MIN_RESPONSE_RATIO < ratio < MIN_RESPONSE_RATIO:
        verdict = "stronger" if ratio > 1 else "weaker"
    if verdict == "weaker" and len(earlier.times) < MIN_YEARS:
        verdict = "unknown"  # a record's first two years often differ, and a weaker response is no danger
    return ResponseChange(
        verdict,
        years,
        (int(earlier.times[index]), int(regime.times[-1])),
        rises,
        (_smooth_end(earlier, earlier.full_pool, index), _smooth_end(regime, regime.full_pool, -1)),
        regime_start,
        _estimate_slope(regime.times, regime.full_pool, regime.errors) if direction else None,
    )


def _estimate_yearly_responses(
    sample: Series, loads: LoadTerms, shift_times: Sequence[int]
) -> YearlyResponses:
    """Fit the shape and the yearly gains by alternating robust least squares. Years end at the last reading."""
    resolution = estimate_resolution(sample.values)
    sample = sample[~find_gross_outliers(sample.values, resolution)]
    times, median = sample.times, float(np.median(sample.values))
    values, (level_terms, other_terms) = sample.values - median, loads.compute_terms(times)
    low_terms, high_terms = loads.compute_typical_terms(times)
    level_terms = level_terms - low_terms
    _, year_indices = np.unique((times - times[-1] - 1) // YEAR, return_inverse=True)
    is_in_year = year_indices[:, None] == np.arange(year_indices[-1] + 1)
    time_terms = np.hstack([build_yearly_basis(times), 1 - build_step_terms(times, shift_times)])
    gains, sample_weights = np.ones(is_in_year.shape[1]), np.ones(len(times))
    for _ in range(ALTERNATIONS):
        terms = np.hstack([level_terms * gains[year_indices, None], other_terms])
        level_weights = solve_ridge(terms, time_terms, values, sample_weights)[0][: level_terms.shape[1]]
        shape = level_terms @ level_weights
        terms = np.hstack([is_in_year * shape[:, None], other_terms])
        weights, normal_matrix = solve_ridge(terms, time_terms, values - shape, sample_weights)
        gains, residuals = (
            1 + weights[: len(gains)],
            values - shape - np.hstack([terms, time_terms]) @ weights,
        )
        noise = max(estimate_robust_std(residuals), resolution / 2)
        sample_weights = compute_huber_weights(
            residuals / np.hypot(noise, RELATIVE_LEVEL_ERROR * gains[year_indices] * shape), 1
        )
    rise = float((high_terms - low_terms) @ level_weights)
    starts, counts = is_in_year.argmax(axis=0), is_in_year.sum(axis=0)
    gain_errors = noise * np.sqrt(
        np.diag(np.linalg.inv(normal_matrix))[: len(gains)] * np.maximum(counts * CORRELATION_TIME / YEAR, 1)
    )
    spans = np.maximum.reduceat(shape, starts) - np.minimum.reduceat(shape, starts)
    largest_gain = gains[gain_errors < MAX_RELATIVE_ERROR * gains].max(initial=0)
    is_informative = (spans > MIN_RISE_COVERAGE * abs(rise)) & (
        gain_errors < MAX_RELATIVE_ERROR * largest_gain
    )

    # The offset at full pool is that of the high-water season, on the datum after the last shift.
    emphasis = np.maximum(shape * np.sign(rise), 0) ** 2 + 1e-30
    other_weights, curve_weights = np.split(
        weights[len(gains) : len(weights) - len(shift_times)], [other_terms.shape[1]]
    )
    curve = time_terms[:, : len(curve_weights)] @ curve_weights
    season = np.average(other_terms @ other_weights, weights=emphasis)
    high_water_times, offsets = (
        np.add.reduceat(emphasis * column, starts) / np.add.reduceat(emphasis, starts)
        for column in (times, curve)
    )
    return YearlyResponses(
        high_water_times.astype(np.int64),
        gains * rise,
        gain_errors * abs(rise),
        median + season + offsets + gains * rise,
    ).select_years(is_informative)


def _estimate_yearly_variation(log_gains: Values) -> float:
    """Return the robust standard deviation of `log_gains` about their smooth course."""
    steps = np.diff(log_gains)
    # 1.48 / sqrt(2) is 1.
    return max(float(np.median(np.abs(steps - np.median(steps)))), MIN_YEARLY_VARIATION)


def _is_sudden_step(steps: Values, errors: Values, variation: float) -> Mask:
    """Return which `steps` of the log gain are too large for chance. `errors` are their standard errors."""
    chance = MIN_BREAK_Z_SCORE * np.hypot(errors, np.sqrt(2) * variation)
    return np.asarray(np.abs(steps) > np.maximum(chance, np.log(MIN_BREAK_RATIO)))


def _find_outlier_years(log_gains: Values, errors: Values) -> Mask:
    """Return a mask of the runs of one or two years that differ from both sides, as when a sensor was dead."""
    departures = log_gains - median_filter(log_gains, size=5, mode="nearest")
    return _is_sudden_step(departures, errors * (departures > 0), _estimate_yearly_variation(log_gains))


def _find_regime_start(log_gains: Values, errors: Values) -> int:
    """Return the index of the first year after the last sudden, lasting change, or 0 if there was none."""
    steps = np.diff(log_gains)
    # The error of the stronger year decides: that of a gain near zero is huge on the logarithmic scale.
    step_errors = np.sqrt(2) * np.where(steps > 0, errors[1:], errors[:-1])
    is_sudden = _is_sudden_step(steps, step_errors, _estimate_yearly_variation(log_gains))
    for start in (np.flatnonzero(is_sudden) + 1)[::-1].tolist():
        sides = (log_gains - log_gains[start - 1 : start + 1].mean()) * np.sign(steps[start - 1])
        before, after = sides[:start][-BREAK_YEARS:], sides[start:][:BREAK_YEARS]
        if len(before) > 1 and before.max() < 0 < after.min():
            return int(start)
    return 0


def _test_gradual_change(regime: YearlyResponses) -> int:
    """Return 1 if the response grows significantly within `regime`, -1 if it falls, and otherwise 0."""
    if len(regime.times) < MIN_YEARS or not np.median(regime.rises):
        return 0
    log_gains, errors = regime.compute_log_gains()
    slope = _estimate_slope(regime.times, log_gains, np.hypot(errors, MIN_YEARLY_VARIATION))
    return int(np.sign(slope.value)) * (abs(slope.value) > MIN_RESPONSE_Z_SCORE * slope.error)


def _estimate_slope(times: Times, values: Values, errors: Values) -> Estimate:
    """Estimate the slope per year. The scatter about the line is added to the standard `errors` of `values`."""
    years = (times - times[0]) / YEAR
    residuals = values - np.polyval(np.polyfit(years, values, 1, w=1 / errors), years)
    excess_variance = max(float(residuals @ residuals) / (len(years) - 2) - float(np.mean(errors**2)), 0)
    (slope, _), covariance = np.polyfit(
        years, values, 1, w=1 / np.sqrt(errors**2 + excess_variance), cov="unscaled"
    )
    return Estimate(float(slope), float(np.sqrt(covariance[0, 0])))


def _smooth_end(years: YearlyResponses, values: Values, index: int) -> float:
    """Return the first (`index` 0) or last (-1) of `values`, from a line through the nearest years.

    The result stays within the range of those years, so it is never a value that the point has not reached.
    """
    nearest = slice(-END_YEARS, None) if index else slice(END_YEARS)
    ages, values = (years.times[nearest] - years.times[index]) / YEAR, values[nearest]
    smoothed = np.polyfit(ages, values, 1, w=1 / years.errors[nearest])[1] if len(ages) > 2 else values[index]
    return float(np.clip(smoothed, values.min(), values.max()))
