"""Decoder for Campbell Scientific's GeoJSON and CSIJSON tables: a list of field names, then rows of values."""

from collections.abc import Iterable

from edge_runtime.decode.collector import ReadingCollector
from edge_runtime.decode.errors import PayloadError, format_value
from edge_runtime.decode.json_text import MISSING, get_by_path, to_records
from edge_runtime.decode.message import SourceMessage


def decode_message(message: SourceMessage, collector: ReadingCollector) -> None:
    """Add the table's readings to `message`. An invalid row is refused without affecting the other rows."""
    names, rows = _extract_table(message.get_json())
    channels = (collector.channel_by_field.get(name) if isinstance(name, str) else None for name in names)
    columns = [(column, channel) for column, channel in enumerate(channels) if channel]
    if not columns:
        message.record_unmatched_fields(names)
        return
    for time, values in rows:
        try:
            if time is MISSING or time is None:
                raise PayloadError("a record has no time")
            # With a value missing, the rest may have moved to other columns.
            if not isinstance(values, list) or len(values) != len(names):
                raise PayloadError(
                    f"the record at {format_value(time)} does not have {len(names)} values, one per field name"
                )
            timestamp = collector.resolve_timestamp(message, time)
        except PayloadError as error:
            message.add_refusal(str(error))
            continue
        for column, channel in columns:
            collector.add_reading(message, channel, timestamp, values[column])


def _extract_table(document: object) -> tuple[list[object], Iterable[tuple[object, object]]]:
    """Return the field names and the (time, values) rows. Raises PayloadError for any other document."""
    match document:
        case {"head": {"fields": list(fields)}, "data": list(records)}:
            return [get_by_path(f, "name") for f in to_records(fields)], (
                (get_by_path(r, "time"), get_by_path(r, "vals")) for r in to_records(records)
            )
        case {"properties": table} | {"Properties": table}:  # the vendor's manuals use both
            names, rows = get_by_path(table, "observationNames"), get_by_path(table, "observations")
            if isinstance(names, list) and isinstance(rows, dict):
                return names, rows.items()
    raise PayloadError("neither GeoJSON (observationNames, observations) nor CSIJSON (head.fields, data)")
