"""Process-wide settings that reduce a service's memory and CPU use. Only `run` and `hub` apply them."""

import ctypes
import gc
import sys
import warnings
from contextlib import suppress

from edge_runtime.store.database import limit_sqlite_heap

# From glibc's malloc.h. Other C libraries lack the function or ignore it.
_MMAP_THRESHOLD, _ARENA_MAX = -3, -8
_SQLITE_HEAP_LIMIT_BYTES = 2**20  # for all connections; the OS caches the file anyway
_GC_THRESHOLD = 20_000  # allocations between collections: more than the rows of one commit


def configure_allocator() -> None:
    """Limit the memory that glibc's malloc and SQLite retain. Call it before creating the service."""
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)  # otherwise each page and notifier thread gets its own arena
        mallopt(_MMAP_THRESHOLD, 2**17)  # large arrays are returned to the OS when freed
    limit_sqlite_heap(_SQLITE_HEAP_LIMIT_BYTES)


def exclude_unused_modules() -> None:
    """Keep Apprise's `requests` from importing its optional detector of encodings, which takes 2 MiB.

    `requests` then reads a response that states no encoding as UTF-8. Uploaded sheets are parsed in a subprocess.
    """
    sys.modules.setdefault("charset_normalizer", None)  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", "Unable to find acceptable character detection")


def freeze_imports() -> None:
    """Exclude existing objects from garbage collection, which would otherwise rescan all modules repeatedly while a
    backlog is drained, and collect less often.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
