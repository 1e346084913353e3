"""The substitute for `expected` during a first filling: the sum of each load times its fitted effect."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.readings import Indices, Times, Values
from edge_runtime.scoring.loads import LoadHistory


class FillingBaseline:
    """A linear function of the latest loads, for each of `points`."""

    def __init__(self, points: Sequence[Point], loads: LoadHistory) -> None:
        self._loads = loads
        self._level = next((name for point in points for name in point.forecasting.loads[0]), None)
        # By channel: its effect on each point. A load with several sensors is their mean.
        self._effects: defaultdict[str, Values] = defaultdict(lambda: np.zeros(len(points)))
        for column, point in enumerate(points):
            settings = point.forecasting
            for names, effect in zip(settings.loads, (settings.gain, *settings.effects[1:]), strict=True):
                for name in names:
                    self._effects[name][column] += effect / len(names)

    def compute_baseline(self, columns: Indices, times: Times) -> Values:
        """Return the baseline at `times` for the points in the model's `columns`. Only its changes are meaningful."""
        parts = (effects[columns] * self._sample_load(name, times) for name, effects in self._effects.items())
        return sum(parts, np.zeros(len(times)))

    def sample_level(self, times: Times) -> Values:
        """Return the latest accepted level at each of `times`, or zeros if there is no level."""
        return self._sample_load(self._level, times) if self._level else np.zeros(len(times))

    def _sample_load(self, name: str, times: Times) -> Values:
        """Return the latest accepted reading at each of `times`, so that a failed sensor adds no change."""
        series = self._loads.get_accepted_readings(name)
        return (
            series.values[np.maximum(series.find_latest_indices(times), 0)]
            if len(series)
            else np.zeros(len(times))
        )
