"""The charts of the evaluation report. Each function returns its image as a data URI."""

from datetime import tzinfo
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from edge_runtime.model.lags import Load
from edge_runtime.readings import Series, Values
from trainer.pkma.zones import Zoning
from trainer.reports.charts import AMBER, BAND, BLUE, GREY, INK, RED, WIDTH, add_legend, to_data_uri
from trainer.reports.layers import (
    add_readings,
    add_scores,
    break_at_gaps,
    choose_marker_size,
    compute_robust_range,
    downsample_series,
)
from trainer.reports.palette import PALETTE
from trainer.reports.svg import encode_panels, stack_panels

DOTTED = "2 4"  # an SVG dash array
PART_COLOURS = {
    "level": PALETTE["water"],
    "thermal": "#d9822b",
    "rain": "#8fb339",
    "other": "#a0522d",
    "network": PALETTE["fault"],
}
CLUSTER_COLOURS = (BLUE, "#d9822b", PALETTE["water"], PALETTE["fault"], "#8fb339")


def draw_backtest_chart(predictions: pd.DataFrame, timezone: tzinfo) -> str:
    """Draw one point's measured and expected values, and below them the errors of `expected` and of `forecast`."""
    titles = (
        "Measured against expected",
        "Residual: measured less expected",
        "Measured less forecast, in which a sudden step shows",
    )
    panels, marker_size = (
        stack_panels(titles, (220, 150, 110), timezone),
        choose_marker_size(len(predictions)),
    )
    for _, period in predictions.groupby("origin"):
        for panel, datum in zip(panels, (None, "expected", "forecast"), strict=True):
            add_scores(panel, period, marker_size, datum, has_legend=not datum)
            panel.add_vertical_line(int(period["origin"].iloc[0]), GREY, DOTTED)
            panel.x_range = predictions["origin"].min(), predictions["time"].max()
    return encode_panels(*panels)


def draw_parts_chart(
    parts: pd.DataFrame, corrected: pd.DataFrame, trained_until: int, timezone: tzinfo
) -> str:
    """Draw one point's reversible parts, and below them its irreversible part with the corrected readings."""
    panels = stack_panels(("Reversible parts of expected", "Irreversible part"), (180, 180), timezone)
    times, values = parts["time"].to_numpy(), corrected["corrected"].to_numpy()
    bounds, marker_size = compute_robust_range(values), choose_marker_size(len(values))
    add_readings(
        panels[1], corrected["time"].to_numpy(), values, bounds, GREY, marker_size, "corrected readings"
    )
    for name, colour in {**PART_COLOURS, "irreversible": BLUE}.items():
        if name == "irreversible" or (name in parts and parts[name].abs().max() > 0):
            line_times, line_values = break_at_gaps(times, parts[name].to_numpy())
            panels[name == "irreversible"].add_line(line_times, line_values, colour, label=name)
    for panel in panels:
        panel.add_vertical_line(trained_until, RED, DOTTED, "end of training")
        panel.x_range = times[0], times[-1]
    return encode_panels(*panels)


def draw_load_chart(load: Load, series: Series, trained_until: int, timezone: tzinfo) -> str:
    """Draw a load's `series` over its training range."""
    (panel,), series = stack_panels([""], [150], timezone), downsample_series(series)
    panel.add_band(series.times[[0, -1]], [load.low] * 2, [load.high] * 2, BAND, "trained range")
    times, values = break_at_gaps(series.times, series.values)
    panel.add_line(times, values, INK, 1)
    panel.add_vertical_line(trained_until, RED, DOTTED, "end of training")
    return encode_panels(panel)


def draw_teachers_chart(teachers: pd.DataFrame, distances: Values) -> str:
    """Draw the distance matrix and the validation errors of `teachers`, which must be sorted by cluster."""
    figure = Figure((WIDTH, 3.2), layout="constrained")
    matrix_axes, error_axes = figure.subplots(1, 2, width_ratios=(2, 3))
    order, relative_mse = (
        teachers["teacher"].to_numpy(),
        teachers["validation_mse"] / teachers["validation_mse"].min(),
    )
    figure.colorbar(matrix_axes.imshow(distances[np.ix_(order, order)], cmap="Blues_r"), shrink=0.85)
    matrix_axes.set(title="Distance between teachers", xticks=[], yticks=[])
    for index, (cluster, members) in enumerate(teachers.groupby("cluster")):
        colour, indices = CLUSTER_COLOURS[index % len(CLUSTER_COLOURS)], members.index.to_numpy()
        _draw_block_outline(matrix_axes, indices[0] - 0.5, indices[-1] + 0.5, RED)
        face_colours = [colour if weight else "white" for weight in members["weight"]]
        error_axes.scatter(
            indices,
            relative_mse[indices],
            s=22,
            facecolors=face_colours,
            edgecolors=colour,
            label=f"cluster {cluster}",
        )
    error_axes.set(title="Validation MSE over the best's", xticks=[])
    add_legend(error_axes)
    return to_data_uri(figure)


def draw_zones_chart(zoning: Zoning, zones: list[tuple[str, list[str]]]) -> str:
    """Draw the elbow plot and the correlation matrix. `zones` lists (name, points) in drawing and numbering order."""
    figure = Figure((WIDTH, 3.2), layout="constrained")
    elbow_axes, matrix_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    elbow_axes.plot(np.arange(len(zoning.elbow)) + 1, zoning.elbow, "o-", color=BLUE, markersize=4)
    elbow_axes.axvline(zoning.count, color=RED, linestyle=":", label=f"k = {zoning.count}")
    elbow_axes.set(title="Mean correlation with the zone's centre", xlabel="number of zones, k")
    elbow_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(elbow_axes)

    order = [zoning.names.index(name) for _, members in zones for name in members]
    figure.colorbar(
        matrix_axes.imshow(zoning.correlations[np.ix_(order, order)], cmap="RdBu", vmin=-1, vmax=1),
        shrink=0.85,
    )
    edges = np.cumsum([0, *(len(members) for _, members in zones)]) - 0.5
    for (zone_name, _), (low, high) in zip(zones, pairwise(edges), strict=True):
        if zone_name:
            _draw_block_outline(matrix_axes, low, high, AMBER)
    labels = [str(number) if zone_name else "none" for number, (zone_name, _) in enumerate(zones, 1)]
    tick_step, midpoints = len(labels) // 15 + 1, (edges[1:] + edges[:-1]) / 2
    matrix_axes.set(title="Correlation between points", xticks=[])
    matrix_axes.set_yticks(midpoints[::tick_step], labels[::tick_step])
    matrix_axes.grid(False)
    return to_data_uri(figure)


def draw_alpha_chart(ratios: pd.Series[float]) -> str:
    """Draw `ratios`, the MSE relative to HST's, against their index, alpha."""
    figure = Figure((WIDTH, 1.9), layout="constrained")
    axes = figure.subplots()
    axes.plot(ratios.index, ratios, "o-", color=BLUE)
    axes.set(
        title="MSE over HST's, by alpha", xlim=(0, 1), ylim=(0, 1.2 * np.nan_to_num(ratios.max(), nan=1))
    )
    return to_data_uri(figure)


def _draw_block_outline(axes: Axes, low: float, high: float, colour: str) -> None:
    axes.plot(
        [low, high, high, low, low], [low, low, high, high, low], color=colour, scalex=False, scaley=False
    )
