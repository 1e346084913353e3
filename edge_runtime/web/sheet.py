"""Reads a round's sheet, CSV or a workbook, with the parser for history files. Every row is accounted for."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import WarningLog, format_setting_hint
from edge_runtime.site.file import Site
from edge_runtime.site.history import DateOrder, FileConventions, History
from edge_runtime.web.preview import PreviewRow

if TYPE_CHECKING:
    from edge_runtime.history.table.series import Table

MAX_ROWS = 2000  # the maximum number of readings in one request
_CHOICES = {"dates": ("day-first", "month-first", "year-first"), "decimal": (".", ",")}


class SheetConventions(Struct, frozen=True):
    """The user's choice of date order and decimal mark. Each overrides the site file's `[history]`, unless None."""

    dates: DateOrder | None = None
    decimal: Literal[".", ","] | None = None


class Question(Struct, frozen=True):
    """An ambiguity, described by `text`, that the field `setting` of `SheetConventions` resolves."""

    setting: str
    text: str


class Sheet(Struct, frozen=True):
    """The contents of a sheet. It is empty if there is a `question`."""

    rows: list[PreviewRow] = []  # by time, then in site-file order; those with a `why` cannot be stored
    omissions: list[str] = []  # the lines that gave no row, with the reason
    notes: list[str] = []  # what the parser assumed
    question: Question | None = None


def read_sheet(site: Site, path: Path, conventions: SheetConventions) -> Sheet:
    """Parse the sheet at `path`. Raise HistoryError if it is unreadable or has more than `MAX_ROWS` readings."""
    from edge_runtime.history.read import read_files

    history = _override_conventions(site.history, conventions)
    warning_log = WarningLog(is_itemized=True)
    try:
        tables = read_files([path], history, site.timezone, warning_log, site.channels)
        rows = list(_iter_rows(site, tables, warning_log))
    except HistoryError as error:
        if question := _find_question(str(error)):
            return Sheet(question=question)
        raise
    if len(rows) > MAX_ROWS:
        raise HistoryError(
            f"{path} holds {len(rows):,} readings, and a round may have {MAX_ROWS:,}: "
            "send a history with `damsight feed`"
        )
    if not rows and not warning_log.omissions:
        raise HistoryError(f"{path} holds no readings")
    channel_indices = {name: index for index, name in enumerate(site.channels)}
    rows.sort(key=lambda row: (row.time, channel_indices.get(row.channel, len(channel_indices))))
    return Sheet(_mark_duplicates(rows), warning_log.omissions, warning_log.messages)


def _override_conventions(history: History, conventions: SheetConventions) -> History:
    dates, decimal = conventions.dates, conventions.decimal
    return replace(
        history,
        files=(FileConventions(match="*", dates=dates, decimal=decimal), *history.files),
        tables=tuple(
            replace(table, dates=dates or table.dates, decimal=decimal or table.decimal)
            for table in history.tables
        ),
    )


def _find_question(message: str) -> Question | None:
    """Return the question in the parser's error `message`, if it ends with the hint to set `dates` or `decimal`."""
    for setting, choices in _CHOICES.items():
        for pair in permutations(choices, 2):
            if message.endswith(hint := format_setting_hint(setting, *pair)):
                return Question(setting, message.removesuffix(hint).strip())
    return None


def _iter_rows(site: Site, tables: list[Table], warning_log: WarningLog) -> Iterator[PreviewRow]:
    """Yield a row for each entry in `tables`, except those of derived channels and of metadata columns."""
    from edge_runtime.history.channels import assign_series_to_channels
    from edge_runtime.history.infer.mixed_sensors import reject_mixed_sensors
    from edge_runtime.history.vocabulary import is_metadata_heading

    reject_mixed_sensors(tables, site.channels, only_if_jumping=True)
    sources_by_channel = assign_series_to_channels(tables, site.channels)
    names = {id(series): name for name, sources in sources_by_channel.items() for _, series in sources}
    for name, sources in sources_by_channel.items():
        if len(units := {series.unit for _, series in sources} - {""}) > 1:
            warning_log.add_warning("units", f"{name} is in {' and '.join(sorted(units))}: none is converted")
    for table in tables:
        for series in table.extracted_series:
            if (name := names.get(id(series), series.name)) in site.derived:
                continue
            if name in site.channels and series.error:
                raise HistoryError(series.error)
            if name in site.channels or (
                (table.is_inferred or series.sensor) and not is_metadata_heading(name)
            ):
                for time, value, state, by, note, problem in series.entries:
                    yield PreviewRow(
                        name, time, value, state, by, note, "refused" if problem else "new", problem
                    )


def _mark_duplicates(rows: list[PreviewRow]) -> list[PreviewRow]:
    """Return `rows` without exact duplicates, and with different readings of one channel and time as conflicts."""
    readings_by_key = defaultdict(set)
    for row in rows:
        if not row.is_remark:
            readings_by_key[row.channel, row.time].add((row.value, row.state))
    return [
        row._replace(verdict="conflict", why="the sheet has another reading for this time")
        if not row.is_remark and not row.why and len(readings_by_key[row.channel, row.time]) > 1
        else row
        for row in dict.fromkeys(rows)
    ]
