"""Declare a flood or an earthquake, or end event mode."""

from datetime import tzinfo
from typing import Literal, Self, get_args

import click
from msgspec.structs import replace

from edge_runtime.actions.action import Action, Command, Request, Role, Time, format_site_time

EventKind = Literal["flood", "earthquake"]


class EventRequest(Request, frozen=True, kw_only=True):
    """Base of the requests on event mode. `time` defaults to now."""

    time: Time | None = None

    def bind_to_time(self, now: int) -> Self:
        """Return a copy whose time defaults to `now`, so that a delayed order keeps its meaning."""
        return replace(self, time=now) if self.time is None else self


class DeclareEventRequest(EventRequest, frozen=True, kw_only=True, tag="declare_event"):
    """Request to enter event mode, for an event of `kind` that began at `time`."""

    kind: EventKind

    def get_required_role(self) -> Role:
        """Return "reader": whoever is on site may intensify the surveillance, but only an engineer may relax it."""
        return "reader"

    def format_summary(self, zone: tzinfo) -> str:
        """Return the event's kind and start."""
        start_text = "" if self.time is None else f" of {format_site_time(self.time, zone)}"
        return f"declare the {self.kind}{start_text}"


class EndEventRequest(EventRequest, frozen=True, kw_only=True, tag="end_event"):
    """Request to end the events that began by `time`."""


DECLARE_COMMAND = Command(
    "declare-event",
    "Enter event mode for a flood or an earthquake.\n\nUntil `end-event`, every point and inspection item is due at "
    "once and then at shorter intervals. The page shows what is outstanding and what has changed.",
    [
        click.Argument(["kind"], type=click.Choice(get_args(EventKind))),
        click.Option(
            ["--time"],
            metavar="TIME",
            help="When it began, like '2024-03-01 14:30', in the site's time zone.  [default: now]",
        ),
    ],
    requires_note=False,
)
END_COMMAND = Command("end-event", "End event mode.\n\nSay why in --note.", [])
ACTIONS = [
    Action(DeclareEventRequest, "events:declare_event", commands=[DECLARE_COMMAND]),
    Action(EndEventRequest, "events:end_event", commands=[END_COMMAND]),
]
