"""Records inspections in the log, and raises and ends the alerts of their findings.

An inspection is one log entry per item. Its `channel` is the item, or a channel for a finding made at a reading.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import FINDING_CHECK, TURBIDITY_CHECK, Alert, Condition, LogEntry
from edge_runtime.alerts.justification import Person, ValidReading
from edge_runtime.alerts.schedule import INSPECTED
from edge_runtime.alerts.source import AlertSource, Instant, OperatorChange
from edge_runtime.readings import Remark
from edge_runtime.site.file import Site
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.log import LogTable
from edge_runtime.times import HOUR

FINDING_CLOSED = "finding closed"  # the log event of a finding that an engineer ended without an inspection
TURBID_REASON = "the flow is turbid"
MAX_CLOCK_LEAD = HOUR  # an entry stamped further ahead is of unknown age, so it ends nothing
type Outcome = Literal["done", "superseded"]


def read_latest_inspections(archive: Archive, name: str, count: int = 1) -> list[LogEntry]:
    """Return the last `count` inspections and closures that were logged for `name`, newest first."""
    rows = LogTable(archive).list_latest_rows(name, (INSPECTED, FINDING_CLOSED), count)
    return list(map(LogEntry._make, rows))


def is_logged(archive: Archive, entry: LogEntry) -> bool:
    """Return whether the log has `entry` already, entered at any time, as after a form was sent twice."""
    rows = LogTable(archive).list_latest_rows(entry.channel, [entry.event], -1, entry.time)
    return any(row[1:] == entry[1:] for row in rows)


def get_effective_time(entry: LogEntry) -> int:
    """Return the time of the inspection `entry`, which cannot be later than the time at which it was logged."""
    return entry.at if entry.time is None else min(entry.time, entry.at)


def apply_inspection(alerts: ActiveAlerts, site: Site, entry: LogEntry) -> Outcome:
    """Raise, change or end the findings on `entry.channel`.

    A finding always takes effect, however late it arrives. A better result does only if it is not older than the
    finding; otherwise the outcome is "superseded".
    """
    name, now, time = entry.channel, entry.at, get_effective_time(entry)
    person = Person(entry.by, entry.note or "inspected, and found normal")

    def may_relax(alert: Alert) -> bool:
        return alert.condition.time <= time and (entry.time or now) <= now + MAX_CLOCK_LEAD

    findings = [alerts.open.get((check, name)) for check in (FINDING_CHECK, TURBIDITY_CHECK)]
    if entry.level == "normal":
        active_alerts = [alert for alert in findings if alert and alert.active]
        for alert in filter(may_relax, active_alerts):
            alerts.relax_alert(alert, person, now)
        return "done" if all(map(may_relax, active_alerts)) else "superseded"
    condition = _build_finding_condition(site, entry)
    if (finding := findings[0]) and finding.active:
        if condition.rank < finding.condition.rank and not may_relax(finding):
            return "superseded"
        condition = replace(condition, time=max(time, finding.condition.time))
    alerts.observe_condition(condition, now, person)
    return "done"


def _build_finding_condition(site: Site, entry: LogEntry) -> Condition:
    return Condition(
        check=FINDING_CHECK,
        channel=entry.channel,
        kind="behaviour",
        level="watch" if entry.level == "watch" else "alarm",
        emergency=entry.level == "emergency",
        time=get_effective_time(entry),
        cause=FINDING_CHECK,
        reason=f"{entry.note} (found by {entry.by})",
        action=site.alerts.action,
    )


class FindingSource(AlertSource):
    """Owns the alerts of findings, which are raised when they are recorded: see `apply_inspection`.

    A finding outlasts its item's removal from the site file, since an edit does not undo what a person saw.
    """

    checks = (FINDING_CHECK,)

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive) -> None:
        super().__init__(alerts)
        self._site, self._archive = site, archive

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """Raise the alert of each inspection item whose latest logged result is a finding, if it was lost."""
        for name in self._site.inspection_items:
            for entry in read_latest_inspections(self._archive, name):
                if entry.level != "normal" and (FINDING_CHECK, name) not in self.alerts.open:
                    self.alerts.observe_condition(_build_finding_condition(self._site, entry), instant.now)


class TurbiditySource(AlertSource):
    """Raises a watch for a flow that was found turbid. A logger cannot see that, so only a person's entry ends it."""

    checks = (TURBIDITY_CHECK,)

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive) -> None:
        super().__init__(alerts)
        self._site, self._archive = site, archive
        self._changed_channels = set(site.channels)  # states may have been entered while stopped

    def observe_remarks(self, remarks: Sequence[Remark]) -> None:
        """Schedule the channels of `remarks` for the next `run_checks`."""
        self._changed_channels.update(remark.channel for remark in remarks)

    def run_checks(self, instant: Instant) -> None:
        """Update the alerts of the scheduled channels."""
        while self._changed_channels:
            self._update_alert(self._changed_channels.pop(), None, instant.now)

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """End the alerts whose readings operators have withdrawn."""
        for name, change in changes.items():
            self._update_alert(name, change.person, instant.now)

    def _update_alert(self, name: str, person: Person | None, now: int) -> None:
        if not (remark := self._archive.get_latest_remark(name, ("", "dry", "turbid"))):
            return
        time, alert = min(remark.time, now), self.alerts.open.get((TURBIDITY_CHECK, name))
        if self._archive.get_stored_reading(name, remark.time).state != "turbid":
            if remark.state != "turbid" and alert and time >= alert.condition.time:
                note = f"{remark.by or 'its reader'} did not find it turbid"
                self.alerts.clear_condition(TURBIDITY_CHECK, name, ValidReading(time, note=note), now)
            elif person and alert:
                self.alerts.clear_condition(TURBIDITY_CHECK, name, person, now)
        elif not (alert and alert.active and alert.condition.time >= time) and not self._is_ended(
            remark, now
        ):
            details = ", ".join(filter(None, [remark.text, remark.by and f"found by {remark.by}"]))
            condition = Condition(
                check=TURBIDITY_CHECK,
                channel=name,
                kind="behaviour",
                level="watch",
                time=time,
                cause=TURBIDITY_CHECK,
                reason=TURBID_REASON + f" ({details})" * bool(details),
                action=self._site.alerts.action,
            )
            self.alerts.observe_condition(condition, now)

    def _is_ended(self, remark: Remark, now: int) -> bool:
        """Return whether a person has found the channel of `remark` normal, or closed its finding, since `remark`.

        An entry stamped ahead of `now` does not count, unless `remark` is too, as when the clock is behind.
        """
        first, last = min(remark.time, now), now + MAX_CLOCK_LEAD if remark.time <= now else FOREVER
        entries = read_latest_inspections(self._archive, remark.channel, -1)
        return any(
            entry.level == "normal" and first <= get_effective_time(entry) <= last for entry in entries
        )
