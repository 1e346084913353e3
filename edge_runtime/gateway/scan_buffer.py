"""Buffers a point's reading until the loads of its scan have arrived, or a timeout expires."""

import math
from collections import deque
from collections.abc import Iterable

from edge_runtime.readings import Reading, Readings, group_by_channel
from edge_runtime.site.file import Site
from edge_runtime.store.archive import FOREVER
from edge_runtime.times import NEVER

SCAN_TIMEOUT_SECONDS = 2.0
MAX_PENDING_READINGS = 10_000


class ScanBuffer:
    """Waits for a load only when its next reading is due, so daily loads do not delay ten-minute points.

    A wrong prediction causes rescoring, never a wrong result. `newest_times` maps each channel to its newest stored
    timestamp.
    """

    def __init__(self, site: Site, newest_times: dict[str, int]) -> None:
        self._loads = site.load_inputs
        awaited_channels = self._loads.union(*(site.channels[name].thermometers for name in site.points))
        self._buffered_channels = awaited_channels.union(site.points) - self._loads
        self._newest_times = {name: newest_times.get(name, NEVER) for name in awaited_channels}
        self._min_gaps: dict[str, int] = {}
        self._arrived_loads: list[Reading] = []
        self._pending_readings: list[Reading] = []
        self._earliest_pending_time = FOREVER
        # (monotonic deadline, reading time up to which it releases readings)
        self._deadlines: deque[tuple[float, int]] = deque()

    def add_readings(self, readings: Iterable[Reading], monotonic_time: float) -> None:
        """Buffer `readings`, with a deadline of `SCAN_TIMEOUT_SECONDS` after `monotonic_time`."""
        pending_readings = []
        for reading in readings:
            name, time, _ = reading
            if name in self._buffered_channels:
                pending_readings.append(reading)
            elif name in self._loads:
                self._arrived_loads.append(reading)
            if time > (newest_time := self._newest_times.get(name, FOREVER)):
                self._newest_times[name] = time
                if newest_time != NEVER:
                    self._min_gaps[name] = min(time - newest_time, self._min_gaps.get(name, FOREVER))
        if times := [reading.time for reading in pending_readings]:
            self._pending_readings += pending_readings
            self._earliest_pending_time = min(self._earliest_pending_time, *times)
            self._deadlines.append((monotonic_time + SCAN_TIMEOUT_SECONDS, max(times)))

    def remove_reading(self, channel: str, time: int) -> None:
        """Remove the pending reading of `channel` at `time`, if any."""
        self._set_pending_readings(
            [reading for reading in self._pending_readings if reading[:2] != (channel, time)]
        )

    def get_next_due_time(self, scored_until: int) -> float:
        """Return the monotonic time at which `pop_ready_readings` will next return readings."""
        if self._arrived_loads or (
            self._pending_readings and self._earliest_pending_time <= self._get_complete_until(scored_until)
        ):
            return -math.inf
        return self._deadlines[0][0] if self._pending_readings else math.inf

    def pop_ready_readings(self, scored_until: int, monotonic_time: float) -> Readings:
        """Remove and return all loads, and the other readings whose scan is complete or has timed out.

        Those are released up to one cutoff time, so every remaining reading is later than every released one.
        """
        until = self._get_complete_until(scored_until)
        while self._deadlines and (self._deadlines[0][0] <= monotonic_time or self._deadlines[0][1] <= until):
            until = max(until, self._deadlines.popleft()[1])
        released, self._arrived_loads = self._arrived_loads, []
        if self._earliest_pending_time <= until:
            released += [reading for reading in self._pending_readings if reading.time <= until]
            self._set_pending_readings(
                [reading for reading in self._pending_readings if reading.time > until]
            )
        return group_by_channel(released)

    def _set_pending_readings(self, pending_readings: list[Reading]) -> None:
        self._pending_readings, self._earliest_pending_time = (
            pending_readings,
            min((reading.time for reading in pending_readings), default=FOREVER),
        )

    def _get_complete_until(self, scored_until: int) -> int:
        """Return the time up to which no awaited reading is outstanding."""
        if len(self._pending_readings) > MAX_PENDING_READINGS:
            return FOREVER
        next_due = (time + self._min_gaps.get(name, 1) for name, time in self._newest_times.items())
        return max(scored_until, min(next_due, default=FOREVER) - 1)
