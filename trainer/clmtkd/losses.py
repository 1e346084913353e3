"""The distillation loss of the paper's section 3.3.

`student` and `reading` are [sample, point], and `teachers` is [teacher, sample, point].
"""

from torch import Tensor


def compute_bounded_imitation(student: Tensor, teachers: Tensor, reading: Tensor) -> Tensor:
    """Return the squared distance to each teacher where it is closer to the reading than the student is, else zero
    (equation 28).
    """
    return (student - teachers) ** 2 * ((student - reading).abs() > (teachers - reading).abs())


def compute_distillation_loss(
    student: Tensor, teachers: Tensor, reading: Tensor, weights: Tensor, alpha: float
) -> Tensor:
    """Return the loss [sample, point] of equation 27, with the reading's term counted once.

    `weights` are [teacher, point], and `alpha` is the weight of the reading's term.
    """
    imitation = (weights[:, None] * compute_bounded_imitation(student, teachers, reading)).sum(dim=0)
    return alpha * (student - reading) ** 2 + (1 - alpha) * imitation


def compute_unlabelled_loss(student: Tensor, teachers: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted squared distance to the teachers [sample, point], for inputs without the reading that
    equation 28 needs.
    """
    return (weights[:, None] * (student - teachers) ** 2).sum(dim=0)
