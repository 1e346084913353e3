"""Compares a candidate with the current model, on readings that neither was trained on."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.readings import Readings, Series
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, YEAR
from edge_runtime.updates.comparison import MIN_READING_COUNT, Comparison
from export.release.orders import RETRAINING_KEY
from trainer.evaluation.alarms import (
    MAX_DELAY_DAYS,
    FaultKind,
    build_alarm_detector,
    measure_detection_delays,
)

MAX_READINGS_PER_POINT = 1000
MAX_INJECTED_POINTS = 20
FAULT_SIZES = (4, 8)  # standard deviations of the current band: of a step, or of a drift by the last reading
MAX_DETECTION_LOSS = 0.15  # as a share of the injected faults
MONTH = 30 * DAY


class Departure(NamedTuple):
    """The difference between the candidate's `expected` and the current model's, at one point."""

    peak: float  # the mean of the month in which it is largest, in the point's unit
    total: float  # the mean, from the point's earliest accepted model
    band: float  # the current half-width

    @property
    def share(self) -> float:
        """The larger of `peak` and `total` in absolute value, as a share of `band`."""
        return max(abs(self.peak), abs(self.total)) / self.band


@dataclass(frozen=True)
class HoldOut:
    """The result of comparing a candidate with the current model on held-out readings."""

    comparison: Comparison
    departures: dict[str, Departure]
    injected_count: int
    detected_counts: tuple[int, int]  # by the current model, and by the candidate

    def list_objections(self) -> list[str]:
        """Return the reasons to reject the candidate, or an empty list if it passes."""
        reasons = self.comparison.find_objections()
        if not self.comparison.points:
            reasons.append("too few held-out readings are free of alarms and watches to compare it")
        if self.detected_counts[0] - self.detected_counts[1] > MAX_DETECTION_LOSS * self.injected_count:
            reasons.append(
                f"it catches {self.detected_counts[1]} planted faults, where the current model catches "
                f"{self.detected_counts[0]}"
            )
        return reasons


def compare_on_hold_out(
    site: Site,
    readings: Readings,
    since: int,
    current: Model,
    candidate: Model,
    baselines: Iterable[tuple[Model, Collection[str]]] = (),
) -> HoldOut:
    """Compare the errors, `expected` and fault detection of `candidate` and `current` on the readings from `since`.

    Periods that `site` excludes do not count towards the errors, but do count towards the departures. `baselines`
    are earlier models, each with the points whose total departure is measured from it.
    """
    held_out = readings | {
        point: _thin_series(readings[point].slice_period(since)) for point in site.points if point in readings
    }
    current_scores, candidate_scores = (
        Monitor(site, model).score_readings(held_out) for model in (current, candidate)
    )
    comparison = Comparison()
    comparison.add_scores(current_scores, candidate_scores)
    probes = _build_probe_readings(site, held_out)
    candidate_scores += Monitor(site, candidate).score_readings(probes)
    departures = _compute_departures(
        current, current_scores + Monitor(site, current).score_readings(probes), candidate_scores
    )
    for baseline, points in baselines:
        scores = [
            score for part in (held_out, probes) for score in Monitor(site, baseline).score_readings(part)
        ]
        for point, departure in _compute_departures(baseline, scores, candidate_scores).items():
            if point in points and point in departures:
                departures[point] = departures[point]._replace(total=departure.total)
    names = sorted(comparison.points)
    trials = [
        _detect_injected_faults(site, held_out, point, departures[point].band / 2, (current, candidate))
        for point in names[:: -(-len(names) // MAX_INJECTED_POINTS) or 1]
    ]
    detected = np.concatenate([np.empty((2, 0), bool), *trials], axis=1)
    return HoldOut(
        comparison, departures, detected.shape[1], (int(detected[0].sum()), int(detected[1].sum()))
    )


def _thin_series(series: Series) -> Series:
    return series[:: -(-len(series) // MAX_READINGS_PER_POINT) or 1]


def _build_probe_readings(site: Site, held_out: Readings) -> Readings:
    """Return the loads, and placeholder readings for the points with no held-out reading, such as those of a yearly
    survey.

    `expected` does not depend on the measured value, and the candidate could have learnt a drift at those points
    too.
    """
    times = np.concatenate([held_out[point].times for point in site.points if point in held_out])
    probe = _thin_series(Series.from_arrays(times, np.zeros(len(times))))
    others = {name: series for name, series in held_out.items() if name not in site.point_numbers}
    return others | {point: probe for point in site.points if not len(held_out.get(point, ()))}


def _compute_departures(
    reference: Model, reference_scores: list[Score], candidate_scores: list[Score]
) -> dict[str, Departure]:
    """Return the departures from `reference`. A total includes what `reference` had itself departed unaccepted."""
    carried = reference.header.provenance.get(RETRAINING_KEY, {}).get("carried", {})
    rows: dict[str, list[tuple[float, float, float]]] = {}
    for a, b in zip(reference_scores, candidate_scores, strict=True):
        if np.isfinite(change := b.expected - a.expected) and a.upper > a.lower:
            rows.setdefault(a.point, []).append((a.time, change, (a.upper - a.lower) / 2))
    departures = {}
    for point, columns in rows.items():
        times, changes, bands = np.array(columns).T
        months = max(1, min(round(np.ptp(times) / MONTH), len(times) // MIN_READING_COUNT))
        peak = max((float(month.mean()) for month in np.array_split(changes, months)), key=abs)
        departures[point] = Departure(
            peak, carried.get(point, 0) + float(changes.mean()), float(np.median(bands))
        )
    return departures


def _detect_injected_faults(
    site: Site, readings: Readings, point: str, noise_std: float, models: tuple[Model, Model]
) -> np.ndarray:
    """Inject the same steps and drifts into `point` for both `models`.

    Return whether each was detected, [model, fault].
    """
    series = compute_measurements(site, point, readings)
    date = int(series.times[len(series) // 4])
    scales: dict[FaultKind, float] = {
        "step": noise_std,
        "drift": noise_std * YEAR / (series.times[-1] - date),
    }
    detection_delays = [
        [
            days
            for (kind, scale), size in product(scales.items(), FAULT_SIZES)
            for days in measure_detection_delays(alarms, series, kind, size * scale, [date])
        ]
        for alarms in (build_alarm_detector(site, model, readings, point) for model in models)
    ]
    return np.array(detection_delays) < MAX_DELAY_DAYS
