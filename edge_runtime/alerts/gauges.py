"""The source of instrument alerts for a load's gauge, while the model rejects its readings as implausible."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Alert, Condition
from edge_runtime.alerts.conditions import STREAK_LENGTH
from edge_runtime.alerts.justification import Justification, ValidReading
from edge_runtime.alerts.source import AlertSource, Instant, OperatorChange
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Finding
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive

GAUGE_CHECK = "gauge"
_SCORING_DELAY_MS = 200  # by then the monitor has received a load's reading


class LoadSource(AlertSource):
    """Queues the readings of `loads` until the monitor has screened them, then passes them to `_check_readings`.

    `get_findings(name, since)` returns the live monitor's findings on a load by reading time.
    """

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive, loads: Iterable[str]) -> None:
        super().__init__(alerts)
        self._site, self._archive, self._loads = site, archive, frozenset(loads)
        self.get_findings: Callable[[str, int], dict[int, Finding]] = lambda name, since: {}
        self._pending: list[tuple[int, str, int]] = []  # (monotonic ms, channel, reading time)

    def is_monitored(self, alert: Alert) -> bool:
        """Return whether the alert's channel is still a load."""
        return alert.condition.channel in self._loads

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Queue the loads among `new_readings`, which the monitor has not processed yet."""
        self._pending += [
            (instant.monotonic_ms, name, time) for name, time, _ in new_readings if name in self._loads
        ]

    def run_checks(self, instant: Instant) -> None:
        """Update the alerts from the readings queued at least `_SCORING_DELAY_MS` ago."""
        cutoff = instant.monotonic_ms - _SCORING_DELAY_MS
        times_by_channel: dict[str, list[int]] = {}
        for enqueued_at, name, time in self._pending:
            if enqueued_at <= cutoff:
                times_by_channel.setdefault(name, []).append(time)
        self._pending = [entry for entry in self._pending if entry[0] > cutoff]
        for name, times in times_by_channel.items():
            self._check_readings(name, times, instant)

    def _check_readings(self, name: str, times: list[int], instant: Instant) -> None:
        raise NotImplementedError


class GaugeSource(LoadSource):
    """Converts the monitor's findings on each load's readings to alerts."""

    checks = (GAUGE_CHECK,)

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive) -> None:
        super().__init__(alerts, site, archive, site.loads)

    def _check_readings(self, name: str, times: list[int], instant: Instant) -> None:
        findings = self.get_findings(name, min(times))
        for time in sorted(times) if findings or (GAUGE_CHECK, name) in self.alerts.open else ():
            self._update_alert(name, time, findings.get(time), ValidReading(time), instant.now)

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """Raise or end the alert of each changed load, by the finding on its latest reading."""
        for name in self._loads & changes.keys():
            reading, alert = self._archive.get_latest_reading(name), self.alerts.open.get((GAUGE_CHECK, name))
            time = reading.time if reading else instant.now
            finding = self.get_findings(name, time).get(time)
            if not (finding and alert and alert.active and alert.condition.reason == finding.reason):
                self._update_alert(name, time, finding, changes[name].person, instant.now)

    def _update_alert(
        self, name: str, time: int, finding: Finding | None, justification: Justification, now: int
    ) -> None:
        if not finding:
            self.alerts.clear_condition(GAUGE_CHECK, name, justification, now)
            return
        alert = self.alerts.open.get((GAUGE_CHECK, name))
        streak = 1 + (alert.streak if alert and alert.active else 0)
        condition = Condition(
            check=GAUGE_CHECK,
            channel=name,
            kind="instrument",
            level="alarm" if streak >= STREAK_LENGTH and finding.status == "fault" else "watch",
            time=time,
            cause=finding.cause,
            reason=finding.reason,
            action=self._site.channels[name].action,
        )
        self.alerts.update_alert(
            replace(self.alerts.observe_condition(condition, now, justification), streak=streak)
        )
