"""A service's links to its local broker and to the optional uplink broker, each with an outbox publisher."""

import logging
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edge_runtime.mqtt.client_id import load_or_create_client_id
from edge_runtime.mqtt.endpoint import Endpoint
from edge_runtime.mqtt.link import Link, poll_links
from edge_runtime.service.publisher import OutboxPublisher
from edge_runtime.store.outbox import BROKER, UPLINK, Outbox
from edge_runtime.store.store import DATABASE_FILENAME

SESSION_PROBLEM = "session"  # the problem key for repeated session takeovers

log = logging.getLogger(__name__)


class Connections:
    """Manages one link per endpoint.

    `endpoints` has the key `BROKER`, and optionally `UPLINK`. `name` becomes part of the client ids.
    """

    def __init__(self, name: str, endpoints: Mapping[str, Endpoint]) -> None:
        self.links: dict[str, Link] = {}
        self._publishers: dict[str, OutboxPublisher] = {}
        self._name, self._client_id = name, f"damsight-{name}"
        self._logged_limitations: dict[str, list[str]] = {}  # by link name
        self.set_endpoints(endpoints)

    @property
    def broker(self) -> Link:
        """The link to the local broker."""
        return self.links[BROKER]

    @property
    def uplink(self) -> Link:
        """The link to the centre's broker, or the local link if there is no separate uplink."""
        return self.links.get(UPLINK, self.broker)

    @property
    def destinations(self) -> list[str]:
        """The outbox destinations that deliver a message once to each broker."""
        return [BROKER, UPLINK] if UPLINK in self.links else [UPLINK]

    def load_client_id(self, state_directory: Path) -> None:
        """Set the links' client ids from `state_directory`.

        Call it under the directory's lock, before opening the database.
        """
        self._client_id = load_or_create_client_id(
            state_directory, self._name, has_run=(state_directory / DATABASE_FILENAME).exists()
        )
        for name, link in self.links.items():
            link.default_client_id = self._get_client_id(name)

    def set_endpoints(self, endpoints: Mapping[str, Endpoint]) -> None:
        """Replace the links to match `endpoints`, keeping those whose address and identity are unchanged."""
        old_links, self.links = self.links, {}
        for name, endpoint in endpoints.items():
            if name in old_links and _get_connection_identity(
                old_links[name].endpoint
            ) == _get_connection_identity(endpoint):
                self.links[name] = old_links.pop(name)
                self.links[name].endpoint = endpoint  # new secrets apply from the next connection
            else:
                self.links[name] = Link(endpoint, self._get_client_id(name))
                self._logged_limitations.pop(name, None)
        for link in old_links.values():
            link.close()

    def attach_outbox(self, outbox: Outbox) -> None:
        """Create a publisher of `outbox` for each link."""
        is_single_broker = UPLINK not in self.links
        self._publishers = {
            name: OutboxPublisher(link, [BROKER, UPLINK] if is_single_broker else [name], outbox)
            for name, link in self.links.items()
        }

    def poll_sockets(self, timeout_seconds: float, other_sockets: Sequence[socket.socket] = ()) -> list[Any]:
        """Poll the links for up to `timeout_seconds`, log new connections, and return the readable `other_sockets`."""
        readable = poll_links(list(self.links.values()), timeout_seconds, other_sockets)
        if uplink := self.links.get(UPLINK):  # discard: only retained-topic handlers use the uplink
            uplink.acknowledge_messages(uplink.pop_messages())
        for name, link in self.links.items():
            if link.is_ready and self._logged_limitations.get(name) != link.broker_limitations:
                self._logged_limitations[name] = link.broker_limitations
                log.info("%s: connected to %s as %s", name, link.endpoint, link.client_id)
                for limitation in link.broker_limitations:
                    log.warning("%s: %s", name, limitation)
        return readable

    def send_pending(self) -> None:
        """Publish pending outbox messages on every link. Call it between transactions."""
        for publisher in self._publishers.values():
            publisher.send_pending()

    def remove_delivered(self) -> None:
        """Delete the messages that the brokers have acknowledged from the outbox."""
        for publisher in self._publishers.values():
            publisher.remove_delivered()

    @property
    def has_messages_in_flight(self) -> bool:
        """Whether any link has unacknowledged published messages."""
        return any(link.in_flight_count for link in self.links.values())

    def get_problems(self) -> dict[str, str]:
        """Return error messages keyed by link name, and by `SESSION_PROBLEM` if a session is being taken over."""
        denials = {name: publisher.error_message for name, publisher in self._publishers.items()}
        errors = ((name, link, link.error_message or denials.get(name)) for name, link in self.links.items())
        problems = {
            name: f"{link.endpoint}: {error_message}" for name, link, error_message in errors if error_message
        }
        if contested := [link for link in self.links.values() if link.is_contested]:
            problems[SESSION_PROBLEM] = (
                "another client seems to be taking some of the messages, perhaps a spare with a copy of this "
                f"state directory: {contested[0].endpoint} keeps ending the session {contested[0].client_id}. "
                "Stop that client, or give it a `client_id` and a login of its own. If there is none, check the line"
            )
        return problems

    def get_broker_limitations(self) -> dict[str, str]:
        """Return each broker's limitations by link name.

        Unlike problems, they are permanent properties of the broker.
        """
        limitations = ((name, link, "; ".join(link.broker_limitations)) for name, link in self.links.items())
        return {name: f"{link.endpoint}: {text}" for name, link, text in limitations if text}

    def close(self) -> None:
        """Disconnect every link."""
        for link in self.links.values():
            link.close()

    def _get_client_id(self, name: str) -> str:
        return self._client_id + ("-uplink" if name == UPLINK else "")


def _get_connection_identity(endpoint: Endpoint) -> object:
    return str(endpoint), endpoint.username, endpoint.client_id, endpoint.versions
