"""The source of behaviour alerts for a level beyond the model's trained range, or the highest on record."""

import math
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import LEVEL_RANGE_CAUSE, Condition
from edge_runtime.alerts.archive_calibration import calibrate_from_archive
from edge_runtime.alerts.gauges import LoadSource
from edge_runtime.alerts.justification import Justification, ValidReading
from edge_runtime.alerts.source import Instant, OperatorChange
from edge_runtime.model.lags import Load
from edge_runtime.readings import Series
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.archive import Archive
from edge_runtime.times import DAY, NEVER

HIGH_WATER_CHECK = "high_water"
MIN_RECORD_DURATION = 30 * DAY  # in a shorter record, nearly any rise is the highest
# The share of the range: the level must pass its limit by this much, so that waves raise nothing.
HYSTERESIS_SHARE = 0.01
GROWTH_MARGIN_SHARE = 0.05  # of the range: a smaller further rise is not announced


class LevelRecord(Struct):
    """The extremes of the levels read from `first` to `last`, without those of an open alert."""

    first: int = NEVER
    last: int = NEVER
    latest: float = math.nan  # the level at `last`
    lowest: float = math.inf
    highest: float = -math.inf
    peak: float = -math.inf  # becomes `highest` when the open alert ends

    def add_level(self, time: int, level: float) -> None:
        """Append a reading. An extreme needs two readings in a row, so that one wrong value sets no record."""
        if self.first == NEVER:
            self.first = time
        else:
            self.lowest = min(self.lowest, max(level, self.latest))
            self.peak = max(self.peak, min(level, self.latest))
        self.last, self.latest = time, level


class HighWaterSource(LoadSource):
    """Raises a behaviour watch while an accepted level is beyond the trained range, or above the record.

    `trained_level` is the running model's level, or None. A declared first filling raises nothing.
    """

    checks = (HIGH_WATER_CHECK,)

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive) -> None:
        levels = [name for name, channel in site.channels.items() if channel.role == "level"][:1]
        super().__init__(alerts, site, archive, levels)
        self.trained_level: Load | None = None
        self._record = stored_values.LEVEL_RECORD.read_struct(archive.database, LevelRecord)

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """Derive the record again if operators changed the level's readings, and check its latest reading."""
        for name in self._loads & changes.keys():
            self._record = None
            if reading := self._archive.get_latest_reading(name, instant.max_plausible_time):
                self._check_readings(name, [reading.time], instant, changes[name].person)

    def _check_readings(
        self, name: str, times: list[int], instant: Instant, person: Justification | None = None
    ) -> None:
        record = self._record = self._record or self._derive_record(name, min(times) - 1)
        levels = self._load_levels(
            name, max(min(times), record.last + 1), min(max(times), instant.max_plausible_time)
        )
        rows = zip(
            levels.times.tolist(), levels.values.tolist(), self._site.is_filling(levels.times), strict=True
        )
        for time, level, is_filling in rows:
            condition = None if is_filling else self._build_condition(name, time, level, record)
            record.add_level(time, level)
            if condition:
                self.alerts.observe_condition(condition, instant.now)
                continue
            record.highest = record.peak
            self.alerts.clear_condition(
                HIGH_WATER_CHECK, name, person or ValidReading(time, level), instant.now
            )
        stored_values.LEVEL_RECORD.write_struct(self._archive.database, record)

    def _load_levels(self, name: str, first: int, last: int) -> Series:
        """Return the calibrated levels from `first` to `last`, without the invalid and the rejected ones."""
        raw = self._archive.get_series(name, first, last)
        values, faults = calibrate_from_archive(self._site, self._archive, name, raw)
        is_valid = ~np.isin(raw.times, list(self.get_findings(name, first)))
        is_valid[list(faults)] = False
        return Series(raw.times, values)[is_valid]

    def _derive_record(self, name: str, last: int) -> LevelRecord:
        """Return the record of the stored levels up to `last`, or up to the start of the open alert."""
        if (alert := self.alerts.open.get((HIGH_WATER_CHECK, name))) and alert.active:
            last = min(last, alert.since - 1)
        record, levels = LevelRecord(), self._load_levels(name, NEVER, last)
        for time, level in zip(levels.times.tolist(), levels.values.tolist(), strict=True):
            record.add_level(time, level)
        record.highest = record.peak
        return record

    def _build_condition(self, name: str, time: int, level: float, record: LevelRecord) -> Condition | None:
        """Return the condition for `level`, or None if it is within the trained range and the record."""
        channel, trained = self._site.channels[name], self.trained_level
        if trained:
            low, high = (
                -math.inf if channel.toe is not None and trained.low <= channel.toe else trained.low,
                trained.high,
            )
            span = trained.high - trained.low
        elif record.highest > -math.inf and record.last - record.first >= MIN_RECORD_DURATION:
            low, high, span = -math.inf, record.highest, max(record.highest - record.lowest, 0)
        else:
            return None
        alert, excess = self.alerts.open.get((HIGH_WATER_CHECK, name)), max(level - high, low - level)
        if excess <= (0 if alert and alert.active else HYSTERESIS_SHARE * span):
            return None
        reason = f"{level:.6g}{channel.suffix} is {excess:.3g}{channel.suffix} {'above' if level > high else 'below'} "
        if trained:
            reason += f"the range that the model was trained on, by {excess / span:.0%} of that range"
        else:
            reason += "the highest level on this gateway's record that lasted two readings"
        return Condition(
            check=HIGH_WATER_CHECK,
            channel=name,
            kind="behaviour",
            level="watch",
            time=time,
            cause=LEVEL_RANGE_CAUSE,
            reason=reason,
            measured=level,
            excess=excess,
            margin=GROWTH_MARGIN_SHARE * span,
            unit=channel.unit,
            action=channel.action,
        )
