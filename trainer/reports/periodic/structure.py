"""The periodic report's charts of several channels: each profile, each failure mode and each group of neighbours."""

from collections import defaultdict
from itertools import batched
from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Values
from edge_runtime.site.profiles import Accumulation
from edge_runtime.times import YEAR
from edge_runtime.views.comparison import MAX_UNSAMPLED_CHANNELS, Line, build_comparison
from edge_runtime.views.profile import MAX_ROUND_DURATION, ProfileView, build_profile_view
from edge_runtime.views.source import RowSource
from trainer.reports import layers
from trainer.reports.formatting import format_date, format_reading
from trainer.reports.palette import PALETTE
from trainer.reports.periodic.charts import mark_period
from trainer.reports.periodic.findings import Findings
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.svg import Panel, encode_panels, split_panel, stack_panels

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow, and then two more.
SERIES_COLOURS = ("#17212b", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#6a3fb0", "#8b96a3")
MAX_GROUP_CHARTS = 10  # of neighbours; the most urgent groups get them
MAX_MARKED_CHANNELS = 60  # a longer profile is drawn without dots
_ACCUMULATIONS: tuple[Accumulation, ...] = ("cumulative", "incremental")

type KeyEntry = tuple[str, str, str]  # the shape, the colour and the label, as the macro `key` takes them


class Chart(NamedTuple):
    """A chart with its heading, its key and a sentence below it. `image` is a data URI."""

    title: str
    image: str
    key: list[KeyEntry]
    note: str = ""


def draw_comparison_charts(findings: Findings, source: RowSource) -> list[Chart]:
    """Draw the channels of each failure mode together, and those of each group that needs attention."""
    record = findings.record
    selections = [(name, list(mode.channels)) for name, mode in record.site.failure_modes.items()]
    groups = [group for group in findings.groups if len(group.points) > 1 and group.needs_attention]
    selections += [
        (
            f"{group.leader.name} and its neighbours",
            [point.name for point in group.points][:MAX_UNSAMPLED_CHANNELS],
        )
        for group in groups[:MAX_GROUP_CHARTS]
    ]
    charts = []
    for title, names in selections:
        for part in batched(names, len(SERIES_COLOURS), strict=False):
            lines = build_comparison(source, part, record.period.chart_start, record.period.last).lines
            if lines := [line for line in lines if len(line.time)]:
                key = [
                    ("line", colour, line.name) for line, colour in zip(lines, SERIES_COLOURS, strict=False)
                ]
                charts.append(Chart(title, _draw_lines(lines, record), key))
    return charts


def _draw_lines(lines: list[Line], record: ReportRecord) -> str:
    """Draw the departures of `lines` in one panel, and those that have none as measured, in a panel for each unit."""
    layers_by_title = defaultdict(list)
    scaled_title = "Departure from expected, in half-widths of each point's band"
    for line, colour in zip(lines, SERIES_COLOURS, strict=False):
        if np.isfinite(line.scaled).any():
            layers_by_title[scaled_title].append((line.time, line.scaled, colour))
        else:
            unit = record.site.channels[line.name].unit
            layers_by_title[f"As measured{f', in {unit}' * bool(unit)}"].append(
                (line.time, line.measured, colour)
            )
    panels = stack_panels(list(layers_by_title), [200] * len(layers_by_title), record.site.timezone)
    since = int(min(line.time[0] for line in lines))
    for panel in panels:
        if panel.title == scaled_title:
            panel.add_band((since, record.period.last), (-1, -1), (1, 1), PALETTE["band"])
        for times, values, colour in layers_by_title[panel.title]:
            x, y = layers.break_at_gaps(times, values)
            panel.add_line(x, y, colour)
            if len(times) <= MAX_MARKED_CHANNELS:
                panel.add_dots(times, values, colour, 5)
        mark_period(panel, record, since)
    return encode_panels(*panels)


def draw_profile_charts(record: ReportRecord, source: RowSource) -> list[Chart]:
    """Draw each profile at the period's end, at its start, and one and three years before its end."""
    site, (first, last) = record.site, record.period
    earlier_times = (last - years * YEAR for years in (1, 3))
    times = (last, first - 1, *(time for time in earlier_times if abs(time - first) > MAX_ROUND_DURATION))
    charts = []
    for name, profile in site.profiles.items():
        if profile.base is not None and profile.base > last:
            continue
        views = [
            build_profile_view(site, source, name, times, accumulation=accumulation)
            for accumulation in _ACCUMULATIONS[: 2 if profile.readings else 1]
        ]
        if not (view := views[0]).surveys:
            continue
        (panel,) = stack_panels(
            [_format_title(view)], [300 if view.axis == "station" else 440], site.timezone
        )
        panels = [panel, *(split_panel(panel, 0.5, _format_title(other)) for other in views[1:])]
        for panel, panel_view in zip(panels, views, strict=True):
            _add_profile(panel, panel_view)
        key = [
            (
                "line",
                colour,
                format_date(survey.time, site.timezone)
                + f", level {survey.level:.2f}" * bool(np.isfinite(survey.level)),
            )
            for survey, colour in zip(view.surveys, SERIES_COLOURS, strict=False)
        ]
        if np.isfinite(view.surveys[0].expected).any():
            key += [
                ("line dashed", PALETTE["expected"], "expected for the newest"),
                ("area", PALETTE["band"], "95% band"),
            ]
        charts.append(Chart(name, encode_panels(*panels), key, _describe_profile(view, record)))
    return charts


def _format_title(view: ProfileView) -> str:
    return f"{view.value_label}{f' ({view.unit})' * bool(view.unit)} by {view.axis} (m)"


def _add_profile(panel: Panel, view: ProfileView) -> None:
    def to_columns(values: Values) -> Values:
        """Return the x and y of the finite `values`, so that a line passes over a failed instrument."""
        columns = np.array([view.coordinates, values])[:, np.isfinite(values)]
        return columns if view.axis == "station" else columns[::-1]

    newest, panel.timezone = view.surveys[0], None
    for (x, y), fill, stroke in (
        (newest.reservoir.T, f"{PALETTE['water']}40", "none"),
        (np.reshape(view.outline, (-1, 2)).T, PALETTE["line"], PALETTE["faint"]),
        (np.hstack([to_columns(newest.lower), to_columns(newest.upper)[:, ::-1]]), PALETTE["band"], "none"),
    ):
        panel.add_polygon(x, y, fill, stroke)
    x, y = to_columns(newest.expected)
    panel.add_line(x, y, PALETTE["expected"], dashes="9 5")
    for survey, colour in reversed(list(zip(view.surveys, SERIES_COLOURS, strict=False))):
        x, y = to_columns(survey.measured)
        panel.add_line(x, y, colour)
        if len(x) <= MAX_MARKED_CHANNELS:
            panel.add_dots(x, y, colour, 7)
        if len(survey.reservoir):
            panel.add_line(survey.reservoir[[0, -1], 0], [survey.level] * 2, colour)
    for status in ("watch", "alarm"):
        x, y = to_columns(np.where(np.array(newest.status) == status, newest.measured, np.nan))
        panel.add_squares(x, y, layers.STATUS_COLOURS[status], 11, status * (not view.accumulation))
    if view.axis == "depth":
        panel.y_range = panel.get_y_range()[::-1]


def _describe_profile(view: ProfileView, record: ReportRecord) -> str:
    newest, timezone = view.surveys[0], record.site.timezone
    index, sentences = newest.notable_index, []
    if view.base_time is not None:
        sentences.append(f"Changes since the survey of {format_date(view.base_time, timezone)}.")
    if np.isfinite(value := newest.measured[index]):
        is_outside = value > newest.upper[index] or value < newest.lower[index]
        half_width = float(newest.upper[index] - newest.expected[index])
        scale = half_width if half_width > 0 else abs(value) / 100 or 1
        amount, expected_amount = (
            format_reading(x, scale, view.unit) for x in (value, newest.expected[index])
        )
        direction = f", towards {newest.direction[index]:.0f}°" * bool(np.isfinite(newest.direction[index]))
        expected = f", against an expected {expected_amount}" * bool(is_outside)
        sentences.append(
            f"{'Furthest outside its band' if is_outside else 'Largest'} on {format_date(newest.time, timezone)}: "
            f"{view.channels[index]} at {view.axis} {view.coordinates[index]:g} m, {amount}{direction}{expected}."
        )
    if missing_count := sum(status in ("", "fault") for status in newest.status):
        sentences.append(f"{missing_count} of its {len(view.channels)} channels had no valid reading.")
    return " ".join(sentences)
