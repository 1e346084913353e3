import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from edge_runtime.times import DAY
from trainer.hst.outliers import find_shifts, find_spikes, fit_shift_sizes
from trainer.hst.regression import Correlation, RidgeFit, Whitener, constrain_weights, fit_ridge


def test_whitening_undoes_the_covariance_at_irregular_times():
    times = np.cumsum(np.random.default_rng(0).integers(1, 30, (2, 40)), axis=1) * DAY
    correlations = [Correlation(20 * DAY, 0.9), Correlation(90 * DAY, 0.5)]
    covariances = np.array(
        [
            share * np.exp(-np.abs(row[:, None] - row) / memory) + (1 - share) * np.eye(40)
            for row, (memory, share) in zip(times, correlations, strict=True)
        ]
    )
    whiten = Whitener(times, correlations, torch.device("cpu"))
    np.testing.assert_allclose(whiten(whiten(torch.tensor(covariances)).mT), [np.eye(40)] * 2, atol=1e-9)
    np.testing.assert_allclose(whiten.log_variances.sum(dim=1), np.linalg.slogdet(covariances)[1])


@pytest.mark.parametrize("seed", range(5))
def test_constrained_weights_agree_with_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    design, weights, constraints = rng.normal(size=(30, 8)), rng.normal(size=8), rng.normal(size=(6, 8))
    expected = minimize(
        lambda x: np.sum((design @ (x - weights)) ** 2),
        np.zeros(8),
        constraints={"type": "ineq", "fun": lambda x: constraints @ x},
    ).x
    fit = RidgeFit(
        torch.tensor(weights)[None], None, None, torch.tensor(np.linalg.cholesky(design.T @ design))[None]
    )
    np.testing.assert_allclose(
        constrain_weights(fit, torch.tensor(constraints)[None])[0], expected, atol=2e-3
    )


def test_the_evidence_shrinks_a_useless_group_and_spares_a_useful_one():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(200), rng.normal(size=(200, 11))])
    rows = np.column_stack([design, 2 * design[:, 1] + rng.normal(0, 0.5, 200)])
    moments, membership = torch.tensor(rows.T @ rows)[None], torch.eye(3).double()[[0, 1] + [2] * 10]
    weights = (
        fit_ridge(moments, torch.tensor([200]), membership, torch.ones(1, 3).double(), 20).weights[0].numpy()
    )
    ols_weights = np.linalg.lstsq(design, rows[:, -1])[0]
    assert (
        weights[1] == pytest.approx(2, abs=0.1)
        and np.abs(weights[2:]).sum() < np.abs(ols_weights[2:]).sum() / 2
    )


def test_spikes_shifts_and_trends_are_distinguished():
    times, noise = np.arange(400) * 3 * DAY, np.random.default_rng(0).normal(size=400)
    trend = np.linspace(0, 1, 400)[:, None]
    step = 9.0 * (np.arange(400) >= 250)
    assert find_shifts(times, noise + 30 * trend[:, 0], trend, 0.01, swing=1) == []
    assert find_shifts(times, noise + step, trend, 0.01, swing=1) == [250]
    assert fit_shift_sizes(noise + step, trend, [250])[0] == pytest.approx([9], abs=0.6)
    assert np.flatnonzero(find_spikes(noise + step + 60 * (np.arange(400) == 99), 0.01)).tolist() == [99]
