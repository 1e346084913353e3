"""How unusual the loads' movement is, so that the ordinary response to a flood or a storm is no emergency."""

import math

import numpy as np

from edge_runtime.readings import Series
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.site.file import Site
from edge_runtime.times import YEAR

_WATER_ROLES = ("level", "rain", "load")


def measure_load_excess(site: Site, loads: LoadHistory, first_time: float, times: list[float]) -> float:
    """Return the largest ratio of a load's fastest change during `times` to its fastest from `first_time` until then.

    `times` are the samples of three windows, and a change is measured over one window. The result is at least 1, and
    infinite for a load that had not changed before.
    """
    start, end, excess = int(times[0]), int(times[-1]), 1.0
    width = (end - start) // 3
    for name in site.loads:
        if (channel := site.channels[name]).role not in _WATER_ROLES:
            continue
        # A monitor keeps only a little over a year of loads.
        series = loads.get_measurements(name).slice_period(int(max(first_time - width, end - YEAR)), end)
        if channel.role == "rain":
            series = Series(series.times, series.values.cumsum())
        earlier_indices = series.find_latest_indices(series.times - width)
        changes = np.abs(series.values - series.values[earlier_indices])[earlier_indices >= 0]
        is_recent = series.times[earlier_indices >= 0] > start
        if is_recent.any() and not is_recent.all() and (recent := float(changes[is_recent].max())):
            earlier = float(changes[~is_recent].max())
            excess = max(excess, recent / earlier if earlier else math.inf)
    return excess
