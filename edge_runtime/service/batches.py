"""Splits a message of readings or scores into smaller messages of the same format."""

from collections.abc import Sequence
from typing import Self

import msgspec

from edge_runtime.protocol import messages, topics


class BatchMessage:
    """A JSON object whose rows are under `key`, the last level of its topic."""

    def __init__(self, fields: dict[str, msgspec.Raw], key: str) -> None:
        self.rows: Sequence[msgspec.Raw] = msgspec.json.decode(fields[key], type=list[msgspec.Raw])
        self._fields, self._key = fields, key

    @classmethod
    def from_message(cls, topic: str, payload: bytes) -> Self | None:
        """Parse a readings or scores message. Return None for any other `topic`, whose message cannot be split."""
        match topics.split_topic(topic)[1]:
            case [messages.READINGS | messages.SCORES as key]:
                return cls(msgspec.json.decode(payload, type=dict[str, msgspec.Raw]), key)
        return None

    def encode_part(self, start_index: int, max_bytes: int) -> tuple[bytes, int]:
        """Encode the rows from `start_index` that fit into `max_bytes`, but at least one.

        Returns the payload and the index of the next row.
        """
        rows = next(messages.batch_by_size(self.rows[start_index:], max_bytes - len(self._encode_rows([]))))
        return self._encode_rows(rows), start_index + len(rows)

    def _encode_rows(self, rows: Sequence[msgspec.Raw]) -> bytes:
        return msgspec.json.encode({**self._fields, self._key: rows})
