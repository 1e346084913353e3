"""The site file's `[alerts]` table: notification routes and their timing."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from msgspec import Meta

from edge_runtime.site.values import Duration, Section
from edge_runtime.times import HOUR, MINUTE, SECOND

Kind = Literal["behaviour", "instrument", "model"]
Level = Literal["watch", "alarm"]


class Route(Section, frozen=True):
    """A group of people or systems, each reached by one Apprise URL."""

    name: Annotated[str, Meta(pattern=r"^\w[\w .-]{0,59}\Z")]
    to: tuple[str, ...] = ()
    to_file: Path | None = None  # one URL to a line, for those that hold a secret
    kinds: Annotated[tuple[Kind, ...], Meta(min_length=1)] = get_args(Kind)
    level: Level = "watch"  # the lowest level that it receives
    escalation: bool = False  # receives only alarms that were not acknowledged in time

    def __post_init__(self) -> None:
        if not self.to and not self.to_file:
            raise ValueError("a route needs `to` or `to_file`")


class Alerts(Section, frozen=True):
    """The `[alerts]` table. Durations are in milliseconds."""

    routes: Annotated[tuple[Route, ...], Meta(max_length=50)] = ()
    action: str = ""  # what to do about a behaviour alert, where the channel does not say
    repeat_after: Duration = Duration(30 * MINUTE)
    escalate_after: Duration = Duration(HOUR)
    gather: Duration = Duration(MINUTE)  # after a message, updates no more severe are batched this long
    # Another system, such as SCADA, passes on the alerts that it reads over MQTT.
    notified_elsewhere: bool = False

    @property
    def reaches_nobody(self) -> bool:
        """Whether a new behaviour alarm is sent to no route, and no other system is declared to pass it on."""
        return not self.notified_elsewhere and not any(
            "behaviour" in route.kinds and not route.escalation for route in self.routes
        )

    def __post_init__(self) -> None:
        if len({route.name for route in self.routes}) < len(self.routes):
            raise ValueError("two routes have the same `name`")
        if self.repeat_after < SECOND:
            raise ValueError("`repeat_after` must be a second or more")
        if self.gather > 10 * MINUTE:
            raise ValueError("`gather` can hold back an alarm, so it may be 10min at most")
