"""The working directory of retraining.

sites/<site>/          every model of the site, `report.txt` and `result.json`
sites/<site>/history/  history files from before the gateway
ready/                 candidates to sign
review/                candidates that need a person's acceptance first
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from edge_runtime.errors import DamsightError
from edge_runtime.files import replace_atomically
from edge_runtime.protocol import topics
from edge_runtime.protocol.release import shorten_hex

if TYPE_CHECKING:
    from trainer.retrain.candidate import Outcome

CANDIDATE_DIRECTORIES = ("ready", "review")


class RetrainError(DamsightError):
    """A site lacks what its retraining needs, or there is no cluster to do it."""


class RetrainingResult(msgspec.Struct, frozen=True, kw_only=True):
    """The content of a site's `result.json`."""

    format: Literal[1] = 1
    replaces: str | None  # the hash of the model that was running
    newest_reading: int
    verdict: str
    reason: str


class Workspace:
    """Reads and writes the files under the working directory `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def get_site_directory(self, site: str) -> Path:
        """Return the directory of the models, report and result of `site`."""
        return self.root / "sites" / _to_file_name(site)

    def get_candidate_path(self, site: str, verdict: str) -> Path:
        """Return the path of the candidate of `site` for `verdict`, "ready" or "review"."""
        return self.root / verdict / f"{_to_file_name(site)}.model"

    def read_model_content(self, site: str, sha256: str) -> bytes:
        """Return the content of the file in the site's directory that has the hash `sha256`.

        Raise `RetrainError` if there is none.
        """
        for path in self.get_site_directory(site).glob("*"):
            if path.is_file() and hashlib.sha256(content := path.read_bytes()).hexdigest() == sha256:
                return content
        raise RetrainError(
            f"the gateway runs model {shorten_hex(sha256)}: copy that model's file to {self.get_site_directory(site)}"
        )

    def read_result(self, site: str) -> RetrainingResult | None:
        """Return the stored result of `site`, or None if it is missing or invalid."""
        with suppress(FileNotFoundError, ValueError):  # the site is then retrained
            return msgspec.json.decode(
                (self.get_site_directory(site) / "result.json").read_bytes(), type=RetrainingResult
            )
        return None

    def remove_candidate(self, site: str) -> None:
        """Delete the candidate of `site` and its result, which after a roll-back would be valid again and refer to
        a missing file.
        """
        (self.get_site_directory(site) / "result.json").unlink(missing_ok=True)
        for verdict in CANDIDATE_DIRECTORIES:
            self.get_candidate_path(site, verdict).unlink(missing_ok=True)

    def store_outcome(self, site: str, result: RetrainingResult, outcome: Outcome) -> None:
        """Write the report, the candidate and `result`.

        The result is written last, so an interrupted site is retrained.
        """
        directory = self.get_site_directory(site)
        self.remove_candidate(site)
        report = f"{site}: {outcome.verdict}: {outcome.reason}\n\n{outcome.report}\n"
        files = {directory / "report.txt": report.encode()}
        if outcome.model:
            files[directory / f"{shorten_hex(hashlib.sha256(outcome.model).hexdigest())}.model"] = (
                outcome.model
            )
            files[self.get_candidate_path(site, outcome.verdict)] = outcome.model
        files[directory / "result.json"] = msgspec.json.format(msgspec.json.encode(result))
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)


def _to_file_name(site: str) -> str:
    """Escape `site` for use as a file name. The name comes from a gateway, and may be `..`."""
    return re.sub(r"^\.", "%2E", topics.escape_level(site))
