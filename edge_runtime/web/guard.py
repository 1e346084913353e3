"""WSGI middleware that checks each request's host, origin and, if configured, login."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from bottle import parse_auth

from edge_runtime.errors import DamsightError
from edge_runtime.site.page import PageSettings
from edge_runtime.web.logins import ROLE_KEY, Logins

_SECURITY_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
]
_DEFAULT_CACHE_CONTROL = ("Cache-Control", "no-cache, private")
_CHALLENGE = ("WWW-Authenticate", 'Basic realm="damsight", charset="UTF-8"')
# A browser prompts for a Basic challenge, and the page's data would stay visible meanwhile. It ignores this scheme.
_SCRIPT_CHALLENGE = ("WWW-Authenticate", 'Page realm="damsight"')
# A browser discards a Basic password only after a 401, so the page sets this cookie to request one 401.
_LOGOUT_COOKIE = "damsight-log-out"
_CLEAR_LOGOUT_COOKIE = ("Set-Cookie", f"{_LOGOUT_COOKIE}=; Path=/; Max-Age=0")


class AccessGuard:
    """WSGI middleware that rejects unauthorised requests, and passes `REMOTE_USER` and `ROLE_KEY` to `app`."""

    def __init__(self, app: WSGIApplication, settings: PageSettings) -> None:
        self._app = app
        self.logins = Logins(settings.logins_file) if settings.logins_file else None
        self._allowed_hostnames = {"localhost", socket.gethostname().lower(), settings.host} - {""}
        self._public_host = urlsplit(settings.url).netloc.lower()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_secure_response(status: str, headers: list[tuple[str, str]], error: Any = None) -> Any:
            if all(name != "Cache-Control" for name, _ in headers):
                headers = [*headers, _DEFAULT_CACHE_CONTROL]
            return start_response(status, [*headers, *_SECURITY_HEADERS], error)

        if not (refusal := self._check_request(environ)):
            return self._app(environ, start_secure_response)
        status, text = refusal
        challenge = _build_challenge(environ) if status.startswith("401") else []
        start_secure_response(status, [("Content-Type", "text/plain; charset=utf-8"), *challenge])
        return [text.encode()]

    def _check_request(self, environ: WSGIEnvironment) -> tuple[str, str] | None:
        """Return the HTTP status and message with which to reject the request, or None if it is allowed."""
        host = environ.get("HTTP_HOST", "").lower()
        if not self._is_allowed_host(host):
            return (
                "403 Forbidden",
                "This page does not go by that name. Set `url` under [page] in the site file.",
            )
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            # CSRF protection: a cross-site form cannot send JSON, and a cross-site script cannot omit `Origin`.
            origin = environ.get("HTTP_ORIGIN", f"//{host}").lower().partition("//")[2]
            is_json = environ.get("CONTENT_TYPE", "").partition(";")[0] == "application/json"
            if not is_json or not origin or origin not in (host, self._public_host):
                return "403 Forbidden", "Actions are taken only as JSON, and only from this page."
        return self._authenticate_request(environ, self.logins) if self.logins else None

    def _authenticate_request(self, environ: WSGIEnvironment, logins: Logins) -> tuple[str, str] | None:
        if _is_logging_out(environ):
            return "401 Unauthorized", "You are logged out. Reload the page to log in again."
        name, password = parse_auth(environ.get("HTTP_AUTHORIZATION", "")) or ("", "")
        with suppress(DamsightError):
            if name and (role := logins.authenticate_user(name, password)):
                environ["REMOTE_USER"], environ[ROLE_KEY] = name, role
                return None
        if logins.error_message:
            return "403 Forbidden", "The page is locked until its logins file is mended. Monitoring goes on."
        return "401 Unauthorized", "Log in with your name and password."

    def _is_allowed_host(self, host: str) -> bool:
        """Accept only the configured host names and IP addresses: DNS rebinding needs a foreign host name."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._allowed_hostnames or ip_address(name) is not None
        return False


def _is_logging_out(environ: WSGIEnvironment) -> bool:
    return f"{_LOGOUT_COOKIE}=1" in environ.get("HTTP_COOKIE", "")


def _build_challenge(environ: WSGIEnvironment) -> list[tuple[str, str]]:
    """Return the headers of a 401. A script whose password is refused gets no prompt, so that it clears the page."""
    if (
        "HTTP_X_REQUESTED_WITH" in environ
        and "HTTP_AUTHORIZATION" in environ
        and not _is_logging_out(environ)
    ):
        return [_SCRIPT_CHALLENGE]
    return [_CHALLENGE, _CLEAR_LOGOUT_COOKIE]
