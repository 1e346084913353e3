"""Reconnection back-off, and detection of unstable connections and session takeovers.

Times are seconds on the monotonic clock.
"""

import math

STABLE_CONNECTION_SECONDS = 10.0  # a connection that lasts this long resets the back-off
_INITIAL_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 30.0
_MAX_LOCAL_DELAY_SECONDS = 1.0  # an attempt on loopback is cheap
_SHORT_CONNECTION_THRESHOLD = 3  # consecutive
_TAKEOVER_THRESHOLD = 5  # consecutive; a bad network rarely closes cleanly so often with the broker up
_TAKEOVER_EXPIRY_SECONDS = 3 * _MAX_DELAY_SECONDS  # a client with the same id would have reconnected


class ReconnectionPolicy:
    """Exponential back-off for one link. `local` selects the shorter maximum delay for a loopback broker."""

    def __init__(self, local: bool) -> None:
        self._max_delay = _MAX_LOCAL_DELAY_SECONDS if local else _MAX_DELAY_SECONDS
        self._delay = _INITIAL_DELAY_SECONDS
        self._connected_at = math.inf  # infinite while disconnected
        self._short_connection_count = 0
        self._takeover_count, self._last_takeover, self._is_takeover_suspected = 0, -math.inf, False

    def record_connection(self, now: float) -> None:
        """Record that the broker accepted a connection at `now`."""
        self._connected_at = now
        if self._is_takeover_suspected:
            self._takeover_count = (
                self._takeover_count + 1 if now - self._last_takeover < _TAKEOVER_EXPIRY_SECONDS else 1
            )
            self._last_takeover, self._is_takeover_suspected = now, False

    def record_disconnection(self, now: float, is_possible_takeover: bool = False) -> float:
        """Record a lost connection or a failed attempt, and return the delay in seconds before the next attempt.

        Many brokers give no reason when another client takes over a session. So a disconnection with
        `is_possible_takeover` counts as a takeover if the very next attempt succeeds, which rules out a broker
        restart or an outage.
        """
        if now - self._connected_at >= STABLE_CONNECTION_SECONDS:
            self._delay, self._short_connection_count = _INITIAL_DELAY_SECONDS, 0
        elif self._connected_at < math.inf:
            self._short_connection_count += 1
        self._connected_at, self._is_takeover_suspected = math.inf, is_possible_takeover
        delay, self._delay = self._delay, min(2 * self._delay, self._max_delay)
        return delay

    def is_unstable(self, now: float) -> bool:
        """Return whether several consecutive connections were short and the current one is not yet stable."""
        return (
            self._short_connection_count >= _SHORT_CONNECTION_THRESHOLD
            and now - self._connected_at < STABLE_CONNECTION_SECONDS
        )

    def is_contested(self, now: float) -> bool:
        """Return whether another client appears to take over the session repeatedly."""
        return (
            self._takeover_count >= _TAKEOVER_THRESHOLD
            and now - self._last_takeover < _TAKEOVER_EXPIRY_SECONDS
        )
