"""The site file's `[channels.NAME]` tables: what is measured, and what the engineer says about it."""

import math
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta, field

from edge_runtime.site.formula import parse_formula
from edge_runtime.site.values import Duration, Section, Since, Until
from edge_runtime.times import HOUR, NEVER

Role = Literal[
    "level",
    "temperature",  # of the air
    "water_temperature",
    "dam_temperature",
    "foundation_temperature",
    "rain",
    "load",  # any other, such as tailwater, a barometer, evaporation or a pump
    "point",
    "auxiliary",  # stored but not scored, such as the thermistor in a vibrating-wire gauge
]
SENTINELS = (-9999.0, -6999.0, -7999.0, -99999.0, -999999.0, -2147483648.0, 2147483647.0)
_REQUIRED_ROLE_BY_KEY = {
    "toe": "level",
    "total": "rain",
    "zone": "point",
    "smallest": "point",
    "danger": "point",
    "shifts": "point",
    "dry": "point",
    "depth": "foundation_temperature",
}


class Limits(Section, frozen=True):
    """The engineer's own limits, in calibrated units. `rate` is the largest change within `per`.

    A reading past `watch_low` or `watch_high` is a watch, and one past any of the others an alarm.
    """

    low: float = -math.inf
    high: float = math.inf
    rate: Annotated[float, Meta(gt=0)] = math.inf
    per: Duration = Duration(86_400_000)
    watch_low: float = -math.inf
    watch_high: float = math.inf

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError("`low` must be below `high`")
        watches = [limit for limit in (self.watch_low, self.watch_high) if not math.isinf(limit)]
        if not (self.watch_low < self.watch_high and all(self.low < limit < self.high for limit in watches)):
            raise ValueError("the limits must rise in the order `low`, `watch_low`, `watch_high`, `high`")
        if self.per <= 0:
            raise ValueError("`per` must be above zero")

    @property
    def is_complete(self) -> bool:
        """Whether there is both a fixed limit and a rate limit."""
        return math.isfinite(self.rate) and (math.isfinite(self.low) or math.isfinite(self.high))


class EarlierLimits(Section, frozen=True):
    """The limits that were in force for readings up to `until`."""

    until: Until
    limits: Limits = Limits()


class Rebaseline(Section, frozen=True):
    """A person's finding that a departure is benign. From `since` on, `shift` is added to `expected`."""

    since: Since = field(name="from")
    shift: float
    by: Annotated[str, Meta(min_length=1)]
    note: Annotated[str, Meta(min_length=1)]

    def __post_init__(self) -> None:
        if not math.isfinite(self.shift):
            raise ValueError("`shift` must be finite")


class Calibration(Section, frozen=True):
    """How raw values become measurements, from `since` until the next entry.

    With x = (hertz^2 / 1000 or the raw value) - zero, the measurement is
    scale * polynomial(x) + thermal * (temperature - zero_temperature) + offset.
    """

    since: Since = field(default=Since(NEVER), name="from")
    hertz: bool = False
    zero: float = 0.0
    polynomial: Annotated[tuple[float, ...], Meta(min_length=2, max_length=8)] = (0.0, 1.0)  # constant first
    scale: float = 1.0
    offset: float = 0.0
    thermometer: str | None = None
    thermal: float = 0.0
    zero_temperature: float = 0.0
    note: str = ""

    def __post_init__(self) -> None:
        numbers = (self.zero, self.scale, self.offset, self.thermal, self.zero_temperature, *self.polynomial)
        if not all(map(math.isfinite, numbers)) or self.scale == 0:
            raise ValueError("the numbers must be finite, and `scale` must not be zero")
        if bool(self.thermometer) != bool(self.thermal):
            raise ValueError("`thermometer` and `thermal` go together")


class ChannelPeriod(Section, frozen=True):
    """A period from `since` to `until`, both inclusive."""

    since: Since = field(name="from")
    until: Until
    note: str = ""

    def __post_init__(self) -> None:
        if self.until < self.since:
            raise ValueError("`until` is before `from`")


class Channel(Section, frozen=True):
    """One `[channels.NAME]` table. A comment's prefix, such as "point:", is the role that the key applies to."""

    role: Role
    unit: str = ""
    limits: Limits = Limits()
    range: tuple[float, float] = (-math.inf, math.inf)  # what the instrument can read, calibrated
    sentinels: tuple[float, ...] = SENTINELS
    silent_after: Duration | None = None
    calibration: tuple[Calibration, ...] = ()
    exclude: tuple[ChannelPeriod, ...] = ()  # whose readings are known to be invalid
    action: str = ""  # what to do about an alert on this channel
    toe: float | None = None  # level: below this the dam is dry
    # rain: each reading is the amount since the one before, or a running total that grows and may restart
    total: bool | Literal["running"] = False
    stamped: Literal["start", "end"] = "start"  # load: which end of its day a daily mean is stamped with
    shifts: tuple[Since, ...] | None = None  # point: all its lasting shifts; if not given, training searches
    dry: float | None = None  # point: the value at which it is dry, and below which it cannot go
    zone: str | None = None  # point: overrides the zone that training finds
    # The group of thermometers in the dam or its foundation; for a point, the dam's group that it is in.
    group: str = ""
    # Finds a point's nearest foundation group.
    position: Annotated[tuple[float, ...], Meta(max_length=3)] = ()
    depth: float | None = None  # foundation temperature: below the base
    smallest: Annotated[float, Meta(ge=0)] | None = None  # point: a smaller departure does not matter
    danger: Literal["up", "down"] | None = None  # point: the direction in which a departure is dangerous
    earlier_limits: tuple[EarlierLimits, ...] = ()  # a gateway adds one whenever `limits` is edited
    rebaseline: tuple[Rebaseline, ...] = ()  # a gateway adds those that are made on it
    formula: str = ""  # of a derived channel, which has no instrument of its own
    within: Duration = Duration(12 * HOUR)  # how far apart its inputs may be read: a round takes a day's work
    interval: Duration | None = None  # of a manually read channel; after it, the channel is listed as overdue

    def __post_init__(self) -> None:
        if not self.range[0] < self.range[1]:
            raise ValueError("`range` must be [lowest, highest]")
        if self.interval is not None and self.interval <= 0:
            raise ValueError("`interval` must be above zero")
        if self.calibration and any(a.since >= b.since for a, b in pairwise(self.calibration)):
            raise ValueError("the `calibration` entries need rising `from` dates")
        if self.rebaseline and any(a.since >= b.since for a, b in pairwise(self.rebaseline)):
            raise ValueError("the `rebaseline` entries need rising `from` dates")
        if self.earlier_limits and any(a.until >= b.until for a, b in pairwise(self.earlier_limits)):
            raise ValueError("the `earlier_limits` entries need rising `until` dates")
        if self.formula:
            parse_formula(self.formula)
        if (self.formula or self.rebaseline) and self.role != "point":
            raise ValueError("`formula` and `rebaseline` are only for a channel whose role is point")
        for key, role in _REQUIRED_ROLE_BY_KEY.items():
            if (value := getattr(self, key)) is not None and value is not False and self.role != role:
                raise ValueError(f"`{key}` is only for a channel whose role is {role}")

    def get_limits_at(self, time: int) -> Limits:
        """Return the limits that are in force for a reading at `time`."""
        return next((entry.limits for entry in self.earlier_limits if time <= entry.until), self.limits)

    def find_unreachable_limits(self) -> list[str]:
        """Return the keys of the limits that no reading within `range` can pass."""
        lowest, highest = self.range
        highs = [key for key in ("high", "watch_high") if highest <= getattr(self.limits, key) < math.inf]
        return highs + [
            key for key in ("low", "watch_low") if -math.inf < getattr(self.limits, key) <= lowest
        ]

    @property
    def is_load(self) -> bool:
        """Whether the channel drives the dam: its role is neither "point" nor "auxiliary"."""
        return self.role not in ("point", "auxiliary")

    @property
    def is_raw(self) -> bool:
        """Whether every reading but an error code is a measurement as it stands."""
        is_changed = self.calibration or self.exclude or self.total == "running"
        return not is_changed and self.range == (-math.inf, math.inf)

    @property
    def suffix(self) -> str:
        """The unit, as it follows a number."""
        return f" {self.unit}".rstrip()

    @property
    def thermometers(self) -> set[str]:
        """The channels that its calibration reads."""
        return {entry.thermometer for entry in self.calibration if entry.thermometer}
