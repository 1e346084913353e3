"""Stores inspections and their photos. A finding's alert is raised in the same transaction."""

import difflib
from collections.abc import Sequence

from edge_runtime.actions.action import Result
from edge_runtime.actions.definitions.inspections import (
    MAX_PHOTOS_PER_ITEM,
    CloseFindingRequest,
    InspectRequest,
    InspectResult,
    PhotoRequest,
)
from edge_runtime.actions.writer import Writer, validate_justification
from edge_runtime.alerts import inspections
from edge_runtime.alerts.alert import FINDING_CHECK, TURBIDITY_CHECK, LogEntry, validate_author_and_note
from edge_runtime.alerts.failure_modes import FailureModeSource
from edge_runtime.alerts.schedule import INSPECTED
from edge_runtime.errors import DamsightError
from edge_runtime.photos import JPEG_SIGNATURE, MAX_PHOTO_BYTES
from edge_runtime.protocol.photos import split_photo
from edge_runtime.service.control import RequestError
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.photos import PhotoTable


def record_inspection(writer: Writer, request: InspectRequest) -> InspectResult:
    """Store the valid results of an inspection, so that an invalid one hides no finding. A repeat changes nothing.

    Raises DamsightError if none is valid.
    """
    validate_author_and_note(request.by, request.note)
    now, entries, refusals = writer.clock.now(), [], {}
    default_time = now if request.time is None else request.time
    for result in request.results:
        time = default_time if result.time is None else result.time
        note = result.note.strip() or request.note.strip()
        try:
            _require_item(writer.site, result.item)
            entries.append(build_inspection_entry(result.item, result.level, time, request.by, note, now))
        except DamsightError as error:
            refusals[result.item] = str(error)
    if not entries:
        raise RequestError("; ".join(refusals.values()))
    lines = [*store_inspection_entries(writer, entries), *(f"Not stored: {r}" for r in refusals.values())]
    return InspectResult("\n".join(lines), list(refusals))


def build_inspection_entry(item: str, level: str, time: int, by: str, note: str, now: int) -> LogEntry:
    """Return the log entry of one result. Raises DamsightError if it is a finding without a note, or `note` is bad."""
    validate_author_and_note(by, note)
    if level != "normal" and not note:
        raise RequestError(f"say in a note what you found at {item}")
    return LogEntry(now, INSPECTED, channel=item, level=level, time=time, by=by.strip(), note=note)


def store_inspection_entries(writer: Writer, entries: Sequence[LogEntry]) -> list[str]:
    """Log the new ones of `entries` and update the alerts. Return the lines of the confirmation."""
    annunciator, new_count, remarks = writer.annunciator, 0, []
    for entry in entries:
        if inspections.is_logged(writer.store.archive, entry):
            continue
        new_count += 1
        annunciator.alert_log.append_entries([entry])
        if inspections.apply_inspection(annunciator.active_alerts, writer.site, entry) == "superseded":
            remarks.append(f"The finding at {entry.channel} stays open: this is not known to be more recent.")
        elif entry.level != "normal":
            notice = "" if writer.is_running else " Nobody is notified until the gateway next starts."
            remarks.append(f"{entry.channel}: {entry.level} raised.{notice}")
    if new_count:
        FailureModeSource(annunciator.active_alerts, writer.site).update_alerts(entries[0].at)
        annunciator.save_changes(entries[0].at)
    summary = f"Stored {new_count} result{'s' * (new_count != 1)}."
    return [
        summary + f" {len(entries) - new_count} had been stored already." * (new_count < len(entries)),
        *remarks,
    ]


def close_finding(writer: Writer, request: CloseFindingRequest) -> Result:
    """End the findings on an item. Raises DamsightError if it has none, or one that is later than the request."""
    validate_justification(request.by, note := request.note.strip())
    now, open_alerts = writer.clock.now(), writer.annunciator.active_alerts.open
    time = now if request.time is None else min(request.time, now)
    alerts = [
        a for c in (FINDING_CHECK, TURBIDITY_CHECK) if (a := open_alerts.get((c, request.item))) and a.active
    ]
    if not alerts:
        raise RequestError(f"there is no open finding on {request.item[:200]!r}")
    if later := [alert for alert in alerts if alert.condition.time > time]:
        raise RequestError(f"there is a later finding, so nothing was done: {later[0].condition.reason}")
    entry = LogEntry(
        now, inspections.FINDING_CLOSED, "", request.item, "", "normal", time, request.by.strip(), note
    )
    store_inspection_entries(writer, [entry])
    return Result(f"Closed the finding on {request.item}.")


def add_photo(writer: Writer, request: PhotoRequest) -> Result:
    """Store a re-encoded photo on a gateway, for its page and for the hub. Raises DamsightError if it is refused."""
    return store_photo(writer.site, writer.store.archive, request, is_unsent=True)


def store_photo(site: Site, archive: Archive, request: PhotoRequest, is_unsent: bool) -> Result:
    """Store the photo of `request` in `archive`, once. Raises DamsightError if it is invalid or one too many."""
    validate_author_and_note(request.by, request.note)
    _require_item(site, request.item)
    if len(request.content) > MAX_PHOTO_BYTES or not request.content.startswith(JPEG_SIGNATURE):
        raise RequestError(f"a photo must be re-encoded as a JPEG of up to {MAX_PHOTO_BYTES:,} bytes")
    table, parts = PhotoTable(archive), split_photo(request.item, request.time, request.content)
    stored_ids = table.list_photo_ids(request.item, request.time)
    if parts[0].id not in stored_ids and len(stored_ids) >= MAX_PHOTOS_PER_ITEM:
        raise RequestError(f"one inspection of an item may have {MAX_PHOTOS_PER_ITEM} photos at most")
    table.add_parts(parts, is_unsent)
    return Result(f"Stored a photo of {request.item}.")


def _require_item(site: Site, name: str) -> None:
    if name not in site.inspection_items and name not in site.channels:
        similar_names = difflib.get_close_matches(
            name[:200], [*site.inspection_items, *site.channels], cutoff=0.4
        )
        raise RequestError(
            f"the site has no inspection item or channel {name[:200]!r}"
            + f": is it {' or '.join(similar_names)}?" * bool(similar_names)
        )
