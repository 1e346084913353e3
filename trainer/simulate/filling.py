"""A simulated first impoundment of a high arch dam: staged filling, creep, cooling concrete, and known zones."""

from typing import Any, NamedTuple

import numpy as np
import tomli_w

from edge_runtime.readings import Series, Values
from edge_runtime.site.file import FORMAT
from edge_runtime.times import DAY, to_datetime
from trainer.simulate.dam import START, SimulatedDam
from trainer.simulate.weather import Weather, generate_red_noise, simulate_weather

BASE, HEIGHT = 560.0, 265.0
DEPTHS = (0.2, 10, 20, 30, 40, 50)
ACTIVE_DEPTH = 25  # metres: the rock whose temperature moves the dam
FIRST_DAY = START + 90 * DAY


class Zone(NamedTuple):
    """The response coefficients of a zone's points, in millimetres."""

    across: float  # position across the valley, in metres
    thrust: float
    foot: float  # the share of the height from which the water loads it
    creep: float
    creep_days: float
    air: float  # per degree of the concrete's skin
    cooling: float  # per degree of its core
    ground: float  # per degree of the rock


ZONES = {
    "left_fault": Zone(-300, 2, 0.3, 9, 110, 0.02, -0.3, 0.9),
    "left_bank": Zone(-170, 11, 0.62, 1, 20, -0.30, 0.2, 0.3),
    "crown_low": Zone(0, 17, 0.0, 3, 12, 0.0, 0.1, 0.6),
    "crown_high": Zone(0, 34, 0.75, 3, 30, -0.16, 1.1, 0.1),
    "right_bank": Zone(230, 3, 0.2, 1, 30, -0.45, -0.5, 0.5),
}


def _simulate_fill_stages(rng: np.random.Generator, days: int) -> Values:
    """Return the daily level as a share of the height: four rises with constant levels between them."""
    lengths = np.array([4, 26, 14, 26, 20, 30, 22, 34, 36]) * rng.uniform(0.8, 1.2, 9)
    levels = np.repeat(np.array([0.3, 0.5, 0.68, 0.84, 0.96]) + rng.uniform(-0.02, 0.02, 5), 2)
    fill = np.interp(np.arange(days), np.append(0, lengths.cumsum() / lengths.sum() * days), levels)
    return np.asarray(fill + 0.0015 * generate_red_noise(rng, days, DAY, 5))


def simulate_filling(
    seed: int = 0, sizes: tuple[int, ...] = (4, 5, 7, 6, 5), days: int = 212
) -> tuple[SimulatedDam, dict[str, str]]:
    """Simulate `days` of daily readings, with `sizes` plumb-line points in the `ZONES`.

    Return the dam and each point's true zone.

    `seed` determines the dam's stiffness, filling stages, weather and noise.
    """
    rng = np.random.default_rng(seed)
    extended_weather = simulate_weather(rng, FIRST_DAY + DAY * np.arange(-730, days), DAY)
    weather = Weather(
        extended_weather.times[-days:],
        DAY,
        _simulate_fill_stages(rng, days),
        extended_weather.air[-days:] + 8,
        extended_weather.rain[-days:],
    )
    channels: dict[str, dict[str, Any]] = {}
    readings, truth, zones = {}, {}, {}

    def add_channel(name: str, values: Values, noise: float, **channel: object) -> None:
        channels[name] = channel
        measured = (values + noise * rng.normal(size=days)).round(2)
        readings[name] = Series(weather.times, measured)[rng.random(days) > 0.015]

    add_channel("level", BASE + HEIGHT * weather.fill, 0.01, role="level", unit="m")
    add_channel("air", weather.air, 0.1, role="temperature", unit="°C")
    add_channel(
        "water",
        15 + extended_weather.compute_slab_temperature(extended_weather.air, 40)[-days:] / 2,
        0.05,
        role="water_temperature",
        unit="°C",
    )
    skin, grounds = extended_weather.compute_slab_temperature(extended_weather.air, 20)[-days:], {}
    for side, across in (("left", -250.0), ("river", 0.0), ("right", 250.0)):
        rock = {
            depth: 20 + 0.5 * weather.apply_lag(generate_red_noise(rng, days, DAY, 30), 4) for depth in DEPTHS
        }
        grounds[across] = np.mean([rock[d] for d in DEPTHS if abs(d - ACTIVE_DEPTH) < 10], axis=0)
        for depth, values in rock.items():
            location = {"group": side, "depth": float(depth), "position": [across]}
            add_channel(
                f"rock_{side}_{depth:g}m", values, 0.02, role="foundation_temperature", unit="°C", **location
            )

    for (label, zone), size in zip(ZONES.items(), sizes, strict=True):
        core = (
            17
            + 6 * np.exp(-np.arange(days) / rng.uniform(120, 200))
            + 0.15 * generate_red_noise(rng, days, DAY, 20)
        )
        for number in (1, 2, 3):
            add_channel(
                f"core_{label}_{number}", core + number, 0.04, role="dam_temperature", unit="°C", group=label
            )
        load = (np.maximum(weather.fill - zone.foot, 0) / (1 - zone.foot)) ** (2 if zone.foot else 1.3)
        ground = grounds[min(grounds, key=lambda across: abs(across - zone.across))]
        components = np.array([
            zone.thrust * load, zone.creep * weather.apply_lag(load, zone.creep_days), zone.air * skin,
            zone.cooling * (core[0] - core), zone.ground * ground, 0.12 * generate_red_noise(rng, days, DAY, 12),
        ])  # fmt: skip
        stiffness = rng.uniform(0.8, 1.25)
        for number in range(1, size + 1):
            name, gain = (
                f"{label}_{number}",
                stiffness * rng.uniform(0.7, 1.2) * rng.choice([1, 1, 1, -1]),
            )
            values = gain * rng.uniform(0.92, 1.08, len(components)) @ (components - components[:, :1])
            limits = {"low": -80.0, "high": 80.0, "rate": 4.0}
            location = {"group": label, "position": [float(zone.across)]}
            add_channel(
                name,
                values + 0.03 * generate_red_noise(rng, days, DAY, 8),
                0.04,
                role="point",
                unit="mm",
                limits=limits,
                **location,
            )
            truth[name], zones[name] = Series(weather.times, values), label

    period = {"from": to_datetime(FIRST_DAY).date(), "until": to_datetime(FIRST_DAY + days * DAY).date()}
    site = {"format": FORMAT, "name": f"simulated-filling-{seed}", "timezone": "UTC", "first_filling": period}
    return SimulatedDam(tomli_w.dumps(site | {"channels": channels}), readings, truth), zones
