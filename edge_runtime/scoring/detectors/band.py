"""A gross departure from `expected`: the rule of a Shewhart chart (Shewhart 1931), with two limits.

One reading in twenty is outside a 95% band, so that alone raises nothing.
"""

import msgspec
import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.readings import Mask
from edge_runtime.scoring.detectors.interface import (
    REPEAT_REQUEST,
    AlarmLatch,
    BatchEvidence,
    ReadingEvidence,
    describe_recovery,
    get_first_reading_limit,
    get_sign,
)
from edge_runtime.scoring.noise import BAND, Columns
from edge_runtime.scoring.score import SPIKE, Finding
from edge_runtime.site.channels import Channel

RELEASE = BAND + 0.5  # standard deviations, as they were when the alarm began


class BandDetector(msgspec.Struct, array_like=True):
    """Beyond `gross`, one reading is a watch and a second in a row an alarm. A far larger one is an alarm at once."""

    last_side: float = 0.0  # of the last reading, if that was a gross departure
    latch: AlarmLatch = msgspec.field(default_factory=AlarmLatch)

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings have a residual beyond the `gross` threshold."""
        return readings.is_significant & (np.abs(readings.residual) > thresholds["gross"] * readings.spread)

    @property
    def is_idle(self) -> bool:
        return not (self.last_side or self.latch.side)

    @property
    def needs_every_reading(self) -> bool:
        return not self.is_idle

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Update the state with `reading`, and return any finding about a gross departure or a spike."""
        size, before = (
            abs(reading.residual) / reading.spread if reading.is_significant else 0.0,
            self.last_side,
        )
        self.last_side = side = get_sign(reading.residual) if size > point.thresholds.gross else 0.0
        self.latch.check_recovery(reading, channel)
        if side and side == before:
            self.latch.start_alarm(side, RELEASE * reading.spread)
        if self.latch.recovered_count:
            return Finding("alarm", "band", describe_recovery(self.latch.side))
        if side:
            clause = f"the band allows {BAND * reading.sigma:.3g}{channel.suffix}"
            if self.latch.side:
                return Finding("alarm", "band", clause)
            if size > get_first_reading_limit(reading, point):
                return Finding("alarm", "band", f"{clause}; {REPEAT_REQUEST}")
            return Finding("watch", "band", clause)
        if self.latch.side:
            return Finding("alarm", "band", "it has not come back from a gross departure")
        return SPIKE if before and size < RELEASE else None
