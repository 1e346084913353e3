"""Applies an operator's request to alerts, on a gateway or on a hub."""

from edge_runtime.actions.binding import check_seen_readings
from edge_runtime.actions.definitions.alerts import AlertRequest, AlertResult
from edge_runtime.actions.writer import Writer
from edge_runtime.alerts.alert import Action
from edge_runtime.alerts.annunciator import Annunciator


def apply_alert_request(writer: Writer, request: AlertRequest) -> AlertResult:
    """Apply `request` to a gateway's alerts. Raises DamsightError if it is refused."""
    return apply_to_annunciator(writer.annunciator, request, writer.clock.now())


def apply_to_annunciator(annunciator: Annunciator, request: AlertRequest, now: int) -> AlertResult:
    """Apply `request` to the alerts of `annunciator`. Raises DamsightError if it is refused."""
    if request.verb != "resume":  # resuming mutes nothing
        check_seen_readings(annunciator.active_alerts.open.values(), request.seen_readings)
    action = Action(
        request.verb, request.ids, request.by, request.note, request.duration, request.seen, request.limits
    )
    return AlertResult.from_answer(annunciator.apply_action(action, now))
