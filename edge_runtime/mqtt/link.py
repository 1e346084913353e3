"""A reconnecting connection to one broker.

The caller drives it with `poll_links`. Only the blocking connect call runs in a background thread.
"""

import logging
import select
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from typing import Any

import msgspec
from paho.mqtt.client import Client, ConnectFlags, DisconnectFlags, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from edge_runtime.mqtt.client import (
    NEVER_EXPIRES,
    RECEIVE_MAXIMUM,
    close_connection,
    flush_packets,
    has_pending_tls_bytes,
    open_connection,
    set_tcp_option,
)
from edge_runtime.mqtt.endpoint import Endpoint, LinkError
from edge_runtime.mqtt.reconnection import ReconnectionPolicy
from edge_runtime.mqtt.send_window import DEFAULT_WINDOW_MESSAGES, SendWindow, estimate_packet_size
from edge_runtime.mqtt.subscriptions import Subscriptions
from edge_runtime.mqtt.versions import VersionNegotiator
from edge_runtime.protocol.topics import ROOT
from edge_runtime.times import SECOND, format_duration

NOT_CONNECTED_YET = "not connected yet"
# One poll reads at most a few thousand readings of a backlog, enough to amortise the fixed cost of a commit.
MAX_BYTES_PER_POLL, _MIN_BYTES_PER_MESSAGE = 2**17, 32
_CONNACK_TIMEOUT_SECONDS, _LOCAL_CONNACK_TIMEOUT_SECONDS = 15, 0.5  # local: only if another attempt follows
_UNUSED_TOPIC = f"{ROOT}/none"
_MAX_REASON_LENGTH = 200
_UNSUPPORTED_VERSION, _KEEPALIVE_TIMEOUT, _SESSION_TAKEN_OVER = 0x84, 0x8D, 0x8E  # MQTT 5's reason codes
_INVALID_TOPIC = "(a topic that is not UTF-8)"

log = logging.getLogger(__name__)


class Message(msgspec.Struct, frozen=True, gc=False):
    """A received message, with the packet id and connection number that are needed to acknowledge it."""

    topic: str
    payload: bytes
    retained: bool
    packet_id: int | None  # None at QoS 0
    connection_number: int


class Link:
    """Connects, subscribes and reconnects indefinitely.

    With `persistent_session`, the broker queues messages while the link is disconnected.
    """

    def __init__(
        self, endpoint: Endpoint, client_id: str, topics: Iterable[str] = (), persistent_session: bool = True
    ) -> None:
        self.endpoint = endpoint
        self.default_client_id = client_id
        self.connection_number = 0  # incremented per accepted connection; in-flight state is discarded
        self.connected = False
        # The number of the last connection on which the broker had no session, although it supports them.
        self.last_sessionless_connection = 0
        self._persistent_session = persistent_session
        self._session_expiry_seconds = NEVER_EXPIRES
        self._subscriptions = Subscriptions(topics)
        self._window = SendWindow()
        self._versions = VersionNegotiator(endpoint.versions)
        self._reconnection = ReconnectionPolicy(endpoint.is_loopback)
        self._handlers: dict[str, Callable[[str, bytes], None]] = {}  # by prefix
        self._prefixes: tuple[str, ...] = ()
        self._client: Client | None = None
        self._pending_connection: Future[Client] | None = None
        self._deadline = 0.0  # of the next connection attempt, or of its CONNACK
        self._disconnect_reason = NOT_CONNECTED_YET
        self._inbox: list[Message] = []
        self._publish_results: list[tuple[int, str | None]] = []
        self._bytes_read = 0

    @property
    def client_id(self) -> str:
        """The endpoint's client id for a persistent session if it has one, otherwise `default_client_id`."""
        return (self._persistent_session and self.endpoint.client_id) or self.default_client_id

    @property
    def is_ready(self) -> bool:
        """Whether the link is connected and the broker has answered every SUBSCRIBE."""
        return self.connected and self._subscriptions.are_acknowledged

    @property
    def error_message(self) -> str | None:
        """The reason why the link is disconnected, unstable or missing a required subscription, or None."""
        if not self.connected or self._reconnection.is_unstable(time.monotonic()):
            return self._disconnect_reason
        missing = self._subscriptions.refused_required_topics
        return f"it refuses the subscription to {', '.join(missing)}" if missing else None

    @property
    def is_contested(self) -> bool:
        """Whether another client appears to take over the session repeatedly."""
        return self._reconnection.is_contested(time.monotonic())

    @property
    def broker_limitations(self) -> list[str]:
        """Descriptions of the features that the broker lacks although the link works."""
        limitations = {
            "it refuses MQTT 5, and under 3.1.1 a message that it denies looks delivered": (
                self._versions.has_fallen_back
            ),
            "it offers QoS 0 only, so readings can be lost and a message that it denies looks delivered": (
                not self._window.qos
            ),
            "it retains no messages, so releases cannot wait there, and a new subscriber sees no earlier status "
            "or alert": not self.supports_retain,
            f"it refuses the topics under {ROOT}/, so readings come only from the site's sources": (
                self._subscriptions.only_sources_granted
            ),
            f"it discards the session, and the readings queued in it, "
            f"{format_duration(self._session_expiry_seconds * SECOND)} after a disconnection": (
                self._persistent_session and self._session_expiry_seconds < NEVER_EXPIRES
            ),
        }
        return [text for text, applies in limitations.items() if applies]

    @property
    def supports_retain(self) -> bool:
        """Whether the broker supports retained messages."""
        return self._window.supports_retain

    @property
    def max_packet_size(self) -> int:
        """The largest packet that the broker accepts, in bytes."""
        return self._window.get_max_packet_size(time.monotonic())

    @property
    def preferred_packet_size(self) -> int:
        """The packet size in bytes that suits both the broker's limit and the measured bandwidth."""
        return self._window.get_preferred_packet_size(time.monotonic())

    @property
    def receive_window(self) -> int:
        """After this many unacknowledged messages, a broker with default settings sends no more."""
        return RECEIVE_MAXIMUM if self._versions.current_version == 5 else DEFAULT_WINDOW_MESSAGES

    @property
    def can_publish(self) -> bool:
        """Whether the link is connected and its send window allows another message."""
        return self.connected and self._window.has_capacity

    @property
    def in_flight_count(self) -> int:
        """The number of published messages that the broker has not acknowledged."""
        return len(self._window)

    def set_subscriptions(self, topics: Iterable[str], obsolete_topics: Iterable[str] = ()) -> None:
        """Subscribe to `topics` at QoS 1, and unsubscribe from those `obsolete_topics` that are not among them."""
        self._subscriptions.set_topics(topics, obsolete_topics)

    def subscribe_retained(
        self,
        prefix: str,
        handler: Callable[[str, bytes], None],
        topics: list[str],
        refresh_topics: Collection[str] = (),
        required: bool = True,
    ) -> None:
        """Subscribe to retained `topics` under `prefix`, and call `handler(topic, payload)` as each message
        arrives.

        The broker sends them at every connection, and again for each topic in `refresh_topics`. They use QoS 0, so
        they do not occupy the broker's queue of readings. A refused subscription sets `error_message` only if it is
        `required`. Each call replaces the topics and handler of its `prefix`.
        """
        self._handlers[prefix] = handler
        self._prefixes = tuple(self._handlers)
        self._subscriptions.set_retained_topics(prefix, topics, refresh_topics, required)

    def pop_messages(self) -> list[Message]:
        """Remove and return the messages received since the last call."""
        messages, self._inbox = self._inbox, []
        return messages

    def acknowledge_messages(self, messages: Iterable[Message]) -> None:
        """Acknowledge those `messages` that arrived at QoS 1 on the current connection."""
        if self._client and self.connected:
            for message in messages:
                if message.packet_id is not None and message.connection_number == self.connection_number:
                    self._client.ack(message.packet_id, 1)

    def publish_message(self, topic: str, payload: bytes, retain: bool = False, token: int = 0) -> None:
        """Publish a message at QoS 1, or at QoS 0 if the broker offers no more.

        Call it only while `can_publish`.

        `pop_publish_results` returns `token` when the broker responds, or immediately if the message exceeds
        `max_packet_size`.
        """
        assert self._client and self.connected
        if (size := estimate_packet_size(topic, payload)) > self.max_packet_size:
            self._publish_results.append(
                (token, f"it has {size:,} bytes, and the broker takes {self.max_packet_size:,}")
            )
            return
        packet_id = self._client.publish(
            topic, payload, self._window.qos, retain and self.supports_retain
        ).mid
        if not self._window.qos:
            # QoS 0 has no PUBACK. The UNSUBACK of a request sent after the message shows that the broker has read
            # it.
            packet_id = self._client.unsubscribe(_UNUSED_TOPIC)[1] or packet_id
        self._window.record_publish(packet_id, token, size, time.monotonic())

    def publish_best_effort(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Publish a short-lived message at QoS 0. It is dropped if the link is disconnected or it is too large."""
        if self._client and self.connected and estimate_packet_size(topic, payload) <= self.max_packet_size:
            self._client.publish(topic, payload, 0, retain and self.supports_retain)

    def pop_publish_results(self) -> list[tuple[int, str | None]]:
        """Remove and return a `(token, reason)` pair per completed publish. `reason` is None unless it was refused."""
        results, self._publish_results = self._publish_results, []
        return results

    def wait_until(self, condition: Callable[[], object], timeout_seconds: float) -> bool:
        """Poll the link until `condition()` is true or `timeout_seconds` pass, and return whether it became true.

        This is for commands, which have no event loop.
        """
        deadline = time.monotonic() + timeout_seconds
        while not (result := condition()) and time.monotonic() < deadline:
            poll_links([self], 0.1)
        return bool(result)

    def wait_until_connected(self, timeout_seconds: float = 10) -> None:
        """Block until the link is ready, or raise LinkError with the cause.

        If the first attempt is still in progress after `timeout_seconds`, it is given time to finish.
        """
        self.wait_until(lambda: self.is_ready, timeout_seconds)
        self.wait_until(
            lambda: self.is_ready or self.error_message not in (NOT_CONNECTED_YET, None),
            5 * _CONNACK_TIMEOUT_SECONDS,
        )
        if not self.is_ready or self.error_message:
            reason = self.error_message or "it does not answer the subscriptions"
            raise LinkError(f"cannot use the broker at {self.endpoint}: {reason}")

    def close(self) -> None:
        """Disconnect. The link reconnects if it is polled again."""
        self._reset_connection(send_disconnect=True)

    def _reset_connection(self, send_disconnect: bool = False) -> None:
        if self._client:
            close_connection(self._client, send_disconnect)
        self._client, self.connected, self._deadline = None, False, 0
        self._window.clear_in_flight()
        self._subscriptions.restore_subscriptions(None)

    def _maintain_connection(self) -> None:
        now = time.monotonic()
        if self._pending_connection and self._pending_connection.done():
            pending_connection, self._pending_connection = self._pending_connection, None
            try:
                self._attach_client(pending_connection.result())
            except OSError as error:
                self._handle_connection_loss(error.strerror or str(error))
        if client := self._client:
            client.loop_misc()
            if self._client and client.want_write():
                flush_packets(client)
            if self._client and not self.connected and now > self._deadline:
                self._read_packets()  # the CONNACK may have arrived while the caller was busy
                if self._client and not self.connected:
                    self._handle_missing_connack("it does not answer as an MQTT broker")
        elif not self._pending_connection and now >= self._deadline:
            self._pending_connection = Future()
            threading.Thread(
                target=self._connect_in_background, args=[self._pending_connection], daemon=True
            ).start()

    def _connect_in_background(self, future: Future[Client]) -> None:
        version, is_probe = self._versions.attempt
        client_id = self.client_id + "-probe" * is_probe
        try:
            future.set_result(
                open_connection(
                    self.endpoint, client_id, version, self._persistent_session, self._window.keepalive
                )
            )
        except OSError as error:
            future.set_exception(error)

    def _attach_client(self, client: Client) -> None:
        self._client = client
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_message, client.on_publish = self._on_message, self._on_publish
        client.on_subscribe = lambda _, __, packet_id, reason_codes, ___: self._subscriptions.handle_suback(
            packet_id, reason_codes
        )
        client.on_unsubscribe = lambda _, __, packet_id, *___: self._record_publish_result(packet_id, None)
        # With this callback set, paho queues packets for `loop_write`, so a lost connection shows only there.
        client.on_socket_register_write = lambda *_: None
        use_short_timeout = self.endpoint.is_loopback and self._versions.may_fall_back
        self._deadline = time.monotonic() + (
            _LOCAL_CONNACK_TIMEOUT_SECONDS if use_short_timeout else _CONNACK_TIMEOUT_SECONDS
        )
        if not client.socket():  # closed while CONNECT was written, before any callback was set
            self._handle_close_before_connack()

    def _handle_close_before_connack(self) -> None:
        hint = "want a client certificate" if self.endpoint.tls else "need mqtts://"
        self._handle_missing_connack(f"it hangs up without an answer: does it {hint}?")

    def _handle_connection_loss(self, reason: str, is_possible_takeover: bool = False) -> None:
        now = time.monotonic()
        if self.connected:
            self._window.record_disconnection(now)
        self._reset_connection()
        self._versions.reset_attempts()
        self._disconnect_reason, self._deadline = (
            reason,
            now + self._reconnection.record_disconnection(now, is_possible_takeover),
        )

    def _handle_missing_connack(self, reason: str) -> None:
        if self._versions.record_no_response():
            self._reset_connection()
        else:
            self._handle_connection_loss(reason)

    def _read_packets(self) -> None:
        self._bytes_read = 0
        try:
            while (client := self._client) and self._bytes_read < MAX_BYTES_PER_POLL:
                previous_bytes_read = self._bytes_read
                client.loop_read()  # one packet
                if self._bytes_read == previous_bytes_read:
                    # A broker that uses Nagle's algorithm would hold the rest of a scan back for 40 ms.
                    set_tcp_option(client, "TCP_QUICKACK")
                    break
        except Exception as error:  # paho lets some malformed packets raise
            handle_failure = self._handle_connection_loss if self.connected else self._handle_missing_connack
            handle_failure(f"it sent something unreadable ({type(error).__name__})")

    def _on_connect(
        self, client: Client, _: object, flags: ConnectFlags, reason_code: ReasonCode, properties: Any
    ) -> None:
        if self._versions.attempt.probe:
            self._versions.record_probe_response()
            self._reset_connection()
        elif reason_code.value == _UNSUPPORTED_VERSION and self._versions.record_version_refusal():
            self._reset_connection()
        elif reason_code.is_failure:
            self._handle_connection_loss(
                f"it refuses the connection: {_format_reason(reason_code, properties)}"
            )
        else:
            self.connection_number += 1
            self.connected, self._deadline = True, 0
            self._versions.record_acceptance()
            self._reconnection.record_connection(time.monotonic())
            self._window.apply_broker_limits(properties)
            self._session_expiry_seconds = getattr(properties, "SessionExpiryInterval", NEVER_EXPIRES)
            if self._window.qos and not flags.session_present:
                self.last_sessionless_connection = self.connection_number
            self._subscriptions.restore_subscriptions(client)

    def _on_disconnect(
        self, client: object, _: object, flags: DisconnectFlags, reason_code: ReasonCode, properties: Any
    ) -> None:
        if not self.connected:
            self._handle_close_before_connack()
        elif flags.is_disconnect_packet_from_server:
            self._handle_connection_loss(
                f"it ended the connection: {_format_reason(reason_code, properties)}",
                reason_code.value == _SESSION_TAKEN_OVER,
            )
        elif reason_code.value == _KEEPALIVE_TIMEOUT:
            self._handle_connection_loss("the connection was lost: the broker stopped answering")
        elif self.in_flight_count:
            self._handle_connection_loss(
                "the connection was lost with a message on its way, which the broker may not take"
            )
        else:
            self._handle_connection_loss("the connection was lost", is_possible_takeover=True)

    def _on_message(self, client: object, _: object, message: MQTTMessage) -> None:
        # An exception here would end the connection, and the broker would send the same message first on the next.
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = _INVALID_TOPIC
        payload = bytes(message.payload)
        self._bytes_read += max(len(payload), _MIN_BYTES_PER_MESSAGE)
        received = Message(
            topic, payload, message.retain, message.mid if message.qos else None, self.connection_number
        )
        if topic.startswith(self._prefixes):
            try:
                self._handlers[next(filter(topic.startswith, self._prefixes))](topic, payload)
            except Exception:
                log.exception("the message on %r could not be handled", topic)
            self.acknowledge_messages([received])  # a wider subscription may have delivered it at QoS 1
        else:
            self._inbox.append(received)

    def _on_publish(
        self, client: object, _: object, packet_id: int, reason_code: ReasonCode, properties: Any
    ) -> None:
        self._record_publish_result(
            packet_id, _format_reason(reason_code, properties) if reason_code.is_failure else None
        )

    def _record_publish_result(self, packet_id: int, denial: str | None) -> None:
        if (token := self._window.record_acknowledgement(packet_id, time.monotonic())) is not None:
            self._publish_results.append((token, denial))


def _format_reason(code: ReasonCode, properties: Any) -> str:
    """Return the standard name of a reason code, followed by the broker's ReasonString if there is one."""
    reason_string = getattr(properties, "ReasonString", "")[:_MAX_REASON_LENGTH]
    return f"{code} ({reason_string!r})" if reason_string else str(code)


def poll_links(
    links: Sequence[Link], timeout_seconds: float, other_sockets: Sequence[socket.socket] = ()
) -> list[Any]:
    """Write the queued packets of `links`, wait up to `timeout_seconds` for input, and read it.

    Returns those of `other_sockets` that are readable.
    """
    readers: dict[Any, Link | None] = dict.fromkeys(other_sockets)
    writers, buffered = [], []
    for link in links:
        link._maintain_connection()
        if (client := link._client) and (connection := client.socket()):
            readers[connection] = link
            writers += [connection] if client.want_write() else []
            buffered += [connection] if has_pending_tls_bytes(client) else []
        if not link.connected:
            timeout_seconds = min(
                timeout_seconds,
                0.02 if link._pending_connection else max(0, link._deadline - time.monotonic()),
            )
    if not readers:  # Windows refuses a `select` without sockets
        time.sleep(max(0, timeout_seconds))
        return []
    readable, _, _ = select.select(readers, writers, [], 0 if buffered else max(0, timeout_seconds))
    for connection in {*readable, *buffered}:
        if owner := readers[connection]:
            owner._read_packets()
    return [connection for connection in readable if not readers[connection]]
