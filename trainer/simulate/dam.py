"""A simulated dam in service: thermal lag, creep, wandering noise and gaps in the record."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomli_w

from edge_runtime.readings import Readings, Series, Values
from edge_runtime.site.file import FORMAT, Site, parse_site
from edge_runtime.times import DAY, YEAR, to_millis
from trainer.simulate.weather import Weather, generate_red_noise, simulate_weather

START = to_millis(date(2015, 1, 1), UTC)
TOE, HEIGHT = 400.0, 60.0
HEADING = "# A simulated dam.\n"


class Response(NamedTuple):
    """A point's noise-free values, and the standard deviation of the noise to add."""

    unit: str
    values: Values
    noise: float


@dataclass(frozen=True)
class SimulatedDam:
    """A simulated dam: the text of its site file, and its readings with and without noise."""

    site_text: str
    readings: Readings
    truth: Readings  # the points without their noise

    @property
    def site(self) -> Site:
        """The parsed site file."""
        return parse_site(self.site_text)

    def write_files(self, directory: Path) -> tuple[Path, Path]:
        """Write `site.toml` and `history.csv` to `directory`, and return their paths."""
        site_file, history_file = directory / "site.toml", directory / "history.csv"
        site_file.write_text(HEADING + self.site_text, encoding="utf-8")
        columns = {name: pd.Series(series.values, series.times) for name, series in self.readings.items()}
        table = pd.DataFrame(columns).sort_index()
        table.index = pd.to_datetime(table.index, unit="ms", utc=True)
        table.to_csv(history_file, index_label="time", date_format="%Y-%m-%dT%H:%M:%SZ")
        return site_file, history_file


def _simulate_arch_responses(weather: Weather, age: Values) -> dict[str, Response]:
    # Water shields the upstream face.
    concrete = weather.compute_slab_temperature(weather.air, 35) * (1 - 0.45 * weather.fill)
    thrust = 0.8 * weather.fill**3.5 + 0.2 * weather.apply_lag(weather.fill**3.5, 60)
    opening = np.logaddexp(0, 9 * (thrust - 0.03 * concrete - 0.5)) / 9  # the heel opens past a threshold
    return {
        "crest": Response("mm", 32 * thrust - 1.7 * concrete + 2.5 * np.log1p(age / 4), 0.45),
        "heel_joint": Response("mm", 4 * opening + 0.1 * np.log1p(age / 4), 0.04),
        "uplift": Response("m", TOE + 9 * weather.apply_lag(weather.fill, 6) + 11 * opening, 0.15),
    }


def _simulate_gravity_responses(weather: Weather, age: Values) -> dict[str, Response]:
    skin, core = (
        weather.compute_slab_temperature(weather.air, 12),
        weather.compute_slab_temperature(weather.air, 150),
    )
    leak = weather.fill**2 * (1 - 0.04 * skin)  # cold opens the joints
    return {
        "crest": Response("mm", 9 * weather.fill**3 - 0.35 * skin + 0.3 * core + 0.12 * age, 0.15),
        "joint": Response("mm", 2 - 0.11 * weather.compute_slab_temperature(weather.air, 45), 0.04),
        "uplift": Response(
            "m",
            TOE + 17 * weather.apply_lag(weather.fill, 3) + 0.05 * weather.apply_lag(weather.rain, 10),
            0.12,
        ),
        "drain": Response("l/min", 14 * leak + 0.25 * weather.apply_lag(weather.rain, 3), 0.4),
    }


def _simulate_rockfill_responses(weather: Weather, age: Values) -> dict[str, Response]:
    creep = np.log1p(age / 1.5)
    return {
        "settlement": Response("mm", 140 * creep + 12 * weather.apply_lag(weather.fill**2, 40), 1.2),
        "crest": Response("mm", -45 * np.expm1(-age / 5) + 18 * weather.apply_lag(weather.fill**2, 15), 0.7),
        "core": Response("m", TOE + 34 * weather.apply_lag(weather.fill, 45), 0.15),
        "weir": Response(
            "l/s",
            20 * weather.apply_lag(weather.fill, 4) ** 1.5 + 0.5 * weather.apply_lag(weather.rain, 4),
            0.45,
        ),
    }


KINDS: dict[str, Callable[[Weather, Values], dict[str, Response]]] = {
    "arch": _simulate_arch_responses,
    "gravity": _simulate_gravity_responses,
    "rockfill": _simulate_rockfill_responses,
}


def simulate_dam(
    kind: str = "arch",
    years: float = 8,
    seed: int = 0,
    step: int = DAY,
    spacing: int = 3 * DAY,
    copies: int = 1,
) -> SimulatedDam:
    """Simulate `years` of readings from `START` for a dam of `kind`, which is a key of `KINDS`.

    Loads are read every `step` ms and points every `spacing` ms. Each point has `copies` instances with independent
    noise.
    """
    rng = np.random.default_rng(seed)
    times = np.arange(START - 731 * DAY, START + int(years * YEAR), step)  # two years of warm-up for the lags
    weather = simulate_weather(rng, times, step)
    loads = {"level": ("level", "m", TOE + HEIGHT * weather.fill), "air": ("temperature", "°C", weather.air)}
    loads["rain"] = ("rain", "mm", weather.rain)
    channels = {name: {"role": role, "unit": unit} for name, (role, unit, _) in loads.items()}
    readings = {
        name: Series(times, values.round(2))[(times >= START) & (rng.random(len(times)) > 0.01)]
        for name, (_, _, values) in loads.items()
    }
    truth = {}
    due = (times >= START) & ((times - START) % spacing == 0)
    for label, response in KINDS[kind](weather, np.maximum(times - START, 0) / YEAR).items():
        for copy in range(copies):
            name = label if copies == 1 else f"{label}_{copy + 1}"
            slow, fast = (generate_red_noise(rng, len(times), step, days) for days in (200, 10))
            noise = response.noise * (0.4 * slow + 0.65 * fast + 0.65 * rng.normal(size=len(times)))
            outage = np.abs(times - rng.uniform(START, times[-1])) < 15 * DAY
            is_sampled = due & ~outage & (rng.random(len(times)) > 0.03)
            channels[name] = {"role": "point", "unit": response.unit}
            readings[name] = Series(times, (response.values + noise).round(3))[is_sampled]
            truth[name] = Series(times, response.values)[is_sampled]
    site = {"format": FORMAT, "name": f"simulated-{kind}", "timezone": "UTC", "channels": channels}
    return SimulatedDam(tomli_w.dumps(site), readings, truth)
