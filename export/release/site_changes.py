"""Convert lines of TOML from a user into the edits of an order that changes a site file."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC
from pathlib import Path
from typing import Any

import msgspec

from edge_runtime.errors import SiteError
from edge_runtime.protocol.orders import MAX_EDITS, Edit, EditableSettings
from edge_runtime.site.alerts import Route
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import convert_table, parse_toml
from edge_runtime.updates import site_file
from edge_runtime.updates.site_file import Key

NOTHING_TO_UNDO = (
    "there is nothing to undo: only a change that an order has made can be taken back, and only while no other "
    "change is waiting. A waiting one can be cancelled"
)


def decode_settings(site: str, payload: bytes) -> EditableSettings:
    """Decode the editable settings of `site`. Raises `SiteError` if `payload` is empty or invalid."""
    try:
        return msgspec.json.decode(payload, type=EditableSettings)
    except ValueError, RecursionError:
        raise SiteError(
            f"the centre has no copy of the settings of {site}: its gateway sends one when it starts with --operator"
        ) from None


def format_settings(settings: EditableSettings) -> list[str]:
    """Return one `key = value` line of TOML per setting."""
    return [f"{site_file.format_key(key)} = {text}" for key, text in settings.values]


def build_edits(
    settings: EditableSettings,
    assign: Iterable[str] = (),
    append: Iterable[str] = (),
    remove: Iterable[str] = (),
) -> list[Edit]:
    """Return the edits that apply the changes to `settings`.

    Raises `SiteError` if they are invalid or change nothing.

    `assign` and `append` are lines of TOML. `remove` lists keys, each removed with all its subkeys.
    """
    old_values = dict(settings.values)
    new_values: dict[Key, str | None] = {}
    for text in remove:
        [(prefix, _), *_] = _parse_assignments(f"{text} = 0")
        if not (matching_keys := [key for key in old_values if key[: len(prefix)] == prefix]):
            raise SiteError(
                f"{site_file.format_key(prefix)} is not among the settings that an order may change"
            )
        new_values |= dict.fromkeys(matching_keys)
    for line in assign:
        new_values |= {key: site_file.format_toml_value(value) for key, value in _parse_assignments(line)}
    for line in append:
        key, entry = _parse_list_entry(line)
        entries = site_file.parse_toml_value(new_values.get(key, old_values.get(key)) or "[]")
        if not isinstance(entries, list) or site_file.is_secret(key):
            raise SiteError(f"nothing can be added to {site_file.format_key(key)}: give its whole value")
        new_values[key] = site_file.format_toml_value([*entries, entry])
    edits = [
        Edit(key, old_values.get(key), text)
        for key, text in new_values.items()
        if text != old_values.get(key)
    ]
    for edit in edits:
        site_file.check_editable(edit.key)
        site_file.check_addresses(edit)
    _validate_edited_tables({**old_values, **new_values}, edits)
    if not 0 < len(edits) <= MAX_EDITS:
        raise SiteError(
            f"an order changes {MAX_EDITS:,} keys at most" if edits else "that would change nothing"
        )
    return edits


def _validate_edited_tables(values: Mapping[Key, str | None], edits: list[Edit]) -> None:
    """Raise SiteError if a channel or route that `edits` changes would be invalid with `values`, as with a misspelt
    key or name. The gateway validates the whole file again.
    """
    tables: dict[Key, dict[str, Any]] = {_get_table_key(edit.key): {} for edit in edits}
    for key, text in values.items():
        if text is not None and (table := tables.get(table_key := _get_table_key(key))) is not None:
            for part in key[len(table_key) : -1]:
                if not isinstance(table := table.setdefault(part, {}), dict):
                    raise SiteError(f"{site_file.format_key(key)}: {part} is a value, not a table")
            table[key[-1]] = site_file.parse_toml_value(text)
    for table_key, table in tables.items():
        name = site_file.format_key(table_key)
        if table_key[0] != "channels":
            # `to_file` is hidden from the centre, so a route may seem to lack an address.
            convert_table({"name": table_key[-1], "to": ["hidden"]} | table, Route, name, UTC, Path())
        elif table and "role" not in table:
            raise SiteError(
                f"{name} would have no `role`: check the channel's name, or give a new channel its role"
            )
        elif table:
            convert_table(table, Channel, name, UTC, Path())


def _get_table_key(key: Key) -> Key:
    return key[: 2 if key[0] == "channels" else 3]


def _parse_assignments(line: str) -> Iterator[tuple[Key, Any]]:
    try:
        assignments = list(site_file.iter_leaf_values(parse_toml(line)))
    except SiteError as error:
        raise SiteError(
            f"write each setting as in TOML, like channels.P1.limits.high = 120 ({error})"
        ) from None
    if not assignments:
        raise SiteError("a setting needs a key and a value, like channels.P1.limits.high = 120")
    return iter(assignments)


def _parse_list_entry(line: str) -> tuple[Key, Any]:
    """Return a list's key and the entry to append. Such keys always have three parts: `channels.<name>.<list>`."""
    key = next(_parse_assignments(line))[0][:3]
    entry: Any = parse_toml(line)
    for part in key:
        entry = entry[part]
    return key, entry
