"""The state of each failure mode during the period and at its end, with the inspections and overdue work."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from edge_runtime.alerts import failure_modes
from edge_runtime.alerts.alert import RANK_NAMES, LogEntry
from edge_runtime.alerts.failure_modes import Evidence
from edge_runtime.alerts.inspections import FINDING_CLOSED, TURBID_REASON, get_effective_time
from edge_runtime.alerts.schedule import INSPECTED, ScheduleEntry
from edge_runtime.scoring.acceleration.motion import parse_velocity
from edge_runtime.site.file import Site
from edge_runtime.site.surveillance import FailureMode
from trainer.reports.periodic.episodes import AlertEpisode
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.periodic.summaries import PointFinding


class EvidenceSpan(NamedTuple):
    """A piece of evidence from `first` until `last`, which is None if it still stood at the period's end."""

    evidence: Evidence
    first: int
    last: int | None
    text: str


class FailureModeSummary(NamedTuple):
    """One failure mode in a report. A state is "normal", "not checked" or one of `RANK_NAMES`."""

    name: str
    mode: FailureMode
    worst_state: str
    final_state: str
    action: str  # for `final_state`
    spans: list[EvidenceSpan]  # the worst first
    unchecked_names: list[str]


class Surveillance(NamedTuple):
    """What a report shows of the surveillance plan."""

    modes: list[FailureModeSummary]  # the worst first
    overdue: list[ScheduleEntry]  # at the period's end
    inspections: list[LogEntry]  # in the period


def summarise_surveillance(
    record: ReportRecord, episodes: Sequence[AlertEpisode], points: Sequence[PointFinding]
) -> Surveillance:
    """Assess the failure modes of `record` from the period's alert `episodes`, its inspections and its `points`."""
    site, period = record.site, record.period
    entries = [
        entry
        for entry in record.log or []
        if entry.event in (INSPECTED, FINDING_CLOSED) and get_effective_time(entry) <= period.last
    ]
    entries.sort(key=get_effective_time)
    schedule = _build_schedule(record, entries)
    overdue = [entry for entry in schedule if entry.get_status(period.last) == "overdue"]
    unchecked_names = {
        *(entry.name for entry in overdue),
        *(site.inspection_items.keys() - {entry.channel for entry in entries}),
        *(point.name for point in points if point.label in ("not checked", "not in use")),
    }
    findings = [
        span for span in _list_finding_spans(entries) if span.last is None or span.last >= period.first
    ]
    finding_keys = {
        (entry.channel, get_effective_time(entry)) for entry in entries if entry.level != "normal"
    }
    episodes = [e for e in episodes if e.kind == "behaviour" and (e.channel, e.first) not in finding_keys]
    modes = []
    for name, mode in site.failure_modes.items():
        spans = [span for span in findings if span.evidence.name in mode.members]
        spans += [_to_span(episode) for episode in episodes if _is_evidence(site, mode, episode)]
        modes.append(_summarise_mode(site, name, spans, [m for m in mode.members if m in unchecked_names]))
    order = (*RANK_NAMES[::-1], "not checked", "normal")
    return Surveillance(
        sorted(modes, key=lambda mode: (order.index(mode.final_state), order.index(mode.worst_state))),
        overdue,
        [
            entry
            for entry in entries
            if entry.event == INSPECTED and get_effective_time(entry) >= period.first
        ],
    )


def _summarise_mode(
    site: Site, name: str, spans: list[EvidenceSpan], unchecked: list[str]
) -> FailureModeSummary:
    def combine_at(time: float) -> int | None:
        standing = [s.evidence for s in spans if s.first <= time and (s.last is None or time < s.last)]
        return failure_modes.combine_ranks(site, standing)

    mode, quiet_state = site.failure_modes[name], "not checked" if unchecked else "normal"
    worst_rank = max((max(span.evidence.rank, combine_at(span.first) or 0) for span in spans), default=None)
    final_rank = combine_at(float("inf"))
    return FailureModeSummary(
        name,
        mode,
        quiet_state if worst_rank is None else RANK_NAMES[worst_rank],
        quiet_state if final_rank is None else RANK_NAMES[final_rank],
        "" if final_rank is None else mode.actions.get_action(final_rank),
        sorted(spans, key=lambda span: (span.last is not None, -span.evidence.rank, span.first)),
        unchecked,
    )


def _build_schedule(record: ReportRecord, entries: Sequence[LogEntry]) -> list[ScheduleEntry]:
    """Return the schedule as of the period's end. Without a gateway's log, nothing is known of inspections."""
    inspection_times = {e.channel: get_effective_time(e) for e in entries if e.event == INSPECTED}
    items = record.site.inspection_items if record.log is not None else {}
    schedule = [
        ScheduleEntry(name, "item", item.interval, inspection_times.get(name)) for name, item in items.items()
    ]
    times = defaultdict(list, {name: series.times[-1:].tolist() for name, series in record.readings.items()})
    for remark in record.remarks:
        times[remark.channel] += [remark.time] * (bool(remark.state) and remark.time <= record.period.last)
    return schedule + [
        ScheduleEntry(name, "channel", channel.interval, max(times[name], default=None))
        for name, channel in record.site.channels.items()
        if channel.interval
    ]


def _list_finding_spans(entries: Sequence[LogEntry]) -> list[EvidenceSpan]:
    """Return a span for each finding in the sorted `entries`. It lasts until the next entry of its item."""
    spans, next_times = [], dict[str, int]()
    for entry in reversed(entries):
        time = get_effective_time(entry)
        if entry.level in RANK_NAMES:
            evidence = Evidence(entry.channel, RANK_NAMES.index(entry.level), is_finding=True)
            spans.append(
                EvidenceSpan(evidence, time, next_times.get(entry.channel), f"{entry.note} ({entry.by})")
            )
        next_times[entry.channel] = time
    return spans


def _is_evidence(site: Site, mode: FailureMode, episode: AlertEpisode) -> bool:
    movements = []
    if (score := episode.worst) and not _is_turbidity(episode):
        excess = failure_modes.compute_limit_excess(site, score.point, score.time, score.measured)
        velocity = parse_velocity(score.reason) if score.is_emergency else 0.0
        departure = score.measured - score.expected
        movements = [excess, velocity, 0.0 if math.isnan(departure) else departure]
    direction = failure_modes.get_harmful_direction(site, mode, episode.channel)
    return episode.channel in mode.channels and failure_modes.is_harmful(direction, movements)


def _to_span(episode: AlertEpisode) -> EvidenceSpan:
    rank = 2 if episode.is_emergency else RANK_NAMES.index(episode.level)
    return EvidenceSpan(
        Evidence(episode.channel, rank, _is_turbidity(episode)), episode.first, episode.last, episode.reason
    )


def _is_turbidity(episode: AlertEpisode) -> bool:
    return TURBID_REASON in episode.reason.lower()
