"""Acknowledge, shelve, suspend, resume or accept alerts."""

from collections.abc import Iterable
from datetime import tzinfo
from functools import partial
from typing import Annotated, Any, Self

import click
from msgspec import Meta
from msgspec.structs import replace

from edge_runtime.actions.action import Action, Command, Duration, Request, Result, Role
from edge_runtime.actions.binding import Revisions, SeenReading, get_seen_readings, parse_alert_references
from edge_runtime.alerts.alert import INITIAL_REVISION, Alert, Verb
from edge_runtime.site.values import parse_duration
from edge_runtime.times import format_duration


class AlertRequest(Request, frozen=True, kw_only=True, tag="act"):
    """Request to apply `verb` to the alerts in `ids`.

    `seen` and `seen_readings` hold what the operator saw of each. `duration` is the shelving time. With `limits`,
    "suspend" also mutes the engineer's limits.
    """

    verb: Verb
    ids: Annotated[list[str], Meta(min_length=1)]
    seen: Revisions = {}
    seen_readings: dict[str, SeenReading] = {}
    duration: Duration = 0
    limits: bool = False

    def get_required_role(self) -> Role:
        """Return "reader" for an acknowledgement, which mutes nothing, and otherwise "engineer"."""
        return "reader" if self.verb == "acknowledge" else "engineer"

    def list_subjects(self) -> list[str]:
        """Return the alert ids."""
        return self.ids

    def format_summary(self, zone: tzinfo) -> str:
        """Return the verb, the alert ids and how long or how far they are muted."""
        duration = f" for {format_duration(self.duration)}" * (self.verb == "shelve")
        return f"{self.verb} {', '.join(self.ids)}{duration}{', limits too' * self.limits}"

    def bind_to_alerts(self, alerts: Iterable[Alert]) -> Self:
        """Bind each id without a revision to its alert in `alerts`, or else to the initial revision."""
        unbound = [alert for alert in alerts if alert.id in self.ids and alert.id not in self.seen]
        revisions = dict.fromkeys(self.ids, INITIAL_REVISION) | {
            alert.id: alert.revision for alert in unbound
        }
        return replace(
            self, seen=revisions | self.seen, seen_readings=get_seen_readings(unbound) | self.seen_readings
        )

    def build_on(self, earlier: Request) -> Self | None:
        """Expect the next revision of each alert that `earlier` changes from the same revision."""
        revisions = advance_revisions(self.seen, earlier)
        return None if revisions == self.seen else replace(self, seen=revisions)


def advance_revisions(revisions: Revisions, earlier: Request) -> Revisions:
    """Return the alerts' `revisions` as they will be after the request `earlier`."""
    changed = earlier.seen if isinstance(earlier, AlertRequest) else {}
    return {id_: revision + (changed.get(id_) == revision) for id_, revision in revisions.items()}


class AlertResult(Result, frozen=True):
    """The changed alerts, in the form of `damsight-edge alerts --json`."""

    alerts: list[dict[str, Any]] = []

    def to_answer(self) -> Any:
        """Return the changed alerts."""
        return self.alerts

    @classmethod
    def from_answer(cls, answer: Any) -> Self:
        """Return the result for the changed alerts in `answer`. Its message has a line for each."""
        lines = (f"{alert['id']}  {alert['state'].replace('_', ' ')}  {alert['summary']}" for alert in answer)
        return cls("\n".join(lines) or "That had been done already. A new note is added to the log.", answer)


def _build_fields(verb: Verb, ids: tuple[str, ...], **options: object) -> dict[str, Any]:
    return {"verb": verb, **parse_alert_references(ids), **options}


def _define_command(verb: Verb, summary: str, *options: click.Option) -> Command:
    return Command(
        verb,
        f"{summary}\n\n`damsight-edge alerts` lists the IDs, and under Revision a longer form. With that form, "
        "nothing is done to an alert that has changed or become worse since.",
        [click.Argument(["ids"], nargs=-1, required=True, metavar="ID..."), *options],
        partial(_build_fields, verb),
        requires_note=verb not in ("acknowledge", "resume"),
        confirms=verb in ("shelve", "suspend"),
    )


_DURATION = click.Option(
    ["--for", "duration"],
    type=lambda text: int(parse_duration(text)),
    required=True,
    metavar="DURATION",
    help="How long, like 8h or 7d.",
)
_LIMITS = click.Option(
    ["--limits"],
    is_flag=True,
    help="Send no messages at all, not even when a reading passes the engineer's limits.",
)
_COMMANDS = [
    _define_command(
        "acknowledge", "Say that you have alerts in hand, which stops their repeats and escalation."
    ),
    _define_command("shelve", "Silence alerts for a time, unless they get worse.", _DURATION),
    _define_command("suspend", "Take alerts out of service until they are resumed.", _LIMITS),
    _define_command("resume", "Let alerts that are shelved or out of service send messages again."),
    _define_command(
        "accept", "Let disputed alerts end: accept that a new model or an edit rates them better."
    ),
]
ACTIONS = [Action(AlertRequest, "alerts:apply_alert_request", AlertResult, _COMMANDS)]
