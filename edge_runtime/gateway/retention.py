"""Keeps the database within its size limit.

An alert is raised well before history is dropped, and each drop is logged.
"""

import shutil

from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.engine import AlertEngine
from edge_runtime.alerts.health import RETENTION_CHECK
from edge_runtime.model.lags import LOAD_MEMORY
from edge_runtime.site.alerts import Level
from edge_runtime.store import stored_values
from edge_runtime.store.photos import PhotoTable
from edge_runtime.store.store import DISK_RESERVE_BYTES, Store
from edge_runtime.times import to_iso

# Fractions of the capacity for history. The last quarter takes a third as long to fill as the first three.
WATCH_FRACTION, ALARM_FRACTION = 0.75, 0.95
# In a smaller database, freeing space would drop over a tenth of it.
_MIN_PRUNABLE_BYTES = 20 * DISK_RESERVE_BYTES
_ADVICE = (
    "When it is full, the oldest readings are dropped. Run `damsight-edge backup`, or give it more room."
)


def enforce_retention(store: Store, engine: AlertEngine, max_megabytes: float | None, now: int) -> bool:
    """Update the retention alert, and drop the oldest batch of history if the capacity is exceeded.

    Return whether any was dropped.

    The capacity is `max_megabytes`, or half of the disk if that is None.
    """
    used_fraction = _compute_used_fraction(store, max_megabytes)
    # Hysteresis: once the alert is raised, a small change in usage neither clears nor lowers it.
    alert = engine.active_alerts.open.get((RETENTION_CHECK, ""))
    hysteresis = ALARM_FRACTION - WATCH_FRACTION if alert and alert.condition.level == "alarm" else 0
    level: Level = "alarm" if used_fraction + hysteresis >= ALARM_FRACTION else "watch"
    usage_text = "is nearly or wholly used up" if level == "alarm" else f"is over {WATCH_FRACTION:.0%} full"
    should_warn = used_fraction >= WATCH_FRACTION * (0.9 if alert else 1)
    engine.health.alerts.update_state_alert(
        RETENTION_CHECK,
        "",
        "instrument",
        level,
        f"the room for history {usage_text}. {_ADVICE}" * should_warn,
        now,
    )
    if used_fraction <= 1:
        return False
    until, photos = store.checkpoints.drop_oldest(), PhotoTable(store.archive)
    photos_until = photos.find_oldest_time() if until is None else until
    if photo_count := photos_until is not None and photos.delete_photos(photos_until):
        note = f"{photo_count} of the oldest photos, to make room"
        engine.annunciator.alert_log.append_entries(
            [LogEntry(now, "history dropped", time=photos_until, note=note)]
        )
    if until is None:
        return bool(photo_count)
    dropped_count = store.archive.count_readings_until(until, until - LOAD_MEMORY)
    store.archive.delete_history(until, until - LOAD_MEMORY)
    store.models.delete_expired_models(until)
    stored_values.DROPPED.write_value(
        store.database, stored_values.DROPPED.read_value(store.database) + dropped_count
    )
    note = f"{dropped_count:,} readings and their scores, up to {to_iso(until, store.zone)}, to make room"
    engine.annunciator.alert_log.append_entries([LogEntry(now, "history dropped", time=until, note=note)])
    return True


def _compute_used_fraction(store: Store, max_megabytes: float | None) -> float:
    """Return the used fraction of the capacity.

    The outbox is excluded, because it holds separate copies and is never dropped.
    """
    database, disk = store.database, shutil.disk_usage(store.database.path)
    capacity_bytes, used_bytes, free_bytes = (
        max_megabytes * 1e6 if max_megabytes else disk.total / 2,
        database.bytes_used,
        database.bytes_free,
    )
    used_fraction = (
        used_bytes / capacity_bytes
        if used_bytes < WATCH_FRACTION * capacity_bytes
        else (used_bytes - store.outbox.estimate_size()) / capacity_bytes
    )
    # If other files leave less disk space than `capacity_bytes`, drop the oldest history so that monitoring can
    # continue.
    if used_bytes + free_bytes > _MIN_PRUNABLE_BYTES:
        used_fraction = max(
            used_fraction, used_bytes / max(1, used_bytes + free_bytes + disk.free - 2 * DISK_RESERVE_BYTES)
        )
    return used_fraction
