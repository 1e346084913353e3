"""Decoder for a plain number such as `12.5`, timestamped with the receive time."""

from edge_runtime.decode.collector import ReadingCollector
from edge_runtime.decode.json_text import decode_text
from edge_runtime.decode.message import SourceMessage
from edge_runtime.decode.timestamps import LoggerTime


def decode_message(message: SourceMessage, collector: ReadingCollector) -> None:
    """Add the payload's number to `message` as an untimed reading of the topic's channel."""
    text = decode_text(message.payload).strip().strip('"')
    collector.add_reading(
        message,
        collector.resolve_topic_channel(message.topic),
        LoggerTime(message.received, untimed=True),
        text,
    )
