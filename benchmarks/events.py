"""Measure event mode and the fleet's summaries at a hub, in processor time and without a broker.

Each simulated site has `--points` points and a level, with `--days` of daily readings and scores. An earthquake is
declared at every site, and then every point is read once. The first point of each site has stepped.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from edge_runtime.alerts.events import log_event_entry
from edge_runtime.clock import get_system_time
from edge_runtime.protocol.description import encode_site
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import parse_site
from edge_runtime.store.archive import Archive
from edge_runtime.store.downsampling import extend_outline
from edge_runtime.store.fleet import get_description_key
from edge_runtime.times import DAY, HOUR, MINUTE
from export.hub.digest import compose_digest
from export.hub.fleet import read_fleet
from tests.support.hub import HubHarness, build_heartbeat


@contextmanager
def print_processor_time(label: str) -> Iterator[None]:
    """Print the processor time that the context takes."""
    started = time.process_time()
    yield
    print(f"  {label}: {time.process_time() - started:.3f} s", flush=True)


def store_scans(
    archive: Archive, points: list[str], times: list[int], step: float, generator: np.random.Generator
) -> None:
    """Store a reading and a score of every point at `times`, with `step` added to the first point."""
    values = generator.normal(0, 0.1, (len(times), len(points)))
    values[:, 0] += step
    scores = [
        Score(scan_time, point, value, 0.0, -0.2, 0.2, 0.0, "normal", "", "", "")
        for scan_time, row in zip(times, values.tolist(), strict=True)
        for point, value in zip(points, row, strict=True)
    ]
    # Event mode reads only the scores of earlier scans, so their raw readings are left out to save time.
    readings = [Reading(score.point, score.time, score.measured) for score in scores[-len(points) :]]
    archive.add_readings([*(Reading("level", t, 100.0) for t in times), *readings], "simulated", times[-1])
    archive.put_scores(scores, times[-1])


def measure_fleet(site_count: int, point_count: int, day_count: int, directory: Path) -> None:
    """Print the times for `site_count` sites."""
    now, generator = get_system_time(), np.random.default_rng(0)
    points = [f"P{number}" for number in range(point_count)]
    roles = {"level": "level"} | dict.fromkeys(points, "point")
    channels = "".join(f'[channels.{name}]\nrole = "{role}"\n' for name, role in roles.items())
    names = [f"dam{number}" for number in range(site_count)]
    with HubHarness(directory) as harness:
        database, hub = harness.database, harness.hub
        harness.ingest_messages(map(build_heartbeat, names))
        for name in names:
            with hub.transaction():
                site = parse_site(f'name = "{name}"\ntimezone = "UTC"\n{channels}')
                get_description_key(name).write_value(database, encode_site(site))
                (archive := Archive(database, name)).set_loads(["level"])
                store_scans(
                    archive, points, [now - day * DAY for day in range(day_count, 0, -1)], 0, generator
                )
                while extend_outline(archive):
                    pass

        def measure_refresh(label: str, refresh_time: int) -> None:
            with print_processor_time(label), hub.transaction():
                hub.summaries.refresh_summaries(names, refresh_time, math.inf)

        print(f"{site_count} sites, {point_count} points, {day_count} days")
        measure_refresh("first summaries", now)
        measure_refresh("a tick with nothing new", now)
        with hub.transaction():
            for name in names:
                log_event_entry(Archive(database, name), "earthquake", now - HOUR, "duty", "", now)
        measure_refresh("all declared", now)
        with hub.transaction():
            for name in names:
                store_scans(Archive(database, name), points, [now], 1, generator)
        measure_refresh("every point read and compared", now + MINUTE)
        with print_processor_time("the fleet's view"):
            content = msgspec.json.encode(rows := read_fleet(database))
        with print_processor_time("the digest"):
            compose_digest(rows, hub.store.zone, now)
        changed = [row.event.changed for row in rows if row.event]
        found_count = sum(points[0] in entry.names for entry in changed)
        print(f"  view: {len(content) / 1e3:.0f} kB; steps found: {found_count} of {site_count}")
        other_count = sum(entry.count for entry in changed) - found_count
        print(f"  other points called changed: {other_count} of {site_count * (point_count - 1)}")


def main() -> None:
    """Parse the arguments, and measure each fleet size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--points", type=int, default=20)
    parser.add_argument("--days", type=int, default=365)
    arguments = parser.parse_args()
    for site_count in arguments.sites:
        with tempfile.TemporaryDirectory() as directory:
            measure_fleet(site_count, arguments.points, arguments.days, Path(directory))


if __name__ == "__main__":
    main()
