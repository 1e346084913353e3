"""One gateway process, and the commands of the centre."""

import pytest

from edge_runtime.protocol.release import shorten_hex
from edge_runtime.readings import slice_readings
from edge_runtime.times import DAY
from tests.support.broker import Peer
from tests.support.gateway import as_messages, run_edge_command
from tests.support.releases import (
    SigningKey,
    clone_model,
    flatten_readings,
    make_model_fail_at,
    run_damsight,
    shift_model,
)


@pytest.fixture
def key(tmp_path):
    return SigningKey(tmp_path / "key")


@pytest.fixture
def start_trusting_gateway(dam, key, start_gateway):
    def start_on_broker(broker):
        options = "--broker", broker.url, "--model", dam.model_file, "--trust", key.public_file
        return start_gateway(*options, site=f"{dam.site_file.read_text()}[page]\nport = 0")

    return start_on_broker


@pytest.fixture
def save_model(tmp_path):
    def write_model_file(model):
        (path := tmp_path / f"{model.sha256}.model").write_bytes(model.content)
        return path

    return write_model_file


def feed_readings(dam, broker, gateway, first_day, last_day):
    readings = flatten_readings(
        dam.readings, dam.trained_until + first_day * DAY, dam.trained_until + last_day * DAY
    )
    scored = gateway.get_status().scored + sum(reading.channel in dam.site.points for reading in readings)
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(readings, dam.site.name))
    assert gateway.wait_until_scored(scored).scored == scored


def test_publish_reports_a_refusal_a_switch_and_both_kinds_of_roll_back(
    dam, broker, key, start_trusting_gateway, save_model, tmp_path
):
    gateway, options = start_trusting_gateway(broker), ["--key", key.file, "--broker", broker.url]
    feed_readings(dam, broker, gateway, 0, 60)
    new_model = clone_model(dam.model)
    untrusted_options = ["--key", SigningKey(tmp_path / "stranger").file, "--broker", broker.url]
    assert "unknown key" in run_damsight("publish", save_model(new_model), *untrusted_options, status=1)
    assert "it is worse" in run_damsight(
        "publish", save_model(shift_model(dam.model, crest=6)), *options, status=1
    )

    with Peer(broker.port, "damsight/+/release/#") as recorder:
        assert f"activated: {new_model.version} runs" in run_damsight(
            "publish", save_model(new_model), *options
        )
        assert f"activated: {dam.model.version} runs" in run_damsight("rollback", dam.site.name, *options)
        recorder.publish_messages(
            [message for message in recorder.messages if new_model.sha256 in str(message) and message[1]]
        )
    assert "older" in gateway.wait_for_status(lambda status: status.updates.refusal).updates.refusal.reason
    assert gateway.get_status().model_sha256 == dam.model.sha256

    fatal = int(dam.readings["crest"].slice_period(dam.trained_until + 70 * DAY).times[0])
    run_damsight(
        "publish",
        save_model(
            make_model_fail_at(dam.model, dam.site, slice_readings(dam.readings, dam.trained_until), fatal)
        ),
        *options,
    )
    feed_readings(dam, broker, gateway, 60, 90)
    status = gateway.get_status()
    assert (status.model_sha256, status.updates.release.outcome) == (dam.model.sha256, "rolled_back")
    assert not [line for line in gateway.read_scores_csv() if "no_model" in line]


def test_a_large_model_passes_a_small_packet_limit_and_a_kill(
    dam, mosquitto, key, start_trusting_gateway, save_model
):
    gateway, large = (
        start_trusting_gateway(broker := mosquitto("max_packet_size 20000")),
        clone_model(dam.model, megabytes=5),
    )
    gateway.kill()
    run_damsight(
        "publish", save_model(large), "--key", key.file, "--broker", broker.url, "--now", "--no-wait"
    )
    gateway.start().wait_for_status(lambda status: status.updates.release)
    gateway.kill()
    gateway.start().wait_for_status(lambda status: status.model_sha256 == large.sha256)
    gateway.kill()
    assert gateway.start().get_status().model_sha256 == large.sha256, "--model is only the first model"


def test_keys_are_replaced_while_the_gateway_is_offline(
    dam, broker, key, start_trusting_gateway, save_model, tmp_path
):
    gateway, spare = start_trusting_gateway(broker), SigningKey(tmp_path / "spare")
    gateway.stop()
    new_model, spare_key_options = clone_model(dam.model), ["--key", spare.file, "--broker", broker.url]
    old_key_options = ["--key", key.file, "--broker", broker.url]
    run_damsight("trust", dam.site.name, *old_key_options, "--also", spare.public_file, "--no-wait")
    run_damsight("trust", dam.site.name, *spare_key_options, "--alone", "--no-wait")
    run_damsight("publish", save_model(new_model), *spare_key_options, "--now", "--no-wait")
    status = gateway.start().wait_for_status(lambda status: status.model_sha256 == new_model.sha256)
    assert (status.updates.keys, status.updates.refusal) == ((shorten_hex(spare.public_key),), None)
    gateway.kill()
    gateway.start()
    assert "has been revoked" in run_damsight("publish", dam.model_file, *old_key_options, "--now", status=1)


def test_release_is_installed_from_a_file(dam, broker, key, start_trusting_gateway, save_model, tmp_path):
    gateway, new_model = start_trusting_gateway(broker), clone_model(dam.model, megabytes=0.3)
    broker.stop()
    run_damsight("publish", save_model(new_model), "--key", key.file, "--out", tmp_path / "stick", "--now")
    [release] = (tmp_path / "stick").iterdir()
    (corrupt_file := tmp_path / "spoilt").write_bytes(release.read_bytes()[:-1] + b"!")
    for path, expected_message in ((corrupt_file, "bytes were changed"), (dam.model_file, "no release")):
        result = run_edge_command("install", path, "--state", gateway.state, check=False)
        assert result.returncode == 1 and expected_message in result.stderr
    assert (
        f"activated: {new_model.version} runs"
        in run_edge_command("install", release, "--state", gateway.state).stdout
    )
    gateway.stop()
    assert gateway.get_status().model_sha256 == new_model.sha256
    assert "start it" in run_edge_command("install", release, "--state", gateway.state, check=False).stderr
