"""Finds periods in which a channel was logged in another unit."""

from itertools import pairwise

import numpy as np

from edge_runtime.readings import Series, Values
from edge_runtime.times import DAY
from trainer.data_review.finding import MAX_HARMFUL_SIZE, DataFinding, compute_harm

# Conversion factors, each with the largest relative error of a match. Small factors need a close match, since a real
# change can resemble them: feet in a metre, kPa in a metre of water, mm in an inch, seconds in a minute, prefixes.
TOLERANCES = {3.28084: 0.02, 9.80665: 0.01, 10.0: 0.08, 25.4: 0.08, 60.0: 0.2, 100.0: 0.3, 1000.0: 0.6}
MIN_READINGS, MIN_DURATION = 8, 7 * DAY  # in each unit; a shorter period is a spike or a flood
MAX_CHANGES = 4  # a channel with more, such as rain or a pump, jumps by nature
MAX_SPREAD_ERROR = 3.0  # the spread of the readings must scale with their size, within this factor
MIN_DISTINCT_VALUES = 5  # fewer are a dead instrument


def find_unit_changes(name: str, series: Series) -> list[DataFinding]:
    """Return a "unit" finding for each period of the channel `name` that is not in the unit of most of its readings.

    At a change of unit, the size and the spread of the readings jump by a known conversion factor, and the sizes on
    the two sides do not overlap.
    """
    magnitudes = np.abs(series.values)
    changes = _find_factor_jumps(series.values)
    if not 0 < len(changes) <= MAX_CHANGES:
        return []
    periods = [slice(*bounds) for bounds in pairwise([0, *changes, len(series)])]
    if not all(
        period.stop - period.start >= MIN_READINGS
        and np.ptp(series.times[period]) >= MIN_DURATION
        and len(np.unique(magnitudes[period])) >= MIN_DISTINCT_VALUES
        for period in periods
    ) or not all(
        _is_rescaled(series.values[before], series.values[after], factor)
        for (before, after), factor in zip(pairwise(periods), changes.values(), strict=True)
    ):
        return []
    factors = np.cumprod([1.0, *changes.values()])
    counts = np.array([period.stop - period.start for period in periods])
    factors /= factors[np.argmax(np.isclose(factors[:, None], factors, rtol=0.05) @ counts)]
    return [
        DataFinding(
            channel=name,
            since=int(series.times[period.start]),
            until=int(series.times[period.stop - 1]),
            kind="unit",
            reading_count=count,
            harm=compute_harm(MAX_HARMFUL_SIZE, count, series),
            description=f"reads {factor:.6g} times as much as in the rest of its record, as if in another unit",
            size=factor,
            is_ongoing=period.stop == len(series),
        )
        for period, factor, count in zip(periods, factors.tolist(), counts.tolist(), strict=True)
        if abs(factor - 1) > 0.05
    ]


def _find_factor_jumps(values: Values) -> dict[int, float]:
    """Return the conversion factor by index, where it matches both adjacent `values` and the medians around them."""
    with np.errstate(all="ignore"):
        log_ratios = np.log(values[1:] / values[:-1])  # NaN where the sign changes
    log_ratios[:1] = log_ratios[-1:] = np.nan  # a side needs two readings
    jumps: dict[int, float] = {}
    for conversion, tolerance in reversed(TOLERANCES.items()):
        for index in (
            np.flatnonzero(np.abs(np.abs(log_ratios) - np.log(conversion)) < tolerance) + 1
        ).tolist():
            factor = conversion if log_ratios[index - 1] > 0 else 1 / conversion
            before, after = np.abs(values[max(index - 5, 0) : index]), np.abs(values[index : index + 5])
            # Between readings that vary by more than the tolerance, a match would be chance.
            is_steady = all(
                np.median(np.abs(np.diff(side))) <= tolerance * np.median(side) for side in (before, after)
            )
            if is_steady and _are_separated(before, after, factor) and len(jumps) <= MAX_CHANGES:
                jumps[index] = factor
    return dict(sorted(jumps.items()))


def _are_separated(before: Values, after: Values, factor: float) -> bool:
    """Return whether nearly all the magnitudes `before` and `after` a change by `factor` lie on their own side."""
    small, large = (before, after) if factor > 1 else (after, before)
    return bool(np.quantile(large, 0.1) > 2 * np.quantile(small, 0.9))


def _is_rescaled(before: Values, after: Values, factor: float) -> bool:
    count = min(len(before), len(after))  # equal periods, since the spread grows with the period
    spread_before, spread_after = (
        np.ptp(np.quantile(side, [0.1, 0.9])) for side in (before[-count:], after[:count])
    )
    max_error = min(MAX_SPREAD_ERROR, np.sqrt(max(factor, 1 / factor)))
    return _are_separated(np.abs(before), np.abs(after), factor) and bool(
        spread_after / max_error < spread_before * factor < spread_after * max_error
    )
