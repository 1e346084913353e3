"""The page's POST routes: one for each action in the registry, and the previews of readings and sheets."""

from functools import partial
from typing import Annotated, Any

import msgspec
from bottle import request
from msgspec import Meta, Struct

from edge_runtime.actions import registry
from edge_runtime.actions.action import Preview, Request, Result, Role
from edge_runtime.actions.definitions.readings import EnterRequest
from edge_runtime.actions.parsing import parse_request
from edge_runtime.errors import DamsightError
from edge_runtime.site.file import Site
from edge_runtime.site.user_input import parse_user_time
from edge_runtime.web.logins import ROLE_KEY, PageError
from edge_runtime.web.preview import PreviewRow, preview_reading
from edge_runtime.web.sheet import MAX_ROWS, SheetConventions
from edge_runtime.web.sheet_process import read_upload
from edge_runtime.web.source import PageSource


class _ReadingsForm(Struct):
    readings: Annotated[list[dict[str, Any]], Meta(max_length=MAX_ROWS)]
    correcting: bool = False


class _UploadForm(SheetConventions, frozen=True, kw_only=True):
    content: bytes


def add_form_routes(app: Any, source: PageSource) -> None:
    """Add the POST routes to the Bottle `app`: `/api/TAG` for each action, and `/api/preview/TAG` if it has one."""
    handlers = _FormHandlers(source)
    for name, action in registry.load_actions().items():
        if action.has_page_route:
            app.post(f"/api/{name}", callback=partial(handlers.post_request, name))
        if action.preview:
            app.post(f"/api/preview/{name}", callback=partial(handlers.preview_request, name))
    app.post("/api/preview", callback=handlers.preview_readings)
    app.post("/api/sheet", callback=handlers.preview_sheet)


class _FormHandlers:
    def __init__(self, source: PageSource) -> None:
        self._source = source

    def post_request(self, name: str) -> Result:
        return self._source.send_request(self._read_request(name))

    def preview_request(self, name: str) -> Preview | None:
        action_request = self._read_request(name)
        with self._source.open_archive() as archive:
            return registry.preview_request(action_request, self._source.site, archive)

    def preview_readings(self) -> dict[str, object]:
        """Validate readings without storing them. Return a row for each, even if it cannot be parsed."""
        registry.require_role(get_login_role(), "reader")
        form, site = read_form(_ReadingsForm), self._source.site
        return {"rows": self._preview_rows([_parse_row(site, row) for row in form.readings], form.correcting)}

    def preview_sheet(self) -> dict[str, object]:
        """Parse and validate an uploaded sheet without storing its readings."""
        registry.require_role(get_login_role(), "reader")
        form = read_form(_UploadForm)
        sheet = read_upload(self._source.site, form.content, SheetConventions(form.dates, form.decimal))
        return msgspec.structs.asdict(sheet) | {"rows": self._preview_rows(sheet.rows)}

    def _read_request(self, name: str) -> Request:
        """Return the request `name` in the body, if the login's role permits it. A login overrides the typed name."""
        fields = read_form(dict[str, Any])
        fields["by"] = get_login_name() or fields.get("by", "")
        action_request = parse_request(
            name, fields, partial(parse_user_time, zone=self._source.site.timezone)
        )
        registry.require_role(get_login_role(), action_request.get_required_role())
        return action_request.normalize_content()

    def _preview_rows(self, rows: list[PreviewRow], correcting: bool = False) -> list[dict[str, Any]]:
        site, (now, _) = self._source.site, self._source.check_health()
        with self._source.open_archive() as archive:
            return [
                (row if row.why else preview_reading(site, archive, row, now, correcting))._asdict()
                for row in rows
            ]


def _parse_row(site: Site, fields: dict[str, Any]) -> PreviewRow:
    try:
        entry = parse_request("enter", {"by": ""} | fields, partial(parse_user_time, zone=site.timezone))
        assert isinstance(entry, EnterRequest)
        if entry.time is None or (entry.value is None and not entry.state and not entry.note.strip()):
            raise PageError("give the time, and a value, a state or a remark")
    except DamsightError as error:
        return PreviewRow(str(fields.get("channel")), 0, None, verdict="refused", why=str(error))
    return PreviewRow(entry.channel, entry.time, entry.value, entry.state, entry.by, entry.note)


def get_login_name() -> str:
    """Return the login name of the current request, or "" if the page has no logins."""
    return str(request.environ.get("REMOTE_USER", ""))


def get_login_role() -> Role:
    """Return the role of the current request's login. On a page without logins, everyone is an engineer."""
    role: Role = request.environ.get(ROLE_KEY, "engineer")
    return role


def read_form[T](form_type: type[T]) -> T:
    """Decode the JSON request body as `form_type`. Raise PageError if it is malformed."""
    try:
        return msgspec.json.decode(request.body.read(), type=form_type)
    except (ValueError, RecursionError) as error:
        raise PageError(f"the request is malformed: {error}") from None
