"""Builds a request from what a person typed, on a command line or in a form."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from msgspec import inspect

from edge_runtime.actions.action import MAX_INTEGER, Request
from edge_runtime.actions.registry import decode_request, get_action
from edge_runtime.site.user_input import UserInputError, parse_user_number
from edge_runtime.site.values import parse_duration

_get_type_info = cache(inspect.type_info)


def parse_request(name: str, fields: Mapping[str, Any], parse_time: Callable[[str], int]) -> Request:
    """Return the request `name`. Numbers, times and durations in `fields` may be text, and blank if optional.

    `parse_time` converts the text of a time to milliseconds. Raises DamsightError if a field is invalid.
    """
    request_type = _get_type_info(get_action(name).request_type)
    return decode_request(name, _parse_value(dict(fields), request_type, parse_time))


def _parse_value(value: Any, value_type: inspect.Type, parse_time: Callable[[str], int]) -> Any:
    """Return `value` with its text parsed where `value_type` is numeric. A mismatch is left to validation."""
    match value_type, value:
        case inspect.StructType(fields=fields), dict():
            field_types = {field.name: field.type for field in fields}
            return {
                key: _parse_value(item, field_types[key], parse_time) if key in field_types else item
                for key, item in value.items()
            }
        case inspect.ListType(item_type=item_type), list():
            return [_parse_value(item, item_type, parse_time) for item in value]
        case inspect.UnionType(types=(inner_type, inspect.NoneType())), str():
            return _parse_value(value, inner_type, parse_time) if value.strip() else None
        case inspect.FloatType(), str():
            return parse_user_number(value)
        case inspect.Metadata(extra={"text": "time"}), str():
            return parse_time(value)
        case inspect.Metadata(extra={"text": "duration"}), str():
            try:
                return min(int(parse_duration(value)), MAX_INTEGER)
            except ValueError as error:
                raise UserInputError(str(error)) from None
    return value
