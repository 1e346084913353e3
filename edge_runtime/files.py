"""Atomic writes: after an error or a power failure, a file or a directory is either complete or unchanged."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block exits without an exception."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield temporary_path
        _sync_to_disk(temporary_path)
        temporary_path.replace(path)
        _sync_to_disk(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a path at which to create a directory. If the block succeeds, sync its contents and move it to `path`."""
    parent = path.absolute().parent
    with tempfile.TemporaryDirectory(dir=parent, prefix=".") as temporary_directory:
        yield (staging_directory := Path(temporary_directory, "draft"))
        for entry in (*staging_directory.rglob("*"), staging_directory):
            _sync_to_disk(entry)
        staging_directory.rename(path)
    _sync_to_disk(parent)


def _sync_to_disk(path: Path) -> None:
    if path.is_dir():
        with suppress(PermissionError):  # Windows cannot open a directory, and NTFS journals a rename itself
            _sync_descriptor(os.open(path, os.O_RDONLY))
    else:
        _sync_descriptor(os.open(path, os.O_RDWR))  # Windows flushes only a file that is open for writing


def _sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
