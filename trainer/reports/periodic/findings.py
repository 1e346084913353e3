"""Collects what the record shows of each load and point, and ranks the points."""

from collections import defaultdict

import numpy as np
import pandas as pd

from edge_runtime.readings import Series
from edge_runtime.scoring.event_change import (
    UNKNOWN_LOAD_CAUSES,
    ScoreColumns,
    assess_event_change,
    compute_departures,
)
from edge_runtime.site.channels import Channel
from trainer.data_review import review_data
from trainer.reports.periodic import episodes
from trainer.reports.periodic.assessments import select_statements
from trainer.reports.periodic.changes import list_record_changes
from trainer.reports.periodic.completeness import (
    Completeness,
    Extreme,
    find_new_extremes,
    measure_completeness,
)
from trainer.reports.periodic.concerns import list_concerns
from trainer.reports.periodic.failure_modes import summarise_surveillance
from trainer.reports.periodic.ranking import rank_points
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.periodic.summaries import ChannelSummary, PointFinding
from trainer.reports.periodic.wording import describe_score
from trainer.trends import analyse_trends
from trainer.trends.loads import get_plausible_measurements


class Findings:
    """The assessment of every load and point in a `ReportRecord`.

    `points` is in the site file's order, and `groups` by rank. `data_findings` are those of the data review, which
    the trends follow.
    """

    def __init__(self, record: ReportRecord) -> None:
        self.record, site = record, record.site
        review = review_data(site, record.readings)
        self.trends, self.data_findings = analyse_trends(review.site, review.readings), review.findings
        self.record_changes = list_record_changes(record)
        self.statements = select_statements([*(record.log or []), *record.file_log], record.period)
        self.loads = [ChannelSummary(*self._summarise_channel(name)) for name in site.loads]
        scores, logged = dict(iter(record.scores.groupby("point"))), defaultdict(list)
        for episode in episodes.list_logged_episodes(record):
            logged[episode.channel].append(episode)
        self.points = [
            self._assess_point(number, name, scores.get(name, record.scores[:0]), logged.pop(name, []))
            for number, name in enumerate(site.points, 1)
        ]
        self.groups = rank_points(self.points)
        episode_lists = (*logged.values(), *(point.episodes for point in self.points))
        self.episodes = sorted(
            (episode for channel_episodes in episode_lists for episode in channel_episodes),
            key=lambda episode: (episode.first, episode.channel),
        )
        self.surveillance = summarise_surveillance(record, self.episodes, self.points)

    @property
    def points_by_rank(self) -> list[PointFinding]:
        """The points, with the one that needs attention most first."""
        return sorted(self.points, key=lambda point: point.rank)

    @property
    def channels(self) -> list[ChannelSummary]:
        """The loads, followed by the points."""
        return [*self.loads, *self.points]

    def _summarise_channel(self, name: str) -> tuple[str, Channel, Series, Completeness, list[Extreme]]:
        site, readings, period = self.record.site, self.record.readings, self.record.period
        valid = get_plausible_measurements(site, name, readings)
        channel_completeness = measure_completeness(readings.get(name, Series.from_arrays()), valid, period)
        return name, site.channels[name], valid, channel_completeness, find_new_extremes(name, valid, period)

    def _assess_point(
        self, number: int, name: str, scores: pd.DataFrame, logged: list[episodes.AlertEpisode]
    ) -> PointFinding:
        record, analysis = self.record, self.trends.points.get(name)
        times, expected = scores["time"].to_numpy(), scores["expected"].to_numpy()
        measured, departures = compute_departures(
            record.site.channels[name], times, scores["measured"].to_numpy(), expected
        )
        scores = scores.assign(measured=measured, departure=departures)
        runs = episodes.list_flagged_runs(scores, record.period, record.flagged_since.get(name))
        point = PointFinding(
            *self._summarise_channel(name),
            number,
            scores,
            analysis,
            self.trends.skip_reasons.get(name, ""),
            list(episodes.merge_point_episodes(logged, runs, scores, record.period)),
            runs,
        )
        for episode in point.episodes:
            if episode.worst:
                episode.reason = describe_score(episode.worst, point.format_value, record.site.timezone)
        is_valid = scores["status"].to_numpy() != "fault"
        if len(rows := np.flatnonzero(is_valid & (times >= record.period.first))):
            point.latest = episodes.get_score(scores, int(rows[-1]))
        if record.event is not None and (point.completeness.due or point.latest):
            half_widths = scores["upper"].to_numpy() - expected
            has_unknown_loads = scores["cause"].isin(UNKNOWN_LOAD_CAUSES).to_numpy()
            columns = ScoreColumns(times, departures, expected, half_widths, has_unknown_loads)
            point.change = assess_event_change(
                record.event,
                point.valid,
                columns.select_rows(is_valid),
                analysis.fit.correct_for_loads if analysis and analysis.fit else None,
            )
        point.concerns = list_concerns(point, record)
        return point
