"""Fetches releases from the broker. They are retained there, so a gateway that was offline still receives them.

A model's parts are requested one at a time, and only after its envelope is admitted. So a slow connection stays
available for alerts, an interrupted transfer resumes, and no part is fetched twice.
"""

import math
import time

from edge_runtime.mqtt.link import Link
from edge_runtime.protocol import topics
from edge_runtime.protocol.key_chain import (
    MAX_KEY_LISTS,
    build_chain_topic,
    decode_chain,
    sort_key_list_topics,
)
from edge_runtime.protocol.release import MAX_ENVELOPE_BYTES, build_key_list_topic, build_release_topic
from edge_runtime.updates.updater import Updater

_BATCH_DELAY_SECONDS = 0.2  # to receive the key lists that accompany a release
_PART_RETRY_SECONDS = 120  # a broker with a full queue drops messages
_ENVELOPE_REFRESH_SECONDS = 3600


class Downlink:
    """Buffers the release messages of `site` and passes them to an `Updater`."""

    def __init__(self, site: str) -> None:
        self._prefix = topics.build_topic(site, "release") + "/"
        # Revocations first.
        self._filters = [
            build_chain_topic(site),
            build_key_list_topic(site, "+"),
            build_release_topic(site),
        ]
        self._site = site
        self._envelopes: dict[str, bytes] = {}
        self._chain: dict[str, bytes] = {}
        self._requested_topic = ""
        self._part: bytes | None = None
        self._delivery_time = math.inf
        self._next_refresh_time = self._next_retry_time = 0.0

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which `deliver_messages` next has work."""
        return self._delivery_time if self._part is None else 0

    def deliver_messages(self, updater: Updater) -> None:
        """Pass the buffered part, key lists and release to `updater`. Call it inside a transaction."""
        part, self._part = self._part, None
        if part is not None and self._requested_topic == _get_next_part_topic(updater):
            updater.receive_part(part)
        if time.monotonic() < self._delivery_time:
            return
        envelopes, self._envelopes, self._delivery_time, previous_keys = (
            self._envelopes,
            {},
            math.inf,
            updater.trust.keys,
        )
        release = envelopes.pop(build_release_topic(self._site), None)
        key_lists, self._chain = self._chain | envelopes, {}
        newest = sort_key_list_topics(envelopes or key_lists)[-1:]  # its sender may be waiting for the report
        for topic in sort_key_list_topics(key_lists):
            updater.submit_envelope(key_lists[topic], ignore_rejection=topic not in newest)
        if release:
            updater.submit_envelope(release)
        if updater.trust.keys != previous_keys:
            self._next_refresh_time = 0  # a release signed by a new key may have arrived before the key

    def update_subscriptions(self, link: Link, updater: Updater) -> None:
        """Subscribe on `link` to the envelopes and to the next part that `updater` needs, repeating overdue
        requests.
        """
        now, part_topic = time.monotonic(), _get_next_part_topic(updater)
        refresh_topics = self._filters * (now >= self._next_refresh_time) + [part_topic] * (
            now >= self._next_retry_time
        )
        if now >= self._next_refresh_time:
            self._next_refresh_time = now + _ENVELOPE_REFRESH_SECONDS
        if now >= self._next_retry_time or part_topic != self._requested_topic:
            self._next_retry_time, self._requested_topic = now + _PART_RETRY_SECONDS, part_topic
        filters = [*self._filters, *filter(None, [part_topic])]
        link.subscribe_retained(
            self._prefix, self._on_message, filters, refresh_topics, required=bool(updater.trust.keys)
        )

    def _on_message(self, topic: str, payload: bytes) -> None:
        if not payload:  # the centre has withdrawn it
            return
        if topic == self._requested_topic:
            self._part = payload
            return
        if topic == build_chain_topic(self._site):
            self._chain = decode_chain(self._site, payload)
        elif not topic.startswith(f"{self._prefix}parts/") and len(self._envelopes) <= MAX_KEY_LISTS:
            self._envelopes[topic] = payload[: MAX_ENVELOPE_BYTES + 1]
        self._delivery_time = min(self._delivery_time, time.monotonic() + _BATCH_DELAY_SECONDS)


def _get_next_part_topic(updater: Updater) -> str:
    return next_part[0].build_part_topic(next_part[1]) if (next_part := updater.next_part) else ""
