"""The default format: `{"time": "2020-01-01T00:00:00Z", "value": 1.2}` on `damsight/<site>/in/<channel>`.

A manual reading may also have `by`, `remark` and `state`. With a `state`, `value` is optional.
"""

import math
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from edge_runtime import times
from edge_runtime.decode.collector import ReadingCollector
from edge_runtime.decode.errors import PayloadError, format_value
from edge_runtime.decode.json_text import to_records
from edge_runtime.decode.message import SourceMessage
from edge_runtime.decode.timestamps import MAX_TIME, MIN_TIME, convert_epoch
from edge_runtime.protocol import topics
from edge_runtime.readings import STATES, Reading, Remark, State

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MAX_FAST_PATH_BYTES = 200


class _FastPathPayload(msgspec.Struct, gc=False):
    time: Annotated[datetime, msgspec.Meta(tz=True)] | int | float
    value: float
    by: None = None  # a string in any of these three disables the fast path
    remark: None = None
    state: None = None


_parse_fast_path = msgspec.json.Decoder(_FastPathPayload).decode


def encode_reading(site_name: str, reading: Reading, remark: Remark | None = None) -> tuple[str, bytes]:
    """Return the topic and JSON payload of `reading` in the default format, with the non-empty fields of `remark`."""
    value = float(reading.value)
    message = {
        "time": times.to_iso(int(reading.time)),
        "value": value if math.isfinite(value) else str(value),
    }
    if remark:
        message |= {
            key: text for key, text in zip(("by", "remark", "state"), remark[2:], strict=True) if text
        }
    return topics.build_topic(site_name, "in", reading.channel), msgspec.json.encode(message)


def decode_fast_path(channel: str, payload: bytes) -> Reading | None:
    """Decode a payload with one numeric value and an epoch or offset-aware time.

    Returns None for any other payload, which the caller then passes to `decode_message`.
    """
    if len(payload) > _MAX_FAST_PATH_BYTES:
        return None
    try:
        parsed = _parse_fast_path(payload)
        if not isinstance(parsed_time := parsed.time, datetime):
            return Reading(channel, convert_epoch(parsed_time, "auto"), parsed.value)
    except msgspec.DecodeError, UnicodeError, PayloadError:
        return None
    time = (parsed_time - _EPOCH) // _MILLISECOND
    # A named tuple's own constructor is written in Python, and takes as long as the parsing.
    return tuple.__new__(Reading, (channel, time, parsed.value)) if MIN_TIME <= time < MAX_TIME else None


def decode_message(message: SourceMessage, collector: ReadingCollector) -> None:
    """Add the readings and remarks of one record, or of an array of records, to `message`."""
    channel, document = collector.resolve_topic_channel(message.topic), message.get_json()
    for record in to_records(document):
        try:
            if not isinstance(record, dict) or not ("value" in record or record.get("state") in STATES):
                raise PayloadError(f'{format_value(record)} is not of the form {{"time": ..., "value": ...}}')
            timestamp, previous_count = (
                collector.resolve_timestamp(message, record.get("time")),
                len(message.readings),
            )
            collector.add_reading(message, channel, timestamp, record.get("value"))
            _, time, value = (
                message.readings[-1]
                if len(message.readings) > previous_count
                else (channel, timestamp[0], math.nan)
            )
            if (remark := _extract_remark(channel, time, record)) and (remark.state or not math.isnan(value)):
                message.remarks.append((remark, value))
        except PayloadError as error:
            message.add_refusal(str(error))


def _extract_remark(channel: str, time: int, record: dict[str, Any]) -> Remark | None:
    """Return the record's remark, if any.

    Invalid values are ignored, since a logger may use these keys for other data.
    """
    by, text = (cell.strip() if isinstance(cell := record.get(key), str) else "" for key in ("by", "remark"))
    state: State = record["state"] if record.get("state") in STATES else ""
    return Remark(channel, time, by, text, state) if by or text or state else None
