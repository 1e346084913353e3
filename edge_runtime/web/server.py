"""Serves a page from dedicated threads, so that no request can block monitoring."""

import logging
import socket
import ssl
import threading
from typing import Any
from wsgiref.types import WSGIApplication

from cheroot import wsgi
from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter

from edge_runtime.secret_files import resolve_secret_path
from edge_runtime.site.page import PageSettings
from edge_runtime.web.guard import AccessGuard

THREAD_COUNT = 4
MAX_HEADER_BYTES = 32_000
MAX_BODY_BYTES = 1_500_000  # fits a 1 MB sheet in base64

log = logging.getLogger(__name__)


class _DeferredHandshakeAdapter(BuiltinSSLAdapter):
    """Defers the TLS handshake to a worker thread.

    Cheroot runs it in the accept loop, which one idle client blocks.
    """

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        """Wrap `sock` in TLS without performing the handshake."""
        wrapped = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return wrapped, {"wsgi.url_scheme": "https"}


class _Connection(HTTPConnection):
    def communicate(self) -> Any:
        """Complete the TLS handshake and serve a request, in a worker thread.

        Return whether to keep the connection.
        """
        if isinstance(self.socket, ssl.SSLSocket):
            try:
                self.socket.do_handshake()  # a no-op after the first call
            except OSError:
                return False
        return super().communicate()  # type: ignore[no-untyped-call]


class _Server(wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size = MAX_HEADER_BYTES
    max_request_body_size = MAX_BODY_BYTES

    def process_conn(self, conn: HTTPConnection) -> None:
        """Assign a worker thread to a new connection only after it has sent data."""
        if conn.last_used is None:
            self.put_conn(conn)
        else:
            super().process_conn(conn)

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        """Forward Cheroot's messages to the module's logger."""
        # A message without a traceback only reports a client disconnect.
        log.log(level if traceback else logging.DEBUG, msg, exc_info=traceback)


class PageServer:
    """The HTTP server of a page. It listens only after `start_serving`.

    An unusable logins file or certificate locks the page, and is reported in `error_message`.
    """

    def __init__(self, app: WSGIApplication, settings: PageSettings) -> None:
        self.url = ""  # set once the server listens
        self._settings, self._guard = settings, AccessGuard(app, settings)
        self._certificate_error = self._address_error = ""
        self._server = _Server((settings.listen, settings.port), self._guard, THREAD_COUNT, "damsight")
        self._server.request_queue_size, self._server.shutdown_timeout = 64, 1
        if settings.cert_file and settings.key_file:
            files = str(resolve_secret_path(settings.cert_file)), str(resolve_secret_path(settings.key_file))
            try:
                self._server.ssl_adapter = _DeferredHandshakeAdapter(*files)
            except OSError as error:
                self._certificate_error = f"cannot use {' with '.join(files)}: {error}"

    @property
    def error_message(self) -> str:
        """Why the page is unavailable at its configured address, or "" if it is available."""
        lock_reason = self._certificate_error or (
            self._guard.logins.error_message if self._guard.logins else ""
        )
        return f"locked: {lock_reason}" if lock_reason else self._address_error

    def start_serving(self) -> None:
        """Listen on the configured port, or on a free port if that is in use. Report a failure in `error_message`."""
        if self._certificate_error:
            return
        listen, configured_port = self._settings.listen, self._settings.port
        for port in (configured_port, 0):
            try:
                self._server.bind_addr = (listen, port)
                self._server.prepare()
            except OSError as error:
                self._address_error = f"cannot listen on {listen}: {error}"
                continue
            threading.Thread(target=self._server.serve, name="page", daemon=True).start()
            host = f"[{listen}]" if ":" in listen else listen
            self.url = f"http{'s' if self._settings.cert_file else ''}://{host}:{self._server.bind_addr[1]}/"
            fallback_note = "" if port == configured_port else f", since port {configured_port} is taken"
            self._address_error = (
                f"it is at {self.url}, not at its `url`{fallback_note}"
                if fallback_note and self._settings.url
                else ""
            )
            log.info("the page is at %s%s", self.url, fallback_note)
            return
        log.error("cannot serve the page: %s", self.error_message)

    def stop_serving(self) -> None:
        """Release the port without waiting for requests in progress, which may be blocked on the caller."""
        shutdown_thread = threading.Thread(target=self._server.stop, name="closing the page")
        shutdown_thread.start()
        while shutdown_thread.is_alive() and getattr(self._server, "socket", None):
            shutdown_thread.join(0.01)
