"""Chooses and validates the origins: the times at which the back-tests split the history."""

from collections.abc import Sequence
from datetime import tzinfo

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.model.file import RETRAIN_WITHIN
from edge_runtime.times import DAY, to_datetime, to_end_millis, to_iso
from trainer.dataset.table import Examples

TEST_FRACTION = 0.4


def choose_origins(examples: Examples, count: int, timezone: tzinfo) -> list[int]:
    """Return up to `count` origins that divide the last `TEST_FRACTION` of the record evenly.

    No model is tested for longer than it should stay in use. The record is measured in time bins that contain
    readings, so neither a burst nor an outage shifts the origins. Each origin is the last millisecond of a day in
    `timezone`.
    """
    first, last = examples.factors.first, examples.factors.last
    bin_width = max(DAY, (last - first) // 500)
    occupied_bins = (
        np.unique(np.concatenate([record.sample.times // bin_width for record in examples.records]))
        * bin_width
    )
    test_bins = occupied_bins[
        (occupied_bins >= np.quantile(occupied_bins, 1 - TEST_FRACTION))
        & (occupied_bins >= last - count * RETRAIN_WITHIN)
    ]
    cutoffs = np.quantile(test_bins, np.arange(count) / count, method="lower")
    return sorted(
        {to_end_millis(to_datetime(int(cutoff) - DAY, timezone).date(), timezone) for cutoff in cutoffs}
    )


def check_origins(examples: Examples, origins: Sequence[int], timezone: tzinfo) -> list[int]:
    """Return `origins` sorted and deduplicated. Raises `HistoryError` if one lies outside the points' readings."""
    first, last = examples.factors.first, examples.factors.last
    for origin in origins:
        if not first < origin < last:
            raise HistoryError(
                f"the origin {format_date(origin, timezone)} must lie between the points' first and last readings, "
                f"{format_date(first, timezone)} and {format_date(last, timezone)}"
            )
    return sorted(set(origins))


def format_date(time: int, timezone: tzinfo) -> str:
    """Format `time` (epoch milliseconds) as YYYY-MM-DD in `timezone`."""
    return to_iso(time, timezone)[:10]
