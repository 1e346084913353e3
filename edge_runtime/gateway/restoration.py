"""Executes a hub's `restore` order. It only adds what the gateway lacks, so an order may be repeated."""

from edge_runtime.actions.action import Result
from edge_runtime.actions.definitions.restoration import RestoreRequest
from edge_runtime.alerts import inspections
from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.restored_data import RESTORED_EVENTS, RestoredRebaseline, decode_restored_data
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.protocol import messages
from edge_runtime.readings import Amendment, Remark
from edge_runtime.service.control import RequestError
from edge_runtime.site.channels import Rebaseline
from edge_runtime.site.values import Since
from edge_runtime.store import stored_values
from edge_runtime.store.effective_site import load_rebaselines, save_rebaselines
from edge_runtime.store.events import LAST_ANNOUNCED, list_event_rows


def restore_data(request: RestoreRequest, gateway: Gateway) -> Result:
    """Add the content of `request` to `gateway`. Raises RequestError, having changed nothing, if it is malformed."""
    try:
        data = decode_restored_data(request.content)
        batches = [
            messages.decode_readings(bytes(payload))
            for level, payload in data.messages
            if level == messages.READINGS
        ]
        records = [
            messages.decode_record(bytes(payload))
            for level, payload in data.messages
            if level == messages.RECORD
        ]
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the content of the order is malformed: {error}") from None
    if any(
        alert.site != gateway.site.name or alert.state == "closed" or alert.condition.kind != "behaviour"
        for alert in data.alerts
    ):
        raise RequestError("the order contains an alert that is no open behaviour alert of this site")
    if any(entry.event not in RESTORED_EVENTS for entry in data.entries):
        raise RequestError(f"the order contains a log entry whose event is none of {RESTORED_EVENTS}")
    _restore_log_entries(gateway, data.entries)
    for rebaseline in data.rebaselines:
        _restore_rebaseline(gateway, rebaseline)
    if data.rebaselines:
        gateway.refresh_site()
    for alert in data.alerts:
        gateway.alert_engine.restore_alert(alert)
    for readings, origin in batches:
        gateway.ingest_readings(readings, origin)
    amendments = [amendment for record_amendments, _ in records for amendment in record_amendments]
    _restore_manual_entries(gateway, amendments, [remark for _, remarks in records for remark in remarks])
    return Result(f"Restored {request.note}.")


def _restore_manual_entries(gateway: Gateway, amendments: list[Amendment], remarks: list[Remark]) -> None:
    archive, dropped_until = gateway.store.archive, gateway.store.checkpoints.dropped_until
    amendments = [amendment for amendment in amendments if amendment.time > dropped_until]
    gateway.store_remarks(remarks)
    gateway.ingestion.amend_readings(amendments, are_restored=True)
    # A withdrawal does not remove a score that was computed after it, so it is repeated for such a score.
    gateway.amend_readings(
        [
            amendment._replace(old=None)
            for amendment in amendments
            if amendment.new is None
            and archive.get_stored_reading(amendment.channel, amendment.time).is_withdrawn
            and archive.get_point_scores(amendment.channel, amendment.time, amendment.time)
        ]
    )


def _restore_log_entries(gateway: Gateway, entries: list[LogEntry]) -> None:
    """Append the missing `entries`. An inspection among them takes effect if it is its item's latest."""
    archive, alert_log, now = gateway.store.archive, gateway.annunciator.alert_log, gateway.clock.now()
    entries = sorted(
        (entry for entry in entries if not alert_log.has_entry(entry)), key=lambda entry: entry.at
    )
    alert_log.append_entries(entries)
    for name in dict.fromkeys(entry.channel for entry in entries):
        for entry in inspections.read_latest_inspections(archive, name):
            if entry in entries:
                dated_entry = entry._replace(at=now, time=inspections.get_effective_time(entry))
                inspections.apply_inspection(gateway.annunciator.active_alerts, gateway.site, dated_entry)
    if (rows := list_event_rows(archive)) and rows[-1] in entries:  # it was announced at the time
        LAST_ANNOUNCED.write_value(archive.database, rows[-1][0])


def _restore_rebaseline(gateway: Gateway, restored: RestoredRebaseline) -> None:
    """Add or remove a re-baseline, unless an operator has made a later one, which already includes its shift."""
    entry, database, alert_log = restored.entry, gateway.store.database, gateway.annunciator.alert_log
    point, since = entry.channel, Since(entry.time or 0)
    stored = load_rebaselines(database, point)
    if alert_log.has_entry(entry) or any(other.since > since for other in stored):
        return
    added = [] if restored.is_undone else [Rebaseline(since, restored.shift, restored.by, restored.note)]
    save_rebaselines(database, point, [*(other for other in stored if other.since != since), *added])
    alert_log.append_entries([entry])
    if point in gateway.store.archive.channels:
        gateway.store.checkpoints.mark_stale(int(since), [point])
        pending = stored_values.PENDING_REEVALUATIONS
        pending.write_value(database, [*pending.read_value(database), (point, None, entry.by, entry.note)])
