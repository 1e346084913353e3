"""Tests whether a point changed at a flood or an earthquake, after correcting for the loads.

The departure from expected after the event is compared with that before it. The threshold comes from the point's
history: the same comparison, with readings as far apart, at times without an event. The report and the live
view of event mode both use it.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from edge_runtime.readings import (
    MAX_PLAUSIBLE_MAGNITUDE,
    Mask,
    Series,
    Times,
    Values,
    estimate_resolution,
    thin_series,
)
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, YEAR

Verdict = Literal["changed", "changed, and back", "not yet read", "cannot tell", "no change"]
VERDICTS: tuple[Verdict, ...] = ("changed", "changed, and back", "not yet read", "cannot tell", "no change")

AVERAGING_WINDOW = 7 * DAY  # on each side of the event
MAX_WINDOW_READINGS = 5
FOLLOW_UP_DURATION = 60 * DAY  # a later change is not attributed to the event
HISTORY_DURATION = 2 * YEAR  # from which the threshold is estimated
UNKNOWN_LOAD_CAUSES = ("loads_missing", "loads_unfamiliar")
MIN_COMPARISONS, MAX_COMPARISONS = 8, 400
THRESHOLD_FACTOR = 3.0  # times the root mean square of the historical differences


class EventChange(NamedTuple):
    """One point's change at the event. The field names are the columns of the report's event table."""

    verdict: Verdict
    why: str = ""  # why there is no verdict, or how the readings were corrected
    before_time: int | None = None  # the last reading before the event, as measured,
    before: float = math.nan
    after_time: int | None = None  # and the first after it
    after: float = math.nan
    change: float = math.nan  # corrected for the loads, in the first week of readings
    usual: float = math.nan  # the threshold for `change`
    later_time: int | None = None  # of the last reading within `FOLLOW_UP_DURATION`
    later_change: float = math.nan
    later_usual: float = math.nan


class ScoreColumns(NamedTuple):
    """One point's valid scores, in time order. `departures` is NaN where the model gave no expected value."""

    times: Times
    departures: Values
    expected: Values
    half_widths: Values  # of the band
    has_unknown_loads: Mask  # whether the score's cause is in `UNKNOWN_LOAD_CAUSES`

    def select_rows(self, is_selected: Mask) -> ScoreColumns:
        """Return the scores for which `is_selected` is true."""
        return ScoreColumns._make(column[is_selected] for column in self)


def compute_departures(
    channel: Channel, times: Times, measured: Values, expected: Values
) -> tuple[Values, Values]:
    """Return `measured`, clipped so that its square is finite, and its departures from `expected`.

    The re-baselines of `channel` are undone, because they would hide the change that prompted them.
    """
    measured = measured.clip(-MAX_PLAUSIBLE_MAGNITUDE, MAX_PLAUSIBLE_MAGNITUDE)
    shift = sum(entry.shift * (times >= entry.since) for entry in channel.rebaseline)
    return measured, measured - expected + shift


def assess_event_change(
    event: int,
    valid: Series,
    scores: ScoreColumns,
    correct_for_loads: Callable[[Series], Series] | None = None,
) -> EventChange:
    """Compare a point's `valid` readings before and after the time `event`.

    A reading at that time counts as after.

    `correct_for_loads` is applied to `valid` if too few of the `scores` have a departure.
    """
    before, after = valid.slice_period(last=event - 1), valid.slice_period(event)
    result = EventChange("not yet read")
    if len(before):
        result = result._replace(before_time=int(before.times[-1]), before=float(before.values[-1]))
    if not len(after):
        return result
    result = result._replace(
        verdict="cannot tell", after_time=int(after.times[0]), after=float(after.values[0])
    )
    modelled = scores.select_rows(~np.isnan(scores.departures))
    residuals, correction_note = _compute_residuals(event, valid, modelled, correct_for_loads)
    past, after = residuals.slice_period(event - HISTORY_DURATION, event - 1), residuals.slice_period(event)
    if len(past) < 2 * MIN_COMPARISONS:
        return result._replace(why="it has too few readings in the two years before")

    last = int(after.slice_period(last=max(after.times[0], event + FOLLOW_UP_DURATION)).times[-1])
    baseline = past.slice_period(past.times[-1] - AVERAGING_WINDOW)
    min_threshold = 2 * estimate_resolution(valid.values)
    first_week, last_week = (
        after.slice_period(last=after.times[0] + AVERAGING_WINDOW),
        after.slice_period(last - AVERAGING_WINDOW, last),
    )
    model_scores = None if correction_note else modelled
    change, threshold = later_change, later_threshold = _compare_windows(
        past, baseline, first_week, model_scores
    )
    if not np.array_equal(first_week.times, last_week.times):
        later_change, later_threshold = _compare_windows(past, baseline, last_week, model_scores)
    threshold, later_threshold = max(threshold, min_threshold), max(later_threshold, min_threshold)
    result = result._replace(
        why=correction_note,
        change=change,
        usual=threshold,
        later_time=last,
        later_change=later_change,
        later_usual=later_threshold,
    )
    if math.isnan(threshold):
        return result._replace(why="the readings before and after are too far apart")
    if abs(change) > threshold and abs(later_change) < min(threshold, abs(change) / 2):
        return result._replace(verdict="changed, and back")
    if abs(change) > threshold or abs(later_change) > later_threshold:
        return result._replace(verdict="changed")
    is_follow_up = (scores.times >= event) & (scores.times <= last)
    if not correction_note and scores.has_unknown_loads[is_follow_up].all():
        return result._replace(why="the loads since then are unknown, or beyond those of its past")
    return result._replace(verdict="no change")


def _compute_residuals(
    event: int, valid: Series, modelled: ScoreColumns, correct_for_loads: Callable[[Series], Series] | None
) -> tuple[Series, str]:
    """Return the readings minus the load effects, and a note that is non-empty if the model could not supply them."""
    residuals = Series(modelled.times, modelled.departures)
    if (
        len(residuals.slice_period(event))
        and len(residuals.slice_period(last=event - 1)) >= 2 * MIN_COMPARISONS
    ):
        return residuals, ""
    if correct_for_loads:
        return correct_for_loads(valid), "corrected by the regression of its trend"
    return valid, "not corrected for the loads"


def _compare_windows(
    past: Series, baseline: Series, week: Series, scores: ScoreColumns | None
) -> tuple[float, float]:
    """Return the median of `week` minus that of `baseline`, and its threshold, which is NaN if `past` is too short.

    `scores` is given only if the residuals come from it.
    """
    baseline, week = thin_series(baseline, MAX_WINDOW_READINGS), thin_series(week, MAX_WINDOW_READINGS)
    change = float(_compute_median(week.values) - _compute_median(baseline.values))
    baseline_offsets, week_offsets = baseline.times - baseline.times[-1], week.times - baseline.times[-1]
    anchor_times: Times = thin_series(
        past.slice_period(last=past.times[-1] - week_offsets[-1]), MAX_COMPARISONS
    ).times
    if len(anchor_times) < MIN_COMPARISONS:
        return change, math.nan
    earlier_indices = np.maximum(past.find_latest_indices(anchor_times[:, None] + baseline_offsets), 0)
    later_indices = np.searchsorted(past.times, anchor_times[:, None] + week_offsets)

    def compute_squared_differences(values: Values) -> Values:
        return np.asarray(
            (_compute_median(values[later_indices]) - _compute_median(values[earlier_indices])) ** 2
        )

    squares = compute_squared_differences(past.values)
    squares = np.minimum(squares, np.quantile(squares, 0.97))  # one mistyped reading must not hide a change
    variance, extra_variance = float(squares.mean()), 0.0
    if scores is not None:
        # The error of a load correction is proportional to its size, and a flood needs a large correction.
        expected, half_width = scores.expected, scores.half_widths
        squared_corrections = compute_squared_differences(np.interp(past.times, scores.times, expected))
        correction, width_before, width_after = (
            _compute_median(np.interp(week.times, scores.times, expected))
            - _compute_median(np.interp(baseline.times, scores.times, expected)),
            *(np.interp(window.times, scores.times, half_width).mean() for window in (baseline, week)),
        )
        variance_slope = max(float(np.cov(squared_corrections, squares)[0, 1]), 0) / (
            float(squared_corrections.var(ddof=1)) or 1
        )
        variance += variance_slope * max(float(correction**2 - squared_corrections.mean()), 0)
        extra_variance = max(float(width_after**2 - width_before**2), 0)  # added by unfamiliar loads
    return change, math.sqrt(THRESHOLD_FACTOR**2 * variance + extra_variance)


def _compute_median(values: Values) -> Values:
    """Return the median along the last axis. For a window's few readings, `np.median` is mostly overhead."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
