"""The page's CSV downloads, formatted for spreadsheets: local times, units and descriptive file names."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from itertools import batched, chain
from urllib.parse import quote

from bottle import response

from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.log import AlertLog
from edge_runtime.scoring.score import escape_formula
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.times import DAY, to_datetime
from edge_runtime.web.readings import ReadingRow, list_readings

_BATCH_DURATION = 30 * DAY  # bounds the readings in memory
_ROWS_PER_CHUNK = 500


def stream_readings_csv(site: Site, archive: Archive, name: str, first: int, last: int) -> Iterator[str]:
    """Stream the readings of channel `name` from `first` to `last` as CSV, with their scores where they exist."""
    zone, unit = site.timezone, site.channels[name].unit
    annotated_times = [time for time, _ in archive.get_manual_entry_keys(first, last, name)]
    first, last = archive.clip_time_range(name, first, last)
    bounds = [*annotated_times, first, last] if first <= last else annotated_times
    starts = range(min(bounds), max(bounds) + 1, _BATCH_DURATION) if bounds else []
    batches = (
        list_readings(site, archive, name, start, min(start + _BATCH_DURATION - 1, max(bounds)))
        for start in starts
    )
    rows = (
        (_format_local_time(row.time, zone), f"UTC{to_datetime(row.time, zone):%z}", name, unit, *row[1:])
        for row in chain.from_iterable(batches)
    )
    dates = (
        [f"{_format_local_time(min(bounds), zone)[:10]} to {_format_local_time(max(bounds), zone)[:10]}"]
        if bounds
        else []
    )
    return _stream_csv(
        [site.name, name, *dates], ("time", "offset", "channel", "unit", *ReadingRow._fields[1:]), rows
    )


def stream_log_csv(site: Site, archive: Archive, channel: str) -> Iterator[str]:
    """Stream the log as CSV, newest first. An empty `channel` selects all entries."""
    zone = site.timezone
    rows = (
        (
            *(_format_local_time(cell, zone) if isinstance(cell, int) else cell for cell in entry),
            f"UTC{to_datetime(entry.at, zone):%z}",
        )
        for _, entry in AlertLog(archive).iter_entries(channel)
    )
    return _stream_csv([site.name, channel, "log"], (*LogEntry._fields, "offset"), rows)


def _stream_csv(
    filename_parts: list[str], header: Iterable[str], rows: Iterator[Iterable[object]]
) -> Iterator[str]:
    filename = re.sub(r"[^\w.+-]+", " ", " ".join(filename_parts)).strip(". ")[:200]
    response.content_type = "text/csv; charset=utf-8"
    response.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quote(filename)}.csv")
    yield "\ufeff" + ",".join(header) + "\n"  # the BOM makes Excel decode the file as UTF-8
    for chunk in batched(rows, _ROWS_PER_CHUNK, strict=False):
        csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows(
            map(_format_cell, row) for row in chunk
        )
        yield buffer.getvalue()


def _format_local_time(time: int, zone: tzinfo) -> str:
    return f"{to_datetime(time, zone):%Y-%m-%d %H:%M:%S}"


def _format_cell(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return "" if math.isnan(value) else f"{value:z.12g}"
        case list():
            return (
                escape_formula(" ".join(map(_format_cell, value)))
                if len(value) > 1
                else "".join(map(_format_cell, value))
            )
    return escape_formula(str(value or ""))
