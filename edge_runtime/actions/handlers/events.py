"""Logs the start and the end of event mode. The alert engine then notifies the routes."""

from edge_runtime.actions.action import Result, format_site_time
from edge_runtime.actions.definitions.events import DeclareEventRequest, EndEventRequest
from edge_runtime.actions.writer import Writer, validate_justification
from edge_runtime.alerts.alert import validate_author_and_note
from edge_runtime.alerts.events import log_event_entry, read_current_event, read_events
from edge_runtime.service.control import RequestError
from edge_runtime.times import MINUTE

MAX_CLOCK_OFFSET = 10 * MINUTE  # between the sender's clock and the gateway's


def declare_event(writer: Writer, request: DeclareEventRequest) -> Result:
    """Enter event mode. A repeat changes nothing, nor does a flood during a flood, unless it began earlier.

    A further earthquake becomes the current event. Raises DamsightError if the start is in the future.
    """
    validate_author_and_note(request.by, request.note)
    now, archive, zone = writer.clock.now(), writer.store.archive, writer.site.timezone
    since = now if request.time is None else request.time
    if since > writer.clock.get_max_trusted_timestamp() + MAX_CLOCK_OFFSET:
        raise RequestError(
            f"{format_site_time(since, zone)} is in the future: the site's time is {format_site_time(now, zone)}"
        )
    for event in read_events(archive):
        is_covered = event.since == since or (event.kind == "flood" and event.since < since)
        if event.ended is None and event.kind == request.kind and is_covered:
            return Result(f"Already in event mode, for the {event.format_title(zone)}.")
    log_event_entry(archive, request.kind, since, request.by, request.note.strip(), now)
    notice = "" if writer.is_running else " Nobody is notified until the gateway next starts."
    return Result(f"In event mode, for the {read_events(archive)[-1].format_title(zone)}.{notice}")


def end_event(writer: Writer, request: EndEventRequest) -> Result:
    """End event mode. Raises DamsightError without a note, or if an event began after the request was made.

    It is logged even outside event mode, which ends an event that a hub knows but the gateway has lost.
    """
    validate_justification(request.by, note := request.note.strip())
    now, archive, zone = writer.clock.now(), writer.store.archive, writer.site.timezone
    open_events = [event for event in read_events(archive) if event.ended is None]
    if later := [event for event in open_events if request.time is not None and event.since > request.time]:
        raise RequestError(
            f"the {later[0].format_title(zone)} began after this request, so nothing was ended"
        )
    current = read_current_event(archive)
    time = max([now if request.time is None else min(now, request.time), *(e.since for e in open_events)])
    log_event_entry(archive, None, time, request.by, note, now)
    if not current:
        return Result("The site is not in event mode.")
    return Result(
        f"Ended the {current.format_title(zone)}. `damsight report --last event` writes its report."
    )
