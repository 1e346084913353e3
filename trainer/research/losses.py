"""The single-teacher losses that the paper compares itself with. It only cites them, so these are outlines.

Each is made from the teacher's errors on the training readings, [row, point], which are NaN where there is no
reading. It gives a loss with the arguments of `trainer.clmtkd.losses.compute_distillation_loss`.
"""

import torch
from torch import Tensor

from trainer.clmtkd.distil import Loss

BOUND_WEIGHT, BOUND_MARGIN = 0.5, 0.0
OUTLIER_THRESHOLD = 3 * 1.4826  # median absolute deviations: three standard deviations, for normal errors


def make_attentive_imitation_loss(errors: Tensor, alpha: float) -> Loss:
    """Return the AIL loss (Saputra et al. 2019): the teacher has less weight where its own error is large."""
    error_range = (errors**2).nanquantile(1, dim=0) - (errors**2).nanquantile(0, dim=0)

    def compute_loss(student: Tensor, teachers: Tensor, reading: Tensor, weights: Tensor) -> Tensor:
        imitation_weight = (1 - (teachers[0] - reading) ** 2 / error_range.clamp(min=1e-12)).clamp(min=0)
        return (
            alpha * (student - reading) ** 2 + (1 - alpha) * imitation_weight * (student - teachers[0]) ** 2
        )

    return compute_loss


def make_teacher_bounded_loss(margin: float = BOUND_MARGIN) -> Loss:
    """Return the TBR loss (Chen et al. 2017): the student's error has more weight until it is below the teacher's
    by `margin`.
    """

    def compute_loss(student: Tensor, teachers: Tensor, reading: Tensor, weights: Tensor) -> Tensor:
        error = (student - reading) ** 2
        return error * (1 + BOUND_WEIGHT * (error + margin > (teachers[0] - reading) ** 2))

    return compute_loss


def make_outlier_rejection_loss(errors: Tensor) -> Loss:
    """Return the TOR loss (Takamoto et al. 2020): the teacher's output replaces a reading that is far from it."""
    limit = OUTLIER_THRESHOLD * (errors - errors.nanquantile(0.5, dim=0)).abs().nanquantile(0.5, dim=0)

    def compute_loss(student: Tensor, teachers: Tensor, reading: Tensor, weights: Tensor) -> Tensor:
        return (student - torch.where((teachers[0] - reading).abs() > limit, teachers[0], reading)) ** 2

    return compute_loss
