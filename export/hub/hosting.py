"""Run gateways centrally for dams that have none, one thread per site in a single process.

They are ordinary gateways that reach the hub, and receive releases and orders, through the broker. The hub
therefore also detects when one of them stops.
"""

import logging
import os
import threading
import time
from pathlib import Path

from edge_runtime.errors import DamsightError
from edge_runtime.gateway.service import GatewayService
from edge_runtime.gateway.start import create_gateway_service
from edge_runtime.service.systemd import configure_logging, notify_systemd
from edge_runtime.site.file import read_site
from export.release.enrolment import MODEL_FILE, OPERATOR_FILE, SITE_FILE, TRUST_FILE

STATE_DIRECTORY = "state"
MAX_HOSTED_SITES = 60  # each keeps a dozen files open, and select() watches only the first 1,024
_POLL_SECONDS, _RETRY_SECONDS = 1.0, 5.0

log = logging.getLogger(__name__)


def configure_site_logging() -> None:
    """Log to the journal with the thread's name, which is the site's name, as a prefix."""
    configure_logging("%(threadName)s: ")


class GatewayHost:
    """Runs a gateway for each subdirectory of `directory` that has a site file.

    `broker` is the URL for sites that configure none. `stop` and `reload` are safe to call from a signal handler.
    """

    def __init__(self, directory: Path, broker: str | None) -> None:
        self._directory, self._broker, self._stopping = directory, broker, False
        self._running: dict[Path, tuple[str, GatewayService, threading.Thread]] = {}
        self._failures: dict[Path, tuple[str, float]] = {}  # error message and retry time

    def run(self) -> None:
        """Start and supervise the gateways until `stop` is called, then wait for them to exit."""
        notify_systemd("READY=1")
        os.environ.pop("NOTIFY_SOCKET", None)  # otherwise one stopping site would report STOPPING for all
        if not self._list_site_directories():
            log.warning(
                "%s holds no directory with a %s yet: see `damsight enrol --hosted`",
                self._directory,
                SITE_FILE,
            )
        try:
            while not self._stopping:
                self._reconcile_sites()
                time.sleep(_POLL_SECONDS)
        finally:
            for _, service, _ in self._running.values():
                service.request_stop()
            for *_, thread in self._running.values():
                thread.join()

    def stop(self) -> None:
        """Make `run` stop all gateways and return."""
        self._stopping = True

    def reload(self) -> None:
        """Make every running gateway reload its site file."""
        for _, service, _ in list(self._running.values()):
            service.request_reload()

    def _list_site_directories(self) -> list[Path]:
        return sorted(path.parent for path in self._directory.glob(f"*/{SITE_FILE}"))

    def _reconcile_sites(self) -> None:
        """Start new sites, stop removed ones and retry failed ones. One site's failure does not affect the others."""
        site_directories = self._list_site_directories()
        for directory, (_, service, thread) in list(self._running.items()):
            if not thread.is_alive():
                del self._running[directory]
            elif directory not in site_directories:
                service.request_stop()
        for directory in site_directories:
            if (
                directory not in self._running
                and time.monotonic() >= self._failures.get(directory, ("", 0))[1]
            ):
                try:
                    self._start_site(directory)
                except Exception as error:
                    self._record_failure(directory, error)

    def _start_site(self, directory: Path) -> None:
        site = read_site(directory / SITE_FILE)
        if len(self._running) >= MAX_HOSTED_SITES:
            raise DamsightError(
                f"one `damsight host` runs {MAX_HOSTED_SITES} sites at most: start a second one"
            )
        if any(name == site.name for name, *_ in self._running.values()):
            raise DamsightError(f"another directory already holds the site {site.name!r}")
        files = (
            path if (path := directory / name).exists() else None
            for name in (MODEL_FILE, TRUST_FILE, OPERATOR_FILE)
        )
        model, trust, operator = files
        broker = None if site.gateway.broker.url else self._broker
        service = create_gateway_service(
            directory / SITE_FILE, directory / STATE_DIRECTORY, model, trust, operator, broker
        )
        thread = threading.Thread(target=self._run_site, args=(directory, service), name=site.name)
        self._running[directory] = site.name, service, thread
        thread.start()

    def _run_site(self, directory: Path, service: GatewayService) -> None:
        try:
            service.run_loop()
        except Exception as error:
            self._record_failure(directory, error)

    def _record_failure(self, directory: Path, error: Exception) -> None:
        if self._failures.get(directory, ("",))[0] != str(error):
            is_expected = isinstance(error, DamsightError | OSError)
            log.error("%s does not run: %s", directory, error, exc_info=None if is_expected else error)
        self._failures[directory] = str(error), time.monotonic() + _RETRY_SECONDS
