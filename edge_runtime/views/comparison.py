"""Several channels over one period, as measured or as departures from expected."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Values
from edge_runtime.store.downsampling import EXPECTED, INTERVALS, LOWER, MEASURED, TIME, UPPER
from edge_runtime.times import DAY
from edge_runtime.views.source import RowSource

# Reading a channel's extremes over ten hourly years takes 15,000 rows. More channels than this are sampled.
MAX_UNSAMPLED_CHANNELS = 8
MAX_SAMPLES = 40_000  # of all channels together
MIN_SAMPLE_INTERVALS = 20


class Line(NamedTuple):
    """One channel's valid readings. `departure` is in its unit, and `scaled` in half-widths of its band."""

    name: str
    time: Values
    measured: Values
    departure: Values
    scaled: Values


class Comparison(NamedTuple):
    """If `sample_interval` is not 0, a line has the last reading of each such interval, at the interval's end."""

    lines: list[Line]
    sample_interval: int


def build_comparison(source: RowSource, names: Sequence[str], first: int, last: int) -> Comparison:
    """Return a line for each channel in `names`. `first` and `last` must be clipped to the record."""
    if len(names) <= MAX_UNSAMPLED_CHANNELS or last <= first:
        return Comparison([build_line(name, source.read_rows(name, first, last)) for name in names], 0)
    count = min(INTERVALS, max(MIN_SAMPLE_INTERVALS, MAX_SAMPLES // len(names)))
    interval = (last - first) // count + 1
    if interval > DAY:  # whole days, so that a daily cycle does not show as a slow one
        interval += -interval % DAY
    bounds = [first - 1, *reversed(range(last, first - 1, -interval))]
    samples = np.stack([source.read_latest_rows(names, start + 1, end) for start, end in pairwise(bounds)], 1)
    samples[:, :, TIME] = bounds[1:]
    return Comparison(list(map(build_line, names, samples, strict=True)), interval)


def build_line(name: str, rows: Values) -> Line:
    """Return the line of the valid `rows` of channel `name`."""
    rows = rows[np.isfinite(rows[:, MEASURED])]
    measured, lower, upper = rows[:, MEASURED], rows[:, LOWER], rows[:, UPPER]
    scaled = (2 * measured - lower - upper) / np.where(upper > lower, upper - lower, np.nan)
    return Line(name, rows[:, TIME], measured, measured - rows[:, EXPECTED], scaled)
