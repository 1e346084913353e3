"""Verifies signed orders and protects against their replay. This module does no I/O and reads no clock."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from edge_runtime.protocol.orders import ORDER_VALIDITY_PERIOD, Order, read_order
from edge_runtime.protocol.release import decode_envelope, shorten_hex
from edge_runtime.times import format_duration
from edge_runtime.updates.trust import OutdatedError, SiteMismatchError, UnknownKeyError, check_signature

MAX_HISTORY_LENGTH = 200  # order counters per key


class OrderOutcome(Struct, frozen=True, array_like=True):
    """Whether an order was executed."""

    done: bool
    reason: str  # if it was not


class OrderHistory(Struct, frozen=True):
    """The outcomes of one key's latest orders, by counter.

    Orders may arrive out of order, because several people share a key. So storing only the highest counter, as for
    releases, is not enough.
    """

    handled: Mapping[int, Mapping[str, OrderOutcome]] = {}  # and by id
    floor: int = 0  # the highest counter evicted from `handled`
    cancelled: tuple[str, ...] = ()  # the ids of the latest orders that this key cancelled

    def get_outcome(self, order: Order, id_: str) -> OrderOutcome | None:
        """Return the recorded outcome of `order` with the envelope id `id_`, or None."""
        return self.handled.get(order.counter, {}).get(id_)

    def copy_with_outcome(self, order: Order, id_: str, outcome: OrderOutcome) -> OrderHistory:
        """Return a copy with `outcome` added, limited to the highest `MAX_HISTORY_LENGTH` counters."""
        handled = {**self.handled, order.counter: {**self.handled.get(order.counter, {}), id_: outcome}}
        evicted = sorted(handled)[:-MAX_HISTORY_LENGTH]
        retained = {counter: handled[counter] for counter in handled.keys() - evicted}
        return OrderHistory(retained, max([self.floor, *evicted]), self.cancelled)

    def copy_with_cancellation(self, id_: str) -> OrderHistory:
        """Return a copy in which the order `id_` is among the last `MAX_HISTORY_LENGTH` cancelled ones."""
        return OrderHistory(self.handled, self.floor, (*self.cancelled, id_)[-MAX_HISTORY_LENGTH:])

    def check_order_age(self, order: Order, now: int, restored_at: int = 0) -> None:
        """Raise OutdatedError if `order` predates the history or a restore, or is outside its validity period at
        `now`.

        `restored_at` is when the gateway first ran on a backup, which lacks the orders handled after it was taken.
        """
        if order.counter <= restored_at <= now:
            raise OutdatedError(
                "it was signed before this gateway was restored from a backup, so it may have been carried out "
                "before: send it again if it is still wanted"
            )
        if order.counter <= self.floor:
            raise OutdatedError(
                f"it is older than the last {MAX_HISTORY_LENGTH} orders of its key: send it again"
            )
        if abs(now - order.counter) > ORDER_VALIDITY_PERIOD:
            raise OutdatedError(
                f"it was signed more than {format_duration(ORDER_VALIDITY_PERIOD)} from now, by the gateway's clock: "
                "check the clocks, and send it again if it is still wanted"
            )


def admit_order(operators: Collection[str], site: str, content: bytes) -> tuple[str, Order]:
    """Verify the envelope `content`, and return the signer's key and the order.

    Raises RejectedError unless one of the keys in `operators` signed it for `site`.
    """
    envelope = decode_envelope(content)
    if not operators:
        raise UnknownKeyError("this gateway takes no orders: start it with --operator")
    if envelope.key not in operators:
        raise UnknownKeyError(
            f"the key {shorten_hex(envelope.key)} is not one that this gateway was given with --operator"
        )
    check_signature(envelope)
    if (order := read_order(envelope)).site != site:
        raise SiteMismatchError(f"it is for the site {order.site[:200]!r}, not {site!r}")
    return envelope.key, order
