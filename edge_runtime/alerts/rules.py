"""Summarises the site file's settings that rate a channel, so that an alarm can detect a later edit of them."""

import hashlib
from collections.abc import Collection
from functools import cached_property
from math import isfinite

import msgspec
from msgspec.structs import replace

from edge_runtime.alerts.alert import LIMIT_CAUSES, Alert, Condition, Rules
from edge_runtime.scoring.derived import get_source_channels
from edge_runtime.site.file import Site
from edge_runtime.site.values import get_struct_fields

# Keys that rate no reading, and the limits, which are compared by value. Any other key counts, including a new one.
_IGNORED_KEYS = frozenset(
    {"unit", "action", "silent_after", "interval", "note", "by", "limits", "earlier_limits"}
)
# Keys that change a detector's verdict, but not the measurement that the limits check.
_DETECTOR_KEYS = frozenset(
    {"smallest", "danger", "dry", "zone", "shifts", "rebaseline", "group", "position", "depth"}
)


class RuleBook:
    """Computes and caches the `Rules` in force for the channels of `site`."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._rules: dict[str, Rules] = {}

    def get_rules(self, name: str) -> Rules:
        """Return the rules in force for channel `name`."""
        if name not in self._rules:
            site, channel = self._site, self._site.channels[name]
            sources = [name, *sorted(channel.thermometers | get_source_channels(site, name))]
            limits = channel.limits
            low, high, rate = (x if isfinite(x) else None for x in (limits.low, limits.high, limits.rate))
            filling = site.first_filling and (site.first_filling, limits.is_complete)
            self._rules[name] = Rules(
                _hash_settings(
                    (*(site.channels[source] for source in sources), *site.get_formula_geometry(name)),
                    _DETECTOR_KEYS,
                ),
                _hash_settings((channel, filling, self._load_digest)),
                low,
                high,
                rate,
                int(limits.per),
            )
        return self._rules[name]

    @cached_property
    def _load_digest(self) -> str:
        return _hash_settings(
            tuple((name, self._site.channels[name]) for name in sorted(self._site.load_inputs))
        )


def merge_rules(earlier: Rules | None, current: Rules, condition: Condition) -> Rules:
    """Return the rules that an alarm rests on, once `current` has also raised `condition`.

    The `earlier` settings are retained, and of each limit the stricter one. A rate limit or a detector's settings
    count only if they caused an alarm.
    """
    earlier = earlier or Rules(current.measurement)
    has_rate = earlier.rate is None and (condition.cause == "rate" or bool(condition.change))
    return Rules(
        earlier.measurement,
        earlier.assessment or ("" if condition.cause in LIMIT_CAUSES else current.assessment),
        max((low for low in (earlier.low, current.low) if low is not None), default=None),
        min((high for high in (earlier.high, current.high) if high is not None), default=None),
        *((current.rate, current.per) if has_rate else (earlier.rate, earlier.per)),
    )


def infer_rules(current: Rules, alert: Alert) -> Rules:
    """Return the rules of an alarm that was stored without any: `current`, with the limits that it names."""
    rules = None
    for condition in filter(None, (alert.worst, alert.condition)):
        named = replace(current, rate=condition.rate_limit or current.rate)
        if condition.limit is not None and condition.measured is not None:
            side = "high" if condition.measured > condition.limit else "low"
            named = replace(named, **{side: condition.limit})
        rules = merge_rules(rules, named, condition)
    return rules or current


def _hash_settings(settings: object, ignored_keys: Collection[str] = ()) -> str:
    """Hash `settings` without the keys at their default, so that an upgrade that adds a key changes no hash."""

    def flatten_value(value: object) -> object:
        if isinstance(value, msgspec.Struct):
            return [
                (field.encode_name, flatten_value(getattr(value, field.name)))
                for field in get_struct_fields(value)
                if getattr(value, field.name) != field.default
                and field.name not in _IGNORED_KEYS
                and field.name not in ignored_keys
            ]
        if isinstance(value, tuple):
            return list(map(flatten_value, value))
        return float(value) if isinstance(value, int) else value

    return hashlib.sha256(repr(flatten_value(settings)).encode()).hexdigest()[:12]
