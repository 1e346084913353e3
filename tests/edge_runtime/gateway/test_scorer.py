"""For any arrival order of the readings, the final scores equal those of a single replay."""

import json
import random
from contextlib import closing, suppress
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.protocol import messages
from edge_runtime.readings import Reading
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.store.outbox import Priority
from edge_runtime.times import DAY, HOUR, MINUTE, to_iso
from tests.support.gateway import SITE, START, as_csv, generate_scans, replay_to_csv
from tests.support.gateway_harness import GatewayHarness

GAUGE_CHANNELS = """
[channels.T]
role = "auxiliary"
[channels.battery]
role = "auxiliary"
[channels.VW]
role = "point"
limits = { rate = 9, per = "12h" }
calibration = [{ thermometer = "T", thermal = 0.5 }]
"""


def add_gauge_readings(readings):
    names = {"level": "battery", "P1": "VW", "P2": "T"}
    return readings + [r._replace(channel=names[r.channel]) for r in readings if r.time % (5 * HOUR)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    rng=st.randoms(use_true_random=True),
    disorder=st.sampled_from([0, 1, 5, 30, 1000]),
    site=st.sampled_from([SITE, SITE + GAUGE_CHANNELS]),
)
def test_any_order_with_repeats_kills_and_failed_commits(tmp_path_factory, rng, disorder, site):
    readings = generate_scans(60) if site == SITE else add_gauge_readings(generate_scans(60))
    sent = readings + rng.sample(readings, 20)
    sent.sort(key=lambda reading: reading.time + rng.random() * disorder * HOUR)
    directory = tmp_path_factory.mktemp("state")
    with (
        GatewayHarness(directory, site) as gateway_harness,
        closing(Database(directory / "hub", write=True)) as hub,
    ):
        while sent:
            count, fault_draw = rng.randint(1, 25), rng.random()
            if fault_draw < 0.1:
                with suppress(OSError), gateway_harness.database.transaction():
                    gateway_harness.gateway.ingest_readings(sent[:count])
                    gateway_harness.gateway.run_due_work()
                    raise OSError
            if fault_draw < 0.2:
                gateway_harness.restart_gateway()
            elif fault_draw < 0.25:
                with gateway_harness.database.transaction():
                    gateway_harness.gateway.flush_scoring()
            gateway_harness.ingest_readings(sent[:count], seconds=rng.choice([0, 0.1, 3]))
            del sent[:count]
        gateway_harness.run_until_idle()
        expected = replay_to_csv(gateway_harness.site, readings)
        assert gateway_harness.read_scores_csv() == expected
        assert gateway_harness.store.archive.get_counts()[:2] == (len(readings), len(expected) - 1)

        batches = gateway_harness.pop_published_payloads() * 2
        rng.shuffle(batches)
        hub_archive = Archive(hub, "alto")
        with hub.transaction():
            for batch in batches:
                hub_archive.put_scores(*messages.decode_scores(batch), forwarded=True)
        assert as_csv(gateway_harness.site, hub_archive.iter_scores()) == expected


ORDERS = {
    "by channel, loads last": lambda readings: sorted(readings, key=lambda r: (r.channel, r.time)),
    "reversed": lambda readings: readings[::-1],
    "shuffled": lambda readings: random.Random(1).sample(readings, len(readings)),
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_a_history_out_of_order_takes_linear_work(tmp_path, order):
    readings, computed_scores, score = generate_scans(2000), [], Monitor.score_readings

    def record_scores(monitor, batch):
        computed_scores.extend(scores := score(monitor, batch))
        return scores

    with GatewayHarness(tmp_path, checkpoint_interval=100) as gateway_harness:
        with mock.patch.object(Monitor, "score_readings", record_scores):
            sent = order(readings)
            for start in range(0, len(sent), 100):
                gateway_harness.ingest_readings(sent[start : start + 100])
            gateway_harness.run_until_idle()
        assert gateway_harness.read_scores_csv() == replay_to_csv(gateway_harness.site, readings)
    assert len(computed_scores) < 4 * 4000  # a full rescoring per batch would compute 30 times 4000


def test_a_point_waits_for_the_load_of_its_scan_until_the_timeout(tmp_path):
    readings = generate_scans(4)
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(readings[:6])
        assert gateway_harness.score_count == 4
        gateway_harness.ingest_readings(readings[7:9])
        assert gateway_harness.score_count == 4
        gateway_harness.ingest_readings(readings[6:7])
        assert gateway_harness.score_count == 6
        gateway_harness.ingest_readings(readings[10:])
        gateway_harness.ingest_readings([], seconds=2)
        assert gateway_harness.score_count == 8


def test_a_daily_load_does_not_hold_up_the_points_in_between(tmp_path):
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings([Reading("level", START - DAY, 50), Reading("level", START, 50)])
        gateway_harness.ingest_readings([Reading("P1", START + 10 * MINUTE, 1)])
        assert gateway_harness.score_count == 1


def test_a_long_correction_delays_no_alarm_even_across_a_kill(tmp_path):
    readings = generate_scans(500)
    with GatewayHarness(tmp_path) as gateway_harness:
        for start in range(3, len(readings), 30):
            gateway_harness.ingest_readings(readings[start : start + 30])
        gateway_harness.ingest_readings(readings[:3])
        gateway_harness.restart_gateway()
        gateway_harness.ingest_readings(
            [Reading("level", START + 500 * HOUR, 50), Reading("P1", START + 500 * HOUR, 101)]
        )
        assert gateway_harness.gateway.scoring.scorer.is_behind
        assert gateway_harness.gateway.scoring.latest_scores["P1"].cause == "limit"
        assert (
            json.loads(gateway_harness.pop_published_payloads(messages.POINT, Priority.CHANGE)[-1])["status"]
            == "alarm"
        )


def test_a_week_of_back_fill_publishes_only_what_has_changed(tmp_path):
    readings = generate_scans(24 * 21)
    week = readings[3 * 24 * 7 : 3 * 24 * 14]
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings([reading for reading in readings if reading not in week])
        before = set(gateway_harness.read_scores_csv())
        (
            gateway_harness.pop_published_payloads(),
            gateway_harness.pop_published_payloads(messages.POINT, Priority.CHANGE),
        )
        gateway_harness.ingest_readings(ORDERS["shuffled"](week + readings[:600]))
        gateway_harness.run_until_idle()
        assert gateway_harness.read_scores_csv() == replay_to_csv(gateway_harness.site, readings)
        assert sorted(as_csv(gateway_harness.site, gateway_harness.pop_published_scores())[1:]) == sorted(
            set(gateway_harness.read_scores_csv()) - before
        )
        assert gateway_harness.pop_published_payloads(messages.POINT, Priority.CHANGE) == []
        assert gateway_harness.store.archive.get_counts()[:2] == (len(readings), 2 * 24 * 21)


def test_of_two_readings_for_one_time_the_first_stays(tmp_path):
    first = Reading("P1", START, 1.5)
    with GatewayHarness(tmp_path) as gateway_harness:
        new, refusals = gateway_harness.ingest_readings([first, first, first._replace(value=2.5)])
        assert new == [first]
        assert [(r.source, r.reason, r.excerpt) for r in gateway_harness.store.quarantine.get_refusals()] == [
            ("P1", "another value, 1.5, is already stored for this time", "2.5 at 2020-01-01T00:00:00+00:00")
        ]
        assert refusals == gateway_harness.store.quarantine.get_refusals()


P2 = '[channels.P2]\nrole = "point"\n'
EDITS = {
    "offset": "calibration = [{ from = 2020-01-03, offset = -30 }]",
    "scale": "calibration = [{ from = 2020-01-03, scale = 0.001 }]",
    "exclusion": "exclude = [{ from = 2020-01-03, until = 2020-01-04 }]",
    "sentinel": "sentinels = [50]",
    "range": "range = [45, 55]",
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_rescores_the_affected_readings_and_undoing_it_restores_the_scores(tmp_path, edit):
    readings = generate_scans(120)
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(readings)
        before = gateway_harness.read_scores_csv()
        gateway_harness.restart_gateway(SITE.replace(P2, P2 + edit + "\n"))
        gateway_harness.run_until_idle()
        assert gateway_harness.read_scores_csv() == replay_to_csv(gateway_harness.site, readings) != before
        assert sorted(reading for reading, _ in gateway_harness.store.archive.iter_raw_readings()) == sorted(
            readings
        )
        gateway_harness.restart_gateway(SITE)
        gateway_harness.run_until_idle()
        assert (gateway_harness.read_scores_csv(), gateway_harness.score_count) == (before, 240)


def test_a_dated_entry_reaches_back_only_to_its_date_and_a_remark_not_at_all(tmp_path):
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(120))
        gateway_harness.restart_gateway(
            SITE.replace(P2, P2 + 'action = "Call."\n') + '[channels.P3]\nrole = "point"\n'
        )
        assert gateway_harness.store.checkpoints.stale_since is None
        gateway_harness.restart_gateway(SITE.replace(P2, P2 + EDITS["offset"] + "\n"))
        assert to_iso(gateway_harness.store.checkpoints.stale_since) == "2020-01-03T00:00:00+00:00"


def test_a_swapped_gauge_alarms_until_its_offset_is_entered(tmp_path):
    readings = [Reading("P1", START + hour * HOUR, 50 if hour < 48 else 150) for hour in range(96)]
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(readings)
        gateway_harness.run_until_idle()
        assert gateway_harness.gateway.scoring.latest_scores["P1"].status == "alarm"
        entry = "calibration = [{ from = 2020-01-03, offset = -100 }]\n"
        gateway_harness.restart_gateway(SITE.replace("[channels.P2]", entry + "[channels.P2]"))
        gateway_harness.run_until_idle()
        assert {(score.measured, score.status) for score in gateway_harness.store.archive.iter_scores()} == {
            (50, "unrated")
        }
        change = json.loads(gateway_harness.pop_published_payloads(messages.POINT, Priority.CHANGE)[-1])
        assert (change["previous"], change["status"]) == ("alarm", "unrated")


def test_a_channel_keeps_its_readings_when_its_role_changes(tmp_path):
    readings = generate_scans(30)
    with GatewayHarness(tmp_path, SITE.replace('role = "level"', 'role = "auxiliary"')) as gateway_harness:
        gateway_harness.ingest_readings(readings)
        gateway_harness.restart_gateway(SITE)
        assert gateway_harness.ingest_readings(readings) == ([], [])
        assert len(gateway_harness.store.archive.get_readings(only_loads=True)["level"]) == 30


def test_retention_bounds_the_database_and_keeps_undelivered_messages(tmp_path):
    readings = generate_scans(6000)
    with GatewayHarness(
        tmp_path, SITE + "[gateway]\nmax_megabytes = 0.5", checkpoint_interval=200
    ) as gateway_harness:
        for start in range(0, len(readings), 300):
            gateway_harness.ingest_readings(readings[start : start + 300])
            gateway_harness.run_until_idle()
        expected, retained = (
            replay_to_csv(gateway_harness.site, readings),
            gateway_harness.read_scores_csv()[1:],
        )
        assert 100 < len(retained) < 6000
        assert gateway_harness.score_count == 12_000
        assert as_csv(gateway_harness.site, gateway_harness.pop_published_scores()) == expected
        forwarded = [
            messages.decode_readings(payload)[0]
            for payload in gateway_harness.pop_published_payloads(messages.READINGS)
        ]
        assert [reading for batch in forwarded for reading in batch] == readings
        gateway_harness.pop_published_payloads(messages.POINT, Priority.CHANGE)
        gateway_harness.run_until_idle()
        assert gateway_harness.database.bytes_used <= 0.5e6

        _, refusals = gateway_harness.ingest_readings(readings[1:2])
        assert refusals[0].reason == "older than the history that is kept"
        gateway_harness.store.checkpoints.mark_stale(START)
        gateway_harness.run_until_idle()
        retained = gateway_harness.read_scores_csv()[1:]
        assert retained == expected[-len(retained) :]
