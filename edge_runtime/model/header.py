"""The schema of `model.json`: the model's metadata and per-point parameters, in each point's calibrated unit."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
import numpy as np

from edge_runtime.model.factors import Factors
from edge_runtime.model.trend import Trend
from edge_runtime.readings import Times, Values
from edge_runtime.times import DAY

FORMAT = 2
Method = Literal["clmtkd", "pkma"]


class Shift(msgspec.Struct, frozen=True):
    """A lasting shift in the training years. The model follows it, and training reports it."""

    time: int
    size: float


class Noise(msgspec.Struct, frozen=True, kw_only=True):
    """The model of a point's residual, fitted to forward validation. Each size is a standard deviation."""

    white: float  # differs from one reading to the next
    fading: float  # decays within weeks
    wander: float  # varies smoothly over months
    level: float  # the standing error at the end of training,
    walk: float  # its random walk in a year,
    slope: float  # and its steady change in a year
    gain: float  # the share of a change of `expected` that is wrong,
    delayed_gain: float  # the share that comes days too early or too late,
    pace: float  # and the share that adds to the fading part
    growth: float = 0.0  # white noise that grows with `expected`, as a share of its height above `base`
    base: float = 0.0
    doubt: float = 1.0  # multiplier of the graph's own uncertainty output
    margin: float = 1.0  # the band widens the transient components by this factor,
    level_margin: float = 1.0  # and the level's components by this
    drift_scale: float = 1.0  # multiplies the drift statistic

    @property
    def total(self) -> float:
        """The band's standard deviation a year after training, excluding any load error."""
        passing = math.hypot(self.white, self.fading, self.wander)
        level = math.hypot(self.level, self.walk, self.slope)
        return math.hypot(self.margin * passing, self.level_margin * level)


class Thresholds(msgspec.Struct, frozen=True, kw_only=True):
    """The detectors' limits, in standard deviations of what each one measures. The defaults suit weekly readings."""

    step_watch: float = 5.7  # a jump from the prediction is a watch beyond this,
    step: float = 9.0  # an alarm if it stays beyond this for `lasting`,
    leap: float = 11.0  # and an alarm at its second reading beyond this
    drift_watch: float = 2.8  # a departure from the point's past year is a watch beyond this,
    drift: float = 3.6  # and an alarm if it stays beyond this for `lasting`
    gross: float = 4.5  # a departure from `expected` is an alarm at its second reading beyond this,
    extreme: float = 20.0  # and at its first beyond this
    lasting: int = 10 * DAY


class Forecasting(msgspec.Struct, frozen=True, kw_only=True):
    """A point's inputs to the zone forecast, and the forecast's validation result."""

    neighbours: tuple[tuple[str, float], ...]  # in its zone, with their correlation
    loads: tuple[tuple[str, ...], ...]  # the channels that are averaged for each of `tokens.LOADS`
    effects: tuple[float, ...]  # of a change of each load by one unit
    gain: float  # the level's effect at the end of training
    spacing: int
    scale: float  # the typical error of a plain forecast
    wins: bool = True  # whether the network is used
    recent: tuple[tuple[int, float, float], ...] = ()  # time, value and plain forecast, for a new gateway


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """The trained parameters of one point."""

    name: str
    mean: float  # the graph gives (expected - mean - shifts) / scale
    scale: float
    shifts: tuple[Shift, ...]
    first: int  # its first and last reading in training
    last: int
    heads: tuple[float, float]  # the range of H at its readings
    swing: float  # the size of its response to the loads
    resolution: float
    floor: float | None = None  # it cannot go below this: zero for a flow, or the level at which it is dry
    resting: tuple[float, ...]  # constant values seen in training, such as when dry
    noise: Noise
    thresholds: Thresholds
    recent: tuple[tuple[int, float], ...]  # the time and residual of its last readings, for a new gateway
    zone: str  # empty for a point that moves with no other
    companions: tuple[str, ...] = ()  # points whose residuals correlate with its own, strongest first
    forecasting: Forecasting
    time_terms: dict[str, float]
    network_share: float
    validation_rmse: dict[str, float]  # by method
    trend: Trend | None = None  # at the end of training; None under two years of readings, and in older files


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `model.json`."""

    format: int = FORMAT
    site: str
    method: Method
    channels: dict[str, tuple[str, str]]  # the role and unit of each that the model reads or predicts
    graphs: tuple[str, ...]
    factors: Factors
    points: tuple[Point, ...]  # in the order of the graph's outputs
    unmodelled: dict[str, str]  # the reason, by point
    spacing: dict[str, int]  # the usual time between readings, by channel
    provenance: dict[str, Any]


def sum_shifts(shifts: Iterable[Shift], times: Times) -> Values:
    """Return the total size of the `shifts` in effect at each of `times`."""
    return sum((np.where(times >= shift.time, shift.size, 0) for shift in shifts), np.zeros(len(times)))
