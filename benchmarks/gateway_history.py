"""Measures the CPU time of a restart, `status`, `scores` and `publish` as a gateway's history grows.

    python -m benchmarks.gateway_history [--large]

The dams are simulated and read hourly. The last scans go through the gateway; the years before them are copies
of a scan, written straight into its database. It needs Mosquitto and Linux.
"""

import json
import re
import resource
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import click

from benchmarks.commands import DAMSIGHT
from benchmarks.gateway_setup import (
    BenchmarkDam,
    directory_option,
    get_cpu_seconds,
    prepare_work_directory,
    to_scan_message,
)
from edge_runtime.store import downsampling
from edge_runtime.store.store import DATABASE_FILENAME, open_store
from edge_runtime.times import DAY, HOUR, YEAR, to_iso
from tests.support.broker import Peer
from tests.support.gateway import EDGE_COMMAND, run_edge_command
from tests.support.releases import SigningKey, clone_model

SCAN_COUNT = 30


def extend_history(state, hours):
    """Prepend `hours` hourly copies of the last scan and its scores to the database in `state`."""
    with closing(sqlite3.connect(state / DATABASE_FILENAME)) as database, database:
        database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
        first, last = database.execute("SELECT min(time), max(time) FROM scores").fetchone()
        for table, conditions in (("scores", ["1"]), ("readings", ["load = 0", "load = 1"])):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            select_list = re.sub(r"\btime\b", "?1", ", ".join(columns))
            # Avoids stuck-gauge faults.
            select_list = select_list.replace("value", f"value + ?1 / {HOUR} % 2 * 0.001")
            for condition in conditions:
                database.executemany(
                    f"INSERT INTO {table} SELECT {select_list} FROM {table} WHERE site = 1 AND "
                    f"{condition} AND time = {last}",
                    ([first - hours_back * HOUR] for hours_back in range(hours, 0, -1)),
                )
    with open_store(state, write=True) as store, store.database.transaction():
        while downsampling.extend_outline(store.archive):  # as the gateway would have done day by day
            pass


def measure_command(command):
    """Run `command` and return its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure_commands(dam, key, years, include_all_scores):
    """Print the CPU seconds of a restart and of each command for a gateway with `years` of history."""
    points, scans = dam.site.points, list(dam.generate_scans(SCAN_COUNT))
    with (
        dam.start_gateway(options=("--trust", key.public_file)) as (gateway, broker),
        Peer(broker.port) as logger,
    ):

        def time_publish(label, *options):
            (release := dam.directory / "release").write_bytes(clone_model(dam.model, label).content)
            arguments = (
                "publish",
                release,
                "--key",
                key.file,
                "--broker",
                broker.url,
                "--timeout",
                "60s",
                *options,
            )
            # The synthetic history does not reproduce the alarms that the last scans raised, so accept them.
            for alert in json.loads(run_edge_command("alerts", "--json", "--state", gateway.state).stdout):
                arguments += "--accept", alert["id"], "--by", "benchmark", "--note", "simulated"
            before = get_cpu_seconds(gateway)
            return measure_command([*DAMSIGHT, *arguments]) + get_cpu_seconds(gateway) - before

        def time_command(*arguments):
            return measure_command([*EDGE_COMMAND, *arguments, "--state", gateway.state])

        logger.publish_messages(map(to_scan_message, scans[:-10]))
        gateway.wait_until_scored((SCAN_COUNT - 10) * len(points))
        gateway.stop()  # which leaves a checkpoint, as a real history would have
        extend_history(gateway.state, years * YEAR // HOUR)
        gateway.start()
        logger.publish_messages(map(to_scan_message, scans[-10:]))
        gateway.wait_until_scored(SCAN_COUNT * len(points))
        durations = {
            "restart after a kill": max(gateway.kill() or get_cpu_seconds(gateway.start()) for _ in range(3)),
            "status": min(time_command("status") for _ in range(3)),
            "the last day's scores": time_command("scores", "--from", to_iso(scans[-1][0].time - DAY)),
            "one point's scores": time_command("scores", "--point", points[-1]),
            "publish": time_publish("first"),
            "publish --now": time_publish("second", "--now"),
        } | ({"all scores": time_command("scores")} if include_all_scores else {})
        size = (gateway.state / DATABASE_FILENAME).stat().st_size / 1e6
    summary = ", ".join(f"{name} {duration:.2f}" for name, duration in durations.items())
    print(f"  {len(points)} points, {years} years, {size:,.0f} MB: {summary}")


@click.command()
@click.option(
    "--large", is_flag=True, help="Up to 500 points and ten years, which take 5 GB and some minutes."
)
@directory_option
def main(large, output_directory):
    print("In CPU seconds; restart is the slowest of three, and status the quickest")
    sizes = [(47, 10), (500, 10)] if large else [(1, 1), (1, 10), (47, 1)]
    with (
        prepare_work_directory(output_directory) as work_directory,
        tempfile.TemporaryDirectory() as key_directory,
    ):
        key = SigningKey(Path(key_directory))
        for point_count, years in sizes:
            measure_commands(
                BenchmarkDam(work_directory, point_count), key, years, include_all_scores=not large
            )


if __name__ == "__main__":
    main()
