"""Makes paho skip the MQTT 5 properties of received messages, which damsight never reads.

A broker forwards a sender's properties unchanged. paho 2.2 closes the connection on some legal ones, such as a string
that contains U+FEFF, and takes quadratic time over a long list. The broker then sends that message first on every new
connection, so it blocks all that follow. paho has no option or callback for this, and AWS IoT discards a session that
is resumed with MQTT 3.1.1, so its `Properties.unpack` is wrapped.

So is the constructor, which builds the same three lookup tables for every packet: a quarter of the time to receive one.
"""

from functools import cache
from typing import Any

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

_build_tables, _unpack_all_properties = Properties.__init__, Properties.unpack


def skip_publish_properties() -> None:
    """Leave the properties of every PUBLISH packet that this process receives unparsed. It may be called again."""
    Properties.unpack = _unpack_unless_publish  # type: ignore[method-assign]
    Properties.__init__ = _share_tables  # type: ignore[method-assign]


def _share_tables(properties: Properties, packet_type: int) -> None:
    vars(properties).update(_get_initial_attributes(packet_type))


@cache
def _get_initial_attributes(packet_type: int) -> dict[str, Any]:
    _build_tables(template := object.__new__(Properties), packet_type)  # type: ignore[no-untyped-call]
    return vars(template)


def _unpack_unless_publish(properties: Properties, buffer: bytes) -> tuple[Properties, int]:
    if properties.packetType != PacketTypes.PUBLISH:
        return _unpack_all_properties(properties, buffer)  # type: ignore[no-untyped-call, no-any-return]
    byte_count, prefix_length = VariableByteIntegers.decode(buffer[:4])  # type: ignore[no-untyped-call]
    return properties, prefix_length + byte_count
