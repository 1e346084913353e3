"""The records in which the periodic report holds what it has found about each channel."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from edge_runtime.readings import Series
from edge_runtime.scoring.event_change import EventChange
from edge_runtime.scoring.score import Score
from edge_runtime.site.channels import Channel
from trainer.dataset.table import is_flow_unit
from trainer.reports.formatting import format_reading
from trainer.reports.palette import PALETTE
from trainer.reports.periodic.completeness import Completeness, Extreme
from trainer.reports.periodic.episodes import AlertEpisode
from trainer.trends import Analysis

Grade = Literal["alarm", "review", "not checked", "trend", "normal", "not in use"]
# The most urgent first.
GRADES: tuple[Grade, ...] = (
    "alarm",
    "review",
    "not checked",
    "trend",
    "normal",
    "not in use",
)
GRADE_COLOURS: dict[Grade, str] = {
    "alarm": PALETTE["alarm"],
    "review": PALETTE["watch-fill"],
    "not checked": PALETTE["unrated"],
    "trend": PALETTE["expected"],
    "normal": PALETTE["normal"],
    "not in use": PALETTE["line"],
}
ATTENTION_GRADES = GRADES[:3]
ConcernKind = Literal[
    "emergency", "alarm", "watch", "rebaseline", "event", "shift", "trend", "response", "gap"
]


class Concern(NamedTuple):
    """One reason for which a point is listed."""

    grade: Grade
    kind: ConcernKind
    text: str
    weight: float = 0.0  # see `concerns`
    direction: int = 0  # of the movement: 1 is up, -1 is down
    span: tuple[float, float] = (-math.inf, math.inf)  # the times between which it applies

    @property
    def sort_key(self) -> tuple[bool, int, float]:
        """A key that sorts the most urgent first. Alarms and reviews compete by weight, after the emergencies."""
        return self.kind != "emergency", max(GRADES.index(self.grade), 1), -self.weight


@dataclass
class ChannelSummary:
    """The measurements, completeness and new extremes of one load or point."""

    name: str
    channel: Channel
    valid: Series  # all its measurements up to the period's end
    completeness: Completeness
    extremes: list[Extreme]

    @cached_property
    def scale(self) -> float:
        """The smallest change that is worth showing, which sets the number of decimals."""
        values = self.valid.values
        spread = float(np.ptp(np.quantile(values, [0.05, 0.95]))) if len(values) else 0
        latest = values[-50:]
        decimal_counts = (
            n for n in range(2, 7) if np.count_nonzero(latest == latest.round(n)) >= 0.8 * len(latest)
        )
        return max(spread / 100, 10.0 ** (1 - next(decimal_counts, 7)))

    def get_extreme(self, direction: int) -> Extreme | None:
        """Return the period's record high if `direction` is 1, or its record low if it is -1, where there is one."""
        kind = {1: "highest", -1: "lowest"}.get(direction)
        return next((extreme for extreme in self.extremes if extreme.kind == kind), None)

    def format_value(self, value: float, sign: str = "", with_unit: bool = True) -> str:
        """Format `value` with this channel's decimals and unit. A `sign` of `+` forces a sign."""
        return format_reading(value, self.scale, self.channel.unit * with_unit, sign)


@dataclass
class PointFinding(ChannelSummary):
    """A point's summary, with its scores, trend, alerts and resulting grade."""

    number: int  # in the site file's order, from 1
    scores: pd.DataFrame  # with a `departure`: measured less expected, as if there had been no re-baseline
    analysis: Analysis | None
    no_trend_reason: str  # empty if it has an analysis
    episodes: list[AlertEpisode]
    runs: list[AlertEpisode]  # of flagged scores, whether or not the log has them
    change: EventChange | None = None
    latest: Score | None = None  # its last valid score in the period
    concerns: list[Concern] = field(default_factory=list)  # the most urgent first
    shared_trend_count: int = 0  # the size of its group, if that makes its trend a matter for review
    rank: int = 0  # among the site's points; 1 needs attention most

    @property
    def grade(self) -> Grade:
        """The most urgent grade of its concerns."""
        return min((concern.grade for concern in self.concerns), key=GRADES.index, default="normal")

    @property
    def reasons(self) -> list[str]:
        """The texts of its concerns."""
        return [concern.text for concern in self.concerns]

    @property
    def group_remark(self) -> str:
        """The sentence that explains a review for a shared trend, or ""."""
        return f"{self.shared_trend_count - 1} neighbours move the same way." * bool(self.shared_trend_count)

    @property
    def is_emergency(self) -> bool:
        """Whether one of its readings in the period was an emergency."""
        return any(concern.kind == "emergency" for concern in self.concerns)

    @property
    def was_in_alarm(self) -> bool:
        """Whether it was in alarm at any time in the period."""
        return any(concern.kind in ("emergency", "alarm") for concern in self.concerns)

    @property
    def label(self) -> str:
        """The grade as the report prints it, which names an emergency and an alarm that has ended."""
        if self.is_emergency:
            return "emergency"
        return "alarm ended" if self.was_in_alarm and self.grade != "alarm" else self.grade

    @property
    def danger(self) -> int:
        """The dangerous direction: 1 for up, -1 for down, and 0 if unknown. More flow is dangerous by default."""
        return {"up": 1, "down": -1, None: int(is_flow_unit(self.channel.unit))}[self.channel.danger]

    @property
    def is_positioned(self) -> bool:
        """Whether its position has at least two coordinates, all finite."""
        return len(self.channel.position) >= 2 and all(map(math.isfinite, self.channel.position))

    @property
    def departure(self) -> float:
        """Measured minus expected at the last valid reading in the period, or NaN if there is none."""
        return float(self.latest.measured - self.latest.expected) if self.latest else math.nan

    @property
    def band(self) -> float:
        """The band's half-width at the last valid reading in the period, or NaN if there is none."""
        return float(self.latest.upper - self.latest.expected) if self.latest else math.nan
