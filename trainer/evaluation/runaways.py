"""Measures how early the scoring core raises an emergency on a runaway injected into each point's readings."""

from collections.abc import Sequence
from copy import copy
from itertools import product

import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.readings import Readings, Times, Values
from edge_runtime.scoring.acceleration.emergencies import EmergencyScorer, EmergencyState
from edge_runtime.scoring.assessment import ModelAssessor
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.site.file import Site
from edge_runtime.times import DAY
from trainer.evaluation.alarms import DetectionLimit

DOUBLING_READINGS = 2
INITIAL_SIZE = 0.25  # in standard deviations of the band
RUNAWAY_READINGS = 18  # by then it is about 128 of them
_START_FRACTIONS = (0.3, 0.6, 0.9)  # of the readings that leave room for a whole runaway


def measure_runaways(
    site: Site, model: Model, readings: Readings, points: Sequence[str], since: int
) -> dict[str, DetectionLimit]:
    """Inject runaways into the first reading of each day from `since` on, up and down from three dates.

    A runaway doubles every `DOUBLING_READINGS` readings. Returns its median size and age at the first
    emergency, by point.
    """
    results, selected = dict.fromkeys(points, DetectionLimit(unknown="too few readings")), {}
    for point in points:
        raw = readings[point].slice_period(since)
        raw = raw[np.unique(raw.times // DAY, return_index=True)[1]]
        if len(raw) > RUNAWAY_READINGS:
            selected[point] = raw
    if not selected:
        return results
    loads = LoadHistory(site, model)
    loads.add_readings(readings)
    thermometers = {name for point in selected for name in site.channels[point].thermometers}
    batch = Batch(site, selected, {name: compute_measurements(site, name, readings) for name in thermometers})
    columns = np.array([model.columns.get(name, -1) for name in site.points])[batch.points]
    ModelAssessor(site, model, loads).assess_batch(batch, np.arange(len(columns)), columns)

    scales = {point: model.header.points[model.columns[point]].noise.total for point in selected}
    outcomes: dict[str, list[tuple[float, float]]] = {point: [] for point in selected}
    for fraction, sign in product(_START_FRACTIONS, (1, -1)):
        trial, runaways = copy(batch), {}
        trial.values, trial.findings = batch.values.copy(), {}
        for point, rows in batch.rows.items():
            start = rows[int(fraction * (len(rows) - RUNAWAY_READINGS - 1))]
            runaways[point] = start, sizes = (
                start,
                _compute_sizes(batch.times[start : rows.stop], scales[point]),
            )
            trial.values[start : rows.stop] += sign * sizes
        EmergencyScorer(site, model, loads, EmergencyState()).score_batch(trial)
        for point, (start, sizes) in runaways.items():
            row = next(
                (row for row in range(start + 1, start + RUNAWAY_READINGS + 1) if row in trial.findings), None
            )
            outcomes[point].append(
                (np.inf, np.inf)
                if row is None
                else (sizes[row - start], (batch.times[row] - batch.times[start]) / DAY)
            )
    for point, pairs in outcomes.items():
        size, days = np.median(pairs, axis=0).tolist()
        results[point] = (
            DetectionLimit(size, days)
            if np.isfinite(size)
            else DetectionLimit(unknown="not even a gross one")
        )
    return results


def _compute_sizes(times: Times, scale: float) -> Values:
    """Return the size at `times` of a runaway that begins at the first, and stops after `RUNAWAY_READINGS`."""
    elapsed = np.minimum(times, times[RUNAWAY_READINGS]) - times[0]
    doubling_time = DOUBLING_READINGS * elapsed[-1] / RUNAWAY_READINGS
    return np.asarray(INITIAL_SIZE * scale * (2 ** (elapsed / doubling_time) - 1))
