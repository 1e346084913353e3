"""The gateway on a simulated dam, with a real model."""

import json
import math
import random
from unittest import mock

import pytest

from edge_runtime.errors import ModelError
from edge_runtime.model.graph import Graph
from edge_runtime.readings import group_by_channel, slice_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY, to_iso
from edge_runtime.updates.model_repository import INITIAL_MODEL_FILENAME, ModelRepository
from tests.support.broker import Peer
from tests.support.gateway import as_csv, as_messages, replay_to_csv, run_edge_command
from tests.support.gateway_harness import GatewayHarness
from trainer.replay import iter_in_time_order


@pytest.fixture
def readings(dam):
    """500 days of readings, which is longer than the retained history of the loads."""
    return list(
        iter_in_time_order(
            dam.site, slice_readings(dam.readings, dam.trained_until, dam.trained_until + 500 * DAY)
        )
    )


@pytest.fixture
def gateway_harness(dam, tmp_path):
    ModelRepository(tmp_path).save_initial_model(dam.model.content)
    with GatewayHarness(tmp_path, dam.site, checkpoint_interval=100) as gateway_harness:
        yield gateway_harness


ORDERS = {
    "in order": lambda site, reading, rng: reading.time,
    "points before their loads": lambda site, reading, rng: (
        reading.channel in site.loads,
        reading.channel,
    ),
    "reversed": lambda site, reading, rng: -reading.time,
    "up to a month late": lambda site, reading, rng: reading.time + rng.random() ** 8 * 30 * DAY,
}


@pytest.mark.parametrize("key", ORDERS.values(), ids=ORDERS)
def test_scores_equal_a_replay_to_the_last_bit(dam, gateway_harness, readings, key):
    rng = random.Random(1)
    sent = sorted(readings, key=lambda reading: key(dam.site, reading, rng))
    while sent:
        count = rng.randint(1, 150)
        gateway_harness.ingest_readings(sent[:count], seconds=rng.choice([0.1, 3]))
        del sent[:count]
        if rng.random() < 0.1:
            gateway_harness.restart_gateway()
    gateway_harness.run_until_idle()
    assert list(gateway_harness.store.archive.iter_scores()) == Monitor(dam.site, dam.model).score_readings(
        group_by_channel(readings)
    )
    gateway_harness.pop_published_payloads()
    gateway_harness.store.checkpoints.mark_stale(0)
    gateway_harness.run_until_idle()
    assert gateway_harness.pop_published_payloads() == []


REPLACEMENTS = {
    "reset": (lambda value: value + 20, "offset = -20"),
    "in other units": (lambda value: value * 1000, "scale = 0.001"),
    "sending hertz": (lambda value: math.sqrt(1000 * (8000 + value)), "hertz = true, zero = 8000"),
}


@pytest.mark.parametrize(("raw", "entry"), REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_a_replaced_gauge_is_never_normal_until_a_dated_calibration_is_added(
    dam, gateway_harness, readings, raw, entry
):
    point, readings, later = dam.site.points[0], readings[:600], readings[600:630]
    since = readings[400].time // DAY * DAY
    sent = [r._replace(value=raw(r.value)) if r.channel == point and r.time >= since else r for r in readings]
    gateway_harness.ingest_readings(sent, seconds=3)
    gateway_harness.run_until_idle()
    statuses = [score.status for score in gateway_harness.store.archive.get_point_scores(point, since)]
    assert statuses[0] != "normal" and set(statuses[1:]) <= {"alarm", "fault"} and len(statuses) > 5
    assert any(alert.active for alert in gateway_harness.gateway.alert_engine.active_alerts.open.values())

    table = f"\n[[channels.{json.dumps(point)}.calibration]]\nfrom = {to_iso(since)}\n"
    gateway_harness.restart_gateway(dam.site_file.read_text() + table + entry.replace(", ", "\n"))
    gateway_harness.run_until_idle()
    expected = Monitor(dam.site, dam.model).score_readings(group_by_channel(readings))
    recalibrated = list(gateway_harness.store.archive.iter_scores())
    assert [score.status for score in recalibrated] == [score.status for score in expected]
    assert [score.measured for score in recalibrated] == pytest.approx([score.measured for score in expected])
    assert sorted(reading for reading, _ in gateway_harness.store.archive.iter_raw_readings()) == sorted(sent)
    # An edit is no evidence, so the alarm stays until a person accepts it.
    alert = gateway_harness.gateway.alert_engine.active_alerts.open["behaviour", point]
    assert alert.active and alert.disputed
    gateway_harness.execute_request("act", verb="accept", ids=[alert.id], by="engineer", note="new gauge")
    gateway_harness.ingest_readings(
        [r._replace(value=raw(r.value)) if r.channel == point else r for r in later]
    )
    gateway_harness.run_until_idle()
    assert ("behaviour", point) not in gateway_harness.gateway.alert_engine.active_alerts.open


@pytest.mark.parametrize("value", [-9999, -2147483648, math.inf, -math.inf, 1e38, 1.7e308, -1.7e308, 5e-324])
def test_extreme_values_on_any_channel_do_not_disable_the_model(dam, gateway_harness, readings, value):
    """An isolated extreme value may be rejected as a spike, while consecutive ones are accepted."""
    sent = readings[:400]
    for index in [*range(50, 150, 7), *range(250, 300)]:
        sent[index] = sent[index]._replace(value=float(value))
    for start in range(0, len(sent), 20):
        gateway_harness.ingest_readings(sent[start : start + 20], seconds=3)
    gateway_harness.restart_gateway()
    gateway_harness.run_until_idle()
    assert gateway_harness.gateway.get_problems() == {}
    assert gateway_harness.read_scores_csv() == replay_to_csv(dam.site, sent, dam.model)


def test_when_the_model_fails_limits_still_apply_and_readings_are_rescored_later(
    dam, gateway_harness, readings
):
    point = dam.site.points[0]
    text = dam.site_file.read_text() + f"\n[channels.{json.dumps(point)}.limits]\nhigh = 1000\n"
    gateway_harness.restart_gateway(text)
    gateway_harness.ingest_readings(readings[:150])
    before = gateway_harness.read_scores_csv()
    index = next(i for i in range(200, 300) if readings[i].channel == point)
    readings[index] = readings[index]._replace(value=1001)
    with mock.patch.object(Graph, "__call__", side_effect=ModelError("out of order")):
        gateway_harness.ingest_readings(readings[150:300], seconds=1)
        gateway_harness.run_until_idle()
    assert "out of order" in gateway_harness.gateway.scoring.model_error
    assert set(before) < set(gateway_harness.read_scores_csv())
    assert [s.cause for s in gateway_harness.store.archive.iter_scores() if s.measured == 1001] == ["limit"]
    gateway_harness.restart_gateway()
    gateway_harness.run_until_idle()
    assert gateway_harness.read_scores_csv() == replay_to_csv(gateway_harness.site, readings[:300], dam.model)


def test_a_damaged_copy_of_the_model_is_reported_and_stops_nothing(gateway_harness, readings):
    (gateway_harness.state / INITIAL_MODEL_FILENAME).write_bytes(b"garbage")
    gateway_harness.restart_gateway()
    gateway_harness.ingest_readings(readings[:50])
    assert (
        gateway_harness.score_count and INITIAL_MODEL_FILENAME in gateway_harness.gateway.scoring.model_error
    )


def test_the_first_model_scores_what_came_before_it_and_is_kept(
    dam, readings, broker, start_gateway, tmp_path
):
    expected = as_csv(dam.site, Monitor(dam.site, dam.model).score_readings(group_by_channel(readings[:600])))
    gateway = start_gateway("--broker", broker.url, site=dam.site_file)
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(readings[:300], dam.site.name))
        gateway.wait_until_scored(1, stored=300)
        gateway.stop()
        gateway.options += ["--model", dam.model_file]
        gateway.start().stop()
        (tmp_path / "bad.model").write_bytes(b"garbage")
        run = ["run", gateway.site_file, "--state", gateway.state, "--broker", broker.url]
        assert (
            "not a damsight model"
            in run_edge_command(*run, "--model", tmp_path / "bad.model", check=False).stderr
        )
        del gateway.options[-2:]
        gateway.start()
        logger.publish_messages(as_messages(readings[300:600], dam.site.name))
    assert gateway.wait_until_scored(len(expected) - 1).model_sha256 == dam.model.sha256
    assert gateway.read_scores_csv() == expected

    # systemd passes the same --model at every start, even after the site file has changed.
    gateway.stop()
    gateway.site_file.write_text(dam.site_file.read_text().replace('"mm"', '"cm"'))
    gateway.options += ["--model", dam.model_file]
    assert "retrain" in gateway.start().wait_for_status(lambda status: status.alerts).problems["model"]


def test_the_models_file_is_kept_in_the_database_and_not_in_memory(dam, gateway_harness):
    assert gateway_harness.store.models.get_model_content(dam.model.sha256) == dam.model.content
    assert (gateway_harness.gateway.model.sha256, gateway_harness.gateway.model.content) == (
        dam.model.sha256,
        b"",
    )
