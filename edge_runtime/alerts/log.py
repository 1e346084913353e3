"""Database storage for one site's alerts and alert log.

A closed alert remains only in the log, which is never pruned.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import TextIO

import msgspec

from edge_runtime.alerts.alert import Alert, LogEntry, sort_by_severity
from edge_runtime.scoring.score import escape_formula
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.store.log import AlertTable, LogTable
from edge_runtime.times import to_iso


class AlertLog:
    """Reads and writes the `alerts` and `log` tables for the site of `archive`."""

    def __init__(self, archive: Archive) -> None:
        self._alerts, self._log = AlertTable(archive), LogTable(archive)
        self.save_count = 0  # so that a caller can cache what it derives from the alerts

    def save_alerts(self, alerts: Iterable[Alert]) -> None:
        """Insert or update `alerts`, and delete those that are closed with no pending notification."""
        for alert in alerts:
            self.save_count += 1
            if alert.state == "closed" and not alert.news:
                self._alerts.delete_alert(alert.id)
            else:
                self._alerts.put_alert(alert.id, msgspec.json.encode(alert))

    def append_entries(self, entries: Iterable[LogEntry]) -> None:
        """Append `entries` to the log."""
        self._log.append_rows(entries)

    def has_entry(self, entry: LogEntry) -> bool:
        """Return whether the log contains an entry equal to `entry`."""
        return self._log.has_row(entry)

    def find_alert(self, alert_id: str) -> Alert | None:
        """Return the stored alert `alert_id`, or None."""
        return (
            msgspec.json.decode(content, type=Alert)
            if (content := self._alerts.find_alert(alert_id))
            else None
        )

    def load_alerts(self) -> list[Alert]:
        """Return the open alerts, and the closed ones with a pending notification."""
        return [msgspec.json.decode(content, type=Alert) for content in self._alerts.read_alerts()]

    def list_open_alerts(self) -> list[Alert]:
        """Return the open alerts, the most severe first."""
        return sort_by_severity([alert for alert in self.load_alerts() if alert.state != "closed"])

    def iter_entries(self, channel: str = "", before: int = FOREVER) -> Iterator[tuple[int, LogEntry]]:
        """Yield (number, entry) pairs, newest first, starting after entry number `before`.

        An empty `channel` selects all channels.
        """
        return ((number, LogEntry._make(row)) for number, row in self._log.iter_rows(channel, before))

    def list_entries_between(self, first: int, last: int) -> list[LogEntry]:
        """Return the entries whose `at` is from `first` to `last`, in the order of insertion."""
        return list(map(LogEntry._make, self._log.list_rows_between(first, last)))

    def list_entries_after(self, number: int) -> list[LogEntry]:
        """Return the entries inserted after entry `number`, in that order."""
        return list(map(LogEntry._make, self._log.list_rows_after(number)))

    def list_entries_with_events(self, events: Sequence[str]) -> list[LogEntry]:
        """Return the entries whose event is one of `events`, in the order of insertion."""
        return list(map(LogEntry._make, self._log.list_rows_with_events(events)))

    def list_raise_times(self, channel: str, first: int, last: int) -> list[int]:
        """Return the reading times from `first` to `last` at which alerts on `channel` were raised, rose or
        recurred.
        """
        return self._log.list_raise_times(channel, first, last)


def write_log_csv(entries: Iterable[LogEntry], zone: tzinfo, file: TextIO) -> None:
    """Write `entries` to `file` as CSV with a header row. Times are ISO 8601 in `zone`."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(LogEntry._fields)
    writer.writerows(
        [to_iso(cell, zone) if isinstance(cell, int) else escape_formula(cell or "") for cell in entry]
        for entry in entries
    )
