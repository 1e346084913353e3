"""Groundwater recharge from rain: a snow pack model above a soil bucket model.

Snow melts by the degree-day method. The bucket evaporates in proportion to its content, and overflows above its
capacity. Water is measured in days of mean rainfall, so the rain gauge's unit does not matter. Arrays are [time,
span], latest span first, and `days` holds the length of each span.
"""

import numpy as np

from edge_runtime.readings import Values

SNOW_TRANSITION_WIDTH = 1.5  # degrees Celsius, from snow to rain around freezing
MELT_RATE = 1.2  # days of mean rainfall melted per day and per degree above freezing
EVAPORATION = 0.7  # share of mean rainfall that a full bucket loses per day at mean temperature
MIN_EVAPORATION_TEMPERATURE = -5.0  # degrees Celsius


def compute_liquid_water(rain: Values, air: Values, days: Values) -> Values:
    """Return the water that reaches the ground per day: liquid rain plus snowmelt. `air` is in degrees Celsius."""
    snowfall = rain * (1 - np.tanh(air / (2 * SNOW_TRANSITION_WIDTH))) / 2
    fallen, melt = (snowfall * days).T, (MELT_RATE * np.logaddexp(0, air) * days).T
    pack = np.zeros(len(rain))
    for span in reversed(range(len(days))):
        pack += fallen[span]
        pack -= np.minimum(pack, melt[span], out=melt[span])
    return np.asarray(rain - snowfall + melt.T / days)


def compute_relative_evaporation(air: Values, mean: float) -> Values:
    """Return evaporation at the temperature `air`, relative to that at the annual `mean` temperature."""
    return np.maximum(air - MIN_EVAPORATION_TEMPERATURE, 0) / max(
        mean - MIN_EVAPORATION_TEMPERATURE, -MIN_EVAPORATION_TEMPERATURE
    )


def simulate_bucket(water: Values, drying: Values, days: Values, capacity: float) -> tuple[Values, Values]:
    """Return the overflow per day, and the final deficit from 0 (full) to 1 (empty). The bucket starts full."""
    content, filled = np.full(len(water), capacity), water * days
    retention = np.exp(-EVAPORATION * drying * days / capacity)
    for span_retention, span_filled in zip(retention.T[::-1], filled.T[::-1], strict=True):
        span_filled += content * span_retention
        content = np.minimum(span_filled, capacity)
    return np.maximum(filled - capacity, 0) / days, 1 - content / capacity
