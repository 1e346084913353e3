"""Scores the points' residuals against the model: filters them, forecasts them and runs the detectors."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.readings import Indices, Integers, Mask, Times, Values
from edge_runtime.scoring import residuals
from edge_runtime.scoring.detectors.detector_set import DetectorSet, run_detectors
from edge_runtime.scoring.detectors.interface import BatchEvidence, Evidence
from edge_runtime.scoring.detectors.stuck import FLICKER_START_COUNT, compute_flicker_range
from edge_runtime.scoring.expectation import Expected, get_rebaselines, iter_point_rows
from edge_runtime.scoring.filling import FillingBaseline
from edge_runtime.scoring.grouped_series import GroupedSeries, find_run_starts
from edge_runtime.scoring.kalman import StateArray
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.scoring.noise import as_columns, estimate_filling_noise, select_columns
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, YEAR

# A point's filter restarts whenever it enters another of these stages, and at each re-baseline. Its segment number,
# stored as "era", is its stage plus `STAGES` for each re-baseline so far.
UNREAD, BEFORE_TRAINING, IN_SERVICE, FILLING = range(STAGES := 4)
# The assumed size of a logger's daily cycle until it has been observed, in standard deviations of the point:
UNTRAINED_CYCLE = 4.0  # where training had at most one reading a day,
TRAINED_CYCLE = 1.0  # and where it had a logger's readings, so that the band includes the cycle
MISSING_LEVEL_STD = 3.0  # metres: the uncertainty of a missing level during a first filling
# A forecast's errors have heavier tails than a residual, so they must be larger to count as a move.
ERROR_TAILS = 1.5
MAX_VALUE = 1e100  # values are clipped to this, so that their squares are finite

# A new field goes last: a shorter record from an earlier snapshot is padded with zeros.
_STATE_DTYPE = np.dtype(
    [
        ("era", "<i8"),
        ("value", "<f8"),
        ("residuals", residuals.STATE_DTYPE),
        ("flat_count", "<i8"),
        ("gap", "<i8"),
        ("residual", "<f8"),
    ]
)


class PointState(msgspec.Struct, array_like=True):
    """One point's state, as stored in a snapshot."""

    filter_record: bytes = b""  # one `_STATE_DTYPE` record; empty until the filter starts
    detector_set: DetectorSet | None = None  # None if all its detectors are idle
    residual: float = 0.0  # the latest, from which an invalid reading is forecast


class ScorerInputs(NamedTuple):
    """The readings to score, sorted by point and then by time."""

    point_indices: Indices  # into the scorer's `subjects`
    times: Times
    values: Values  # NaN for an invalid reading, which gets only a forecast
    filling: Mask  # whether it is scored as part of a first filling
    expected: Expected

    def select_rows(self, rows: Indices) -> ScorerInputs:
        """Return the inputs at the indices `rows`."""
        point_indices, times, values, filling, expected = self
        part = Expected._make(column[rows] for column in expected)
        return ScorerInputs(point_indices[rows], times[rows], values[rows], filling[rows], part)


class ScorerOutputs(NamedTuple):
    """The scorer's results, with one entry per reading."""

    forecast: Values
    forecast_std: Values  # the standard deviation of the forecast's error
    departure: Values  # how far the point has lately moved, in standard deviations
    drift: Values  # the drift detector's statistic; 0 where a drift is not checked or is under `smallest`
    daily_residual: (
        Values  # the latest daily mean; NaN for an invalid reading, and where drift is not checked
    )
    findings: dict[int, Finding]  # by index


class AnomalyScorer:
    """Holds the residual filter and the detectors' state of each point.

    A point is identified by its index in `subjects`. It may appear there several times, to score variants of its
    readings.
    """

    def __init__(self, subjects: Sequence[tuple[Point, Channel]], loads: LoadHistory) -> None:
        self._subjects, points = subjects, [point for point, _ in subjects]
        self._filling_baseline = FillingBaseline(points, loads)
        # The ordinary noise of all points comes first, and then their noise in a first filling.
        self._noise = as_columns([p.noise for p in points] + [estimate_filling_noise(p) for p in points])
        self._sigma = np.array([p.noise.total for p in points] + [p.forecasting.scale for p in points])
        self._thresholds = as_columns([point.thresholds for point in points])
        self._first, self._last = np.array([(point.first, point.last) for point in points]).T
        self._spacing = np.array([point.forecasting.spacing for point in points])
        self._cycle = np.where(self._spacing < DAY / 2, TRAINED_CYCLE, UNTRAINED_CYCLE)
        self._smallest = np.array([channel.smallest or 0 for _, channel in subjects])
        self._dry = np.array([-np.inf if channel.dry is None else channel.dry for _, channel in subjects])
        self._flicker_range = np.array([compute_flicker_range(p.resolution, p.noise.white) for p in points])
        self._rebaselines = {
            point_index: [shift.time for shift in shifts]
            for point_index, subject in enumerate(subjects)
            if (shifts := get_rebaselines(*subject))
        }
        self.restore_state({})

    def restore_state(self, states: dict[str, PointState]) -> None:
        """Replace each point's state with its entry in `states`, by name. A point without one is reset."""
        point_states = [states.get(point.name, PointState()) for point, _ in self._subjects]
        records = b"".join(
            point_state.filter_record.ljust(_STATE_DTYPE.itemsize, b"\0") for point_state in point_states
        )
        self._state = np.frombuffer(records, _STATE_DTYPE).copy()
        self._detector_sets = {
            point_index: point_state.detector_set
            for point_index, point_state in enumerate(point_states)
            if point_state.detector_set
        }
        self._residual = np.array([point_state.residual for point_state in point_states])

    def export_state(self) -> dict[str, PointState]:
        """Return the state of each point that has any, by name."""
        return {
            self._subjects[point_index][0].name: PointState(
                self._state[point_index].tobytes(),
                self._detector_sets.get(point_index),
                float(self._residual[point_index]),
            )
            for point_index in sorted(
                self._detector_sets.keys() | set(np.flatnonzero(self._state["era"]).tolist())
            )
        }

    def score_readings(self, inputs: ScorerInputs) -> ScorerOutputs:
        """Forecast each reading and run the detectors on it, updating the points' state."""
        point_indices, times, values, filling, expected = inputs
        segment = np.where(
            times < self._first[point_indices], BEFORE_TRAINING, np.where(filling, FILLING, IN_SERVICE)
        )
        for point_index, part in iter_point_rows(point_indices, self._rebaselines):
            segment[part] += STAGES * np.searchsorted(
                self._rebaselines[point_index], times[part], side="right"
            )
        (groups, unique_indices), valid = _group_by_point(point_indices), ~np.isnan(values)
        latest = self._residual[unique_indices]
        forecast = expected.values + groups.make_forward_fill(valid)(
            (values - expected.values)[valid], latest
        )
        self._residual[unique_indices] = latest

        # One pass nearly always covers all rows. Readings after a point enters a new segment go into the next pass.
        numbers, findings = np.zeros((5, len(times))), dict[int, Finding]()
        numbers[4] = np.nan
        runs = find_run_starts(segment).cumsum()
        pass_indices = runs - runs[groups.starts][groups.group_indices]
        for pass_index in range(int(pass_indices.max()) + 1):
            if len(rows := np.flatnonzero((pass_indices == pass_index) & valid)):
                outputs = self._score_segment(
                    inputs if len(rows) == len(times) else inputs.select_rows(rows), segment[rows]
                )
                numbers[:, rows] = outputs[:-1]
                findings.update(
                    zip(rows[list(outputs.findings)].tolist(), outputs.findings.values(), strict=True)
                )
        return ScorerOutputs(
            np.where(valid, numbers[0], forecast), numbers[1], numbers[2], numbers[3], numbers[4], findings
        )

    def _score_segment(self, inputs: ScorerInputs, segment: Integers) -> ScorerOutputs:
        """Score valid readings that belong to a single segment per point."""
        (groups, unique_indices), filling = _group_by_point(inputs.point_indices), segment % STAGES == FILLING
        point_indices, times, values, _, expected = inputs = inputs._replace(filling=filling)
        state, segment = self._state[unique_indices], segment[groups.starts]
        if (is_restarted := state["era"] != segment).any():
            for point_index in unique_indices[segment // STAGES != state["era"] // STAGES].tolist():
                self._detector_sets.pop(point_index, None)  # a re-baseline resets the detectors
            state["residuals"][is_restarted] = self._create_filter_state(
                unique_indices[is_restarted], times[groups.starts[is_restarted]], segment[is_restarted]
            )
            state["era"][is_restarted], state["value"][is_restarted] = segment[is_restarted], np.nan
        clipped_values = np.maximum(values, self._dry[point_indices]).clip(-MAX_VALUE, MAX_VALUE)
        baseline, filtered = self._filter_readings(inputs._replace(values=clipped_values), state["residuals"])
        previous_values = groups.shift_values(values, state["value"])
        value_change = values.clip(-MAX_VALUE, MAX_VALUE) - previous_values.clip(-MAX_VALUE, MAX_VALUE)
        is_small_change = np.abs(value_change) <= self._flicker_range[point_indices]
        flat_counts = groups.count_run_lengths(is_small_change, state["flat_count"])
        # The median of the last two gaps and the spacing in training, so that one outage or repeat does not count
        gap, previous_gap = filtered.gap, groups.shift_values(filtered.gap, state["gap"])
        interval = self._spacing[point_indices].clip(
            np.minimum(gap, previous_gap), np.maximum(gap, previous_gap)
        )
        residual, observed = clipped_values - expected.values, clipped_values - baseline
        residual_change = residual - groups.shift_values(residual, state["residual"])
        residual_change[np.isnan(previous_values) | (previous_gap == 0)] = np.nan
        self._state[unique_indices] = state

        evidence: BatchEvidence = Evidence(
            point_index=point_indices,
            time=times,
            gap=gap,
            interval=interval,
            value=values,
            value_change=value_change,
            is_flat=(values == previous_values) | (flat_counts >= FLICKER_START_COUNT),
            residual=residual,
            residual_change=residual_change,
            sigma=expected.sigma,
            spread=np.sqrt(expected.sigma**2 + filtered.scatter),
            load_variance_share=expected.load_variance_share,
            is_level_unknown=expected.is_level_unknown,
            is_level_missing=expected.is_level_missing,
            is_high_water=expected.is_high_water,
            is_significant=(np.abs(residual) >= self._smallest[point_indices]) | filling,
            filling=filling,
            observed=observed,
            error=observed - filtered.predicted,
            forecast_std=filtered.forecast_std,
            daily_mean=filtered.daily_mean,
            moving_average=filtered.moving_average,
            change=filtered.change / residuals.compute_age_factor((times - self._last[point_indices]) / YEAR),
        )
        departure = np.where(
            filling, evidence.error / (ERROR_TAILS * filtered.forecast_std), residual / evidence.spread
        )
        findings = self._run_detectors(
            evidence, groups, unique_indices, (segment != BEFORE_TRAINING).tolist()
        )
        is_in_service = (segment % STAGES == IN_SERVICE)[groups.group_indices]
        drift = np.where(is_in_service & evidence.is_significant, evidence.change, 0)
        daily_residual = np.where(is_in_service, filtered.daily_mean, np.nan)
        return ScorerOutputs(
            baseline + filtered.forecast, filtered.forecast_std, departure, drift, daily_residual, findings
        )

    def _filter_readings(
        self, inputs: ScorerInputs, state: StateArray
    ) -> tuple[Values, residuals.FilteredResiduals]:
        """Filter each reading minus its baseline: `expected`, or in a first filling the loads' effect."""
        (point_indices, times, values, filling, expected), (groups, unique_indices) = (
            inputs,
            _group_by_point(inputs.point_indices),
        )
        noise_indices = unique_indices + len(self._subjects) * filling[groups.starts]
        noise = select_columns(self._noise, noise_indices)
        baseline = driver = expected.values
        load_error, white = expected.load_error, expected.white
        if filling.any():
            height = self._filling_baseline.sample_level(times)
            baseline = np.where(
                filling, self._filling_baseline.compute_baseline(point_indices, times), baseline
            )
            driver, load_error = np.where(filling, height, driver), np.where(filling, 0, load_error)
            missing_level_error = (
                noise["gain"][groups.group_indices] * MISSING_LEVEL_STD * expected.is_level_unknown
            )
            white = np.where(
                filling, noise["white"][groups.group_indices] ** 2 + missing_level_error**2, white
            )
        unknown = (
            ~filling
            * expected.load_variance_share
            * (expected.sigma / noise["margin"][groups.group_indices]) ** 2
        )
        rows = residuals.Residuals(times, values - baseline, driver, load_error, unknown, white)
        return baseline, residuals.filter_residuals(noise, self._sigma[noise_indices], state, groups, rows)

    def _run_detectors(
        self, evidence: BatchEvidence, groups: GroupedSeries, unique_indices: Indices, is_rated: list[bool]
    ) -> dict[int, Finding]:
        """Return the findings by row, for the groups that are `is_rated`: the others precede the training period."""
        point_indices, thresholds = (
            unique_indices.tolist(),
            select_columns(self._thresholds, unique_indices[groups.group_indices]),
        )
        detector_sets = {
            group: self._detector_sets.pop(point_index)
            for group, point_index in enumerate(point_indices)
            if point_index in self._detector_sets
        }
        findings = dict(
            run_detectors(
                evidence,
                thresholds,
                groups,
                [self._subjects[point_index] for point_index in point_indices],
                detector_sets,
            )
        )
        self._detector_sets.update(
            (point_indices[group], detector_set)
            for group, detector_set in detector_sets.items()
            if is_rated[group]
        )
        return (
            findings
            if all(is_rated)
            else {row: f for row, f in findings.items() if is_rated[groups.group_indices[row]]}
        )

    def _create_filter_state(self, point_indices: Indices, times: Times, segment: Integers) -> StateArray:
        """Create the filter state of points whose first readings are at `times`.

        After the training period, each filter is warmed up with the point's last readings from the model file.
        """
        filling = segment % STAGES == FILLING
        noise_indices, recent = point_indices + len(self._subjects) * filling, []
        for point_index, time, point_segment in zip(
            point_indices.tolist(), times.tolist(), segment.tolist(), strict=True
        ):
            point = self._subjects[point_index][0]
            rows = (
                [row[:2] for row in point.forecasting.recent]
                if point_segment == FILLING
                else list(point.recent)
            )
            recent.append(rows if rows and rows[-1][0] < time and point_segment < STAGES else [])
        start_times = np.array(
            [rows[0][0] if rows else time for rows, time in zip(recent, times, strict=True)]
        )
        years = np.maximum(start_times - self._last[point_indices], 0) / YEAR
        scatter = (self._cycle[point_indices] * self._sigma[noise_indices]) ** 2
        initial_state = residuals.create_state(
            select_columns(self._noise, noise_indices), start_times, years, scatter
        )

        counts = np.array([len(rows) for rows in recent])
        if (warm := counts > 0).any():
            recent_times, values = (
                np.array([row[column] for rows in recent for row in rows]) for column in (0, 1)
            )
            row_points, row_is_filling = np.repeat(point_indices, counts), np.repeat(filling, counts)
            # In service these are residuals, and the model file does not say what was expected of them.
            zeros, white = np.zeros(len(recent_times)), self._noise["white"][row_points] ** 2
            warm_state = initial_state[warm]
            self._filter_readings(
                ScorerInputs(
                    row_points,
                    recent_times,
                    values,
                    row_is_filling,
                    Expected(zeros, zeros, zeros, zeros, white, zeros, *[zeros > 0] * 3),
                ),
                warm_state,
            )
            warm_state["driver"][~filling[warm]] = np.nan
            initial_state[warm] = warm_state
        return initial_state


def _group_by_point(point_indices: Indices) -> tuple[GroupedSeries, Indices]:
    """Return one group per point, and each group's point index."""
    is_group_start = find_run_starts(point_indices)
    unique_indices = point_indices[is_group_start]
    return GroupedSeries(is_group_start.cumsum() - 1, len(unique_indices)), unique_indices
