"""Read sensor positions from a table with one row per sensor."""

import re
from collections.abc import Iterator
from pathlib import Path

from edge_runtime.errors import HistoryError
from edge_runtime.history import vocabulary
from edge_runtime.history.diagnostics import WarningLog, format_name_list, format_setting_hint, quote_cell
from edge_runtime.history.infer.layout import rank_delimiters
from edge_runtime.history.table.header import Row, split_rows, to_names
from edge_runtime.history.table.numbers import detect_decimal_mark, is_blank, parse_number
from edge_runtime.history.table.sheets import Sheet, open_sheets
from edge_runtime.site.file import MAX_CHANNELS, Coordinates
from edge_runtime.site.history import HEAD_LINES, History
from edge_runtime.site.units import METRES_PER_UNIT
from trainer.history.draft.discovery import DiscoveredChannel

type Position = tuple[float, ...]  # east and north, or chainage and offset, and perhaps elevation, in metres
_HEADINGS: dict[Coordinates, tuple[re.Pattern[str], ...]] = {
    "chainage-offset": vocabulary.CHAINAGE_COORDINATES,
    "east-north": vocabulary.COORDINATES,
}
_STATION = re.compile(r"(?i)(?:ch|sta|k|pk)?\.? ?(-?)(\d{1,6}) ?([+-]) ?(\d{2,3})([.,]\d+)?")
_SIDE = re.compile(r"(?i)\b([ud])/?s\b|(?<=\d)([ud])/?s\b")


def read_positions(
    path: Path, history: History, warning_log: WarningLog
) -> tuple[Coordinates, dict[str, Position]]:
    """Return the kind of coordinates and the positions by sensor name, from the first sheet that has their headings.

    Raises HistoryError if there is no such sheet, it has too many rows or its decimal mark is ambiguous.
    """
    conventions = history.resolve_conventions(path.name)
    for sheet in open_sheets(path, conventions.encoding):
        lines = sheet.peek_lines(HEAD_LINES + MAX_CHANNELS)
        for delimiter in rank_delimiters(lines, sheet.title is not None):
            rows = list(split_rows(lines, delimiter, sheet.title is None))
            for row_index, (_, header) in enumerate(rows[:HEAD_LINES]):
                for kind, patterns in _HEADINGS.items():
                    if not (columns := _find_position_columns(header, patterns)):
                        continue
                    if len(sheet.peek_lines(len(lines) + 1)) > len(lines):
                        raise HistoryError(f"{sheet} lists more than {MAX_CHANNELS:,} sensors")
                    mark = conventions.decimal or ("." if delimiter == "," else None)
                    return kind, dict(_parse_positions(sheet, rows[row_index:], columns, mark, warning_log))
    raise HistoryError(
        f"{path} needs a header such as Sensor, East, North, Elevation or Sensor, Chainage, Offset, Elevation, "
        "with positions in metres"
    )


def _find_position_columns(header: Row, axis_patterns: tuple[re.Pattern[str], ...]) -> list[int]:
    """Return the columns of the sensor and of each of `axis_patterns`, or [] if one but the last is missing."""
    headings = list(map(vocabulary.remove_bracketed_unit, header))
    patterns = (
        vocabulary.SENSOR,
        vocabulary.LOCATION,
        vocabulary.NAME,
        vocabulary.compile_keyword_pattern("^id$"),
    )
    names = [
        column_index
        for pattern in patterns
        for column_index, heading in enumerate(headings)
        if pattern.search(heading)
    ]
    east, north, elevation = (
        [column_index for column_index, text in enumerate(headings) if axis.search(text)]
        for axis in axis_patterns
    )
    # "Station" may be either.
    names = [column_index for column_index in names if column_index not in east[:1]]
    return names[:1] + east[:1] + north[:1] + elevation[:1] if names and east and north else []


def _parse_positions(
    sheet: Sheet, rows: list[tuple[int, Row]], columns: list[int], mark: str | None, warning_log: WarningLog
) -> Iterator[tuple[str, Position]]:
    header = rows[0][1]
    scales = [
        METRES_PER_UNIT.get(vocabulary.extract_unit(header[column_index]).lower(), 1.0)
        for column_index in columns[1:]
    ]
    table = [
        (index, [to_names(row, len(header))[column_index] for column_index in columns])
        for index, row in rows[1:]
    ]
    for _, row in table:
        row[1:3] = _convert_station(row[1]), _convert_side(row[2])
    mark = detect_decimal_mark(cell for _, row in table for cell in row[1:]) or mark
    for index, (name, *cells) in table:
        numbers = [parse_number(cell) for cell in cells[: 2 if is_blank(cells[-1]) else 3]]
        if not mark and any(number and number.is_ambiguous for number in numbers):
            raise HistoryError(
                f"{sheet.format_location(index + 1)}: a mark may be a decimal mark or a thousands mark. "
                f"{format_setting_hint('decimal', '.', ',')}"
            )
        values = [number.get_value(number.decimal_mark or mark or ".") for number in numbers if number]
        if name and len(values) == len(numbers):
            metres = (round((value or 0) * scale, 4) for value, scale in zip(values, scales, strict=False))
            yield name, tuple(metres)
        elif name and name != vocabulary.sanitize_name(header[columns[0]]):
            warning_log.add_warning(
                "sensors without a position",
                f"{sheet.format_location(index + 1)}: {quote_cell(name)} has no position",
            )


def _convert_station(cell: str) -> str:
    """Rewrite a chainage such as "1+234.5", "12+34.5" or "0-012.5" as a plain number. Return any other unchanged."""
    if not (match := _STATION.fullmatch(cell)):
        return cell
    sign, station, separator, remainder, decimals = match.groups("")
    return f"{'-' if sign or separator == '-' else ''}{int(station + remainder)}{decimals}{'0' * (len(decimals) == 4)}"


def _convert_side(cell: str) -> str:
    """Rewrite an offset such as "12 U/S", "DS 12" or "0+012" as a number that is positive downstream."""
    side = _SIDE.search(cell)
    number = _convert_station(_SIDE.sub("", cell).strip())
    return f"-{number.lstrip('+-')}" if side and side[0][0] in "uU" else number


def assign_positions(
    channels: list[DiscoveredChannel], positions: dict[str, Position], warning_log: WarningLog
) -> dict[str, Position]:
    """Return positions by channel.

    A channel uses the sensor whose name is the longest whole-word prefix of its own.
    """
    sensors = {vocabulary.fold_name(name): name for name in positions}
    sensor_by_channel = {}
    for channel in (channel for channel in channels if channel.role):
        tokens = vocabulary.fold_name(channel.name).split()
        prefixes = (" ".join(tokens[:count]) for count in range(len(tokens), 0, -1))
        if sensor := next((sensors[prefix] for prefix in prefixes if prefix in sensors), None):
            sensor_by_channel[channel.name] = sensor
    if unused := sorted(positions.keys() - sensor_by_channel.values()):
        warning_log.add_warning(
            "positions", f"These sensors have a position but no channel: {format_name_list(unused)}"
        )
    if points_without_position := [
        c.name for c in channels if c.role == "point" and c.name not in sensor_by_channel
    ]:
        warning_log.add_warning(
            "positions", f"These points have no position: {format_name_list(points_without_position)}"
        )
    return {name: positions[sensor] for name, sensor in sensor_by_channel.items()}
