from contextlib import closing

import numpy as np
import pytest

from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import parse_site
from edge_runtime.store import downsampling
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.database import Database
from edge_runtime.times import DAY, HOUR, NEVER
from edge_runtime.web import views
from tests.support.alerting import SITE
from tests.support.gateway import generate_scans
from tests.support.gateway_harness import GatewayHarness

SCAN_COUNT = 2 * 365 * 12
SPIKE, DIP, FAULT, ALARM, FLOOD = (hour * 2 * HOUR for hour in (1001, 2002, 3003, 4004, 5005))
CALIBRATED_SITE = parse_site(SITE.replace('unit = "m"\n', 'unit = "m"\ncalibration = [{ offset = 200 }]\n'))


@pytest.fixture
def archive(tmp_path):
    times = np.arange(SCAN_COUNT) * 2 * HOUR
    wave = dict(zip(times.tolist(), np.sin(times / (20 * DAY)).tolist(), strict=True))
    outliers = {
        SPIKE: (9.0, "normal"),
        DIP: (-7.0, "normal"),
        FAULT: (-9999.0, "fault"),
        ALARM: (wave[ALARM], "alarm"),
    }
    scores = [
        Score(time, point, measured, value, value - 1, value + 1, value, status)
        for time, value in wave.items()
        for point, (measured, status) in (
            ("P1", outliers.get(time, (value, "normal"))),
            ("P2", (50.0, "normal")),
        )
    ]
    with closing(Database(tmp_path / "db", write=True)) as database, database.transaction():
        archive = Archive(database, "dam")
        archive.set_loads(["level"])
        levels = [Reading("level", time, {FLOOD: 39.0, FAULT: -9999.0}.get(time, 30.0)) for time in wave]
        archive.add_readings([*levels, *(Reading(s.point, s.time, s.measured) for s in scores)], "", 0)
        archive.put_scores(scores, 1)
        yield archive


def complete_downsampling(archive):
    while downsampling.extend_outline(archive):
        pass
    return archive


@pytest.mark.parametrize("prepare", [complete_downsampling, lambda archive: archive])
def test_a_long_plot_is_small_and_keeps_every_extreme(archive, prepare):
    series = views.build_series_view(CALIBRATED_SITE, prepare(archive), "P1", NEVER, FOREVER)
    readings = series["readings"]
    plotted = dict(
        zip(readings["time"], zip(readings["measured"], readings["status"], strict=True), strict=True)
    )
    assert series["thinned"]
    assert 500 <= len(plotted) <= 2505
    assert readings["time"] == sorted(plotted)
    assert (plotted[SPIKE][0], plotted[DIP][0], plotted[FAULT][1], plotted[ALARM][1]) == (
        9,
        -7,
        "fault",
        "alarm",
    )
    assert 50 not in readings["measured"]
    assert set(series["level"]["measured"]) == {230, 239}


def test_a_short_plot_has_every_reading(archive):
    series = views.build_series_view(
        CALIBRATED_SITE, complete_downsampling(archive), "P1", 10 * DAY, 20 * DAY
    )
    assert not series["thinned"]
    assert series["readings"]["time"] == list(range(10 * DAY, 20 * DAY + 1, 2 * HOUR))


def test_a_corrected_score_shows_at_once_and_after_outlining_again(archive):
    complete_downsampling(archive).put_scores([Score(SPIKE, "P1", 0.5, 0.5, 0, 1, 0.5, "normal")], 2)
    for _ in range(2):
        assert (
            max(
                views.build_series_view(CALIBRATED_SITE, archive, "P1", NEVER, FOREVER)["readings"][
                    "measured"
                ]
            )
            <= 1
        )
        complete_downsampling(archive)


@pytest.mark.parametrize(
    ("name", "first", "last"), [("P3", NEVER, FOREVER), ("P1", 9, 3), ("P1", FOREVER, FOREVER)]
)
def test_a_period_without_readings_is_empty(archive, name, first, last):
    assert views.build_series_view(CALIBRATED_SITE, archive, name, first, last)["readings"]["time"] == []


def test_downsampling_waits_for_the_end_of_a_backlog(tmp_path):
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(60))
        for has_backlog in (True, False):
            with gateway_harness.gateway.transaction():
                gateway_harness.gateway.run_periodic_checks({}, has_backlog)
            gateway_harness.ingest_readings([], seconds=5)
            assert bool(gateway_harness.database.query_scalar("SELECT count(*) FROM outline")) != has_backlog
