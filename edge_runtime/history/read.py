"""Read history files into the raw readings of a site's channels."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from edge_runtime.errors import HistoryError
from edge_runtime.history.channels import SeriesSources, assign_series_to_channels, merge_channels
from edge_runtime.history.diagnostics import LineOutcome, WarningLog, format_line_counts, format_name_list
from edge_runtime.history.infer.layout import HeaderOnlyError
from edge_runtime.history.infer.mixed_sensors import reject_mixed_sensors
from edge_runtime.history.table.clock import find_implausible_spans
from edge_runtime.history.table.series import Table
from edge_runtime.history.table.sheets import NoTableError, open_sheets
from edge_runtime.history.tables import read_tables
from edge_runtime.history.vocabulary import is_metadata_heading
from edge_runtime.readings import Readings, Remark
from edge_runtime.scoring.derived import add_derived_readings
from edge_runtime.site.file import Site
from edge_runtime.site.history import History
from edge_runtime.times import SECOND, to_iso

MAX_FOOTER_LINES = 20  # non-table lines after a table that are skipped with a warning


class HistoryContents(NamedTuple):
    """The readings, remarks and warnings that result from reading a set of history files."""

    readings: Readings
    remarks: list[Remark]  # readers' names, their remarks, and states such as dry
    warnings: list[str]  # skipped data and assumptions


def read_history(site: Site, files: Sequence[Path], planned: bool = False) -> Readings:
    """Return the raw, uncalibrated readings of the site's channels that occur in `files`.

    Skipped data and assumptions are logged as warnings. Raises HistoryError if a file cannot be read. If `planned`
    is set, times may be in the future and channels may be missing.
    """
    return _read_contents(site, files, planned=planned).readings


def read_history_with_remarks(site: Site, files: Sequence[Path]) -> HistoryContents:
    """Read like `read_history`, and also return remarks and warnings. The files may contain only states."""
    return _read_contents(site, files, with_remarks=True)


def _read_contents(
    site: Site, files: Sequence[Path], with_remarks: bool = False, planned: bool = False
) -> HistoryContents:
    with WarningLog() as warning_log:
        tables = read_files(files, site.history, site.timezone, warning_log, site.channels)
        reject_mixed_sensors(tables, site.channels, only_if_jumping=True)
        if not planned:
            drop_implausible_times(tables, warning_log)
        channels = {name: channel for name, channel in site.channels.items() if not channel.formula}
        sources_by_channel = assign_series_to_channels(tables, channels)
        readings = merge_channels(sources_by_channel, channels, warning_log)
        remarks = _collect_remarks(sources_by_channel) if with_remarks else []
        present_channels = {*readings, *(remark.channel for remark in remarks)}
        extracted = [
            (table, extracted)
            for table in tables
            for extracted in table.extracted_series
            if len(extracted.series)
        ]
        if not present_channels:
            raise HistoryError(
                f"{format_name_list(map(str, files), 3)}: no readings of any channel of the site "
                f"({format_name_list(channels, 6)}). The files hold: "
                f"{format_name_list(f.name for _, f in extracted) or 'no numbers'}."
            )
        if not planned and (absent := [name for name in channels if name not in present_channels]):
            subject = f"{files[0]} holds" if len(files) == 1 else "the files hold"
            warning_log.add_warning("absent channels", f"{subject} no readings of {format_name_list(absent)}")
        # A description lists every column, but not the sensors of a long-format table (one reading per row).
        undescribed_names = {
            f.name
            for table, f in extracted
            if (table.is_inferred or f.sensor) and not is_metadata_heading(f.name)
        }
        if unused := sorted(
            undescribed_names
            - {f.name for sources in sources_by_channel.values() for _, f in sources}
            - site.channels.keys()
        ):
            warning_log.add_warning(
                "unknown sensors", f"not in the site file, and so not read: {format_name_list(unused, 5)}"
            )
    return HistoryContents(add_derived_readings(site, readings), remarks, warning_log.messages)


def _collect_remarks(sources_by_channel: dict[str, SeriesSources]) -> list[Remark]:
    remark_by_key: dict[tuple[str, int], Remark] = {}
    for name, sources in sources_by_channel.items():
        for remark in (remark for _, extracted in sources for remark in extracted.remarks):
            remark_by_key.setdefault((name, remark.time), remark._replace(channel=name))
    return sorted(remark_by_key.values(), key=lambda remark: (remark.time, remark.channel))


def read_files(
    files: Sequence[Path],
    history: History,
    zone: ZoneInfo,
    warning_log: WarningLog,
    channels: Collection[str] = (),
) -> list[Table]:
    """Return the tables in `files`, using the time zone `zone` where no other applies.

    A column that is named in `channels` holds readings, even if it looks like quality codes.

    Raises HistoryError for a file that gives no readings. A file with only a header, and a workbook's other sheets,
    are skipped with a warning.
    """
    tables: list[Table] = []
    all_errors = []
    for path in dict.fromkeys(files):
        previous_count, errors = len(tables), list[NoTableError]()
        for sheet in open_sheets(path, history.resolve_conventions(path.name).encoding):
            try:
                tables.extend(read_tables(sheet, history, zone, warning_log, channels))
            except NoTableError as error:
                if sheet.line_number > 1 and len(sheet.peek_lines(MAX_FOOTER_LINES + 1)) > MAX_FOOTER_LINES:
                    raise
                errors.append(error)
        if len(tables) == previous_count and not (
            errors and all(isinstance(p, HeaderOnlyError) for p in errors)
        ):
            raise NoTableError("\n".join(map(str, errors[:5])) or f"{path}: it is empty")
        _reject_file_without_readings(path, tables[previous_count:])
        for reason in errors:
            warning_log.add_warning("sheets or files left out", f"left out {reason}")
        all_errors += errors
    if not tables:
        raise NoTableError("\n".join(map(str, all_errors[:5])) or "no history file was given")
    return tables


def _reject_file_without_readings(path: Path, tables: list[Table]) -> None:
    """Raise HistoryError if the `tables` of one file have lines below their headers, but no reading or state."""
    line_counts = sum((table.line_counts for table in tables), Counter[LineOutcome]())
    has_contents = line_counts["with readings"] or any(
        table.has_annotations or any(extracted.error for extracted in table.extracted_series)
        for table in tables
    )
    if not has_contents and line_counts.total() > line_counts["of titles, headers or blanks"]:
        raise HistoryError(
            f"{path} gives no readings, from {format_line_counts(line_counts)}. Check its header and its "
            "delimiter, or leave the file out."
        )


def drop_implausible_times(tables: list[Table], warning_log: WarningLog) -> None:
    """Remove from `tables` the readings whose times are in the future or result from a clock reset, with a warning."""
    table_by_span = {span: table for table in tables for span in table.time_spans}
    for span, reason in find_implausible_spans(list(table_by_span), int(time.time() * SECOND)):
        until = f" and the rows up to {to_iso(span.last)} are" if span.last > span.first else " is"
        warning_log.add_warning(
            "clock jumps", f"{span.location}: {to_iso(span.first)}{until} left out: {reason}"
        )
        for extracted in table_by_span[span].extracted_series:
            times = extracted.series.times
            extracted.series = extracted.series[(times < span.first) | (times > span.last)]
