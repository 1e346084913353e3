"""Decides which accelerating windows are emergencies, and keeps each one until the movement has slowed.

One detector follows the residuals of the points that a model predicts, and another the readings of all others.
"""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from edge_runtime.readings import Indices, Times, Values
from edge_runtime.scoring.acceleration.floods import measure_load_excess
from edge_runtime.scoring.acceleration.motion import Motion, estimate_motion
from edge_runtime.scoring.acceleration.windows import FINEST_STEP, Candidate, WindowSampler
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.grouped_series import GroupedSeries, find_run_starts
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.scoring.noise import BAND
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, NEVER

MIN_SPEED_FACTOR = 1.4  # the last window's speed, over the highest before the three windows
# With a model: the residual, and its change over the three windows, in standard deviations of the band.
MIN_DEPARTURE = 3.5
MODEL_WINDOW = 2 * DAY  # a model cannot follow a flood within a shorter window
# Without a model, the point's history is the only measure of what is ordinary.
MIN_REVERSAL_FACTOR = 8.0  # the speed over the highest in the other direction: what loads move, moves back
MIN_EARLIER_WINDOWS = 5  # at this count both speed factors are doubled, and less so as the history grows
MIN_RESOLUTION_STEPS = 10  # a smaller change may be rounding
FIRST_DAY_FACTOR = 5.0  # multiplies the thresholds until the history includes a daily cycle

RELEASE_SPEED_SHARE = 0.5  # an emergency ends below this share of the speed at its start,
RELEASE_SAMPLE_COUNT = 2  # at consecutive samples, so that a dropout does not end it;
MAX_STEADY_SAMPLE_COUNT = 12  # or after this many samples without a higher speed
MAX_VALUE = 1e100  # values are clipped to this, so that their products are finite

# The candidates by row, each with whether it is a runaway by itself.
type _Candidates = dict[int, list[tuple[Candidate, bool]]]


class Runaway(msgspec.Struct, array_like=True):
    """An emergency on one scale, with its last samples. Velocities are per day."""

    times: list[float]
    values: list[float]
    onset_velocity: float
    peak_speed: float = 0.0
    slow_count: int = 0
    steady_count: int = 0

    def add_reading(self, time: int, value: float, step: int) -> None:
        """Take the reading as a sample if it is the first in its grid cell of length `step`."""
        if time // step != self.times[-1] // step:
            self.times, self.values = [*self.times[1:], float(time)], [*self.values[1:], value]
            speed = self.motion.velocity * math.copysign(1, self.onset_velocity)
            self.slow_count = (self.slow_count + 1) * (speed < RELEASE_SPEED_SHARE * abs(self.onset_velocity))
            self.steady_count = (self.steady_count + 1) * (speed <= self.peak_speed)
            self.peak_speed = max(speed, self.peak_speed)

    def is_outpaced_by(self, candidate: Candidate) -> bool:
        """Return whether `candidate` moves further in its last window than this does in a longer step."""
        change = (candidate.values[-1] - candidate.values[-3]) * math.copysign(1, self.onset_velocity)
        is_shorter = candidate.times[-1] - candidate.times[-3] < self.times[-1] - self.times[-2]
        return is_shorter and change > abs(self.values[-1] - self.values[-3]) / 2

    @property
    def motion(self) -> Motion:
        """The motion at the last sample."""
        return estimate_motion(tuple(self.times), tuple(self.values))

    @property
    def has_ended(self) -> bool:
        """Whether the movement has slowed down or become steady."""
        return self.slow_count >= RELEASE_SAMPLE_COUNT or self.steady_count >= MAX_STEADY_SAMPLE_COUNT


class AccelerationState(msgspec.Struct, array_like=True):
    """One point's part of a snapshot."""

    last_time: int
    records: bytes
    runaways: dict[int, Runaway]  # by scale


class AccelerationDetector:
    """Finds emergencies in the residuals if `uses_model`, and otherwise in the readings.

    `states` is a result of `export_state`.
    """

    def __init__(
        self, site: Site, loads: LoadHistory, uses_model: bool, states: dict[str, AccelerationState]
    ) -> None:
        self._site, self._loads, self._uses_model = site, loads, uses_model
        self._sampler, self._last_times = WindowSampler(len(site.points)), np.full(len(site.points), NEVER)
        self._runaways: dict[int, dict[int, Runaway]] = {}
        for name in states.keys() & site.point_numbers:
            point, state = site.point_numbers[name], states[name]
            self._last_times[point] = state.last_time
            self._sampler.restore_records(point, state.records)
            if state.runaways:
                self._runaways[point] = state.runaways

    def export_state(self) -> dict[str, AccelerationState]:
        """Return the state of each point that has any, by name."""
        return {
            self._site.points[point]: AccelerationState(
                int(self._last_times[point]),
                self._sampler.export_records(point),
                self._runaways.get(point, {}),
            )
            for point in np.flatnonzero(self._last_times > NEVER).tolist()
        }

    def find_emergencies(self, batch: Batch, rows: Indices) -> Iterator[tuple[int, Finding]]:
        """Check the valid readings of `batch` at `rows`, and yield (row, finding) for those in an emergency.

        An open emergency also follows its point's other valid readings, as when a first model is installed.
        """
        candidates: _Candidates = {}
        points = set(self._runaways)
        for row, candidate in self._iter_candidates(batch, rows) if len(rows) else ():
            point = int(batch.points[row])
            is_runaway = self._is_runaway(candidate, self._get_channel(point), batch.band[row] / BAND)
            candidates.setdefault(row, []).append((candidate, is_runaway))
            if is_runaway:
                points.add(point)
        for point in points:
            yield from self._follow_point(batch, point, candidates)

    def _get_channel(self, point: int) -> Channel:
        return self._site.channels[self._site.points[point]]

    def _select_columns(self, batch: Batch, rows: Indices | range) -> Values:
        """Return [(time, value, baseline), row], where the value is the reading less the baseline."""
        baselines = batch.expected[rows] if self._uses_model else np.zeros(len(rows))
        values = np.maximum(batch.values[rows], batch.floor[rows]).clip(-MAX_VALUE, MAX_VALUE)
        return np.array([batch.times[rows], values - baselines, baselines])

    def _iter_candidates(self, batch: Batch, rows: Indices) -> Iterator[tuple[int, Candidate]]:
        points, times, columns = batch.points[rows], batch.times[rows], self._select_columns(batch, rows)
        is_start = find_run_starts(points)
        last_times: Times = self._last_times[points[is_start]]
        gaps = times - GroupedSeries(is_start.cumsum() - 1, len(last_times)).shift_values(times, last_times)
        self._last_times[points[is_start]] = last_times
        min_departures = MIN_DEPARTURE / BAND * batch.band[rows] if self._uses_model else -1.0
        for candidate in self._sampler.find_candidates(
            points, gaps, columns, np.abs(columns[1]) > min_departures
        ):
            yield int(rows[candidate.row]), candidate

    def _is_runaway(self, candidate: Candidate, channel: Channel, sigma: float) -> bool:
        """Return whether `candidate` is too fast and too large to be the point's ordinary movement."""
        times, values, window_count = candidate.times, candidate.values, candidate.earlier_window_count
        change, width = values[-1] - values[0], times[-1] - times[-3]
        if any(times[-3] < entry.since <= times[-1] for entry in channel.rebaseline):
            return False
        factor = FIRST_DAY_FACTOR if times[0] - candidate.first_time < DAY and width < DAY else 1.0
        min_speed = MIN_SPEED_FACTOR * max(candidate.earlier_speed_up, candidate.earlier_speed_down)
        if self._uses_model:
            min_change = max(MIN_DEPARTURE * sigma, abs(candidate.baseline_change))
            if change * values[-1] < 0:  # a return towards `expected`
                return False
        elif window_count < MIN_EARLIER_WINDOWS:
            return False
        else:
            reverse_speed = candidate.earlier_speed_down if change > 0 else candidate.earlier_speed_up
            min_speed = max(min_speed, MIN_REVERSAL_FACTOR * reverse_speed)
            min_speed *= 1 + MIN_EARLIER_WINDOWS / window_count
            min_change = MIN_RESOLUTION_STEPS * candidate.resolution
        speed = abs(values[-1] - values[-3]) / width
        if speed <= factor * min_speed or abs(change) <= max(factor * min_change, channel.smallest or 0):
            return False
        if self._uses_model and width >= MODEL_WINDOW:
            return True
        load_excess = measure_load_excess(self._site, self._loads, candidate.first_time, times)
        return speed / load_excess > factor * min_speed

    def _follow_point(
        self, batch: Batch, point: int, candidates: _Candidates
    ) -> Iterator[tuple[int, Finding]]:
        """Start, continue and end the emergencies of `point`, reading by reading."""
        channel, runaways = self._get_channel(point), self._runaways.pop(point, {})
        rows = batch.rows.get(self._site.points[point], range(0))
        for row, time, value in zip(rows, *self._select_columns(batch, rows)[:2].tolist(), strict=True):
            if not (runaways or row in candidates) or row in batch.faults or math.isnan(value):
                continue
            for scale, runaway in list(runaways.items()):
                # A re-baseline is a person's finding that the movement so far is benign.
                is_rebaselined = any(runaway.times[-1] < entry.since <= time for entry in channel.rebaseline)
                runaway.add_reading(int(time), value, FINEST_STEP << scale)
                if runaway.has_ended or is_rebaselined:
                    del runaways[scale]
            for candidate, is_runaway in candidates.get(row, ()):
                if not (
                    is_runaway or any(runaway.is_outpaced_by(candidate) for runaway in runaways.values())
                ):
                    continue
                velocity = estimate_motion(tuple(candidate.times), tuple(candidate.values)).velocity
                earlier = runaways.get(candidate.scale)
                onset = (
                    earlier.onset_velocity if earlier and earlier.onset_velocity * velocity > 0 else velocity
                )
                runaways[candidate.scale] = Runaway(candidate.times, candidate.values, onset, abs(velocity))
            if runaways:
                # The finest scale has the most recent motion.
                reason = runaways[min(runaways)].motion.format_reason(int(time), channel.suffix)
                yield row, Finding("alarm", "acceleration", reason)
        if runaways:
            self._runaways[point] = runaways
