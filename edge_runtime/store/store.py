"""A gateway's state directory: one site's archive, with its outbox, checkpoints and refusals."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from zoneinfo import ZoneInfo

from edge_runtime.protocol import messages, topics
from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.scoring.score import Score
from edge_runtime.store import stored_values
from edge_runtime.store.archive import Archive
from edge_runtime.store.checkpoints import Checkpoints
from edge_runtime.store.database import CorruptionError, Database, StoreError, is_corruption_error
from edge_runtime.store.models import ModelHistory
from edge_runtime.store.outbox import UPLINK, Outbox, Priority
from edge_runtime.store.quarantine import Quarantine, Refusal
from edge_runtime.times import NEVER, SECOND, to_iso

DATABASE_FILENAME = "gateway.sqlite"
DISK_RESERVE_BYTES = 8 * 2**20  # not used for readings, since deleting delivered messages needs space too
RESTORED_MARKER_FILENAME = "restored"  # empty in a backup; the first gateway run writes its time
CORRUPTION_MARKER_FILENAME = "damage-seen"  # an empty file by which a reader notifies the writer


class Store:
    """The tables of one site. Call the methods that write inside `database.transaction()`.

    Raises StoreError if `database` belongs to a site other than `site`, or if it is empty and `site` is None.
    """

    def __init__(self, database: Database, site: str | None = None) -> None:
        # A hub holds others after its own.
        owner = database.query_scalar("SELECT name FROM sites ORDER BY id")
        if not (name := site or owner):
            raise StoreError(f"no gateway has run in {database.path.parent} yet")
        if owner not in (None, name):
            raise StoreError(
                f"{database.path.parent} holds the site {owner!r}, not {name!r}: give each its own --state"
            )
        self.database = database
        self.archive = Archive(database, name)
        self.outbox = Outbox(database)
        self.checkpoints = Checkpoints(database)
        self.quarantine = Quarantine(database)
        self.models = ModelHistory(database)

    @property
    def zone(self) -> ZoneInfo:
        """The site's time zone."""
        return ZoneInfo(stored_values.TIMEZONE.read_value(self.database))

    def add_readings(
        self, readings: Sequence[Reading], origin: str, now: int
    ) -> tuple[list[Reading], list[Refusal]]:
        """Store `readings` and queue the new ones for the uplink. Return the new readings and the refusals."""
        dropped_until = self.checkpoints.dropped_until
        new_readings, conflicts = self.archive.add_readings(
            [reading for reading in readings if reading.time > dropped_until], origin, now
        )
        refusals = [
            build_refusal(reading, now, _describe_conflict(stored_value))
            for reading, stored_value in conflicts
        ]
        refusals += [
            build_refusal(reading, now, "older than the history that is kept")
            for reading in readings
            if reading.time <= dropped_until
        ]
        self.quarantine.add_refusals(refusals)
        self._mark_late_changes(new_readings)
        for payload in messages.encode_readings(new_readings, origin):
            self.outbox.enqueue_message(
                [UPLINK], Priority.DATA, topics.build_topic(self.archive.site, messages.READINGS), payload
            )
        return new_readings, refusals

    def add_amendments_and_remarks(
        self, amendments: Sequence[Amendment] = (), remarks: Sequence[Remark] = (), are_restored: bool = False
    ) -> tuple[list[Amendment], list[Remark]]:
        """Store `amendments` and `remarks`, queue the new ones for the uplink, and return the new ones."""
        # `at` shares the scores' increasing revisions, so a hub can order both even if the clock is wrong.
        earliest = NEVER if are_restored else self.archive.get_counts()[2] + 1
        ordered_amendments = [
            amendment._replace(at=earliest, made_at=amendment.clock_time)
            if amendment.at < earliest
            else amendment
            for amendment in amendments
        ]
        new_amendments, new_remarks = (
            self.archive.apply_amendments(ordered_amendments),
            self.archive.add_remarks(remarks),
        )
        self._mark_late_changes(new_amendments)
        for payload in messages.encode_record(new_amendments, new_remarks):
            self.outbox.enqueue_message(
                [UPLINK], Priority.DATA, topics.build_topic(self.archive.site, messages.RECORD), payload
            )
        return new_amendments, new_remarks

    def put_scores(
        self, scores: list[Score], model_sha256: str | None, destinations: list[str], now: int
    ) -> list[Score]:
        """Store the new or changed `scores`, queue them for `destinations`, and return them."""
        # `now` only serves to keep revisions increasing after a database has been replaced.
        revision = max(self.archive.get_counts()[2] + 1, now)
        channels = self.archive.channels
        if revision > now + SECOND and any(
            s.point in channels and s.time <= channels[s.point].scored for s in scores
        ):
            self.archive.record_revision_time(revision, now)  # it dates the scores that these supersede
        changed = self.archive.put_scores(scores, revision)
        for payload in messages.encode_scores(changed, revision, model_sha256):
            self.outbox.enqueue_message(
                destinations, Priority.DATA, topics.build_topic(self.archive.site, messages.SCORES), payload
            )
        return changed

    def _mark_late_changes(self, changes: Sequence[Reading | Amendment]) -> None:
        """Mark the checkpoints stale for `changes` up to the newest checkpoint.

        Later changes are handled by the live scorer, or at the next start.
        """
        newest = self.checkpoints.newest_time if changes else NEVER
        if late := [change for change in changes if change.time <= newest]:
            self.checkpoints.mark_stale(
                min(change.time for change in late), {change.channel for change in late}
            )


def _describe_conflict(stored_value: float) -> str:
    if math.isnan(stored_value):
        return "a reading for this time was withdrawn"
    return f"another value, {stored_value:.12g}, is already stored for this time"


def build_refusal(reading: Reading, now: int, reason: str) -> Refusal:
    """Return a `Refusal` of `reading` for `reason`, received at `now`."""
    try:
        time_text = to_iso(reading.time)
    except OverflowError, ValueError:
        time_text = f"{reading.time} ms"
    return Refusal(now, reading.channel, reason, f"{reading.value:.12g} at {time_text}")


@contextmanager
def open_store(state_directory: Path, write: bool = False) -> Iterator[Store]:
    """Open the store in `state_directory`, for commands and other threads.

    Reading is safe while the gateway runs.

    Database errors are raised as StoreError. Corruption also creates a marker file, which makes the gateway recover
    the database.
    """
    if not (state_directory / DATABASE_FILENAME).is_file():
        raise StoreError(f"no gateway has run in {state_directory} yet")
    try:
        with closing(Database(state_directory / DATABASE_FILENAME, write)) as database:
            yield Store(database)
    except (sqlite3.Error, CorruptionError) as error:
        if not is_corruption_error(error):
            raise StoreError(f"cannot use {state_directory / DATABASE_FILENAME}: {error}") from None
        with suppress(OSError):
            (state_directory / CORRUPTION_MARKER_FILENAME).touch()
        raise StoreError(
            f"{state_directory / DATABASE_FILENAME} is damaged ({error}). The running gateway, or the "
            "next one to start, "
            "puts it aside and goes on with what can be read."
        ) from None
