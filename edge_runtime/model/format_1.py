"""Converts a format 1 model header on reading. The model's `expected` and band are unchanged."""

import math
from typing import Any

import msgspec

from edge_runtime.model.header import FORMAT, Header, Noise, Thresholds
from edge_runtime.times import DAY

MAX_FADING_TIME = 15 * DAY  # a fast part with a longer memory than this becomes wander
LEVEL_SHARE = 0.6  # of the slow part's standard deviation; the rest becomes wander
GAIN = 0.15  # a typical fitted value


class _Noise(msgspec.Struct):
    white: float
    fast: float
    slow: float
    memory: int
    follow: float
    ageing: float


class _Header(msgspec.Struct):
    points: list[dict[str, Any]]


def convert_header(text: bytes) -> Header:
    """Convert the JSON of a format 1 header to the current format.

    Raises msgspec.ValidationError, which is a ValueError, if `text` is not a format 1 header.
    """
    points = [
        point
        | {
            "noise": msgspec.to_builtins(_convert_noise(point["noise"])),
            "thresholds": msgspec.to_builtins(Thresholds()),
        }
        for point in msgspec.json.decode(text, type=_Header).points
    ]
    return msgspec.convert(msgspec.json.decode(text) | {"format": FORMAT, "points": points}, Header)


def _convert_noise(fields: object) -> Noise:
    old = msgspec.convert(fields, _Noise)
    fading = old.fast if old.memory <= MAX_FADING_TIME else 0.0
    return Noise(
        white=old.white,
        fading=fading,
        wander=math.sqrt(old.fast**2 - fading**2 + (1 - LEVEL_SHARE**2) * old.slow**2),
        level=LEVEL_SHARE * old.slow,
        walk=0.0,
        slope=old.ageing,
        gain=GAIN,
        delayed_gain=GAIN,
        pace=old.follow,
    )
