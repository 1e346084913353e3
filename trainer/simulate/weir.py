"""A simulated weir that is dry at low levels, behind a reservoir that does not fill every year."""

from collections.abc import Callable

import numpy as np

from edge_runtime.readings import Readings, Series, Values
from edge_runtime.times import DAY, YEAR
from trainer.simulate.dam import START, TOE, SimulatedDam, simulate_dam

MIN_YEARLY_FILL = 0.85  # of the usual head, in the driest year
WET_FRACTION = 0.4  # of the time, the level is high enough for the weir to flow
FLOW_EXPONENT = 1.3
FLOW_NOISE, YEARLY_NOISE = 0.1, 0.08  # relative to the flow: of one reading, and of a whole year
DEAD_VALUE = 0.01  # l/s


def simulate_weir(
    compute_flow: Callable[[Values], Values],
    years: int = 20,
    seed: int = 0,
    dead_years: tuple[float, float] = (0, 0),
) -> SimulatedDam:
    """Return a rockfill dam whose only point read is `weir`, weekly.

    `compute_flow` maps the dam's age in years to the flow at full pool, in l/s. The weir reads `DEAD_VALUE` between
    the two ages of `dead_years`.
    """
    dam, rng = simulate_dam("rockfill", years, seed, spacing=7 * DAY), np.random.default_rng(seed)
    level, times, year_starts = dam.readings["level"], dam.readings["weir"].times, np.arange(years + 1)
    fills = np.interp((level.times - START) / YEAR, year_starts, rng.uniform(MIN_YEARLY_FILL, 1, years + 1))
    level = Series(level.times, TOE + (level.values - TOE) * fills)
    threshold, full_pool = np.quantile(level.values, [1 - WET_FRACTION, 0.95]).tolist()
    ages, heads = (times - START) / YEAR, np.interp(times, level.times, level.values) - threshold
    truth = compute_flow(ages) * (np.maximum(heads, 0) / (full_pool - threshold)) ** FLOW_EXPONENT
    noise = rng.normal(0, FLOW_NOISE, len(times))
    noise += np.interp(ages, year_starts, rng.normal(0, YEARLY_NOISE, years + 1))
    values = truth * np.exp(noise) + rng.uniform(0, 0.05, len(times))
    values[(ages > dead_years[0]) & (ages < dead_years[1])] = DEAD_VALUE
    readings: Readings = {"level": level, "weir": Series(times, values.round(2))}
    return SimulatedDam(dam.site_text, readings, {"weir": Series(times, truth)})
