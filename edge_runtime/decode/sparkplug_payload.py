"""The Sparkplug B wire format: the subset of its protobuf schema that readings need."""

import zlib
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from edge_runtime.decode.errors import MAX_DEPTH, MAX_PAYLOAD_BYTES, MAX_RECORDS, PayloadError

# Inner messages are declared as bytes, so that they can be counted before they are unpacked.
_SCHEMA = {
    "Payload": {
        1: "uint64 timestamp",
        2: "repeated bytes metrics",
        3: "uint64 seq",
        4: "bytes uuid",
        5: "bytes body",
    },
    "Metric": {
        1: "bytes name",
        2: "uint64 alias",
        3: "uint64 timestamp",
        4: "uint32 datatype",
        7: "bool is_null",
        9: "bytes properties",
        10: "uint32 int_value",
        11: "uint64 long_value",
        12: "float float_value",
        13: "double double_value",
        14: "bool boolean_value",
        15: "bytes string_value",
        18: "bytes template_value",
    },
    "Template": {2: "repeated bytes metrics", 5: "bool is_definition"},
    "PropertySet": {1: "repeated bytes keys", 2: "repeated bytes values"},
    "PropertyValue": {3: "uint32 int_value"},
}
_VALUE_FIELDS = ("double_value", "float_value", "int_value", "long_value", "string_value", "boolean_value")
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by data type: Int8 to Int64 are encoded as unsigned
_COMPRESSED_UUID = b"SPBV1.0_COMPRESSED"  # marks a payload that is compressed into `body`
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_BOOLEAN_DATATYPE = 11
_MAX_NAME_LENGTH = 256
QUALITY_GOOD = 192


def _build_message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b", syntax="proto2")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, type_name, field_name = declaration.split()
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            message.field.add(
                name=field_name, number=number, label=label, type=getattr(field, f"TYPE_{type_name.upper()}")
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA}


_MESSAGE_CLASSES = _build_message_classes()


class Metric(NamedTuple):
    """One metric, or one member of a template metric."""

    alias: int | None  # for a template's member, the template's
    name: str  # empty if only the alias was sent
    member: str  # the path within a template, as "/Inner/Member"
    datatype: int  # 0 if only the birth declares it
    time: int | None
    value: object
    quality: int

    def to_signed_value(self, datatype: int) -> object:
        """Return `value`, interpreted as two's complement if `datatype` is a signed integer type.

        Senders differ in whether they sign-extend to 32 bits, so only the type's own bits are used.
        """
        if type(self.value) is not int or not (bits := _SIGNED_BITS.get(datatype)):
            return self.value
        half = 1 << (bits - 1)
        return (self.value + half) % (2 * half) - half


class Payload(NamedTuple):
    """A parsed payload, with templates flattened into `metrics`."""

    time: int | None
    seq: int | None
    metrics: list[Metric]


def parse_payload(content: bytes) -> Payload:
    """Parse a payload, decompressing it if necessary. Raises PayloadError if it is invalid or exceeds a limit."""
    try:
        payload = _MESSAGE_CLASSES["Payload"].FromString(content)
        if payload.uuid == _COMPRESSED_UUID:
            compressed = payload.body
            for name in ("metrics", "uuid", "body"):  # its metrics only name the algorithm
                payload.ClearField(name)
            payload.MergeFromString(_decompress_body(compressed))
        if payload.uuid == _COMPRESSED_UUID or (payload.body and not payload.metrics):
            raise PayloadError("it holds a `body` in an unknown form, and no metrics")
        root_metric = Metric(None, "", "", 0, payload.timestamp or None, None, QUALITY_GOOD)
        metrics = list(_parse_metrics(payload.metrics, root_metric, 0, count(1)))
    except DecodeError:
        raise PayloadError("not a Sparkplug B payload") from None
    return Payload(root_metric.time, payload.seq if payload.HasField("seq") else None, metrics)


def encode_rebirth_request(time: int) -> bytes:
    """Return the NCMD payload that requests a rebirth, with `time` (epoch milliseconds) as its timestamp."""
    metric = _MESSAGE_CLASSES["Metric"](
        name=b"Node Control/Rebirth", datatype=_BOOLEAN_DATATYPE, boolean_value=True
    )
    request: bytes = _MESSAGE_CLASSES["Payload"](
        timestamp=time, metrics=[metric.SerializeToString()]
    ).SerializeToString()
    return request


def _decompress_body(compressed: bytes) -> bytes:
    """Decompress with either of Eclipse Tahu's algorithms, DEFLATE or GZIP, detected from the header."""
    decompressor = zlib.decompressobj(_ZLIB_OR_GZIP)
    try:
        content = decompressor.decompress(compressed, MAX_PAYLOAD_BYTES + 1)
    except zlib.error:
        raise PayloadError("its compressed body is neither DEFLATE nor GZIP") from None
    if len(content) > MAX_PAYLOAD_BYTES:
        raise PayloadError(f"its compressed body holds more than the limit of {MAX_PAYLOAD_BYTES:,} bytes")
    if not decompressor.eof:
        raise PayloadError("its compressed body is truncated")
    return content


def _parse_metrics(
    serialized_metrics: list[bytes], parent: Metric, depth: int, counter: Iterator[int]
) -> Iterator[Metric]:
    """Yield the metrics depth-first: a template itself, without a value, and then its members."""
    if depth > MAX_DEPTH:
        raise PayloadError(f"its templates are nested more than {MAX_DEPTH} levels deep")
    for content in serialized_metrics:
        if next(counter) > MAX_RECORDS:
            raise PayloadError(f"it has more than {MAX_RECORDS:,} metrics")
        raw = _MESSAGE_CLASSES["Metric"].FromString(content)
        name = raw.name.decode(errors="replace")
        if depth:
            alias, name, member = parent.alias, parent.name, f"{parent.member}/{name}"[:_MAX_NAME_LENGTH]
        else:
            alias, name, member = raw.alias if raw.HasField("alias") else None, name[:_MAX_NAME_LENGTH], ""
        quality = _parse_quality(raw.properties, parent.quality) if raw.properties else parent.quality
        metric = Metric(
            alias, name, member, raw.datatype, raw.timestamp or parent.time, _extract_value(raw), quality
        )
        yield metric
        if raw.HasField("template_value"):
            template = _MESSAGE_CLASSES["Template"].FromString(raw.template_value)
            if not template.is_definition:
                yield from _parse_metrics(template.metrics, metric, depth + 1, counter)


def _extract_value(raw_metric: Any) -> object:
    field_name = None if raw_metric.is_null else next(filter(raw_metric.HasField, _VALUE_FIELDS), None)
    if field_name == "float_value":
        # 1.2 as in the logger's files, not 1.2000000477.
        return float(str(np.float32(raw_metric.float_value)))
    if field_name == "string_value":
        return raw_metric.string_value.decode(errors="replace")
    return field_name and getattr(raw_metric, field_name)


def _parse_quality(serialized_properties: bytes, default: int) -> int:
    properties = _MESSAGE_CLASSES["PropertySet"].FromString(serialized_properties)
    for key, value in zip(properties.keys, properties.values, strict=False):
        if key == b"Quality":
            return int(_MESSAGE_CLASSES["PropertyValue"].FromString(value).int_value)
    return default
