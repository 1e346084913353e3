"""One movement of a zone is one alert that names its points, and has the id of the point that moved first.

Each point keeps its own record, so that its limits, its worsening and its end are still judged by its own readings.
Whatever lists, counts, publishes, repeats or acknowledges alerts goes through `group_zone_movements`.
"""

from collections.abc import Iterable
from itertools import batched

from msgspec.structs import replace

from edge_runtime.alerts.alert import LIMIT_CAUSES, Alert
from edge_runtime.alerts.lifecycle import ANNOUNCEMENT_EVENTS

ZONE_MOVED = "zone moved"  # the log event of a movement that has begun, or gained a point
MAX_GROUP_SIZE = 50  # bounds the list of points in its summary and details


def group_zone_movements(alerts: Iterable[Alert]) -> list[list[Alert]]:
    """Group the alerts of points that moved with their zone, if they are at one level and in one state.

    Any other alert, such as an emergency or a passed limit, is a group by itself. A group starts with the point
    that moved first, and takes the position of its first member in `alerts`.
    """
    groups: dict[object, list[Alert]] = {}
    for alert in alerts:
        condition = alert.condition
        is_member = condition.zone and condition.company == "zone" and not alert.disputed
        is_separate = alert.is_emergency or condition.cause in LIMIT_CAUSES or condition.limit is not None
        key = (condition.zone, condition.level, alert.peak, alert.state, alert.active, alert.action)
        groups.setdefault(key if is_member and not is_separate else alert.id, []).append(alert)
    return [
        list(batch)
        for group in groups.values()
        for batch in batched(
            sorted(group, key=lambda a: (a.since, a.condition.channel)), MAX_GROUP_SIZE, strict=False
        )
    ]


def list_group_leaders(alerts: Iterable[Alert]) -> list[Alert]:
    """Return the first alert of each group, so that a zone's movement is counted once."""
    return [group[0] for group in group_zone_movements(alerts)]


def map_group_ids(groups: Iterable[list[Alert]]) -> dict[str, str]:
    """Return the id of each alert's group, by the alert's id."""
    return {alert.id: group[0].id for group in groups for alert in group}


def include_zone_members(alerts: Iterable[Alert], ids: list[str]) -> list[str]:
    """Return `ids`, and the ids of the `alerts` that are grouped with one of them and have already been notified."""
    groups = (group for group in group_zone_movements(alerts) if any(alert.id in ids for alert in group))
    return [
        *ids,
        *(alert.id for group in groups for alert in group if not alert.news and alert.id not in ids),
    ]


def extend_announcements(open_alerts: Iterable[Alert], pending_alerts: list[Alert]) -> list[Alert]:
    """Return `pending_alerts` with each announcement extended to its group, so that the message names all points."""
    alerts = {alert.id: alert for alert in pending_alerts}
    for group in group_zone_movements(alerts.get(alert.id, alert) for alert in open_alerts):
        events = (alerts[alert.id].news for alert in group if alert.id in alerts)
        if event := next((event for event in events if event in ANNOUNCEMENT_EVENTS), None):
            alerts |= {alert.id: replace(alert, news=event) for alert in group}
    return list(alerts.values())
