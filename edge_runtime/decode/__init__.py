"""Decode MQTT messages into readings: the first stage of a gateway. This package does no I/O and reads no clock."""

from edge_runtime.decode.decoder import Decoder
from edge_runtime.decode.default import encode_reading
from edge_runtime.decode.message import DecodeResult

__all__ = ["DecodeResult", "Decoder", "encode_reading"]
