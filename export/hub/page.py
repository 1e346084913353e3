"""The fleet's page, with each site's own page mounted under `/site/<number>/`."""

from collections.abc import Iterable
from datetime import tzinfo
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any
from wsgiref.types import StartResponse, WSGIEnvironment
from wsgiref.util import shift_path_info

import bottle
from msgspec import Meta, Struct

from edge_runtime.actions.action import Result
from edge_runtime.actions.parsing import parse_request
from edge_runtime.actions.registry import require_role
from edge_runtime.alerts.alert import UNACKNOWLEDGED_STATES, validate_author_and_note
from edge_runtime.alerts.log import AlertLog
from edge_runtime.clock import get_system_time
from edge_runtime.errors import DamsightError
from edge_runtime.service.control import call_service
from edge_runtime.service.status import read_status
from edge_runtime.site.user_input import parse_user_time
from edge_runtime.web.app import create_base_app, create_site_app
from edge_runtime.web.forms import get_login_name, get_login_role, read_form
from edge_runtime.web.health import add_monitoring_routes
from edge_runtime.web.server import PageServer
from export.hub.fleet import is_hub_receiving, open_hub_store, read_fleet
from export.hub.metrics import render_fleet_metrics
from export.hub.settings import HubSettings
from export.hub.settings_page import add_settings_page
from export.hub.site_source import SiteSource

STATIC = Path(__file__).with_name("static")
_MAX_SITES_PER_REQUEST = 200


class _RemovalForm(Struct):
    site: str
    by: str = ""
    note: str = ""


class _DismissalForm(Struct):
    order: str
    by: str = ""


class _EventForm(Struct):
    fields: dict[str, Any]
    sites: Annotated[list[str], Meta(max_length=_MAX_SITES_PER_REQUEST)]


def _send_event_orders(state: Path, zone: tzinfo, name: str) -> dict[str, object]:
    """Queue the request `name` as an order for each site of the form. Return the `failures`, by site."""
    form = read_form(_EventForm)
    fields = form.fields | {"by": get_login_name() or form.fields.get("by", "")}
    request = parse_request(name, fields, partial(parse_user_time, zone=zone))
    require_role(get_login_role(), request.get_required_role())
    validate_author_and_note(request.by, request.note)
    arguments, failures = request.bind_to_time(get_system_time()).to_arguments(), {}
    for site in form.sites:
        try:
            call_service(state, "order", {"site": site, "name": name, "arguments": arguments})
        except DamsightError as error:
            failures[site] = str(error)
    return {"failures": failures}


def _dismiss_order(source: SiteSource) -> Result:
    require_role(get_login_role(), "reader")
    form = read_form(_DismissalForm)
    return source.dismiss_order(form.order, get_login_name() or form.by)


def create_page_server(settings: HubSettings, state: Path, key: str | None) -> PageServer | None:
    """Return the server for the hub's page, or None if the page is disabled.

    `key` is the short form of the public key with which the hub signs orders.
    """
    if not settings.page.enabled:
        return None

    def get_overview() -> dict[str, object]:
        now, status = get_system_time(), read_status(state)
        with open_hub_store(state) as store:
            sites = read_fleet(store.database, is_hub_receiving(status))
            hub_alerts = AlertLog(store.archive).list_open_alerts()
        hub = {
            "id": store.archive.id,
            "hearing": is_hub_receiving(status),
            "problems": status.problems,
            "warnings": [alert.condition.reason for alert in hub_alerts if not alert.condition.channel],
            "unacknowledged": sum(alert.state in UNACKNOWLEDGED_STATES for alert in hub_alerts),
            "key": key,
        }
        return {
            "now": now,
            "timezone": settings.timezone.key,
            "hub": hub,
            "sites": sites,
            "user": get_login_name(),
            "role": get_login_role(),
        }

    def forget_site() -> dict[str, object]:
        require_role(get_login_role(), "engineer")
        form = read_form(_RemovalForm)
        arguments = {"site": form.site, "by": get_login_name() or form.by, "note": form.note}
        return {"message": call_service(state, "forget", arguments)}

    @lru_cache(maxsize=32)
    def get_site_app(number: str) -> Any:
        app = create_site_app(source := SiteSource(state, settings.timezone, number, key))
        app.get("/settings", callback=lambda: bottle.static_file("settings.html", STATIC))
        add_settings_page(app, source)
        app.post("/api/dismiss", callback=partial(_dismiss_order, source))
        return app

    fleet_app = create_base_app()
    fleet_app.get("/", callback=lambda: bottle.static_file("fleet.html", STATIC))
    fleet_app.get("/hub/<name>", callback=lambda name: bottle.static_file(name, STATIC))
    fleet_app.get("/api/fleet", callback=get_overview)
    fleet_app.post("/api/forget", callback=forget_site)
    for name in ("declare_event", "end_event"):
        fleet_app.post(f"/api/{name}", callback=partial(_send_event_orders, state, settings.timezone, name))
    add_monitoring_routes(fleet_app, state, lambda: render_fleet_metrics(state, settings))

    def dispatch_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        app = fleet_app
        if environ["PATH_INFO"].startswith("/site/"):
            shift_path_info(environ)
            app = get_site_app(shift_path_info(environ))
        response: Iterable[bytes] = app(environ, start_response)
        return response

    return PageServer(dispatch_request, settings.page)
