"""How long an empty hub takes to fetch a gateway's history, restore it to a new gateway, and copy it to PostgreSQL.

    python -m benchmarks.catch_up [--days 2]

The simulated site has 100 points that are read every ten minutes. The gateway and the hub are real processes behind
Mosquitto, and the allowance for catching up is lifted. The second size is ten times the first.
"""

import operator
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import click
import psutil

from edge_runtime.clock import get_system_time
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.store.database import Database
from edge_runtime.store.outbox import UPLINK
from edge_runtime.store.store import DATABASE_FILENAME, Store
from edge_runtime.times import DAY, MINUTE
from export.hub.fleet import open_hub_store
from tests.support.broker import Peer, run_mosquitto, wait_until
from tests.support.gateway import GatewayProcess
from tests.support.hub import HubProcess, find_differences
from tests.support.postgres import run_postgres_server
from tests.support.releases import SigningKey

POINTS = [f"PZ-{number:03}" for number in range(100)]
SITE = 'name = "alto"\ntimezone = "UTC"\n[gateway]\nheartbeat = "1s"\n[page]\nenabled = false\n' + "".join(
    f'[channels.{name}]\nrole = "point"\n' for name in POINTS
)


def write_history(state: Path, days: int) -> int:
    """Write `days` of history to `state`, as a gateway of the first release would. Return the reading count."""
    state.mkdir()
    rng, now = random.Random(0), get_system_time()
    with closing(Database(state / DATABASE_FILENAME, write=True)) as database, database.transaction():
        store = Store(database, "alto")
        for timestamp in range(now - days * DAY, now, 10 * MINUTE):
            readings = [Reading(name, timestamp, round(rng.gauss(50, 1), 3)) for name in POINTS]
            store.archive.add_readings(readings, "mqtt", now)
            score_inputs = ((name, value, rng.gauss(50, 0.1)) for name, _, value in readings)
            store.archive.put_scores(
                [
                    Score(
                        timestamp, point, measured, expected, expected - 2, expected + 2, expected, "normal"
                    )
                    for point, measured, expected in score_inputs
                ],
                1,
            )
        store.checkpoints.save_snapshot(timestamp, b"")
        return store.archive.get_counts()[0]


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the user and system CPU time of `process`."""
    return sum(process.cpu_times()[:2])


def measure_restoration(directory: Path, broker_url: str, reading_count: int) -> None:
    """Print the time that the hub in `directory` takes to send its `reading_count` readings to an empty gateway."""
    key = SigningKey(directory / "operator")
    options = "--broker", broker_url, "--operator", key.public_file
    with (
        HubProcess(
            directory, broker_url, f'catch_up_megabytes = 10000\noperator_key_file = "{key.file}"'
        ) as hub,
        GatewayProcess(directory / "site.toml", directory / "replacement", *options) as gateway,
        Peer(urlsplit(broker_url).port, "damsight/alto/#") as observer,
    ):
        processes = [psutil.Process(service.start().process.pid) for service in (hub, gateway)]
        started, cpu_before = time.monotonic(), list(map(get_cpu_seconds, processes))
        while (status := gateway.get_status()).scored < reading_count or status.outbox.get(UPLINK):
            assert time.monotonic() < started + 3600, status
            time.sleep(1)  # a status request costs the gateway CPU time
        hub_seconds, gateway_seconds = map(
            operator.sub, map(get_cpu_seconds, processes), cpu_before, strict=True
        )
        elapsed_seconds = time.monotonic() - started
        sent_bytes = sum(len(topic) + len(payload) for topic, payload in observer.messages)
        assert "readings" not in find_differences(hub.state, gateway.state)
    click.echo(
        f"  restored in {elapsed_seconds:.1f} s, with {gateway_seconds:.1f} s of CPU at the gateway and "
        f"{hub_seconds:.1f} s at the hub, and about {sent_bytes / reading_count:.0f} bytes each"
    )


def measure_catch_up(days: int) -> None:
    """Print the time that a hub takes to fetch `days` of history and to replicate it to PostgreSQL."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        run_mosquitto() as broker,
        run_postgres_server() as server,
    ):
        directory = Path(scratch)
        (directory / "site.toml").write_text(SITE)
        reading_count = write_history(directory / "state", days)
        with (
            GatewayProcess(directory / "site.toml", directory / "state", "--broker", broker.url) as gateway,
            HubProcess(directory, broker.url, "catch_up_megabytes = 10000") as hub,
            Peer(broker.port, "damsight/alto/question", "damsight/alto/answer") as observer,
        ):
            gateway.start().wait_for_status(lambda status: not status.outbox and not status.rescoring, 600)
            processes = [psutil.Process(service.process.pid) for service in (gateway, hub.start())]
            started, cpu_before = time.monotonic(), list(map(get_cpu_seconds, processes))
            with open_hub_store(hub.state) as store:
                query = "SELECT stored + scored FROM sites WHERE name = 'alto'"
                wait_until(
                    lambda: store.database.query_scalar(query) == 2 * reading_count, "the history", 3600
                )
                elapsed_seconds, cpu_after = (
                    time.monotonic() - started,
                    [get_cpu_seconds(process) for process in processes],
                )
            sent_bytes = sum(len(topic) + len(payload) for topic, payload in observer.messages)
            assert not find_differences(hub.state, gateway.state)
        click.echo(
            f"{reading_count:,} readings with their scores: fetched in {elapsed_seconds:.1f} s, with "
            f"{cpu_after[0] - cpu_before[0]:.1f} s of CPU "
            f"at the gateway and {cpu_after[1] - cpu_before[1]:.1f} s at the hub, and about "
            f"{sent_bytes / reading_count:.0f} bytes each"
        )
        measure_restoration(directory, broker.url, reading_count)
        with HubProcess(directory, broker.url, server.settings) as hub:
            hub.start()
            started = time.monotonic()
            wait_until(
                lambda: server.fetch_rows("SELECT 1 FROM damsight.hub WHERE written IS NOT NULL"),
                "the copy",
                3600,
            )
            elapsed_seconds = time.monotonic() - started
            [writer] = psutil.Process(hub.process.pid).children()
            click.echo(
                f"  copied to PostgreSQL in {elapsed_seconds:.1f} s, with {get_cpu_seconds(writer):.1f} s "
                "of CPU in the writer"
            )
            assert server.fetch_rows("SELECT count(*) FROM damsight.scores") == [(reading_count,)]


@click.command()
@click.option("--days", default=2, show_default=True)
def main(days: int) -> None:
    measure_catch_up(days)
    measure_catch_up(10 * days)


if __name__ == "__main__":
    main()
