"""Parses the query parameters that several routes share."""

from bottle import request

from edge_runtime.store.archive import FOREVER
from edge_runtime.times import NEVER


def parse_period() -> tuple[int, int]:
    """Return the parameters `from` and `to` in milliseconds. A missing one leaves that end open."""
    return parse_integer("from", NEVER), parse_integer("to", FOREVER)


def parse_integer(name: str, default: int) -> int:
    """Return the parameter `name` clipped to the range of times, or `default` if it is missing or no integer."""
    return int(max(NEVER, min(request.query.get(name, default, type=int), FOREVER)))
