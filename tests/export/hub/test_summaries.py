"""The fleet's summaries of each record, the weekly digest, and events at many sites."""

from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pytest

from edge_runtime.alerts.notification import Notification
from edge_runtime.alerts.notifier import Notifier, build_recipients
from edge_runtime.clock import get_system_time
from edge_runtime.protocol import topics
from edge_runtime.protocol.description import encode_site
from edge_runtime.readings import Reading, Series
from edge_runtime.store.outbox import Priority
from edge_runtime.times import DAY, HOUR, YEAR, to_millis
from export.hub.digest import get_last_digest_time
from export.hub.hub import Hub
from export.hub.settings import DigestSettings, HubError, read_settings
from export.hub.summaries import estimate_usual_range
from tests.support.events import SITE, simulate_history
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import HubHarness, SimulatedUplink, advance_hub_clock
from tests.support.releases import run_damsight

HUB_SETTINGS = '[digest]\nroute = "centre"\n[[alerts.routes]]\nname = "centre"\nto = ["json://127.0.0.1:9"]\n'


@pytest.fixture
def uplink(tmp_path):
    with GatewayHarness(tmp_path, SITE) as gateway, HubHarness(tmp_path / "hub") as hub:
        hub.ingest_messages([(topics.build_topic("alto", "site"), encode_site(gateway.site))])
        yield SimulatedUplink(gateway, hub)


def read_row(uplink):
    uplink.gateway.run_until_idle()
    uplink.exchange_heartbeat()
    with uplink.hub.hub.transaction():
        uplink.hub.hub.summaries.refresh_summaries(["alto"], get_system_time(), float("inf"))
    return uplink.hub.read_fleet_rows()["alto"]


def test_a_live_level_gauge_does_not_hide_old_readings(uplink):
    now = get_system_time()
    uplink.gateway.ingest_readings(simulate_history(now - 597 * DAY))
    uplink.gateway.ingest_readings(
        [Reading("level", now - age, v) for age, v in ((8 * DAY, 103), (HOUR, 110))]
    )
    uplink.gateway.ingest_readings([Reading("level", now, -9999)])
    uplink.gateway.execute_request(
        "inspect", results=[{"item": "spillway", "level": "watch", "note": "log"}], by="a"
    )
    row = read_row(uplink)
    assert row.newest_reading == now - 597 * DAY and row.heard >= now
    assert (row.level.value, row.level.week_change, row.level.position) == (110, 7, "above")
    assert (row.overdue_readings.names, row.overdue_inspections.names) == (["weir"], ["toe"])
    assert "inspected: spillway" in row.recent_changes and "spillway" in row.recent_changes[0]
    assert "597 days ago" in run_damsight("fleet", "--state", uplink.hub.state)
    digest = run_damsight("fleet", "--state", uplink.hub.state, "--digest")
    assert (
        "1 overdue, 1 not read for a week" in digest and "Level: 110.00 m, +7.00 in a week, above" in digest
    )


def test_the_hub_follows_an_event_and_reports_on_it(uplink, tmp_path):
    now, gateway, state = get_system_time(), uplink.gateway, uplink.hub.state
    gateway.ingest_readings(simulate_history(now - 2 * HOUR))
    gateway.execute_request("declare_event", kind="earthquake", time=now - HOUR, by="duty")
    gateway.ingest_readings([Reading("crest", now, 22.0), Reading("uplift", now, 20.0)])
    summary = read_row(uplink).event
    assert (summary.changed.names, summary.unread.names) == (["crest"], ["level", "weir"])
    assert "Read 2 of 4, inspected 0 of 2" in run_damsight("fleet", "--state", state, "--events")

    gateway.execute_request("end_event", by="chief", note="all checked")
    assert read_row(uplink).event is None
    run_damsight("report", "--state", state, "--all", "--last", "event", "--out", tmp_path / "reports")
    (table,) = (tmp_path / "reports").glob("*/*-event.csv")
    verdicts = [line.split(",")[2] for line in table.read_text().splitlines()[1:]]
    assert verdicts == ["changed", "no change", "not yet read"]


def test_the_usual_range_is_seasonal_once_two_earlier_years_are_known():
    times = np.arange(-3 * YEAR, -7 * DAY, DAY)
    levels = Series(times, 100 + 10 * np.cos(2 * np.pi * times / YEAR))
    seasonal, overall = (estimate_usual_range(levels.slice_period(first), 0) for first in (None, -YEAR))
    assert seasonal.is_seasonal and 108 < seasonal.low < seasonal.high <= 110
    assert not overall.is_seasonal and overall.low < 91
    assert estimate_usual_range(levels[-20:], 0) is None


def test_the_digest_is_due_at_the_local_hour_across_a_clock_change():
    zone = ZoneInfo("Europe/Lisbon")
    before, due = (to_millis(datetime(2026, 3, day, 7, tzinfo=zone), zone) for day in (23, 30))
    assert [get_last_digest_time(DigestSettings("centre"), zone, due - age) for age in (1, 0)] == [
        before,
        due,
    ]


def test_the_digest_is_sent_once_a_week_across_restarts(tmp_path):
    (path := tmp_path / "hub.toml").write_text(HUB_SETTINGS + "[sites.alto]\nsilent_after = '1y'")
    settings, digests = read_settings(path), []
    with HubHarness(tmp_path / "hub", settings) as harness:
        harness.ingest_messages([])  # stores the expected site
        for offset in (0, 0, 7 * DAY):
            with harness.database.transaction():
                hub = Hub(
                    settings, harness.database, Notifier(build_recipients(settings.alerts), lambda: None)
                )
            for _ in range(3):
                with advance_hub_clock(offset), hub.transaction():
                    hub.run_periodic_tasks(None, DAY)
                    while queued := hub.store.outbox.get_next_message("to centre/1", Priority.ALERT):
                        digests.append((offset, msgspec.json.decode(queued.payload, type=Notification)))
                        hub.store.outbox.remove_messages([queued.id])
    assert [offset for offset, _ in digests] == [0, 7 * DAY]
    assert "alto: unrated\n  Newest reading: never" in digests[0][1].body
    path.write_text(HUB_SETTINGS.replace('route = "centre"', 'route = "center"'))
    with pytest.raises(HubError, match="'center', which is not in"):
        read_settings(path)
