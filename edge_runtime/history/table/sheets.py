"""Text files and the sheets of workbooks, both as lines of delimited text."""

import codecs
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from itertools import chain, islice
from pathlib import Path

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import format_setting_hint

MAX_TEXT_BYTES = 8 * 2**30
MAX_WORKBOOK_BYTES = 2**30  # unpacked
MAX_LINE_LENGTH = 2**20

# A table has too few letters for statistics to tell code pages apart: "Vazão" comes out part Cyrillic. These
# encodings differ in their structure, so charset-normalizer is told to weigh no letters.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORKBOOK_MAGIC_BYTES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED_FORMATS = {  # by the pattern of a file's first bytes
    rb"(?is)\s*(?:<[?!][^>]*>\s*)*<(?:!doctype html|html|meta|table)\b": "HTML",
    rb"\s*<\?xml": "XML",
    rb'\s*(?:\[\s*)?\{\s*"': "JSON",
    rb'"TOB[123]"': "Campbell's binary TOB format",
    rb"%PDF-": "PDF",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a": "a compressed archive",
    rb"SQLite format 3": "an SQLite database",
    rb"\x00\x01\x00\x00Standard (?:Jet|ACE)": "an Access database",
    rb"PAR1\x15": "Parquet",
    rb"\x89HDF|CDF[\x01\x02\x05]": "HDF5 or NetCDF",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}


class NoTableError(HistoryError):
    """A sheet contains no readings. This is fatal unless another sheet of the same file does."""


@dataclass
class Sheet:
    """A single-pass line reader with lookahead, for a text file or a worksheet."""

    path: Path
    remaining_lines: Iterator[str]  # without line terminators
    title: str | None = None  # None for a text file
    line_number: int = 1  # of the next line
    _lookahead: list[str] = field(default_factory=list)

    def peek_lines(self, count: int) -> list[str]:
        """Return up to `count` next lines without consuming them."""
        self._lookahead += islice(self.remaining_lines, max(0, count - len(self._lookahead)))
        return self._lookahead[:count]

    def skip_lines(self, count: int) -> None:
        """Consume `count` lines that `peek_lines` has returned."""
        del self._lookahead[:count]
        self.line_number += count

    def __str__(self) -> str:
        return str(self.path) if self.title is None else f"{self.path}, sheet {self.title!r}"

    def format_location(self, line_number: int) -> str:
        """Return the file, sheet title and `line_number`, for messages."""
        return f"{self}, {'line' if self.title is None else 'row'} {line_number}"


def open_sheets(path: Path, encoding: str | None) -> Iterator[Sheet]:
    """Yield each non-empty worksheet of a workbook, or one sheet for a text file.

    `encoding` is detected if None.

    The file type is detected from the content, since extensions are unreliable. Raises HistoryError if the file is
    too large or unreadable.
    """
    if not path.is_file():  # a pipe cannot be read twice
        raise HistoryError(f"{path} is not a regular file: save the readings to one")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise HistoryError(f"{path} is larger than {MAX_TEXT_BYTES // 2**30} GiB: split it up")
    with path.open("rb") as file:
        head = file.read(512).removeprefix(codecs.BOM_UTF8)
    for pattern, format_name in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, head):
            raise HistoryError(
                f"{path} is {format_name}, which is not read: save its readings as CSV or xlsx"
            )
    if head.startswith(_WORKBOOK_MAGIC_BYTES):
        yield from _read_workbook_sheets(path)
    else:
        yield Sheet(path, chain.from_iterable(_read_text_blocks(path, encoding)))


def _read_text_blocks(path: Path, encoding: str | None) -> Iterator[list[str]]:
    with path.open(encoding=encoding or _detect_encoding(path), errors="replace") as file:
        while text := file.read(MAX_LINE_LENGTH):
            rest = file.readline(MAX_LINE_LENGTH)
            if len(rest) == MAX_LINE_LENGTH:
                raise HistoryError(
                    f"{path} has a line of over {MAX_LINE_LENGTH:,} characters: is it a table?"
                )
            yield (text + rest).replace("\ufeff", "").removesuffix("\n").split("\n")


def _detect_encoding(path: Path) -> str:
    from charset_normalizer import from_path  # lazy: a gateway imports this module, but excludes that one

    match = from_path(path, cp_isolation=_ENCODINGS, steps=1, chunk_size=0).best()
    if match is None:
        raise HistoryError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {format_setting_hint('encoding', 'cp1251', 'gbk')}"
        )
    return match.encoding


def _read_workbook_sheets(path: Path) -> Iterator[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise HistoryError(f"{path} unpacks to more than 1 GiB: save its sheets as CSV")
                if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                    raise HistoryError(
                        f"{path} is a ZIP archive, and cannot be read as a workbook: unpack it"
                    )
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.typ == SheetTypeEnum.WorkSheet:
                    sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                    if sheet.start is not None:
                        lines = ("\t".join(map(_format_cell, row)) for row in sheet.iter_rows())
                        yield Sheet(path, lines, metadata.name)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise HistoryError(f"{path} cannot be read as a workbook: {error}") from None


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.2340 cannot be 1,234
    if isinstance(cell, str):
        return cell and " ".join(cell.splitlines()).replace("\t", " ")
    if isinstance(cell, datetime):
        # A time that was filled in by formula is a few milliseconds off its second.
        adjusted = cell + timedelta(milliseconds=5)
        return str(adjusted.replace(microsecond=0) if adjusted.microsecond <= 10_000 else cell)
    if isinstance(cell, timedelta):
        return f"{cell.days * 24 + cell.seconds // 3600}:{time(0, *divmod(cell.seconds % 3600, 60)):%M:%S}"
    return str(cell)
