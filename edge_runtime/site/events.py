"""The site file's `[event_mode]` table."""

import math

from edge_runtime.site.values import Duration, Section
from edge_runtime.times import DAY


class EventModeSettings(Section, frozen=True):
    """What applies during a flood or after an earthquake. An item or channel with a shorter `interval` keeps it."""

    flood_level: float | None = None  # a calibrated level that reaches this declares a flood
    reading_interval: Duration = Duration(DAY)
    inspection_interval: Duration = Duration(DAY)

    def __post_init__(self) -> None:
        if self.flood_level is not None and not math.isfinite(self.flood_level):
            raise ValueError("`flood_level` must be finite")
        if min(self.reading_interval, self.inspection_interval) <= 0:
            raise ValueError("`reading_interval` and `inspection_interval` must be above zero")
