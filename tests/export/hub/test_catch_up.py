"""Catch-up between a real gateway's and a real hub's databases, over an uplink that loses messages."""

import random
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.gateway import requests
from edge_runtime.gateway.retention import enforce_retention
from edge_runtime.protocol.catch_up import CompareQuestion
from edge_runtime.readings import Reading
from edge_runtime.times import DAY, HOUR, MINUTE
from export.hub import disk
from export.hub.settings import HubSettings
from tests.support.gateway import START, generate_scans
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import (
    PLAIN_SITE,
    HubHarness,
    SimulatedUplink,
    advance_hub_clock,
    build_heartbeat,
    drain_outbox,
    read_stored_history,
)


@pytest.fixture
def connect(tmp_path):
    with ExitStack() as stack:
        yield lambda **hub_settings: create_uplink(stack, tmp_path, **hub_settings)


def create_uplink(stack, directory, **hub_settings):
    hub = stack.enter_context(HubHarness(directory / "hub", HubSettings(**hub_settings)))
    return SimulatedUplink(
        stack.enter_context(GatewayHarness(directory, PLAIN_SITE, checkpoint_interval=200)), hub
    )


def feed_readings(uplink, readings):
    uplink.gateway.ingest_readings(readings)
    uplink.gateway.run_until_idle()


def execute_request(uplink, name, **arguments):
    with uplink.gateway.gateway.transaction():
        requests.execute_request(name, {"by": "duty", **arguments}, uplink.gateway.gateway)
    uplink.gateway.run_until_idle()


def acknowledge_open_alerts(uplink):
    if ids := [alert.id for alert in uplink.gateway.gateway.annunciator.active_alerts.open.values()]:
        execute_request(uplink, "act", verb="acknowledge", ids=ids)


def get_log_notes(uplink, event):
    return [entry.note for entry in uplink.hub.read_log() if entry.event == event]


def test_one_heartbeat_brings_back_a_lost_alarm_and_the_readings_of_that_time(connect):
    feed_readings(uplink := connect(), generate_scans(500))
    uplink.exchange_heartbeat()
    assert not uplink.questions, "while nothing is lost, a heartbeat is all that it costs"
    feed_readings(uplink, [*generate_scans(3, START + 500 * HOUR), Reading("P1", START + 503 * HOUR, 101.0)])
    acknowledge_open_alerts(uplink)
    drain_outbox(uplink.gateway)
    assert uplink.find_differences() == ["readings", "scores", "alerts", "log"]
    uplink.byte_count = 0
    uplink.exchange_heartbeat()
    row = uplink.hub.read_fleet_rows()["alto"]
    assert (uplink.find_differences(), row.state, row.handling, row.complete) == (
        [],
        "alarm",
        "acknowledged by duty",
        True,
    )
    assert uplink.byte_count < 10_000, "it is not sent all that it has already"
    [note] = get_log_notes(uplink, "fetched again")
    assert "readings: 10" in note and "scores: 7" in note


STEPS = st.sampled_from(
    ["scans", "late", "alarm", "acknowledge", "correct", "withdraw", "dry", "restart", "beat"]
)


@settings(max_examples=12)
@given(steps=st.lists(STEPS, min_size=4, max_size=12), seed=st.integers(0, 1000))
def test_whatever_is_lost_the_hub_ends_with_the_gateways_record(tmp_path_factory, steps, seed):
    with ExitStack() as stack:
        uplink, rng, hours = create_uplink(stack, tmp_path_factory.mktemp("line")), random.Random(seed), 20
        uplink.should_deliver = lambda message: rng.random() < 0.6
        feed_readings(uplink, generate_scans(hours))
        for number, step in enumerate(steps):
            old, now = {"channel": "P1", "time": START + number * HOUR, "note": "why"}, START + hours * HOUR
            match step:
                case "scans" | "alarm":
                    feed_readings(
                        uplink,
                        generate_scans(20, now) if step == "scans" else [Reading("P1", now, 101.0 + number)],
                    )
                    hours += 20
                case "late":
                    feed_readings(uplink, [Reading("P2", old["time"] + MINUTE, 2000.0)])
                case "acknowledge":
                    acknowledge_open_alerts(uplink)
                case "correct":
                    execute_request(uplink, "correct", value=150.0, **old)
                case "withdraw":
                    execute_request(uplink, "withdraw", **old)
                case "dry":
                    execute_request(uplink, "enter", channel="P2", time=old["time"] + 2 * MINUTE, state="dry")
                case "restart":
                    uplink.gateway.restart_gateway(), uplink.attach_gateway(), uplink.hub.restart_hub()
                case "beat":
                    uplink.exchange_heartbeat()
            uplink.deliver_messages()
        uplink.should_deliver = lambda message: True
        with advance_hub_clock(MINUTE):
            uplink.exchange_heartbeat()
            assert uplink.find_differences() == [] and not get_log_notes(uplink, "records differ")
            uplink.questions = []
            uplink.exchange_heartbeat()
            assert not uplink.questions and not uplink.hub.hub.store.quarantine.refused_count


def test_history_from_before_the_upgrade_is_fetched_within_the_days_allowance(connect):
    uplink = connect(catch_up_megabytes=0.02)
    uplink.gateway.ingest_readings(generate_scans(2500))
    uplink.gateway.run_until_idle()
    drain_outbox(uplink.gateway)
    for table in ("changed_blocks", "digests", "digest_sums"):  # as the released gateway leaves its database
        uplink.gateway.database.execute(f"DROP TABLE {table}")
    uplink.attach_gateway()
    uplink.exchange_heartbeat()
    row, question_count = uplink.hub.read_fleet_rows()["alto"], len(uplink.questions)
    assert not row.complete and "catch_up_megabytes" in row.remarks[-1]
    assert 20_000 < uplink.byte_count < 60_000, "the allowance, and the rest of one answer"
    uplink.hub.restart_hub()
    uplink.exchange_heartbeat()
    assert len(uplink.questions) == question_count, "a restart brings no new allowance"
    feed_readings(uplink, [Reading("P1", START + 2500 * HOUR, 101.0)])
    drain_outbox(uplink.gateway)
    uplink.exchange_heartbeat()
    assert uplink.hub.read_fleet_rows()["alto"].state == "alarm", "an alarm does not wait for it"
    for days in range(5, 60, 5):
        with advance_hub_clock(days * DAY):
            uplink.exchange_heartbeat()
    assert uplink.find_differences() == [] and uplink.hub.read_fleet_rows()["alto"].complete


def test_a_gateway_that_has_lost_its_database_is_asked_once_and_the_hub_keeps_its_copy(connect, tmp_path):
    feed_readings(uplink := connect(), [*generate_scans(50), Reading("P1", START + 50 * HOUR, 101.0)])
    uplink.exchange_heartbeat()
    before = read_stored_history(uplink.hub.database, "alto")
    (tmp_path / "new").mkdir()
    with GatewayHarness(tmp_path / "new", PLAIN_SITE) as replacement:
        (uplink := SimulatedUplink(replacement, uplink.hub)).exchange_heartbeat()
        assert (
            read_stored_history(uplink.hub.database, "alto") == before
            and uplink.hub.read_fleet_rows()["alto"].alarms == 1
        )
        assert "2020-01-03" in get_log_notes(uplink, "records differ")[0]
        uplink.questions = []
        feed_readings(uplink, generate_scans(5, START + 60 * HOUR))
        uplink.exchange_heartbeat()
        assert not uplink.questions


def test_old_history_that_the_gateway_drops_is_no_difference(connect):
    uplink = connect()
    for part in range(4):  # so that there are checkpoints to drop it by
        feed_readings(uplink, generate_scans(150, START + part * 150 * HOUR))
    uplink.exchange_heartbeat()
    with uplink.gateway.gateway.transaction():
        assert enforce_retention(uplink.gateway.store, uplink.gateway.gateway.alert_engine, 0.001, START)
    uplink.exchange_heartbeat()
    assert not uplink.questions and uplink.find_differences() == ["readings", "scores"]


def test_a_backlog_is_not_taken_for_a_loss_at_every_heartbeat(connect):
    feed_readings(uplink := connect(), generate_scans(5))
    uplink.exchange_heartbeat()
    for hour in range(10, 15):
        feed_readings(uplink, generate_scans(1, START + hour * HOUR))
        with uplink.gateway.database.transaction():
            inventory = uplink.answers.build_inventory()
        uplink.hub.ingest_messages([build_heartbeat("alto", inventory=inventory, outbox={"uplink": 2})])
        assert uplink.hub.read_fleet_rows()["alto"].complete
        uplink.exchange_heartbeat()
    assert [type(question) for question in uplink.questions] in ([], [CompareQuestion])


def test_the_fleet_names_a_gateway_that_is_too_old_until_it_is_upgraded(connect):
    feed_readings(uplink := connect(), generate_scans(5))
    uplink.deliver_messages()
    uplink.hub.ingest_messages([build_heartbeat("alto", version="0.1.0", alerts={"alarm": 1})])
    row = uplink.hub.read_fleet_rows()["alto"]
    assert (row.state, row.complete, uplink.hub.pop_sent_messages()) == ("alarm", False, [])
    assert "0.1.0, which is too old" in row.remarks[-1]
    uplink.exchange_heartbeat()
    assert uplink.hub.read_fleet_rows()["alto"].complete


def test_the_hub_database_stays_within_its_size_limit_and_warns_before_dropping(connect, monkeypatch):
    monkeypatch.setattr(disk, "_DROP_BATCH_SIZE", 100)
    uplink, levels = connect(max_megabytes=0.7), []
    small = b'{"format": 1, "origin": "", "readings": [["P", 1000, 1], ["P", 1500000000000, 2]]}'
    uplink.hub.ingest_messages([("damsight/small/readings", small)])
    for part in range(20):
        feed_readings(uplink, generate_scans(150, START + part * 150 * 2 * MINUTE, 2 * MINUTE))
        uplink.exchange_heartbeat()
        for _ in range(3):
            uplink.hub.run_periodic_tasks()
        assert uplink.hub.database.bytes_used <= 700_000
        if alert := uplink.hub.hub.active_alerts.open.get(("hub_disk", "")):
            levels.append((alert.condition.level, bool(get_log_notes(uplink, "history dropped"))))
    assert (levels[0], levels[-1]) == (("watch", False), ("alarm", True))
    hub_readings, gateway_readings = (
        read_stored_history(harness.database, "alto")[0] for harness in (uplink.hub, uplink.gateway)
    )
    assert (
        0 < len(hub_readings) < len(gateway_readings)
        and hub_readings == gateway_readings[-len(hub_readings) :]
    )
    assert len(read_stored_history(uplink.hub.database, "small")[0]) == 2 and not uplink.questions
