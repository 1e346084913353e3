"""Limits a link's unacknowledged messages and bytes, by the broker's limits and the measured bandwidth.

A keep-alive request or an alert is queued behind everything sent before it. So each connection starts with a small
byte limit, which then adapts to what the network transmits in `_TARGET_DELAY_SECONDS`.
"""

from typing import Any, NamedTuple

from edge_runtime.mqtt.client import KEEPALIVE_SECONDS, MAX_PACKET_BYTES

DEFAULT_WINDOW_MESSAGES = 20  # the usual broker default, which MQTT 3.1.1 cannot query
_MAX_HEADER_BYTES = 10  # of a PUBLISH packet, besides its topic and payload
_INITIAL_BYTE_LIMIT = 2048  # half the keep-alive interval at 1 kbit/s
_MIN_BYTE_LIMIT, _MAX_BYTE_LIMIT = 512, 2**17
_MAX_GROWTH_FACTOR = 4  # relative to the bytes just acknowledged; more would trust a short burst
_TARGET_DELAY_SECONDS = 4.0  # to transmit the byte limit; well above a satellite round trip
_MAX_KEEPALIVE_SECONDS = 960  # AWS IoT allows 1,200
_ALWAYS_ALLOWED_BYTES = 4096  # an inferred size limit is never lower, so alerts are sent
_DISCONNECT_THRESHOLD = 2  # consecutive, with a large message in flight, to infer a size limit
_INFERRED_LIMIT_SECONDS = 600  # how long an inferred size limit applies


class _InFlightPacket(NamedTuple):
    token: int
    size: int
    in_flight_bytes: int  # just after it was sent, including its own
    time: float


def estimate_packet_size(topic: str, payload: bytes) -> int:
    """Return an upper bound in bytes for the PUBLISH packet of `topic` and `payload`."""
    return len(topic.encode()) + len(payload) + _MAX_HEADER_BYTES


class SendWindow:
    """Tracks the packets in flight. Sizes are bytes of whole packets; times are monotonic seconds."""

    def __init__(self) -> None:
        self.keepalive = KEEPALIVE_SECONDS  # for the next connection
        self.qos, self.supports_retain = 1, True
        self._max_messages, self._advertised_max_size = DEFAULT_WINDOW_MESSAGES, MAX_PACKET_BYTES
        self._in_flight: dict[int, _InFlightPacket] = {}  # by packet id, the oldest first
        self._in_flight_bytes, self._byte_limit = 0, _INITIAL_BYTE_LIMIT
        self._largest_accepted_size, self._disconnect_count = _ALWAYS_ALLOWED_BYTES, 0
        self._inferred_limit_expiry = -1.0

    def __len__(self) -> int:
        return len(self._in_flight)

    @property
    def has_capacity(self) -> bool:
        """Whether both the message count and the bytes in flight are below their limits."""
        return len(self._in_flight) < self._max_messages and self._in_flight_bytes < self._byte_limit

    def get_max_packet_size(self, now: float) -> int:
        """Return the smaller of the advertised and the inferred size limit.

        A broker may not advertise its limit, as under MQTT 3.1.1, and close the connection when it is exceeded.
        """
        return min(
            self._advertised_max_size,
            self._largest_accepted_size if now < self._inferred_limit_expiry else MAX_PACKET_BYTES,
        )

    def get_preferred_packet_size(self, now: float) -> int:
        """Return the packet size to which a batch should be split."""
        return min(self._byte_limit, self.get_max_packet_size(now))

    def apply_broker_limits(self, limits: Any) -> None:
        """Start a connection with `limits`, the properties of the broker's CONNACK."""
        self.qos = min(1, getattr(limits, "MaximumQoS", 1))
        self.supports_retain = bool(getattr(limits, "RetainAvailable", True))
        self._max_messages = min(
            DEFAULT_WINDOW_MESSAGES, getattr(limits, "ReceiveMaximum", DEFAULT_WINDOW_MESSAGES)
        )
        self._advertised_max_size = min(
            MAX_PACKET_BYTES, getattr(limits, "MaximumPacketSize", MAX_PACKET_BYTES)
        )
        self._byte_limit = _INITIAL_BYTE_LIMIT

    def record_publish(self, packet_id: int, token: int, size: int, now: float) -> None:
        """Add a published packet of `size` bytes to the window."""
        self._in_flight_bytes += size
        self._in_flight[packet_id] = _InFlightPacket(token, size, self._in_flight_bytes, now)

    def record_acknowledgement(self, packet_id: int, now: float) -> int | None:
        """Remove a packet from the window and adapt the byte limit. Return its token, or None if it is unknown."""
        if not (entry := self._in_flight.pop(packet_id, None)):
            return None
        self._in_flight_bytes -= entry.size
        if entry.size > self._largest_accepted_size:
            self._largest_accepted_size, self._disconnect_count = entry.size, 0
        delay = now - entry.time
        estimated_limit = int(
            entry.in_flight_bytes
            * _TARGET_DELAY_SECONDS
            / max(delay, _TARGET_DELAY_SECONDS / _MAX_GROWTH_FACTOR)
        )
        # A fast acknowledgement of a small message is no evidence against a larger byte limit.
        byte_limit = (
            estimated_limit if delay > _TARGET_DELAY_SECONDS else max(estimated_limit, self._byte_limit)
        )
        self._byte_limit = min(max(byte_limit, _MIN_BYTE_LIMIT), _MAX_BYTE_LIMIT)
        return entry.token

    def record_disconnection(self, now: float) -> None:
        """Adapt the keep-alive interval and the inferred size limit to the packets in flight at a disconnection."""
        in_flight = list(self._in_flight.values())
        if in_flight and now - in_flight[0].time >= self.keepalive:
            # A message that cannot be split needs a longer keep-alive interval.
            self.keepalive = min(2 * self.keepalive, _MAX_KEEPALIVE_SECONDS)
            return
        self.keepalive = KEEPALIVE_SECONDS
        too_large = any(message.size > self._largest_accepted_size for message in in_flight)
        self._disconnect_count = self._disconnect_count + 1 if too_large else 0
        if self._disconnect_count >= _DISCONNECT_THRESHOLD:
            self._inferred_limit_expiry = now + _INFERRED_LIMIT_SECONDS

    def clear_in_flight(self) -> None:
        """Discard the packets in flight."""
        self._in_flight, self._in_flight_bytes = {}, 0
