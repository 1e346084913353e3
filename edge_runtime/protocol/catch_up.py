"""The protocol by which a hub detects and fetches the data that it lacks. docs/topics.md shows the messages.

Both sides keep a digest of each block of time, and the heartbeat carries their sums. Where a sum differs, the hub
requests the sums of successively shorter periods, and then the rows. Each question has one bounded answer, so the
hub controls the rate and the gateway keeps no session state.
"""

import hashlib
import zlib
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

# The level of the topic after the site's name.
QUESTION = "question"
ANSWER = "answer"
LOG = "log"

Table = Literal["readings", "scores", "log"]  # the readings come with their corrections and remarks
TABLES: tuple[Table, ...] = get_args(Table)

BLOCK_BITS = 19  # a block is 2**19 ms, nearly nine minutes: about one scan, so few rows are hashed twice
LAST_BLOCK = 2**40
DIGEST_BYTES = 5  # so that the sum over a century of blocks fits SQLite's integers
MAX_QUESTION_BYTES = 2**20
MAX_ANSWER_BYTES = 2**24  # after decompression

Block = Annotated[int, Meta(ge=-LAST_BLOCK, le=LAST_BLOCK)]
Digest = Annotated[int, Meta(ge=0, lt=256**DIGEST_BYTES)]


class PhotoInventory(Struct, frozen=True, array_like=True):
    """The `digest` of the ids of the photos that a gateway has sent. `version` changes with each one that it sends."""

    version: int
    digest: Digest


class Inventory(Struct, frozen=True, omit_defaults=True):
    """The digests in a heartbeat, from which a hub determines whether its copy is complete."""

    present: Digest  # of the open alerts and the site's description
    tables: dict[Table, Digest] = {}  # empty while the gateway is still computing them
    dropped_until: int | None = None  # the time up to which the gateway has dropped its history
    photos: PhotoInventory | None = None  # None while a photo is on its way


class BlockRange(Struct, frozen=True, array_like=True):
    """An inclusive range of time blocks in one table."""

    table: Table
    first: Block = -LAST_BLOCK
    last: Block = LAST_BLOCK

    @property
    def time_range(self) -> tuple[int, int]:
        """The first and last time in the range, in milliseconds since 1970."""
        return self.first << BLOCK_BITS, ((self.last + 1) << BLOCK_BITS) - 1


class RangeDigest(Struct, frozen=True, array_like=True):
    """The sum of the block digests in `period`."""

    period: BlockRange
    digest: Digest
    block_count: int  # of blocks that contain rows


class _Question(Struct, frozen=True, kw_only=True, tag_field="ask"):
    format: Literal[1] = 1
    id: Annotated[str, Meta(max_length=32)] = ""


class CurrentStateQuestion(_Question, frozen=True, tag="present"):
    """Requests the open alerts and descriptions whose digests differ from the hub's."""

    alerts: dict[str, Digest]  # by id
    descriptions: dict[str, Digest]  # by the level of their topic


class CompareQuestion(_Question, frozen=True, tag="compare"):
    """Requests the digests of the subranges of each period."""

    periods: Annotated[list[BlockRange], Meta(max_length=len(TABLES))]


class ResendQuestion(_Question, frozen=True, tag="resend"):
    """Requests the rows at the end of `period`, so that the latest are sent first."""

    period: BlockRange


class PhotosQuestion(_Question, frozen=True, tag="photos"):
    """Requests the photos of inspections after `since` that are not in `ids`, if the inventory's `version` holds."""

    version: int
    since: int
    ids: list[str]


Question = CurrentStateQuestion | CompareQuestion | ResendQuestion | PhotosQuestion


class Summary(Struct, frozen=True, omit_defaults=True):
    """The payload of the last chunk of an answer."""

    open_alerts: list[str] = []  # for CurrentStateQuestion: every open alert's id,
    descriptions: list[str] = []  # and every description's topic level
    parts: list[RangeDigest] = []  # for CompareQuestion
    first: Block = -LAST_BLOCK  # for ResendQuestion: the first block that was sent,
    digests: dict[Block, Digest] = {}  # and the digest of each block that was sent


class AnswerChunk(Struct, frozen=True):
    """One message of an answer. `payload` has the format of the topic `level`, or is an alert or the `Summary`."""

    format: Literal[1]
    id: str
    number: int  # from zero, so that the hub can detect a missing chunk
    level: str
    payload: msgspec.Raw


ALERT, SUMMARY = "alert", "summary"  # levels that occur only in an AnswerChunk


def compute_digest(value: object) -> int:
    """Return the BLAKE2b hash of the MessagePack encoding of `value`, as an integer of `DIGEST_BYTES` bytes."""
    hashed = hashlib.blake2b(msgspec.msgpack.encode(value), digest_size=DIGEST_BYTES)
    return int.from_bytes(hashed.digest())


def wrap_digest_sum(total: int) -> int:
    """Reduce a sum of digests modulo the range of one digest."""
    return total % (1 << 8 * DIGEST_BYTES)


def decode_question(payload: bytes) -> Question:
    """Decode a hub's question. Raises ValueError if `payload` is malformed or exceeds `MAX_QUESTION_BYTES`."""
    if len(payload) > MAX_QUESTION_BYTES:
        raise ValueError(f"a question may have {MAX_QUESTION_BYTES:,} bytes at most")
    question: Question = msgspec.json.decode(payload, type=Question)
    return question


def encode_answer_chunk(id_: str, number: int, level: str, payload: bytes) -> bytes:
    """Encode and compress chunk `number` of the answer to the question `id_`. `payload` must be JSON."""
    return zlib.compress(msgspec.json.encode(AnswerChunk(1, id_, number, level, msgspec.Raw(payload))))


def decode_answer_chunk(message: bytes) -> AnswerChunk:
    """Decompress and decode a chunk. Raises ValueError if it is malformed or exceeds `MAX_ANSWER_BYTES`."""
    return msgspec.json.decode(decompress_message(message), type=AnswerChunk)


def decompress_message(message: bytes) -> bytes:
    """Decompress `message` with zlib. Raises ValueError if it is malformed or exceeds `MAX_ANSWER_BYTES`."""
    decompressor = zlib.decompressobj()
    try:
        text = decompressor.decompress(message, MAX_ANSWER_BYTES)
    except zlib.error as error:
        raise ValueError(f"it is not compressed: {error}") from None
    if not decompressor.eof:
        raise ValueError(f"it is cut short, or unpacks to more than {MAX_ANSWER_BYTES:,} bytes")
    return text
