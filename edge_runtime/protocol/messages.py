"""Encoders and decoders for the messages that a gateway publishes and a hub reads. docs/topics.md shows them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import tzinfo
from itertools import batched
from typing import Literal

import msgspec

from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.scoring.score import Cause, Company, Score, Status
from edge_runtime.times import to_iso

# The level of the topic after the site's name.
READINGS = "readings"
SCORES = "scores"
RECORD = "record"  # corrections, withdrawals and remarks
POINT = "point"
STATUS = "status"
MARK = "mark"  # a flow-control mark from a sender
STORED = "stored"  # the echo of a mark, once everything before it is stored
SET_ASIDE = "set-aside"  # sent before each echo: the total of refused readings and messages

ROWS_PER_MESSAGE = 250  # about 40 kB, which every broker accepts
RECORD_ROWS_PER_MESSAGE = 50  # fewer, since each may contain a long note

_Number = float | None
_ScoreRow = tuple[int, str, _Number, _Number, _Number, _Number, _Number, Status, str, Cause, Company]


class _Readings(msgspec.Struct):
    format: Literal[1]
    origin: str
    readings: list[Reading]


class _Record(msgspec.Struct):
    format: Literal[1]
    amendments: list[Amendment]
    remarks: list[Remark]
    # The time of each amendment; a key of its own, because older hubs refuse longer rows.
    made_at: list[int | None] = []


class _Scores[Row](msgspec.Struct):
    format: Literal[1]
    revision: int
    model_sha256: str | None
    scores: list[Row]


_decode_finite_scores = msgspec.json.Decoder(_Scores[Score]).decode
_decode_any_scores = msgspec.json.Decoder(_Scores[_ScoreRow]).decode


def encode_readings(readings: Sequence[Reading], origin: str) -> Iterator[bytes]:
    """Yield JSON payloads of at most `ROWS_PER_MESSAGE` readings. Non-finite values are encoded as strings."""
    for batch in batched(readings, ROWS_PER_MESSAGE, strict=False):
        rows = [row if math.isfinite(row.value) else (*row[:2], str(row.value)) for row in batch]
        yield msgspec.json.encode({"format": 1, "origin": origin, "readings": rows})


def decode_readings(payload: bytes) -> tuple[list[Reading], str]:
    """Return the readings in `payload` and their origin. Raises ValueError if it is malformed."""
    batch = msgspec.json.decode(payload, type=_Readings, strict=False)  # not strict, to read "inf"
    return batch.readings, batch.origin


def encode_record(amendments: Sequence[Amendment], remarks: Sequence[Remark]) -> Iterator[bytes]:
    """Yield JSON payloads of at most `RECORD_ROWS_PER_MESSAGE` amendments and as many remarks."""
    for start in range(0, max(len(amendments), len(remarks)), RECORD_ROWS_PER_MESSAGE):
        batch_slice = slice(start, start + RECORD_ROWS_PER_MESSAGE)
        rows = [
            [str(cell) if cell in (math.inf, -math.inf) else cell for cell in row[:-1]]
            for row in amendments[batch_slice]
        ]
        made_at = [row.made_at for row in amendments[batch_slice]]
        optional_keys = {"made_at": made_at} if any(made_at) else {}
        yield msgspec.json.encode(
            {"format": 1, "amendments": rows, "remarks": remarks[batch_slice], **optional_keys}
        )


def decode_record(payload: bytes) -> tuple[list[Amendment], list[Remark]]:
    """Return the amendments and remarks in `payload`. Raises ValueError if it is malformed."""
    record = msgspec.json.decode(payload, type=_Record, strict=False)  # not strict, to read "inf"
    pairs = zip(record.amendments, record.made_at or [None] * len(record.amendments), strict=True)
    return [amendment._replace(made_at=made_at) for amendment, made_at in pairs], record.remarks


def encode_scores(scores: Sequence[Score], revision: int, model_sha256: str | None) -> Iterator[bytes]:
    """Yield JSON payloads of at most `ROWS_PER_MESSAGE` scores."""
    for rows in batched(scores, ROWS_PER_MESSAGE, strict=False):
        yield msgspec.json.encode(
            {"format": 1, "revision": revision, "model_sha256": model_sha256, "scores": rows}
        )


def decode_scores(payload: bytes) -> tuple[list[Score], int]:
    """Return the scores in `payload` and their revision. Raises ValueError if it is malformed."""
    with suppress(msgspec.ValidationError):  # most messages have no null, and need no conversion
        finite_batch = _decode_finite_scores(payload)
        return finite_batch.scores, finite_batch.revision
    batch = _decode_any_scores(payload)
    rows = ([math.nan if cell is None else cell for cell in row] for row in batch.scores)
    return list(map(Score._make, rows)), batch.revision


def encode_status_change(score: Score, previous: Status | None, zone: tzinfo) -> bytes:
    """Encode `score` as a JSON object with the point's `previous` status, and its time as ISO 8601 in `zone`."""
    return msgspec.json.encode(score._asdict() | {"time": to_iso(score.time, zone), "previous": previous})


def batch_by_size[T](items: Iterable[T], max_bytes: int) -> Iterator[list[T]]:
    """Split `items` into batches whose JSON has up to `max_bytes`. A larger item is a batch by itself.

    Without items, the result is one empty batch.
    """
    batch: list[T] = []
    batch_bytes = 0
    for item in items:
        item_bytes = len(msgspec.json.encode(item)) + 1
        if batch and batch_bytes + item_bytes > max_bytes:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(item)
        batch_bytes += item_bytes
    yield batch
