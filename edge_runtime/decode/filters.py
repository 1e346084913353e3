"""MQTT subscription filters. A broker delivers a message once per matching filter, so filters must not overlap."""

from collections.abc import Iterable


def merge_overlapping_filters(filters: Iterable[str]) -> list[str]:
    """Return non-overlapping filters, replacing each group of overlapping ones with one filter that covers them."""
    wildcard_filters: list[list[str]] = []
    exact_filters = []
    for topic_filter in dict.fromkeys(filters):
        levels = topic_filter.split("/")
        if "+" not in levels and "#" not in levels:
            exact_filters.append(levels)
            continue
        while other := next((other for other in wildcard_filters if _is_overlapping(levels, other)), None):
            wildcard_filters.remove(other)
            levels = _build_covering_filter(levels, other)
        wildcard_filters.append(levels)
    uncovered_filters = [
        levels
        for levels in exact_filters
        if not any(_is_overlapping(levels, other) for other in wildcard_filters)
    ]
    return ["/".join(levels) for levels in wildcard_filters + uncovered_filters]


def _is_overlapping(first: list[str], second: list[str]) -> bool:
    for first_level, second_level in zip(first, second, strict=False):
        if first_level == "#" or second_level == "#":
            return True
        if first_level != second_level and first_level != "+" and second_level != "+":
            return False
    # "a/#" matches "a" too.
    return len(first) == len(second) or (first[len(second) :] or second[len(first) :]) == ["#"]


def _build_covering_filter(first: list[str], second: list[str]) -> list[str]:
    levels: list[str] = []
    for first_level, second_level in zip(first, second, strict=False):
        if "#" in (first_level, second_level):
            return [*levels, "#"]
        levels.append(first_level if first_level == second_level else "+")
    return levels if len(first) == len(second) else [*levels, "#"]
