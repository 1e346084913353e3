"""The page and the table of `check-data`: each finding with a small plot and its site file line."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from edge_runtime.files import replace_atomically
from edge_runtime.readings import Readings
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, YEAR
from edge_runtime.updates.site_file import format_key
from trainer.data_review.finding import DataFinding, FindingKind
from trainer.data_review.review import SHIFT_KINDS
from trainer.data_review.site_entries import format_site_lines
from trainer.reports.layers import downsample_series
from trainer.reports.palette import PALETTE
from trainer.reports.rendering import render_template
from trainer.reports.spreadsheet import build_csv_paths, write_table
from trainer.reports.svg import LEFT_MARGIN, Panel, encode_panels
from trainer.trends.loads import get_plausible_measurements

MAX_LISTED_FINDINGS = 1000  # on the page; the CSV file has all
PLOT_BOX = (LEFT_MARGIN, 10, 440, 140)  # in pixels
CONTEXT_READINGS = 60  # a plot shows at least this many on either side of its finding
KIND_LABELS: dict[FindingKind, tuple[str, str]] = {  # the title, and what training does by default
    "dead": ("Dead instrument", "left out"),
    "unit": ("Change of unit", "left out"),
    "rezero": ("Re-zeroing", "taken as a shift"),
    "shift": ("Lasting shift", "taken as a shift"),
    "erratic": ("Erratic period", "used"),
    "spike": ("Spike", "left out"),
    "flat": ("Flat run", "used"),
    "duplicate": ("Duplicate channel", "used"),
    "gap": ("Gap", "nothing to use"),
}


def build_findings_table(site: Site, findings: Sequence[DataFinding]) -> pd.DataFrame:
    """Return one row for each of `findings`, with `from` and `until` in ms."""
    rows = [
        (
            f.channel,
            f.since,
            f.until,
            f.kind,
            f.id,
            f.reading_count,
            round(f.harm, 3),
            _describe_treatment(f),
            f.description,
            line,
        )
        for f, line in zip(findings, format_site_lines(site, findings), strict=True)
    ]
    return pd.DataFrame(
        rows,
        columns=[
            "channel",
            "from",
            "until",
            "kind",
            "id",
            "readings",
            "harm",
            "training",
            "description",
            "line",
        ],
    )


def _describe_treatment(finding: DataFinding) -> str:
    """Return what training does with `finding` by default."""
    return KIND_LABELS[finding.kind][1] if finding.is_applied else "not learnt"


def get_findings_path(page_path: Path) -> Path:
    """Return the path of the CSV file beside the page at `page_path`."""
    return build_csv_paths(page_path, ["findings"])["findings"]


def write_data_check(
    site: Site,
    readings: Readings,
    findings: Sequence[DataFinding],
    written: Collection[DataFinding],
    path: Path,
    chart_count: int,
) -> None:
    """Write the page of `findings` to `path`, and their table beside it.

    The first `chart_count` findings get a plot of the raw `readings`, calibrated as `site` says. Those in `written`
    are marked as entered in the site file.
    """
    table, csv_path = build_findings_table(site, findings), get_findings_path(path)
    plots = [_plot_finding(site, readings, finding) for finding in findings[:chart_count]]
    counts = Counter(finding.kind for finding in findings)
    page = render_template(
        "data_check/page.html",
        site,
        entries=list(zip(findings[:MAX_LISTED_FINDINGS], table["line"], strict=False)),
        plots=plots,
        finding_count=len(findings),
        counts={kind: counts[kind] for kind in KIND_LABELS if counts[kind]},
        labels=KIND_LABELS,
        treatments={kind: {_describe_treatment(f) for f in findings if f.kind == kind} for kind in counts},
        describe_treatment=_describe_treatment,
        written_ids={finding.id for finding in written},
        format_key=format_key,
        files=[csv_path.name],
    )
    write_table(table, csv_path, site.timezone)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _plot_finding(site: Site, readings: Readings, finding: DataFinding) -> str:
    series = get_plausible_measurements(site, finding.channel, readings)
    is_step = finding.kind in SHIFT_KINDS
    margin = 2 * YEAR if is_step else max(2 * (finding.until - finding.since), DAY)
    first, last = series.times.searchsorted([finding.since, finding.until])
    start, stop = series.times.searchsorted([finding.since - margin, finding.until + margin])
    context = series[max(min(start, first - CONTEXT_READINGS), 0) : max(stop, last + CONTEXT_READINGS)]
    affected = (
        context[:0]
        if finding.kind == "gap" or is_step
        else context.slice_period(finding.since, finding.until)
    )

    panel = Panel(PLOT_BOX, "", site.timezone)
    for part, colour, size in (
        (context, PALETTE["ink"], 3.5),
        (affected, PALETTE["alarm"], 8 if len(affected) < 10 else 4.5),
    ):
        sample = downsample_series(part)
        panel.add_dots(sample.times, sample.values, colour, size)
    if is_step:
        panel.add_vertical_line(finding.since, PALETTE["alarm"])
    else:
        panel.shade_span(finding.since, finding.until, f"{PALETTE['alarm']}20")
    panel.x_range = (
        int(context.times.min(initial=finding.since)),
        int(context.times.max(initial=finding.until)),
    )
    return encode_panels(panel)
