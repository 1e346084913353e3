"""The `actions.writer.Writer` for a gateway that is not running."""

from collections.abc import Iterable, Sequence

from edge_runtime.actions.reevaluation import list_affected_channels, schedule_reevaluation
from edge_runtime.alerts.annunciator import Annunciator
from edge_runtime.clock import Clock
from edge_runtime.gateway import derivation
from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.store import stored_values
from edge_runtime.store.effective_site import load_effective_site
from edge_runtime.store.quarantine import Refusal
from edge_runtime.store.store import Store


class StoppedGateway:
    """A Writer that only stores. Scoring and notifications follow when the gateway next starts."""

    is_running = False

    def __init__(self, store: Store) -> None:
        self.site, self.store, self.clock = load_effective_site(store), store, Clock()
        brokers = stored_values.BROKERS.read_value(store.database)
        self.annunciator = Annunciator(store.archive, store.outbox, store.zone, brokers)

    def ingest_readings(
        self, readings: Sequence[Reading], origin: str
    ) -> tuple[list[Reading], list[Refusal]]:
        """Store `readings` and schedule their derived channels. Return the new readings and the refusals."""
        new_readings, refusals = self.store.add_readings(readings, origin, self.clock.now())
        self._schedule_derivation(new_readings)
        self._schedule_alerting((name, time, None, value) for name, time, value in new_readings)
        return new_readings, refusals

    def amend_readings(self, amendments: Sequence[Amendment]) -> None:
        """Store `amendments`, and schedule derivation and alert re-evaluation."""
        self.store.add_amendments_and_remarks(amendments)
        self._schedule_derivation(amendments)
        self._schedule_alerting((a.channel, a.time, a.old, a.new) for a in amendments)
        schedule_reevaluation(self.store.database, list_affected_channels(self.site, amendments))

    def store_remarks(self, remarks: Sequence[Remark]) -> None:
        """Store `remarks`."""
        self.store.add_amendments_and_remarks(remarks=remarks)

    def refresh_site(self) -> None:
        """Reload the effective site from the store."""
        self.site = load_effective_site(self.store)

    def _schedule_alerting(self, changes: Iterable[stored_values.ValueChange]) -> None:
        """Queue the `changes` of channels that are not points. Rescoring finds those of points."""
        key, database = stored_values.UNSEEN_CHANGES, self.store.database
        unscored_changes = [change for change in changes if self.site.channels[change[0]].role != "point"]
        key.write_value(database, key.read_value(database) + unscored_changes)

    def _schedule_derivation(self, changes: Sequence[Reading | Amendment]) -> None:
        newest_first = sorted(changes, key=lambda change: -change.time)
        derivation.schedule_derivation(
            self.site, self.store.database, {change.channel: change.time for change in newest_first}
        )
