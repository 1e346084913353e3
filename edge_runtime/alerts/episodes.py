"""Converts scores to conditions for the active alerts, by one rule that no timestamp can disable.

A score is evidence if it is new, or if rescoring changed its status. Evidence at alarm level is always passed on.
Evidence also describes the channel's current state, and so can end an alert, unless a later reading with a
plausible timestamp has already arrived. A timestamp ahead of the clock is not plausible.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import inf, isfinite, nan

from msgspec.structs import replace

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Alert, Condition
from edge_runtime.alerts.conditions import (
    Validity,
    advance_validity,
    ends_departure,
    is_departure,
    is_invalid,
    is_model_free,
    is_outside_model_domain,
)
from edge_runtime.alerts.justification import Justification, Person, Recovery, ValidReading, find_objection
from edge_runtime.alerts.lifecycle import clear_dispute
from edge_runtime.alerts.rules import RuleBook, infer_rules, merge_rules
from edge_runtime.alerts.worsening import drop_limit_magnitudes
from edge_runtime.scoring.acceleration.motion import parse_velocity
from edge_runtime.scoring.calibration import NO_TEMPERATURE
from edge_runtime.scoring.detectors.limits import is_latched
from edge_runtime.scoring.score import Score, Status
from edge_runtime.site.alerts import Kind, Level
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, HOUR, NEVER, to_datetime

EPISODE_CHECKS = ("behaviour", "invalid", "unrated", "old")
MIN_RATED_DURATION = HOUR  # of rated readings, to clear the "unrated" alert
UNRATED_EXPIRY = 35 * DAY  # an unrated point that goes silent holds that alert this long
# Without a band, a change below this fraction of the reading counts as noise: 20 cm on a level of 400 m.
RELATIVE_MARGIN = 0.0005


@dataclass
class EpisodeTracker:
    """Tracks each channel's latest evidence, and raises and clears alerts in `active_alerts` from scores."""

    active_alerts: ActiveAlerts
    site: Site
    model: str = ""  # the running model's version
    retraining_due: int | None = None  # reading time after which that model is too old
    zones: Mapping[str, str] = field(default_factory=dict)
    latest_times: dict[str, int] = field(default_factory=dict)  # latest plausible timestamps
    unrated_points: set[str] = field(default_factory=set)  # latest score is outside the model's domain
    previous_scores: dict[str, Score] = field(default_factory=dict)  # the last valid, current evidence
    delayed_readings: set[tuple[str, int]] = field(default_factory=set)  # arrived before an alert's evidence
    amended_channels: set[str] = field(default_factory=set)  # rescoring only raises their alarms

    def __post_init__(self) -> None:
        self._rule_book = RuleBook(self.site)
        for alert in self._list_rated_alarms():
            if not alert.rules:  # stored in format 1 or 2
                rules = self._rule_book.get_rules(alert.condition.channel)
                self.active_alerts.update_alert(replace(alert, rules=infer_rules(rules, alert)))

    def set_site(self, site: Site) -> None:
        """Switch to `site`, in which an operator has added or undone a re-baseline. That disputes no alarm."""
        old_book, self._rule_book, self.site = self._rule_book, RuleBook(site), site
        for alert in self._list_rated_alarms():
            name = alert.condition.channel
            if alert.rules and alert.rules.assessment == old_book.get_rules(name).assessment:
                rules = replace(alert.rules, assessment=self._rule_book.get_rules(name).assessment)
                self.active_alerts.update_alert(replace(alert, rules=rules))

    def _list_rated_alarms(self) -> list[Alert]:
        return [
            alert
            for (check, name), alert in self.active_alerts.open.items()
            if check == "behaviour"
            and name in self.site.channels
            and alert.active
            and alert.condition.level == "alarm"
        ]

    def process_scores(
        self,
        scores: Iterable[Score],
        get_previous_status: Callable[[Score], Status | None],
        now: int,
        max_plausible_time: int,
    ) -> None:
        """Update the alerts from `scores`.

        `get_previous_status` returns the status stored for the same reading, or None. Timestamps up to
        `max_plausible_time` are plausible.
        """
        for (_, name), alert in self.active_alerts.open.items():  # a restored alarm precedes its readings
            if alert.restored_until is not None and alert.restored_until <= max_plausible_time:
                self.latest_times[name] = max(self.latest_times.get(name, NEVER), alert.restored_until)
        for score in scores:
            latest_time = self.latest_times.get(score.point, NEVER)
            if latest_time > max_plausible_time + 1:  # the clock has been set back since
                latest_time = NEVER
            if score.time < latest_time and score.status != "alarm":
                continue
            previous_status = get_previous_status(score)
            if previous_status == score.status and not self._is_new_emergency(score, latest_time):
                continue
            if previous_status and score.status != "alarm" and score.point in self.amended_channels:
                continue
            is_delayed = bool(self.delayed_readings) and (score.point, score.time) in self.delayed_readings
            if score.time < latest_time or (previous_status and score.time > latest_time) or is_delayed:
                self.process_past_score(score, now)
                continue
            if score.time <= max_plausible_time:
                self.latest_times[score.point] = score.time
            if score.status != "normal" or self.active_alerts.open:
                self.update_behaviour_alert(score, now)
                self._update_invalid_alert(score, now, is_rescored=previous_status is not None)
                self._update_unrated_alert(score, min(score.time, max_plausible_time), now)
            if score.status != "fault":
                self.previous_scores[score.point] = score
        self._check_model_age(now)

    def _is_new_emergency(self, score: Score, latest_time: int) -> bool:
        """Return whether rescoring has turned the channel's latest alarm into an emergency."""
        if not score.is_emergency or score.time != latest_time:
            return False
        alert = self.active_alerts.open.get(("behaviour", score.point))
        return not (alert and alert.condition.emergency)

    def process_past_score(self, score: Score, now: int) -> None:
        """Record a score that is not the channel's latest. Only an alarm has an effect."""
        if score.status == "alarm" and not is_latched(score.reason):
            self.active_alerts.observe_past_condition(self.build_condition(score, is_current=False), now)

    def process_unstored_departure(self, verdict: Score, now: int) -> None:
        """Raise or update the behaviour alert for a quarantined reading past a limit. It lowers nothing."""
        alert = self.active_alerts.open.get(("behaviour", verdict.point))
        if not (alert and alert.active and alert.condition.rank > (verdict.status == "alarm")):
            self.update_behaviour_alert(verdict, now)
        elif alert.condition.emergency:
            self.process_past_score(verdict, now)
        self.previous_scores[verdict.point] = verdict

    def process_quarantined_reading(self, name: str, reason: str, now: int) -> None:
        """Count a quarantined reading of channel `name` as invalid, because no model checks it."""
        self._update_invalid_alert(
            Score(now, name, nan, nan, nan, nan, nan, "fault", reason, ""), now, is_rescored=False
        )

    def update_behaviour_alert(self, score: Score, now: int, person: Person | None = None) -> None:
        """Raise, update, lower or end the behaviour alert, treating `score` as the channel's current state.

        If `person` amended the record, a lowering is logged in that name.
        """
        alerts = self.active_alerts
        alert = alerts.open.get(("behaviour", score.point))
        if is_departure(score):
            self._observe_departure(alert, score, person, now)
        elif not alert or score.status == "fault":
            return
        elif not alert.active:
            alerts.expire_suspension(alert, score.time, now)
        elif ends_departure(score, needs_model=bool(alert.rests_on)):
            if score.cause == "spike" and alert.peak == "watch":
                # The closing notification then names the spike.
                alert = replace(alert, condition=replace(alert.condition, reason=score.reason), worst=None)
            alerts.relax_alert(alert, self.build_valid_reading(score.point, score), now)
        else:  # unrated, but within the limits
            alerts.update_alert(replace(alert, known=drop_limit_magnitudes(alert)))

    def build_valid_reading(self, name: str, score: Score | None) -> ValidReading:
        """Return the justification that `score` gives on channel `name`. None stands for an empty record."""
        rules = self._rule_book.get_rules(name)
        if not score:
            return ValidReading(NEVER, nan, rules, self.model)
        return ValidReading(
            score.time, score.measured, rules, self.model, score.reason * (score.cause == "spike")
        )

    def _observe_departure(
        self, previous: Alert | None, score: Score, person: Person | None, now: int
    ) -> None:
        alerts, condition = self.active_alerts, self.build_condition(score)
        if previous and previous.active and previous.condition.company == "zone" and not condition.company:
            condition = replace(condition, company="zone")  # an undecided reading does not split a movement
        reading = self.build_valid_reading(score.point, score)
        is_by_person = person and previous and not find_objection(previous, reading)
        alert = alerts.observe_condition(condition, now, person if is_by_person else reading)
        if alert.condition.rank > condition.rank:  # its lowering is disputed
            return
        rules = (
            merge_rules(alert.rules, self._rule_book.get_rules(score.point), condition)
            if condition.rank
            else None
        )
        model_version = alert.rests_on if is_model_free(score) else self.model
        if not (is_model_free(score) or alert.orphaned):  # the present model and rules confirm the alert
            alert = clear_dispute(alert)
        alerts.update_alert(replace(alert, rests_on=model_version, rules=rules))

    def _compute_excess_rate(self, score: Score) -> float:
        """Return the change since the previous reading per rate-limit period, or 0 if it is within the rate limit."""
        limits, alert = (
            self.site.channels[score.point].limits,
            self.active_alerts.open.get(("behaviour", score.point)),
        )
        if alert and alert.condition.time == score.time and alert.condition.measured == score.measured:
            return alert.condition.change
        previous = self.previous_scores.get(score.point) or (alert and alert.condition)
        if not previous or previous.measured is None:
            return 0.0
        change = (score.measured - previous.measured) / max(1, abs(score.time - previous.time) / limits.per)
        return change if limits.rate < abs(change) < inf else 0.0

    def _update_invalid_alert(self, score: Score, now: int, is_rescored: bool) -> None:
        """Update the streak of invalid readings.

        If `is_rescored`, the reading does not extend the streak, but ends the alert if it is now valid.
        """
        alert = self.active_alerts.open.get(("invalid", score.point))
        if not (alert or is_invalid(score)):
            return
        state = Validity(alert.condition.level, alert.streak) if alert and alert.active else Validity()
        if not is_rescored or not state.level:
            state = advance_validity(state, score)
        elif is_invalid(score) or state.streak < 0:
            return
        else:
            state = Validity()
        self.apply_validity(score, state, ValidReading(score.time, score.measured), now)

    def apply_validity(self, score: Score, state: Validity, justification: Justification, now: int) -> None:
        """Make the alert for invalid readings on the channel of `score` match `state`."""
        alerts = self.active_alerts
        if not state.level:
            alerts.clear_condition("invalid", score.point, justification, now)
            return
        if is_invalid(score):
            fault = score if score.status == "fault" else score._replace(**NO_TEMPERATURE._asdict())
            alerts.observe_condition(
                self._build_condition("invalid", "instrument", state.level, fault), now, justification
            )
        alerts.update_alert(replace(alerts.open["invalid", score.point], streak=state.streak))

    def _update_unrated_alert(self, score: Score, time: int, now: int) -> None:
        """Update the "unrated" alert. It is site-wide, because the points share their loads and their model."""
        alert = self.active_alerts.open.get(("unrated", ""))
        last_unrated_time = alert.condition.time if alert else NEVER
        if is_outside_model_domain(score):
            self.unrated_points.add(score.point)
            if time > last_unrated_time:
                self.active_alerts.observe_condition(
                    self._build_model_condition("unrated", time, score.cause, score.reason), now
                )
        elif alert and score.status in ("normal", "watch") and isfinite(score.expected):
            self.unrated_points.discard(score.point)
            if time >= last_unrated_time + (UNRATED_EXPIRY if self.unrated_points else MIN_RATED_DURATION):
                self.unrated_points.clear()
                self.active_alerts.clear_condition("unrated", "", ValidReading(time), now)

    def _check_model_age(self, now: int) -> None:
        if self.retraining_due is None or not self.latest_times:
            return
        newest_time = max(self.latest_times.values())
        if newest_time <= self.retraining_due:
            self.active_alerts.clear_condition(
                "old", "", Recovery(newest_time, f"model {self.model} is not yet due"), now
            )
        elif not (alert := self.active_alerts.open.get(("old", ""))) or alert.condition.model != self.model:
            reason = (
                "the model was due for retraining on "
                f"{to_datetime(self.retraining_due, self.site.timezone).date()}"
            )
            self.active_alerts.observe_condition(
                self._build_model_condition("old", newest_time, "model_old", reason), now
            )

    def _build_model_condition(self, check: str, time: int, cause: str, reason: str) -> Condition:
        return Condition(
            check=check, kind="model", level="watch", time=time, cause=cause, reason=reason, model=self.model
        )

    def build_condition(self, departure: Score, is_current: bool = True) -> Condition:
        """Return the behaviour condition that `departure` shows. If `is_current`, it includes the rate of change."""
        level: Level = "alarm" if departure.status == "alarm" else "watch"
        return self._build_condition("behaviour", "behaviour", level, departure, is_current)

    def _build_condition(
        self, check: str, kind: Kind, level: Level, score: Score, is_current: bool = True
    ) -> Condition:
        channel = self.site.channels[score.point]
        measured, expected, lower, upper = (x if isfinite(x) else None for x in score[2:6])
        limits, limit = channel.limits, None
        if kind == "instrument":  # an invalid reading has no departure
            expected, lower, upper = None, None, None
        elif score.measured > limits.high or score.measured < limits.low:
            limit = limits.high if score.measured > limits.high else limits.low
        if lower is not None and upper is not None:
            margin = (upper - lower) / 2
        else:
            margin = (
                limits.rate
                if score.cause == "rate" and limits.rate < inf
                else RELATIVE_MARGIN * abs(measured or 0)
            )
        return Condition(
            check=check,
            channel=score.point,
            kind=kind,
            level=level,
            time=score.time,
            cause=score.cause,
            reason=score.reason,
            measured=measured,
            expected=expected,
            lower=lower,
            upper=upper,
            excess=0.0 if limit is None else abs(score.measured - limit),
            limit=limit,
            change=self._compute_excess_rate(score) if is_current and kind == "behaviour" else 0.0,
            rate_limit=limits.rate if score.cause == "rate" and limits.rate < inf else None,
            margin=margin,
            unit=channel.unit,
            zone=self.zones.get(score.point, ""),
            company=score.company,
            model=self.model,
            emergency=score.is_emergency,
            velocity=parse_velocity(score.reason) if score.is_emergency else 0.0,
            action=channel.action or (self.site.alerts.action if kind == "behaviour" else ""),
        )
