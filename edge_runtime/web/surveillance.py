"""The page's data on failure modes and inspections, and the route that serves photos."""

from collections.abc import Mapping, Sequence
from typing import Any

from bottle import HTTPResponse, request

from edge_runtime.alerts import failure_modes
from edge_runtime.alerts.alert import FAILURE_MODE_CHECK, RANK_NAMES, Alert
from edge_runtime.alerts.inspections import read_latest_inspections
from edge_runtime.alerts.schedule import ScheduleEntry, read_schedule
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.photos import PhotoTable
from edge_runtime.web.source import PageSource

MAX_HISTORY_LENGTH = 20  # inspections of one item
_STATES_BY_SEVERITY = (*RANK_NAMES[::-1], "unrated", "normal")


def build_surveillance_overview(
    site: Site, archive: Archive, alerts: Sequence[Alert], channel_statuses: Mapping[str, str], now: int
) -> dict[str, Any]:
    """Return the overview's `failure_modes`, the worst first, its `schedule`, and the photos of open `findings`."""
    schedule, photos = read_schedule(site, archive), PhotoTable(archive)
    doubts = {name: status for name, status in channel_statuses.items() if status != "normal"}
    doubts |= {a.condition.channel: "out of service" for a in alerts if a.state == "out_of_service"}
    for entry in schedule:
        if entry.last_time is None and entry.kind == "item":
            doubts[entry.name] = "not inspected yet"
        elif entry.get_status(now) == "overdue":
            doubts.setdefault(entry.name, "overdue")
    alarmed_modes = {a.condition.channel for a in alerts if a.active and a.key[0] == FAILURE_MODE_CHECK}
    modes = [
        _describe_mode(site, name, members, doubts, name in alarmed_modes)
        for name, members in failure_modes.collect_evidence(site, alerts).items()
    ]
    return {
        "failure_modes": sorted(modes, key=lambda mode: _STATES_BY_SEVERITY.index(mode["state"])),
        "schedule": [_describe_schedule_entry(site, entry, now) for entry in schedule],
        "finding_photos": {
            alert.id: photos.list_photo_ids(entry.channel, entry.time or 0)
            for alert in alerts
            if alert.condition.is_finding
            for entry in read_latest_inspections(archive, alert.condition.channel)
        },
    }


def add_surveillance_routes(app: Any, source: PageSource) -> None:
    """Add `/api/inspections?item=NAME` and `/photos/ID.jpg` to the Bottle `app`."""

    def list_inspections() -> list[dict[str, Any]]:
        with source.open_archive() as archive:
            photos = PhotoTable(archive)
            return [
                entry._asdict() | {"photos": photos.list_photo_ids(entry.channel, entry.time or 0)}
                for entry in read_latest_inspections(archive, request.query.item, MAX_HISTORY_LENGTH)
            ]

    def get_photo(photo_id: str) -> HTTPResponse:
        with source.open_archive() as archive:
            content = PhotoTable(archive).read_photo(photo_id)
        if not content:
            return HTTPResponse("There is no such photo.", 404, {"Content-Type": "text/plain"})
        headers = {"Content-Type": "image/jpeg", "ETag": f'"{photo_id}"'}
        is_cached = request.get_header("If-None-Match") == headers["ETag"]
        return HTTPResponse(b"" if is_cached else content, 304 if is_cached else 200, headers)

    app.get("/api/inspections", callback=list_inspections)
    app.get("/photos/<photo_id:re:[0-9a-f]{16}>.jpg", callback=get_photo)


def _describe_mode(
    site: Site, name: str, members: Sequence[Alert], doubts: Mapping[str, str], has_own_alarm: bool
) -> dict[str, Any]:
    """Describe one failure mode. It is normal only if all its channels and items are known to be."""
    mode, rank = (
        site.failure_modes[name],
        failure_modes.combine_ranks(site, failure_modes.to_evidence(members)),
    )
    rank = max(rank or 0, 1) if has_own_alarm else rank
    evident_names = {alert.condition.channel for alert in members}
    remarks = [
        f"{member}: {doubts[member]}" + ", in the other direction" * (doubts[member] in RANK_NAMES)
        for member in mode.members
        if member in doubts and member not in evident_names
    ]
    return {
        "name": name,
        "description": mode.description,
        "state": ("unrated" if remarks else "normal") if rank is None else RANK_NAMES[rank],
        "action": "" if rank is None else mode.actions.get_action(rank),
        "channels": mode.channels,
        "inspection_items": mode.inspection_items,
        "evidence": list(map(failure_modes.format_evidence, members)),
        "remarks": remarks,
    }


def _describe_schedule_entry(site: Site, entry: ScheduleEntry, now: int) -> dict[str, Any]:
    description = site.inspection_items[entry.name].description if entry.kind == "item" else ""
    return entry._asdict() | {"status": entry.get_status(now), "description": description}
