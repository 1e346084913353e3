"""Brings a channel's alerts into line with the conditions that its stored record shows.

A condition in the record is always raised. An alert is relaxed only if the record holds its evidence, and that
evidence has changed. So a reading that was quarantined, or lost with a damaged or restored database, ends nothing.
"""

from functools import reduce

from msgspec.structs import replace

from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.conditions import Behaviour, Validity, advance_validity, derive_behaviour, is_invalid
from edge_runtime.alerts.episodes import EpisodeTracker
from edge_runtime.alerts.justification import ValidReading, find_objection
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.record import VerdictRecord
from edge_runtime.alerts.source import OperatorChange
from edge_runtime.alerts.worsening import compute_magnitudes, get_known_magnitudes
from edge_runtime.scoring.score import Score
from edge_runtime.store.archive import FOREVER

START_SEARCH_COUNT = 64  # verdicts read per channel at a start, which must stay quick with 1,000 points
MAX_SEARCH_COUNT = 32_768  # after a change, and for the start of an episode: 7 months of ten-minute readings
_ENDING_EVENTS = ("returned", "historical")
_RAISING_EVENTS = ("raised", "rose", "recurred")


class ChannelReconciliation:
    """One comparison of the alerts of channel `name` with `record`, after `change`, or after a start if it is None."""

    def __init__(
        self,
        episodes: EpisodeTracker,
        record: VerdictRecord,
        name: str,
        change: OperatorChange | None,
        now: int,
    ) -> None:
        self._episodes, self._alerts, self._record = episodes, episodes.active_alerts, record
        self._name, self._change, self._now = name, change, now
        self._amended_times = change.times if change else frozenset()
        self._plausible_until = record.get_latest_plausible_time(name)
        self._verdicts = self._load_verdicts(MAX_SEARCH_COUNT if change else START_SEARCH_COUNT)

    def reconcile_behaviour_alert(self) -> None:
        """Raise, update, dispute or end the channel's behaviour alert."""
        alert, behaviour = self._alerts.open.get(("behaviour", self._name)), self._derive_behaviour()
        if alert and alert.active:
            self._reconcile_active_alert(alert, behaviour)
        elif behaviour.departure and (
            self._change or self._is_beyond_doubt(behaviour.departure) or not self._is_end_logged()
        ):
            self._verdicts = self._load_verdicts(MAX_SEARCH_COUNT)
            self._observe_departure(behaviour.departure, self._derive_behaviour().since)
        elif alert and alert.state == "returned" and self._change and self._is_evidence_removed(alert):
            self._alerts.relax_alert(alert, self._change.person, self._now)
        if valid_verdicts := [verdict for verdict in self._verdicts if verdict.status != "fault"]:
            self._episodes.previous_scores[self._name] = valid_verdicts[-1]

    def reconcile_invalid_alert(self) -> None:
        """Raise, update or end the channel's alert for invalid readings."""
        alert = self._alerts.open.get(("invalid", self._name))
        validity = reduce(advance_validity, self._verdicts, Validity())
        fault = next(filter(is_invalid, reversed(self._verdicts)), None)
        if not (alert and alert.active):
            if fault and fault is self._verdicts[-1]:
                self._episodes.apply_validity(fault, validity, ValidReading(fault.time), self._now)
        elif (
            self._change
            and alert.condition.cause
            and self._record.has_reading(self._name, alert.condition.time)
        ):
            if fault and validity.level:
                self._episodes.apply_validity(fault, validity, self._change.person, self._now)
            else:
                self._alerts.relax_alert(alert, self._change.person, self._now)

    def _reconcile_active_alert(self, alert: Alert, behaviour: Behaviour) -> None:
        condition, verdict = alert.condition, behaviour.verdict
        is_later = verdict is not None and verdict.time > condition.time
        is_amended = verdict is not None and is_later and verdict.time in self._amended_times
        if not (is_amended or self._has_evidence_changed(alert)):
            departure = behaviour.departure
            if departure and is_later and departure.status in ("alarm", condition.level):
                self._observe_departure(departure)
            return
        if behaviour.departure:
            self._observe_departure(behaviour.departure)
            return
        reading = self._episodes.build_valid_reading(self._name, verdict)
        if reading.time <= condition.time:  # it was rated by the model of that time
            reading = reading._replace(model=alert.rests_on)
        has_objection = bool(find_objection(alert, reading))
        if self._change and (
            self._change.is_rebaseline or (not has_objection and self._is_evidence_removed(alert))
        ):
            self._alerts.relax_alert(alert, self._change.person, self._now)
        elif has_objection or reading.time >= condition.time:
            self._alerts.relax_alert(alert, reading, self._now)

    def _observe_departure(self, departure: Score, since: int | None = None) -> None:
        earlier = [v for v in self._verdicts if v.time < departure.time and v.status != "fault"]
        self._episodes.previous_scores[self._name] = earlier[-1] if earlier else departure
        key, person = ("behaviour", self._name), self._change.person if self._change else None
        if (alert := self._alerts.open.get(key)) and {
            alert.condition.time,
            (alert.worst or alert.condition).time,
        } & self._amended_times:
            # An amended value must neither be reported as the worst, nor mask later growth.
            magnitudes = compute_magnitudes(
                self._episodes.build_condition(departure, is_current=False), alert.origin
            )
            known = {k: min(v, magnitudes.get(k, v)) for k, v in get_known_magnitudes(alert).items()}
            self._alerts.update_alert(replace(alert, known=known, recent=()))
        self._episodes.update_behaviour_alert(departure, self._now, person)
        alert = self._alerts.open[key]
        worst = None if alert.worst and alert.worst.time in self._amended_times else alert.worst
        self._alerts.update_alert(replace(alert, since=alert.since if since is None else since, worst=worst))

    def _load_verdicts(self, max_count: int) -> list[Score]:
        record, name, until = self._record, self._name, self._plausible_until
        verdicts = record.load_latest_verdicts(name, until, max_count, self._now)
        return verdicts + record.load_verdicts(name, until + 1, FOREVER, self._now)

    def _derive_behaviour(self) -> Behaviour:
        """Derive the behaviour. A reading that is stamped ahead can show a departure, but hides none."""
        plausible = derive_behaviour(v for v in self._verdicts if v.time <= self._plausible_until)
        overall = derive_behaviour(self._verdicts)
        return plausible if plausible.departure and not overall.departure else overall

    def _is_beyond_doubt(self, departure: Score) -> bool:
        """Return whether `departure` is current whatever the order of arrival, which the record does not hold."""
        is_followed = any(v.time > departure.time and v.status != "fault" for v in self._verdicts)
        return not is_followed and departure.time <= self._plausible_until

    def _is_end_logged(self) -> bool:
        events = (
            entry.event
            for _, entry in AlertLog(self._record.archive).iter_entries(self._name)
            if entry.kind == "behaviour" and entry.event in (*_ENDING_EVENTS, *_RAISING_EVENTS)
        )
        return next(events, "") in _ENDING_EVENTS

    def _has_evidence_changed(self, alert: Alert) -> bool:
        """Return whether the alert's latest evidence is a stored reading whose verdict is different now."""
        condition = alert.condition
        verdicts = self._record.load_verdicts(self._name, condition.time, condition.time, self._now)
        if not verdicts:
            return self._record.archive.get_stored_reading(self._name, condition.time).is_withdrawn
        return (verdicts[0].status, verdicts[0].measured) != (condition.level, condition.measured)

    def _is_evidence_removed(self, alert: Alert) -> bool:
        """Return whether the record holds the readings of the alert's episode, and none is an alarm now."""
        times = {alert.condition.time, (alert.worst or alert.condition).time}
        verdicts = self._record.load_verdicts(self._name, min(alert.since, *times), max(times), self._now)
        return all(self._record.has_reading(self._name, time) for time in times) and not any(
            verdict.status == "alarm" for verdict in verdicts
        )
