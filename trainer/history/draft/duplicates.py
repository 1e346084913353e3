"""Detect points that are the same instrument listed twice, such as a piezometer's head and its water level."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import batched

import numpy as np

from edge_runtime.history.diagnostics import WarningLog, format_name_list
from edge_runtime.readings import Series, Values, hash_times

MIN_DISTINCT_STEPS = 10  # dry or low-resolution instruments may match by chance
SKETCH_SIZE = 24  # readings of each series, which are compared in threes
MIN_MATCHING_SHARE = 0.98  # of the changes between common readings, which allows for a few corrections
MAX_BUCKET_COMPARISONS = 8  # of one series with the earlier ones that have the same three readings


def find_duplicates(series_by_name: Mapping[str, Series]) -> dict[str, str]:
    """Return, by the name of each duplicate, the first series that differs from it only by a constant.

    Either may lack some of the other's readings. Candidates are found by min-hashing the times, so that the cost is
    linear in the number of series.
    """
    buckets: dict[bytes, list[str]] = defaultdict(list)
    originals: dict[str, str] = {}
    for name, series in series_by_name.items():
        series = series[np.isfinite(series.values)]
        indices = np.argsort(hash_times(series.times))[:SKETCH_SIZE].tolist()
        samples = (series[np.array(batch)] for batch in batched(indices, 3, strict=False))
        keys = [sample.times.tobytes() + _compute_steps(sample.values).tobytes() for sample in samples]
        candidates = dict.fromkeys(other for key in keys for other in buckets[key][:MAX_BUCKET_COMPARISONS])
        if original := next((other for other in candidates if _is_copy(series, series_by_name[other])), None):
            originals[name] = original
        else:
            for key in keys:
                buckets[key].append(name)
    return originals


def _compute_steps(values: Values) -> Values:
    return np.diff(values).round(6) + 0.0  # the sum normalizes -0.0


def _is_copy(series: Series, other: Series) -> bool:
    _, indices, other_indices = np.intersect1d(series.times, other.times, True, return_indices=True)
    steps = _compute_steps(series.values[indices])
    return (
        len(indices) > len(series) / 2
        and len(np.unique(steps)) >= MIN_DISTINCT_STEPS
        and bool(np.mean(steps == _compute_steps(other.values[other_indices])) >= MIN_MATCHING_SHARE)
    )


def warn_duplicate_points(points: Mapping[str, Series], warning_log: WarningLog) -> None:
    """Warn about `points` whose values differ only by a constant."""
    if duplicates := sorted(" and ".join(sorted(pair)) for pair in find_duplicates(points).items()):
        warning_log.add_warning(
            "duplicate points",
            f"These points differ only by a constant: {format_name_list(duplicates, 3)}. Where they are one "
            "instrument, keep one in the site file. Otherwise each alarm comes twice, and may be taken for a whole "
            "zone's.",
        )
