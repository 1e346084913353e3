"""The changes to the record in the period: people's edits, the readers' remarks, and the monitoring's interruptions."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from edge_runtime.alerts import assessments
from edge_runtime.alerts.alert import LogEntry
from edge_runtime.site.channels import Channel, Limits
from edge_runtime.store.log import REMARK_EVENT
from edge_runtime.times import NEVER, format_duration
from trainer.reports.formatting import format_date
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.periodic.wording import rewrite_reason

Category = Literal["edit", "remark", "monitoring"]

# The log events that change a channel's readings, or how they are judged.
_EDIT_EVENTS = (
    "corrected",
    "withdrawn",
    "rebaselined",
    "rebaseline undone",
    "drift accepted",
    "site file changed",
)
# Those that neither change the record nor interrupt monitoring. What an order changes has its own entry.
_ROUTINE_EVENTS = ("entered", "sent", "order ", "fetched again", "history loaded", *assessments.EVENTS)


class RecordChange(NamedTuple):
    """A correction, a re-baseline, a change of limits, or the like."""

    time: int  # of the reading, or from which the change applies
    channel: str
    what: str
    detail: str
    by: str = ""
    at: int | None = None  # when it was made, where the log says so
    category: Category = "edit"


def list_record_changes(record: ReportRecord) -> list[RecordChange]:
    """Return the changes that were made in the period or that affect its readings, in time order."""
    period = record.period
    logged_changes = [
        _convert_log_entry(entry)
        for entry in record.log or []
        if not entry.alert
        and not entry.event.startswith(_ROUTINE_EVENTS)
        and (period.contains_time(entry.at) or period.contains_time(entry.time))
    ]
    # Deduplicate: a failing notification route is logged at every attempt.
    logged_changes = list(
        {(*item[1:4], item.by and item.at): item for item in reversed(logged_changes)}.values()
    )
    logged_keys = {(item.channel, item.what) for item in logged_changes}
    site_file_changes = [
        change
        for name, channel in record.site.channels.items()
        for change in _iter_site_file_changes(name, channel, record)
        if (name, change.what) not in logged_keys
    ]
    remarks = [
        RecordChange(
            item.time,
            item.channel,
            "remark",
            ": ".join(filter(None, (item.state, item.text))),
            item.by,
            category="remark",
        )
        for item in record.remarks
        if (item.state or item.text) and period.contains_time(item.time)
    ]
    return sorted([*logged_changes, *site_file_changes, *remarks], key=lambda item: (item.time, item.channel))


def _convert_log_entry(entry: LogEntry) -> RecordChange:
    detail = rewrite_reason(entry.note).removeprefix(f"channels.{entry.channel}.")
    what = (
        "limits changed"
        if entry.event == "site file changed" and detail.startswith("limits.")
        else entry.event
    )
    category: Category = "edit" if entry.channel and entry.event in _EDIT_EVENTS else "monitoring"
    if entry.event == REMARK_EVENT:
        what, detail, category = "remark", entry.note, "remark"
    time = entry.at if entry.time is None else entry.time
    return RecordChange(
        time, entry.channel, what, detail.removeprefix("limits."), entry.by, entry.at, category
    )


def _iter_site_file_changes(name: str, channel: Channel, record: ReportRecord) -> Iterator[RecordChange]:
    period, timezone = record.period, record.site.timezone
    for rebaseline in channel.rebaseline:
        if period.contains_time(rebaseline.since):
            detail = f"expected moved by {rebaseline.shift:+.4g}{channel.suffix}: {rebaseline.note}"
            yield RecordChange(rebaseline.since, name, "rebaselined", detail, rebaseline.by)
    for calibration in channel.calibration:
        if calibration.since != NEVER and period.contains_time(calibration.since):
            detail = f"scale {calibration.scale:g}, zero {calibration.zero:g}, offset {calibration.offset:g}"
            yield RecordChange(
                calibration.since, name, "calibrated", f"{detail}: {calibration.note}".removesuffix(": ")
            )
    for excluded in channel.exclude:
        if excluded.since <= period.last and excluded.until >= period.first:
            detail = (
                f"readings up to {format_date(excluded.until, timezone)} count as invalid: {excluded.note}"
            )
            yield RecordChange(excluded.since, name, "excluded", detail.removesuffix(": "))
    limits = [*(item.limits for item in channel.earlier_limits), channel.limits]
    for entry, (old, new) in zip(channel.earlier_limits, pairwise(limits), strict=True):
        if period.contains_time(entry.until + 1):
            old_parts, new_parts = (format_limits(item).split(", ") for item in (old, new))
            removed, added = (
                [part for part in a if part not in b]
                for a, b in ((old_parts, new_parts), (new_parts, old_parts))
            )
            detail = f"from {', '.join(removed) or 'none'} to {', '.join(added) or 'none'}"
            yield RecordChange(entry.until + 1, name, "limits changed", detail)


def format_limits(limits: Limits) -> str:
    """Describe the finite `limits` as comma-separated text, such as "alarm above 70". It is empty if there are
    none.
    """
    fixed = {
        "alarm below": limits.low,
        "watch below": limits.watch_low,
        "watch above": limits.watch_high,
        "alarm above": limits.high,
    }
    descriptions = [f"{name} {limit:.12g}" for name, limit in fixed.items() if math.isfinite(limit)]
    if math.isfinite(limits.rate):
        descriptions.append(f"alarm at a change of {limits.rate:.12g} in {format_duration(limits.per)}")
    return ", ".join(descriptions)
