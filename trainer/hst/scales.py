"""The scale on which a point is linear in its factors.

A flow varies more when it is high, and a well varies less as it nears the surface. A curved scale is a parabola
that meets the linear scale at the point's lowest and highest reading, and continues along its tangents beyond them.
"""

import numpy as np
from torch import Tensor

from edge_runtime.readings import Values

CURVED = 2 / 3  # the response is then five times as strong at one end of the readings as at the other
CURVATURES = (0.0, CURVED, -CURVED)
_MIN_RANGE = 1e-3  # in standard deviations, so that a constant point has a scale too
_GRID_SIZE = 1025  # samples of the parabola for inverting it by interpolation


def compute_scale_bounds(target: Values) -> Values:
    """Return the minimum and the maximum of `target`, at least `_MIN_RANGE` apart."""
    return np.array([target.min(), max(target.max(), target.min() + _MIN_RANGE)])


def from_curved_scale[Array: (Values, Tensor)](values: Array, curvature: Array, ends: Array) -> Array:
    """Convert `values` on a scale with `curvature` and the bounds `ends` to readings.

    Training and the exported graph both use this.
    """
    low, high = ends[0], ends[1]
    inside = values.clip(low, high)
    bend = (inside - low) * (inside - high) + (2 * inside - (low + high)) * (values - inside)
    readings: Array = values + curvature / (high - low) * bend
    return readings


def to_curved_scale(target: Values, curvature: float) -> Values:
    """Invert `from_curved_scale` for `target`, whose minimum and maximum are the scale's bounds."""
    ends = compute_scale_bounds(target)
    grid = np.linspace(ends[0], ends[1], _GRID_SIZE)
    return np.asarray(np.interp(target, from_curved_scale(grid, np.array(curvature), ends), grid))
