"""Measures how soon the scoring core raises an alarm on steps and drifts injected into a point's readings."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from edge_runtime.model.file import Model
from edge_runtime.model.header import Point
from edge_runtime.readings import Mask, Readings, Series, Times, Values
from edge_runtime.scoring.anomaly_scorer import AnomalyScorer, PointState, ScorerInputs
from edge_runtime.scoring.assessment import ModelAssessor
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, YEAR
from trainer.simulate.faults import inject_drift, inject_step

type FaultKind = Literal["step", "drift"]
type AlarmDetector = Callable[[Sequence[Series]], list[Mask]]  # returns one alarm mask per variant

MAX_DELAY_DAYS = 365  # also the delay assigned to an undetected fault
_FAULT_INJECTORS: dict[FaultKind, Callable[[Series, int, float], Series]] = {
    "step": inject_step,
    "drift": inject_drift,
}
_FAULT_SIZES = np.geomspace(0.25, 20, 21)  # in standard deviations of the band; each is 25% larger
# In a first filling, this multiple of the forecast error replaces the uninformative band.
FILLING_SCALE_FACTOR = 4
STEP_DEADLINE_DAYS, STEP_DEADLINE_READINGS = 60, 4  # the longer of the two applies
MIN_READINGS = 10
# Per variant: readings in alarm are slow to score, and only the first alarm is needed.
_READINGS_PER_CHUNK = 30


class DetectionLimit(NamedTuple):
    """The smallest detected fault of one kind at one point. If none was determined, `unknown` gives the reason."""

    size: float = math.nan  # in the point's unit; for a drift, per year
    days: float = math.nan  # the median delay
    unknown: Literal["", "too few readings", "in alarm already", "not even a gross one", "not checked"] = ""


class Checkpoint(NamedTuple):
    """The scorer's state after the first `reading_count` readings of a series."""

    reading_count: int = 0
    state: PointState = PointState()


class FaultTrials:
    """Scores variants of the points' measurements as a newly started gateway would, using the model but no limits."""

    def __init__(self, site: Site, model: Model, readings: Readings) -> None:
        self._loads = loads = LoadHistory(site, model)
        loads.add_readings(readings)
        self._assessment, self._point_columns = ModelAssessor(site, model, loads), model.columns

    def create_checkpoints(self, variants: Sequence[tuple[str, Series]]) -> list[Checkpoint]:
        """Return the scorer's state after each (point, series) variant, none of which may be empty."""
        scorer, inputs = self._prepare_scoring(variants, [Checkpoint()] * len(variants))
        scorer.score_readings(inputs)
        states = scorer.export_state()
        return [Checkpoint(len(series), states[str(index)]) for index, (_, series) in enumerate(variants)]

    def detect_alarms(
        self,
        variants: Sequence[tuple[str, Series]],
        baseline_alarms: Sequence[Mask] = (),
        checkpoints: Sequence[Checkpoint] = (),
    ) -> list[Mask]:
        """Return a mask of the readings in alarm for each (point, series) variant. All are scored in one batch.

        If `baseline_alarms` gives a mask per variant, scoring of a variant stops at the end of the chunk that
        contains its first alarm outside that mask. If `checkpoints` gives one per variant, scoring resumes there,
        and the mask is false before it.
        """
        checkpoints = checkpoints or [Checkpoint()] * len(variants)
        lengths = [len(series) for _, series in variants]
        offsets = np.concatenate(
            [
                np.arange(length) - start.reading_count
                for length, start in zip(lengths, checkpoints, strict=True)
            ]
        )
        in_alarm, positions = np.zeros(len(offsets), bool), np.flatnonzero(offsets >= 0)
        if len(positions):
            scorer, inputs = self._prepare_scoring(variants, checkpoints)
            variant_indices, is_active = inputs.point_indices, np.ones(len(variants), bool)
            would_be_new = (
                ~np.concatenate(baseline_alarms) if baseline_alarms else np.zeros(len(offsets), bool)
            )
            chunk_indices = offsets[positions] // _READINGS_PER_CHUNK
            for chunk_index in range(chunk_indices.max() + 1):
                if len(rows := np.flatnonzero((chunk_indices == chunk_index) & is_active[variant_indices])):
                    findings = scorer.score_readings(inputs.select_rows(rows)).findings
                    alarm_rows = rows[[row for row, finding in findings.items() if finding.status == "alarm"]]
                    in_alarm[positions[alarm_rows]] = True
                    is_active[variant_indices[alarm_rows[would_be_new[positions[alarm_rows]]]]] = False
        return np.split(in_alarm, np.cumsum(lengths)[:-1])

    def _prepare_scoring(
        self, variants: Sequence[tuple[str, Series]], checkpoints: Sequence[Checkpoint]
    ) -> tuple[AnomalyScorer, ScorerInputs]:
        """Return a scorer at `checkpoints`, whose subjects are named by variant index, and the remaining inputs."""
        columns = [self._point_columns[point] for point, _ in variants]
        remainders = [
            series[start.reading_count :] for (_, series), start in zip(variants, checkpoints, strict=True)
        ]
        lengths = list(map(len, remainders))
        readings = Series(
            np.concatenate([series.times for series in remainders]),
            np.concatenate([series.values for series in remainders]),
        )
        inputs, _ = self._assessment.build_inputs(np.repeat(columns, lengths), readings)
        subjects = [self._assessment.subjects[column] for column in columns]
        scorer = AnomalyScorer(
            [(replace(point, name=str(index)), channel) for index, (point, channel) in enumerate(subjects)],
            self._loads,
        )
        scorer.restore_state({str(index): deepcopy(start.state) for index, start in enumerate(checkpoints)})
        return scorer, inputs._replace(point_indices=np.repeat(np.arange(len(variants)), lengths))


def build_alarm_detector(site: Site, model: Model, readings: Readings, point: str) -> AlarmDetector:
    """Return a function that maps variants of `point`'s series to their alarm masks, using the scoring core."""
    trials = FaultTrials(site, model, readings)
    return lambda variants: trials.detect_alarms([(point, series) for series in variants])


def measure_detection_delays(
    detect_alarms: AlarmDetector, series: Series, kind: FaultKind, size: float, start_times: Sequence[int]
) -> list[float]:
    """Return the detection delay in days for a fault of `size` at each of `start_times`, upwards and then
    downwards.

    Alarms that also occur without the fault are ignored. An undetected fault gives `MAX_DELAY_DAYS`.
    """
    variants = _inject_faults(series, kind, size, start_times, MAX_DELAY_DAYS)
    baseline_alarms, *variant_alarms = detect_alarms([series, *variants])
    return _compute_alarm_delays(series, baseline_alarms, variant_alarms, start_times)


def _inject_faults(
    series: Series, kind: FaultKind, size: float, start_times: Sequence[int], duration_days: float
) -> list[Series]:
    """Return an upward and a downward variant per start time, each truncated `duration_days` after its fault
    starts.
    """
    segments = (
        (start_time, series.slice_period(last=start_time + int(duration_days * DAY)))
        for start_time in start_times
    )
    return [
        _FAULT_INJECTORS[kind](segment, start_time, sign * size)
        for start_time, segment in segments
        for sign in (1, -1)
    ]


def _compute_alarm_delays(
    series: Series, baseline_alarms: Mask, variant_alarms: Sequence[Mask], start_times: Sequence[int]
) -> list[float]:
    new_alarm_times = (
        series.times[: len(alarms)][alarms & ~baseline_alarms[: len(alarms)]] for alarms in variant_alarms
    )
    pairs = zip(new_alarm_times, np.repeat(start_times, 2).tolist(), strict=True)
    return [
        (int(alarm_times[0]) - start_time) / DAY if len(alarm_times) else float(MAX_DELAY_DAYS)
        for alarm_times, start_time in pairs
    ]


@dataclass
class _Bisection:
    """The state of a bisection for the smallest fault of one kind that is detected before the deadline at one
    point.
    """

    point: str
    series: Series
    baseline_alarms: Mask
    start_times: list[int]
    kind: FaultKind
    sizes: Values  # the remaining candidates
    deadline_days: float
    detection_limit: DetectionLimit

    def build_variants(self) -> list[Series]:
        """Return the series with the middle candidate size injected, per start time and direction."""
        return _inject_faults(
            self.series, self.kind, self.sizes[len(self.sizes) // 2], self.start_times, self.deadline_days
        )

    def update_candidates(self, alarms: Sequence[Mask]) -> None:
        """Halve the candidate sizes, given the alarm masks of `build_variants`. One undetected trial is tolerated."""
        sorted_delays = sorted(
            _compute_alarm_delays(self.series, self.baseline_alarms, alarms, self.start_times)
        )
        middle = len(self.sizes) // 2
        if sorted_delays[-2] < MAX_DELAY_DAYS:
            self.detection_limit = DetectionLimit(float(self.sizes[middle]), float(np.median(sorted_delays)))
        self.sizes = self.sizes[:middle] if sorted_delays[-2] < MAX_DELAY_DAYS else self.sizes[middle + 1 :]


def measure_sensitivity(
    site: Site, model: Model, readings: Readings, points: Sequence[str], since: int
) -> dict[str, dict[FaultKind, DetectionLimit]]:
    """Return, per point, the smallest step and drift that are detected before the deadline in five of six trials.

    Faults are injected into the readings from `since` on. Only the first reading of each day is used, to bound the
    run time. The memory grows with the number of `points`.
    """
    results, searches = {}, []
    for point in points:
        series = compute_measurements(site, point, readings).slice_period(since)
        series = series[np.unique(series.times // DAY, return_index=True)[1]]
        results[point] = dict.fromkeys(_FAULT_INJECTORS, DetectionLimit(unknown="too few readings"))
        if len(series) >= MIN_READINGS:
            results[point]["drift"] = DetectionLimit(unknown="not checked")
            searches += _create_bisections(site, model.header.points[model.columns[point]], series)
    if searches:
        _run_bisections(FaultTrials(site, model, readings), searches)
    for search in searches:
        results[search.point][search.kind] = search.detection_limit
    return results


def _create_bisections(site: Site, point: Point, series: Series) -> list[_Bisection]:
    span = int(np.ptp(series.times))
    start_range = min(max(span - MAX_DELAY_DAYS * DAY, span // 4), MAX_DELAY_DAYS * DAY)
    start_times = [int(series.times[2] + fraction * start_range) for fraction in (0.1, 0.5, 0.9)]
    series = series.slice_period(last=start_times[-1] + MAX_DELAY_DAYS * DAY)
    is_filling = is_first_filling(site, series.times)
    sizes = _FAULT_SIZES * (
        FILLING_SCALE_FACTOR * point.forecasting.scale if is_filling else point.noise.total
    )
    deadline_days = min(
        max(STEP_DEADLINE_DAYS, STEP_DEADLINE_READINGS * float(np.median(np.diff(series.times))) / DAY),
        MAX_DELAY_DAYS,
    )
    # The years in which a drift can grow.
    remaining_years = min(max(int(series.times[-1]) - start_times[-1], DAY) / YEAR, 1)
    kinds: list[tuple[FaultKind, Values, float]] = [("step", sizes, deadline_days)]
    if not is_filling:
        kinds.append(("drift", sizes / remaining_years, MAX_DELAY_DAYS))
    return [
        _Bisection(point.name, series, np.empty(0, bool), start_times, *parameters, DetectionLimit())
        for parameters in kinds
    ]


def _run_bisections(trials: FaultTrials, searches: list[_Bisection]) -> None:
    # The searches of one point share its series and start times, and so its scores up to each fault.
    by_point = {search.point: search for search in searches}
    alarms_by_point = dict(
        zip(by_point, trials.detect_alarms([(s.point, s.series) for s in by_point.values()]), strict=True)
    )
    prefixes = {
        (point, time): (point, search.series.slice_period(last=time - 1))
        for point, search in by_point.items()
        for time in search.start_times
    }
    checkpoints = dict(zip(prefixes, trials.create_checkpoints(list(prefixes.values())), strict=True))
    for search in searches:
        search.baseline_alarms = baseline_alarms = alarms_by_point[search.point]
        search.detection_limit = DetectionLimit(
            unknown="in alarm already" if baseline_alarms.any() else "not even a gross one"
        )
    while searches := [search for search in searches if len(search.sizes)]:
        variants = [(search, series) for search in searches for series in search.build_variants()]
        baseline_masks = [search.baseline_alarms[: len(series)] for search, series in variants]
        starts = [checkpoints[s.point, time] for s in searches for time in s.start_times for _ in range(2)]
        alarms = iter(
            trials.detect_alarms(
                [(search.point, series) for search, series in variants], baseline_masks, starts
            )
        )
        for search in searches:
            search.update_candidates(list(islice(alarms, 2 * len(search.start_times))))


def is_first_filling(site: Site, times: Times) -> bool:
    """Return whether most `times` lie in a first filling, where readings are scored against a forecast that follows
    slow drift.
    """
    return bool(site.is_filling(times).mean() > 0.5)
