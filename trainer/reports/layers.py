"""Adds readings and scores to a chart's panel, in the same way in every report."""

import numpy as np
import pandas as pd

from edge_runtime.readings import Indices, Series, Times, Values
from edge_runtime.store import downsampling
from trainer.reports.palette import PALETTE
from trainer.reports.svg import Panel

MAX_MARKERS = 1200  # more would overlap
OUTLIER_MARKER_SIZE = 8
STATUS_COLOURS = {
    "normal": PALETTE["ink"],
    "unrated": PALETTE["unrated"],
    "fault": PALETTE["fault"],
    "watch": PALETTE["watch-fill"],
    "alarm": PALETTE["alarm"],
}


def add_scores(
    panel: Panel, scores: pd.DataFrame, marker_size: float, datum: str | None = None, has_legend: bool = False
) -> None:
    """Add one point's readings, coloured by status, over expected and its band.

    The column `datum`, if given, is subtracted. Many scores are reduced as on the page, which keeps the extremes and
    the worst status of each time interval.
    """
    times, statuses = scores["time"].to_numpy(), scores["status"].to_numpy()
    numbers = np.array(
        [scores[column].to_numpy() for column in ("measured", "expected", "lower", "upper")], float
    )
    numbers -= scores[datum].to_numpy() if datum else 0
    if len(times) > MAX_MARKERS:
        rows = _select_extreme_rows(
            times, *numbers, pd.Index(downsampling.STATUSES).get_indexer(pd.Index(statuses))
        )
        times, statuses, numbers = times[rows], statuses[rows], numbers[:, rows]
    if datum != "forecast":  # the band is that of expected
        line_times, expected, lower, upper = break_at_gaps(times, *numbers[1:])
        panel.add_band(line_times, lower, upper, PALETTE["band"], "95% band" * has_legend)
        panel.add_line(line_times, expected, PALETTE["expected"], label="expected" * has_legend)
    for status, colour in STATUS_COLOURS.items():
        if (has_status := statuses == status).any():
            panel.add_dots(
                times[has_status], numbers[0, has_status], colour, marker_size, status * has_legend
            )


def add_readings(
    panel: Panel,
    x: Times | Values,
    y: Values,
    bounds: tuple[float, float],
    colour: str,
    size: float,
    label: str = "",
) -> None:
    """Add `y` against `x` as dots of `size`. Values outside `bounds` are drawn at the edge, as squares."""
    clipped = y.clip(*bounds)
    is_outlier = clipped != y
    panel.add_dots(x[~is_outlier], y[~is_outlier], colour, size, label)
    if is_outlier.any():
        panel.add_squares(
            x[is_outlier], clipped[is_outlier], colour, OUTLIER_MARKER_SIZE, label and "off the scale"
        )


def compute_robust_range(values: Values) -> tuple[float, float]:
    """Return axis bounds that include all `values` except gross outliers, which would flatten the others."""
    low, high = np.quantile(values, [0.02, 0.98]).tolist()
    return (2 * low - high, 2 * high - low) if high > low else (-np.inf, np.inf)


def choose_marker_size(count: int) -> float:
    """Return the marker size, in pixels, for a chart with `count` readings."""
    return 6.5 if count < 100 else 5 if count < 600 else 3.5


def break_at_gaps(times: np.ndarray, *columns: Values) -> Values:
    """Return `times` and `columns` as rows, with NaN inserted in each long gap so that a line breaks there."""
    table, gaps = np.array([times, *columns], float), np.diff(times)
    if not len(gaps):
        return table
    gap_ends = np.flatnonzero(gaps > max(8 * np.median(gaps), 0.02 * np.ptp(times))) + 1
    return np.insert(table, gap_ends, np.nan, axis=1)


def downsample_series(series: Series) -> Series:
    """Reduce a long `series` to the minimum and maximum of each time interval, so that no peak is lost."""
    if len(series) <= MAX_MARKERS:
        return series
    return series[_select_extreme_rows(series.times, series.values, *np.zeros((4, len(series))))]


def _select_extreme_rows(times: Times, *columns: Values | Indices) -> Indices:
    """Return the rows that the page would plot. `columns` are those of `downsampling` from `MEASURED` on."""
    step = int(times[-1] - times[0]) // downsampling.INTERVALS + 1
    selected = downsampling.select_extremes(np.column_stack([np.zeros(len(times)), times, *columns]), step)
    return times.searchsorted(selected[:, downsampling.TIME].astype(np.int64))
