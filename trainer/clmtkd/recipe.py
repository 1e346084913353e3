"""CLMTKD from start to finish: varied teachers, their forward validation, their clusters, and the student."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from edge_runtime.model.file import Model
from edge_runtime.readings import Values
from trainer.clmtkd.assumptions import choose_diverse_assumptions, describe_assumptions
from trainer.clmtkd.corrections import correct_paths
from trainer.clmtkd.dataset import Dataset
from trainer.clmtkd.distil import distil_student
from trainer.clmtkd.ensemble import Clusters, Ensemble, cluster_teachers
from trainer.clmtkd.forward import (
    FoldResult,
    compute_error_moments,
    compute_residual_rms,
    estimate_network_shares,
    train_with_forward_validation,
)
from trainer.clmtkd.losses import compute_distillation_loss
from trainer.clmtkd.merit import compute_log_prior, compute_teacher_weights
from trainer.clmtkd.paths import Paths, fit_paths
from trainer.clmtkd.student import Student
from trainer.clmtkd.teachers import Teachers
from trainer.clmtkd.transfer import STORED_TRUNK_COUNT, TRUNK_PREFIX, extract_trunks, initialise_teachers
from trainer.dataset.table import Examples
from trainer.hst.level_response import build_usual_rises
from trainer.hst.path import Assumptions
from trainer.hst.point_fit import Fold, PointFit
from trainer.networks.loop import Schedule
from trainer.settings import Settings

MIN_TIME_TERM_SHARE = 0.02  # of a point's weight; less is not reported


class ValidatedTeachers(NamedTuple):
    """The teachers as trained on all readings, and their results in forward validation."""

    networks: Teachers
    paths: Paths
    fold_results: list[list[FoldResult]]  # by point; on a large dam they hold most of the memory


@dataclass(frozen=True)
class DistillationResult:
    """The student and its validation folds, with the intermediate results that evaluation needs."""

    student: Student  # as it is exported
    # By point: the forward errors of the teachers' weighted mean, which the student copies.
    folds: list[list[Fold]]
    # Intermediate results:
    dataset: Dataset
    assumptions: list[Assumptions]  # by teacher
    ensemble: Ensemble
    clusters: Clusters

    @property
    def cluster_descriptions(self) -> list[str]:
        """A description of each cluster teacher's assumptions."""
        return [
            describe_assumptions(self.assumptions, members.mean(axis=1))
            for members in self.clusters.mixture.members
        ]

    @property
    def weights(self) -> Values:
        """[factor, point]: the weighted mean of the teachers' paths, as if all had the same scale."""
        paths = self.ensemble.paths.weights.cpu().numpy()
        return np.asarray(np.einsum("kp,kfp->fp", self.clusters.mixture.overall, paths))

    @property
    def trunks(self) -> dict[str, np.ndarray]:
        """The trunks of the teachers with the most weight, stored so that later training can start from them."""
        best = np.argsort(-self.clusters.mixture.overall.sum(axis=1))[:STORED_TRUNK_COUNT].tolist()
        trunks = extract_trunks(self.ensemble.networks, self.dataset.examples.factors.loads, best)
        return {TRUNK_PREFIX + name: values for name, values in trunks.items()}

    @property
    def time_terms(self) -> list[dict[str, float]]:
        """By point: the weight of the teachers that assume each time term."""
        totals: defaultdict[str, Values] = defaultdict(lambda: np.zeros(len(self.folds)))
        for assumed, weights in zip(self.assumptions, self.clusters.mixture.overall, strict=True):
            totals[assumed.time_term] += weights
        return [
            {
                term: float(shares[point])
                for term, shares in totals.items()
                if shares[point] >= MIN_TIME_TERM_SHARE
            }
            for point in range(len(self.folds))
        ]


def build_teacher_schedule(settings: Settings) -> Schedule:
    """Return the teachers' training schedule for one stage from `settings`."""
    return Schedule(
        epochs=settings.teacher_epochs,
        steps=settings.teacher_steps,
        batch=settings.batch,
        learning_rate=settings.learning_rate,
    )


def train_clmtkd(
    examples: Examples,
    points: list[PointFit],
    correlations: Values,
    settings: Settings,
    initial_model: Model | None,
    device: torch.device,
    progress: bool,
) -> DistillationResult:
    """Train and cluster the teachers, and distil them into a student.

    `correlations` [point, point] selects each point's neighbours. Some teachers start from those of
    `initial_model`, which may be of any dam.
    """
    dataset, assumptions = Dataset(examples, points, device), choose_diverse_assumptions(settings.teachers)
    ensemble, clusters, folds = combine_teachers(
        dataset,
        assumptions,
        _train_and_validate_teachers(dataset, assumptions, correlations, settings, initial_model, progress),
        settings,
    )
    loss = partial(compute_distillation_loss, alpha=settings.alpha)
    student = distil_student(
        dataset, ensemble, clusters.mixture, loss, settings, "student" if progress else None
    )
    return DistillationResult(student.cpu(), folds, dataset, assumptions, ensemble, clusters)


def _train_and_validate_teachers(
    dataset: Dataset,
    assumptions: list[Assumptions],
    correlations: Values,
    settings: Settings,
    initial_model: Model | None,
    progress: bool,
) -> ValidatedTeachers:
    paths = fit_paths(dataset, assumptions, correlations, progress)
    unit = compute_residual_rms(dataset, dataset.compute_residuals(*paths[-1]).mean(dim=0))
    networks = Teachers(settings, dataset.sequence.shape[-1], unit).to(dataset.device)
    initialise_teachers(networks, dataset.examples.factors.loads, initial_model, settings.pretrained)
    fold_results = train_with_forward_validation(
        networks, dataset, assumptions, paths, build_teacher_schedule(settings), progress
    )
    return ValidatedTeachers(networks, paths[-1], fold_results)


def combine_teachers(
    dataset: Dataset, assumptions: list[Assumptions], teachers: ValidatedTeachers, settings: Settings
) -> tuple[Ensemble, Clusters, list[list[Fold]]]:
    """Weight, cluster and correct `teachers` by their validation. Also return the folds of their mean, by point."""
    points, factors, fold_results = dataset.points, dataset.examples.factors, teachers.fold_results
    shares = estimate_network_shares(fold_results, np.array([len(point.times) for point in points]))
    usual_rises = build_usual_rises(factors, [point.heads for point in points])
    products, biases = compute_error_moments(fold_results, shares)
    weights = compute_teacher_weights(
        products,
        biases,
        [assumed.time_term for assumed in assumptions],
        compute_log_prior(teachers.paths, usual_rises),
        factors.last - factors.first,
    )
    ensemble = Ensemble(teachers.networks, teachers.paths, shares, products, weights)
    clusters = cluster_teachers(ensemble, settings)
    folds = list(map(_build_folds, points, fold_results, shares, clusters.mixture.overall.T, strict=True))
    paths = correct_paths(dataset, teachers.paths, clusters.mixture.overall, folds)
    return replace(ensemble, paths=paths), clusters, folds


def _build_folds(
    point: PointFit, fold_results: list[FoldResult], share: float, weights: Values
) -> list[Fold]:
    folds = []
    for count, result in zip(point.counts, fold_results, strict=False):
        errors = result.compute_errors(share)
        mean = weights @ errors
        folds.append(point.build_fold(count, mean, np.sqrt(weights @ (errors - mean) ** 2)))
    return folds
