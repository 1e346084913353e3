"""Measures a gateway with its page and alerts enabled: latency, disk writes, idle CPU load and memory.

    python -m benchmarks.gateway_live

The dams are simulated, with real models. It needs Mosquitto and Linux.
"""

import json
import sqlite3
import time
from contextlib import closing

import click
import numpy as np
import psutil
import requests

from benchmarks.gateway_setup import (
    BenchmarkDam,
    directory_option,
    get_bytes_written,
    get_cpu_seconds,
    prepare_work_directory,
)
from edge_runtime.protocol import messages
from edge_runtime.times import HOUR
from tests.support.broker import Peer, wait_until
from tests.support.gateway import as_messages, read_peak_megabytes

READINGS_PER_SECOND = 1000
STREAM_SECONDS, IDLE_SECONDS = 10, 10
SLOW_SCAN_COUNT = 8


def measure_commit_per_row(directory):
    """Return the bytes that SQLite writes per row when each row is a separate transaction."""
    with closing(
        sqlite3.connect(directory / f"baseline-{time.time_ns()}.sqlite", isolation_level=None)
    ) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE r (c, t, v)"
        )
        before = get_bytes_written()
        for row in range(3000):
            database.execute("INSERT INTO r VALUES (?, ?, ?)", (row % 50, row * HOUR, row / 7))
        return (get_bytes_written() - before) / 3000


def measure_latencies(dam, port, scans):
    """Return the seconds from publishing each reading until a subscriber receives it ("broker") and its score
    ("gateway").
    """
    send_times, latencies = {}, {"broker": [], "gateway": []}

    def on_message(client, _, message):
        now = time.perf_counter()
        if message.topic.endswith(messages.SCORES):
            latencies["gateway"] += [
                now - send_times[row[1], row[0]] for row in json.loads(message.payload)["scores"]
            ]
        else:
            latencies["broker"].append(now - send_times[message.topic, message.payload])

    readings = [reading for scan in scans for reading in scan]
    to_send = as_messages(readings, dam.site.name)
    with Peer(port) as logger, Peer(port, "damsight/+/in/#", "damsight/+/scores") as listener:
        listener.client.on_message, started = on_message, time.perf_counter()
        for index, (reading, message) in enumerate(zip(readings, to_send, strict=True)):
            time.sleep(max(0, started + index / READINGS_PER_SECOND - time.perf_counter()))
            send_times[reading[:2]] = send_times[message] = time.perf_counter()
            logger.client.publish(*message, 1)
        wait_until(lambda: len(latencies["gateway"]) >= len(dam.site.points) * len(scans), "the scores")
    return latencies


def measure_live_gateway(dam, baseline_bytes_per_row):
    """Print the latency, disk writes, idle CPU load and peak memory of a gateway for `dam`."""
    channel_count = len(dam.site.channels)
    scans = list(dam.generate_scans(READINGS_PER_SECOND * STREAM_SECONDS // channel_count + SLOW_SCAN_COUNT))
    streamed_scans, slow_scans = scans[:-SLOW_SCAN_COUNT], scans[-SLOW_SCAN_COUNT:]
    print(f"{len(dam.site.points)} points")
    with dam.start_gateway("set_tcp_nodelay true") as (gateway, broker):

        def format_disk_writes(before, scans):
            bytes_per_reading = (get_bytes_written(gateway) - before) / (len(scans) * channel_count)
            return (
                f"{bytes_per_reading:,.0f} bytes written for each reading, ratio "
                f"{bytes_per_reading / baseline_bytes_per_row:.3f}"
            )

        before = get_bytes_written(gateway)
        latencies = measure_latencies(dam, broker.port, streamed_scans)
        print(f"  at {READINGS_PER_SECOND:,} readings a second: {format_disk_writes(before, streamed_scans)}")
        for name, seconds in latencies.items():
            median, p99 = np.percentile(seconds, [50, 99]) * 1000
            print(f"    through the {name}: median {median:.1f} ms, p99 {p99:.1f} ms")

        time.sleep(1.5)
        before = get_bytes_written(gateway)
        with Peer(broker.port) as logger:
            for scan in slow_scans:
                logger.publish_messages(as_messages(scan, dam.site.name))
                time.sleep(1.2)  # past the next tick, as between a logger's scans
        print(f"  scan by scan: {format_disk_writes(before, slow_scans)}")

        before, cpu_before = get_bytes_written(gateway), get_cpu_seconds(gateway)
        time.sleep(IDLE_SECONDS)
        cpu_fraction, idle_bytes = (
            (get_cpu_seconds(gateway) - cpu_before) / IDLE_SECONDS,
            get_bytes_written(gateway) - before,
        )
        print(f"  idle for {IDLE_SECONDS} s: {cpu_fraction:.1%} of a core, {idle_bytes:,} bytes written")

        status = gateway.get_status()
        assert status.model_sha256 == dam.model.sha256
        for path in ("", "api/overview", f"api/series?channel={dam.site.points[0]}", "metrics"):
            requests.get(status.page + path).raise_for_status()
        pids = [gateway.process.pid, *(c.pid for c in psutil.Process(gateway.process.pid).children(True))]
        print(f"  peak memory, {len(pids)} process: {sum(map(read_peak_megabytes, pids)):.0f} MiB")


@click.command()
@directory_option
def main(output_directory):
    with prepare_work_directory(output_directory) as work_directory:
        dams = [BenchmarkDam(work_directory, point_count) for point_count in (47, 500)]
        baseline_bytes_per_row = measure_commit_per_row(work_directory)
        print(f"One commit for each row writes {baseline_bytes_per_row:,.0f} bytes for each.")
        for dam in dams:
            measure_live_gateway(dam, baseline_bytes_per_row)


if __name__ == "__main__":
    main()
