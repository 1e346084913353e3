"""The hub's settings file. Its `[broker]`, `[alerts]` and `[page]` tables are those of a site file."""

from datetime import UTC
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from edge_runtime.errors import DamsightError, SiteError
from edge_runtime.site.alerts import Alerts
from edge_runtime.site.file import convert_table, read_toml
from edge_runtime.site.gateway import Broker
from edge_runtime.site.page import PageSettings
from edge_runtime.site.values import Duration, Section
from edge_runtime.store.sites import HUB
from edge_runtime.times import MINUTE, compute_stale_timeout

Megabytes = Annotated[float, Meta(gt=0, le=1e9)]
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]


class HubError(DamsightError):
    """The hub's settings are invalid, or its state directory lacks the requested data."""


class ExpectedSite(Section, frozen=True):
    """A site whose gateway is reported as silent even if it has never connected. Its keys override the hub's."""

    silent_after: Duration | None = None
    catch_up_megabytes: Megabytes | None = None


class PostgresSettings(Section, frozen=True):
    """The PostgreSQL database to which the hub's data is replicated."""

    url: str
    password_file: Path | None = None
    schema: Annotated[str, Meta(pattern=r"^[a-z_][a-z0-9_]{0,62}\Z")] = "damsight"

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("postgresql", "postgres"):
            raise ValueError("write `url` like postgresql://user@host/database")
        if parts.password is not None or "password" in parse_qs(parts.query):
            raise ValueError("put the password in a file of its own, and name that as `password_file`")


class DigestSettings(Section, frozen=True):
    """The weekly digest, which goes to `route` at `hour` of `day` in the hub's time zone."""

    route: str
    day: Weekday = "monday"
    hour: Annotated[int, Meta(ge=0, le=23)] = 7


class HubSettings(Section, frozen=True):
    """The contents of hub.toml."""

    format: Literal[1] = 1
    timezone: ZoneInfo = ZoneInfo("UTC")  # of the times in its messages
    silent_after: Duration = Duration(15 * MINUTE)
    # For each site and day. That is about three weeks of 100 points that are read every ten minutes.
    catch_up_megabytes: Megabytes = 10.0
    max_megabytes: Megabytes | None = None  # of its database; by default, half the disk
    operator_key_file: Path | None = None  # with which its page signs orders
    postgres: PostgresSettings | None = None
    digest: DigestSettings | None = None
    sites: dict[str, ExpectedSite] = msgspec.field(default_factory=dict)
    broker: Broker = Broker()
    alerts: Alerts = Alerts()
    page: PageSettings = PageSettings(port=8760)

    def __post_init__(self) -> None:
        if HUB in self.sites:
            raise ValueError(f"{HUB!r} cannot be a site's name: it is the hub's own")
        if self.digest and self.digest.route not in (route.name for route in self.alerts.routes):
            raise ValueError(f"`digest.route` names {self.digest.route!r}, which is not in [[alerts.routes]]")

    def get_silence_timeout(self, site: str, heartbeat: int) -> int:
        """Return how many milliseconds `site` may be silent, given its `heartbeat` interval in milliseconds."""
        override = self.sites[site].silent_after if site in self.sites else None
        return override or compute_stale_timeout(heartbeat, self.silent_after)

    def get_catch_up_budget(self, site: str) -> float:
        """Return the daily catch-up budget of `site`, in bytes."""
        override = self.sites[site].catch_up_megabytes if site in self.sites else None
        return (override or self.catch_up_megabytes) * 1e6


def read_settings(path: Path | None) -> HubSettings:
    """Read the settings at `path`, or return the defaults for None. Raises `HubError` if they are invalid."""
    if path is None:
        return HubSettings()
    try:
        tables = read_toml(path)
        if isinstance(page := tables.get("page"), dict):
            page.setdefault("port", HubSettings().page.port)
        return convert_table(tables, HubSettings, "", UTC, path.absolute().parent)
    except SiteError as error:
        raise HubError(f"{path}: {error}") from None
