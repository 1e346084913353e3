"""Appends the engineer's assessments and recommendations to the log."""

from edge_runtime.actions.action import Request, Result
from edge_runtime.actions.definitions.assessments import (
    AssessRequest,
    CloseRecommendationRequest,
    RecommendRequest,
)
from edge_runtime.actions.writer import Writer
from edge_runtime.alerts import assessments
from edge_runtime.alerts.alert import LogEntry


def record_assessment(writer: Writer, request: AssessRequest) -> Result:
    """Log an assessment. Raises AlertError if its name or text is invalid."""
    return _append_entry(writer, request, assessments.ASSESSED, request.time)


def record_recommendation(writer: Writer, request: RecommendRequest) -> Result:
    """Log a recommendation, and return its id in the message. Raises AlertError if its name or text is invalid."""
    return _append_entry(writer, request, assessments.RECOMMENDED, request.time)


def close_recommendation(writer: Writer, request: CloseRecommendationRequest) -> Result:
    """Log that a recommendation is closed. Raises AlertError if it is not open."""
    time = writer.clock.now() if request.time is None else request.time
    return _append_entry(writer, request, assessments.CLOSED, time, request.id)


def _append_entry(
    writer: Writer, request: Request, event: str, time: int, recommendation_id: str = ""
) -> Result:
    alert_log = writer.annunciator.alert_log
    earlier_entries = alert_log.list_entries_with_events(assessments.EVENTS)
    entry = assessments.complete_entry(
        LogEntry(
            writer.clock.now(), event, kind=recommendation_id, time=time, by=request.by, note=request.note
        ),
        earlier_entries,
    )
    if entry not in earlier_entries:
        alert_log.append_entries([entry])
    return Result(assessments.format_confirmation(entry))
