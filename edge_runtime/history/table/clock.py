"""Time zone offsets, daylight saving transitions and clock error detection for logger wall-clock times."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from edge_runtime.readings import Indices, Mask, Times
from edge_runtime.times import DAY, NEVER, YEAR, get_standard_timezone, to_datetime

MIN_CLOCK_JUMP = 300 * DAY  # detects a mistyped year at any sampling interval
MIN_SPAN_GAP = 150 * DAY  # separates two time spans
_CLOCK_RESET_TIMES = [
    np.datetime64(f"{year}", "ms").astype(int) for year in (1900, 1904, 1970, 1980, 1990, 2000)
]


class ZoneOffsets(NamedTuple):
    """The UTC offset in milliseconds for each wall time, before and after a transition. Outside one they are equal."""

    before: Times
    after: Times


def compute_zone_offsets(wall_times: Times, zone: ZoneInfo, summer_time: bool) -> ZoneOffsets:
    """Return the UTC offsets of `wall_times` in `zone`, or its standard offsets if `summer_time` is false."""

    def get_offset(time: int, fold: int) -> int:
        local_time = to_datetime(time)
        local_time = local_time.replace(
            tzinfo=zone if summer_time else get_standard_timezone(zone, local_time.year), fold=fold
        )
        return (local_time.utcoffset() or timedelta()) // timedelta(milliseconds=1)

    first_day = int(wall_times.min()) // DAY
    day_indices = wall_times // DAY - first_day
    present_days = np.flatnonzero(np.bincount(day_indices))
    day_offsets = np.zeros((2, present_days[-1] + 1), np.int64)
    starts = ((present_days + first_day) * DAY).tolist()
    day_offsets[:, present_days] = (
        [get_offset(start, 0) for start in starts],
        [get_offset(start + DAY - 1, 1) for start in starts],
    )
    before, after = day_offsets[0][day_indices], day_offsets[1][day_indices]
    transition_rows = np.flatnonzero(before != after)
    times, inverse_indices = np.unique(wall_times[transition_rows], return_inverse=True)
    for fold, offsets in enumerate((before, after)):
        offsets[transition_rows] = np.array([get_offset(time, fold) for time in times.tolist()], np.int64)[
            inverse_indices
        ]
    return ZoneOffsets(before, after)


def find_second_occurrence_rows(
    wall_times: Times, keys: Indices, is_repeated: Mask, get_row_bytes: Callable[[int], bytes]
) -> list[int]:
    """Return the rows that belong to the second occurrence of a repeated daylight saving hour.

    Rows must be in logging order. `is_repeated` marks the rows in that hour, and `get_row_bytes` returns a row's
    values for duplicate detection.
    """
    rows_by_transition = defaultdict(list)
    for row in np.flatnonzero(is_repeated).tolist():
        rows_by_transition[keys[row], wall_times[row] // DAY].append(row)
    later_rows = []
    for rows in rows_by_transition.values():
        steps_back = np.flatnonzero(np.diff(wall_times[rows]) < 0)
        if len(steps_back) == 1:
            later_rows += rows[steps_back[0] + 1 :]
            continue
        # Hourly, sorted or repeated rows: of those with one time, the first and its copies are the earlier.
        rows_by_time = defaultdict(list)
        for row in rows:
            rows_by_time[wall_times[row]].append(row)
        for first, *others in rows_by_time.values():
            later_rows += [row for row in others if get_row_bytes(row) != get_row_bytes(first)] or others[-1:]
    return later_rows


def find_skipped_hour_collisions(times: Times, keys: Indices, is_skipped: Mask) -> Mask:
    """Return a mask of the rows in a skipped hour whose UTC time and key equal those of a row in the next hour."""
    is_candidate = np.isin(times, times[is_skipped])
    occupied = set(
        zip(
            keys[is_candidate & ~is_skipped].tolist(), times[is_candidate & ~is_skipped].tolist(), strict=True
        )
    )
    collisions = is_skipped.copy()
    collisions[is_skipped] = [
        pair in occupied for pair in zip(keys[is_skipped], times[is_skipped], strict=True)
    ]
    return collisions


def find_clock_jumps(times: Times, keys: Indices) -> Iterator[slice]:
    """Yield each run of rows where the clock jumped and then resumed from its earlier time.

    Rows dated before their neighbors may be late entries, so they are reported only if far from all other times.
    """
    steps, is_same_key = np.diff(times), keys[1:] == keys[:-1]
    if np.count_nonzero(is_same_key & (steps < 0)) > max(2, len(times) // 20):
        return  # the rows are in no order
    jumps = np.flatnonzero(is_same_key & (np.abs(steps) > MIN_CLOCK_JUMP)).tolist()[::-1]
    ordered = np.sort(times) if jumps else times
    while len(jumps) > 1:
        last_good, last_bad = jumps.pop(), jumps[-1]
        run, gap = times[last_good + 1 : last_bad + 1], times[last_bad + 1] - times[last_good]
        if keys[last_good] != keys[last_bad] or not np.ptp(run) <= gap < MIN_CLOCK_JUMP:
            continue
        neighbor_bounds = np.searchsorted(ordered, [run.min() - MIN_SPAN_GAP, run.max() + MIN_SPAN_GAP])
        if steps[last_good] > 0 or neighbor_bounds[1] - neighbor_bounds[0] == len(run):
            jumps.pop()
            yield slice(last_good + 1, last_bad + 1)


class TimeSpan(NamedTuple):
    """The first and last time of a run of readings without a gap longer than `MIN_SPAN_GAP`."""

    first: int
    last: int
    location: str  # file and line of the first reading


def find_implausible_spans(spans: list[TimeSpan], now: int) -> Iterator[tuple[TimeSpan, str]]:
    """Yield (span, reason) for each span that is after `now` or results from a clock reset.

    Pass the spans of all files.
    """
    past = [span for span in spans if span.first <= now + DAY]
    latest = max((span.last for span in past), default=-NEVER)
    for span in spans:
        if span.first > max(now + DAY, latest + MIN_SPAN_GAP):
            yield span, "it is in the future"
        elif span.last - span.first < YEAR and any(
            -DAY <= span.first - reset_time < 31 * DAY for reset_time in _CLOCK_RESET_TIMES
        ):
            later = [other.first for other in past if other.last > span.first + YEAR]
            if later and min(later) > span.last + 5 * YEAR:
                yield span, "the logger's clock seems to have been reset"
