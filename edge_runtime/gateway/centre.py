"""Receives the centre's requests to a running gateway: the hub's questions and operators' orders.

Both are retained at the broker, so an offline gateway receives them when it reconnects.
"""

import logging
import math
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from edge_runtime.actions.action import Request, Result
from edge_runtime.actions.definitions.cancellation import CancelRequest
from edge_runtime.actions.definitions.restoration import RestoreRequest
from edge_runtime.actions.definitions.settings import ConfigureRequest
from edge_runtime.actions.registry import execute_request
from edge_runtime.gateway.catch_up_responder import CatchUpResponder
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.gateway.orders import OrderExecutor, get_restore_time
from edge_runtime.protocol import topics
from edge_runtime.protocol.catch_up import QUESTION, Inventory, Question, decode_question
from edge_runtime.protocol.orders import (
    INDEX,
    SETTINGS,
    build_order_topic,
    decode_index,
    read_order,
)
from edge_runtime.protocol.release import (
    MAX_ENVELOPE_BYTES,
    RejectedError,
    compute_envelope_id,
    decode_envelope,
    shorten_hex,
)
from edge_runtime.service.connections import Connections
from edge_runtime.service.supervisor import DatabaseSupervisor
from edge_runtime.site.file import Site
from edge_runtime.store.outbox import UPLINK, Priority

# Orders are batched for this long and then sorted, because a broker delivers retained messages in any order.
_ORDER_BATCH_SECONDS = 0.2
_RESUBSCRIBE_SECONDS = 3600  # for orders: a broker with a full queue drops messages
_MAX_PENDING_ORDERS = 200
_MAX_ORDER_SUBSCRIPTIONS = 8  # AWS IoT allows few subscriptions per connection

log = logging.getLogger(__name__)


class CentreListener:
    """Subscribes to questions and orders on the uplink, and executes them at each tick.

    `operators` are the keys that may sign orders. `wake` triggers the next tick early, and `reload` requests a
    reload of the site file before that tick.
    """

    def __init__(
        self,
        site_file: Path,
        supervisor: DatabaseSupervisor[Gateway],
        connections: Connections,
        operators: Collection[str],
        wake: Callable[[], None],
        reload: Callable[[], None],
    ) -> None:
        self.operators = sorted(map(shorten_hex, operators))
        self._site_file, self._supervisor, self._connections = site_file, supervisor, connections
        self._wake, self._reload, self._is_reload_pending = wake, reload, False
        self._order_executor = OrderExecutor(supervisor, operators, self._execute_request)
        self._pending_orders: set[bytes] = set()
        self._indexed_order_ids: list[str] = []  # listed in the index and not yet requested
        self._question: Question | None = None
        self._answered_question: Question | None = None
        self._batch_deadline, self._next_resubscribe_time = math.inf, time.monotonic() + _RESUBSCRIBE_SECONDS

    def attach_gateway(self, gateway: Gateway, site: Site) -> None:
        """Bind to a new `gateway`, inside the transaction that creates it.

        `site` is the site as parsed from its file.
        """
        self._site, settings = site, None
        get_restore_time(gateway)  # records the first start after a restore
        if self.operators:
            from edge_runtime.gateway.configure import encode_editable_settings  # lazy, to save memory

            if settings := encode_editable_settings(self._site_file, site, gateway.store.database):
                gateway.store.outbox.replace_retained_message(
                    [UPLINK], Priority.ALERT, topics.build_topic(site.name, SETTINGS), settings
                )
        self._responder = CatchUpResponder(gateway, settings)
        self._update_subscriptions(gateway)

    def build_inventory(self) -> Inventory:
        """Return the catch-up inventory for the heartbeat. Call it inside a transaction."""
        return self._responder.build_inventory()

    def process_requests(self, has_backlog: bool) -> None:
        """Execute the due orders, renew the subscriptions and answer the pending question.

        Call it between transactions.
        """
        self._is_reload_pending = False
        with self._supervisor.catch_storage_errors():
            if time.monotonic() >= self._batch_deadline:
                self._execute_pending_orders()
            if gateway := self._supervisor.worker:
                self._update_subscriptions(gateway)
                with gateway.transaction():
                    self._responder.run_periodic_tasks(has_backlog)
                    if self._question and self._responder.answer_question(self._question):
                        self._answered_question, self._question = self._question, None

    def _update_subscriptions(self, gateway: Gateway) -> None:
        link, now = self._connections.uplink, time.monotonic()
        question_topic, orders_topic = (
            topics.build_topic(self._site.name, QUESTION),
            build_order_topic(self._site.name, "+"),
        )
        if should_resubscribe := now >= self._next_resubscribe_time:
            self._next_resubscribe_time = now + _RESUBSCRIBE_SECONDS
        index_topics = [build_order_topic(self._site.name, INDEX)] * bool(self.operators)
        link.subscribe_retained(question_topic, self._on_question, [question_topic], required=False)
        link.subscribe_retained(
            orders_topic.removesuffix("+"),
            self._on_order,
            [orders_topic, *index_topics, *self._pop_missing_order_topics(gateway)],
            [orders_topic, *index_topics] * should_resubscribe,
            required=bool(self.operators),
        )

    def _pop_missing_order_topics(self, gateway: Gateway) -> list[str]:
        """Return the topics of up to `_MAX_ORDER_SUBSCRIPTIONS` orders that the index lists and that have not been
        received.
        """
        if not self._indexed_order_ids or not self.operators:
            return []
        received_ids = self._order_executor.get_handled_ids(gateway) | set(
            map(compute_envelope_id, self._pending_orders)
        )
        missing_ids = [id_ for id_ in self._indexed_order_ids if id_ not in received_ids]
        self._indexed_order_ids = missing_ids[_MAX_ORDER_SUBSCRIPTIONS:]
        return [build_order_topic(self._site.name, id_) for id_ in missing_ids[:_MAX_ORDER_SUBSCRIPTIONS]]

    def _on_question(self, _: str, payload: bytes) -> None:
        try:
            question = decode_question(payload) if payload else None
        except (ValueError, RecursionError) as error:
            log.debug("cannot decode the hub's question: %s", error)
            return
        self._question = None if question == self._answered_question else question
        if self._question:
            self._wake()

    def _on_order(self, topic: str, payload: bytes) -> None:
        if topic.rpartition("/")[2] == INDEX:
            self._indexed_order_ids = decode_index(payload)
        elif len(self._pending_orders) >= _MAX_PENDING_ORDERS:
            self._next_resubscribe_time = min(self._next_resubscribe_time, time.monotonic() + 60)
        elif payload:
            self._pending_orders.add(payload[: MAX_ENVELOPE_BYTES + 1])
            self._batch_deadline = min(self._batch_deadline, time.monotonic() + _ORDER_BATCH_SECONDS)

    def _execute_pending_orders(self) -> None:
        """Execute the pending orders in signing order, but cancellations first.

        After a change to the site file, the remainder wait for the reload.
        """
        for content in sorted(self._pending_orders, key=_get_execution_rank):
            if self._is_reload_pending or not (gateway := self._supervisor.worker):
                return
            self._order_executor.execute_order(gateway, content)
            self._pending_orders.remove(content)
        self._batch_deadline = math.inf

    def _execute_request(self, request: Request, gateway: Gateway) -> Result:
        if isinstance(request, RestoreRequest):
            from edge_runtime.gateway.restoration import restore_data  # lazy, to save memory

            return restore_data(request, gateway)
        if not isinstance(request, ConfigureRequest):
            return execute_request(request, gateway)
        from edge_runtime.gateway.configure import configure_site

        result = configure_site(request, gateway, self._site_file, self._site)
        self._is_reload_pending = True
        self._reload()
        return result


def _get_execution_rank(content: bytes) -> tuple[bool, int]:
    with suppress(RejectedError):
        order = read_order(decode_envelope(content))
        return order.request != CancelRequest.get_name(), order.counter
    return True, 0
