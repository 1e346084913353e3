"""The interface through which a view reads measurements, and its implementation for an archive.

Rows have the columns of `downsampling`. Their values are calibrated, and NaN where a reading is invalid.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from edge_runtime.alerts.archive_calibration import calibrate_from_archive
from edge_runtime.readings import Series, Times, Values, group_by_channel
from edge_runtime.site.file import Site
from edge_runtime.store import downsampling, sampling
from edge_runtime.store.archive import Archive
from edge_runtime.store.downsampling import MEASURED, RANK, STATUSES, TIME
from edge_runtime.times import NEVER

FAULT_RANK = STATUSES.index("fault")


class RowSource(Protocol):
    """The measurements and scores of one site."""

    def read_rows(self, name: str, first: int, last: int) -> Values:
        """Return the rows of channel `name` from `first` to `last`, reduced to a few thousand at most."""

    def read_latest_rows(self, names: Sequence[str], first: int, last: int) -> Values:
        """Return the last row from `first` to `last` of each of `names`, or a row of NaN if it has none."""

    def read_series_before(self, name: str, times: Times) -> Series:
        """Return valid measurements of the load `name` that include the latest at or before each of `times`."""


class ArchiveSource:
    """A `RowSource` for the archive of a gateway or a hub."""

    def __init__(self, site: Site, archive: Archive) -> None:
        self._site, self._archive = site, archive

    def read_plot_rows(self, name: str, first: int, last: int) -> tuple[Values, bool]:
        """Return rows as `read_rows` does but with the values of faults, and whether any row was omitted."""
        rows, is_downsampled = downsampling.read_downsampled_rows(self._archive, name, first, last)
        self._calibrate_rows(name, rows)
        return rows, is_downsampled

    def read_rows(self, name: str, first: int, last: int) -> Values:
        """See `RowSource`. The rows keep the extremes of each interval."""
        return mask_faults(self.read_plot_rows(name, first, last)[0])

    def read_latest_rows(self, names: Sequence[str], first: int, last: int) -> Values:
        """See `RowSource`."""
        rows = sampling.read_latest_rows(self._archive, names, first, last)
        for index in np.flatnonzero(rows[:, RANK] == 0).tolist():
            self._calibrate_rows(names[index], rows[index : index + 1])
        return mask_faults(rows)

    def read_series_before(self, name: str, times: Times) -> Series:
        """See `RowSource`."""
        readings = (self._archive.get_latest_reading(name, time) for time in times.tolist())
        raw = group_by_channel(filter(None, readings)).get(name, Series.from_arrays())
        values, faults = calibrate_from_archive(self._site, self._archive, name, raw)
        return Series(np.delete(raw.times, list(faults)), np.delete(values, list(faults)))

    def _calibrate_rows(self, name: str, rows: Values) -> None:
        """Calibrate `rows` in place if channel `name` has no scores, in which case they hold raw values."""
        if len(rows) and self._archive.channels[name].scored == NEVER:
            raw = Series(rows[:, TIME].astype(np.int64), rows[:, MEASURED])
            rows[:, MEASURED], faults = calibrate_from_archive(self._site, self._archive, name, raw)
            rows[list(faults), RANK] = FAULT_RANK


def mask_faults(rows: Values) -> Values:
    """Set the measured value of each fault in `rows` to NaN, and return `rows`."""
    rows[rows[:, RANK] == FAULT_RANK, MEASURED] = np.nan
    return rows
