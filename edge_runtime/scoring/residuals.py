"""Filters the residuals of many points through their noise model, and computes the detectors' statistics."""

from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Times, Values
from edge_runtime.scoring import daily, kalman
from edge_runtime.scoring.grouped_series import GroupedSeries
from edge_runtime.scoring.kalman import CLIP, StateArray
from edge_runtime.scoring.noise import (
    LOAD_ERROR_TIME,
    Columns,
    compute_level_variance,
    compute_transient_variance,
    select_columns,
)
from edge_runtime.times import DAY

AVERAGE_TIME_CONSTANT = 300 * DAY  # of the moving average of the point's residual
BIAS_SHARE = 0.9  # this share of that average is subtracted as model bias
MAX_AVERAGE_WEIGHT = 0.3  # the maximum weight of one reading in that average
LEVEL_YEARS = 3.0  # `change` allows for the level's random walk over this long
TYPICAL_CHANGE_SHARE = 0.735  # `change` on healthy points, as a share of the model's spread
# On real dams `change` is half as large again after two years as at first.
AGE_OFFSET_YEARS, AGE_EXPONENT = 0.3, 0.2
MAX_RESIDUAL = 1e9  # standard deviations: after a larger step, rounding prevents recovery
MAX_AVERAGED_RESIDUAL = 10.0  # standard deviations: an outlier must not bias the average for years
EXCESS_SHARE = 0.6  # of what the filter clipped off the last reading, goes into the forecast
SCATTER_WEIGHT = 0.5  # of each day, in the estimate of the scatter within a day
MAX_SCATTER = 5.0  # standard deviations of the point: more than this is no daily cycle
# The share of the scatter's standard deviation that counts in a limit: a cycle has no tails, and peaks at 1.4.
SCATTER_SHARE = 0.4
VOLATILITY_WEIGHT = 0.25  # of each reading, in the estimate of how fast the load error is changing

_OUTPUT_FIELDS = ("filtered", "variance", "gain", "driver", "settled", "change", "past", "scatter", "jitter")
STATE_DTYPE = np.dtype(
    [
        ("filter", kalman.STATE_DTYPE),
        ("day", daily.STATE_DTYPE),
        ("update", "<i8"),  # the time of the filter's last update
        ("despiked", "<f8"),
        ("averages", "<f8", 4),  # of the residual, scatter, jitter and volatility
        *((name, "<f8") for name in _OUTPUT_FIELDS),  # as the last update left them
    ]
)


class Residuals(NamedTuple):
    """The inputs of `filter_residuals`, with one entry per reading."""

    times: Times
    observed: Values  # the residual; in a first filling, the reading less the loads' known effect
    driver: Values  # `expected`; in a first filling, the level
    load_error: Values  # a standard deviation
    unknown: Values  # the part of its square that comes from unknown or unfamiliar loads
    white: Values  # a variance


class FilteredResiduals(NamedTuple):
    """The results of `filter_residuals`, with one entry per reading, in the terms of `Residuals.observed`."""

    gap: Times  # the time since the reading before
    forecast: Values
    predicted: Values  # from the readings before this day
    forecast_std: Values  # the standard deviation of a reading about that
    scatter: Values  # the variance of a logger's daily cycle; zero for an isolated reading
    daily_mean: Values  # the latest one
    moving_average: Values  # of the daily means
    change: Values  # the distance of `daily_mean` from that average, in standard deviations


def create_state(noise: Columns, times: Times, years: Values, scatter: Values) -> StateArray:
    """Create the state of groups whose first readings are at `times`. `scatter` is the initial estimate."""
    state = np.zeros(len(times), STATE_DTYPE)
    state["filter"], state["update"], state["driver"] = kalman.create_state(noise, years), times, np.nan
    state["day"]["time"] = times[:, None] - DAY
    state["averages"][:, 1] = state["scatter"] = scatter
    state["averages"][:, 3] = 1
    return state


def compute_age_factor(years: Values) -> Values:
    """Return how large `change` is on healthy points `years` after the end of training, relative to its usual size.

    The factor stops growing at `LEVEL_YEARS`, so that a model that is not retrained stays sensitive.
    """
    return np.asarray((years.clip(0, LEVEL_YEARS) + AGE_OFFSET_YEARS) ** AGE_EXPONENT)


def filter_residuals(
    noise: Columns, sigma: Values, state: StateArray, groups: GroupedSeries, rows: Residuals
) -> FilteredResiduals:
    """Filter `rows`, and update `state` in place.

    `state`, `noise` and the points' standard deviations `sigma` are indexed by group.
    """
    limit = MAX_RESIDUAL * sigma[groups.group_indices]
    rows = rows._replace(observed=np.clip(rows.observed, -limit, limit))
    days = daily.aggregate_by_day(state["day"], groups, rows.times, rows.observed, rows.driver)
    closes, prior = days.closes, np.zeros((2, len(rows.times)))
    scatter, jitter = state["scatter"].copy(), state["jitter"].copy()
    if closes.any():
        updates, prior[:, closes] = _filter_daily_means(noise, sigma, state, groups, rows, days)
        fill_forward = groups.make_forward_fill(closes)
        latest_outputs = {name: fill_forward(updates[name], state[name]) for name in _OUTPUT_FIELDS}
    else:
        latest_outputs = {name: state[name][groups.group_indices] for name in _OUTPUT_FIELDS}
    predicted = np.where(closes, prior[0], latest_outputs["filtered"])
    predicted += latest_outputs["gain"] * np.where(
        np.isnan(latest_outputs["driver"]), 0, rows.driver - latest_outputs["driver"]
    )

    # The filter is not updated within a day, so the previous reading corrects its prediction.
    logged = days.gap < DAY // 2
    scatter = np.where(logged, groups.shift_values(latest_outputs["scatter"], scatter), 0)
    forecast_std = np.sqrt(latest_outputs["variance"] + scatter)
    despiked = groups.shift_values(days.despiked, state["despiked"])
    latest = np.clip(days.previous, despiked - CLIP * forecast_std, despiked + CLIP * forecast_std)
    # For white noise, the mean absolute difference between two readings is 2 / sqrt(pi) standard deviations.
    correlation = np.maximum(
        1 - np.pi / 4 * groups.shift_values(latest_outputs["jitter"], jitter) ** 2 / forecast_std**2, 0
    )
    forecast = predicted + np.where(logged, correlation * (latest - predicted), EXCESS_SHARE * prior[1])
    scatter *= SCATTER_SHARE**2
    forecast_std = np.sqrt(latest_outputs["variance"] + scatter)
    return FilteredResiduals(
        days.gap,
        forecast,
        predicted,
        forecast_std,
        scatter,
        latest_outputs["settled"],
        latest_outputs["past"],
        latest_outputs["change"],
    )


def _filter_daily_means(
    noise: Columns,
    sigma: Values,
    state: StateArray,
    groups: GroupedSeries,
    rows: Residuals,
    days: daily.DailyAggregates,
) -> tuple[dict[str, Values], tuple[Values, Values]]:
    """Filter each daily mean. Return the values of `_OUTPUT_FIELDS`, and the predictions with their excess."""
    updates = groups.select_rows(days.closes)
    times, load_error, white = rows.times[days.closes], rows.load_error[days.closes], rows.white[days.closes]
    first_rows, has_rows = updates.starts[updates.sizes > 0], updates.sizes > 0
    gap, change = np.diff(times, prepend=0).astype(np.float64), np.diff(days.driver, prepend=0)
    gap[first_rows] = times[first_rows] - state["update"][has_rows]
    change[first_rows] = np.nan_to_num(days.driver[first_rows] - state["driver"][has_rows])
    state["update"][has_rows] = times[updates.ends[has_rows] - 1]
    inputs = kalman.FilterInputs(gap, days.mean, change, load_error, white)
    outputs = kalman.run_filter(noise, state["filter"], updates, inputs)

    noise, sigma, averages = (
        select_columns(noise, updates.group_indices),
        sigma[updates.group_indices],
        state["averages"],
    )
    spread = np.sqrt(
        compute_transient_variance(noise, white, load_error) + compute_level_variance(noise, LEVEL_YEARS)
    )
    max_scatter, logged = MAX_SCATTER * sigma, SCATTER_WEIGHT * (days.size > 1)
    clipped_means = np.clip(days.mean, -MAX_AVERAGED_RESIDUAL * spread, MAX_AVERAGED_RESIDUAL * spread)
    # The filter assumes that an unknown load changes at its maximum rate. `volatility` measures the actual rate.
    load_process_variance = np.minimum(
        -np.expm1(-2 * gap / LOAD_ERROR_TIME) * rows.unknown[days.closes], outputs.variance
    )
    volatility = np.minimum((days.mean - outputs.predicted) ** 2 / outputs.variance, CLIP**2)
    values = np.column_stack(
        [
            clipped_means,
            np.minimum(days.variance, max_scatter**2),
            np.minimum(days.jitter, max_scatter),
            volatility,
        ]
    )
    # A residual under uncertain loads says little about the point.
    weight = np.minimum(-np.expm1(-gap / AVERAGE_TIME_CONSTANT), MAX_AVERAGE_WEIGHT) * (
        1 - (load_error / spread) ** 2
    )
    weights = np.column_stack([weight, logged, logged, np.full(len(gap), VOLATILITY_WEIGHT)])
    carried = averages[has_rows, 3]
    moving_average, scatter, jitter, volatility = updates.compute_moving_average(values, weights, averages).T
    volatility = np.roll(volatility, 1)
    volatility[first_rows] = carried
    moved = (days.mean - BIAS_SHARE * moving_average) / (TYPICAL_CHANGE_SHARE * spread) * noise["drift_scale"]

    # Daily means of a logger run smoother than its single readings, which the detectors judge.
    scale = np.where(days.size > 1, np.maximum(outputs.scale, 1), outputs.scale)
    variance = np.clip(
        outputs.variance * volatility,
        (outputs.variance - load_process_variance) * scale,
        outputs.variance * scale,
    )
    latest_outputs = outputs.filtered, variance, outputs.gain, days.driver, days.mean
    return dict(
        zip(_OUTPUT_FIELDS, (*latest_outputs, moved, moving_average, scatter, jitter), strict=True)
    ), (
        outputs.predicted,
        outputs.excess,
    )
