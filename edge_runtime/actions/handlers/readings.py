"""Stores manual readings, singly or as a round."""

import math
from collections import defaultdict

from msgspec.structs import replace

from edge_runtime.actions.action import Result
from edge_runtime.actions.definitions.readings import (
    EnterRequest,
    ManualReading,
    RefusedReading,
    RoundRequest,
    RoundResult,
)
from edge_runtime.actions.handlers.inspections import build_inspection_entry, store_inspection_entries
from edge_runtime.actions.writer import Writer, append_note, format_stopped_notice, require_measured_channel
from edge_runtime.alerts.alert import MAX_NOTE_LENGTH, LogEntry, validate_author_and_note
from edge_runtime.clock import is_unset
from edge_runtime.errors import DamsightError
from edge_runtime.protocol.release import replace_unprintable
from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.service.control import RequestError
from edge_runtime.store.log import REMARK_EVENT, LogTable
from edge_runtime.times import HOUR, to_iso


def enter_reading(writer: Writer, request: EnterRequest) -> Result:
    """Store one manual reading. Raises DamsightError if it is invalid or conflicts with a stored one."""
    reading = request.to_reading()
    time = _validate_reading(writer, reading, request.by)
    description = f"{reading.channel} = {reading.format_value()} at {to_iso(time, writer.site.timezone)}"
    if _is_new(writer, time, reading):
        _store_readings(writer, {(reading.channel, time): reading}, request.by)
        summary = f"Stored {description}.{format_stopped_notice(writer)}"
    else:
        summary = f"Already stored: {description}."
    return Result(" ".join([summary, *_store_findings(writer, [(time, reading)], request.by)]))


def enter_round(writer: Writer, request: RoundRequest) -> RoundResult:
    """Store the valid readings of a round, and log each refused one with its value. Resending stores nothing twice.

    A remark with neither a value nor a state goes to the log, so that its time stays free for a reading.
    The round's note goes to the readings that have none. Raises DamsightError if its name or note is invalid.
    """
    validate_author_and_note(request.by, request.note)
    readings = [replace(reading, note=reading.note or request.note) for reading in request.readings]
    new_indices: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    reasons, valid_readings, remark_count = {}, [], 0
    for index, reading in enumerate(readings):
        try:
            is_remark = reading.value is None and not reading.state and request.readings[index].note.strip()
            time = (_validate_entry if is_remark else _validate_reading)(writer, reading, request.by)
            valid_readings.append((time, reading))
            if is_remark:
                remark_count += _log_remark(writer, time, reading, request.by)
            elif _is_new(writer, time, reading):
                new_indices[reading.channel, time].append(index)
        except DamsightError as error:
            reasons[index] = str(error).removeprefix("not stored: ")
    for (channel, _), indices in new_indices.items():
        if len({readings[index] for index in indices}) > 1:
            reasons |= dict.fromkeys(indices, f"{channel} has two different readings for one time")
    new_readings = {key: readings[index] for key, (index, *_) in new_indices.items() if index not in reasons}
    _store_readings(writer, new_readings, request.by)

    refused = [RefusedReading(index, readings[index], reason) for index, reason in sorted(reasons.items())]
    lines = [f"{entry.reading.format_summary(writer.site.timezone)}: {entry.reason}" for entry in refused]
    _log_refusals(writer, refused, lines, request.by)
    new_count, repeat_count = (
        len(new_readings),
        len(readings) - len(new_readings) - remark_count - len(refused),
    )
    summary = f"Stored {new_count} reading{'s' * (new_count != 1)}"
    summary += f" and {remark_count} remark{'s' * (remark_count != 1)}." if remark_count else "."
    summary += f" {repeat_count} had been stored already." * bool(repeat_count)
    summary += format_stopped_notice(writer) * bool(new_count)
    summary = " ".join([summary, *_store_findings(writer, valid_readings, request.by)])
    return RoundResult("\n".join([summary, *(f"Not stored: {line}" for line in lines)]), refused)


def _store_findings(writer: Writer, readings: list[tuple[int, ManualReading]], by: str) -> list[str]:
    """Store the findings of `readings`, each paired with its time, and return the sentences that confirm them."""
    now = writer.clock.now()
    entries = [
        build_inspection_entry(r.channel, r.finding, time, r.by or by, r.note.strip(), now)
        for time, r in readings
        if r.finding
    ]
    return store_inspection_entries(writer, entries)[1:]


def _log_remark(writer: Writer, time: int, remark: ManualReading, by: str) -> bool:
    """Log the note of `remark`. Return False if it is logged already."""
    note = remark.note.strip()
    if LogTable(writer.store.archive).has_remark(remark.channel, time, note):
        return False
    reader = (remark.by or by).strip()
    entry = LogEntry(
        writer.clock.now(), REMARK_EVENT, channel=remark.channel, time=time, by=reader, note=note
    )
    writer.annunciator.alert_log.append_entries([entry])
    return True


def _log_refusals(writer: Writer, refused: list[RefusedReading], lines: list[str], by: str) -> None:
    entries = []
    for reading, line in zip((entry.reading for entry in refused), lines, strict=True):
        channel = reading.channel if reading.channel in writer.site.channels else ""
        note = replace_unprintable(line + f" (note: {reading.note})" * bool(reading.note))[:MAX_NOTE_LENGTH]
        entries.append(LogEntry(writer.clock.now(), "not stored", channel=channel, by=by.strip(), note=note))
    writer.annunciator.alert_log.append_entries(entries)


def _validate_reading(writer: Writer, reading: ManualReading, by: str) -> int:
    """Return the time of `reading`, whose reader defaults to `by`. Raises DamsightError if a field is invalid."""
    time = _validate_entry(writer, reading, by)
    if not (reading.state if reading.value is None else math.isfinite(reading.value)):
        raise RequestError(f"{reading.channel} needs a value that is a finite number, or a state")
    return time


def _validate_entry(writer: Writer, reading: ManualReading, by: str) -> int:
    """Validate like `_validate_reading`, except for the value and the state."""
    clock = writer.clock
    validate_author_and_note(reading.by or by, reading.note)
    require_measured_channel(writer.site, reading.channel)
    if reading.finding and not reading.note.strip():
        raise RequestError(f"say in a note what you found at {reading.channel}")
    if reading.time is None and clock.is_behind:
        raise RequestError("this computer's clock is wrong: give the reading's time")
    time = clock.now() if reading.time is None else reading.time
    # A date mistyped as tomorrow would mask the channel's correct readings until then.
    if is_unset(time) or time > (clock.get_horizon() if clock.is_behind else clock.now() + HOUR):
        raise RequestError(
            "the time is in the future, or too far back to be meant: check the date and the gateway's clock"
        )
    if time <= writer.store.checkpoints.dropped_until:
        raise RequestError("not stored: older than the history that is kept")
    return time


def _store_readings(writer: Writer, new_readings: dict[tuple[str, int], ManualReading], by: str) -> None:
    """Store and log `new_readings`, which are keyed by channel and time."""
    archive, now = writer.store.archive, writer.clock.now()
    by_origin: dict[str, list[Reading]] = {}
    amendments, remarks, entries = [], [], []
    for (name, time), reading in new_readings.items():
        reader, note = (reading.by or by).strip(), reading.note.strip()
        if reading.value is not None and archive.get_stored_reading(name, time).is_withdrawn:
            amendments.append(Amendment(name, time, now, None, reading.value, "", reader, note))
        elif reading.value is not None:
            origin = f"manual: {reader}" + (f" ({note})" if note else "")
            by_origin.setdefault(origin, []).append(Reading(name, time, reading.value))
        remarks.append(Remark(name, time, reader, note, reading.state))
        description = reading.format_value() + (f", read by {reader}" if reader != by.strip() else "")
        entries.append(
            LogEntry(
                now, "entered", channel=name, time=time, by=by.strip(), note=append_note(description, note)
            )
        )
    for origin, readings in by_origin.items():
        writer.ingest_readings(readings, origin)
    writer.amend_readings(amendments)
    writer.store_remarks(remarks)
    writer.annunciator.alert_log.append_entries(entries)


def _is_new(writer: Writer, time: int, reading: ManualReading) -> bool:
    """Return False for a duplicate of a stored reading. Raises RequestError if a different one is stored at `time`."""
    stored = writer.store.archive.get_stored_reading(reading.channel, time)
    if stored.is_repeated_by(reading.value, reading.state):
        if later_change := stored.describe_amendment(reading.value):
            raise RequestError(
                f"{replace(reading, time=time).format_summary(writer.site.timezone)} had been stored, "
                f"but {later_change}: correct it to bring it back"
            )
        if reading.state == "turbid" != stored.state:
            raise RequestError(
                f"not stored: {reading.channel} has this reading without a state: give another time"
            )
        return False
    if conflict := stored.describe_conflict(reading.value):
        raise RequestError(
            f"not stored: {reading.channel} at {to_iso(time, writer.site.timezone)}: {conflict}"
        )
    return True
