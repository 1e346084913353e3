"""The subset of its site file that a gateway publishes, so that the centre applies the same calibrations and
exclusions.

Brokers, sources, alert routes and page settings are not published, because they may refer to secrets.
"""

import math
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from edge_runtime.site.file import Site
from edge_runtime.site.values import get_struct_fields, parse_zone

SITE = "site"  # the level of the topic
_PUBLISHED_KEYS = (
    "format",
    "name",
    "timezone",
    "first_filling",
    "channels",
    "history",
    "inspection_items",
    "failure_modes",
    "event_mode",
    "profiles",
    "coordinates",
)


def encode_site(site: Site) -> bytes:
    """Encode the `_PUBLISHED_KEYS` of `site` as JSON."""
    values = {key: getattr(site, key) for key in _PUBLISHED_KEYS}
    return msgspec.json.encode({key: _to_builtins(value) for key, value in values.items() if value != {}})


def decode_site(payload: bytes) -> Site:
    """Decode the output of `encode_site`. Raises ValueError if `payload` is malformed."""
    return convert_site(msgspec.json.decode(payload, type=dict[str, Any]))


def convert_site(tables: dict[str, Any]) -> Site:
    """Convert a decoded site description to a `Site`. Raises ValueError if it is invalid."""
    if tables.get("format") != 1:
        raise ValueError(f"unsupported site description: format={tables.get('format')!r:.40}, expected 1")
    published = {key: tables[key] for key in _PUBLISHED_KEYS if key in tables}
    # Not strict, to read "inf".
    return msgspec.convert(published, Site, strict=False, dec_hook=_decode_custom_type)


def _to_builtins(value: object) -> object:
    """Convert `value` to JSON types, omitting fields at their default. Dates and durations become milliseconds."""
    match value:
        case msgspec.Struct():
            fields = ((field, getattr(value, field.name)) for field in get_struct_fields(value))
            return {field.encode_name: _to_builtins(item) for field, item in fields if item != field.default}
        case dict():
            return {name: _to_builtins(item) for name, item in value.items()}
        case tuple():
            return [_to_builtins(item) for item in value]
        case bool() | str() | None:
            return value
        case int():
            return int(value)
        case float() if math.isfinite(value):
            return value
    return str(value)


def _decode_custom_type(target_type: type, value: object) -> object:
    return parse_zone(value) if target_type is ZoneInfo else target_type(msgspec.convert(value, int))
