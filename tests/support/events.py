"""A site with a flood level and a checklist, and its simulated readings."""

import numpy as np

from edge_runtime.readings import Reading
from edge_runtime.times import DAY, YEAR

SITE = """
name = "alto"
timezone = "Europe/Lisbon"

[event_mode]
flood_level = 120
reading_interval = "6h"

[channels.level]
role = "level"
unit = "m"

[channels.crest]
role = "point"
unit = "mm"

[channels.uplift]
role = "point"
unit = "m"

[channels.weir]
role = "point"
interval = "7d"

[inspection_items.toe]
interval = "30d"

[inspection_items.spillway]

[[alerts.routes]]
name = "duty"
to = ["json://127.0.0.1:9"]
"""


def simulate_history(last, day_count=60, points=("crest", "uplift", "weir")):
    """Return daily readings up to the time `last`. The level is 100 m then, and swings by 10 m over a year."""
    times, generator = last - DAY * np.arange(day_count)[::-1], np.random.default_rng(0)
    columns = {"level": 100 + 5 * np.sin(2 * np.pi * (times - last) / YEAR)}
    columns |= {name: generator.normal(20, 0.1, day_count) for name in points}
    return [
        Reading(name, time, float(values[index]))
        for index, time in enumerate(times.tolist())
        for name, values in columns.items()
    ]
