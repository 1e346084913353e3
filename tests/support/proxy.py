"""A TCP proxy on loopback that can drop connections or discard their data."""

import select
import socket
import threading
from contextlib import suppress


class Proxy:
    """Relays connections from `port` to `target_port` in a background thread."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.accepting = True  # while false, connections are closed at once
        self.discarding = False  # while true, data is silently discarded
        self._drop_count, self._closed = 0, False
        self._thread = threading.Thread(target=self._relay_connections, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        self._thread.join()

    def drop_connections(self):
        """Close the current connections. New ones are still accepted."""
        self._drop_count += 1

    def _relay_connections(self):
        peers, drop_count, has_discarded = {}, 0, False
        while not self._closed:
            readable, _, _ = select.select([self._listener, *peers], [], [], 0.02)
            # A TCP stream cannot resume after some of its bytes were discarded.
            if (
                drop_count != self._drop_count
                or not self.accepting
                or (has_discarded and not self.discarding)
            ):
                drop_count, has_discarded = self._drop_count, False
                _close_connections(peers, list(peers))
            for connection in readable:
                if connection is self._listener:
                    self._accept_connection(peers)
                elif connection in peers:
                    with suppress(OSError):
                        if data := connection.recv(2**16):
                            if self.discarding or has_discarded:
                                has_discarded = True
                            else:
                                peers[connection].sendall(data)
                            continue
                    _close_connections(peers, [connection, peers[connection]])
        _close_connections(peers, list(peers))
        self._listener.close()

    def _accept_connection(self, peers):
        client_socket, _ = self._listener.accept()
        with suppress(OSError):
            if self.accepting:
                server_socket = socket.create_connection(self._target, timeout=10)
                client_socket.settimeout(10)
                peers.update({client_socket: server_socket, server_socket: client_socket})
                return
        client_socket.close()


def _close_connections(peers, connections):
    for connection in connections:
        del peers[connection]
        connection.close()
