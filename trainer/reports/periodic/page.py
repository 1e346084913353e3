"""Writes the periodic report and its CSV files."""

from bisect import bisect
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

from edge_runtime.files import replace_atomically
from edge_runtime.scoring import event_change
from edge_runtime.times import format_duration
from trainer.parallel import run_in_background
from trainer.reports.formatting import format_date
from trainer.reports.periodic.changes import format_limits
from trainer.reports.periodic.charts import draw_load_chart, draw_point_chart
from trainer.reports.periodic.completeness import Completeness, round_duration
from trainer.reports.periodic.concerns import MAX_UNCHECKED_FRACTION
from trainer.reports.periodic.findings import Findings
from trainer.reports.periodic.ranking import PointGroup
from trainer.reports.periodic.rows import FindingsSource
from trainer.reports.periodic.structure import draw_comparison_charts, draw_profile_charts
from trainer.reports.periodic.summaries import ATTENTION_GRADES, GRADE_COLOURS, GRADES, ChannelSummary
from trainer.reports.periodic.tables import TABLES
from trainer.reports.rendering import has_long_names, render_template
from trainer.reports.spreadsheet import build_csv_paths, write_table
from trainer.trends import movement

# The first page's table may have this many lines, so that the signature stays on that page.
MAX_FIRST_PAGE_LINES = 33
MIN_FIRST_PAGE_LINES = 16  # a longer assessment runs on to the next page
BLANK_ASSESSMENT_LINES = 7  # the height of the box that stands in for a recorded assessment
STATEMENT_CHARACTERS_PER_LINE = 100
MAX_GROUP_NAMES = 8  # in a row of the table; the others are counted
# The widths of the (name, reasons) columns, by whether the site has long names.
CHARACTERS_PER_LINE = {
    False: (15, 70),
    True: (25, 54),
}
MAX_LISTED_ROWS = 300  # of alerts, or of changes. The CSV files have them all.


def list_csv_files(report_path: Path, with_event: bool) -> dict[str, Path]:
    """Return the path of each CSV file that accompanies the report at `report_path`, by table name."""
    return build_csv_paths(report_path, (name for name in TABLES if with_event or name != "event"))


def write_periodic_report(
    findings: Findings, path: Path, now: int, max_charted_points: int | None = None
) -> None:
    """Write the HTML page to `path` and the CSV files beside it.

    `now` is the creation time that the page shows. If `max_charted_points` is given, only that many points get
    charts, the most urgent first.
    """
    site, files = findings.record.site, list_csv_files(path, findings.record.event is not None)
    tables = [(TABLES[name](findings), file, site.timezone) for name, file in files.items()]
    with run_in_background(write_table, tables, len(site.points)):
        page = _render_page(findings, [file.name for file in files.values()], now, max_charted_points)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _render_page(findings: Findings, filenames: list[str], now: int, max_charted_points: int | None) -> str:
    record = findings.record
    site, period, timezone = record.site, record.period, record.site.timezone
    active_points = [point for point in findings.points_by_rank if point.grade != "not in use"]
    listed_groups = [group for group in findings.groups if group.leader.grade in GRADES[:4]]
    first_page = _select_first_page_rows(listed_groups, _count_free_lines(findings), has_long_names(site))
    source = FindingsSource(findings)
    images = {
        point.name: draw_point_chart(point, findings, source)
        for point in [point for point in active_points if len(point.valid)][:max_charted_points]
    }
    images |= {load.name: draw_load_chart(load, record) for load in findings.loads if len(load.valid)}
    positioned = [point for point in active_points if point.is_positioned]
    layout = None
    if positioned:  # only this chart needs matplotlib's figures, whose import takes half a second
        from trainer.reports.charts import use_chart_style
        from trainer.reports.periodic.layout import draw_layout_chart

        with use_chart_style():
            layout = draw_layout_chart(site, positioned)
    return render_template(
        "periodic/report.html",
        site,
        kind=f"surveillance report, {format_date(period.first, timezone)} to {format_date(period.last, timezone)}",
        findings=findings,
        record=record,
        period=period,
        now=now,
        attention=[point for point in active_points if point.grade in ATTENTION_GRADES],
        overflow_rows=[
            (group, group.list_reasons())
            for group in listed_groups[len(first_page) :]
            if group.needs_attention
        ],
        first_page=first_page,
        active_points=active_points,
        images=images,
        layout=layout,
        comparisons=draw_comparison_charts(findings, source),
        profiles=draw_profile_charts(record, source),
        positioned=positioned,
        colours=GRADE_COLOURS,
        incomplete_channels=_group_incomplete_channels(findings),
        files=filenames,
        rules={
            "trend": movement,
            "event": event_change,
            "unchecked": MAX_UNCHECKED_FRACTION,
            "rows": MAX_LISTED_ROWS,
            "names": MAX_GROUP_NAMES,
        },
        format_limits=format_limits,
        format_duration=format_duration,
    )


def _group_incomplete_channels(findings: Findings) -> dict[Completeness, list[ChannelSummary]]:
    """Group the channels with missed or invalid readings by their counts, so that those of one round share a row."""
    groups = defaultdict(list)
    for channel in findings.channels:
        if (counts := channel.completeness).missed or counts.invalid:
            groups[counts._replace(longest_gap=round_duration(counts.longest_gap))].append(channel)
    return groups


def _count_free_lines(findings: Findings) -> int:
    """Return how many lines of the first page the failure modes and the engineer's statements leave for the table."""
    statements = findings.statements
    entries = [
        *statements.assessments,
        *(entry for pair in statements.recommendations for entry in pair if entry),
    ]
    line_count = sum(
        2 + entry.note.count("\n") + len(entry.note) // STATEMENT_CHARACTERS_PER_LINE for entry in entries
    )
    line_count += sum(3 + 2 * len(mode.spans[:4]) for mode in findings.surveillance.modes)
    return max(
        MAX_FIRST_PAGE_LINES - line_count + BLANK_ASSESSMENT_LINES * bool(statements.assessments),
        MIN_FIRST_PAGE_LINES,
    )


def _select_first_page_rows(
    groups: list[PointGroup], max_lines: int, with_long_names: bool
) -> list[tuple[PointGroup, list[str]]]:
    """Return as many `groups` as fit in `max_lines`, truncating their reasons if that lets more of them fit."""
    name_width, reason_width = CHARACTERS_PER_LINE[with_long_names]
    for max_reasons in (None, 2, 1):
        rows = [(group, group.list_reasons(max_reasons)) for group in groups]
        lines = (
            1.5 + max(len(" ".join(reasons)) // reason_width, _count_name_characters(group) // name_width)
            for group, reasons in rows
        )
        rows = rows[: bisect(list(accumulate(lines)), max_lines) or 1]
        if not any(group.needs_attention for group in groups[len(rows) :]):
            break
    return rows


def _count_name_characters(group: PointGroup) -> int:
    return sum(len(point.name) + 2 for point in group.points[:MAX_GROUP_NAMES])
