"""Build the fleet table: one row per site, most urgent first. The cost is independent of the history's length."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edge_runtime.alerts.alert import MUTED_STATES, UNACKNOWLEDGED_STATES, Alert, sort_by_severity
from edge_runtime.alerts.notification import format_group_summary
from edge_runtime.alerts.zone_movements import group_zone_movements
from edge_runtime.protocol.release import replace_unprintable
from edge_runtime.protocol.status import Status
from edge_runtime.store.database import Database
from edge_runtime.store.fleet import iter_encoded_alerts, read_site_names
from edge_runtime.store.outbox import BROKER
from edge_runtime.store.sites import HUB
from edge_runtime.store.store import DATABASE_FILENAME, Store, open_store
from edge_runtime.times import DAY, NEVER, YEAR, format_duration
from export.hub.contact import Contact, read_contacts
from export.hub.settings import HubError
from export.hub.summaries import EventSummary, LevelSummary, Names, SiteSummary, read_summaries

STATES = ("alarm", "silent", "watch", "unknown", "unrated", "normal")
_POINT_COUNTING_VERSIONS = ("0.1.", "0.2.")  # their heartbeats count each point of a zone's movement
RETRAIN_AFTER = YEAR + 90 * DAY  # of readings: a year to train on, plus time to validate the candidate


class FleetRow(msgspec.Struct, kw_only=True):
    """The summary of one site. Times are milliseconds since 1970."""

    site: str
    id: int
    state: str
    kind: str | None  # of the alerts that give it that state
    heard: int | None
    silent: bool
    running: bool
    model: str | None
    model_sha256: str | None
    due: bool  # for retraining
    emergency: bool  # whether a point is in an emergency, or one is unanswered
    alarms: int
    watches: int
    unacknowledged: int
    handling: str  # acknowledgement state of the alerts, as text
    error: float | None
    trend_summary: str
    trends: dict[str, str]  # the most significant, by point
    complete: bool  # whether the hub's copy has no known gaps
    orders: int  # the number of orders without a receipt
    refused_orders: int  # the number that nobody has seen yet
    takes_orders_from: list[str]
    remarks: list[str]
    # The fields of `SiteSummary`
    newest_reading: int | None
    level: LevelSummary | None
    overdue_readings: Names | None
    overdue_inspections: Names | None
    recent_changes: list[str]
    event: EventSummary | None
    rank: int  # lower is more urgent


@contextmanager
def open_hub_store(state: Path) -> Iterator[Store]:
    """Yield the read-only store in the directory `state`. Raises `HubError` if it is not a hub's."""
    if not (state / DATABASE_FILENAME).is_file():
        raise HubError(f"no hub has run in {state} yet")
    with open_store(state) as store:
        if store.archive.site != HUB:
            raise HubError(f"{state} is the state directory of a gateway, not of a hub")
        yield store


def is_retraining_due(status: Status, after: int = RETRAIN_AFTER) -> bool:
    """Return whether the newest reading is past `model_due`, or `after` milliseconds past the training data.

    Reading times are used instead of the clock, because a gateway without new readings has nothing to train on.
    """
    if status.model_due is None or status.model_trained_until is None:
        return False
    return (status.newest_reading or NEVER) >= min(status.model_due, status.model_trained_until + after)


def is_hub_receiving(hub_status: Status) -> bool:
    """Return whether gateway messages can currently reach the hub's database."""
    return hub_status.running and not hub_status.problems.keys() & {BROKER, "disk"}


def read_open_alerts(database: Database) -> defaultdict[int, list[Alert]]:
    """Return the alerts that are not closed, by site id."""
    alerts, decode = defaultdict(list), msgspec.json.Decoder(Alert).decode
    for site_id, content in iter_encoded_alerts(database):
        if (alert := decode(content)).state != "closed":
            alerts[site_id].append(alert)
    return alerts


def read_fleet(database: Database, is_receiving: bool = True) -> list[FleetRow]:
    """Return one row per site, most urgent first. Unless `is_receiving`, no site's state is "normal"."""
    site_ids = {name: site_id for site_id, name in read_site_names(database).items()}
    alerts, summaries = read_open_alerts(database), read_summaries(database)
    silence_alerts = {alert.condition.channel: alert for alert in alerts[site_ids[HUB]] if alert.active}
    rows = [
        _build_fleet_row(
            site,
            site_ids[site],
            contact,
            summaries.get(site) or SiteSummary(),
            alerts[site_ids[site]],
            silence_alerts.get(site),
            is_receiving,
        )
        for site, contact in read_contacts(database).items()
        if site in site_ids  # otherwise the site was added after the first query
    ]
    return sorted(
        rows,
        key=lambda row: (
            row.rank,
            not row.unacknowledged,
            not row.event,
            not row.remarks,
            not (row.overdue_readings or row.overdue_inspections),
            not row.due,
            row.site,
        ),
    )


def _build_fleet_row(
    site: str,
    site_id: int,
    contact: Contact,
    summary: SiteSummary,
    alerts: list[Alert],
    silence_alert: Alert | None,
    is_receiving: bool,
) -> FleetRow:
    status = contact.status or Status(site=site)
    point_alarm_count = sum(alert.active and alert.condition.level == "alarm" for alert in alerts)
    groups = {group[0].id: group for group in group_zone_movements(alerts)}
    alerts = [group[0] for group in groups.values()]
    active_alarms = [alert for alert in alerts if alert.active and alert.condition.level == "alarm"]
    # The heartbeat may count alarms whose messages were lost.
    counts_points = (status.version or "").startswith(_POINT_COUNTING_VERSIONS)
    received_alarm_count = point_alarm_count if counts_points else len(active_alarms)
    missing_alarm_count = max(0, status.alerts.get("alarm", 0) - received_alarm_count) * (
        (status.time or NEVER) > contact.alerted
    )
    # Includes ended, unacknowledged alarms.
    alarms, watches = (
        len(active_alarms) + missing_alarm_count,
        len(alerts) - len(active_alarms),
    )
    silent = silence_alert is not None and silence_alert.state not in MUTED_STATES
    # After a disk failure a gateway still sends heartbeats, but cannot score or send alerts.
    is_scoring = status.running and not silence_alert and "disk" not in status.problems
    all_normal = is_scoring and status.points.keys() == {"normal"}
    conditions = (alarms, silent, watches, not is_receiving, not all_normal, True)
    state = next(name for name, met in zip(STATES, conditions, strict=True) if met)
    behaviour_alerts = [alert for alert in alerts if alert.condition.kind == "behaviour"]
    dam_in_alarm = missing_alarm_count or any(alert.condition.kind == "behaviour" for alert in active_alarms)
    # Any behaviour alert, even a watch, ranks above any instrument alert.
    emergency = any(alert.is_emergency for alert in alerts)
    urgency_conditions = (emergency, dam_in_alarm, silent, behaviour_alerts, True)
    rank = next(index for index, met in enumerate(urgency_conditions) if met) * len(STATES) + STATES.index(
        state
    )
    sorted_alerts = sort_by_severity(active_alarms or alerts)
    displayed_alerts = {
        alert.id: alert for alert in (*sort_by_severity(behaviour_alerts)[:1], *sorted_alerts[:1])
    }.values()
    remarks = [
        "over: " * (not alert.active) + format_group_summary(groups[alert.id]) for alert in displayed_alerts
    ]
    remarks += [
        f"alarms that the gateway reports but the hub has not received: {missing_alarm_count}"
    ] * bool(missing_alarm_count)
    return FleetRow(
        site=site,
        id=site_id,
        state=state,
        kind="behaviour" if dam_in_alarm else sorted_alerts[0].condition.kind if sorted_alerts else None,
        heard=contact.heard if contact.status else None,
        silent=silent,
        running=status.running,
        model=status.model,
        model_sha256=status.model_sha256,
        due=is_retraining_due(status),
        emergency=emergency,
        alarms=alarms,
        watches=watches,
        unacknowledged=sum(alert.state in UNACKNOWLEDGED_STATES for alert in alerts),
        handling=_describe_handling(sorted_alerts),
        error=contact.recent_error,
        trend_summary=_summarise_trends(status),
        trends=status.trends,
        complete=not contact.behind,
        orders=contact.orders,
        refused_orders=contact.refused_orders,
        takes_orders_from=status.operators,
        remarks=remarks + _collect_remarks(contact, status, silence_alert),
        rank=rank,
        **msgspec.structs.asdict(summary),
    )


def _describe_handling(alerts: list[Alert]) -> str:
    """Return "unacknowledged" if any of `alerts` is, otherwise the first alert's state and who set it."""
    if not alerts:
        return ""
    if any(alert.state in UNACKNOWLEDGED_STATES for alert in alerts):
        return "unacknowledged"
    return f"{alerts[0].state.replace('_', ' ')} by {alerts[0].by}"


def _summarise_trends(status: Status) -> str:
    if not status.trending:
        return ""
    acceleration_note = f", {status.quickening} quickening" * bool(status.quickening)
    return f"{status.trending} trend{'s' * (status.trending > 1)}{acceleration_note}"


def _collect_remarks(contact: Contact, status: Status, silence_alert: Alert | None) -> list[str]:
    remarks = [contact.loss] * bool(contact.loss)
    remarks += [f"{component}: {text}" for component, text in status.problems.items()]
    remarks += [
        f"release {report}"
        for report in status.updates.reports
        if report.outcome not in ("activated", "rolled_back")
    ]
    if silence_alert and silence_alert.state in MUTED_STATES:
        remarks.append(
            f"the alarm about its silence is {silence_alert.state.replace('_', ' ')}: {silence_alert.note}"
        )
    if contact.status and not status.running:
        remarks.append("the gateway was stopped")
    for label, count, summaries in (
        ("REFUSED order", contact.refused_orders, contact.refusal_summaries),
        ("order waiting", contact.orders, contact.order_summaries),
    ):
        remarks += [f"{label}: {summary}" for summary in summaries]
        remarks += [f"{label}: {count - len(summaries)} more"] * (count > len(summaries))
    remarks += [f"waiting: {contact.release}"] * bool(contact.release)
    return [*remarks, contact.behind] if contact.behind else remarks


def format_fleet_table(rows: list[FleetRow], now: int) -> str:
    """Format `rows` as an aligned text table, with contact times relative to `now`."""
    cells = [
        (
            "site",
            "state",
            "handling",
            "contact",
            "reading",
            "level",
            "overdue",
            "model",
            "retrain",
            "alarms",
            "watches",
            "error",
            "",
        )
    ]
    cells += [
        (
            row.site,
            format_state(row),
            replace_unprintable(row.handling)[:40],
            format_age(row.heard, now),
            format_age(row.newest_reading, now),
            f"{row.level.value:.2f} {row.level.position}".rstrip() if row.level else "",
            str(sum(names.count for names in (row.overdue_readings, row.overdue_inspections) if names) or ""),
            replace_unprintable(row.model or "none")[:40],
            "due" * row.due,
            str(row.alarms or ""),
            str(row.watches or ""),
            "" if row.error is None else f"{row.error:.1f}",
            replace_unprintable(_format_remarks(row))[:300],
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in cells)


def format_age(time: int | None, now: int) -> str:
    """Return how long before `now` the `time` was, or "never" for None."""
    return "never" if time is None else f"{format_duration(max(0, now - time))} ago"


def _format_remarks(row: FleetRow) -> str:
    event_text = f"event mode ({row.event.event.kind})" if row.event else ""
    week_text = f"last week: {'; '.join(row.recent_changes)}" if row.recent_changes else ""
    return "; ".join(filter(None, [event_text, *row.remarks, row.trend_summary, week_text]))


def format_state(row: FleetRow) -> str:
    """Return the row's state, with the kind of an alert that is not about the dam."""
    show_kind = row.state in ("alarm", "watch") and row.kind != "behaviour" and not row.emergency
    return (
        ("EMERGENCY" if row.emergency else row.state)
        + f" ({row.kind})" * show_kind
        + ", silent" * (row.silent and row.state != "silent")
    )
