"""SenML in JSON (RFC 8428): a list of records, in which base name, time and value carry forward."""

from itertools import zip_longest

from edge_runtime.decode.collector import ReadingCollector
from edge_runtime.decode.errors import PayloadError, format_value
from edge_runtime.decode.json_text import MISSING
from edge_runtime.decode.message import SourceMessage
from edge_runtime.decode.timestamps import LoggerTime, convert_epoch

_BASE_FIELDS = {"bn", "bt", "bu", "bv", "bs", "bver"}
_VERSION = 10
_SECONDARY_UNITS_BIT = 16  # version feature bit (RFC 9100); does not affect values
_RELATIVE_TIME_LIMIT = 2**28
_MAX_FUTURE_SECONDS = 60


def decode_message(message: SourceMessage, collector: ReadingCollector) -> None:
    """Resolve the base fields of each record in the pack and add its reading to `message`."""
    base: dict[str, object] = {"bn": "", "bt": 0, "bv": MISSING}
    records = _validate_pack(message.get_json())
    for record, next_record in zip_longest(records, records[1:]):
        base.update({key: record[key] for key in base if key in record})
        base_name, record_name = base["bn"], record.get("n", "")
        if not isinstance(base_name, str) or not isinstance(record_name, str) or len(base_name) > 1000:
            message.add_refusal(
                f"invalid SenML name: bn={format_value(base_name)}, n={format_value(record_name)}"
            )
        elif not (channel := collector.channel_by_field.get(base_name + record_name)):
            message.record_unmatched_fields([base_name + record_name])
        elif not _is_base_only_record(record, next_record):
            try:
                timestamp = _resolve_timestamp(
                    collector.parse_value(base["bt"]) + collector.parse_value(record.get("t", 0)),
                    message.received,
                )
                collector.add_reading(
                    message, channel, timestamp, _resolve_value(record, base["bv"], collector)
                )
            except PayloadError as error:
                message.has_matched_field = True
                message.add_refusal(f"{channel}: {error}")


def _is_base_only_record(record: dict[str, object], next_record: dict[str, object] | None) -> bool:
    """A record of base fields alone is a reading only if no later record uses its base value."""
    is_reading = "bv" in record and (next_record is None or "bv" in next_record)
    return record.keys() <= _BASE_FIELDS and not is_reading


def _resolve_value(record: dict[str, object], base_value: object, collector: ReadingCollector) -> float:
    """Return `base_value` plus the record's value. Either one may be missing."""
    if "v" not in record:
        if "vs" in record or "vb" in record:
            return collector.parse_value(record.get("vs", record.get("vb")))
        if base_value is MISSING or "s" in record or "vd" in record:
            raise PayloadError("its record has no value, and sums and data are not read")
    return collector.parse_value(0 if base_value is MISSING else base_value) + collector.parse_value(
        record.get("v", 0)
    )


def _validate_pack(document: object) -> list[dict[str, object]]:
    """Return the pack's records.

    RFC 8428 requires rejecting the whole pack for an unknown version or mandatory field.
    """
    if not isinstance(document, list) or not all(isinstance(record, dict) for record in document):
        raise PayloadError("not SenML, which is an array of objects")
    for record in document:
        version = record.get("bver", _VERSION)
        if type(version) is not int or version & ~_SECONDARY_UNITS_BIT > _VERSION:
            raise PayloadError(f"SenML version {format_value(version)} is unknown")
        for label in record:
            if label.endswith("_"):
                raise PayloadError(
                    f"the SenML field {format_value(label)} must be understood, and is unknown"
                )
    return document


def _resolve_timestamp(seconds: float, received: int) -> LoggerTime:
    if _MAX_FUTURE_SECONDS < seconds < _RELATIVE_TIME_LIMIT:
        raise PayloadError(
            f"its time is {seconds:.0f} s from now, or in the 1970s: is the sender's clock set?"
        )
    if seconds < _RELATIVE_TIME_LIMIT:
        return LoggerTime(convert_epoch(received + convert_epoch(seconds, "s"), "ms"), untimed=True)
    return LoggerTime(convert_epoch(seconds, "auto"))
