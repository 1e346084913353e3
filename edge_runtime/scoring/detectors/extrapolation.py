"""Loads that are missing, implausible or outside the model's training range.

They widen the band. Beyond a threshold they also rule out the status `normal`, but they never suppress an alarm.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from edge_runtime.model.factors import Factors
from edge_runtime.model.lags import MAX_HOLD_TIME, MAX_LAG, SPANS, Load, LoadTrack, compute_span_edges
from edge_runtime.readings import Indices, Mask, Series, Times, Values
from edge_runtime.scoring.score import Cause, Finding
from edge_runtime.site.loads import KINDS
from edge_runtime.times import DAY, compute_stale_timeout, format_duration

# Readings are rated while the level is within this share of the trained range beyond that range. The band is
# measured to hold that far, but not for a point whose record is shorter than a year.
MAX_RATED_EXTRAPOLATION, SHORT_RECORD_RATED_EXTRAPOLATION = 0.5, KINDS["level"].unfamiliar_margin
MIN_STATED_EXTRAPOLATION = 0.005  # less would be stated as 0%
MAX_EXTRAPOLATION = 3.0  # beyond this, the band stops widening
MIN_HEAD_RANGE = 0.05  # a point that was read at one level only counts as having this range of H
LEVEL_LAG = 20 * DAY  # an extreme level affects the lags for about this long
UNKNOWN_AFTER = 30 * DAY  # a load goes from known to unknown over this time, and back when it resumes
# The error then grows more slowly, up to this multiple of `UNKNOWN_AFTER`: a reservoir can empty in a season.
MAX_UNKNOWN_PERIODS = 3
# The error of `expected`, as a multiple of that with an unknown load:
RESUMED_ERROR = 0.3  # just after a long gap, which is still in the lags
REJECTED_LEVEL_ERROR = 0.25  # while the latest level is rejected
UNFAMILIAR_LOAD_ERROR = 2.0  # while a load other than the level is far outside its range

# The effect of a doubted reading is this many standard deviations of the error that it adds. That is inside the
# band, and under every detector's threshold.
DOUBTED_EFFECT_SIGMAS = 1.5


class FlaggedReadings(NamedTuple):
    """A load's readings that are rejected as `implausible` or `frozen`, and those that are used but `suspect`."""

    implausible: Series
    frozen: Series
    suspect: Series


class LoadConditions(NamedTuple):
    """The state of the loads at each of several times."""

    unknown_load_error: Values  # [time]: as a share of a point's swing
    findings: dict[int, Finding]  # by index, where the loads rule out `normal` for every point
    is_level_unknown: Mask  # [time]: whether the level is missing or rejected
    is_level_missing: Mask  # [time]: whether it is stale or stuck
    # [time, span, load]: what each load's rejected latest reading would add to the window
    doubted_change: Values


def measure_extrapolation(
    factors: Factors, window: Values, rows: Indices, ranges: Values, range_indices: Indices
) -> Values:
    """Return how far H is, or recently was, outside each point's training range, as a share of that range.

    `ranges` is [range, (low, high)]. For each reading, `rows` indexes its time in `window` and `range_indices` its
    range.
    """
    heads = factors.compute_heads(window)
    is_outside_any = ((heads < ranges[:, 0].max()) | (heads > ranges[:, 1].min())).any(axis=1)
    result, candidates = np.zeros(len(rows)), np.flatnonzero(is_outside_any[rows])
    pairs, inverse = np.unique(
        rows[candidates] * len(ranges) + range_indices[candidates], return_inverse=True
    )
    heads, (low, high) = heads[pairs // len(ranges)], ranges[pairs % len(ranges)].T[:, :, None]
    excess = np.maximum(np.maximum(heads - high, low - heads), 0) / np.maximum(high - low, MIN_HEAD_RANGE)
    lag_weights = -np.diff(np.exp(-compute_span_edges(factors.step) / LEVEL_LAG))
    result[candidates] = np.maximum(excess[:, 0], (np.minimum(excess, 2) * lag_weights).sum(axis=1))[inverse]
    return result


def describe_extrapolation(
    level: Load, suffix: str, head: Values, ranges: Values, is_unrated: Mask
) -> dict[int, Finding]:
    """Return, by index, a finding that states how far the level is beyond the trained range.

    For each reading, `head` is the present H and `ranges` [(low, high), reading] its range in training. The status is
    `unrated` where `is_unrated`, and otherwise `normal`. `suffix` is the level's unit.
    """
    excess = head - np.clip(head, *ranges)
    share = np.abs(excess) / np.maximum(ranges[1] - ranges[0], MIN_HEAD_RANGE)
    rows = np.flatnonzero(is_unrated | (share >= MIN_STATED_EXTRAPOLATION))

    @cache  # points that are read together usually have the same range
    def create_finding(excess: float, share: float, is_unrated: bool) -> Finding:
        distance = (
            f"{abs(excess) * (level.high - level.low):.3g}{suffix} {'above' if excess > 0 else 'below'}"
        )
        position = f"the level is {distance} the trained range, by {share:.0%} of that range"
        if not is_unrated:
            return Finding("normal", "", f"expected is extrapolated: {position}")
        lately = "the level was lately far outside the trained range"
        return Finding(
            "unrated", "loads_unfamiliar", position if share >= SHORT_RECORD_RATED_EXTRAPOLATION else lately
        )

    findings = map(
        create_finding, excess[rows].tolist(), share[rows].tolist(), is_unrated[rows].tolist(), strict=True
    )
    return dict(zip(rows.tolist(), findings, strict=True))


def estimate_level_error(outside: Values, is_short_record: Mask) -> Values:
    """Estimate the error from extrapolating the level by `outside`, as a share of a point's swing.

    It is bounded, so that a gross departure is an alarm at any level. Thrust grows with the cube of the depth, but
    the level can reach a multiple of the trained depth only where `is_short_record`.
    """
    outside = np.minimum(outside, MAX_EXTRAPOLATION)
    cubic = 0.3 * outside + 2 * outside * outside**2  # numpy squares quickly, but cubes slowly
    return np.where(is_short_record, cubic, np.minimum(cubic, 0.6 * outside))


def get_stale_age(load: Load) -> int:
    """Return the age, in milliseconds, beyond which the load's latest reading is stale."""
    return compute_stale_timeout(load.spacing, load.traits.stale_after)


def assess_loads(
    factors: Factors, tracks: Sequence[tuple[LoadTrack, FlaggedReadings]], times: Times, window: Values
) -> LoadConditions:
    """Assess the loads at `times`: the error that they add, and the findings that rule out `normal`.

    `tracks` has one entry for each load of `factors`, and `window` holds their span means at `times`.
    """
    error_variance, is_level_unknown = np.zeros(len(times)), np.zeros(len(times), bool)
    findings: dict[int, Finding] = {}
    is_level_missing = is_level_unknown
    doubted_change = np.zeros_like(window)

    def record_findings(rows: Mask, cause: Cause, reason: str) -> None:
        findings.update(dict.fromkeys(np.flatnonzero(rows).tolist(), Finding("unrated", cause, reason)))

    # The level comes last, so that its finding overwrites the others.
    for column, (track, (implausible, frozen, _)) in reversed(list(enumerate(tracks))):
        load, name, traits = track.load, track.load.channel, track.load.traits
        age = _compute_ages(track.series.times, times)
        stuck = _compute_ages(frozen.times, times) <= np.minimum(age, get_stale_age(load))
        valid_times = np.setdiff1d(track.series.times, frozen.times) if len(frozen) else track.series.times
        # A stuck gauge had already stopped for `load.rest` when it was detected.
        missing_duration = np.where(stuck, _compute_ages(valid_times, times) + (load.rest or 0), age)
        months = (missing_duration - min(load.spacing, MAX_HOLD_TIME)) / UNKNOWN_AFTER
        unknown = np.minimum(months.clip(0), np.sqrt(months.clip(1, MAX_UNKNOWN_PERIODS)))
        if load.spacing < UNKNOWN_AFTER:
            unknown = np.maximum(
                unknown, RESUMED_ERROR * (1 - _compute_ages(track.resume_times, times) / (2 * UNKNOWN_AFTER))
            )
        else:
            unknown = unknown * (age > get_stale_age(load))
        error_variance += (traits.unknown_error * unknown) ** 2

        stale = age > min(get_stale_age(load), MAX_LAG - 1)
        is_doubted = _compute_ages(implausible.times, times) < age
        if is_doubted.any():
            doubted_change[is_doubted, :, column] = _compute_doubted_change(
                track, implausible, times[is_doubted], factors.step
            )
        is_rejected = is_doubted & (stale | (age >= factors.step) & (load.kind == "level"))
        if load.kind == "level":
            error_variance += (traits.unknown_error * REJECTED_LEVEL_ERROR * is_rejected) ** 2
            is_level_missing = stale | stuck
            is_level_unknown = is_level_missing | is_doubted
        else:
            now = window[:, 0, column] * load.scale + load.compute_climatology(times)
            is_unfamiliar = np.maximum(now - load.high, load.low - now) > traits.unfamiliar_margin * (
                load.high - load.low
            )
            record_findings(is_unfamiliar, "loads_unfamiliar", f"{name} is far outside the trained range")
            error_variance += (UNFAMILIAR_LOAD_ERROR * traits.unknown_error * is_unfamiliar) ** 2
        for row in np.flatnonzero(stale).tolist():
            duration_text = f"for {format_duration(age[row])}" if age[row] < MAX_LAG else "yet, or for a year"
            findings[row] = Finding(
                "unrated", "loads_missing", f"{name} has had no valid reading {duration_text}"
            )
        record_findings(
            is_rejected, "loads_missing", f"the latest reading of {name} cannot be believed: check its gauge"
        )
        record_findings(stuck, "loads_missing", f"{name} seems stuck at one value: check its gauge")

    return LoadConditions(
        np.sqrt(error_variance), findings, is_level_unknown, is_level_missing, doubted_change
    )


def _compute_doubted_change(track: LoadTrack, implausible: Series, times: Times, step: int) -> Values:
    """Return [time, span]: the change of the span means if the latest `implausible` value were true.

    That value is taken to have held since the last accepted reading. One that no real load can have changes nothing.
    """
    load, accepted = track.load, track.series
    if not len(accepted):
        return np.zeros((len(times), SPANS))
    values, latest = (
        implausible.values[implausible.find_latest_indices(times)],
        accepted.find_latest_indices(times),
    )
    margin, (lowest, highest) = MAX_EXTRAPOLATION * (load.high - load.low), load.traits.possible
    is_possible = (
        (latest >= 0)
        & (values >= max(load.low - margin, lowest))
        & (values <= min(load.high + margin, highest))
    )
    change = np.where(is_possible, values - accepted.values[latest], 0) / load.scale
    edges, age = compute_span_edges(step), times - accepted.times[latest]
    return np.asarray(change[:, None] * np.clip((age[:, None] - edges[:-1]) / np.diff(edges), 0, 1))


def _compute_ages(timestamps: Times, times: Times) -> Times:
    """Return the time since the latest of `timestamps` at or before each of `times`, capped at `MAX_LAG`."""
    if not len(timestamps):
        return np.full(len(times), MAX_LAG)
    index = np.searchsorted(timestamps, times, side="right") - 1
    return np.where(index >= 0, np.minimum(times - timestamps[index], MAX_LAG), MAX_LAG)
