"""Corrections, rounds, states, derived channels and edits, on a real gateway and database."""

import math
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.alerts.log import AlertLog
from edge_runtime.errors import DamsightError
from edge_runtime.gateway import edits
from edge_runtime.gateway.requests import execute_request
from edge_runtime.gateway.writer import StoppedGateway
from edge_runtime.protocol import messages
from edge_runtime.readings import Reading, group_by_channel
from edge_runtime.scoring.derived import add_derived_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.store.store import Store
from edge_runtime.times import DAY, HOUR
from tests.support.gateway import SITE, START, as_csv, generate_scans
from tests.support.gateway_harness import GatewayHarness

SIGNATURE = {"by": "ana", "note": "a slip"}
DERIVED_CHANNEL = '[channels.D]\nrole = "point"\nformula = "(P1 - P2) / level"\nlimits = { high = 0.5 }\n'


def read_log_entries(gateway_harness, event):
    return [
        (e.channel, e.by, e.note)
        for _, e in AlertLog(gateway_harness.store.archive).iter_entries()
        if e.event == event
    ][::-1]


def request_while_stopped(gateway_harness, name, **arguments):
    with gateway_harness.database.transaction():
        response = execute_request(name, arguments, StoppedGateway(Store(gateway_harness.database)))
    gateway_harness.restart_gateway()
    return response


@pytest.mark.parametrize(
    "send_request", [GatewayHarness.execute_request, request_while_stopped], ids=["running", "stopped"]
)
@pytest.mark.parametrize("verb", ["correct", "withdraw"])
def test_amending_a_mistyped_reading_closes_its_alarm_and_keeps_the_old_value(tmp_path, send_request, verb):
    mistyped = Reading("P1", START + 20 * DAY, 504.5)
    with GatewayHarness(tmp_path, SITE + DERIVED_CHANNEL) as gateway_harness:
        gateway_harness.ingest_readings(
            [*generate_scans(5), Reading("level", mistyped.time, 50), Reading("P2", mistyped.time, 50)]
        )
        gateway_harness.execute_request("enter", **mistyped._asdict(), by="bob")
        gateway_harness.run_until_idle()
        assert set(gateway_harness.open_alerts) == {("behaviour", "P1"), ("behaviour", "D")}

        request = {"channel": "P1", "time": mistyped.time, **SIGNATURE} | (
            {"value": 50.45} if verb == "correct" else {}
        )
        send_request(gateway_harness, verb, **request)
        gateway_harness.run_until_idle()
        assert not gateway_harness.open_alerts
        assert {score.status for score in gateway_harness.store.archive.iter_scores()} == {"unrated"}
        assert gateway_harness.store.archive.get_stored_reading("P1", mistyped.time).previous_values == [
            504.5
        ]
        assert [
            (s.measured, s.status) for s, _ in gateway_harness.store.archive.get_superseded_scores("P1")
        ] == [(504.5, "alarm")]

        gateway_harness.database.check_integrity(2**24)  # as at each start

        assert "already" in gateway_harness.execute_request(verb, **request)
        with pytest.raises(DamsightError, match=r"had been stored, but it was .* since"):
            gateway_harness.execute_request("enter", **mistyped._asdict(), by="bob")
        assert gateway_harness.ingest_readings([mistyped]) == (
            [],
            [],
        )  # as from a logger that sends its file again
        assert read_log_entries(gateway_harness, "corrected") + read_log_entries(
            gateway_harness, "withdrawn"
        ) == [("P1", "ana", "from 504.5 to 50.45: a slip" if verb == "correct" else "was 504.5: a slip")]


@pytest.mark.parametrize("channel", ["P1", "level"])
def test_a_value_that_is_corrected_past_a_limit_raises_its_alarm(tmp_path, channel):
    with GatewayHarness(
        tmp_path, SITE.replace('"level"\n', '"level"\nlimits = { high = 100 }\n')
    ) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(5))
        gateway_harness.execute_request(
            "correct", channel=channel, time=START + 4 * HOUR, value=101, **SIGNATURE
        )
        gateway_harness.run_until_idle()
        assert gateway_harness.open_alerts["behaviour", channel].active
        gateway_harness.execute_request(
            "correct", channel=channel, time=START + 4 * HOUR, value=51, **SIGNATURE
        )
        gateway_harness.run_until_idle()
        assert not gateway_harness.open_alerts


@pytest.mark.parametrize(
    ("name", "overrides", "expected_error"),
    [
        ("withdraw", {"time": START + 5 * 60_000}, "no reading at .*nearest are at 2020-01-01T00:00"),
        ("withdraw", {"note": " "}, "say why"),
        ("withdraw", {"by": ""}, "give your name"),
        ("withdraw", {"channel": "D"}, "derived: enter or correct P1 or P2 or level"),
        ("withdraw", {"channel": "P11"}, "is it P1"),
        ("withdraw", {"seen": 49.0}, "changed meanwhile, and is now 50"),
        ("withdraw", {"time": 10**18}, "malformed"),
        ("correct", {"value": math.inf}, "finite"),
        ("enter", {"value": 51}, "another value, 50, .*correct that one"),
        ("enter", {"time": START + DAY}, "a finite number, or a state"),
        ("enter", {"time": START + DAY, "value": 1, "note": "x" * 2001}, "up to 2000"),
    ],
)
def test_a_wrong_request_changes_nothing(tmp_path, name, overrides, expected_error):
    with GatewayHarness(tmp_path, SITE + DERIVED_CHANNEL) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(2))
        before = gateway_harness.database.query_scalar("SELECT total_changes()")
        with pytest.raises(DamsightError, match=expected_error):
            execute_request(
                name, {"channel": "P1", "time": START, **SIGNATURE} | overrides, gateway_harness.gateway
            )
        assert gateway_harness.database.query_scalar("SELECT total_changes()") == before


@settings(max_examples=12)
@given(rng=st.randoms(use_true_random=True))
def test_after_random_amendments_the_gateway_and_a_hub_match_a_replay(tmp_path_factory, rng):
    unsent, expected_values, directory = generate_scans(25), {}, tmp_path_factory.mktemp("state")
    unsent.sort(key=lambda reading: reading.time + rng.random() * 3 * HOUR)
    with (
        GatewayHarness(directory, SITE + DERIVED_CHANNEL) as gateway_harness,
        closing(Database(directory / "hub", write=True)) as hub,
    ):
        while unsent:
            sent, unsent = unsent[: (count := rng.randint(1, 9))], unsent[count:]
            gateway_harness.ingest_readings(sent, seconds=rng.choice([0, 3]))
            expected_values |= {reading[:2]: reading.value for reading in sent}
            (channel, time), send_request = (
                rng.choice(list(expected_values)),
                rng.choice([GatewayHarness.execute_request] * 3 + [request_while_stopped]),
            )
            expected_values[channel, time] = value = rng.choice([None, 40.0, 70.0])
            change = {} if value is None else {"value": value}
            send_request(
                gateway_harness,
                "correct" if change else "withdraw",
                channel=channel,
                time=time,
                **change,
                **SIGNATURE,
            )
        gateway_harness.run_until_idle()
        readings = add_derived_readings(
            gateway_harness.site,
            group_by_channel((*key, v) for key, v in expected_values.items() if v is not None),
        )
        expected = as_csv(gateway_harness.site, Monitor(gateway_harness.site).score_readings(readings))
        assert gateway_harness.read_scores_csv() == expected
        assert {point: s.time for point, s in gateway_harness.gateway.scoring.latest_scores.items()} == {
            point: readings[point].times[-1] for point in gateway_harness.site.points
        }

        hub_archive = Archive(hub, "alto")
        hub_archive.set_loads(gateway_harness.site.load_inputs)
        handlers = {
            messages.READINGS: lambda payload: hub_archive.add_readings(
                *messages.decode_readings(payload), 0
            ),
            messages.RECORD: lambda payload: hub_archive.apply_amendments(messages.decode_record(payload)[0]),
            messages.SCORES: lambda payload: hub_archive.put_scores(*messages.decode_scores(payload), True),
        }
        forwarded = [
            (handler, payload)
            for level, handler in handlers.items()
            for payload in gateway_harness.pop_published_payloads(level)
        ] * 2
        with hub.transaction():
            for handler, payload in rng.sample(forwarded, len(forwarded)):
                handler(payload)
        assert list(hub_archive.iter_raw_readings()) == list(
            gateway_harness.store.archive.iter_raw_readings()
        )
        assert as_csv(gateway_harness.site, hub_archive.iter_scores()) == expected


def test_a_round_stores_all_but_its_refused_readings_and_logs_those(tmp_path):
    readings = [
        {"channel": "level", "time": START, "value": 51, "note": "windy"},
        {"channel": "P1", "time": START, "value": 60},
        {"channel": "P2", "time": START, "value": 1},
        {"channel": "P2", "time": START, "value": 2},
        {"channel": "P9", "time": START, "value": 3},
    ]
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.execute_request("enter", channel="level", time=START, value=50, by="rui")
        result = gateway_harness.execute_request("round", readings=readings, by="ana")
        assert [entry["index"] for entry in result["refused"]] == [0, 2, 3, 4]
        assert result["message"].startswith("Stored 1 reading.\nNot stored: level = 51 at 2020")
        stored_values = [
            gateway_harness.store.archive.get_series(name).values.tolist() for name in ("level", "P1")
        ]
        assert stored_values == [[50], [60]] and gateway_harness.store.archive.get_counts()[0] == 2
        notes = [note for *_, note in read_log_entries(gateway_harness, "not stored")]
        assert [note.partition(" at ")[0] for note in notes] == ["level = 51", "P2 = 1", "P2 = 2", "P9 = 3"]
        assert "windy" in notes[0] and "two different readings" in notes[1]


def test_a_round_may_be_sent_again(tmp_path):
    readings = [
        {"channel": "level", "time": START, "value": 50},
        {"channel": "P1", "time": START, "value": 60, "note": "turbid water 🌊", "by": "علی‌رضا"},
        {"channel": "P2", "time": START, "state": "dry"},
    ]
    with GatewayHarness(tmp_path) as gateway_harness:
        assert gateway_harness.execute_request("round", readings=readings, by="ana") == "Stored 3 readings."
        assert "3 had been stored already" in gateway_harness.execute_request(
            "round", readings=readings, by="ana"
        )
        assert [note for *_, note in read_log_entries(gateway_harness, "entered")] == [
            "50",
            "60, read by علی‌رضا: turbid water 🌊",
            "dry",
        ]
        (forwarded,) = gateway_harness.pop_published_payloads(messages.RECORD)
        assert sorted(messages.decode_record(forwarded)[1]) == sorted(
            gateway_harness.store.archive.get_remarks()
        )
        assert [remark[2:] for remark in gateway_harness.store.archive.get_remarks(channel="P2")] == [
            ("ana", "", "dry")
        ]


def test_a_blocked_or_overflowing_instrument_is_an_alert_until_it_is_read_again(tmp_path):
    def submit_and_get_alerts(name, channel, day, **arguments):
        gateway_harness.execute_request(
            name, channel=channel, time=START + day * DAY, **SIGNATURE, **arguments
        )
        gateway_harness.run_until_idle()
        return {
            a.condition.channel: (a.condition.kind, a.condition.level)
            for a in gateway_harness.open_alerts.values()
            if a.active
        }

    with GatewayHarness(tmp_path) as gateway_harness:
        assert submit_and_get_alerts("enter", "P2", 0, state="dry") == {}
        assert submit_and_get_alerts("enter", "P2", 1, state="blocked") == {"P2": ("instrument", "watch")}
        assert submit_and_get_alerts("enter", "P2", 2, value=50) == {}
        assert submit_and_get_alerts("enter", "P1", 2, state="overflowing") == {"P1": ("behaviour", "alarm")}
        assert submit_and_get_alerts("withdraw", "P1", 2) == {}


def test_new_limits_count_from_their_edit_even_when_the_past_is_scored_again(tmp_path):
    site = SITE.replace('high = 100, rate = 9, per = "12h"', "high = 55")
    with GatewayHarness(tmp_path, site) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(40))
        gateway_harness.run_until_idle()
        before = [line for line in gateway_harness.read_scores_csv() if ",P1," in line]
        assert any(",alarm," in line for line in before)
        with gateway_harness.database.transaction():
            edits.record_editor(gateway_harness.database, "ana", "the review of 2020")
        gateway_harness.restart_gateway(
            site.replace("high = 55", "watch_high = 56, high = 70") + '[page]\nurl = "http://localhost/x"'
        )
        assert gateway_harness.store.checkpoints.stale_since is None
        gateway_harness.execute_request("correct", channel="level", time=START, value=51, **SIGNATURE)
        gateway_harness.ingest_readings(
            [Reading("P1", START + day * DAY, value) for day, value in ((3, 50), (4, 50), (5, 57), (6, 71))]
        )
        gateway_harness.run_until_idle()
        after = [line for line in gateway_harness.read_scores_csv() if ",P1," in line]
        assert after[:-4] == before
        assert [line.split(",")[7] for line in after[-3:]] == ["unrated", "watch", "alarm"]
        assert sorted(read_log_entries(gateway_harness, edits.EVENT)) == [
            ("", "ana", "page.url from not set to (hidden): the review of 2020"),
            ("P1", "ana", "channels.P1.limits.high from 55 to 70: the review of 2020"),
            ("P1", "ana", "channels.P1.limits.watch_high from not set to 56: the review of 2020"),
        ]
        gateway_harness.restart_gateway()
        assert len(read_log_entries(gateway_harness, edits.EVENT)) == 3


def test_only_the_scores_that_a_change_can_reach_are_replaced(tmp_path):
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(40))
        gateway_harness.run_until_idle()
        gateway_harness.database.execute("UPDATE scores SET reason = 'as an earlier release put it'")
        gateway_harness.execute_request(
            "correct", channel="P1", time=START + 30 * HOUR, value=58, **SIGNATURE
        )
        gateway_harness.run_until_idle()
        rescored = {
            s[:2] for s in gateway_harness.store.archive.iter_scores() if "earlier release" not in s.reason
        }
        assert rescored == {(START + hour * HOUR, "P1") for hour in range(30, 40)}


def test_a_new_derived_channel_is_backfilled_but_its_limits_are_not_retroactive(tmp_path):
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(40))
        gateway_harness.restart_gateway(
            SITE + '[channels.sum]\nrole = "point"\nformula = "P1 + P2"\nlimits = { high = 10 }'
        )
        gateway_harness.run_until_idle()
        assert [score.status for score in gateway_harness.store.archive.get_point_scores("sum")] == [
            "unrated"
        ] * 39 + ["alarm"]
        gateway_harness.ingest_readings([Reading("sum", START + 9 * DAY, 1)])
        assert (
            gateway_harness.store.quarantine.get_refusals()[-1].reason
            == "its channel is derived by a formula"
        )
