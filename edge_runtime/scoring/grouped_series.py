"""Several series in one array, so that a recursion over time is vectorised across many points.

A group is one series. Its rows are contiguous and in time order. State from the previous batch is passed as
`carried`, an array with one entry per group, which these methods read and then update in place.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runtime.readings import Indices, Integers, Mask, Values


def find_run_starts(values: Integers) -> Mask:
    """Return a mask of the values that differ from the previous one. The first is always included."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start


def sort_distinct(values: Integers) -> Integers:
    """Return the distinct values in ascending order.

    `np.unique` is slower where values ascend in long runs, as each point's times do, and imports `numpy.ma`.
    """
    ordered = np.sort(values)
    return ordered[find_run_starts(ordered)]


def rank_values(values: Integers) -> tuple[Integers, Indices]:
    """Return the distinct values in ascending order, and each value's index among them."""
    distinct = sort_distinct(values)
    return distinct, distinct.searchsorted(values)


class GroupedSeries:
    """The layout of `count` series in one array. Group i has the rows from `starts[i]` up to `ends[i]`."""

    def __init__(self, group_indices: Indices, count: int) -> None:
        """`group_indices` is each row's group, in non-decreasing order. A group may be empty."""
        self.group_indices, self.count = group_indices, count
        self.sizes = np.bincount(group_indices, minlength=count)
        self.ends = self.sizes.cumsum()
        self.starts, self._last_rows = self.ends - self.sizes, self.ends - 1

    def select_rows(self, rows: Mask) -> GroupedSeries:
        """Return the layout of the rows selected by the mask `rows`, with the same groups."""
        return GroupedSeries(self.group_indices[rows], self.count)

    def list_groups(self, rows: Mask) -> list[int]:
        """Return the groups that have a row in the mask `rows`."""
        return list(np.flatnonzero(np.bincount(self.group_indices[rows])).tolist())

    def shift_values(self, values: NDArray[Any], carried: NDArray[Any]) -> NDArray[Any]:
        """Return the previous row's value for each row, or `carried` for a group's first. No group may be empty."""
        earlier = np.empty_like(values)
        earlier[1:], earlier[self.starts] = values[:-1], carried
        carried[:] = values[self._last_rows]
        return earlier

    def count_run_lengths(self, flags: Mask, carried: Integers) -> Integers:
        """Return how many consecutive rows, up to and including each, are set in `flags`. No group may be empty."""
        rows, starts = np.arange(len(flags)), self.starts[self.group_indices]
        last_unset = np.maximum.accumulate(np.where(flags, -1, rows))
        lengths = rows - np.where(last_unset >= starts, last_unset, starts - 1 - carried[self.group_indices])
        carried[:] = lengths[self._last_rows]
        return lengths

    def make_forward_fill(self, rows: Mask) -> Callable[[Values, Values], Values]:
        """Return a function that forward-fills values, one for each row in the mask `rows`, over the rows that
        follow.

        The function takes the values and `carried`. No group may be empty.
        """
        selected_counts = rows.cumsum()
        counts_before_group: Integers = (selected_counts - rows)[self.starts]
        source_indices = np.where(
            selected_counts > counts_before_group[self.group_indices],
            selected_counts - 1 + self.count,
            self.group_indices,
        )

        def fill_forward(values: Values, carried: Values) -> Values:
            result: Values = np.concatenate([carried, values])[source_indices]
            carried[:] = result[self._last_rows]
            return result

        return fill_forward

    @cached_property
    def groups_by_size(self) -> Indices:
        """The group indices, longest group first."""
        return np.argsort(-self.sizes, kind="stable")

    @cached_property
    def step_order(self) -> Indices:
        """The row indices: the first of each group in the order `groups_by_size`, then the second of each, and so
        on.
        """
        step = np.arange(len(self.group_indices)) - self.starts[self.group_indices]
        return np.argsort(step * self.count + np.argsort(self.groups_by_size)[self.group_indices])

    def iter_step_runs(self) -> Iterator[tuple[slice | int, Sequence[slice | int]]]:
        """Yield each run of steps with the same groups: its index into `groups_by_size`, and each step's index into
        `step_order`.

        The indices are slices, or integers for a single group, because arithmetic on scalars is several times faster.
        """
        start, width, step_count = 0, int(np.count_nonzero(self.sizes)), 0
        for size, group_count in sorted(Counter(self.sizes[self.sizes > 0].tolist()).items()):
            rows = range(start, start + (size - step_count) * width, width)
            yield (0, rows) if width == 1 else (slice(width), [slice(row, row + width) for row in rows])
            start, width, step_count = rows.stop, width - group_count, size

    def compute_moving_average(self, values: Values, weights: Values, carried: Values) -> Values:
        """Return each group's exponentially weighted moving average, which includes each row with its weight."""
        result, mean = np.empty_like(values), carried[self.groups_by_size]
        values, weights = values[self.step_order], weights[self.step_order]
        for active, steps in self.iter_step_runs():
            average = mean[active]
            for rows in steps:
                values[rows] = average = average + weights[rows] * (values[rows] - average)
            mean[active] = average
        result[self.step_order], carried[self.groups_by_size] = values, mean
        return result
