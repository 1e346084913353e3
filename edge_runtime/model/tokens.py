"""The inputs of the zone forecast (PKMA): one token for each input variable, holding its last seven steps.

Every value is a change, in units of the point's typical error, so one network serves any point of any dam. Steps
are ordered latest first, and NaN marks unknown values. While tokens are built, the reading is the last axis, so
that every operation is vectorised over long rows.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge_runtime.model.lags import MAX_INTERPOLATED_GAP, MAX_LAG
from edge_runtime.readings import Series, Times, Values
from edge_runtime.times import DAY, compute_stale_timeout

STEPS = 7
NEIGHBOURS = 8  # of a larger zone, the most correlated
POINT_TOKENS = ("own errors", "plain forecast", "gaps")
LOADS = ("level", "air", "water", "dam body", "foundation")
FIXED_TOKEN_COUNT = len(POINT_TOKENS) + len(LOADS)  # these precede the neighbours' tokens
TOKENS = FIXED_TOKEN_COUNT + NEIGHBOURS
FEATURES = STEPS + 2  # then a neighbour's age, and whether the token is present
MAX_TOKEN_VALUE = 5.0
MOVE_ERROR_SHARE = 0.25  # the share of a predicted move that counts as its error

type Float32Array = NDArray[np.float32]  # the network's own precision
type Sensors = Sequence[tuple[Series, int]]  # of one load, each with its usual spacing


def sample_latest_loads(sensors: Sensors, times: Times) -> Values:
    """Return [sensor, time]: the latest reading at each time, or NaN if it is stale. Nothing is interpolated."""
    samples = np.full((len(sensors), len(times)), np.nan)
    for values, (series, spacing) in zip(samples, sensors, strict=True):
        if len(series):
            index = series.find_latest_indices(times)
            is_current = (index >= 0) & (
                times - series.times[index]
                <= min(compute_stale_timeout(spacing, 3 * DAY), MAX_INTERPOLATED_GAP)
            )
            np.copyto(values, series.values[index], where=is_current)
    return samples


def average_changes(changes: Values) -> Values:
    """Average `changes` [sensor, ...] over the sensors that are not NaN."""
    if len(changes) == 1:
        return np.asarray(changes[0])
    total, count = np.zeros((2, *changes.shape[1:]))
    for change in changes:  # `sum` would add in an order that depends on the shape
        is_valid = ~np.isnan(change)
        total += np.where(is_valid, change, 0)
        count += is_valid
    return np.asarray(total / np.where(count > 0, count, np.nan))


def compute_load_changes(sensors: Sensors, edges: Times) -> Values:
    """Return [row, step]: a load's change between consecutive `edges` [row, step + 1]."""
    samples = sample_latest_loads(sensors, edges.ravel()).reshape(len(sensors), *edges.shape)
    samples[:, edges[:, :1] - edges > MAX_LAG] = np.nan
    return average_changes(samples[..., :-1] - samples[..., 1:])


def estimate_error_scale(errors: Float32Array, move: Float32Array) -> Float32Array:
    """Estimate the current forecast error, which grows with the predicted `move` and with recent `errors`.

    All values are in units of the point's typical error. `errors` is [step, row].
    """
    sizes = np.asarray(np.fmax(np.abs(errors), 0))
    ranks = (sizes[:, None] < sizes).sum(axis=0, dtype=np.uint8)
    median: Float32Array = (sizes * (ranks <= STEPS // 2)).max(axis=0)
    move_variance: Float32Array = np.fmax((MOVE_ERROR_SHARE * move) ** 2, 0)
    return np.asarray(np.sqrt(1 + median**2 + move_variance))


def make_tokens(steps: Float32Array, ages: Float32Array) -> Float32Array:
    """Build [row, TOKENS, FEATURES] from scaled `steps` [TOKENS, STEPS, row] and `ages` [NEIGHBOURS, row]."""
    tokens = np.empty((TOKENS, FEATURES, steps.shape[-1]), np.float32)
    unknown = np.isnan(steps)
    steps.clip(-MAX_TOKEN_VALUE, MAX_TOKEN_VALUE, out=tokens[:, :STEPS])
    np.copyto(tokens[:, :STEPS], 0, where=unknown)
    tokens[:, -1] = ~unknown.all(axis=1)
    tokens[:FIXED_TOKEN_COUNT, STEPS], tokens[FIXED_TOKEN_COUNT:, STEPS] = (
        0,
        ages * tokens[FIXED_TOKEN_COUNT:, -1],
    )
    tokens[0, -1] = 1  # attention needs one token that is always there
    return tokens.transpose(2, 0, 1)  # in memory the row stays last, as the network takes it
