"""Finds the actions in `definitions`, and decodes, authorises, previews and executes their requests."""

import importlib
import pkgutil
from collections.abc import Mapping
from datetime import tzinfo
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from edge_runtime.actions import definitions, handlers
from edge_runtime.actions.action import ROLES, Action, Preview, Request, Result, Role
from edge_runtime.errors import DamsightError
from edge_runtime.protocol.orders import PREREQUISITES, Order
from edge_runtime.protocol.release import replace_unprintable
from edge_runtime.service.control import RequestError

if TYPE_CHECKING:  # `--help` loads the registry, and must not import numpy
    from edge_runtime.actions.writer import Writer
    from edge_runtime.site.file import Site
    from edge_runtime.store.archive import Archive

_MAX_SUMMARY_LENGTH = 20_000  # a round of 400 readings


class ForbiddenError(RequestError):
    """The sender's role does not permit the request."""


@cache
def load_actions() -> dict[str, Action]:
    """Return every action by the tag of its request."""
    modules = pkgutil.iter_modules(definitions.__path__, f"{definitions.__name__}.")
    return {
        action.request_type.get_name(): action
        for module in modules
        for action in importlib.import_module(module.name).ACTIONS
    }


def get_action(name: str) -> Action:
    """Return the action whose request has the tag `name`. Raises RequestError if there is none."""
    if name not in (actions := load_actions()):
        raise RequestError(
            f"this version does not know the request {name!r}: upgrade and restart the gateway"
        )
    return actions[name]


def decode_request(name: str, arguments: Mapping[str, Any]) -> Request:
    """Convert `arguments` to the request `name`. Raises RequestError if they do not match its type."""
    try:
        return msgspec.convert(arguments, get_action(name).request_type)
    except msgspec.ValidationError as error:
        raise RequestError(f"the request {name!r} is malformed: {error}") from None


def decode_order_request(order: Order) -> Request:
    """Return the request in `order`. Raises RequestError if it is unknown or malformed."""
    arguments = {key: value for key, value in order.arguments.items() if key != PREREQUISITES}
    return decode_request(order.request, arguments | {"by": order.by})


def summarize_order(order: Order, zone: tzinfo) -> str:
    """Return what `order` asks for, as printable text with times in `zone`."""
    try:
        summary = decode_order_request(order).format_summary(zone)
    except DamsightError:
        summary = str(order)
    return replace_unprintable(summary[:_MAX_SUMMARY_LENGTH] + "…" * (len(summary) > _MAX_SUMMARY_LENGTH))


def decode_result(request: Request, answer: object) -> Result:
    """Return the result of `request` from its `answer`. Raises RequestError if that is malformed."""
    try:
        return get_action(request.get_name()).result_type.from_answer(answer)
    except (msgspec.ValidationError, TypeError, KeyError, AttributeError) as error:
        raise RequestError(f"the gateway's answer to {request.get_name()!r} is malformed: {error}") from None


def require_role(role: Role, required_role: Role) -> None:
    """Raise ForbiddenError if `role` is below `required_role`."""
    if ROLES.index(role) < ROLES.index(required_role):
        raise ForbiddenError(f"that needs the role {required_role}, and your login has the role {role}")


def execute_request(request: Request, writer: Writer) -> Result:
    """Run the handler of `request` and return its result. Call it inside a transaction.

    Raises DamsightError, having changed nothing, if the request is refused.
    """
    if not (handler := get_action(request.get_name()).handler):
        raise RequestError(f"the request {request.get_name()!r} is accepted only as a signed order")
    result: Result = resolve_handler(handler)(writer, request)
    return result


def preview_request(request: Request, site: Site, archive: Archive) -> Preview | None:
    """Return what `request` would do to the record in `archive`, or None if its action has no preview."""
    preview = get_action(request.get_name()).preview
    return resolve_handler(preview)(site, archive, request) if preview else None


def resolve_handler(reference: str) -> Any:
    """Import and return the function `reference`, written "module:function" relative to `handlers`."""
    return pkgutil.resolve_name(f"{handlers.__name__}.{reference}")
