"""A passive Sparkplug B host: birth messages define metric names, and data messages may carry only their aliases.

A restarted node may assign different aliases, so aliases are valid only while the sequence numbers are contiguous
since the birth. Otherwise the host requests a rebirth and buffers the node's data. Messages may arrive out of
order, so after a short gap the host first waits for the missing sequence numbers.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from edge_runtime.decode.collector import ReadingCollector
from edge_runtime.decode.errors import PayloadError, format_value
from edge_runtime.decode.message import SourceMessage
from edge_runtime.decode.sparkplug_payload import (
    QUALITY_GOOD,
    Metric,
    Payload,
    encode_rebirth_request,
    parse_payload,
)
from edge_runtime.decode.timestamps import LoggerTime, convert_epoch
from edge_runtime.times import MINUTE, NEVER, SECOND

REBIRTH_INTERVAL = 30 * SECOND
REORDER_TIMEOUT = 2 * SECOND  # for a message that arrives out of order
PENDING_TIMEOUT = 5 * MINUTE  # a later birth is unsolicited and may reassign aliases
_MAX_REORDER_GAP = 16  # of 256 sequence numbers; a larger gap may be a restart
MAX_DEVICES = 1000  # a node counts as one too
MAX_ALIASES = 100_000
MAX_PENDING_BYTES = 8 * 2**20
_METRIC_OVERHEAD_BYTES = 200
_MAX_TOPIC_LENGTH = 1000
_UNKNOWN_ALIASES_REASON = "its aliases are not known: the data waits for the node's rebirth"


@dataclass(slots=True)
class _Device:
    name_by_alias: dict[int, str] = field(default_factory=dict)  # "" if the metric maps to no channel
    datatypes: dict[str, int] = field(default_factory=dict)
    collectors: list[ReadingCollector] = field(default_factory=list)
    pending_metrics: list[Metric] = field(default_factory=list)
    pending_since: int = NEVER
    pending_bytes: int = 0


@dataclass(slots=True)
class _Node:
    devices: dict[str, _Device] = field(default_factory=dict)  # the node's own metrics are under ""
    seq: int | None = None  # the latest sequence number
    missing_seqs: set[int] = field(default_factory=set)  # skipped sequence numbers
    missing_since: int = NEVER
    birth_seq: object = None  # `bdSeq`, which the matching NDEATH repeats
    last_rebirth_request: int = NEVER

    def clear_aliases(self) -> None:
        """Discard the aliases and data types of all devices, and the missing sequence numbers."""
        self.missing_seqs.clear()
        for device in self.devices.values():
            device.name_by_alias, device.datatypes = {}, {}


class _SavedNode(msgspec.Struct, array_like=True):
    """A serialized node with pending metrics.

    Aliases are omitted, since messages may be missed before it is restored.
    """

    group: str
    name: str
    seq: int | None
    birth_seq: object
    devices: dict[str, tuple[list[Metric], int, int]]  # pending metrics, start time, byte count


class SparkplugHost:
    """Tracks each node's sequence numbers and aliases, and buffers the metrics that cannot be resolved yet."""

    def __init__(self) -> None:
        self._nodes: OrderedDict[tuple[str, str], _Node] = OrderedDict()
        self._last_poll_time = NEVER

    def decode_message(self, message: SourceMessage, collectors: list[ReadingCollector]) -> None:
        """Update the node's state and add the resolvable readings to `message`.

        `collectors` is empty for a node's unconfigured devices, whose messages only advance its sequence number.
        """
        _, group, message_type, name, *device_levels = message.topic.split("/")
        if message_type not in ("NBIRTH", "DBIRTH", "NDATA", "DDATA", "NDEATH", "DDEATH"):
            return
        if len(message.topic) > _MAX_TOPIC_LENGTH:
            raise PayloadError(f"its topic is longer than {_MAX_TOPIC_LENGTH} characters")
        payload = parse_payload(message.payload)
        node = self._nodes.get((group, name)) or self._create_node(group, name)
        self._nodes.move_to_end((group, name))
        _track_sequence(message, node, message_type, payload)
        device_id = "/".join(device_levels)
        if message_type == "DDEATH":
            _drop_pending_metrics(message, node.devices.pop(device_id, _Device()))
        if message_type.endswith("DEATH") or not collectors:
            return

        device = node.devices.get(device_id) or _Device()
        device.collectors = collectors
        if message_type.endswith("BIRTH"):
            if node.missing_seqs and device.name_by_alias:  # the missing messages would use the old aliases
                node.clear_aliases()
            _apply_birth(message, collectors, device, payload)
        elif unresolved := _collect_readings(
            message, collectors, _Device() if node.missing_seqs else device, payload.metrics
        ):
            if not (device.pending_metrics or node.missing_seqs):
                message.add_refusal(_UNKNOWN_ALIASES_REASON)
            self._buffer_metrics(message, device, unresolved)
            _request_rebirth(message, node, group, name)
        else:
            return
        node.devices[device_id] = device
        self._evict_nodes(message)

    def poll_timeouts(self, now: int) -> Iterator[SourceMessage]:
        """Request the rebirths due at `now` and drop metrics older than `PENDING_TIMEOUT`.

        Yields a message per affected node.
        """
        if abs(now - self._last_poll_time) < SECOND // 2:
            return
        self._last_poll_time = now
        for (group, name), node in self._nodes.items():
            message = SourceMessage(f"spBv1.0/{group}/+/{name}", b"", now, retained=False)
            if node.missing_seqs and abs(now - node.missing_since) > PENDING_TIMEOUT:
                node.clear_aliases()
            for device in node.devices.values():
                if abs(now - device.pending_since) > PENDING_TIMEOUT:
                    _drop_pending_metrics(message, device)
            if node.missing_seqs or any(device.pending_metrics for device in node.devices.values()):
                _request_rebirth(message, node, group, name)
            if message.replies or message.refusals:
                yield message

    def serialize_pending(self) -> bytes | None:
        """Serialize the metrics that await a birth for `restore_pending`, or return None if there are none."""
        saved = []
        for (group, name), node in self._nodes.items():
            devices = {
                key: (d.pending_metrics, d.pending_since, d.pending_bytes)
                for key, d in node.devices.items()
                if d.pending_metrics
            }
            saved += [_SavedNode(group, name, node.seq, node.birth_seq, devices)] if devices else []
        return msgspec.msgpack.encode(saved) if saved else None

    def restore_pending(self, serialized: bytes) -> None:
        """Load a result of `serialize_pending`. Nodes that are already tracked are left unchanged."""
        for saved in msgspec.msgpack.decode(serialized, type=list[_SavedNode]):
            devices = {
                key: _Device(pending_metrics=metrics, pending_since=since, pending_bytes=size)
                for key, (metrics, since, size) in saved.devices.items()
            }
            node = _Node(devices, saved.seq, birth_seq=saved.birth_seq)
            self._nodes.setdefault((saved.group, saved.name), node)

    def _create_node(self, group: str, name: str) -> _Node:
        if len(self._nodes) >= MAX_DEVICES:
            self._nodes.popitem(last=False)
        return self._nodes.setdefault((group, name), _Node())

    def _list_devices(self) -> list[_Device]:
        return [device for node in self._nodes.values() for device in node.devices.values()]

    def _buffer_metrics(self, message: SourceMessage, device: _Device, metrics: list[Metric]) -> None:
        if not device.pending_metrics:
            device.pending_since = message.received
        size = len(message.payload) + sum(_METRIC_OVERHEAD_BYTES + len(metric.member) for metric in metrics)
        if size + sum(other.pending_bytes for other in self._list_devices()) > MAX_PENDING_BYTES:
            message.add_refusal(
                "the buffer of data awaiting a rebirth is full: check that the gateway may publish NCMD"
            )
        else:
            device.pending_metrics += [
                metric._replace(time=metric.time or message.received) for metric in metrics
            ]
            device.pending_bytes += size

    def _evict_nodes(self, message: SourceMessage) -> None:
        """Evict least recently used nodes down to `MAX_DEVICES` and `MAX_ALIASES`.

        Their next data triggers a rebirth request.
        """
        while (
            len(devices := self._list_devices()) > MAX_DEVICES
            or sum(len(d.name_by_alias) for d in devices) > MAX_ALIASES
        ):
            for device in self._nodes.popitem(last=False)[1].devices.values():
                _drop_pending_metrics(message, device)


def _track_sequence(message: SourceMessage, node: _Node, message_type: str, payload: Payload) -> None:
    """Update `node` from a birth, death or sequence number, and discard aliases that may be stale."""
    seq = payload.seq
    if message_type == "NBIRTH":
        node.clear_aliases()
        node.seq, node.birth_seq = seq, _get_birth_seq(payload)
    elif message_type == "NDEATH":
        # A broker may publish the will of an earlier connection after the node has been born again.
        number = _get_birth_seq(payload)
        if number is None or node.birth_seq in (None, number):
            _reset_node(message, node, None)
    elif seq is None or node.seq is None:
        node.seq = seq
    elif seq in node.missing_seqs:
        node.missing_seqs.remove(seq)
        if not node.missing_seqs:
            for device in (
                device for device in node.devices.values() if device.name_by_alias or device.datatypes
            ):
                device.pending_metrics = _collect_readings(
                    message, device.collectors, device, device.pending_metrics
                )
                device.pending_bytes *= bool(device.pending_metrics)
    elif (step := (seq - node.seq) % 256) <= _MAX_REORDER_GAP:  # 0 is a duplicate
        if step > 1 and not node.missing_seqs:
            node.missing_since = message.received
        node.missing_seqs.update((node.seq + skipped) % 256 for skipped in range(1, step))
        node.seq = seq
        if any((seq - number) % 256 > 128 for number in node.missing_seqs):  # about to wrap around
            node.clear_aliases()
    else:
        _reset_node(message, node, seq)


def _get_birth_seq(payload: Payload) -> object:
    return next((metric.value for metric in payload.metrics if metric.name == "bdSeq"), None)


def _reset_node(message: SourceMessage, node: _Node, seq: int | None) -> None:
    for device in node.devices.values():
        _drop_pending_metrics(message, device)
    node.devices, node.missing_seqs, node.seq, node.birth_seq = {}, set(), seq, None


def _request_rebirth(message: SourceMessage, node: _Node, group: str, name: str) -> None:
    """Add a rebirth request to `message`, unless `REORDER_TIMEOUT` or `REBIRTH_INTERVAL` defers it to
    `poll_timeouts`.
    """
    now = message.received
    if node.missing_seqs and abs(now - node.missing_since) < REORDER_TIMEOUT:
        return
    if abs(now - node.last_rebirth_request) >= REBIRTH_INTERVAL:
        node.last_rebirth_request = now
        message.replies.append((f"spBv1.0/{group}/NCMD/{name}", encode_rebirth_request(max(now, 0))))
        if node.missing_seqs:
            message.add_refusal(
                f"its message number {min(node.missing_seqs)} is missing, so it is asked for a rebirth"
            )


def _drop_pending_metrics(message: SourceMessage, device: _Device) -> None:
    if device.pending_metrics:
        message.add_refusal(
            f"{len(device.pending_metrics):,} metrics are lost: no matching birth defines their aliases"
        )
    device.pending_metrics, device.pending_bytes = [], 0


def _apply_birth(
    message: SourceMessage, collectors: list[ReadingCollector], device: _Device, birth: Payload
) -> None:
    mapped_metrics = [
        m
        for m in birth.metrics
        if any(m.name + m.member in collector.channel_by_field for collector in collectors)
    ]
    device.name_by_alias = {metric.alias: "" for metric in birth.metrics if metric.alias is not None}
    device.name_by_alias |= {
        metric.alias: metric.name for metric in mapped_metrics if metric.alias is not None
    }
    device.datatypes = {metric.name + metric.member: metric.datatype for metric in mapped_metrics}
    # A birth that does not promptly follow a request is unsolicited, and may have reassigned the aliases.
    if -MINUTE <= (birth.time or message.received) - device.pending_since <= PENDING_TIMEOUT:
        device.pending_metrics = _collect_readings(message, collectors, device, device.pending_metrics)
    _drop_pending_metrics(message, device)
    _collect_readings(message, collectors, device, mapped_metrics)
    for collector in collectors:
        for channel, name in (collector.source.channels or {}).items():
            if name not in device.datatypes and not {"+", "#"} & set(collector.source.topic.split("/")[3:]):
                message.add_refusal(f"{channel}: the birth has no metric {format_value(name)}")


def _collect_readings(
    message: SourceMessage, collectors: list[ReadingCollector], device: _Device, metrics: list[Metric]
) -> list[Metric]:
    """Add the readings of `metrics` to `message`. Return the metrics that cannot be resolved without a birth."""
    unresolved = []
    for metric in metrics:
        base_name = metric.name or (None if metric.alias is None else device.name_by_alias.get(metric.alias))
        if base_name is None:
            unresolved.append(metric)
            continue
        name = base_name + metric.member
        datatype = metric.datatype or device.datatypes.get(name)
        for collector in collectors:
            if not (channel := collector.channel_by_field.get(name)):
                continue
            if datatype is None and type(metric.value) is int:
                unresolved.append(metric)  # signedness depends on the data type
                break
            try:
                collector.add_reading(
                    message,
                    channel,
                    _resolve_timestamp(message, metric),
                    metric.to_signed_value(datatype or 0),
                )
            except PayloadError as error:
                message.add_refusal(f"{channel}: {error}")
    return unresolved


def _resolve_timestamp(message: SourceMessage, metric: Metric) -> LoggerTime:
    if metric.quality != QUALITY_GOOD:
        raise PayloadError(f"the node marks the value as bad or stale (quality {metric.quality})")
    return (
        LoggerTime(convert_epoch(metric.time, "auto"))
        if metric.time
        else LoggerTime(message.received, untimed=True)
    )
