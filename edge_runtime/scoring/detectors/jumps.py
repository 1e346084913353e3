"""Detects implausible readings of a load, which would stay in the lags for months and raise alarms on every point.

These are the gross range and rate of change tests of the QARTOD manuals. No result depends on a later reading.
"""

from collections.abc import Callable

import numpy as np

from edge_runtime.model.lags import MAX_INTERPOLATED_GAP, Load
from edge_runtime.readings import Mask, Series, Values
from edge_runtime.times import DAY

CONFIRMED_JUMP_FACTOR = 3.0  # this multiple of `jump` is accepted once a second reading confirms it
MAX_FLOOD_RATE = 10.0  # metres a day: a reservoir that was quiet in training can still rise this fast
FAST_CHANGE_SHARE = 0.25  # of `jump`: about one daily change in fifty was larger in training
RECESSION_TIME = 10 * DAY  # `LOAD_MEMORY` covers no longer look-back
STORM_DURATION = 3 * DAY
HEAVY_RAIN_SHARE = 0.5  # of the wettest day in training: this much within `STORM_DURATION` supports a rise
OUTLIER_MARGIN = 1.0  # of the trained range: this far outside it, elapsed time alone validates no reading


def find_impossible(series: Series, load: Load) -> Mask:
    """Flag readings far outside the trained range that are physically impossible, or constant like a failed gauge's
    0.
    """
    values, (lowest, highest) = series.values, load.traits.possible
    # A load in another unit than the table's, such as kelvin, is outside those limits in training too.
    impossible = ((values < lowest) & (load.low >= lowest)) | ((values > highest) & (load.high <= highest))
    is_outlier = _measure_range_excess(values, load) > OUTLIER_MARGIN
    repeated = np.diff(values, prepend=np.nan) == 0
    is_rejected: Mask = impossible & (_measure_range_excess(values, load) > load.traits.unfamiliar_margin)
    if load.traits.is_intermittent:
        return is_rejected
    # Only a constant run that began with a jump is a failure: a reservoir may stay constant at a new level.
    starts = np.maximum.accumulate(np.where(repeated, 0, np.arange(len(values))))
    is_rejected |= (
        is_outlier & repeated & _find_fast_changes(series, CONFIRMED_JUMP_FACTOR * load.jump)[starts]
    )
    return is_rejected


def find_jumps(
    series: Series, jump: float, is_level: bool = False, has_support: Callable[[int], bool] | None = None
) -> Mask:
    """Flag readings that are further from the last accepted one than the load can move, at `jump` per day.

    A second reading on the same side confirms up to `CONFIRMED_JUMP_FACTOR` times that. If `is_level`, a flood is
    accepted as well: see `_is_flood`, and `has_support(time)`, which says whether other evidence supports a rise at
    `time`. Any other change is rejected until enough time has passed to explain it.
    """
    is_rejected, times, values = np.zeros(len(series), bool), series.times, series.values
    row, direction = 0, 0.0  # the last reading examined, and the direction of its jump
    for first in np.flatnonzero(_find_fast_changes(series, jump)).tolist():
        if first <= row:
            continue
        row, last, direction = first, first - 1, direction * (first == row + 1)
        while row < len(series) and (gap := int(times[row] - times[last])) <= MAX_INTERPOLATED_GAP:
            change, days = float(values[row]) - float(values[last]), max(1, gap / DAY)
            is_accepted = abs(change) <= jump * days * (
                CONFIRMED_JUMP_FACTOR if change * direction > 0 else 1
            )
            if is_level and not is_accepted and abs(change) <= get_max_flood_rate(jump) * days:
                is_accepted = _is_flood(series, is_rejected, row, change, jump) or bool(
                    change > 0 and has_support and has_support(int(times[row]))
                )
            direction = change * (abs(change) > jump * days)
            if is_accepted:
                break
            is_rejected[row] = True
            row += 1
    return is_rejected


def get_max_flood_rate(jump: float) -> float:
    """Return the largest daily change of a level that can be accepted, given its trained `jump`."""
    return max(CONFIRMED_JUMP_FACTOR * jump, MAX_FLOOD_RATE)


def _is_flood(series: Series, is_rejected: Mask, row: int, change: float, jump: float) -> bool:
    """Return whether the earlier readings support the level's `change` at `row`.

    They do if this reading and the previous one both moved fast in that direction, whereas a faulty gauge jumps once;
    or if the level falls back to no lower than it was within `RECESSION_TIME`.
    """
    if row >= 2:
        latest = series[row - 2 : row + 1]
        rates = np.sign(change) * np.diff(latest.values) / np.maximum(np.diff(latest.times) / DAY, 1)
        if rates.min() > FAST_CHANGE_SHARE * jump and rates.max() <= get_max_flood_rate(jump):
            return True
    recent = slice(series.times.searchsorted(series.times[row] - RECESSION_TIME), row)
    return change < 0 and bool((series.values[recent][~is_rejected[recent]] <= series.values[row]).any())


def has_heavy_rain(series: Series, load: Load, time: int) -> bool:
    """Return whether the rain gauge `load`, whose accepted readings are `series`, shows a storm just before `time`."""
    recent = series.slice_period(time - STORM_DURATION + 1, time)
    if not len(recent):
        return False
    # A gauge that is not a total reports a daily rate, however often it is read.
    days = 1 if load.total else min(len(recent), STORM_DURATION / DAY) / len(recent)
    return bool(recent.values.sum() * days >= HEAVY_RAIN_SHARE * load.high)


def _find_fast_changes(series: Series, jump: float) -> Mask:
    gaps = np.diff(series.times, prepend=series.times[:1])
    return np.abs(np.diff(series.values, prepend=series.values[:1])) > jump * np.maximum(1, gaps / DAY)


def _measure_range_excess(values: Values, load: Load) -> Values:
    return np.maximum(values - load.high, load.low - values) / (load.high - load.low)
