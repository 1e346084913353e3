"""A wide family of simulated points, for pretraining. Each is a sum of mechanisms with randomly drawn constants."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from edge_runtime.readings import Times, Values
from edge_runtime.times import DAY, YEAR
from trainer.simulate.weather import Weather, generate_red_noise, simulate_weather


def sample_weather(rng: Generator, times: Times) -> Weather:
    """Return daily weather for a random climate, with a random filling season and a random amount of level
    fluctuation.
    """
    weather, other = (simulate_weather(rng, times + rng.integers(YEAR), DAY) for _ in range(2))
    fluctuation = rng.uniform(0, 0.08) * generate_red_noise(
        rng, len(times), DAY, _sample_log_uniform(rng, 3, 40)
    )
    air = rng.uniform(4, 20) + rng.uniform(0.5, 1.3) * (weather.air - weather.air.mean())
    return replace(weather, times=times, fill=np.clip(other.fill + fluctuation, 0.05, 1), air=air)


def compute_evaporation(weather: Weather) -> Values:
    """Return the daily evaporation, in the unit of rain, as a function of air temperature."""
    return 0.12 * np.maximum(weather.air + 3, 0)


def sample_response(seed: int, weather: Weather) -> Values:
    """Return a random sum of one to three standardised mechanisms.

    The same `seed` gives the same physics under any `weather`.
    """
    rng = np.random.default_rng(seed)
    total = np.zeros(len(weather.times))
    for index in rng.choice(len(_MECHANISMS), rng.integers(1, 4)):
        component = _MECHANISMS[index](rng, weather)
        total += rng.normal() * (component - component.mean()) / (component.std() + 1e-9)
    return total


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _apply_softplus(values: Values, threshold: float, width: float) -> Values:
    return np.asarray(width * np.logaddexp(0, (values - threshold) / width))


def _simulate_thermal_diffusion(rng: Generator, weather: Weather) -> Values:
    """Simulate the thermal response of a face that the water partly shields."""
    return weather.compute_slab_temperature(weather.air, _sample_log_uniform(rng, 3, 150)) * (
        1 - rng.uniform(0, 0.8) * weather.fill
    )


def _simulate_creep(rng: Generator, weather: Weather) -> Values:
    """Simulate an elastic and a delayed response to the water's thrust."""
    thrust = weather.fill ** rng.uniform(1, 5)
    return thrust + rng.uniform(0, 1) * weather.apply_lag(thrust, _sample_log_uniform(rng, 10, 200))


def _simulate_joint(rng: Generator, weather: Weather) -> Values:
    """Simulate a joint that opens under thrust and at low temperature."""
    stress = weather.fill**3 - rng.uniform(0, 0.04) * weather.compute_slab_temperature(
        weather.air, _sample_log_uniform(rng, 10, 90)
    )
    return _apply_softplus(stress, rng.uniform(0.15, 0.7), 0.06)


def _simulate_seepage(rng: Generator, weather: Weather) -> Values:
    """Simulate seepage that starts above a threshold level, or a piezometer that is dry until the lagged level
    exceeds it.
    """
    threshold, lag = rng.uniform(0.45, 0.85), _sample_log_uniform(rng, 1, 60)
    if rng.random() < 0.5:
        return weather.apply_lag(_apply_softplus(weather.fill, threshold, 0.02), lag)
    return _apply_softplus(weather.apply_lag(weather.fill, lag), threshold, 0.02)


def _simulate_consolidation(rng: Generator, weather: Weather) -> Values:
    """Simulate pore pressure with an immediate and a diffusive response, which is faster on a rise than on a fall."""
    slow = weather.apply_lag(weather.apply_lag(weather.fill, lag := _sample_log_uniform(rng, 3, 60)), lag)
    return (
        slow
        + rng.uniform(0, 0.5) * (weather.fill - slow)
        + rng.uniform(0, 0.5) * _apply_softplus(weather.fill - slow, 0, 0.02)
    )


def _simulate_soil_storage(rng: Generator, weather: Weather) -> Values:
    """Simulate a soil moisture store that recharges groundwater, whose head may reach a drain."""
    capacity, content, recharge = _sample_log_uniform(rng, 10, 200), 0.0, []
    for rain, drying in zip(weather.rain.tolist(), compute_evaporation(weather).tolist(), strict=True):
        content += rain - drying * content / capacity
        recharge.append(max(content - capacity, 0) + 0.1 * rain * content / capacity)
        content = min(content, capacity)
    head = weather.apply_lag(np.array(recharge), _sample_log_uniform(rng, 2, 80))
    return head - rng.uniform(0, 0.9) * _apply_softplus(head / head.std(), 1, 0.3) * float(head.std())


_MECHANISMS: list[Callable[[Generator, Weather], Values]] = [
    _simulate_thermal_diffusion,
    _simulate_creep,
    _simulate_joint,
    _simulate_seepage,
    _simulate_consolidation,
    _simulate_soil_storage,
]
