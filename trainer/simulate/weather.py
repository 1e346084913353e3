"""Simulated loads, and the slow responses that dams are built from. Series are on an even grid of times."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from edge_runtime.readings import Times, Values
from edge_runtime.times import DAY, YEAR


@dataclass(frozen=True)
class Weather:
    """Simulated loads at `times`, which are `step` ms apart."""

    times: Times
    step: int
    fill: Values  # of the reservoir: 0 at the toe, 1 at the spillway
    air: Values
    rain: Values  # per day

    def apply_lag(self, values: Values, days: float) -> Values:
        """Return `values` after a first-order lag with the time constant `days`."""
        return _apply_first_order_lag(values - values[0], self.step, days) + float(values[0])

    def compute_slab_temperature(self, values: Values, days: float) -> Values:
        """Return the mean temperature anomaly of a slab whose faces are at `values`.

        `days` is its slowest time constant.
        """
        modes = np.array([1, 3, 5, 7, 9])
        weights = modes**-2.0 / (modes**-2.0).sum()
        anomaly = values - values.mean()
        return np.asarray(
            weights @ [_apply_first_order_lag(anomaly, self.step, days / mode**2) for mode in modes]
        )


def generate_red_noise(rng: np.random.Generator, count: int, step: int, days: float) -> Values:
    """Return `count` samples, `step` ms apart, of AR(1) noise with unit variance and the time constant `days`."""
    decay = np.exp(-step / (days * DAY))
    shocks = rng.normal(size=count)
    shocks[1:] *= np.sqrt(1 - decay**2)
    return np.asarray(lfilter([1], [1, -decay], shocks))


def simulate_weather(rng: np.random.Generator, times: Times, step: int) -> Weather:
    """Simulate the reservoir level, air temperature and rain at `times`, which are `step` ms apart."""
    count, angle = len(times), 2 * np.pi * (times % YEAR) / YEAR
    inflow = _apply_first_order_lag(generate_red_noise(rng, count, step, 90), step, 15)
    fill = 0.35 + 0.65 / (1 + np.exp(-(0.7 + 1.3 * np.sin(angle - 2.2) + 1.1 * inflow)))
    air = 11 - 9 * np.cos(angle - 0.3) + 3 * generate_red_noise(rng, count, step, 4)
    if step < DAY:
        hour = 2 * np.pi * (times % DAY) / DAY
        air -= 4 * np.cos(hour - 0.8)
        fill += 0.003 * np.sin(hour)  # generating at peak hours
    rain = 9 * np.maximum(generate_red_noise(rng, count, step, 1) - 0.5, 0) ** 1.5
    return Weather(times, step, fill, air, rain)


def _apply_first_order_lag(values: Values, step: int, days: float) -> Values:
    decay = np.exp(-step / (days * DAY))
    return np.asarray(lfilter([1 - decay], [1, -decay], values))
