"""The protocol and shared state of the detectors that use the model.

A detector is a small state machine for one point. Nearly all readings leave it idle, so `screen_readings` first
selects, for a whole batch at once, the readings that could activate it. Only those, and the readings that arrive
while it is active, go through `check_reading`. The selection must change neither a finding nor the state at the end
of the batch.
"""

import math
from typing import NamedTuple, Protocol

import msgspec

from edge_runtime.model.header import Point
from edge_runtime.readings import Mask, Times, Values
from edge_runtime.scoring.noise import Columns
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY

RELEASE_READING_COUNT = 2  # consecutive recovered readings that end an alarm
MIN_RELEASE_SHARE = 0.8  # of the site file's `smallest`, so that an alarm near that size does not flap
LOGGER_INTERVAL = DAY // 2  # readings at shorter intervals come from a logger
# From `LONG_INTERVAL` on, confirmation by the next reading takes too long for a departure of `FIRST_READING_FACTOR`
# times `gross`. Real dams have many smaller ones that last one reading.
LONG_INTERVAL, FIRST_READING_FACTOR = 2 * DAY, 2.0
CONFIRMATION_PENDING = "which the next reading must confirm"
REPEAT_REQUEST = "repeat the reading now, to confirm it"


class Evidence[Time, Number, Flag](NamedTuple):
    """The detectors' input: scalars for one valid reading, or arrays for many. Sizes are in the point's unit."""

    point_index: Time  # tells where one point's readings end in a batch
    time: Time
    gap: Time  # the time since the point's reading before
    interval: Time  # the usual time between its readings, and so until the next one
    value: Number
    value_change: Number  # since the reading before; NaN if there is none
    is_flat: Flag  # whether that reading had the same value, or the last few differed only by flicker
    residual: Number  # the value less `expected`
    residual_change: Number  # since the reading before; NaN if there is none
    sigma: Number  # the band's standard deviation
    spread: Number  # the same, with a logger's scatter within a day
    load_variance_share: Number  # the band's variance from unknown or unfamiliar loads, as a share
    is_level_unknown: Flag  # whether the level is missing or rejected
    is_level_missing: Flag  # whether it is stale or stuck
    is_high_water: Flag  # whether the level is above the trained range
    is_significant: Flag  # whether the residual reaches the site file's `smallest`
    filling: Flag  # whether it is in a first filling, where `observed` is the value less the loads' effect
    observed: Number  # otherwise it is the residual; the next four are in its terms
    error: Number  # `observed` less what the filter predicted
    forecast_std: Number  # the standard deviation of that error
    daily_mean: Number  # the latest one; for an isolated reading it is `observed`
    moving_average: Number  # of the daily means
    change: Number  # the distance of `daily_mean` from that average, in standard deviations


type ReadingEvidence = Evidence[int, float, bool]
type BatchEvidence = Evidence[Times, Values, Mask]


class Detector(Protocol):
    """A state machine that checks one point's readings in time order."""

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings could activate an idle detector."""

    @property
    def is_idle(self) -> bool: ...

    @property
    def needs_every_reading(self) -> bool:
        """If false, an active detector may get only the selected readings and the first of each day."""

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Update the state with `reading`, and return a finding or None.

        For a watch or an alarm, the reason is a clause about the point, such as "it has drifted by 2 mm".
        """


class AlarmLatch(msgspec.Struct, array_like=True):
    """Keeps an alarm active until the point has recovered. A band that widens later does not end it."""

    side: float = 0.0  # 1 above `expected`, -1 below it, and 0 while there is no alarm
    release: float = 0.0  # the departure on that side below which the alarm ends
    recovered_count: int = 0

    def start_alarm(self, side: float, release: float) -> None:
        """Start an alarm on `side` that ends below `release`. A repeated call keeps the lower `release`."""
        self.release = min(release, self.release) if side == self.side else release
        self.side, self.recovered_count = side, 0

    def check_recovery(self, reading: ReadingEvidence, channel: Channel) -> None:
        """Count consecutive readings below the release threshold, and end the alarm at `RELEASE_READING_COUNT`."""
        if self.side:
            departure = self.side * reading.residual
            if not reading.filling:
                departure = max(departure, self.side * reading.daily_mean)
            release = self.release  # negative after a step towards `expected`
            if release > 0:
                release = max(release, MIN_RELEASE_SHARE * (channel.smallest or 0))
            self.recovered_count = self.recovered_count + 1 if departure < release else 0
            if self.recovered_count >= RELEASE_READING_COUNT:
                self.side = self.release = self.recovered_count = 0


def get_first_reading_limit(reading: ReadingEvidence, point: Point) -> float:
    """Return the departure, in standard deviations of the band, from which a single reading is an alarm."""
    limits = point.thresholds
    return FIRST_READING_FACTOR * limits.gross if reading.interval >= LONG_INTERVAL else limits.extreme


def apply_danger_direction(
    alarm: Finding, side: float, reading: ReadingEvidence, channel: Channel
) -> Finding:
    """Return `alarm`, as a watch if the movement to `side` is opposite to the channel's `danger` direction."""
    if channel.danger != ("down" if side > 0 else "up") or reading.filling:
        return alarm
    return Finding(
        "watch",
        alarm.cause,
        f"{alarm.reason}; a {'rise' if side > 0 else 'fall'} is not its dangerous direction",
    )


def describe_recovery(side: float) -> str:
    """Return the clause for a reading that would end an alarm on `side` of `expected`, if the next one agrees."""
    return f"it is no longer far {'above' if side > 0 else 'below'} expected, {CONFIRMATION_PENDING}"


def compute_point_sigma(reading: ReadingEvidence) -> float:
    """Return the band's standard deviation without the load error, which changes too slowly to explain a jump."""
    return reading.sigma * math.sqrt(max(1 - reading.load_variance_share, 0))


def compute_point_residual(reading: ReadingEvidence, start: float) -> float:
    """Return the residual after a jump from `start`, minus the part of `start` that the load error explains."""
    return reading.residual - reading.load_variance_share * start


def get_sign(value: float) -> float:
    """Return 1.0 or -1.0, by the sign bit of `value`."""
    return math.copysign(1.0, value)
