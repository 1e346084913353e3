"""Chooses among near-identical series of one load, such as a daily level and the copy of it beside each round."""

from collections.abc import Mapping

import numpy as np

from edge_runtime.readings import Series
from edge_runtime.times import DAY

MIN_COMMON_READINGS = 5
MAX_DIFFERENCE = 0.02  # the median, as a share of the range; it allows for readings at different hours


def find_copies(name: str, series_by_name: Mapping[str, Series]) -> list[str]:
    """Return `name` and the series that are nearly identical to it, the one with readings on the most days first."""
    names = [
        other
        for other, series in series_by_name.items()
        if other == name or _are_alike(series_by_name[name], series)
    ]
    return sorted(
        names, key=lambda other: (-len(np.unique(series_by_name[other].times // DAY)), other != name)
    )


def _are_alike(first: Series, second: Series) -> bool:
    sparse, dense = sorted((first, second), key=len)
    sparse = sparse[np.isin(sparse.times // DAY, dense.times // DAY)]
    if len(sparse) < MIN_COMMON_READINGS:
        return False
    differences = np.abs(sparse.values - np.interp(sparse.times, dense.times, dense.values))
    return bool(np.median(differences) < MAX_DIFFERENCE * np.ptp(np.quantile(dense.values, [0.02, 0.98])))
