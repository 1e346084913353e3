"""Parses an uploaded sheet in a subprocess with memory and time limits, so that no file can stop monitoring."""

import logging
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from edge_runtime.errors import DamsightError, HistoryError
from edge_runtime.protocol.description import decode_site, encode_site
from edge_runtime.site.file import Site
from edge_runtime.web.sheet import Question, Sheet, SheetConventions, read_sheet

MAX_BYTES = 1_000_000
_MEMORY_LIMIT_BYTES = 512 * 2**20  # added to the subprocess's memory at start
_TIMEOUT_SECONDS = 30


def read_upload(site: Site, content: bytes, conventions: SheetConventions) -> Sheet:
    """Run `read_sheet` on `content` in a subprocess.

    Also raise HistoryError if `content` exceeds `MAX_BYTES`, or if parsing exceeds the time or memory limit.
    """
    if len(content) > MAX_BYTES:
        raise HistoryError(f"a round's sheet may have {MAX_BYTES // 10**6} MB at most")
    with tempfile.TemporaryDirectory(prefix="damsight-") as directory:
        (path := Path(directory, "sheet")).write_bytes(content)
        try:
            command = [sys.executable, "-m", __name__, str(path)]
            job = msgspec.msgpack.encode((encode_site(site), conventions))
            process = subprocess.run(
                command, input=job, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
            )
        except subprocess.SubprocessError:
            raise HistoryError("the sheet takes too much time or memory to read: save it as CSV") from None

    def hide_path(text: str) -> str:
        return text.replace(str(path), "the sheet")

    result = msgspec.msgpack.decode(process.stdout, type=Sheet | str)
    if isinstance(result, str):
        raise HistoryError(hide_path(result))
    question = result.question and Question(result.question.setting, hide_path(result.question.text))
    return Sheet(result.rows, [*map(hide_path, result.omissions)], [*map(hide_path, result.notes)], question)


def _run_parser_process(path: Path) -> None:
    """Read (site, conventions) from stdin, parse the sheet at `path`, and write it or an error message to stdout."""
    logging.disable()
    description, conventions = msgspec.msgpack.decode(
        sys.stdin.buffer.read(), type=tuple[bytes, SheetConventions]
    )
    site = decode_site(description)
    memory_limit = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + _MEMORY_LIMIT_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    result: Sheet | str
    try:
        result = read_sheet(site, path, conventions)
    except DamsightError as error:
        result = str(error)
    sys.stdout.buffer.write(msgspec.msgpack.encode(result))


if __name__ == "__main__":
    _run_parser_process(Path(sys.argv[1]))
