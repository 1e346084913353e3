"""Detects an instrument that repeats one value, or flickers in its last digit, while the loads predict a change.

It is the flat line test of the QARTOD manuals, extended with the model's prediction.
"""

import math

import msgspec

from edge_runtime.model.header import Point
from edge_runtime.scoring.detectors.interface import BatchEvidence
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.times import HOUR, format_duration

MIN_REPEATS = 5  # a fault needs a run of this many readings,
MIN_DURATION = 6 * HOUR  # over at least this time
FLICKER_STEPS = 2  # a run's values span at most this multiple of the resolution: one digit up, and one down
FLICKER_NOISE_SHARE = 0.1  # or this share of the white noise, where calibration has hidden the resolution
# A run of unequal values starts after this many small changes in a row, because a single one is common.
FLICKER_START_COUNT = 3
ROUNDING_STEPS = 4  # a change under this multiple of the resolution may be lost in rounding
NOISY_REPEATS = 12  # equal values suffice alone where the point's white noise exceeds that rounding


def compute_flicker_range(resolution: float, white_noise: float = 0.0) -> float:
    """Return the widest span of the values in one flat run. Half a step is added for floating-point error."""
    return max((FLICKER_STEPS + 0.5) * resolution, FLICKER_NOISE_SHARE * white_noise)


def is_stuck(
    count: int,
    duration: float,
    expected_range: float,
    resolution: float,
    total_noise: float,
    white_noise: float,
) -> bool:
    """Return whether a flat run of `count` readings over `duration` milliseconds shows a dead instrument.

    It does if `expected_range`, the span of the model's prediction in the run, exceeds `total_noise`; or if the run
    is long and `white_noise` should have changed the value. Pass a `white_noise` of 0 for a run that flickers, or for
    a point with resting values.
    """
    rounding_margin = ROUNDING_STEPS * resolution
    has_expected_moved = expected_range > total_noise + rounding_margin
    is_too_quiet = count >= NOISY_REPEATS and white_noise > rounding_margin
    return count >= MIN_REPEATS and duration >= MIN_DURATION and (has_expected_moved or is_too_quiet)


class StuckDetector(msgspec.Struct, array_like=True):
    """Reports a fault for a flat run of values, unless the point is dry or at one of its `resting` values."""

    count: int = 0  # of readings in the run
    since: float = 0.0
    lowest: float = 0.0  # of the residual since then, which moves only as `expected` does
    highest: float = 0.0
    lowest_value: float = math.inf
    highest_value: float = -math.inf

    def check_readings(
        self, readings: BatchEvidence, rows: slice, point: Point, channel: Channel
    ) -> dict[int, Finding]:
        """Update the run with the point's `rows` of `readings`, and return the faults by row.

        Most readings of a coarse logger are in some flat run, so this takes many at once, unlike a `Detector`.
        """
        flicker_range, total_noise = (
            compute_flicker_range(point.resolution, point.noise.white),
            point.noise.total,
        )
        max_dry_value = -math.inf if channel.dry is None else channel.dry + point.resolution
        flat_flags = readings.is_flat[rows].tobytes()
        times, values, residuals = readings.time.data, readings.value.data, readings.residual.data
        count, since, lowest, highest, low, high = msgspec.structs.astuple(self)
        faults, row = {}, rows.start - 1
        while (row := row + 1) < rows.stop:
            if not count and (row := rows.start + flat_flags.find(True, row - rows.start)) < rows.start:
                break
            time, value, residual = times[row], values[row], residuals[row]
            if not count:
                count, since = 1, time - int(readings.gap[row])
                lowest, highest, low, high = residual, residual, value, value
            if count == 1 or not low <= value <= high:
                low, high = min(low, value), max(high, value)
                is_resting = low <= max_dry_value or any(low <= resting <= high for resting in point.resting)
                if is_resting or high - low > flicker_range:
                    count = 0
                    continue
            count += 1
            if not lowest <= residual <= highest:
                lowest, highest = min(lowest, residual), max(highest, residual)
            white_noise = point.noise.white if low == high and not point.resting else 0.0
            if (white_noise or highest - lowest > total_noise) and is_stuck(
                count, time - since, highest - lowest, point.resolution, total_noise, white_noise
            ):
                text = f"exactly {low:.6g}" if low == high else f"only {low:.8g} to {high:.8g}"
                faults[row] = Finding(
                    "fault", "stuck", f"has read {text} for {format_duration(time - since)}"
                )
        self.count, self.since, self.lowest, self.highest = count, since, lowest, highest
        self.lowest_value, self.highest_value = low, high
        return faults
