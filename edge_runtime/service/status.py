"""Builds a service's `Status`, for the `status` and `health` commands, the heartbeat and the page."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from edge_runtime.protocol.status import Status
from edge_runtime.service.control import RequestError, ServiceNotRunningError, call_service

if TYPE_CHECKING:
    from edge_runtime.alerts.alert import Alert
    from edge_runtime.scoring.score import Score
    from edge_runtime.store.store import Store


def build_stored_status(store: Store, latest_scores: Iterable[Score], alerts: Iterable[Alert]) -> Status:
    """Return a `Status` with the fields that come from `store`, `latest_scores` and the open `alerts`."""
    from edge_runtime.alerts.alert import UNACKNOWLEDGED_STATES
    from edge_runtime.alerts.zone_movements import list_group_leaders
    from edge_runtime.store import stored_values
    from edge_runtime.times import NEVER

    stored, scored, _ = store.archive.get_counts()
    newest = max((statistics.newest for statistics in store.archive.channels.values()), default=NEVER)
    model, alerts = stored_values.MODEL.read_value(store.database), list_group_leaders(alerts)
    dropped = stored_values.DROPPED.read_value(store.database)
    return Status(
        site=store.archive.site,
        timezone=store.zone.key,
        **(msgspec.structs.asdict(model) if model else {}),
        stored=stored - dropped,
        dropped=dropped,
        scored=scored,
        refused=store.quarantine.refused_count,
        early=store.quarantine.early_count,
        rescoring=store.checkpoints.stale_since is not None,
        newest_reading=None if newest == NEVER else newest,
        points=dict(Counter(score.status for score in latest_scores)),
        alerts=dict(Counter(alert.condition.level for alert in alerts if alert.active)),
        unacknowledged=sum(alert.state in UNACKNOWLEDGED_STATES for alert in alerts),
        outbox=store.outbox.count_pending(),
        database_bytes=store.database.bytes_used,
    )


def read_status(state_directory: Path) -> Status:
    """Request the status from the running service, or read it from the database if that fails.

    Do not call it from the service's own loop, which would have to answer the request.
    """
    try:
        return msgspec.convert(call_service(state_directory, "status", {}, timeout_seconds=20), Status)
    except RequestError as error:
        from edge_runtime.alerts.log import AlertLog
        from edge_runtime.store.recovery import describe_database_damage
        from edge_runtime.store.store import open_store

        with open_store(state_directory) as store:
            status = build_stored_status(
                store, store.archive.get_latest_scores().values(), AlertLog(store.archive).list_open_alerts()
            )
        if damage := describe_database_damage(state_directory):
            status.problems["database"] = damage
        status.problems["service"] = (
            "the gateway is not running" if isinstance(error, ServiceNotRunningError) else str(error)
        )
        return status


def summarize_health(status: Status) -> tuple[bool, str]:
    """Return whether the service, not the dam, is healthy, and a text with one line per problem."""
    return status.healthy, "\n".join(
        f"{component}: {text}" for component, text in status.problems.items()
    ) or "healthy"
