"""Finds runs of one value in a point's history, and separates dead instruments from dry or quiet ones.

Within the point's range, the rule is the gateway's `is_stuck`. At either end of the range a constant value may be
real, as for a dry piezometer or an overflowing well, so the run must also contradict the point's other readings.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from edge_runtime.readings import Series, Values
from edge_runtime.scoring.detectors.stuck import (
    MIN_DURATION,
    MIN_REPEATS,
    NOISY_REPEATS,
    compute_flicker_range,
    is_stuck,
)
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, format_duration
from trainer.data_review.baseline import MIN_READINGS, Baseline, estimate_white_noise
from trainer.data_review.finding import DataFinding, compute_harm
from trainer.trends.loads import LoadTerms

EXTREME_SHARE = 0.05  # of the other readings may lie beyond a value that is at an end of the range
# The baseline is fitted in sample, so a gateway's band, which is validated forward, is about this much wider.
FORWARD_ERROR_FACTOR = 2.0
# Three in four other runs of the same length must span this many times as much as the run.
MIN_USUAL_SPAN = 4.0
# In standard deviations; a short or flickering run that stays nearer to the baseline does no harm.
MIN_ERROR = 2.0
MIN_ANALOGUE_COUNT = 10  # other readings under the run's loads, which are needed to contradict it
MAX_RESTING_ANALOGUE_SHARE = 0.05  # if more of them are near the run's value, that value is plausible
CONTRADICTION_THRESHOLD = 4.0  # standard deviations, for a run that is short, gradual or at a recurring value
# A live point may stay within its last digit for a season, and near an end of its range, as a closed crack does, for
# half a year. "Near" is `EXTREME_SHARE` of that range.
MAX_PLATEAU_DURATION, MAX_EXTREME_PLATEAU_DURATION = 90 * DAY, 183 * DAY
MIN_FLAT_COUNT, MIN_FLAT_DURATION = 10, 30 * DAY  # a shorter run is often a turning point


def find_flat_runs(series: Series, tolerance: float) -> list[slice]:
    """Return the runs of at least `MIN_REPEATS` readings and `MIN_DURATION` whose values span at most `tolerance`."""
    times, values = series.times, series.values
    origin = -(MIN_REPEATS // 2)  # each window starts at its own reading
    spans = maximum_filter1d(values, MIN_REPEATS, origin=origin)
    starts = np.flatnonzero(spans - minimum_filter1d(values, MIN_REPEATS, origin=origin) <= tolerance)
    ends = np.maximum(starts + MIN_REPEATS - 1, times.searchsorted(times[starts] + MIN_DURATION))
    starts, ends = starts[ends < len(times)], ends[ends < len(times)]
    is_possible = np.abs(values[ends] - values[starts]) <= tolerance
    starts, ends, runs, index = starts[is_possible], ends[is_possible], [], 0
    while index < len(starts):
        start = int(starts[index])
        stop = start + _count_flat_values(values[start:], tolerance)
        if stop > ends[index]:
            runs.append(slice(start, stop))
        index = int(starts.searchsorted(stop))
    return runs


def _count_flat_values(values: Values, tolerance: float) -> int:
    """Return how many leading `values` span at most `tolerance`, in time proportional to that count."""
    length = 64
    while True:
        spans = np.maximum.accumulate(values[:length]) - np.minimum.accumulate(values[:length])
        if spans[-1] > tolerance or length >= len(values):
            return int(spans.searchsorted(tolerance, "right"))
        length *= 4


def review_flat_runs(
    name: str, channel: Channel, series: Series, loads: LoadTerms, resolution: float
) -> list[DataFinding]:
    """Return a "dead" finding for each run of the point `name` that is a fault, and a "flat" one for other long runs.

    `series` holds its measurements at which the level is known. Runs at the channel's `dry` value are ignored.
    """
    tolerance = compute_flicker_range(resolution, estimate_white_noise(series.values))
    runs = [
        run
        for run in find_flat_runs(series, tolerance)
        if channel.dry is None or series.values[run].min() > channel.dry + resolution
    ]
    is_live = np.ones(len(series), bool)
    for run in runs:
        is_live[run] = False
    # Where nearly all readings are in runs, the resolution is too coarse to tell a dead instrument.
    classifier = (
        _RunClassifier(series, series[is_live], loads, resolution)
        if runs and is_live.sum() >= MIN_READINGS
        else None
    )
    findings = []
    for run in runs:
        readings = series[run]
        error_size = classifier.measure_fault(run) if classifier else 0.0
        duration = int(np.ptp(readings.times))
        if error_size or (len(readings) >= MIN_FLAT_COUNT and duration >= MIN_FLAT_DURATION):
            findings.append(
                DataFinding(
                    channel=name,
                    since=int(readings.times[0]),
                    until=int(readings.times[-1]),
                    kind="dead" if error_size else "flat",
                    reading_count=len(readings),
                    harm=compute_harm(error_size or 0.5, len(readings), series),
                    description=f"reads {np.median(readings.values):.6g}{channel.suffix} "
                    f"for {format_duration(duration)}, "
                    + (
                        "which the loads contradict"
                        if error_size
                        else "which may be real: it may be dry or at rest"
                    ),
                )
            )
    return findings


class _RunClassifier:
    """Compares the flat runs of `series` with a baseline that is fitted to `live`, the readings outside all runs."""

    def __init__(self, series: Series, live: Series, loads: LoadTerms, resolution: float) -> None:
        self._series, self._live, self._resolution = series, live, resolution
        self._baseline = baseline = Baseline(live, loads, resolution)
        self._expected = baseline.predict_values(series.times)
        self._low, self._high = np.quantile(live.values, [EXTREME_SHARE, 1 - EXTREME_SHARE]).tolist()
        self._large_change = 2 * float(np.quantile(np.abs(np.diff(live.values)), 0.75))
        self._white_noise = estimate_white_noise(series.values)

    def measure_fault(self, run: slice) -> float:
        """Return the RMS error of `run` in standard deviations, at least 1, if it is a fault. Otherwise return 0."""
        readings, expected, scatter = self._series[run], self._expected[run], self._baseline.scatter
        value, is_flickering = float(np.median(readings.values)), bool(np.ptp(readings.values))
        error_size = float(np.sqrt(np.mean((expected - value) ** 2))) / scatter
        if not self._is_conspicuous(run, error_size):
            return 0.0
        if self._low < value < self._high:
            is_fault = is_stuck(
                len(readings),
                int(np.ptp(readings.times)),
                float(np.ptp(expected)),
                self._resolution,
                FORWARD_ERROR_FACTOR * scatter,
                0.0 if is_flickering else self._white_noise,
            ) and self._is_unusually_flat(run)
        else:
            is_fault = error_size >= MIN_ERROR and self._is_contradicted(
                run, value, 1 if value <= self._low else -1
            )
        return max(error_size, 1) if is_fault else 0.0

    def _is_conspicuous(self, run: slice, error_size: float) -> bool:
        """Return whether `run`, with an RMS error of `error_size` standard deviations, is more than a plateau."""
        readings = self._series[run]
        is_exact = not np.ptp(readings.values)
        distance = min(readings.values[0] - self._low, self._high - readings.values[0])
        is_extreme = distance < EXTREME_SHARE * (self._high - self._low)
        max_plateau = MAX_EXTREME_PLATEAU_DURATION if is_extreme else MAX_PLATEAU_DURATION
        min_duration = MIN_FLAT_DURATION if is_exact else max_plateau
        if len(readings) >= NOISY_REPEATS and np.ptp(readings.times) >= min_duration:
            return True
        # A dead instrument fails or recovers with a jump, unless it has not recovered yet.
        span = np.ptp(self._series.values[max(run.start - 1, 0) : run.stop + 1])
        if span <= self._large_change and run.stop < len(self._series):
            return False
        if len(readings) < MIN_FLAT_COUNT:
            return is_exact and error_size >= CONTRADICTION_THRESHOLD
        return error_size >= MIN_ERROR

    def _is_unusually_flat(self, run: slice) -> bool:
        """Return whether the point's live readings usually move much more than `run` does in as many readings."""
        length = min(run.stop - run.start, len(self._live) // 2)
        windows = sliding_window_view(self._live.values, length)
        spans = np.ptp(windows[:: max(length // 4, len(windows) // 200, 1)], axis=1)
        return bool(
            np.quantile(spans, 0.25)
            > MIN_USUAL_SPAN * max(np.ptp(self._series.values[run]), self._resolution)
        )

    def _is_contradicted(self, run: slice, value: float, direction: int) -> bool:
        """Return whether a run at an extreme `value` is implausible. `direction` is 1 at the minimum, else -1."""
        if run.start == 0:  # the water may not have reached the point yet
            return False
        distances, expected = direction * (self._series.values - value), direction * (self._expected - value)
        expected_distance = float(np.quantile(expected[run], 0.75))
        # Analogues are the other readings for which the baseline expects about as much as for this run.
        is_analogue = (expected >= 0.7 * expected_distance) & (expected <= 1.3 * expected_distance)
        is_analogue[run] = False
        analogues = distances[is_analogue]
        if (
            len(analogues) < MIN_ANALOGUE_COUNT
            or np.mean(analogues < expected_distance / 4) > MAX_RESTING_ANALOGUE_SHARE
        ):
            return False
        has_ended = run.stop < len(distances)
        # A point that dries does so gradually, and returns to the same value in other dry seasons.
        edges = distances[[run.start - 1, *[run.stop] * has_ended]]
        is_abrupt = edges.min() > max(expected_distance / 4, 0 if has_ended else self._large_change)
        is_recurring = np.sum(np.abs(distances) <= self._resolution) >= run.stop - run.start + MIN_REPEATS
        is_far = expected_distance > CONTRADICTION_THRESHOLD * self._baseline.scatter
        return bool((is_abrupt and not is_recurring) or (is_far and (is_abrupt or has_ended)))
