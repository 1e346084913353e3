"""Run the PostgreSQL replication in a subprocess, so that neither its CPU use nor its I/O blocks the hub."""

import logging
import os
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from edge_runtime.alerts.annunciator import get_monotonic_ms
from edge_runtime.secret_files import read_secret
from export.hub.settings import HubError, PostgresSettings

_RESTART_DELAY_SECONDS = 10

log = logging.getLogger(__name__)


class ReplicationJob(msgspec.Struct):
    """The first line of the subprocess's input. Each later line says whether the hub is receiving messages."""

    state: str
    url: str
    password: str | None
    schema: str


class PostgresProcess:
    """Supervises the replication subprocess, which exits when its input closes.

    The subprocess prints a line whenever its error changes, and an empty line when it is working.
    """

    def __init__(self, settings: PostgresSettings, state: Path) -> None:
        if not find_spec("psycopg"):
            raise HubError(
                '[postgres] needs an extra. In the project\'s directory, run: pip install ".[postgres]"'
            )
        password = read_secret(settings.password_file) if settings.password_file else None
        self._job = ReplicationJob(str(state.absolute()), settings.url, password, settings.schema)
        self._process: subprocess.Popen[bytes] | None = None
        self._next_start, self._is_receiving = 0.0, False
        self.error_message, self.is_working, self.failing_since = "", False, get_monotonic_ms()

    def poll_process(self, is_receiving: bool) -> None:
        """Restart the subprocess if necessary, send it `is_receiving` and read its output, without blocking."""
        if self._process and self._process.poll() is not None:
            self._record_status(
                f"the process that writes to PostgreSQL has ended with the status {self._process.returncode}"
            )
            self.stop()
        if not self._process and time.monotonic() >= self._next_start:
            self._start_process()
        if not (self._process and self._process.stdout):
            return
        if is_receiving != self._is_receiving:
            self._is_receiving = is_receiving
            self._send_line(is_receiving)
        for line in (self._process.stdout.read() or b"").splitlines():
            self._record_status(line.decode(errors="replace"))

    def stop(self) -> None:
        """Kill the subprocess. PostgreSQL rolls back its open transaction."""
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None

    def _start_process(self) -> None:
        self._next_start, self._is_receiving = time.monotonic() + _RESTART_DELAY_SECONDS, False
        command = [sys.executable, "-m", "export.hub.postgres"]
        self._process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout
        os.set_blocking(self._process.stdout.fileno(), False)
        self._send_line(self._job)

    def _send_line(self, value: object) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(value) + b"\n")

    def _record_status(self, error_message: str) -> None:
        log.log(
            logging.WARNING if error_message else logging.INFO, "PostgreSQL: %s", error_message or "connected"
        )
        if self.is_working:
            self.failing_since = get_monotonic_ms()
        self.error_message, self.is_working = error_message, not error_message
