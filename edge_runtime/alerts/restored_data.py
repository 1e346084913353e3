"""The content of a `restore` order: a part of a site's record that the hub has and the gateway has lost."""

import zlib

import msgspec

from edge_runtime.alerts import assessments
from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.alerts.inspections import FINDING_CLOSED
from edge_runtime.alerts.schedule import INSPECTED
from edge_runtime.protocol.catch_up import decompress_message
from edge_runtime.store.events import DECLARED, ENDED
from edge_runtime.store.log import REMARK_EVENT

# What people have entered that is stored only in the log.
RESTORED_EVENTS = (INSPECTED, FINDING_CLOSED, REMARK_EVENT, DECLARED, ENDED, *assessments.EVENTS)


class RestoredRebaseline(msgspec.Struct, frozen=True):
    """A re-baseline, or its removal if `entry` has the event "rebaseline undone". `entry.time` is its start."""

    entry: LogEntry
    shift: float
    by: str
    note: str

    @property
    def is_undone(self) -> bool:
        """Whether the gateway must remove the re-baseline instead of adding it."""
        return self.entry.event == "rebaseline undone"


class RestoredData(msgspec.Struct, frozen=True, omit_defaults=True):
    """`messages` are (topic level, payload) pairs in the formats of the `readings` and `record` topics.

    The events of `entries` are in `RESTORED_EVENTS`.
    """

    alerts: list[Alert] = []
    rebaselines: list[RestoredRebaseline] = []
    messages: list[tuple[str, msgspec.Raw]] = []
    entries: list[LogEntry] = []


def encode_restored_data(data: RestoredData) -> bytes:
    """Return `data` as compressed JSON."""
    return zlib.compress(msgspec.json.encode(data))


def decode_restored_data(content: bytes) -> RestoredData:
    """Invert `encode_restored_data`. Raises ValueError if `content` is malformed or too large."""
    return msgspec.json.decode(decompress_message(content), type=RestoredData)
