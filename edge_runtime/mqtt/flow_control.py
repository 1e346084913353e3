"""Sends messages to a gateway no faster than it stores them.

A broker acknowledges a message even when it drops it because the subscriber's queue is full: Mosquitto's holds
1,000 by default. So the sender inserts a mark message after each batch, the gateway echoes the mark once it has
stored everything before it, and at most `MAX_UNCONFIRMED_MESSAGES` are unconfirmed at a time.
"""

import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

from edge_runtime.mqtt.endpoint import Endpoint, LinkError
from edge_runtime.mqtt.link import Link
from edge_runtime.protocol import messages, topics

MAX_UNCONFIRMED_MESSAGES = 800
_MESSAGES_PER_MARK = 200
_MARK_RETRY_SECONDS = 2.0
_TIMEOUT_SECONDS = 120.0

type _Batch = Sequence[tuple[str, bytes]]


class FlowControlledSender:
    """Publishes messages to the gateway of `site`, with end-to-end flow control."""

    def __init__(self, endpoint: Endpoint, site: str) -> None:
        stored_topic, self._count_topic = (
            topics.build_topic(site, level) for level in (messages.STORED, messages.SET_ASIDE)
        )
        self.link = Link(
            endpoint,
            f"damsight-{secrets.token_hex(7)}",
            [stored_topic, self._count_topic],
            persistent_session=False,
        )
        self._refusal_counts: list[int] = []  # the first and the latest of the gateway's counts
        self.is_gateway_responding = False
        self._mark_topic = topics.build_topic(site, messages.MARK)
        self._unconfirmed: deque[tuple[bytes, _Batch]] = deque()
        self._connection_number = 0

    @property
    def refused_count(self) -> int:
        """The number of readings and messages, from any sender, that the gateway has refused since `find_gateway`."""
        return self._refusal_counts[-1] - self._refusal_counts[0] if self._refusal_counts else 0

    def find_gateway(self, timeout_seconds: float) -> bool:
        """Connect, and return whether a gateway echoes a mark within `timeout_seconds`.

        If none does, `send_messages` is limited only by the broker's acknowledgements.
        """
        self.link.wait_until_connected()
        self._connection_number, deadline = self.link.connection_number, time.monotonic() + timeout_seconds
        while not self.is_gateway_responding and time.monotonic() < deadline:
            self.link.publish_best_effort(self._mark_topic, b"anyone?")
            self.is_gateway_responding = self.link.wait_until(self._receive_echoed_marks, 0.25)
        return self.is_gateway_responding

    def send_messages(self, messages: Iterable[tuple[str, bytes]]) -> Iterator[int]:
        """Publish `(topic, payload)` pairs, yielding the size of each batch, and return when all are confirmed.

        Raises LinkError if the broker denies a message, or if the broker or the gateway stops responding.
        """
        for batch in batched(messages, _MESSAGES_PER_MARK, strict=False):
            self._wait_for_confirmations(MAX_UNCONFIRMED_MESSAGES // _MESSAGES_PER_MARK - 1)
            self._unconfirmed.append((secrets.token_hex(8).encode(), batch))
            self._publish_batch(*self._unconfirmed[-1])
            yield len(batch)
        self._wait_for_confirmations(0)

    def _publish_batch(self, mark: bytes, batch: _Batch) -> None:
        for topic, payload in [*batch, (self._mark_topic, mark)] if self.is_gateway_responding else batch:
            if not self.link.wait_until(
                lambda: self.link.is_ready and self.link.can_publish, _TIMEOUT_SECONDS
            ):
                raise LinkError(f"the broker at {self.link.endpoint} has stopped answering")
            self.link.publish_message(topic, payload)

    def _wait_for_confirmations(self, max_unconfirmed_batches: int) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while len(self._unconfirmed) > max_unconfirmed_batches:
            if self.link.wait_until(self._process_confirmations, _MARK_RETRY_SECONDS):
                deadline = time.monotonic() + _TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise LinkError("the gateway has stopped storing readings: mend that, then send them again")
            elif self.link.connection_number == self._connection_number:
                self._publish_batch(self._unconfirmed[-1][0], [])  # a restart may have lost the echo
            elif self.link.is_ready:
                self._connection_number = self.link.connection_number
                self._unconfirmed = deque((secrets.token_hex(8).encode(), b) for _, b in self._unconfirmed)
                for entry in self._unconfirmed:
                    self._publish_batch(*entry)

    def _receive_echoed_marks(self) -> set[bytes]:
        """Return the marks that the gateway has echoed since the last call, and update its refusal count."""
        self.link.acknowledge_messages(replies := self.link.pop_messages())
        for reply in replies:
            if reply.topic == self._count_topic and reply.payload[:20].isdigit():
                self._refusal_counts = [*self._refusal_counts[:1], int(reply.payload[:20])]
        return {reply.payload for reply in replies if reply.topic != self._count_topic}

    def _process_confirmations(self) -> bool:
        """Remove the confirmed batches, and return whether there were any."""
        for _, denial in self.link.pop_publish_results():
            if denial:
                raise LinkError(f"the broker at {self.link.endpoint} refuses the messages: {denial}")
        echoed_marks, previous_count = self._receive_echoed_marks(), len(self._unconfirmed)
        if self.link.connection_number != self._connection_number or not self.link.connected:
            return False  # messages may be missing before the mark
        while any(mark in echoed_marks for mark, _ in self._unconfirmed):
            self._unconfirmed.popleft()
        if not self.is_gateway_responding and not self.link.in_flight_count:
            self._unconfirmed.clear()
        return len(self._unconfirmed) < previous_count
