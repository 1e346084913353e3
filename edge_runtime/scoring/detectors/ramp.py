"""A quickening movement: a run rule (Nelson 1984) on the filter's innovations.

The filter follows a smooth runaway closely enough that no single innovation is a jump. But each one then has the same
sign, and the point moves faster at each reading, which a storm's effect seldom does for four readings.
"""

import msgspec
import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.readings import Mask
from edge_runtime.scoring.detectors.interface import (
    CONFIRMATION_PENDING,
    AlarmLatch,
    BatchEvidence,
    ReadingEvidence,
    apply_danger_direction,
    compute_point_sigma,
    get_sign,
)
from edge_runtime.scoring.detectors.step import RELEASE_SHARE
from edge_runtime.scoring.noise import Columns
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, format_duration

MIN_INNOVATION = 2.0  # standard deviations of the prediction's error, at each reading of a run
MIN_READING_COUNT = 4  # runs of three are common in a wet season
MIN_MOVEMENT = 1.0  # standard deviations of the band, both from the run's start and beyond `expected`


class Ramp(msgspec.Struct, array_like=True):
    """A run of daily means that each left their prediction on one `side`, at a growing rate."""

    side: float
    start_time: float
    start: float  # where the point was
    time: float  # of the latest reading in the run
    size: float  # the distance from `start` then
    rate: float  # of the latest change, per millisecond
    innovation_sum: float  # in standard deviations
    reading_count: int = 1


class RampDetector(msgspec.Struct, array_like=True):
    """Raises an alarm for a run of `MIN_READING_COUNT` readings whose innovations add up to more than `leap`."""

    run: Ramp | None = None
    ramp: Ramp | None = None  # the run that began the alarm
    latch: AlarmLatch = msgspec.field(default_factory=AlarmLatch)

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings begin enough consecutive days whose means are beyond `MIN_INNOVATION`.

        The days after a point's last reading in the batch count as beyond it.
        """
        is_selected = readings.time % DAY < readings.gap
        innovation = readings.daily_mean - readings.observed + readings.error
        is_large = (np.abs(innovation) > MIN_INNOVATION * readings.forecast_std)[is_selected]
        points, is_start = readings.point_index[is_selected], is_large.copy()
        for lead in range(1, MIN_READING_COUNT):
            is_start[:-lead] &= is_large[lead:] | (points[lead:] != points[:-lead])
        is_selected[is_selected.copy()] = is_start
        return is_selected

    @property
    def is_idle(self) -> bool:
        return not (self.run or self.ramp)

    @property
    def needs_every_reading(self) -> bool:
        return bool(self.ramp)

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Update the run with `reading`, and return an alarm if it is or was a ramp."""
        self.latch.check_recovery(reading, channel)
        if reading.time % DAY < reading.gap:  # a logger's other readings leave the daily mean as it is
            self.run = run = self._extend_run(reading)
            if run and run.reading_count >= MIN_READING_COUNT and run.innovation_sum > point.thresholds.leap:
                reach = min(run.size, run.side * reading.daily_mean)
                if reach > MIN_MOVEMENT * compute_point_sigma(reading) and reading.is_significant:
                    self.ramp = run
                    self.latch.start_alarm(run.side, run.side * run.start + RELEASE_SHARE * run.size)
        self.ramp = ramp = self.ramp if self.latch.side else None
        if not ramp:
            return None
        movement = (
            f"{ramp.side * ramp.size:+.3g}{channel.suffix} in {format_duration(ramp.time - ramp.start_time)}"
        )
        clause = f"it moved by {movement}, faster at each reading"
        if self.latch.recovered_count:
            clause = f"most of its movement of {movement} has gone, {CONFIRMATION_PENDING}"
        return apply_danger_direction(Finding("alarm", "drift", clause), ramp.side, reading, channel)

    def _extend_run(self, reading: ReadingEvidence) -> Ramp | None:
        """Return the run that `reading` continues or starts, if any."""
        predicted = reading.observed - reading.error
        innovation = (reading.daily_mean - predicted) / reading.forecast_std
        if abs(innovation) <= MIN_INNOVATION or reading.filling or reading.is_level_unknown:
            return None
        side, run = get_sign(innovation), self.run
        if run and run.side == side:
            size = side * (reading.daily_mean - run.start)
            if (rate := (size - run.size) / (reading.time - run.time)) >= run.rate:
                innovation_sum = run.innovation_sum + abs(innovation)
                return Ramp(
                    side,
                    run.start_time,
                    run.start,
                    reading.time,
                    size,
                    rate,
                    innovation_sum,
                    run.reading_count + 1,
                )
        size, duration = side * (reading.daily_mean - predicted), max(reading.gap, DAY)
        rate = max(min(size, side * reading.residual_change), 0) / duration
        return Ramp(side, reading.time - duration, predicted, reading.time, size, rate, abs(innovation))
