"""Sends a gateway what it has lost, as signed orders: alarms, re-baselines and inspections at once, and
readings within the budget.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec

from edge_runtime.actions.definitions.restoration import RestoreRequest
from edge_runtime.alerts.restored_data import RestoredData, encode_restored_data
from edge_runtime.model.lags import LOAD_MEMORY
from edge_runtime.protocol import messages
from edge_runtime.protocol.catch_up import BLOCK_BITS, BlockRange
from edge_runtime.protocol.release import MAX_ENVELOPE_BYTES, compute_envelope_id, shorten_hex
from edge_runtime.readings import Amendment, Remark
from edge_runtime.store.archive import DERIVED, Archive
from edge_runtime.store.fleet import get_pending_orders_key
from edge_runtime.store.sites import HUB
from edge_runtime.times import DAY, NEVER
from export.hub.catch_up import CatchUp
from export.hub.loss import Period, describe_period
from export.hub.orders import PendingOrders
from export.hub.site_replica import SiteReplica
from export.release.signing import Signer
from export.release.waiting_orders import get_site_zone

READINGS_PER_BATCH = 20_000  # sent without waiting for a receipt: a few orders
ENTRIES_PER_BATCH = 1000
RETRY_DELAY = DAY  # after a refusal, or for an item that an order did not bring back
_BYTES_PER_READING = 200  # on the line, since the gateway publishes each reading again, with its score
_MAX_CONTENT_BYTES = MAX_ENVELOPE_BYTES * 2 // 3  # Base64 adds a third


class Restorer:
    """Works off each site's `Loss`. `signer` is the hub's operator key, or None. Call it inside transactions."""

    def __init__(self, signer: Signer | None, orders: PendingOrders, catch_up: CatchUp) -> None:
        self._signer, self._orders, self._catch_up = signer, orders, catch_up

    def find_obstacle(self, replica: SiteReplica) -> str:
        """Return why nothing can be restored to the gateway of `replica`, or "" if it can."""
        status = replica.contact.status
        if not self._signer:
            return "the hub has no `operator_key_file`"
        if not (status and shorten_hex(self._signer.public_key) in status.operators):
            return "the gateway was not given the hub's key with --operator"
        return (refusal := replica.losses.loss.refusal) and f"the gateway refused it ({refusal})"

    def continue_restoration(self, replica: SiteReplica, now: int) -> None:
        """Process the receipts of the last orders, and send the next ones."""
        loss = replica.losses.loss
        if not (loss.items or loss.entries or loss.periods or loss.order_ids) or not self._process_receipts(
            replica, now
        ):
            return
        if not 0 <= now - loss.refused_at < RETRY_DELAY:
            loss.refusal = ""
        if self.find_obstacle(replica):
            return
        try:
            self._send_next_orders(replica, now)
        except ValueError as error:  # too many orders are pending
            loss.refusal, loss.refused_at = str(error), now

    def _process_receipts(self, replica: SiteReplica, now: int) -> bool:
        """Return whether no order is in flight any more. A period whose receipt is missing is sent again."""
        loss = replica.losses.loss
        if not loss.order_ids:
            return True
        if get_pending_orders_key(replica.site).read_value(replica.archive.database).keys() & loss.order_ids:
            return False
        receipts = [self._orders.receipts.get(order_id) for order_id in loss.order_ids]
        if refusal := next((str(receipt.answer) for receipt in receipts if receipt and not receipt.done), ""):
            loss.refusal, loss.refused_at = refusal[:200], now
        elif all(receipts) and loss.sent_entry_count:
            del loss.entries[: loss.sent_entry_count]
        elif all(receipts) and loss.sent_period:
            loss.mark_restored(loss.sent_period)
            for table in ("readings", "scores"):
                replica.digests.discard_remote_digests(BlockRange(table, *loss.sent_period))
        loss.order_ids, loss.sent_period, loss.sent_entry_count = [], None, 0
        return True

    def _send_next_orders(self, replica: SiteReplica, now: int) -> None:
        loss = replica.losses.loss
        if items := [item for item in loss.confirmed_items if not 0 <= now - item.sent_at < RETRY_DELAY]:
            for item in items:
                item.sent_at = now
            # Re-baselines come first and in order, because each one builds on the earlier ones.
            rebaselines = sorted(
                (item.rebaseline for item in items if item.rebaseline), key=lambda r: r.entry.at
            )
            parts = [RestoredData(rebaselines=rebaselines)] * bool(rebaselines)
            parts += [RestoredData([item.alarm]) for item in items if item.alarm]
            self._send_parts(replica, parts, f"alarms and re-baselines: {len(items)}", now)
        elif loss.entries and self._catch_up.is_idle(replica):
            # The newest go first, so that a finding is never raised without the entry that ended it.
            loss.entries.sort(key=lambda entry: -entry.at)
            parts = [RestoredData(entries=[entry]) for entry in loss.entries[:ENTRIES_PER_BATCH]]
            loss.sent_entry_count = len(parts)
            self._send_parts(replica, parts, f"entries of the log: {len(parts)}", now)
        elif (
            loss.periods and self._catch_up.is_idle(replica) and self._catch_up.charge_budget(replica, 0, now)
        ):
            loss.sent_period = period = _select_batch(replica.archive, loss.periods)
            parts, reading_count = _read_period(replica.archive, period)
            self._catch_up.charge_budget(replica, reading_count * _BYTES_PER_READING, now)
            zone = get_site_zone(replica.contact.status)
            self._send_parts(replica, parts, f"the record {describe_period(period, zone)}", now)

    def _send_parts(self, replica: SiteReplica, parts: list[RestoredData], note: str, now: int) -> None:
        assert self._signer
        for content in _pack_parts(parts):
            arguments = RestoreRequest(by=HUB, note=note, content=content).to_arguments()
            envelope = self._signer.sign_order(
                replica.site, arguments.pop("by"), RestoreRequest.get_name(), arguments
            )
            self._orders.send_order(replica, envelope, now)
            replica.losses.loss.order_ids.append(compute_envelope_id(envelope))


def _select_batch(archive: Archive, periods: list[Period]) -> Period:
    """Return the next blocks to send, oldest first so that the gateway scores them in one pass.

    The last `LOAD_MEMORY` precedes all else, because the model needs its loads for new readings.
    """
    newest_time = max((statistics.newest for statistics in archive.channels.values()), default=NEVER)
    recent_start = (newest_time - LOAD_MEMORY) >> BLOCK_BITS
    first, last = next(((max(a, recent_start), b) for a, b in periods if b >= recent_start), periods[0])
    batch_ends = (
        archive.find_nth_time_from(first << BLOCK_BITS, READINGS_PER_BATCH, loads) for loads in (False, True)
    )
    return first, min(last, min(batch_ends) >> BLOCK_BITS)


def _read_period(archive: Archive, period: Period) -> tuple[list[RestoredData], int]:
    """Return one part per message of `period`, and the number of readings.

    An amendment contains its reading's value, and the gateway computes derived readings itself.
    """
    times = BlockRange("readings", *period).time_range
    amendments = archive.get_amendments(*times)
    amended_keys = {amendment[:2] for amendment in amendments}
    rows = [
        row
        for row in archive.iter_raw_readings(*times)
        if row[1] != DERIVED and row[0][:2] not in amended_keys
    ]
    encoded = [
        (messages.READINGS, payload)
        for origin, group in groupby(sorted(rows, key=lambda row: row[1]), key=lambda row: row[1])
        for payload in messages.encode_readings([reading for reading, _ in group], origin)
    ]
    # One amendment or remark to a part, since a note may be long.
    records: list[tuple[list[Amendment], list[Remark]]] = [([amendment], []) for amendment in amendments] + [
        ([], [row]) for row in archive.get_remarks(*times)
    ]
    encoded += [
        (messages.RECORD, payload) for record in records for payload in messages.encode_record(*record)
    ]
    return [RestoredData(messages=[(level, msgspec.Raw(payload))]) for level, payload in encoded], len(rows)


def _pack_parts(parts: Sequence[RestoredData]) -> Iterator[bytes]:
    """Yield the encoded `parts`, merged into contents that each fit in one order."""
    content = encode_restored_data(
        RestoredData(
            [alert for part in parts for alert in part.alerts],
            [rebaseline for part in parts for rebaseline in part.rebaselines],
            [message for part in parts for message in part.messages],
            [entry for part in parts for entry in part.entries],
        )
    )
    if len(content) <= _MAX_CONTENT_BYTES or len(parts) == 1:
        yield content
        return
    step = -(-len(parts) // (len(content) // _MAX_CONTENT_BYTES + 1))
    for start in range(0, len(parts), step):
        yield from _pack_parts(parts[start : start + step])
