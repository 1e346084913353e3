"""A point's readings against the reservoir level, by year, with the expected curve."""

from datetime import date
from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Integers, Values
from edge_runtime.site.file import Site
from edge_runtime.store.downsampling import EXPECTED, MEASURED, TIME
from edge_runtime.times import DAY, to_datetime, to_millis
from edge_runtime.views.source import RowSource

MAX_LEVEL_AGE = 7 * DAY  # a level that is read weekly still gives each reading one
CURVE_POINT_COUNT = 30
CURVE_BANDWIDTH = 0.1  # of the range of levels: it averages out the seasons, and still follows a threshold
MIN_CURVE_READINGS = 10
# From the first year to the last: blue, teal, yellow, salmon and purple. Red is reserved for alarms.
_YEAR_RAMP = np.array([(74, 98, 214), (43, 174, 176), (196, 190, 60), (225, 130, 95), (176, 38, 170)])


class Response(NamedTuple):
    """The readings that have a level, in time order, and the curve of `expected` over the level."""

    time: Integers
    level: Values
    measured: Values
    year: Integers  # in the site's time zone
    curve_level: Values
    curve_expected: Values
    year_colours: dict[int, str]


def build_response(site: Site, source: RowSource, name: str, first: int, last: int) -> Response:
    """Return the response of channel `name` from `first` to `last`. It is empty if `site` has no level."""
    rows = source.read_rows(name, first, last)
    times, levels = rows[:, TIME].astype(np.int64), np.full(len(rows), np.nan)
    for level_name in site.get_channels_with_role("level"):
        if len(series := source.read_series_before(level_name, times)):
            indices = series.find_latest_indices(times)
            is_recent = (indices >= 0) & (times - series.times[indices] <= MAX_LEVEL_AGE)
            levels[is_recent] = series.values[indices[is_recent]]
    is_valid = np.isfinite(levels) & np.isfinite(rows[:, MEASURED])
    rows, times, levels = rows[is_valid], times[is_valid], levels[is_valid]
    has_expected = np.isfinite(rows[:, EXPECTED])
    curve = fit_expected_curve(levels[has_expected], rows[has_expected, EXPECTED])
    years = _compute_years(times, site)
    return Response(times, levels, rows[:, MEASURED], years, *curve, _assign_year_colours(years))


def fit_expected_curve(levels: Values, expected: Values) -> tuple[Values, Values]:
    """Return levels across the range of `levels`, and `expected` there by local linear regression.

    `expected` also depends on the season and the other loads, so the curve is its mean at each level.
    """
    if len(levels) < MIN_CURVE_READINGS or not (level_range := np.ptp(levels)):
        return np.empty(0), np.empty(0)
    grid = np.linspace(levels.min(), levels.max(), CURVE_POINT_COUNT)
    distances = (levels - grid[:, None]) / (CURVE_BANDWIDTH * level_range)
    weights = np.exp(-(distances**2) / 2)
    weights /= weights.sum(axis=1, keepdims=True)
    mean_distances, means = (weights * distances).sum(axis=1), weights @ expected
    centred = distances - mean_distances[:, None]
    variances = (weights * centred**2).sum(axis=1) + 1e-6  # no slope where all nearby levels are equal
    slopes = (weights * centred * (expected - means[:, None])).sum(axis=1) / variances
    return grid, means - slopes * mean_distances


def _compute_years(times: Integers, site: Site) -> Integers:
    if not len(times):
        return times
    first_year, last_year = (to_datetime(int(time), site.timezone).year for time in times[[0, -1]])
    starts = [to_millis(date(year, 1, 1), site.timezone) for year in range(first_year + 1, last_year + 1)]
    return first_year + np.searchsorted(np.array(starts, np.int64), times, side="right")


def _assign_year_colours(years: Integers) -> dict[int, str]:
    distinct_years = np.unique(years)
    if not len(distinct_years):
        return {}
    stops = np.linspace(
        distinct_years[-1] - max(int(np.ptp(distinct_years)), 1), distinct_years[-1], len(_YEAR_RAMP)
    )
    colours = np.column_stack([np.interp(distinct_years, stops, primary) for primary in _YEAR_RAMP.T])
    return {
        int(year): f"#{bytes(colour.astype(np.uint8)).hex()}"
        for year, colour in zip(distinct_years, colours, strict=True)
    }
