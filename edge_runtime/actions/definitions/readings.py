"""Enter manual readings, singly or as a round."""

from datetime import tzinfo
from typing import Annotated, Any, Literal, Self, get_args

import click
from msgspec import Meta, Struct
from msgspec.structs import replace

from edge_runtime.actions.action import Action, Command, Request, Result, Role, Time, format_site_time

MAX_ROUND_READINGS = 2000

# Equal to `readings.State`, whose module imports numpy.
State = Literal["", "dry", "blocked", "overflowing", "turbid"]
# The level of what the reader saw, described in the note.
Finding = Literal["", "watch", "alarm", "emergency"]


class ManualReading(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One manual reading. `value` is raw, and optional if `state` is set. `time` defaults to now."""

    channel: str
    time: Time | None = None
    value: float | None = None
    by: str = ""
    note: str = ""
    state: State = ""
    finding: Finding = ""

    def format_value(self) -> str:
        """Return the value and the state, whichever are set."""
        return ", ".join(filter(None, ["" if self.value is None else f"{self.value:.12g}", self.state]))

    def format_summary(self, zone: tzinfo) -> str:
        """Return "CHANNEL = VALUE at TIME", with the time in `zone`."""
        time = "" if self.time is None else f" at {format_site_time(self.time, zone)}"
        return f"{self.channel} = {self.format_value()}{time}" + f", {self.finding}" * bool(self.finding)


class EnterRequest(Request, frozen=True, kw_only=True, tag="enter"):
    """Request to store one `ManualReading`."""

    channel: str
    time: Time | None = None
    value: float | None = None
    state: State = ""
    finding: Finding = ""

    def to_reading(self) -> ManualReading:
        """Return the reading to store."""
        return ManualReading(
            self.channel, self.time, self.value, self.by, self.note, self.state, self.finding
        )

    def get_required_role(self) -> Role:
        """Return "reader"."""
        return "reader"

    def list_subjects(self) -> list[str]:
        """Return the channel."""
        return [self.channel]

    def format_summary(self, zone: tzinfo) -> str:
        """Return the reading's channel, value and time."""
        return f"enter {self.to_reading().format_summary(zone)}"

    def bind_to_time(self, now: int) -> Self:
        """Return a copy whose time defaults to `now`."""
        return replace(self, time=now if self.time is None else self.time)


class RoundRequest(Request, frozen=True, kw_only=True, tag="round"):
    """Request to store a round. `by` enters it, and is the default reader of its readings."""

    readings: Annotated[list[ManualReading], Meta(min_length=1, max_length=MAX_ROUND_READINGS)]

    def get_required_role(self) -> Role:
        """Return "reader"."""
        return "reader"

    def list_subjects(self) -> list[str]:
        """Return the channels."""
        return list(dict.fromkeys(reading.channel for reading in self.readings))

    def format_summary(self, zone: tzinfo) -> str:
        """Return each reading's channel, value and time."""
        return f"enter a round: {'; '.join(reading.format_summary(zone) for reading in self.readings)}"

    def bind_to_time(self, now: int) -> Self:
        """Return a copy in which each reading's time defaults to `now`."""
        readings = [
            replace(reading, time=now) if reading.time is None else reading for reading in self.readings
        ]
        return replace(self, readings=readings)


class RefusedReading(Struct, frozen=True):
    """A reading that was not stored: its `index` in the request, the reading itself, and the `reason`."""

    index: int
    reading: ManualReading
    reason: str


class RoundResult(Result, frozen=True):
    """The outcome of a round. All readings but the `refused` ones are stored."""

    refused: list[RefusedReading] = []

    def get_error_message(self) -> str:
        """Return how many readings were refused, or "". `message` lists them."""
        count = len(self.refused)
        return f"{count} of the readings {'was' if count == 1 else 'were'} not stored" if count else ""


def _build_enter_fields(value: str, turbid: bool, finding: str | None, **fields: object) -> dict[str, Any]:
    fields |= {"state": "turbid" * turbid, "finding": finding or ""}
    return fields | (
        {"state": value.lower()} if value and value.lower() in get_args(State) else {"value": value}
    )


_ENTER = Command(
    "enter",
    "Enter a manual reading.\n\nVALUE is raw, as the instrument shows it, and the site file's calibration is applied "
    "to it. In place of a number, you can write dry, blocked or overflowing. The note is kept with the reading.",
    [
        click.Argument(["channel"]),
        click.Argument(["value"]),
        click.Option(["--turbid"], is_flag=True, help="The flow is turbid, which raises a watch."),
        click.Option(
            ["--finding"],
            type=click.Choice(get_args(Finding)[1:]),
            help="Raise an alert at this level for what --note describes.",
        ),
        click.Option(
            ["--time"],
            metavar="TIME",
            help="When it was read, like '2024-03-01 14:30', in the site's time zone.  [default: now]",
        ),
    ],
    _build_enter_fields,
    requires_note=False,
    takes_negative_numbers=True,
)
# The `round` commands review a sheet first, so each program has a module for its own.
ACTIONS = [
    Action(EnterRequest, "readings:enter_reading", commands=[_ENTER]),
    Action(RoundRequest, "readings:enter_round", RoundResult),
]
