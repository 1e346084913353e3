"""Options and helpers of the commands that show or change the record."""

import time
from datetime import tzinfo
from pathlib import Path

import click

from edge_runtime.command_line import F

_RESCORING_TIMEOUT_SECONDS = 10


def add_period_options(command: F) -> F:
    """Add the options --from and --until to `command`."""
    since = click.option("--from", "since", metavar="DATE", help="Only from this date or time on.")
    until = click.option("--until", metavar="DATE", help="Only up to this date or time, which is included.")
    return since(until(command))


def parse_period(since: str | None, until: str | None, zone: tzinfo) -> tuple[int, int]:
    """Parse --from and --until in `zone` into inclusive bounds in milliseconds. A missing bound is unlimited."""
    from edge_runtime.site.user_input import parse_user_time
    from edge_runtime.times import NEVER

    return parse_user_time(since, zone) if since else NEVER, parse_user_time(
        until, zone, last=True
    ) if until else -NEVER


def parse_site_time(state: Path, text: str) -> int:
    """Parse `text` as a time in the time zone of the site stored in the directory `state`."""
    from edge_runtime.site.user_input import parse_user_time
    from edge_runtime.store.store import open_store

    with open_store(state) as store:
        return parse_user_time(text, store.zone)


def wait_for_scores(state: Path) -> bool:
    """Wait up to `_RESCORING_TIMEOUT_SECONDS` for a running gateway to rescore.

    Return whether rescoring is complete.
    """
    from edge_runtime.service.status import read_status

    deadline = time.monotonic() + _RESCORING_TIMEOUT_SECONDS
    while (status := read_status(state)).rescoring and status.running and time.monotonic() < deadline:
        time.sleep(0.1)
    return not status.rescoring
