"""A gateway's alerting: passes its readings, scores and problems to the alert sources. Call it inside transactions."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.alerts.annunciator import Annunciator, get_monotonic_ms
from edge_runtime.alerts.broker_session import BrokerSessionSource
from edge_runtime.alerts.edits import ModelCoverageSource, update_orphaned_alerts
from edge_runtime.alerts.event_source import FloodLevelSource, pop_event_notification
from edge_runtime.alerts.failure_modes import FailureModeSource
from edge_runtime.alerts.gauges import GaugeSource
from edge_runtime.alerts.health import ClockSource, HealthSource
from edge_runtime.alerts.high_water import HighWaterSource
from edge_runtime.alerts.inspections import FindingSource, TurbiditySource
from edge_runtime.alerts.justification import Person
from edge_runtime.alerts.notification import Notification
from edge_runtime.alerts.notifier import Notifier
from edge_runtime.alerts.overdue import OverdueSource
from edge_runtime.alerts.reading_source import ReadingSource
from edge_runtime.alerts.record import VerdictRecord
from edge_runtime.alerts.seeding import Seeding, SeedingDetector
from edge_runtime.alerts.silence import SilenceSource
from edge_runtime.alerts.source import AlertSource, Instant, OperatorChange
from edge_runtime.alerts.states import ExclusionSource, InstrumentStateSource
from edge_runtime.clock import Clock
from edge_runtime.model.file import Model
from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.store import Store
from edge_runtime.times import MINUTE, NEVER, SECOND

BACK_FILL_DELAY = 10 * MINUTE  # a reading delayed by more is probably part of a back-fill


class AlertEngine:
    """Runs a gateway's alert `sources`. `brokers` are the outbox destinations for MQTT."""

    def __init__(
        self, site: Site, store: Store, clock: Clock, notifier: Notifier, brokers: list[str]
    ) -> None:
        self._site, self._store, self._clock, self._notifier = site, store, clock, notifier
        self.annunciator = Annunciator(store.archive, store.outbox, site.timezone, brokers)
        self.active_alerts = alerts = self.annunciator.active_alerts
        self.next_due_time = 0.0  # monotonic time at which `flush_alerts` next has work
        database, archive, instant = store.database, store.archive, self.get_instant()
        stored_values.BROKERS.write_value(database, brokers)
        record = VerdictRecord(site, archive)
        self._readings = ReadingSource(alerts, record)
        self._silence = SilenceSource(alerts, site, archive, instant)
        self._gauges = GaugeSource(alerts, site, archive)
        self._high_water = HighWaterSource(alerts, site, archive)
        self._states = InstrumentStateSource(alerts, site, archive)
        self._turbidity = TurbiditySource(alerts, site, archive)
        self.failure_modes = FailureModeSource(alerts, site)
        self._coverage = ModelCoverageSource(alerts)
        self.health = HealthSource(alerts)
        self.broker_session = BrokerSessionSource(alerts, database, archive, site.timezone)
        arrival_times = (c.received_at for c in archive.channels.values() if c.received_at != NEVER)
        first_start_time = stored_values.FIRST_START_TIME.read_value(database) or min(
            [instant.now, *arrival_times]
        )
        stored_values.FIRST_START_TIME.write_value(database, first_start_time)
        self.sources: list[AlertSource] = [
            self._silence,
            ClockSource(alerts, archive, record.monitored_channels),
            self._readings,
            self._gauges,
            self._high_water,
            FloodLevelSource(alerts, site, archive),
            self._states,
            ExclusionSource(alerts, site),
            self._coverage,
            self.health,
            self.broker_session,
            FindingSource(alerts, site, archive),
            self._turbidity,
            OverdueSource(alerts, site, archive, first_start_time, instant.now),
            self.failure_modes,
        ]
        seeding = stored_values.SEEDING.read_struct(database, Seeding)
        self._seeding = SeedingDetector(first_start_time, seeding, instant.monotonic_ms)
        self._update_history_cutoff(instant.now)
        self.annunciator.purge_removed_recipients(notifier, instant.now)
        for source in self.sources:
            update_orphaned_alerts(source, instant.now)
        self.request_reconciliation()

    def get_instant(self) -> Instant:
        """Return the present clock readings, for a call to a source."""
        return Instant(self._clock.now(), get_monotonic_ms(), self._clock.get_max_trusted_timestamp())

    def set_model(self, model: Model | None) -> None:
        """Switch to `model`, and raise an alarm for each point that it no longer covers."""
        episodes, database = self._readings.episodes, self._store.database
        episodes.model, episodes.retraining_due = (model.version, model.due) if model else ("", None)
        previously_modelled = set(stored_values.MODELLED_POINTS.read_value(database))
        previously_scored = {name for name, c in self._store.archive.channels.items() if c.scored != NEVER}
        self._coverage.check_coverage(
            self._site, model, previously_modelled, previously_scored, self._clock.now()
        )
        modelled = previously_modelled.union(model.columns if model else ())
        stored_values.MODELLED_POINTS.write_value(database, sorted(modelled))

    def set_monitor(self, monitor: Monitor) -> None:
        """Adopt the zones and reading intervals of the live `monitor`, and use it for the gauge checks."""
        zones = {point: monitor.get_zone(point) for point in self._site.points}
        zone_sizes = Counter(zones.values())
        zones = {point: zone if zone_sizes[zone] > 1 else "" for point, zone in zones.items()}
        stored_values.ZONES.write_value(self._store.database, zones)  # for the page
        self._readings.episodes.zones = zones
        self._silence.spacings = {name: monitor.get_spacing(name) for name in self._site.channels}
        self._gauges.get_findings = self._high_water.get_findings = monitor.get_load_findings
        self._high_water.trained_level = monitor.model.header.factors.level if monitor.model else None

    def set_site(self, site: Site) -> None:
        """Switch to `site`, which must have the same channels and limits, as after a re-baseline."""
        self._site = site
        self._readings.set_site(site)
        self.request_reconciliation()

    def process_readings(self, new_readings: Sequence[Reading]) -> None:
        """Pass `new_readings`, which have just been stored and must not be empty, to every source."""
        instant, times = self.get_instant(), [reading.time for reading in new_readings]
        if instant.now - min(times) > BACK_FILL_DELAY:
            self.annunciator.debouncer.extend_debounce(instant.monotonic_ms)
            self._seeding.observe_timestamps(times, instant.now, instant.monotonic_ms)
            self._update_history_cutoff(instant.now)
        for source in self.sources:
            source.observe_readings(new_readings, instant)

    def process_scores(self, scores: Sequence[Score]) -> None:
        """Pass `scores` to every source. Call it before they are stored, so that those they replace can be read."""
        instant = self.get_instant()
        for source in self.sources:
            source.observe_scores(scores, instant)

    def process_amendments(self, amendments: Sequence[Amendment]) -> None:
        """Check the limits of operators' `amendments`, once they are stored and queued for reconciliation."""
        self.request_reconciliation()
        self._readings.observe_amendments(amendments, self.get_instant())

    def process_remarks(self, remarks: Sequence[Remark]) -> None:
        """Process new `remarks`. A state without a value, such as "dry", counts as an arrival."""
        self._states.observe_remarks(remarks)
        self._turbidity.observe_remarks(remarks)
        if placeholders := [
            Reading(remark.channel, remark.time, math.nan) for remark in remarks if remark.state
        ]:
            self._silence.observe_readings(placeholders, self.get_instant())

    def process_quarantined_readings(self, readings: Sequence[tuple[Reading, str]]) -> None:
        """Check the limits of quarantined `readings`, each paired with the reason, and count them as invalid."""
        self._readings.observe_quarantined_readings(readings, self.get_instant())

    def process_estimated_readings(self, readings: Sequence[Reading], delay_seconds: float) -> None:
        """Check the limits of derived `readings` that are not stored, because an input lacks its temperature, unless
        that temperature arrives within `delay_seconds`.
        """
        self._readings.enqueue_estimates(readings, get_monotonic_ms() + int(delay_seconds * SECOND))

    def mark_released_readings(self, readings: Sequence[Reading]) -> None:
        """Mark `readings`, which leave the quarantine, as too old to end an open alert."""
        self._readings.mark_released_readings(readings)

    def restore_alert(self, alarm: Alert) -> None:
        """Reopen a lost behaviour `alarm`. Readings that are restored later, and precede it, do not end it."""
        for source in (source for source in self.sources if alarm.condition.check in source.checks):
            source.alerts.restore_alarm(alarm, self._clock.now())
            update_orphaned_alerts(source, self._clock.now())

    def request_reconciliation(self) -> None:
        """Set `needs_reconciliation`, and leave the endings on channels with a queued change to `reconcile_alerts`."""
        self.needs_reconciliation = True
        queued_changes = stored_values.PENDING_REEVALUATIONS.read_value(self._store.database)
        self._readings.episodes.amended_channels = {name for name, *_ in queued_changes}

    def reconcile_alerts(self) -> None:
        """Have every source derive its conditions from the record again. Call it when no rescoring is pending."""
        self._process_unseen_changes()
        changes: dict[str, OperatorChange] = {}
        for name, reading_time, by, note in stored_values.PENDING_REEVALUATIONS.read_value(
            self._store.database
        ):
            _, times, is_rebaseline = changes.pop(name, (None, frozenset[int](), False))
            times |= set() if reading_time is None else {reading_time}
            changes[name] = OperatorChange(Person(by, note), times, is_rebaseline or reading_time is None)
        stored_values.PENDING_REEVALUATIONS.write_value(self._store.database, [])
        self.needs_reconciliation, instant = False, self.get_instant()
        for source in self.sources:
            source.reconcile_alerts(changes, instant)

    def update_problem_alerts(self, problems: Mapping[str, str]) -> None:
        """Update the alerts on the gateway's own `problems`, which maps component to description."""
        instant = self.get_instant()
        self.health.observe_problems(problems, instant)
        if "disk" in problems:  # arrivals are not stored, so `MemoryGateway` checks for silence instead
            self._silence.postpone_checks(instant)

    def run_periodic_checks(self, is_rescoring: bool) -> None:
        """Run the sources' checks, the alerts' timeouts and the seeding check. Call it about once a second."""
        now, monotonic_ms, _ = instant = self.get_instant()
        for source in self.sources:
            source.run_checks(instant)
        self.active_alerts.apply_timeouts(self._site.alerts, now)
        if notification := pop_event_notification(self._site, self._store.archive):
            self._notify_behaviour_routes(notification, is_urgent=notification.tone == "warning")
        if is_rescoring:
            self._seeding.reset_idle_timeout(monotonic_ms)
        if seeding := self._seeding.pop_finished_seeding(now, monotonic_ms):
            self._report_seeding(seeding, now)

    def flush_alerts(self) -> None:
        """Save the alert changes and queue the due notifications.

        Call it last in each transaction, so that an alert is committed with the scores that raised it.
        """
        now, database, seeding = self._clock.now(), self._store.database, self._seeding.current_seeding
        self.failure_modes.update_alerts(now)
        if entries := self.annunciator.save_changes(now):
            self.save_arrival_statistics()
        if seeding and seeding.is_confirmed:
            for entry in (entry for entry in entries if entry.event == "historical"):
                seeding.count_episode(entry)
            stored_values.SEEDING.write_struct(database, seeding)
        delay_ms = self.annunciator.enqueue_notifications(
            self._notifier, self._site.alerts, self._site.page.url, now
        )
        self.next_due_time = math.inf if delay_ms is None else time.monotonic() + delay_ms / SECOND

    def save_arrival_statistics(self) -> None:
        """Store the silence source's arrival statistics if they have changed."""
        self._silence.save_statistics(self.get_instant())

    def _process_unseen_changes(self) -> None:
        """Pass on the loads that were entered or amended while the gateway was stopped, as if they had just been."""
        changes = stored_values.UNSEEN_CHANGES.read_value(self._store.database)
        stored_values.UNSEEN_CHANGES.write_value(self._store.database, [])
        readings, amendments = [], []
        for name, reading_time, old_value, new_value in changes:
            if old_value is None and new_value is not None:
                readings.append(Reading(name, reading_time, new_value))
            else:
                amendments.append(Amendment(name, reading_time, self._clock.now(), old_value, new_value, ""))
        if readings:
            self.process_readings(readings)
        self._readings.observe_amendments(amendments, self.get_instant())

    def _update_history_cutoff(self, now: int) -> None:
        alerts = self.active_alerts
        previous_cutoff, alerts.history_until = alerts.history_until, self._seeding.get_history_cutoff(now)
        if previous_cutoff == NEVER != alerts.history_until:
            for alert in list(alerts.pending_notifications.values()):
                alerts.archive_if_historical(alert, now)

    def _report_seeding(self, seeding: Seeding, now: int) -> None:
        self._update_history_cutoff(now)
        stored_values.SEEDING.write_struct(self._store.database, None)
        if seeding.alarms or seeding.others:
            summary = seeding.build_summary(self._site.name, self._site.timezone)
            self.annunciator.alert_log.append_entries(
                [LogEntry(now, "history loaded", note=summary.headline)]
            )
            self._notify_behaviour_routes(summary, is_urgent=bool(seeding.alarms))

    def _notify_behaviour_routes(self, notification: Notification, is_urgent: bool) -> None:
        """Queue `notification` for the routes of behaviour watches, and if `is_urgent` for those of alarms too."""
        for name, (route, _) in self._notifier.recipients.items():
            if "behaviour" in route.kinds and (is_urgent or route.level == "watch") and not route.escalation:
                self._notifier.enqueue_message(self._store.outbox, name, notification)
