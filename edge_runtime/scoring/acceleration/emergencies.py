"""The scoring stage that gives each valid reading to one of the two acceleration detectors."""

import msgspec
import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.scoring.acceleration.detector import AccelerationDetector, AccelerationState
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.site.file import Site


class EmergencyState(msgspec.Struct):
    """The acceleration detectors' part of a snapshot, by point name. `residuals` depends on the model."""

    readings: dict[str, AccelerationState] = {}
    residuals: dict[str, AccelerationState] = {}


class EmergencyScorer:
    """Finds emergencies in the residuals, or in the readings where `expected` is missing or unreliable."""

    def __init__(self, site: Site, model: Model | None, loads: LoadHistory, state: EmergencyState) -> None:
        first_times = {point.name: point.first for point in model.header.points} if model else {}
        self._site = site
        self._modelled_since = np.array([first_times.get(name, np.inf) for name in site.points])
        self._readings = AccelerationDetector(site, loads, False, state.readings)
        self._residuals = AccelerationDetector(site, loads, True, state.residuals)

    def export_state(self) -> EmergencyState:
        """Return the state for a snapshot."""
        return EmergencyState(self._readings.export_state(), self._residuals.export_state())

    def score_batch(self, batch: Batch) -> None:
        """Add the emergencies to `batch`. They override other findings, but still state a passed limit."""
        is_valid = np.ones(len(batch.times), bool)
        is_valid[list(batch.faults)] = False
        is_modelled = (batch.times >= self._modelled_since[batch.points]) & np.isfinite(batch.expected)
        is_modelled &= ~self._site.is_filling(batch.times)
        emergencies = dict(self._readings.find_emergencies(batch, np.flatnonzero(is_valid & ~is_modelled)))
        emergencies.update(self._residuals.find_emergencies(batch, np.flatnonzero(is_valid & is_modelled)))
        for row, emergency in emergencies.items():
            finding, reason = batch.findings.get(row), emergency.reason
            if finding and finding.status == "alarm" and finding.cause in ("limit", "rate"):
                reason = f"{reason}; {finding.reason}"
            batch.findings[row] = emergency._replace(reason=reason)
            if is_modelled[row]:
                batch.append_unrated_reason(row)
