from math import nan
from pathlib import Path

from edge_runtime.protocol.status import Status
from edge_runtime.scoring.score import Score
from edge_runtime.web.metrics import format_gateway_metrics


def collect_samples(status, latest=()):
    lines = (
        line.rsplit(" ", 1) for line in format_gateway_metrics(status, latest).splitlines() if line[0] != "#"
    )
    return {name.removeprefix("damsight_"): float(value) for name, value in lines}


def test_a_name_stays_one_label_and_every_value_is_a_number():
    status = Status(site='A "b"\\\n', running=True, links={"uplink": False}, problems={"uplink": "down"})
    samples, site = collect_samples(status), r'site="A \"b\"\\\n"'
    assert (samples[f"up{{{site}}}"], samples[f"healthy{{{site}}}"]) == (1, 0)
    assert (samples[f'link_up{{link="uplink",{site}}}'], samples[f'problem{{part="uplink",{site}}}']) == (
        0,
        1,
    )


def test_point_and_alert_counts_are_exported_when_zero():
    samples = collect_samples(Status(site="a", points={"watch": 2}, alerts={"watch": 1}, newest_reading=1500))
    assert [samples[f'points{{site="a",status="{status}"}}'] for status in ("watch", "alarm")] == [2, 0]
    assert [samples[f'alerts{{level="{level}",site="a"}}'] for level in ("watch", "alarm")] == [1, 0]
    assert samples['newest_reading_timestamp_seconds{site="a"}'] == 1.5


def test_each_point_has_its_value_departure_and_status_where_they_are_known():
    latest = [
        Score(2000, "P", 5.0, 3.5, 3, 4, 5, "alarm"),
        Score(2000, "no model", 5.0, nan, nan, nan, nan, "unrated"),
        Score(2000, "broken", -9999.0, 3.5, 3, 4, 5, "fault"),
    ]
    samples = collect_samples(Status(site="a"), latest)
    assert {
        name: value for name, value in samples.items() if name.startswith(("point_value", "point_dep"))
    } == {
        'point_value{point="P",site="a"}': 5,
        'point_value{point="no model",site="a"}': 5,
        'point_departure{point="P",site="a"}': 1.5,
    }
    assert [samples[f'point_status{{point="P",site="a",status="{s}"}}'] for s in ("alarm", "normal")] == [
        1,
        0,
    ]


def test_the_manual_explains_every_key_of_the_heartbeat():
    manual = (Path(__file__).parents[3] / "docs/topics.md").read_text().partition("## The heartbeat")[2]
    assert [key for key in Status.__struct_fields__ if f"`{key}`" not in manual] == []
