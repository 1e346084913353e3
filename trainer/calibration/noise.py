"""Fits each point's noise model to its errors in forward validation, by maximum penalised likelihood.

The likelihood is that of the innovations of the gateway's Kalman filter, under Student's t, since real innovations
have heavy tails. A few years of errors hardly determine the slow components, so each parameter has a log-normal
prior, whose centre is pooled over the points of a dam. The optimiser is Fisher scoring on the parameters'
logarithms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_runtime.model.header import Noise
from edge_runtime.readings import Indices, Series, Times, Values
from edge_runtime.scoring import kalman
from edge_runtime.scoring.grouped_series import GroupedSeries
from edge_runtime.scoring.noise import compute_load_error, compute_white_variance, select_columns
from edge_runtime.times import YEAR
from trainer.hst.point_fit import Fold, compute_fold_weights


class Prior(NamedTuple):
    """The log-normal prior of one noise parameter."""

    centre: float  # relative to the point's typical error, for `_ABSOLUTE_PARAMETERS`
    width: float  # the standard deviation of the logarithm


# The centres are typical of real dams and wells. docs/detectors.md says how they were chosen.
PRIORS = {
    "white": Prior(0.15, 1.5),
    "fading": Prior(0.2, 1.2),
    "wander": Prior(0.25, 0.4),
    "level": Prior(0.12, 0.3),
    "walk": Prior(0.72, 0.3),
    "slope": Prior(0.1, 0.7),
    "growth": Prior(0.02, 1.0),
    "gain": Prior(0.15, 0.7),
    "delayed_gain": Prior(0.15, 1.5),
    "pace": Prior(0.1, 1.2),
    "doubt": Prior(0.7, 0.25),
}
_ABSOLUTE_PARAMETERS = ("white", "fading", "wander", "level", "walk", "slope")
INNOVATION_DEGREES_OF_FREEDOM = 4.0
MARGIN = 1.25  # the fitted sizes are scales of Student's t, whose 95% range is wider than a normal one's
LEVEL_MARGIN = 2.2  # the model was selected on the same folds, and later years bring new conditions
REFERENCE_RECORD_DURATION = 3 * YEAR  # the level's priors scale with this over the record's duration
GENERALISATION_RATIO = 1.8  # typical ratio of forward errors to in-sample errors
# The weight of the forward errors in the typical error, a geometric mean with the in-sample errors.
FORWARD_WEIGHT = 0.25
# In a record shorter than a year, season, level and creep are confounded. After half a year, the slope error per
# year may be this share of the readings' range.
SHORT_RECORD_SLOPE_ERROR = 0.3
HORIZON = 3 * YEAR  # a model should be retrained by then, so later errors do not count
LATEST_FOLD_WEIGHT = 0.25  # below 1, since folds overlap and the model was selected on them
PRIOR_PSEUDO_POINTS = 3.0  # the weight of `PRIORS`, in points, when pooling a dam's prior centres
MIN_IN_RANGE_READINGS = 10  # with fewer readings in the training range, a fold uses the others too
THINNING_RUN_LENGTH = 6  # a long fold is thinned in runs, which preserves short gaps
TOTAL_ROW_BUDGET, MIN_FOLD_ROWS, MAX_FOLD_ROWS = 40_000, 60, 250
ITERATIONS, MAX_LOG_STEP, FINITE_DIFFERENCE_STEP = 6, 1.0, 1e-4  # both steps are in log space
_BATCH_ROWS = 20_000  # rows in one run of the filter, which bounds its memory


class PointErrors(NamedTuple):
    """One point's training errors, in its unit, without spikes and lasting shifts."""

    folds: Sequence[Fold]  # the oldest origin first
    fitted: Series  # the residuals of the final model in its own training years
    lowest: float  # of the readings
    highest: float
    resolution: float


class _FoldBatch(NamedTuple):
    """The folds of several points, concatenated as one group of rows for each fold."""

    points: Indices
    weights: Values
    years: Values  # from the origin to the first error
    groups: GroupedSeries
    rows: Values  # [(gap, error, expected, change of expected, teacher std), row]


def fit_noise(points: Sequence[PointErrors]) -> list[Noise]:
    """Return the fitted noise model of each of `points`, in the same order."""
    max_fold_rows = int(
        np.clip(TOTAL_ROW_BUDGET // sum(len(point.folds) for point in points), MIN_FOLD_ROWS, MAX_FOLD_ROWS)
    )
    selected_folds = [[_select_rows(fold, max_fold_rows) for fold in point.folds] for point in points]
    default_centres = np.log(
        [_compute_prior_centres(point, folds) for point, folds in zip(points, selected_folds, strict=True)]
    )
    precision = np.array([prior.width**-2 for prior in PRIORS.values()])
    base, floor = np.array([(point.lowest, point.resolution / 12**0.5) for point in points]).T
    batches = _batch_folds(selected_folds)
    centres, log_parameters = default_centres, default_centres.copy()  # [point, parameter], as logarithms
    for _ in range(ITERATIONS):
        gradient = (centres - log_parameters) * precision
        information = np.tile(np.diag(precision), (len(points), 1, 1))
        for batch in batches:
            batch_gradient, batch_information = _compute_gradient_and_information(batch, log_parameters, base)
            np.add.at(gradient, batch.points, batch_gradient)
            np.add.at(information, batch.points, batch_information)
        log_parameters += np.linalg.solve(information, gradient[..., None])[..., 0].clip(
            -MAX_LOG_STEP, MAX_LOG_STEP
        )
        # Rounding to the last digit is white noise.
        log_parameters[:, 0] = np.maximum(log_parameters[:, 0], np.log(floor))
        centres = default_centres + (log_parameters - default_centres).sum(axis=0) / (
            len(points) + PRIOR_PSEUDO_POINTS
        )
    return [
        Noise(
            **dict(zip(PRIORS, np.exp(row).tolist(), strict=True)),
            base=point.lowest,
            margin=MARGIN,
            level_margin=LEVEL_MARGIN,
        )
        for point, row in zip(points, log_parameters, strict=True)
    ]


def _select_rows(fold: Fold, max_rows: int) -> Fold:
    """Thin `fold` to about `max_rows` rows within `HORIZON`.

    Drop levels outside the training range, where the band widens separately.
    """
    within_horizon = fold.errors.times <= max(fold.origin + HORIZON, fold.errors.times[0])
    in_range = within_horizon & fold.in_training_range
    rows = np.flatnonzero(in_range if in_range.sum() >= MIN_IN_RANGE_READINGS else within_horizon)
    rows = rows[np.arange(len(rows)) // THINNING_RUN_LENGTH % -(-len(rows) // max_rows) == 0]
    return Fold(
        fold.origin,
        fold.errors[rows],
        fold.expected[rows],
        fold.teacher_std[rows],
        fold.in_training_range[rows],
    )


def _compute_prior_centres(point: PointErrors, folds: Sequence[Fold]) -> list[float]:
    """Return the centres of `PRIORS` for `point`.

    One short fold is noisy, so the typical error combines all folds and the in-sample fit.
    """
    log_errors = np.log([max(_compute_trimmed_rms(fold.errors.values), point.resolution) for fold in folds])
    forward = np.exp(np.average(log_errors, weights=compute_fold_weights(len(folds))))
    fitted = GENERALISATION_RATIO * _compute_trimmed_rms(point.fitted.values)
    typical_error = max(forward**FORWARD_WEIGHT * fitted ** (1 - FORWARD_WEIGHT), point.resolution)
    centres = {
        name: prior.centre * (typical_error if name in _ABSOLUTE_PARAMETERS else 1)
        for name, prior in PRIORS.items()
    }
    for name in ("level", "walk", "slope"):
        centres[name] *= REFERENCE_RECORD_DURATION / np.ptp(point.fitted.times)
    record_shortfall = max(YEAR / np.ptp(point.fitted.times) - 1, 0)
    centres["slope"] += SHORT_RECORD_SLOPE_ERROR * (point.highest - point.lowest) * record_shortfall
    return list(centres.values())


def _compute_trimmed_rms(errors: Values) -> float:
    magnitudes = np.abs(errors)
    return float(np.sqrt(np.mean(np.minimum(magnitudes, 2 * np.quantile(magnitudes, 0.95)) ** 2)))


def _batch_folds(points: Sequence[Sequence[Fold]]) -> list[_FoldBatch]:
    """Batch folds of similar length, since the longest fold in a batch sets the filter's step count."""
    entries = [
        (point, weight, fold)
        for point, folds in enumerate(points)
        for weight, fold in zip(LATEST_FOLD_WEIGHT * compute_fold_weights(len(folds)), folds, strict=True)
    ]
    entries.sort(key=lambda entry: len(entry[2].errors))
    counts, batches = np.array([len(fold.errors) for _, _, fold in entries]), []
    for indices in np.split(
        np.arange(len(entries)), np.flatnonzero(np.diff(np.cumsum(counts) // _BATCH_ROWS)) + 1
    ):
        point_indices, weights, folds = zip(*(entries[entry] for entry in indices), strict=True)
        years = np.array([fold.errors.times[0] - fold.origin for fold in folds]) / YEAR
        rows = np.hstack(
            [
                (
                    _compute_differences(fold.errors.times),
                    fold.errors.values,
                    fold.expected,
                    _compute_differences(fold.expected),
                    fold.teacher_std,
                )
                for fold in folds
            ]
        )
        group_indices = np.repeat(np.arange(len(indices)), counts[indices])
        batches.append(
            _FoldBatch(
                np.array(point_indices),
                np.array(weights),
                years,
                GroupedSeries(group_indices, len(indices)),
                rows,
            )
        )
    return batches


def _compute_differences(values: Times | Values) -> Values:
    return np.diff(values, prepend=values[0]).astype(np.float64)


def _compute_gradient_and_information(
    batch: _FoldBatch, log_parameters: Values, base: Values
) -> tuple[Values, Values]:
    """Return each fold's log-likelihood gradient [fold, parameter] and Fisher information [fold, parameter,
    parameter].

    The derivatives are finite differences: one run of the filter evaluates `log_parameters` and each perturbation
    of them in parallel.
    """
    perturbations = FINITE_DIFFERENCE_STEP * np.eye(len(PRIORS), len(PRIORS) + 1, 1)
    noise = dict(
        zip(PRIORS, np.exp(log_parameters[batch.points].T[:, None] + perturbations[:, :, None]), strict=True)
    )
    noise |= {"base": base[batch.points], "margin": np.ones(len(batch.points))}
    (gap, errors, expected, change, teacher_std), row_noise = (
        batch.rows,
        select_columns(noise, batch.groups.group_indices),
    )
    inputs = kalman.FilterInputs(
        gap,
        errors,
        change,
        compute_load_error(row_noise, teacher_std, 0.0),
        compute_white_variance(row_noise, expected),
    )
    outputs = kalman.run_filter(
        noise, kalman.create_state(noise, batch.years), batch.groups, inputs, adapt=False
    )

    innovation_std = np.sqrt(outputs.variance[0])
    z_scores = (errors - outputs.predicted[0]) / innovation_std
    mean_slopes = (outputs.predicted[1:] - outputs.predicted[0]) / (FINITE_DIFFERENCE_STEP * innovation_std)
    variance_slopes = np.log(outputs.variance[1:] / outputs.variance[0]) / FINITE_DIFFERENCE_STEP
    robust_weights = (INNOVATION_DEGREES_OF_FREEDOM + 1) / (INNOVATION_DEGREES_OF_FREEDOM + z_scores**2)
    gradient = np.add.reduceat(
        robust_weights * z_scores * mean_slopes + (robust_weights * z_scores**2 - 1) * variance_slopes / 2,
        batch.groups.starts,
        1,
    )
    slopes = np.stack([mean_slopes * np.sqrt(robust_weights), variance_slopes / np.sqrt(2)], axis=2)
    fold_slopes = (
        part.reshape(len(PRIORS), -1) for part in np.split(slopes, batch.groups.starts[1:], axis=1)
    )
    information = np.array([part @ part.T for part in fold_slopes])
    return gradient.T * batch.weights[:, None], information * batch.weights[:, None, None]
