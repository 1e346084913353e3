"""Fits the linear paths of a batch of points at once, as torch operations on any device."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from edge_runtime.readings import Indices, Times, Values
from edge_runtime.times import DAY
from trainer.dataset.table import Examples, compute_reading_weights
from trainer.hst.level_response import HEADS, build_impulse_responses, build_steady_factors, build_usual_rises
from trainer.hst.outliers import compute_huber_weights, estimate_robust_std
from trainer.hst.path import Assumptions, Basis, ErrorModel
from trainer.hst.regression import (
    CORRELATIONS,
    Correlation,
    RidgeFit,
    Whitener,
    constrain_weights,
    fit_ridge,
    solve_factorised,
)
from trainer.hst.scales import CURVATURES, to_curved_scale

ROBUST_CORRELATION = Correlation(20 * DAY, 0.6)  # of the errors in a robust fit
ANCHOR_MEMORY = 60 * DAY  # of the mean residual at the end of the record
INITIAL_PENALTY = 0.1
# Iterations of `fit_ridge` from `INITIAL_PENALTY`, and from the penalties of a similar fit. The evidence needs
# better converged penalties than the weights do.
PATH_ITERATIONS, EVIDENCE_ITERATIONS = (3, 1), (5, 2)


class Sample(Protocol):
    """One point's standardised readings. `PointFit` describes the attributes."""

    @property
    def times(self) -> Times: ...
    @property
    def target(self) -> Values: ...
    @property
    def heads(self) -> Values: ...
    @property
    def certainty(self) -> Values: ...
    @property
    def counts(self) -> list[int]: ...
    @property
    def correlation(self) -> Correlation: ...


class PathFitter:
    """Fits `points` under any assumptions, in stages: on the first readings of a point, for each of its `counts`.

    Arrays are [point, reading], padded at the end with readings of zero weight. The moments are cached.
    """

    def __init__(self, examples: Examples, points: Sequence[Sample], device: torch.device) -> None:
        self._points, self._device, self._factors = points, device, examples.factors
        self._counts = np.array([point.counts for point in points])  # [point, stage]
        self._times = self._pad_arrays([point.times for point in points], "edge")
        self._times = self._times + DAY * np.maximum(
            np.arange(self._counts.max()) + 1 - self._counts[:, -1:], 0
        )
        self._certainty = self._pad_arrays([point.certainty for point in points])
        self._basis = Basis(examples, self._times[:, 0])
        unique_times, rows = np.unique(
            self._pad_arrays([point.times for point in points], "edge"), return_inverse=True
        )
        matrix = self._to_device(examples.get_sampled_matrix(unique_times))[self._to_device(rows)]
        targets = np.dstack(
            [
                self._pad_arrays([to_curved_scale(point.target, curvature) for point in points])
                for curvature in CURVATURES
            ]
        )
        # The factors, then the target on each scale.
        self._rows = torch.cat([matrix, self._to_device(targets)], dim=2)
        self._knot_curves, self._priors = map(self._to_device, (self._basis.knot_curves, self._basis.priors))
        self._membership = self._to_device(np.eye(len(self._basis.names))[self._basis.groups])
        self._stage_counts = self._to_device(self._counts.T)
        self._moments: dict[tuple[ErrorModel, float], list[Tensor]] = {}
        self._whitened: dict[ErrorModel, Tensor] = {"independent": self._rows}
        self._anchors: tuple[Tensor, Tensor] | None = None
        self._last_fit: tuple[Assumptions, RidgeFit] | None = None

    def choose_correlations(self) -> list[Correlation]:
        """Return, for each point, the one of `CORRELATIONS` with the highest evidence on all its readings."""
        columns, misfits, penalties = self._basis.select_columns(Assumptions("logarithmic")), [], None
        is_reading = self._to_device(np.arange(self._counts.max()) < self._counts[:, -1:])
        emphasis = self._certainty * (self._counts[:, -1] / self._certainty.sum(axis=1))[:, None]
        root_emphasis = self._to_device(np.sqrt(emphasis)[:, :, None])
        for correlation in CORRELATIONS:
            whiten = Whitener(self._times, [correlation] * len(self._points), self._device)
            rows = whiten(self._rows).mul_(root_emphasis)
            moments = self._project_moments(rows.mT @ rows)
            fit = self._fit_columns(moments, -1, columns, penalties, EVIDENCE_ITERATIONS)
            misfits.append(fit.misfit + (whiten.log_variances * is_reading).sum(dim=1))
            penalties = fit.penalties
        return [CORRELATIONS[index] for index in torch.stack(misfits).argmin(dim=0).tolist()]

    def fit_weights(self, assumed: Assumptions) -> Tensor:
        """Return the paths' weights [stage, point, factor], on the scale of `assumed.curvature`.

        A call is much quicker if the previous one had the same `assumed.regression`.
        """
        scale, columns = CURVATURES.index(assumed.curvature), self._basis.select_columns(assumed)
        moments, fit = self._get_moments(assumed), self._get_ridge_fit(assumed.regression)
        if scale:  # a curved scale takes the penalties of the straight one
            cross = torch.cat([stage[:, columns, scale - len(CURVATURES), None] for stage in moments])
            fit = fit._replace(weights=solve_factorised(fit.root, cross)[:, :, 0])
        weights = fit.weights
        if assumed.shape != "free" and self._impulse_responses:
            weights = constrain_weights(fit, self._build_constraints(assumed, columns, weights))
        weights = self._to_factor_weights(torch.unflatten(weights, 0, (len(moments), -1)), columns)
        if assumed.anchored:
            means, ramps = self._get_anchors()
            fitted = (means[:, :, : -len(CURVATURES)] * weights).sum(dim=2)
            weights += (means[:, :, scale - len(CURVATURES)] - fitted)[:, :, None] * ramps
        return weights

    def predict_targets(self, weights: Tensor) -> Values:
        """Return [path, point, reading]: the outputs of `weights` [path, point, factor] at the points' readings."""
        outputs = self._rows[:, :, : -len(CURVATURES)] @ weights.permute(1, 2, 0)
        return outputs.permute(2, 0, 1).cpu().numpy()

    def _get_ridge_fit(self, assumed: Assumptions) -> RidgeFit:
        """Return the fits of all stages on the straight scale, concatenated along the points' axis."""
        if not self._last_fit or self._last_fit[0] != assumed:
            columns, penalties, fits = self._basis.select_columns(assumed), None, []
            for stage, moments in enumerate(self._get_moments(assumed)):
                fits.append(self._fit_columns(moments, stage, columns, penalties, PATH_ITERATIONS))
                penalties = fits[-1].penalties
            self._last_fit = assumed, RidgeFit(*map(torch.cat, zip(*fits, strict=True)))
        return self._last_fit[1]

    def _build_constraints(self, assumed: Assumptions, columns: Indices, weights: Tensor) -> Tensor:
        """Return [fit, constraint, column].

        The response to the level and to each rain gauge has, at every lag, the direction that `weights` give it as a
        whole. The steady response to the level also has `assumed.shape`.
        """
        constraints = []
        for index, responses in self._impulse_responses.items():
            rows = responses[:, columns]
            totals = rows.sum(dim=0)
            if self._factors.loads[index].kind == "level":
                slopes, rises = (values[:, columns] for values in self._level_changes)
                steady = (
                    slopes if assumed.shape == "monotonic" else torch.cat([slopes[:1], slopes.diff(dim=0)])
                )
                rows, totals = torch.cat([steady, rows]), rises.repeat(len(self._stage_counts), 1)
            constraints.append((weights * totals).sum(dim=1).sign()[:, None, None] * rows)
        return torch.cat(constraints, dim=1)

    @cached_property
    def _level_changes(self) -> list[Tensor]:
        """The change of the regression's columns between neighbouring `HEADS`, and over each point's usual levels."""
        slopes = np.diff(build_steady_factors(self._factors, HEADS), axis=0)
        rises = build_usual_rises(self._factors, [point.heads for point in self._points])
        return [self._to_regression_columns(slopes), self._to_regression_columns(rises)]

    @cached_property
    def _impulse_responses(self) -> dict[int, Tensor]:
        responses = build_impulse_responses(self._factors)
        return {index: self._to_regression_columns(values) for index, values in responses.items()}

    def _to_regression_columns(self, changes: Values) -> Tensor:
        """Convert `changes` [row, factor] that the loads cause to changes of the regression's columns."""
        padding = (0, 0), (0, self._basis.knot_curves.shape[2])
        return self._to_device(np.pad(changes[:, : self._basis.load_column_count], padding))

    def _get_anchors(self) -> tuple[Tensor, Tensor]:
        """Return, as [stage, point, column], the means of the rows over each stage's last weeks, and the weights of
        a curve that rises from zero to one by the stage's end.
        """
        if self._anchors is None:
            ends = np.take_along_axis(self._times, self._counts - 1, axis=1)[:, :, None]
            ages = ends - self._times[:, None]
            weights = self._pad_arrays([compute_reading_weights(point.times) for point in self._points])
            recency = (weights * self._certainty)[:, None] * np.exp(
                -np.where(ages < 0, np.inf, ages) / ANCHOR_MEMORY
            )
            means = self._to_device(recency / recency.sum(axis=2, keepdims=True)) @ self._rows
            risen = np.append(self._basis.knots[1:], np.inf) > ends
            ramps = np.pad(risen.astype(np.float64), ((0, 0), (0, 0), (self._basis.load_column_count, 0)))
            self._anchors = means.transpose(0, 1), self._to_device(ramps).transpose(0, 1)
        return self._anchors

    def _get_moments(self, assumed: Assumptions) -> list[Tensor]:
        """Return the weighted products [point, column, column] of each stage, which adds its rows to the last's."""
        errors, key = assumed.errors, (assumed.errors, assumed.forgetting)
        if errors not in self._whitened:
            correlations = [ROBUST_CORRELATION if errors == "robust" else p.correlation for p in self._points]
            self._whitened[errors] = Whitener(self._times, correlations, self._device)(self._rows)
        if key not in self._moments:
            durations = np.array([[np.ptp(point.times)] for point in self._points])
            progress = np.minimum((self._times - self._times[:, :1]) / durations, 1)
            emphasis = self._certainty * np.exp(assumed.forgetting * progress)
            if errors == "robust":
                emphasis *= self._compute_huber_weights(assumed.forgetting)
            mean_emphasis = (
                np.take_along_axis(emphasis.cumsum(axis=1), self._counts - 1, axis=1) / self._counts
            )
            products, stages = self._rows.new_zeros(()), self._find_first_stages()
            self._moments[key] = []
            for stage, scale in enumerate(self._to_device(mean_emphasis.T[:, :, None, None])):
                span = slice(self._counts[:, stage - 1].min() if stage else 0, self._counts[:, stage].max())
                rows = self._whitened[errors][:, span]
                weights = self._to_device((emphasis * (stages == stage))[:, span, None])
                products = products + (rows * weights).mT @ rows
                self._moments[key].append(self._project_moments(products / scale))
        return self._moments[key]

    def _find_first_stages(self) -> Indices:
        """Return [point, reading]: the index of the first stage that uses each reading."""
        return np.asarray((np.arange(self._counts.max()) >= self._counts[:, :, None]).sum(axis=1))

    def _compute_huber_weights(self, forgetting: float) -> Values:
        """Return each reading's Huber weight, from its residual in a non-robust fit to the first stage that uses it."""
        fitted = self.predict_targets(self.fit_weights(Assumptions("logarithmic", forgetting=forgetting)))
        weights = np.ones(self._times.shape)
        for index, point in enumerate(self._points):
            for stage, count in reversed(list(enumerate(point.counts))):
                residuals = point.target[:count] - fitted[stage, index, :count]
                weights[index, :count] = compute_huber_weights(residuals, estimate_robust_std(residuals))
        return weights

    def _project_moments(self, moments: Tensor) -> Tensor:
        """Convert products of the factors and targets to those of the regression's columns and the targets."""
        for _ in range(2):
            loads, knots, targets = moments.tensor_split(
                [self._basis.load_column_count, -len(CURVATURES)], dim=1
            )
            moments = torch.cat([loads, self._knot_curves.mT @ knots, targets], dim=1).mT
        return moments.mT

    def _to_factor_weights(self, weights: Tensor, columns: Indices) -> Tensor:
        """Convert `weights` [stage, point, column] of the regression's `columns` to weights of the factors."""
        padded = weights.new_zeros(*weights.shape[:2], len(self._membership))
        padded[:, :, columns] = weights
        loads, curves = padded.tensor_split([self._basis.load_column_count], dim=2)
        return torch.cat([loads, torch.einsum("spc,pkc->spk", curves, self._knot_curves)], dim=2)

    def _fit_columns(
        self,
        moments: Tensor,
        stage: int,
        columns: Indices,
        penalties: Tensor | None,
        iteration_counts: tuple[int, int],
    ) -> RidgeFit:
        """Run `fit_ridge` on `columns` of `moments` and the straight scale, from `penalties` or else cold."""
        iterations = iteration_counts[penalties is not None]
        if penalties is None:
            penalties = moments.new_full((len(moments), len(self._priors)), INITIAL_PENALTY)
        indices = self._to_device(np.append(columns, len(self._membership)))
        cells = (indices[:, None] * moments.shape[1] + indices).expand(len(moments), -1, -1)
        selected = moments.flatten(1).gather(1, cells.flatten(1)).view_as(cells)
        membership = self._membership[indices[:-1]]
        return fit_ridge(selected, self._stage_counts[stage], membership, penalties, iterations, self._priors)

    def _pad_arrays(
        self, arrays: Sequence[np.ndarray], mode: Literal["constant", "edge"] = "constant"
    ) -> np.ndarray:
        length = int(self._counts.max())
        return np.array([np.pad(array, (0, length - len(array)), mode) for array in arrays])

    def _to_device(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(values), device=self._device)
