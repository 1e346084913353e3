"""Determines whether a candidate model is worse than the current one, from their scores of the same readings.

A gateway uses it before it activates a model, and retraining before it offers a release.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean

from edge_runtime.scoring.score import Score

MIN_READING_COUNT = 5  # for a point's errors to be compared
# Two fits of one dam differ by chance, so a candidate is worse only beyond these factors.
MAX_SITE_ERROR_RATIO, MAX_SITE_BAND_RATIO, MAX_POINT_RATIO = 1.15, 1.5, 2.0
MAX_STATUS_INCREASE = 0.1  # as a fraction of all readings
EXPECTED_ABSOLUTE_ERROR = 0.41  # of a normal distribution, in half-widths of its 95% band


@dataclass
class ScoreTotals:
    """One model's summed absolute errors, band half-widths and status counts at one point."""

    error: float = 0.0
    band: float = 0.0  # half-widths
    alarm: int = 0
    unrated: int = 0

    def add_score(self, score: Score) -> None:
        """Add `score` to the totals."""
        self.error += abs(score.measured - score.expected)
        self.band += (score.upper - score.lower) / 2
        self.alarm += score.status == "alarm"
        self.unrated += score.status == "unrated"


@dataclass
class PointComparison:
    """The totals of both models over `count` readings of one point."""

    count: int = 0
    current: ScoreTotals = field(default_factory=ScoreTotals)
    candidate: ScoreTotals = field(default_factory=ScoreTotals)

    def compute_error_ratio(self, floor: float) -> float:
        """Return the candidate's error divided by the current model's, each at least `floor` current band
        half-widths.
        """
        min_error = floor * self.current.band or 1.0
        return max(self.candidate.error, min_error) / max(self.current.error, min_error)

    @property
    def band_ratio(self) -> float:
        """The candidate's band width relative to the current band, or to the wider one that the current errors
        justify.
        """
        return (
            self.candidate.band / max(self.current.band, self.current.error / EXPECTED_ABSOLUTE_ERROR, 1e-300)
            or 1.0
        )


class Comparison:
    """Accumulates the scores of the current and the candidate model, by point."""

    def __init__(self) -> None:
        self._by_point: defaultdict[str, PointComparison] = defaultdict(PointComparison)
        self._missing_points: set[str] = set()

    def add_scores(self, current: Iterable[Score], candidate: Iterable[Score]) -> None:
        """Add both models' scores of the same readings, in the same order.

        Faults and readings without a current prediction are skipped.
        """
        for old, new in zip(current, candidate, strict=True):
            if old.status == "fault" or math.isnan(old.expected) or old.status == new.status == "unrated":
                continue
            if math.isnan(new.expected):
                self._missing_points.add(old.point)
            elif math.isfinite(old.measured):
                tally = self._by_point[old.point]
                tally.count += 1
                tally.current.add_score(old)
                tally.candidate.add_score(new)

    @property
    def points(self) -> dict[str, PointComparison]:
        """The points with at least `MIN_READING_COUNT` readings.

        If there are none, a lack of objections is inconclusive.
        """
        return {name: tally for name, tally in self._by_point.items() if tally.count >= MIN_READING_COUNT}

    @property
    def error_ratio(self) -> float:
        """The geometric mean of the error ratios of `points`."""
        return geometric_mean(
            tally.compute_error_ratio(EXPECTED_ABSOLUTE_ERROR / 2) for tally in self.points.values()
        )

    def format_summary(self) -> str:
        """Return a sentence with the reading count and `error_ratio`."""
        count = sum(tally.count for tally in self.points.values())
        return f"on {count:,} readings its error is {self.error_ratio:.2f} times the current model's"

    def find_objections(self) -> list[str]:
        """Return a message for each criterion by which the candidate is worse."""
        objections = (
            [f"it does not know {format_name_list(self._missing_points)}"] if self._missing_points else []
        )
        # One reading is enough to compare band widths, so this check also covers rarely read points.
        if widened_points := [
            name for name, tally in self._by_point.items() if tally.band_ratio > MAX_POINT_RATIO
        ]:
            objections.append(f"its band more than doubles at {format_name_list(widened_points)}")
        if not (points := self.points):
            return objections
        if self.error_ratio > MAX_SITE_ERROR_RATIO:
            objections.append(self.format_summary())
        elif inaccurate_points := [
            name
            for name, tally in points.items()
            if tally.compute_error_ratio(EXPECTED_ABSOLUTE_ERROR) > MAX_POINT_RATIO
        ]:
            objections.append(f"its error more than doubles at {format_name_list(inaccurate_points)}")
        if (ratio := geometric_mean(tally.band_ratio for tally in points.values())) > MAX_SITE_BAND_RATIO:
            objections.append(f"its bands are {ratio:.1f} times as wide")
        count = sum(tally.count for tally in points.values())
        for status in ("alarm", "unrated"):
            increase = sum(
                getattr(tally.candidate, status) - getattr(tally.current, status) for tally in points.values()
            )
            if increase > MAX_STATUS_INCREASE * count:
                objections.append(f"it gives `{status}` to {increase:,} more of {count:,} readings")
        return objections


def format_name_list(names: Iterable[str], max_count: int = 10) -> str:
    """Join the first `max_count` sorted `names` with commas, followed by the number omitted."""
    ordered = sorted(names)
    return ", ".join(ordered[:max_count]) + (
        f" and {len(ordered) - max_count} more" if len(ordered) > max_count else ""
    )
