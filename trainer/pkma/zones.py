"""Zones: k-medoids over the points' Pearson correlations, with k at the elbow (the paper's section 2.2)."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from edge_runtime.model.tokens import NEIGHBOURS
from edge_runtime.readings import Indices, Readings, Values
from edge_runtime.site.file import Site
from trainer.dataset.loads import compute_coverage_mask

GRID_SIZE = 600  # times at which the points are compared
MIN_SHARED_TIMES = 10
MAX_ZONES = 40
MIN_CENTRE_CORRELATION = 0.5  # a point that is less correlated with its centre is in no zone


@dataclass(frozen=True)
class Zoning:
    """The points' correlations and their assignment to zones."""

    names: list[str]
    correlations: Values  # [point, point], with their signs
    elbow: Values  # the mean correlation of a point with its centre, for k = 1, 2, ...
    count: int  # k
    zones: dict[str, str]  # by point; empty for one that moves with no other

    def find_neighbours(self, name: str) -> tuple[tuple[str, float], ...]:
        """Return (name, correlation) for the other points in the zone of `name` that are most correlated with it."""
        row, zone = self.correlations[self.names.index(name)], self.zones[name]
        closest = (
            (self.names[other], float(row[other])) for other in np.argsort(-np.abs(row), kind="stable")
        )
        return tuple((n, r) for n, r in closest if zone and n != name and self.zones[n] == zone)[:NEIGHBOURS]


def compute_correlations(points: Readings) -> Values:
    """Return the Pearson correlations [point, point] (equation 3), over the times that each pair shares.

    A reading is forward-filled for a limited time, and never interpolated. A constant point, or a pair that shares
    too few times, gets zero.
    """
    timestamps = np.unique(np.concatenate([series.times for series in points.values()]))
    grid = np.unique(
        timestamps[
            np.searchsorted(
                timestamps, np.linspace(timestamps[0], timestamps[-1], GRID_SIZE).astype(np.int64), "right"
            )
            - 1
        ]
    )
    resampled = {
        name: np.where(compute_coverage_mask(s, grid), s.values[s.find_latest_indices(grid)], np.nan)
        for name, s in points.items()
    }
    matrix = pd.DataFrame(resampled).corr(min_periods=MIN_SHARED_TIMES).fillna(0).to_numpy(copy=True)
    np.fill_diagonal(matrix, 1)
    return np.asarray(matrix)


def fit_k_medoids(similarity: Values, centres: Indices) -> Indices:
    """Return the medoids' indices, starting from `centres`: assign each point to its most similar centre, update
    the centres, and repeat.
    """
    for _ in range(100):
        labels = assign_to_centres(similarity, centres)
        members = (np.flatnonzero(labels == zone) for zone in range(len(centres)))
        new_centres = np.array([m[similarity[np.ix_(m, m)].sum(axis=1).argmax()] for m in members])
        if (new_centres == centres).all():
            break
        centres = new_centres
    return centres


def assign_to_centres(similarity: Values, centres: Indices) -> Indices:
    """Return, for each point, the index in `centres` of its most similar centre."""
    labels = similarity[:, centres].argmax(axis=1)
    labels[centres] = np.arange(len(centres))  # even where two centres are the same series
    return np.asarray(labels)


def find_centres_by_count(similarity: Values, max_count: int) -> list[Indices]:
    """Return the medoids for k = 1 to `max_count`.

    Instead of a random start, each k adds the centre with the largest gain.
    """
    solutions, centres = [], np.empty(0, np.int64)
    for _ in range(max_count):
        gains = np.maximum(similarity, similarity[:, centres].max(axis=1, initial=0)).sum(axis=1)
        gains[centres] = -1
        solutions.append(centres := fit_k_medoids(similarity, np.append(centres, gains.argmax())))
    return solutions


def find_elbow(curve: Values) -> int:
    """Return the k at which `curve` is furthest above the straight line between its ends."""
    return int(np.argmax(curve - np.linspace(curve[0], curve[-1], len(curve)))) + 1


def find_zones(site: Site, points: Readings, count: int | None) -> Zoning:
    """Cluster `points` into `count` zones, or as many as the elbow indicates.

    A zone in the site file overrides the result.

    Similarity is the absolute correlation, so sign conventions do not matter. Zones are named after their centres.
    """
    names, matrix = list(points), compute_correlations(points)
    similarity = np.abs(matrix)
    centres = find_centres_by_count(similarity, min(len(names), max(MAX_ZONES, count or 0)))
    elbow = np.array([similarity[:, medoids].max(axis=1).mean() for medoids in centres])
    count = min(count or find_elbow(elbow), len(names))
    centre_indices = centres[count - 1][assign_to_centres(similarity, centres[count - 1])]
    estimated_zones = {
        name: names[c] if similarity[p, c] >= MIN_CENTRE_CORRELATION else ""
        for p, (name, c) in enumerate(zip(names, centre_indices, strict=True))
    }
    declared_zones = {name: zone for name in names if (zone := site.channels[name].zone) is not None}
    sizes = Counter((estimated_zones | declared_zones).values())
    zones = {name: zone if sizes[zone] > 1 else "" for name, zone in estimated_zones.items()} | declared_zones
    return Zoning(names, matrix, elbow, count, zones)
