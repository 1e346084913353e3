"""Validates timestamps against a system clock that may itself be wrong. Timers use the monotonic clock instead."""

import time
from datetime import UTC, date

from edge_runtime.times import DAY, HOUR, MINUTE, NEVER, YEAR, to_millis

MAX_FUTURE_OFFSET = 25 * HOUR  # accepts a logger that is set to the wrong time zone
MAX_SKEW = 5 * MINUTE  # a timestamp further ahead is stored, but not used to estimate the time
_MIN_SYSTEM_TIME = to_millis(date(2025, 1, 1), UTC)  # an earlier system time means an unset clock
_MIN_TIMESTAMP = to_millis(date(1850, 1, 1), UTC)
_MAX_CLOCK_LAG = 20 * YEAR


def get_system_time() -> int:
    """Return the system time in milliseconds since 1970 UTC."""
    return time.time_ns() // 10**6


def is_unset(timestamp: int) -> bool:
    """Return whether `timestamp` comes from an unset clock: it is in 1970, or before 1850.

    A logger that has lost its clock counts from the start of 1970.
    """
    return -DAY <= timestamp < YEAR or timestamp < _MIN_TIMESTAMP


def _get_monotonic_time() -> int:
    return time.monotonic_ns() // 10**6


class Clock:
    """The system clock, with a lower bound on the true time.

    The bound is a reading's timestamp that the system clock once confirmed, plus the monotonic time elapsed since.
    It detects a system clock that was set back, and a sender's timestamps alone cannot advance it.
    """

    def __init__(self) -> None:
        self._lower_bound_offset = NEVER  # the lower bound minus the monotonic time
        self._monotonic_start = _get_monotonic_time()
        self._horizon_offset = NEVER

    def observe_timestamp(self, timestamp: int, arrival_time: int) -> None:
        """Update the lower bound from a reading's `timestamp` and the system time at its arrival, `arrival_time`."""
        offset = min(timestamp, arrival_time) - _get_monotonic_time()
        # If the sender and the system clock agree now, the previous bound was wrong or is safe to discard.
        matches_system_time = abs(timestamp - get_system_time()) <= MAX_SKEW and timestamp >= _MIN_SYSTEM_TIME
        self._lower_bound_offset = offset if matches_system_time else max(self._lower_bound_offset, offset)

    def get_max_trusted_timestamp(self) -> int:
        """Return the latest timestamp that does not count as ahead of the clock.

        That is the system time plus `MAX_SKEW`, or the horizon if the clock is behind.
        """
        return self.get_horizon() if self.is_behind else get_system_time() + MAX_SKEW

    @property
    def is_behind(self) -> bool:
        """Whether the system clock is unset, or more than `MAX_FUTURE_OFFSET` before the lower bound."""
        return get_system_time() < max(_MIN_SYSTEM_TIME, self._lower_bound - MAX_FUTURE_OFFSET)

    def now(self) -> int:
        """Return the system time, or a monotonically increasing estimate while the system clock is unset."""
        return (
            max(_MIN_SYSTEM_TIME + _get_monotonic_time() - self._monotonic_start, self._lower_bound)
            if get_system_time() < _MIN_SYSTEM_TIME
            else get_system_time()
        )

    def get_monotonic_seconds(self) -> float:
        """Return the monotonic time that the gateway's timers use."""
        return time.monotonic()

    def get_horizon(self) -> int:
        """Return the horizon: the latest timestamp that can be valid."""
        if not self.is_behind:
            return max(get_system_time(), self._lower_bound) + MAX_FUTURE_OFFSET
        # The duration of the power outage is unknown, so allow the maximum lag.
        return max(self._lower_bound, _MIN_SYSTEM_TIME) + _MAX_CLOCK_LAG

    def has_horizon_jumped(self) -> bool:
        """Return whether the horizon has advanced by over a minute more than the time elapsed since the last call."""
        previous_offset, self._horizon_offset = (
            self._horizon_offset,
            self.get_horizon() - _get_monotonic_time(),
        )
        return self._horizon_offset > previous_offset + MINUTE

    @property
    def _lower_bound(self) -> int:
        return self._lower_bound_offset + _get_monotonic_time()
