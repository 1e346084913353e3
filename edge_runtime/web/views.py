"""Builds the data that the page shows for one site. Times are in milliseconds; NaN becomes null in JSON."""

from typing import Any

from edge_runtime.alerts.alert import LIMIT_CAUSES, Alert
from edge_runtime.alerts.archive_calibration import calibrate_from_archive
from edge_runtime.alerts.events import read_current_event
from edge_runtime.alerts.failure_modes import attach_contexts
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.notification import alert_to_dict
from edge_runtime.alerts.zone_movements import group_zone_movements, map_group_ids
from edge_runtime.readings import Series, Values
from edge_runtime.scoring.score import Score
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.store import downsampling, stored_values
from edge_runtime.store.archive import Archive
from edge_runtime.store.downsampling import LOWER, MEASURED, RANK, STATUSES, TIME, UPPER
from edge_runtime.times import NEVER
from edge_runtime.views.comparison import build_line
from edge_runtime.views.source import FAULT_RANK, ArchiveSource
from edge_runtime.web.readings import list_readings
from edge_runtime.web.surveillance import build_surveillance_overview

_STATUSES_BY_SEVERITY = ("alarm", "watch", "silent", "fault", "unrated", "waiting", "normal")
_SCORE_VALUE_FIELDS = ("measured", "expected", "lower", "upper")
_FIXED_LIMIT_FIELDS = ("low", "watch_low", "watch_high", "high")
MAX_NEIGHBOURS = 5  # other points in the small plot on an alert's card


def build_overview(site: Site, archive: Archive, now: int) -> dict[str, Any]:
    """Return the site's open alerts and the latest state of each channel, most severe first."""
    alerts = attach_contexts(site, AlertLog(archive).list_open_alerts())  # a hub's copies may be outdated
    alert_statuses, scores = _collect_alert_statuses(alerts), archive.get_latest_scores()
    channels, emergencies = [], {a.condition.channel for a in alerts if a.active and a.condition.emergency}
    for index, (name, channel) in enumerate(site.channels.items()):
        row: dict[str, Any] = {"name": name, "place": index, "role": channel.role, "unit": channel.unit}
        row |= _describe_latest_reading(site, archive, name, scores.get(name))
        row["status"] = min(
            row["status"], *alert_statuses.get(name, ["normal"]), key=_STATUSES_BY_SEVERITY.index
        )
        extras = {
            "formula": channel.formula,
            "rebaselines": _list_rebaselines(channel),
            "emergency": name in emergencies,
        }
        channels.append(row | {key: value for key, value in extras.items() if value})
    channels.sort(
        key=lambda row: (
            "emergency" not in row,
            _STATUSES_BY_SEVERITY.index(row["status"]),
            row["role"] != "point",
        )
    )
    group_ids = map_group_ids(group_zone_movements(alerts))
    last_entry = next((number for number, _ in AlertLog(archive).iter_entries()), 0)
    return {
        "name": site.name,
        "timezone": site.timezone.key,
        "now": now,
        "event": read_current_event(archive),
        "version": str((*archive.get_counts(), last_entry)),  # changes whenever any view's data does
        "alerts": (  # lazy: 500 use megabytes
            alert_to_dict(alert, site.timezone, now) | {"group": group_ids[alert.id]} for alert in alerts
        ),
        "channels": channels,
        **build_surveillance_overview(
            site, archive, alerts, {str(row["name"]): str(row["status"]) for row in channels}, now
        ),
    }


def list_latest_readings(
    site: Site, archive: Archive, name: str, last: int, count: int
) -> list[dict[str, Any]]:
    """Return up to `count` readings of channel `name` at or before `last`, newest first."""
    times = archive.get_last_readings(name, last, count).times
    rows = list_readings(site, archive, name, int(times[0]) if len(times) == count else NEVER, last)
    return [row._asdict() for row in reversed(rows[-count:])]


def build_series_view(site: Site, archive: Archive, name: str, first: int, last: int) -> dict[str, Any]:
    """Return the plot data of channel `name` from `first` to `last`.

    It contains the downsampled readings, limits, alert marks, manual readings, states and the water level.
    """
    channel, (rows, is_downsampled) = (
        site.channels[name],
        ArchiveSource(site, archive).read_plot_rows(name, first, last),
    )
    remarks, plotted_times = archive.get_remarks(first, last, name), set(rows[:, TIME].tolist())
    states = (
        (remark.time, archive.get_stored_reading(name, remark.time).state)
        for remark in remarks
        if remark.state
    )
    periods = [*((entry.until, entry.limits) for entry in channel.earlier_limits), (None, channel.limits)]
    view: dict[str, Any] = {
        "readings": _to_columns(rows),
        "thinned": is_downsampled,
        "limits": [
            {"until": until and int(until)} | {key: getattr(limits, key) for key in _FIXED_LIMIT_FIELDS}
            for until, limits in periods
        ],
        "marks": AlertLog(archive).list_raise_times(name, first, last),
        "manual": [remark.time for remark in remarks if remark.time in plotted_times],
        "states": [(time, state) for time, state in states if state],
    }
    for level in set(site.get_channels_with_role("level")) - {name} if len(rows) else ():
        level_rows, _ = ArchiveSource(site, archive).read_plot_rows(
            level, int(rows[0, TIME]), int(rows[-1, TIME])
        )
        level_rows = level_rows[level_rows[:, RANK] == 0]
        unit = site.channels[level].unit
        view["level"] = {
            "time": level_rows[:, TIME].tolist(),
            "measured": level_rows[:, MEASURED].tolist(),
            "unit": unit,
        }
    return view


def compute_departures(
    site: Site, archive: Archive, name: str, first: int, last: int
) -> list[dict[str, Any]]:
    """Return the departures from expected, in band half-widths, of point `name` and of neighbours in its zone."""
    zones = read_zones(site, archive)
    alert_statuses = _collect_alert_statuses(AlertLog(archive).list_open_alerts())
    zone = zones.get(name)
    neighbours = [point for point in site.points if zone and point != name and zones.get(point) == zone]
    neighbours.sort(key=lambda point: not {"watch", "alarm"} & set(alert_statuses.get(point, ())))
    lines = []
    for point in [name, *neighbours[:MAX_NEIGHBOURS]]:
        rows, _ = downsampling.read_downsampled_rows(archive, point, first, last, intervals=60)
        line = build_line(point, rows[(rows[:, UPPER] > rows[:, LOWER]) & (rows[:, RANK] != FAULT_RANK)])
        if len(line.time) or point == name:
            lines.append({"name": point, "time": line.time.tolist(), "away": line.scaled.round(2).tolist()})
    return lines


def read_zones(site: Site, archive: Archive) -> dict[str, str]:
    """Return the zone of each point that has one. A hub knows a model's zones only from the alerts that name them."""
    conditions = (alert.condition for alert in AlertLog(archive).list_open_alerts())
    zones = {condition.channel: condition.zone for condition in conditions if condition.zone}
    zones |= {point: site.channels[point].zone or zones.get(point, "") for point in site.points}
    zones |= stored_values.ZONES.read_value(archive.database)
    return {point: zone for point in site.points if (zone := zones[point])}


def _describe_latest_reading(site: Site, archive: Archive, name: str, score: Score | None) -> dict[str, Any]:
    """Return a channel's latest reading with its score and its manually recorded state."""
    channel, row = site.channels[name], dict[str, Any](status="waiting")
    reading = archive.get_latest_reading(name)
    if channel.role == "point" and score:
        row |= {key: getattr(score, key) for key in ("time", *_SCORE_VALUE_FIELDS, "status", "reason")}
        rebaselined_since_score = channel.rebaseline and channel.rebaseline[-1].since > score.time
        if rebaselined_since_score and score.status in ("watch", "alarm") and score.cause not in LIMIT_CAUSES:
            row |= {"status": "waiting", "reason": "re-baselined, and not read since"}
    elif reading:
        values, faults = calibrate_from_archive(
            site, archive, name, Series.from_arrays([reading.time], [reading.value])
        )
        status, _, reason = faults.get(0, ("waiting" if channel.role == "point" else "normal", "", ""))
        row |= {"time": reading.time, "measured": values.item(), "status": status, "reason": reason}
    if reading:
        row |= {"raw": reading.value, "raw_time": reading.time}
        if archive.get_remarks(row["time"], row["time"], name):
            row["manual"] = True
    time, state = archive.get_latest_state(name)
    return row | ({"state": state, "state_time": time} if state else {})


def _list_rebaselines(channel: Channel) -> list[dict[str, Any]]:
    return [
        {"since": int(entry.since), "shift": entry.shift, "by": entry.by, "note": entry.note}
        for entry in channel.rebaseline
    ]


def _collect_alert_statuses(alerts: list[Alert]) -> dict[str, list[str]]:
    """Return the statuses that active alerts imply, by channel.

    They take precedence over the latest score, since a point in alarm may have become unrated since.
    """
    statuses: dict[str, list[str]] = {}
    for condition in (alert.condition for alert in alerts if alert.active):
        if condition.kind == "behaviour":
            statuses.setdefault(condition.channel, []).append(condition.level)
        elif condition.check in ("silent", "state"):
            statuses.setdefault(condition.channel, []).append(
                "silent" if condition.check == "silent" else "fault"
            )
    return statuses


def _to_columns(rows: Values) -> dict[str, list[Any]]:
    columns = dict(zip(("time", *_SCORE_VALUE_FIELDS), rows[:, TIME:RANK].T.tolist(), strict=True))
    return columns | {"status": [STATUSES[int(rank)] for rank in rows[:, RANK]]}
