"""Keep the hub's database within its size limit by dropping the oldest readings and scores of the largest site.

A manually read dam therefore keeps decades of history, while one that is read every minute loses its oldest days.
"""

import shutil
import time

from edge_runtime.protocol.catch_up import BLOCK_BITS
from edge_runtime.site.alerts import Level
from edge_runtime.store.database import Database
from edge_runtime.store.fleet import get_drop_logged_key, get_dropped_until_key, read_row_counts
from edge_runtime.store.photos import PhotoTable
from edge_runtime.store.store import DISK_RESERVE_BYTES
from edge_runtime.times import DAY, NEVER, to_iso
from export.hub.intake import Intake
from export.hub.settings import HubSettings
from export.hub.site_replica import SiteReplica

WARNING_FRACTION, CLEAR_FRACTION = 0.8, 0.75  # of the size limit
FULL_FRACTION = 0.95  # dropping keeps the size just under the limit, which must still count as full
_DROP_BATCH_SIZE = 2000  # readings to drop at a time


def compute_size_limit(database: Database, settings: HubSettings) -> float:
    """Return the size limit in bytes: `max_megabytes` (by default half the disk), or the available space if less."""
    disk_usage = shutil.disk_usage(database.path)
    available_bytes = database.bytes_used + database.bytes_free + disk_usage.free - 4 * DISK_RESERVE_BYTES
    return max(
        1,
        min(
            available_bytes, settings.max_megabytes * 1e6 if settings.max_megabytes else disk_usage.total / 2
        ),
    )


def assess_disk_usage(used_bytes: int, size_limit: float, warned: bool) -> tuple[Level, str]:
    """Return the level and reason of the hub's disk alert. The reason is empty if there is no alert.

    `warned` says that the alert is already open, which lowers the threshold to `CLEAR_FRACTION`.
    """
    advice = "give it more disk space, and raise `max_megabytes`"
    if used_bytes >= FULL_FRACTION * size_limit:
        return (
            "alarm",
            f"the hub's database has reached its size limit, at which old history is dropped: {advice}",
        )
    if used_bytes >= (CLEAR_FRACTION if warned else WARNING_FRACTION) * size_limit:
        return (
            "watch",
            f"the hub's database is nearing its size limit, at which old history is dropped: {advice}",
        )
    return "watch", ""


def enforce_size_limit(
    database: Database, intake: Intake, size_limit: float, deadline: float, now: int
) -> None:
    """Drop old rows until the database fits in `size_limit` bytes or the monotonic `deadline` passes.

    Call it inside a transaction.
    """
    if database.bytes_used <= size_limit:
        return
    total_row_counts = read_row_counts(database)
    row_counts = {site: total_row_counts[site] - contact.dropped for site, contact in intake.contacts.items()}
    while row_counts and database.bytes_used > size_limit and time.monotonic() < deadline:
        site = max(row_counts, key=row_counts.__getitem__)
        if dropped_count := _drop_oldest_rows(intake.get_replica(site), deadline, now):
            row_counts[site] -= dropped_count
        else:
            del row_counts[site]
    for site in intake.contacts if not row_counts else ():  # no readings are left to drop
        replica = intake.get_replica(site)
        while database.bytes_used > size_limit and time.monotonic() < deadline:
            if (oldest_time := PhotoTable(replica.archive).find_oldest_time()) is None:
                break
            _drop_photos(replica, oldest_time, now)


def _drop_photos(replica: SiteReplica, until: int, now: int) -> None:
    if count := PhotoTable(replica.archive).delete_photos(until):
        replica.log_event(
            now, "history dropped", f"the hub has dropped {count} of the oldest photos to make room"
        )


def _drop_oldest_rows(replica: SiteReplica, deadline: float, now: int) -> int:
    """Drop one batch and return its row count. The site's latest day, its log and manual entries are kept."""
    archive, database = replica.archive, replica.archive.database
    newest_time = max((statistics.newest for statistics in archive.channels.values()), default=NEVER)
    batch_end_time = min(
        archive.find_nth_time_from(NEVER, _DROP_BATCH_SIZE),
        archive.find_nth_time_from(NEVER, _DROP_BATCH_SIZE, loads=True),
    )
    # The end of a block.
    until = (((min(batch_end_time, newest_time - DAY) >> BLOCK_BITS) + 1) << BLOCK_BITS) - 1
    row_count = archive.count_scores_until(until) + archive.count_readings_until(until, until)
    if not row_count or not replica.refresh_digests(deadline):
        # Digests must be current before rows are dropped.
        return 0
    archive.delete_history(until, until)
    _drop_photos(replica, until, now)
    replica.dropped_until = max(replica.dropped_until, until)
    get_dropped_until_key(replica.site).write_value(database, replica.dropped_until)
    replica.contact.dropped += row_count
    last_logged_key = get_drop_logged_key(replica.site)
    if not 0 <= now - last_logged_key.read_value(database) < DAY:
        last_logged_key.write_value(database, now)
        replica.log_event(
            now,
            "history dropped",
            f"the hub has dropped readings and scores up to {to_iso(until)} to make room",
        )
    return row_count
