"""Buffers decoded messages until they are committed."""

import logging

from edge_runtime.clock import Clock
from edge_runtime.decode import Decoder, DecodeResult
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.mqtt.link import Link, Message
from edge_runtime.protocol import messages, topics
from edge_runtime.readings import Reading, Remark
from edge_runtime.service.inbox import Inbox
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.database import Database
from edge_runtime.store.quarantine import MAX_EXCERPT_LENGTH, Refusal
from edge_runtime.times import HOUR, NEVER

COMMIT_BATCH_SIZE = 2000  # readings or messages per commit

log = logging.getLogger(__name__)


class ReadingInbox(Inbox):
    """Decodes broker messages, and holds their readings, remarks and refusals until the next commit."""

    def __init__(self, site: Site, clock: Clock) -> None:
        super().__init__()
        self.readings: list[Reading] = []
        self.remarks: list[tuple[Remark, float]] = []
        self.refusals: list[Refusal] = []
        self._total_refused_count = 0  # over the gateway's lifetime
        self._clock = clock
        self._marks: list[bytes] = []
        self._last_assigned_times: dict[str, int] = {}
        self.set_site(site)

    def set_site(self, site: Site) -> None:
        """Create the decoder and the list of `topics` for `site`."""
        self._decoder, self._is_decoder_restored = Decoder(site), False
        self._mark_topic, self._stored_topic, self._set_aside_topic = (
            topics.build_topic(site.name, level)
            for level in (messages.MARK, messages.STORED, messages.SET_ASIDE)
        )
        self.topics = [*self._decoder.topics, self._mark_topic]

    def restore_decoder_state(self, database: Database) -> None:
        """Load the previous decoder's pending input from `database`, once per decoder."""
        if not self._is_decoder_restored:
            self._decoder.restore_pending(stored_values.DECODER_STATE.read_value(database))
            self._is_decoder_restored = True

    @property
    def fill_ratio(self) -> float:
        """The buffered amount as a fraction of `COMMIT_BATCH_SIZE`."""
        return (
            max(len(self.readings), len(self.refusals), len(self.unacknowledged_messages)) / COMMIT_BATCH_SIZE
        )

    def buffer_message(self, message: Message, link: Link) -> None:
        """Decode `message` and buffer the result. A decoder exception becomes a refusal."""
        topic, payload, now = message.topic, message.payload, self._clock.now()
        if topic == self._mark_topic:
            self._marks.append(payload[:MAX_EXCERPT_LENGTH])
            return
        try:
            decoded = self._decoder.decode(topic, payload, now, message.retained)
        except Exception as error:  # otherwise the broker would redeliver it after every restart
            log.debug("a decoder failed", exc_info=True)
            decoded = DecodeResult([], [f"it could not be decoded ({type(error).__name__})"], [])
        self._buffer_decoded(decoded, topic, payload, now, link)

    def collect_messages(self, link: Link) -> int:
        """Buffer the messages received on `link` and the decoder's timed-out input. Return the number of messages."""
        count, now = super().collect_messages(link), self._clock.now()
        for topic, decoded in self._decoder.poll_timeouts(now):
            self._buffer_decoded(decoded, topic, b"", now, link)
            self.unacknowledged_messages.append(Message("", b"", False, None, 0))  # so that a commit follows
        return count

    def _buffer_decoded(
        self, decoded: DecodeResult, topic: str, payload: bytes, now: int, link: Link
    ) -> None:
        self.readings += (
            [self._assign_unique_time(r, now) for r in decoded.readings]
            if decoded.untimed
            else decoded.readings
        )
        if decoded.remarks:
            self.remarks += decoded.remarks
        for reason in decoded.refusals:
            self.refusals.append(
                Refusal(
                    now,
                    topic[:MAX_EXCERPT_LENGTH],
                    reason,
                    payload[:MAX_EXCERPT_LENGTH].decode(errors="replace"),
                )
            )
        for reply in decoded.replies:
            link.publish_best_effort(*reply)

    def store_buffered(self, gateway: Gateway) -> None:
        """Pass the buffered data to `gateway`.

        Call it inside a transaction; the buffers are cleared only after the commit.
        """
        gateway.ingestion.record_refusals(self.refusals)
        gateway.ingest_readings(self.readings)
        stored_values.DECODER_STATE.write_value(gateway.store.database, self._decoder.serialize_pending())
        if self.remarks:
            gateway.ingestion.ingest_remarks(self.remarks)
        if self._marks:
            self._total_refused_count = gateway.store.quarantine.refused_count

    def clear_buffer(self, link: Link) -> None:
        """Confirm the senders' marks and clear the buffers, whose content is now committed."""
        if self._marks:
            link.publish_best_effort(self._set_aside_topic, b"%d" % self._total_refused_count)
        for mark in self._marks:
            link.publish_best_effort(self._stored_topic, mark)
        self.readings, self.remarks, self.refusals, self._marks = [], [], [], []

    def _assign_unique_time(self, reading: Reading, now: int) -> Reading:
        """Give a value without a timestamp a unique time.

        Values that arrive within one millisecond would otherwise count as one reading.
        """
        if reading.time != now:
            return reading
        last_time = self._last_assigned_times.get(reading.channel, NEVER)
        self._last_assigned_times[reading.channel] = timestamp = (
            last_time + 1 if now <= last_time < now + HOUR else now
        )
        return reading._replace(time=timestamp)
