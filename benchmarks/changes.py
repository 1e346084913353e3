"""Times people's changes to the record, from the page and from the command line, as a dam and its history grow.

    python -m benchmarks.changes

The dams are simulated and read hourly, and all their history goes through the gateway. Each figure is the
processor time of the gateway and the command together, until no score is left to make again.
It needs Mosquitto and Linux.
"""

import base64
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import click
import psutil
import requests

from benchmarks.commands import DAMSIGHT
from benchmarks.gateway_setup import BenchmarkDam, directory_option, prepare_work_directory, to_scan_message
from edge_runtime.times import to_iso
from tests.support.broker import Peer
from tests.support.gateway import run_edge_command
from tests.support.releases import SigningKey

SIZES = (47, 200), (47, 2000), (500, 200)  # (points, scans): a small dam, then ten times the scans or points
POINTS_PER_DERIVED = 20
SIGNATURE = {"by": "benchmark", "note": "simulated"}


def measure_changes(dam, scan_count, key):
    """Return the CPU seconds of each kind of change, by label, for a gateway with `scan_count` scans of history."""
    *history, first_round, second_round = dam.generate_scans(scan_count + 2)
    points, cpu_seconds = dam.site.points, {}
    with (
        dam.start_gateway(options=("--operator", key.public_file)) as (gateway, broker),
        Peer(broker.port) as logger,
    ):
        logger.publish_messages(map(to_scan_message, history))
        url = gateway.wait_until_scored(scan_count * len(points)).page
        process = psutil.Process(gateway.process.pid)

        def get_total_cpu_seconds():
            return sum(process.cpu_times()[:4]) + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        def time_change(label, function, *arguments):
            while process.cpu_percent(1.5) > 3:  # exclude the previous change's background work
                pass
            before = get_total_cpu_seconds()
            function(*arguments)
            time.sleep(0.2)
            gateway.wait_until_scored(0, timeout_seconds=600)
            cpu_seconds[label] = get_total_cpu_seconds() - before

        def post_form(path, **form):
            response = requests.post(f"{url}api/{path}", json=form, headers={"Origin": url.rstrip("/")})
            assert response.ok, response.text
            return response.json()

        def correct_reading_on_page(reading):
            post_form(
                "correct",
                channel=reading.channel,
                time=reading.time,
                value=str(reading.value + 0.01),
                **SIGNATURE,
            )

        def correct_reading_by_command(reading):
            arguments = (
                reading.channel,
                reading.value + 0.01,
                "--time",
                to_iso(reading.time),
                "--note",
                "simulated",
            )
            run_edge_command("correct", *arguments, "--state", gateway.state)

        def write_sheet(scan):
            rows = (f"{to_iso(timestamp)},{name},{value}\n" for name, timestamp, value in scan)
            (path := dam.directory / "round.csv").write_text("time,channel,value\n" + "".join(rows))
            return path

        def upload_sheet(path):
            rows = post_form("sheet", content=base64.b64encode(path.read_bytes()).decode())["rows"]
            post_form(
                "round",
                readings=[{k: row[k] for k in ("channel", "time", "value")} for row in rows],
                **SIGNATURE,
            )

        def add_derived_channels():
            settings = [
                f"channels.gap{number} = {{ role = 'point', formula = \"'{name}' - '{points[-1]}'\" }}"
                for number, name in enumerate(points[: len(points) // POINTS_PER_DERIVED])
            ]
            order_options = "--key", key.file, "--broker", broker.url, "--note", "simulated", "--yes"
            subprocess.run(
                [*DAMSIGHT, "configure", dam.site.name, *settings, *order_options],
                check=True,
                capture_output=True,
            )
            gateway.wait_until_scored((scan_count + 2) * (len(points) + len(settings)), timeout_seconds=600)

        for age, scan in (("latest", history[-1]), ("oldest", history[0])):
            time_change(f"correct the {age} reading, page", correct_reading_on_page, scan[-1])
            time_change(f"correct the {age} reading, command", correct_reading_by_command, scan[-2])
        time_change("a round of all channels, page", upload_sheet, write_sheet(first_round))
        save_options = "--save", "--suspicious", "--state", gateway.state
        time_change(
            "a round of all channels, command",
            run_edge_command,
            "round",
            write_sheet(second_round),
            *save_options,
        )
        time_change(f"derive a channel for every {POINTS_PER_DERIVED} points, order", add_derived_channels)
    return cpu_seconds


@click.command()
@directory_option
def main(output_directory):
    with (
        prepare_work_directory(output_directory) as work_directory,
        tempfile.TemporaryDirectory() as key_directory,
    ):
        key = SigningKey(Path(key_directory))
        columns = [
            measure_changes(BenchmarkDam(work_directory, points), count, key) for points, count in SIZES
        ]
    print(f"{'Processor seconds, by points x scans':48}", *(f"{f'{p} x {n}':>10}" for p, n in SIZES))
    for label in columns[0]:
        print(f"{label:48}", *(f"{column[label]:10.2f}" for column in columns))


if __name__ == "__main__":
    main()
