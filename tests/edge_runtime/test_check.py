import json
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from edge_runtime.cli import main
from edge_runtime.service.supervisor import DatabaseSupervisor
from edge_runtime.store.database import StoreError
from tests.support.alerting import build_route_toml
from tests.support.broker import Peer, wait_until
from tests.support.decoding import build_source_toml, encode_metric, encode_sparkplug_payload
from tests.support.gateway import EDGE_COMMAND, SITE, as_messages, generate_scans

VIBRATING_WIRE_CHANNEL = (
    '[channels.VW]\nrole = "point"\nunit = "m"\ncalibration = [{ hertz = true, scale = 0.5 }]\n'
)


def run_check(tmp_path, *options, site=SITE):
    (tmp_path / "site.toml").write_text(site)
    return CliRunner().invoke(main, ["check", str(tmp_path / "site.toml"), *map(str, options)])


@contextmanager
def start_listener(tmp_path, *options, site=SITE):
    """Start `damsight-edge check`. Yield the process and a function that waits for a text in its output."""
    (tmp_path / "site.toml").write_text(site)
    log = tmp_path / "check.log"
    command = [*EDGE_COMMAND, "check", tmp_path / "site.toml", "--seconds", "300", *options]

    def wait_for_output(expected_text):
        return wait_until(lambda: expected_text in log.read_text() and log.read_text(), expected_text)

    with log.open("w") as log_file, subprocess.Popen(command, stdout=log_file, stderr=log_file) as process:
        try:
            wait_for_output("Listening")
            yield process, wait_for_output
        finally:
            process.kill()


def test_a_wrong_source_is_named(tmp_path):
    result = run_check(
        tmp_path, "--offline", site=SITE + build_source_toml("a", "number", 'channel = "Level"')
    )
    assert result.exit_code == 1
    assert "sources[0] (a): the site has no channel 'Level': is it 'level'?" in result.output


def test_checks_continue_after_a_failure(tmp_path):
    invalid_file = tmp_path / "junk"
    invalid_file.write_text("neither model nor key")
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        url = f"mqtt://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        result = run_check(tmp_path, "--model", invalid_file, "--trust", invalid_file, "--broker", url)
    assert result.exit_code == 1
    assert "model   FAILED" in result.output
    assert "trust   FAILED" in result.output
    assert "broker  FAILED" in result.output
    assert "Connection refused" in result.output


@pytest.mark.parametrize(
    "table",
    [
        '[gateway.broker]\nusername = "gateway"\npassword_file',
        '[[alerts.routes]]\nname = "duty"\nto_file',
        "[page]\nlogins_file",
    ],
)
def test_a_missing_secret_is_found_offline(tmp_path, table):
    result = run_check(tmp_path, "--offline", site=f'{SITE}{table} = "credentials/absent"\n')
    assert result.exit_code == 1
    assert re.search("FAILED.*credentials/absent", result.output)


def test_kinds_of_alert_that_reach_nobody_are_named(tmp_path):
    routes = build_route_toml("duty", "json://dam.example", kinds=["behaviour"])
    routes += build_route_toml("chief", "json://dam.example", escalation=True)
    assert "told at once of: instrument, model" in run_check(tmp_path, "--offline", site=SITE + routes).output


def test_a_model_is_tried_against_the_site(tmp_path, dam):
    matching = run_check(tmp_path, "--offline", "--model", dam.model_file, site=dam.site_file.read_text())
    assert (matching.exit_code, "model   ok" in matching.output) == (0, True)
    mismatching = run_check(tmp_path, "--offline", "--model", dam.model_file)
    assert (mismatching.exit_code, "model   FAILED" in mismatching.output) == (1, True)


def test_it_shows_readings_refusals_and_silent_channels(tmp_path, broker):
    site = SITE + VIBRATING_WIRE_CHANNEL + build_source_toml("plc/+", "number")
    future_payload = json.dumps({"time": time.time() + 3 * 3600, "value": -9999})
    with (
        start_listener(tmp_path, "--broker", broker.url, site=site) as (process, wait_for_output),
        Peer(broker.port) as peer,
    ):
        peer.publish_messages([("plc/VW", "3000"), ("damsight/alto/in/P1", future_payload)])
        peer.publish_messages(
            [("damsight/alto/in/P2", '{"time": 5, "value": 1}'), ("plc/level", "\x1b[2Jfull")]
        )
        wait_for_output("payload: ?[2Jfull")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
        output = wait_for_output("Silent: level, P2")
    assert "VW = 4500 m (raw 3000) at" in output
    assert "3 hours AHEAD" in output
    assert "FAULT: the logger sent an error code" in output
    assert "REFUSED: P2 is stamped 1970-01-01T00:00:05" in output
    assert "Messages: 4, with refusals: 2" in output


def test_it_asks_for_a_rebirth_only_when_told_to(tmp_path, broker):
    site = SITE + build_source_toml("spBv1.0/G/+/+", "sparkplug")
    with Peer(broker.port, "spBv1.0/G/NCMD/+") as node:
        for name, options, expected_text in (
            ("A", [], "add --rebirth"),
            ("B", ["--rebirth"], "asked the node"),
        ):
            with start_listener(tmp_path, "--broker", broker.url, *options, site=site) as (
                _,
                wait_for_output,
            ):
                node.publish_messages(
                    [
                        (
                            f"spBv1.0/G/NDATA/{name}",
                            encode_sparkplug_payload(3, encode_metric(alias=1, double=1.0)),
                        )
                    ]
                )
                wait_for_output(expected_text)
                wait_until(lambda name=name: name == "A" or node.messages)
    assert [topic for topic, _ in node.messages] == ["spBv1.0/G/NCMD/B"]


def test_a_gateways_session_is_left_alone(tmp_path, mosquitto, start_gateway):
    broker, site = mosquitto(), SITE + '[gateway.broker]\nclient_id = "the-gateway"\n'
    gateway = start_gateway("--broker", broker.url, site=site)
    gateway.stop()
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(generate_scans(5)))
    result = run_check(tmp_path, "--broker", broker.url, "--uplink", broker.url, "--seconds", 0.1, site=site)
    assert result.exit_code == 0
    assert "uplink  ok" in result.output
    assert gateway.start().wait_until_scored(10).scored == 10


def test_an_old_sqlite_fails_the_check_and_the_start_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    expected_text = "this Python uses SQLite 3.34.1, and damsight needs 3.37"
    checked = run_check(tmp_path, "--offline")
    assert checked.exit_code == 1 and expected_text in checked.output
    with pytest.raises(StoreError, match=expected_text):
        DatabaseSupervisor(tmp_path, lambda database: None).ensure_worker()


def test_a_limit_that_can_never_be_passed_fails(tmp_path):
    result = run_check(
        tmp_path, "--offline", site=SITE.replace("limits = { high", "range = [0, 90]\nlimits = { high")
    )
    assert result.exit_code == 1
    assert "FAILED  channels.P1.limits.high lies outside its `range`" in result.output
