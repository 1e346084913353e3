"""The Unix socket in the state directory, through which commands and other threads send requests to the running
service.

The service is the only writer of its database.
"""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from edge_runtime.errors import DamsightError

SOCKET_FILENAME = "gateway.socket"
MAX_BYTES = 64 * 2**20


class RequestError(DamsightError):
    """The service rejected a request, or did not respond."""


class ServiceNotRunningError(RequestError):
    """No service listens on the state directory's control socket."""


def call_service(
    state_directory: Path, request_name: str, arguments: Mapping[str, object], timeout_seconds: float = 60
) -> Any:
    """Send a request to the service that runs in `state_directory`, and return its result.

    Raises ServiceNotRunningError if none is listening, and RequestError if it rejects the request or times out.
    """
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_seconds)
        try:
            with _open_socket_address(state_directory) as address:
                connection.connect(address)
        except FileNotFoundError, ConnectionRefusedError:
            raise ServiceNotRunningError(f"no gateway is running in {state_directory}") from None
        except PermissionError:
            raise RequestError(
                f"only the gateway's user, or root, may reach it in {state_directory}"
            ) from None
        except OSError:
            raise RequestError("the gateway does not answer") from None
        try:
            connection.sendall(msgspec.msgpack.encode((request_name, arguments)))
            connection.shutdown(socket.SHUT_WR)
            succeeded, result = msgspec.msgpack.decode(_receive_message(connection))
        except OSError, msgspec.DecodeError:
            raise RequestError("the gateway does not answer") from None
    if not succeeded:
        raise RequestError(result)
    return result


class ControlSocket:
    """The server end of the control socket. Create it only while holding the state directory's lock."""

    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / SOCKET_FILENAME
        self._path.unlink(missing_ok=True)
        self.socket = socket.socket(socket.AF_UNIX)
        with _open_socket_address(state_directory) as address:
            self.socket.bind(address)
        self._path.chmod(0o600)
        self.socket.listen(64)

    def serve_request(self, handler: Callable[[str, dict[str, Any]], object]) -> None:
        """Accept one connection, and reply with the result of `handler(name, arguments)` or with its DamsightError."""
        with contextlib.suppress(OSError, msgspec.DecodeError), self.socket.accept()[0] as connection:
            connection.settimeout(1)
            name, arguments = msgspec.msgpack.decode(
                _receive_message(connection), type=tuple[str, dict[str, Any]]
            )
            try:
                reply = (True, handler(name, arguments))
            except DamsightError as error:
                reply = (False, str(error))
            connection.sendall(msgspec.msgpack.encode(reply))

    def close(self) -> None:
        """Close the socket and remove its file."""
        self.socket.close()
        self._path.unlink(missing_ok=True)


def _receive_message(connection: socket.socket) -> bytearray:
    content = bytearray()
    while len(content) < MAX_BYTES and (block := connection.recv(2**16)):
        content += block
    return content


@contextlib.contextmanager
def _open_socket_address(state_directory: Path) -> Iterator[str]:
    """Yield the socket's address.

    An address is limited to about 100 bytes, so a longer path goes through /proc/self/fd.
    """
    directory_descriptor = os.open(state_directory, os.O_RDONLY)
    try:
        path = str(state_directory / SOCKET_FILENAME)
        yield (
            path
            if len(os.fsencode(path)) < 100
            else f"/proc/self/fd/{directory_descriptor}/{SOCKET_FILENAME}"
        )
    finally:
        os.close(directory_descriptor)
