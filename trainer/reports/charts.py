"""Helpers for the charts that matplotlib draws: those made once in a report. `svg` draws those of each point.

Charts are images of bounded size; names and units appear as page text instead.
"""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainer.reports.palette import PALETTE

INK, BLUE, BAND, RED, GREY, AMBER = (
    PALETTE[name] for name in ("ink", "expected", "band", "alarm", "unrated", "watch-fill")
)
WIDTH = 9.0  # inches


@contextmanager
def use_chart_style() -> Iterator[None]:
    """Apply the report's matplotlib style.

    All drawing runs in this context, so that a user's own settings have no effect.
    """
    with matplotlib.style.context(["default", Path(__file__).with_name("charts.mplstyle")]):
        yield


def add_legend(axes: Axes) -> None:
    """Add a one-row legend above `axes`, with each label once."""
    handles, labels = axes.get_legend_handles_labels()
    if handles_by_label := dict(zip(labels, handles, strict=True)):
        axes.legend(
            handles_by_label.values(),
            handles_by_label,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=len(handles_by_label),
            borderaxespad=0,
        )


def to_data_uri(figure: Figure) -> str:
    """Encode `figure` as a lossless WebP data URI, for an `img` element."""
    encoder_options = {"lossless": True, "method": 1, "quality": 0}
    figure.savefig(buffer := io.BytesIO(), format="webp", pil_kwargs=encoder_options)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
