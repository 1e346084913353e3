"""Corrects or withdraws a stored reading. The earlier value is retained, and scores and alerts are updated."""

import math

from edge_runtime.actions.action import Result
from edge_runtime.actions.definitions.corrections import CorrectRequest, WithdrawRequest
from edge_runtime.actions.writer import (
    Writer,
    append_note,
    format_stopped_notice,
    require_measured_channel,
    validate_justification,
)
from edge_runtime.alerts.alert import LogEntry
from edge_runtime.readings import Amendment
from edge_runtime.service.control import RequestError
from edge_runtime.store.stored_reading import StoredReading
from edge_runtime.times import DAY, MINUTE, to_iso


def correct_reading(writer: Writer, request: CorrectRequest) -> Result:
    """Replace a reading's value, or restore a withdrawn reading. Return a confirmation, or raise RequestError."""
    if not math.isfinite(request.value):
        raise RequestError("the value must be a finite number")
    return Result(_amend_reading(writer, request, request.value))


def withdraw_reading(writer: Writer, request: WithdrawRequest) -> Result:
    """Withdraw a reading. Return a confirmation, or raise RequestError."""
    return Result(_amend_reading(writer, request, None))


def _amend_reading(writer: Writer, request: WithdrawRequest, value: float | None) -> str:
    name, by, note, now = request.channel, request.by.strip(), request.note.strip(), writer.clock.now()
    require_measured_channel(writer.site, name)
    validate_justification(by, note)
    time, stored = _find_reading(writer, name, request.time)
    reading_label = f"{name} at {to_iso(time, writer.site.timezone)}"
    old_text, new_text = str(stored), "withdrawn" if value is None else f"{value:.12g}"
    if stored.is_withdrawn if value is None else stored.value == value:
        return f"{reading_label} is {new_text} already."
    if request.seen is not None and request.seen != stored.value:
        raise RequestError(f"not done: {reading_label} has been changed meanwhile, and is now {old_text}")
    event = "withdrawn" if value is None else "corrected"
    change = f"was {old_text}" if value is None else f"from {old_text} to {new_text}"
    writer.annunciator.alert_log.append_entries(
        [LogEntry(now, event, channel=name, time=time, by=by, note=append_note(change, note))]
    )
    writer.amend_readings([Amendment(name, time, now, stored.value, value, stored.origin, by, note)])
    return f"{event.capitalize()}: {reading_label}, {change}.{format_stopped_notice(writer)}"


def _find_reading(writer: Writer, name: str, time: int) -> tuple[int, StoredReading]:
    """Return the time and stored state of the reading at `time`, or of the only one in the following minute, since
    operators omit the seconds.
    """
    archive, zone = writer.store.archive, writer.site.timezone
    nearby_times = archive.get_entry_times(name, time - DAY, time + DAY)
    matches = (
        [time]
        if time in nearby_times
        else [candidate_time for candidate_time in nearby_times if 0 <= candidate_time - time < MINUTE]
    )
    if len(matches) == 1:
        return matches[0], archive.get_stored_reading(name, matches[0])
    nearest_times = sorted(sorted(nearby_times, key=lambda candidate_time: abs(candidate_time - time))[:3])
    times_text = ", ".join(to_iso(candidate_time, zone) for candidate_time in nearest_times)
    hint = times_text and f"; the nearest {'is' if len(nearest_times) == 1 else 'are'} at {times_text}"
    raise RequestError(f"{name} has no reading at {to_iso(time, zone)}{hint}")
