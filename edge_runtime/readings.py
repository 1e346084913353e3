"""The types for readings that history files, the gateway's store, scoring and the trainer share."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Times = NDArray[np.int64]  # timestamps or durations, in milliseconds
type Indices = NDArray[np.int64]  # positions in another array, or group labels
type Integers = NDArray[np.int64]  # any other whole numbers, such as counts
type Values = NDArray[np.float64]
type Mask = NDArray[np.bool_]

MAX_PLAUSIBLE_MAGNITUDE = 1e30  # no instrument reads as much, in any unit


class Reading(NamedTuple):
    """One value of one channel. `time` is in milliseconds since 1970 UTC."""

    channel: str
    time: int
    value: float


State = Literal["", "dry", "blocked", "overflowing", "turbid"]
STATES: tuple[State, ...] = ("dry", "blocked", "overflowing", "turbid")


class Remark(NamedTuple):
    """A person's note on a reading. A remark with a `state`, such as "dry", may exist without a reading."""

    channel: str
    time: int
    by: str = ""
    text: str = ""
    state: State = ""


class Amendment(NamedTuple):
    """A change to a stored raw value. If a reading has several amendments, the one with the latest `at` applies."""

    channel: str
    time: int
    at: int  # its revision: the gateway time, or later if that is needed to follow every amendment and score
    old: float | None  # None if the reading had been withdrawn
    new: float | None  # None withdraws the reading
    origin: str  # of the old value
    by: str = ""  # empty if a derived channel changed because an input did
    note: str = ""
    made_at: int | None = None  # the gateway time of the change, if it differs from `at`

    @property
    def clock_time(self) -> int:
        """The gateway time of the change."""
        return self.at if self.made_at is None else self.made_at


@dataclass(frozen=True, slots=True)
class Series:
    """One channel's readings, with strictly increasing times.

    Blank and NaN values are not readings, and are omitted.
    """

    times: Times
    values: Values

    @classmethod
    def from_arrays(cls, times: ArrayLike = (), values: ArrayLike = ()) -> Self:
        """Build a series from unsorted `times` and `values`. For duplicate times, keep the first value."""
        unique_times, first_indices = np.unique(np.asarray(times, np.int64), return_index=True)
        return cls(unique_times, np.asarray(values, np.float64)[first_indices])

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: slice | Mask | Indices) -> Series:
        return Series(self.times[index], self.values[index])

    def slice_period(self, first: int | None = None, last: int | None = None) -> Series:
        """Return the readings with `first <= time <= last`. A bound of None is open."""
        start = 0 if first is None else self.times.searchsorted(first)
        stop = len(self.times) if last is None else self.times.searchsorted(last, "right")
        return self if stop - start == len(self.times) else self[start:stop]

    def merge_series(self, other: Series) -> Series:
        """Return the union with `other`. Where both have a reading at the same time, keep the value of `self`."""
        times = np.concatenate([self.times, other.times])
        values = np.concatenate([self.values, other.values])
        is_sorted = not len(self) or not len(other) or self.times[-1] < other.times[0]
        return Series(times, values) if is_sorted else Series.from_arrays(times, values)

    def find_latest_indices(self, times: Times) -> Indices:
        """Return the index of the last reading at or before each of `times`, or -1 if there is none."""
        return np.searchsorted(self.times, times, side="right") - 1


type Readings = dict[str, Series]


def group_by_channel(readings: Iterable[tuple[str, int, float]]) -> Readings:
    """Group unsorted (channel, time, value) tuples into series. For a duplicate channel and time, keep the first."""
    if not (columns := list(zip(*readings, strict=True))):
        return {}
    channel_indices = {channel: index for index, channel in enumerate(dict.fromkeys(columns[0]))}
    channels = np.fromiter(map(channel_indices.__getitem__, columns[0]), np.int64)
    times, values = np.array(columns[1], np.int64), np.array(columns[2], np.float64)
    order = np.lexsort((times, channels))  # lexsort is stable
    order = order[np.append(True, (np.diff(channels[order]) != 0) | (np.diff(times[order]) != 0))]
    bounds = channels[order].searchsorted(np.arange(len(channel_indices) + 1)).tolist()
    index_groups = (order[start:stop] for start, stop in pairwise(bounds))
    return {
        channel: Series(times[indices], values[indices])
        for channel, indices in zip(channel_indices, index_groups, strict=True)
    }


def slice_readings(readings: Readings, first: int | None = None, last: int | None = None) -> Readings:
    """Return the readings with `first <= time <= last`, omitting channels that have none. A bound of None is open."""
    return {
        name: sliced for name, series in readings.items() if len(sliced := series.slice_period(first, last))
    }


def thin_series(series: Series, max_count: int) -> Series:
    """Return at most `max_count` readings, evenly spaced in time, so that densely logged years do not outweigh the
    others.
    """
    if len(series) <= max_count:
        return series
    target_times = np.linspace(series.times[0], series.times[-1], max_count).astype(np.int64)
    indices = series.find_latest_indices(target_times)
    return series[indices[np.append(True, indices[1:] != indices[:-1])]]


def estimate_resolution(values: Values) -> float:
    """Return the smallest difference between distinct `values`, or zero if they are all equal."""
    steps = np.diff(np.unique(values))
    return float(steps.min()) if len(steps) else 0.0


def hash_times(times: Times) -> NDArray[np.uint64]:
    """Return a pseudo-random key for each of `times`, so that channels can be sampled at the same times."""
    hashes = times.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
