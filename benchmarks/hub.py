"""Measure the hub behind Mosquitto, with simulated gateways of 100 points that are read every ten minutes.

Every ten minutes a gateway sends one message of readings, one of scores and ten heartbeats; one gateway in twenty
has an alarm. The hub compares each heartbeat, and sends each gateway one question that is not answered. All
gateways share one connection. The hub first processes a backlog, then live traffic at `--speed` times the real
rate, during which `damsight fleet` and the page are timed. `--checkout DIR` measures only the backlog, with the hub
of the checkout in DIR.
"""

import argparse
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import msgspec
import psutil

from benchmarks.commands import DAMSIGHT
from edge_runtime.alerts import lifecycle
from edge_runtime.alerts.alert import Condition, LogEntry
from edge_runtime.alerts.publish import ALERTS
from edge_runtime.clock import get_system_time
from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.mqtt.link import Link, poll_links
from edge_runtime.protocol import messages, topics
from edge_runtime.protocol.catch_up import Inventory
from edge_runtime.protocol.description import SITE, encode_site
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, MINUTE
from export.hub.fleet import open_hub_store
from tests.support.broker import run_mosquitto, wait_until
from tests.support.gateway import read_peak_megabytes
from tests.support.hub import HubProcess, build_heartbeat

POINTS = [f"PZ-{number:03}" for number in range(100)]
LOADS = {"level": "level", "air": "temperature", "rain": "rain"}
SCAN_INTERVAL = 10 * MINUTE
IDLE_CPU_PERCENT = 2
BROKER_SETTINGS = "max_queued_messages 10000000\nmax_inflight_messages 1000"

Message = tuple[str, bytes]


def generate_initial_messages(sites: list[str]) -> Iterator[Message]:
    """Yield a description for each of `sites`, and an alarm for every twentieth."""
    roles = LOADS | dict.fromkeys(POINTS, "point")
    channels = "".join(f'[channels.{name}]\nrole = "{role}"\n' for name, role in roles.items())
    description, now = parse_site(f'name = "dam"\ntimezone = "UTC"\n{channels}'), get_system_time()
    for site in sites:
        yield topics.build_topic(site, SITE), encode_site(msgspec.structs.replace(description, name=site))
    for site in sites[::20]:
        condition_fields = {
            "check": "behaviour",
            "channel": POINTS[0],
            "cause": "band",
            "reason": "outside its band",
        }
        alert, event = lifecycle.create_alert(
            site, Condition(kind="behaviour", level="alarm", time=now, **condition_fields), now
        )
        published = {"format": 1, "record": alert, "log": [LogEntry(now, event, alert.id)]}
        yield topics.build_topic(site, ALERTS, alert.id), msgspec.json.encode(published)


def generate_scan_messages(sites: list[str], scan_time: int) -> list[Message]:
    """Return the readings, scores and heartbeats that `sites` send in the ten minutes at `scan_time`."""
    rng, scan_messages = random.Random(scan_time), []
    for index, site in enumerate(sites):
        readings = [Reading(name, scan_time, round(rng.gauss(50, 1), 3)) for name in [*LOADS, *POINTS]]
        scores = [
            Score(
                scan_time,
                name,
                value,
                (expected := rng.gauss(50, 0.1)),
                expected - 2,
                expected + 2,
                expected,
                "normal",
            )
            for name, _, value in readings[len(LOADS) :]
        ]
        scan_messages += [
            (topics.build_topic(site, messages.READINGS), payload)
            for payload in messages.encode_readings(readings, "mqtt")
        ]
        scan_messages += [
            (topics.build_topic(site, messages.SCORES), payload)
            for payload in messages.encode_scores(scores, scan_time, "0" * 64)
        ]
        for site_index in ((10 * index + heartbeat_index) % len(sites) for heartbeat_index in range(10)):
            alerts = {} if site_index % 20 else {"alarm": 1}
            fields = {"alerts": alerts, "inventory": Inventory(0), "outbox": {"uplink": 1}}
            scan_messages.append(build_heartbeat(sites[site_index], model="2026-12-31-0123abcd", **fields))
    return scan_messages


def send_messages(link: Link, messages: list[Message], duration_seconds: float = 0) -> None:
    """Publish `messages` evenly over `duration_seconds`, and wait for the broker's acknowledgements."""
    started = time.monotonic()
    for index, message in enumerate(messages):
        while (
            delay_seconds := started + duration_seconds * index / len(messages) - time.monotonic()
        ) > 0 or not link.can_publish:
            poll_links([link], delay_seconds if link.can_publish else 0.1)
        link.publish_message(*message)
    link.wait_until(lambda: not link.in_flight_count, 60)


def wait_for_scores(hub: HubProcess, count: int) -> None:
    """Wait until `hub` has stored `count` scores in total."""
    with open_hub_store(hub.state) as store:
        wait_until(
            lambda: store.database.query_scalar("SELECT total(scored) FROM sites") == count, "the hub", 3600
        )


def measure_cpu_until_idle(process: psutil.Process) -> float:
    """Return the CPU seconds that `process` has used once its deferred work, such as hashing, is done."""
    while process.cpu_percent(interval=2) > IDLE_CPU_PERCENT:
        pass
    return sum(process.cpu_times()[:2])


def measure_fleet_latency(hub: HubProcess) -> tuple[float, float]:
    """Return the median seconds for `damsight fleet`, including Python's startup, and for `/api/fleet`."""
    command_seconds, page_seconds, url = [], [], f"{hub.get_status().page}api/fleet"
    for _ in range(5):
        started = time.monotonic()
        subprocess.run([*DAMSIGHT, "fleet", "--state", hub.state], check=True, stdout=subprocess.DEVNULL)
        command_seconds.append((command_end := time.monotonic()) - started)
        with urlopen(url) as response:
            response.read()
        page_seconds.append(time.monotonic() - command_end)
    return statistics.median(command_seconds), statistics.median(page_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateways", type=int, default=1000)
    parser.add_argument("--backlog", type=int, default=6, help="scans of each gateway")
    parser.add_argument("--speed", type=float, default=20)
    parser.add_argument("--checkout", type=Path, help="the directory of the version to measure")
    arguments = parser.parse_args()
    sites = [f"dam-{number:04}" for number in range(arguments.gateways)]
    scores_per_scan, scan_count = len(sites) * len(POINTS), arguments.backlog
    # The live scan ends a day, which the hub then downsamples for its plots.
    midnight = get_system_time() // DAY * DAY
    with (
        tempfile.TemporaryDirectory() as directory,
        run_mosquitto(BROKER_SETTINGS) as broker,
        HubProcess(Path(directory), broker.url, checkout=arguments.checkout) as hub,
        closing(Link(parse_endpoint(broker.url), "gateways", persistent_session=False)) as link,
        ThreadPoolExecutor(1) as pool,
    ):
        startup_cpu_seconds = sum(psutil.Process(hub.start().process.pid).cpu_times()[:2])
        hub.stop()
        link.wait_until_connected()
        send_messages(link, list(generate_initial_messages(sites)))
        for scan in range(-scan_count, 0):
            send_messages(link, generate_scan_messages(sites, midnight + scan * SCAN_INTERVAL))
        started = time.monotonic()
        process = psutil.Process(hub.start(wait=False).process.pid)
        wait_for_scores(hub, scan_count * scores_per_scan)
        elapsed_seconds, cpu_seconds = time.monotonic() - started, measure_cpu_until_idle(process)
        print(f"{len(sites):,} simulated gateways of {len(POINTS)} points")
        print(
            f"Backlog of {scan_count} scans: {elapsed_seconds:.1f} s ({cpu_seconds:.1f} s of CPU, "
            f"of which {startup_cpu_seconds:.1f} s for the start), "
            f"{scan_count * scores_per_scan / elapsed_seconds:,.0f} readings "
            f"with their scores a second, {scan_count * SCAN_INTERVAL / 1000 / elapsed_seconds:.0f} times the true rate"
        )
        if arguments.checkout:
            return

        live_messages, seconds = (
            generate_scan_messages(sites, midnight),
            SCAN_INTERVAL / 1000 / arguments.speed,
        )
        cpu_seconds, latency_future = sum(process.cpu_times()[:2]), pool.submit(measure_fleet_latency, hub)
        send_messages(link, live_messages, seconds)
        send_end = time.monotonic()
        wait_for_scores(hub, (scan_count + 1) * scores_per_scan)
        print(
            f"Live at {arguments.speed:g} times the true rate: {time.monotonic() - send_end:.2f} s behind at the end, "
            f"{(sum(process.cpu_times()[:2]) - cpu_seconds) / seconds:.0%} of a core, "
            f"{read_peak_megabytes(process.pid):.0f} MiB at the peak"
        )
        print(
            "Meanwhile `damsight fleet` took {:.2f} s, and the page's data {:.2f} s".format(
                *latency_future.result()
            )
        )
        rows = hub.read_fleet_rows().values()
        assert (len(rows), sum(row["alarms"] for row in rows)) == (len(sites), len(sites[::20]))
        with open_hub_store(hub.state) as store:
            bytes_per_reading = store.database.bytes_used / (scan_count + 1) / scores_per_scan
        print(
            f"Disk: {bytes_per_reading:.0f} bytes for a reading and its score, "
            f"{bytes_per_reading * scores_per_scan * DAY / SCAN_INTERVAL / 1e9:.1f} GB a day"
        )


if __name__ == "__main__":
    main()
