"""Re-baseline a point, or undo that."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, Self

import click
from msgspec.structs import replace

from edge_runtime.actions.action import Action, Command, Request, Time
from edge_runtime.actions.binding import Revisions, SeenReading, get_seen_readings, parse_alert_references
from edge_runtime.actions.definitions.alerts import advance_revisions
from edge_runtime.alerts.alert import Alert


class RebaselineRequest(Request, frozen=True, kw_only=True, tag="rebaseline"):
    """Request to move the expected value of `point` by `shift`, which defaults to its current departure.

    `seen` and `seen_readings` are as in `AlertRequest`. An empty `seen` means that the point had no alert.
    """

    point: str
    shift: float | None = None
    seen: Revisions | None = None
    seen_readings: dict[str, SeenReading] = {}

    def list_subjects(self) -> list[str]:
        """Return the point."""
        return [self.point]

    def format_summary(self, zone: tzinfo) -> str:
        """Return the point, and the shift if it is given."""
        return f"re-baseline {self.point}" + ("" if self.shift is None else f" by {self.shift:+.6g}")

    def bind_to_alerts(self, alerts: Iterable[Alert]) -> Self:
        """Bind to the point's alerts in `alerts`, unless `seen` is set."""
        if self.seen is not None:
            return self
        point_alerts = [alert for alert in alerts if alert.condition.channel == self.point]
        revisions = {alert.id: alert.revision for alert in point_alerts}
        return replace(self, seen=revisions, seen_readings=get_seen_readings(point_alerts))

    def build_on(self, earlier: Request) -> Self | None:
        """Expect the revision that an `earlier` request on the point's alert will leave."""
        revisions = self.seen and advance_revisions(self.seen, earlier)
        return None if revisions == self.seen else replace(self, seen=revisions)


class UndoRebaselineRequest(Request, frozen=True, kw_only=True, tag="undo_rebaseline"):
    """Request to undo the last re-baseline of `point`. `seen` is the start of the one that the operator saw."""

    point: str
    seen: Time | None = None

    def list_subjects(self) -> list[str]:
        """Return the point."""
        return [self.point]

    def format_summary(self, zone: tzinfo) -> str:
        """Return the point."""
        return f"undo the last re-baseline of {self.point}"


def _build_fields(point: str, shift: str | None, seen: str | None, undo: bool) -> dict[str, Any]:
    if undo and (shift or seen):
        raise click.UsageError("--undo takes back a whole re-baseline, so leave out --shift and --seen")
    if undo:
        return {"request": UndoRebaselineRequest.get_name(), "point": point}
    fields = parse_alert_references([seen] if seen else [])
    if seen and not fields["seen"]:
        raise click.BadParameter("write ID@REVISION or ID@REVISION@VALUE", param_hint="--seen")
    return {
        "point": point,
        "shift": shift,
        "seen": fields["seen"] or None,
        "seen_readings": fields["seen_readings"],
    }


_REBASELINE = Command(
    "rebaseline",
    "Accept a point's departure as safe, and watch it from where it now is.\n\nThe expected value moves for the "
    "readings that follow, and the model's alert ends. Measurements, limits and earlier scores stay as they are.",
    [
        click.Argument(["point"]),
        click.Option(
            ["--shift"],
            metavar="AMOUNT",
            help="How far to move the expected value.  [default: the point's present departure]",
        ),
        click.Option(
            ["--seen"],
            metavar="ID@REVISION",
            help="The point's alert as `damsight-edge alerts` showed it. Nothing is done if it has changed since.",
        ),
        click.Option(["--undo"], is_flag=True, help="Take back the point's last re-baseline."),
    ],
    _build_fields,
    confirms=True,
)
ACTIONS = [
    Action(
        RebaselineRequest,
        "rebaselines:rebaseline_point",
        commands=[_REBASELINE],
        preview="rebaselines:preview_rebaseline",
        rescores=True,
    ),
    Action(UndoRebaselineRequest, "rebaselines:undo_rebaseline", rescores=True),
]
