"""Edits the channels and routes in the text of a site file, preserving its comments. This module does no I/O.

A key is a tuple of its parts. A route is identified by its name, as in ("alerts", "routes", "duty", "level").
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable

from edge_runtime.errors import SiteError
from edge_runtime.protocol.orders import Edit
from edge_runtime.site.file import parse_toml

type Key = tuple[str, ...]

_ROUTES_KEY = ("alerts", "routes")
_MASK_SUFFIX = "://..."  # replaces everything after a URL's scheme
# Other options of an Apprise URL can name a file on the gateway, such as a template, and transmit its content.
_ALLOWED_URL_OPTIONS = {
    "to",
    "from",
    "name",
    "user",
    "pass",
    "smtp",
    "mode",
    "format",
    "priority",
    "region",
    "method",
}


def get_editable_values(tables: Mapping[str, Any]) -> dict[Key, str]:
    """Return the values in `tables` that an order may change, as TOML text by key."""
    routes = {route["name"]: route for route in tables.get("alerts", {}).get("routes", [])}
    leaf_values = iter_leaf_values({"channels": tables.get("channels", {}), "alerts": {"routes": routes}})
    return {key: format_toml_value(value) for key, value in leaf_values if _is_editable(key)}


def iter_leaf_values(tables: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield the key, starting with `prefix`, and the value of every non-table entry in the nested `tables`."""
    for name, value in tables.items():
        if isinstance(value, dict):
            yield from iter_leaf_values(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def check_editable(key: Key) -> None:
    """Raise SiteError if an order may not change `key`."""
    if not _is_editable(key):
        raise SiteError(
            f"{format_key(key)[:200]} can be changed only at the gateway. An order may change "
            "channels.NAME.KEY, and alerts.routes.NAME.KEY other than `name` and `to_file`"
        )


def format_key(key: Key) -> str:
    """Format `key` as a dotted TOML key."""
    return tomlkit.key(key).as_string()


def format_toml_value(value: object) -> str:
    """Format `value` as canonical single-line TOML."""
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{format_key((k,))} = {format_toml_value(item)}" for k, item in value.items())
            + " }"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(format_toml_value, value))}]"
    text: str = tomlkit.item(value).as_string()
    return text


def parse_toml_value(text: str) -> Any:
    """Parse `text` as exactly one TOML value, or raise SiteError."""
    tables = parse_toml(f"value = {text}")
    if len(tables) > 1:
        raise SiteError(f"{text[:50]!r} is more than one value")
    return tables["value"]


def is_secret(key: Key) -> bool:
    """Return whether `key` is a route's `to` list, whose URLs may contain passwords."""
    return key[:2] == _ROUTES_KEY and key[-1] == "to"


def mask_secret(key: Key, text: str | None) -> str | None:
    """Return the TOML value `text`, with each URL reduced to its scheme if `key` is secret.

    Apply it to every value that is published or logged.
    """
    if text is None or not is_secret(key):
        return text
    return format_toml_value(
        [f"{str(url).partition(':')[0][:20]}{_MASK_SUFFIX}" for url in _as_list(parse_toml_value(text))]
    )


def mask_edit(edit: Edit) -> Edit:
    """Return `edit` with `mask_secret` applied to both values."""
    return Edit(edit.key, mask_secret(edit.key, edit.old), mask_secret(edit.key, edit.new))


def describe_edit(edit: Edit) -> str:
    """Format `edit` as `key: old -> new`, with secrets masked."""
    masked = mask_edit(edit)
    return f"{format_key(edit.key)}: {masked.old or '(not set)'} -> {masked.new or '(not set)'}"


def apply_edits(text: str, edits: Sequence[Edit]) -> tuple[str, list[Edit]]:
    """Apply `edits` to the site file `text`, and return the new text and the edits that would revert the change.

    Raises SiteError if a key is not editable, has neither the edit's old nor its new value, or cannot be written in
    the file's layout.
    """
    tables = parse_toml(text)
    before = get_editable_values(tables)
    after = dict(before)
    for edit in edits:
        check_editable(key := edit.key)
        new = None if edit.new is None else format_toml_value(value := parse_toml_value(edit.new))
        if new is not None and isinstance(value, dict):
            raise SiteError(f"{format_key(key)} is given a table: name each of its keys")
        if (current_value := before.get(key)) != new and mask_secret(key, current_value) != mask_secret(
            key, edit.old
        ):
            raise SiteError(
                f"{format_key(key)} has changed since it was seen: it is now "
                f"{mask_secret(key, current_value) or 'not set'}"
            )
        after.pop(key, None)
        after |= {} if new is None else {key: new}
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    try:
        document = tomlkit.parse(text)
        for key in changed:
            _write_value(document, key, after.get(key))
        result = document.as_string()
        is_valid = get_editable_values(written := parse_toml(result)) == after and _get_protected_settings(
            written
        ) == _get_protected_settings(tables)
    except TOMLKitError, SiteError, ValueError, TypeError, AttributeError:
        is_valid = False
    if not is_valid:
        raise SiteError(
            "this change does not fit the way in which the site file is laid out: make it on site"
        )
    return result, [Edit(key, after.get(key), before.get(key)) for key in changed]


def check_addresses(edit: Edit) -> None:
    """Raise SiteError if `edit` sets a route URL that is masked or has an option outside `_ALLOWED_URL_OPTIONS`."""
    if edit.new is None or not is_secret(edit.key):
        return
    for url in _as_list(parse_toml_value(edit.new)):
        if str(url).endswith(_MASK_SUFFIX):
            raise SiteError(
                f"{format_key(edit.key)}: the centre cannot see the present addresses, so write each in full"
            )
        query = str(url).partition("?")[2].replace(";", "&")
        if (
            forbidden_options := {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
            - _ALLOWED_URL_OPTIONS
        ):
            raise SiteError(
                f"an address with the option {min(forbidden_options)[:20]!r} can be set only at the gateway. "
                f"An order may use {', '.join(sorted(_ALLOWED_URL_OPTIONS))}"
            )


def _is_editable(key: Key) -> bool:
    if key[:2] == _ROUTES_KEY:
        return len(key) == 4 and key[3] not in ("name", "to_file")
    return len(key) >= 3 and key[0] == "channels"


def _get_protected_settings(tables: Mapping[str, Any]) -> object:
    """Return the settings in `tables` that no order may change."""
    alerts = dict(tables.get("alerts", {}))
    files = {route["name"]: route["to_file"] for route in alerts.pop("routes", []) if "to_file" in route}
    return {**tables, "channels": None, "alerts": alerts}, files


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _write_value(document: Any, key: Key, text: str | None) -> None:
    if key[:2] != _ROUTES_KEY:
        _write_nested_value(document, key, text, inline_depth=2)
        return
    alerts = document.setdefault("alerts", tomlkit.table(is_super_table=True))
    if "routes" not in alerts:
        alerts["routes"] = tomlkit.array() if isinstance(alerts, InlineTable) else tomlkit.aot()
    routes = alerts["routes"]
    if key[2] not in (names := [route["name"] for route in routes]):
        _append_entry(routes, tomlkit.value(format_toml_value({"name": key[2]})))
        names.append(key[2])
    _write_nested_value(route := routes[names.index(key[2])], key[3:], text, inline_depth=0)
    if len(route) == 1:
        del routes[names.index(key[2])]


def _write_nested_value(table: Any, key: Key, text: str | None, inline_depth: int) -> None:
    """Set `key` in `table` to `text`, or delete it if `text` is None.

    Tables that become empty are removed. New tables are inline from `inline_depth` on.
    """
    name = key[0]
    if len(key) > 1:
        if name not in table:
            inline = inline_depth <= 0 or isinstance(table, InlineTable)
            table[name] = tomlkit.inline_table() if inline else tomlkit.table()
        _write_nested_value(table[name], key[1:], text, inline_depth - 1)
        if not table[name]:
            del table[name]
    elif text is None:
        del table[name]
    elif isinstance(entries := table.get(name), AoT) and (new_entries := parse_toml_value(text)):
        # Earlier calibrations stay as they were written, with their comments.
        while entries.unwrap() != new_entries[: len(entries)]:
            del entries[len(entries) - 1]
        for entry in new_entries[len(entries) :]:
            _append_entry(entries, tomlkit.value(format_toml_value(entry)))
    else:
        table[name] = tomlkit.value(text)


def _append_entry(entries: Any, entry: Any) -> None:
    if isinstance(entries, AoT):
        (table := tomlkit.table()).update(entry)
        entry = table
    entries.append(entry)
