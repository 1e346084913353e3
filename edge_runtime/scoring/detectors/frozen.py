"""Detects a load gauge that repeats one value for longer than in training, which would make every point seem to
move.
"""

from typing import NamedTuple

import numpy as np

from edge_runtime.model.lags import Load
from edge_runtime.readings import Mask, Series, Times
from edge_runtime.times import DAY, compute_stale_timeout

MAX_RUN_GAP = 4 * DAY  # a longer gap ends a run of one value,
GAP_SHARE = 1.5  # unless it is under this multiple of the load's spacing
# Only a run that is detected within this time is dropped from the lags: `LOAD_MEMORY` covers no longer look-back.
MAX_DROP_DELAY = 10 * DAY
MAX_CONSTANT_DURATION = 250 * DAY  # a longer constant run is by design, as for a standby pump


class ConstantRunFlags(NamedTuple):
    """The result of `find_constant_runs`, with one entry per reading."""

    frozen: Mask  # the load is unknown
    dropped: Mask  # frozen readings left out of the lags; the others repeat the last value
    suspect: Mask  # used, as it may be a drought or an idle pump, but needs review


def _measure_run_durations(series: Series, spacing: int) -> Times:
    """Return, for each reading, how long the gauge has shown that value with no long gap."""
    after_gap = np.diff(series.times, prepend=0) > max(MAX_RUN_GAP, GAP_SHARE * spacing)
    changed = (np.diff(series.values, prepend=np.nan) != 0) | after_gap
    starts = np.maximum.accumulate(np.where(changed, np.arange(len(series)), 0))
    return series.times - series.times[starts]


def estimate_max_constant_duration(series: Series, spacing: int) -> int:
    """Estimate from a load's history how long, in milliseconds, it may plausibly repeat one value."""
    return max(2 * int(_measure_run_durations(series, spacing).max()), compute_stale_timeout(spacing, DAY))


def find_constant_runs(series: Series, load: Load | None) -> ConstantRunFlags:
    """Flag the readings where a gauge has shown one value for too long.

    Nothing is flagged unless `load` is given and has a `rest`.
    """
    all_false = np.zeros(len(series), bool)
    if not load or not load.rest:
        return ConstantRunFlags(all_false, all_false, all_false)
    run_durations = _measure_run_durations(series, load.spacing)
    too_long = run_durations > load.rest if load.rest <= MAX_CONSTANT_DURATION else all_false
    if load.traits.is_intermittent:
        # It never rains at exactly one rate for that long.
        frozen = (
            (run_durations > MAX_DROP_DELAY)
            & (series.values > 0)
            & (load.kind == "rain" and load.spacing <= DAY)
        )
        return ConstantRunFlags(frozen, frozen, too_long & (run_durations > MAX_DROP_DELAY) & ~frozen)
    if load.toe is not None:
        too_long = too_long & (series.values > load.toe)  # below it a level may well stand still
    return ConstantRunFlags(too_long, too_long & (load.rest <= MAX_DROP_DELAY), all_false)
