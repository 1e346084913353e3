"""The MQTT client id of a gateway or a hub.

It is stored in the state directory, so two installations never share a broker session.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from edge_runtime.files import replace_atomically

CLIENT_ID_FILENAME = "client-id"


def load_or_create_client_id(state_directory: Path, site_name: str, has_run: bool) -> str:
    """Return the client id stored in `state_directory`, creating the file if it is missing.

    A new id is `damsight-<site_name>` plus a random suffix. The suffix is omitted if `has_run` is true, because an
    installation that ran without the file has its session and queued messages under that id. It is also omitted if
    the file cannot be written, because the id must be the same at the next start.
    """
    path, fallback_id = state_directory / CLIENT_ID_FILENAME, f"damsight-{site_name}"
    with suppress(OSError, UnicodeError):
        if (stored_id := path.read_text(encoding="utf-8").strip()) and stored_id.isprintable():
            return stored_id
    client_id = fallback_id if has_run else f"{fallback_id}-{secrets.token_hex(4)}"
    try:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(f"{client_id}\n", encoding="utf-8")
    except OSError:
        return fallback_id
    return client_id
