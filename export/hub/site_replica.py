"""The hub's replica of one site. Each message is fully validated before any write, so an invalid one has no effect."""

import math
from collections.abc import Collection, Iterable, Sequence
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.alerts.forwarding import compute_alert_digests, compute_state_digest, decode_log
from edge_runtime.alerts.log import AlertLog
from edge_runtime.protocol import catch_up, messages
from edge_runtime.protocol.catch_up import BlockRange, CurrentStateQuestion, compute_digest
from edge_runtime.protocol.description import SITE, decode_site
from edge_runtime.protocol.orders import SETTINGS, EditableSettings
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import MAX_CHANNELS, MAX_NAME
from edge_runtime.store import blocks
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.store.digests import HUB_ENTRY_KIND, Digests
from edge_runtime.store.fleet import get_description_key, get_dropped_until_key, get_settings_key
from edge_runtime.times import YEAR
from export.hub.contact import Contact
from export.hub.loss_tracker import LossTracker

ROW_LEVELS = (messages.READINGS, messages.RECORD, messages.SCORES, catch_up.LOG)
DESCRIPTION_LEVELS = (SITE, SETTINGS)
_MAX_ABSOLUTE_TIME = 1000 * YEAR  # from 1970


class SiteReplica:
    """One site's data at the hub. Use it inside transactions. Its methods raise ValueError for an invalid message."""

    def __init__(self, database: Database, site: str, contact: Contact) -> None:
        self.site, self.contact = site, contact
        self.archive = Archive(database, site)
        self.alert_log = AlertLog(self.archive)
        self.losses = LossTracker(self.archive, self.alert_log)
        self.digests = Digests(database, self.archive.id)
        self.dropped_until = get_dropped_until_key(site).read_value(database)
        self._database = database
        self._state_key: object = None  # the inputs from which `_state_digest` was computed
        self._state_digest = 0
        self._is_error_stale = True  # the hub may have stopped before its last update
        self._description_keys = {SITE: get_description_key(site), SETTINGS: get_settings_key(site)}
        stored_payloads = ((level, key.read_value(database)) for level, key in self._description_keys.items())
        self._description_digests = {
            level: compute_digest(payload) for level, payload in stored_payloads if payload
        }

    def add_rows(self, level: str, payload: bytes, now: int) -> int:
        """Store `payload`, whose topic `level` is in `ROW_LEVELS`. Return the number of new or changed rows."""
        if level == messages.READINGS:
            readings, origin = messages.decode_readings(payload)
            times = set(map(itemgetter(1), readings))
            self._register_channels(set(map(itemgetter(0), readings)), times)
            recent_readings = self._omit_dropped_rows(readings, times)
            new_readings, _ = self.archive.add_readings(recent_readings, origin, now)
            self._record_changed_blocks(self.digests.hash_new_rows("readings", new_readings))
            return len(new_readings)
        if level == messages.SCORES:
            scores, revision = messages.decode_scores(payload)
            times = set(map(itemgetter(0), scores))
            self._register_channels(set(map(itemgetter(1), scores)), [revision, *times])
            recent_scores = self._omit_dropped_rows(scores, times)
            self._update_alerts_from_scores(
                changed := self.archive.put_scores(recent_scores, revision, forwarded=True)
            )
            self._record_changed_blocks(self.digests.hash_new_rows("scores", changed))
            return len(changed)
        if level == messages.RECORD:
            amendments, remarks = messages.decode_record(payload)
            keys = [row[:2] for row in amendments] + [row[:2] for row in remarks]
            self._register_channels(
                {name for name, _ in keys},
                [time for _, time in keys]
                + [time for row in amendments for time in (row.at, row.clock_time)],
            )
            amendments = [row for row in amendments if row.time > self.dropped_until]
            return len(self.archive.apply_amendments(amendments)) + len(self.archive.add_remarks(remarks))
        return len(self.add_entries(decode_log(payload)))

    def add_entries(self, entries: Sequence[LogEntry]) -> list[LogEntry]:
        """Write the `entries` that are not in the site's log yet, and return them."""
        check_times(time for entry in entries for time in (entry.at, entry.time))
        new_entries = [entry for entry in dict.fromkeys(entries) if not self.alert_log.has_entry(entry)]
        self.alert_log.append_entries(new_entries)
        return new_entries

    def log_event(self, now: int, event: str, text: str = "", by: str = "") -> None:
        """Add an `event` that the hub observed or caused to the site's log."""
        self.add_entries([LogEntry(now, event, kind=HUB_ENTRY_KIND, by=by, note=text)])

    def store_description(self, level: str, payload: bytes) -> None:
        """Validate and store `payload`, whose topic `level` is in `DESCRIPTION_LEVELS`."""
        if level == SITE:
            description = decode_site(payload)
            check_site(description.name, self.site)
            self._register_channels(description.channels.keys(), ())
            self.archive.set_loads(description.load_inputs)
            if (previous := self._description_keys[SITE].read_value(self._database)) not in (b"", payload):
                self.losses.apply_description(decode_site(previous), description)
        else:
            msgspec.json.decode(payload, type=EditableSettings)
        self._description_keys[level].write_value(self._database, payload)
        self._description_digests[level] = compute_digest(payload)

    def check_alert(self, alert: Alert) -> None:
        """Raise ValueError if `alert` names another site or has a time that is out of range."""
        check_site(alert.site, self.site)
        timestamps = (alert.since, alert.condition.time, alert.ended, alert.acted, alert.shelved_until)
        check_times([*timestamps, alert.revision, alert.worst.time if alert.worst else None])
        check_times([alert.announced])
        check_integers(alert)

    def build_present_question(self) -> CurrentStateQuestion:
        """Return a question with the digests of the replica's open alerts and descriptions."""
        missing_ids = self.losses.loss.alarm_ids
        return CurrentStateQuestion(
            alerts=compute_alert_digests(
                a for a in self.alert_log.list_open_alerts() if a.id not in missing_ids
            ),
            descriptions=dict(self._description_digests),
        )

    def get_state_digest(self) -> int:
        """Return the digest of `build_present_question`, which each heartbeat is compared with."""
        key = self.alert_log.save_count, self.losses.loss.alarm_ids, dict(self._description_digests)
        if key != self._state_key:
            question = self.build_present_question()
            self._state_key, self._state_digest = (
                key,
                compute_state_digest(question.alerts, question.descriptions),
            )
        return self._state_digest

    def prune_state(self, alert_ids: Collection[str], descriptions: Collection[str], now: int) -> None:
        """Apply the gateway's list of open `alert_ids`, and delete the settings unless `descriptions` lists them."""
        if SETTINGS not in descriptions and self._description_digests.pop(SETTINGS, None) is not None:
            self._description_keys[SETTINGS].write_value(self._database, b"")
        self.losses.apply_open_alerts(alert_ids, now)

    def refresh_digests(self, deadline: float) -> bool:
        """Update the digests and block versions.

        Return whether that finished by the monotonic `deadline`.
        """
        self._record_changed_blocks(self.digests.refresh_digests(deadline, self.dropped_until))
        return self.digests.are_up_to_date

    def update_recent_error(self) -> None:
        """Recompute the contact's `recent_error`, if a block of scores has changed since the last call."""
        if self._is_error_stale:
            self.contact.recent_error = blocks.compute_recent_error(self._database, self.archive.id)
            self._is_error_stale = False

    def _omit_dropped_rows[Row: (Reading, Score)](self, rows: list[Row], times: set[int]) -> list[Row]:
        """Return the `rows` after `dropped_until`. `times` are their distinct times."""
        if all(time > self.dropped_until for time in times):
            return rows
        return [row for row in rows if row.time > self.dropped_until]

    def _record_changed_blocks(self, changed: list[BlockRange]) -> None:
        if changed:
            blocks.record_changes(self._database, self.archive.id, changed)
            self._is_error_stale |= any(block.table == "scores" for block in changed)

    def _update_alerts_from_scores(self, scores: list[Score]) -> None:
        """Copy each point's latest score into its open alert, because a gateway sends no event for such updates."""
        departures = sorted([score for score in scores if score.status in ("watch", "alarm")])
        latest = {departure.point: departure for departure in departures}
        for alert in self.alert_log.list_open_alerts() if latest else ():
            previous, score = alert.condition, latest.get(alert.condition.channel)
            if score and alert.active and previous.check == "behaviour" and score.time > previous.time:
                values = {name: getattr(score, name) for name in ("measured", "expected", "lower", "upper")}
                finite_values = {
                    name: value if math.isfinite(value) else None for name, value in values.items()
                }
                text_fields = {
                    "cause": score.cause,
                    "reason": score.reason,
                    "company": score.company or previous.company,
                }
                self.alert_log.save_alerts(
                    [
                        replace(
                            alert,
                            condition=replace(previous, time=score.time, **finite_values, **text_fields),
                        )
                    ]
                )

    def _register_channels(self, channels: Collection[str], times: Iterable[int]) -> None:
        """Validate the `channels` and `times` of a message, and create the new channels."""
        check_times(times)
        if new_names := set(channels).difference(self.archive.channels):
            check_names(new_names, self.archive.channels, 2 * MAX_CHANNELS)  # allow for retired channels
            self.archive.create_channels(new_names)


def check_site(payload_site: str, site: str) -> None:
    """Raise ValueError unless `payload_site` equals `site`, the name in the topic."""
    if payload_site != site:
        raise ValueError(f"it names the site {payload_site[:MAX_NAME]!r} but came on the topic of {site!r}")


def check_integers(value: msgspec.Struct) -> None:
    """Raise ValueError if `value` contains an integer that cannot be stored."""
    try:
        msgspec.msgpack.encode(value)
    except OverflowError:
        raise ValueError("it has an integer that does not fit in 64 bits") from None


def check_times(times: Iterable[int | None]) -> None:
    """Raise ValueError if any of `times`, in milliseconds, is more than 1,000 years from 1970."""
    if any(abs(time) > _MAX_ABSOLUTE_TIME for time in times if time):
        raise ValueError("a timestamp is out of range: more than 1,000 years from 1970")


def check_names(names: Iterable[str], existing_names: Collection[str], max_count: int) -> None:
    """Raise ValueError if a new name in `names` is invalid, or the total with `existing_names` exceeds `max_count`."""
    new_names = [name for name in names if name not in existing_names]
    if not all(0 < len(name) <= MAX_NAME and name.isprintable() for name in new_names):
        raise ValueError(f"a name needs 1 to {MAX_NAME} printable characters")
    if len(existing_names) + len(new_names) > max_count:
        raise ValueError(f"the hub keeps at most {max_count:,} sites, or channels of one site")
