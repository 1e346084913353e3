"""The hydrostatic-season-time (HST) factors, with lags. The trainer and the gateway both build them here.

Shapes: a `window` is [time, span, load], and `factors` are [time, factor]. If there is a level, it is the first load.
"""

from collections.abc import Sequence
from functools import cache

import msgspec
import numpy as np

from edge_runtime.model import soil
from edge_runtime.model.lags import SPANS, Load, LoadTrack, compute_harmonics, compute_span_edges
from edge_runtime.readings import Times, Values
from edge_runtime.site.loads import KINDS, Kind
from edge_runtime.times import DAY

VERSION = 2
LEVEL_KNOTS = np.linspace(0, 1, 11)[1:-1]
LAGGED_LEVEL_KNOTS = np.linspace(0, 1, 6)[1:-1]
OVERSHOOT = 0.5  # level is clipped this share of the trained range beyond that range
SLOWEST_LAG = 300 * DAY
SOIL_CAPACITIES = (10.0, 50.0)  # of a thin and a deep soil, in days of mean rainfall
WATER_GAIN = 0.3  # scales a water flow, in days of mean rainfall, to the size of the other factors
THETA_UNIT = 100 * DAY
# Added to theta: ln 0 is undefined, and a dam may be older than its record.
LOG_ORIGINS = np.array([0.3, 10.0])
SATURATION_RATES = np.array([1.0, 3.0, 9.0])  # per length of the record


class Factors(msgspec.Struct, frozen=True, kw_only=True):
    """The settings from which the factors are built."""

    version: int = 1  # of the set of factors; a model file of format 1 states none
    step: int
    loads: tuple[Load, ...]
    first: int  # the first and last reading in training
    last: int
    knots: tuple[int, ...]  # the time term is linear between these

    def __post_init__(self) -> None:
        if not 1 <= self.version <= VERSION:
            raise ValueError(f"unsupported factors: version={self.version}, expected 1 to {VERSION}")

    @property
    def level(self) -> Load | None:
        """The reservoir level's load, or None if the site has no level."""
        return next((load for load in self.loads if load.kind == "level"), None)

    def compute_head(self, departure: Values) -> Values:
        """Return the normalised head H for `departure`, the scaled level in a window.

        H is 0 at the lowest level in training and 1 at the highest.
        """
        level = self.loads[0]
        return (departure * level.scale + level.usual[0] - level.low) / (level.high - level.low)

    def compute_heads(self, window: Values) -> Values:
        """Return H as [time, span]. It is a constant 0.5 on a site with no level."""
        return self.compute_head(window[:, :, 0]) if self.level else np.full(window.shape[:2], 0.5)

    def build_groups(self, times: Times, window: Values) -> dict[str, Values]:
        """Build the factors as named groups, each [time, factor].

        The first word of a group's name is the component of `expected` that it belongs to, such as "level".
        """
        heads = np.clip(self.compute_heads(window), -OVERSHOOT, 1 + OVERSHOOT)
        head, season = heads[:, :1], compute_harmonics(times)
        # Each kind of load but the level has a group of lags. A stored model depends on the order of the groups.
        lag_groups = {
            f"{traits.part} lags": self._compute_lagged_loads(kind, window)
            for kind, traits in KINDS.items()
            if kind != "level"
        }
        level_lags, thermal = self._get_lag_weights("level"), lag_groups.pop("thermal lags")
        centred = np.hstack([head - 0.5, _compute_power(head, 3) - 0.25])
        groups = {
            "constant": np.ones_like(head),
            "level": np.hstack([_compute_power(head, n) for n in (1, 2, 3, 4)]),
            "level bends": np.maximum(head - LEVEL_KNOTS, 0),
            "level lags": heads @ level_lags - head,
            "level cubed lags": _compute_power(heads, 3) @ level_lags - _compute_power(head, 3),
            "thermal year": season[:, :2],
            "thermal half year": season[:, 2:],
            "thermal lags": thermal,
            "thermal year by level": _multiply_pairwise(centred, season[:, :2]),
            "thermal lags by level": _multiply_pairwise(centred, thermal),
        }
        if self.version == 1:
            groups["rain lags"] = self._compute_lagged_loads(
                "rain", window, _compute_lag_weights(self.step, self.step, 50 * DAY, 2.7)
            )
            groups |= {
                f"time {name}": curve
                for name, curve in build_time_terms(times, self.first, self.last).items()
            }
        else:
            lagged = (heads @ level_lags)[:, -3:-1, None]  # over about ten and thirty days
            groups |= {
                "level": head,
                "level powers": groups["level"][:, 1:],
                "level change": heads[:, 1:2] - head,
                "level lag bends": np.maximum(lagged - LAGGED_LEVEL_KNOTS, 0).reshape(
                    len(times), 2 * len(LAGGED_LEVEL_KNOTS)
                ),
                "level slow lag": heads @ _compute_lag_weights(self.step, SLOWEST_LAG, SLOWEST_LAG, 2) - 0.5,
                "thermal quarters": np.hstack([compute_harmonics(n * times)[:, :2] for n in (3, 4)]),
                "rain lags": lag_groups.pop("rain lags"),
                **self._compute_recharge_groups(times, window),
                **lag_groups,
            }
        groups["time knots"] = build_hat_basis(times, self.knots)
        return {name: group for name, group in groups.items() if self.level or "level" not in name}

    def build_matrix(self, times: Times, window: Values) -> Values:
        """Build all factors as one array [time, factor]."""
        return np.hstack(list(self.build_groups(times, window).values()))

    def build_sequence(self, times: Times, window: Values) -> Values:
        """Build the networks' input, [time, span, load + 2], oldest span first.

        It includes the season, but not the dam's age.
        """
        gain = np.array([load.traits.network_gain for load in self.loads])
        season = np.broadcast_to(compute_harmonics(times)[:, None, :2], (*window.shape[:2], 2))
        return np.concatenate([np.clip(window[:, ::-1] * gain, -5, 5), season], axis=2)

    def _get_lag_weights(self, kind: Kind) -> Values:
        shortest, longest = KINDS[kind].lags
        return _compute_lag_weights(
            self.step, int(shortest * self.step), longest, 3.3 if KINDS[kind].persists else 2.7
        )

    def _get_load_columns(self, kind: Kind) -> list[int]:
        return [column for column, load in enumerate(self.loads) if load.kind == kind]

    def _compute_lagged_loads(self, kind: Kind, window: Values, lags: Values | None = None) -> Values:
        lags = self._get_lag_weights(kind) if lags is None else lags
        return np.hstack(
            [np.empty((len(window), 0)), *(window[:, :, i] @ lags for i in self._get_load_columns(kind))]
        )

    def _compute_recharge_groups(self, times: Times, window: Values) -> dict[str, Values]:
        """Run the first rain gauge through the snow and soil models, using the first thermometer if there is one."""
        if not (gauges := self._get_load_columns("rain")):
            return {}
        gauge, edges = self.loads[gauges[0]], compute_span_edges(self.step)
        rain = np.maximum(1 + window[:, :, gauges[0]] * gauge.scale / max(gauge.usual[0], 1e-9), 0)
        water, drying, days, groups = rain, np.ones_like(rain), np.diff(edges) / DAY, {}
        lags = WATER_GAIN * self._get_lag_weights("level")
        for column in self._get_load_columns("temperature")[:1]:
            load, middles = self.loads[column], times[:, None] - (edges[:-1] + edges[1:] - self.step) // 2
            air = (
                load.compute_climatology(middles.ravel()).reshape(rain.shape)
                + window[:, :, column] * load.scale
            )
            water, drying = (
                soil.compute_liquid_water(rain, air, days),
                soil.compute_relative_evaporation(air, load.usual[0]),
            )
            groups["rain as snow"] = (water - rain) @ lags
        overflows, deficits = zip(
            *(soil.simulate_bucket(water, drying, days, item) for item in SOIL_CAPACITIES), strict=True
        )
        return groups | {
            "rain through soil": np.column_stack([*(item @ lags for item in overflows), *deficits])
        }


def build_time_terms(times: Times, first: int, last: int) -> dict[str, Values]:
    """Build the classic forms of the time term, each [time, curve], for a record from `first` to `last`."""
    theta = np.maximum(times - first, 0)[:, None] / THETA_UNIT
    record = theta * THETA_UNIT / (last - first)
    return {
        "linear": record,
        "logarithmic": np.log1p(theta / LOG_ORIGINS),
        "saturating": -np.expm1(-record * SATURATION_RATES),
    }


def build_load_window(tracks: Sequence[LoadTrack], times: Times) -> Values:
    """Build the window [time, span, load] of each track's span means at `times`."""
    return np.dstack(
        [np.empty((len(times), SPANS, 0)), *(track.compute_span_means(times) for track in tracks)]
    )


def _compute_power(head: Values, n: int) -> Values:
    """Return H^n inside the trained range and its tangent outside, so that extrapolation is linear."""
    inside = np.clip(head, 0, 1)
    power: Values = inside ** (n - 1) * (inside + n * (head - inside))
    return power


def _multiply_pairwise(a: Values, b: Values) -> Values:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])


def build_hat_basis(times: Times, knots: Sequence[int]) -> Values:
    """Return [time, knot]: the weights of linear interpolation between `knots`, constant outside them."""
    position = np.interp(times, knots, np.arange(len(knots)))
    return np.asarray(np.maximum(1 - np.abs(position[:, None] - np.arange(len(knots))), 0))


@cache
def _compute_lag_weights(step: int, shortest: int, longest: int, ratio: float) -> Values:
    """Return exponential smoothing weights [span, lag], with time constants about `ratio` apart."""
    count = 1 + round(np.log(longest / shortest) / np.log(ratio))
    weights = -np.diff(
        np.exp(-compute_span_edges(step)[:, None] / np.geomspace(shortest, longest, count)), axis=0
    )
    normalised: Values = weights / weights.sum(axis=0)
    return normalised
