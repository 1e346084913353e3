"""Record the engineer's assessment of a period, or make or close a recommendation. The reports print them."""

from typing import Self

import click
from msgspec.structs import replace

from edge_runtime.actions.action import Action, Command, Request, Time


class AssessRequest(Request, frozen=True, kw_only=True, tag="assess"):
    """Request to record `note` as the assessment of the period that contains `time`."""

    time: Time


class RecommendRequest(Request, frozen=True, kw_only=True, tag="recommend"):
    """Request to record `note` as a recommendation, which reports list from `time` on until it is closed."""

    time: Time


class CloseRecommendationRequest(Request, frozen=True, kw_only=True, tag="close_recommendation"):
    """Request to close the recommendation `id`, such as "R3", at `time`, which defaults to now."""

    id: str
    time: Time | None = None

    def list_subjects(self) -> list[str]:
        """Return the recommendation's id."""
        return [self.id]

    def bind_to_time(self, now: int) -> Self:
        """Close it at `now`, unless `time` is set."""
        return replace(self, time=now) if self.time is None else self


_PERIOD = click.Option(
    ["--for", "time"], required=True, metavar="DATE", help="A day of the report's period, such as its last."
)
_ASSESS = Command(
    "assess",
    "Record your assessment of a period, given in --note.\n\nEach report whose period has that day prints it.",
    [_PERIOD],
)
_RECOMMEND = Command(
    "recommend",
    "Record a recommendation, given in --note.\n\nReports list it from that day on, until it is closed.",
    [_PERIOD],
)
_CLOSE = Command(
    "close-recommendation",
    "Close the recommendation ID, such as R3.\n\nSay in --note what was done.",
    [
        click.Argument(["id"]),
        click.Option(["--time"], metavar="DATE", help="When it was done.  [default: now]"),
    ],
)
ACTIONS = [
    Action(AssessRequest, "assessments:record_assessment", commands=[_ASSESS]),
    Action(RecommendRequest, "assessments:record_recommendation", commands=[_RECOMMEND]),
    Action(CloseRecommendationRequest, "assessments:close_recommendation", commands=[_CLOSE]),
]
