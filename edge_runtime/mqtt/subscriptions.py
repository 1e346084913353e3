"""Tracks a link's desired, pending and refused subscriptions."""

from collections.abc import Collection, Iterable, Iterator
from itertools import batched

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

from edge_runtime.protocol.topics import ROOT

_FILTERS_PER_PACKET = 8  # AWS IoT closes the connection on more


class Subscriptions:
    """The subscriptions of one link.

    `client` is the current connection's client. While it is None, changes are deferred until
    `restore_subscriptions`.
    """

    def __init__(self, topics: Iterable[str]) -> None:
        self.client: Client | None = None
        self._topics, self._obsolete_topics = list(topics), list[str]()
        # The filters, and whether they are required.
        self._retained_by_prefix: dict[str, tuple[list[str], bool]] = {}
        self._refused: set[str] = set()
        self._pending: dict[int | None, list[str]] = {}  # by packet id

    @property
    def are_acknowledged(self) -> bool:
        """Whether the broker has answered every SUBSCRIBE."""
        return not self._pending

    @property
    def only_sources_granted(self) -> bool:
        """Whether the broker grants source topics but refuses every topic under `damsight/`, as some do by design."""
        return (
            bool(internal_topics := self._internal_topics)
            and internal_topics <= self._refused
            and not self._refused >= set(self._topics)
        )

    @property
    def refused_required_topics(self) -> list[str]:
        """The required topic filters that the broker has refused, sorted."""
        required = set(self._topics) - (self._internal_topics if self.only_sources_granted else set())
        required.update(*(topics for topics, is_required in self._retained_by_prefix.values() if is_required))
        return sorted(self._refused & required)

    @property
    def _internal_topics(self) -> set[str]:
        return {topic for topic in self._topics if topic.startswith(f"{ROOT}/")}

    @property
    def _retained_topics(self) -> list[str]:
        return [topic for topics, _ in self._retained_by_prefix.values() for topic in topics]

    def set_topics(self, topics: Iterable[str], obsolete_topics: Iterable[str] = ()) -> None:
        """Subscribe to `topics` at QoS 1, and unsubscribe from those `obsolete_topics` that are not among them."""
        self._topics = list(topics)
        self._obsolete_topics = sorted({*self._obsolete_topics, *obsolete_topics} - set(self._topics))
        self._send_unsubscribe(self._obsolete_topics)
        self._send_subscribe(self._topics, qos=1)

    def set_retained_topics(
        self, prefix: str, topics: list[str], refresh_topics: Collection[str], required: bool
    ) -> None:
        """Replace the QoS 0 filters of `prefix` with `topics`, and subscribe again to `refresh_topics`."""
        previous_topics, _ = self._retained_by_prefix.get(prefix, ([], required))
        self._retained_by_prefix[prefix] = topics, required
        self._send_unsubscribe([topic for topic in previous_topics if topic not in topics])
        self._send_subscribe(
            [topic for topic in topics if topic in refresh_topics or topic not in previous_topics], qos=0
        )

    def restore_subscriptions(self, client: Client | None) -> None:
        """Send every subscription on a new `client`, or detach from the old one if it is None.

        This is needed even in a persistent session, because a restarted broker may have lost it.
        """
        self.client, self._pending = client, {}
        self.set_topics(self._topics)
        self._send_subscribe(self._retained_topics, qos=0)

    def handle_suback(self, packet_id: int, reason_codes: list[ReasonCode]) -> None:
        """Record which filters of the SUBSCRIBE with `packet_id` the broker refused."""
        requested = self._pending.pop(packet_id, [])
        self._refused -= set(requested)
        self._refused |= {
            topic
            for topic, reason_code in zip(requested, reason_codes, strict=False)
            if reason_code.is_failure
        }
        self._refused &= {*self._topics, *self._retained_topics}

    def _send_subscribe(self, topics: list[str], qos: int) -> None:
        if self.client:
            for batch in _batch_filters(topics):
                _, packet_id = self.client.subscribe([(topic, qos) for topic in batch])
                self._pending[packet_id] = batch

    def _send_unsubscribe(self, topics: list[str]) -> None:
        if self.client:
            for batch in _batch_filters(topics):
                self.client.unsubscribe(batch)


def _batch_filters(topics: list[str]) -> Iterator[list[str]]:
    return map(list, batched(topics, _FILTERS_PER_PACKET, strict=False))
