"""A point's trend at constant loads. Training estimates it; reports, the page and the fleet display it."""

import math
from datetime import UTC
from typing import Literal

import msgspec

from edge_runtime.times import to_datetime

Pace = Literal["none", "slowing", "steady", "quickening"]
Response = Literal["unknown", "unchanged", "stronger", "weaker"]


class FullPool(msgspec.Struct, frozen=True, kw_only=True):
    """What a point whose response has changed reads at the usual high level, in its calibrated unit."""

    level: float
    since: int  # the high water at which it read `then`
    until: int  # the latest high water, at which it read `now`
    then: float
    now: float
    is_sudden: bool  # the change came from one year to the next, as after a repair
    sets_rate: bool  # the trend's rate is that at `level`, and not at the reference level

    def format_change(self, unit: str) -> str:
        """Format the two readings, such as "1.7 l/s in 2003 and 11.9 l/s in 2022"."""
        difference = abs(self.now - self.then)
        decimals = min(max(0, 2 - math.floor(math.log10(difference))), 12) if difference else 2
        return " and ".join(
            f"{value:z.{decimals}f} {unit}".rstrip() + f" in {to_datetime(time, UTC).year}"
            for value, time in ((self.then, self.since), (self.now, self.until))
        )


class Trend(msgspec.Struct, frozen=True, kw_only=True):
    """A point's rate of change at constant loads, in its calibrated unit."""

    since: int  # the years over which the rate is a mean
    until: int
    rate: float  # per year
    lower: float  # its 95% interval
    upper: float
    pace: Pace  # against the years before `since`; "none" where no movement is established
    material: bool  # significant and large enough to review, recently or in the long term
    response: Response  # how the point's sensitivity to the level has changed
    full_pool: FullPool | None = None  # given where it has

    def format_summary(self, unit: str) -> str:
        """Format the trend, such as "+0.31 mm a year (+0.22 to +0.40), steady"."""
        rate, lower, upper = self.figures
        condition = " at full pool" if self.is_at_full_pool else ""
        return f"{f'{rate} {unit}'.rstrip()} a year{condition} ({lower} to {upper}), {self.pace_label}"

    @property
    def is_at_full_pool(self) -> bool:
        """Whether the rate is that at the usual high level, because the response to the level grows."""
        return self.full_pool is not None and self.full_pool.sets_rate

    @property
    def figures(self) -> tuple[str, ...]:
        """The rate and its interval, with the decimals that show two figures of the interval's width."""
        width = self.upper - self.lower
        decimals = min(max(0, 1 - math.floor(math.log10(width))), 12) if 0 < width < math.inf else 2
        if self.lower * self.upper > 0 and not round(min(abs(self.lower), abs(self.upper)), decimals):
            decimals += 1  # so that an interval which leaves out zero seldom seems to hold it
        return tuple(f"{x:+z.{decimals}f}" for x in (self.rate, self.lower, self.upper))

    @property
    def pace_label(self) -> str:
        """The pace as text for display."""
        if self.pace != "none":
            return (
                self.pace
                if self.lower * self.upper > 0
                else f"{self.pace}, and clear only over the longer run"
            )
        if self.material:  # stored by a version that gave such a trend no pace
            return "clear only over the longer run"
        return "not established" if self.lower * self.upper > 0 else "no clear trend"

    def format_remark(self, unit: str) -> str:
        """Format training's remark about the point.

        It is empty unless the trend is material or the response changed.
        """
        response = f"it responds {'more' if self.response == 'stronger' else 'less'} to the level than it did"
        if self.full_pool:
            response += f", and read {self.full_pool.format_change(unit)} at full pool"
        return "; ".join([self.format_summary(unit)] * self.material + [response] * self.response_has_changed)

    @property
    def is_quickening(self) -> bool:
        """Whether the trend is material and accelerating, so that a person should review it before retraining."""
        return self.material and self.pace == "quickening"

    @property
    def response_has_changed(self) -> bool:
        """Whether the point responds more, or less, to the level than it did."""
        return self.response in ("stronger", "weaker")
