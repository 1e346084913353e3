"""The engineer's assessments and recommendations, as entries of the log.

An entry's `time` is a moment in the period that it concerns, and its `kind` is the recommendation's id, such as "R3".
"""

from collections.abc import Sequence
from typing import NamedTuple

from edge_runtime.alerts.alert import AlertError, LogEntry, validate_author_and_note

ASSESSED, RECOMMENDED, CLOSED = EVENTS = ("assessed", "recommended", "recommendation closed")


class Recommendation(NamedTuple):
    """The entry that made a recommendation, and the one that closed it, if any."""

    made: LogEntry
    closed: LogEntry | None


def list_recommendations(log: Sequence[LogEntry]) -> list[Recommendation]:
    """Return the recommendations in `log`, in its order."""
    closings = {entry.kind: entry for entry in log if entry.event == CLOSED}
    return [Recommendation(entry, closings.get(entry.kind)) for entry in log if entry.event == RECOMMENDED]


def complete_entry(entry: LogEntry, log: Sequence[LogEntry]) -> LogEntry:
    """Return `entry`, whose event is one of `EVENTS`, ready to be appended to `log`, with a new recommendation's id.

    If `log` already has the same statement, that entry is returned, so that a repeated command adds nothing. Raises
    AlertError if the name or the text is invalid, or if `entry` closes a recommendation that is not open.
    """
    entry = entry._replace(by=entry.by.strip(), note=entry.note.strip(), kind=entry.kind.strip().upper())
    validate_author_and_note(entry.by, entry.note)
    if not entry.note:
        raise AlertError("the text must not be empty")
    for earlier in log:
        is_same_subject = earlier.kind == entry.kind if entry.event == CLOSED else earlier.time == entry.time
        if is_same_subject and (earlier.event, earlier.by, earlier.note) == (
            entry.event,
            entry.by,
            entry.note,
        ):
            return earlier
    recommendations = list_recommendations(log)
    if entry.event == RECOMMENDED:
        return entry._replace(kind=f"R{len(recommendations) + 1}")
    open_ids = [made.kind for made, closed in recommendations if not closed]
    if entry.event == CLOSED and entry.kind not in open_ids:
        raise AlertError(
            f"{entry.kind[:20]!r} is not an open recommendation: the open ones are {', '.join(open_ids) or 'none'}"
        )
    return entry


def format_confirmation(entry: LogEntry) -> str:
    """Return the sentence that tells the engineer that `entry` is stored."""
    if entry.event == ASSESSED:
        return "The assessment is recorded."
    return f"Recommendation {entry.kind} is {'closed' if entry.event == CLOSED else 'recorded'}."
