"""The photos of one site's inspections. They are in the database, so backups and its size limit cover them."""

from collections.abc import Iterable

from edge_runtime.protocol.photos import PhotoPart
from edge_runtime.store.archive import Archive
from edge_runtime.store.stored_values import StoredValue
from edge_runtime.times import NEVER

# The clock time at which the photos sent so far would have been sent at the permitted rate.
PHOTO_PACING_TIME = StoredValue[int]("photo_pacing_time", int, 0)


class PhotoTable:
    """The photos of the site of `archive`. Call the methods that write inside a transaction."""

    def __init__(self, archive: Archive) -> None:
        self._db, self._site_id = archive.database, archive.id
        self._dropped_until_key = StoredValue[int](f"photos dropped {archive.site}", int, NEVER)

    @property
    def dropped_until(self) -> int:
        """The latest inspection time up to which photos were deleted, or NEVER."""
        return self._dropped_until_key.read_value(self._db)

    def add_parts(self, parts: Iterable[PhotoPart], is_unsent: bool = False) -> None:
        """Store those of `parts` that are new. `is_unsent` marks their photo for `pop_unsent_photo`."""
        self._db.executemany(
            "INSERT OR IGNORE INTO photos VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [(self._site_id, p.id, p.index, p.count, p.item, p.time, is_unsent, p.content) for p in parts],
        )

    def list_photo_ids(self, item: str, time: int) -> list[str]:
        """Return the ids of the complete photos of the inspection of `item` at `time`, in the order of arrival."""
        rows = self._db.execute(
            "SELECT id FROM photos WHERE site = ? AND time = ? AND item = ? "
            "GROUP BY id HAVING count(*) = max(part_count) ORDER BY min(rowid)",
            (self._site_id, time, item),
        )
        return [photo_id for (photo_id,) in rows]

    def read_photo(self, photo_id: str) -> bytes | None:
        """Return the JPEG `photo_id`, or None unless all its parts are stored."""
        parts = self._read_parts(photo_id)
        return b"".join(part.content for part in parts) if parts and len(parts) == parts[0].count else None

    def pop_unsent_photo(self) -> list[PhotoPart]:
        """Mark the newest unsent photo as sent, and return its parts, or none."""
        query = "SELECT id FROM photos WHERE site = ? AND is_unsent ORDER BY time DESC LIMIT 1"
        if not (photo_id := self._db.query_scalar(query, self._site_id)):
            return []
        self._db.execute(
            "UPDATE photos SET is_unsent = 0 WHERE site = ? AND id = ?", (self._site_id, photo_id)
        )
        return self._read_parts(photo_id)

    def list_sent_photos(self) -> list[tuple[int, str]]:
        """Return the time and id of each complete photo that the gateway has sent to the hub, in that order."""
        return self._db.execute(
            "SELECT time, id FROM photos WHERE site = ?1 GROUP BY time, item, id "
            "HAVING count(*) = max(part_count) "
            "EXCEPT SELECT time, id FROM photos WHERE site = ?1 AND is_unsent ORDER BY 1, 2",
            [self._site_id],
        ).fetchall()

    def mark_photos_unsent(self, photo_ids: Iterable[str]) -> None:
        """Make `pop_unsent_photo` return the photos `photo_ids` again."""
        self._db.executemany(
            "UPDATE photos SET is_unsent = 1 WHERE site = ? AND id = ?",
            [(self._site_id, photo_id) for photo_id in photo_ids],
        )

    def find_oldest_time(self) -> int | None:
        """Return the inspection time of the oldest photo, or None if there is none."""
        time: int | None = self._db.query_scalar("SELECT min(time) FROM photos WHERE site = ?", self._site_id)
        return time

    def delete_photos(self, until: int) -> int:
        """Delete the photos of inspections up to `until`, and return their number."""
        predicate, key = "site = ? AND time <= ?", (self._site_id, until)
        count: int = self._db.query_scalar(f"SELECT count(DISTINCT id) FROM photos WHERE {predicate}", *key)
        self._db.execute(f"DELETE FROM photos WHERE {predicate}", key)
        if count:
            self._dropped_until_key.write_value(self._db, max(until, self.dropped_until))
        return count

    def _read_parts(self, photo_id: str) -> list[PhotoPart]:
        rows = self._db.execute(
            "SELECT id, part, part_count, item, time, content FROM photos WHERE site = ? AND id = ? ORDER BY part",
            (self._site_id, photo_id),
        )
        return [PhotoPart(1, *row) for row in rows]
