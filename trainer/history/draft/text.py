"""Render the site file that `init` writes and the summary that it prints."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date, tzinfo
from importlib.resources import files
from string import Template
from typing import get_args

from msgspec import Struct
from msgspec.structs import fields, replace

from edge_runtime.history.diagnostics import LineOutcome, format_line_counts, format_name_list
from edge_runtime.history.table.series import Table
from edge_runtime.site.channels import Role
from edge_runtime.site.file import Coordinates
from edge_runtime.site.history import Description
from edge_runtime.times import to_datetime
from trainer.history.draft.discovery import DiscoveredChannel
from trainer.history.draft.profiles import Proposal

_HISTORY_EXAMPLE = """
# For history files that leave something open:
# [history]
# dates = "day-first"
# summer_time = false  # the logger stays on standard time all year"""
_TABLES_COMMENT = """

# How each history file is read. Mend what is wrong: a column's `use` is value (the default), time, clock,
# name, unit, state, remark, reader or skip, and `channel` renames it. `files` may have wildcards, such as
# "rounds_*.csv". The layout of any other file is inferred."""
_DELIMITER_NAMES = {
    ",": "commas",
    ";": "semicolons",
    "\t": "tabs",
    "|": "bars",
    " ": "spaces",
    "  ": "spaces",
}
PREVIEW_READING_COUNT = 3  # per channel


def render_site_file(
    name: str,
    timezone: str,
    timezone_comment: str,
    channels: list[DiscoveredChannel],
    coordinates: Coordinates,
    positions: Mapping[str, tuple[float, ...]],
    proposal: Proposal,
    history_settings: Mapping[str, object],
    descriptions: list[Description],
) -> str:
    """Return the TOML text of a site file. `history_settings` become its `[history]` table."""
    tables = ""
    for channel in _sort_by_role(channels):
        keys: dict[str, object] = {
            "role": channel.role,
            "unit": channel.unit,
            "position": positions.get(channel.name),
        }
        tables += _render_table("channels", channel.name, keys | proposal.channels.get(channel.name, {}))
        if channel.role == "level":
            tables += "# toe = 100.0  # below this level the dam is dry\n"
        if channel.is_cumulative:
            tables += 'total = "running"  # the readings grow, and may restart\n'
        elif channel.role == "rain":
            tables += '# total = true  # if each reading is the amount since the one before; "running" if they add up\n'
    for channel_name, keys in proposal.channels.items():
        tables += _render_table("channels", channel_name, keys) if "formula" in keys else ""
    tables += "".join(_render_table("profiles", *item) for item in proposal.profiles.items())
    settings = "".join(f"\n{key} = {_format_toml_value(value)}" for key, value in history_settings.items())
    return Template(files(__package__).joinpath("site.toml.in").read_text("utf-8")).substitute(
        name=_format_toml_value(name),
        timezone=_format_toml_value(timezone),
        timezone_remark=timezone_comment,
        coordinates=f'\ncoordinates = "{coordinates}"  # of each `position`' * (coordinates != "east-north"),
        channels=tables,
        history=f"\n[history]{settings}" if settings else _HISTORY_EXAMPLE,
        tables=_TABLES_COMMENT + "\n".join(map(_render_description, descriptions)),
    )


def _render_table(section: str, name: str, keys: Mapping[str, object]) -> str:
    """Render the table `[section.name]` without its empty `keys`. A dictionary becomes a table below it."""
    path = f"{section}.{_format_toml_key(name)}"
    lines = [
        f"{_format_toml_key(key)} = {_format_toml_value(value)}\n"
        for key, value in keys.items()
        if value not in ("", None) and not isinstance(value, dict)
    ]
    subtables = [_render_table(path, key, value) for key, value in keys.items() if isinstance(value, dict)]
    return "".join([f"\n[{path}]\n", *lines, *subtables])


def merge_descriptions(descriptions: list[Description]) -> list[Description]:
    """Merge descriptions that differ only in `files`."""
    files_by_layout: dict[Description, list[str]] = defaultdict(list)
    for description in descriptions:
        files_by_layout[replace(description, files=())] += description.files
    return [
        replace(layout, files=tuple(dict.fromkeys(file_names)))
        for layout, file_names in files_by_layout.items()
    ]


def _render_description(description: Description) -> str:
    def format_fields(section: Struct) -> list[str]:
        field_values = (
            (field, getattr(section, field.name)) for field in fields(section) if field.name != "columns"
        )
        return [
            f"{field.name} = {_format_toml_value(value)}"
            for field, value in field_values
            if value != field.default
        ]

    columns = [f"  {{ {', '.join(format_fields(column))} }}," for column in description.columns]
    return "\n".join(["", "[[history.tables]]", *format_fields(description), "columns = [", *columns, "]"])


def format_description(description: Description) -> str:
    """Return a human-readable summary of a table's layout and column uses."""
    is_sheet = description.sheet != "*"
    facts = [
        f"sheet {description.sheet!r}" if is_sheet else _DELIMITER_NAMES[description.delimiter],
        f"header in row {description.header_row}" if description.header_row else "no header",
        description.dates and f"{description.dates} dates",
        "decimal commas" if description.decimal == "," else None,
    ]
    uses = defaultdict(list)
    for column_index, column in enumerate(description.columns):
        uses[column.use].append(column.heading or f"column {column_index + 1}")
    lines = [
        f"  {use}: {format_name_list(names, len(names) if use == 'skip' else 6)}"
        for use, names in uses.items()
    ]
    return "\n".join([f"{format_name_list(description.files, 3)}: {', '.join(filter(None, facts))}", *lines])


def format_line_account(tables: list[Table]) -> str:
    """Return how many lines of the `tables` were read, and how many were left out for each reason."""
    return f"Read {format_line_counts(sum((table.line_counts for table in tables), Counter[LineOutcome]()))}."


def format_channel_summary(channels: list[DiscoveredChannel], zone: tzinfo) -> str:
    """Return a text table of the channels with dates in `zone`, followed by the excluded columns."""
    rows = [("channel", "role", "unit", "readings", "from", "until", "first readings", "why this role")]
    for name, role, reason, unit, series, *_ in _sort_by_role(channels):
        ends = series.times[[0, -1]].tolist() if len(series) else []
        first, last = [f"{to_datetime(time, zone):%Y-%m-%d}" for time in ends] or ["", ""]
        values = ", ".join(f"{value:.10g}" for value in series.values[:PREVIEW_READING_COUNT])
        rows.append((name, str(role), unit, f"{len(series):,}", first, last, values, reason or "guessed"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, "<<<><<<<", widths, strict=True)
        )
        for row in rows
    ]
    excluded_by_reason = defaultdict(list)
    for channel in channels:
        if channel.role is None:
            excluded_by_reason[channel.reason].append(channel.name)
    lines += [f"Left out ({reason}): {', '.join(names)}" for reason, names in excluded_by_reason.items()]
    return "\n".join(map(str.rstrip, lines))


def _sort_by_role(channels: list[DiscoveredChannel]) -> list[DiscoveredChannel]:
    """Sorted by role, and within a role by name, with PZ2 before PZ10."""

    def get_sort_key(channel: DiscoveredChannel) -> tuple[int, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(12), channel.name.casefold())
        return get_args(Role).index(channel.role), padded

    return sorted((channel for channel in channels if channel.role), key=get_sort_key)


def _format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _format_toml_value(name)


def _format_toml_value(value: object) -> str:
    """Format `value` as TOML. For printable strings, numbers and booleans, that is JSON."""
    match value:
        case date():
            return value.isoformat()
        case dict():
            return f"{{ {', '.join(f'{key} = {_format_toml_value(item)}' for key, item in value.items())} }}"
        case list() | tuple():
            return f"[{', '.join(map(_format_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)
