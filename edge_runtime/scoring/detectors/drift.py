"""Drift and creep: the residual has left its own moving average of the past year, and stays away.

It is an inverted EWMA chart (Roberts 1959), for strongly autocorrelated residuals: the average is the reference,
and the residual model gives the spread about it. `residuals` computes the statistic, `change`.
"""

import msgspec
import numpy as np

from edge_runtime.model.header import Point, Thresholds
from edge_runtime.readings import Mask
from edge_runtime.scoring.detectors.interface import (
    LONG_INTERVAL,
    AlarmLatch,
    BatchEvidence,
    ReadingEvidence,
    apply_danger_direction,
    describe_recovery,
    get_sign,
)
from edge_runtime.scoring.noise import Columns
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel

# The alarm ends below this share of the residual at its start, and within one standard deviation.
RELEASE_SHARE = 0.6
WATCH_RELEASE_SHARE = 0.7  # of `drift_watch`: a watch ends below this
UNKNOWN_LEVEL_FACTOR = 1.0  # `drift` grows by up to this share while the level is unknown
MARGINAL_FACTOR = 1.1  # of `drift`: under this, two readings of which the second is smaller need a third
MIN_RECENT_SHARE = 0.5  # the reason states the past year's drift only above this share of the residual


class DriftDetector(msgspec.Struct, array_like=True):
    """Beyond `drift_watch` for the time `lasting` it is a watch, and beyond `drift` for that time an alarm.

    On its way to an alarm, it is a watch after half of that time.
    """

    watch_since: float | None = None  # the first of the readings in a row beyond `drift_watch`
    alarm_since: float | None = None  # and beyond `drift`
    watching: bool = False
    latch: AlarmLatch = msgspec.field(default_factory=AlarmLatch)

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings outside a first filling have a `change` beyond `drift_watch`."""
        return ~readings.filling & (np.abs(readings.change) > thresholds["drift_watch"])

    @property
    def is_idle(self) -> bool:
        return self.watch_since is None and not self.latch.side

    @property
    def needs_every_reading(self) -> bool:
        return not self.is_idle

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Update the state with `reading`, and return any finding about a drift."""
        limits, side = point.thresholds, get_sign(reading.change)
        # A return to what is expected is a change too, but no drift.
        outward = side * reading.daily_mean > reading.sigma and reading.is_significant and not reading.filling
        size = abs(reading.change) if outward else 0.0
        beyond_watch = size > limits.drift_watch * (WATCH_RELEASE_SHARE if self.watching else 1)
        self.watch_since = _update_start_time(self.watch_since, beyond_watch, reading.time)
        # The error that an unknown level adds has heavier tails than the residual.
        threshold = limits.drift * (
            1 + UNKNOWN_LEVEL_FACTOR * reading.load_variance_share * reading.is_level_unknown
        )
        self.alarm_since = _update_start_time(self.alarm_since, size > threshold, reading.time)
        min_duration = limits.lasting / 2 if size > limits.drift or self.watching else limits.lasting
        self.watching = self.watch_since is not None and reading.time - self.watch_since >= min_duration
        self.latch.check_recovery(reading, channel)
        if self.alarm_since is not None and _is_confirmed(reading, limits, self.alarm_since):
            self.latch.start_alarm(side, min(RELEASE_SHARE * abs(reading.daily_mean), reading.sigma))

        if not self.latch.side and not self.watching:
            return None
        moved = reading.daily_mean - reading.moving_average
        clause = "it has drifted, and has not come back"
        if size > limits.drift_watch * WATCH_RELEASE_SHARE and side * moved > MIN_RECENT_SHARE * abs(
            reading.daily_mean
        ):
            clause = f"it has drifted {moved:+.3g}{channel.suffix} from its own average of the past year"
        if not self.latch.side:
            return Finding("watch", "drift", clause)
        if self.latch.recovered_count:
            clause = describe_recovery(self.latch.side)
        elif side != self.latch.side:
            clause = "it has drifted, and has not come back"
        return apply_danger_direction(Finding("alarm", "drift", clause), self.latch.side, reading, channel)


def _is_confirmed(reading: ReadingEvidence, limits: Thresholds, since: float) -> bool:
    """Return whether `reading` confirms a drift that has been beyond its threshold from the time `since`.

    Where readings are days apart, a larger one confirms it early. A smaller second reading does not, if it is marginal.
    """
    duration = reading.time - since
    if reading.interval >= LONG_INTERVAL and reading.change * reading.residual_change > 0:
        return duration >= limits.lasting / 2
    is_marginal = duration <= reading.gap and abs(reading.change) < MARGINAL_FACTOR * limits.drift
    return duration >= limits.lasting and not is_marginal


def _update_start_time(since: float | None, condition: bool, time: float) -> float | None:
    """Return the time since which `condition` has been continuously true, or None if it is false."""
    if not condition:
        return None
    return time if since is None else since
