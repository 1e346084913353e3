"""Forward validation: trains the teachers in stages, and tests them at each origin on the later readings."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from edge_runtime.readings import Integers, Values
from trainer.clmtkd.dataset import Dataset
from trainer.clmtkd.paths import Paths
from trainer.clmtkd.teachers import Teachers, train_teachers
from trainer.hst.path import Assumptions
from trainer.networks.loop import Schedule

PRIOR_NETWORK_SHARE = 0.5  # of a network's output that is added to its path, before validation
PRIOR_STRENGTH = 0.02  # at this share of the error variance, validation and the prior weigh equally
# With this many readings the share is halved: on few, validation flatters a network.
HALF_SHARE_READING_COUNT = 250
LAST_STAGE_EPOCH_FACTOR = 2  # the stage on all readings is this many times as long as the others


@dataclass(frozen=True)
class FoldResult:
    """One point's results in one fold, each [teacher, reading]."""

    path_errors: np.ndarray
    network: np.ndarray
    importance: Values  # [reading]

    def compute_errors(self, share: float) -> Values:
        """Return the errors [teacher, reading] when `share` of the network's output is added to the path."""
        return np.asarray(self.path_errors - share * self.network, np.float64)


def compute_residual_rms(dataset: Dataset, residuals: Tensor) -> Tensor:
    """Return the weighted root mean square [point] of a path's `residuals` [row, point]."""
    return (residuals**2 * dataset.compute_weights(-1)).sum(dim=0).sqrt().clamp(min=1e-4)


def train_with_forward_validation(
    teachers: Teachers,
    dataset: Dataset,
    assumptions: list[Assumptions],
    paths: list[Paths],
    schedule: Schedule,
    progress: bool,
) -> list[list[FoldResult]]:
    """Train `teachers` in place, one stage for each of `paths`, and return the results by point and fold.

    The last stage uses all readings and has no fold.
    """
    forgetting = torch.tensor([assumed.forgetting for assumed in assumptions], device=dataset.device)[:, None]
    stages = []
    for stage in tqdm(range(len(paths)), f"{teachers.count} teachers", unit="stage", disable=not progress):
        is_last, weights = stage == len(paths) - 1, dataset.compute_weights(stage)
        emphasis = torch.exp(forgetting * (weights.mean(dim=1).cumsum(0) - 1))
        stage_schedule = replace(
            schedule, epochs=schedule.epochs * (LAST_STAGE_EPOCH_FACTOR if is_last else 1)
        )
        residuals = dataset.compute_residuals(*paths[stage])
        train_teachers(teachers, dataset.sequence, residuals, weights, emphasis, stage_schedule, None)
        if not is_last:
            stages.append(_evaluate_stage(teachers, dataset, residuals.cpu().numpy(), stage))
        del residuals  # free the memory before the next stage allocates
    return [list(folds) for folds in zip(*stages, strict=True)]


def _evaluate_stage(
    teachers: Teachers, dataset: Dataset, residuals: np.ndarray, stage: int
) -> list[FoldResult]:
    """Return each point's results on the readings after the origin of `stage`.

    `residuals` are those of the stage's paths.
    """
    start = min(rows[point.counts[stage]] for point, rows in zip(dataset.points, dataset.rows, strict=True))
    outputs, folds = teachers.predict(dataset.sequence[start:]).cpu().numpy(), []
    for column, point in enumerate(dataset.points):
        test_slice = slice(point.counts[stage], None)
        rows = dataset.rows[column][test_slice]
        folds.append(
            FoldResult(
                residuals[:, rows, column],
                outputs[:, rows - start, column],
                point.compute_importance(test_slice),
            )
        )
    return folds


def estimate_network_shares(folds: list[list[FoldResult]], reading_counts: Integers) -> Values:
    """Return the share [point] of the networks' output to add: least squares in validation, shrunk towards the
    site's share, and towards zero at a point with a low entry in `reading_counts`.

    A fold's mean error is excluded, since it comes from the time term and would only add noise.
    """

    def compute_moments(fold: FoldResult) -> Values:
        series = np.array([fold.path_errors.mean(axis=0), fold.network.mean(axis=0)])
        covariance = np.cov(series, aweights=fold.importance, ddof=0)
        return np.asarray(covariance[1] / (covariance[0, 0] + 1e-12))

    covariation, variance = np.array(
        [np.mean([compute_moments(fold) for fold in point], axis=0) for point in folds]
    ).T
    site_share = (covariation.mean() + PRIOR_STRENGTH * PRIOR_NETWORK_SHARE) / (
        variance.mean() + PRIOR_STRENGTH
    )
    shrinkage = variance.mean() + PRIOR_STRENGTH
    shares = np.clip((covariation + shrinkage * site_share) / (variance + shrinkage), 0, 1)
    return np.asarray(shares / (1 + (HALF_SHARE_READING_COUNT / reading_counts) ** 2))


def compute_error_moments(folds: list[list[FoldResult]], shares: Values) -> tuple[Values, Values]:
    """Return the mean products of the errors [fold, point, teacher, teacher], which give the MSE of any weighted
    mean of teachers, and the mean errors [fold, point, teacher].
    """
    products, biases = [], []
    for point, share in zip(folds, shares, strict=True):
        errors = [(fold.compute_errors(share), fold.importance) for fold in point]
        products.append([values * importance @ values.T for values, importance in errors])
        biases.append([values @ importance for values, importance in errors])
    return np.stack(products, axis=1), np.stack(biases, axis=1)
