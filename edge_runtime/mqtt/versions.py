"""Chooses between MQTT 5 and 3.1.1 for each connection attempt.

Under 3.1.1 a denied message looks delivered, so an unreliable network must never cause a fallback. A broker that
lacks version 5 should say so in its CONNACK. Some, such as The Things Stack and amqtt, close the connection or do
not respond instead. That counts as a refusal only if it happens both before and after the broker answers a 3.1.1
probe, and never once the broker has accepted version 5 on this link.
"""

from typing import NamedTuple


class ConnectionAttempt(NamedTuple):
    """The protocol level of one connection attempt."""

    version: int  # the protocol level: 4 stands for 3.1.1
    probe: bool = False  # only tests whether the broker responds, under another client id


_MQTT_5, _MQTT_311, _PROBE = ConnectionAttempt(5), ConnectionAttempt(4), ConnectionAttempt(4, probe=True)


class VersionNegotiator:
    """Steps through the connection attempts for the `allowed` protocol levels."""

    def __init__(self, allowed: tuple[int, ...]) -> None:
        self._automatic = len(allowed) > 1
        self._attempts = (
            [_MQTT_5, _MQTT_5, _PROBE, _MQTT_5, _MQTT_311]
            if self._automatic
            else [ConnectionAttempt(allowed[0])]
        )
        self._attempt_index = 0
        self.current_version = allowed[0]

    @property
    def attempt(self) -> ConnectionAttempt:
        """The current connection attempt."""
        return self._attempts[self._attempt_index]

    @property
    def may_fall_back(self) -> bool:
        """Whether the current attempt uses MQTT 5 and another attempt follows it."""
        return self.attempt == _MQTT_5 and self._attempt_index + 1 < len(self._attempts)

    @property
    def has_fallen_back(self) -> bool:
        """Whether automatic negotiation has selected MQTT 3.1.1."""
        return self._automatic and self.current_version != _MQTT_5.version

    def reset_attempts(self) -> None:
        """Return to the first attempt."""
        self._attempt_index = 0

    def record_no_response(self) -> bool:
        """Record that no CONNACK arrived, and return whether to retry immediately."""
        self._attempt_index = self._attempt_index + 1 if self.may_fall_back else 0
        return self._attempt_index > 0

    def record_probe_response(self) -> None:
        """Record that the broker answered the probe, and advance to the next attempt."""
        self._attempt_index += 1

    def record_version_refusal(self) -> bool:
        """Record that the broker refused the protocol level, and return whether to retry immediately with 3.1.1."""
        if falls_back := self._automatic and self.attempt == _MQTT_5:
            self._attempts, self._attempt_index = [_MQTT_5, _MQTT_311], 1
        return falls_back

    def record_acceptance(self) -> None:
        """Record the accepted protocol level. After a fallback, each new connection still offers MQTT 5 first."""
        self.current_version = self.attempt.version
        if self._automatic:
            self._attempts = [_MQTT_5, _MQTT_311] if self.has_fallen_back else [_MQTT_5]
        self._attempt_index = 0
