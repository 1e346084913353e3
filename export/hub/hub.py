"""The hub's work within one transaction. Like a gateway, it can always be rebuilt from its database."""

import logging
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from edge_runtime.alerts.alert import Condition, LogEntry, validate_author_and_note
from edge_runtime.alerts.annunciator import Annunciator
from edge_runtime.alerts.justification import Person, Recovery
from edge_runtime.alerts.notifier import Notifier
from edge_runtime.alerts.silence import GROUPING_FRACTION, STARTUP_GRACE_PERIOD
from edge_runtime.clock import get_system_time
from edge_runtime.mqtt.link import Message
from edge_runtime.store import stored_values
from edge_runtime.store.database import Database
from edge_runtime.store.fleet import HUB_ID, LAST_COPIED_ENTRY, LAST_DIGEST_TIME
from edge_runtime.store.log import get_last_log_number
from edge_runtime.store.outbox import BROKER
from edge_runtime.store.quarantine import MAX_EXCERPT_LENGTH, Refusal
from edge_runtime.store.sites import HUB
from edge_runtime.store.store import Store
from export.hub import disk
from export.hub.contact import Contact
from export.hub.digest import compose_digest, get_last_digest_time
from export.hub.fleet import read_fleet
from export.hub.intake import Intake
from export.hub.loss_alerts import LOSS_CHECK, get_loss_channel
from export.hub.settings import DigestSettings, HubError, HubSettings
from export.hub.site_replica import SiteReplica
from export.hub.summaries import SummaryUpdater
from export.release.signing import Signer

# The checks of the hub's own alerts.
CONTACT_CHECK = "contact"  # the alert's channel is the silent gateway's site name
RECEPTION_CHECK, DISK_CHECK, POSTGRES_CHECK = "deaf", "hub_disk", "postgres"

_MAINTENANCE_SECONDS = 0.1  # time budget per tick
_SILENCE_EVENT_NAMES = {
    "raised": "gateway silent",
    "recurred": "gateway silent",
    "returned": "gateway heard again",
}

log = logging.getLogger(__name__)


class Hub:
    """Stores the gateways' messages and raises the hub's own alerts. Call its methods inside `transaction`.

    With `signer`, it sends a gateway what that has lost.
    """

    def __init__(
        self, settings: HubSettings, database: Database, notifier: Notifier, signer: Signer | None = None
    ) -> None:
        self.store = Store(database, HUB)
        self._settings, self._notifier = settings, notifier
        self.intake = Intake(self.store, settings, signer)
        self._hub_replica = SiteReplica(database, HUB, Contact(0))  # so that its log reaches PostgreSQL too
        self.annunciator = Annunciator(self.store.archive, self.store.outbox, settings.timezone, [BROKER])
        self.active_alerts = self.annunciator.active_alerts
        self.summaries = SummaryUpdater(database)
        self._next_warning_time = 0.0
        now = get_system_time()
        HUB_ID.write_value(database, HUB_ID.read_value(database) or secrets.token_hex(8))
        stored_values.TIMEZONE.write_value(database, settings.timezone.key)
        stored_values.BROKERS.write_value(database, [BROKER])
        self.annunciator.purge_removed_recipients(notifier, now)
        for site in settings.sites:
            self.intake.register_site(site, now)

    def ingest_messages(self, messages: Iterable[Message]) -> None:
        """Store `messages`. Invalid ones are quarantined, with at most one warning logged per minute."""
        now, refusals = get_system_time(), []
        for message in messages:
            try:
                self.intake.ingest_message(message, now)
            except (ValueError, RecursionError) as error:
                excerpt = message.payload[:MAX_EXCERPT_LENGTH].decode(errors="replace")
                refusals.append(
                    Refusal(now, message.topic[:MAX_EXCERPT_LENGTH], str(error)[:MAX_EXCERPT_LENGTH], excerpt)
                )
        self.store.quarantine.add_refusals(refusals)
        if refusals and time.monotonic() >= self._next_warning_time:
            self._next_warning_time = time.monotonic() + 60
            log.warning("quarantined a message on topic %r: %r", refusals[0].source, refusals[0].reason)

    def run_periodic_tasks(
        self, reception_error: str | None, state_duration: int, has_backlog: bool = False
    ) -> None:
        """Check contacts and disk usage, and run maintenance. Call it about once a second.

        `reception_error` is why the hub receives no messages, or None. `state_duration` is how many milliseconds it
        has been in that state, failed or working. While `has_backlog`, the summaries and plots wait, since each
        commit would outdate them.
        """
        now, database = get_system_time(), self.store.database
        if not reception_error:
            self.active_alerts.clear_condition(RECEPTION_CHECK, "", Recovery(now), now)
            self._check_contacts(now, state_duration)
        elif state_duration >= min(STARTUP_GRACE_PERIOD, self._settings.silent_after):
            # One alarm, instead of one for every site.
            self._raise_alarm(
                RECEPTION_CHECK, "", now - state_duration, f"the hub hears no gateway: {reception_error}", now
            )
        size_limit = disk.compute_size_limit(database, self._settings)
        warning = disk.assess_disk_usage(
            database.bytes_used, size_limit, warned=(DISK_CHECK, "") in self.active_alerts.open
        )
        self.active_alerts.update_state_alert(DISK_CHECK, "", "instrument", *warning, now)
        self.intake.process_losses(self.active_alerts, now)
        self.active_alerts.apply_timeouts(self._settings.alerts, now)
        disk.enforce_size_limit(
            database, self.intake, size_limit, time.monotonic() + _MAINTENANCE_SECONDS, now
        )
        if has_backlog:
            return
        self._hub_replica.refresh_digests(deadline := time.monotonic() + _MAINTENANCE_SECONDS)
        self.intake.run_maintenance(deadline)
        sites = list(self.intake.contacts)
        self.summaries.refresh_summaries(sites, now, time.monotonic() + _MAINTENANCE_SECONDS)
        # After a start, the broker first delivers what the gateways sent meanwhile.
        if (
            self._settings.digest
            and state_duration >= STARTUP_GRACE_PERIOD
            and self.summaries.has_refreshed(sites)
        ):
            self._send_due_digest(self._settings.digest, not reception_error, now)

    def forget_site(self, site: str, by: str, note: str) -> str:
        """Remove `site` from the fleet until its gateway sends again, and return a confirmation.

        Its data is kept.

        `by` and `note` are logged. Raises `HubError` if the site is unknown or is listed in the settings.
        """
        validate_author_and_note(by, note)
        if site not in self.intake.contacts:
            raise HubError(f"the fleet has no site {site!r}: see `damsight fleet`")
        if site in self._settings.sites:
            raise HubError(f"the hub's settings name {site!r}: take it out there, and restart the hub first")
        now = get_system_time()
        for key in ((CONTACT_CHECK, site), (LOSS_CHECK, get_loss_channel(site))):
            if alert := self.active_alerts.open.get(key):
                self.active_alerts.relax_alert(alert, Person(by, note), now)
        replica = self.intake.get_replica(site)
        if open_count := len(replica.alert_log.list_open_alerts()):
            note = f"{note} (open alerts at that time: {open_count})"
        replica.log_event(now, "site removed", note, by)
        self.annunciator.alert_log.append_entries(
            [LogEntry(now, "site removed", channel=site, by=by, note=note)]
        )
        self.intake.forget_site(site)
        return (
            f"Removed {site} from the fleet. Its record stays, and it comes back if its gateway calls again."
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a transaction that commits contacts, alerts and notifications together with their cause."""
        with self.store.database.transaction():
            yield
            now = get_system_time()
            self.annunciator.save_changes(now)
            self.annunciator.enqueue_notifications(
                self._notifier, self._settings.alerts, self._settings.page.url, now
            )
            self._copy_silence_events()
            self.intake.save_contacts()

    def _send_due_digest(self, settings: DigestSettings, is_receiving: bool, now: int) -> None:
        """Queue the latest digest that was due, unless it has been sent."""
        database, zone = self.store.database, self._settings.timezone
        if LAST_DIGEST_TIME.read_value(database) == (due_time := get_last_digest_time(settings, zone, now)):
            return
        LAST_DIGEST_TIME.write_value(database, due_time)
        digest = compose_digest(read_fleet(database, is_receiving), zone, now, self._settings.page.url)
        for name, (route, _) in self._notifier.recipients.items():
            if route.name == settings.route:
                self._notifier.enqueue_message(self.store.outbox, name, digest)

    def _copy_silence_events(self) -> None:
        """Copy the events of silence alerts to each site's log.

        They are read from the hub's log, because a person can act on an alert while the hub is stopped.
        """
        database = self.store.database
        for entry in self.annunciator.alert_log.list_entries_after(LAST_COPIED_ENTRY.read_value(database)):
            if entry.alert and entry.event != "repeated" and entry.channel in self.intake.contacts:
                event = _SILENCE_EVENT_NAMES.get(entry.event, f"silence {entry.event}")
                note = "" if entry.event == "returned" else entry.note
                self.intake.get_replica(entry.channel).log_event(entry.at, event, note, entry.by)
        LAST_COPIED_ENTRY.write_value(database, get_last_log_number(database))

    def _check_contacts(self, now: int, receiving_duration: int) -> None:
        timeout_fractions = {}
        for site, contact in self.intake.contacts.items():
            timeout = self._settings.get_silence_timeout(
                site, contact.status.heartbeat if contact.status else 0
            )
            if (alert := self.active_alerts.open.get((CONTACT_CHECK, site))) and alert.active:
                if contact.heard != alert.since:
                    self.active_alerts.clear_condition(
                        CONTACT_CHECK, site, Recovery(contact.heard, "it called again"), now
                    )
            elif receiving_duration >= min(timeout, STARTUP_GRACE_PERIOD):
                # Let the broker deliver its queue first.
                timeout_fractions[site] = (now - contact.heard) / max(1, timeout)
        if max(timeout_fractions.values(), default=0) > 1:
            for site in (
                site for site, fraction in timeout_fractions.items() if fraction > GROUPING_FRACTION
            ):
                contact = self.intake.contacts[site]
                description = (
                    "has gone silent" if contact.status and contact.status.running else "was stopped"
                )
                reason = f"its gateway {description if contact.status else 'has never called'}"
                self._raise_alarm(CONTACT_CHECK, site, contact.heard, reason, now)

    def _raise_alarm(self, check: str, site: str, since: int, reason: str, now: int) -> None:
        if not ((alert := self.active_alerts.open.get((check, site))) and alert.active):
            condition = Condition(
                check=check,
                channel=site,
                kind="instrument",
                level="alarm",
                time=since,
                cause="silent",
                reason=reason,
                action=self._settings.alerts.action,
            )
            self.active_alerts.observe_condition(condition, now)
