"""Track every order seen on the broker, whoever signed it, until its receipt arrives.

The hub stores each pending order, so that it can republish it if the broker loses its retained messages. A
refused or expired order is listed until somebody dismisses it.
"""

from contextlib import suppress

import msgspec

from edge_runtime.actions.definitions.cancellation import CancelRequest
from edge_runtime.actions.registry import summarize_order
from edge_runtime.alerts.alert import MAX_NAME_LENGTH, validate_author_and_note
from edge_runtime.clock import get_system_time
from edge_runtime.protocol.orders import ORDER_VALIDITY_PERIOD, Receipt, build_order_topic, read_order
from edge_runtime.protocol.release import (
    RejectedError,
    compute_envelope_id,
    decode_envelope,
    replace_unprintable,
    shorten_hex,
)
from edge_runtime.protocol.status import Status
from edge_runtime.store.database import Database
from edge_runtime.store.deliveries import RefusedOrder, get_refused_orders_key
from edge_runtime.store.fleet import PendingOrder, get_pending_orders_key
from edge_runtime.store.outbox import BROKER, UPLINK, Outbox, Priority
from edge_runtime.times import SECOND, format_duration
from export.hub.settings import HubError
from export.hub.site_replica import SiteReplica, check_site, check_times
from export.release.waiting_orders import WaitingOrder, decode_waiting_orders, get_site_zone

MAX_PENDING_ORDERS = 200  # per site
_RECEIPT_TIMEOUT = 10 * SECOND  # for a connected gateway with an empty outbox
_MAX_CACHED_RECEIPTS = 1000
_MAX_ROW_SUMMARIES, _MAX_ROW_SUMMARY_LENGTH = 3, 160  # for the site's row in the fleet
_MAX_REASON_LENGTH = 20_000  # a round's reason lists its refused readings


class PendingOrders:
    """The orders that have no receipt yet. Call its methods inside a transaction."""

    def __init__(self, outbox: Outbox) -> None:
        self.receipts: dict[str, Receipt] = {}  # recent ones, by order id, which the page polls
        self._outbox = outbox

    def send_order(self, replica: SiteReplica, envelope: bytes, now: int) -> None:
        """Track the signed order `envelope`, and queue it for the broker."""
        self.track_order(replica, envelope, now)
        self._publish_order(replica, envelope)

    def track_order(self, replica: SiteReplica, envelope: bytes, now: int) -> None:
        """Record the order `envelope` as pending, and log it.

        Only the gateway checks that its key is authorised.

        Raises ValueError if it is invalid or the site already has `MAX_PENDING_ORDERS`.
        """
        try:
            order = read_order(opened_envelope := decode_envelope(envelope))
        except RejectedError as error:
            raise ValueError(str(error)) from None
        check_site(order.site, replica.site)
        check_times([order.counter])
        order_id, pending = compute_envelope_id(envelope), _read_pending_orders(replica)
        if order_id in pending or order_id in self.receipts:
            return
        if len(pending) >= MAX_PENDING_ORDERS:
            raise ValueError(f"{MAX_PENDING_ORDERS} orders are already waiting for this site")
        _write_pending_orders(replica, pending | {order_id: PendingOrder(envelope, order.counter, now)})
        status = replica.contact.status
        summary = summarize_order(order, get_site_zone(status))
        note = f"{summary} (order {order_id}, key {shorten_hex(opened_envelope.key)})"
        replica.log_event(order.counter, "order sent", note, replace_unprintable(order.by)[:MAX_NAME_LENGTH])
        for entry in decode_waiting_orders([envelope], status, now):
            if isinstance(entry.request, CancelRequest) and entry.request.order in pending:
                self._withdraw_order(replica, entry.request.order)

    def handle_receipt(self, replica: SiteReplica, payload: bytes) -> None:
        """Cache the receipt in `payload`, stop tracking its order, and list the order if it was refused.

        The outcome is also in the gateway's replicated log.
        """
        receipt = msgspec.json.decode(payload, type=Receipt)
        if pending_order := _read_pending_orders(replica).get(receipt.id):
            self.receipts[receipt.id] = receipt
            self.remove_order(replica, receipt.id)
            if not receipt.done:
                _add_refused_order(replica, pending_order.envelope, str(receipt.answer))
        if len(self.receipts) > _MAX_CACHED_RECEIPTS:
            del self.receipts[next(iter(self.receipts))]

    def remove_order(self, replica: SiteReplica, order_id: str) -> None:
        """Stop tracking an order that has been answered or cleared from the broker."""
        with suppress(KeyError):
            del (pending := _read_pending_orders(replica))[order_id]
            _write_pending_orders(replica, pending)

    def handle_heartbeat(self, replica: SiteReplica, status: Status, now: int) -> None:
        """Discard expired orders, and republish overdue ones if the gateway is running with an empty outbox."""
        if not replica.contact.orders:
            return
        pending, is_idle = (
            _read_pending_orders(replica),
            status.running and status.inventory and not status.outbox.get(UPLINK),
        )
        expired = {
            id_: order for id_, order in pending.items() if abs(now - order.signed) > ORDER_VALIDITY_PERIOD
        }
        for order_id, order in pending.items():
            if is_idle and order_id not in expired and not 0 <= now - order.placed < _RECEIPT_TIMEOUT:
                order.placed = now
                self._publish_order(replica, order.envelope)
        get_pending_orders_key(replica.site).write_value(replica.archive.database, pending)
        for order_id, order in expired.items():
            reason = f"no receipt within {format_duration(ORDER_VALIDITY_PERIOD)}"
            self._withdraw_order(replica, order_id)
            _add_refused_order(replica, order.envelope, f"it expired: {reason}")
            replica.log_event(now, "order expired", f"{reason} (order {order_id})")

    def _withdraw_order(self, replica: SiteReplica, order_id: str) -> None:
        self.remove_order(replica, order_id)
        topic = build_order_topic(replica.site, order_id)
        self._outbox.replace_retained_message([BROKER], Priority.ALERT, topic, b"")

    def _publish_order(self, replica: SiteReplica, envelope: bytes) -> None:
        self._outbox.replace_retained_message(
            [BROKER], Priority.ALERT, build_order_topic(replica.site, compute_envelope_id(envelope)), envelope
        )


def read_waiting_orders(database: Database, site: str, status: Status | None) -> list[WaitingOrder]:
    """Return the orders that wait for the gateway of `site`, oldest first. `status` is its last."""
    pending = get_pending_orders_key(site).read_value(database)
    return decode_waiting_orders((order.envelope for order in pending.values()), status, get_system_time())


def read_refused_orders(database: Database, site: str) -> list[RefusedOrder]:
    """Return the refused orders of `site` that nobody has dismissed, oldest first."""
    return get_refused_orders_key(site).read_value(database)


def dismiss_refused_order(replica: SiteReplica, order_id: str, by: str, now: int) -> str:
    """Stop listing a refused order, log that `by` has seen it, and return a confirmation.

    Raises DamsightError if `by` is invalid, or no such order is listed.
    """
    validate_author_and_note(by, "")
    refused = read_refused_orders(replica.archive.database, replica.site)
    if not (order := next((order for order in refused if order.id == order_id), None)):
        raise HubError(f"{replica.site} has no refused order {order_id[:20]!r} that nobody has seen")
    _write_refused_orders(replica, [other for other in refused if other is not order])
    replica.log_event(
        now, "refusal seen", f"{_shorten_summary(order.summary)} (order {order_id})", by.strip()
    )
    return f"The refused order {order_id} is marked as seen."


def _add_refused_order(replica: SiteReplica, envelope: bytes, reason: str) -> None:
    order, order_id = read_order(decode_envelope(envelope)), compute_envelope_id(envelope)
    entry = RefusedOrder(
        order_id,
        replace_unprintable(order.by)[:MAX_NAME_LENGTH],
        order.counter,
        summarize_order(order, get_site_zone(replica.contact.status)),
        order.subjects,
        replace_unprintable(reason[:_MAX_REASON_LENGTH]),
    )
    others = [
        other for other in read_refused_orders(replica.archive.database, replica.site) if other.id != order_id
    ]
    _write_refused_orders(replica, [*others, entry][-MAX_PENDING_ORDERS:])  # older ones remain in the log


def _write_refused_orders(replica: SiteReplica, refused: list[RefusedOrder]) -> None:
    get_refused_orders_key(replica.site).write_value(replica.archive.database, refused)
    replica.contact.refused_orders = len(refused)
    replica.contact.refusal_summaries = [
        f"{_shorten_summary(order.summary)}: {_shorten_summary(order.reason)}"
        for order in refused[:_MAX_ROW_SUMMARIES]
    ]


def _shorten_summary(text: str) -> str:
    return text if len(text) <= _MAX_ROW_SUMMARY_LENGTH else text[: _MAX_ROW_SUMMARY_LENGTH - 1] + "…"


def _read_pending_orders(replica: SiteReplica) -> dict[str, PendingOrder]:
    return get_pending_orders_key(replica.site).read_value(replica.archive.database)


def _write_pending_orders(replica: SiteReplica, pending: dict[str, PendingOrder]) -> None:
    get_pending_orders_key(replica.site).write_value(replica.archive.database, pending)
    replica.contact.orders = len(pending)
    oldest, zone = (
        sorted(pending.values(), key=lambda order: order.signed),
        get_site_zone(replica.contact.status),
    )
    replica.contact.order_summaries = [
        _shorten_summary(summarize_order(read_order(decode_envelope(order.envelope)), zone))
        for order in oldest[:_MAX_ROW_SUMMARIES]
    ]
