"""Distillation: the student learns the cluster teachers' predictions and the standard deviation among the teachers.

The teachers' linear paths need no training: a few paths represent their weighted mean and their variance. The
student's network learns from the teachers' networks, on the readings and on synthetic loads.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from trainer.clmtkd.dataset import Dataset, sample_rows
from trainer.clmtkd.ensemble import Ensemble, Mixture
from trainer.clmtkd.losses import compute_unlabelled_loss
from trainer.clmtkd.paths import MeanPath
from trainer.clmtkd.student import Student
from trainer.networks.loop import Schedule, to_tensor, train_network
from trainer.settings import Settings

SYNTHETIC_ROW_COUNT = 1536
SYNTHETIC_LOSS_WEIGHT = 8.0  # relative to 1 for the readings
BATCH_ROWS = 256  # bounds the memory for all teachers' outputs

# (student, teachers, reading, the teachers' weights) -> the loss of each sample and point; see `losses`.
type Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def build_student_schedule(settings: Settings) -> Schedule:
    """Return the student's training schedule from `settings`."""
    return Schedule(
        epochs=settings.student_epochs,
        steps=settings.student_steps,
        batch=settings.batch,
        learning_rate=settings.learning_rate,
    )


def distil_student(
    dataset: Dataset,
    ensemble: Ensemble,
    mixture: Mixture,
    loss: Loss,
    settings: Settings,
    label: str | None = None,
    augment: bool = True,
) -> Student:
    """Train and return a student on the cluster teachers of `mixture`, under `loss`.

    With `augment`, it also imitates the teachers on synthetic loads, which have no reading. `label` enables a
    progress bar.
    """
    device, unit, reading_weights = dataset.device, ensemble.networks.unit, dataset.compute_weights(-1)
    weights, (factors, synthetic) = (
        to_tensor(mixture.weights, device),
        dataset.sample_synthetic_inputs(SYNTHETIC_ROW_COUNT),
    )
    path = MeanPath(ensemble.paths, to_tensor(mixture.overall, device), dataset.ends, factors)
    student = Student(dataset.sequence.shape[-1], settings.student_width, path, unit).to(device)

    # From here on, values are residuals of the student's path, divided by `unit`.
    readings = path.compute_residuals(dataset) / unit
    sequence = torch.cat([dataset.sequence, synthetic]) if augment else dataset.sequence
    teacher_outputs, teacher_stds = _predict_teacher_targets(ensemble, mixture, sequence)

    def compute_batch_loss(batch: int) -> Tensor:
        labelled_rows, weight = sample_rows(reading_weights, batch)
        rows = torch.cat([labelled_rows, torch.randint(len(sequence), (2 * batch * augment,), device=device)])
        output, predicted_std = student.run_network(sequence[rows]).unbind(1)
        total = (
            loss(output[:batch], teacher_outputs[:, labelled_rows], readings[labelled_rows], weights) * weight
        ).mean()
        if augment:
            total += (
                SYNTHETIC_LOSS_WEIGHT
                * compute_unlabelled_loss(output[batch:], teacher_outputs[:, rows[batch:]], weights).mean()
            )
        return total + ((predicted_std - teacher_stds[rows]) ** 2).mean()

    train_network(student, compute_batch_loss, build_student_schedule(settings), label)
    student.unit.mul_(to_tensor(ensemble.shares, device))
    return student


def _predict_teacher_targets(ensemble: Ensemble, mixture: Mixture, sequence: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cluster teachers' network outputs [cluster, row, point], and the standard deviation among all
    teachers [row, point].
    """
    members, overall = (
        to_tensor(mixture.members, sequence.device),
        to_tensor(mixture.overall, sequence.device)[:, None],
    )
    cluster_outputs, stds = [], []
    for batch in torch.split(sequence, BATCH_ROWS):
        outputs = ensemble.networks.predict(batch) / ensemble.networks.unit
        cluster_outputs.append(torch.einsum("ckp,krp->crp", members, outputs))
        stds.append((overall * (outputs - (overall * outputs).sum(dim=0)) ** 2).sum(dim=0).sqrt())
    return torch.cat(cluster_outputs, dim=1), torch.cat(stds)
