"""The grounds on which an alert may be ended or lowered. `ActiveAlerts.relax_alert` takes one, and logs it."""

from math import inf, isnan, nan
from typing import NamedTuple

from edge_runtime.alerts.alert import Alert, Rules


class ValidReading(NamedTuple):
    """A valid reading at reading time `time` that is less severe than the alert.

    `rules` and the version `model` are those that rated it. `note` replaces the default text in the log.
    """

    time: int
    measured: float = nan
    rules: Rules | None = None
    model: str = ""
    note: str = ""


class Person(NamedTuple):
    """The operator `by`, who removed the alert's evidence or declared it benign for the reason `note`."""

    by: str
    note: str


class Recovery(NamedTuple):
    """The service's own observation, at clock time `time`, that a fault is over. It never ends a behaviour alarm."""

    time: int
    note: str = "the check passes again"


type Justification = ValidReading | Person | Recovery


def describe_justification(justification: Justification) -> tuple[str, str]:
    """Return the operator's name, or "", and the note with which `justification` is logged."""
    match justification:
        case Person(by, note):
            return by, note
        case ValidReading(measured=measured, note=""):
            return "", "a valid reading" + ("" if isnan(measured) else f" of {measured:.6g}")
        case _:
            return "", justification.note


def find_objection(alert: Alert, reading: ValidReading) -> str:
    """Return why `reading` is not evidence under the model and rules that raised `alert`, or "" if it is."""
    if alert.rests_on not in ("", reading.model):
        return f"model {reading.model or 'none'} rates it better than model {alert.rests_on} did"
    if not (old := alert.rules):
        return ""
    new = reading.rules or Rules()
    if old.measurement != new.measurement:
        return "its calibration, range or exclusions in the site file have changed since the alarm was raised"
    if old.assessment not in ("", new.assessment):
        return "the site file's settings for rating it have changed since the alarm was raised"
    if old.high is not None and reading.measured > old.high:
        return f"it is still past {old.high:g}, the limit that the site file had before"
    if old.low is not None and reading.measured < old.low:
        return f"it is still past {old.low:g}, the limit that the site file had before"
    if old.rate is not None and ((new.rate or inf) > old.rate or new.per < old.per):
        return f"its rate limit has been loosened from {old.rate:g}"
    return ""
