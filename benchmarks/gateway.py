"""Times a backlog through a gateway, beside a bare MQTT subscriber and a plain script.

    python -m benchmarks.gateway [--readings N]

The dams are simulated, with hourly readings and real models. It needs Mosquitto and Linux. Each side drains the
same queue at the same broker, and is timed from its first message on, so without its start.
The bare subscriber uses MQTT 3.1.1, which is paho's default and its fastest.
"""

import subprocess
import sys
import time

import click
import numpy as np

from benchmarks.gateway_setup import (
    BROKER_SETTINGS,
    SCAN_TOPIC,
    BenchmarkDam,
    directory_option,
    get_bytes_written,
    get_cpu_seconds,
    prepare_work_directory,
    to_scan_message,
)
from tests.support.broker import Peer, run_mosquitto, wait_until
from tests.support.gateway import as_messages, read_peak_megabytes

PLAIN_SCRIPT_READING_COUNT = 1500  # a longer run does not raise the plain script's rate


def measure_baseline(kind, dam, messages):
    """Return the wall-clock and CPU seconds per message of the baseline `kind`: "plain" or "bare"."""
    with run_mosquitto(BROKER_SETTINGS) as broker, Peer(broker.port) as logger:
        with Peer(broker.port, "damsight/+/in/#", SCAN_TOPIC, client_id=kind):
            pass
        logger.publish_messages(messages)
        command = [sys.executable, "-m", "benchmarks.gateway_baselines", kind, broker.port, len(messages)]
        output = subprocess.check_output([*map(str, command), dam.directory], timeout=300)
        return np.array(output.split(), float) / len(messages)


def measure_gateway(dam, messages, reading_count, score_count):
    """Return the seconds, CPU seconds and bytes written per reading until the last score is published, and the peak
    MiB.
    """
    with dam.start_gateway() as (gateway, broker), Peer(broker.port, "damsight/+/scores") as peer:
        gateway.stop()
        peer.publish_messages(messages)
        published = []
        peer.client.on_message = lambda _, __, message: published.append(message.payload.count(b"],[") + 1)
        gateway.start(wait=False)
        initial_count = gateway.wait_for_status(lambda status: status.stored).stored
        started = np.array([time.perf_counter(), get_cpu_seconds(gateway), get_bytes_written(gateway)])
        wait_until(lambda: sum(published) >= score_count, "the scores", 600)
        ended = np.array([time.perf_counter(), get_cpu_seconds(gateway), get_bytes_written(gateway)])
        status = gateway.get_status()
        assert (status.stored, status.scored, status.model_sha256) == (
            reading_count,
            score_count,
            dam.model.sha256,
        )
        return (ended - started) / (reading_count - initial_count), read_peak_megabytes(gateway.process.pid)


def compare_throughput(dam, reading_count, one_message_per_scan):
    """Print the throughput of the gateway and of the baselines for a backlog of `reading_count` readings."""
    scans = list(dam.generate_scans(reading_count // len(dam.site.channels)))
    readings, point_count = [reading for scan in scans for reading in scan], len(dam.site.points)
    messages = (
        list(map(to_scan_message, scans)) if one_message_per_scan else as_messages(readings, dam.site.name)
    )
    readings_per_message = len(readings) // len(messages)
    cost, peak = measure_gateway(dam, messages, len(readings), point_count * len(scans))
    print(
        f"  {point_count} points, {readings_per_message} to a message: {1 / cost[0]:,.0f} ({1 / cost[1]:,.0f}); "
        f"{cost[2]:.0f} bytes written for each, peak {peak:.0f} MiB"
    )
    baselines = {"plain": messages[: PLAIN_SCRIPT_READING_COUNT // readings_per_message]}
    if not one_message_per_scan:
        baselines["bare"] = messages
    for kind, baseline_messages in baselines.items():
        baseline_cost = measure_baseline(kind, dam, baseline_messages) / readings_per_message
        ratios = baseline_cost / cost[:2]
        print(
            f"    {kind}: {1 / baseline_cost[0]:,.0f} ({1 / baseline_cost[1]:,.0f}); ratio "
            f"{ratios[0]:.2f} ({ratios[1]:.2f})"
        )


@click.command()
@click.option("--readings", default=50_000, show_default=True, help="In each backlog of single readings.")
@directory_option
def main(readings, output_directory):
    print("Readings a second, and in brackets a CPU second, each stored, scored and published")
    with prepare_work_directory(output_directory) as work_directory:
        for point_count in (1, 47, 500):
            compare_throughput(
                BenchmarkDam(work_directory, point_count), readings, one_message_per_scan=False
            )
        compare_throughput(BenchmarkDam(work_directory, 47), 3 * readings, one_message_per_scan=True)


if __name__ == "__main__":
    main()
