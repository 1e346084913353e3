"""Warnings about skipped data and assumptions, limited per category, and helpers that format them."""

import json
import logging
from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

MAX_WARNINGS_PER_CATEGORY = 5
_OMISSION_CATEGORIES = (
    "lines left out",
    "kinds of row left out",
    "clock jumps",
    "columns with missing readings",
)

# What became of a line of a history file. Each value follows "12 lines".
LineOutcome = Literal[
    "with readings",
    "of titles, headers or blanks",
    "with no number",
    "with no valid time or sensor",
    "with the wrong number of cells",
    "of text",
    "of another kind",
]

log = logging.getLogger("trainer.history")


class WarningLog:
    """Logs the first few warnings of each category and collects them in `messages`.

    On leaving a `with` block, it logs how many were suppressed. If `is_itemized`, as for a round, every warning about
    data that is left out goes to `omissions` instead, and each series lists its `entries`.
    """

    def __init__(self, is_itemized: bool = False) -> None:
        self.is_itemized = is_itemized
        self.omissions: list[str] = []
        self._counts: Counter[str] = Counter()
        self.messages: list[str] = []

    def add_warning(self, category: str, message: str) -> None:
        """Log `message` unless it is a duplicate or over the limit.

        `category` is a plural noun that follows "and 12 more".
        """
        if self.is_itemized and category in _OMISSION_CATEGORIES:
            self.omissions.append(message)
            return
        if message in self.messages:
            return
        self._counts[category] += 1
        if self._counts[category] <= MAX_WARNINGS_PER_CATEGORY:
            self._emit_warning(message)

    def _emit_warning(self, message: str) -> None:
        self.messages.append(message)
        log.warning("%s", message)

    def __enter__(self) -> WarningLog:
        return self

    def __exit__(self, *error: object) -> None:
        for category, count in self._counts.items():
            if count > MAX_WARNINGS_PER_CATEGORY:
                self._emit_warning(f"and {count - MAX_WARNINGS_PER_CATEGORY} more {category}")


def quote_cell(cell: str) -> str:
    """Return `cell` quoted for a message, truncated to 60 characters and with control characters escaped."""
    cell = cell.strip()
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def format_name_list(names: Iterable[str], max_names: int = 8) -> str:
    """Join the first `max_names` distinct names with commas, and append a count of the rest."""
    unique_names = list(dict.fromkeys(names))
    suffix = f" and {len(unique_names) - max_names} more" if len(unique_names) > max_names else ""
    return ", ".join(unique_names[:max_names]) + suffix


def format_setting_hint(key: str, *choices: str | list[str]) -> str:
    """Return a sentence that tells the user to set `key` to one of `choices`, in the site file or as an `init`
    option.
    """
    values = " or ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
    return f"Set {key} = {values} under [history] in the site file (with init: --{key.replace('_', '-')})."


def format_line_counts(counts: Counter[LineOutcome]) -> str:
    """Return the total of `counts` and each outcome's count: "41 lines: 40 with readings, 1 of text"."""
    parts = [f"{counts[outcome]:,} {outcome}" for outcome in get_args(LineOutcome) if counts[outcome]]
    return f"{counts.total():,} lines: {', '.join(parts)}"
