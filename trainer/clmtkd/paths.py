"""The teachers' linear paths: fitted at each stage, and merged into the few that the student contains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edge_runtime.readings import Values
from trainer.clmtkd.dataset import Dataset
from trainer.clmtkd.neighbours import compute_borrowed_paths
from trainer.hst.fitter import PathFitter
from trainer.hst.parallel import map_point_batches
from trainer.hst.path import Assumptions
from trainer.hst.point_fit import PointFit
from trainer.hst.scales import from_curved_scale
from trainer.networks.loop import to_tensor

PRINCIPAL_PATH_COUNT = 4  # these represent the variance among teachers with the same scale


class Paths(NamedTuple):
    """The linear paths of all teachers at one stage."""

    weights: Tensor  # [teacher, factor, point]
    curvatures: Tensor  # [teacher], of the scale on which its path is linear


def fit_paths(
    dataset: Dataset, assumptions: list[Assumptions], correlations: Values, progress: bool
) -> list[Paths]:
    """Fit every teacher's path for every point, and return them by stage.

    `correlations` between the points' readings select the neighbours.
    """

    def fit_batch(points: Sequence[PointFit]) -> np.ndarray:
        fitter = PathFitter(dataset.examples, points, dataset.device)
        return (
            torch.stack([fitter.fit_weights(assumed).mT for assumed in assumptions], dim=1)
            .float()
            .cpu()
            .numpy()
        )

    label = "teachers' paths" if progress else None
    weights = np.concatenate(map_point_batches(fit_batch, dataset.points, dataset.device, label), axis=3)
    borrowing = np.array([assumed.borrows for assumed in assumptions])
    weights[:, borrowing] = compute_borrowed_paths(dataset.points, correlations, weights[:, borrowing])
    curvatures = to_tensor(np.array([assumed.curvature for assumed in assumptions]), dataset.device)
    return [Paths(to_tensor(stage, dataset.device), curvatures) for stage in weights]


class MeanPath(nn.Module):
    """The weighted mean of the teachers' paths, which is one path for each scale, and their standard deviation."""

    weights: Tensor  # [scale, factor, point]
    curvatures: Tensor  # [scale]
    shares: Tensor  # [scale, 1, point], summing to one over the scales
    ends: Tensor  # [2, point], of the scales
    scatter: Tensor  # [path, factor, point]: their squares add up to the variance within the scales

    def __init__(self, paths: Paths, teacher_weights: Tensor, ends: Tensor, factors: Tensor) -> None:
        """Merge `paths` by `teacher_weights` [teacher, point]. The standard deviation is approximated best at
        `factors`.
        """
        super().__init__()
        curvatures, scales = torch.unique(paths.curvatures, return_inverse=True)
        members = nn.functional.one_hot(scales).T[:, :, None] * teacher_weights
        shares = members.sum(dim=1, keepdim=True)
        weights = torch.einsum("skp,kfp->sfp", members / shares.clamp(min=1e-30), paths.weights)
        scatter = compute_principal_paths(
            teacher_weights[:, None].sqrt() * (paths.weights - weights[scales]), factors
        )
        buffers = {"weights": weights, "curvatures": curvatures, "shares": shares, "ends": ends}
        for name, values in (buffers | {"scatter": scatter}).items():
            self.register_buffer(name, values.clone(), persistent=False)

    def compute_residuals(self, dataset: Dataset) -> Tensor:
        """Return the residuals [row, point] of the mean path on the readings of `dataset`."""
        return (self.shares * dataset.compute_residuals(self.weights, self.curvatures)).sum(dim=0)

    def forward(self, factors: Tensor, sequence: Tensor) -> Tensor:
        """Return [sample, (mean, standard deviation), point]. `sequence` is unused."""
        scale_outputs = from_curved_scale(factors @ self.weights, self.curvatures[:, None, None], self.ends)
        mean = (self.shares * scale_outputs).sum(dim=0)
        variance = (self.shares * (scale_outputs - mean) ** 2).sum(dim=0) + (
            (factors @ self.scatter) ** 2
        ).sum(dim=0)
        return torch.stack([mean, variance.sqrt()], dim=1)


def compute_principal_paths(deviations: Tensor, factors: Tensor) -> Tensor:
    """Return a few paths [path, factor, point] whose squared outputs on `factors` sum to nearly those of all
    `deviations`.
    """
    by_point = deviations.permute(2, 0, 1).double()  # [point, teacher, factor]
    directions = torch.linalg.eigh(
        by_point @ (factors.T.double() @ factors.double()) @ by_point.mT
    ).eigenvectors
    largest: Tensor = directions[:, :, -PRINCIPAL_PATH_COUNT:].mT @ by_point
    return largest.permute(1, 2, 0).float().contiguous()
