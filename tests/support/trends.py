"""Compares estimated trends with the known trends of simulated dams."""

from collections import Counter

import numpy as np

from edge_runtime.readings import Series
from edge_runtime.times import DAY, YEAR
from trainer.simulate import simulate_dam
from trainer.simulate.dam import KINDS, START
from trainer.trends import analyse_trends

# The irreversible component that the simulator gives each point, as a function of the dam's age in years. Points
# that are not listed have none.
CREEP = {
    ("arch", "crest"): lambda age: 2.5 * np.log1p(age / 4),
    ("arch", "heel_joint"): lambda age: 0.1 * np.log1p(age / 4),
    ("gravity", "crest"): lambda age: 0.12 * age,
    ("rockfill", "settlement"): lambda age: 140 * np.log1p(age / 1.5),
    ("rockfill", "crest"): lambda age: -45 * np.expm1(-age / 5),
}
# The trend to inject, in standard deviations of a point's noise, as a function of the age and the record's length.
INJECTED_TRENDS = {
    "nothing": lambda age, years: 0 * age,
    "steady, 1 a year": lambda age, years: age,
    "quickening, to 10": lambda age, years: 10 * np.maximum(3 * age / years - 2, 0) ** 2,
    "step of 8": lambda age, years: 8.0 * (age > 0.8 * years),
}


def evaluate_simulated_dams(years, trend_name, seeds):
    """Return counts over all points of all dam kinds, with the trend `INJECTED_TRENDS[trend_name]` added.

    "held" counts the intervals that contain the true rate, and "still" the points without simulated creep.
    """
    counts = Counter()
    for kind in KINDS:
        for seed in seeds:
            dam = simulate_dam(kind, years, seed, spacing=7 * DAY)
            noises = {n: np.std(dam.readings[n].values - truth.values) for n, truth in dam.truth.items()}
            readings = dict(dam.readings)
            for name, noise in noises.items():
                times, values = readings[name].times, readings[name].values
                readings[name] = Series(
                    times, values + noise * INJECTED_TRENDS[trend_name]((times - START) / YEAR, years)
                )
            for name, analysis in analyse_trends(dam.site, readings).points.items():
                trend, has_no_creep = analysis.trend, (kind, name) not in CREEP
                ages = (np.array([trend.since, trend.until]) - START) / YEAR
                true_trend = CREEP.get((kind, name), np.zeros_like)(ages)
                if not trend_name.startswith(
                    "step"
                ):  # a shift is reported as such, and is no part of the rate
                    true_trend = true_trend + noises[name] * INJECTED_TRENDS[trend_name](ages, years)
                counts["points"] += 1
                counts["held"] += trend.lower <= np.diff(true_trend)[0] / np.diff(ages)[0] <= trend.upper
                counts["response"] += trend.response_has_changed
                counts["still"] += has_no_creep
                counts["material"] += has_no_creep and trend.material
                counts["quickening"] += has_no_creep and trend.is_quickening
    return counts
