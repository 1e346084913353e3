"""Event mode on a gateway: entering and ending it, its intervals, and its live comparison."""

import numpy as np
import pytest

from edge_runtime.alerts.event_progress import EventTracker, compare_stored_scores
from edge_runtime.alerts.events import read_current_event, read_events
from edge_runtime.alerts.schedule import read_schedule
from edge_runtime.clock import get_system_time
from edge_runtime.errors import DamsightError, SiteError
from edge_runtime.readings import Reading, Series
from edge_runtime.scoring.event_change import ScoreColumns, assess_event_change
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import parse_site
from edge_runtime.store import downsampling
from edge_runtime.store.events import sample_valid_scores
from edge_runtime.times import DAY, HOUR, MINUTE
from tests.support.events import SITE, simulate_history
from tests.support.gateway_harness import GatewayHarness


@pytest.fixture
def harness(tmp_path):
    with GatewayHarness(tmp_path, SITE, routes=True) as running:
        yield running


def ingest_levels(harness, *age_level_pairs):
    harness.ingest_readings(
        [Reading("level", get_system_time() - age, level) for age, level in age_level_pairs]
    )
    harness.run_until_idle()
    return read_current_event(harness.store.archive)


def pop_event_headlines(harness):
    return [m.headline.partition(" of ")[0] for m in harness.pop_notifications() if "EVENT" in m.headline]


def test_an_earthquake_shortens_the_intervals_until_it_is_ended(harness):
    now = get_system_time()
    harness.ingest_readings(simulate_history(now - 2 * HOUR, 3))

    def read_statuses():
        schedule = read_schedule(harness.site, harness.store.archive)
        return {
            e.name: (e.interval, e.get_status(now))
            for e in schedule
            if e.name in ("weir", "crest", "spillway")
        }

    usual_statuses = read_statuses()
    assert usual_statuses == {"spillway": (None, "current"), "weir": (7 * DAY, "current")}
    for expected_start in ("In event mode", "Already in event mode"):
        answer = harness.execute_request("declare_event", kind="earthquake", time=now - HOUR, by="duty")
        assert answer.startswith(expected_start)
    assert pop_event_headlines(harness) == ["EVENT MODE alto: earthquake"]
    harness.restart_gateway()
    assert pop_event_headlines(harness) == []
    assert read_statuses() == {
        "spillway": (DAY, "overdue"),
        "crest": (6 * HOUR, "due"),
        "weir": (6 * HOUR, "due"),
    }

    for _ in range(2):
        harness.execute_request("end_event", by="chief", note="all checked")
    assert pop_event_headlines(harness) == ["EVENT MODE ENDED alto: earthquake"]
    harness.execute_request("end_event", by="chief", note="again")
    assert pop_event_headlines(harness) == [] and read_statuses() == usual_statuses


def test_a_delayed_ending_does_not_end_an_aftershock(harness):
    now = get_system_time()
    for time in (now - 3 * HOUR, now - HOUR):
        harness.execute_request("declare_event", kind="earthquake", time=time, by="duty")
    with pytest.raises(DamsightError, match="began after this request"):
        harness.execute_request("end_event", time=now - 2 * HOUR, by="chief", note="all checked")
    with pytest.raises(DamsightError, match="in the future"):
        harness.execute_request("declare_event", kind="flood", time=now + HOUR, by="duty")
    assert read_current_event(harness.store.archive).since == now - HOUR
    harness.execute_request("end_event", by="chief", note="all checked")
    assert [event.ended_by for event in read_events(harness.store.archive)] == ["chief", "chief"]


def test_the_flood_level_declares_one_flood_per_crossing(harness):
    assert not ingest_levels(harness, (90 * DAY, 125), (89 * DAY, 110), (5 * HOUR, 119.9), (4 * HOUR, -9999))
    event = ingest_levels(harness, (3 * HOUR, 120), (2 * HOUR, 121), (HOUR, 119))  # after an outage
    assert (event.kind, event.by) == ("flood", "the site file") and "read 120 m" in event.note
    assert pop_event_headlines(harness) == ["EVENT MODE alto: flood"]
    assert "Already" in harness.execute_request("declare_event", kind="flood", by="duty")
    assert ingest_levels(harness, (MINUTE, 122)) == event

    harness.execute_request("end_event", by="chief", note="steady")
    harness.restart_gateway()
    assert not ingest_levels(harness, (-MINUTE, 122))
    assert ingest_levels(harness, (-2 * MINUTE, 119), (-3 * MINUTE, 121)).since > event.since


def test_a_flood_level_needs_a_level_channel():
    with pytest.raises(SiteError, match="flood_level` needs a channel"):
        parse_site(SITE.replace('role = "level"', 'role = "load"'))


def test_progress_separates_outstanding_from_changed(harness):
    now, tracker = get_system_time(), EventTracker()
    harness.ingest_readings(simulate_history(now - 2 * HOUR))
    harness.execute_request("declare_event", kind="earthquake", time=now - HOUR, by="duty")
    harness.ingest_readings(
        [Reading(n, now, v) for n, v in (("crest", 22.0), ("uplift", 20.0), ("weir", -9999))]
    )
    harness.execute_request("inspect", results=[{"item": "toe", "level": "alarm", "note": "boil"}], by="duty")
    harness.run_until_idle()

    def build_progress(time, deadline):
        archive = harness.store.archive
        return tracker.build_progress(harness.site, archive, read_current_event(archive), time, deadline)

    assert build_progress(now, 0).uncompared == ["uplift", "weir"]
    progress = build_progress(now, float("inf"))
    assert {name: change.verdict for name, change in progress.changes.items()} == {
        "crest": "changed",
        "uplift": "no change",
    }
    assert [row.name for row in progress.checklist if row.status == "outstanding"] == [
        "spillway",
        "level",
        "weir",
    ]
    assert ("toe", "alarm") in [(alert.channel, alert.level) for alert in progress.alerts]
    later = build_progress(now + 7 * HOUR, 0)
    assert [row.name for row in later.checklist if row.status == "overdue"] == ["crest", "uplift"]


@pytest.mark.parametrize("spacing", [7 * DAY, DAY, HOUR])
def test_the_live_comparison_matches_that_of_all_scores(harness, spacing):
    since, archive = 20_000 * DAY + 5 * HOUR, harness.store.archive
    times = np.arange(since - 200 * DAY, since + 20 * DAY, spacing)
    measured = np.random.default_rng(1).normal(0, 0.1, len(times)) + (times >= since)
    rows = list(zip(times.tolist(), measured.tolist(), strict=True))
    with harness.database.transaction():
        archive.add_readings([Reading("crest", *row) for row in rows], "test", since)
        archive.put_scores(
            [Score(t, "crest", v, 0.0, -0.2, 0.2, 0.0, "normal", "", "", "") for t, v in rows], 1
        )
        while downsampling.extend_outline(archive):
            pass
    zeros = np.zeros(len(times))
    columns = ScoreColumns(times, measured, zeros, zeros + 0.2, zeros > 0)
    expected = assess_event_change(since, Series(times, measured), columns)
    live = compare_stored_scores(harness.site, archive, "crest", since)
    assert live[:6] == expected[:6] and live.verdict == "changed"
    assert live.usual == pytest.approx(expected.usual, rel=0.3)
    assert live == expected or spacing < DAY
    assert len(sample_valid_scores(archive, "crest", 0, since, times[-1].item())) < 220 + 3 * 24
