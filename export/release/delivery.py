"""Publish signed releases as retained messages, and read the gateways' reports. No hub is needed."""

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from edge_runtime.mqtt.endpoint import Endpoint, LinkError
from edge_runtime.mqtt.link import Link, poll_links
from edge_runtime.protocol import messages, topics
from edge_runtime.protocol.key_chain import build_chain_topic, decode_chain, encode_chain
from edge_runtime.protocol.release import (
    PART_SIZE,
    KeyList,
    RejectedError,
    Release,
    Report,
    build_key_list_topic,
    build_release_topic,
    compute_envelope_id,
    decode_envelope,
    read_statement,
)
from edge_runtime.protocol.status import Status
from export.release.signing import SignedStatement

_PACKET_OVERHEAD_BYTES = 1000  # reserved for the topic
_IDLE_SECONDS = 0.3  # MQTT does not signal the end of the retained messages
_BROKER_TIMEOUT_SECONDS = 60
_ECHO_TIMEOUT_SECONDS = 60  # for the broker to pass an acknowledged message back to its sender


class Delivery:
    """A broker connection that publishes releases to sites and tracks their statuses and reports."""

    def __init__(self, endpoint: Endpoint, sites: Iterable[str], extra_filters: Iterable[str] = ()) -> None:
        """Connect and read the retained messages of `sites`.

        Messages for `extra_filters` also go to `last_payloads`.

        Raises `LinkError` if the broker does not support retained messages.
        """
        self.statuses: dict[str, Status] = {}
        self.last_payloads: dict[str, bytes] = {}  # by topic, except for statuses
        self._awaited_echo: tuple[str, bytes] | None = None  # a published message, until it is received back
        self._reports: dict[tuple[str, str], Report] = {}
        filters = [
            name
            for site in sites
            for name in (
                topics.build_topic(site, messages.STATUS),
                build_release_topic(site),
                build_chain_topic(site),
                build_key_list_topic(site, "+"),
            )
        ]
        self._link = Link(
            endpoint, f"damsight-{secrets.token_hex(7)}", [*filters, *extra_filters], persistent_session=False
        )
        self._link.wait_until_connected()
        if not self._link.supports_retain:
            self.close()
            raise LinkError(
                f"the broker at {endpoint} retains no messages, so nothing can wait there for a gateway"
            )
        deadline = time.monotonic() + _BROKER_TIMEOUT_SECONDS
        topic_count = -1
        while (
            topic_count < (topic_count := len(self.statuses) + len(self.last_payloads))
            and time.monotonic() < deadline
        ):
            self._link.wait_until(lambda: self.poll_messages(0), _IDLE_SECONDS)

    def close(self) -> None:
        """Close the broker connection."""
        self._link.close()

    @property
    def part_size(self) -> int:
        """The size in bytes of a release part that fits in the broker's packets."""
        return max(1024, min(PART_SIZE, self._link.max_packet_size - _PACKET_OVERHEAD_BYTES))

    def get_pending_release(self, site: str) -> Release | None:
        """Return the release retained for `site`, or None if there is none or it has a final report."""
        report = self._reports.get(
            (site, compute_envelope_id(self.last_payloads.get(build_release_topic(site), b"")))
        )
        return None if report and report.is_final else self._get_retained_release(site)

    def send_statement(self, signed: SignedStatement) -> None:
        """Publish `signed`, and clear the retained parts of the release that it replaces."""
        *parts, envelope = signed.to_messages()
        previous_release = (
            self._get_retained_release(signed.statement.site)
            if isinstance(signed.statement, Release)
            else None
        )
        stale_topics = (
            set(map(previous_release.build_part_topic, previous_release.part_indices)) - dict(parts).keys()
            if previous_release
            else ()
        )
        self._publish_retained([*parts, *((topic, b"") for topic in stale_topics)])
        self.publish_and_confirm(*envelope)
        self._update_key_chain(signed)

    def withdraw_statement(self, signed: SignedStatement) -> None:
        """Clear `signed` from the broker, so that a refused statement cannot take effect unexpectedly later."""
        *parts, (topic, envelope) = signed.to_messages()
        if self.last_payloads.get(topic) == envelope:
            self._publish_retained([(part_topic, b"") for part_topic, _ in parts])
            self.publish_and_confirm(topic, b"")
            self._update_key_chain(signed)

    def get_report(self, signed: SignedStatement) -> Report | None:
        """Return the gateway's latest report on `signed`, if any."""
        return self._reports.get((signed.statement.site, signed.id))

    def poll_messages(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for messages, and record their statuses, reports and payloads."""
        poll_links([self._link], timeout_seconds)
        received = self._link.pop_messages()
        self._link.acknowledge_messages(received)
        for message in received:
            site, levels = topics.split_topic(message.topic)
            if levels != [messages.STATUS]:
                self.last_payloads[message.topic] = message.payload
                if self._awaited_echo == (message.topic, message.payload):
                    self._awaited_echo = None
                continue
            with suppress(ValueError, RecursionError):
                self.statuses[site] = status = msgspec.json.decode(message.payload, type=Status)
                self._reports |= {(site, report.id): report for report in status.updates.reports}

    def _update_key_chain(self, signed: SignedStatement) -> None:
        """If `signed` is a key list that was sent or withdrawn, add it to or remove it from the site's key chain."""
        if isinstance(signed.statement, KeyList):
            site = signed.statement.site
            prefix = build_key_list_topic(site, "+").removesuffix("+")
            key_lists = {
                topic: payload for topic, payload in self.last_payloads.items() if topic.startswith(prefix)
            }
            chain = decode_chain(site, self.last_payloads.get(build_chain_topic(site), b"")) | key_lists
            self.publish_and_confirm(build_chain_topic(site), encode_chain(chain))

    def _get_retained_release(self, site: str) -> Release | None:
        """Return the well-formed release retained for `site`, if any.

        It is untrusted: anyone may have published it.
        """
        with suppress(RejectedError):
            statement = read_statement(
                decode_envelope(self.last_payloads.get(build_release_topic(site), b""))
            )
            if (
                isinstance(statement, Release)
                and statement.site == site
                and len(statement.part_indices) < 2**20
            ):
                return statement
        return None

    def publish_and_confirm(self, topic: str, envelope: bytes) -> None:
        """Publish `envelope` as a retained message and wait to receive it back. Raises `LinkError` on a timeout.

        An acknowledgement is not enough: a broker may acknowledge a message that it denies or has not processed
        yet.
        """
        self._awaited_echo = topic, envelope  # a gateway may clear the topic before the loop checks it
        self._publish_retained([(topic, envelope)])
        deadline = time.monotonic() + _ECHO_TIMEOUT_SECONDS
        while self._awaited_echo and self.last_payloads.get(topic, b"") != envelope:
            if time.monotonic() > deadline:
                raise LinkError(
                    f"the broker at {self._link.endpoint} does not pass {topic} on: check its ACL"
                )
            self.poll_messages(0.1)

    def _publish_retained(self, messages: list[tuple[str, bytes]]) -> None:
        link, unconfirmed, deadline = (
            self._link,
            dict(enumerate(messages)),
            time.monotonic() + _BROKER_TIMEOUT_SECONDS,
        )
        connection, unsent = link.connection_number, iter(list(unconfirmed.items()))
        while unconfirmed:
            if link.connection_number != connection:
                connection, unsent = link.connection_number, iter(list(unconfirmed.items()))
            while link.can_publish and (indexed_message := next(unsent, None)):
                link.publish_message(*indexed_message[1], retain=True, token=indexed_message[0])
            self.poll_messages(0.1)
            for token, denial in link.pop_publish_results():
                topic, _ = unconfirmed.pop(token)
                deadline = time.monotonic() + _BROKER_TIMEOUT_SECONDS
                if denial:
                    raise LinkError(f"the broker at {link.endpoint} does not take {topic}: {denial}")
            if time.monotonic() > deadline:
                raise LinkError(
                    f"the broker at {link.endpoint} has stopped answering, or drops large packets"
                )
