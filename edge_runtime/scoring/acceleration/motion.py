"""The motion of an accelerating point: its velocity, doubling time and time to failure.

The time to failure is by the inverse-velocity method (Fukuzono 1985; Voight 1988): before a brittle failure,
1 / velocity falls about linearly, and reaches zero at the failure.
"""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edge_runtime.times import DAY, format_duration

MIN_TOTAL_GROWTH = 1.2  # of the speed from the first window to the third; less is a steady movement
T_QUANTILE = 2.78  # of Student's t at 97.5%, for a line through six velocities
MIN_SLOPE_MARGINS = 1.25  # the slope over its confidence margin; nearer to 1, the range has no useful end
# Real curves of inverse velocity bend, which the line's standard error does not show. So the range of the time to
# failure is widened by these factors, which were measured on collapses of slopes.
EARLY_FACTOR, LATE_FACTOR = 0.5, 2.0

_VELOCITY_PATTERN = re.compile(
    r"(?:accelerating|has accelerated, and is moving) at ([-+][\d.]+(?:e[-+]\d+)?)"
)


class FailureTime(NamedTuple):
    """When the inverse velocity reaches zero, in milliseconds since 1970."""

    estimate: float
    earliest: float
    latest: float


class Motion(NamedTuple):
    """The result of `estimate_motion`."""

    velocity: float  # per day, over the last window
    doubling_time: float | None  # of the velocity, in milliseconds; None if it is not growing
    failure_time: FailureTime | None  # None if the fit does not support one

    def format_reason(self, time: int, suffix: str) -> str:
        """Return the reason of an emergency at `time`. `suffix` is the point's unit, as it follows a number."""
        velocity = f"{float(f'{self.velocity:.3g}'):+g}{suffix}/day"
        if self.doubling_time is None:
            return f"has accelerated, and is moving at {velocity}"
        reason = f"accelerating at {velocity}, doubling every {format_duration(self.doubling_time)}"
        if not self.failure_time or self.failure_time.estimate <= time:
            return reason
        estimate, earliest, latest = (
            format_duration(end - time) if end > time else "now" for end in self.failure_time
        )
        return f"{reason}; inverse velocity gives failure in {estimate} ({earliest} to {latest})"


def parse_velocity(reason: str) -> float:
    """Return the velocity per day in a result of `Motion.format_reason`, or 0 if `reason` is not one."""
    match = _VELOCITY_PATTERN.match(reason)
    return float(match[1]) if match else 0.0


@lru_cache(maxsize=64)  # a logger has many readings between two samples
def estimate_motion(times: tuple[float, ...], values: tuple[float, ...]) -> Motion:
    """Estimate the motion from seven samples: the ends and middles of three consecutive windows."""
    ends = list(zip(times[::2], values[::2], strict=True))
    first, second, third = ((x1 - x0) / (t1 - t0) for (t0, x0), (t1, x1) in pairwise(ends))
    if not (first and second and third / second > 1 and third / first > MIN_TOTAL_GROWTH):
        return Motion(third * DAY, None, None)
    doubling_time = (times[6] + times[4] - times[2] - times[0]) / 2 / math.log2(third / first)
    return Motion(third * DAY, doubling_time, estimate_failure_time(times, values))


def estimate_failure_time(times: Sequence[float], values: Sequence[float]) -> FailureTime | None:
    """Extrapolate the inverse velocity between consecutive samples to zero.

    Returns None unless all velocities have one sign, and the fitted line falls significantly and ends in the future.
    """
    elapsed = (np.array(times) - times[-1]) / DAY
    speeds = np.diff(values) / np.diff(elapsed) * np.sign(values[-1] - values[0])
    if not (speeds > 0).all():
        return None
    # The error of an inverse velocity is taken as proportional to it, so the latest ones weigh most.
    weights, middles = speeds / speeds.max(), (elapsed[1:] + elapsed[:-1]) / 2
    mean_time, mean_inverse = (np.average(terms, weights=weights**2) for terms in (middles, 1 / weights))
    lags, deviations = (middles - mean_time) * weights, 1 - mean_inverse * weights
    slope = float(lags @ deviations / (lags @ lags))
    margin = T_QUANTILE * math.sqrt(
        np.sum((deviations - slope * lags) ** 2) / (len(lags) - 2) / (lags @ lags)
    )
    if not slope < -MIN_SLOPE_MARGINS * margin:
        return None
    estimate, earliest, latest = (
        float(mean_time - mean_inverse / rate) * DAY for rate in (slope, slope - margin, slope + margin)
    )
    if estimate <= 0:
        return None
    return FailureTime(
        *(times[-1] + end for end in (estimate, EARLY_FACTOR * earliest, LATE_FACTOR * latest))
    )
