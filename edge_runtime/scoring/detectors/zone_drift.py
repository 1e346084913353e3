"""A slow drift that a point shares with its zone, at a size too small for the drift detector of a single point.

Points of one zone also share their model's seasonal errors. Those come and go within a season, so a shared drift
counts only once it has kept its direction for `MIN_DURATION`.
"""

import math

import msgspec
import numpy as np

from edge_runtime.readings import Indices, Mask, Times, Values
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.detectors.interface import RELEASE_READING_COUNT
from edge_runtime.scoring.grouped_series import GroupedSeries, find_run_starts
from edge_runtime.scoring.noise import BAND
from edge_runtime.scoring.recent_readings import ReadingWindow
from edge_runtime.scoring.score import Finding
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, format_duration

# The drift statistic, in standard deviations. The point and enough neighbours must have been beyond `ONSET_THRESHOLD`
# for `MIN_DURATION`, and now be beyond `ALARM_THRESHOLD` and `NEIGHBOUR_THRESHOLD` respectively.
ONSET_THRESHOLD, MIN_DURATION = 0.9, 100 * DAY
ALARM_THRESHOLD, NEIGHBOUR_THRESHOLD = 2.1, 1.8
MIN_NEIGHBOUR_COUNT, MIN_NEIGHBOUR_SHARE = 2, 0.3  # of those that have been read lately
MAX_NEIGHBOUR_AGE = 62 * DAY  # two monthly rounds
MIN_DEPARTURE = 1.0  # from `expected`, in standard deviations of the band: a return to it is no drift
RELEASE_DEPARTURE = 0.8  # the same, with the band as it was when the alarm began


class ZoneAlarm(msgspec.Struct, array_like=True):
    """A point's open alarm for a drift that it has shared with `neighbours` from the time `since` on."""

    side: float
    since: int
    release: float  # the departure below which it ends
    neighbours: list[str]
    recovered_count: int = 0


class ZoneDriftState(msgspec.Struct):
    """The detector's part of a snapshot, by point name."""

    onsets: dict[str, tuple[float, float]] = {}  # the side and start time of a run beyond `ONSET_THRESHOLD`
    alarms: dict[str, ZoneAlarm] = {}


class ZoneDriftDetector:
    """Tests each point together with its `neighbours` of the same zone. Both are given by point number."""

    def __init__(self, site: Site, neighbours: dict[int, Indices], state: ZoneDriftState) -> None:
        self._site, self._runs = site, np.zeros((len(site.points), 2))
        self._neighbours = np.full((len(site.points), max(map(len, neighbours.values()), default=0)), -1)
        for point, others in neighbours.items():
            self._neighbours[point, : len(others)] = others
        self._is_tested = (self._neighbours >= 0).sum(axis=1) >= MIN_NEIGHBOUR_COUNT
        for name in state.onsets.keys() & site.point_numbers:
            self._runs[site.point_numbers[name]] = state.onsets[name]
        self._alarms = {name: state.alarms[name] for name in state.alarms.keys() & site.point_numbers}

    def export_state(self) -> ZoneDriftState:
        """Return the state for a snapshot."""
        runs = zip(self._site.points, self._runs.tolist(), strict=True)
        onsets = {name: (side, since) for name, (side, since) in runs if side}
        return ZoneDriftState(onsets, dict(sorted(self._alarms.items())))

    def find_drifts(self, batch: Batch, window: ReadingWindow) -> dict[int, Finding]:
        """Return the findings of `batch` by row, and update the runs and the open alarms."""
        window.fill_column(window.drift, batch.drift)
        rows = np.flatnonzero(window.is_valid & self._is_tested[batch.points])
        onset_times = self._find_onset_times(batch, window, rows) if len(rows) else {}
        findings = {}
        for name in {self._site.points[batch.points[row]] for row in onset_times} | (
            self._alarms.keys() & batch.rows
        ):
            for row in batch.rows[name]:
                if name not in self._alarms and row in onset_times:
                    self._alarms[name] = self._create_alarm(batch, window, row, onset_times[row])
                if name in self._alarms and (finding := self._check_reading(batch, name, row)):
                    findings[row] = finding
        return findings

    def _get_neighbour_drifts(self, batch: Batch, window: ReadingWindow, rows: Indices) -> Values:
        """Return [row, neighbour]: the latest drift in the direction of the row's own, or NaN if there is none."""
        others = self._neighbours[batch.points[rows]]
        latest = window.find_latest_by_rank(np.maximum(others, 0), window.row_ranks[rows, None])
        is_recent = (others >= 0) & (batch.times[rows, None] - window.times[latest] < MAX_NEIGHBOUR_AGE)
        drifts: Values = np.where(is_recent, window.drift[latest] * np.sign(batch.drift[rows, None]), np.nan)
        return drifts

    def _find_onset_times(self, batch: Batch, window: ReadingWindow, rows: Indices) -> dict[int, int]:
        """Update the runs with `rows`. Return when the shared drift began, for each row that reaches an alarm."""
        points, times, drifts = batch.points[rows], batch.times[rows].astype(float), batch.drift[rows]
        side, moved = np.sign(drifts), np.flatnonzero(np.abs(drifts) > ONSET_THRESHOLD)
        neighbour_drifts = self._get_neighbour_drifts(batch, window, rows[moved])
        min_counts = np.maximum(
            MIN_NEIGHBOUR_COUNT, MIN_NEIGHBOUR_SHARE * np.isfinite(neighbour_drifts).sum(axis=1)
        )
        has_begun, is_alarm = np.zeros((2, len(rows)), bool)
        has_begun[moved] = (neighbour_drifts > ONSET_THRESHOLD).sum(axis=1) >= min_counts
        is_alarm[moved] = (neighbour_drifts > NEIGHBOUR_THRESHOLD).sum(axis=1) >= min_counts

        is_start, run_sides = find_run_starts(points), side * has_begun
        groups, runs = GroupedSeries(is_start.cumsum() - 1, int(is_start.sum())), self._runs[points[is_start]]
        has_changed: Mask = run_sides != groups.shift_values(run_sides, runs[:, 0])
        start_times = groups.make_forward_fill(has_changed)(times[has_changed], runs[:, 1])
        self._runs[points[is_start]] = runs
        is_alarm &= (np.abs(drifts) > ALARM_THRESHOLD) & (times - start_times >= MIN_DURATION)
        is_alarm &= side * batch.daily_residual[rows] > MIN_DEPARTURE / BAND * batch.band[rows]
        onset_times: Times = start_times[is_alarm].astype(np.int64)
        return dict(zip(rows[is_alarm].tolist(), onset_times.tolist(), strict=True))

    def _create_alarm(self, batch: Batch, window: ReadingWindow, row: int, since: int) -> ZoneAlarm:
        has_moved = self._get_neighbour_drifts(batch, window, np.array([row]))[0] > NEIGHBOUR_THRESHOLD
        names = [
            self._site.points[other] for other in self._neighbours[batch.points[row], has_moved].tolist()
        ]
        release = RELEASE_DEPARTURE / BAND * float(batch.band[row])
        return ZoneAlarm(math.copysign(1, batch.drift[row]), since, release, names)

    def _check_reading(self, batch: Batch, name: str, row: int) -> Finding | None:
        """Continue or end the open alarm of the point `name` with the reading at `row`."""
        alarm, channel, time = self._alarms[name], self._site.channels[name], int(batch.times[row])
        if math.isnan(departure := alarm.side * float(batch.daily_residual[row])):  # invalid, or not rated
            return None
        alarm.recovered_count = (alarm.recovered_count + 1) * (departure < alarm.release)
        is_rebaselined = any(alarm.since < entry.since <= time for entry in channel.rebaseline)
        if is_rebaselined or alarm.recovered_count >= RELEASE_READING_COUNT:
            del self._alarms[name]
            return None
        residual = float(batch.values[row] - batch.expected[row])
        reason = (
            f"{abs(residual):.3g}{channel.suffix} {'above' if residual > 0 else 'below'} expected: it began to drift "
            f"{'up' if alarm.side > 0 else 'down'} with {', '.join(alarm.neighbours)} "
            f"{format_duration(time - alarm.since)} before this reading"
        )
        if channel.danger == ("down" if alarm.side > 0 else "up"):
            return Finding("watch", "drift", f"{reason}, which is not its dangerous direction")
        return Finding("alarm", "drift", reason)
