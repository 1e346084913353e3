"""Logging and status notifications for systemd, as sd_notify(3) describes."""

import contextlib
import logging
import os
import socket


def configure_logging(prefix: str = "") -> None:
    """Log to standard error with `prefix` before each message, and with a timestamp unless the journal adds one."""
    timestamp_format = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(level=logging.INFO, format=f"{timestamp_format}%(levelname)s {prefix}%(message)s")


def notify_systemd(*lines: str) -> None:
    """Send `lines`, such as "READY=1", to `NOTIFY_SOCKET`. Does nothing if that variable is unset."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.setblocking(False)
            connection.sendto("\n".join(lines).encode(), "\0" + address[1:] if address[0] == "@" else address)
