"""The orders that wait for a gateway, and how a new order relates to them. This module does no I/O."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, tzinfo
from typing import Any, NamedTuple

from msgspec.structs import replace

from edge_runtime.actions.action import Request
from edge_runtime.actions.definitions.cancellation import MAX_SUMMARY_LENGTH, CancelRequest
from edge_runtime.actions.definitions.settings import ConfigureRequest
from edge_runtime.actions.registry import decode_order_request, summarize_order
from edge_runtime.errors import DamsightError
from edge_runtime.protocol.orders import (
    ORDER_VALIDITY_PERIOD,
    PREREQUISITES,
    EditableSettings,
    Order,
    read_order,
)
from edge_runtime.protocol.release import compute_envelope_id, decode_envelope, shorten_hex
from edge_runtime.protocol.status import Status
from edge_runtime.service.control import RequestError
from edge_runtime.site.values import parse_zone
from edge_runtime.updates.site_file import mask_secret
from edge_runtime.updates.trust import check_signature
from export.release.signing import Signer


class WaitingOrder(NamedTuple):
    """An order without a receipt. `request` is None if the gateway will refuse its key, signature or format."""

    id: str
    order: Order
    request: Request | None
    summary: str


def get_site_zone(status: Status | None) -> tzinfo:
    """Return the time zone in a gateway's `status`, or UTC if it has no valid one."""
    with suppress(ValueError):
        return parse_zone(status.timezone) if status else UTC
    return UTC


def decode_waiting_orders(envelopes: Iterable[bytes], status: Status | None, now: int) -> list[WaitingOrder]:
    """Return the orders in `envelopes`, oldest first, except the malformed, expired and cancelled ones."""
    waiting, zone = [], get_site_zone(status)
    for content in envelopes:
        try:
            order, request = read_order(envelope := decode_envelope(content)), None
        except DamsightError:
            continue
        with suppress(DamsightError):
            check_signature(envelope)
            if not status or shorten_hex(envelope.key) in status.operators:
                request = decode_order_request(order)
        if abs(now - order.counter) <= ORDER_VALIDITY_PERIOD:
            waiting.append(
                WaitingOrder(compute_envelope_id(content), order, request, summarize_order(order, zone))
            )
    cancelled_ids = {entry.request.order for entry in waiting if isinstance(entry.request, CancelRequest)}
    return sorted(
        (entry for entry in waiting if entry.id not in cancelled_ids), key=lambda e: e.order.counter
    )


def apply_waiting_edits(settings: EditableSettings, waiting: Sequence[WaitingOrder]) -> EditableSettings:
    """Return `settings` as the `waiting` orders will leave them. While one changes them, nothing can be undone."""
    values = dict(settings.values)
    edits = [
        edit
        for entry in waiting
        if isinstance(entry.request, ConfigureRequest)
        for edit in entry.request.edits
    ]
    for edit in edits:
        if edit.new is None:
            values.pop(edit.key, None)
        else:
            with suppress(DamsightError):
                values[edit.key] = mask_secret(edit.key, edit.new) or ""
    return replace(settings, values=list(values.items()), undo=[] if edits else settings.undo)


def find_duplicate(request: Request, waiting: Sequence[WaitingOrder]) -> WaitingOrder | None:
    """Return the last of the `waiting` orders if `request` only repeats it."""
    if not waiting or isinstance(request, CancelRequest):
        return None
    return waiting[-1] if waiting[-1].request == request else None


def sign_request(
    signer: Signer, site: str, request: Request, status: Status | None, waiting: Sequence[WaitingOrder]
) -> bytes:
    """Return the envelope of an order with `request`, built on the `waiting` orders that concern the same thing.

    `status` is the gateway's last. Raises RequestError if `request` cancels an order that cannot be cancelled.
    """
    if isinstance(request, CancelRequest):
        request = replace(
            request, summary=_get_cancellable_order(request.order, waiting).summary[:MAX_SUMMARY_LENGTH]
        )
    has_format_2, prerequisites = not status or status.order_format >= 2, []
    for entry in waiting if has_format_2 else ():
        if entry.request and (dependent_request := request.build_on(entry.request)):
            request = dependent_request
            prerequisites.append(entry.id)
    arguments: dict[str, Any] = request.to_arguments() | (
        {PREREQUISITES: prerequisites} if prerequisites else {}
    )
    if not has_format_2:  # it would refuse the unknown field
        arguments.pop("seen_readings", None)
    return signer.sign_order(site, arguments.pop("by"), request.get_name(), arguments)


def _get_cancellable_order(order_id: str, waiting: Sequence[WaitingOrder]) -> WaitingOrder:
    if not (target := next((entry for entry in waiting if entry.id == order_id), None)):
        raise RequestError(f"no order {order_id} is waiting: the site's log shows what became of it")
    if isinstance(target.request, CancelRequest):
        raise RequestError("a cancellation cannot be cancelled: send the first order again")
    if dependent := next((entry for entry in waiting if order_id in entry.order.prerequisites), None):
        raise RequestError(
            f"the later order {dependent.id} ({dependent.summary[:MAX_SUMMARY_LENGTH]}) builds on it: "
            "cancel that one first, or leave both"
        )
    return target
