"""An exclusive lock that prevents a second writer in a state directory."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_runtime.store.database import StoreError


class DirectoryLockedError(StoreError):
    """Another process holds the lock."""


@contextmanager
def lock_directory(directory: Path, timeout_seconds: float = 0) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, or raise DirectoryLockedError after `timeout_seconds`.

    The lock is on the directory itself, so it needs no disk space, and it is released when its process ends.
    """
    from filelock import lock_descriptor  # commands that only read never lock

    deadline = time.monotonic() + timeout_seconds
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        while not lock_descriptor(descriptor, blocking=False):
            if time.monotonic() >= deadline:
                raise DirectoryLockedError(f"another damsight is already running on {directory}")
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)
