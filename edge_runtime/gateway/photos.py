"""Queues photos for the hub after all other messages, at a rate that suits a metered line."""

from edge_runtime.protocol import topics
from edge_runtime.protocol.catch_up import PhotoInventory, PhotosQuestion, compute_digest
from edge_runtime.protocol.photos import PHOTOS, encode_part
from edge_runtime.store.outbox import UPLINK, Priority
from edge_runtime.store.photos import PHOTO_PACING_TIME, PhotoTable
from edge_runtime.store.store import Store
from edge_runtime.times import DAY

BURST_DURATION = DAY // 4  # of the daily allowance that may go at once: by default, six photos or more


def enqueue_next_photo(store: Store, megabytes_per_day: float, now: int) -> None:
    """Queue the newest unsent photo, unless another is still queued or `megabytes_per_day` does not allow it yet.

    It is a token bucket. Call it inside a transaction.
    """
    if not megabytes_per_day or store.outbox.get_next_message(UPLINK, Priority.PHOTO):
        return
    pacing_time = PHOTO_PACING_TIME.read_value(store.database)
    if not now < pacing_time < now + 30 * DAY:  # the bucket is full, or the clock was set back
        pacing_time = now
    if pacing_time > now + BURST_DURATION or not (parts := PhotoTable(store.archive).pop_unsent_photo()):
        return
    topic, payloads = topics.build_topic(store.archive.site, PHOTOS), list(map(encode_part, parts))
    for payload in payloads:
        store.outbox.enqueue_message([UPLINK], Priority.PHOTO, topic, payload)
    duration = int(min(sum(map(len, payloads)) / (megabytes_per_day * 1e6), 28) * DAY)
    PHOTO_PACING_TIME.write_value(store.database, pacing_time + duration)


def build_photo_inventory(store: Store, previous: PhotoInventory | None) -> PhotoInventory | None:
    """Return the inventory of the sent photos, or None if none was sent or one is still queued.

    `previous` is the last result, which is reused if no photo has been sent since.
    """
    if not (version := _read_photo_version(store)):
        return None
    if previous and previous.version == version:
        return previous
    return PhotoInventory(version, compute_digest(PhotoTable(store.archive).list_sent_photos()))


def schedule_missing_photos(store: Store, question: PhotosQuestion) -> None:
    """Mark the photos that the hub lacks as unsent, unless one has been sent since the heartbeat that it answers."""
    if question.version == _read_photo_version(store):
        table, known_ids = PhotoTable(store.archive), set(question.ids)
        table.mark_photos_unsent(
            id_ for time, id_ in table.list_sent_photos() if time > question.since and id_ not in known_ids
        )


def _read_photo_version(store: Store) -> int:
    is_sending = store.outbox.get_next_message(UPLINK, Priority.PHOTO)
    return 0 if is_sending else PHOTO_PACING_TIME.read_value(store.database)
