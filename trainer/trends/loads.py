"""The regression terms for the loads' effect on a point. Each is zero at the reference loads.

The reference is a constant level at its recent median, the annual mean of the seasons, and every other load at its
usual value. Unlike a model's factors, these terms are not causal: they interpolate between readings.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded

from edge_runtime.model.lags import compute_harmonics
from edge_runtime.readings import MAX_PLAUSIBLE_MAGNITUDE, Mask, Readings, Series, Times, Values
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, YEAR
from trainer.dataset.loads import compute_run_mask
from trainer.dataset.table import filter_series

LEVEL_LAGS = (7, 30, 100, 300)  # days: from a drain to a clay core
OTHER_LAGS = (3, 15, 60)  # days: from a shower to the warming of thick concrete
MAX_OTHER_LOADS = 6  # further thermometers are redundant
MAX_INTERPOLATED_GAP = 45 * DAY  # long enough for a level that is read monthly
REFERENCE_YEARS = 5  # the reference level is the median of the last years, which excludes a first filling
_KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)  # of the daily level: where the response may change slope
_TYPICAL_RANGE_QUANTILES = (0.05, 0.95)  # of the daily level: the typical low and high


def get_plausible_measurements(site: Site, name: str, raw_readings: Readings) -> Series:
    """Return channel `name`'s valid measurements, without corrupt values whose squares would overflow."""
    series = compute_measurements(site, name, raw_readings)
    return filter_series(series, np.abs(series.values) < MAX_PLAUSIBLE_MAGNITUDE)


class Terms(NamedTuple):
    """The load terms at a set of times."""

    level: Values  # [time, term]
    others: Values  # [time, term]: the seasons and the other loads


class LoadTerms:
    """Builds a site's load terms at any times.

    `level` and `other_loads` hold valid measurements. For a site with no level, `has_level` is false and `level` is
    constant.
    """

    def __init__(self, level: Series, other_loads: list[Series], has_level: bool) -> None:
        self._level, self._other_loads, self.has_level = level, other_loads, has_level
        self._level_times = level.times.astype(float)  # `np.interp` would convert them on each call
        self._days: Times = np.arange(level.times[0] // DAY, level.times[-1] // DAY + 2) * DAY
        daily = _compute_daily_means(level, self._days)
        is_observed = _is_covered(level.times, self._days)
        recent = daily[is_observed & (self._days > self._days[-1] - REFERENCE_YEARS * YEAR)]
        self.reference = float(np.median(recent))
        self.low, self.high = np.quantile(recent, _TYPICAL_RANGE_QUANTILES).tolist()
        self._scale = float(np.ptp(daily)) or 1.0
        head = (daily - self.reference) / self._scale
        self._knots = np.quantile(head[is_observed], _KNOT_QUANTILES)
        lags = [_smooth_exponentially(head, lag_days) for lag_days in LEVEL_LAGS]

        other_loads = [
            series
            for series in other_loads
            if _is_covered(series.times, self._days).mean() > 0.5 * is_observed.mean()
        ]
        for series in other_loads[:MAX_OTHER_LOADS]:
            anomaly = _compute_seasonal_anomaly(series, self._days)
            lags += [_smooth_exponentially(anomaly, lag_days) for lag_days in OTHER_LAGS]
        self._lags = np.array(lags)  # [lag, day]: those of the level, and then those of the other loads

    def truncate_loads(self, last: int) -> LoadTerms:
        """Return the terms as they were at the time `last`, at which the level must be known."""
        level = self._level[: int(self._level.times.searchsorted(last)) + 1]
        other_loads = [series.slice_period(last=last) for series in self._other_loads]
        return LoadTerms(level, other_loads, self.has_level)

    def is_level_known(self, times: Times) -> Mask:
        """Return a mask of the `times` at which the level was read or can be interpolated."""
        return _is_covered(self._level.times, times)

    def interpolate_level(self, times: Times) -> Values:
        """Return the level at `times`, interpolated linearly."""
        return np.asarray(np.interp(times, self._level_times, self._level.values))

    def compute_terms(self, times: Times) -> Terms:
        """Return the level terms and the other terms at `times`, in column-major order."""
        head = (self.interpolate_level(times) - self.reference) / self._scale
        lags, seasons = self._interpolate_lags(times), compute_harmonics(times).T
        interactions = head * seasons[:2]  # water shields the upstream face
        return Terms(
            self._build_level_terms(head, lags[: len(LEVEL_LAGS)]),
            np.vstack([np.ascontiguousarray(seasons), interactions, lags[len(LEVEL_LAGS) :]]).T,
        )

    def compute_typical_terms(self, times: Times) -> tuple[Values, Values]:
        """Return the level terms at the typical low and at the typical high level.

        The lagged levels are those that go with each, by their regression on the level over `times`.
        """
        head = (self.interpolate_level(times) - self.reference) / self._scale
        typical_heads = (np.array([self.low, self.high]) - self.reference) / self._scale
        lags = self._interpolate_lags(times)[: len(LEVEL_LAGS)].T
        centred = head - head.mean()
        slopes = centred @ lags / ((centred @ centred) or 1)
        typical_lags = lags.mean(axis=0)[:, None] + slopes[:, None] * (typical_heads - head.mean())
        low_terms, high_terms = self._build_level_terms(typical_heads, typical_lags)
        return low_terms, high_terms

    def _interpolate_lags(self, times: Times) -> Values:
        """Return [lag, time], interpolated linearly between days, and constant outside them."""
        positions = ((times - self._days[0]) / DAY).clip(0, len(self._days) - 1)
        indices = positions.astype(np.intp).clip(max=len(self._days) - 2)
        before, after = self._lags.take(indices, axis=1), self._lags.take(indices + 1, axis=1)
        return np.asarray(before + (after - before) * (positions - indices))

    def _build_level_terms(self, head: Values, lags: Values) -> Values:
        """Return [time, term] from the relative level `head` and its `lags` [lag, time]."""
        knots = self._knots[:, None]
        return np.vstack([head, head**2, np.maximum(head, knots) - np.maximum(0, knots), lags - head]).T


def build_load_terms(site: Site, raw_readings: Readings) -> LoadTerms | None:
    """Return the load terms of `site`, or None if its level was never read."""
    name = next(iter(site.get_channels_with_role("level")), "")
    level = (
        get_plausible_measurements(site, name, raw_readings) if name else _build_constant_level(raw_readings)
    )
    if not level:
        return None
    if name and (toe := site.channels[name].toe) is not None:
        level = Series(level.times, level.values.clip(toe))
    other_loads = [
        get_plausible_measurements(site, load, raw_readings) for load in site.loads if load != name
    ]
    return LoadTerms(_remove_outliers(level), other_loads, bool(name))


def _build_constant_level(raw_readings: Readings) -> Series:
    """Return a daily level of zero that spans all readings, for a site with no level channel."""
    end_days = [
        int(time) // DAY for series in raw_readings.values() if len(series) for time in series.times[[0, -1]]
    ]
    days = np.arange(min(end_days, default=0), max(end_days, default=-2) + 2)
    return Series(days * DAY, np.zeros(len(days)))


def _is_covered(reading_times: Times, times: Times) -> Mask:
    """Return whether each of `times` lies within a day of a reading, or in a gap of at most `MAX_INTERPOLATED_GAP`."""
    return compute_run_mask(reading_times, times, MAX_INTERPOLATED_GAP, (DAY, DAY))


def _remove_outliers(series: Series) -> Series:
    """Drop values far outside the 1% to 99% range, since one mistyped level would distort the scaling of all
    others.
    """
    low, high = np.quantile(series.values, [0.01, 0.99], method="nearest")
    return series[(series.values >= low - (high - low)) & (series.values <= high + (high - low))]


def _compute_daily_means(series: Series, days: Times) -> Values:
    """Return the mean of each day's readings, interpolated to `days`."""
    _, day_indices, counts = np.unique(series.times // DAY, return_inverse=True, return_counts=True)
    times, values = (np.bincount(day_indices, column) / counts for column in (series.times, series.values))
    return np.asarray(np.interp(days, times, values))


def _compute_seasonal_anomaly(series: Series, days: Times) -> Values:
    """Return the daily deviation from the seasonal mean. It is zero where the load was not read."""
    daily, is_observed = _compute_daily_means(series, days), _is_covered(series.times, days)
    daily = daily.clip(*np.quantile(daily[is_observed], [0.001, 0.999]))
    design = np.column_stack([np.ones(len(days)), compute_harmonics(days)])
    seasonal_mean: Values = design @ np.linalg.lstsq(design[is_observed], daily[is_observed])[0]
    return np.where(is_observed, daily - seasonal_mean, 0)


def _smooth_exponentially(daily: Values, time_constant_days: int) -> Values:
    """Return the exponential moving average of `daily`, initialised with its first value."""
    weight = 1 - math.exp(-1 / time_constant_days)
    # The recursion as a bidiagonal system: importing scipy.signal's filter would take each worker half a second.
    bands = np.repeat([[1], [weight - 1]], len(daily), axis=1)
    return np.asarray(solve_banded((1, 0), bands, np.append(daily[0], weight * daily[1:])))
