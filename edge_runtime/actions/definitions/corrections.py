"""Correct or withdraw a stored reading."""

from datetime import tzinfo
from typing import Self

import click
from msgspec.structs import replace

from edge_runtime.actions.action import Action, Command, Request, Time, format_site_time
from edge_runtime.times import MINUTE


class WithdrawRequest(Request, frozen=True, kw_only=True, tag="withdraw"):
    """Request to withdraw a reading. It is refused if the raw value `seen` is no longer the stored one."""

    channel: str
    time: Time
    seen: float | None = None

    def list_subjects(self) -> list[str]:
        """Return the channel."""
        return [self.channel]

    def format_summary(self, zone: tzinfo) -> str:
        """Return the reading's channel and time."""
        return f"{self.get_name()} {self.channel} at {format_site_time(self.time, zone)}"

    def build_on(self, earlier: Request) -> Self | None:
        """Expect the value that `earlier` gives to the same reading, whose time may lack its seconds."""
        if (
            self.seen is not None
            and isinstance(earlier, WithdrawRequest)
            and earlier.channel == self.channel
            and 0 <= self.time - earlier.time < (1 if earlier.time % MINUTE else MINUTE)
        ):
            return replace(self, seen=earlier.value if isinstance(earlier, CorrectRequest) else None)
        return None


class CorrectRequest(WithdrawRequest, frozen=True, kw_only=True, tag="correct"):
    """Request to replace a reading's raw value with `value`."""

    value: float

    def format_summary(self, zone: tzinfo) -> str:
        """Return the reading's channel and time, and the new value."""
        return f"{super().format_summary(zone)} to {self.value:.12g}"


_CHANNEL = click.Argument(["channel"])
_TIME = click.Option(
    ["--time"],
    required=True,
    metavar="TIME",
    help="The time of the reading, like '2024-03-01 14:30', in the site's time zone.",
)
_CORRECT = Command(
    "correct",
    "Correct the value of a stored reading.\n\nVALUE is raw, as the instrument shows it. The earlier value stays in "
    "the record, and the scores and alerts are made again from the new one.",
    [_CHANNEL, click.Argument(["value"]), _TIME],
    takes_negative_numbers=True,
)
_WITHDRAW = Command(
    "withdraw",
    "Take back a reading, such as one with a wrong date.\n\nIts value stays in the record, but is no longer used. "
    "`correct` brings it back.",
    [_CHANNEL, _TIME],
)
ACTIONS = [
    Action(CorrectRequest, "corrections:correct_reading", commands=[_CORRECT], rescores=True),
    Action(WithdrawRequest, "corrections:withdraw_reading", commands=[_WITHDRAW], rescores=True),
]
