"""Finds outages in a channel's history, and instruments that were re-zeroed during one.

`find_shifts` needs a step between neighbouring readings. Across an outage of months, a point has also moved with
its loads and its trend, so the change is compared with its other changes over the same time.
"""

import numpy as np

from edge_runtime.readings import Indices, Series, Times
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, YEAR, format_duration
from trainer.data_review.baseline import Baseline
from trainer.data_review.finding import DataFinding, compute_harm
from trainer.dataset.loads import estimate_spacing
from trainer.dataset.table import LEVEL_MEMORY
from trainer.hst.outliers import MIN_READINGS_PER_SIDE, MIN_SHIFT_DURATION, estimate_robust_std
from trainer.trends.loads import LoadTerms

MIN_OUTAGE_DURATION = 30 * DAY
MIN_OUTAGE_SPACINGS = 4  # an outage also lasts this many usual intervals between readings
MAX_TESTED_OUTAGES = 12  # the longest ones
CHANGE_THRESHOLD = 5.0  # standard deviations of the point's other changes over the same time
RESTART_THRESHOLD = 3.0  # the same, if the readings restart near zero
NEAR_ZERO_SHARE = 0.25  # of the step, and of the reading before it
# Few points come near zero by chance if they have stayed far from it. So a restart needs only the threshold below if
# the reading is also near zero beside all but this share of the readings of the years before.
UNPRECEDENTED_THRESHOLD, UNPRECEDENTED_QUANTILE, PRECEDENT_DURATION = 1.0, 0.05, 2 * YEAR
MIN_LEVEL_COVERAGE = 0.9  # of an outage; with less, a step must exceed the whole response to the loads
MIN_VISIBLE_SHARE = 0.25  # of the step must show in the readings, before the loads' effect is removed
MIN_LASTING_SHARE = 0.6  # of the change must remain between the years on either side


def find_outage_ends(series: Series) -> Indices:
    """Return the index of the first reading after each outage of `series`."""
    min_duration = max(MIN_OUTAGE_DURATION, MIN_OUTAGE_SPACINGS * estimate_spacing(series))
    return np.flatnonzero(np.diff(series.times) > min_duration) + 1


def is_restart_near_zero(series: Series, index: int, step: float) -> bool:
    """Return whether the reading at `index`, the first after a `step`, is near zero, unlike the one before it."""
    before, after = np.abs(series.values[[index - 1, index]])
    return bool(after < NEAR_ZERO_SHARE * min(abs(step), before))


def find_rezeroings(
    name: str, channel: Channel, series: Series, loads: LoadTerms, resolution: float
) -> list[DataFinding]:
    """Return a "rezero" finding for each outage across which the point `name` has a large, lasting step.

    `series` holds its measurements at which the level is known. An outage with a re-baseline is explained already.
    """
    times, ends = series.times, find_outage_ends(series)
    ends = ends[(ends >= MIN_READINGS_PER_SIDE) & (ends <= len(series) - MIN_READINGS_PER_SIDE)]
    ends = np.sort(ends[np.argsort(times[ends - 1] - times[ends])[:MAX_TESTED_OUTAGES]])
    ends = ends[times[-1] - times[ends] >= MIN_SHIFT_DURATION]
    if not len(ends):
        return []
    baseline = Baseline(series, loads, resolution, times[ends].tolist())
    unexplained = Series(baseline.sample.times, baseline.sample.values - baseline.load_response)
    findings = []
    for end in ends.tolist():
        last_before, first_after = times[end - 1 : end + 1].tolist()
        if any(last_before < entry.since <= first_after for entry in channel.rebaseline):
            continue
        step, change_std = _measure_step(unexplained, times[ends], last_before, first_after)
        z_score = abs(step) / max(change_std, baseline.scatter)
        is_restart = (
            z_score > UNPRECEDENTED_THRESHOLD
            and step * series.values[end - 1] < 0
            and _has_fallen_to_zero(series, end)
        )
        is_near_zero = is_restart or is_restart_near_zero(series, end, step)
        if is_restart or (
            z_score > (RESTART_THRESHOLD if is_near_zero else CHANGE_THRESHOLD)
            and not _may_be_baseline_error(series, end, step, baseline, loads)
        ):
            findings.append(
                DataFinding(
                    channel=name,
                    since=first_after,
                    until=first_after,
                    kind="rezero",
                    reading_count=len(series) - end,
                    harm=compute_harm(step / baseline.scatter, min(end, len(series) - end), series),
                    description=f"steps by {step:+.3g}{channel.suffix}{' to near zero' * is_near_zero} "
                    f"after an outage of {format_duration(first_after - last_before)}",
                    size=step,
                )
            )
    return findings


def _has_fallen_to_zero(series: Series, index: int) -> bool:
    """Return whether the reading at `index` is near zero, unlike the last one and nearly all of the years before.

    The following year must also be nearer to zero than the years before.
    """
    times = series.times
    before = series[:index].slice_period(int(times[index - 1]) - PRECEDENT_DURATION).values
    after = series[index:].slice_period(last=int(times[index]) + YEAR).values
    sign = np.sign(median := np.median(before))
    distance = min(np.quantile(sign * before, UNPRECEDENTED_QUANTILE), sign * before[-1])
    return bool(abs(after[0]) < NEAR_ZERO_SHARE * distance and sign * np.median(after) < abs(median))


def _may_be_baseline_error(
    series: Series, end: int, step: float, baseline: Baseline, loads: LoadTerms
) -> bool:
    """Return whether `baseline` is too uncertain to show a `step` across the outage before the index `end`."""
    last_before, first_after = series.times[end - 1 : end + 1].tolist()
    # Without the level before and during the outage, the lagged response after it is unknown.
    days = np.arange(last_before - LEVEL_MEMORY, first_after, DAY)
    if loads.is_level_known(days).mean() < MIN_LEVEL_COVERAGE and abs(step) < np.ptp(baseline.load_response):
        return True
    # In a point's first year, the readings themselves must show the step.
    is_visible = (series.values[end] - series.values[end - 1]) * step >= MIN_VISIBLE_SHARE * step**2
    return bool(not is_visible and last_before - series.times[0] < YEAR)


def _measure_step(
    unexplained: Series, outage_ends: Times, last_before: int, first_after: int
) -> tuple[float, float]:
    """Return the step in `unexplained` across an outage, and the standard deviation of its changes over that time.

    The step is the part of the change that the trend on neither side explains. It is zero if it does not last.
    """
    times, values, duration = unexplained.times, unexplained.values, first_after - last_before
    segments = outage_ends.searchsorted(times, "right")
    segment = int(outage_ends.searchsorted(first_after, "right"))
    before = unexplained[segments == segment - 1].slice_period(last_before - YEAR)
    after = unexplained[segments == segment].slice_period(None, first_after + YEAR)
    if not len(before) or not len(after):
        return 0.0, 0.0
    change = float(
        np.median(after.values[:MIN_READINGS_PER_SIDE]) - np.median(before.values[-MIN_READINGS_PER_SIDE:])
    )
    lasting_change = float(np.median(after.values) - np.median(before.values))
    drifts = [_estimate_slope(side) * duration for side in (before, after)]
    step = change - float(np.clip(change, min(0, *drifts), max(0, *drifts)))

    later = times.searchsorted(times + min(duration, YEAR)).clip(max=len(times) - 1)
    changes = (values[later] - values)[
        (segments[later] == segments) & (times[later] >= times + min(duration, YEAR))
    ]
    if len(changes) < MIN_READINGS_PER_SIDE or lasting_change * change < MIN_LASTING_SHARE * change**2:
        return 0.0, 0.0
    return step, estimate_robust_std(changes)


def _estimate_slope(series: Series) -> float:
    """Return the slope per ms between the medians of the halves of `series`, or zero if it is too short for one."""
    if np.ptp(series.times) < MIN_SHIFT_DURATION:
        return 0.0
    first, second = series[: len(series) // 2], series[len(series) // 2 :]
    return float(
        (np.median(second.values) - np.median(first.values))
        / (np.median(second.times) - np.median(first.times))
    )
