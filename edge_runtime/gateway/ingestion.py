"""A gateway's ingestion: validates and stores readings, amendments and remarks, and passes them on to the derived
channels, the alerts and the scoring.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from edge_runtime.actions.reevaluation import (
    list_affected_channels,
    schedule_reevaluation,
)
from edge_runtime.alerts.engine import AlertEngine
from edge_runtime.clock import Clock, is_unset
from edge_runtime.gateway.derivation import Derivation, DerivedChanges
from edge_runtime.gateway.remarks import validate_remarks
from edge_runtime.gateway.scan_buffer import SCAN_TIMEOUT_SECONDS
from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.site.file import Site
from edge_runtime.store.archive import DERIVED
from edge_runtime.store.quarantine import Refusal
from edge_runtime.store.store import Store, build_refusal

SENSOR_ORIGIN = "mqtt"  # the origin of readings that were not entered manually
_RELEASE_BATCH_SIZE = 1000  # readings released from the quarantine per step
_FUTURE_WARNING_SECONDS = 3600  # how long a reading stamped in the future counts as a clock problem

log = logging.getLogger(__name__)


class ScoringQueue(Protocol):
    """The scoring that receives what `Ingestion` has stored."""

    def enqueue_readings(self, new_readings: list[Reading]) -> None:
        """Queue `new_readings` for scoring."""

    def apply_amendments(self, amendments: Sequence[Amendment]) -> None:
        """Schedule rescoring for `amendments`."""


class Ingestion:
    """Stores one site's input. Call it inside transactions. `on_arrival` is called for each batch of new readings."""

    def __init__(
        self,
        site: Site,
        store: Store,
        clock: Clock,
        alert_engine: AlertEngine,
        derivation: Derivation,
        scoring: ScoringQueue,
        on_arrival: Callable[[], None],
    ) -> None:
        self._site, self._store, self._clock, self._alert_engine = site, store, clock, alert_engine
        self._derivation, self._scoring, self._on_arrival = derivation, scoring, on_arrival
        self._next_warning_time = self._future_warning_until = 0.0

    def ingest_readings(
        self, readings: Sequence[Reading], origin: str = SENSOR_ORIGIN
    ) -> tuple[list[Reading], list[Refusal]]:
        """Store `readings` and queue them for scoring.

        Return the new readings and the refusals; duplicates are in neither list.
        """
        now, horizon = self._clock.now(), self._clock.get_horizon()
        plausible, future_readings, misdated = [], [], []
        for reading in readings:
            if is_unset(reading.time):
                misdated.append((reading, "the sender's clock is not set"))
            elif reading.time > horizon:
                misdated.append((reading, "stamped in the future, by this gateway's clock"))
                future_readings.append(reading)
            else:
                plausible.append(reading)
        if self._site.derived:
            plausible = self._refuse_derived_readings(plausible, now)
        if future_readings:
            self._store.quarantine.add_early_readings(future_readings)
            self._future_warning_until = self._clock.get_monotonic_seconds() + _FUTURE_WARNING_SECONDS
        refusals = [build_refusal(reading, now, reason) for reading, reason in misdated]
        self.record_refusals(refusals)
        new_readings, conflicts = self._store.add_readings(plausible, origin, now)
        if new_readings:
            self._clock.observe_timestamp(max(reading.time for reading in new_readings), now)
            self._dispatch_readings(new_readings)
            self._store_derived(self._derivation.derive_from_changes(new_readings, now))
        if (misdated or conflicts) and origin == SENSOR_ORIGIN:  # manual entry reports errors directly
            self._alert_engine.process_quarantined_readings(
                misdated + self._find_conflicting_readings(plausible, conflicts)
            )
        return new_readings, refusals + conflicts

    def amend_readings(self, amendments: Sequence[Amendment], are_restored: bool = False) -> None:
        """Store operators' changes to readings. The alerts are re-evaluated after rescoring.

        Changes that `are_restored` were made before, and keep their `at`.
        """
        if not (amended := self._apply_amendments(amendments, are_restored)):
            return
        self._store_derived(self._derivation.derive_from_changes(amended, self._clock.now()))
        schedule_reevaluation(self._store.database, list_affected_channels(self._site, amended))
        self._alert_engine.process_amendments(amended)

    def store_remarks(self, remarks: Sequence[Remark]) -> None:
        """Store validated `remarks`, and update the alerts for their instrument states."""
        _, new_remarks = self._store.add_amendments_and_remarks(remarks=remarks)
        self._alert_engine.process_remarks(new_remarks)

    def ingest_remarks(self, remarks: Sequence[tuple[Remark, float]]) -> None:
        """Validate and store remarks received over MQTT, each paired with its reading's value or NaN. Call it after
        `ingest_readings`.
        """
        valid_remarks, refusals = validate_remarks(remarks, self._site, self._store, self._clock)
        self.record_refusals(refusals)
        self.store_remarks(valid_remarks)

    def record_refusals(self, refusals: Sequence[Refusal]) -> None:
        """Store `refusals` in the quarantine, and log a warning at most once a minute."""
        self._store.quarantine.add_refusals(refusals)
        if refusals and (now := self._clock.get_monotonic_seconds()) >= self._next_warning_time:
            self._next_warning_time = now + 60
            log.warning(
                "set aside %r: %s (see `damsight-edge refused`)", refusals[0].source[:200], refusals[0].reason
            )

    def release_quarantined_batch(self) -> bool:
        """Ingest one batch of the quarantined readings that the clock has reached. Return whether there were any."""
        released = self._store.quarantine.pop_early_readings(self._clock.get_horizon(), _RELEASE_BATCH_SIZE)
        if released:
            self._future_warning_until = 0
            self._alert_engine.mark_released_readings(released)
            self.ingest_readings(released)
        return bool(released)

    def derive_pending_batch(self) -> None:
        """Recompute and store one batch of the derived readings that are out of date."""
        self._store_derived(self._derivation.derive_pending_batch(self._clock.now()))

    @property
    def clock_problem(self) -> str | None:
        """A description of the current clock problem, or None."""
        if self._clock.is_behind:
            return "this computer's clock is behind: set it"
        if self._clock.get_monotonic_seconds() < self._future_warning_until:
            return "readings are stamped in the future: either this computer's clock or a logger's is wrong"
        return None

    def _refuse_derived_readings(self, readings: list[Reading], now: int) -> list[Reading]:
        channels = self._site.channels
        derived = {r.channel for r in readings if r.channel in channels and channels[r.channel].formula}
        self.record_refusals(
            [
                build_refusal(r, now, "its channel is derived by a formula")
                for r in readings
                if r.channel in derived
            ]
        )
        return [reading for reading in readings if reading.channel not in derived]

    def _dispatch_readings(self, new_readings: list[Reading]) -> None:
        self._on_arrival()
        self._alert_engine.process_readings(new_readings)
        self._scoring.enqueue_readings(new_readings)

    def _store_derived(self, differences: DerivedChanges) -> None:
        if differences.readings and (
            new_readings := self._store.add_readings(differences.readings, DERIVED, self._clock.now())[0]
        ):
            self._dispatch_readings(new_readings)
        self._apply_amendments(differences.amendments)
        if differences.estimates:
            self._alert_engine.process_estimated_readings(differences.estimates, SCAN_TIMEOUT_SECONDS)

    def _apply_amendments(
        self, amendments: Sequence[Amendment], are_restored: bool = False
    ) -> list[Amendment]:
        if not amendments:
            return []
        amended, _ = self._store.add_amendments_and_remarks(amendments, are_restored=are_restored)
        self._scoring.apply_amendments(amended)
        return amended

    def _find_conflicting_readings(
        self, readings: Sequence[Reading], conflicts: Sequence[Refusal]
    ) -> list[tuple[Reading, str]]:
        reasons, archive = {conflict.source: conflict.reason for conflict in conflicts}, self._store.archive
        candidates = (reading for reading in readings if reading.channel in reasons)
        return [
            (r, reasons[r.channel]) for r in candidates if archive.get_latest_reading(r.channel, r.time) != r
        ]
