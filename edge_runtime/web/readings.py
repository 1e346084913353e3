"""Lists a channel's readings, each with its score, its remark and its values before any amendments."""

import math
from typing import NamedTuple

import numpy as np

from edge_runtime.alerts.archive_calibration import calibrate_from_archive
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.stored_reading import StoredReading

_NO_PREDICTIONS = (math.nan,) * 4


class ReadingRow(NamedTuple):
    """One row of the page's table of readings and of its CSV download. Unknown numbers are NaN."""

    time: int
    measured: float
    expected: float
    lower: float
    upper: float
    forecast: float
    status: str  # the score's status, "withdrawn" or ""
    reason: str
    raw: float | None
    manual: bool
    by: str
    state: str
    remark: str
    earlier: list[float]  # raw values that were corrected or withdrawn


def list_readings(site: Site, archive: Archive, name: str, first: int, last: int) -> list[ReadingRow]:
    """Return the readings of channel `name` from `first` to `last`, sorted by time.

    The rows include withdrawn readings, and states that were recorded without a value.
    """
    raw, channel = archive.get_series(name, first, last), site.channels[name]
    scores = {
        score.time: score for score in archive.get_point_scores(name, first, last) if channel.role == "point"
    }
    unscored = raw[np.isin(raw.times, list(scores), invert=True)]
    values, faults = calibrate_from_archive(site, archive, name, unscored)
    score_fields: dict[int, tuple[object, ...]] = {
        time: (*score[2:7], score.status, score.reason) for time, score in scores.items()
    }
    for index, (time, value) in enumerate(zip(unscored.times.tolist(), values.tolist(), strict=True)):
        status, _, reason = faults.get(index, ("", "", ""))
        score_fields[time] = (value, *_NO_PREDICTIONS, status, reason)

    stored_by_time = {
        time: StoredReading(value, "", None, [])
        for time, value in zip(raw.times.tolist(), raw.values.tolist(), strict=True)
    }
    stored_by_time |= {
        time: archive.get_stored_reading(name, time)
        for time, _ in archive.get_manual_entry_keys(first, last, name)
    }
    rows = []
    for time, stored in sorted(stored_by_time.items()):
        fields = score_fields.get(time, (math.nan, *_NO_PREDICTIONS, "withdrawn" * stored.is_withdrawn, ""))
        by, text = (stored.remark.by, stored.remark.text) if stored.remark else ("", "")
        rows.append(
            ReadingRow._make(
                (
                    time,
                    *fields,
                    stored.value,
                    bool(stored.remark),
                    by,
                    stored.state,
                    text,
                    stored.previous_values,
                )
            )
        )
    return rows
