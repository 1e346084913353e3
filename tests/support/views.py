"""A simulated embankment with a section, a weir and an inclinometer, stored in an archive and served as a page."""

from contextlib import closing, contextmanager

import numpy as np
import tomli_w

from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import parse_site
from edge_runtime.site.page import PageSettings
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.store.downsampling import extend_outline
from edge_runtime.times import DAY, YEAR
from edge_runtime.web.app import HealthCheck, create_site_app
from edge_runtime.web.server import PageServer

START = 1_420_070_400_000  # 2015-01-01 UTC
TIMES = START + np.arange(5 * 26) * 14 * DAY
YEARS = (TIMES - START) / YEAR
LEVELS = 122 + 4 * np.sin(2 * np.pi * YEARS)
STATIONS = {"PZ1": 55.0, "PZ2": 75.0, "PZ3": 95.0, "PZ4": 115.0}
DEPTHS = {f"I {depth} A": float(depth) for depth in range(2, 14, 2)}
PAIRED = {name: name.replace("A", "B") for name in DEPTHS}
OUTLINE = [[0, 100], [60, 130], [70, 130], [130, 100]]
SITE_TEXT = tomli_w.dumps(
    {
        "name": "simulated embankment",
        "timezone": "UTC",
        "coordinates": "chainage-offset",
        "channels": {
            "level": {"role": "level", "unit": "m", "calibration": [{"offset": 100}]},
            "weir": {"role": "point", "unit": "l/s", "position": [240, 70, 100]},
            **{
                name: {"role": "point", "unit": "m", "zone": "core", "position": [160, station - 65, 104]}
                for name, station in STATIONS.items()
            },
            **{name: {"role": "point", "unit": "mm"} for name in (*DEPTHS, *PAIRED.values())},
        },
        "failure_modes": {"internal erosion": {"channels": ["weir", "PZ3", "level"]}},
        "profiles": {
            "section": {"channels": STATIONS, "outline": OUTLINE},
            "I": {
                "axis": "depth",
                "readings": "incremental",
                "azimuth": 90,
                "channels": DEPTHS,
                "paired": PAIRED,
            },
        },
    }
)
SITE = parse_site(SITE_TEXT)


def simulate_scores():
    """Return the scores of `SITE`. The weir and PZ3 grow, and the inclinometer shears at 8 m by 3 and 4 mm a year."""
    expected = {name: 100 + (LEVELS - 100) * (130 - station) / 85 for name, station in STATIONS.items()}
    expected |= {"weir": (LEVELS - 110) ** 2 / 20} | dict.fromkeys([*DEPTHS, *PAIRED.values()], 0 * LEVELS)
    departures = {
        "weir": expected["weir"] * YEARS / 10,
        "PZ3": YEARS**2 / 8,
        "I 8 A": 3 * YEARS,
        "I 8 B": 4 * YEARS,
    }
    return [
        Score(
            time,
            name,
            mean + departure,
            mean,
            mean - 1,
            mean + 1,
            mean,
            "alarm" if departure > 2 else "normal",
        )
        for name, means in expected.items()
        for time, mean, departure in zip(
            TIMES.tolist(), means.tolist(), departures.get(name, 0 * YEARS).tolist(), strict=True
        )
    ]


def write_archive(path, scores):
    """Store `scores`, their readings and the levels in a new database at `path`."""
    with closing(Database(path, write=True)) as database, database.transaction():
        archive = Archive(database, SITE.name)
        archive.set_loads(["level"])
        levels = [Reading("level", *row) for row in zip(TIMES.tolist(), (LEVELS - 100).tolist(), strict=True)]
        archive.add_readings([*levels, *(Reading(s.point, s.time, s.measured) for s in scores)], "", 0)
        archive.put_scores(scores, 1)
        while extend_outline(archive):
            pass


class ArchivePage:
    """A read-only `PageSource` for the database at `path`."""

    def __init__(self, path, site=SITE):
        self.path, self.site = path, site

    @contextmanager
    def open_archive(self):
        with closing(Database(self.path)) as database:
            yield Archive(database, self.site.name)

    def check_health(self):
        return int(TIMES[-1]), [HealthCheck("Service", True, "running")]

    def adapt_overview(self, overview):
        return overview


@contextmanager
def serve_page(source):
    """Serve the page of `source` on loopback, and yield its URL."""
    server = PageServer(create_site_app(source), PageSettings(port=0))
    server.start_serving()
    try:
        yield server.url
    finally:
        server.stop_serving()
