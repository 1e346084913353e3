"""A gateway's last year of readings, subsampled so that a model scores them in seconds."""

from collections.abc import Iterator
from itertools import pairwise

from edge_runtime.model.lags import LOAD_MEMORY
from edge_runtime.readings import Readings
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.times import YEAR

INTERVAL_COUNT = 60
READINGS_PER_INTERVAL = 1000  # or five scans, if that is more


def iter_recent_readings(site: Site, archive: Archive, until: int) -> Iterator[Readings]:
    """Yield the loads of the year before `until`, then the last readings in each of `INTERVAL_COUNT` intervals.

    Most sites have so few readings that none is omitted.
    """
    first = archive.find_nth_time_from(until - YEAR, 1)
    if first > until:
        return
    yield archive.get_readings(first - LOAD_MEMORY, until, only_loads=True)
    max_count, channel_names = (
        max(READINGS_PER_INTERVAL, 5 * len(site.channels)),
        site.channels.keys() - site.load_inputs,
    )
    edges = sorted(
        {first + (until + 1 - first) * index // INTERVAL_COUNT for index in range(INTERVAL_COUNT + 1)}
    )
    for start, end in pairwise(edges):
        sample_start = max(start, archive.find_nth_time_until(end - 1, max_count))
        readings = archive.get_readings(sample_start, end - 1)
        # Without this, a logger's frequent readings would displace those of manually read points.
        readings |= archive.get_last_point_readings(
            channel_names - readings.keys(), start, sample_start - 1, max_count
        )
        if sample := {name: readings[name] for name in readings.keys() & channel_names}:
            yield sample
