"""Classifies readings before they are stored as new, repeated, conflicting, backdated, suspicious or refused.

It only reads, so it also works on a hub's copy of a site. The gateway validates the readings again when it stores
them.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from edge_runtime.actions.definitions.readings import ManualReading
from edge_runtime.alerts.archive_calibration import calibrate_from_archive
from edge_runtime.clock import is_unset
from edge_runtime.readings import Series, State
from edge_runtime.scoring.detectors.limits import check_fixed_limits
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.log import LogTable
from edge_runtime.times import DAY, HOUR, YEAR, format_duration

MAX_UNSUSPICIOUS_AGE = 14 * DAY  # field books are entered sooner; a mistyped month or year is older
COMPARISON_READING_COUNT = 30  # earlier readings used to estimate the typical change
MIN_CHANGE_COUNT = 5  # changes required for that estimate
OUTLIER_FACTOR = 3  # multiple of the typical change, or of the band's half-width
FALLBACK_OUTLIER_FRACTION = 0.5  # of the last value; a wrong first digit or decimal point exceeds it

Verdict = Literal["new", "repeated", "conflict", "backdated", "suspicious", "refused"]


class PreviewRow(NamedTuple):
    """A reading as it would be stored, with its `verdict` and the reason for it, `why`."""

    channel: str
    time: int
    value: float | None  # raw
    state: State = ""
    by: str = ""
    note: str = ""
    verdict: Verdict = "new"
    why: str = ""
    age: str = ""  # such as "3 weeks", if it exceeds `MAX_UNSUSPICIOUS_AGE`; the verdict may then be "suspicious" too

    @property
    def is_remark(self) -> bool:
        """Whether it has neither a value nor a state."""
        return self.value is None and not self.state

    def to_reading(self) -> ManualReading:
        """Return the reading without its verdict."""
        return ManualReading(self.channel, self.time, self.value, self.by, self.note, self.state)


def preview_reading(
    site: Site, archive: Archive, row: PreviewRow, now: int, correcting: bool = False
) -> PreviewRow:
    """Return `row` with its `verdict`, `why` and `age` set.

    If `correcting` is true, `row` replaces the reading stored at its time, so it is not checked for repetition,
    conflict or age.
    """
    if row.channel not in site.channels or site.channels[row.channel].formula:
        return row._replace(verdict="refused", why="the site has no such channel to read")
    if is_unset(row.time) or row.time > now + HOUR:
        return row._replace(verdict="refused", why="its time is in the future, or too far back to be meant")
    if row.value is not None and not math.isfinite(row.value):
        return row._replace(verdict="refused", why="its value is no finite number")
    warnings = (
        [] if row.value is None else list(_iter_warnings(site, archive, row.channel, row.time, row.value))
    )
    if not correcting:
        if repeat_or_conflict := _compare_with_stored(archive, row):
            return repeat_or_conflict
        if now - row.time > MAX_UNSUSPICIOUS_AGE:
            row = row._replace(verdict="backdated", age=format_duration(now - row.time))
    return row._replace(verdict="suspicious", why="; ".join(warnings)) if warnings else row


def _compare_with_stored(archive: Archive, row: PreviewRow) -> PreviewRow | None:
    """Return `row` with the verdict "repeated" or "conflict", or None if neither applies."""
    if row.is_remark:
        is_logged = LogTable(archive).has_remark(row.channel, row.time, row.note.strip())
        return row._replace(verdict="repeated") if is_logged else None
    stored = archive.get_stored_reading(row.channel, row.time)
    if stored.is_repeated_by(row.value, row.state):
        if stored.is_withdrawn:
            return row._replace(
                verdict="conflict", why="it was stored and then withdrawn: correct it to bring it back"
            )
        return row._replace(verdict="repeated", why=stored.describe_amendment(row.value))
    conflict = stored.describe_conflict(row.value)
    return row._replace(verdict="conflict", why=conflict) if conflict else None


def _read_previous_readings(archive: Archive, name: str, time: int) -> Series:
    """Return up to `COMPARISON_READING_COUNT` readings of channel `name` before `time`.

    A manually read channel is looked up through its remarks, which avoids searching a logger's scans.
    """
    times = [remark.time for remark in archive.get_remarks(time - 5 * YEAR, time - 1, name)][
        -COMPARISON_READING_COUNT:
    ]
    values = {
        remark_time: value
        for remark_time in times
        if (value := archive.get_stored_reading(name, remark_time).value) is not None
    }
    if len(values) > MIN_CHANGE_COUNT and archive.channels[name].newest in (*values, time):
        return Series.from_arrays(list(values), list(values.values()))
    return archive.get_last_readings(name, time - 1, COMPARISON_READING_COUNT)


def _iter_warnings(site: Site, archive: Archive, name: str, time: int, raw: float) -> Iterator[str]:
    """Yield each reason to suspect that the value `raw` was mistyped."""
    channel, previous = site.channels[name], _read_previous_readings(archive, name, time)
    series = previous.merge_series(Series.from_arrays([time], [raw]))
    values, faults = calibrate_from_archive(site, archive, name, series)
    if fault := faults.pop(len(previous), None):
        yield fault.reason
        return
    times, (*earlier, value) = np.delete(series.times, list(faults)), np.delete(values, list(faults)).tolist()
    limits, unit = channel.get_limits_at(time), channel.suffix
    if (violation := check_fixed_limits(limits, value)) and not (
        earlier and check_fixed_limits(limits, earlier[-1])
    ):
        yield violation.reason
    if not earlier:
        return
    # The previous reading may itself be mistyped, and a point in alarm is far from its expected value, so the new
    # value need only be close to one of the two.
    references, tolerance = {"the reading before": earlier[-1]}, 0.0
    for score in archive.get_point_scores(name, int(times[-2]), int(times[-2])):
        if math.isfinite(score.expected):
            references["the expected value"] = score.expected
            tolerance = OUTLIER_FACTOR * (score.upper - score.lower) / 2
    if len(earlier) > MIN_CHANGE_COUNT:
        gaps = np.diff(times)  # random walk: the change grows with the square root of the gap
        typical_change = np.quantile(np.abs(np.diff(earlier)), 0.9) * math.sqrt(
            max(1, gaps[-1] / np.median(gaps))
        )
        tolerance = max(tolerance, OUTLIER_FACTOR * float(typical_change))
    tolerance = tolerance or FALLBACK_OUTLIER_FRACTION * abs(earlier[-1])
    if all(abs(value - reference) > tolerance for reference in references.values()):
        comparisons = ", and from ".join(
            f"{label}, {reference_value:.6g}{unit}" for label, reference_value in references.items()
        )
        yield f"{value:.6g}{unit} is far from {comparisons}"
