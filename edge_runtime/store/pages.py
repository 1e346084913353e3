"""Reads the rows of a corrupt SQLite file page by page, as https://sqlite.org/fileformat2.html specifies.

SQLite stops at the first corrupt page of a table, and cannot reach the pages below it. Its own recovery extension
is not available from Python.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

type Record = tuple[int | None, list[Any]]  # (rowid, values); a WITHOUT ROWID table or an index has no rowid

SCHEMA_ROOT = 1
_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = _PAGE_TYPES = 2, 5, 10, 13
_FILE_HEADER_BYTES, _WAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 100, 32, 24
_PARSE_ERRORS = (IndexError, ValueError, OverflowError, struct.error)
# By serial type. Integers of 3 and 6 bytes are unpacked as bytes, and types 0, 8 and 9 are constants.
_STRUCT_FORMATS = ("0s", "b", "h", "3s", "i", "6s", "q", "d", "0s", "0s")
_CONVERTERS: dict[int, Callable[[bytes], object]] = {
    0: lambda _: None,
    3: lambda content: int.from_bytes(content, signed=True),
    5: lambda content: int.from_bytes(content, signed=True),
    8: lambda _: 0,
    9: lambda _: 1,
}


class PageFile:
    """The database at `path`, with the committed pages of its write-ahead log. Pages are numbered from 1."""

    def __init__(self, path: Path, page_size: int) -> None:
        self._descriptor, self._page_size = os.open(path, os.O_RDONLY), page_size
        self._wal_pages = _read_wal_pages(path.with_name(f"{path.name}-wal"), page_size)
        self._page_count = max([path.stat().st_size // page_size, *self._wal_pages])
        self._is_visited = bytearray(self._page_count + 1)

    def close(self) -> None:
        """Close the file."""
        os.close(self._descriptor)

    def walk_tree(self, root: int) -> Iterator[int | None]:
        """Yield the pages of the B-tree at `root`, the highest keys first, and None for each corrupt page."""
        stack = [root]
        while stack:
            number = stack.pop()
            try:
                page = self._read_page(number)
                page_type, cell_offsets, right_child = _parse_page_header(page, number)
                if self._is_visited[number]:
                    raise ValueError(f"page {number} has two parents")
            except _PARSE_ERRORS:
                yield None
                continue
            self._is_visited[number] = True
            if page_type in (_INDEX_INTERIOR, _TABLE_INTERIOR):
                stack += [*(int.from_bytes(page[start : start + 4]) for start in cell_offsets), right_child]
            yield number

    def iter_orphan_pages(self) -> Iterator[int]:
        """Yield the pages that no `walk_tree` has reached, except the free ones, which hold deleted rows."""
        is_excluded = self._is_visited.copy()
        trunk = int.from_bytes(self._read_page(SCHEMA_ROOT)[32:36])
        with suppress(*_PARSE_ERRORS):
            while trunk and not is_excluded[trunk]:
                is_excluded[trunk], page = True, self._read_page(trunk)
                trunk, leaf_count = struct.unpack_from(">II", page)
                for leaf in struct.unpack_from(f">{leaf_count}I", page, 8):
                    is_excluded[leaf] = True
        return (number for number in range(self._page_count, 0, -1) if not is_excluded[number])

    def read_records(self, number: int) -> list[Record]:
        """Return the records on page `number` that can be decoded. Invalid UTF-8 is replaced."""
        try:
            page = self._read_page(number)
            page_type, cell_offsets, _ = _parse_page_header(page, number)
        except _PARSE_ERRORS:
            return []
        records = []
        for offset in cell_offsets if page_type != _TABLE_INTERIOR else ():
            try:
                records.append(self._read_cell(page, page_type, offset))
            except _PARSE_ERRORS:
                continue
        return records

    def _read_page(self, number: int) -> bytes:
        """Return page `number`, which is empty if it is unreadable or not in the file."""
        with suppress(OSError):
            return self._wal_pages.get(number) or os.pread(
                self._descriptor, self._page_size, (number - 1) * self._page_size
            )
        return b""

    def _read_cell(self, page: bytes, page_type: int, offset: int) -> Record:
        size, offset = _read_varint(page, offset + 4 * (page_type == _INDEX_INTERIOR))
        rowid, page_size = None, self._page_size
        max_local_size = (page_size - 12) * 64 // 255 - 23
        if page_type == _TABLE_LEAF:
            rowid, offset = _read_varint(page, offset)
            rowid, max_local_size = rowid - (rowid >> 63 << 64), page_size - 35  # two's complement
        if size <= max_local_size:
            return rowid, _decode_record(page[offset : offset + size])
        if size > self._page_count * page_size:
            raise ValueError(f"a record of {size} bytes is larger than the file")
        min_local_size = (page_size - 12) * 32 // 255 - 23
        local_size = min_local_size + (size - min_local_size) % (page_size - 4)
        end = offset + (local_size if local_size <= max_local_size else min_local_size)
        payload, overflow_page = bytearray(page[offset:end]), page[end : end + 4]
        while len(payload) < size:
            if not (overflow_page := self._read_page(int.from_bytes(overflow_page[:4]))):
                raise ValueError("an overflow page is missing")
            payload += overflow_page[4:]
        return rowid, _decode_record(bytes(payload[:size]))


def _read_wal_pages(path: Path, page_size: int) -> dict[int, bytes]:
    """Return the latest committed version of each page in the write-ahead log at `path`, if there is one."""
    committed: dict[int, bytes] = {}
    pending: dict[int, bytes] = {}
    with suppress(OSError), path.open("rb") as file:
        salt, frame_size = file.read(_WAL_HEADER_BYTES)[16:24], _FRAME_HEADER_BYTES + page_size
        while len(frame := file.read(frame_size)) == frame_size and frame[8:16] == salt:
            number, is_commit = struct.unpack_from(">II", frame)
            pending[number] = frame[_FRAME_HEADER_BYTES:]
            if is_commit:
                committed |= pending
                pending.clear()
    return committed


def _parse_page_header(page: bytes, number: int) -> tuple[int, tuple[int, ...], int]:
    """Return the type, the cell offsets and, for an interior page, the rightmost child of a B-tree page."""
    start = _FILE_HEADER_BYTES * (number == SCHEMA_ROOT)
    page_type, cell_count, right_child = struct.unpack_from(">B2xH3xI", page, start)
    if page_type not in _PAGE_TYPES:
        raise ValueError(f"page {number} is no B-tree page")
    header_size = 12 if page_type in (_INDEX_INTERIOR, _TABLE_INTERIOR) else 8
    return page_type, struct.unpack_from(f">{cell_count}H", page, start + header_size), right_child


def _read_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the unsigned variable-length integer at `offset`, and the offset after it."""
    if (value := content[offset]) < 0x80:
        return value, offset + 1
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | content[index] & 0x7F
        if content[index] < 0x80:
            return value, index + 1
    return value << 8 | content[offset + 8], offset + 9


def _decode_record(payload: bytes) -> list[Any]:
    header_size = _read_varint(payload, 0)[0]
    layout, converters = _compile_record_header(payload[:header_size])
    values = list(layout.unpack(payload[header_size:]))
    for index, convert in converters:
        values[index] = convert(values[index])
    return values


@lru_cache(maxsize=1024)  # most rows of a table share a few headers
def _compile_record_header(
    header: bytes,
) -> tuple[struct.Struct, list[tuple[int, Callable[[bytes], object]]]]:
    """Return the layout of the record's body, and (column index, converter) for the values that need one."""
    formats: list[str] = []
    converters, offset = [], _read_varint(header, 0)[1]
    while offset < len(header):
        serial_type, offset = _read_varint(header, offset)
        if serial_type in _CONVERTERS:
            converters.append((len(formats), _CONVERTERS[serial_type]))
        elif serial_type >= 13 and serial_type % 2:
            converters.append((len(formats), lambda content: content.decode(errors="replace")))
        formats.append(f"{(serial_type - 12) // 2}s" if serial_type >= 12 else _STRUCT_FORMATS[serial_type])
    return struct.Struct(">" + "".join(formats)), converters
