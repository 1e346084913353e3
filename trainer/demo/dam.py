"""The demo's simulated dam. Its record ends today, its crest has lately begun to drift, and a joint is running away."""

import time
from dataclasses import replace

from edge_runtime.readings import Series
from edge_runtime.times import DAY, SECOND, YEAR
from trainer.simulate import SimulatedDam, inject_drift, simulate_dam
from trainer.simulate.faults import inject_runaway

DRIFTING_POINT, DRIFT_MM_PER_YEAR = "crest", 8.0
RUNAWAY_POINT, RUNAWAY_DURATION = "heel_joint", 60 * DAY
INSPECTED_ITEM, FINDING = "gallery", "New seepage from the heel joint, carrying fine sand"
_EXTRA_SITE_TEXT = """
[inspection_items.gallery]
description = "New cracks, seepage or deposits in the drainage gallery"
interval = "7d"

[inspection_items.abutments]
description = "Rockfall, open joints or wet areas"
interval = "30d"

[failure_modes.sliding-on-the-foundation]
channels = ["heel_joint", "uplift"]
directions = { heel_joint = "up", uplift = "up" }
inspection_items = ["gallery"]
actions = { watch = "Read daily.", alarm = "Call the chief engineer.", emergency = "Lower the reservoir." }

[failure_modes.yielding-abutment]
channels = ["crest"]
inspection_items = ["abutments"]
actions = { watch = "Survey the crest.", alarm = "Inspect the abutments, and call the chief engineer." }
[alerts]
action = "Read the instrument by hand, inspect the crest and galleries, and call the dam's engineer."

[page]
port = 0
"""


def simulate_demo_dam() -> tuple[SimulatedDam, int, int]:
    """Simulate the demo's dam, with a record that ends today and a drift in the crest and a runaway in a joint.

    Returns the dam, the end of the training period and the start of the drift, both in epoch milliseconds.
    """
    dam = simulate_dam("arch", years=8, seed=7, spacing=2 * DAY)
    today = int(time.time() * SECOND) // DAY * DAY
    time_offset = today - int(dam.readings[DRIFTING_POINT].times[-1])
    readings = {
        name: Series(series.times + time_offset, series.values).slice_period(last=today)
        for name, series in dam.readings.items()
    }
    drift_start = today - 240 * DAY
    readings[DRIFTING_POINT] = inject_drift(readings[DRIFTING_POINT], drift_start, DRIFT_MM_PER_YEAR)
    readings[RUNAWAY_POINT] = inject_runaway(
        readings[RUNAWAY_POINT], today - RUNAWAY_DURATION, failure_time=today + 6 * DAY, scale=4.0
    )
    return (
        replace(dam, site_text=dam.site_text + _EXTRA_SITE_TEXT, readings=readings),
        today - 2 * YEAR,
        drift_start,
    )
