"""Aggregates a logger's readings for the residual model, which takes at most one value a day.

The model was trained on readings that may be a week apart, and has no daily cycle. So the first reading of each day
closes a window, and the filter takes that window's mean. An isolated reading is its own mean.
"""

from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Mask, Times, Values
from edge_runtime.scoring.grouped_series import GroupedSeries
from edge_runtime.scoring.kalman import StateArray
from edge_runtime.times import DAY

STATE_DTYPE = [
    ("time", "<i8", 2),  # of the last reading, and of the one before it
    ("observed", "<f8", 2),
    ("closed", "?"),  # whether the last reading closed a window
    ("sums", "<f8", 5),  # over the open window
]


class DailyAggregates(NamedTuple):
    """The result of `aggregate_by_day`."""

    # For each row
    gap: Times  # the time since the reading before
    previous: Values  # that reading
    despiked: Values  # within a day, the median of the last three readings
    closes: Mask
    # For each row that closes a window
    size: Values
    mean: Values
    driver: Values  # its mean
    variance: Values  # of the despiked readings about their mean
    jitter: Values  # the mean absolute difference between consecutive readings


def aggregate_by_day(
    state: StateArray, groups: GroupedSeries, times: Times, observed: Values, driver: Values
) -> DailyAggregates:
    """Aggregate `observed` and `driver` over daily windows, and update `state`, which has one record per group."""
    before = groups.shift_values(times, state["time"][:, 0])
    previous = groups.shift_values(observed, state["observed"][:, 0])
    second = groups.shift_values(previous, state["observed"][:, 1])
    median = np.minimum(np.maximum(observed, np.minimum(previous, second)), np.maximum(previous, second))
    despiked = np.where(times - groups.shift_values(before, state["time"][:, 1]) < DAY, median, observed)

    closes = times // DAY != before // DAY
    opens = groups.shift_values(closes, state["closed"]) | (times - before >= DAY)
    carried = np.where(opens[groups.starts, None], 0, state["sums"])
    opens[groups.starts] = True
    window_indices = np.cumsum(opens) - 1
    # `bincount` adds in order, so a sum does not depend, even by rounding, on where a batch ends.
    bin_indices = np.concatenate([window_indices[groups.starts], window_indices])
    terms = np.ones(len(times)), despiked, driver, despiked**2, np.abs(observed - previous)
    sums = np.array(
        [np.bincount(bin_indices, np.concatenate(arrays)) for arrays in zip(carried.T, terms, strict=True)]
    )
    state["sums"] = sums[:, window_indices[groups.ends - 1]].T

    size = sums[0, window_indices[closes]]
    mean, mean_driver, square, jitter = sums[1:, window_indices[closes]] / size
    variance = np.maximum(square - mean**2, 0) * size / np.maximum(size - 1, 1)
    return DailyAggregates(
        times - before, previous, despiked, closes, size, mean, mean_driver, variance, jitter
    )
