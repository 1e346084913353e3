"""Applies an edited site file to the record: logs each changed key, dates new limits, and marks scores as stale.

A key that defines the measurement, such as a calibration, applies retroactively. A key that defines its evaluation,
such as a limit, applies from the edit on.
"""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from typing import Any

import msgspec
from msgspec.structs import replace

from edge_runtime.actions.reevaluation import schedule_reevaluation
from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.log import AlertLog
from edge_runtime.gateway import derivation
from edge_runtime.site.channels import Limits
from edge_runtime.site.file import Site
from edge_runtime.site.values import Duration, Since, Until, get_struct_fields
from edge_runtime.store import effective_site, stored_values
from edge_runtime.store.checkpoints import EVERY_CHANNEL
from edge_runtime.store.database import Database
from edge_runtime.store.store import Store
from edge_runtime.store.stored_values import FlatSettings
from edge_runtime.times import DAY, HOUR, MINUTE, NEVER, SECOND, to_iso

EVENT = "site file changed"
_RETROACTIVE_KEYS = ("role", "range", "sentinels", "total", "toe", "stamped", "formula", "within")
_DATED_KEYS = ("calibration", "exclude", "rebaseline")
_SECRET_KEYS = ("to", "url", "username")  # masked, because the log is sent to the hub
_HIDDEN_PREFIX = "hidden:"


def record_editor(database: Database, by: str, note: str) -> None:
    """Store the operator `by` and the `note` to log with the next edit that the gateway loads."""
    stored_values.EDITOR.write_value(database, (by, note))


def apply_site_file(site: Site, store: Store, now: int) -> None:
    """Log how `site` differs from the stored site file, store it, and schedule the necessary derivation and
    rescoring.
    """
    database, old_site = store.database, effective_site.load_site_description(store) or site
    _log_changes(old_site, site, store, now)
    effective_site.save_earlier_limits(database, _iter_superseded_limits(old_site, site, store, now))
    effective_site.save_site_description(site, database)
    change_times = dict(_iter_changed_channels(old_site, site))
    derivation.schedule_derivation(site, database, change_times)
    schedule_reevaluation(
        database,
        (
            (name, None, entry.by, entry.note)
            for name in site.channels.keys() & old_site.channels.keys()
            for entry in site.channels[name].rebaseline
            if entry not in old_site.channels[name].rebaseline
        ),
    )
    for name, since in change_times.items():
        statistics = store.archive.channels.get(name)
        if name == EVERY_CHANNEL or (statistics and statistics.newest != NEVER):
            store.checkpoints.mark_stale(since, [name])


def _iter_superseded_limits(
    old_site: Site, new_site: Site, store: Store, now: int
) -> Iterator[tuple[str, int, Limits]]:
    """Yield (channel, until, old limits) for changed limits.

    The old limits apply to stored readings, and the new ones to later readings.
    """
    newest_times = {name: min(statistics.newest, now) for name, statistics in store.archive.channels.items()}
    for name, channel in new_site.channels.items():
        if name in old_site.channels:
            old_limits, until = old_site.channels[name].limits, newest_times.get(name, NEVER)
        else:  # a new derived channel is back-filled; its limits apply only to the latest reading
            old_limits, until = (
                Limits(),
                min((newest_times.get(term, NEVER) for term in new_site.get_inputs(name)), default=NEVER) - 1,
            )
        if old_limits != channel.limits and until > NEVER:
            yield name, until, old_limits


def _iter_changed_channels(old_site: Site, new_site: Site) -> Iterator[tuple[str, int]]:
    """Yield (channel, since) for each channel whose history the edit changes."""
    if start_times := _find_changed_dates([old_site.first_filling], [new_site.first_filling]):
        yield EVERY_CHANNEL, min(start_times)
    for name, new_channel in new_site.channels.items():
        old_channel = old_site.channels.get(name)
        has_new_geometry = old_site.get_formula_geometry(name) != new_site.get_formula_geometry(name)
        if (
            old_channel is None
            or has_new_geometry
            or any(getattr(old_channel, key) != getattr(new_channel, key) for key in _RETROACTIVE_KEYS)
        ):
            yield name, NEVER
        elif start_times := [
            start_time
            for key in _DATED_KEYS
            for start_time in _find_changed_dates(getattr(old_channel, key), getattr(new_channel, key))
        ]:
            yield name, min(start_times)


def _find_changed_dates(old: Iterable[Any], new: Iterable[Any]) -> list[int]:
    """Return the start times of the entries that are in only one of `old` and `new`, ignoring their notes."""
    old_entries, new_entries = (
        {replace(entry, note="-") for entry in entries if entry} for entries in (old, new)
    )
    return [int(entry.since) for entry in old_entries ^ new_entries]


def _log_changes(old_site: Site, new_site: Site, store: Store, now: int) -> None:
    database, new_settings = store.database, _flatten_site(new_site)
    if (old_settings := stored_values.SITE_FILE_KEYS.read_value(database)) is None:
        # Format 1 stored only enough to compare the limits.
        common_channels = old_site.channels.keys() & new_site.channels.keys()
        channels = {
            name: replace(new_site.channels[name], limits=old_site.channels[name].limits)
            for name in common_channels
        }
        old_settings = _flatten_site(replace(new_site, channels=new_site.channels | channels))
    by, note = stored_values.EDITOR.read_value(database) or ("", "")
    entries = []
    for channel, key in {**old_settings, **new_settings}:
        values = old_settings.get((channel, key), "not set"), new_settings.get((channel, key), "not set")
        if values[0] != values[1]:
            old_text, new_text = ("(hidden)" if text.startswith(_HIDDEN_PREFIX) else text for text in values)
            change = f"{key} from {old_text} to {new_text}" + (f": {note}" if note else "")
            entries.append(LogEntry(now, EVENT, channel=channel, by=by, note=change))
    AlertLog(store.archive).append_entries(entries)
    stored_values.SITE_FILE_KEYS.write_value(database, new_settings)
    stored_values.EDITOR.write_value(database, None)


def _flatten_site(site: Site) -> FlatSettings:
    keys = {("", key): text for key, text in _flatten_table("", site, site.timezone)}
    for name, channel in site.channels.items():
        keys |= {
            (name, key): text for key, text in _flatten_table(f"channels.{name}.", channel, site.timezone)
        }
    return keys


def _flatten_table(prefix: str, table: msgspec.Struct, zone: tzinfo) -> Iterator[tuple[str, str]]:
    """Yield (key, text) for each value of `table` that differs from its default, except the site's `channels`."""
    for field in get_struct_fields(table):
        key, value = prefix + field.encode_name, getattr(table, field.name)
        if key == "channels" or value in (field.default, {}):
            continue
        if key in ("inspection_items", "failure_modes", "profiles"):
            for name, entry in value.items():
                yield f"{key}.{name}", "set"
                yield from _flatten_table(f"{key}.{name}.", entry, zone)
        elif isinstance(value, msgspec.Struct):
            yield from _flatten_table(f"{key}.", value, zone)
        elif isinstance(value, tuple) and value and isinstance(value[0], msgspec.Struct):
            for number, entry in enumerate(value, 1):
                yield from _flatten_table(f"{key}[{number}].", entry, zone)
        elif field.name in _SECRET_KEYS:
            yield key, _HIDDEN_PREFIX + hashlib.sha256(repr(value).encode()).hexdigest()
        else:
            yield key, _format_value(value, zone)


def _format_value(value: object, zone: tzinfo) -> str:
    match value:
        case Since() | Until():
            return to_iso(value, zone)
        case Duration():
            units = {"d": DAY, "h": HOUR, "min": MINUTE}
            unit = next((unit for unit, size in units.items() if value % size == 0), "s")
            return f"{value / units.get(unit, SECOND):.12g}{unit}"
        case bool():
            return str(value).lower()
        case int() | float():
            return f"{value:.12g}"
        case tuple():
            return f"[{', '.join(_format_value(part, zone) for part in value)}]"
        case dict():
            return (
                "{" + ", ".join(f"{key} = {_format_value(part, zone)}" for key, part in value.items()) + "}"
            )
    return f'"{value}"'
