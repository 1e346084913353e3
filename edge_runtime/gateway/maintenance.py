"""Runs a gateway's background work in bounded steps, so that it never delays a new reading for long."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from edge_runtime.clock import Clock

IDLE_RATIO = 3  # idle time per unit of maintenance time, while readings arrive


class MaintenanceTask(Protocol):
    """Background work that is done in bounded steps."""

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which `run_step` next has work, or infinity."""

    def run_step(self) -> None:
        """Do one bounded step of the work."""


@dataclass
class ConditionalTask:
    """A task that is due whenever `has_work` returns True."""

    has_work: Callable[[], bool]
    step: Callable[[], object]

    @property
    def next_due_time(self) -> float:
        """Zero if the task has work, otherwise infinity."""
        return 0 if self.has_work() else math.inf

    def run_step(self) -> None:
        """Call `step`."""
        self.step()


@dataclass
class ScheduledTask:
    """A task that is due from a call of `schedule` until `step` returns False, meaning that no work remains."""

    step: Callable[[], bool]
    next_due_time: float = math.inf

    def schedule(self) -> None:
        """Make the task due now."""
        self.next_due_time = 0

    def run_step(self) -> None:
        """Call `step`, and stay due if it reports more work."""
        self.next_due_time = 0 if self.step() else math.inf


class MaintenanceScheduler:
    """Runs one step of each due task, in the order of `tasks`.

    While readings arrive, maintenance takes at most one part in `IDLE_RATIO + 1` of the time.
    """

    def __init__(self, tasks: Sequence[MaintenanceTask], clock: Clock) -> None:
        self._tasks, self._clock = tasks, clock
        self._throttled_until = 0.0
        self._last_arrival_time = self._last_run_time = -math.inf

    def record_arrival(self) -> None:
        """Record that new readings have arrived, which throttles the next run."""
        self._last_arrival_time = self._clock.get_monotonic_seconds()

    @property
    def is_throttled(self) -> bool:
        """Whether readings have arrived since the end of the previous run."""
        return self._last_arrival_time > self._last_run_time

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which `run_due_tasks` next has work."""
        due_time = min(task.next_due_time for task in self._tasks)
        return max(due_time, self._throttled_until) if self.is_throttled else due_time

    def run_due_tasks(self) -> None:
        """Run one step of each task that is due, unless maintenance is throttled."""
        start_time = self._clock.get_monotonic_seconds()
        if self.is_throttled and start_time < self._throttled_until:
            return
        for task in self._tasks:
            if task.next_due_time <= start_time:
                task.run_step()
        self._last_run_time = end_time = self._clock.get_monotonic_seconds()
        self._throttled_until = end_time + IDLE_RATIO * (end_time - start_time)
