"""Quantiles by sorting. Training takes thousands of them, and numpy's own take three to ten times as long."""

import numpy as np

from edge_runtime.readings import Times, Values


def compute_quantiles(values: Values | Times, *shares: float) -> list[float]:
    """Return the quantile of the finite `values` at each of `shares`, as `numpy.quantile` interpolates it."""
    positions = np.multiply(shares, len(values) - 1)
    quantiles: list[float] = np.interp(positions, np.arange(len(values)), np.sort(values)).tolist()
    return quantiles
