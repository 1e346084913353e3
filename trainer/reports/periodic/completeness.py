"""How completely a channel was read in the period, and whether it exceeded all its earlier readings."""

from typing import Literal, NamedTuple

import numpy as np

from edge_runtime.readings import Series
from edge_runtime.times import DAY, HOUR, MINUTE, SECOND, YEAR
from trainer.dataset.loads import estimate_spacing
from trainer.reports.periodic.period import Period

MIN_READINGS_FOR_SPACING = 4
LATENESS_TOLERANCE = 0.75  # the fraction of the spacing by which a reading may be late
MIN_TAKEN_FRACTION = 0.9  # of the readings due, since the spacing is a median and is rounded
INACTIVITY_THRESHOLD = YEAR + YEAR // 12  # if unread for this long before the period, no reading is due
MIN_HISTORY_FOR_EXTREMES = YEAR - YEAR // 12  # in a shorter record, each season brings a new extreme


class Completeness(NamedTuple):
    """A channel's reading counts in the period. Durations are in milliseconds."""

    spacing: int | None  # the median time between readings; None if there are too few
    due: int  # the period's length over `spacing`, rounded; extra readings do not add to it
    taken: int
    missed: int  # of those due
    invalid: int  # of those taken
    longest_gap: int  # clipped to the period


class Extreme(NamedTuple):
    """A reading in the period that exceeds the channel's earlier maximum or minimum, `earlier`."""

    channel: str
    kind: Literal["highest", "lowest"]
    time: int
    value: float
    earlier_time: int
    earlier: float


def measure_completeness(raw: Series, valid: Series, period: Period) -> Completeness:
    """Count a channel's taken, missed and invalid readings in `period`.

    Readings are due at the channel's median spacing: that of the preceding year, or else that of the period.
    """
    before, in_period = raw.slice_period(last=period.first - 1), raw.slice_period(*period)
    invalid_count = len(in_period) - len(valid.slice_period(*period))
    in_use = len(before) > 0 and before.times[-1] > period.first - INACTIVITY_THRESHOLD
    candidates = [before.slice_period(before.times[-1] - YEAR), raw] if in_use else [in_period]
    reference_series = next(
        (candidate for candidate in candidates if len(candidate) >= MIN_READINGS_FOR_SPACING), None
    )
    if reference_series is None:
        return Completeness(None, len(in_period), len(in_period), 0, invalid_count, 0)
    spacing = round_duration(estimate_spacing(reference_series, 0.5))
    # A reading counts as missed only when the next is nearly due, since manual rounds slip by some days.
    start = [max(int(before.times[-1]), period.first - spacing)] if in_use else []
    times = np.concatenate([start, in_period.times, [period.last + 1]])
    missed = np.maximum(np.floor(np.diff(times) / spacing - LATENESS_TOLERANCE), 0)
    gaps = np.diff(np.maximum(times, period.first))
    interval_count = (period.last + 1 - max(period.first, int(times[0]))) / spacing
    # Readings that are each a little late add up to missed ones too.
    missed_count = max(
        int(missed.sum()), int(MIN_TAKEN_FRACTION * interval_count - LATENESS_TOLERANCE) - len(in_period)
    )
    due_count = max(round(interval_count), missed_count)
    return Completeness(spacing, due_count, len(in_period), missed_count, invalid_count, int(gaps.max()))


def round_duration(duration: int) -> int:
    """Round `duration` to what `format_duration` prints of it: whole days, hours, minutes or seconds."""
    unit = next((unit for unit in (DAY, HOUR, MINUTE) if duration >= 2 * unit), SECOND)
    return round(duration / unit) * unit or duration


def find_new_extremes(channel: str, valid: Series, period: Period) -> list[Extreme]:
    """Return the new maximum and minimum of `valid` in `period`, if any. It needs about a year of earlier readings."""
    before, in_period = valid.slice_period(last=period.first - 1), valid.slice_period(*period)
    if not len(in_period) or not len(before) or np.ptp(before.times) < MIN_HISTORY_FOR_EXTREMES:
        return []
    new_extremes = []
    kinds: dict[Literal["highest", "lowest"], int] = {"highest": 1, "lowest": -1}
    for kind, sign in kinds.items():
        new_index, old_index = (int(np.argmax(sign * series.values)) for series in (in_period, before))
        if sign * in_period.values[new_index] > sign * before.values[old_index]:
            new_reading, old_reading = (
                (int(in_period.times[new_index]), in_period.values[new_index]),
                (int(before.times[old_index]), before.values[old_index]),
            )
            new_extremes.append(Extreme(channel, kind, *new_reading, *old_reading))
    return new_extremes
