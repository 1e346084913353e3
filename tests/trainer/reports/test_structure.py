"""The periodic report's views of several channels, on the simulated embankment that the page's tests use."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from msgspec.structs import replace

from edge_runtime.readings import Series, group_by_channel
from edge_runtime.times import DAY, NEVER
from edge_runtime.views.profile import build_profile_view
from edge_runtime.views.response import build_response
from edge_runtime.views.source import ArchiveSource
from tests.support import views
from tests.support.views import LEVELS, SITE, TIMES
from trainer.reports import charts
from trainer.reports.periodic.findings import Findings
from trainer.reports.periodic.layout import build_layout_figure
from trainer.reports.periodic.page import write_periodic_report
from trainer.reports.periodic.period import Period
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.periodic.rows import FindingsSource

PERIOD = Period(int(TIMES[-26]), int(TIMES[-1]) + DAY)


@pytest.fixture(scope="module")
def findings():
    scores = views.simulate_scores()
    readings = group_by_channel((s.point, s.time, s.measured) for s in scores)
    return Findings(
        ReportRecord(
            site=SITE,
            period=PERIOD,
            event=None,
            readings=readings | {"level": Series(TIMES, LEVELS - 100)},
            scores=pd.DataFrame(scores),
            flagged_since={},
            model=None,
        )
    )


def test_the_report_and_the_page_compute_the_same_views(findings, tmp_path):
    views.write_archive(tmp_path / "db", views.simulate_scores())
    with views.ArchivePage(tmp_path / "db").open_archive() as archive:
        report_views, page_views = (
            [
                build_response(SITE, source, "weir", NEVER, PERIOD.last),
                *(build_profile_view(SITE, source, name, PERIOD) for name in SITE.profiles),
            ]
            for source in (FindingsSource(findings), ArchiveSource(SITE, archive))
        )
    assert len(page_views[1].surveys) == 2
    np.testing.assert_equal(report_views, page_views)


def test_the_report_has_each_failure_mode_and_profile(findings, tmp_path):
    write_periodic_report(findings, tmp_path / "report.html", PERIOD.last)
    page = (tmp_path / "report.html").read_text()
    assert all(f"<h3>{title}</h3>" in page for title in ("internal erosion", "section", "I"))
    assert re.search(
        r"Furthest outside its band on 2019-12-12: I 8 A at depth 8 m, 24\.7\d* mm, towards 143°", page
    )


def test_crowded_labels_do_not_overlap_and_chainage_is_not_shifted(findings):
    channels = {
        name: replace(
            SITE.channels[name], position=(40 + index % 2 * 300 + index, index % 4, 100 + index // 4)
        )
        for index, name in enumerate(SITE.points)
    }
    with charts.use_chart_style():
        figure = build_layout_figure(replace(SITE, channels=SITE.channels | channels), findings.points)
        FigureCanvasAgg(figure).draw()
        for axes in figure.axes:
            boxes = [Text.get_window_extent(label) for label in axes.texts]
            assert len(boxes) >= 8 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert min(line.get_xdata()[0] for line in figure.axes[0].lines) == 40
