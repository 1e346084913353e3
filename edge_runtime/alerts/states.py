"""The sources of alerts on an instrument's declared state: blocked, overflowing, or excluded by the site file.

A dry instrument is recorded but is not a fault.
"""

import math
from collections.abc import Mapping, Sequence

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Action, Alert, Condition, Verb
from edge_runtime.alerts.archive_calibration import calibrate_from_archive
from edge_runtime.alerts.justification import Recovery, ValidReading
from edge_runtime.alerts.source import AlertSource, Instant, OperatorChange
from edge_runtime.readings import Reading, Remark, Series, State
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.times import to_datetime

STATE_CHECK = "state"
EXCLUSION_CHECK = "excluded"
_SITE_FILE_AUTHOR = "the site file"


class InstrumentStateSource(AlertSource):
    """Raises an alert for a blocked or overflowing instrument, until it gives a valid reading or another state."""

    checks = (STATE_CHECK,)

    def __init__(self, alerts: ActiveAlerts, site: Site, archive: Archive) -> None:
        super().__init__(alerts)
        self._site, self._archive = site, archive
        self._changed_channels = set(site.channels)  # states may have been entered while stopped
        self._read_channels: set[str] = set()  # those with an alert and a new reading

    def is_monitored(self, alert: Alert) -> bool:
        """Return whether the alert's channel is still a point or a load."""
        channel = self._site.channels.get(alert.condition.channel)
        return channel is not None and channel.role != "auxiliary"

    def observe_remarks(self, remarks: Sequence[Remark]) -> None:
        """Schedule the channels of `remarks` for the next `run_checks`."""
        self._changed_channels.update(remark.channel for remark in remarks)

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Schedule the channels that have both a state alert and a new reading for the next `run_checks`."""
        if alerted_channels := {name for check, name in self.alerts.open if check == STATE_CHECK}:
            self._read_channels |= alerted_channels.intersection(r.channel for r in new_readings)

    def run_checks(self, instant: Instant) -> None:
        """Update the alerts of the scheduled channels, so that a state in a history being loaded seldom raises one."""
        for name in self._changed_channels | self._read_channels:
            self._update_alert(name, None, instant.now)
        self._changed_channels, self._read_channels = set(), set()

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """Update the alerts of the channels whose states operators may have corrected or withdrawn."""
        for name, change in changes.items():
            self._update_alert(name, change, instant.now)

    def _update_alert(self, name: str, change: OperatorChange | None, now: int) -> None:
        channel = self._site.channels.get(name)
        if not channel or channel.role == "auxiliary":
            return
        state, alert = self._archive.get_latest_state(name)[1], self.alerts.open.get((STATE_CHECK, name))
        amended_times = change.times if change else ()
        is_amended = any(
            r.state for time in amended_times for r in self._archive.get_remarks(time, time, name)
        )
        person = change.person if change and is_amended else None
        if state in ("overflowing", "blocked"):
            condition = _build_state_condition(name, channel, state, now)
            if not (alert and alert.active and alert.condition.reason == condition.reason):
                self.alerts.observe_condition(condition, now, person)
        elif alert and person:
            self.alerts.relax_alert(alert, person, now)
        elif alert and (state or self._has_valid_reading_since(name, alert)):
            self.alerts.clear_condition(STATE_CHECK, name, ValidReading(now, note=state), now)

    def _has_valid_reading_since(self, name: str, alert: Alert) -> bool:
        """Return whether the channel's latest reading is valid, and a reading has arrived since `alert` was raised."""
        if not (reading := self._archive.get_latest_reading(name)):
            return False
        raw = Series.from_arrays([reading.time], [reading.value])
        has_arrived = (
            name in self._read_channels or self._archive.channels[name].received_at > alert.condition.time
        )
        return has_arrived and not calibrate_from_archive(self._site, self._archive, name, raw)[1]


def _build_state_condition(name: str, channel: Channel, state: State, now: int) -> Condition:
    """An overflowing instrument is off its scale, so it may exceed its high limit."""
    hides_limit = state == "overflowing" and math.isfinite(channel.limits.high)
    return Condition(
        check=STATE_CHECK,
        channel=name,
        kind="behaviour" if state == "overflowing" else "instrument",
        level="alarm" if hides_limit else "watch",
        time=now,
        cause=STATE_CHECK,
        reason=f"it was found {state}" + ", so its limit cannot be checked" * hides_limit,
    )


class ExclusionSource(AlertSource):
    """Shows each channel whose exclusion covers the present as out of service, with that state's reminders."""

    checks = (EXCLUSION_CHECK,)

    def __init__(self, alerts: ActiveAlerts, site: Site) -> None:
        super().__init__(alerts)
        self._site = site
        self._names = {name for name, channel in site.channels.items() if channel.exclude}
        self._names |= {name for check, name in alerts.open if check == EXCLUSION_CHECK}

    def run_checks(self, instant: Instant) -> None:
        """Raise and suspend an alert when an exclusion begins, and close it when the exclusion ends."""
        alerts, now = self.alerts, instant.now
        for name in self._names:
            channel, alert = self._site.channels.get(name), alerts.open.get((EXCLUSION_CHECK, name))
            if period := channel and next((p for p in channel.exclude if p.since <= now <= p.until), None):
                until = to_datetime(period.until, self._site.timezone).date()
                reason = f"the site file excludes it until {until}, so only the engineer's limits check it"
                alerts.update_state_alert(EXCLUSION_CHECK, name, "instrument", "watch", reason, now)
                if not alert:
                    self._apply_verb("suspend", name, now)
            elif alert:
                alerts.clear_condition(EXCLUSION_CHECK, name, Recovery(now, "the exclusion is over"), now)
                if (EXCLUSION_CHECK, name) in alerts.open:
                    self._apply_verb("resume", name, now)

    def _apply_verb(self, verb: Verb, name: str, now: int) -> None:
        alert_id = self.alerts.open[EXCLUSION_CHECK, name].id
        self.alerts.apply_action(Action(verb, [alert_id], _SITE_FILE_AUTHOR, f"channels.{name}.exclude"), now)
