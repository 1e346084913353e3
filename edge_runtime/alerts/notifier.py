"""Delivers the outbox's notifications.

Each recipient has its own queue and thread, so a slow one does not delay the others.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from edge_runtime.alerts.alert import AlertError, LogEntry
from edge_runtime.alerts.notification import Notification
from edge_runtime.secret_files import read_secret
from edge_runtime.site.alerts import Alerts, Route
from edge_runtime.store.outbox import Outbox, Priority

if TYPE_CHECKING:
    from edge_runtime.alerts.address import Address

RECIPIENT_PREFIX = "to "  # of a recipient's destination in the outbox
INITIAL_RETRY_SECONDS, MAX_RETRY_SECONDS = 2, 120
FAILURE_THRESHOLD = 3  # retry rounds, so that one dropped connection raises no alert
MAX_UNSTORED_MESSAGES = 20  # held in memory per recipient


class Recipient(NamedTuple):
    """One address and the route that it belongs to."""

    route: Route
    address: Address


def build_recipients(settings: Alerts) -> dict[str, Recipient]:
    """Return the recipients of all routes by outbox destination, such as "to duty/2".

    Raises DamsightError for an invalid address. Makes no connection.
    """
    recipients_by_name = {}
    for route in settings.routes:
        from edge_runtime.alerts.address import Address  # lazy: Apprise costs memory

        lines = map(
            str.strip, [*route.to, *(read_secret(route.to_file).splitlines() if route.to_file else ())]
        )
        if not (urls := [line for line in lines if line and not line.startswith("#")]):
            raise AlertError(f"alerts.routes, {route.name!r}: it has no address")
        for number, url in enumerate(urls, 1):
            try:
                recipients_by_name[f"{RECIPIENT_PREFIX}{route.name}/{number}"] = Recipient(
                    route, Address(url)
                )
            except AlertError as error:
                raise AlertError(f"alerts.routes, {route.name!r}, address {number}: {error}") from None
    return recipients_by_name


class _DeliveryQueue:
    def __init__(self) -> None:
        self.in_flight: tuple[int | None, Notification] | None = None  # (outbox id, message)
        self.outcome: str | None = None  # set by the thread: the failure reason, or "" on success
        self.last_error = ""
        self.failure_count = 0
        self.try_newest = False  # in case the service rejects only the oldest message
        self.next_attempt_time = 0.0
        self.unstored: deque[Notification] = deque(maxlen=MAX_UNSTORED_MESSAGES)
        self.failed_message: Notification | None = None  # the most severe since the last success


class Notifier:
    """Sends queued notifications and retries with exponential backoff.

    Call it from the writer's thread. Delivery threads call `wake` when `collect_results` has work.
    """

    def __init__(self, recipients_by_name: dict[str, Recipient], wake: Callable[[], None]) -> None:
        self._queues: dict[str, _DeliveryQueue] = {}
        self._wake = wake
        self.set_recipients(recipients_by_name)

    def set_recipients(self, recipients_by_name: dict[str, Recipient]) -> None:
        """Replace the recipients. Those that remain keep their queue state and are retried immediately."""
        self.recipients = recipients_by_name
        self._queues = {name: self._queues.get(name) or _DeliveryQueue() for name in recipients_by_name}
        for queue in self._queues.values():
            queue.next_attempt_time = 0

    @property
    def delivery_errors(self) -> dict[str, str]:
        """The last failure reason of each recipient whose latest attempt failed."""
        return {name: queue.last_error for name, queue in self._queues.items() if queue.last_error}

    @property
    def failing_recipients(self) -> dict[str, Notification]:
        """The recipients that have reached `FAILURE_THRESHOLD`, each with its most severe undelivered message."""
        return {
            name: queue.failed_message
            for name, queue in self._queues.items()
            if queue.failed_message and queue.failure_count >= FAILURE_THRESHOLD
        }

    @property
    def is_sending(self) -> bool:
        """Whether any delivery attempt is in progress."""
        return any(queue.in_flight and queue.outcome is None for queue in self._queues.values())

    def enqueue_message(self, outbox: Outbox, name: str, message: Notification) -> None:
        """Store `message` in `outbox` for the recipient `name`."""
        outbox.enqueue_message([name], Priority.ALERT, "", msgspec.json.encode(message))
        self._queues[name].next_attempt_time = 0

    def enqueue_in_memory(self, name: str, message: Notification) -> None:
        """Queue `message` in memory for the recipient `name`, for use while the database cannot be written."""
        self._queues[name].unstored.append(message)
        self._queues[name].next_attempt_time = 0

    def start_deliveries(self, outbox: Outbox | None) -> None:
        """Start a delivery thread for each idle recipient with a due message.

        If `outbox` is None, send only in-memory messages.

        Call it between transactions, so that no message is sent that may still be rolled back.
        """
        for name, queue in self._queues.items():
            if queue.in_flight and queue.in_flight[0] is None and queue.outcome is not None:
                self._finish_attempt(queue)
            if queue.in_flight or time.monotonic() < queue.next_attempt_time:
                continue
            if queue.unstored:
                queue.in_flight = None, queue.unstored[0]
            elif outbox and (
                queued := outbox.get_next_message(name, Priority.ALERT, newest=queue.try_newest)
            ):
                queue.in_flight = queued.id, msgspec.json.decode(queued.payload, type=Notification)
            else:
                queue.next_attempt_time = math.inf if outbox else queue.next_attempt_time
                continue
            thread_arguments = (queue, self.recipients[name].address, queue.in_flight[1])
            threading.Thread(
                target=self._deliver_message, args=thread_arguments, name=name, daemon=True
            ).start()

    def collect_results(self, outbox: Outbox, now: int) -> list[LogEntry]:
        """Remove delivered messages from `outbox`, and return log entries for the finished attempts.

        Call it inside a transaction.
        """
        entries = []
        for name, queue in self._queues.items():
            if queue.in_flight and queue.outcome is not None:
                (id_, message), failure_reason = queue.in_flight, queue.outcome
                if not failure_reason:
                    outbox.remove_messages([] if id_ is None else [id_])
                    entries.append(LogEntry(now, "sent", note=f"{name}: {message.headline}"))
                elif not queue.last_error:
                    entries.append(
                        LogEntry(now, "not sent", note=f"{name}, and will be tried again: {failure_reason}")
                    )
                self._finish_attempt(queue)
        return entries

    def _deliver_message(self, queue: _DeliveryQueue, address: Address, message: Notification) -> None:
        queue.outcome = address.send_notification(message)
        self._wake()

    @staticmethod
    def _finish_attempt(queue: _DeliveryQueue) -> None:
        queue.last_error = queue.outcome or ""
        queue.try_newest = bool(queue.last_error) and not queue.try_newest
        if not queue.last_error:
            queue.failure_count, queue.failed_message = 0, None
            if queue.unstored and queue.in_flight == (None, queue.unstored[0]):
                queue.unstored.popleft()
        elif queue.in_flight and not (queue.failed_message and queue.failed_message.tone == "failure"):
            queue.failed_message = queue.in_flight[1]
        if queue.last_error and not queue.try_newest:
            queue.next_attempt_time = time.monotonic() + min(
                INITIAL_RETRY_SECONDS << queue.failure_count, MAX_RETRY_SECONDS
            )
            queue.failure_count += 1
        queue.in_flight = queue.outcome = None
