"""Groups neighbouring points that have the same concern, and ranks all points by their need for attention."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from trainer.reports.periodic.concerns import ACTIVE_ALARM_WEIGHT
from trainer.reports.periodic.summaries import ATTENTION_GRADES, Concern, Grade, PointFinding

NEIGHBOUR_COUNT = 2  # on each side, so that one quiet or dead instrument does not split a row
MIN_MOVING_GROUP_SIZE = 3  # neighbours with one trend, which is then the structure's and needs review
GROUP_EXPONENT = 0.25  # a group multiplies its points' weights by its size to this power
OTHER_CONCERN_FACTOR = 0.5  # of the weights of a point's concerns after its leading one
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,9})(\D*)", re.DOTALL)
_GROUP_PREDICATES = {
    "emergency": "accelerated together",
    "alarm": "were in alarm together",
    "watch": "are on watch",
    "rebaseline": "were re-baselined",
    "event": "changed the same way at the event",
    "shift": "shifted together",
    "response": "respond differently to the level than they did",
    "gap": "were not fully checked",
}


@dataclass(frozen=True)
class PointGroup:
    """Neighbouring points with the same leading concern, the most urgent first. Most groups have one point."""

    points: list[PointFinding]

    @property
    def leader(self) -> PointFinding:
        """The most urgent point."""
        return self.points[0]

    @property
    def needs_attention(self) -> bool:
        """Whether the leader's grade calls for attention."""
        return self.leader.grade in ATTENTION_GRADES

    def list_reasons(self, max_count: int | None = None) -> list[str]:
        """Return the sentences about the group as a whole, followed by up to `max_count` about its leader."""
        leader, count = self.leader, len(self.points)
        if all(point.reasons == leader.reasons for point in self.points):
            return [f"Each of these {count}:"] * (count > 1) + leader.reasons[:max_count]
        concern = leader.concerns[0]
        if concern.kind == "trend":
            rates = sorted(
                (point.analysis.trend for point in self.points if point.analysis), key=lambda t: t.rate
            )
            predicate = (
                f"move the same way at equal loads, by {rates[0].figures[0]} to "
                f"{rates[-1].figures[0]}{leader.channel.suffix} a year"
            )
        else:
            predicate = _GROUP_PREDICATES[concern.kind]
        if concern.kind in ("alarm", "watch"):
            predicate += f", {'above' if concern.direction > 0 else 'below'} the usual"
        text = f"{count} neighbouring points {predicate}."
        if extremes := [
            extreme for point in self.points if (extreme := point.get_extreme(concern.direction))
        ]:
            text += f" The {extremes[0].kind} on record was read at {len(extremes)} of them."
        return [f"{text} {leader.name} leads:", *leader.reasons[:max_count]]


def rank_points(points: list[PointFinding]) -> list[PointGroup]:
    """Set the `rank` of each of `points`, 1 for the most urgent, and return them in groups in that order.

    A group adds to its points' weights, and a trend that several neighbours share becomes a matter for review.
    """
    groups = DisjointSet(range(len(points)))
    for first, second in _iter_neighbour_pairs(points):
        if _have_same_concern(points[first], points[second]):
            groups.merge(first, second)
    members = [[points[index] for index in sorted(indices)] for indices in groups.subsets()]
    for group in members:
        _apply_group_size(group)
    for rank, point in enumerate(sorted(points, key=_get_urgency_key), 1):
        point.rank = rank
    ordered = (PointGroup(sorted(group, key=lambda point: point.rank)) for group in members)
    return sorted(ordered, key=lambda group: group.leader.rank)


def _get_urgency_key(point: PointFinding) -> tuple[bool, int, float, float]:
    leading, *others = point.concerns or [
        Concern("normal", "gap", "", abs(point.departure) / point.band if point.band > 0 else 0)
    ]
    weight = leading.weight + OTHER_CONCERN_FACTOR * sum(concern.weight for concern in others)
    capped_weight = weight if point.was_in_alarm else min(weight, ACTIVE_ALARM_WEIGHT)
    return *leading.sort_key[:2], -capped_weight, -weight


def _apply_group_size(group: list[PointFinding]) -> None:
    if len(group) < 2:
        return
    moving_count = sum(bool(point.analysis and point.analysis.trend.pace != "slowing") for point in group)
    is_shared_trend = group[0].concerns[0].kind == "trend" and moving_count >= MIN_MOVING_GROUP_SIZE
    for point in group:
        concern = point.concerns[0]
        grade: Grade = "review" if is_shared_trend else concern.grade
        point.concerns[0] = concern._replace(
            grade=grade, weight=concern.weight * len(group) ** GROUP_EXPONENT
        )
        if is_shared_trend:
            point.shared_trend_count = len(group)


def _have_same_concern(first: PointFinding, second: PointFinding) -> bool:
    if not (first.concerns and second.concerns) or "not in use" in (first.grade, second.grade):
        return False
    a, b = first.concerns[0], second.concerns[0]
    overlaps = a.span[0] <= b.span[1] and b.span[0] <= a.span[1]
    return overlaps and (a.kind, a.direction) == (b.kind, b.direction)


def _iter_neighbour_pairs(points: list[PointFinding]) -> Iterator[tuple[int, int]]:
    """Yield the indices of pairs of `points` that count as neighbours.

    They have one unit, and are among each other's nearest, or follow each other in a numbered series of names, or
    share a `zone` in the site file. Points whose reasons are identical, as after a missed round, count too.
    """
    series, by_unit = defaultdict(list), defaultdict(list)
    alike: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, point in enumerate(points):
        channel, concern = point.channel, point.concerns[0] if point.concerns else None
        if point.is_positioned:
            by_unit[channel.unit].append(index)
        elif match := _LAST_NUMBER.fullmatch(point.name):
            series[channel.unit, match[1], match[3]].append((int(match[2]), index))
        if concern and channel.zone:
            alike[channel.unit, channel.zone, concern.kind, str(concern.direction)].append(index)
        if concern:
            alike["", "", "reasons", " ".join(point.reasons)].append(index)
    for indices in alike.values():
        yield from pairwise(indices)
    for numbered in map(sorted, series.values()):
        for offset in range(1, NEIGHBOUR_COUNT + 1):
            pairs = zip(numbered, numbered[offset:], strict=False)
            yield from ((first, second) for (_, first), (_, second) in pairs)
    for indices in by_unit.values():
        positions = np.array([(*points[index].channel.position, math.nan)[:3] for index in indices])
        pairs_by_distance = {
            (index, indices[other])
            for index, position in zip(indices, positions, strict=True)
            for other in np.argsort(np.nansum((positions - position) ** 2, axis=1), kind="stable")[
                : 2 * NEIGHBOUR_COUNT + 1
            ]
        }
        yield from (pair for pair in pairs_by_distance if pair[::-1] in pairs_by_distance)
