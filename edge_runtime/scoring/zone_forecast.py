"""The zone forecast (PKMA): an attention network corrects a plain forecast, from a point's zone and its loads."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.model.graph import Graph
from edge_runtime.model.lags import MAX_INTERPOLATED_GAP, MAX_LAG
from edge_runtime.model.tokens import (
    FIXED_TOKEN_COUNT,
    LOADS,
    NEIGHBOURS,
    POINT_TOKENS,
    STEPS,
    TOKENS,
    Float32Array,
    average_changes,
    estimate_error_scale,
    make_tokens,
    sample_latest_loads,
)
from edge_runtime.readings import Indices, Mask, Values
from edge_runtime.scoring.batch import Batch, ForecastInput
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.scoring.recent_readings import EMPTY_TIME, ReadingWindow
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, MISSED_INTERVALS

_STEP_OFFSETS = np.arange(STEPS)[:, None]
_NETWORK_BATCH_SIZE = 1000  # rows per run, which bounds the network's memory
_MIN_RUNS_FOR_THREAD = 8  # more than a gateway's batch needs, so a gateway starts no thread
_MAX_SIZE = 1e15  # typical errors: sizes are clipped to this, so that their squares fit float32
_ERRORS, _MOVES, _GAPS = range(len(POINT_TOKENS))
_MOVE_DIVISOR = 3  # scales moves and the loads' effects to about the size of errors


class _Steps(NamedTuple):
    """The steps from each of a point's readings to the next, in units of the point's typical error."""

    table: Float32Array  # [token, step], without the neighbours' tokens; each point's steps are in order
    errors: Float32Array  # [steps back, index in `ReadingWindow`], of the plain forecast
    # For each of the batch's rows
    points: Indices
    plain: Values
    previous_indices: Indices  # of the previous valid reading, in `ReadingWindow`
    latest: Indices  # the step that ends at it,
    earlier: Indices  # and the step before that


class ZoneForecaster:
    """Builds the network's tokens and corrects a batch's forecasts. Arrays are indexed by the site's point number."""

    def __init__(self, site: Site, model: Model, loads: LoadHistory) -> None:
        self._site, self._model, self._loads = site, model, loads
        count, numbers = len(site.points), site.point_numbers
        self._settings = {numbers[p.name]: p.forecasting for p in model.header.points if p.name in numbers}
        self.active = np.zeros(count, bool)
        self._scale, self._spacing = np.ones(count), np.ones(count, np.int64)
        self._effects = np.zeros((len(LOADS), count))
        self.neighbours = np.full((count, NEIGHBOURS), -1)
        self._signs = np.full((NEIGHBOURS, count), np.nan, np.float32)
        self._points_by_load: defaultdict[tuple[int, tuple[str, ...]], Mask] = defaultdict(
            lambda: np.zeros(count, bool)
        )
        for point, settings in self._settings.items():
            self._scale[point], self._spacing[point] = settings.scale, settings.spacing
            if not settings.wins:
                continue
            self.active[point], self._effects[:, point] = True, settings.effects
            for slot, (name, correlation) in enumerate(settings.neighbours):
                if name in numbers:
                    self.neighbours[point, slot] = numbers[name]
                    self._signs[slot, point] = np.sign(correlation)
            for load, channels in enumerate(settings.loads):
                if channels:
                    self._points_by_load[load, channels][point] = True
        self._neighbour_indices = np.maximum(self.neighbours, 0).T.copy()
        # A neighbour's reading from the same round would make the forecast follow a step of the whole zone.
        neighbour_spacing = self._spacing[self._neighbour_indices]
        self._min_neighbour_age = (neighbour_spacing + 1) // 2
        self._max_neighbour_age = MISSED_INTERVALS * np.maximum(neighbour_spacing, self._spacing).clip(
            max=MAX_INTERPOLATED_GAP
        )

    def forecast_batch(self, batch: Batch, window: ReadingWindow) -> None:
        """Replace the plain forecasts in `batch` with the network's, for the points that are `active`."""
        window.fill_column(window.plain, batch.forecast)
        batch.build_forecast_input = partial(self._build_input, self._compute_steps(batch, window), window)
        if network := self._model.graphs.get("forecast"):
            rows = np.flatnonzero(self.active[batch.points])
            starts = range(0, len(rows), _NETWORK_BATCH_SIZE)
            inputs = (batch.build_forecast_input(rows[start:][:_NETWORK_BATCH_SIZE]) for start in starts)
            batch.forecast[rows] = _run_network(network, inputs, len(starts))

    def _compute_steps(self, batch: Batch, window: ReadingWindow) -> _Steps:
        """Compute each step once, although the next seven readings all use it."""
        is_in_batch = np.zeros_like(self.active)
        is_in_batch[batch.points] = True
        is_end = (is_in_batch & self.active)[window.points]
        end_indices, invalid = np.flatnonzero(is_end), np.flatnonzero(~window.is_valid)
        previous_indices = window.find_latest_by_rank(batch.points, window.row_ranks)
        # The steps that end at a valid reading come first, and then those that end at an invalid one.
        starts = np.concatenate([end_indices - 1, previous_indices[invalid]])
        points, ranks, plain = (
            np.concatenate([valid[end_indices], batch_values[invalid]])
            for valid, batch_values in (
                (window.points, batch.points),
                (window.ranks, window.row_ranks),
                (window.plain, batch.forecast),
            )
        )
        earlier = (is_end.cumsum() - 1)[previous_indices]
        latest = earlier + 1
        latest[invalid] = len(end_indices) + np.arange(len(invalid))

        errors = _to_float32((window.values - window.plain) / self._scale[window.points])
        scale, start_times = _MOVE_DIVISOR * self._scale[points], window.times[starts]
        table = np.full((FIXED_TOKEN_COUNT, len(points)), np.nan, np.float32)
        table[_ERRORS], table[_MOVES] = errors[starts], _to_float32((plain - window.values[starts]) / scale)
        gaps = np.log(np.maximum(window.unique_times[ranks] - start_times, 1) / self._spacing[points])
        np.copyto(table[_GAPS], gaps, where=start_times != EMPTY_TIME)
        first_ranks, spacing = window.ranks[starts], self._model.header.spacing
        for (load, channels), uses_load in self._points_by_load.items():
            if len(used := np.flatnonzero(uses_load[points])):
                samples = sample_latest_loads(
                    [(self._loads.get_accepted_readings(c), spacing.get(c, DAY)) for c in channels],
                    window.unique_times,
                )
                changes = average_changes(samples.take(ranks[used], 1) - samples.take(first_ranks[used], 1))
                table[len(POINT_TOKENS) + load, used] = _to_float32(
                    changes * self._effects[load][points[used]] / scale[used]
                )
        lagged = np.array([np.roll(errors, offset) for offset in range(STEPS)])
        return _Steps(table, lagged, batch.points, batch.forecast.copy(), previous_indices, latest, earlier)

    def _build_input(self, steps: _Steps, window: ReadingWindow, rows: Indices) -> ForecastInput:
        """Build the network's input for those of a batch's `rows` that get a zone forecast."""
        rows = rows[self.active[steps.points[rows]]]
        points, ranks = steps.points[rows], window.row_ranks[rows]
        times, columns = window.unique_times[ranks], steps.earlier[rows] + 1 - _STEP_OFFSETS
        columns[0] = steps.latest[rows]
        values = np.empty((TOKENS, STEPS, len(rows)), np.float32)
        steps.table.take(columns, 1, values[:FIXED_TOKEN_COUNT], "clip")
        if (
            too_old := times - window.times.take(steps.previous_indices[rows] - _STEP_OFFSETS) > MAX_LAG
        ).any():
            np.copyto(values[len(POINT_TOKENS) : FIXED_TOKEN_COUNT], np.nan, where=too_old)
        unit = estimate_error_scale(values[_ERRORS], _MOVE_DIVISOR * values[_MOVES, 0])
        inverse = 1 / unit
        values[:_GAPS] *= inverse
        values[_GAPS + 1 : FIXED_TOKEN_COUNT] *= inverse

        latest = window.find_latest_by_rank(self._neighbour_indices.take(points, 1), ranks)
        latest -= times - window.times.take(latest) < self._min_neighbour_age.take(points, 1)
        ages = times - window.times.take(latest)
        factors = self._signs.take(points, 1) * inverse
        np.copyto(factors, np.nan, where=ages > self._max_neighbour_age.take(points, 1))
        np.multiply(
            steps.errors.take(latest, 1).swapaxes(0, 1), factors[:, None], out=values[FIXED_TOKEN_COUNT:]
        )
        spacing = self._spacing[points].astype(np.float32)
        log_ages = np.log(np.maximum(ages.astype(np.float32), 1) / spacing).clip(-3, 3)
        has_past = ~np.isnan(values[_ERRORS, 0])
        return ForecastInput(
            rows, make_tokens(values, log_ages), unit * self._scale[points], steps.plain[rows], has_past
        )


def _run_network(network: Graph, inputs: Iterator[ForecastInput], run_count: int) -> Values:
    """Return the concatenated forecasts of `inputs`, which yields `run_count` items.

    onnxruntime releases the GIL, so in a long batch a second thread runs it while the next input is built.
    """
    compute_forecasts = partial(ForecastInput.compute_forecasts, network=network)
    if run_count < _MIN_RUNS_FOR_THREAD:
        return np.concatenate([np.empty(0), *map(compute_forecasts, inputs)])
    with ThreadPoolExecutor(1) as pool:
        return np.concatenate(list(pool.map(compute_forecasts, inputs, buffersize=_MIN_RUNS_FOR_THREAD)))


def _to_float32(sizes: Values) -> Float32Array:
    return sizes.clip(-_MAX_SIZE, _MAX_SIZE).astype(np.float32)
