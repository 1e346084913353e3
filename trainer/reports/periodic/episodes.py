"""The period's alarms and watches, each with its true start, its worst reading and the actions taken on it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from edge_runtime.alerts.alert import LogEntry
from edge_runtime.readings import Indices
from edge_runtime.scoring.score import Score
from trainer.reports.periodic.period import Period
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.periodic.wording import rewrite_reason

_START_EVENTS, _END_EVENTS = ("raised", "rose", "recurred"), ("returned", "closed")


@dataclass
class AlertEpisode:
    """An alert, or without a gateway's log a run of readings that would have raised one."""

    channel: str  # empty where it concerns the whole site
    level: str  # the highest that it had reached by the period's end
    first: int
    last: int | None  # None if it was still active at the period's end
    reason: str
    kind: str = "behaviour"
    id: str = ""
    actions: list[LogEntry] = field(default_factory=list)  # what people did, also after the period
    worst: Score | None = None  # of its flagged readings in the period

    @property
    def is_emergency(self) -> bool:
        """Whether one of its readings in the period was an emergency."""
        return self.worst is not None and self.worst.is_emergency


def get_score(scores: pd.DataFrame, row: int) -> Score:
    """Return the score at position `row` of the table `scores`."""
    return Score._make(scores.iloc[row].tolist()[: len(Score._fields)])


def find_worst_score(scores: pd.DataFrame, rows: Indices) -> Score | None:
    """Return the worst of one point's `scores` at `rows`, or None if there are none.

    An emergency is worse than an alarm, and an alarm than a watch. Then the larger departure is worse, or without
    an expected value the reading that is farther from the point's median.
    """
    if not len(rows):
        return None
    measured, expected = scores["measured"].to_numpy(), scores["expected"].to_numpy()[rows]
    sizes = np.abs(measured[rows] - np.where(np.isnan(expected), np.median(measured), expected))
    is_alarm = scores["status"].to_numpy()[rows] == "alarm"
    is_emergency = is_alarm & (scores["cause"].to_numpy()[rows] == "acceleration")
    return get_score(scores, int(rows[np.lexsort((sizes, is_alarm, is_emergency))[-1]]))


def list_flagged_runs(scores: pd.DataFrame, period: Period, earlier_start: int | None) -> list[AlertEpisode]:
    """Return an episode for each run of one point's watch or alarm `scores` that reaches into `period`.

    `earlier_start` is the start of the run that was open before the first of `scores`, if one was. Invalid and
    unrated readings neither start nor end a run.
    """
    times, statuses = scores["time"].to_numpy(), scores["status"].to_numpy()
    rated_rows = np.flatnonzero((statuses != "fault") & (statuses != "unrated"))
    edges = np.flatnonzero(np.diff(statuses[rated_rows] != "normal", prepend=False, append=False))
    runs = []
    for start, stop in edges.reshape(-1, 2).tolist():
        rows, last = rated_rows[start:stop], int(times[rated_rows[stop]]) if stop < len(rated_rows) else None
        if last is not None and last <= period.first:
            continue
        first = earlier_start if not start and earlier_start is not None else int(times[rows[0]])
        worst = find_worst_score(scores, rows[times[rows] >= period.first])
        latest = worst or get_score(scores, int(rows[-1]))
        runs.append(
            AlertEpisode(latest.point, latest.status, first, last, rewrite_reason(latest.reason), worst=worst)
        )
    return runs


def list_logged_episodes(record: ReportRecord) -> list[AlertEpisode]:
    """Return the alerts of the gateway's log that were active at any time in the period."""
    entries_by_alert = defaultdict(list)
    for entry in record.log or []:
        if entry.alert:
            entries_by_alert[entry.alert].append(entry)
    episodes = (_build_logged_episode(entries, record) for entries in entries_by_alert.values())
    return [episode for episode in episodes if episode]


def merge_point_episodes(
    logged: list[AlertEpisode], runs: list[AlertEpisode], scores: pd.DataFrame, period: Period
) -> Iterator[AlertEpisode]:
    """Yield one point's `logged` episodes with their worst readings, and those `runs` that the log does not cover."""
    behaviour = [episode for episode in logged if episode.kind == "behaviour"]
    for episode in behaviour:
        times, statuses = scores["time"].to_numpy(), scores["status"].to_numpy()
        is_within = (times >= max(episode.first, period.first)) & (times <= (episode.last or period.last))
        # An episode that a person closed ends at the clock's time, which may lie past later episodes' readings.
        is_within &= times < min(
            (other.first for other in behaviour if other.first > episode.first), default=math.inf
        )
        is_flagged = (statuses == "alarm") | (statuses == "watch")
        episode.worst = find_worst_score(scores, np.flatnonzero(is_within & is_flagged))
    yield from logged
    for run in runs:
        if not any(
            episode.first <= (run.last or math.inf) and run.first <= (episode.last or math.inf)
            for episode in behaviour
        ):
            yield run


def _build_logged_episode(entries: list[LogEntry], record: ReportRecord) -> AlertEpisode | None:
    """Build the episode from one alert's log `entries`, or return None if it lies outside the period.

    It uses the readings' times, so a reading that arrives late counts for the period in which it was taken.
    """

    def get_effective_time(entry: LogEntry) -> int:
        return entry.at if entry.time is None else entry.time

    period, last_entry = record.period, entries[-1]
    if last_entry.alert not in record.open_alerts and last_entry.event == "accepted":
        entries = [*entries, last_entry._replace(event="closed", by="")]  # acceptance closed the alert
    transitions = [
        entry
        for entry in entries
        if entry.event in _START_EVENTS + _END_EVENTS and get_effective_time(entry) <= period.last
    ]
    if not (start_entries := [entry for entry in transitions if entry.event in _START_EVENTS]):
        return None
    last = get_effective_time(transitions[-1]) if transitions[-1].event in _END_EVENTS else None
    if last is not None and last < period.first:
        return None
    most_severe = max(start_entries, key=lambda entry: entry.level == "alarm")
    actions = [entry for entry in entries if entry.by]
    first = min(map(get_effective_time, start_entries))
    return AlertEpisode(
        most_severe.channel,
        most_severe.level,
        first,
        last,
        rewrite_reason(most_severe.note),
        most_severe.kind,
        most_severe.alert,
        actions,
    )
