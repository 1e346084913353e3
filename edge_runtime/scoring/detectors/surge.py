"""A recurring surge: a rule of the kind "k of the last n beyond a limit" (Western Electric 1956).

A single jump that is gone at the next reading is only a watch. The same jump every day is not chance.
"""

import msgspec
import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.readings import Mask
from edge_runtime.scoring.detectors.interface import (
    BatchEvidence,
    ReadingEvidence,
    apply_danger_direction,
    compute_point_residual,
    compute_point_sigma,
    get_sign,
)
from edge_runtime.scoring.noise import Columns
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, format_duration

LIMIT = 5.0  # standard deviations of the prediction's error
ALARM_SURGE_COUNT = 3  # this many surges are an alarm,
MAX_INTERVAL = 8 * DAY  # if none is further than this from the one before; a weekly cause counts
MIN_SURGE_SIZE = 3.0  # in standard deviations of the band, however smooth the point


class SurgeDetector(msgspec.Struct, array_like=True):
    """Raises an alarm at `ALARM_SURGE_COUNT` surges, each within `MAX_INTERVAL` of the previous one."""

    count: int = 0
    first: float = 0.0  # the times of the first and the latest surge
    last: float = 0.0
    size: float = 0.0  # of the latest
    is_two_sided: bool = False  # whether there were surges in both directions

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings have a prediction error beyond `LIMIT` standard deviations."""
        return np.abs(readings.error) > LIMIT * readings.forecast_std

    @property
    def is_idle(self) -> bool:
        return not self.count

    @property
    def needs_every_reading(self) -> bool:
        return not self.is_idle

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Update the count of surges with `reading`, and return an alarm if there are enough."""
        if self.count and reading.time - self.last > MAX_INTERVAL:
            self.count = self.first = self.last = self.size = 0
            self.is_two_sided = False
        error = reading.error
        reached = get_sign(error) * compute_point_residual(reading, reading.observed - error)
        outward = reading.filling or reached > MIN_SURGE_SIZE * compute_point_sigma(reading)
        if abs(error) > LIMIT * reading.forecast_std and outward and reading.is_significant:
            if not self.count or reading.time - reading.gap > self.last:  # the reading before was no surge
                self.count, self.first = self.count + 1, self.first if self.count else reading.time
            self.is_two_sided |= self.size * error < 0
            self.last, self.size = reading.time, error
        if self.count < ALARM_SURGE_COUNT:
            return None
        clause = f"it has surged {self.count} times in {format_duration(reading.time - self.first)}"
        alarm = Finding("alarm", "spike", f"{clause}, the last time by {self.size:+.3g}{channel.suffix}")
        return alarm if self.is_two_sided else apply_danger_direction(alarm, self.size, reading, channel)
