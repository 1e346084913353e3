"""The gateway's work within a commit: store readings, score them, raise alerts, and queue outgoing messages.

It does no network I/O. All in-memory state can be rebuilt from the database: after a failed commit, a reload or a
restart, the service creates a new Gateway.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from edge_runtime.alerts.engine import AlertEngine
from edge_runtime.alerts.notifier import Notifier
from edge_runtime.clock import Clock
from edge_runtime.gateway import edits
from edge_runtime.gateway.derivation import Derivation
from edge_runtime.gateway.ingestion import SENSOR_ORIGIN, Ingestion
from edge_runtime.gateway.maintenance import ConditionalTask, MaintenanceScheduler, ScheduledTask
from edge_runtime.gateway.photos import enqueue_next_photo
from edge_runtime.gateway.retention import enforce_retention
from edge_runtime.gateway.scoring import GatewayScoring, UpdateTask
from edge_runtime.model.file import Model
from edge_runtime.protocol import topics
from edge_runtime.protocol.description import SITE, encode_site
from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.site.file import Site
from edge_runtime.store import downsampling, stored_values
from edge_runtime.store.database import Database
from edge_runtime.store.effective_site import build_effective_site
from edge_runtime.store.outbox import UPLINK, Priority
from edge_runtime.store.quarantine import Refusal
from edge_runtime.store.store import Store
from edge_runtime.updates.updater import Updater


class Gateway:
    """Connects one site's `ingestion`, `scoring`, `alert_engine` and maintenance tasks.

    Create it inside a database transaction, and call its methods inside `transaction`. `destinations` are the
    outbox destinations for scores and alerts. `keys` may sign releases.
    """

    is_running = True

    def __init__(
        self,
        site: Site,
        state_directory: Path,
        database: Database,
        clock: Clock,
        destinations: list[str],
        notifier: Notifier,
        keys: Collection[str] = (),
    ) -> None:
        self._site_file, self.clock, self.destinations = site, clock, destinations
        self.store = Store(database, site.name)
        for statistics in self.store.archive.channels.values():
            clock.observe_timestamp(statistics.newest, statistics.received_at)
        self.store.archive.set_loads(site.load_inputs)
        stored_values.TIMEZONE.write_value(database, site.timezone.key)
        edits.apply_site_file(site, self.store, clock.now())
        self.site = self._publish_effective_site()
        self.alert_engine = AlertEngine(self.site, self.store, clock, notifier, destinations)
        self.annunciator = self.alert_engine.annunciator
        derivation = Derivation(site, self.store)
        self.scoring = scoring = GatewayScoring(
            self.site, self.store, clock, self.alert_engine, derivation, destinations, state_directory, keys
        )
        self.ingestion = Ingestion(
            site,
            self.store,
            clock,
            self.alert_engine,
            derivation,
            scoring,
            lambda: self._maintenance.record_arrival(),
        )
        self._quarantine_release = ScheduledTask(self.ingestion.release_quarantined_batch, next_due_time=0)
        self._retention = ScheduledTask(
            lambda: enforce_retention(self.store, self.alert_engine, site.gateway.max_megabytes, clock.now())
        )
        self._downsampling = ScheduledTask(self._downsample_batch)
        self._maintenance: MaintenanceScheduler = MaintenanceScheduler(
            [
                self._quarantine_release,
                self._retention,
                ConditionalTask(lambda: derivation.is_behind, self.ingestion.derive_pending_batch),
                ConditionalTask(
                    lambda: scoring.scorer.is_behind and not derivation.is_behind, scoring.rescore_batch
                ),
                self._downsampling,
                ConditionalTask(
                    lambda: not scoring.is_rescoring and self.alert_engine.needs_reconciliation,
                    self.alert_engine.reconcile_alerts,
                ),
                UpdateTask(scoring),
            ],
            clock,
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a transaction that flushes the alerts before it commits, so that an alert is committed with the
        reading that raised it.
        """
        with self.store.database.transaction():
            yield
            self.alert_engine.flush_alerts()

    @property
    def model(self) -> Model | None:
        """The running model, or None."""
        return self.scoring.model

    @property
    def updater(self) -> Updater:
        """The updater that takes releases."""
        return self.scoring.updater

    def ingest_readings(
        self, readings: Sequence[Reading], origin: str = SENSOR_ORIGIN
    ) -> tuple[list[Reading], list[Refusal]]:
        """Store `readings` and queue them for scoring. Return the new readings and the refusals."""
        return self.ingestion.ingest_readings(readings, origin)

    def amend_readings(self, amendments: Sequence[Amendment]) -> None:
        """Store operators' changes to readings. The alerts are re-evaluated after rescoring."""
        self.ingestion.amend_readings(amendments)

    def store_remarks(self, remarks: Sequence[Remark]) -> None:
        """Store validated `remarks`, and update the alerts for their instrument states."""
        self.ingestion.store_remarks(remarks)

    def refresh_site(self) -> None:
        """Reload the effective site and restart scoring, after a re-baseline was made or undone."""
        self.site = self._publish_effective_site()
        self.alert_engine.set_site(self.site)
        self.scoring.set_site(self.site)

    def flush_scoring(self) -> None:
        """Write a checkpoint before a stop, so that scored readings are not scored again."""
        self.scoring.flush_scoring()

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which `run_due_work` next has work."""
        return min(
            self.scoring.next_due_time, self._maintenance.next_due_time, self.alert_engine.next_due_time
        )

    def run_due_work(self) -> None:
        """Score one batch and run one step of each maintenance task, if they are due."""
        self.scoring.score_due_readings()
        self._maintenance.run_due_tasks()

    def run_periodic_checks(self, problems: Mapping[str, str], has_backlog: bool = False) -> None:
        """Run the periodic alert checks and schedule maintenance.

        Call it about once a second; it writes only if something has changed.

        `problems` maps component to description. Downsampling is suspended while `has_backlog`.
        """
        if self.clock.has_horizon_jumped():
            self._quarantine_release.schedule()
        self._retention.schedule()
        self.updater.save_refusal()
        if not has_backlog:
            self._downsampling.schedule()
        enqueue_next_photo(self.store, self.site.gateway.photo_megabytes_per_day, self.clock.now())
        self.alert_engine.update_problem_alerts(problems)
        self.alert_engine.run_periodic_checks(self.scoring.is_rescoring)

    def get_problems(self) -> dict[str, str]:
        """Return the current problems of the model, updates and clock, by component."""
        repository = self.updater.repository
        problems = {
            "model": self.scoring.model_error,
            "updates": repository.record_error or repository.record.failure,
            "clock": self.ingestion.clock_problem,
        }
        return {component: text for component, text in problems.items() if text}

    def _downsample_batch(self) -> bool:
        """Extend the outline by one batch. While readings arrive or are rescored, the next waits for a tick."""
        return (
            not self.scoring.is_rescoring
            and downsampling.extend_outline(self.store.archive)
            and not self._maintenance.is_throttled
        )

    def _publish_effective_site(self) -> Site:
        """Queue the description of the effective site for the centre, and return that site."""
        site = build_effective_site(self._site_file, self.store.database)
        self.store.outbox.replace_retained_message(
            [UPLINK], Priority.HEARTBEAT, topics.build_topic(site.name, SITE), encode_site(site)
        )
        return site
