"""Keep a copy of each release that waits for a gateway, and republish it if the broker loses it."""

from collections.abc import Iterator
from itertools import islice

from edge_runtime.mqtt.link import Link
from edge_runtime.protocol import topics
from edge_runtime.protocol.release import (
    RejectedError,
    Release,
    build_release_topic,
    compute_envelope_id,
    decode_envelope,
    read_statement,
    shorten_hex,
)
from edge_runtime.protocol.status import Status
from edge_runtime.store.database import Database
from edge_runtime.store.deliveries import PendingRelease, get_pending_release_key, get_release_part_key
from edge_runtime.store.outbox import BROKER, Outbox, Priority
from edge_runtime.times import MINUTE, SECOND
from export.hub.site_replica import SiteReplica, check_site, check_times

MAX_PARTS = 4096  # 256 MiB, the largest model file, in parts of the usual size
_REPORT_TIMEOUT = 10 * SECOND  # for a running gateway to report a release that the broker has
_MAX_REPORT_TIMEOUT = 60 * MINUTE  # the timeout doubles with each republication, up to this
_TRANSFER_TIMEOUT = 10 * MINUTE  # for a gateway that is fetching the parts
_MAX_PART_SUBSCRIPTIONS = 8  # AWS IoT allows few subscriptions per connection


class PendingReleases:
    """The releases that their gateways have not received in full. Call its methods inside a transaction."""

    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database, self._outbox = database, outbox

    def track_release(self, replica: SiteReplica, envelope: bytes, now: int) -> None:
        """Record the retained `envelope` as the site's pending release. An empty one withdraws the release.

        Raises ValueError if it is invalid. Only the gateway checks its signature.
        """
        if not envelope:
            self._discard_release(replica)
            return
        release = _read_release(envelope)
        check_site(release.site, replica.site)
        check_times([release.counter])
        if len(release.part_indices) > MAX_PARTS:
            raise ValueError(f"the hub keeps a release of {MAX_PARTS} parts at most")
        pending = self._read_pending(replica.site)
        if pending and _read_release(pending.envelope).counter >= release.counter:
            return
        self._discard_release(replica)
        if not (replica.contact.status and _is_received(replica.contact.status, envelope)):
            pending = PendingRelease(envelope, now, list(release.part_indices))
            get_pending_release_key(replica.site).write_value(self._database, pending)
            kind = "a roll-back to" if release.is_rollback else "the release of"
            replica.contact.release = f"{kind} the model {shorten_hex(release.sha256)}"

    def iter_missing_part_topics(self, site: str) -> Iterator[str]:
        """Yield the topics of the parts that the hub lacks of the pending release of `site`."""
        if pending := self._read_pending(site):
            yield from map(_read_release(pending.envelope).build_part_topic, pending.missing_parts)

    def store_part(self, topic: str, content: bytes) -> None:
        """Store `content` if `topic` is that of a missing part of a pending release."""
        site, (*_, index) = topics.split_topic(topic)
        if content and (pending := self._read_pending(site)) and topic in self.iter_missing_part_topics(site):
            get_release_part_key(site, int(index)).write_value(self._database, content)
            pending.missing_parts.remove(int(index))
            get_pending_release_key(site).write_value(self._database, pending)

    def handle_heartbeat(self, replica: SiteReplica, status: Status, retained: bool, now: int) -> None:
        """Discard a release that the gateway has received, and republish one that is overdue at a running gateway."""
        if not (replica.contact.release and (pending := self._read_pending(replica.site))):
            return
        if _is_received(status, pending.envelope):
            self._discard_release(replica)
            return
        is_fetching = status.updates.find_report(compute_envelope_id(pending.envelope))
        first_timeout = _TRANSFER_TIMEOUT if is_fetching else _REPORT_TIMEOUT
        timeout = min(first_timeout << min(pending.republications, 16), _MAX_REPORT_TIMEOUT)
        if retained or not status.running or 0 <= now - pending.placed < timeout:
            return
        release = _read_release(pending.envelope)
        for index in release.part_indices:
            if content := get_release_part_key(replica.site, index).read_value(self._database):
                self._outbox.replace_retained_message(
                    [BROKER], Priority.DATA, release.build_part_topic(index), content
                )
        self._outbox.replace_retained_message(
            [BROKER], Priority.DATA, build_release_topic(replica.site), pending.envelope
        )
        pending.placed, pending.republications = now, pending.republications + 1
        get_pending_release_key(replica.site).write_value(self._database, pending)

    def _discard_release(self, replica: SiteReplica) -> None:
        if pending := self._read_pending(replica.site):
            for index in _read_release(pending.envelope).part_indices:
                get_release_part_key(replica.site, index).write_value(self._database, None)
            get_pending_release_key(replica.site).write_value(self._database, None)
            self._outbox.delete_queued_messages([BROKER], Priority.DATA, build_release_topic(replica.site))
        replica.contact.release = ""

    def _read_pending(self, site: str) -> PendingRelease | None:
        return get_pending_release_key(site).read_value(self._database)


class PartFetcher:
    """Subscribes to the missing parts of one site's release at a time.

    A wildcard would instead deliver every site's model at each connection.
    """

    def __init__(self) -> None:
        self._site, self._parts = "", dict[str, bytes]()

    def store_parts(self, releases: PendingReleases) -> None:
        """Pass the received parts to `releases`. Call it inside a transaction."""
        while self._parts:
            releases.store_part(*self._parts.popitem())

    def update_subscriptions(self, link: Link, releases: PendingReleases, sites: list[str]) -> None:
        """Request missing parts of the next of `sites`, in rotation, so that a lost part blocks no other site."""
        previous_site, self._site, part_topics = self._site, "", []
        for site in sorted(sites, key=lambda site: (site <= previous_site, site)):
            if part_topics := list(islice(releases.iter_missing_part_topics(site), _MAX_PART_SUBSCRIPTIONS)):
                self._site = site
                break
        for site, site_topics in {previous_site: [], self._site: part_topics}.items():
            if site:
                prefix = topics.build_topic(site, "release", "parts")
                link.subscribe_retained(prefix, self._parts.__setitem__, site_topics, required=False)


def _read_release(envelope: bytes) -> Release:
    try:
        statement = read_statement(decode_envelope(envelope))
    except RejectedError as error:
        raise ValueError(str(error)) from None
    if not isinstance(statement, Release):
        raise ValueError("it is a key list, not a release")
    return statement


def _is_received(status: Status, envelope: bytes) -> bool:
    """Return whether the gateway has fetched or refused the release `envelope`, or has taken a later one."""
    if report := status.updates.find_report(compute_envelope_id(envelope)):
        return report.outcome != "fetching"
    return status.updates.counter >= _read_release(envelope).counter
