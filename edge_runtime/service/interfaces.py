"""The notifier and web page of a gateway or a hub. Unlike the worker, they are not rebuilt after a failed commit."""

import time
from collections.abc import Callable
from typing import Protocol

from edge_runtime.alerts.notification import Notification
from edge_runtime.alerts.notifier import Notifier, build_recipients
from edge_runtime.site.alerts import Alerts

FAILURE_WARNING_INTERVAL_SECONDS = 6 * 3600


class Page(Protocol):
    """A web page that is served from its own threads."""

    url: str

    @property
    def error_message(self) -> str:
        """The reason why the page is not served as configured, or an empty string."""

    def start_serving(self) -> None:
        """Start the server threads."""

    def stop_serving(self) -> None:
        """Stop the server threads."""


class OperatorInterfaces:
    """Owns the notifier and the optional page. Raises DamsightError for an invalid notification address."""

    def __init__(self, name: str, alerts: Alerts, page: Page | None, wake: Callable[[], None]) -> None:
        self.notifier = Notifier(build_recipients(alerts), wake)
        self._name, self._page = name, page
        self._next_warning = 0.0

    def start_page(self) -> None:
        """Start serving the page, if there is one."""
        if self._page:
            self._page.start_serving()

    def close(self) -> None:
        """Stop serving the page, if there is one."""
        if self._page:
            self._page.stop_serving()

    def prepare_reconfiguration(self, alerts: Alerts, page: Page | None) -> Callable[[], None]:
        """Validate new `alerts` settings, and return a function that applies them and switches to `page`."""
        new_recipients = build_recipients(alerts)

        def apply_settings() -> None:
            self.notifier.set_recipients(new_recipients)
            self.close()
            self._page = page
            self.start_page()

        return apply_settings

    @property
    def page_url(self) -> str | None:
        """The URL at which the page is served, or None."""
        return self._page.url or None if self._page else None

    def get_problems(self) -> dict[str, str]:
        """Return the error messages of the notifier and the page, keyed by component."""
        problems = {
            "messages": "; ".join(
                f"not sent {name}: {reason}" for name, reason in self.notifier.delivery_errors.items()
            ),
            "page": self._page.error_message if self._page else "",
        }
        return {component: text for component, text in problems.items() if text}

    def notify_storage_failure(self, failure: str | None) -> None:
        """Send `failure` to the instrument routes directly, because no alert can be stored.

        It is sent at most once per `FAILURE_WARNING_INTERVAL_SECONDS`.
        """
        if not failure or time.monotonic() < self._next_warning:
            return
        self._next_warning = time.monotonic() + FAILURE_WARNING_INTERVAL_SECONDS
        headline = f"ALARM {self._name[:30]}: its disk fails, so nothing is stored"
        for name, (route, _) in self.notifier.recipients.items():
            if "instrument" in route.kinds and not route.escalation:
                self.notifier.enqueue_in_memory(name, Notification(headline, failure, "failure"))
