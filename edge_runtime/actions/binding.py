"""Binds a request to the alerts and readings that the operator saw, and refuses it if they have worsened."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import click
from msgspec import Meta, Struct

from edge_runtime.actions.action import MAX_INTEGER
from edge_runtime.alerts.alert import Alert, Condition
from edge_runtime.service.control import RequestError

Revisions = dict[str, Annotated[int, Meta(ge=0, le=MAX_INTEGER)]]  # by alert id

_REFERENCE_PATTERN = re.compile(r"([^@]*)(?:@([0-9]{1,9})(?:@(-?[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]{1,2})?))?)?")


class SeenReading(Struct, frozen=True, forbid_unknown_fields=True):
    """The figures that an alert showed when the operator saw it."""

    measured: float
    expected: float | None = None


def get_seen_readings(alerts: Iterable[Alert]) -> dict[str, SeenReading]:
    """Return the latest reading of each of `alerts` that has one, by alert id."""
    return {
        alert.id: SeenReading(alert.condition.measured, alert.condition.expected)
        for alert in alerts
        if alert.condition.measured is not None
    }


def format_alert_reference(alert: Alert) -> str:
    """Return ID@REVISION@VALUE for `alert`, or ID@REVISION unless it concerns the dam's behaviour."""
    value = alert.condition.measured if alert.condition.kind == "behaviour" else None
    return f"{alert.id}@{alert.revision}" + ("" if value is None else f"@{value:.9g}")


def parse_alert_references(references: Iterable[str]) -> dict[str, Any]:
    """Return the fields `ids`, `seen` and `seen_readings` for arguments of the form ID[@REVISION[@VALUE]]."""
    parts = []
    for reference in references:
        if not (match := _REFERENCE_PATTERN.fullmatch(reference)):
            raise click.BadParameter(f"{reference!r}: write ID, ID@REVISION or ID@REVISION@VALUE")
        parts.append(match.groups())
    return {
        "ids": [alert_id for alert_id, *_ in parts],
        "seen": {alert_id: int(revision) for alert_id, revision, _ in parts if revision},
        "seen_readings": {alert_id: {"measured": float(value)} for alert_id, _, value in parts if value},
    }


def is_materially_worse(condition: Condition, seen: SeenReading) -> bool:
    """Return whether the reading of `condition` has moved from `seen`, by more than its noise margin, further from
    the expected value, further past a fixed limit, or on in the direction that exceeds a rate limit.
    """
    if condition.kind != "behaviour" or condition.measured is None:
        return False
    movement = departure_change = condition.measured - seen.measured
    if condition.expected is not None and seen.expected is not None:
        departure_change -= condition.expected - seen.expected  # the loads explain this part
    excess = condition.measured - condition.limit if condition.excess and condition.limit is not None else 0.0
    threshold = condition.margin + 1e-8 * abs(seen.measured)  # a reference rounds its value to 9 digits
    return any(
        change * deviation > 0 and abs(change) > threshold
        for change, deviation in (
            (departure_change, condition.departure),
            (movement, excess),
            (movement, condition.change),
        )
    )


def check_seen_readings(alerts: Iterable[Alert], seen_readings: Mapping[str, SeenReading]) -> None:
    """Raise RequestError, with the new figures, if one of `alerts` is materially worse than its seen reading."""
    for alert in alerts:
        if (
            alert.active
            and (seen := seen_readings.get(alert.id))
            and is_materially_worse(alert.condition, seen)
        ):
            from edge_runtime.alerts.notification import format_summary

            raise RequestError(
                f"alert {alert.id} has become worse since you saw {seen.measured:.6g}, so nothing was done: "
                f"it is now {format_summary(alert.condition)}"
            )
