"""Gives the views of `edge_runtime.views` a report's data, so that the report and the page compute them alike."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from edge_runtime.readings import Series, Times, Values, thin_series
from edge_runtime.store.downsampling import EXPECTED, MEASURED, RANK, STATUSES, TIME
from edge_runtime.views.source import mask_faults
from trainer.reports import layers
from trainer.reports.periodic.findings import Findings
from trainer.trends.loads import get_plausible_measurements


class FindingsSource:
    """A `RowSource` for `findings`. A reading from before the report's scores has no expected value."""

    def __init__(self, findings: Findings) -> None:
        self._record = findings.record
        self._valid = {channel.name: channel.valid for channel in findings.channels}
        self._scores = {point.name: point.scores for point in findings.points}

    def read_rows(self, name: str, first: int, last: int) -> Values:
        """See `RowSource`. The rows keep every extreme of the report's period, and sample the time before it."""
        series, period_start = self._get_series(name).slice_period(first, last), self._record.period.first
        earlier = thin_series(series.slice_period(last=period_start - 1), layers.MAX_MARKERS)
        return self._join_scores(
            name, earlier.merge_series(layers.downsample_series(series.slice_period(period_start)))
        )

    def read_latest_rows(self, names: Sequence[str], first: int, last: int) -> Values:
        """See `RowSource`."""
        rows = np.full((len(names), RANK + 1), np.nan)
        for index, name in enumerate(names):
            if len(latest := self._get_series(name).slice_period(first, last)[-1:]):
                rows[index] = self._join_scores(name, latest)[0]
        return rows

    def read_series_before(self, name: str, times: Times) -> Series:
        """See `RowSource`."""
        return self._get_series(name)

    def _get_series(self, name: str) -> Series:
        if name not in self._valid:  # an auxiliary channel
            self._valid[name] = get_plausible_measurements(self._record.site, name, self._record.readings)
        return self._valid[name]

    def _join_scores(self, name: str, series: Series) -> Values:
        rows = np.full((len(series), RANK + 1), np.nan)
        rows[:, TIME], rows[:, MEASURED], rows[:, RANK] = (
            series.times,
            series.values,
            STATUSES.index("unrated"),
        )
        if (scores := self._scores.get(name)) is not None and len(scores):
            times = scores["time"].to_numpy()
            indices = times.searchsorted(series.times).clip(max=len(times) - 1)
            is_scored = times[indices] == series.times
            for column, key in enumerate(("expected", "lower", "upper"), EXPECTED):
                rows[is_scored, column] = scores[key].to_numpy()[indices[is_scored]]
            rows[is_scored, RANK] = pd.Index(STATUSES).get_indexer(
                pd.Index(scores["status"].to_numpy()[indices[is_scored]])
            )
        return mask_faults(rows)
