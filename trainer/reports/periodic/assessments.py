"""The engineer's assessments and recommendations in a report, and their log for a site that has no gateway.

That log is a file beside the site file, with one JSON object a line. Entries are only ever added.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from filelock import FileLock

from edge_runtime.alerts import assessments
from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.assessments import Recommendation
from edge_runtime.files import replace_atomically
from trainer.reports.periodic.period import Period, ReportError


class Statements(NamedTuple):
    """What the engineer has recorded for one period."""

    assessments: list[LogEntry]
    # The recommendations made by the period's end, and not closed before its start; open first.
    recommendations: list[Recommendation]


def select_statements(log: Sequence[LogEntry], period: Period) -> Statements:
    """Return the assessments in `log` that concern `period`, and the recommendations that were open during it."""
    recommendations = [
        Recommendation(made, closed)
        for made, closed in assessments.list_recommendations(log)
        if (made.time or 0) <= period.last and (not closed or (closed.time or 0) >= period.first)
    ]
    return Statements(
        [entry for entry in log if entry.event == assessments.ASSESSED and period.contains_time(entry.time)],
        sorted(recommendations, key=lambda recommendation: bool(recommendation.closed)),
    )


def get_log_path(site_file: Path) -> Path:
    """Return the path of the log that belongs to `site_file`: `NAME-assessments.jsonl` beside `NAME.toml`."""
    return site_file.with_name(f"{site_file.stem}-assessments.jsonl")


def read_log_file(path: Path) -> list[LogEntry]:
    """Return the entries in the file at `path`, or none if it does not exist. Raises ReportError for a bad line."""
    entries = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        try:
            if line.strip():
                fields = LogEntry(0, "")._asdict() | msgspec.json.decode(line, type=dict[str, Any])
                entries.append(msgspec.convert(list(fields.values()), LogEntry))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ReportError(f"{path}, line {number}: not an entry of the log: {error}") from None
    return entries


def append_to_log_file(path: Path, entries: Iterable[LogEntry]) -> list[LogEntry]:
    """Validate `entries`, add those that are new to the file at `path`, and return them all as stored.

    Raises DamsightError, and adds none, if one is invalid.
    """
    with FileLock(path.with_name(f".{path.name}.lock")):
        log, stored_entries = read_log_file(path), []
        for entry in entries:
            stored_entries.append(stored_entry := assessments.complete_entry(entry, log))
            if stored_entry not in log:
                log.append(stored_entry)
        rows = ({key: value for key, value in entry._asdict().items() if value != ""} for entry in log)
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.Encoder().encode_lines(rows))
    return stored_entries
