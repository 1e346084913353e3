"""Bayesian regression on a smooth curve in time, with autocorrelated noise.

    values = terms @ weights + constant + slope * t + settling(t) + bends(t) + noise

`bends` is an integrated random walk, whose posterior mean is a cubic smoothing spline (Wahba 1978). The noise is
white, plus components correlated over weeks and years. Least squares would count each reading as independent,
and its intervals would be several times too narrow. Here neither the noise mixture nor the curve's stiffness
is taken as known: each pair on a grid is weighted by its marginal likelihood, and the results are mixed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf

from edge_runtime.readings import Values

MAX_COSINE_TERMS = 12
MIN_PERIOD_YEARS = 4.0  # faster oscillations are not irreversible, and count as noise
FAST_DECAY_YEARS, SLOW_DECAY_YEARS = 0.12, 1.0  # of two Ornstein-Uhlenbeck noise components
MATERN_SCALE_YEARS = 0.35  # of a Matern-3/2 component, for groundwater in wet and dry years
# The fractions of the noise variance in the (fast, slow, Matern) components. The remainder is white.
NOISE_MIXTURES = (
    (0.2, 0.15, 0),
    (0.7, 0.15, 0),
    (0.15, 0.5, 0),
    (0.45, 0.45, 0),
    (0.1, 0.85, 0),
    (0.1, 0.1, 0.65),
    (0, 0.1, 0.87),
    (0, 0.01, 0.987),
)
# A young dam settles in its first years. Without terms for that, the entire curve would have to be more flexible.
SETTLING_TIME_CONSTANTS = np.array([0.15, 0.5, 1.5])  # years
# Prior standard deviations of the (settling, bending) weights, in standard deviations of the noise.
CURVE_PRIORS = [(settling, bending) for settling in (0, 20) for bending in (2, 8, 30, 120, 600)]
VAGUE_PRIOR_STD = 1e6  # in the same unit, for a weight with no prior information
RELATIVE_JITTER = 1e-12  # keeps the normal equations positive definite under rounding
Z95 = 1.96
# A short record cannot reveal multi-year noise, so standard errors are multiplied by 1 + this / record_years.
# Without that, the 95% intervals covered the true rate only nine times in ten on simulated records of three years.
ERROR_INFLATION_YEARS = 0.9


class Estimate(NamedTuple):
    """An estimated value with its standard error."""

    value: float
    error: float  # the standard deviation

    @property
    def lower(self) -> float:
        """The lower bound of the 95% interval."""
        return self.value - Z95 * self.error

    @property
    def upper(self) -> float:
        """The upper bound of the 95% interval."""
        return self.value + Z95 * self.error

    @property
    def is_significant(self) -> bool:
        """Whether the 95% interval excludes zero."""
        return self.lower > 0 or self.upper < 0


@dataclass(frozen=True)
class Posterior:
    """The posterior of the weights: first those of the caller's terms, then those of `build_curve_terms`."""

    mean: Values
    covariance: Values
    evidence: float  # the log marginal likelihood, up to a constant
    step_scores: Values  # [reading]: the z-score that a step term just before it would have

    def estimate_linear_combination(self, coefficients: Values) -> Estimate:
        """Estimate the dot product of `coefficients` and the weights."""
        return Estimate(
            float(coefficients @ self.mean),
            max(float(coefficients @ self.covariance @ coefficients), 0) ** 0.5,
        )


def build_curve_terms(years: Values, record_years: float) -> Values:
    """Return the curve's basis, with shape [time, term], at `years` into a record of `record_years`.

    With standard normal weights, the cosine terms are the series expansion of the integrated random walk.
    """
    fraction, settling = years / record_years, np.exp(-years[:, None] / SETTLING_TIME_CONSTANTS)
    count: int = min(round(2 * record_years / MIN_PERIOD_YEARS), MAX_COSINE_TERMS)
    frequencies = np.pi * (np.arange(count) + 0.5)
    bends = np.sqrt(2) * np.cos(fraction[:, None] * frequencies) / frequencies**2
    # The cosines alone cannot bend at the end, where it matters most.
    end_term = 0.1 * np.exp(5 * (fraction - 1))
    return np.column_stack([np.ones(len(fraction)), fraction - 0.5, settling, bends, end_term])


class Regression:
    """The regression for readings taken at `years` into a record that is `record_years` long."""

    def __init__(self, years: Values, record_years: float) -> None:
        self._curve, self._error_inflation = (
            build_curve_terms(years, record_years),
            1 + ERROR_INFLATION_YEARS / record_years,
        )
        lags = np.abs(years[:, None] - years)
        fast, slow, white = (
            np.exp(-lags / FAST_DECAY_YEARS),
            np.exp(-lags / SLOW_DECAY_YEARS),
            np.eye(len(years)),
        )
        smooth = (1 + lags / MATERN_SCALE_YEARS) * np.exp(-lags / MATERN_SCALE_YEARS)
        mixtures = np.array([(*mixture, 1 - sum(mixture)) for mixture in NOISE_MIXTURES])
        covariances = np.tensordot(mixtures, np.array([fast, slow, smooth, white]), 1)
        # The transpose of a symmetric matrix is itself in LAPACK's order, and so is not copied.
        self._cholesky_factors = [dpotrf(matrix.T, lower=True, overwrite_a=True)[0] for matrix in covariances]

    def fit_posterior(self, terms: Values, priors: Values, values: Values) -> Posterior:
        """Return the posterior for `values`, averaged over the grid of noise mixtures and curve priors.

        `terms` has shape [reading, term]. `priors` holds the prior standard deviations of its weights, in standard
        deviations of the noise.
        """
        table = np.column_stack([terms, self._curve, values])
        whitened = np.array([_whiten_columns(factor, table) for factor in self._cholesky_factors])
        # Shapes from here on are [noise mixture, curve prior, ...]. The weights are in units of their priors.
        bend_count = self._curve.shape[1] - 2 - len(SETTLING_TIME_CONSTANTS)
        scales = np.array(
            [
                [
                    *priors,
                    VAGUE_PRIOR_STD,
                    VAGUE_PRIOR_STD,
                    *[settling] * len(SETTLING_TIME_CONSTANTS),
                    *[bending] * bend_count,
                ]
                for settling, bending in CURVE_PRIORS
            ]
        )
        products = (whitened.mT @ whitened)[:, None]
        # One Cholesky factor of the bordered normal equations gives the determinant and the residual squares.
        bordered_scales = np.pad(scales, ((0, 0), (0, 1)), constant_values=1)
        bordered = products * (bordered_scales[:, None] * bordered_scales[:, :, None])
        diagonal = np.einsum("...ii->...i", bordered)
        diagonal *= 1 + RELATIVE_JITTER
        diagonal += np.append(np.ones(scales.shape[1]), 1e-300)
        pivots = np.einsum("...ii->...i", np.linalg.cholesky(bordered))
        residual_squares = pivots[..., -1] ** 2
        degrees_of_freedom = len(values) - 2
        log_determinants = np.array([np.log(np.diag(factor)).sum() for factor in self._cholesky_factors])[
            :, None
        ]
        evidence = (
            -log_determinants
            - np.log(pivots[..., :-1]).sum(axis=-1)
            - degrees_of_freedom / 2 * np.log(residual_squares)
        )

        likelihoods = np.exp(evidence - evidence.max())
        is_likely = likelihoods > 0.01  # the others have negligible weight
        probabilities = likelihoods[is_likely] / likelihoods[is_likely].sum()
        scale, likely = scales[np.nonzero(is_likely)[1]], bordered[is_likely]
        covariances = np.linalg.inv(likely[:, :-1, :-1])
        means = np.matvec(covariances, likely[:, :-1, -1]) * scale
        covariances *= scale[:, None] * scale[:, :, None]
        mean = probabilities @ means
        covariance = np.tensordot(
            probabilities * residual_squares[is_likely] / (degrees_of_freedom - 2), covariances, 1
        )
        covariance += ((means - mean).T * probabilities) @ (means - mean)

        best_index, noise_index = int(np.argmax(probabilities)), int(np.argmax(evidence.max(axis=1)))
        step_scores = _compute_step_scores(
            self._cholesky_factors[noise_index],
            whitened[noise_index],
            means[best_index],
            covariances[best_index],
        )
        step_scores /= np.sqrt(residual_squares[is_likely][best_index] / degrees_of_freedom)
        return Posterior(
            mean,
            covariance * self._error_inflation**2,
            float(evidence.max() + np.log(likelihoods.sum())),
            step_scores,
        )


def _whiten_columns(factor: Values, table: Values) -> Values:
    return np.asarray(dtrsm(1.0, factor, table, lower=True))


def _compute_step_scores(factor: Values, whitened: Values, mean: Values, covariance: Values) -> Values:
    """Return the score-test statistic for a step before each reading, assuming unit noise variance."""
    design, steps = whitened[:, :-1], _whiten_columns(factor, np.tri(len(factor)))
    explained = steps.T @ design
    variance = (steps**2).sum(axis=0) - (explained @ covariance * explained).sum(axis=1)
    return np.asarray((whitened[:, -1] - design @ mean) @ steps / np.sqrt(np.maximum(variance, 1e-6)))
