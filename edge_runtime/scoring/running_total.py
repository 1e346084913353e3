"""Rain from a gauge that reports a running total, which only grows or occasionally restarts.

An amount depends on no later reading, and on none more than `LOOKBACK` before the last one.
"""

from itertools import pairwise

import numpy as np

from edge_runtime.readings import Mask, Series, Values
from edge_runtime.times import DAY

# A total that falls by more than this share has restarted or dropped out. A weighing gauge wavers by far less.
RESTART_FALL = 0.1
# A step is taken for rain if it is at most this many times the largest amount of the day before. So a daily
# total that was built in one or two showers may be reached again in one.
LIKELY_STEP = 2.0
MAX_DROPOUT = 14 * DAY
# A total that was built within this time, and then stays at zero for over a day, restarts after each wet spell.
SPELL_DURATION = 5 * DAY
# A dropout and the spell before it, and another dropout and day for `trim_history`.
LOOKBACK = 2 * MAX_DROPOUT + SPELL_DURATION + DAY


def compute_rain_amounts(raw: Series, valid: Mask) -> Values:
    """Return, for each `valid` total, the rain since the previous valid one. Other readings are unchanged.

    The first total gives 0, because the time of its rain is unknown. After a restart the whole new total is rain. A
    total that falls, stays constant and then jumps back in one step had only dropped out: its increase over the old
    total counts. After a small fall, rain counts again once the total has passed its maximum. That maximum is reset
    every two weeks, because a weighing gauge also loses water by evaporation.
    """
    times, totals = raw.times[valid], raw.values[valid]
    falls = np.flatnonzero(totals[1:] < (1 - RESTART_FALL) * totals[:-1]) + 1
    fortnights = np.flatnonzero(np.diff(times // MAX_DROPOUT)) + 1
    rain = np.zeros(len(totals))
    for start, stop in pairwise(sorted({0, *(falls + 1), *fortnights, len(totals)})):
        first = max(start - 1, 0)
        rain[first + 1 : stop] = np.diff(np.maximum.accumulate(totals[first:stop]))
    changes = np.flatnonzero(np.diff(totals, append=np.inf)) + 1
    for fall in falls.tolist():
        old, low = totals[fall - 1 : fall + 1]
        max_plausible_step = LIKELY_STEP * rain[times.searchsorted(times[fall - 1] - DAY) : fall].max()
        rain[fall] = max(low, 0) if low <= max(max_plausible_step, RESTART_FALL * old) else 0
        recovery_index = changes[changes.searchsorted(fall, "right")]
        if recovery_index == len(totals) or times[recovery_index - 1] - times[fall] > MAX_DROPOUT:
            continue
        spell_rain = rain[times.searchsorted(times[fall - 1] - SPELL_DURATION) : fall].sum()
        if low == 0 and times[recovery_index] - times[fall] > DAY and spell_rain >= (1 - RESTART_FALL) * old:
            continue
        if old - low > max_plausible_step and (1 - RESTART_FALL) * old <= totals[recovery_index]:
            rain[recovery_index] = max(totals[recovery_index] - old, 0)
    result = raw.values.copy()
    result[valid] = rain
    return result


def trim_history(earlier: Series) -> Series:
    """Return the part of `earlier`, the totals within `LOOKBACK`, that later amounts depend on.

    The result does not start in a dropout.
    """
    if not len(earlier):
        return earlier
    oldest = earlier.slice_period(last=int(earlier.times[-1]) - MAX_DROPOUT - SPELL_DURATION)
    return earlier[int(np.argmax(oldest.values)) if len(oldest) else 0 :]
