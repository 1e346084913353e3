"""The alert sources on a real gateway: exclusions, suspensions, states, clocks and a full disk."""

from contextlib import closing, contextmanager
from unittest import mock

import pytest

from edge_runtime import clock
from edge_runtime.alerts.broker_session import BACKLOG_TIMEOUT, LOST_SESSION_CHECK
from edge_runtime.alerts.inspections import read_latest_inspections
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.notifier import Notifier, build_recipients
from edge_runtime.clock import Clock
from edge_runtime.gateway import scan_buffer
from edge_runtime.gateway.fallback import MemoryGateway
from edge_runtime.gateway.requests import execute_request
from edge_runtime.gateway.writer import StoppedGateway
from edge_runtime.protocol import messages
from edge_runtime.readings import Reading, group_by_channel
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.store.store import DATABASE_FILENAME, Store
from edge_runtime.times import DAY, HOUR, MINUTE, YEAR, to_iso
from tests.support.alerting import NOW, SITE, build_route_toml, build_site
from tests.support.gateway_harness import GatewayHarness
from tests.support.releases import flatten_readings
from tests.support.updating import UpdateHarness

KEY = ("behaviour", "P3")
SIGNATURE = {"by": "ana", "note": "why"}
ROUTE = build_route_toml("duty", "json://127.0.0.1:9/")  # never sent to


@pytest.fixture
def mock_clock():
    with mock.patch.object(clock, "get_system_time", return_value=NOW) as system_time:
        yield system_time


@pytest.fixture
def harness(tmp_path, mock_clock):
    with GatewayHarness(tmp_path, SITE + ROUTE, routes=True) as harness:
        yield harness


def send_reading(harness, time, value):
    harness.ingest_readings([Reading("P3", time, value)])
    return list_headlines(harness)


def list_headlines(harness):
    return [message.headline for message in harness.pop_notifications()]


def list_log_entries(harness):
    return [entry for _, entry in AlertLog(harness.store.archive).iter_entries()][::-1]


def suspend_alert(harness):
    harness.execute_request(
        "act", verb="suspend", ids=[harness.open_alerts[KEY].id], limits=True, **SIGNATURE
    )
    harness.pop_notifications()


def test_a_present_exclusion_is_a_muted_point_whose_limits_still_count(harness):
    harness.restart_gateway(SITE + "exclude = [{ from = 2027-01-01, until = 2030-01-01 }]\n" + ROUTE)
    assert "excludes it until 2030-01-01" in list_headlines(harness)[0]
    assert harness.open_alerts["excluded", "P3"].state == "out_of_service"
    assert send_reading(harness, NOW - 2 * HOUR, 1) + send_reading(harness, NOW - HOUR, -9999) == []
    assert send_reading(harness, NOW, 300)[0].startswith("ALARM Lac Noir: P3: 300 is above")
    harness.restart_gateway(SITE + ROUTE)
    harness.run_until_idle()
    assert ("excluded", "P3") not in harness.open_alerts and harness.open_alerts[KEY].active


def test_a_past_exclusion_hides_late_readings(harness):
    harness.restart_gateway(SITE + "exclude = [{ from = 2026-12-01, until = 2027-01-10 }]\n" + ROUTE)
    assert send_reading(harness, NOW - 10 * DAY, 300) == [] and not harness.open_alerts


def test_a_dead_thermometer_leaves_the_limit_checked_with_the_last_temperature():
    site = build_site(
        'calibration = [{ thermometer = "T", thermal = 0.1 }]\n[channels.T]\nrole = "auxiliary"\n'
    )
    readings = [("T", NOW, 20), ("P3", NOW + 3 * DAY, 47), ("P3", NOW + 4 * DAY, 49)]
    scores = Monitor(site).score_readings(group_by_channel(readings))
    assert [(s.measured, s.status, s.cause) for s in scores] == [
        (49, "fault", "uncalibrated"),
        (51, "alarm", "limit"),
    ]


def test_a_suspension_ends_after_a_normal_week(harness):
    send_reading(harness, NOW - 20 * DAY, 60)
    suspend_alert(harness)
    assert list_log_entries(harness)[-1].note == "limits muted too: why"
    for age in (19, 18, 12):
        assert send_reading(harness, NOW - age * DAY, 1) == []
    assert send_reading(harness, NOW - 11 * DAY, 1)[0].startswith("BACK IN SERVICE")
    assert send_reading(harness, NOW, 60)[0].startswith("ALARM")


def test_people_are_reminded_monthly_of_a_suspension_until_it_is_resumed(harness, mock_clock):
    send_reading(harness, NOW, 60)
    suspend_alert(harness)
    reminder_days = []
    for day in (29, 30, 31, 59, 60):
        mock_clock.return_value = NOW + day * DAY
        reminder_days += [
            day for headline in list_headlines(harness) if headline.startswith("STILL OUT OF SERVICE")
        ]
    assert reminder_days == [30, 60]
    harness.execute_request("act", verb="resume", ids=[harness.open_alerts[KEY].id], **SIGNATURE)
    assert not harness.open_alerts[KEY].limits_muted


@pytest.mark.parametrize("value", [None, 45])
def test_an_overflow_outlasts_a_fault_but_not_its_correction(harness, value):
    harness.execute_request(
        "enter", channel="P3", time=NOW - HOUR, value=value, state="overflowing", by="bob"
    )
    harness.run_until_idle()
    send_reading(harness, NOW, -9999)
    assert harness.open_alerts["state", "P3"].active
    harness.execute_request("correct", channel="P3", time=NOW - HOUR, value=4.5, **SIGNATURE)
    harness.run_until_idle()
    assert set(harness.open_alerts) == {("invalid", "P3")}


def test_withdrawing_a_reading_that_was_stamped_ahead_closes_its_alerts(harness):
    send_reading(harness, NOW, 1)
    send_reading(harness, NOW + 9 * HOUR, 60)
    assert set(harness.open_alerts) == {KEY, ("ahead", "P3")}
    harness.execute_request("withdraw", channel="P3", time=NOW + 9 * HOUR, **SIGNATURE)
    harness.run_until_idle()
    assert not harness.open_alerts


def test_an_unrelated_correction_does_not_end_the_alarm_of_a_quarantined_reading(harness):
    send_reading(harness, NOW - HOUR, 1)
    send_reading(harness, NOW + 3 * DAY, 60)
    harness.execute_request("correct", channel="P3", time=NOW - HOUR, value=2, **SIGNATURE)
    harness.run_until_idle()
    assert harness.open_alerts[KEY].active


def test_a_corrected_slip_masks_no_later_growth(harness):
    send_reading(harness, NOW - HOUR, 510)
    harness.execute_request("correct", channel="P3", time=NOW - HOUR, value=51, **SIGNATURE)
    harness.pop_notifications()
    assert send_reading(harness, NOW, 60)[0].startswith("ALARM Lac Noir: P3: 60")


def test_a_correction_is_dated_by_the_clock_after_the_clock_was_years_ahead(harness, mock_clock):
    mock_clock.return_value = NOW + 10 * YEAR
    send_reading(harness, NOW - HOUR, 1)
    mock_clock.return_value = NOW
    harness.restart_gateway()
    harness.execute_request("correct", channel="P3", time=NOW - HOUR, value=2, **SIGNATURE)
    harness.run_until_idle()
    archive = harness.store.archive
    (payload,) = harness.pop_published_payloads(messages.RECORD)
    assert [a.clock_time for a in archive.get_amendments() + messages.decode_record(payload)[0]] == [NOW, NOW]
    assert [replaced_at for _, replaced_at in archive.get_superseded_scores("P3")] == [NOW]


@pytest.mark.parametrize("is_readable", [True, False])
def test_a_step_is_scored_and_announced_from_memory(tmp_path, dam, is_readable):
    start, site = dam.trained_until, dam.site_file.read_text() + ROUTE
    with UpdateHarness(tmp_path, site, first=dam.model) as harness:
        harness.feed_readings(flatten_readings(dam.readings, start + 1, start + 7 * DAY))
        with harness.gateway.transaction():
            harness.gateway.flush_scoring()
    if not is_readable:
        (tmp_path / DATABASE_FILENAME).write_bytes(b"garbage" * 1000)
    content = (tmp_path / DATABASE_FILENAME).read_bytes()
    notifier = Notifier(build_recipients(harness.site.alerts), wake=lambda: None)
    with (
        mock.patch.object(notifier, "enqueue_in_memory") as enqueue,
        mock.patch.object(scan_buffer, "SCAN_TIMEOUT_SECONDS", 0),
        closing(MemoryGateway(harness.site, tmp_path, Clock(), notifier)) as gateway,
    ):
        gateway.check_readings(flatten_readings(dam.readings, start + 7 * DAY + 1, start + 14 * DAY))
        assert not enqueue.called
        later = flatten_readings(dam.readings, start + 14 * DAY + 1, start + 35 * DAY)
        gateway.check_readings([r._replace(value=r.value + 40 * (r.channel == "crest")) for r in later])
    assert enqueue.call_args.args[1].headline.startswith(f"ALARM {dam.site.name}: crest")
    assert (tmp_path / DATABASE_FILENAME).read_bytes() == content


def test_silence_invalid_readings_and_a_flood_are_announced_from_memory(harness, mock_clock):
    site = SITE + 'silent_after = "1h"\n[event_mode]\nflood_level = 230\n' + ROUTE
    harness.restart_gateway(site)
    send_reading(harness, NOW, 1)
    with (
        mock.patch.object(harness.notifier, "enqueue_in_memory") as enqueue,
        closing(MemoryGateway(harness.site, harness.state, Clock(), harness.notifier)) as gateway,
    ):
        harness.ingest_readings([], seconds=2 * 3600)
        gateway.check_readings([])
        gateway.check_readings([Reading("level", NOW - HOUR, 231), Reading("level", NOW, -9999)])
    headlines = [call.args[1].headline for call in enqueue.call_args_list]
    assert [headline.split(",")[0][:45] for headline in headlines] == [
        "ALARM Lac Noir: P3: no reading for 2 hours",
        "EVENT MODE Lac Noir: flood of 2027-01-15 08:0",
        "WATCH Lac Noir: level: the logger sent an err",
    ]
    # The gateway on the disk stores no arrival, so it must not report silence too.
    with harness.gateway.transaction():
        harness.gateway.run_periodic_checks({"disk": "it is full"})
    assert set(harness.open_alerts) == {("disk", "")}


@pytest.mark.parametrize("verb", ["enter", "correct"])
def test_an_old_load_past_its_limit_is_announced_after_a_change_while_stopped(harness, verb):
    harness.ingest_readings([Reading("level", NOW - age * DAY, 230) for age in range(20)])
    harness.run_until_idle()
    arguments = {"channel": "level", "time": NOW - 15 * DAY + HOUR * (verb == "enter"), "value": 241}
    with harness.database.transaction():
        execute_request(verb, arguments | SIGNATURE, StoppedGateway(Store(harness.database)))
    for expected_count in (1, 0):
        harness.restart_gateway()
        headlines = list_headlines(harness)
        assert ["241 is above the fixed limit of 240" in text for text in headlines] == [
            True
        ] * expected_count


@pytest.fixture
def derived_harness(harness):
    channels = """calibration = [{ thermometer = "T", thermal = 0.1 }]
        [channels.T]
        role = "auxiliary"
        [channels.D]
        role = "point"
        formula = "2 * P3"
        limits = { high = 60 }
    """
    harness.restart_gateway(SITE + channels + ROUTE)
    harness.ingest_readings([Reading("T", NOW - 30 * DAY, 20), Reading("P3", NOW - 30 * DAY, 10)])
    return harness


def test_an_estimate_is_dropped_if_its_temperature_arrives_within_the_scan_timeout(derived_harness):
    harness = derived_harness
    harness.ingest_readings([Reading("P3", NOW, 29)])
    with harness.gateway.transaction():
        harness.gateway.run_periodic_checks({})
    harness.ingest_readings([Reading("T", NOW, 0)], seconds=1)
    assert list_headlines(harness) + list_headlines(harness) == []


def test_a_derived_limit_is_checked_while_the_thermometer_of_an_input_is_dead(derived_harness):
    harness = derived_harness
    send_reading(harness, NOW - 3 * DAY, 27)
    assert ("behaviour", "D") not in harness.open_alerts
    harness.ingest_readings([Reading("P3", NOW - 2 * DAY, 29)])
    harness.ingest_readings([], seconds=scan_buffer.SCAN_TIMEOUT_SECONDS)
    assert list_headlines(harness)[0].startswith("ALARM Lac Noir: D: 62 is above")
    harness.restart_gateway()
    send_reading(harness, NOW - DAY, 10)
    assert harness.open_alerts["behaviour", "D"].active, "an estimate ends no alarm"
    harness.ingest_readings([Reading("T", NOW, 20)])
    send_reading(harness, NOW, 10)
    assert harness.open_alerts["behaviour", "D"].state == "returned"


def test_a_missed_inspection_or_round_is_a_watch_until_it_is_done(harness, mock_clock):
    harness.restart_gateway(SITE + 'interval = "10d"\n[inspection_items.toe]\ninterval = "6d"\n' + ROUTE)

    def list_overdue_names(day):
        mock_clock.return_value = NOW + day * DAY
        harness.ingest_readings([], seconds=61)
        harness.run_until_idle()
        return {name for check, name in harness.open_alerts if check == "overdue"}

    assert [list_overdue_names(day) for day in (0, 9, 10, 16)] == [set(), set(), {"toe"}, {"toe", "P3"}]
    assert "toe: overdue: never inspected, and due every 6 days" in list_headlines(harness)[0]
    harness.execute_request("inspect", by="Ada", results=[{"item": "toe", "level": "normal"}])
    assert list_overdue_names(16) == {"P3"}
    harness.execute_request("declare_event", kind="earthquake", by="Ada")
    assert [list_overdue_names(day) for day in (17, 18)] == [{"P3"}, {"toe", "level", "P1", "P2", "P3"}]


def test_a_new_interval_is_counted_from_when_it_was_added(harness, mock_clock):
    for day, expected_names in ((100, set()), (108, set()), (110, {"toe", "P3"})):
        mock_clock.return_value = NOW + day * DAY
        harness.restart_gateway(SITE + 'interval = "6d"\n[inspection_items.toe]\ninterval = "6d"\n' + ROUTE)
        harness.run_until_idle()
        assert {name for check, name in harness.open_alerts if check == "overdue"} == expected_names


def test_an_inspection_logged_while_the_clock_was_ahead_does_not_outrank_later_ones(harness, mock_clock):
    for day, level in ((30, "normal"), (0, "alarm")):
        mock_clock.return_value = NOW + day * DAY
        harness.execute_request("inspect", by="Ada", results=[{"item": "P3", "level": level, "note": "wet"}])
    entries = read_latest_inspections(harness.store.archive, "P3", 2)
    assert [entry.level for entry in entries] == ["alarm", "normal"]
    harness.execute_request("enter", channel="P3", time=NOW, value=1, state="turbid", by="bob")
    harness.run_until_idle()
    assert harness.open_alerts["turbid", "P3"].active


@contextmanager
def open_memory_gateway(harness):
    """Yield a function that calls `MemoryGateway.check_readings`, and returns the headlines that it queued."""
    with (
        mock.patch.object(harness.notifier, "enqueue_in_memory") as enqueue,
        closing(MemoryGateway(harness.site, harness.state, Clock(), harness.notifier)) as gateway,
    ):

        def check_readings(readings, has_worker=False):
            enqueue.reset_mock()
            gateway.check_readings(readings, has_worker)
            return [call.args[1].headline for call in enqueue.call_args_list]

        yield check_readings


def test_entered_states_and_their_endings_are_copied_into_memory(harness):
    harness.execute_request("enter", channel="P3", time=NOW - HOUR, value=None, state="overflowing", by="bob")
    harness.execute_request("enter", channel="P2", time=NOW - HOUR, value=1, state="turbid", by="bob")
    harness.execute_request("enter", channel="P1", time=NOW - HOUR, value=None, state="blocked", by="bob")
    harness.run_until_idle()
    harness.execute_request("inspect", by="Ada", results=[{"item": "P2", "level": "normal"}])
    harness.execute_request("correct", channel="P1", time=NOW - HOUR, value=4.5, **SIGNATURE)
    harness.pop_notifications()
    assert set(harness.open_alerts) == {("state", "P3")}
    with open_memory_gateway(harness) as check_readings:
        assert check_readings([Reading("P3", NOW - 2 * HOUR, 1)]) == []
        assert check_readings([Reading("P3", NOW, 1)]), "a newer reading ends the state"


def test_memory_repeats_only_the_alarms_that_no_worker_repeats(harness, mock_clock):
    send_reading(harness, NOW - HOUR, 60)
    with open_memory_gateway(harness) as check_readings:
        mock_clock.return_value = NOW + HOUR
        assert check_readings([], has_worker=True) == []
        mock_clock.return_value = NOW + 5 * HOUR
        assert check_readings([])[0].startswith("STILL UNACKNOWLEDGED")
        assert "P3: 600" in check_readings([Reading("P3", NOW, 600), Reading("level", NOW, 1)], True)[0]
        mock_clock.return_value = NOW + 20 * HOUR
        assert check_readings([], has_worker=True)[0].startswith("STILL UNACKNOWLEDGED")


@pytest.mark.parametrize(
    ("queued_minutes", "outage_minutes", "is_reported"),
    [(1000, 1500, True), (1000, 1002, False), (20, 1500, False)],
    ids=["a full queue", "a complete backlog", "loggers that were off too"],
)
def test_a_long_backlog_that_ends_early_is_reported(
    harness, mock_clock, queued_minutes, outage_minutes, is_reported
):
    def connect(minutes):
        mock_clock.return_value = now = NOW + minutes * MINUTE
        with harness.gateway.transaction():
            harness.gateway.alert_engine.broker_session.observe_new_session("broker", bool(minutes), now)

    connect(0)
    send_reading(harness, NOW, 1)
    connect(outage_minutes)
    backlog = [Reading("P3", NOW + n * MINUTE, n % 7) for n in range(1, queued_minutes + 1)]
    # A queued message without a timestamp gets its arrival time.
    harness.ingest_readings([*backlog[:10], Reading("P2", mock_clock.return_value, 1)])
    harness.restart_gateway()
    harness.ingest_readings(backlog[10:])
    harness.run_until_idle()
    assert (LOST_SESSION_CHECK, "") not in harness.open_alerts  # more of the backlog may come
    mock_clock.return_value += BACKLOG_TIMEOUT
    harness.run_until_idle()
    alert = harness.open_alerts.get((LOST_SESSION_CHECK, ""))
    assert bool(alert) == is_reported
    assert not alert or to_iso(NOW + queued_minutes * MINUTE, harness.site.timezone) in alert.condition.reason
