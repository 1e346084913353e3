"""Chooses the loads that a model will use, and describes each from its history."""

import logging
from datetime import UTC

import numpy as np

from edge_runtime.model.lags import MAX_INTERPOLATED_GAP, Load, compute_harmonics
from edge_runtime.readings import Mask, Readings, Series, Times, Values
from edge_runtime.scoring.detectors.frozen import estimate_max_constant_duration
from edge_runtime.scoring.detectors.jumps import find_jumps
from edge_runtime.site.file import Site
from edge_runtime.site.loads import KINDS, Kind, LoadKind
from edge_runtime.times import DAY, HOUR, YEAR, compute_stale_timeout, to_datetime, to_millis
from trainer.dataset.quantiles import compute_quantiles

OUTLIER_RANGE_FACTOR = 20  # times the range of a load's typical values
RECENT_TIMESTAMP_COUNT = 200  # used to estimate the time of day at which a channel is read

log = logging.getLogger(__name__)


def estimate_spacing(series: Series, share: float = 0.9) -> int:
    """Return the interval between readings, in ms, that `share` of the record's duration does not exceed.

    The quantile is weighted by duration, so that a burst of frequent readings does not make the regular ones look
    late.
    """
    gaps = np.sort(np.diff(series.times))
    if not len(gaps):
        return DAY
    weights = np.cumsum(np.minimum(gaps, compute_quantiles(gaps, 0.98)))  # cap the weight of rare outages
    return int(gaps[np.searchsorted(weights, share * weights[-1])])


def compute_coverage_mask(series: Series, times: Times) -> np.ndarray:
    """Return, for each of `times`, whether `series` has a recent enough reading at or before it."""
    timeout = min(MAX_INTERPOLATED_GAP, compute_stale_timeout(estimate_spacing(series), 3 * DAY))
    return compute_run_mask(series.times, times, timeout, (0, timeout))


def compute_run_mask(reading_times: Times, times: Times, max_gap: int, margins: tuple[int, int]) -> Mask:
    """Return which `times` lie in a run of `reading_times` that has no gap above `max_gap`, or within `margins`
    before and after such a run.
    """
    gaps = np.flatnonzero(np.diff(reading_times) > max_gap)
    starts = np.append(reading_times[:1], reading_times[gaps + 1]) - margins[0]
    ends = np.append(reading_times[gaps], reading_times[-1:]) + margins[1]
    return np.asarray(starts.searchsorted(times, "right") > ends.searchsorted(times))


def choose_loads(site: Site, measured: Readings, times: Times) -> list[tuple[Load, Series]]:
    """Return the description and the cleaned series of each load that the model uses, with the level first if there
    is one.

    `times` are those of the points' readings at which the level is known.
    """

    def is_usable(name: str) -> bool:
        is_covered = compute_coverage_mask(measured[name], times)
        if (
            is_covered.mean() < 0.5
            or not is_covered[-len(times) // 10 :].any()
            or not np.ptp(measured[name].values)
        ):
            log.warning("%s is not used: it is constant, or missing for most or the end of the record", name)
            return False
        return True

    def choose_channels(traits: LoadKind) -> list[str]:
        names = [name for role in traits.roles for name in site.get_channels_with_role(role)]
        usable = [name for name in names if traits.is_required or is_usable(name)]
        preferred = [name for name in usable if site.channels[name].role not in traits.fallback_roles]
        return (preferred or usable)[: traits.max_channels]

    return [
        _describe_load(site, name, kind, measured, times)
        for kind, traits in KINDS.items()
        for name in choose_channels(traits)
    ]


def _estimate_lead(site: Site, name: str, series: Series, times: Times) -> int:
    """Return the time in ms from the points' readings at `times` to the end of a load's daily mean, or zero if it
    has no daily means.

    A load that is stamped at midnight is assumed to hold daily means, and a point that is stamped at midnight to be
    read at noon.
    """
    for zone in (site.timezone, UTC):
        load_offsets, point_offsets = (
            np.array(
                [
                    time - to_millis(to_datetime(time, zone).date(), zone)
                    for time in timestamps[-RECENT_TIMESTAMP_COUNT:].tolist()
                ]
            )
            for timestamps in (series.times, times)
        )
        if site.channels[name].stamped == "start" and np.median(load_offsets) == 0:
            return int(np.clip(DAY - np.where(point_offsets, point_offsets, 12 * HOUR).mean(), 0, DAY))
    return 0


def _find_implausible_values(values: Values, kind: Kind, span: float) -> Mask:
    """Return a mask of error codes and typing errors. `span` is the range of nearly all `values`.

    A physically impossible value must also be an outlier, since the unit may differ from the one that `KINDS`
    assumes.
    """
    lowest, highest = KINDS[kind].possible
    distance = np.abs(values - np.median(values))
    impossible = ((values < lowest) | (values > highest)) & (distance > 2 * span)
    if KINDS[kind].has_extremes or not span:  # storms and rarely running pumps are valid extremes
        return np.asarray(impossible)
    return np.asarray(
        impossible | (distance > OUTLIER_RANGE_FACTOR * (span + 10 * _get_min_change(kind, span)))
    )


def _get_min_change(kind: Kind, span: float) -> float:
    """Return the smallest significant change: the kind's resolution, or if it has none, `span` / 1000."""
    return KINDS[kind].resolution or span / 1000 or 0.01


def _describe_load(
    site: Site, name: str, kind: Kind, measured: Readings, times: Times
) -> tuple[Load, Series]:
    channel, series = site.channels[name], measured[name]
    low, high = np.quantile(series.values, [0.02, 0.98])
    daily_changes = np.abs(np.diff(series.values)) / np.maximum(1, np.diff(series.times) / DAY)
    jump = (
        max(4 * float(np.quantile(daily_changes, 0.98)), 0.1 * (high - low), 0.5)
        if len(daily_changes)
        else np.inf
    )
    if KINDS[kind].is_intermittent:
        jump = 1e300
    if (
        rejected := _find_implausible_values(series.values, kind, high - low)
        | find_jumps(series, jump, kind == "level")
    ).any():
        log.warning(
            "%s: readings that jump away from the others are excluded (%d in all)", name, rejected.sum()
        )
    series = series[~rejected]

    values = series.values if channel.toe is None else np.maximum(series.values, channel.toe)
    if channel.total:
        values = values * DAY / estimate_spacing(series, 0.5)
    design = np.column_stack([np.ones(len(series)), compute_harmonics(series.times)])
    baseline = np.array([values.mean(), 0, 0, 0, 0])
    if KINDS[kind].seasonal and np.ptp(series.times) > 0.9 * YEAR:
        baseline = np.linalg.lstsq(design, values)[0]
    # A model knows only the levels at which the points were read.
    observed = values[np.maximum(series.find_latest_indices(times), 0)] if kind == "level" else values
    spacing, min_change = estimate_spacing(series), _get_min_change(kind, high - low)
    load = Load(
        channel=name,
        kind=kind,
        usual=tuple(baseline.tolist()),
        scale=max(float(np.std(values - design @ baseline)), min_change),
        low=float(observed.min()),
        high=float(max(observed.max(), observed.min() + 10 * min_change)),
        spacing=spacing,
        jump=float(jump),
        rest=estimate_max_constant_duration(series, spacing),
        toe=channel.toe,
        total=bool(channel.total),
        lead=0
        if channel.total or estimate_spacing(series, 0.5) != DAY
        else _estimate_lead(site, name, series, times),
    )
    return load, series
