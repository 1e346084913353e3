"""Weights the teachers for each point by their errors in forward validation.

A fold's mean error shows how well a teacher's time term extrapolates, and is one noisy number. The errors about that
mean show how well it learnt the response to the loads, and are many. So each judges its own part of a teacher.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from edge_runtime.readings import Values
from edge_runtime.times import YEAR
from trainer.clmtkd.paths import Paths
from trainer.hst.path import TimeTerm
from trainer.hst.point_fit import WEIGHT_EXPONENT, compute_fold_weights

# The exponent for the error variance, on a record of `REFERENCE_DURATION`. It grows with the root of the duration, as
# the precision of a variance does.
RESPONSE_EXPONENT, REFERENCE_DURATION = 6.0, 4 * YEAR
# A point's own scores are noisy, so only a share of their difference from the site's counts. That share is halfway
# between its bounds where the differences have the variance `DISTINCT_VARIANCE`: larger ones are seldom chance.
MIN_POINT_SHARE, MAX_POINT_SHARE, DISTINCT_VARIANCE = 0.1, 0.6, 0.5
STEEPENING_LOG_PRIOR = 0.7  # the best of five values on the real records, whichever of them is left out


def compute_log_prior(paths: Paths, usual_rises: Values) -> Values:
    """Return the log of each teacher's prior weight [teacher, point]. `usual_rises` is from `build_usual_rises`.

    Thrust and seepage grow faster than the level. So a curved scale that steepens a point's response at high levels is
    more likely than one that flattens it, whichever way the point's sign runs.
    """
    directions = np.sign(np.einsum("kfp,pf->p", paths.weights.cpu().numpy(), usual_rises))
    return np.asarray(STEEPENING_LOG_PRIOR * np.sign(paths.curvatures.cpu().numpy())[:, None] * directions)


def compute_log_mse(products: Values, biases: Values | float = 0.0) -> Values:
    """Return the logarithm of the MSE [teacher, point], as a weighted mean over the folds.

    `products` and `biases` are from `compute_error_moments`. With `biases`, the result is that of the error variance.
    """
    squares = np.maximum(np.einsum("fpkk->fpk", products) - biases**2, 1e-12)
    return np.asarray(np.average(np.log(squares), axis=0, weights=compute_fold_weights(len(products))).T)


def compute_merit(
    log_errors: Values, log_prior: Values | float = 0.0, exponent: float = WEIGHT_EXPONENT
) -> Values:
    """Return weights [teacher, point] in proportion to the prior over the error to the power of `exponent`."""
    site_scores = log_errors.mean(axis=1, keepdims=True)
    variances = (log_errors - site_scores).var(axis=0)
    shares = MIN_POINT_SHARE + (MAX_POINT_SHARE - MIN_POINT_SHARE) * variances / (
        variances + DISTINCT_VARIANCE
    )
    score = site_scores + shares * (log_errors - site_scores)
    return np.asarray(softmax(log_prior - exponent * score, axis=0) + 1e-30)


def compute_teacher_weights(
    products: Values, biases: Values, time_terms: Sequence[TimeTerm], log_prior: Values, duration: int
) -> Values:
    """Return each teacher's weight [teacher, point] for a record of `duration` ms.

    The MSE sets the total weight of each of the teachers' `time_terms`, and the error variance divides that total.
    """
    has_same_term = np.equal.outer(time_terms, time_terms)
    by_mse = compute_merit(compute_log_mse(products), log_prior)
    exponent = RESPONSE_EXPONENT * (duration / REFERENCE_DURATION) ** 0.5
    by_variance = compute_merit(compute_log_mse(products, biases), log_prior, exponent)
    return np.asarray(by_variance / (has_same_term @ by_variance) * (has_same_term @ by_mse) + 1e-30)
