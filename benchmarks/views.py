"""Times the page's views of several channels, in CPU seconds, on ten years of simulated hourly scores.

    python -m benchmarks.views [POINTS]...

The server answers each query alone. Then Chromium opens each view at a phone's size, and the time is that of its
renderer process, from loading the page to the drawn view.

The scores and their daily outline are written by SQL. To save gigabytes, rows that these views never read are
left out: all but each day's last scan before the last `HOURLY_DAY_COUNT` days, and the outline beyond
`OUTLINED_POINT_COUNT` points.
"""

import gzip
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import numpy as np
import requests
import tomli_w

from edge_runtime.readings import Reading
from edge_runtime.site.file import parse_site
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.store.downsampling import extend_outline
from edge_runtime.times import DAY, HOUR
from tests.support.browser import PHONE, launch_chromium, open_page
from tests.support.views import START, ArchivePage, serve_page

DAY_COUNT = 3653
HOURLY_DAY_COUNT, OUTLINED_POINT_COUNT = 125, 50
OUTLINE_HOURS = (1, 7, 13, 19)  # a day has about four distinct extreme rows
QUERIES = {
    "plan": "structure",
    "8 channels, ten years": "comparison?" + "&".join(f"channel=P{index}" for index in range(8)),
    "8 channels, 120 days": f"comparison?duration={120 * DAY}&"
    + "&".join(f"channel=P{index}" for index in range(8)),
    "all points, ten years": "comparison?zone=all",
    "all points, a week": f"comparison?zone=all&duration={7 * DAY}",
    "against the level": "response?channel=P1",
    "profile of all points, 4 dates": "profile?name=crest",
}
VIEWS = {  # the address, and an element that appears when it is drawn
    "plan": ("views", "svg.chart"),
    "8 channels, ten years": (
        "compare?span=All&" + "&".join(f"channel=P{index}" for index in range(8)),
        "canvas",
    ),
    "all points, ten years": ("compare?span=All&zone=all", "canvas"),
    "against the level": ("response/P1", "path.dots"),
    "profile of all points, 4 dates": ("profile/crest", "svg.chart"),
}


def build_site(point_count):
    """Return a site with `point_count` points in one zone and one profile."""
    names = [f"P{index}" for index in range(point_count)]
    channels = {
        name: {
            "role": "point",
            "unit": "mm",
            "zone": "all",
            "position": [index // 5 * 4, index % 5 * 9, 150 - index % 5 * 12],
        }
        for index, name in enumerate(names)
    }
    profile = {"channels": {name: index for index, name in enumerate(names)}}
    tables = {
        "channels": {"level": {"role": "level", "unit": "m"}, **channels},
        "profiles": {"crest": profile},
    }
    return parse_site(tomli_w.dumps({"name": "simulated", "timezone": "UTC", **tables}))


def write_archive(path, site):
    """Write the hourly levels and scores of `site` to a new database at `path`."""
    times = START + np.arange(24 * DAY_COUNT) * HOUR
    levels = 140 + 8 * np.sin(times / (58.13 * DAY)) + np.sin(times / (9 * DAY))
    with closing(Database(path, write=True)) as database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("PRAGMA synchronous = OFF")
        with database.transaction():
            archive = Archive(database, site.name)
            archive.set_loads(["level"])
            rows = zip(times.tolist(), levels.tolist(), strict=True)
            archive.add_readings([Reading("level", *row) for row in rows], "", 0)
            while extend_outline(archive):
                pass
            archive.create_channels(site.points)
            database.execute("UPDATE channels SET newest = ?1, scored = ?1 WHERE NOT load", [int(times[-1])])
            joined = (
                "FROM readings AS r CROSS JOIN channels ON NOT channels.load WHERE r.site = 1 AND r.load = 1"
            )
            numbers = f"value / 4 + id % 7 * (time - {START}) / 1e12, value / 4, value / 4 - 1, value / 4 + 1"
            database.execute(
                f"INSERT INTO scores SELECT 1, time, id, {numbers}, NULL, 'normal', '', '', '', 1 {joined} "
                f"AND (time > {times[-1] - HOURLY_DAY_COUNT * DAY} OR time / {HOUR} % 24 = 23)"
            )
            database.execute(
                f"INSERT INTO outline SELECT 1, time / {DAY}, id, time, {numbers}, 0 {joined} "
                f"AND time / {HOUR} % 24 IN {OUTLINE_HOURS} AND time < {times[-1] // DAY * DAY} "
                f"AND substr(name, 2) + 0 < {OUTLINED_POINT_COUNT}"
            )


def measure_views(path, site):
    """Print the CPU time and the compressed size of each of `QUERIES`."""
    with serve_page(ArchivePage(path, site)) as url:
        for name, query in QUERIES.items():
            start = time.process_time()
            response = requests.get(f"{url}api/{query}")
            seconds = time.process_time() - start
            response.raise_for_status()
            size = len(gzip.compress(response.content, 3))
            print(f"{len(site.points)} points, {name}: {seconds:.2f} s, {size // 1000} kB", flush=True)


def measure_browser(path, site):
    """Print the renderer's CPU time for each of `VIEWS`."""
    with serve_page(ArchivePage(path, site)) as url, launch_chromium() as browser:
        for name, (address, selector) in VIEWS.items():
            with open_page(browser, f"{url}#{address}", PHONE) as page:
                page.wait_for_selector(selector, state="attached")
                page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
                session = page.context.new_cdp_session(page)
                session.send("Performance.enable")
                metrics = {
                    row["name"]: row["value"] for row in session.send("Performance.getMetrics")["metrics"]
                }
                print(
                    f"{len(site.points)} points, {name}: {metrics['ProcessTime']:.2f} s in the browser",
                    flush=True,
                )


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=int)
def main(sizes):
    for site in map(build_site, sizes or (50, 500)):
        with tempfile.TemporaryDirectory() as directory:
            write_archive(Path(directory, "db"), site)
            measure_views(Path(directory, "db"), site)
            measure_browser(Path(directory, "db"), site)


if __name__ == "__main__":
    main()
