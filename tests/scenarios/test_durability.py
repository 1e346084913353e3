"""Kills, outages, a full disk and a damaged database, with real processes and a real Mosquitto."""

import resource
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from edge_runtime.protocol import messages
from edge_runtime.readings import Reading, slice_readings
from edge_runtime.site.file import parse_site
from edge_runtime.store.store import DATABASE_FILENAME
from edge_runtime.times import MINUTE
from tests.support.alerting import build_route_toml, run_webhook_server
from tests.support.broker import PERSISTENT_SETTINGS, Peer, wait_until
from tests.support.fault_injection import run_fault_injection
from tests.support.gateway import (
    EDGE_COMMAND,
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
from trainer.replay import iter_in_time_order

ALTO = parse_site(SITE)


def get_forwarded_rows(hub, level):
    decode = messages.decode_scores if level == messages.SCORES else messages.decode_readings
    return [
        row for topic, payload in list(hub.messages) if topic.endswith(level) for row in decode(payload)[0]
    ]


def test_kills_restarts_and_disconnections_lose_and_duplicate_nothing(mosquitto, dam, tmp_path):
    readings = list(iter_in_time_order(dam.site, slice_readings(dam.readings, dam.trained_until)))
    fault_counts = run_fault_injection(tmp_path, dam.site_file, dam.model_file, readings, kills=6, seed=1)
    assert len(fault_counts) == 7


def test_month_of_backlog_is_delivered_alerts_first_in_constant_memory(mosquitto, start_gateway):
    points = [f"P{number}" for number in range(50)]
    site = 'name = "alto"\ntimezone = "UTC"\n[[sources]]\ntopic = "logger"\nformat = "senml"\n'
    site += "".join(f'[channels.{point}]\nrole = "point"\n' for point in points)
    site += "limits = { high = 1000 }\n"  # of the last point, which passes it on the last day

    def generate_messages(first_day, last_day):
        for scan in range(first_day * 144, last_day * 144):
            value = scan * 7919 % 1009 / 7 + 1000 * (scan > 29 * 144)
            values = ",".join(f'{{"n":"{point}","v":{value}}}' for point in points[1:])
            yield "logger", f'[{{"bt":{(START + scan * 10 * MINUTE) // 1000},"n":"P0","v":1}},{values}]'

    broker, centre, total = mosquitto(PERSISTENT_SETTINGS), mosquitto(PERSISTENT_SETTINGS), 30 * 144 * 50
    with Proxy(centre.port) as proxy, Peer(broker.port) as logger, Peer(centre.port, "damsight/#") as hub:
        proxy.accepting = False
        gateway = start_gateway("--broker", broker.url, "--uplink", proxy.url, site=site)
        logger.publish_messages(generate_messages(0, 8))
        gateway.wait_until_scored(8 * 144 * 50)
        initial_peak_megabytes = read_peak_megabytes(gateway.process.pid)
        logger.publish_messages(generate_messages(8, 30))
        assert "uplink" in gateway.wait_until_scored(total).problems
        proxy.accepting = True
        gateway.wait_for_status(lambda status: not status.outbox)
        assert read_peak_megabytes(gateway.process.pid) - initial_peak_megabytes < 10
        wait_until(lambda: len(set(get_forwarded_rows(hub, messages.READINGS))) == total)
        wait_until(lambda: len({score[:2] for score in get_forwarded_rows(hub, messages.SCORES)}) == total)
        gateway.kill()
    order = [topic.split("/")[2] for topic, _ in hub.messages]
    assert (order[0], hub.get_json_payloads(hub.messages[0][0])[0]["channel"]) == ("alerts", "P49")
    assert messages.POINT not in order[order.index(messages.READINGS) :]


def test_while_writes_fail_nothing_is_acknowledged_and_work_resumes_by_itself(mosquitto, start_gateway):
    broker, readings = mosquitto(PERSISTENT_SETTINGS), generate_scans(300)

    def limit_file_size(size):
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with Peer(broker.port, "damsight/alto/status") as logger, run_webhook_server() as hook:
        gateway = start_gateway("--broker", broker.url, site=SITE + build_route_toml("duty", hook.url))
        for part, killed in ((readings[:450], False), (readings[450:], True)):
            stored, logger.messages[:] = gateway.get_status().stored, []
            limit_file_size(4096)
            logger.publish_messages(as_messages(part))
            assert gateway.wait_for_status(lambda status: "disk" in status.problems).stored == stored
            wait_until(
                lambda: any(
                    "disk" in heartbeat["problems"] for heartbeat in logger.get_json_payloads("status")
                )
            )
            wait_until(lambda: any("disk fails" in message["title"] for message in hook.received))
            if killed:  # so only the broker still has them
                gateway.kill()
                gateway.start()
            else:
                limit_file_size(resource.RLIM_INFINITY)
            gateway.wait_for_status(lambda status: status.healthy and status.stored == stored + len(part))  # noqa: B023
        gateway.wait_until_scored(600)
        gateway.stop()
    assert gateway.read_scores_csv() == replay_to_csv(ALTO, readings)


@pytest.fixture
def small_disk(tmp_path):
    """Arguments for a gateway whose state directory is a 6 MB tmpfs in a private mount namespace."""
    state = tmp_path / "state"
    state.mkdir()
    prefix = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=6m tmpfs "$0" && exec "$@"', str(state)]
    with suppress(OSError):
        if subprocess.run([*prefix, "true"]).returncode == 0:
            return {"program": [*prefix, *EDGE_COMMAND], "wait": False}
    pytest.skip("this system does not let a test mount a small file system")


def test_gateway_recovers_from_a_full_file_system(mosquitto, start_gateway, small_disk):
    broker, readings = mosquitto(PERSISTENT_SETTINGS), generate_scans(500)
    gateway = start_gateway("--broker", broker.url, **small_disk)
    gateway.state = Path(f"/proc/{gateway.process.pid}/root") / gateway.state.relative_to("/")
    gateway.wait_for_status(lambda status: status.links["broker"])
    filler_file = gateway.state / "ballast"
    with pytest.raises(OSError, match="No space"):
        filler_file.write_bytes(bytes(7_000_000))
    with Peer(broker.port, "damsight/alto/#") as peer:
        peer.publish_messages(as_messages(readings))
        assert gateway.wait_for_status(lambda status: "full" in status.problems.get("disk", "")).stored == 0
        wait_until(
            lambda: any("disk" in heartbeat["problems"] for heartbeat in peer.get_json_payloads("status"))
        )
        filler_file.unlink()
        gateway.wait_for_status(lambda status: status.healthy and status.scored == 1000)
        wait_until(
            lambda: as_csv(ALTO, get_forwarded_rows(peer, messages.SCORES)) == replay_to_csv(ALTO, readings)
        )


def overwrite_bytes(path, start, count):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xa5" * count)


PAGE_SIZE, LEAF_PAGE_TYPE = 1024, 0x0A  # of SQLite; the type is a page's first byte
DAMAGE = {
    "header": lambda path: overwrite_bytes(path, 0, 100),
    "middle": lambda path: overwrite_bytes(path, path.stat().st_size // 3, path.stat().st_size // 3),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_corrupt_database_is_preserved_and_monitoring_continues(mosquitto, start_gateway, damage):
    broker, readings = mosquitto(PERSISTENT_SETTINGS), generate_scans(1000)
    gateway = start_gateway("--broker", broker.url)
    with Peer(broker.port, "damsight/alto/point/P1") as peer:
        peer.publish_messages(as_messages(readings))
        gateway.wait_until_scored(2000)
        gateway.stop()
        damage(gateway.state / DATABASE_FILENAME)
        gateway.start()
        alarming = Reading("P1", readings[-1].time + MINUTE, 200)
        peer.publish_messages(as_messages([*readings[-90:], alarming]))
        wait_until(lambda: any(change["measured"] == 200 for change in peer.get_json_payloads("P1")))
    status = gateway.wait_for_status(lambda status: not status.rescoring and "disk" not in status.problems)
    (preserved_file,) = gateway.state.glob(f"damaged-*/{DATABASE_FILENAME}")
    assert preserved_file.parent.name in status.problems["database"]
    assert gateway.read_scores_csv()[-1] == replay_to_csv(ALTO, [*readings, alarming])[-1]


def test_corruption_detected_by_a_reader_triggers_recovery(mosquitto, start_gateway):
    broker = mosquitto(PERSISTENT_SETTINGS)
    gateway = start_gateway("--broker", broker.url)
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages(generate_scans(1000)))
    gateway.wait_until_scored(2000)
    gateway.stop()
    gateway.start()  # its check at the start has passed, and it has the pages in its cache
    path = gateway.state / DATABASE_FILENAME
    content = path.read_bytes()
    leaves = (start for start in range(0, len(content), PAGE_SIZE) if content[start] == LEAF_PAGE_TYPE)
    overwrite_bytes(
        path, next(start for start in leaves if b"unrated" in content[start : start + PAGE_SIZE]), PAGE_SIZE
    )
    assert "is damaged" in run_edge_command("scores", "--state", gateway.state, check=False).stderr
    gateway.wait_for_status(lambda status: "database" in status.problems)
    assert gateway.read_scores_csv()[-1] == replay_to_csv(ALTO, generate_scans(1000))[-1]
