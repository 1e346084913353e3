"""A gateway's status, which is also the payload of its heartbeat."""

import msgspec

from edge_runtime.protocol.catch_up import Inventory
from edge_runtime.protocol.release import UpdateStatus


class Status(msgspec.Struct, kw_only=True):
    """The status of a gateway or a hub.

    Times are milliseconds since 1970. No field takes longer to compute as the history grows.
    """

    format: int = 1
    site: str
    timezone: str = "UTC"
    running: bool = False
    time: int | None = None  # by the gateway's clock
    version: str | None = None
    heartbeat: int = 0  # the maximum interval between heartbeats
    page: str | None = None  # its URL
    model: str | None = None  # its version
    model_sha256: str | None = None
    model_trained_until: int | None = None
    model_due: int | None = None  # when it should have been retrained
    trends: dict[str, str] = {}  # descriptions of the model's most important trends, by point
    trending: int = 0  # points with a trend,
    quickening: int = 0  # and those whose trend is accelerating
    updates: UpdateStatus = UpdateStatus()
    operators: list[str] = []  # the abbreviated keys that may sign orders
    order_format: int = 1  # 2 if orders may have `seen_readings`, and may be cancelled
    inventory: Inventory | None = None  # only in a heartbeat
    stored: int = 0
    dropped: int = 0  # readings deleted by retention, which `stored` excludes
    scored: int = 0
    refused: int = 0
    early: int = 0  # readings quarantined because they are ahead of the clock
    rescoring: bool = False
    newest_reading: int | None = None
    points: dict[str, int] = {}  # the number of points with each status
    alerts: dict[str, int] = {}  # the number of active alerts, by level
    unacknowledged: int = 0
    links: dict[str, bool] = {}  # connected and subscribed
    notes: dict[str, str] = {}  # the broker's limitations, by link
    outbox: dict[str, int] = {}  # messages waiting, by destination
    database_bytes: int = 0
    problems: dict[str, str] = {}  # by part; docs/gateway.md lists the parts

    @property
    def healthy(self) -> bool:
        """Whether the service is running and has no problems."""
        return self.running and not self.problems
