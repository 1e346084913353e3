"""Executes signed orders as gateway requests, once each, with a receipt and a log entry for every order."""

import logging
import time
from collections.abc import Callable, Collection
from itertools import chain, islice

import msgspec

from edge_runtime.actions.action import Request, Result
from edge_runtime.actions.definitions.cancellation import CancelRequest
from edge_runtime.actions.registry import decode_order_request, summarize_order
from edge_runtime.alerts.alert import MAX_NAME_LENGTH, LogEntry
from edge_runtime.alerts.publish import publish_alerts
from edge_runtime.alerts.zone_movements import group_zone_movements
from edge_runtime.errors import DamsightError
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.protocol import topics
from edge_runtime.protocol.orders import RECEIPTS, Order, Receipt, build_order_topic
from edge_runtime.protocol.release import RejectedError, compute_envelope_id, replace_unprintable, shorten_hex
from edge_runtime.service.supervisor import DatabaseSupervisor
from edge_runtime.store import stored_values
from edge_runtime.store.database import STORAGE_ERRORS, Database
from edge_runtime.store.outbox import UPLINK, Priority
from edge_runtime.store.store import RESTORED_MARKER_FILENAME
from edge_runtime.updates.orders import OrderHistory, OrderOutcome, admit_order

# Rate limit on receipts for unauthorised or duplicate orders, which anyone can send.
MAX_THROTTLED_RECEIPTS_PER_HOUR = 30
_MAX_REASON_LENGTH = 500

log = logging.getLogger(__name__)


class OrderExecutor:
    """Verifies and executes orders signed by `operators`. Call it between transactions.

    `execute_request` is called with an order's request and the gateway.
    """

    def __init__(
        self,
        supervisor: DatabaseSupervisor[Gateway],
        operators: Collection[str],
        execute_request: Callable[[Request, Gateway], Result],
    ) -> None:
        self._supervisor, self._operators, self._execute_request = supervisor, operators, execute_request
        self._throttled_receipt_times: list[float] = []

    def execute_order(self, gateway: Gateway, content: bytes) -> None:
        """Verify and execute the order in the envelope `content`, and queue its receipt.

        The order stays retained at the broker until its receipt is committed, so it is retried after a disk
        failure.
        """
        id_ = compute_envelope_id(content)
        try:
            key, order = admit_order(self._operators, gateway.site.name, content)
        except RejectedError as error:
            self._send_throttled_receipt(gateway, Receipt(1, id_, False, str(error)), str(error))
            return
        history = _read_history(gateway.store.database, key)
        if previous_outcome := history.get_outcome(order, id_):
            answer = "It had been carried out before." if previous_outcome.done else previous_outcome.reason
            self._send_throttled_receipt(gateway, Receipt(1, id_, previous_outcome.done, answer), "")
            return
        try:
            history.check_order_age(order, gateway.clock.now(), get_restore_time(gateway))
            self._check_relations(gateway, id_, order)
            request = decode_order_request(order)
            with gateway.transaction():
                if isinstance(request, CancelRequest):
                    result = self._cancel_order(gateway, key, request.order)
                else:
                    result = self._execute_request(request, gateway)
                _record_outcome(gateway, key, order, _build_receipt(id_, result))
            return
        except STORAGE_ERRORS:
            raise
        except DamsightError as error:
            reason = str(error)
        except Exception as error:  # no order may stop the monitoring
            log.exception("the order %s failed", id_)
            self._supervisor.recreate_worker()
            reason = f"the gateway could not do that: {error}"
        if current_gateway := self._supervisor.worker:
            with current_gateway.transaction():
                _record_outcome(
                    current_gateway, key, order, Receipt(1, id_, False, reason[:_MAX_REASON_LENGTH])
                )

    def get_handled_ids(self, gateway: Gateway) -> set[str]:
        """Return the ids of the recent orders that were executed or refused."""
        return set(self._read_outcomes(gateway))

    def _read_outcomes(self, gateway: Gateway) -> dict[str, OrderOutcome]:
        histories = (_read_history(gateway.store.database, key) for key in self._operators)
        return {
            id_: outcome
            for h in histories
            for outcomes in h.handled.values()
            for id_, outcome in outcomes.items()
        }

    def _check_relations(self, gateway: Gateway, order_id: str, order: Order) -> None:
        """Raise RejectedError if `order` was cancelled, or builds on an order that was not executed."""
        if any(order_id in _read_history(gateway.store.database, key).cancelled for key in self._operators):
            raise RejectedError("it was cancelled")
        outcomes = self._read_outcomes(gateway) if order.prerequisites else {}
        for earlier_id in order.prerequisites:
            if not (earlier_id in outcomes and outcomes[earlier_id].done):
                raise RejectedError(
                    f"it builds on the order {earlier_id}, which was not carried out: send it again"
                )

    def _cancel_order(self, gateway: Gateway, key: str, order_id: str) -> Result:
        """Record that the order `order_id` is to be refused if it arrives. Raises RejectedError if it was executed."""
        if (outcome := self._read_outcomes(gateway).get(order_id)) and outcome.done:
            raise RejectedError(f"too late: the order {order_id} had been carried out")
        history = _read_history(database := gateway.store.database, key)
        stored_values.get_order_history_key(key).write_struct(
            database, history.copy_with_cancellation(order_id)
        )
        return Result(f"Cancelled the order {order_id}.")

    def _send_throttled_receipt(self, gateway: Gateway, receipt: Receipt, refusal_reason: str) -> None:
        now = time.monotonic()
        self._throttled_receipt_times = [
            sent_at for sent_at in self._throttled_receipt_times if now - sent_at < 3600
        ]
        if len(self._throttled_receipt_times) < MAX_THROTTLED_RECEIPTS_PER_HOUR:
            self._throttled_receipt_times.append(now)
            with gateway.transaction():
                _enqueue_receipt(gateway, receipt)
                if refusal_reason:
                    _log_order_event(gateway, "order refused", "", f"{refusal_reason} (order {receipt.id})")


def get_restore_time(gateway: Gateway) -> int:
    """Return when a gateway first ran on this restored backup, recording the time on the first call.

    Return 0 if the state directory is not a backup.
    """
    if not (path := gateway.store.database.path.with_name(RESTORED_MARKER_FILENAME)).exists():
        return 0
    if not path.read_bytes().isdigit():
        path.write_text(str(gateway.clock.now()))
    return int(path.read_bytes())


def _build_receipt(order_id: str, result: Result) -> Receipt:
    """Return the receipt for `result`. A partly refused request counts as refused, so that somebody sees it."""
    if not isinstance(answer := result.to_answer(), dict):
        return Receipt(1, order_id, True, answer)
    return Receipt(1, order_id, not result.get_error_message(), result.message, answer)


def _read_history(database: Database, key: str) -> OrderHistory:
    return stored_values.get_order_history_key(key).read_struct(database, OrderHistory) or OrderHistory()


def _record_outcome(gateway: Gateway, key: str, order: Order, receipt: Receipt) -> None:
    database, reason = gateway.store.database, "" if receipt.done else receipt.answer[:_MAX_REASON_LENGTH]
    history = _read_history(database, key)
    stored_values.get_order_history_key(key).write_struct(
        database, history.copy_with_outcome(order, receipt.id, OrderOutcome(receipt.done, reason))
    )
    if not receipt.done:
        _republish_alerts(gateway, set(order.subjects))
    _enqueue_receipt(gateway, receipt)
    summary = summarize_order(order, gateway.site.timezone)
    note = f"{summary}{': ' * bool(reason)}{reason} (order {receipt.id}, key {shorten_hex(key)})"
    _log_order_event(gateway, "order carried out" if receipt.done else "order refused", order.by, note)


def _republish_alerts(gateway: Gateway, subjects: set[str]) -> None:
    """Republish the open alerts whose id or channel is in `subjects`.

    An order may be refused because the broker lost an alert's latest state. A retry then finds that state at the
    broker.
    """
    annunciator = gateway.annunciator
    groups = [
        group
        for group in group_zone_movements(annunciator.active_alerts.open.values())
        if any(subjects & {alert.id, alert.condition.channel} for alert in group)
    ]
    latest_entries: list[LogEntry] = []
    for alert in chain.from_iterable(groups):
        entries = (entry for _, entry in annunciator.alert_log.iter_entries(alert.condition.channel))
        latest_entries += islice((entry for entry in entries if entry.alert == alert.id), 1)
    publish_alerts(
        groups, latest_entries, gateway.store.outbox, [UPLINK], gateway.site.timezone, gateway.clock.now()
    )


def _enqueue_receipt(gateway: Gateway, receipt: Receipt) -> None:
    site, outbox = gateway.site.name, gateway.store.outbox
    outbox.enqueue_message(
        [UPLINK], Priority.ALERT, topics.build_topic(site, RECEIPTS, receipt.id), msgspec.json.encode(receipt)
    )
    # Deletes the retained order.
    outbox.enqueue_message([UPLINK], Priority.ALERT, build_order_topic(site, receipt.id), b"", retain=True)


def _log_order_event(gateway: Gateway, event: str, by: str, note: str) -> None:
    log.info("%s: %s", event, replace_unprintable(note))
    entry = LogEntry(
        gateway.clock.now(),
        event,
        by=replace_unprintable(by)[:MAX_NAME_LENGTH],
        note=replace_unprintable(note),
    )
    gateway.annunciator.alert_log.append_entries([entry])
