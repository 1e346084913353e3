"""A paho client for one connection.

Each connection gets a new client, so nothing that paho has queued, and no acknowledgement, can cross into
the next.
"""

import socket
import ssl
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge_runtime.mqtt.endpoint import Endpoint
from edge_runtime.mqtt.publish_properties import skip_publish_properties

KEEPALIVE_SECONDS = 30
RECEIVE_MAXIMUM = 4000  # MQTT 5: unacknowledged messages that the broker may send
# paho holds three copies of a packet, so an MQTT 5 broker is told to send none longer
MAX_PACKET_BYTES = 8 * 2**20
NEVER_EXPIRES = 2**32 - 1


def open_connection(
    endpoint: Endpoint, client_id: str, protocol_level: int, persistent_session: bool, keepalive_seconds: int
) -> paho.Client:
    """Create a client, connect it to `endpoint` and send CONNECT.

    Blocks for name resolution and the TCP and TLS handshakes, and raises OSError if one of them fails.
    `protocol_level` is 5 for MQTT 5 and 4 for MQTT 3.1.1. With `persistent_session`, the broker keeps the session
    and queues its messages while the client is disconnected.
    """
    skip_publish_properties()
    client = paho.Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if protocol_level == 5 else not persistent_session,
        protocol=MQTTProtocolVersion(protocol_level),
        reconnect_on_failure=False,
        manual_ack=True,
    )
    client.max_inflight_messages = 0  # Link enforces the broker's limit, which paho ignores
    client.connect_timeout = 20
    if endpoint.username:
        client.username_pw_set(endpoint.username, endpoint.password)
    if endpoint.tls:
        client.tls_set_context(endpoint.tls)
    session_options: dict[str, Any] = {}
    if protocol_level == 5:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = NEVER_EXPIRES if persistent_session else 0
        properties.ReceiveMaximum = RECEIVE_MAXIMUM
        properties.MaximumPacketSize = MAX_PACKET_BYTES
        session_options = {"clean_start": not persistent_session, "properties": properties}
    client.connect(endpoint.host, endpoint.port, keepalive_seconds, **session_options)
    set_tcp_option(client, "TCP_NODELAY")
    return client


def set_tcp_option(client: paho.Client, name: str, enabled: bool = True) -> None:
    """Set the `socket` module's TCP option `name` on the client's socket, if the platform has that option."""
    connection = client.socket()
    if hasattr(socket, name) and isinstance(connection, socket.socket) and connection.fileno() >= 0:
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), enabled)


def flush_packets(client: paho.Client) -> None:
    """Write paho's queued packets in full TCP segments.

    One segment per acknowledgement would cost more than the reading that it acknowledges.
    """
    set_tcp_option(client, "TCP_CORK")
    client.loop_write()
    set_tcp_option(client, "TCP_CORK", enabled=False)


def has_pending_tls_bytes(client: paho.Client) -> bool:
    """Return whether the TLS layer has buffered decrypted bytes, which `select` does not report."""
    connection = client.socket()
    return isinstance(connection, ssl.SSLSocket) and connection.pending() > 0


def close_connection(client: paho.Client, send_disconnect: bool) -> None:
    """Close the client's socket without calling `on_disconnect`. With `send_disconnect`, send DISCONNECT first."""
    client.on_disconnect = None
    if send_disconnect:
        client.disconnect()
        client.loop_write()
    if connection := client.socket():
        connection.close()
