"""A small persistent departure: the run rule of a control chart, counted in days.

The drift detector subtracts most of a constant bias, so it misses a point that has crept out of its band over
years. That is not urgent, but it belongs in the next review.
"""

import msgspec
import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.readings import Mask
from edge_runtime.scoring.detectors.interface import BatchEvidence, ReadingEvidence, get_sign
from edge_runtime.scoring.noise import BAND, Columns
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, format_duration

MIN_DURATION = 90 * DAY  # longer than a wet season's peak
RUN_THRESHOLD = 0.8  # of the band's half-width: a reading beyond this continues the run


class OffsetDetector(msgspec.Struct, array_like=True):
    """Raises a watch once the daily mean has stayed outside the band, or at its edge, for `MIN_DURATION`."""

    side: float = 0.0  # on which the point is outside the band
    since: float = 0.0

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings outside a first filling have a daily mean outside the band."""
        return ~readings.filling & (np.abs(readings.daily_mean) > BAND * readings.sigma)

    @property
    def is_idle(self) -> bool:
        return not self.side

    @property
    def needs_every_reading(self) -> bool:
        return not self.is_idle

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Update the run with `reading`, and return a watch if it has lasted for `MIN_DURATION`."""
        size = 0.0 if reading.filling else reading.daily_mean / (BAND * reading.sigma)
        if self.side * size < RUN_THRESHOLD:
            self.side, self.since = (get_sign(size), reading.time) if abs(size) > 1 else (0.0, 0.0)
        if not self.side or not reading.is_significant or reading.time - self.since < MIN_DURATION:
            return None
        return Finding(
            "watch",
            "band",
            f"it has kept outside the band or at its edge for {format_duration(reading.time - self.since)}",
        )
