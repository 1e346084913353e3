"""Fits each point's linear path, and finds its spikes, shifts, time term and forward validation errors."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from edge_runtime.model.factors import build_time_terms
from edge_runtime.model.header import Shift, sum_shifts
from edge_runtime.readings import Mask, Series, Times, Values
from edge_runtime.times import to_iso
from trainer.dataset.table import Examples, PointRecord, compute_reading_weights, filter_series
from trainer.hst.fitter import PathFitter
from trainer.hst.outliers import (
    MIN_READINGS_PER_SIDE,
    find_gross_outliers,
    find_shifts,
    find_spikes,
    fit_shift_sizes,
)
from trainer.hst.parallel import map_point_batches
from trainer.hst.path import Assumptions, TimeTerm
from trainer.hst.regression import CORRELATIONS, Correlation

ORIGINS = (0.45, 0.6, 0.73, 0.86)  # of forward validation, as shares of the point's record
MIN_TRAINING_READINGS, MIN_TEST_READINGS = 10, 3
CORRELATION_READINGS = 600  # the latest, which suffice to choose among `CORRELATIONS`
TIME_TERMS: tuple[TimeTerm, ...] = ("none", "linear", "logarithmic", "saturating", "walk")
WEIGHT_EXPONENT = 4  # a time term with twice the forward MSE of the best gets 2^-4 of its weight
FOLD_WEIGHT_DECAY = 0.6  # a fold's weight relative to the next, which was fitted on more data

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fold:
    """The errors after `origin` of a fit to the readings up to it, in the point's unit and without its shifts."""

    origin: int
    errors: Series
    expected: Values
    teacher_std: Values  # the standard deviation among the teachers
    in_training_range: Mask  # whether the level was within the range of that fit


@dataclass(frozen=True, kw_only=True)
class PointFit:
    """One point's cleaned, standardised readings, and the linear path that is fitted to them."""

    examples: Examples
    record: PointRecord
    resolution: float
    spikes: Times
    shifts: tuple[Shift, ...]
    mean: float
    scale: float
    times: Times
    target: Values  # without spikes and shifts, less the mean, over the scale
    certainty: Values  # see `Examples.compute_certainty`
    counts: list[int]  # the reading count before each origin, then the total
    correlation: Correlation
    time_terms: dict[str, float]
    paths: Values  # [count, factor]: the linear path's weights

    @property
    def matrix(self) -> Values:
        """The factors [reading, factor] at `times`."""
        return self.examples.get_sampled_matrix(self.times)

    @property
    def heads(self) -> Values:
        """The normalised level at `times`, or 0.5 if the site has no level."""
        level = self.examples.columns.get("level")
        return (
            np.full(len(self.times), 0.5)
            if level is None
            else self.examples.get_sampled_matrix(self.times, level[0])
        )

    @property
    def has_undeclared_shifts(self) -> bool:
        """Whether the point has a lasting shift that the site file does not declare."""
        declared_times = {
            *(self.record.shifts or ()),
            *(rebaseline.time for rebaseline in self.record.rebaselines),
        }
        return any(shift.time not in declared_times for shift in self.shifts)

    @property
    def cleaned(self) -> Series:
        """The sampled readings without spikes and shifts, in the point's unit."""
        return Series(self.times, self.target * self.scale + self.mean)

    @property
    def weights(self) -> Values:
        """The weights [factor] of the linear path that is fitted to all readings."""
        return np.asarray(self.paths[-1])

    @property
    def folds(self) -> list[Fold]:
        """The forward validation folds of the linear path."""
        errors = self.target - self.paths @ self.matrix.T
        return [self.build_fold(count, errors[index, count:]) for index, count in enumerate(self.counts[:-1])]

    def compute_importance(self, readings: slice) -> Values:
        """Return the weight of each reading in the slice `readings` in a mean error. The weights sum to one."""
        weights = compute_reading_weights(self.times[readings]) * self.certainty[readings]
        return np.asarray(weights / weights.sum())

    def build_fold(self, count: int, errors: Values, teacher_std: Values | float = 0.0) -> Fold:
        """Return the fold of a fit to the first `count` readings, from its later `errors` and `teacher_std` on the
        scale of `target`.
        """
        training_heads, test_heads = np.split(self.heads, [count])
        in_training_range = (
            np.abs(test_heads - (training_heads.min() + training_heads.max()) / 2)
            <= 0.52 * np.ptp(training_heads) + 1e-9
        )
        return Fold(
            int(self.times[count - 1]),
            Series(self.times[count:], errors * self.scale),
            (self.target[count:] - errors) * self.scale + self.mean,
            np.zeros(len(errors)) + teacher_std * self.scale,
            in_training_range,
        )


def compute_fold_weights(fold_count: int) -> Values:
    """Return the weight of each fold, the oldest origin first. The latest has the weight one."""
    return FOLD_WEIGHT_DECAY ** np.arange(fold_count)[::-1]


def fit_points(examples: Examples, device: torch.device, label: str | None = None) -> list[PointFit]:
    """Remove the spikes and lasting shifts from each of `examples.records`, and fit its linear path with forward
    validation. `label` enables a progress bar.
    """
    batches = map_point_batches(partial(_fit_batch, examples, device), examples.records, device, label)
    points = [point for batch in batches for point in batch]
    for point in points:
        for time in set(point.record.shifts or ()) - {shift.time for shift in point.shifts}:
            log.warning(
                "%s: the shift of %s is not learnt, for lack of readings around it",
                point.record.name,
                to_iso(time)[:10],
            )
    return points


def clean_points(examples: Examples, device: torch.device) -> list[PointFit]:
    """Remove the spikes and lasting shifts as `fit_points` does, and return the points without their paths."""
    batches = map_point_batches(partial(_clean_batch, examples, device), examples.records, device, None)
    return [point for batch in batches for point in batch]


def _clean_batch(examples: Examples, device: torch.device, records: Sequence[PointRecord]) -> list[PointFit]:
    points = [_create_point(examples, record) for record in records]
    # A spike or a shift biases the first fit, which masks it. So shifts are confirmed on a later fit, made without
    # them. `pending` maps the index of each unfinished point to whether its correlation must be chosen again.
    pending = dict.fromkeys(range(len(points)), True)
    for tentative in (True, True, False, False):
        if stale := [index for index, is_stale in pending.items() if is_stale]:
            latest = [_select_latest_readings(points[index]) for index in stale]
            correlations = PathFitter(examples, latest, device).choose_correlations()
            for index, correlation in zip(stale, correlations, strict=True):
                points[index] = replace(points[index], correlation=correlation)
        fitter = PathFitter(examples, [points[index] for index in pending], device)
        paths = fitter.fit_weights(Assumptions("walk"))[0].cpu().numpy()
        for index, weights in zip(list(pending), paths, strict=True):
            before = points[index]
            points[index] = after = _remove_outliers(before, weights, tentative)
            pending[index] = after.shifts != before.shifts
            is_confirmed = not tentative or after.shifts == after.record.rebaselines
            if len(after.times) == len(before.times) and not pending[index] and is_confirmed:
                del pending[index]
        if not pending:
            break
    return points


def _fit_batch(examples: Examples, device: torch.device, records: Sequence[PointRecord]) -> list[PointFit]:
    points = [
        replace(point, counts=_compute_stage_counts(point.times))
        for point in _clean_batch(examples, device, records)
    ]
    fitter = PathFitter(examples, points, device)
    paths = (
        torch.stack([fitter.fit_weights(Assumptions(term)) for term in TIME_TERMS])
        .permute(2, 1, 0, 3)
        .cpu()
        .numpy()
    )
    return list(map(_weight_time_terms, points, paths, strict=True))


def _select_latest_readings(point: PointFit) -> PointFit:
    rows = slice(-CORRELATION_READINGS, None)
    times = point.times[rows]
    return replace(
        point, times=times, target=point.target[rows], certainty=point.certainty[rows], counts=[len(times)]
    )


def _create_point(examples: Examples, record: PointRecord) -> PointFit:
    """Return a point without a path, and without the spikes that show in its readings alone."""
    resolution = _estimate_resolution(record.full_series.values)
    # The zone forecast is fitted to the unthinned readings, and one gross outlier would desensitise its step alarm.
    is_outlier = find_gross_outliers(record.full_series.values, resolution)
    record = replace(record, full_series=filter_series(record.full_series, ~is_outlier))
    levelled = record.sample.values - sum_shifts(record.rebaselines, record.sample.times)
    series = record.sample[~find_spikes(levelled, resolution)]
    return _standardise_series(examples, record, resolution, series, record.rebaselines, CORRELATIONS[0])


def _standardise_series(
    examples: Examples,
    record: PointRecord,
    resolution: float,
    series: Series,
    shifts: tuple[Shift, ...],
    correlation: Correlation,
) -> PointFit:
    values = series.values - sum_shifts(shifts, series.times)
    mean, scale = float(values.mean()), max(float(values.std()), resolution)
    return PointFit(
        examples=examples,
        record=record,
        resolution=resolution,
        spikes=np.setdiff1d(record.sample.times, series.times),
        shifts=shifts,
        mean=mean,
        scale=scale,
        times=series.times,
        target=(values - mean) / scale,
        certainty=examples.compute_certainty(series.times),
        counts=[len(series)],
        correlation=correlation,
        time_terms={},
        paths=np.empty(0),
    )


def _remove_outliers(point: PointFit, weights: Values, tentative: bool) -> PointFit:
    """Return `point` without the spikes, and with the shifts, that show in the residuals of the path `weights`."""
    record, matrix = point.record, point.matrix
    is_kept = ~find_spikes((point.target - matrix @ weights) * point.scale, point.resolution)
    series = record.sample[np.searchsorted(record.sample.times, point.times[is_kept])]
    load_columns = slice(point.examples.columns["time knots"][0])
    load_response = (matrix[:, load_columns] @ weights[load_columns])[is_kept] * point.scale
    shifts = _estimate_shifts(record, series, load_response, point.resolution, tentative)
    if is_kept.all() and shifts == point.shifts:
        return point
    return _standardise_series(point.examples, record, point.resolution, series, shifts, point.correlation)


def _compute_stage_counts(times: Times) -> list[int]:
    counts = np.searchsorted(times, times[0] + np.array(ORIGINS) * np.ptp(times))
    return [*np.clip(counts, MIN_TRAINING_READINGS, len(times) - MIN_TEST_READINGS).tolist(), len(times)]


def _weight_time_terms(point: PointFit, paths: Values) -> PointFit:
    """Return `point` with the mean of `paths` [stage, time term, factor], weighted by forward validation."""
    squares = (paths @ point.matrix.T - point.target) ** 2  # [count, term, reading]
    errors = [
        fold_squares[:, n:] @ point.compute_importance(slice(n, None))
        for n, fold_squares in zip(point.counts[:-1], squares, strict=False)
    ]
    score = np.log(np.array(errors) + 1e-12).mean(axis=0)
    shares = np.exp(WEIGHT_EXPONENT * (score.min() - score))
    shares[shares < 0.05] = 0
    shares /= shares.sum()
    terms = {str(term): float(share) for term, share in zip(TIME_TERMS, shares, strict=True) if share}
    return replace(point, time_terms=terms, paths=shares @ paths)


def _estimate_shifts(
    record: PointRecord, series: Series, load_response: Values, resolution: float, tentative: bool
) -> tuple[Shift, ...]:
    """Return the re-baselines, and the shifts that the site file declares or else those that `find_shifts` detects.

    A re-baseline keeps its declared size until there are enough readings to estimate it.
    """
    times = series.times
    unexplained = series.values - load_response - sum_shifts(record.rebaselines, times)
    curves = build_time_terms(times, int(times[0]), int(times[-1]))
    smooth = np.hstack([curves["linear"], curves["logarithmic"]])
    if record.shifts is None:
        start_indices = find_shifts(
            times, unexplained, smooth, resolution, float(np.ptp(load_response)), tentative
        )
        dates = times[start_indices].tolist()
    else:
        dates = [time for time in record.shifts if times[0] < time <= times[-1]]
    dates += [
        entry.time for entry in record.rebaselines if times[0] < entry.time <= times[-MIN_READINGS_PER_SIDE]
    ]
    by_start = {int(np.searchsorted(times, time)): time for time in dates}
    sizes: defaultdict[int, float] = defaultdict(float)
    measured = map(
        Shift,
        by_start.values(),
        fit_shift_sizes(unexplained, smooth, list(by_start))[0].tolist(),
        strict=True,
    )
    for shift in (*record.rebaselines, *measured):
        sizes[shift.time] += shift.size
    return tuple(Shift(*entry) for entry in sorted(sizes.items()))


def _estimate_resolution(values: Values) -> float:
    """Return the smallest change between distinct `values`, or the last decimal place if they have too few distinct
    values.
    """
    levels = np.unique(values)
    decimals = next((n for n in range(2, 9) if np.allclose(levels, levels.round(n), rtol=0, atol=1e-10)), 9)
    steps = np.diff(levels)
    return max(10.0**-decimals, float(steps.min()) if len(steps) > 3 else 0)
