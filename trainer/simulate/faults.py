"""Injects faults into a point's readings, simulated or real."""

import numpy as np

from edge_runtime.readings import Series
from edge_runtime.times import YEAR


def inject_step(series: Series, since: int, size: float) -> Series:
    """Return a copy of `series` with `size` added from the time `since`."""
    return Series(series.times, series.values + size * (series.times >= since))


def inject_runaway(series: Series, since: int, failure_time: int, scale: float) -> Series:
    """Return a copy of `series` with a movement from the time `since` whose inverse velocity falls linearly to zero at
    `failure_time`, which must follow the last reading. It gains `scale` each time that the remaining time falls by e.
    """
    progress = np.maximum(series.times - since, 0) / (failure_time - since)
    return Series(series.times, series.values - scale * np.log1p(-progress))


def inject_drift(series: Series, since: int, per_year: float) -> Series:
    """Return a copy of `series` with a linear drift of `per_year` added from the time `since`."""
    return Series(series.times, series.values + per_year * np.maximum(series.times - since, 0) / YEAR)
