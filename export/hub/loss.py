"""What a gateway has lost, after a restore from a backup, a repair or a replacement, and the hub still has.

An alarm or a re-baseline also disappears when it ends normally. The gateway's log tells the two cases apart: if it
still has the entry that announced the item, the gateway knew of it and ended it.
"""

from collections.abc import Collection, Iterable
from datetime import tzinfo

import msgspec

from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.alerts.notification import format_summary
from edge_runtime.alerts.restored_data import RestoredRebaseline
from edge_runtime.protocol.catch_up import BLOCK_BITS, BlockRange
from edge_runtime.times import NEVER, to_iso

type Period = tuple[int, int]  # the first and the last block

_MAX_LISTED_ITEMS = 3


class MissingItem(msgspec.Struct):
    """An `alarm` or a `rebaseline` that the gateway no longer reports. It is lost once `is_confirmed`."""

    alarm: Alert | None = None
    rebaseline: RestoredRebaseline | None = None
    is_confirmed: bool = False
    sent_at: int = NEVER  # of the last order that contained it

    @property
    def log_range(self) -> BlockRange:
        """The block of the log that has the entry which announced the item."""
        at = self.alarm.announced if self.alarm else self.rebaseline.entry.at if self.rebaseline else 0
        return BlockRange("log", at >> BLOCK_BITS, at >> BLOCK_BITS)

    def is_announced_by(self, entry: LogEntry) -> bool:
        """Return whether `entry` is the one that announced the item."""
        if self.alarm:
            return (entry.alert, entry.at) == (self.alarm.id, self.alarm.announced)
        return self.rebaseline is not None and entry == self.rebaseline.entry

    def describe_item(self) -> str:
        """Return a phrase that names the item."""
        if self.alarm:
            return f"the alarm “{format_summary(self.alarm.condition)}”"
        assert self.rebaseline
        entry = self.rebaseline.entry
        return (
            f"{'the undoing of ' * self.rebaseline.is_undone}a re-baseline of {entry.channel} by {entry.by}"
        )


class Loss(msgspec.Struct):
    """One site's missing items and readings, and the progress of their restoration. Times are by the hub's clock."""

    items: list[MissingItem] = []
    periods: list[Period] = []  # with readings, corrections or remarks that the gateway lacks
    entries: list[LogEntry] = []  # inspections, events and the like that the gateway's log lacks
    restored_periods: list[Period] = []  # sent since the two copies last agreed
    rejected_periods: list[Period] = []  # still different after they were sent
    order_ids: list[str] = []  # in flight
    sent_period: Period | None = None  # which those orders contain
    sent_entry_count: int = 0  # from the start of `entries`, which those orders contain
    refusal: str = ""
    refused_at: int = NEVER
    grew_at: int = NEVER  # when something was last added

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to check, report or remember."""
        return not (
            self.items
            or self.entries
            or self.periods
            or self.restored_periods
            or self.rejected_periods
            or self.order_ids
        )

    @property
    def confirmed_items(self) -> list[MissingItem]:
        """The items that are known to be lost."""
        return [item for item in self.items if item.is_confirmed]

    @property
    def alarm_ids(self) -> set[str]:
        """The ids of the missing alarms, confirmed or not."""
        return {item.alarm.id for item in self.items if item.alarm}

    def remove_items(self, items: Collection[MissingItem]) -> None:
        """Remove `items`, since the gateway has them again or they are no longer needed."""
        removed_ids = set(map(id, items))
        self.items = [item for item in self.items if id(item) not in removed_ids]

    def add_periods(self, periods: Iterable[Period], now: int) -> None:
        """Add `periods` to those to send, or to `rejected_periods` where they have just been sent."""
        for period in periods:
            unsent = _subtract_periods(period, self.restored_periods)
            self.periods = _merge_periods([*self.periods, *unsent])
            self.rejected_periods = _merge_periods(
                [*self.rejected_periods, *_subtract_periods(period, unsent)]
            )
            self.grew_at = now

    def mark_restored(self, restored: Period) -> None:
        """Move the blocks of `restored` from `periods` to `restored_periods`."""
        self.periods = [part for period in self.periods for part in _subtract_periods(period, [restored])]
        self.restored_periods = _merge_periods([*self.restored_periods, restored])

    def describe_loss(self, zone: tzinfo) -> str:
        """Return a list in words of what is known to be lost, alarms first, or "" if nothing is."""
        items = sorted(self.confirmed_items, key=lambda item: not item.alarm)
        phrases = [item.describe_item() for item in items[:_MAX_LISTED_ITEMS]]
        if len(items) > _MAX_LISTED_ITEMS:
            phrases.append(f"{len(items) - _MAX_LISTED_ITEMS} more alarms or re-baselines")
        if self.entries:
            phrases.append(f"inspections or other entries of the log: {len(self.entries)}")
        if periods := self.periods + self.rejected_periods:
            phrases.append(
                f"readings or corrections {describe_period((min(periods)[0], max(periods)[1]), zone)}"
            )
        return "; ".join(phrases)


def is_dam_alarm(alert: Alert) -> bool:
    """Return whether `alert` is open and has been an alarm about the dam's behaviour."""
    return alert.state != "closed" and all(alert.severity)


def describe_period(period: Period, zone: tzinfo) -> str:
    """Return "between FIRST and LAST" for `period`, to the minute in `zone`."""
    first, last = (
        to_iso(time, zone)[:16].replace("T", " ") for time in BlockRange("readings", *period).time_range
    )
    return f"between {first} and {last}"


def _merge_periods(periods: list[Period]) -> list[Period]:
    merged: list[Period] = []
    for first, last in sorted(periods):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def _subtract_periods(period: Period, others: list[Period]) -> list[Period]:
    """Return the parts of `period` outside `others`, which are sorted."""
    parts, (first, last) = [], period
    for other_first, other_last in (*others, (last + 1, last + 1)):
        if first <= (part_last := min(last, other_first - 1)):
            parts.append((first, part_last))
        first = max(first, other_last + 1)
    return parts
