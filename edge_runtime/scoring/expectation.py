"""Predicts `expected` and its band from the loads and the date alone, without any point's readings."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edge_runtime.model.factors import build_load_window
from edge_runtime.model.file import Model
from edge_runtime.model.header import Point, Shift, sum_shifts
from edge_runtime.readings import Indices, Mask, Times, Values
from edge_runtime.scoring.detectors.extrapolation import (
    DOUBTED_EFFECT_SIGMAS,
    MAX_RATED_EXTRAPOLATION,
    SHORT_RECORD_RATED_EXTRAPOLATION,
    assess_loads,
    describe_extrapolation,
    estimate_level_error,
    measure_extrapolation,
)
from edge_runtime.scoring.grouped_series import rank_values
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.scoring.noise import (
    as_columns,
    compute_band_sigma,
    compute_load_error,
    compute_white_variance,
    select_columns,
)
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import YEAR

LIFETIME = 4  # of a model, in lengths of a point's record; only one, if that has not seen every season
TOO_OLD = Finding(
    "unrated", "model_old", "the model is too old for the short record that it learnt from: retrain"
)
TOO_EARLY = Finding("unrated", "no_model", "from before the readings that the model learnt from")

# In widths of the trained range. Further above it, the prediction is too poor for the quicker tests of high water.
MAX_HIGH_WATER_EXTRAPOLATION = 1.0


class Expected(NamedTuple):
    """The prediction and its uncertainty, with one entry per reading."""

    values: Values
    sigma: Values  # the band's standard deviation
    load_error: Values  # the standard deviation from rejected or unfamiliar loads
    load_variance_share: Values  # the band's variance from unknown or unfamiliar loads, as a share
    white: Values  # the variance of the white noise
    doubted_effect: Values  # what a load's rejected latest reading would add to `values`
    is_level_unknown: Mask  # whether the level is missing or rejected
    is_level_missing: Mask  # whether it is stale or stuck
    is_high_water: Mask  # whether the level is above the point's trained range, and not far above


def get_rebaselines(point: Point, channel: Channel) -> list[Shift]:
    """Return the site file's re-baselines that are later than training. The model has learnt the earlier ones."""
    return [Shift(entry.since, entry.shift) for entry in channel.rebaseline if entry.since > point.last]


def iter_point_rows(columns: Indices, selected_columns: Collection[int]) -> Iterator[tuple[int, slice]]:
    """Yield each of `selected_columns` that occurs in `columns`, and the slice of its contiguous rows."""
    if not selected_columns:
        return
    edges = np.flatnonzero(np.diff(columns, prepend=-1, append=-1))
    for column, start, stop in zip(columns[edges[:-1]].tolist(), edges[:-1], edges[1:], strict=True):
        if column in selected_columns:
            yield column, slice(start, stop)


class ExpectedPredictor:
    """Runs the model's "expected" graph. `subjects` holds each point and its channel, in the model's column order."""

    def __init__(self, model: Model, subjects: Sequence[tuple[Point, Channel]], loads: LoadHistory) -> None:
        self._model, self._loads = model, loads
        points, level = model.header.points, model.header.factors.level
        self._level_suffix = f" {model.header.channels[level.channel][1]}".rstrip() if level else ""
        self._point_parameters = np.array(
            [(p.mean, p.scale, p.swing, p.first, p.last) for p in points]
        ).T.copy()
        self._heads, self._head_ranges = np.unique([p.heads for p in points], axis=0, return_inverse=True)
        self._noise = as_columns([point.noise for point in points])
        self._shifts = {
            column: shifts
            for column, (point, channel) in enumerate(subjects)
            if (shifts := (*point.shifts, *get_rebaselines(point, channel)))
        }
        floors = ((point.floor, channel.dry) for point, channel in subjects)
        # By column: the lowest that a point can read, such as zero for a flow
        self.floors = np.array(
            [max((f for f in point_floors if f is not None), default=-np.inf) for point_floors in floors]
        )

    def predict_expected(self, columns: Indices, times: Times) -> tuple[Expected, dict[int, Finding]]:
        """Predict the readings at `times` of the points in the model's `columns`.

        Also returns caveats by index: `unrated` findings, and `normal` ones that state an extrapolation.
        """
        factors, tracks = self._model.header.factors, self._loads.get_tracks()
        unique_times, rows = rank_values(times)
        window = build_load_window([track for track, _ in tracks], unique_times)
        conditions = assess_loads(factors, tracks, unique_times, window)
        output, model_std = self._run_graph(unique_times, window, rows, columns)

        mean, scale, swing, first, last = self._point_parameters.take(columns, 1)
        values = output * scale + mean
        for column, point_rows in iter_point_rows(columns, self._shifts):
            values[point_rows] += sum_shifts(self._shifts[column], times[point_rows])
        values = np.maximum(values, self.floors[columns])

        ranges, is_short_record = self._head_ranges[columns], last - first < YEAR
        outside = possibly_outside = measure_extrapolation(factors, window, rows, self._heads, ranges)
        doubted_effect = np.zeros(len(times))
        if (is_doubted := conditions.doubted_change.any(axis=(1, 2))).any():
            doubted_window, affected = window + conditions.doubted_change, is_doubted[rows]
            doubted_output, _ = self._run_graph(
                unique_times[is_doubted],
                doubted_window[is_doubted],
                is_doubted.cumsum()[rows[affected]] - 1,
                columns[affected],
            )
            doubted_effect[affected] = (doubted_output - output[affected]) * scale[affected]
            possibly_outside = np.maximum(
                outside, measure_extrapolation(factors, doubted_window, rows, self._heads, ranges)
            )
        unknown = np.sqrt(
            swing**2
            * (
                estimate_level_error(possibly_outside, is_short_record) ** 2
                + conditions.unknown_load_error[rows] ** 2
            )
            + (doubted_effect / DOUBTED_EFFECT_SIGMAS) ** 2
        )
        noise = select_columns(self._noise, columns)
        white = compute_white_variance(noise, values)
        error = compute_load_error(noise, model_std * scale, unknown)
        years = np.maximum(np.maximum(times - last, first - times), 0) / YEAR
        sigma = compute_band_sigma(noise, white, error, years)

        # Later caveats overrule earlier ones.
        head, caveats = factors.compute_heads(window[:, :1])[rows, 0], {}
        is_too_old = times - last > np.where(is_short_record, 1, LIFETIME) * (last - first)
        if factors.level and outside.any():
            limit = np.where(is_short_record, SHORT_RECORD_RATED_EXTRAPOLATION, MAX_RATED_EXTRAPOLATION)
            caveats = describe_extrapolation(
                factors.level, self._level_suffix, head, self._heads[ranges].T, outside > limit
            )
            is_too_old &= outside <= limit
        caveats.update(dict.fromkeys(np.flatnonzero(is_too_old).tolist(), TOO_OLD))
        if conditions.findings:
            affected_rows = np.flatnonzero(np.isin(rows, list(conditions.findings)))
            load_findings = map(conditions.findings.__getitem__, rows[affected_rows].tolist())
            caveats.update(zip(affected_rows.tolist(), load_findings, strict=True))
        caveats.update(dict.fromkeys(np.flatnonzero(times < first).tolist(), TOO_EARLY))
        is_high_water = (head > self._heads[ranges, 1]) & (outside <= MAX_HIGH_WATER_EXTRAPOLATION)
        return Expected(
            values,
            sigma,
            error,
            (unknown / sigma) ** 2,
            white,
            doubted_effect,
            conditions.is_level_unknown[rows],
            conditions.is_level_missing[rows],
            is_high_water,
        ), caveats

    def _run_graph(
        self, times: Times, window: Values, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        """Return the standardised prediction and its uncertainty, at `times[rows]` for the points in `columns`."""
        factors = self._model.header.factors
        outputs = self._model.graphs["expected"](
            factors=factors.build_matrix(times, window), sequence=factors.build_sequence(times, window)
        )
        return outputs[:, 0][rows, columns], outputs[:, 1][rows, columns]
