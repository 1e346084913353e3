"""Scores readings and sends alerts from memory, while the database cannot be written.

A broker stops sending to a session that acknowledges nothing, so this module subscribes with a separate clean
session. The persistent session keeps every reading until the disk works again.
"""

import logging
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.dispatch import matches_route
from edge_runtime.alerts.engine import AlertEngine
from edge_runtime.alerts.health import HealthSource
from edge_runtime.alerts.lifecycle import ANNOUNCEMENT_EVENTS, REMINDER_EVENTS
from edge_runtime.alerts.notification import Notification, compose_notification
from edge_runtime.alerts.notifier import Notifier
from edge_runtime.alerts.overdue import OVERDUE_CHECK
from edge_runtime.alerts.restored_data import RESTORED_EVENTS
from edge_runtime.clock import Clock
from edge_runtime.decode import Decoder
from edge_runtime.errors import DamsightError, ModelError
from edge_runtime.gateway.derivation import Derivation
from edge_runtime.gateway.ingestion import Ingestion
from edge_runtime.gateway.scorer import Scorer
from edge_runtime.model.file import Model
from edge_runtime.mqtt.endpoint import Endpoint
from edge_runtime.mqtt.link import Link, poll_links
from edge_runtime.readings import Amendment, Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import Site
from edge_runtime.store.database import IN_MEMORY, STORAGE_ERRORS, Database
from edge_runtime.store.effective_site import build_effective_site
from edge_runtime.store.memory_copy import copy_recent_state, trim_memory_copy
from edge_runtime.store.outbox import Priority
from edge_runtime.store.store import Store
from edge_runtime.updates.model_repository import ModelRepository

_MAX_READS_PER_CHECK = 50  # so that a flood of messages cannot block the service
# The service reports its own problems, and no inspection can be entered while nothing is stored.
_IGNORED_CHECKS = (*HealthSource.checks, OVERDUE_CHECK)
_TIMEOUT_EVENTS = (*REMINDER_EVENTS, "unshelved")
_NOTIFICATION_FOOTER = (
    "The gateway can store nothing, so its page does not show this, and it cannot be acknowledged yet."
)

log = logging.getLogger(__name__)


class MemoryGateway:
    """A gateway's ingestion, scoring and alerts, on an in-memory copy of the recent state in `state_directory`.

    If that state cannot be read, it starts empty. It writes nothing to the disk.
    """

    def __init__(self, site: Site, state_directory: Path, clock: Clock, notifier: Notifier) -> None:
        self._clock, self._notifier = clock, notifier
        try:
            self._model = ModelRepository(state_directory).load_current_model()
        except DamsightError, OSError:
            self._model = None
        database = Database(IN_MEMORY, write=True)
        try:
            copy_recent_state(state_directory, database, RESTORED_EVENTS)
            self._start_from(site, database)
        except STORAGE_ERRORS as error:
            log.warning("scoring from memory starts without the stored state: %s", error)
            database.close()
            self._start_from(site, Database(IN_MEMORY, write=True))

    def check_readings(self, readings: Sequence[Reading], has_worker: bool = False) -> None:
        """Score `readings`, run the periodic checks, and queue the resulting notifications in memory.

        If `has_worker`, the `Gateway` on the disk still runs the timeouts of its alerts, so they are not sent twice.
        """
        self._ingestion.ingest_readings(readings)
        monotonic_time, now = self._clock.get_monotonic_seconds(), self._clock.now()
        self._run_with_model_fallback(lambda: self._scorer.rescore_batch(monotonic_time))
        self._engine.run_periodic_checks(is_rescoring=False)
        self._engine.failure_modes.update_alerts(now)
        alerts = self._engine.active_alerts
        pending_alerts = [a for a in alerts.pop_notifications() if a.condition.check not in _IGNORED_CHECKS]
        alerts.pop_changes()
        self._discard_reannounced_ids(pending_alerts)
        if has_worker:
            pending_alerts = [
                a
                for a in pending_alerts
                if a.news not in _TIMEOUT_EVENTS or a.id not in self._copied_revisions
            ]
        for name, (route, _) in self._notifier.recipients.items():
            while queued := self._store.outbox.get_next_message(name, Priority.ALERT):  # a declared flood
                self._notifier.enqueue_in_memory(name, msgspec.json.decode(queued.payload, type=Notification))
                self._store.outbox.remove_messages([queued.id])
            if route_alerts := [alert for alert in pending_alerts if matches_route(route, alert)]:
                message = compose_notification(
                    route_alerts, self._site.timezone, now, footer=_NOTIFICATION_FOOTER
                )
                self._notifier.enqueue_in_memory(name, message)
        trim_memory_copy(self._store)

    def enqueue_readings(self, new_readings: list[Reading]) -> None:
        """Queue `new_readings` for scoring."""
        self._scorer.enqueue_readings(new_readings, self._clock.get_monotonic_seconds())

    def apply_amendments(self, amendments: Sequence[Amendment]) -> None:
        """Schedule rescoring for `amendments` of derived channels."""
        self._scorer.apply_amendments(amendments, self._clock.get_monotonic_seconds())

    def close(self) -> None:
        """Free the in-memory database."""
        self._store.database.close()

    def _discard_reannounced_ids(self, pending_alerts: Sequence[Alert]) -> None:
        """Stop treating an alert as copied once it has risen or recurred in memory, which the disk lacks."""
        for alert in pending_alerts:
            is_announced = alert.news in ANNOUNCEMENT_EVENTS and alert.news not in _TIMEOUT_EVENTS
            if is_announced and alert.revision != self._copied_revisions.get(alert.id):
                self._copied_revisions.pop(alert.id, None)

    def _start_from(self, site: Site, database: Database) -> None:
        self._store = store = Store(database, site.name)
        self._site = site = build_effective_site(site, database)
        store.archive.set_loads(site.load_inputs)
        store.checkpoints.discard_earlier_history()
        self._engine = AlertEngine(site, store, self._clock, self._notifier, brokers=[])
        self._copied_revisions = {
            alert.id: alert.revision for alert in self._engine.active_alerts.open.values()
        }
        self._run_with_model_fallback(self._start_scoring)
        self._ingestion = Ingestion(
            site, store, self._clock, self._engine, Derivation(site, store), self, lambda: None
        )

    def _start_scoring(self) -> None:
        self._engine.set_model(self._model)
        self._scorer = Scorer(
            self._site, self._model, self._store, self._store_scores, self._clock.get_monotonic_seconds()
        )
        self._engine.set_monitor(self._scorer.monitor)

    def _store_scores(self, scores: list[Score], model: Model | None) -> None:
        self._engine.process_scores(scores)
        self._store.put_scores(scores, None, [], self._clock.now())

    def _run_with_model_fallback(self, operation: Callable[[], None]) -> None:
        try:
            operation()
        except ModelError as error:
            log.error("the model failed, so only acceleration and limits are checked: %s", error)
            self._model = None
            self._start_scoring()


class FallbackSession:
    """Feeds a `MemoryGateway` from the broker. Create it when storing fails, and close it when storing works again."""

    def __init__(
        self, site: Site, endpoint: Endpoint, clock: Clock, notifier: Notifier, state_directory: Path
    ) -> None:
        self._clock, self._decoder = clock, Decoder(site)
        self._link = Link(
            endpoint, f"damsight-{secrets.token_hex(7)}", self._decoder.topics, persistent_session=False
        )
        self._gateway = MemoryGateway(site, state_directory, clock, notifier)
        self._buffered_count = 0

    def check_readings(self, buffered_readings: Sequence[Reading], has_worker: bool) -> None:
        """Receive new readings and pass them to the in-memory gateway.

        `buffered_readings` is everything that the persistent session has delivered so far, including readings from
        before this session began. `has_worker` is passed to `MemoryGateway.check_readings`.
        """
        readings = list(buffered_readings[self._buffered_count :])
        self._buffered_count = len(buffered_readings)
        for _ in range(_MAX_READS_PER_CHECK):
            poll_links([self._link], 0)
            if not (messages := self._link.pop_messages()):
                break
            self._link.acknowledge_messages(messages)
            for message in messages:
                decoded = self._decoder.decode(
                    message.topic, message.payload, self._clock.now(), message.retained
                )
                readings += decoded.readings
                for reply in decoded.replies:
                    self._link.publish_best_effort(*reply)
        self._gateway.check_readings(readings, has_worker)

    def close(self) -> None:
        """Close the broker connection and the in-memory gateway."""
        self._link.close()
        self._gateway.close()
