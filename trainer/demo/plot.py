"""The demo's plot: the gateway's scores before and after the injected drift."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from trainer.reports.charts import BAND, BLUE, RED, use_chart_style
from trainer.reports.layers import STATUS_COLOURS


def save_plot(scores: pd.DataFrame, drift_start: int, path: Path) -> None:
    """Plot one point's `scores` and residuals, mark `drift_start` (epoch milliseconds), and save the image to
    `path`.
    """
    times = pd.to_datetime(scores["time"], unit="ms")
    with use_chart_style():
        figure = Figure((9, 4.6), layout="constrained")
        absolute_axes, residual_axes = figure.subplots(2, sharex=True)
        for axes, datum in ((absolute_axes, 0), (residual_axes, scores["expected"])):
            axes.fill_between(
                times, scores["lower"] - datum, scores["upper"] - datum, color=BAND, label="95% band"
            )
            axes.plot(times, scores["expected"] - datum, color=BLUE, label="expected")
            for status, colour in STATUS_COLOURS.items():
                if (has_status := scores["status"] == status).any():
                    axes.plot(
                        times[has_status],
                        (scores["measured"] - datum)[has_status],
                        ".",
                        color=colour,
                        label=status,
                    )
            axes.axvline(
                times[scores["time"] >= drift_start].iloc[0], color=RED, linestyle=":", label="drift begins"
            )
            axes.set_ylabel("mm")
        absolute_axes.set_title("The crest of a simulated dam")
        absolute_axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=7, borderaxespad=0)
        residual_axes.set_title("Measured less expected")
        figure.savefig(path, dpi=120)
