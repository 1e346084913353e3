"""The mutable state of a message during decoding, and the final result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from edge_runtime.decode.errors import MAX_REASON_LENGTH, MAX_REFUSALS, PayloadError, format_value
from edge_runtime.decode.json_text import parse_json
from edge_runtime.readings import Reading, Remark

_MAX_REPORTED_FIELDS = 8


class DecodeResult(NamedTuple):
    """The readings, refusal reasons, replies and remarks that one message produces."""

    readings: list[Reading]  # uncalibrated
    refusals: list[str]  # why the message, or a part of it, was rejected
    replies: list[tuple[str, bytes]]  # to publish on the same broker, at QoS 0 and not retained
    untimed: bool = False  # every reading's time derives from the receive time
    remarks: Sequence[tuple[Remark, float]] = ()  # each with its reading's value, or NaN


@dataclass(slots=True)
class SourceMessage:
    """An incoming MQTT message, with the results that the format decoders accumulate.

    `received` is in epoch milliseconds.
    """

    topic: str
    payload: bytes
    received: int
    retained: bool

    readings: list[Reading] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    replies: list[tuple[str, bytes]] = field(default_factory=list)
    remarks: list[tuple[Remark, float]] = field(default_factory=list)
    untimed_count: int = 0  # readings whose time derives from `received`
    repeated_hour_keys: set[tuple[str, int]] = field(default_factory=set)  # (channel, earlier time)
    has_matched_field: bool = False  # a field maps to a channel, even with an invalid value
    unmatched_fields: list[str] | None = None  # of a record with no mapped field
    _document: object = None
    _json_error: str = ""

    def get_json(self) -> object:
        """Return the parsed payload, or raise PayloadError.

        The outcome is cached, since several sources may read it.
        """
        if self._document is None and not self._json_error:
            try:
                self._document = parse_json(self.payload)
            except PayloadError as error:
                self._json_error = str(error)
        if self._json_error:
            raise PayloadError(self._json_error)
        return self._document

    def add_refusal(self, reason: str) -> None:
        """Record a distinct `reason`, truncated to `MAX_REASON_LENGTH`. At most `MAX_REFUSALS` are stored."""
        if len(self.refusals) < MAX_REFUSALS and (reason := reason[:MAX_REASON_LENGTH]) not in self.refusals:
            self.refusals.append(reason)

    def record_unmatched_fields(self, names: Iterable[object]) -> None:
        """Store a record's field names, to report them if no field of the message maps to a channel."""
        if not self.unmatched_fields:
            self.unmatched_fields = [format_value(name) for name in islice(names, _MAX_REPORTED_FIELDS)]

    def to_result(self) -> DecodeResult:
        """Return the accumulated result, with a refusal if no field mapped to a channel."""
        if self.unmatched_fields is not None and not self.has_matched_field:
            self.add_refusal(
                f"no field belongs to a channel: it has {', '.join(self.unmatched_fields) or 'none'}"
            )
        return DecodeResult(
            self.readings,
            self.refusals,
            self.replies,
            0 < self.untimed_count == len(self.readings),
            self.remarks,
        )
