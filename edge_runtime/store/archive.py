"""One site's deduplicated raw readings and scores, with remarks and the history of changes.

The tables `readings` and `scores` contain the current values. A corrected or withdrawn value is kept in
`amendments`, and a replaced score in `superseded`. Times are milliseconds since 1970, and every range from `first`
to `last` includes both ends.
"""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from edge_runtime.readings import Amendment, Reading, Readings, Remark, Series, State, Times, group_by_channel
from edge_runtime.scoring.score import Score
from edge_runtime.store.database import Database
from edge_runtime.store.digests import mark_blocks_changed
from edge_runtime.store.stored_reading import StoredReading
from edge_runtime.times import DAY, HOUR, NEVER

FOREVER = -NEVER
DERIVED = "derived"  # the origin of readings computed by a formula
_ROWS_PER_QUERY = 5000  # so that a slow reader does not hold the write-ahead log open
_READING_DTYPE = np.dtype([("channel", np.int64), ("time", np.int64), ("value", np.float64)])
_SCORE_COLUMNS = "time, channel, measured, expected, lower, upper, forecast, status, reason, cause, company"


def select_revision_time(column: str) -> str:
    """Return an SQL expression for the clock time of the revision in `column` of table `t`, or NULL if they agree."""
    return f"(SELECT made_at FROM revision_times AS r WHERE r.site = t.site AND r.revision = t.{column})"


@dataclass(slots=True)
class ChannelStatistics:
    """A channel's database keys and latest timestamps."""

    id: int
    load: bool
    newest: int  # the time of its latest reading
    received_at: int  # when its last new reading arrived, by the writer's clock
    scored: int  # the time of its latest score


class Archive:
    """The readings and scores of `site` in `database`.

    `channels` is cached at construction, so a reader creates a new instance for each request.
    """

    def __init__(self, database: Database, site: str) -> None:
        self.site = site
        self.database = database
        self.id = database.query_scalar("SELECT id FROM sites WHERE name = ?", site)
        if self.id is None:
            self.id = database.execute("INSERT INTO sites (name) VALUES (?)", [site]).lastrowid
        rows = database.execute(
            "SELECT name, id, load, newest, heard, scored FROM channels WHERE site = ?", [self.id]
        )
        self.channels = {name: ChannelStatistics(*fields) for name, *fields in rows}
        self._names_by_id = {statistics.id: name for name, statistics in self.channels.items()}

    def get_counts(self) -> tuple[int, int, int]:
        """Return the total number of readings ever stored, the total number of scores, and the highest revision."""
        row = self.database.execute("SELECT stored, scored, revision FROM sites WHERE id = ?", [self.id])
        stored, scored, revision = row.fetchone()
        return stored, scored, revision

    def create_channels(self, names: Iterable[str]) -> None:
        """Create the channels in `names` that do not exist yet, with consecutive ids in the order of their names."""
        if new_names := sorted(set(names) - self.channels.keys()):
            first_id = self.database.query_scalar("SELECT coalesce(max(id), 0) + 1 FROM channels")
            rows = [
                (id_, self.id, name, 0, NEVER, NEVER, NEVER) for id_, name in enumerate(new_names, first_id)
            ]
            self.database.insert_rows("INSERT INTO channels", rows)
            for id_, name in enumerate(new_names, first_id):
                self.channels[name], self._names_by_id[id_] = (
                    ChannelStatistics(id_, False, NEVER, NEVER, NEVER),
                    name,
                )

    def set_loads(self, loads: Collection[str]) -> None:
        """Mark the channels in `loads` as loads, and all others as not. Queries for loads alone depend on it."""
        for name in sorted({*loads, *self.channels}):
            statistics, load = self._get_or_create_channel(name), name in loads
            if statistics.load != load:
                if statistics.newest != NEVER:
                    self.database.execute(
                        "UPDATE readings SET load = ? WHERE site = ? AND load = ? AND channel = ?",
                        (load, self.id, statistics.load, statistics.id),
                    )
                self.database.execute("UPDATE channels SET load = ? WHERE id = ?", (load, statistics.id))
                statistics.load = load

    def add_readings(
        self, readings: Iterable[Reading], origin: str, received_at: int
    ) -> tuple[list[Reading], list[tuple[Reading, float]]]:
        """Insert `readings`, and return the new ones and the conflicts.

        A conflict pairs a reading with the different value that stays stored for its time, which is NaN if that
        reading was withdrawn. A value that was since amended counts as a duplicate, not as a conflict.
        """
        insert = "INSERT OR IGNORE INTO readings"
        new_readings, conflicts, possible_duplicates = list[Reading](), [], []
        amended_times, channels, new_statistics = self._latest_amended_times, self.channels, []
        for reading in readings:
            name, time, value = reading
            statistics = channels.get(name) or self._get_or_create_channel(name)
            if (
                amended_times
                and time <= amended_times.get(name, NEVER)
                and (changes := self.get_amendments(time, time, name))
            ):
                if not any(value in (change.old, change.new) for change in changes):
                    conflicts.append((reading, math.nan if changes[-1].new is None else changes[-1].new))
            elif time > statistics.newest:
                statistics.newest, statistics.received_at = time, received_at
                new_statistics.append(statistics)
                new_readings.append(reading)
            else:
                possible_duplicates.append((reading, statistics))
        if count := len(new_readings):
            _, times, values = zip(*new_readings, strict=True)
            loads = [1 if item.load else 0 for item in new_statistics]  # sqlite3 binds a bool far more slowly
            ids = [item.id for item in new_statistics]
            self.database.insert_columns(
                insert, [[self.id] * count, loads, times, ids, values, [origin] * count]
            )
        for reading, statistics in possible_duplicates:
            row = (self.id, int(statistics.load), reading.time, statistics.id, reading.value, origin)
            if self.database.execute(f"{insert} VALUES (?, ?, ?, ?, ?, ?)", row).rowcount:
                statistics.received_at = received_at
                new_statistics.append(statistics)
                new_readings.append(reading)
                continue
            query = "SELECT value FROM readings WHERE site = ? AND load = ? AND time = ? AND channel = ?"
            if (stored_value := self.database.query_scalar(query, *row[:4])) != reading.value:
                conflicts.append((reading, stored_value))
        if new_readings:
            newest_times = {statistics.id: statistics.newest for statistics in new_statistics}
            self._update_channels("heard = ?, newest = ?", newest_times, received_at)
            mark_blocks_changed(
                self.database, self.id, "readings", new_times := set(map(itemgetter(1), new_readings))
            )
            self.database.execute(
                "UPDATE sites SET stored = stored + ?, outlined = min(outlined, ?) WHERE id = ?",
                (len(new_readings), min(new_times), self.id),
            )
        return new_readings, conflicts

    def apply_amendments(self, amendments: Iterable[Amendment]) -> list[Amendment]:
        """Store and apply `amendments`, and return the new ones.

        They may arrive in any order, even before their reading.
        """
        new_amendments = []
        for amendment in amendments:
            name, time = amendment[:2]
            statistics = self._get_or_create_channel(name)
            insert = f"INSERT OR IGNORE INTO amendments VALUES ({', '.join('?' * 9)})"
            if self.database.execute(insert, (self.id, statistics.id, *amendment[1:-1])).rowcount:
                if amendment.made_at is not None:
                    self.record_revision_time(amendment.at, amendment.made_at)
                new_amendments.append(amendment)
                self._latest_amended_times[name] = max(time, self._latest_amended_times.get(name, NEVER))
                self._apply_amendment(self.get_amendments(time, time, name)[-1], statistics)
        return new_amendments

    def record_revision_time(self, revision: int, made_at: int) -> None:
        """Store the clock time `made_at` of the changes at `revision`, which is ahead of the clock."""
        self.database.execute(
            "INSERT OR IGNORE INTO revision_times VALUES (?, ?, ?)", (self.id, revision, made_at)
        )

    def get_amendments(self, first: int = NEVER, last: int = FOREVER, channel: str = "") -> list[Amendment]:
        """Return the amendments of `channel`, or of all channels, sorted by reading time, channel and amendment
        time.
        """
        rows = self._select_by_channel(
            "amendments",
            f"at, old, new, origin, person, note, {select_revision_time('at')}",
            first,
            last,
            channel,
        )
        return sorted(map(Amendment._make, rows), key=lambda row: (row.time, row.channel, row.at))

    def add_remarks(self, remarks: Iterable[Remark]) -> list[Remark]:
        """Store `remarks` and return the new ones. Only the first remark for a reading is kept."""
        insert = "INSERT OR IGNORE INTO remarks VALUES (?, ?, ?, ?, ?, ?)"
        return [
            remark
            for remark in remarks
            if self.database.execute(
                insert, (self.id, self._get_or_create_channel(remark[0]).id, *remark[1:])
            ).rowcount
        ]

    def get_remarks(self, first: int = NEVER, last: int = FOREVER, channel: str = "") -> list[Remark]:
        """Return the remarks of `channel`, or of all channels, sorted by time and channel.

        Every manual reading has one, which remains if the reading is withdrawn.
        """
        rows = self._select_by_channel("remarks", "person, remark, state", first, last, channel)
        return sorted(map(Remark._make, rows), key=lambda row: (row.time, row.channel))

    def get_latest_remark(self, channel: str, states: Collection[State]) -> Remark | None:
        """Return the latest remark of `channel` whose state is one of `states`, or None."""
        if not (statistics := self.channels.get(channel)):
            return None
        row = self.database.execute(
            "SELECT time, person, remark, state FROM remarks WHERE site = ? AND channel = ? "
            f"AND state IN ({', '.join('?' * len(states))}) ORDER BY time DESC LIMIT 1",
            (self.id, statistics.id, *states),
        ).fetchone()
        return Remark(channel, *row) if row else None

    def get_superseded_scores(
        self, point: str, first: int = NEVER, last: int = FOREVER
    ) -> list[tuple[Score, int]]:
        """Return the scores of `point` whose status or measurement later changed, each with the time of the change."""
        rows = self.database.execute(
            f"SELECT {_SCORE_COLUMNS}, coalesce({select_revision_time('replaced')}, replaced) FROM superseded AS t "
            "WHERE site = ? AND time BETWEEN ? AND ? AND channel = ?",
            (self.id, first, last, self.channels[point].id if point in self.channels else None),
        )
        return [(self._decode_score_row(row), row[-1]) for row in rows]

    def put_scores(self, scores: Iterable[Score], revision: int, forwarded: bool = False) -> list[Score]:
        """Store `scores` at `revision`, and return those that are new or changed.

        A score never replaces one of a higher revision. Batches that are `forwarded` may arrive in any order, so
        their revision is also stored for unchanged scores.
        """
        changed, written, ids, latest_times, replaced_count = [], list[Score](), [], {}, 0
        amended_times, channels = self._latest_amended_times, self.channels
        for score in scores:
            statistics = channels.get(score.point) or self._get_or_create_channel(score.point)
            if amended_times and score.point in amended_times and self._is_withdrawn(score, revision):
                continue
            if score.time > statistics.scored:
                latest_times[statistics.id] = statistics.scored = score.time
            elif old_row := self._get_score_row(score.time, statistics):
                if old_row[-1] > revision:
                    continue
                if not _should_replace(score, old_score := self._decode_score_row(old_row)):
                    if forwarded:
                        written.append(old_score)
                        ids.append(statistics.id)
                    continue
                replaced_count += 1
                if _are_different(old_score.measured, score.measured) or old_score.status not in (
                    "unrated",
                    score.status,
                ):
                    self._insert_superseded(old_row, revision)
            changed.append(score)
            written.append(score)
            ids.append(statistics.id)
        if count := len(written):
            times, _, *fields = zip(*written, strict=True)
            self.database.insert_columns(
                "INSERT OR REPLACE INTO scores", [[self.id] * count, times, ids, *fields, [revision] * count]
            )
            self._update_channels("scored = ?", latest_times)
            mark_blocks_changed(self.database, self.id, "scores", times)
            self.database.execute(
                "UPDATE sites SET scored = scored + ?, revision = max(revision, ?), "
                "outlined = min(outlined, ?) WHERE id = ?",
                (len(changed) - replaced_count, revision, min(times), self.id),
            )
        return changed

    def get_readings(self, first: int = NEVER, last: int = FOREVER, only_loads: bool = False) -> Readings:
        """Return the raw readings from `first` to `last` by channel, or only those of loads if `only_loads` is set."""
        cursor = self.database.execute(
            "SELECT channel, time, value FROM readings "
            "WHERE site = ? AND load IN (?, 1) AND time BETWEEN ? AND ?",
            (self.id, only_loads, first, last),
        )
        rows = np.fromiter(cursor, _READING_DTYPE)
        rows = rows[np.lexsort((rows["time"], rows["channel"]))]
        ids, starts = np.unique(rows["channel"], return_index=True)
        return {
            self._names_by_id[id_]: Series(channel_rows["time"].copy(), channel_rows["value"].copy())
            for id_, channel_rows in zip(ids.tolist(), np.split(rows, starts[1:]), strict=False)
            if id_ in self._names_by_id
        }

    def iter_raw_readings(self, first: int = NEVER, last: int = FOREVER) -> Iterator[tuple[Reading, str]]:
        """Yield each raw reading from `first` to `last` with its origin, in time order."""
        while first <= last:
            until = min(
                last,
                self.find_nth_time_from(first, _ROWS_PER_QUERY),
                self.find_nth_time_from(first, _ROWS_PER_QUERY, loads=True),
            )
            rows = self.database.execute(
                "SELECT time, name, value, origin FROM readings JOIN channels ON id = channel "
                "WHERE readings.site = ? AND readings.load IN (0, 1) AND time BETWEEN ? AND ?",
                (self.id, first, until),
            )
            yield from ((Reading(name, time, value), origin) for time, name, value, origin in sorted(rows))
            first = until + 1

    def get_series(self, channel: str, first: int = NEVER, last: int = FOREVER) -> Series:
        """Return the raw readings of `channel` from `first` to `last`.

        The query seeks from one scan time to the next, so it does not read other channels' rows.
        """
        if not (statistics := self.channels.get(channel)):
            return Series.from_arrays()
        cursor = self.database.execute(
            """WITH RECURSIVE scans (moment) AS (
                   SELECT min(time) FROM readings WHERE site = ?1 AND load = ?2 AND time >= ?3
                   UNION ALL
                   SELECT (SELECT min(time) FROM readings WHERE site = ?1 AND load = ?2 AND time > moment)
                   FROM scans WHERE moment < ?4
               )
               SELECT channel, time, value FROM scans CROSS JOIN readings
               WHERE site = ?1 AND load = ?2 AND time = moment AND channel = ?5 AND moment <= ?4""",
            (self.id, statistics.load, first, min(last, statistics.newest), statistics.id),
        )
        rows = np.fromiter(cursor, _READING_DTYPE)
        return Series.from_arrays(rows["time"], rows["value"])

    def get_last_readings(self, channel: str, last: int, count: int, first: int = NEVER) -> Series:
        """Return the last `count` raw readings of `channel` up to `last`.

        The search period grows geometrically until it has enough readings or reaches `first`.
        """
        (oldest, last), period = self.clip_time_range(channel, first, last), HOUR
        while len(series := self.get_series(channel, last - period, last)) < count and last - period > oldest:
            period *= 4
        return series[-count:]

    def get_last_point_readings(self, points: Collection[str], first: int, last: int, count: int) -> Readings:
        """Return the last `count` raw readings of all `points` together, from `first` to `last`."""
        known = (self.channels[name] for name in points if name in self.channels)
        if not (ids := [statistics.id for statistics in known if statistics.newest >= first]):
            return {}
        rows = self.database.execute(
            "SELECT channel, time, value FROM readings WHERE site = ? AND load = 0 AND time BETWEEN ? AND ? "
            "AND channel IN (SELECT value FROM json_each(?)) ORDER BY time DESC LIMIT ?",
            (self.id, first, last, json.dumps(ids), count),
        )
        return group_by_channel((self._names_by_id[id_], time, value) for id_, time, value in rows)

    def get_stored_reading(self, channel: str, time: int) -> StoredReading:
        """Return the value, origin, remark and amendments stored for `channel` at exactly `time`."""
        query = "SELECT value, origin FROM readings WHERE site = ? AND load = ? AND time = ? AND channel = ?"
        if not (statistics := self.channels.get(channel)):
            return StoredReading(None, "", None, [])
        row = self.database.execute(query, (self.id, statistics.load, time, statistics.id)).fetchone()
        value, origin = row or (None, "")
        remark = next(iter(self.get_remarks(time, time, channel)), None)
        return StoredReading(value, origin, remark, self.get_amendments(time, time, channel))

    def get_latest_state(self, channel: str) -> tuple[int, State]:
        """Return the time and the state last entered for `channel`, or `(NEVER, "")` if none is as recent as its
        newest reading.
        """
        newest = self.channels[channel].newest if channel in self.channels else FOREVER
        states = (
            (remark.time, self.get_stored_reading(channel, remark.time).state)
            for remark in reversed(self.get_remarks(newest, channel=channel))
        )
        return next((entry for entry in states if entry[1]), (NEVER, ""))

    def get_manual_entry_keys(self, first: int, last: int, channel: str = "") -> set[tuple[int, str]]:
        """Return the `(time, channel)` pairs for which a person entered, corrected or withdrew a reading or state."""
        changed = {(row.time, row.channel) for row in self.get_amendments(first, last, channel) if row.by}
        return changed | {(row.time, row.channel) for row in self.get_remarks(first, last, channel)}

    def get_entry_times(self, channel: str, first: int, last: int) -> list[int]:
        """Return the sorted times at which `channel` has a reading or a state, or had one that was withdrawn."""
        manual_times = (time for time, _ in self.get_manual_entry_keys(first, last, channel))
        return sorted({*self.get_series(channel, first, last).times.tolist(), *manual_times})

    def summarise_reading_times(self, first: int, last: int) -> tuple[Times, int]:
        """Return the sorted, distinct times of all readings after `first` and before `last`, and the reading count."""
        query = (
            "SELECT time, count(*) FROM readings WHERE site = ? AND load IN (0, 1) AND time > ? AND time < ? "
            "GROUP BY load, time"
        )
        rows = np.fromiter(self.database.execute(query, (self.id, first, last)), (np.int64, 2))
        return np.unique(rows[:, 0]), int(rows[:, 1].sum())

    def find_nth_time_from(self, first: int, count: int, loads: bool = False) -> int:
        """Return the time of the `count`-th reading at or after `first`, or FOREVER if there are fewer.

        It counts the readings of loads if `loads` is set, and otherwise those of all other channels.
        """
        query = (
            "SELECT time FROM readings WHERE site = ? AND load = ? AND time >= ? "
            "ORDER BY time LIMIT 1 OFFSET ?"
        )
        time: int | None = self.database.query_scalar(query, self.id, loads, first, count - 1)
        return FOREVER if time is None else time

    def find_nth_time_until(self, last: int, count: int) -> int:
        """Return the time of the `count`-th non-load reading counting back from `last`, or NEVER if there are
        fewer.
        """
        query = (
            "SELECT time FROM readings WHERE site = ? AND load = 0 AND time <= ? "
            "ORDER BY time DESC LIMIT 1 OFFSET ?"
        )
        time: int | None = self.database.query_scalar(query, self.id, last, count - 1)
        return NEVER if time is None else time

    def iter_scores(self, first: int = NEVER, last: int = FOREVER) -> Iterator[Score]:
        """Yield the scores from `first` to `last`, sorted by time and point."""
        query = "SELECT time FROM scores WHERE site = ? AND time >= ? ORDER BY time LIMIT 1 OFFSET ?"
        while first <= last:
            page_end = self.database.query_scalar(query, self.id, first, _ROWS_PER_QUERY)
            until = last if page_end is None else min(last, page_end)
            rows = self.database.execute(
                f"SELECT {_SCORE_COLUMNS} FROM scores WHERE site = ? AND time BETWEEN ? AND ?",
                (self.id, first, until),
            )
            yield from sorted(map(self._decode_score_row, rows))
            first = until + 1

    def get_point_scores(self, point: str, first: int = NEVER, last: int = FOREVER) -> list[Score]:
        """Return the scores of `point` from `first` to `last`.

        The query seeks from one scan time to the next, so it does not read other points' rows.
        """
        if point not in self.channels:
            return []
        rows = self.database.execute(
            f"""WITH RECURSIVE scans (moment) AS (
                    SELECT min(time) FROM scores WHERE site = ?1 AND time >= ?2
                    UNION ALL
                    SELECT (SELECT min(time) FROM scores WHERE site = ?1 AND time > moment)
                    FROM scans WHERE moment < ?3
                )
                SELECT {_SCORE_COLUMNS} FROM scans CROSS JOIN scores
                WHERE site = ?1 AND time = moment AND channel = ?4 AND moment <= ?3""",
            (self.id, first, last, self.channels[point].id),
        )
        return list(map(self._decode_score_row, rows))

    def get_latest_scores(self) -> dict[str, Score]:
        """Return the latest score of each point that has one."""
        rows = {
            name: self._get_score_row(statistics.scored, statistics)
            for name, statistics in self.channels.items()
        }
        return {name: self._decode_score_row(row) for name, row in rows.items() if row}

    def get_latest_reading(self, channel: str, until: int = FOREVER) -> Reading | None:
        """Return the latest raw reading of `channel` at or before `until`, or None."""
        if not (statistics := self.channels.get(channel)):
            return None
        row = self.database.execute(
            "SELECT time, value FROM readings WHERE site = ? AND load = ? AND time <= ? AND channel = ? "
            "ORDER BY time DESC LIMIT 1",
            (self.id, statistics.load, min(until, statistics.newest), statistics.id),
        ).fetchone()
        return Reading(channel, *row) if row else None

    def clip_time_range(self, channel: str, first: int, last: int) -> tuple[int, int]:
        """Clip `first` and `last` to the times at which `channel` can have rows. If it has none, start exceeds end."""
        statistics = self.channels.get(channel)
        if not statistics or (newest := max(statistics.newest, statistics.scored)) == NEVER:
            return 0, -1
        oldest = self.database.query_scalar("SELECT min(time) FROM scores WHERE site = ?", self.id)
        oldest = min(self.find_nth_time_from(NEVER, 1, statistics.load), newest if oldest is None else oldest)
        return max(first, oldest), min(last, newest)

    def list_alarmed_points(self) -> set[str]:
        """Return the points that have a stored score with the status `alarm`."""
        query = "SELECT DISTINCT channel FROM scores WHERE site = ? AND status = 'alarm'"
        ids = {id_ for (id_,) in self.database.execute(query, [self.id])}
        return {name for name, statistics in self.channels.items() if statistics.id in ids}

    def count_readings_until(self, until: int, loads_until: int) -> int:
        """Return the number of non-load readings up to `until`, plus that of load readings up to `loads_until`."""
        query = "SELECT count(*) FROM readings WHERE site = ? AND load = ? AND time <= ?"
        return sum(self.database.query_scalar(query, self.id, *key) for key in ((0, until), (1, loads_until)))

    def count_scores_until(self, until: int) -> int:
        """Return the number of scores up to `until`."""
        query = "SELECT count(*) FROM scores WHERE site = ? AND time <= ?"
        return int(self.database.query_scalar(query, self.id, until))

    def delete_history(self, until: int, loads_until: int) -> None:
        """Delete the scores and non-load readings up to `until`, and the load readings up to `loads_until`."""
        self.database.execute("DELETE FROM outline WHERE site = ? AND day < ?", (self.id, until // DAY))
        for table in ("scores", "superseded"):
            self.database.execute(f"DELETE FROM {table} WHERE site = ? AND time <= ?", (self.id, until))
        self.database.execute(  # manual amendments are kept, like the log
            "DELETE FROM amendments WHERE site = ? AND time <= ? AND person = ''", (self.id, until)
        )
        self.database.executemany(
            "DELETE FROM readings WHERE site = ? AND load = ? AND time <= ?",
            [(self.id, False, until), (self.id, True, loads_until)],
        )

    @cached_property
    def _latest_amended_times(self) -> dict[str, int]:
        """The time of each channel's latest amended reading, which saves a query for most readings."""
        if not self.database.query_scalar("SELECT 1 FROM amendments WHERE site = ?", self.id):
            return {}
        latest = "SELECT max(time) FROM amendments WHERE site = ?1 AND channel = id"
        rows = self.database.execute(f"SELECT name, ({latest}) FROM channels WHERE site = ?1", [self.id])
        return {name: time for name, time in rows if time is not None}

    def _is_withdrawn(self, score: Score, revision: int) -> bool:
        """Whether its reading was withdrawn after the score was made."""
        time, point = score[:2]
        changes = self.get_amendments(time, time, point) if time <= self._latest_amended_times[point] else []
        return any(change.new is None and change.at >= revision for change in changes)

    def _apply_amendment(self, amendment: Amendment, statistics: ChannelStatistics) -> None:
        execute, time = self.database.execute, amendment.time
        key = (self.id, statistics.load, time, statistics.id)
        if amendment.new is not None:
            origin = f"corrected: {amendment.by}" if amendment.by else DERIVED
            execute(
                "INSERT OR REPLACE INTO readings VALUES (?, ?, ?, ?, ?, ?)", (*key, amendment.new, origin)
            )
            mark_blocks_changed(self.database, self.id, "readings", [time])
            statistics.newest = max(statistics.newest, time)
        else:
            execute("DELETE FROM readings WHERE site = ? AND load = ? AND time = ? AND channel = ?", key)
            if (score := self._get_score_row(time, statistics)) and score[-1] <= amendment.at:
                self._insert_superseded(score, amendment.at)
                execute("DELETE FROM scores WHERE site = ?1 AND time = ?3 AND channel = ?4", key)
            reading = self.get_latest_reading(amendment.channel)
            statistics.newest = reading.time if reading else NEVER
            if statistics.scored == time and not self._get_score_row(time, statistics):
                query = "SELECT time FROM scores WHERE site = ? AND time < ? AND channel = ? ORDER BY 1 DESC"
                previous_time = self.database.query_scalar(f"{query} LIMIT 1", self.id, time, statistics.id)
                statistics.scored = NEVER if previous_time is None else previous_time
        execute(
            "UPDATE channels SET newest = ?, scored = ? WHERE id = ?",
            (statistics.newest, statistics.scored, statistics.id),
        )
        execute(
            "UPDATE sites SET outlined = min(outlined, ?), revision = max(revision, ?) WHERE id = ?",
            (time // DAY * DAY, amendment.at, self.id),
        )

    def _update_channels(self, assignments: str, times: dict[int, int], *values: int) -> None:
        """Run `assignments` for each channel id in `times`. Their parameters are `values` and then its time.

        The channels of a scan share one time and mostly have consecutive ids, so one statement updates them all.
        """
        runs: list[list[int]] = []  # [time, first id, last id]
        if len(distinct_times := set(times.values())) == 1 and max(times) - min(times) < len(times):
            runs, times = [[*distinct_times, min(times), max(times)]], {}
        for id_, time in sorted(times.items()):
            if runs and (run := runs[-1])[0] == time and run[2] == id_ - 1:
                run[2] = id_
            else:
                runs.append([time, id_, id_])
        self.database.executemany(
            f"UPDATE channels SET {assignments} WHERE id BETWEEN ? AND ?", [(*values, *run) for run in runs]
        )

    def _insert_superseded(self, row: Any, replaced: int) -> None:
        insert = f"INSERT OR IGNORE INTO superseded VALUES ({', '.join('?' * 13)})"
        self.database.execute(insert, (self.id, *row[:2], replaced, *row[2:-1]))

    def _select_by_channel(
        self, table: str, columns: str, first: int, last: int, channel: str
    ) -> Iterable[Any]:
        """Select the channel name, time and `columns` from a `table` keyed by channel and time.

        An empty `channel` selects all.
        """
        return self.database.execute(
            f"SELECT name, time, {columns} FROM channels CROSS JOIN {table} AS t WHERE channels.site = ?1 "
            f"AND {'name = ?4' if channel else '?4 IS NOT NULL'} "
            "AND t.site = ?1 AND t.channel = id AND time BETWEEN ?2 AND ?3",
            (self.id, first, last, channel),
        )

    def _get_or_create_channel(self, name: str) -> ChannelStatistics:
        if name not in self.channels:
            self.create_channels([name])
        return self.channels[name]

    def _get_score_row(self, time: int, statistics: ChannelStatistics) -> Any:
        query = f"SELECT {_SCORE_COLUMNS}, revision FROM scores WHERE site = ? AND time = ? AND channel = ?"
        return self.database.execute(query, (self.id, time, statistics.id)).fetchone()

    def _decode_score_row(self, row: Any) -> Score:
        if row[1] not in self._names_by_id:  # the writer has added it since
            self._names_by_id[row[1]] = self.database.query_scalar(
                "SELECT name FROM channels WHERE id = ?", row[1]
            )
        # SQLite has no NaN.
        cells = [math.nan if cell is None else cell for cell in row] if None in row else row
        return Score._make((row[0], self._names_by_id[row[1]], *cells[2:11]))


def _should_replace(new: Score, old: Score) -> bool:
    if math.isnan(new.expected) and new.measured == old.measured and not math.isnan(old.expected):
        return False  # a model failure does not erase an earlier prediction
    return new != old and any(map(_are_different, new, old, strict=True))


def _are_different(a: object, b: object) -> bool:
    """Return whether `a` and `b` differ, treating two NaNs as equal."""
    return a != b and (a == a or b == b)
