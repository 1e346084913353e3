"""Rivals derived from CLMTKD: the cluster teachers, the linear path, and the student trained without teachers."""

import numpy as np
import torch
from torch import Tensor

from edge_runtime.readings import Times
from trainer.clmtkd.dataset import Dataset, sample_rows
from trainer.clmtkd.distil import build_student_schedule
from trainer.clmtkd.ensemble import Ensemble, Mixture
from trainer.clmtkd.forward import compute_residual_rms
from trainer.clmtkd.student import Student
from trainer.evaluation.split import Predictions, Split
from trainer.hst.graph import LinearGraph
from trainer.networks.loop import Schedule, build_continuation_schedule, to_tensor, train_network

EARLY_STAGE, FINAL_STAGE = -2, -1  # the stages that end at the last origin and at the last reading


def build_extended_dataset(split: Split) -> Dataset:
    """Return the training dataset with its loads extended through the test period."""
    return split.distilled.dataset.copy_with_loads(split.examples)


def predict_with_linear_path(split: Split) -> Predictions:
    """Return the expected values that `--method pkma` would give: those of the linear model alone."""
    weights = np.column_stack([point.weights for point in split.trained.point_fits])
    return split.to_predictions(lambda times: torch.tensor(split.examples.compute_matrix(times) @ weights))


def predict_without_teachers(split: Split) -> Predictions:
    """Train a student on the linear path's residuals, with no teachers, and return its predictions.

    The readings after the last origin are first held out for early stopping, and then included in further training.
    """
    dataset, settings = build_extended_dataset(split), split.options.settings
    paths = to_tensor(np.stack([point.paths for point in dataset.points], axis=2), dataset.device)
    unit = compute_residual_rms(dataset, dataset.compute_residuals(paths[FINAL_STAGE][None])[0])
    student = Student(
        dataset.sequence.shape[-1], settings.student_width, LinearGraph(paths[FINAL_STAGE]), unit
    ).to(dataset.device)
    train_without_teachers(
        student, dataset, paths[EARLY_STAGE], EARLY_STAGE, build_student_schedule(settings)
    )
    train_without_teachers(
        student,
        dataset,
        paths[FINAL_STAGE],
        FINAL_STAGE,
        build_continuation_schedule(build_student_schedule(settings)),
    )
    return predict_with_student(split, student, dataset)


def predict_with_cluster_teacher(split: Split, rank: int) -> Predictions:
    """Predict with one cluster teacher. `rank` 0 is the cluster with the largest weight."""
    mixture = split.distilled.clusters.mixture.select_cluster(rank)
    return predict_with_ensemble(split, split.distilled.ensemble, mixture, build_extended_dataset(split))


def predict_with_student(split: Split, student: Student, dataset: Dataset) -> Predictions:
    """Return `student`'s predictions for the test readings, in each point's unit."""

    def compute_outputs(times: Times) -> Tensor:
        return student.forward(*dataset.build_inputs(times))[:, 0]

    return split.to_predictions(compute_outputs)


def predict_with_ensemble(
    split: Split, ensemble: Ensemble, mixture: Mixture, dataset: Dataset
) -> Predictions:
    """Return the `mixture`-weighted predictions of `ensemble` for the test readings, in each point's unit."""
    return split.to_predictions(
        lambda times: ensemble.predict(mixture, dataset.ends, *dataset.build_inputs(times))
    )


def train_without_teachers(
    student: Student, dataset: Dataset, path: Tensor, stage: int, schedule: Schedule
) -> None:
    """Train the student's network on the residuals of the linear weights `path`, using the readings of `stage`."""
    residuals, weights = (
        dataset.compute_residuals(path[None])[0] / student.unit,
        dataset.compute_weights(stage),
    )

    def compute_loss(batch_size: int) -> Tensor:
        rows, weight = sample_rows(weights, batch_size)
        return ((student.run_network(dataset.sequence[rows])[:, 0] - residuals[rows]) ** 2 * weight).mean()

    def compute_validation_error() -> Tensor | None:
        if stage == FINAL_STAGE:
            return None
        return compute_held_out_error(
            dataset, (student.run_network(dataset.sequence)[:, 0] - residuals)[None]
        )[0]

    train_network(student, compute_loss, schedule, None, compute_validation_error)


def compute_held_out_error(dataset: Dataset, errors: Tensor) -> Tensor:
    """Return, per model, the mean over the points of the log MSE after the last origin."""
    return torch.log(
        (errors**2 * dataset.compute_weights(EARLY_STAGE, held_out=True)).sum(dim=1) + 1e-10
    ).mean(dim=1)
