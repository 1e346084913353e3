"""The scoring entry point, used by the gateway, `replay`, evaluation and the check of a new model.

The same readings give the same scores however they are split into batches, provided that the caller
- passes a load before, or with, the points that are stamped at or after it; and
- where `find_rescore_time` reports a late reading, calls `restore_snapshot` and scores again.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.readings import Readings, Series, slice_readings
from edge_runtime.scoring.acceleration.emergencies import EmergencyScorer, EmergencyState
from edge_runtime.scoring.anomaly_scorer import PointState
from edge_runtime.scoring.assessment import ModelAssessor
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.scoring.detectors.limits import check_limits
from edge_runtime.scoring.detectors.zone_drift import ZoneDriftState
from edge_runtime.scoring.grouped_series import find_run_starts
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.scoring.monitor_state import decode_snapshot
from edge_runtime.scoring.score import Finding, Score
from edge_runtime.scoring.zones import ZoneScorer
from edge_runtime.site.file import Site
from edge_runtime.times import NEVER

# The maximum distinct times, and the approximate maximum readings, in one batch. They bound memory use.
BATCH_TIMES, BATCH_READINGS = 2048, 2**16
_NO_MODEL = Finding("unrated", "no_model", "no model: only acceleration and limits are checked")


class Monitor:
    """Scores a site's readings, with `model` if there is one and otherwise for acceleration and limits alone.

    Raises ModelError if the model is incompatible with the site, and from `score_readings` if it fails to run.
    """

    def __init__(self, site: Site, model: Model | None = None) -> None:
        if model:
            model.check_compatibility(site)
        self.site, self.model = site, model
        self._columns = np.array([model.columns.get(name, -1) if model else -1 for name in site.points])
        self._points = site.point_numbers
        self._corrected = {name for name in site.points if site.channels[name].thermometers}
        self._thermometers = {t for name in self._corrected for t in site.channels[name].thermometers}
        self._loads = LoadHistory(site, model)
        self._assessor = ModelAssessor(site, model, self._loads) if model else None
        self._zone_scorer = ZoneScorer(site, model, self._loads)
        self.restore_snapshot(None)

    def score_readings(self, readings: Readings) -> list[Score]:
        """Score raw readings of any channels, and return one score per point reading, sorted by time and point.

        Readings of `site.load_inputs` may come in any order, and be repeated. They are kept until `prune_loads`.
        """
        return [score for batch in self.iter_score_batches(readings) for score in batch]

    def iter_score_batches(self, readings: Readings) -> Iterator[list[Score]]:
        """Like `score_readings`, but yield one list per batch, so that a long history's scores need not all be in
        memory.
        """
        return (batch.to_score_columns(self.site).to_scores() for batch in self.iter_batches(readings))

    def iter_batches(self, readings: Readings) -> Iterator[Batch]:
        """Like `iter_score_batches`, but yield each `Batch` with its intermediate results."""
        self._loads.add_readings(readings)
        points = {name: series for name, series in readings.items() if name in self._points and len(series)}
        thermometers = self._collect_temperatures(readings)
        for part in _split_into_batches(points):
            batch = Batch(self.site, part, thermometers)
            self._score_batch(batch)
            yield batch

    def _score_batch(self, batch: Batch) -> None:
        state, columns = self._state, self._columns[batch.points]
        check_limits(self.site, batch, state.limits)
        batch.unrated = dict.fromkeys(np.flatnonzero(columns < 0).tolist(), _NO_MODEL)
        if self._assessor and len(rows := np.flatnonzero(columns >= 0)):
            self._assessor.assess_batch(batch, rows, columns[rows])
        self._emergency_scorer.score_batch(batch)
        self._zone_scorer.score_batch(batch, is_first=not state.last)
        last_times = batch.times[[rows[-1] for rows in batch.rows.values()]].tolist()
        state.last.update(zip(batch.rows, last_times, strict=True))

    def _collect_temperatures(self, readings: Readings) -> Readings:
        """Return the thermometers' measurements that calibrate the points in `readings`."""
        last_temperatures, temperatures = self._state.thermometers, {}
        needed = {
            t for name in self._corrected & readings.keys() for t in self.site.channels[name].thermometers
        }
        for name in needed | (self._thermometers & readings.keys()):
            if name in self.site.load_inputs:
                temperatures[name] = self._loads.get_measurements(name)
                continue
            series = compute_measurements(self.site, name, readings)
            temperatures[name] = series = Series.from_arrays(
                *([x] for x in last_temperatures.get(name, ()))
            ).merge_series(series)
            if len(series):
                last_temperatures[name] = int(series.times[-1]), float(series.values[-1])
        return temperatures

    def find_rescore_time(self, readings: Readings) -> int | None:
        """Return the earliest time from which new `readings` would change scores already returned, or None."""
        last, last_temperatures = self._state.last, self._state.thermometers
        newest = max(last.values(), default=NEVER)

        def is_late(name: str, time: int) -> bool:
            if name in self._points:
                has_later_temperature = name in self._corrected and any(
                    time < last_temperatures.get(t, (NEVER,))[0]
                    for t in self.site.channels[name].thermometers
                )
                return (
                    has_later_temperature
                    or time <= last.get(name, NEVER)
                    or (time < newest and self._zone_scorer.is_late(name, time, last))
                )
            if name in self.site.load_inputs:
                return time <= newest
            users = (p for p in self._corrected if name in self.site.channels[p].thermometers)
            return any(time <= last.get(point, NEVER) for point in users)

        first_times = ((name, int(series.times[0])) for name, series in readings.items() if len(series))
        return min((time for name, time in first_times if is_late(name, time)), default=None)

    def create_snapshot(self) -> bytes:
        """Serialise the monitor's state, except its loads: a few kilobytes per point."""
        state = msgspec.structs.replace(
            self._state,
            points=self._export_point_states(),
            zones=self._zone_scorer.export_state(),
            emergencies=self._emergency_scorer.export_state(),
        )
        return msgspec.msgpack.encode(state)

    def merge_snapshot(self, snapshot: bytes | None) -> bytes:
        """Return `snapshot`, made with another model of the same site, with this monitor's model hash and point
        states.
        """
        state = decode_snapshot(snapshot)
        state.model, state.points = self._state.model, self._export_point_states()
        state.emergencies.residuals = self._emergency_scorer.export_state().residuals
        state.zones.drifts = self._zone_scorer.export_state().drifts
        return msgspec.msgpack.encode(state)

    def restore_snapshot(self, snapshot: bytes | None) -> None:
        """Restore the state in `snapshot`, or the initial state for None. The loads are unchanged.

        Point states from another model are dropped, because they are relative to another `expected`.
        """
        state, sha256 = decode_snapshot(snapshot), self.model.sha256 if self.model else ""
        if state.model != sha256:
            state.points, state.emergencies.residuals, state.zones.drifts = {}, {}, ZoneDriftState()
        if self._assessor:
            self._assessor.anomaly_scorer.restore_state(state.points)
        self._emergency_scorer = EmergencyScorer(self.site, self.model, self._loads, state.emergencies)
        self._zone_scorer.restore_state(state.zones)
        self._state = msgspec.structs.replace(state, model=sha256, points={}, emergencies=EmergencyState())

    def _export_point_states(self) -> dict[str, PointState]:
        return self._assessor.anomaly_scorer.export_state() if self._assessor else {}

    def get_load_findings(self, load: str, since: int) -> dict[int, Finding]:
        """Return, by time, why readings of `load` from `since` on are rejected or suspect.

        The readings must already have been passed to `score_readings`.
        """
        return self._loads.get_findings(load, since)

    def prune_loads(self, before: int) -> None:
        """Free the load readings that no score at or after `before` needs."""
        self._loads.prune_readings(before)

    def get_spacing(self, channel: str) -> int | None:
        """Return the typical time between the readings of `channel` in training, or None if the model has none."""
        return self.model.header.spacing.get(channel) if self.model else None

    def get_zone(self, point: str) -> str:
        """Return the zone of `point` from the site file, or else from training; empty if there is neither."""
        return self._zone_scorer.names[point]

    def get_neighbours(self, point: str) -> set[str]:
        """Return the other points whose readings enter the scores of `point`."""
        return self._zone_scorer.dependencies[point]


def _split_into_batches(points: Readings) -> Iterator[Readings]:
    """Split `points` by time, within `BATCH_TIMES` and `BATCH_READINGS`."""
    if sum(map(len, points.values())) <= BATCH_TIMES:
        yield from [points] if points else []
        return
    timestamps = np.concatenate([series.times for series in points.values()])
    timestamps.sort()  # in place, where `unique` would make a second copy of a long history
    run_starts = np.flatnonzero(find_run_starts(timestamps))
    times, counts = timestamps[run_starts], np.diff(run_starts, append=len(timestamps))
    del timestamps
    batch_indices = np.cumsum(np.maximum(counts, BATCH_READINGS // BATCH_TIMES)) // BATCH_READINGS
    for part in np.split(times, np.flatnonzero(np.diff(batch_indices)) + 1):
        yield slice_readings(points, part[0], part[-1])
