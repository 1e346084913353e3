"""The routes of one site's page. All its links are relative, so a hub can mount one application per site."""

import gzip
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any

import bottle
import msgspec
from bottle import HTTPResponse, request, response

from edge_runtime.actions.registry import ForbiddenError
from edge_runtime.alerts.log import AlertLog
from edge_runtime.errors import DamsightError
from edge_runtime.site.file import Site
from edge_runtime.store.archive import FOREVER
from edge_runtime.web import downloads, views
from edge_runtime.web.assets import STATIC_DIRECTORY, add_asset_routes, compute_page_version
from edge_runtime.web.events import add_event_route
from edge_runtime.web.forms import add_form_routes, get_login_name, get_login_role
from edge_runtime.web.query import parse_integer, parse_period
from edge_runtime.web.source import HealthCheck, PageSource
from edge_runtime.web.structure import add_structure_routes
from edge_runtime.web.surveillance import add_surveillance_routes

__all__ = ["PLAIN_TEXT_TYPE", "HealthCheck", "create_base_app", "create_site_app"]

PLAIN_TEXT_TYPE = "text/plain; charset=utf-8"
MAX_ROWS = 200  # log entries or readings per response

_ALERT_FIELDS = (  # the fields that the page's scripts read
    *(
        "id",
        "check",
        "channel",
        "zone",
        "kind",
        "level",
        "emergency",
        "peak",
        "state",
        "active",
        "disputed",
        "forwarded",
    ),
    *(
        "revision",
        "limits_muted",
        "cause",
        "since",
        "time",
        "measured",
        "expected",
        "group",
        "action",
        "summary",
        "details",
    ),
)
_VIEW_LOCK = threading.Lock()  # a view allocates megabytes, and concurrent views are no faster


def create_base_app() -> Any:
    """Create a Bottle application that serves the static files, encodes results as JSON and errors as plain text."""
    app = bottle.Bottle()
    app.uninstall("json")
    app.install(_wrap_handler)
    app.default_error_handler = lambda error: (
        response.set_header("Content-Type", PLAIN_TEXT_TYPE) or error.status_line
    )
    app.get("/static/<path:path>", callback=lambda path: bottle.static_file(path, STATIC_DIRECTORY))
    return app


def create_site_app(source: PageSource) -> Any:
    """Create the application for one site's page, which reads and writes through `source`."""
    app, page = create_base_app(), _GetHandlers(source)
    add_asset_routes(app)
    for name in ("overview", "series", "readings", "departures", "log"):
        app.get(f"/api/{name}", callback=getattr(page, f"get_{name}"))
    add_form_routes(app, source)
    add_event_route(app, source)
    add_structure_routes(app, source)
    add_surveillance_routes(app, source)
    app.get("/readings.csv", callback=page.download_readings)
    app.get("/log.csv", callback=page.download_log)
    return app


class _GetHandlers:
    """The GET handlers. `get_NAME` serves `/api/NAME`."""

    def __init__(self, source: PageSource) -> None:
        self._source = source

    def get_overview(self) -> dict[str, Any]:
        now, checks = self._source.check_health()
        with self._source.open_archive() as archive:
            overview = views.build_overview(self._source.site, archive, now)
        overview |= {
            "health": [check._asdict() for check in checks],
            "user": get_login_name(),
            "role": get_login_role(),
            "page_version": compute_page_version(),
        }
        overview = self._source.adapt_overview(overview)
        trimmed_alerts = ({key: alert.get(key) for key in _ALERT_FIELDS} for alert in overview["alerts"])
        return overview | {"alerts": [msgspec.Raw(msgspec.json.encode(alert)) for alert in trimmed_alerts]}

    def get_series(self) -> dict[str, Any]:
        site, name = self._parse_channel()
        with self._source.open_archive() as archive:
            return views.build_series_view(site, archive, name, *parse_period())

    def get_readings(self) -> list[dict[str, Any]]:
        site, name = self._parse_channel()
        with self._source.open_archive() as archive:
            return views.list_latest_readings(
                site, archive, name, parse_integer("to", FOREVER), _parse_limit()
            )

    def get_departures(self) -> list[dict[str, Any]]:
        site, name = self._parse_channel()
        with self._source.open_archive() as archive:
            return views.compute_departures(site, archive, name, *parse_period())

    def get_log(self) -> list[dict[str, Any]]:
        with self._source.open_archive() as archive:
            entries = AlertLog(archive).iter_entries(request.query.channel, parse_integer("before", FOREVER))
            return [
                {"number": number, **entry._asdict()} for number, entry in islice(entries, _parse_limit())
            ]

    def download_readings(self) -> Iterator[str]:
        site, name = self._parse_channel()
        with self._source.open_archive() as archive:
            yield from downloads.stream_readings_csv(site, archive, name, *parse_period())

    def download_log(self) -> Iterator[str]:
        with self._source.open_archive() as archive:
            yield from downloads.stream_log_csv(self._source.site, archive, request.query.channel)

    def _parse_channel(self) -> tuple[Site, str]:
        if (name := request.query.channel) not in (site := self._source.site).channels:
            raise HTTPResponse("This site has no such channel.", 404, {"Content-Type": PLAIN_TEXT_TYPE})
        return site, str(name)


def _wrap_handler(callback: Callable[..., object]) -> Callable[..., object]:
    """Bottle plugin: run one view at a time, encode results as JSON, and turn a DamsightError into its text."""

    def handle_request(**arguments: str) -> object:
        is_view = request.method == "GET" and request.path.startswith(("/api/", "/metrics"))
        with _VIEW_LOCK if is_view else nullcontext():
            return call_and_encode(arguments)

    def call_and_encode(arguments: dict[str, str]) -> object:
        try:
            result = callback(**arguments)
        except DamsightError as error:
            status = 403 if isinstance(error, ForbiddenError) else 400
            return HTTPResponse(str(error), status, {"Content-Type": PLAIN_TEXT_TYPE})
        if isinstance(result, dict | list | msgspec.Struct):
            response.content_type = "application/json"
            if "gzip" not in request.get_header("Accept-Encoding", ""):
                return msgspec.json.encode(result)
            response.set_header("Content-Encoding", "gzip")  # mobile links at dams are slow
            return gzip.compress(msgspec.json.encode(result), 3)
        return result

    return handle_request


def _parse_limit() -> int:
    return max(1, min(parse_integer("limit", MAX_ROWS), MAX_ROWS))
