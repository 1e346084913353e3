"""Keeps a gateway or a hub running through a full disk, temporary I/O errors and database corruption."""

import gc
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_runtime.service.systemd import notify_systemd
from edge_runtime.store.database import STORAGE_ERRORS, CorruptionError, Database, is_corruption_error
from edge_runtime.store.recovery import describe_database_damage, recover_database
from edge_runtime.store.store import CORRUPTION_MARKER_FILENAME, DATABASE_FILENAME, DISK_RESERVE_BYTES

_MAX_INTEGRITY_CHECK_BYTES = 16 * 2**20  # in a larger database, corruption is detected on access
_RETRY_SECONDS = 2
_RECOVERY_INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


class DatabaseSupervisor[Worker]:
    """Owns the database and the worker, and recreates them after a storage failure.

    `worker_factory` builds `worker` from the database, inside a transaction. `worker` is None while storage fails.
    """

    def __init__(self, state_directory: Path, worker_factory: Callable[[Database], Worker]) -> None:
        self.worker: Worker | None = None
        self.failure: str | None = None  # cleared once a retry has run without failure
        self._state_directory, self._worker_factory = state_directory, worker_factory
        self._database: Database | None = None
        self._retry_at = self._next_recovery_time = 0.0

    def ensure_worker(self) -> None:
        """Open the database and create the worker if either is missing and the retry delay has passed."""
        now = time.monotonic()
        if self.worker and now >= self._retry_at + _RETRY_SECONDS:
            self.failure = None
        if now < self._retry_at:
            return
        with self.catch_storage_errors():
            if (self._state_directory / CORRUPTION_MARKER_FILENAME).exists():
                raise CorruptionError("a reader has detected corruption")
            if not self._database:
                self._database = Database(self._state_directory / DATABASE_FILENAME, write=True)
                self._database.check_integrity(_MAX_INTEGRITY_CHECK_BYTES)
            if not self.worker:
                gc.collect()  # free the previous worker's model before loading the next
                with self._database.transaction():
                    worker = self._worker_factory(self._database)
                self.worker = worker

    def recreate_worker(self) -> None:
        """Discard the worker and build a new one from the database."""
        self.worker = None
        self.ensure_worker()

    @contextmanager
    def catch_storage_errors(self) -> Iterator[None]:
        """Suppress a storage error in the block, record it in `failure`, and recover a corrupt database.

        The worker is discarded, because its in-memory state may be ahead of the database.
        """
        try:
            yield
        except STORAGE_ERRORS as error:
            self.worker, self.failure = None, f"nothing can be stored: {error}"
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            if is_corruption_error(error) and time.monotonic() >= self._next_recovery_time:
                self._next_recovery_time = time.monotonic() + _RECOVERY_INTERVAL_SECONDS
                self.close()
                with self.catch_storage_errors():
                    log.error(
                        "the database is damaged (%s): it is now in %s",
                        error,
                        recover_database(self._state_directory / DATABASE_FILENAME, _extend_timeouts),
                    )
                    (self._state_directory / CORRUPTION_MARKER_FILENAME).unlink(missing_ok=True)
                    self.failure, self._retry_at = None, 0

    @property
    def has_free_space(self) -> bool:
        """Whether the disk's free space and the database's free pages together cover the reserve."""
        disk = shutil.disk_usage(self._state_directory)
        missing_bytes = min(DISK_RESERVE_BYTES, disk.total // 8) - disk.free
        return missing_bytes <= 0 or (
            self._database is not None and self._database.bytes_free >= missing_bytes
        )

    def get_problems(self) -> dict[str, str]:
        """Return the error messages for the disk and the database, keyed by component."""
        is_full = False
        with self.catch_storage_errors():
            is_full = not self.has_free_space
        problems = {
            "disk": "it is full: readings wait at the broker until there is room"
            if is_full
            else self.failure,
            "database": describe_database_damage(self._state_directory),
        }
        return {component: text for component, text in problems.items() if text}

    def close(self) -> None:
        """Close the database and discard the worker."""
        if self._database:
            self._database.close()
        self._database = self.worker = None


def _extend_timeouts() -> None:
    """Keep systemd from ending a long recovery, at start-up or later."""
    notify_systemd("WATCHDOG=1", f"EXTEND_TIMEOUT_USEC={_RECOVERY_INTERVAL_SECONDS * 10**6}")
