"""Convert a table's rows to UTC, and report the rows whose time is missing or invalid."""

from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import quote_cell
from edge_runtime.history.table import clock
from edge_runtime.history.table.rows import TableRows
from edge_runtime.history.table.times import WallTimes
from edge_runtime.readings import Indices, Times, Values
from edge_runtime.times import NEVER, to_datetime


class Timeline(NamedTuple):
    """The indices, times and keys of the rows that have a time, grouped by key and in logging order within a key."""

    rows: Indices
    times: Times
    keys: Indices


def build_timeline(wall_times: WallTimes, keys: Indices) -> Timeline:
    """Group the rows that have a time by key, reversing them if the table is ordered newest first."""
    rows = np.flatnonzero(wall_times.times != NEVER)
    rows = rows[np.argsort(keys[rows].astype(np.uint16), kind="stable")]
    steps = np.diff(wall_times.times[rows])[np.diff(keys[rows]) == 0]
    if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):  # newest first
        rows = rows[::-1]
    return Timeline(rows, wall_times.times[rows], keys[rows])


def report_untimed_rows(
    rows: TableRows, time_columns: list[int], wall_times: Times, values: list[Values]
) -> None:
    """Warn about each row with readings but no valid time. Raises HistoryError if most lines are unreadable."""
    untimed = np.flatnonzero(wall_times == NEVER)
    cells = [
        (rows.texts[column_index].texts, rows.texts[column_index].codes) for column_index in time_columns
    ]
    has_readings = np.any([untimed < 0, *(~np.isnan(column[untimed]) for column in values)], axis=0)
    reported_count = 0
    for row, has_reading in zip(untimed.tolist(), has_readings.tolist(), strict=True):
        text = " ".join(texts[codes[row]] for texts, codes in cells).strip()
        if text or has_reading:
            problem = f"{quote_cell(text)} cannot be read as a date and time" if text else "it has no time"
            rows.warning_log.add_warning(
                "lines left out", f"{rows.format_location(row)} is left out: {problem}"
            )
            reported_count += 1
    skipped_count = reported_count + rows.malformed_count
    if skipped_count > max(5, len(wall_times) - len(untimed)):
        hint = "Write times like 2024-01-31 14:30."
        if rows.malformed_count > reported_count:
            hint = "Each needs a cell for every column, and a cell with a comma or semicolon in it may need quotes."
        raise HistoryError(f"{rows.sheet}: most lines ({skipped_count:,}) cannot be read. {hint}")


def convert_to_utc(
    rows: TableRows,
    timeline: Timeline,
    wall_times: WallTimes,
    zone: ZoneInfo,
    summer_time: bool | None,
    values: list[Values],
) -> Timeline:
    """Return `timeline` with UTC times, using a row's explicit offset or else `zone`.

    If `summer_time` is None, a table with rows in both a skipped hour and the next is read as standard time, unless
    it also repeats an hour.
    """
    explicit_offsets = wall_times.offsets[timeline.rows]
    is_local = explicit_offsets == NEVER
    if not is_local.any() or zone.key == "UTC":
        return timeline._replace(times=timeline.times - np.where(is_local, 0, explicit_offsets))
    offsets = clock.compute_zone_offsets(timeline.times, zone, summer_time is not False)
    is_repeated, is_skipped = (
        is_local & (offsets.before > offsets.after),
        is_local & (offsets.before < offsets.after),
    )
    times = timeline.times - np.where(is_local, offsets.before, explicit_offsets)

    def get_row_bytes(index: int) -> bytes:
        return np.array([column[timeline.rows[index]] for column in values]).tobytes()

    second_occurrence_rows = clock.find_second_occurrence_rows(
        timeline.times, timeline.keys, is_repeated, get_row_bytes
    )
    times[second_occurrence_rows] = (
        timeline.times[second_occurrence_rows] - offsets.after[second_occurrence_rows]
    )
    collisions = clock.find_skipped_hour_collisions(times, timeline.keys, is_skipped)
    if collisions.any():
        first = int(np.argmax(collisions))
        problem = (
            f"{rows.format_location(timeline.rows[first])}: the clocks of {zone.key} skip "
            f"{to_datetime(timeline.times[first].item()):%Y-%m-%d %H:%M}"
        )
        if summer_time is None and not second_occurrence_rows:
            rows.warning_log.add_warning(
                "files without summer time",
                f"{problem}, yet the file has that time. So its logger keeps no summer time, and it is read "
                "in standard time. Set summer_time = false under [history] "
                "(with init: --no-summer-time) to read all files so.",
            )
            return convert_to_utc(rows, timeline, wall_times, zone, False, values)
        rows.warning_log.add_warning(
            "skipped hours", f"{problem}. Rows in that hour are put 1 ms before those of the next."
        )
        times[collisions] -= 1
    return timeline._replace(times=times)


def drop_clock_jumps(rows: TableRows, timeline: Timeline) -> Timeline:
    """Return `timeline` without the rows where the clock jumped and came back, with a warning for each run."""
    keep = np.ones(len(timeline.rows), bool)
    for run in clock.find_clock_jumps(timeline.times, timeline.keys):
        keep[run] = False
        before, after = (to_datetime(time).date() for time in timeline.times[run.start - 1 :][:2].tolist())
        count = run.stop - run.start
        rows.warning_log.add_warning(
            "clock jumps",
            f"{rows.format_location(timeline.rows[run.start])}: the clock jumps from {before} to {after} and back, so "
            + ("this row is left out" if count == 1 else f"{count:,} rows are left out"),
        )
    return timeline if keep.all() else Timeline(*(column[keep] for column in timeline))


def split_time_spans(rows: TableRows, timeline: Timeline) -> list[clock.TimeSpan]:
    """Split the timeline into spans at each gap longer than `MIN_SPAN_GAP`."""
    times = np.sort(timeline.times)
    ends = np.flatnonzero(np.diff(times) > clock.MIN_SPAN_GAP)
    return [
        clock.TimeSpan(first, last, rows.format_location(timeline.rows[timeline.times == first][0]))
        for first, last in zip(times[[0, *ends + 1]].tolist(), times[[*ends, -1]].tolist(), strict=True)
    ]
