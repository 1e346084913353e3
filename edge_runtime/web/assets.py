"""Serves the page's HTML, scripts and styles so that a browser can open them without contact.

A browser allows a service worker only over HTTPS or on localhost, so over plain HTTP the page relies on the HTTP
cache. Its files have URLs that contain the page's version, and are cached for a year, as is the HTML. The page
reloads itself when the overview reports another version.
"""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import bottle

STATIC_DIRECTORY = Path(__file__).with_name("static")
_CACHED = {"Cache-Control": "private, max-age=31536000"}


@cache
def compute_page_version() -> str:
    """Return 12 hexadecimal digits that change with the content of any static file."""
    digest = hashlib.sha256()
    for path in sorted(STATIC_DIRECTORY.rglob("*.*")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def add_asset_routes(app: Any) -> None:
    """Add to the Bottle `app` the routes of a site's HTML, its versioned files and its service worker."""
    app.get("/", callback=_serve_html)
    app.get("/assets/<version>/<path:path>", callback=_serve_asset)
    app.get("/service-worker.js", callback=lambda: bottle.static_file("service-worker.js", STATIC_DIRECTORY))


def _serve_html() -> Any:
    html = (STATIC_DIRECTORY / "index.html").read_text(encoding="utf-8")
    return bottle.HTTPResponse(html.replace('="static/', f'="assets/{compute_page_version()}/'), 200, _CACHED)


def _serve_asset(version: str, path: str) -> Any:
    headers = _CACHED if version == compute_page_version() else {}
    return bottle.static_file(path, STATIC_DIRECTORY, headers=headers)
