"""The site file's `[inspection_items.NAME]` and `[failure_modes.NAME]` tables: the surveillance plan."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta, field

from edge_runtime.site.values import Duration, Section

Direction = Literal["up", "down", "both"]
_Text = Annotated[str, Meta(max_length=2000)]
MAX_INSPECTION_ITEMS = 1000
MAX_FAILURE_MODES = 100


class InspectionItem(Section, frozen=True):
    """One line of the inspection checklist. Without an `interval`, it is never overdue."""

    description: _Text = ""
    interval: Duration | None = None

    def __post_init__(self) -> None:
        if self.interval is not None and self.interval <= 0:
            raise ValueError("`interval` must be above zero")


class LevelActions(Section, frozen=True):
    """What to do at each level of a failure mode."""

    watch: _Text = ""
    alarm: _Text = ""
    emergency: _Text = ""

    def get_action(self, rank: int) -> str:
        """Return the action for `rank`, from 0 (watch) to 2 (emergency), or the nearest lower one that is set."""
        return next(filter(None, (self.watch, self.alarm, self.emergency)[rank::-1]), "")


class FailureMode(Section, frozen=True):
    """One way in which the dam could fail, with the channels and inspection items that would show it."""

    description: _Text = ""
    channels: tuple[str, ...] = ()
    # By channel. The default is the channel's `danger`, or else "both".
    directions: dict[str, Direction] = field(default_factory=dict)
    inspection_items: tuple[str, ...] = ()
    actions: LevelActions = LevelActions()
    route: str = ""  # receives all of its alerts, whatever the route's `kinds` and `level`

    def __post_init__(self) -> None:
        if not self.channels and not self.inspection_items:
            raise ValueError("a failure mode needs `channels` or `inspection_items`")
        if unlisted := sorted(self.directions.keys() - set(self.channels)):
            raise ValueError(f"`directions` names {unlisted[0]!r}, which is not in its `channels`")

    @property
    def members(self) -> list[str]:
        """The names of its channels and inspection items, each once."""
        return list(dict.fromkeys([*self.channels, *self.inspection_items]))

    def check_references(
        self, channels: Collection[str], items: Collection[str], routes: Collection[str]
    ) -> None:
        """Raise ValueError if it names anything that is not among the site's `channels`, `items` or `routes`."""
        for key, names, known_names, table in (
            ("channels", self.channels, channels, "channels"),
            ("inspection_items", self.inspection_items, items, "inspection_items"),
            ("route", [self.route] * bool(self.route), routes, "alerts.routes"),
        ):
            if unknown := [name for name in names if name not in known_names]:
                raise ValueError(f"`{key}` names {unknown[0]!r}, which is not in [{table}]")
