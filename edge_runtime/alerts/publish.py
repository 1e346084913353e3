"""Publishes alerts over MQTT. Each, or a zone's movement as a whole, is retained on `damsight/<site>/alerts/<id>`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Literal

import msgspec
from msgspec.structs import replace

from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.alerts.forwarding import MAX_FORWARDED_BYTES
from edge_runtime.alerts.notification import group_to_dict
from edge_runtime.protocol import topics
from edge_runtime.protocol.messages import batch_by_size
from edge_runtime.store.outbox import Outbox, Priority

ALERTS = "alerts"


class AlertRecord(msgspec.Struct):
    """A point's alert and its new log entries, as `AlertLog` stores them."""

    record: Alert
    log: list[LogEntry]


class _AlertMessage(AlertRecord):
    format: Literal[1]
    members: list[AlertRecord] = []  # the other points of a zone's movement


def publish_alerts(
    groups: Iterable[list[Alert]],
    entries: Iterable[LogEntry],
    outbox: Outbox,
    destinations: Sequence[str],
    zone: tzinfo,
    now: int,
) -> None:
    """Queue a retained message for each of `groups`, from `group_zone_movements`, with its alerts' log `entries`.

    A message that would exceed `MAX_FORWARDED_BYTES` is repeated with one batch of its `members` each time. The first
    batch is sent last, so the broker retains it.
    """
    entries_by_alert = defaultdict(list)
    for entry in entries:
        entries_by_alert[entry.alert].append(entry)
    for group in groups:
        first, *others = (AlertRecord(replace(alert, news=""), entries_by_alert[alert.id]) for alert in group)
        fields = {"format": 1, **group_to_dict(group, zone, now), **msgspec.structs.asdict(first)}
        topic = topics.build_topic(first.record.site, ALERTS, first.record.id)
        batches = list(batch_by_size(others, MAX_FORWARDED_BYTES - len(msgspec.json.encode(fields))))
        for members in reversed(batches):
            payload = msgspec.json.encode(fields | ({"members": members} if members else {}))
            outbox.enqueue_message(destinations, Priority.ALERT, topic, payload, retain=True)


def clear_retained_alerts(site: str, ids: Iterable[str], outbox: Outbox, destinations: Sequence[str]) -> None:
    """Queue the empty payloads that delete the retained messages of the alerts `ids`."""
    for alert_id in ids:
        topic = topics.build_topic(site, ALERTS, alert_id)
        outbox.enqueue_message(destinations, Priority.ALERT, topic, b"", retain=True)


def decode_alert_records(payload: bytes) -> list[AlertRecord]:
    """Decode a published alert into one record for each of its points. Raises ValueError if `payload` is invalid."""
    published = msgspec.json.decode(payload, type=_AlertMessage)
    return [AlertRecord(published.record, published.log), *published.members]
