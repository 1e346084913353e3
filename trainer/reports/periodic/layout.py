"""The plan and the sections, with each point's status and departure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edge_runtime.readings import Values
from edge_runtime.site.file import Site
from edge_runtime.views.plan import build_projections
from trainer.reports import charts
from trainer.reports.palette import PALETTE
from trainer.reports.periodic.summaries import ATTENTION_GRADES, GRADE_COLOURS, PointFinding

MAX_LABELS = 80  # per view; the most urgent points get them
MAX_MARKER_DEPARTURE = 3.0  # in band half-widths: a marker grows no further beyond it
# Sizes are in typographic points.
LABEL_FONT_SIZE = 7
DIGIT_WIDTH = 0.66 * LABEL_FONT_SIZE  # at the most, among the report's fonts
MIN_MARKER_DISTANCE = 2.0  # points that are closer share a marker
_LABEL_GAPS = (0.5, 8, 16, 26)  # from the marker; a label beyond the first gets a leader line
_LABEL_DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])


def draw_layout_chart(site: Site, points: list[PointFinding]) -> str:
    """Return `build_layout_figure` as a data URI."""
    return charts.to_data_uri(build_layout_figure(site, points))


def build_layout_figure(site: Site, points: list[PointFinding]) -> Figure:
    """Draw the plan and sections of `points`, which must all have a position."""
    points_by_name = {point.name: point for point in points}
    projections = build_projections(site, points_by_name)
    has_sections = len(projections) > 1
    figure = Figure((charts.WIDTH, 7.4 if has_sections else 4.0))
    figure.subplots_adjust(
        left=0.08, right=0.99, bottom=0.07 if has_sections else 0.13, top=0.94, hspace=0.3, wspace=0.16
    )
    grid = figure.add_gridspec(1 + has_sections, 2, width_ratios=(3, 2))
    cells = [grid[0, :], grid[1, 0], grid[1, 1]] if has_sections else [grid[0, :]]
    for projection, cell in zip(projections, cells, strict=False):
        axes = figure.add_subplot(cell)
        axes.set(title=projection.title, xlabel=projection.x_label, ylabel=projection.y_label)
        axes.ticklabel_format(useOffset=False, style="plain")
        if projection.north:
            axes.set(aspect="equal", adjustable="datalim")
            tip, arrow = (
                [26 * part for part in projection.north],
                {"arrowstyle": "<-", "color": PALETTE["ink"]},
            )
            axes.annotate(
                "N",
                (0.955, 0.86),
                (tip[0], tip[1]),
                "axes fraction",
                "offset points",
                arrow,
                ha="center",
                va="center",
            )
        _draw_view(
            axes,
            [points_by_name[name] for name in projection.names],
            np.column_stack([projection.x, projection.y]),
        )
    return figure


def _draw_view(axes: Axes, points: list[PointFinding], positions: Values) -> None:
    """Draw and label `points` at `positions`. Of those that coincide, only the most urgent is drawn, with a plus."""
    axes.update_datalim(positions)
    axes.margins(0.1, 0.15)
    axes.autoscale_view()
    axes.apply_aspect()
    axes.set_autoscale_on(False)
    scale = 72 / axes.figure.dpi
    centres = axes.transData.transform(positions) * scale
    counts: dict[int, int] = {}  # of the points that each drawn point stands for, the most urgent first
    for index in sorted(range(len(points)), key=lambda index: points[index].rank):
        drawn = list(counts)
        coincident = np.flatnonzero(np.hypot(*(centres[drawn] - centres[index]).T) < MIN_MARKER_DISTANCE)
        leader = drawn[coincident[0]] if len(coincident) else index
        counts[leader] = counts.get(leader, 0) + 1
    half_widths = {}
    for index in reversed(counts):
        point = points[index]
        size = min(abs(point.departure) / point.band, MAX_MARKER_DEPARTURE) if point.band > 0 else 0
        marker = "o" if size <= 1 else "^" if point.departure > 0 else "v"
        half_widths[index] = 3 if size <= 1 else 2.5 + 1.5 * size
        colour = GRADE_COLOURS["alarm" if point.was_in_alarm else point.grade]
        axes.plot(
            *positions[index], marker, color=colour, markersize=2 * half_widths[index], mec="white", mew=0.6
        )

    boxes = np.array([(*centres[index], half_widths[index], half_widths[index]) for index in counts])
    for index in list(counts)[:MAX_LABELS]:
        label = f"{points[index].number}{'+' * (counts[index] > 1)}"
        half_size = np.array([DIGIT_WIDTH * (len(label) + 0.6), LABEL_FONT_SIZE + 1]) / 2
        gaps = _LABEL_GAPS if points[index].grade in ATTENTION_GRADES else _LABEL_GAPS[:2]
        offsets = np.vstack([_LABEL_DIRECTIONS * (half_size + half_widths[index] + gap) for gap in gaps])
        choice = _find_free_position(
            centres[index] + offsets, half_size, boxes, axes.bbox.get_points() * scale
        )
        if choice is None:
            continue
        boxes = np.vstack([boxes, (*(centres[index] + offsets[choice]), *half_size)])
        line = {"arrowstyle": "-", "color": PALETTE["unrated"], "linewidth": 0.4, "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            label,
            tuple(positions[index]),
            tuple(offsets[choice]),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=LABEL_FONT_SIZE,
            arrowprops=line if choice >= len(_LABEL_DIRECTIONS) else None,
            bbox={"pad": 0, "alpha": 0},
        )


def _find_free_position(candidates: Values, half_size: Values, boxes: Values, bounds: Values) -> int | None:
    """Return the index of the first of `candidates` at which a label is within `bounds` and overlaps no box.

    A row of `boxes` is a centre and half a size. `bounds` is the lower left and the upper right corner.
    """
    overlaps = (np.abs(candidates[:, None] - boxes[:, :2]) < half_size + boxes[:, 2:]).all(axis=2).any(axis=1)
    is_inside = ((candidates - half_size >= bounds[0]) & (candidates + half_size <= bounds[1])).all(axis=1)
    return next(iter(np.flatnonzero(is_inside & ~overlaps).tolist()), None)
