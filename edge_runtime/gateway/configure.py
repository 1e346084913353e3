"""Edits a gateway's site file on a signed order. The file is written only if the gateway could run with the result."""

import shutil
from pathlib import Path

import msgspec

from edge_runtime.actions.action import Result
from edge_runtime.actions.definitions.settings import ConfigureRequest, UndoConfigureRequest
from edge_runtime.alerts.alert import validate_author_and_note
from edge_runtime.alerts.notifier import build_recipients
from edge_runtime.errors import SiteError
from edge_runtime.files import replace_atomically
from edge_runtime.gateway import edits
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.protocol.orders import Edit, EditableSettings
from edge_runtime.site.file import Site, parse_site, parse_toml
from edge_runtime.store import stored_values
from edge_runtime.store.database import Database
from edge_runtime.updates import site_file

MAX_UNDO_DEPTH = 20  # orders


def encode_editable_settings(path: Path, site: Site, database: Database) -> bytes | None:
    """Return the payload of the `settings` message, or None if the file at `path` differs from the running `site`."""
    try:
        values = site_file.get_editable_values(parse_toml(_read_running_site_text(path, site)))
    except SiteError:
        return None
    masked_values = [(key, site_file.mask_secret(key, text) or "") for key, text in values.items()]
    undo = [
        site_file.mask_edit(edit)
        for latest_edits in stored_values.UNDO_STACK.read_value(database)[-1:]
        for edit in latest_edits
    ]
    return msgspec.json.encode(EditableSettings(1, masked_values, undo))


def configure_site(request: ConfigureRequest, gateway: Gateway, path: Path, site: Site) -> Result:
    """Apply a configure or undo `request` to the site file at `path`, and return a description of the change.

    Call it inside a transaction, then reload the file. Raises DamsightError if the edit is invalid.
    """
    database, is_undo = gateway.store.database, isinstance(request, UndoConfigureRequest)
    validate_author_and_note(request.by, request.note)
    if not request.note.strip():
        raise SiteError("to change the site file, say why in a note")
    undo_stack = stored_values.UNDO_STACK.read_value(database)
    if not is_undo:
        for edit in (requested_edits := request.edits):
            site_file.check_addresses(edit)
    elif (
        not undo_stack or list(map(site_file.mask_edit, requested_edits := undo_stack.pop())) != request.edits
    ):
        raise SiteError("that is no longer the latest change, so it is not undone")
    text, undo_edits = site_file.apply_edits(_read_running_site_text(path, site), requested_edits)
    if not undo_edits:
        return Result("The site file has these values already.")
    edited_site = parse_site(text, path.absolute().parent)
    build_recipients(edited_site.alerts)
    if gateway.model:
        gateway.model.check_compatibility(edited_site)
    _write_site_file(path, text)
    stored_values.UNDO_STACK.write_value(
        database, undo_stack if is_undo else [*undo_stack, undo_edits][-MAX_UNDO_DEPTH:]
    )
    edits.record_editor(database, request.by, request.note)
    return Result(
        "Changed " + "; ".join(site_file.describe_edit(Edit(e.key, e.new, e.old)) for e in undo_edits)
    )


def _read_running_site_text(path: Path, site: Site) -> str:
    """Return the file's text, or raise SiteError if it differs from the running `site`.

    Otherwise an order would activate someone else's local edit under the operator's name.
    """
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SiteError(f"the gateway cannot read its site file: {error}") from None
    if parse_site(text, path.absolute().parent) != site:
        raise SiteError("the site file was edited on site, and the gateway has not read it again yet")
    return text


def _write_site_file(path: Path, text: str) -> None:
    try:
        with replace_atomically(path.resolve()) as temporary_path:  # the installer makes `path` a symlink
            temporary_path.touch(0o600)
            shutil.copymode(path, temporary_path)
            temporary_path.write_text(text, "utf-8")
    except OSError as error:
        raise SiteError(
            f"the gateway cannot write its site file ({error.strerror}): run install.sh with --operator"
        ) from None
