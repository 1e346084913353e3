"""A robust Kalman filter for the residual model of `noise`, at irregular times and for many points at once.

The filter is that of a structural time series model (Harvey 1989). It clips each innovation, as Huber's estimator
does, and learns by what factor the point's innovations exceed the model's. Training fits the model with this same
code. Arrays have the group (one point's series) as their last axis. Only elementwise arithmetic is used, so that a
group's result does not depend, even by rounding, on the other groups.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_runtime.readings import Values
from edge_runtime.scoring.grouped_series import GroupedSeries
from edge_runtime.scoring.noise import (
    DELAY_TIME,
    FADING_TIME,
    GAIN_TIME,
    LOAD_ERROR_TIME,
    WANDER_TIME,
    Columns,
    compute_level_variance,
    select_columns,
)
from edge_runtime.times import YEAR

# The state. The wander is a Matern 3/2 process, and so has a rate. The gain is the share of a change of the driver
# by which the level changes, and the delayed gain does the same for the part of that change that is still to come.
FADING, WANDER, RATE, LOAD, GAIN, DELAYED, LEVEL, SLOPE = range(STATES := 8)
_TIME_CONSTANTS = np.array(
    [FADING_TIME, WANDER_TIME, WANDER_TIME, LOAD_ERROR_TIME, GAIN_TIME, GAIN_TIME, np.inf, np.inf]
)
_DIAGONAL = np.arange(STATES)

CLIP = 4.0  # standard deviations: one reading moves the state no further than this
SCALE_MEMORY = 20  # readings over which the scale of the innovations is learnt
SCALE_PRIOR = 0.3  # the weight with which that scale is pulled towards one, and so also its floor

type StateArray = NDArray[Any]  # a structured array, with one record per group
STATE_DTYPE = [
    ("mean", "<f8", STATES),
    ("covariance", "<f8", (STATES, STATES)),
    ("scale", "<f8"),
    ("excess", "<f8"),  # what was clipped off the last innovation
    ("delayed", "<f8"),  # the driver's past changes whose response is still to come
]


class FilterInputs(NamedTuple):
    """The filter's inputs, with one entry per row."""

    gap: Values  # the time since the row before
    observed: Values
    change: Values  # of the driver, which is `expected` or the level, since the row before
    load_error: Values  # a standard deviation
    white: Values  # a variance


class FilterOutputs(NamedTuple):
    """The filter's outputs, with one entry per row. All but `filtered` are known before the row's reading."""

    predicted: Values
    variance: Values  # of the innovation, by the model
    scale: Values  # the factor by which that variance has lately been too small
    excess: Values
    gain: Values
    filtered: Values


def create_state(noise: Columns, years: Values) -> StateArray:
    """Create the filter's state before any reading, `years` after the end of training."""
    filter_state = np.zeros(noise["level"].shape, STATE_DTYPE)
    variances = np.array(_compute_steady_variances(noise))
    variances[LEVEL] = noise["level"] ** 2 + compute_level_variance(noise, years)
    variances[SLOPE] = noise["slope"] ** 2
    covariance = filter_state["covariance"]
    covariance[..., _DIAGONAL, _DIAGONAL] = np.moveaxis(variances, 0, -1)
    covariance[..., LEVEL, SLOPE] = covariance[..., SLOPE, LEVEL] = noise["slope"] ** 2 * years
    filter_state["scale"] = 1
    return filter_state


def run_filter(
    noise: Columns, filter_state: StateArray, groups: GroupedSeries, inputs: FilterInputs, adapt: bool = True
) -> FilterOutputs:
    """Filter `inputs`, and update `filter_state` in place. `noise` and `filter_state` are indexed by group.

    With `adapt`, the scale of the innovations is learnt as well.
    """
    order, sorted_state = groups.step_order, filter_state[..., groups.groups_by_size]
    noise = select_columns(noise, groups.groups_by_size)
    gap, observed, change, load_error, white = (column[..., order] for column in inputs)
    decay = np.exp(-gap / _TIME_CONSTANTS.reshape(-1, *[1] * filter_state.ndim))
    turn, years, relative_gap = gap / WANDER_TIME, gap / YEAR, np.maximum(gap, 1) / DELAY_TIME
    delay_decay, new_delayed = np.exp(-relative_gap), -change * np.expm1(-relative_gap) / relative_gap
    # The process noise of a state is its rate times its weight. A decaying state regains the variance that it loses.
    noise_rates, noise_weights = np.array(_compute_steady_variances(noise)), 1 - decay * decay
    noise_rates[LEVEL], noise_weights[LEVEL], noise_weights[WANDER : RATE + 1] = noise["walk"] ** 2, years, 1
    all_pace, squared_change = noise["pace"] ** 2, change**2

    # The mean is appended to the covariance as a last column, so that one operation updates both.
    state = np.concatenate([sorted_state["covariance"], sorted_state["mean"][..., None]], axis=-1)
    state = np.moveaxis(state, (-2, -1), (0, 1))
    carried = np.array([sorted_state["scale"], sorted_state["excess"], sorted_state["delayed"]])
    outputs = np.empty((len(FilterOutputs._fields), *filter_state.shape[:-1], len(order)))
    # With few groups the cost is per call of numpy, so each view is made once for all steps of the same groups.
    for active, steps in groups.iter_step_runs():
        active_state, (scale, excess, delayed) = state[..., active].copy(), carried[..., active]
        rates, pace, zeros = noise_rates[..., active], all_pace[..., active], np.zeros_like(excess)
        mean, variances = active_state[:, STATES], np.einsum("ii...->i...", active_state[:, :STATES])
        wander_variances, steady_wander = variances[WANDER : RATE + 1], rates[WANDER : RATE + 1]
        transitions = (
            _make_transition(active_state),
            _make_transition(active_state[:, :STATES].swapaxes(0, 1)),
        )
        for rows in steps:
            before, delayed = delayed, delay_decay[rows] * delayed + new_delayed[rows]
            moves = decay[:, None, ..., rows], turn[rows], years[rows], change[rows], delayed - before
            # The noise of the wander and its rate is their steady covariance less what the transition leaves of it.
            wander_variances -= steady_wander
            for apply_transition in transitions:
                apply_transition(*moves)
            variances += rates * noise_weights[..., rows]
            variances[FADING] += pace * squared_change[rows]

            row_load_error = load_error[..., rows]
            projection = _project_state(active_state, row_load_error)
            variance = _project_state(projection, row_load_error) + white[..., rows]
            outputs[:5, ..., rows] = projection[STATES], variance, scale, excess, mean[GAIN]
            error, limit = observed[rows] - projection[STATES], CLIP * np.sqrt(variance * scale)
            has_outlier = np.count_nonzero(abs(error) > limit)
            clipped = np.minimum(np.maximum(error, -limit), limit) if has_outlier else error
            projection[STATES] = -clipped
            active_state -= (projection[:STATES] / variance)[:, None] * projection

            earlier, excess = excess, zeros
            if has_outlier:
                # What is clipped off two innovations in a row, on the same side, is a step of the level.
                step = np.minimum(np.maximum(error - clipped, np.minimum(earlier, 0)), np.maximum(earlier, 0))
                mean[LEVEL] += step
                excess = error - clipped - step
            if adapt:
                scale_sample = SCALE_PRIOR + (1 - SCALE_PRIOR) * clipped * clipped / variance
                scale = scale + (scale_sample - scale) / SCALE_MEMORY
            outputs[5, ..., rows] = _project_state(mean, row_load_error)
        state[..., active], carried[..., active] = active_state, (scale, excess, delayed)

    state = np.moveaxis(state, (0, 1), (-2, -1))
    sorted_state["covariance"], sorted_state["mean"] = state[..., :STATES], state[..., STATES]
    sorted_state["scale"], sorted_state["excess"], sorted_state["delayed"] = carried
    filter_state[..., groups.groups_by_size] = sorted_state
    return FilterOutputs(*outputs[..., np.argsort(order)])


def _compute_steady_variances(noise: Columns) -> list[Values]:
    """Return the stationary variance of each decaying state, and zero for the level and the slope."""
    one = np.ones_like(noise["level"])
    sizes = [noise["fading"], noise["wander"], noise["wander"], one, noise["gain"], noise["delayed_gain"]]
    return [size**2 for size in sizes] + [0 * one] * 2


def _make_transition(rows: Values) -> Callable[..., None]:
    """Return a function that multiplies `rows` in place by one step's transition matrix, given that matrix's terms."""
    _, wander, rate, _, gain, delayed_gain, level, slope = rows

    def apply_transition(decay: Values, turn: Values, years: Values, change: Values, delayed: Values) -> None:
        nonlocal rows, wander, rate, level
        level += years * slope + change * gain + delayed * delayed_gain
        turned = turn * (wander + rate)
        wander += turned
        rate -= turned
        rows *= decay

    return apply_transition


def _project_state(rows: Values, load_error: Values) -> Values:
    observed: Values = rows[LEVEL] + rows[FADING] + rows[WANDER] + load_error * rows[LOAD]
    return observed
