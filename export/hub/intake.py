"""Store the messages that gateways forward, idempotently. A message affects only the site in its topic."""

import time
from typing import TYPE_CHECKING

import msgspec

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.publish import ALERTS, AlertRecord, decode_alert_records
from edge_runtime.protocol import messages, topics
from edge_runtime.protocol.catch_up import ANSWER
from edge_runtime.protocol.orders import INDEX, ORDERS, RECEIPTS
from edge_runtime.protocol.photos import PHOTOS, decode_part
from edge_runtime.protocol.release import build_release_topic
from edge_runtime.protocol.status import Status
from edge_runtime.store import blocks, digests, downsampling
from edge_runtime.store.fleet import FORGOTTEN_SITES
from edge_runtime.store.photos import PhotoTable
from edge_runtime.store.sites import HUB
from edge_runtime.store.store import Store
from export.hub.catch_up import CatchUp
from export.hub.contact import Contact, read_contacts, save_contact
from export.hub.loss_alerts import update_loss_alert
from export.hub.orders import PendingOrders
from export.hub.releases import PendingReleases
from export.hub.restoration import Restorer
from export.hub.settings import HubSettings
from export.hub.site_replica import (
    DESCRIPTION_LEVELS,
    ROW_LEVELS,
    SiteReplica,
    check_integers,
    check_names,
    check_site,
    check_times,
)
from export.release.signing import Signer

if TYPE_CHECKING:
    from edge_runtime.mqtt.link import Message

_LEVELS = (*DESCRIPTION_LEVELS, *ROW_LEVELS, messages.STATUS, PHOTOS, ANSWER)
_KINDS = {*_LEVELS, ALERTS, RECEIPTS}
TOPICS = [
    *(topics.build_topic("+", level) for level in _LEVELS),
    *(topics.build_subtree_filter("+", level) for level in (ALERTS, ORDERS, RECEIPTS)),
    build_release_topic("+"),
]
_UNSUPPORTED_VERSIONS = ("0.1.",)  # prefixes of the versions that lack catch-up and orders
MAX_SITES = 20_000
MAX_STATUS_BYTES = 2**16


class Intake:
    """Routes gateway messages to the site replicas. Use it inside transactions, and end each with `save_contacts`."""

    def __init__(self, store: Store, settings: HubSettings, signer: Signer | None = None) -> None:
        self._database = database = store.database
        digests.create_digest_tables(database)
        blocks.create_block_table(database)
        self.contacts = read_contacts(database)
        self.orders = PendingOrders(store.outbox)
        self.releases = PendingReleases(database, store.outbox)
        self._catch_up = CatchUp(settings, store.outbox)
        self._restorer = Restorer(signer, self.orders, self._catch_up)
        self._sites_with_loss = {site for site, contact in self.contacts.items() if contact.loss}
        self._forgotten_sites = FORGOTTEN_SITES.read_value(database)
        self._replicas: dict[str, SiteReplica] = {}
        self._unsaved_sites: set[str] = set()
        self._maintenance_queue = dict.fromkeys(self.contacts)  # an ordered set, processed round-robin

    def ingest_message(self, message: Message, now: int) -> None:
        """Store `message`, adding its site if it is new. Raises ValueError if it is not valid for its topic."""
        site, (kind, *sublevels) = topics.split_topic(message.topic)
        if kind == ORDERS:  # not sent by the gateway, so it does not count as contact
            if site in self.contacts and message.payload and sublevels != [INDEX]:
                self.orders.track_order(self.get_replica(site), message.payload, now)
            elif site in self.contacts:
                self.orders.remove_order(self.get_replica(site), "/".join(sublevels))
            return
        if kind not in _KINDS and message.topic == build_release_topic(site):
            if site in self.contacts:
                self.releases.track_release(self.get_replica(site), message.payload, now)
            return
        if not message.payload or (message.retained and site in self._forgotten_sites):
            return  # an empty payload only clears a retained message
        if site == HUB:
            if kind == ALERTS:  # the hub's own alerts
                return
            raise ValueError(f"the name {HUB!r} is the hub's own: give the site another")
        if kind not in _KINDS:
            raise ValueError(f"unsupported message kind {kind!r}")
        if is_new := site not in self.contacts:
            check_names([site], self.contacts, MAX_SITES)
        status = _decode_status(site, message.payload) if kind == messages.STATUS else None
        self.register_site(site, min(now, status.time or now) if status else now)
        try:
            self._dispatch_message(self.get_replica(site), kind, message, status, now)
        except ValueError, RecursionError:
            if is_new:  # an invalid message must not add a site
                self._remove_site(site)
            raise
        if not message.retained:  # retained messages are redelivered on each subscription, at any age
            self.contacts[site].heard = now

    def register_site(self, site: str, now: int) -> None:
        """Add `site` to the fleet if it is absent, with its silence measured from `now`."""
        if site not in self.contacts:
            self.contacts[site] = Contact(now)
            self.get_replica(site)
        if site in self._forgotten_sites:
            self._forgotten_sites.remove(site)
            FORGOTTEN_SITES.write_value(self._database, self._forgotten_sites)

    def forget_site(self, site: str) -> None:
        """Remove `site` from the fleet, and ignore its retained messages from now on."""
        self._remove_site(site)
        self._forgotten_sites.add(site)
        FORGOTTEN_SITES.write_value(self._database, self._forgotten_sites)

    def get_replica(self, site: str) -> SiteReplica:
        """Return the replica of `site`, which must be in `contacts`, and mark it as modified."""
        if site not in self._replicas:
            self._replicas[site] = SiteReplica(self._database, site, self.contacts[site])
        self._unsaved_sites.add(site)
        self._maintenance_queue.setdefault(site)
        return self._replicas[site]

    def process_losses(self, alerts: ActiveAlerts, now: int) -> None:
        """Update the hub's `alerts` about gateways that have lost data, and continue sending that data back."""
        sites, self._sites_with_loss = self._sites_with_loss & self.contacts.keys(), set()
        for replica in map(self.get_replica, sorted(sites)):
            update_loss_alert(alerts, replica, self._restorer, now)
            self._restorer.continue_restoration(replica, now)
            if replica.contact.loss:
                self._sites_with_loss.add(replica.site)

    def run_maintenance(self, deadline: float) -> None:
        """Update the digests, recent errors and downsampled rows for plots until the monotonic `deadline`."""
        while self._maintenance_queue and time.monotonic() < deadline:
            replica = self.get_replica(site := next(iter(self._maintenance_queue)))
            del self._maintenance_queue[site]
            if not replica.refresh_digests(deadline) or downsampling.extend_outline(replica.archive):
                self._maintenance_queue[site] = None
            replica.update_recent_error()

    def save_contacts(self) -> None:
        """Write the contacts and losses of all modified sites to the database."""
        while self._unsaved_sites:
            site = self._unsaved_sites.pop()
            save_contact(self._database, site, self.contacts.get(site))
            if site in self._replicas and self._replicas[site].losses.save_loss():
                self._sites_with_loss.add(site)

    def _remove_site(self, site: str) -> None:
        for by_site in (self.contacts, self._replicas, self._maintenance_queue):
            by_site.pop(site, None)
        self._unsaved_sites.add(site)

    def _dispatch_message(
        self, replica: SiteReplica, kind: str, message: Message, status: Status | None, now: int
    ) -> None:
        if status:
            _log_status_changes(replica, status, now)
            replica.contact.status = status
            if (status.version or "").startswith(_UNSUPPORTED_VERSIONS):
                replica.contact.behind = (
                    f"its gateway runs damsight {status.version}, which is too old for this hub: upgrade it. "
                    "Until then, lost messages are not fetched again and orders are not executed"
                )
            self._catch_up.handle_heartbeat(replica, status, message.retained, now)
            self.orders.handle_heartbeat(replica, status, now)
            self.releases.handle_heartbeat(replica, status, message.retained, now)
        elif kind in ROW_LEVELS:
            replica.add_rows(kind, message.payload, now)
        elif kind in DESCRIPTION_LEVELS:
            replica.store_description(kind, message.payload)
        elif kind == PHOTOS:
            PhotoTable(replica.archive).add_parts([decode_part(message.payload)])
        elif kind == ANSWER:
            self._catch_up.handle_answer_chunk(replica, message.payload, now)
        elif kind == RECEIPTS:
            self.orders.handle_receipt(replica, message.payload)
        else:
            _store_alert_records(replica, decode_alert_records(message.payload), now)


def _store_alert_records(replica: SiteReplica, records: list[AlertRecord], now: int) -> None:
    for published in records:
        replica.check_alert(published.record)
        check_times(time for entry in published.log for time in (entry.at, entry.time))
    for published in records:
        alert = published.record
        if new_entries := replica.add_entries(published.log):  # a duplicate must not restore an earlier state
            replica.losses.apply_alert(alert, now)
            replica.contact.alerted = max(replica.contact.alerted, *(entry.at for entry in new_entries))
        elif (
            (stored := replica.alert_log.find_alert(alert.id))
            and stored.revision == alert.revision
            and stored.condition.time < alert.condition.time
        ):
            # A gateway that refuses an order republishes the alert with its latest reading.
            replica.losses.apply_alert(alert, now)


def _decode_status(site: str, payload: bytes) -> Status:
    if len(payload) > MAX_STATUS_BYTES:
        raise ValueError(f"a status may have {MAX_STATUS_BYTES:,} bytes at most")
    status = msgspec.json.decode(payload, type=Status)
    check_site(status.site, site)
    check_times(
        [status.time, status.newest_reading, status.model_due, status.model_trained_until, status.heartbeat]
    )
    check_integers(status)
    return status


def _log_status_changes(replica: SiteReplica, status: Status, now: int) -> None:
    """Log how `status` differs from the previous one, because only the latest status is stored."""
    previous = replica.contact.status or Status(site=replica.site)
    for component in sorted(status.problems.keys() - previous.problems.keys()):
        replica.log_event(now, "problem", f"{component}: {status.problems[component]}")
    for component in sorted(previous.problems.keys() - status.problems.keys()):
        replica.log_event(now, "working again", component)
