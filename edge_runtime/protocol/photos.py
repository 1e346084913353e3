"""A photo as it is stored and sent: in parts, so that an alert never waits behind a whole photo on a slow link."""

import hashlib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from edge_runtime.photos import MAX_PHOTO_BYTES
from edge_runtime.site.file import MAX_NAME
from edge_runtime.times import YEAR

PHOTOS = "photos"  # the level of the topic
PART_BYTES = 8000  # seven seconds at 9.6 kbit/s
MAX_PARTS = -(-MAX_PHOTO_BYTES // PART_BYTES)


class PhotoPart(Struct, frozen=True):
    """Part `index` of the JPEG `id`, which belongs to the inspection of `item` at `time`."""

    format: Literal[1]
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
    index: Annotated[int, Meta(ge=0, lt=MAX_PARTS)]
    count: Annotated[int, Meta(ge=1, le=MAX_PARTS)]
    item: Annotated[str, Meta(max_length=MAX_NAME)]
    time: Annotated[int, Meta(gt=-1000 * YEAR, lt=1000 * YEAR)]
    content: Annotated[bytes, Meta(max_length=PART_BYTES)]


def split_photo(item: str, time: int, content: bytes) -> list[PhotoPart]:
    """Return the parts of the JPEG `content`. Its id is a hash, so a photo that is sent twice is stored once."""
    photo_id = hashlib.sha256(repr((item, time)).encode() + content).hexdigest()[:16]
    starts = range(0, len(content), PART_BYTES)
    return [
        PhotoPart(1, photo_id, index, len(starts), item, time, content[start : start + PART_BYTES])
        for index, start in enumerate(starts)
    ]


def encode_part(part: PhotoPart) -> bytes:
    """Encode `part` as MessagePack."""
    return msgspec.msgpack.encode(part)


def decode_part(payload: bytes) -> PhotoPart:
    """Decode the output of `encode_part`. Raises ValueError if `payload` is malformed."""
    part = msgspec.msgpack.decode(payload, type=PhotoPart)
    if part.index >= part.count:
        raise ValueError(f"a photo has no part index={part.index} of count={part.count}")
    return part
