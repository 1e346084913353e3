"""The constraints that physics puts on a point's response to water, as linear inequalities on a path's weights."""

from collections.abc import Sequence

import numpy as np

from edge_runtime.model.factors import Factors
from edge_runtime.model.lags import SPANS
from edge_runtime.readings import Values

HEADS = np.linspace(0, 1.1, 12)  # the response is constrained at these; it is linear beyond the last two
# A level that is seldom reached says little about the steady response, so the extremes are left out.
USUAL_HEAD_QUANTILES = np.linspace(0.1, 0.9, 9)
IMPULSE_SPANS = np.arange(0, SPANS, 2)  # the response is smooth in the lag, so every second span suffices
IMPULSE_HEAD, IMPULSE_SIZE = 0.65, 0.01  # a usual level, and a change that crosses none of its knots


def build_steady_window(factors: Factors, heads: Values) -> Values:
    """Return the window [head, span, load] after a year at each of `heads`, with the other loads as usual."""
    window = np.zeros((len(heads), SPANS, len(factors.loads)))
    if level := factors.level:
        window[:, :, 0] = ((level.low + heads * (level.high - level.low) - level.usual[0]) / level.scale)[
            :, None
        ]
    return window


def build_steady_factors(factors: Factors, heads: Values) -> Values:
    """Return the level's factors [head, factor] after a year at each of `heads`. The others are zero."""
    return _build_part_matrix(factors, build_steady_window(factors, heads), "level")


def build_impulse_responses(factors: Factors) -> dict[int, Values]:
    """Return, by the index of each level and rain load, the change of the factors [span, factor] for a unit rise of
    that load in one of `IMPULSE_SPANS`.
    """
    responses, count = {}, len(IMPULSE_SPANS)
    for index, load in enumerate(factors.loads):
        if load.kind in ("level", "rain"):
            window = build_steady_window(factors, np.full(count + 1, IMPULSE_HEAD))
            window[np.arange(count), IMPULSE_SPANS, index] += IMPULSE_SIZE
            matrix = _build_part_matrix(factors, window, load.kind)
            responses[index] = (matrix[:-1] - matrix[-1]) / IMPULSE_SIZE
    return responses


def _build_part_matrix(factors: Factors, window: Values, part: str) -> Values:
    """Return the factors [row, factor] of `window`, with zero for those outside the groups of `part`."""
    groups = factors.build_groups(np.full(len(window), factors.last), window)
    return np.hstack([group * name.startswith(part) for name, group in groups.items()])


def build_usual_rises(factors: Factors, heads: Sequence[Values]) -> Values:
    """Return [point, factor]: the steady factors' linear trend over the usual quantiles of each point's `heads`.

    Its product with a path's weights gives the direction of that path's response. It is zero without a level.
    """
    quantiles = np.array([np.quantile(point_heads, USUAL_HEAD_QUANTILES) for point_heads in heads])
    steady = build_steady_factors(factors, quantiles.ravel()).reshape(*quantiles.shape, -1)
    return np.asarray((USUAL_HEAD_QUANTILES - 0.5) @ steady)
