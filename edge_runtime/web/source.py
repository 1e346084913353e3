"""The interface to a page's data: a gateway's state directory, or a hub's copy of the site."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from edge_runtime.actions.action import Request, Result
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive


class HealthCheck(NamedTuple):
    """One health check. While the check "Service" or "Contact" fails, the page shows the dam's state as unknown."""

    name: str
    ok: bool | None  # None if the component is not configured
    text: str
    stops_readings: bool = False  # whether the failure blocks all sensor readings


class PageSource(Protocol):
    """The data source of one site's page. Its methods are called from the server's worker threads."""

    @property
    def site(self) -> Site: ...

    def open_archive(self) -> AbstractContextManager[Archive]:
        """Open the site's archive for reading, on a connection that only the caller uses."""

    def check_health(self) -> tuple[int, list[HealthCheck]]:
        """Return the current time and the results of the health checks."""

    def adapt_overview(self, overview: dict[str, Any]) -> dict[str, Any]:
        """Return the final form of `overview`. A hub sets `hub`, and `orders` if it can send orders to the gateway."""

    def send_request(self, request: Request) -> Result:
        """Have the single database writer execute `request`, and return its result."""
