"""Builds each point's metadata in the model header: its noise model, thresholds, ranges and validation errors."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from edge_runtime.model.header import Forecasting, Noise, Point, sum_shifts
from edge_runtime.readings import Series, Times, Values
from edge_runtime.scoring.detectors.stuck import compute_flicker_range
from edge_runtime.site.file import Site
from edge_runtime.times import YEAR
from trainer.baselines import predict_hst
from trainer.calibration.companions import find_companions
from trainer.calibration.margins import adjust_level_margins, set_drift_scales
from trainer.calibration.noise import PointErrors, fit_noise
from trainer.calibration.thresholds import compute_thresholds
from trainer.dataset.quantiles import compute_quantiles
from trainer.dataset.table import Examples
from trainer.hst.outliers import find_spikes
from trainer.hst.point_fit import Fold, PointFit
from trainer.networks.loop import to_tensor
from trainer.pkma.zones import compute_correlations

SPIKE_SEARCH_READINGS = 100  # the latest unthinned readings, which are searched for spikes
STORED_RESIDUAL_COUNT = 8  # of those, the latest are stored in the model file
MIN_CONSTANT_RUN_LENGTH = 4
MAX_RESTING_VALUES = 20  # the most frequent are kept


class ExpectedValueFit(NamedTuple):
    """The fitted model of `expected`, from either training method."""

    graph: nn.Module  # factors, sequence -> [sample, (expected, teacher std), point]
    weights: Values  # [factor, point], of its linear path
    shares: Values  # [point], of the network
    folds: Sequence[list[Fold]]  # by point
    time_terms: Sequence[dict[str, float]]  # by point


class FittedValues:
    """A cache of the graph's outputs in the training period, computed once for the times that the points share."""

    def __init__(self, examples: Examples, point_fits: list[PointFit], fit: ExpectedValueFit) -> None:
        required_times = [
            times
            for point_fit in point_fits
            for times in (point_fit.times, point_fit.record.full_series.times[-SPIKE_SEARCH_READINGS:])
        ]
        self._times, batches = np.unique(np.concatenate(required_times)), []
        for times in np.array_split(self._times, len(self._times) // 4096 + 1):
            window, cpu = examples.compute_window(times), torch.device("cpu")
            inputs = (
                examples.factors.build_matrix(times, window),
                examples.factors.build_sequence(times, window),
            )
            with torch.no_grad():
                batches.append(fit.graph(*(to_tensor(values, cpu) for values in inputs))[:, 0].numpy())
        self._outputs = np.concatenate(batches)

    def get_values(self, times: Times, column: int) -> Values:
        """Return the standardised output at `times` for the point at index `column`."""
        return np.asarray(self._outputs[np.searchsorted(self._times, times), column], np.float64)


def describe_points(
    site: Site,
    examples: Examples,
    point_fits: list[PointFit],
    fit: ExpectedValueFit,
    zones: dict[str, str],
    forecasting: list[Forecasting],
) -> list[Point]:
    """Fit the noise models, and return the header entry of each of `point_fits`."""
    fitted = FittedValues(examples, point_fits, fit)
    errors = [_collect_errors(point_fit, fit, fitted, column) for column, point_fit in enumerate(point_fits)]
    residuals = {
        point_fit.record.name: point_errors.fitted
        for point_fit, point_errors in zip(point_fits, errors, strict=True)
    }
    companions = find_companions(list(residuals), compute_correlations(residuals))
    reading_stds = np.array([point_fit.scale for point_fit in point_fits])
    noises = set_drift_scales(fit_noise(errors), reading_stds)
    # In a first filling a point does move far beyond its readings so far, so its margin is not limited.
    if not site.is_filling(np.array([max(point_fit.times[-1] for point_fit in point_fits)])).any():
        noises = adjust_level_margins(noises, reading_stds)
    return [
        _describe_point(
            examples,
            point_fit,
            fit,
            fitted,
            n,
            zones[point_fit.record.name],
            forecasting[n],
            noises[n],
            companions[n],
        )
        for n, point_fit in enumerate(point_fits)
    ]


def _collect_errors(
    point_fit: PointFit, fit: ExpectedValueFit, fitted: FittedValues, column: int
) -> PointErrors:
    residuals = (point_fit.target - fitted.get_values(point_fit.times, column)) * point_fit.scale
    lowest, highest = np.quantile(point_fit.cleaned.values, [0, 1]).tolist()
    return PointErrors(
        fit.folds[column], Series(point_fit.times, residuals), lowest, highest, point_fit.resolution
    )


def pool_short_record_swings(site: Site, points: list[Point]) -> list[Point]:
    """Raise the `swing` of each point with less than a year of readings to the median of the points with the same
    unit.

    In a short record, the water may not have reached the point yet.
    """
    swings = defaultdict(list)
    for point in points:
        swings[site.channels[point.name].unit].append(point.swing)
    median_swings = {unit: float(np.median(unit_swings)) for unit, unit_swings in swings.items()}
    return [
        replace(p, swing=max(p.swing, median_swings[site.channels[p.name].unit]))
        if p.last - p.first < YEAR
        else p
        for p in points
    ]


def _describe_point(
    examples: Examples,
    point_fit: PointFit,
    fit: ExpectedValueFit,
    fitted: FittedValues,
    column: int,
    zone: str,
    forecasting: Forecasting,
    noise: Noise,
    companions: tuple[str, ...],
) -> Point:
    full_series = point_fit.record.full_series
    latest = full_series[-SPIKE_SEARCH_READINGS:]
    residuals = latest.values - sum_shifts(point_fit.shifts, latest.times) - point_fit.mean
    residuals -= fitted.get_values(latest.times, column) * point_fit.scale
    latest = Series(latest.times, residuals)[~find_spikes(residuals, point_fit.resolution)]
    outputs = fitted.get_values(point_fit.times, column)

    knots = examples.columns["time knots"]
    reversible = outputs - point_fit.matrix[:, knots] @ fit.weights[knots, column]
    return Point(
        name=point_fit.record.name,
        mean=point_fit.mean,
        scale=point_fit.scale,
        shifts=point_fit.shifts,
        first=int(full_series.times[0]),
        last=int(full_series.times[-1]),
        heads=_compute_head_range(examples, point_fit),
        swing=float(np.ptp(reversible)) * point_fit.scale,
        resolution=point_fit.resolution,
        floor=point_fit.record.floor,
        resting=_find_resting_values(full_series.values, point_fit.resolution),
        noise=noise,
        thresholds=compute_thresholds(forecasting.spacing),
        recent=tuple(
            zip(
                latest.times[-STORED_RESIDUAL_COUNT:].tolist(),
                latest.values[-STORED_RESIDUAL_COUNT:].tolist(),
                strict=True,
            )
        ),
        zone=zone,
        companions=companions,
        forecasting=forecasting,
        time_terms=fit.time_terms[column],
        network_share=float(fit.shares[column]),
        validation_rmse=_compute_validation_rmse(examples, point_fit, fit.folds[column]),
    )


def _compute_head_range(examples: Examples, point_fit: PointFit) -> tuple[float, float]:
    """Return the range of the normalised level at the point's readings, including extremes that thinning dropped."""
    if not examples.level:
        return 0.5, 0.5
    level = examples.level.series
    at_readings = level[np.maximum(level.find_latest_indices(point_fit.record.full_series.times), 0)]
    extremes = np.sort(at_readings.times[[at_readings.values.argmin(), at_readings.values.argmax()]])
    heads = np.append(
        point_fit.heads, examples.factors.compute_head(examples.compute_window(extremes)[:, 0, 0])
    )
    return float(heads.min()), float(heads.max())


def _find_resting_values(values: Values, resolution: float) -> tuple[float, ...]:
    """Return the extreme values at which the point has stayed, as a dry piezometer does at its tip.

    The values of one run may flicker in their last digit.
    """
    runs = np.lib.stride_tricks.sliding_window_view(values, MIN_CONSTANT_RUN_LENGTH)
    low, high = compute_quantiles(values, 0.05, 0.95)
    minima, maxima = (reduce(function, runs.T) for function in (np.minimum, np.maximum))
    is_resting = ((minima <= low) | (maxima >= high)) & (maxima - minima <= compute_flicker_range(resolution))
    resting, counts = np.unique(runs[is_resting], return_counts=True)
    return tuple(np.sort(resting[np.argsort(-counts, kind="stable")[:MAX_RESTING_VALUES]]).tolist())


def _compute_validation_rmse(examples: Examples, point_fit: PointFit, folds: list[Fold]) -> dict[str, float]:
    """Return the RMSE of HST, the linear path and the model, as geometric means over the origins, on the same
    cleaned readings.
    """
    readings, level = point_fit.cleaned, examples.level
    series, toe = (level.series, level.load.toe) if level else (None, None)
    rmse = []
    for count, linear, model in zip(point_fit.counts, point_fit.folds, folds, strict=False):
        hst = readings.values[count:] - predict_hst(series, readings[:count], readings.times[count:], toe)
        errors = np.array([hst, linear.errors.values, model.errors.values])
        rmse.append(np.sqrt(errors**2 @ point_fit.compute_importance(slice(count, None))))
    means = np.prod(rmse, axis=0) ** (1 / len(rmse))
    return dict(zip(("hst", "linear", "model"), means.tolist(), strict=True))
