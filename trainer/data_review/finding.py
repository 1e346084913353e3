"""The record of one defect in a channel's history."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge_runtime.readings import Series

FindingKind = Literal["dead", "unit", "rezero", "shift", "erratic", "spike", "flat", "duplicate", "gap"]
MAX_HARMFUL_SIZE = 30.0  # standard deviations; any larger error ruins a fit equally


@dataclass(frozen=True, kw_only=True)
class DataFinding:
    """A defect of `channel` from `since` to `until`, in ms and both inclusive.

    For a "rezero" or a "shift", both are the time of the first reading after it. For a "gap", they are the times of
    the readings on either side.
    """

    channel: str
    since: int
    until: int
    kind: FindingKind
    reading_count: int  # of the affected readings; for a gap, of the missing ones
    harm: float  # see `compute_harm`
    description: str
    size: float = 0.0  # the step of a "rezero" or a "shift", or the factor that a "unit" change applied
    is_ongoing: bool = False  # whether a "unit" change lasts to the channel's last reading
    is_applied: bool = True  # false for a "rezero" that training ignores, since the point's `shifts` omit it

    @property
    def id(self) -> str:
        """A short identifier, which stays the same when other findings come or go."""
        digest = hashlib.sha256(f"{self.channel} {self.since}".encode()).hexdigest()
        return f"{self.kind}-{digest[:8]}"


def compute_harm(error_size: float, reading_count: int, series: Series) -> float:
    """Return the RMS error over `series`, if `reading_count` of its readings are wrong by `error_size`.

    Both errors are in standard deviations of the channel's scatter, so that channels can be ranked together.
    """
    return float(min(abs(error_size), MAX_HARMFUL_SIZE) * np.sqrt(min(reading_count / len(series), 1)))
