"""Applies a gateway's alerts and descriptions to the hub's copy, and records in a `Loss` what they lack."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.restored_data import RESTORED_EVENTS, RestoredRebaseline
from edge_runtime.protocol.catch_up import BlockRange
from edge_runtime.site.channels import Rebaseline
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.digests import HUB_ENTRY_KIND
from edge_runtime.store.fleet import get_loss_key
from export.hub.loss import Loss, MissingItem, is_dam_alarm

_REBASELINE_EVENTS = ("rebaselined", "rebaseline undone")


class LossTracker:
    """The `loss` of the site of `archive`. Use it inside transactions, and end each with `save_loss`.

    A dam's alarm stays open at the hub until the gateway is known to have ended it, or a person accepts its loss.
    """

    def __init__(self, archive: Archive, alert_log: AlertLog) -> None:
        self._database, self._key, self._alert_log = (
            archive.database,
            get_loss_key(archive.site),
            alert_log,
        )
        self.loss = self._key.read_struct(self._database, Loss) or Loss()
        self._is_stored = not self.loss.is_empty

    def save_loss(self) -> bool:
        """Store `loss`, or delete it if it is empty. Return whether it is stored."""
        if (exists := not self.loss.is_empty) or self._is_stored:
            self._key.write_struct(self._database, self.loss if exists else None)
            self._is_stored = exists
        return exists

    def apply_alert(self, alert: Alert, now: int) -> None:
        """Store the gateway's version of `alert`, unless that version predates the alarm that the hub has."""
        missing_items = [item for item in self.loss.items if item.alarm and item.alarm.id == alert.id]
        stored = None if is_dam_alarm(alert) else self._alert_log.find_alert(alert.id)
        # An alert's peak never falls, and each event increases its revision.
        if stored and is_dam_alarm(stored) and (alert.peak != "alarm" or alert.revision <= stored.revision):
            if not any(item.is_confirmed for item in missing_items):
                self.loss.remove_items(missing_items)
                self.loss.items.append(item := MissingItem(stored))
                self._confirm_item(item, now)
            return
        self.loss.remove_items(missing_items)
        self._alert_log.save_alerts([alert])
        if is_dam_alarm(alert):
            self._close_continued_alarms([alert], now)

    def apply_open_alerts(self, open_ids: Collection[str], now: int) -> None:
        """Close the alerts that are not in the gateway's `open_ids`. A dam's alarm becomes a missing item instead."""
        missing_ids = self.loss.alarm_ids
        for alert in self._alert_log.list_open_alerts():
            if alert.id in open_ids or alert.id in missing_ids:
                continue
            if is_dam_alarm(alert):
                self.loss.items.append(MissingItem(alert))
            else:
                self._close_alert(alert, now, "the gateway no longer has it")

    def apply_description(self, old: Site, new: Site) -> None:
        """Record the re-baselines in which `new` differs from `old` although the site's log has no such change."""
        old_entries, new_entries = _index_rebaselines(old), _index_rebaselines(new)
        self.loss.remove_items(
            [
                item
                for item in self.loss.items
                if item.rebaseline and _is_settled(item.rebaseline, new_entries)
            ]
        )
        for point, since in sorted(old_entries.keys() ^ new_entries.keys()):
            entries = (entry for _, entry in self._alert_log.iter_entries(point))
            if entry := next((e for e in entries if e.time == since and e.event in _REBASELINE_EVENTS), None):
                rebaseline = (old_entries | new_entries)[point, since]
                restored = RestoredRebaseline(entry, rebaseline.shift, rebaseline.by, rebaseline.note)
                if point in new.channels and not _is_settled(restored, new_entries):
                    self.loss.items.append(MissingItem(rebaseline=restored))

    def get_unchecked_log_range(self) -> BlockRange | None:
        """Return a block of the gateway's log that decides whether an item is lost, or None if none is in doubt."""
        return next((item.log_range for item in self.loss.items if not item.is_confirmed), None)

    def apply_log_entries(self, log_range: BlockRange, entries: Sequence[LogEntry], now: int) -> None:
        """Decide the items of `log_range`, given all of the gateway's `entries` in it."""
        for item in [
            item for item in self.loss.items if not item.is_confirmed and item.log_range == log_range
        ]:
            if not any(map(item.is_announced_by, entries)):
                self._confirm_item(item, now)
                continue
            self.loss.remove_items([item])
            if item.alarm:
                self._close_alert(item.alarm, now, "the gateway has ended it")
        missing_ids = self.loss.alarm_ids
        open_alerts = self._alert_log.list_open_alerts()
        self._close_continued_alarms(
            [a for a in open_alerts if is_dam_alarm(a) and a.id not in missing_ids], now
        )

    def add_missing_entries(
        self, blocks: Iterable[BlockRange], entries: Sequence[LogEntry], now: int
    ) -> None:
        """Record what people entered in the log's `blocks`, unless it is among the gateway's `entries`."""
        known_entries = {*entries, *self.loss.entries}
        for block in blocks:
            for entry in self._alert_log.list_entries_between(*block.time_range):
                if entry.event in RESTORED_EVENTS and entry not in known_entries:
                    self.loss.entries.append(entry)
                    self.loss.grew_at = now

    def accept_loss(self, by: str, note: str, now: int) -> None:
        """Drop the lost items in the name of the operator `by`, and close the alarms among them."""
        self.loss.remove_items(items := self.loss.confirmed_items)
        for alarm in filter(None, (item.alarm for item in items)):
            self._close_alert(alarm, now, f"the gateway has lost it{': ' * bool(note)}{note}", by)

    def _confirm_item(self, item: MissingItem, now: int) -> None:
        item.is_confirmed, self.loss.grew_at = True, now
        entry = LogEntry(now, "lost at the gateway", kind=HUB_ENTRY_KIND, note=item.describe_item())
        self._alert_log.append_entries([entry])

    def _close_continued_alarms(self, gateway_alarms: list[Alert], now: int) -> None:
        """Close each lost alarm for whose point the gateway has one of `gateway_alarms`."""
        successors = {alarm.key: alarm.id for alarm in gateway_alarms}
        for item in self.loss.confirmed_items:
            if item.alarm and item.alarm.key in successors:
                self.loss.remove_items([item])
                self._close_alert(
                    item.alarm, now, f"the gateway's alarm {successors[item.alarm.key]} continues it"
                )

    def _close_alert(self, alert: Alert, now: int, note: str, by: str = "") -> None:
        self._alert_log.save_alerts([replace(alert, state="closed", news="")])
        condition = alert.condition
        entry = LogEntry(
            now, "closed", alert.id, condition.channel, HUB_ENTRY_KIND, alert.peak, None, by, note
        )
        self._alert_log.append_entries([entry])


def _index_rebaselines(site: Site) -> dict[tuple[str, int], Rebaseline]:
    return {
        (name, entry.since): entry for name, channel in site.channels.items() for entry in channel.rebaseline
    }


def _is_settled(restored: RestoredRebaseline, entries: Collection[tuple[str, int]]) -> bool:
    """Return whether the gateway's re-baselines `entries` agree with `restored`, or include a later one."""
    point, since = restored.entry.channel, restored.entry.time or 0
    return ((point, since) in entries) != restored.is_undone or any(
        name == point and other_since > since for name, other_since in entries
    )
