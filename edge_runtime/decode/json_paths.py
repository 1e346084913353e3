"""Decoder for arbitrary JSON, using the source's paths: ChirpStack, The Things Stack, Telegraf, thin-edge.io and
others.
"""

from collections.abc import Mapping

from edge_runtime.decode.collector import ReadingCollector
from edge_runtime.decode.errors import PayloadError
from edge_runtime.decode.json_text import MISSING, get_by_path, to_records
from edge_runtime.decode.message import SourceMessage


def decode_message(message: SourceMessage, collector: ReadingCollector) -> None:
    """Add a reading to `message` for each mapped field of each record that satisfies the source's `where`."""
    source, document = collector.source, message.get_json()
    records = get_by_path(document, source.records) if source.records else MISSING
    if records is MISSING:
        records = document  # a batch of one may arrive unwrapped
    for record in to_records(records):
        if source.where and not _matches_conditions(record, source.where):
            continue
        if not (values := _extract_values(message, collector, record)):
            continue
        time = get_by_path(record, source.time)
        if time is MISSING:
            time = get_by_path(document, source.time)  # one time for the whole batch
        try:
            timestamp = collector.resolve_timestamp(message, None if time is MISSING else time)
        except PayloadError as error:
            message.add_refusal(str(error))
            continue
        for channel, value in values:
            collector.add_reading(message, channel, timestamp, value)


def _extract_values(
    message: SourceMessage, collector: ReadingCollector, record: object
) -> list[tuple[str, object]]:
    """Return (channel, raw value) for each field of `record` that maps to a channel."""
    source, channel_by_field = collector.source, collector.channel_by_field
    fields = get_by_path(record, source.values) if source.values else record
    if source.name:
        name = get_by_path(record, source.name)
        fields = {str(name): fields} if isinstance(name, str | int) and fields is not MISSING else MISSING
    if source.channels and not source.name:
        channel_values = [
            (name, v)
            for path, name in channel_by_field.items()
            if (v := get_by_path(fields, path)) is not MISSING
        ]
    elif isinstance(fields, dict):
        channel_values = [
            (channel_by_field[key], value) for key, value in fields.items() if key in channel_by_field
        ]
    else:
        channel_values = []
    if channel_values:
        message.has_matched_field = True
    else:
        unmatched_fields = fields if isinstance(fields, dict) else record
        message.record_unmatched_fields(unmatched_fields if isinstance(unmatched_fields, dict) else ())
    return channel_values


def _matches_conditions(record: object, conditions: Mapping[str, object]) -> bool:
    """Return whether `record` satisfies all `conditions`. Values are compared as strings, so 7 matches "7".

    TOML parses the key `tags.host` as nested tables, hence the recursion.
    """
    return all(
        _matches_conditions(get_by_path(record, path), expected)
        if isinstance(expected, dict)
        else str(get_by_path(record, path)) == str(expected)
        for path, expected in conditions.items()
    )
