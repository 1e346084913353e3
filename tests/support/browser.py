"""The system's Chromium, headless, driven by Playwright."""

import shutil
import socket
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.broker import require_dependency

PHONE = {
    "viewport": {"width": 375, "height": 740},
    "is_mobile": True,
    "has_touch": True,
    "device_scale_factor": 2,
}
DESKTOP = {"viewport": {"width": 1280, "height": 860}}
LAN_HOSTNAME = socket.gethostname().lower()  # unlike localhost, it is no secure context over plain HTTP
# The headless shell comes first: the full browser builds its own user interface for each context, which takes seconds.
_CHROMIUM_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    f"--host-resolver-rules=MAP {LAN_HOSTNAME} 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
]
TIMEOUT_MILLISECONDS = 60_000

expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@contextmanager
def launch_chromium():
    """Yield a headless browser, or skip the test if Chromium is not installed."""
    program = next(filter(None, map(shutil.which, _CHROMIUM_PROGRAMS)), None)
    require_dependency(program, "this test needs Chromium, which is not on the PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_CHROMIUM_FLAGS) as running,
    ):
        yield running


@pytest.fixture(scope="module")
def browser():
    """One browser for all tests of a module."""
    with launch_chromium() as running:
        yield running


@contextmanager
def open_page(browser, url, device):
    """Yield a page at `url` on `device`. Fail on a script error, a content policy violation or an external request."""
    with browser.new_context(timezone_id="Asia/Tokyo", **device) as context:
        page, errors, base_url = context.new_page(), [], url.partition("#")[0]
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith((base_url, "data:")) or errors.append(request.url),
        )
        page.goto(url)
        yield page
        assert not errors, errors


def fits_viewport(page):
    """Return whether `page` needs no horizontal scrolling."""
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def refresh_page(page):
    """Fire `visibilitychange`, as a waking phone does, so that the page refreshes without waiting for its timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
