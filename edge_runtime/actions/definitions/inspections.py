"""Record an inspection, add a photo to it, or end a finding."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import click
from msgspec import Meta, Struct
from msgspec.structs import replace

from edge_runtime.actions.action import Action, Attachments, Command, Request, Result, Role, Time
from edge_runtime.clock import get_system_time
from edge_runtime.command_line import INPUT_FILE
from edge_runtime.photos import MAX_UPLOAD_BYTES, reencode_photo

MAX_PHOTOS_PER_ITEM = 6  # in one inspection
MAX_RESULTS = 1000

Level = Literal["normal", "watch", "alarm", "emergency"]


class ItemResult(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What was seen at one inspection item, or at a channel. Any `level` but "normal" is a finding."""

    item: str
    level: Level
    note: str = ""
    time: Time | None = None  # if it differs from the inspection's


class InspectRequest(Request, frozen=True, kw_only=True, tag="inspect"):
    """Request to record an inspection at `time`, by default now. `note` goes to the results that have none."""

    results: Annotated[list[ItemResult], Meta(min_length=1, max_length=MAX_RESULTS)]
    time: Time | None = None

    def get_required_role(self) -> Role:
        """Return "reader"."""
        return "reader"

    def list_subjects(self) -> list[str]:
        """Return the items."""
        return [result.item for result in self.results]

    def format_summary(self, zone: tzinfo) -> str:
        """Return each item's level and note."""
        return "inspect " + "; ".join(
            ", ".join(filter(None, [f"{result.item}: {result.level}", result.note]))
            for result in self.results
        )

    def bind_to_time(self, now: int) -> Self:
        """Return a copy whose time defaults to `now`."""
        return replace(self, time=now if self.time is None else self.time)


class InspectResult(Result, frozen=True):
    """The outcome of an inspection. All results but those of the `refused` items are stored."""

    refused: list[str] = []

    def get_error_message(self) -> str:
        """Return how many results were refused, or "". `message` lists them."""
        return f"not stored: {len(self.refused)} of the results" if self.refused else ""


class PhotoRequest(Request, frozen=True, kw_only=True, tag="photo"):
    """Request to add the image `content` to the inspection of `item` at `time`.

    It is separate from the inspection, so that a finding never waits for an upload.
    """

    item: str
    time: Time
    content: bytes

    def get_required_role(self) -> Role:
        """Return "reader"."""
        return "reader"

    def normalize_content(self) -> Self:
        """Return a copy with the photo re-encoded. Raises PhotoError."""
        return replace(self, content=reencode_photo(self.content))


class CloseFindingRequest(Request, frozen=True, kw_only=True, tag="close_finding"):
    """Request to end the findings on `item` that were made by `time`, by default now."""

    item: str
    time: Time | None = None

    def list_subjects(self) -> list[str]:
        """Return the item."""
        return [self.item]

    def bind_to_time(self, now: int) -> Self:
        """Return a copy whose time defaults to `now`, so that it cannot end a later finding."""
        return replace(self, time=now if self.time is None else self.time)


def _build_inspect_fields(item: str, level: str, time: str | None) -> dict[str, Any]:
    return {"results": [{"item": item, "level": level}], "time": time or get_system_time()}


def _iter_photo_requests(request: Request, paths: Sequence[Path]) -> Iterator[tuple[Path, Request]]:
    assert isinstance(request, InspectRequest) and request.time is not None
    for path in paths:
        with path.open("rb") as file:
            content = file.read(MAX_UPLOAD_BYTES + 1)
        yield (
            path,
            PhotoRequest(by=request.by, item=request.results[0].item, time=request.time, content=content),
        )


_INSPECT = Command(
    "inspect",
    "Record what you saw at the inspection item ITEM, or at a channel.\n\nAny level but normal is a finding: describe "
    "it in --note. Its alert stays until a later inspection or `close-finding` ends it.",
    [
        click.Argument(["item"]),
        click.Argument(["level"], type=click.Choice(get_args(Level))),
        click.Option(
            ["--time"],
            metavar="TIME",
            help="When it was seen, like '2024-03-01 14:30', in the site's time zone.  [default: now]",
        ),
    ],
    _build_inspect_fields,
    requires_note=False,
    attachments=Attachments(
        click.Option(
            ["--photo", "attachment_paths"],
            type=INPUT_FILE,
            multiple=True,
            help=f"A JPEG, PNG or WebP file. Give it up to {MAX_PHOTOS_PER_ITEM} times.",
        ),
        _iter_photo_requests,
    ),
)
_CLOSE = Command(
    "close-finding",
    "End the finding on ITEM without a new inspection.\n\nSay why in --note.",
    [click.Argument(["item"])],
    confirms=True,
)
ACTIONS = [
    Action(InspectRequest, "inspections:record_inspection", InspectResult, commands=[_INSPECT]),
    Action(PhotoRequest, "inspections:add_photo"),
    Action(CloseFindingRequest, "inspections:close_finding", commands=[_CLOSE]),
]
