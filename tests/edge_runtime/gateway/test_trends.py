"""The page's descriptions of the trends that training detected."""

from types import SimpleNamespace

from edge_runtime.gateway.trends import format_trends
from edge_runtime.model.trend import Trend
from edge_runtime.site.file import parse_site
from tests.support.gateway import SITE, START


def test_the_overview_dates_a_trend_and_leaves_out_one_that_is_not_material():
    trend_fields = {
        "since": 0,
        "until": START,
        "rate": 0.5,
        "lower": 0.3,
        "upper": 0.7,
        "pace": "steady",
        "response": "unchanged",
    }
    points = [
        SimpleNamespace(name=name, trend=Trend(material=name == "P1", **trend_fields))
        for name in ("P1", "P2")
    ]
    descriptions = format_trends(parse_site(SITE), SimpleNamespace(header=SimpleNamespace(points=points)))
    assert descriptions["P1"]["trend_remark"].startswith("Up to 2020-01: +0.50")
    assert descriptions["P2"]["trend_remark"] == ""
