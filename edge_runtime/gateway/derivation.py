"""Keeps the stored readings of derived channels consistent with their formulas and stored inputs."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from edge_runtime.readings import Amendment, Reading, Series
from edge_runtime.scoring.derived import derive_readings, get_lookback, get_source_channels
from edge_runtime.site.channels import Limits
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.archive import DERIVED, FOREVER
from edge_runtime.store.database import Database
from edge_runtime.store.store import Store

BATCH_SIZE = 5000  # stored readings per catch-up step


class DerivedChanges(NamedTuple):
    """The new readings and amendments of derived channels that must be stored.

    `estimates` are not stored, since an input lacks its temperature, but their limits must be checked.
    """

    readings: list[Reading]
    amendments: list[Amendment]
    estimates: list[Reading]


def schedule_derivation(site: Site, database: Database, change_times: Mapping[str, int]) -> None:
    """Schedule recomputation of the derived channels that depend on `change_times`, which maps channel to earliest
    changed time.
    """
    pending = {
        name: since
        for name, since in stored_values.PENDING_DERIVATIONS.read_value(database).items()
        if name in site.derived
    }
    for name in site.derived:
        if start_times := [
            change_times[source] for source in {name, *get_source_channels(site, name)} & change_times.keys()
        ]:
            pending[name] = min(pending.get(name, FOREVER), *start_times)
    stored_values.PENDING_DERIVATIONS.write_value(database, pending)


class Derivation:
    """Computes the changes that bring the stored derived channels up to date. The caller stores them."""

    def __init__(self, site: Site, store: Store) -> None:
        self._site, self._store = site, store
        self._sources = {name: get_source_channels(site, name) for name in site.derived}
        self._pending = stored_values.PENDING_DERIVATIONS.read_value(store.database)

    @property
    def is_behind(self) -> bool:
        """Whether `derive_pending_batch` has work."""
        return bool(self._pending)

    def derive_from_changes(self, changes: Iterable[Reading | Amendment], now: int) -> DerivedChanges:
        """Return the derived changes caused by `changes`, which have just been stored or amended."""
        differences, changes = DerivedChanges([], [], []), list(changes) if self._sources else []
        for name, source_names in self._sources.items():
            if times := [change.time for change in changes if change.channel in source_names]:
                self._collect_differences(
                    name, min(times), max(times) + get_lookback(self._site, name), now, differences
                )
        if differences.estimates:  # later ones were checked when they arrived
            last_time = max(change.time for change in changes)
            differences.estimates[:] = [r for r in differences.estimates if r.time <= last_time]
        return differences

    def derive_pending_batch(self, now: int) -> DerivedChanges:
        """Return the derived changes for one batch of the scheduled recomputation. Call it only if `is_behind`."""
        differences, archive, (name, first) = (
            DerivedChanges([], [], []),
            self._store.archive,
            self._pending.popitem(),
        )
        last = min(
            archive.find_nth_time_from(first, BATCH_SIZE),
            archive.find_nth_time_from(first, BATCH_SIZE, loads=True),
        )
        self._collect_differences(name, first, last, now, differences)
        if last < FOREVER:
            self._pending[name] = last + 1
        del differences.estimates[: None if last < FOREVER else -1]  # the limits start at the latest reading
        stored_values.PENDING_DERIVATIONS.write_value(self._store.database, self._pending)
        return differences

    def _collect_differences(
        self, name: str, first: int, last: int, now: int, differences: DerivedChanges
    ) -> None:
        archive, lookback = self._store.archive, get_lookback(self._site, name)
        first = max(first, self._store.checkpoints.dropped_until + lookback)  # earlier inputs were dropped
        inputs = self._site.get_inputs(name)
        thermometers = {t for source in inputs for t in self._site.channels[source].thermometers}
        raw = {source: archive.get_series(source, first - lookback, last) for source in thermometers}
        for source in inputs - thermometers:
            # The latest preceding reading is an input, and the one before gives the spacing.
            preceding = archive.get_last_readings(source, first - 1, 2, first - lookback)
            raw[source] = preceding.merge_series(archive.get_series(source, first, last))
        expected_values = _index_by_time(derive_readings(self._site, name, raw).slice_period(first))
        if thermometers and self._site.channels[name].limits != Limits():
            for source in thermometers:
                if not len(raw[source]) and (reading := archive.get_latest_reading(source, first)):
                    raw[source] = Series.from_arrays([reading.time], [reading.value])
            estimates = derive_readings(self._site, name, raw, accepts_estimates=True).slice_period(first)
            differences.estimates.extend(
                Reading(name, time, value)
                for time, value in _index_by_time(estimates).items()
                if time not in expected_values
            )
        stored_values = _index_by_time(archive.get_series(name, first, last))
        amended_times = {change.time for change in archive.get_amendments(first, last, name)}
        for time in sorted(expected_values.keys() | stored_values.keys()):
            old, new = stored_values.get(time), expected_values.get(time)
            if old is None and new is not None and time not in amended_times:
                differences.readings.append(Reading(name, time, new))
            elif old != new:
                differences.amendments.append(Amendment(name, time, now, old, new, DERIVED))


def _index_by_time(series: Series) -> dict[int, float]:
    return dict(zip(series.times.tolist(), series.values.tolist(), strict=True))
