"""Combines the evidence of each failure mode, and attaches the result to the alerts that are part of it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import (
    FAILURE_MODE_CHECK,
    LEVEL_RANGE_CAUSE,
    RANK_NAMES,
    Alert,
    Condition,
    FailureModeContext,
    Rules,
)
from edge_runtime.alerts.justification import ValidReading
from edge_runtime.alerts.notification import format_summary
from edge_runtime.alerts.source import AlertSource
from edge_runtime.alerts.states import STATE_CHECK
from edge_runtime.scoring.derived import get_source_channels
from edge_runtime.site.file import Site
from edge_runtime.site.surveillance import Direction, FailureMode

MAX_LISTED_EVIDENCE = 8  # lines in each alert, so that a message grows no faster than its alerts
_MAX_EVIDENCE_LENGTH = 200


class Evidence(NamedTuple):
    """A departure of the channel `name` in its harmful direction, or a finding on `name`. `rank` is 0 to 2."""

    name: str
    rank: int
    is_finding: bool


def get_harmful_direction(site: Site, mode: FailureMode, name: str) -> Direction:
    """Return the direction in which a departure of channel `name` is evidence of `mode`."""
    channel = site.channels.get(name)
    return mode.directions.get(name) or (channel and channel.danger) or "both"


def compute_limit_excess(site: Site, name: str, time: int, measured: float | None) -> float:
    """Return the signed distance of `measured` past the innermost fixed limit of channel `name`, or 0."""
    if measured is None or name not in site.channels:
        return 0.0
    limits = site.channels[name].get_limits_at(time)
    return measured - min(max(measured, limits.low, limits.watch_low), limits.high, limits.watch_high)


def is_harmful(direction: Direction, movements: Iterable[float]) -> bool:
    """Return whether any of the signed `movements` is in `direction`. If all are zero, it may be, so it counts."""
    signs = {"up" if movement > 0 else "down" for movement in movements if movement}
    return direction == "both" or not signs or direction in signs


def has_independent_evidence(site: Site, evidence: Sequence[Evidence]) -> bool:
    """Return whether `evidence` has two instruments, or an instrument and a finding.

    A derived channel is not independent of its inputs, nor one finding of another.
    """
    sources = [
        get_source_channels(site, name) | {name} if name in site.channels else {name}
        for name in {item.name for item in evidence if not item.is_finding}
    ]
    if sources and any(item.is_finding for item in evidence):
        return True
    return any(a.isdisjoint(b) for index, a in enumerate(sources) for b in sources[:index])


def combine_ranks(site: Site, evidence: Sequence[Evidence]) -> int | None:
    """Return the worst rank of `evidence`, at least an alarm's if it is independent, or None if it is empty."""
    if not evidence:
        return None
    return max(int(has_independent_evidence(site, evidence)), *(item.rank for item in evidence))


def collect_evidence(site: Site, alerts: Iterable[Alert]) -> dict[str, list[Alert]]:
    """Return the `alerts` that are evidence of each failure mode, the worst first.

    One that is out of service is not: a person has declared its instrument faulty.
    """
    alerts_by_name = defaultdict(list)
    for alert in alerts:
        condition = alert.condition
        is_excluded = alert.state == "out_of_service" or condition.check == FAILURE_MODE_CHECK
        if alert.active and condition.kind == "behaviour" and not is_excluded:
            alerts_by_name[condition.channel].append(alert)
    return {
        mode_name: sorted(
            (
                alert
                for name in mode.members
                for alert in alerts_by_name.get(name, ())
                if _is_evidence(site, mode, alert)
            ),
            key=lambda alert: -alert.condition.rank,
        )
        for mode_name, mode in site.failure_modes.items()
    }


def to_evidence(alerts: Iterable[Alert]) -> list[Evidence]:
    """Return the `Evidence` of each of `alerts`."""
    return [Evidence(a.condition.channel, a.condition.rank, a.condition.is_finding) for a in alerts]


def format_evidence(alert: Alert) -> str:
    """Return the level and summary of `alert` on one line."""
    text = " ".join(format_summary(alert.condition).split())
    ellipsis = "…" * (len(text) > _MAX_EVIDENCE_LENGTH)
    return f"{RANK_NAMES[alert.condition.rank]}, {text[:_MAX_EVIDENCE_LENGTH]}{ellipsis}"


def attach_contexts(site: Site, alerts: Sequence[Alert]) -> list[Alert]:
    """Return `alerts` with their current `failure_modes`. One that has ended keeps those that it had."""
    contexts = defaultdict(list)
    mode_alerts = {a.condition.channel: a for a in alerts if a.active and a.key[0] == FAILURE_MODE_CHECK}
    for name, members in collect_evidence(site, alerts).items():
        mode, own_alerts = site.failure_modes[name], [mode_alerts[name]] if name in mode_alerts else []
        rank = max(combine_ranks(site, to_evidence(members)) or 0, len(own_alerts))
        lines = {alert.id: format_evidence(alert) for alert in members[: MAX_LISTED_EVIDENCE + 1]}
        for alert in [*members, *own_alerts]:
            others = [line for id_, line in lines.items() if id_ != alert.id][:MAX_LISTED_EVIDENCE]
            if unlisted_count := len(members) - (alert.key[0] != FAILURE_MODE_CHECK) - len(others):
                others.append(f"and {unlisted_count} more")
            contexts[alert.id].append(
                FailureModeContext(name, rank, mode.actions.get_action(rank), tuple(others), mode.route)
            )
    return [
        replace(alert, failure_modes=tuple(sorted(contexts[alert.id], key=lambda context: -context.rank)))
        if alert.active
        else alert
        for alert in alerts
    ]


class FailureModeSource(AlertSource):
    """Raises an alarm for each failure mode with independent evidence, and keeps `Alert.failure_modes` current."""

    checks = (FAILURE_MODE_CHECK,)

    def __init__(self, alerts: ActiveAlerts, site: Site) -> None:
        super().__init__(alerts)
        self._all_alerts, self._site = alerts, site
        self._seen_change_count = -1
        self._is_needed = bool(site.failure_modes) or any(
            alert.failure_modes or alert.key[0] in self.checks for alert in alerts.open.values()
        )

    def update_alerts(self, now: int) -> None:
        """Follow the other alerts, if any has changed. Call it before they are saved."""
        alerts = self._all_alerts
        if not self._is_needed or self._seen_change_count == alerts.change_count:
            return
        evidence = collect_evidence(self._site, alerts.open.values())
        for name in dict.fromkeys([*evidence, *(n for check, n in alerts.open if check in self.checks)]):
            self._update_mode_alert(name, evidence.get(name, []), now)
        for alert in attach_contexts(self._site, list(alerts.open.values())):
            if alert.failure_modes != alerts.open[alert.key].failure_modes:
                alerts.update_alert(alert)
        self._seen_change_count = alerts.change_count

    def _update_mode_alert(self, name: str, members: list[Alert], now: int) -> None:
        alert = self.alerts.open.get((FAILURE_MODE_CHECK, name))
        if has_independent_evidence(self._site, to_evidence(members)):
            names = list(dict.fromkeys(member.condition.channel for member in members))
            listed_names = ", ".join(sorted(names)[:MAX_LISTED_EVIDENCE])
            ellipsis = ", …" * (len(names) > MAX_LISTED_EVIDENCE)
            reason = f"independent evidence adds up at {listed_names}{ellipsis}"
            rules = self._build_rules(name)
            if alert and alert.active and (alert.condition.reason, alert.rules) == (reason, rules):
                return
            condition = Condition(
                check=FAILURE_MODE_CHECK,
                channel=name,
                kind="behaviour",
                level="alarm",
                time=max(member.condition.time for member in members),
                cause=FAILURE_MODE_CHECK,
                reason=reason,
                action=self._site.alerts.action,
            )
            self.alerts.update_alert(replace(self.alerts.observe_condition(condition, now), rules=rules))
        # A hub restores the alarm but not the watches behind it, so a person must see it first.
        elif alert and alert.active and (alert.restored_until is None or alert.state != "unacknowledged"):
            end_time = now if alert.told else alert.condition.time  # within a history that is being loaded
            note = "its evidence no longer adds up"
            self.alerts.relax_alert(
                alert, ValidReading(end_time, rules=self._build_rules(name), note=note), now
            )

    def _build_rules(self, name: str) -> Rules:
        """Hash what counts as evidence, so that an edit of it disputes the alarm instead of ending it."""
        mode = self._site.failure_modes.get(name)
        settings = mode and (
            sorted((channel, get_harmful_direction(self._site, mode, channel)) for channel in mode.channels),
            sorted(mode.inspection_items),
        )
        return Rules(assessment=hashlib.sha256(repr(settings).encode()).hexdigest()[:12])


def _is_evidence(site: Site, mode: FailureMode, alert: Alert) -> bool:
    condition = alert.condition
    if condition.is_finding:
        return True
    # A limit's alert is latched while the readings are back within it, so then its worst reading has the direction.
    movements = _list_movements(site, condition)
    movements = movements if any(movements) or not alert.worst else _list_movements(site, alert.worst)
    direction = get_harmful_direction(site, mode, condition.channel)
    return condition.channel in mode.channels and is_harmful(direction, movements)


def _list_movements(site: Site, condition: Condition) -> list[float]:
    if condition.cause == LEVEL_RANGE_CAUSE or condition.check == STATE_CHECK:  # high water, or overflowing
        return [1.0]
    excess = compute_limit_excess(site, condition.channel, condition.time, condition.measured)
    return [condition.velocity, condition.change, condition.departure, excess]
