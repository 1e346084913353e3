"""Each point's last few valid readings, from which its zone's forecasts and company are made."""

from functools import cached_property

import numpy as np

from edge_runtime.model.tokens import STEPS
from edge_runtime.readings import Indices, Mask, Times, Values
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.grouped_series import sort_distinct
from edge_runtime.site.file import Site

# A neighbour may have been scored at the same time, and one reading before that passed over.
DEPTH = STEPS + 2
COLUMN_COUNT = 5
EMPTY_TIME = -(2**45)  # the time of an empty slot
_DENSE = 16  # a lookup table is faster than a search up to this many entries per reading


class RecentReadings:
    """The last `DEPTH` valid readings of each point. `stored` is the result of `export_state`."""

    def __init__(self, site: Site, stored: dict[str, bytes]) -> None:
        self._site = site
        # [point, DEPTH, (time, value, plain forecast, departure, drift)], the oldest first
        self.rows = np.tile([EMPTY_TIME, np.nan, np.nan, 0.0, 0.0], (len(site.points), DEPTH, 1))
        for name in stored.keys() & site.point_numbers:
            self.append_rows(name, np.frombuffer(stored[name]).reshape(-1, COLUMN_COUNT))

    def append_rows(self, name: str, rows: Values) -> None:
        """Append `rows` to the point `name`, keeping the last `DEPTH`."""
        recent_rows = self.rows[self._site.point_numbers[name]]
        recent_rows[:] = np.vstack([recent_rows, rows])[-DEPTH:]

    def export_state(self) -> dict[str, bytes]:
        """Return the rows of each point that has any, as bytes by name."""
        used = np.flatnonzero(self.rows[:, -1, 0] > EMPTY_TIME).tolist()
        return {self._site.points[point]: self.rows[point].tobytes() for point in used}


class ReadingWindow:
    """The recent readings and a batch's `is_valid` rows as one list, sorted by point and time.

    `unique_times` are the distinct times of the list and of the batch, and a rank is an index into them.
    """

    def __init__(self, recent: RecentReadings, batch: Batch, is_valid: Mask) -> None:
        self._recent, self.is_valid = recent, is_valid
        points = batch.points[is_valid]
        sizes = DEPTH + np.bincount(points, minlength=len(recent.rows))
        self._ends = sizes.cumsum()
        self.points: Indices = np.arange(len(sizes)).repeat(sizes)
        recent_indices, order = (
            (self._ends - sizes)[:, None] + np.arange(DEPTH),
            points.argsort(kind="stable"),
        )
        self._batch_indices = np.empty_like(order)
        self._batch_indices[order] = np.arange(len(order)) + DEPTH * (points[order] + 1)

        self._columns = np.full((COLUMN_COUNT, len(self.points)), np.nan)
        self._columns[:, recent_indices] = recent.rows.transpose(2, 0, 1)
        times, self.values, self.plain, self.departure, self.drift = self._columns
        times[self._batch_indices], self.values[self._batch_indices] = (
            batch.times[is_valid],
            batch.values[is_valid],
        )
        self.times: Times = times.astype(np.int64)

        self.unique_times: Times = sort_distinct(np.append(self.times[recent_indices], batch.unique_times))
        self.row_ranks: Indices = self.unique_times.searchsorted(batch.unique_times)[batch.ranks]
        self.ranks = np.empty_like(self.times)
        self.ranks[recent_indices], self.ranks[self._batch_indices] = (
            self.unique_times.searchsorted(self.times[recent_indices]),
            self.row_ranks[is_valid],
        )
        self._keys = self.points * len(self.unique_times) + self.ranks

    def find_latest(self, points: Indices, times: Times) -> Indices:
        """Return the index of each point's last reading strictly before each of `times`, which must be times of the
        batch.
        """
        return self.find_latest_by_rank(points, self.unique_times.searchsorted(times))

    def find_latest_by_rank(self, points: Indices, ranks: Indices) -> Indices:
        """Like `find_latest`, with each time given as its rank."""
        keys = points * len(self.unique_times) + ranks
        if len(self._ends) * len(self.unique_times) <= _DENSE * len(self._keys):
            return self._latest_by_key.take(keys)
        return np.asarray(self._keys.searchsorted(keys) - 1)

    @cached_property
    def _latest_by_key(self) -> Indices:
        """The lookup table of `find_latest_by_rank`."""
        counts = np.bincount(self._keys + 1, minlength=len(self._ends) * len(self.unique_times))
        return np.asarray(counts.cumsum() - 1)

    def fill_column(self, column: Values, values: Values) -> None:
        """Fill in `column`, which is `plain`, `departure` or `drift`, from `values` for all the batch's rows."""
        column[self._batch_indices] = values[self.is_valid]

    def save_recent_readings(self) -> None:
        """Write each point's last `DEPTH` entries back to the recent readings."""
        self._recent.rows = self._columns.T[self._ends[:, None] - np.arange(DEPTH, 0, -1)]
