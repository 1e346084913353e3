"""The event loop of a gateway or a hub: receive messages, commit them, acknowledge them, and send the outbox."""

import contextlib
import logging
import math
import socket
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Protocol

from edge_runtime.errors import DamsightError
from edge_runtime.protocol.status import Status
from edge_runtime.service.connections import Connections
from edge_runtime.service.control import ControlSocket, RequestError
from edge_runtime.service.inbox import Inbox
from edge_runtime.service.interfaces import OperatorInterfaces, Page
from edge_runtime.service.supervisor import DatabaseSupervisor
from edge_runtime.service.systemd import notify_systemd
from edge_runtime.site.alerts import Alerts
from edge_runtime.store.database import Database
from edge_runtime.store.lock import lock_directory
from edge_runtime.store.store import Store

_STOP_TIMEOUT_SECONDS = 2.0  # for messages in flight at shutdown

log = logging.getLogger(__name__)


class Worker(Protocol):
    """The part of a service that runs inside transactions, and can always be rebuilt from the database."""

    store: Store

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that commits on success and rolls back on an exception."""


class Service[W: Worker](ABC):
    """The base class of the gateway and hub services.

    A subclass creates the worker and defines the work of a commit. `request_stop` and `wake_loop` are thread-safe.
    """

    # A commit waits until no message has arrived for `debounce_seconds`, but for `linger_seconds` at most.
    tick_seconds: float
    debounce_seconds: float
    linger_seconds: float

    def __init__(
        self,
        name: str,
        state_directory: Path,
        connections: Connections,
        inbox: Inbox,
        alerts: Alerts,
        page: Page | None,
    ) -> None:
        self.state_directory, self.connections, self._inbox = state_directory, connections, inbox
        self.interfaces = OperatorInterfaces(name, alerts, page, self.wake_loop)
        self.supervisor = DatabaseSupervisor(state_directory, self._make_publishing_worker)
        self._name, self._stopping, self._next_tick = name, False, 0.0
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)

    @abstractmethod
    def make_worker(self, database: Database) -> W:
        """Create the worker from `database`. Runs inside a transaction."""

    @abstractmethod
    def process_batch(self, worker: W, storing: bool, ticking: bool) -> None:
        """Do the work of one commit: store the inbox's content if `storing`, and run periodic tasks if `ticking`."""

    @abstractmethod
    def handle_request(self, worker: W, name: str, arguments: dict[str, Any]) -> object:
        """Execute the control request `name` and return its result. Runs inside a transaction."""

    @abstractmethod
    def get_status(self) -> Status:
        """Return the service's current status."""

    @abstractmethod
    def on_tick_end(self) -> None:
        """Run after a tick's commit, outside any transaction. It must notify systemd's watchdog."""

    def on_tick_start(self) -> None:
        """Run before a tick's commit, and restore the worker if storage has failed."""
        self.supervisor.ensure_worker()

    def get_next_due_time(self, worker: W) -> float:
        """Return the monotonic time at which `worker` next has work between ticks, or infinity."""
        return math.inf

    def send_outbox(self, worker: W) -> None:
        """Send the pending notifications and MQTT messages in the worker's outbox."""
        self.interfaces.notifier.start_deliveries(worker.store.outbox)
        self.connections.send_pending()

    def wake_loop(self) -> None:
        """Make the next tick run immediately."""
        with contextlib.suppress(OSError):
            self._wake_writer.send(b"\0")

    def request_stop(self) -> None:
        """Make `run_loop` shut down after its current iteration."""
        self._stopping = True
        self.wake_loop()

    def run_loop(self) -> None:
        """Lock the state directory and run the event loop until `request_stop` is called."""
        self.state_directory.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            stack.enter_context(lock_directory(self.state_directory, timeout_seconds=2))
            control = ControlSocket(self.state_directory)
            sockets = self._wake_reader, self._wake_writer, control
            for resource in (self.interfaces, *sockets, self.supervisor, self.connections):
                stack.callback(resource.close)
            self.connections.load_client_id(self.state_directory)
            self.connections.poll_sockets(0)
            self.supervisor.ensure_worker()
            self._send_outgoing()
            self.interfaces.start_page()
            log.info("watching %s through %s", self._name, self.connections.broker.endpoint)
            notify_systemd("READY=1")
            self._next_tick = time.monotonic() + self.tick_seconds  # time for the links to come up
            while not self._stopping:
                self._run_iteration(control)
            notify_systemd("STOPPING=1")
            self.finish_pending_work()
            log.info("stopped")

    def finish_pending_work(self) -> None:
        """Wait up to `_STOP_TIMEOUT_SECONDS` for outgoing messages and notifications before shutdown."""
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        self._send_outgoing()
        while (
            self.connections.has_messages_in_flight or self.interfaces.notifier.is_sending
        ) and time.monotonic() < deadline:
            self.connections.poll_sockets(0.05)
            self.connections.broker.pop_messages()  # not acknowledged, so the broker keeps them
            self._send_outgoing()

    def commit_batch(self, ticking: bool) -> None:
        """Run `process_batch` in a transaction, then acknowledge the stored messages.

        Does nothing without a worker.
        """
        if not (worker := self.supervisor.worker):
            return
        with self.supervisor.catch_storage_errors():
            storing = bool(self._inbox.unacknowledged_messages) and self.supervisor.has_free_space
            with worker.transaction():
                self.process_batch(worker, storing, ticking)
                if storing or ticking:
                    self.connections.remove_delivered()
            if storing:
                self._inbox.acknowledge_committed(self.connections.broker)

    def _make_publishing_worker(self, database: Database) -> W:
        worker = self.make_worker(database)
        self.connections.attach_outbox(worker.store.outbox)
        return worker

    def _run_iteration(self, control: ControlSocket) -> None:
        due_time = min(
            self._next_tick,
            self.get_next_due_time(self.supervisor.worker) if self.supervisor.worker else math.inf,
        )
        readable = self.connections.poll_sockets(
            due_time - time.monotonic(), [control.socket, self._wake_reader]
        )
        self._receive_messages()
        if woken := self._wake_reader in readable:
            self._wake_reader.recv(4096)
        if ticking := woken or time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + self.tick_seconds
            self.on_tick_start()
        self.commit_batch(ticking)
        if ticking:
            self.on_tick_end()
        if control.socket in readable:
            control.serve_request(self._dispatch_request)
        self._send_outgoing()

    def _receive_messages(self) -> None:
        """Receive until the debounce or linger time expires or the inbox is full, while sending the outbox."""
        inbox, broker = self._inbox, self.connections.broker
        deadline, debounce_deadline = time.monotonic() + self.linger_seconds, 0.0
        while True:
            if inbox.collect_messages(broker):
                debounce_deadline = time.monotonic() + self.debounce_seconds
            remaining_seconds = min(deadline, debounce_deadline) - time.monotonic()
            if remaining_seconds <= 0 or inbox.fill_ratio >= 1:
                return
            if len(inbox.unacknowledged_messages) >= broker.receive_window:
                # The broker may be waiting for acknowledgements.
                remaining_seconds = debounce_deadline = 0
            self._send_outgoing()
            self.connections.poll_sockets(remaining_seconds)

    def _send_outgoing(self) -> None:
        if worker := self.supervisor.worker:
            with self.supervisor.catch_storage_errors():
                self.send_outbox(worker)
        if not self.supervisor.worker:
            self.interfaces.notify_storage_failure(self.supervisor.failure)
            self.interfaces.notifier.start_deliveries(None)

    def _dispatch_request(self, name: str, arguments: dict[str, Any]) -> object:
        if name == "status":
            return self.get_status()
        if worker := self.supervisor.worker:
            try:
                with self.supervisor.catch_storage_errors(), worker.transaction():
                    return self.handle_request(worker, name, arguments)
            except DamsightError:
                raise
            except Exception as error:  # no request may stop the monitoring
                log.exception("the request %r failed", name)
                self.supervisor.recreate_worker()
                raise RequestError(f"the service could not do that: {error}") from None
        raise RequestError(f"not done, since {self.supervisor.failure}")
