"""The interface through which handlers change a gateway, and the checks that they share."""

import difflib
from collections.abc import Sequence
from typing import Protocol

from edge_runtime.alerts.alert import validate_author_and_note
from edge_runtime.alerts.annunciator import Annunciator
from edge_runtime.clock import Clock
from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.service.control import RequestError
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.store.quarantine import Refusal
from edge_runtime.store.store import Store


class Writer(Protocol):
    """The part of a gateway that request handlers may use. Implemented by `Gateway` and `StoppedGateway`."""

    site: Site
    store: Store
    clock: Clock
    annunciator: Annunciator
    is_running: bool

    def ingest_readings(
        self, readings: Sequence[Reading], origin: str
    ) -> tuple[list[Reading], list[Refusal]]:
        """Store `readings`. Return the new readings, and the refusals of those that were quarantined."""

    def amend_readings(self, amendments: Sequence[Amendment]) -> None:
        """Store operators' changes to readings, and schedule rescoring and alert re-evaluation."""

    def store_remarks(self, remarks: Sequence[Remark]) -> None: ...

    def refresh_site(self) -> None:
        """Reload the effective site after a re-baseline was made or undone."""


def require_channel(site: Site, name: str) -> Channel:
    """Return the channel `name`. Raises RequestError, suggesting similar names, if `site` does not have it."""
    if name not in site.channels:
        suggestions = " or ".join(difflib.get_close_matches(name, site.channels, cutoff=0.4))
        raise RequestError(
            f"the site has no channel {name[:200]!r}" + (f": is it {suggestions}?" if suggestions else "")
        )
    return site.channels[name]


def require_measured_channel(site: Site, name: str) -> Channel:
    """Return the channel `name`. Raises RequestError if it is unknown or derived by a formula."""
    if (channel := require_channel(site, name)).formula:
        raise RequestError(
            f"{name} is derived: enter or correct {' or '.join(sorted(site.get_inputs(name)))} instead"
        )
    return channel


def validate_justification(by: str, note: str) -> None:
    """Raise DamsightError unless the name `by` is valid and `note` is valid and not empty."""
    validate_author_and_note(by, note)
    if not note:
        raise RequestError("say why in a note")


def append_note(change: str, note: str) -> str:
    """Return the log text for `change`, followed by `note` if there is one."""
    return f"{change}: {note}" if note else change


def format_stopped_notice(writer: Writer) -> str:
    """Return a sentence about deferred scoring if the gateway is stopped, or ""."""
    return "" if writer.is_running else " It is scored when the gateway next starts."
