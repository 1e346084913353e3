"""The part of a score that depends on other points: the zone forecast, the zone's drift, and company."""

from collections import defaultdict

import msgspec
import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.detectors.company import Episode, assign_company, find_neighbours, resolve_zones
from edge_runtime.scoring.detectors.zone_drift import ZoneDriftDetector, ZoneDriftState
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.scoring.recent_readings import ReadingWindow, RecentReadings
from edge_runtime.scoring.zone_forecast import ZoneForecaster
from edge_runtime.site.file import Site
from edge_runtime.times import NEVER


class ZoneState(msgspec.Struct):
    """The zones' part of a snapshot."""

    recent: dict[str, bytes] = msgspec.field(default={}, name="trails")
    episodes: dict[str, Episode] = {}
    started_after: int = NEVER  # the end of training, if `recent` began with the model's last readings
    drifts: ZoneDriftState = msgspec.field(default_factory=ZoneDriftState)  # depends on the model


class ZoneScorer:
    """Applies the zone forecast, tests for a zone's drift and assigns company.

    By point name, `names` holds its zone and `dependencies` the points whose readings enter its scores.
    """

    def __init__(self, site: Site, model: Model | None, loads: LoadHistory) -> None:
        self._site, self._model = site, model
        self.names = resolve_zones(site, model)
        self._neighbours = find_neighbours(site, model)
        zones = np.array([self.names[name] for name in site.points])
        self._zone_neighbours = {
            point: others[zones[others] == zones[point]]
            for point, others in self._neighbours.items()
            if zones[point]
        }
        forecast = ZoneForecaster(site, model, loads) if model else None
        self._forecaster = forecast if forecast and forecast.active.any() else None
        self.dependencies: defaultdict[str, set[str]] = defaultdict(set)
        self._related: defaultdict[str, set[str]] = defaultdict(set)
        for point, others in (*self._neighbours.items(), *enumerate(forecast.neighbours if forecast else ())):
            for other in others[others >= 0].tolist():
                self.dependencies[site.points[point]].add(site.points[other])
                self._related[site.points[point]].add(site.points[other])
                self._related[site.points[other]].add(site.points[point])

    def restore_state(self, state: ZoneState) -> None:
        """Continue from `state`. It must be called before the first batch."""
        self._state, self._recent = state, RecentReadings(self._site, state.recent)
        self._drift_detector = ZoneDriftDetector(self._site, self._zone_neighbours, state.drifts)

    def export_state(self) -> ZoneState:
        """Return the state for a snapshot."""
        return msgspec.structs.replace(
            self._state, recent=self._recent.export_state(), drifts=self._drift_detector.export_state()
        )

    def is_late(self, name: str, time: int, last: dict[str, int]) -> bool:
        """Return whether a reading of the point `name` at `time` would change scores of a related point.

        `last` holds the time of each point's last score.
        """
        return time <= self._state.started_after or any(
            time < last.get(p, NEVER) for p in self._related[name]
        )

    def score_batch(self, batch: Batch, is_first: bool) -> None:
        """Fill in the zone forecasts and company of `batch`. `is_first` means that nothing has been scored yet."""
        site, model, forecast, state = self._site, self._model, self._forecaster, self._state
        if not (forecast or self._neighbours):
            return
        if model and forecast and is_first and batch.times.min() > model.trained_until:
            self._seed_recent_readings(model)
        is_valid = np.ones(len(batch.times), bool)
        is_valid[list(batch.faults)] = False
        window = ReadingWindow(self._recent, batch, is_valid)
        if forecast:
            forecast.forecast_batch(batch, window)
        drift_findings = self._drift_detector.find_drifts(batch, window) if model else {}
        for row, finding in drift_findings.items():
            batch.add_findings(row, finding)
            if batch.findings[row] is finding:
                batch.append_unrated_reason(row)
        assign_company(site, self._neighbours, batch, window, state.episodes)
        batch.company.update((row, "zone") for row in drift_findings if batch.findings[row].status != "fault")
        window.save_recent_readings()

    def _seed_recent_readings(self, model: Model) -> None:
        self._state.started_after = model.trained_until
        for point in model.header.points:
            if point.name in self._site.point_numbers and (recent := point.forecasting.recent):
                self._recent.append_rows(point.name, np.array([(*row, 0.0, 0.0) for row in recent]))
