"""A small site for the decoder tests, and Sparkplug B payloads encoded byte by byte from the schema."""

import json
import struct
from datetime import datetime

from edge_runtime.decode import Decoder
from edge_runtime.site.file import parse_site

POINTS = ["PZ1", "PZ2", "Seepage (l/min)", "Joint #3 +x", "Humidity %", "a%2Bb", "a+b", "Température"]


def parse_millis(text):
    """Convert the ISO 8601 `text` to milliseconds since 1970."""
    return round(datetime.fromisoformat(text).timestamp() * 1000)


NOW = parse_millis("2024-06-01T12:00:00Z")


def build_site_toml(sources="", timezone="UTC"):
    """Return a site file with `POINTS`, a level and the TOML in `sources`."""
    channels = "".join(f'[channels."{name}"]\nrole = "point"\n' for name in POINTS)
    return f'name = "alto"\ntimezone = "{timezone}"\n[channels.Level]\nrole = "level"\n{channels}{sources}'


def build_source_toml(topic, format, extra_toml=""):
    """Return a `[[sources]]` table for `topic` and `format`."""
    return f'[[sources]]\ntopic = "{topic}"\nformat = "{format}"\n{extra_toml}\n'


def create_decoder(sources="", timezone="UTC"):
    """Return a function that decodes one message, whose payload is bytes, text or a JSON-serializable value."""
    site = parse_site(build_site_toml(sources, timezone))
    decoder = Decoder(site)

    def decode_message(topic, payload, received=NOW, retained=False):
        if not isinstance(payload, bytes):
            payload = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        return decoder.decode(topic, payload, received, retained)

    decode_message.topics, decode_message.overdue = decoder.topics, decoder.poll_timeouts
    return decode_message


def _encode_varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encode_varint(number >> 7)


def encode_field(number, value):
    """Encode protobuf field `number`: an integer as a varint, text or bytes as length-delimited."""
    if isinstance(value, int):
        return _encode_varint(number << 3) + _encode_varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _encode_varint(number << 3 | 2) + _encode_varint(len(content)) + content


def encode_metric(
    name=None, alias=None, *, double=None, single=None, quality=None, members=None, **other_fields
):
    """Encode a Sparkplug B metric. `single` and `double` are float values, and `members` are a template's metrics."""
    field_numbers = {"time": 3, "datatype": 4, "null": 7, "int32": 10, "int64": 11, "boolean": 14, "text": 15}
    parts = [
        encode_field(field_number, value)
        for field_number, value in ((1, name), (2, alias))
        if value is not None
    ]
    parts += [encode_field(field_numbers[key], value) for key, value in other_fields.items()]
    if single is not None:
        parts.append(bytes([12 << 3 | 5]) + struct.pack("<f", single))
    if double is not None:
        parts.append(bytes([13 << 3 | 1]) + struct.pack("<d", double))
    if quality is not None:
        parts.append(
            encode_field(
                9, encode_field(1, "Quality") + encode_field(2, encode_field(1, 3) + encode_field(3, quality))
            )
        )
    if members is not None:
        parts.append(encode_field(18, b"".join(encode_field(2, member) for member in members)))
    return b"".join(parts)


def encode_sparkplug_payload(seq, *metrics, time=NOW):
    """Encode a Sparkplug B payload of encoded `metrics`. `seq=None` omits the sequence number."""
    sequence_field = b"" if seq is None else encode_field(3, seq)
    return (
        encode_field(1, time)
        + b"".join(encode_field(2, encoded_metric) for encoded_metric in metrics)
        + sequence_field
    )
