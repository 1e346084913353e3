"""Ridge regression under autocorrelated errors, with each group's penalty chosen by the evidence.

Ordinary least squares treats autocorrelated errors as independent observations, and so overfits the loads to them.
All tensors are float64, on any device, and their first axis is the point.
"""

from collections.abc import Sequence
from itertools import count, product
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import cholesky_banded
from torch import Tensor

from edge_runtime.readings import Times
from edge_runtime.times import DAY


class Correlation(NamedTuple):
    """An error model: `share` of the variance decays with the time constant `memory` (ms), and the remainder is
    white noise.
    """

    memory: int
    share: float


CORRELATIONS = [Correlation(days * DAY, share) for days, share in product((10, 40, 160), (0.5, 0.9, 0.99))]
VAGUE_PRIOR = 5e-5  # a nearly uninformative `prior` for `fit_ridge`
RELEASING_ITERATIONS = 6  # of `constrain_weights`, in which a constraint may leave the active set
CONSTRAINT_RIDGE = 1e-6  # relative to a constraint's variance, since neighbouring constraints are collinear


class Whitener:
    """Turns errors with a given correlation, at irregular times, into independent ones, in linear time."""

    def __init__(self, times: Times, correlations: Sequence[Correlation], device: torch.device) -> None:
        """Factorise the covariance at `times` [point, reading], with one of `correlations` for each point."""
        memory, share = np.array(correlations).T[:, :, None]
        # Subtracting the decayed previous error from each error leaves a tridiagonal covariance. A point's first
        # reading has no previous one, so the points are independent blocks of one matrix.
        decay = np.pad(np.exp(-np.diff(times) / memory), ((0, 0), (1, 0)))
        diagonal = share * (1 - decay**2) + (1 - share) * (1 + decay**2)
        root, subdiagonal = cholesky_banded(
            [diagonal.ravel(), np.roll(-decay * (1 - share), -1).ravel()], lower=True, check_finite=False
        )
        carry = np.append(0, -subdiagonal[:-1] / root[:-1])
        coefficients = torch.tensor(np.array([decay.ravel(), carry, root]), device=device)
        self._decay, self._carry, self._root = coefficients.reshape(3, *times.shape, 1)

    @property
    def log_variances(self) -> Tensor:
        """[point, reading]: their sum is the log determinant of the covariance."""
        return 2 * torch.log(self._root[:, :, 0])

    def __call__(self, columns: Tensor) -> Tensor:
        """Return the whitened `columns` [point, reading, column]."""
        whitened = torch.empty_like(columns)
        whitened[:, 0] = columns[:, 0]
        torch.addcmul(columns[:, 1:], self._decay[:, 1:], columns[:, :-1], value=-1, out=whitened[:, 1:])
        _solve_recurrence(whitened, self._carry)
        return whitened.div_(self._root)


def _solve_recurrence(rows: Tensor, coefficients: Tensor) -> None:
    """Compute rows[:, i] += coefficients[:, i] * rows[:, i - 1] in place, in order of i, by cyclic reduction."""
    if rows.shape[1] > 1:
        rows[:, 1::2].addcmul_(coefficients[:, 1::2], rows[:, :-1:2])
        _solve_recurrence(rows[:, 1::2], coefficients[:, 1::2] * coefficients[:, :-1:2])
        rows[:, 2::2].addcmul_(coefficients[:, 2::2], rows[:, 1:-1:2])


class RidgeFit(NamedTuple):
    """The result of `fit_ridge`."""

    weights: Tensor  # [point, column]
    penalties: Tensor  # [point, group]
    misfit: Tensor  # [point]: minus twice the log evidence, up to a constant
    root: Tensor  # [point, column, column]: the lower Cholesky factor of the penalised normal matrix


def fit_ridge(
    moments: Tensor,
    counts: Tensor,
    membership: Tensor,
    penalties: Tensor,
    iterations: int,
    prior: Tensor | float = VAGUE_PRIOR,
) -> RidgeFit:
    """Fit a ridge regression for each point with MacKay's updates, starting from `penalties` [point, group].

    `moments` [point, column + 1, column + 1] are the products of each point's `counts` whitened rows, with the
    target as the last column. `membership` [column, group] is one-hot, and column 0 is the unpenalised constant.
    The `prior` of a group is the squared size of half a pseudo-weight in it, which keeps the evidence from shrinking
    the group to zero. Raise `torch.linalg.LinAlgError` if a normal matrix is not positive definite.
    """
    normal, cross, total = moments[:, :-1, :-1].clone(), moments[:, :-1, -1:], moments[:, -1, -1]
    diagonal, identity = normal.diagonal(dim1=1, dim2=2), torch.eye(len(membership), device=moments.device)
    squares = diagonal.clone()
    for _ in range(iterations):
        column_penalties = penalties @ membership.T
        column_penalties[:, 0] = 1e-6
        diagonal.copy_(squares + column_penalties)
        root = torch.linalg.cholesky(normal.mT)
        projected = torch.linalg.solve_triangular(root, cross, upper=False)
        weights = torch.linalg.solve_triangular(root.mT, projected, upper=True)[:, :, 0]
        variance = ((total - projected.square().sum(dim=(1, 2))) / counts).clamp(min=1e-10)
        # The inverse is most of the work, and only sets the next penalties, for which float32 suffices.
        inverse_root = torch.linalg.solve_triangular(root.float(), identity, upper=False)
        shrinkage = (column_penalties * inverse_root.square().sum(dim=1)).clamp(max=1)
        effective_parameters, squared_norms = (1 - shrinkage) @ membership, weights.square() @ membership
        penalties = ((effective_parameters + 0.5) * variance[:, None] / (squared_norms + prior)).clamp(
            1e-5, 1e7
        )
    log_determinant = (root.diagonal(dim1=1, dim2=2).square() / column_penalties).log().sum(dim=1)
    return RidgeFit(weights, penalties, counts * variance.log() + log_determinant, root)


def constrain_weights(fit: RidgeFit, constraints: Tensor) -> Tensor:
    """Return the most probable weights [point, column] of `fit` for which `constraints` @ weights >= 0.

    `constraints` are [point, constraint, column]. The method is the primal-dual active set (Hintermüller, Ito and
    Kunisch 2002). It can cycle, so after `RELEASING_ITERATIONS` the set only grows, until no constraint is violated.
    """
    directions = torch.linalg.solve_triangular(fit.root, constraints.mT, upper=False)
    covariance, slack = directions.mT @ directions, constraints @ fit.weights[:, :, None]
    ridge = CONSTRAINT_RIDGE * covariance.diagonal(dim1=1, dim2=2)[:, :, None] + 1e-12
    is_active = slack < 0
    for iteration in count():
        system = covariance * (is_active & is_active.mT) + torch.diag_embed(ridge[:, :, 0])
        multipliers = solve_factorised(torch.linalg.cholesky(system), -slack * is_active)
        is_kept = (multipliers > 0) | (iteration >= RELEASING_ITERATIONS)
        is_active, was_active = (
            torch.where(is_active, is_kept, slack + covariance @ multipliers < 0),
            is_active,
        )
        if torch.equal(is_active, was_active):
            break
    shift: Tensor = torch.linalg.solve_triangular(fit.root.mT, directions @ multipliers, upper=True)
    return fit.weights + shift[:, :, 0]


def solve_factorised(root: Tensor, right_sides: Tensor) -> Tensor:
    """Solve with the lower Cholesky factor `root`. `torch.cholesky_solve` copies it, and takes longer."""
    projected = torch.linalg.solve_triangular(root, right_sides, upper=False)
    solution: Tensor = torch.linalg.solve_triangular(root.mT, projected, upper=True)
    return solution
