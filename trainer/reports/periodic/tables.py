"""The periodic report's figures, as the tables that are written beside it. docs/reports.md names their columns."""

from collections.abc import Callable, Iterable

import pandas as pd

from edge_runtime.readings import thin_series
from edge_runtime.scoring.event_change import EventChange
from edge_runtime.scoring.score import Score
from edge_runtime.times import DAY, to_iso
from trainer.reports.periodic.changes import RecordChange
from trainer.reports.periodic.completeness import Extreme
from trainer.reports.periodic.findings import Findings
from trainer.trends.table import build_trend_table

CORRECTED_SAMPLE_SIZE = 400  # readings per point


def _build_table(columns: str, rows: Iterable[Iterable[object]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=columns.split())


def _build_point_table(findings: Findings) -> pd.DataFrame:
    def get_score_columns(score: Score | None) -> tuple[object, ...]:
        return (
            (score.time, score.measured, score.expected, score.lower, score.upper) if score else (None,) * 5
        )

    leaders = {
        point.name: group.leader.name * (len(group.points) > 1)
        for group in findings.groups
        for point in group.points
    }
    rows = (
        (
            point.name,
            point.number,
            point.channel.unit,
            point.grade,
            *get_score_columns(point.latest),
            " ".join([*point.reasons, point.group_remark]).strip(),
            point.rank,
            point.is_emergency,
            leaders[point.name],
        )
        for point in findings.points
    )
    return _build_table(
        "point number unit status time measured expected lower upper reasons rank emergency group", rows
    )


def _build_completeness_table(findings: Findings) -> pd.DataFrame:
    rows = (
        (
            channel.name,
            counts.spacing and counts.spacing / DAY,
            counts.due,
            counts.taken,
            counts.missed,
            counts.invalid,
            counts.longest_gap / DAY,
        )
        for channel in findings.channels
        for counts in [channel.completeness]
    )
    return _build_table("channel spacing_days due taken missed invalid longest_gap_days", rows)


def _build_alert_table(findings: Findings) -> pd.DataFrame:
    timezone = findings.record.site.timezone
    rows = (
        (
            *(
                episode.id,
                episode.channel,
                episode.kind,
                episode.level,
                episode.first,
                episode.last,
                episode.reason,
            ),
            "; ".join(
                f"{to_iso(action.at, timezone)} {action.event} by {action.by}: {action.note}".removesuffix(
                    ": "
                )
                for action in episode.actions
            ),
        )
        for episode in findings.episodes
    )
    return _build_table("id channel kind level first last reason actions", rows)


def _build_corrected_table(findings: Findings) -> pd.DataFrame:
    """Return the corrected readings for a sample of each point's full record and for all its readings in the
    period.
    """
    tables = []
    for name, analysis in findings.trends.points.items():
        measured = findings.trends.measured[name]
        series = thin_series(measured, CORRECTED_SAMPLE_SIZE).merge_series(
            measured.slice_period(*findings.record.period)
        )
        corrected, trend = (
            analysis.fit.correct_for_loads(series).values,
            analysis.fit.predict_trend(series.times),
        )
        columns = {"measured": series.values, "corrected": corrected, "trend": trend}
        tables.append(pd.DataFrame({"time": series.times, "point": name} | columns))
    return pd.concat(tables) if tables else _build_table("time point measured corrected trend", [])


def _build_assessment_table(findings: Findings) -> pd.DataFrame:
    statements = findings.statements
    entries = [
        *statements.assessments,
        *(entry for pair in statements.recommendations for entry in pair if entry),
    ]
    return _build_table(
        "what id time by at text", ((e.event, e.kind, e.time, e.by, e.at, e.note) for e in entries)
    )


def _build_event_table(findings: Findings) -> pd.DataFrame:
    rows = ((point.name, point.channel.unit, *point.change) for point in findings.points if point.change)
    return _build_table(" ".join(("point", "unit", *EventChange._fields)), rows)


TABLES: dict[str, Callable[[Findings], pd.DataFrame]] = {
    "points": _build_point_table,
    "trends": lambda findings: build_trend_table(findings.record.site, findings.trends),
    "scores": lambda findings: (s := findings.record.scores)[s["time"] >= findings.record.period.first],
    "corrected": _build_corrected_table,
    "readings": _build_completeness_table,
    "extremes": lambda findings: _build_table(
        " ".join(Extreme._fields), (extreme for channel in findings.channels for extreme in channel.extremes)
    ),
    "alerts": _build_alert_table,
    "changes": lambda findings: _build_table(" ".join(RecordChange._fields), findings.record_changes),
    "assessments": _build_assessment_table,
    "event": _build_event_table,
}
