"""The site settings that a gateway scores with: its site file, plus stored earlier limits and re-baselines.

The gateway stores the site file's description, so that commands work without the file.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from edge_runtime.protocol.description import convert_site, decode_site, encode_site
from edge_runtime.site.channels import Channel, EarlierLimits, Limits, Rebaseline
from edge_runtime.site.file import Site
from edge_runtime.site.values import Duration, Since, Until
from edge_runtime.store.database import Database, StoreError
from edge_runtime.store.store import Store
from edge_runtime.store.stored_values import StoredValue


class _EarlierLimitsRow(NamedTuple):
    """Limits that were replaced, and the last reading time that they apply to."""

    until: int
    low: float
    high: float
    rate: float
    per: int
    watch_low: float
    watch_high: float


_RebaselineRow = tuple[int, float, str, str]  # the fields of a Rebaseline
_DESCRIPTION = StoredValue[bytes]("site_file", bytes, b"")
_FORMAT_1_SETTINGS = StoredValue[dict[str, Any]]("settings", dict[str, Any], {})
_FORMAT_1_SENTINELS = [-9999.0, -6999.0, -7999.0, -99999.0, -999999.0, -2147483648.0]  # its default
_EARLIER_LIMITS = StoredValue[dict[str, list[_EarlierLimitsRow]]](
    "earlier_limits", dict[str, list[_EarlierLimitsRow]], {}
)
_REBASELINES = StoredValue[dict[str, list[_RebaselineRow]]](
    "rebaselines", dict[str, list[_RebaselineRow]], {}
)


def load_effective_site(store: Store) -> Site:
    """Return the effective site as the gateway last ran it, without brokers, routes and page settings.

    Raises StoreError if no site description is stored.
    """
    if not (site := load_site_description(store)):
        raise StoreError(f"no gateway has run in {store.database.path.parent} yet")
    return build_effective_site(site, store.database)


def load_site_description(store: Store) -> Site | None:
    """Return the stored description of the site file, or None if there is none."""
    if description := _DESCRIPTION.read_value(store.database):
        return decode_site(description)
    if settings := _FORMAT_1_SETTINGS.read_value(store.database):
        return convert_site({"format": 1, "name": store.archive.site, **_convert_format_1_settings(settings)})
    return None


def save_site_description(site: Site, database: Database) -> None:
    """Store the description of `site` in `database`."""
    _DESCRIPTION.write_value(database, encode_site(site))


def build_effective_site(site: Site, database: Database) -> Site:
    """Return `site` with the stored earlier limits and re-baselines added.

    At equal times, the site file's entry wins.
    """
    earlier_limits, stored_rebaselines = (
        _EARLIER_LIMITS.read_value(database),
        _REBASELINES.read_value(database),
    )
    channels = {
        name: _merge_stored_entries(channel, earlier_limits.get(name, []), stored_rebaselines.get(name, []))
        for name, channel in site.channels.items()
        if name in earlier_limits or name in stored_rebaselines
    }
    return replace(site, channels=site.channels | channels) if channels else site


def save_earlier_limits(database: Database, earlier_limits: Iterable[tuple[str, int, Limits]]) -> None:
    """Store each `(channel, until, limits)` entry, unless the channel has stored limits up to `until` or later."""
    stored_limits = _EARLIER_LIMITS.read_value(database)
    for name, until, limits in earlier_limits:
        if all(entry.until < until for entry in stored_limits.setdefault(name, [])):
            alarm_limits = limits.low, limits.high, limits.rate
            stored_limits[name].append(
                _EarlierLimitsRow(until, *alarm_limits, int(limits.per), limits.watch_low, limits.watch_high)
            )
    _EARLIER_LIMITS.write_value(database, stored_limits)


def load_rebaselines(database: Database, point: str) -> list[Rebaseline]:
    """Return the re-baselines of `point` that were made on this gateway, excluding those in its site file."""
    return list(map(_to_rebaseline, _REBASELINES.read_value(database).get(point, [])))


def save_rebaselines(database: Database, point: str, entries: Iterable[Rebaseline]) -> None:
    """Replace the stored re-baselines of `point` with `entries`."""
    rows = [(int(entry.since), entry.shift, entry.by, entry.note) for entry in entries]
    _REBASELINES.write_value(database, _REBASELINES.read_value(database) | {point: rows})


def _merge_stored_entries(
    channel: Channel, earlier_limits: list[_EarlierLimitsRow], stored_rebaselines: list[_RebaselineRow]
) -> Channel:
    earlier = [
        EarlierLimits(Until(until), Limits(low, high, rate, Duration(per), *watches))
        for until, low, high, rate, per, *watches in earlier_limits
    ]
    limits = {entry.until: entry for entry in (*earlier, *channel.earlier_limits)}
    gateway_rebaselines = map(_to_rebaseline, stored_rebaselines if channel.role == "point" else [])
    rebaselines = {entry.since: entry for entry in (*gateway_rebaselines, *channel.rebaseline)}
    return replace(
        channel,
        earlier_limits=tuple(limits[until] for until in sorted(limits)),
        rebaseline=tuple(rebaselines[since] for since in sorted(rebaselines)),
    )


def _to_rebaseline(row: _RebaselineRow) -> Rebaseline:
    return Rebaseline(Since(row[0]), *row[1:])


def _convert_format_1_settings(value: Any) -> Any:
    """Convert format 1 settings, which included defaults and had the key `since` for the site file's `from`."""
    if isinstance(value, list):
        return list(map(_convert_format_1_settings, value))
    if isinstance(value, dict):
        return {
            "from" if key == "since" and isinstance(item, int) else key: _convert_format_1_settings(item)
            for key, item in value.items()
            if (key, item) != ("sentinels", _FORMAT_1_SENTINELS)
        }
    return value
