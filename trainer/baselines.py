"""Plain least-squares HST, as engineers use it. Every accuracy figure is a ratio to it."""

import numpy as np

from edge_runtime.model.lags import compute_harmonics
from edge_runtime.readings import Series, Times, Values
from edge_runtime.times import DAY


def compute_hst_factors(level: Series | None, times: Times, first: int, toe: float | None = None) -> Values:
    """Return the HST factors [time, 10]: H to H^4, two annual harmonics, theta and ln theta.

    `first` is the time of day 1. Each `level` reading is held until the next, and is clipped from below at `toe`.
    """
    head = np.zeros(len(times))
    if level:
        water = level.values if toe is None else np.maximum(level.values, toe)
        # Any origin and unit give the same fit.
        head = (water[np.maximum(level.find_latest_indices(times), 0)] - water[0]) / 10
    theta = (np.maximum(times - first, 0) / DAY + 1) / 100
    return np.column_stack(
        [np.vander(head, 5, increasing=True)[:, 1:], compute_harmonics(times), theta, np.log(theta)]
    )


def predict_hst(level: Series | None, readings: Series, times: Times, toe: float | None = None) -> Values:
    """Fit HST to `readings` by ordinary least squares, and return its predictions at `times`."""

    def build_design_matrix(sample_times: Times) -> Values:
        return np.column_stack(
            [
                np.ones(len(sample_times)),
                compute_hst_factors(level, sample_times, int(readings.times[0]), toe),
            ]
        )

    return np.asarray(
        build_design_matrix(times) @ np.linalg.lstsq(build_design_matrix(readings.times), readings.values)[0]
    )
