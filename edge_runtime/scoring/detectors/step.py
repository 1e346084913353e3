"""A sudden step: the filter's innovation test (Mehra and Peschon 1971), confirmed by the readings that follow.

A jump is measured from the point's own recent course, wherever `expected` lies. On real dams most jumps decay within
days, as after a storm. So a large or growing jump is an alarm at its second reading, and a smaller one only once it
has persisted. A gross one is an alarm at once if the next reading is days away, or the level is above the
trained range.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.readings import Mask
from edge_runtime.scoring.detectors.interface import (
    CONFIRMATION_PENDING,
    LOGGER_INTERVAL,
    REPEAT_REQUEST,
    AlarmLatch,
    BatchEvidence,
    ReadingEvidence,
    apply_danger_direction,
    compute_point_residual,
    compute_point_sigma,
    get_first_reading_limit,
    get_sign,
)
from edge_runtime.scoring.noise import BAND, Columns
from edge_runtime.scoring.score import SPIKE, Finding, select_most_severe
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY, format_duration

MIN_STD_SHARE = 0.1  # of the band's standard deviation: the floor of a jump's `size_std`
OUTWARD_THRESHOLD = 0.5  # standard deviations beyond `expected`, from which a jump leads away from it
MAX_SURGE_DURATION = 60 * DAY  # a jump back within this time is a return; later, the point has a new course
GROWTH_FACTOR = 1.3  # a later reading at this multiple of `leap` confirms a smaller jump
# Above the trained range a failure is likelier and costlier. A jump of this many standard deviations is then an alarm
# at its third reading, if it has lasted this long.
HIGH_WATER_THRESHOLD, HIGH_WATER_DURATION = 3.0, 2 * DAY
FILLING_THRESHOLD = 5.0  # the same holds in a first filling, if the jump's first reading is beyond this
MIN_RESIDUAL_SHARE = 0.25  # of a jump, must be a change of the residual since the reading before
# This share of a jump towards `expected` must be a change of the reading and not of `expected`.
MIN_MEASURED_SHARE = 0.5
RELEASE_SHARE = 0.4  # the alarm ends when no more than this share of the step is left
# While the loads make up this share of the band's variance, no reading can show that a step has gone.
MAX_LOAD_VARIANCE_SHARE = 0.8
# A step of a first filling becomes a watch after `lasting` if it is under `step`, and else after
FILLING_ALARM_DURATION = 30 * DAY  # this time, unless it is
FILLING_LARGE_STEP_FACTOR = 1.5  # this multiple of its threshold


class Jump(msgspec.Struct, array_like=True):
    """A reading far from its prediction, and how much of that difference has persisted."""

    time: float
    side: float
    start: float  # where the point was
    size: float  # the least distance from there, over the readings so far
    size_std: float  # the standard deviation of that distance
    reading_count: int = 1
    is_gross: bool = False  # whether its first reading was an alarm
    has_settled: bool = False  # whether the point has been inside the band after `MAX_SURGE_DURATION`


class Surge(NamedTuple):
    """A jump from the point's course within `MAX_SURGE_DURATION`, so that a jump back is a return."""

    time: float
    start: float
    size: float


class StepDetector(msgspec.Struct, array_like=True):
    """Raises a watch for a jump from the prediction, and an alarm once later readings confirm it as a step."""

    pending_jump: Jump | None = None  # not yet confirmed
    step: Jump | None = None  # the confirmed jump that began the alarm
    latch: AlarmLatch = msgspec.field(default_factory=AlarmLatch)
    surges: dict[int, Surge] = {}  # by side

    @staticmethod
    def screen_readings(readings: BatchEvidence, thresholds: Columns) -> Mask:
        """Return which readings have a prediction error that may be a jump."""
        threshold = np.where(readings.is_high_water, HIGH_WATER_THRESHOLD, thresholds["step_watch"])
        threshold = np.where(readings.filling, FILLING_THRESHOLD, threshold)
        return (
            np.abs(readings.error) > np.minimum(threshold, thresholds["step_watch"]) * readings.forecast_std
        )

    @property
    def is_idle(self) -> bool:
        return not (self.pending_jump or self.step or self.surges)

    @property
    def needs_every_reading(self) -> bool:
        return bool(self.pending_jump or self.step)

    def check_reading(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        """Update the state with `reading`, and return any finding about a jump, a step or a spike."""
        if self.latch.side and reading.load_variance_share < MAX_LOAD_VARIANCE_SHARE:
            self.latch.check_recovery(reading, channel)
            self.step = step = self.step if self.latch.side else None
            if step and reading.time - step.time > MAX_SURGE_DURATION and not self.latch.recovered_count:
                residual = compute_point_residual(reading, step.start)
                step.has_settled |= abs(residual) < BAND * compute_point_sigma(reading)
        oldest_time = reading.time - reading.gap - MAX_SURGE_DURATION
        self.surges = {side: surge for side, surge in self.surges.items() if surge.time >= oldest_time}
        was_spike = self._update_pending_jump(reading, point)
        jump = self._detect_jump(reading, point, channel)
        if jump and (not self.pending_jump or jump.size > 2 * self.pending_jump.size):
            self.pending_jump = jump
        finding = select_most_severe(
            self._describe_step(reading, point, channel), self._describe_pending_jump(reading, point, channel)
        )
        return finding or (SPIKE if was_spike else None)

    def _describe_step(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Finding | None:
        if not (step := self.step):
            return None
        size, age = _format_step_size(step, channel), reading.time - step.time
        clause = f"it stepped by {size}, {format_duration(age)} before this reading"
        if self.latch.recovered_count:
            clause = f"most of its step of {size} has gone, {CONFIRMATION_PENDING}"
        if self.latch.side:
            is_dangerous = channel.danger == ("up" if step.side > 0 else "down")
            has_settled = step.has_settled and not is_dangerous
        else:  # it is from a first filling
            is_large = step.size >= FILLING_LARGE_STEP_FACTOR * point.thresholds.step * step.size_std
            is_small = step.size < point.thresholds.step * step.size_std
            has_settled = (
                age > (point.thresholds.lasting if is_small else FILLING_ALARM_DURATION) and not is_large
            )
        if has_settled:
            return Finding("watch", "step", clause)
        return apply_danger_direction(Finding("alarm", "step", clause), step.side, reading, channel)

    def _describe_pending_jump(
        self, reading: ReadingEvidence, point: Point, channel: Channel
    ) -> Finding | None:
        if not (jump := self.pending_jump) or jump.size <= point.thresholds.step_watch * jump.size_std:
            return None
        clause = f"it jumped by {_format_step_size(jump, channel)}"
        if jump.is_gross:
            alarm = Finding("alarm", "step", f"{clause}; {REPEAT_REQUEST}")
            return apply_danger_direction(alarm, jump.side, reading, channel)
        if jump.reading_count > 1 or reading.filling or _crosses_band(reading, jump):
            return Finding("watch", "step", f"{clause}, and the next readings will show whether that lasts")
        return None

    def _detect_jump(self, reading: ReadingEvidence, point: Point, channel: Channel) -> Jump | None:
        side, start, error = get_sign(reading.error), reading.observed - reading.error, abs(reading.error)
        threshold, size_std = _get_jump_threshold(reading, point, side, start), reading.forecast_std
        if error <= threshold * size_std:
            return None
        if reading.filling:
            is_jump = error > min(FILLING_THRESHOLD, point.thresholds.step_watch) * size_std
            return Jump(reading.time, side, start, error, size_std) if is_jump else None
        # The prediction can jump too, as when a gauge comes back. A logger's jump may take several readings.
        if reading.gap >= LOGGER_INTERVAL and side * reading.residual_change < MIN_RESIDUAL_SHARE * error:
            return None
        if math.isnan(reading.residual_change):  # a first reading is predicted only from the model file
            threshold = point.thresholds.step_watch
        is_outward = _is_outward(reading, side, start)
        if surge := self.surges.get(-int(side)):  # only what overshoots the course before the surge counts
            start = side * max(side * start, side * surge.start)
        elif not is_outward and side * reading.value_change < MIN_MEASURED_SHARE * error:
            return None
        sigma, size = compute_point_sigma(reading), side * (reading.observed - start)
        size_std = math.hypot(size_std, MIN_STD_SHARE * sigma)
        is_significant = reading.is_significant if is_outward else size >= (channel.smallest or 0)
        if size <= threshold * size_std or not is_significant:
            return None
        limits = point.thresholds
        if reading.is_high_water and is_outward and reading.interval >= LOGGER_INTERVAL:
            is_gross = size > limits.step * size_std
        else:
            is_gross = size > max(limits.leap * size_std, get_first_reading_limit(reading, point) * sigma)
        earlier = self.surges.get(int(side))
        if not earlier or side * (start - earlier.start) < RELEASE_SHARE * earlier.size:  # that one has ended
            self.surges[int(side)] = Surge(reading.time, start, size)
        return Jump(reading.time, side, start, size, size_std, is_gross=is_gross)

    def _update_pending_jump(self, reading: ReadingEvidence, point: Point) -> bool:
        """Confirm, keep or drop the pending jump. Return whether it turned out to be a single-reading spike."""
        if not (jump := self.pending_jump):
            return False
        limits, previous_size = point.thresholds, jump.size
        was_watch = previous_size > limits.step_watch * jump.size_std
        distance = max(
            jump.side * (reading.observed - jump.start), jump.side * (reading.daily_mean - jump.start)
        )
        jump.size, jump.reading_count = min(previous_size, distance), jump.reading_count + 1
        has_grown = was_watch and distance > GROWTH_FACTOR * limits.leap * jump.size_std
        if has_grown or jump.size > _get_step_threshold(reading, point, jump) * jump.size_std:
            self._confirm_step(jump, reading)
        elif jump.size > _get_jump_threshold(reading, point, jump.side, jump.start) * jump.size_std and (
            reading.time - jump.time < limits.lasting or (reading.is_high_water and jump.reading_count == 2)
        ):
            return False
        self.pending_jump = None
        return was_watch and jump.reading_count == 2 and jump.size < previous_size / 2

    def _confirm_step(self, jump: Jump, reading: ReadingEvidence) -> None:
        if reading.filling:
            # `expected` is unreliable in a first filling, so only a step back ends the alarm.
            remaining_size = jump.side * jump.size + (self.step.side * self.step.size if self.step else 0)
            if self.step and abs(remaining_size) < RELEASE_SHARE * self.step.size:
                self.step, self.latch = None, AlarmLatch()
            elif not self.step or jump.side == self.step.side:
                self.step = msgspec.structs.replace(jump, size=abs(remaining_size))
            return
        if (
            jump.side != self.latch.side
            or not self.step
            or jump.size > 2 * self.step.size
            or jump.time - self.step.time > MAX_SURGE_DURATION
        ):
            self.step = jump
        release = jump.side * jump.start * (1 - reading.load_variance_share) + RELEASE_SHARE * jump.size
        if _is_outward(reading, jump.side, jump.start):
            release = max(release, OUTWARD_THRESHOLD * compute_point_sigma(reading))
        self.latch.start_alarm(jump.side, release)


def _is_high_water_jump(reading: ReadingEvidence, side: float, start: float) -> bool:
    return reading.filling or (reading.is_high_water and _is_outward(reading, side, start))


def _get_jump_threshold(reading: ReadingEvidence, point: Point, side: float, start: float) -> float:
    """Return the size, in standard deviations, down to which a jump from `start` is followed."""
    threshold = point.thresholds.step_watch
    return min(HIGH_WATER_THRESHOLD, threshold) if _is_high_water_jump(reading, side, start) else threshold


def _get_step_threshold(reading: ReadingEvidence, point: Point, jump: Jump) -> float:
    """Return the size, in standard deviations, from which `reading` confirms `jump` as a step."""
    limits, age = point.thresholds, reading.time - jump.time
    if _is_high_water_jump(reading, jump.side, jump.start):
        if jump.reading_count > 2 and age >= HIGH_WATER_DURATION:
            return _get_jump_threshold(reading, point, jump.side, jump.start)
        return limits.step if reading.filling else limits.step_watch
    if jump.is_gross:
        return limits.step_watch
    if age < limits.lasting:
        return limits.leap
    # Under unknown loads, the drift and band detectors cannot detect it later.
    return limits.step_watch if reading.load_variance_share > MAX_LOAD_VARIANCE_SHARE else limits.step


def _is_outward(reading: ReadingEvidence, side: float, start: float) -> bool:
    return side * compute_point_residual(reading, start) > OUTWARD_THRESHOLD * compute_point_sigma(reading)


def _crosses_band(reading: ReadingEvidence, jump: Jump) -> bool:
    """Return whether `jump` starts or ends outside the band.

    One that stays inside is usually an outlier, so its watch is deferred.
    """
    reach = max(jump.side * compute_point_residual(reading, jump.start), -jump.side * jump.start)
    return reach > BAND * compute_point_sigma(reading)


def _format_step_size(jump: Jump, channel: Channel) -> str:
    """Format the size precisely enough to enter as an offset: three figures of a large step would leave a small
    one.
    """
    size = jump.side * jump.size
    return (f"{size:+.3g}" if jump.size < 100 else f"{round(size, 2):+.12g}") + channel.suffix
