"""A relay in front of a real Mosquitto that emulates another broker or a poor connection.

The emulations follow those brokers' documentation. They do not test against the services themselves.
"""

import socket
import threading
import time
from contextlib import suppress

CONNECT, CONNACK, PUBLISH, PUBACK, SUBSCRIBE, SUBACK = 1, 2, 3, 4, 8, 9


class ConnectionClosed(Exception):
    """The connection has ended, or a session wants it closed."""

    pass


class Packet:
    """One MQTT packet, read from `stream`."""

    def __init__(self, stream):
        self.raw, length = stream.read(1), 0
        for shift in range(0, 28, 7):
            if not (byte := stream.read(1)):
                raise ConnectionClosed
            self.raw, length = self.raw + byte, length + ((byte[0] & 127) << shift)
            if byte[0] < 128:
                break
        self.kind, self.retained, self.body = self.raw[0] >> 4, self.raw[0] & 1, stream.read(length)
        self.raw += self.body

    def read_string(self, offset=0):
        """Return the length-prefixed string at `offset` in the body."""
        return self.body[offset + 2 : offset + 2 + int.from_bytes(self.body[offset : offset + 2])].decode()


class Session:
    """One relayed connection. Subclasses override the two filters, which return the bytes to forward or None."""

    def __init__(self, client_socket, broker_socket):
        self.client_socket, self.broker_socket, self.version, self.filters = (
            client_socket,
            broker_socket,
            None,
            {},
        )

    def filter_client_packet(self, packet):
        """Return the bytes to forward to the broker, and record the protocol version and topic filters."""
        if packet.kind == CONNECT:
            self.version = packet.body[6]
        elif packet.kind == SUBSCRIBE:
            offset, filters = 3 if self.version == 5 else 2, []
            while offset < len(packet.body):
                filters.append(packet.read_string(offset))
                offset += len(filters[-1].encode()) + 3
            self.filters[packet.body[:2]] = filters
        return packet.raw

    def filter_broker_packet(self, packet):
        """Return the bytes to forward to the client."""
        return packet.raw


class BrokerEmulator:
    """Listens at `url`, and relays each connection to the broker on `port` through a session of class `kind`."""

    def __init__(self, port, kind=Session):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sessions, self.kind, self._port = [], kind, port
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shutdown_sockets(self._listener)
        self.drop_connections()

    def drop_connections(self):
        """Close the current connections. New ones are still accepted."""
        for session in self.sessions:
            _shutdown_sockets(session.client_socket, session.broker_socket)

    def _accept_connections(self):
        with suppress(OSError), self._listener:
            while True:
                client_socket, _ = self._listener.accept()
                broker_socket = socket.create_connection(("127.0.0.1", self._port))
                self.sessions.append(session := self.kind(client_socket, broker_socket))
                for endpoints in (
                    (client_socket, broker_socket, session.filter_client_packet),
                    (broker_socket, client_socket, session.filter_broker_packet),
                ):
                    endpoints[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_relay_packets, args=endpoints, daemon=True).start()


def _relay_packets(source, target, transform):
    with suppress(OSError, ConnectionClosed), source.makefile("rb") as stream:
        while True:
            target.sendall(transform(Packet(stream)) or b"")
    _shutdown_sockets(source, target)
    source.close()


def _shutdown_sockets(*endpoints):
    for connection in endpoints:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class DropsHandshake(Session):
    """Closes the connection on the client's first packet."""

    def filter_client_packet(self, packet):
        raise ConnectionClosed


class RefusesVersion5(Session):
    """Rejects MQTT 5 as the standard requires of a broker that supports only 3.1.1."""

    def filter_client_packet(self, packet):
        raw = super().filter_client_packet(packet)
        if self.version == 5:
            self.client_socket.sendall(bytes([CONNACK << 4, 2, 0, 1]))
            raise ConnectionClosed
        return raw


class ThingsStack(Session):
    """Closes the connection on an MQTT 5 CONNECT, which it cannot parse. It serves only topics under v3/."""

    def filter_client_packet(self, packet):
        raw = super().filter_client_packet(packet)
        if self.version == 5:
            raise ConnectionClosed
        return raw

    def filter_broker_packet(self, packet):
        if packet.kind == SUBACK:
            return_codes = [0 if name.startswith("v3/") else 0x80 for name in self.filters[packet.body[:2]]]
            return packet.raw[: -len(return_codes)] + bytes(return_codes)
        return None if packet.kind == PUBLISH and not packet.read_string().startswith("v3/") else packet.raw


class AwsIot(Session):
    """Allows eight filters per SUBSCRIBE, and sends a retained message only for an exact filter."""

    def filter_client_packet(self, packet):
        raw = super().filter_client_packet(packet)
        if any(len(filters) > 8 for filters in self.filters.values()):
            raise ConnectionClosed
        return raw

    def filter_broker_packet(self, packet):
        if packet.kind == PUBLISH and packet.retained:
            exact = any(packet.read_string() in filters for filters in list(self.filters.values()))
            return packet.raw if exact else None
        return packet.raw


def create_throttled_session(bytes_per_second):
    """Return a session class that throttles traffic to the broker. The sender's socket still accepts data at once."""

    class ThrottledSession(Session):
        def filter_client_packet(self, packet):
            time.sleep(len(packet.raw) / bytes_per_second)
            return packet.raw

    return ThrottledSession
