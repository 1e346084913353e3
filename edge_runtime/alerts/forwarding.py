"""Encodings and digests with which a hub keeps an exact copy of a site's open alerts and alert log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Literal

import msgspec

from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.protocol.catch_up import compute_digest
from edge_runtime.protocol.messages import batch_by_size

MAX_FORWARDED_BYTES = 120_000  # hosted brokers take 128 kB, including the topic and the enclosing fields
_BATCH_SIZE = 50  # log entries per message


class _LogMessage(msgspec.Struct):
    format: Literal[1]
    log: Sequence[LogEntry]


def encode_log(entries: Sequence[LogEntry]) -> Iterator[bytes]:
    """Yield `entries` as JSON messages of up to `_BATCH_SIZE` entries and `MAX_FORWARDED_BYTES` each."""
    for batch in batched(entries, _BATCH_SIZE, strict=False):
        for part in batch_by_size(batch, MAX_FORWARDED_BYTES):
            yield msgspec.json.encode(_LogMessage(1, part))


def decode_log(payload: bytes) -> Sequence[LogEntry]:
    """Decode a message from `encode_log`. Raises ValueError if `payload` is invalid."""
    return msgspec.json.decode(payload, type=_LogMessage).log


def compute_alert_digests(alerts: Iterable[Alert]) -> dict[str, int]:
    """Return each alert's digest by id.

    The hashed fields are listed explicitly, so that hubs and gateways of different versions agree.
    """
    return {alert.id: _hash_alert(alert) for alert in alerts}


def compute_state_digest(alerts: Mapping[str, int], descriptions: Mapping[str, int]) -> int:
    """Combine the digests of the open `alerts` and of the site's `descriptions` into one."""
    return compute_digest([sorted(alerts.items()), sorted(descriptions.items())])


def _hash_alert(alert: Alert) -> int:
    condition = alert.condition
    lifecycle_fields = [alert.state, alert.revision, alert.ended, alert.acted, alert.disputed]
    return compute_digest([*lifecycle_fields, condition.level, condition.time, condition.measured])
