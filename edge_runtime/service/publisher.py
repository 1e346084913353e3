"""Publishes the outbox over a link in priority order, with only a few messages in memory.

A batch that is too large for the broker or the bandwidth is sent in parts, and is removed from the outbox when its
last part is acknowledged.
"""

import itertools
import math
import time
from typing import NamedTuple

from edge_runtime.mqtt.link import Link
from edge_runtime.mqtt.send_window import estimate_packet_size
from edge_runtime.service.batches import BatchMessage
from edge_runtime.store.outbox import Outbox, OutboxMessage, Priority

_DENIAL_RETRY_SECONDS = 300
_tokens = itertools.count(1)  # never reused, since a link can outlive its publisher


class _InFlightPart(NamedTuple):
    """A message in flight, or the rows of a batch from `first` up to `end`."""

    id: int
    topic: str
    first: int
    end: int | None  # None for the last part


class OutboxPublisher:
    """Publishes the messages in `outbox` for `destinations` over `link`."""

    def __init__(self, link: Link, destinations: list[str], outbox: Outbox) -> None:
        self.link = link
        self.error_message: str | None = None
        self._destinations, self._outbox = destinations, outbox
        self._last_sent_ids: dict[tuple[Priority, str], int] = {}
        self._in_flight: dict[int, _InFlightPart] = {}  # by token
        # Row counts by the outbox id of a split batch. Acknowledged counts are kept across connections.
        self._rows_sent: dict[int, int] = {}
        self._rows_acknowledged: dict[int, int] = {}
        self._delivered_ids: list[int] = []
        self._connection_number = link.connection_number
        self._drained_at_id: int | None = None  # the outbox's last id when there was nothing more to send
        self._retry_at = math.inf

    def send_pending(self) -> None:
        """Publish messages until the send window is full.

        Call it between transactions, so that no message is sent that could still be rolled back.
        """
        self._process_publish_results()
        if self.link.connection_number != self._connection_number or (
            time.monotonic() >= self._retry_at and not self._in_flight
        ):
            self._connection_number, self._drained_at_id, self._retry_at = (
                self.link.connection_number,
                None,
                math.inf,
            )
            self._last_sent_ids, self._in_flight, self.error_message = {}, {}, None
            self._rows_sent = dict(self._rows_acknowledged)
        if self._drained_at_id == self._outbox.last_id or not self.link.can_publish:
            return
        for queue in itertools.product(Priority, self._destinations):
            while queued := self._outbox.get_next_message(
                queue[1], queue[0], self._last_sent_ids.get(queue, 0)
            ):
                if self._publish_next_part(queued):
                    self._last_sent_ids[queue] = queued.id
                if not self.link.can_publish:
                    return
        self._drained_at_id = self._outbox.last_id

    def remove_delivered(self) -> None:
        """Delete the acknowledged messages from the outbox. This can be deferred to a commit that happens anyway."""
        self._process_publish_results()
        self._outbox.remove_messages(self._delivered_ids)
        self._delivered_ids = []

    def _publish_next_part(self, queued: OutboxMessage) -> bool:
        """Sends a message, or the next part of it. Returns whether all of it has now been sent."""
        payload, first, end = queued.payload, self._rows_sent.pop(queued.id, 0), None
        max_bytes = self.link.preferred_packet_size - estimate_packet_size(queued.topic, b"")
        if (first or len(payload) > max_bytes) and (
            batch := BatchMessage.from_message(queued.topic, payload)
        ):
            payload, next_index = batch.encode_part(first, max_bytes)
            if next_index < len(batch.rows):
                self._rows_sent[queued.id] = end = next_index
        token = next(_tokens)
        self._in_flight[token] = _InFlightPart(queued.id, queued.topic, first, end)
        self.link.publish_message(queued.topic, payload, queued.retain, token)
        return end is None

    def _process_publish_results(self) -> None:
        for token, denial in self.link.pop_publish_results():
            if not (part := self._in_flight.pop(token, None)):
                continue
            if denial:
                self.error_message = f"it does not take messages on {part.topic}, so they are kept: {denial}"
            if denial or part.first != self._rows_acknowledged.get(part.id, 0):
                # This part was denied, or an earlier one is missing.
                self._retry_at = min(self._retry_at, time.monotonic() + _DENIAL_RETRY_SECONDS)
            elif part.end is None:
                self._rows_acknowledged.pop(part.id, None)
                self._delivered_ids.append(part.id)
            else:
                self._rows_acknowledged[part.id] = part.end
