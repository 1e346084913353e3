"""The demo's temporary MQTT broker on loopback. It is amqtt, which pip installs without root."""

import asyncio
import logging
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_runtime.errors import DamsightError

_START_TIMEOUT_SECONDS = 60


def find_free_port() -> int:
    """Return a TCP port that is currently unused on 127.0.0.1."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class LocalBroker:
    """A broker subprocess that `command` starts on `port`, with its output in the file `log`."""

    def __init__(self, command: list[str], port: int, log: Path) -> None:
        self.port, self.url, self.log = port, f"mqtt://127.0.0.1:{port}", log
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the process and wait until it accepts connections. Raise `DamsightError` if it does not."""
        with self.log.open("ab") as log:
            self._process = process = subprocess.Popen(self._command, stdout=log, stderr=log)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
                return
            time.sleep(0.02)
        self.stop()
        raise DamsightError(f"the MQTT broker did not start: {self.log.read_text()[-500:]}")

    def stop(self) -> None:
        """Send SIGTERM to the process and wait for it to exit."""
        if self._process:
            self._process.terminate()
            self._process.wait()


@contextmanager
def run_local_broker() -> Iterator[LocalBroker]:
    """Run amqtt on a free port for the duration of the context."""
    with tempfile.TemporaryDirectory(prefix="damsight-broker-") as directory:
        port = find_free_port()
        broker = LocalBroker([sys.executable, "-m", __name__, str(port)], port, Path(directory, "broker.log"))
        try:
            broker.start()
            yield broker
        finally:
            broker.stop()


async def _serve_amqtt(port: int) -> None:
    import amqtt.broker

    logging.disable()
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    listeners = {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}}
    await amqtt.broker.Broker({"listeners": listeners, "plugins": plugins}).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve_amqtt(int(sys.argv[1])))
