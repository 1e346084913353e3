"""Whether a point that is flagged moved alone, which suggests the instrument, or with its zone.

It only fills in the score's `company`. No status is ever lowered for it.
"""

from collections import defaultdict

import msgspec
import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.model.lags import MAX_INTERPOLATED_GAP
from edge_runtime.model.tokens import NEIGHBOURS
from edge_runtime.readings import Indices
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.recent_readings import ReadingWindow
from edge_runtime.scoring.score import Company
from edge_runtime.site.file import Site

MOVED_THRESHOLD = 2.0  # standard deviations from `expected`, at which a neighbour counts as having moved
MIN_MOVED_SHARE = 0.4  # of the recently read neighbours; the closest one suffices by itself
CLOSE_NEIGHBOUR_COUNT = 3  # if any of this many closest neighbours has moved, the point is not "alone"
ONSET_READING_COUNT = 3  # "zone" within this many readings is final, because a small step soon decays


class Episode(msgspec.Struct, array_like=True):
    """The state of one point's consecutive flagged readings, which began at `since`."""

    since: int
    reading_count: int = 0
    is_zone_final: bool = False
    has_zone_moved: bool = False  # once set, the episode is never classified as "alone"

    def classify_reading(self, time: int, neighbour_times: list[int], moved: list[bool]) -> Company:
        """Classify the flagged reading at `time` as "zone", "alone", or "" if that is undecided.

        `neighbour_times` holds the time of each neighbour's last reading, closest neighbour first, and `moved`
        whether it had moved then.
        """
        self.reading_count += 1
        recent_neighbours = [
            (neighbour_time, has_moved)
            for neighbour_time, has_moved in zip(neighbour_times, moved, strict=True)
            if time - neighbour_time <= 2 * MAX_INTERPOLATED_GAP
        ]
        moved = [has_moved for _, has_moved in recent_neighbours]
        if self.is_zone_final or (moved and (moved[0] or sum(moved) >= MIN_MOVED_SHARE * len(moved))):
            self.is_zone_final |= self.reading_count <= ONSET_READING_COUNT
            self.has_zone_moved = True
            return "zone"
        # Only a neighbour that has been read since the episode began is evidence that the zone did not move.
        unmoved_count = sum(
            neighbour_time >= self.since and not has_moved for neighbour_time, has_moved in recent_neighbours
        )
        return (
            "alone"
            if 2 * unmoved_count > len(recent_neighbours)
            and not (self.has_zone_moved or any(moved[:CLOSE_NEIGHBOUR_COUNT]))
            else ""
        )


def resolve_zones(site: Site, model: Model | None) -> dict[str, str]:
    """Return each point's zone from the site file, or else from training; empty if there is neither."""
    trained = {point.name: point.zone for point in model.header.points} if model else {}
    configured = {name: site.channels[name].zone for name in site.points}
    return {name: trained.get(name, "") if zone is None else zone for name, zone in configured.items()}


def find_neighbours(site: Site, model: Model | None) -> dict[int, Indices]:
    """Return the neighbours that each point is compared with, by point number, closest first.

    They are the point's companions, whose residuals correlate with its own, and then the other points of its zone.
    Where the site file sets the point's zone, only that zone counts.
    """
    zones, members, neighbours = resolve_zones(site, model), defaultdict(list), {}
    for name, zone in zones.items():
        members[zone].append(name)
    trained = {point.name: point for point in model.header.points} if model else {}
    for name, zone in zones.items():
        point, is_configured = trained.get(name), site.channels[name].zone is not None
        companions = [other for other in point.companions if other in zones] if point else []
        candidates = [
            *companions,
            *(dict(point.forecasting.neighbours) if point else ()),
            *members[zone][: NEIGHBOURS + 1],
        ]
        in_zone = [other for other in candidates if zone and other != name and zones.get(other) == zone]
        if selected := list(dict.fromkeys(in_zone if is_configured else companions + in_zone))[:NEIGHBOURS]:
            neighbours[site.point_numbers[name]] = np.array([site.point_numbers[other] for other in selected])
    return neighbours


def assign_company(
    site: Site,
    neighbours: dict[int, Indices],
    batch: Batch,
    window: ReadingWindow,
    episodes: dict[str, Episode],
) -> None:
    """Set `batch.company` for each watch and alarm, and update the open `episodes` by point name."""
    flagged = {row for row, finding in batch.findings.items() if finding.status in ("watch", "alarm")}
    moved = np.abs(batch.departure) / MOVED_THRESHOLD
    moved[list(flagged)] = 1
    window.fill_column(window.departure, moved)
    for name in {site.points[point] for point in batch.points[list(flagged)].tolist()} | (
        episodes.keys() & batch.rows
    ):
        if (others := neighbours.get(site.point_numbers[name])) is None:
            continue
        rows = batch.rows[name]
        times = batch.times[rows.start : rows.stop]
        latest = window.find_latest(others, times[:, None])
        observations = zip(
            rows,
            times.tolist(),
            window.times[latest].tolist(),
            (window.departure[latest] >= 1).tolist(),
            strict=True,
        )
        for row, time, neighbour_times, moved in observations:
            if row in flagged:
                if company := episodes.setdefault(name, Episode(time)).classify_reading(
                    time, neighbour_times, moved
                ):
                    batch.company[row] = company
            elif row not in batch.faults:
                episodes.pop(name, None)
