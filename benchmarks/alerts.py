"""Times alerts and the page: `python -m benchmarks.alerts [notification] [plot] [footprint]`.

`footprint` trains a model of 500 points, so it runs only when it is named. The data is simulated,
and everything stays on loopback. It needs the dev extra and Linux.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import psutil
import requests

from benchmarks.gateway_setup import BROKER_SETTINGS, BenchmarkDam, directory_option
from edge_runtime.alerts.address import Address
from edge_runtime.alerts.notification import Notification
from edge_runtime.readings import Reading
from edge_runtime.site.file import parse_site
from edge_runtime.store import downsampling
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.store.store import DATABASE_FILENAME, Store, open_store
from edge_runtime.times import DAY, HOUR, YEAR
from tests.support.alerting import (
    SITE,
    build_route_toml,
    create_server_tls,
    run_mail_server,
    run_webhook_server,
)
from tests.support.broker import Peer, run_mosquitto, wait_until
from tests.support.gateway import START, GatewayProcess, as_messages, read_peak_megabytes

PAGE_SETTINGS = "[page]\nport = 0\n"
ALARM_COUNT = 12


def measure_median_ms(function: Callable[[], object], repeats: int = 5) -> float:
    """Return the median wall-clock milliseconds of `repeats` calls of `function`."""

    def time_call() -> float:
        start = time.perf_counter()
        function()
        return 1000 * (time.perf_counter() - start)

    return statistics.median(time_call() for _ in range(repeats))


def measure_notification_latency(directory: Path) -> None:
    """Print the latency from publishing a reading beyond its limit to the alert's arrival, with default settings."""
    names = [f"Q{number}" for number in range(ALARM_COUNT)]
    points = "".join(f'[channels.{name}]\nrole = "point"\nlimits = {{ high = 50 }}\n' for name in names)
    with (
        run_mosquitto() as broker,
        run_webhook_server() as webhook_server,
        run_mail_server() as mailbox,
        Peer(broker.port, "damsight/+/alerts/#") as peer,
    ):
        inboxes = {"MQTT": peer.messages, "webhook": webhook_server.received, "e-mail": mailbox.received}
        delays: dict[str, list[float]] = {name: [] for name in inboxes}
        # Time each alarm as if it were the first: by default, a second alarm within a minute would be delayed.
        settings = '[alerts]\ngather = "0s"\n' + build_route_toml("duty", webhook_server.url, mailbox.url)
        (site_file := directory / "quick.toml").write_text(SITE + points + PAGE_SETTINGS + settings)
        with GatewayProcess(site_file, directory / "quick", "--broker", broker.url).start():
            for count, point in enumerate(names, 1):
                time.sleep(1.1)  # Apprise sends one e-mail a second
                timestamp, start = int(time.time() * 1000), time.perf_counter()
                for message in as_messages(
                    [Reading(name, timestamp, 60) for name in ("level", point)], "Lac Noir"
                ):
                    peer.client.publish(*message, 1)
                while waiting := [name for name in inboxes if len(delays[name]) < count]:
                    assert time.perf_counter() < start + 60, f"nothing came by {waiting}"
                    time.sleep(0.002)
                    for name in (name for name in waiting if len(inboxes[name]) >= count):
                        delays[name].append(1000 * (time.perf_counter() - start))
        for name, milliseconds in delays.items():
            print(
                f"reading to {name}: median {statistics.median(milliseconds):.0f} ms, worst {max(milliseconds):.0f} ms"
            )
        for name, url in (("webhook", webhook_server.url), ("e-mail", mailbox.url)):
            apprise_ms = measure_median_ms(
                lambda url=url: Address(url).send_notification(Notification("test", "test"))
            )
            print(f"Apprise alone, to {name}: {apprise_ms:.0f} ms")


def write_history(database: Database, point_count: int, hours: int) -> None:
    """Insert `hours` of random hourly readings and scores directly, which is much faster than scoring them."""
    archive = Store(database, parse_site(SITE).name).archive
    archive.set_loads(["level"])
    names = ["level", *(f"P{number}" for number in range(1, point_count + 1))]
    archive.add_readings(
        [Reading(name, START + hours * HOUR, 0) for name in names], "", int(time.time() * 1000)
    )
    scans = (
        f"WITH RECURSIVE scans (t) AS (SELECT {START} UNION ALL SELECT t + {HOUR} FROM scans LIMIT {hours})"
    )
    noise, rows = "random() / 1e19", "FROM scans CROSS JOIN channels WHERE"
    for load in (0, 1):
        database.execute(
            f"{scans} INSERT INTO readings SELECT site, load, t, id, {noise}, '' {rows} load = {load}"
        )
    score = f"{noise}, 0.1, -0.9, 1.1, 0.1, 'normal', '', '', '', 1"
    database.execute(f"{scans} INSERT INTO scores SELECT site, t, id, {score} {rows} NOT load")
    database.execute(f"UPDATE channels SET scored = newest - {HOUR} WHERE NOT load")
    database.execute("UPDATE sites SET outlined = ?", [START])


def measure_plot_latency(directory: Path, point_count: int) -> None:
    """Print the time to fetch ten years of one point's hourly scores and the level, and to draw them in Chromium."""
    from edge_runtime.gateway.page import create_gateway_page
    from tests.support.browser import DESKTOP, launch_chromium, open_page

    (state := directory / "long").mkdir()
    hours = 10 * YEAR // HOUR
    with closing(Database(state / DATABASE_FILENAME, write=True)) as database, database.transaction():
        write_history(database, point_count, hours)
        archive, start = Archive(database, "Lac Noir"), time.process_time()
        while downsampling.extend_outline(archive):
            pass
        print(
            f"outlining, once: {(time.process_time() - start) / (point_count * hours) * 1e6:.1f} µs a score"
        )
    server = create_gateway_page(parse_site(SITE + PAGE_SETTINGS), state)
    server.start_serving()
    try:
        for label, span in (("10 years", 10 * YEAR), ("1 year", YEAR), ("1 month", 31 * DAY)):
            first = START + hours * HOUR - span
            milliseconds = measure_median_ms(
                partial(requests.get, f"{server.url}api/series?channel=P2&from={first}")
            )
            with open_store(state) as store:
                query_ms = measure_median_ms(partial(store.archive.get_point_scores, "P2", first), 3)
            print(
                f"{label} of 1 point among {point_count}: {milliseconds:.0f} ms; only reading all its "
                f"scores, {query_ms:.0f} ms"
            )
        with launch_chromium() as browser, open_page(browser, f"{server.url}#channel/P2", DESKTOP) as page:
            page.locator("canvas").first.wait_for()
            script = Path(__file__).with_name("alerts_redraw.js").read_text()
            draw_ms = [page.evaluate(script, label) for label in ("Week", "All") * 5][1::2]
            print(f"10 years, from the click to the drawn plots: {statistics.median(draw_ms):.0f} ms")
    finally:
        server.stop_serving()


def measure_peak_memory(directory: Path, model_directory: Path | None) -> None:
    """Print the peak memory for 500 points in alarm, with a model, a webhook, e-mail over TLS and four page
    clients.
    """
    dam = BenchmarkDam(model_directory or directory, 500)
    site, points = dam.site, set(dam.site.points)
    tls, trust = create_server_tls(directory)
    with (
        run_mosquitto(BROKER_SETTINGS) as broker,
        run_webhook_server() as webhook_server,
        run_mail_server(tls) as mailbox,
    ):
        (site_file := directory / "large.toml").write_text(
            dam.site_file.read_text() + build_route_toml("duty", webhook_server.url, mailbox.url)
        )
        options = "--broker", broker.url, "--model", dam.model_file
        with GatewayProcess(site_file, directory / "large", *options, env=trust).start() as gateway:
            process = psutil.Process(gateway.process.pid)
            with Peer(broker.port) as logger:
                for number, scan in enumerate(dam.generate_scans(14), 1):
                    shifted_readings = [
                        r._replace(value=r.value + 50 * (number > 10 and r.channel in points)) for r in scan
                    ]
                    logger.publish_messages(as_messages(shifted_readings, site.name))
                    url = gateway.wait_until_scored(number * len(points)).page
                    if number == 10:
                        print(f"peak memory while all is well: {read_peak_megabytes(process.pid):.0f} MiB")
            wait_until(lambda: any(mail["Subject"].startswith("ALARM") for mail in mailbox.received))
            print(f"peak memory once the alarms are sent: {read_peak_megabytes(process.pid):.0f} MiB")
            alert_count = len(requests.get(f"{url}api/overview").json()["alerts"])
            milliseconds = measure_median_ms(partial(requests.get, f"{url}api/overview"), 9)
            print(f"overview of {len(points)} points and {alert_count} alerts: {milliseconds:.0f} ms")
            paths = [
                "api/overview",
                "api/log",
                f"api/series?channel={site.points[0]}",
                "log.csv",
                "metrics",
            ] * 12
            with ThreadPoolExecutor(4) as pool:
                assert all(pool.map(lambda path: requests.get(url + path).ok, paths))
            child_count = len(process.children(recursive=True))
            print(
                f"peak memory with the page in use: {read_peak_megabytes(process.pid):.0f} MiB, {child_count} children"
            )


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["notification", "plot", "footprint"]))
@click.option("--points", default=10, show_default=True, help="In the plot's history; 100 take 1 GB.")
@directory_option
def main(parts: tuple[str, ...], points: int, output_directory: Path | None) -> None:
    benchmarks = {
        "notification": measure_notification_latency,
        "plot": partial(measure_plot_latency, point_count=points),
    }
    benchmarks["footprint"] = partial(measure_peak_memory, model_directory=output_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in parts or ("notification", "plot"):
            benchmarks[part](Path(temporary_directory))


if __name__ == "__main__":
    main()
