"""The periodic report's charts of loads and points. Each function returns its image as a data URI."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from edge_runtime.readings import MAX_PLAUSIBLE_MAGNITUDE, Series, Values, thin_series
from edge_runtime.times import DAY, NEVER, YEAR
from edge_runtime.views.response import build_response
from edge_runtime.views.source import RowSource
from trainer.reports import layers
from trainer.reports.palette import PALETTE
from trainer.reports.periodic.findings import Findings
from trainer.reports.periodic.period import Period
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.periodic.summaries import ChannelSummary, PointFinding
from trainer.reports.svg import Panel, encode_panels, split_panel, stack_panels

SEASON_HALF_WINDOW_DAYS = 15  # around a date, for the seasonal range of earlier years
MAX_MARKED_LOAD_READINGS = 60  # a line with fewer readings also shows each as a dot
EARLIER_MARKER_SIZE = 4
_LIMIT_COLOURS = {"low": "alarm", "watch_low": "watch-fill", "watch_high": "watch-fill", "high": "alarm"}


def draw_load_chart(load: ChannelSummary, record: ReportRecord) -> str:
    """Draw the full record of `load`, and the period against the seasonal range of earlier years."""
    period, valid = record.period, load.valid
    (record_panel,) = stack_panels(["The whole record"], [160], record.site.timezone)
    period_panel = split_panel(record_panel, 0.5, "The period, and that season in earlier years")
    if len(earlier := valid.slice_period(last=period.first - (SEASON_HALF_WINDOW_DAYS + 1) * DAY)):
        dates = np.linspace(*period, 120)
        period_panel.add_band(dates, *_compute_seasonal_range(earlier, dates), PALETTE["band"])
    for panel, series, width in ((record_panel, valid, 1), (period_panel, valid.slice_period(*period), 1.8)):
        series = layers.downsample_series(series)
        times, values = layers.break_at_gaps(series.times, series.values)
        panel.add_line(times, values, PALETTE["ink"], width)
        if len(series) < MAX_MARKED_LOAD_READINGS:
            panel.add_dots(times, values, PALETTE["ink"], layers.choose_marker_size(len(series)))
    period_panel.y_range = record_panel.get_y_range()
    mark_period(record_panel, record, int(valid.times[0]))
    mark_period(period_panel, record, period.first)
    return encode_panels(record_panel, period_panel)


def draw_point_chart(point: PointFinding, findings: Findings, source: RowSource) -> str:
    """Draw the recent scores of `point`, its readings against the level, and its readings corrected for the loads."""
    record = findings.record
    titles = "Measured and expected", "Against the level"
    recent_panel, level_panel = stack_panels(titles, (190, 190), record.site.timezone)
    title = "Corrected for the loads, with the trend" if point.analysis else "All readings, as measured"
    corrected_panel = split_panel(level_panel, 0.4, title)
    level_panel.timezone = None
    _add_recent_scores(recent_panel, point, record)
    _add_response(level_panel, point, record, source)
    _add_corrected_readings(
        corrected_panel, point, findings.trends.measured.get(point.name, point.valid), record
    )
    for rebaseline in point.channel.rebaseline:
        for panel in (recent_panel, corrected_panel):
            panel.add_vertical_line(rebaseline.since, PALETTE["normal"], "9 5")
    return encode_panels(recent_panel, level_panel, corrected_panel)


def mark_period(panel: Panel, record: ReportRecord, since: int) -> None:
    """Make `panel` span from `since` to the period's end, and mark the period and the event."""
    first, last = record.period
    if since < first:
        panel.shade_span(first, last, PALETTE["period"])
    if record.event is not None:
        panel.add_vertical_line(record.event, PALETTE["water"])
    panel.x_range = min(since, first, last - DAY), last


def _add_recent_scores(panel: Panel, point: PointFinding, record: ReportRecord) -> None:
    since, times = record.period.chart_start, point.scores["time"].to_numpy()
    scores = point.scores[int(times.searchsorted(since)) :]
    measured = scores["measured"].to_numpy()
    is_valid = (scores["status"].to_numpy() != "fault") & (np.abs(measured) < MAX_PLAUSIBLE_MAGNITUDE)
    if not is_valid.all():
        # An error code is drawn at the edge, so that it does not flatten the valid readings.
        bounds = (measured[is_valid].min(), measured[is_valid].max()) if is_valid.any() else (0, 0)
        scores = scores.assign(measured=measured.clip(*bounds))
    layers.add_scores(panel, scores, layers.choose_marker_size(len(scores)))
    mark_period(panel, record, int(times[-len(scores)]) if len(scores) else since)

    # A limit that is far from every reading appears only in the caption.
    (low, high), channel, until = panel.get_y_range(), point.channel, record.period.last
    changes = [entry.until for entry in channel.earlier_limits if since < entry.until < until]
    for span in pairwise([since, *changes, until]):
        for key, colour in _LIMIT_COLOURS.items():
            limit = getattr(channel.get_limits_at(span[1]), key)
            if 3 * low - 2 * high < limit < 3 * high - 2 * low:
                panel.add_line(span, (limit, limit), PALETTE[colour], dashes="9 5")


def _add_response(panel: Panel, point: PointFinding, record: ReportRecord, source: RowSource) -> None:
    response = build_response(record.site, source, point.name, NEVER, record.period.last)
    if not len(response.time):
        return
    bounds = _compute_axis_bounds(Series(response.time, response.measured), record.period)
    years, size = list(response.year_colours), layers.choose_marker_size(len(response.time))
    for year, colour in response.year_colours.items():
        is_in_year = response.year == year
        layers.add_readings(
            panel, response.level[is_in_year], response.measured[is_in_year], bounds, colour, size
        )
        if year in (years[0], years[-1]):
            panel.add_legend_dot(colour, str(year))
    panel.add_line(response.curve_level, response.curve_expected, PALETTE["panel"], 6)
    panel.add_line(response.curve_level, response.curve_expected, PALETTE["ink"], 2.5, "7 4", "expected")


def _add_corrected_readings(panel: Panel, point: PointFinding, series: Series, record: ReportRecord) -> None:
    analysis = point.analysis
    parts = _split_at_period_start(series, record.period)
    if analysis:
        parts = [(analysis.fit.correct_for_loads(part), colour, size) for part, colour, size in parts]
    bounds = _compute_axis_bounds(parts[0][0].merge_series(parts[1][0]), record.period)
    for part, colour, size in parts:
        layers.add_readings(panel, part.times, part.values, bounds, colour, size)
    if analysis:
        times = np.linspace(analysis.fit.first, analysis.fit.last, 300).astype(np.int64)
        panel.add_line(times, analysis.fit.predict_trend(times), PALETTE["expected"], 2.7)
    mark_period(panel, record, int(series.times[0]))


def _split_at_period_start(series: Series, period: Period) -> list[tuple[Series, str, float]]:
    """Return the readings to draw from before `period` and from within it, each with its colour and marker size."""
    earlier, in_period = series.slice_period(last=period.first - 1), series.slice_period(*period)
    return [
        (thin_series(earlier, layers.MAX_MARKERS), PALETTE["earlier"], EARLIER_MARKER_SIZE),
        (layers.downsample_series(in_period), PALETTE["ink"], layers.choose_marker_size(3 * len(in_period))),
    ]


def _compute_axis_bounds(series: Series, period: Period) -> tuple[float, float]:
    """Return bounds that clip outliers of earlier years but include every reading of `period`."""
    (low, high), period_values = (
        layers.compute_robust_range(series.values),
        series.slice_period(*period).values,
    )
    return min(low, period_values.min(initial=math.inf)), max(high, period_values.max(initial=-math.inf))


def _compute_seasonal_range(earlier: Series, dates: Values) -> tuple[Values, Values]:
    """Return the minimum and maximum of the `earlier` readings near each date's day of the year."""
    by_day = pd.Series(earlier.values).groupby(earlier.times % YEAR * 365 // YEAR).agg(["min", "max"])
    windows = pd.concat([by_day.reindex(range(365))] * 3).rolling(
        2 * SEASON_HALF_WINDOW_DAYS + 1, center=True, min_periods=1
    )
    rows = 365 + (dates % YEAR * 365 // YEAR).astype(int)
    return windows["min"].min().to_numpy()[rows], windows["max"].max().to_numpy()[rows]
