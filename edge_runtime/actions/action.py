"""The types from which an action is defined."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import click
import msgspec
from msgspec import Meta, Struct

from edge_runtime.alerts.alert import Alert
from edge_runtime.times import YEAR, to_datetime

Role = Literal["viewer", "reader", "engineer"]
ROLES: tuple[Role, ...] = ("viewer", "reader", "engineer")  # each may do all that the earlier ones may

MAX_INTEGER = 2**53  # the largest that JSON carries exactly

# Field types that `parsing.parse_request` also accepts as typed text. It does the same for every `float`.
Time = Annotated[int, Meta(gt=-1000 * YEAR, lt=1000 * YEAR, extra={"text": "time"})]
Duration = Annotated[int, Meta(ge=0, le=MAX_INTEGER, extra={"text": "duration"})]


class Request(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="request"
):
    """Base of all requests. The `tag` of a subclass names it in orders, on the control socket and in `/api/TAG`.

    Orders are stored, so a released request only gains optional fields.
    """

    by: str
    note: str = ""

    @classmethod
    def get_name(cls) -> str:
        """Return the request's tag."""
        return str(cls.__struct_config__.tag)

    def to_arguments(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as built-in types and without the tag."""
        arguments: dict[str, Any] = msgspec.to_builtins(self, builtin_types=[bytes])
        del arguments["request"]
        return arguments

    def get_required_role(self) -> Role:
        """Return the lowest role that may send this request."""
        return "engineer"

    def list_subjects(self) -> list[str]:
        """Return the alert ids or channel names that this request concerns."""
        return []

    def format_summary(self, zone: tzinfo) -> str:
        """Return what the request asks for, in one phrase without secrets. Times are in `zone`."""
        return " ".join([self.get_name().replace("_", " "), *self.list_subjects()])

    def bind_to_alerts(self, alerts: Iterable[Alert]) -> Self:
        """Return a copy that is refused if the `alerts` it concerns change before it is executed."""
        return self

    def bind_to_time(self, now: int) -> Self:
        """Return a copy whose omitted times are `now`, since an order may be executed days later."""
        return self

    def normalize_content(self) -> Self:
        """Return a copy with any uploaded file converted. The sender calls it, so that the writer never waits."""
        return self

    def build_on(self, earlier: Request) -> Self | None:
        """Return a copy that expects the state which the waiting request `earlier` will leave, or None if this
        request does not depend on it.
        """
        return None


class Result(Struct, frozen=True, omit_defaults=True):
    """Base of all results. `message` is the confirmation for the operator."""

    message: str

    def to_answer(self) -> Any:
        """Return the form for a receipt or the control socket: the message alone, if no other field is set."""
        fields = msgspec.to_builtins(self)
        return fields if len(fields) > 1 else self.message

    @classmethod
    def from_answer(cls, answer: Any) -> Self:
        """Invert `to_answer`. Raises ValidationError if `answer` is malformed."""
        return msgspec.convert(answer if isinstance(answer, dict) else {"message": answer}, cls)

    def get_error_message(self) -> str:
        """Return why a part of the request was refused, or "" if all of it was executed."""
        return ""


class Preview(Struct, frozen=True):
    """What a request would do, and a `warning` if it looks like a mistake."""

    text: str
    warning: str = ""


class Attachments(Struct, frozen=True):
    """Files that `damsight-edge` sends after a command's request. An order has no room for them.

    `option` must be named "attachment_paths". `iter_requests` yields each path with the request that stores it.
    """

    option: click.Option
    iter_requests: Callable[[Request, Sequence[Path]], Iterator[tuple[Path, Request]]]


class Command(Struct, frozen=True):
    """A command of both `damsight-edge` and `damsight`. Each program adds its own options, `--by` and `--note`.

    `build_fields` maps the values of `parameters` to the request's fields, which may be typed text. It may select
    another action by the key "request". If `confirms`, a person at a terminal first sees the current state.
    """

    name: str
    help: str
    parameters: Sequence[click.Parameter]
    build_fields: Callable[..., dict[str, Any]] = dict
    requires_note: bool = True
    confirms: bool = False
    takes_negative_numbers: bool = False
    attachments: Attachments | None = None


class Action(Struct, frozen=True):
    """One operator action.

    `handler` names a function `(Writer, request) -> result` as "module:function" under `handlers`. It is None if
    the request is executed only as an order, by the gateway's service. `preview` names a function
    `(Site, Archive, request) -> Preview` that only reads. `rescores` makes a local command wait for new scores.
    """

    request_type: type[Request]
    handler: str | None
    result_type: type[Result] = Result
    commands: Sequence[Command] = ()
    preview: str | None = None
    rescores: bool = False
    has_page_route: bool = True  # False if no person may send it


def format_site_time(time: int, zone: tzinfo) -> str:
    """Format `time` in `zone` as a person types it, with seconds only if it has any."""
    return f"{to_datetime(time, zone):%Y-%m-%d %H:%M:%S}".removesuffix(":00")
