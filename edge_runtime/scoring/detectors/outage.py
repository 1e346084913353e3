"""A fast movement while the level gauge is out: a rate of change test, after the QARTOD manuals.

The band then allows for almost any level, so the other detectors see only sudden or gross changes. The level may
explain the movement, so it is a watch that asks for the level to be read.
"""

import math

import msgspec

from edge_runtime.model.header import Point
from edge_runtime.readings import Mask
from edge_runtime.scoring.detectors.interface import BatchEvidence, ReadingEvidence, compute_point_sigma
from edge_runtime.scoring.noise import Columns
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, format_duration

MAX_DAILY_SWING_SHARE = 0.01  # an ordinary year's loads take over a season to move a point through its swing
REFERENCE_SPACING, REFERENCE_COUNT = 5 * DAY, 7  # the movement is measured over up to a month


class OutageDetector(msgspec.Struct, array_like=True):
    """Raises a watch for a gross movement that is faster than an ordinary change of the level would cause.

    The watch lasts until the level is known again.
    """

    references: list[tuple[int, float]] = []  # the time and the residual of earlier readings
    movement: tuple[float, int] | None = None  # the size and the duration of the largest one

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings outside a first filling have no level, and are the first of their day."""
        return readings.is_level_missing & ~readings.filling & (readings.time % DAY < readings.gap)

    @property
    def is_idle(self) -> bool:
        return not self.references

    @property
    def needs_every_reading(self) -> bool:
        return bool(self.movement)

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Compare `reading` with the earlier ones of the outage, and return any watch."""
        if not reading.is_level_missing or reading.filling:
            self.references, self.movement = [], None
            return None
        is_first_of_day = reading.time % DAY < reading.gap
        if not self.references and is_first_of_day:
            change = 0.0 if math.isnan(reading.residual_change) else reading.residual_change
            self.references = [(reading.time - reading.gap, reading.residual - change)]
        if is_first_of_day:  # a logger's other readings leave the daily mean as it is
            self._measure_movement(reading, point, channel)
        if not self.movement:
            return None
        movement = f"{self.movement[0]:+.3g}{channel.suffix} in {format_duration(self.movement[1])}"
        return Finding(
            "watch", "drift", f"it moved by {movement} while the level was unknown; read the level by hand"
        )

    def _measure_movement(self, reading: ReadingEvidence, point: Point, channel: Channel) -> None:
        min_size = max(point.thresholds.gross * compute_point_sigma(reading), channel.smallest or 0)
        for time, residual in self.references:
            size, duration = reading.daily_mean - residual, reading.time - time
            limit = max(min_size, MAX_DAILY_SWING_SHARE * point.swing * duration / DAY)
            is_harmless = channel.danger == ("down" if size > 0 else "up")
            if abs(size) > max(limit, abs(self.movement[0]) if self.movement else 0) and not is_harmless:
                self.movement = size, duration
        if reading.time - self.references[-1][0] >= REFERENCE_SPACING:
            self.references = [*self.references, (reading.time, reading.daily_mean)][-REFERENCE_COUNT:]
