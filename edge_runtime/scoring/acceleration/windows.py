"""Samples each point at many time scales, and finds where three consecutive windows each move faster than the last.

Scale k takes the first reading in each cell of a fixed grid, whose step is `FINEST_STEP` times 2 ** k. A window is
two steps long. A reading enters about three scales, so the work is linear, and each scale keeps a fixed-size record.
"""

from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Indices, Mask, Times, Values
from edge_runtime.scoring.grouped_series import find_run_starts
from edge_runtime.times import DAY, YEAR

FINEST_STEP = DAY // 1024  # 84 seconds; steps of a day or more sample a daily cycle at a constant phase
SCALE_COUNT = 18  # the coarsest step is 128 days
MAX_GAP_STEPS = 3  # a reading enters only the scales on which the gap before it is under this many steps
SAMPLE_COUNT = 7  # the ends and the middles of three windows

MIN_GROWTH = 1.25  # each window is this many times as fast as the one before,
MAX_GROWTH = 5.0  # but not this many: that is a jump, such as a re-zeroing or a dropout
# The least speed in each half of the last window, as a share of the window's: it neither jumps nor slows down.
MIN_FIRST_HALF_SHARE, MIN_SECOND_HALF_SHARE = 0.3, 0.9
# An earlier window counts up to this multiple of the slowest of three steps, so that a jump hides no later runaway.
MAX_JUMP_FACTOR = 4.0
SPEED_HALF_LIFE = 2 * YEAR  # of the earlier speeds: last year's wet season still counts

_CARRIED_COUNT = SAMPLE_COUNT + 1  # with a new sample, they also span the window before the three
_TIME_OFFSET = 2**60 // FINEST_STEP // 2**SCALE_COUNT * 2**SCALE_COUNT  # makes the cells before 1970 positive
_RECORD_DTYPE = np.dtype(
    [
        ("scale", "<i4"),
        ("count", "<i4"),
        ("first", "<f8"),  # the time of the first sample
        ("samples", "<f8", (3, _CARRIED_COUNT)),  # time, value and baseline, the oldest first
        ("maxima", "<f8", 3),  # of the weighted speed up and down, and of the inverse of a nonzero change
    ]
)


class Candidate(NamedTuple):
    """Three windows of growing speed that end at the reading `row`. Speeds are per millisecond."""

    row: int
    scale: int
    times: list[float]  # of the `SAMPLE_COUNT` samples
    values: list[float]
    baseline_change: float  # over the three windows
    first_time: float  # of the scale's history
    earlier_window_count: float
    earlier_speed_up: float  # the highest before the three windows, decayed with `SPEED_HALF_LIFE`
    earlier_speed_down: float
    resolution: float  # the smallest nonzero change between two earlier samples, or 0


class WindowSampler:
    """Holds the last samples, and the highest earlier speeds, of `point_count` points at every scale."""

    def __init__(self, point_count: int) -> None:
        self._records = np.zeros((SCALE_COUNT, point_count), _RECORD_DTYPE)

    def export_records(self, point: int) -> bytes:
        """Serialise the scales of `point` that have a sample."""
        records = self._records[:, point]
        return records[records["count"] > 0].tobytes()

    def restore_records(self, point: int, stored: bytes) -> None:
        """Restore a result of `export_records` to `point`, which must have no samples yet."""
        records = np.frombuffer(stored, _RECORD_DTYPE)
        self._records[records["scale"], point] = records

    def find_candidates(
        self, points: Indices, gaps: Times, columns: Values, is_eligible: Mask
    ) -> list[Candidate]:
        """Add readings, sorted by point and time, and return the candidates that end at an `is_eligible` one.

        `columns` is [(time, value, baseline), reading], and `gaps` the time since the point's reading before.
        """
        rows, scales = _select_samples(columns[0].astype(np.int64), gaps)
        if not len(rows):
            return []
        keys = scales * self._records.shape[1] + points[rows]
        starts = np.flatnonzero(find_run_starts(keys))
        sizes, all_records = np.diff(starts, append=len(rows)), self._records.reshape(-1)
        records = all_records[keys[starts]]
        is_new = records["count"] == 0
        records["samples"][is_new], records["first"][is_new] = np.nan, columns[0, rows[starts[is_new]]]

        # Each scale's carried samples precede its new ones, so that a lag is a slice.
        offsets = starts + _CARRIED_COUNT * np.arange(len(starts))
        positions = np.arange(len(rows)) + (offsets - starts + _CARRIED_COUNT).repeat(sizes)
        carried_positions = offsets[:, None] + np.arange(_CARRIED_COUNT)
        samples = np.empty((3, len(rows) + carried_positions.size))
        for target, source, carried in zip(samples, columns, records["samples"].swapaxes(0, 1), strict=True):
            target[positions], target[carried_positions] = source.take(rows), carried
        with np.errstate(all="ignore"):  # slices also cross from one scale to the next
            steps, windows = (_compute_velocities(samples, step_count) for step_count in (1, 2))
            measures = _measure_windows(samples, steps, windows)
            indices = np.flatnonzero(is_eligible[rows])
            indices = indices[_is_accelerating(steps, windows, positions[indices])]

        candidates = []
        if len(indices):
            groups, ends = starts.searchsorted(indices, "right") - 1, positions[indices] + 1
            times, values, baselines = samples[:, ends[:, None] + np.arange(-SAMPLE_COUNT, 0)]
            maxima = _merge_maxima(
                records["maxima"][groups], measures, offsets[groups], ends - _CARRIED_COUNT
            )
            fields = (
                rows[indices],
                scales[indices],
                times,
                values,
                baselines[:, -1] - baselines[:, 0],
                records["first"][groups],
                (records["count"][groups] + indices - starts[groups] + 1 - SAMPLE_COUNT) / 2,
                *(maxima.T[:2] / _compute_weights(times[:, 0])),
                1 / np.where(maxima[:, 2] > 0, maxima[:, 2], np.inf),
            )
            candidates = list(map(Candidate._make, zip(*(field.tolist() for field in fields), strict=True)))

        records["maxima"] = _merge_maxima(records["maxima"], measures, offsets, offsets + sizes)
        records["samples"] = samples[:, carried_positions + sizes[:, None]].swapaxes(0, 1)
        records["scale"], records["count"] = scales[starts], records["count"] + sizes
        all_records[keys[starts]] = records
        return candidates


def _select_samples(times: Times, gaps: Times) -> tuple[Indices, Indices]:
    """Return the row and the scale of each sample, sorted by scale and row."""
    changed_bits = (times // FINEST_STEP + _TIME_OFFSET) ^ ((times - gaps) // FINEST_STEP + _TIME_OFFSET)
    ends = np.minimum(np.frexp(changed_bits)[1], SCALE_COUNT)
    starts = np.frexp(gaps // (MAX_GAP_STEPS * FINEST_STEP))[1]
    scales = np.arange(starts.min(), ends.max())
    rows = [np.flatnonzero((starts <= scale) & (scale < ends)) for scale in scales.tolist()]
    return np.concatenate([scales[:0], *rows]), scales.repeat(np.fromiter(map(len, rows), np.intp))


def _compute_velocities(samples: Values, step_count: int) -> Values:
    """Return the velocity from each sample to the one `step_count` later."""
    changes = samples[:2, step_count:] - samples[:2, :-step_count]
    return np.asarray(changes[1] / changes[0])


def _compute_weights(times: Values) -> Values:
    """Return weights that double every `SPEED_HALF_LIFE`, so that a maximum of weighted speeds favours recent ones."""
    return np.asarray(np.exp2(np.clip(times / SPEED_HALF_LIFE, -100, 100)))


def _measure_windows(samples: Values, steps: Values, windows: Values) -> Values:
    """Return the terms of a record's `maxima` for the window that starts at each sample."""
    speeds, measures = np.abs(steps), np.empty((3, len(steps) - 2))
    limits = MAX_JUMP_FACTOR * np.minimum(np.minimum(speeds[:-2], speeds[1:-1]), speeds[2:])
    signs = (steps > 0).view(np.int8) - (steps < 0).view(np.int8)
    # A jump against the trend counts as 0.
    limits *= (signs[:-2] + signs[1:-1] + signs[2:]) * windows[:-1] > 0
    limited_speeds = np.minimum(np.maximum(windows[:-1], -limits), limits)
    np.multiply(limited_speeds, _compute_weights(samples[0, 2:-1]), out=measures[0])
    np.negative(measures[0], out=measures[1])
    changes = np.abs(samples[1, 1:-2] - samples[1, :-3])
    np.divide(changes > 0, changes, out=measures[2])  # NaN for no change
    return measures


def _merge_maxima(maxima: Values, measures: Values, starts: Indices, ends: Indices) -> Values:
    """Return each row of `maxima`, raised to the largest of `measures` from its start up to its end."""
    bounds = np.column_stack([starts, ends]).ravel()
    return np.asarray(np.fmax(maxima, np.fmax.reduceat(measures, bounds, 1)[:, ::2].T))


def _is_accelerating(steps: Values, windows: Values, ends: Indices) -> Mask:
    """Return whether the three windows before each of the samples `ends` have the shape of a runaway."""
    first, second, third = windows[ends - 6], windows[ends - 4], windows[ends - 2]
    growths = np.array([second / first, third / second])
    return np.asarray(
        ((growths > MIN_GROWTH) & (growths < MAX_GROWTH)).all(axis=0)
        & (steps[ends - 2] / third > MIN_FIRST_HALF_SHARE)
        & (steps[ends - 1] / third > MIN_SECOND_HALF_SHARE)
    )
