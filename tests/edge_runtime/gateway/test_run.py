"""`damsight-edge run` and the commands around it, as real processes with a real broker."""

import json
import select
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from edge_runtime.protocol import messages
from edge_runtime.service.status import read_status
from edge_runtime.site.file import parse_site
from edge_runtime.store.quarantine import MAX_REFUSALS
from edge_runtime.times import to_iso
from tests.support.broker import Peer, run_mosquitto, wait_until
from tests.support.gateway import (
    SITE,
    START,
    as_csv,
    as_messages,
    generate_scans,
    read_peak_megabytes,
    replay_to_csv,
    run_edge_command,
)
from tests.support.proxy import Proxy
from trainer.broker import run_local_broker

ALTO = parse_site(SITE)


@pytest.mark.parametrize("kind", ["default", "3.1.1", "amqtt"])
def test_readings_are_stored_scored_and_published(kind, start_gateway):
    readings = generate_scans(100)
    run_broker = run_local_broker if kind == "amqtt" else run_mosquitto
    with run_broker() as broker, Peer(broker.port, "damsight/alto/#") as peer:
        gateway = start_gateway("--broker", broker.url + ("?mqtt=3.1.1" if kind == "3.1.1" else ""))
        peer.publish_messages(as_messages(readings))
        assert gateway.wait_until_scored(200).stored == 300
        assert gateway.read_scores_csv() == replay_to_csv(ALTO, readings)

        def get_published_scores():
            batches = [
                messages.decode_scores(p)[0] for topic, p in list(peer.messages) if topic.endswith("/scores")
            ]
            return as_csv(ALTO, sorted(score for batch in batches for score in batch))

        wait_until(lambda: get_published_scores() == replay_to_csv(ALTO, readings))
        statuses = [line.split(",")[7] for line in get_published_scores() if ",P2," in line]
        changes = [now for before, now in zip([None, *statuses], statuses, strict=False) if now != before]
        assert "alarm" in changes
        wait_until(lambda: [change["status"] for change in peer.get_json_payloads("/point/P2")] == changes)
        wait_until(lambda: peer.get_json_payloads("/status"))
        gateway.stop()
        wait_until(lambda: not peer.get_json_payloads("/status")[-1]["running"])
    stopped = json.loads(run_edge_command("status", "--state", gateway.state, "--json").stdout)
    assert (stopped["scored"], stopped["model_sha256"], stopped["running"]) == (200, None, False)
    assert gateway.read_scores_csv() == replay_to_csv(ALTO, readings)


def test_feed_loses_no_readings_with_a_short_broker_queue(mosquitto, start_gateway, tmp_path):
    broker, readings = mosquitto(), generate_scans(3000)
    rows = [
        f"{to_iso(a.time)},{a.value},{b.value},{c.value}"
        for a, b, c in zip(*[iter(readings)] * 3, strict=True)
    ]
    (tmp_path / "history.csv").write_text("\n".join(["time,level,P1,P2", *rows]))
    gateway = start_gateway("--broker", broker.url + "?mqtt=3.1.1")
    program = [sys.executable, "-c", "from trainer.cli import main; main()"]
    arguments = [gateway.site_file, tmp_path / "history.csv", "--broker", broker.url, "--from", "2020-01-11"]
    with subprocess.Popen([*program, "feed", *arguments], stdout=subprocess.PIPE, text=True) as feed:
        gateway.wait_for_status(lambda status: status.stored)
        gateway.kill()  # the extreme case of a slow consumer
        gateway.start()
        assert "has taken all 8,520 readings" in feed.communicate(timeout=120)[0]
    expected = [r for r in readings if r.channel == "level" or to_iso(r.time) >= "2020-01-11"]
    assert gateway.wait_until_scored(5520).stored == len(expected)
    assert gateway.read_scores_csv() == replay_to_csv(ALTO, expected)


def test_the_gateway_resubscribes_after_the_broker_loses_its_session(broker, broker_proxy, start_gateway):
    gateway = start_gateway("--broker", broker_proxy.url)
    broker_proxy.accepting = False
    gateway.wait_for_status(lambda status: "broker" in status.problems)
    health_result = run_edge_command("health", "--state", gateway.state, check=False)
    assert (health_result.returncode, health_result.stdout.startswith(f"broker: {broker_proxy.url}")) == (
        1,
        True,
    )
    broker.stop()
    broker.start()
    broker_proxy.accepting = True
    gateway.wait_for_status(lambda status: status.links["broker"])
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(generate_scans(2)))
    gateway.wait_until_scored(4)
    health_result = run_edge_command("health", "--state", gateway.state, check=False)
    assert health_result.returncode == 1 and health_result.stdout.startswith("routes: nobody gets a message")
    gateway.site_file.write_text(gateway.site_file.read_text() + "\n[alerts]\nnotified_elsewhere = true\n")
    gateway.reload()
    wait_until(lambda: read_status(gateway.state).healthy, "the reload")
    assert run_edge_command("health", "--state", gateway.state).stdout == "healthy\n"


def test_systemd_is_notified_and_a_reload_applies_new_topics_and_calibrations(
    broker, start_gateway, tmp_path
):
    notifications = set()

    def has_notified(line):
        with suppress(BlockingIOError):
            notifications.update(systemd.recv(4096, socket.MSG_DONTWAIT).decode().splitlines())
        return line in notifications

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, Peer(broker.port) as logger:
        systemd.bind(str(tmp_path / "notify"))
        gateway = start_gateway("--broker", broker.url, env={"NOTIFY_SOCKET": str(tmp_path / "notify")})
        wait_until(lambda: has_notified("READY=1") and has_notified("WATCHDOG=1"))
        logger.publish_messages(as_messages(generate_scans(50)))
        gateway.wait_until_scored(100)

        gateway.site_file.write_text(SITE + "oops")
        gateway.reload()
        assert (
            "earlier one still counts"
            in gateway.wait_for_status(lambda s: "site" in s.problems).problems["site"]
        )
        edited = SITE + 'calibration = [{ scale = 2 }]\n[[sources]]\ntopic = "plc/+"\nformat = "number"\n'
        gateway.site_file.write_text(edited)
        gateway.reload()
        gateway.wait_for_status(lambda status: status.healthy and status.links["broker"])
        assert gateway.read_scores_csv() == replay_to_csv(parse_site(edited), generate_scans(50))
        logger.publish_messages(
            [("plc/P1", str(value)) for value in range(100)]
        )  # many within one millisecond
        assert gateway.wait_until_scored(200).refused == 0
        wait_until(lambda: has_notified("RELOADING=1"))
        while has_notified(None) or select.select([systemd], [], [], 0)[0]:
            pass
        gateway.stop()
        wait_until(lambda: has_notified("STOPPING=1"))


def test_invalid_messages_are_counted_in_bounded_memory_and_scoring_continues(mosquitto, start_gateway):
    broker = mosquitto("max_queued_messages 0")
    gateway = start_gateway("--broker", broker.url)
    before = read_peak_megabytes(gateway.process.pid)
    invalid_payloads = [
        b"\xff\x00",
        b"[" * 100_000,
        b'{"time": "soon", "value": 1}',
        b"\x1b[2J",
        b"7" * 6_000_000,
    ]
    flood = [(f"damsight/alto/in/unknown{number}", b"1") for number in range(MAX_REFUSALS + 500)]
    with Peer(broker.port) as logger:
        logger.publish_messages(
            [("damsight/alto/in/P1", b"7" * 100_000_000)]
        )  # exceeds the gateway's maximum packet size
        logger.publish_messages(
            [
                *flood,
                *(("damsight/alto/in/P1", payload) for payload in invalid_payloads),
                *as_messages(generate_scans(2)),
            ]
        )
    assert gateway.wait_until_scored(4).refused == len(flood) + len(invalid_payloads)
    assert read_peak_megabytes(gateway.process.pid) - before < 50
    assert len(gateway.read_refusals()) == MAX_REFUSALS
    output = run_edge_command("refused", "--state", gateway.state, "--last", 3).stdout
    assert "soon" in output and "\x1b" not in output and "10,505 set aside" in output
    assert len(gateway.log.splitlines()) < 10


def test_a_retained_reading_that_comes_again_is_stored_once(broker, start_gateway):
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(generate_scans(1)), retain=True)
        gateway = start_gateway("--broker", broker.url)
        gateway.wait_until_scored(2)
        gateway.stop()
        gateway.start()
        logger.publish_messages(as_messages(generate_scans(2)[3:]))
    status = gateway.wait_until_scored(4)
    assert (status.stored, status.scored, status.refused) == (6, 4, 0)


def test_manual_readings_keep_their_origin_whether_or_not_the_gateway_runs(broker, start_gateway, tmp_path):
    gateway = start_gateway("--broker", broker.url, state=tmp_path / ("a long path " * 10))

    def enter_reading(*arguments):
        return run_edge_command(
            "enter", "--state", gateway.state, "--by", "night shift", *arguments, check=False
        )

    with Peer(broker.port, "damsight/alto/readings") as hub:
        assert (
            "Stored P1 = -1.5"
            in enter_reading("P1", "-1.5", "--time", "2020-07-02 12:00", "--note", "dipped").stdout
        )
        assert "another value, -1.5" in enter_reading("P1", "3", "--time", "2020-07-02 12:00").stderr
        assert "is it P1" in enter_reading("p1", "3").stderr
        assert "future" in enter_reading("P1", "3", "--time", "2202-07-02").stderr
        assert "finite" in enter_reading("P1", "nan").stderr
        gateway.wait_until_scored(1)
        gateway.stop()
        assert (
            "when the gateway next starts" in enter_reading("P1", "101", "--time", "2020-07-01T00:00Z").stdout
        )
        gateway.start().wait_until_scored(2)
        origins = {"manual: night shift (dipped)", "manual: night shift"}
        wait_until(lambda: {batch["origin"] for batch in hub.get_json_payloads("readings")} == origins)
    assert run_edge_command("readings", "--state", gateway.state).stdout.splitlines() == [
        "time,channel,value,origin,state,by,remark,earlier",
        "2020-07-01T01:00:00+01:00,P1,101.0,manual: night shift,,night shift,,",
        "2020-07-02T12:00:00+01:00,P1,-1.5,manual: night shift (dipped),,night shift,dipped,",
    ]
    assert ",alarm," in gateway.read_scores_csv()[1]


def test_a_state_directory_serves_one_gateway_and_one_site(broker, start_gateway):
    gateway = start_gateway("--broker", broker.url)
    run = ["run", gateway.site_file, "--state", gateway.state, "--broker", broker.url]
    assert "already running" in run_edge_command(*run, check=False).stderr
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(generate_scans(20)))
    gateway.wait_until_scored(40)
    filtered_scores = run_edge_command(
        "scores", "--state", gateway.state, "--point", "P2", "--from", "2020-01-01 18:00"
    ).stdout
    assert filtered_scores.splitlines()[1:] == gateway.read_scores_csv()[-3::2]
    metrics = run_edge_command("status", "--state", gateway.state, "--prometheus").stdout
    assert 'damsight_scores_total{site="alto"} 40.0\n' in metrics
    gateway.stop()
    gateway.site_file.write_text(SITE.replace("alto", "baixo"))
    assert "holds the site 'alto'" in run_edge_command(*run, check=False).stderr


def test_a_live_backup_restores_history_alarms_and_unsent_messages(broker, start_gateway, tmp_path):
    readings = [
        r._replace(value=150.0) if r.channel == "P1" and r.time > START else r for r in generate_scans(40)
    ]
    with run_mosquitto() as centre, Proxy(centre.port) as uplink_proxy, Peer(broker.port) as logger:
        uplink_proxy.accepting, options = False, ("--broker", broker.url, "--uplink", uplink_proxy.url)
        gateway = start_gateway(*options)
        logger.publish_messages(as_messages(readings[:60]))
        gateway.wait_until_scored(40)
        run_edge_command("backup", "--state", gateway.state, "--out", tmp_path / "copy")
        assert (
            "new directory"
            in run_edge_command("backup", "--state", gateway.state, "--out", tmp_path, check=False).stderr
        )
        gateway.kill()
        before = json.loads(run_edge_command("alerts", "--state", gateway.state, "--json").stdout)
        shutil.rmtree(gateway.state)

        with Peer(centre.port, "damsight/alto/readings") as hub:
            uplink_proxy.accepting = True
            restored = start_gateway(*options, state=tmp_path / "copy")
            logger.publish_messages(as_messages(readings[60:]))
            restored.wait_until_scored(80)
            wait_until(
                lambda: (
                    len({tuple(r) for batch in hub.get_json_payloads("") for r in batch["readings"]}) == 120
                )
            )
        restored.stop()
    assert restored.read_scores_csv() == replay_to_csv(ALTO, readings)
    after = json.loads(run_edge_command("alerts", "--state", restored.state, "--json").stdout)
    assert before and {alert["id"] for alert in before} <= {alert["id"] for alert in after}


@pytest.mark.parametrize("command", ["scores", "status"])
def test_a_missing_state_directory_is_reported_and_not_created(tmp_path, command):
    assert "no gateway has run" in run_edge_command(command, "--state", tmp_path / "typo", check=False).stderr
    assert not (tmp_path / "typo").exists()
