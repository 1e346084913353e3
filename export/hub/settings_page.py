"""The HTTP endpoints with which the hub's page lists a site's settings and previews a change."""

from typing import Any

from msgspec import Struct

from edge_runtime.errors import SiteError
from edge_runtime.protocol.orders import EditableSettings
from edge_runtime.store.fleet import get_settings_key
from edge_runtime.updates import site_file
from edge_runtime.web.forms import get_login_name, get_login_role, read_form
from export.hub.site_source import SiteSource
from export.release.site_changes import NOTHING_TO_UNDO, build_edits, decode_settings
from export.release.waiting_orders import apply_waiting_edits


class _PreviewForm(Struct):
    assign: list[str] = []
    append: list[str] = []
    remove: list[str] = []
    undo: bool = False


def add_settings_page(app: Any, source: SiteSource) -> None:
    """Add the settings endpoints for the site of `source` to the Bottle `app`."""

    def read_site_settings() -> tuple[str, EditableSettings]:
        with source.open_archive() as archive:
            site, payload = archive.site, get_settings_key(archive.site).read_value(archive.database)
        return site, apply_waiting_edits(decode_settings(site, payload), source.read_waiting_orders())

    def list_settings() -> dict[str, object]:
        site, settings = read_site_settings()
        values = [(site_file.format_key(key), text) for key, text in settings.values]
        return {
            "site": site,
            "values": values,
            "undo": bool(settings.undo),
            "user": get_login_name(),
            "role": get_login_role(),
            "open_orders": source.list_open_orders(),
        }

    def preview_changes() -> dict[str, object]:
        preview_form, (_, settings) = read_form(_PreviewForm), read_site_settings()
        edits = (
            settings.undo
            if preview_form.undo
            else build_edits(settings, preview_form.assign, preview_form.append, preview_form.remove)
        )
        if not edits:
            raise SiteError(NOTHING_TO_UNDO)
        rows = [
            (site_file.format_key(edit.key), edit.old, edit.new) for edit in map(site_file.mask_edit, edits)
        ]
        return {"edits": edits, "rows": rows}

    app.get("/api/settings", callback=list_settings)
    app.post("/api/difference", callback=preview_changes)
