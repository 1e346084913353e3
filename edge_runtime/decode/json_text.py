"""Lenient JSON parsing for logger payloads, with limits on size and nesting depth."""

import re

import msgspec

from edge_runtime.decode.errors import MAX_DEPTH, MAX_RECORDS, PayloadError

_decode_json = msgspec.json.Decoder(float_hook=float).decode  # the hook reads 1e999 as infinite
# Strings are matched only to step over them. Their closing quote is optional, so nothing backtracks.
_STRING_OR_BARE_WORD = re.compile(
    r'((?:"[^"\\]*(?:\\.[^"\\]*)*"?[^"ni+-]*){1,99})|[+-]?(?:nan|inf(?:inity)?)', re.I | re.S
)
_DEPTH_ERROR_MESSAGE = f"the JSON is nested more than {MAX_DEPTH} levels deep"

MISSING = object()  # sentinel for a missing key, as distinct from null


def decode_text(payload: bytes) -> str:
    """Decode a payload as UTF-8, tolerating a byte order mark, trailing NULs and invalid bytes (such as a Latin-1
    °).
    """
    return payload.decode("utf-8-sig", "replace").rstrip("\0")


def parse_json(payload: bytes) -> object:
    """Parse a JSON payload, accepting unquoted `nan` and `inf` as strings.

    Raises PayloadError if it is malformed or exceeds `MAX_RECORDS` containers or `MAX_DEPTH` levels.
    """
    container_count = payload.count(b"[") + payload.count(b"{")
    if container_count > MAX_RECORDS:
        raise PayloadError(f"the JSON has more than {MAX_RECORDS:,} arrays and objects")
    try:
        try:
            document = _decode_json(payload)
        except msgspec.DecodeError, UnicodeError:
            # C's printf writes unquoted nan and inf. Quote them so that the other values can still be decoded.
            document = _decode_json(
                _STRING_OR_BARE_WORD.sub(lambda m: m[1] or f'"{m[0]}"', decode_text(payload))
            )
    except msgspec.DecodeError as error:
        raise PayloadError(f"not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    except RecursionError:
        raise PayloadError(_DEPTH_ERROR_MESSAGE) from None
    if container_count > MAX_DEPTH and _exceeds_max_depth(document):
        raise PayloadError(_DEPTH_ERROR_MESSAGE)
    return document


def _exceeds_max_depth(document: object) -> bool:
    containers = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (
            item
            for container in containers
            for item in (container.values() if type(container) is dict else container)
        )
        containers = [item for item in children if type(item) is dict or type(item) is list]
    return bool(containers)


def to_records(value: object) -> list[object]:
    """Return an array unchanged, or wrap any other value in a list. Raises PayloadError above `MAX_RECORDS` items."""
    if not isinstance(value, list):
        return [value]
    if len(value) > MAX_RECORDS:
        raise PayloadError(f"it has more than {MAX_RECORDS:,} records")
    return value


def get_by_path(document: object, path: str) -> object:
    """Return the value at a dotted `path` such as `rxInfo.0.rssi`, or `MISSING`. A key may itself contain dots."""
    if isinstance(document, list):
        index, dot, remaining_path = path.partition(".")
        if not index.isdecimal() or int(index) >= len(document):
            return MISSING
        return get_by_path(document[int(index)], remaining_path) if dot else document[int(index)]
    if not isinstance(document, dict):
        return MISSING
    if path in document:
        return document[path]
    split_index = 0
    while split_index := path.find(".", split_index) + 1:
        if (key := path[: split_index - 1]) in document and (
            value := get_by_path(document[key], path[split_index:])
        ) is not MISSING:
            return value
    return MISSING
