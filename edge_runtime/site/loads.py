"""The kinds of load, and how each is treated. Code that depends on a load's kind looks it up here."""

import math
from typing import Literal, NamedTuple

from edge_runtime.times import DAY, HOUR

Kind = Literal["level", "temperature", "rain", "load"]


class LoadKind(NamedTuple):
    """The parameters that depend on a load's kind."""

    roles: tuple[str, ...]  # of the site file
    part: str  # the part of `expected` that it explains
    # The lags: the shortest time constant that smooths it, in the model's steps, and the longest.
    lags: tuple[float, int]
    persists: bool  # constant across a gap, whereas weather returns to its climatology
    seasonal: bool  # its mean depends on the time of year
    is_intermittent: bool  # jumps between readings, and long constant runs, are normal
    stale_after: int  # the minimum age at which its latest reading is stale
    unfamiliar_margin: float  # unfamiliar beyond the trained range by this share of that range
    unknown_error: float  # the error of `expected` without it, as a share of a point's swing
    network_gain: float  # networks see it scaled by this, which damps the loads that are mostly noise
    possible: tuple[float, float] = (-math.inf, math.inf)  # in degrees Celsius, or in millimetres a day
    resolution: float | None = 0.01  # its smallest significant change, or None if its unit is unknown
    has_extremes: bool = False  # values far beyond its usual range are valid
    is_required: bool = False  # a model uses its channel however sparse the readings are
    max_channels: int | None = None  # in a model
    # Those of `roles` that a model uses only if it has none of the others.
    fallback_roles: tuple[str, ...] = ()


KINDS: dict[Kind, LoadKind] = {
    "level": LoadKind(
        roles=("level",),
        part="level",
        lags=(3, 100 * DAY),
        persists=True,
        seasonal=False,
        is_intermittent=False,
        stale_after=6 * HOUR,
        unfamiliar_margin=0.1,
        unknown_error=0.25,
        network_gain=1.0,
        is_required=True,
    ),
    "temperature": LoadKind(
        roles=("temperature", "water_temperature", "dam_temperature", "foundation_temperature"),
        part="thermal",
        lags=(1, 120 * DAY),
        persists=False,
        seasonal=True,
        is_intermittent=False,
        stale_after=3 * DAY,
        unfamiliar_margin=0.3,
        unknown_error=0.08,
        network_gain=0.4,
        possible=(-60, 70),
        max_channels=4,  # each additional one can fail and make every point unrated
        fallback_roles=("dam_temperature", "foundation_temperature"),
    ),
    "rain": LoadKind(
        roles=("rain",),
        part="rain",
        lags=(1, 130 * DAY),
        persists=False,
        seasonal=False,
        is_intermittent=True,
        stale_after=3 * DAY,
        unfamiliar_margin=1.5,
        unknown_error=0.02,
        network_gain=0.15,
        possible=(0, 2000),
        has_extremes=True,
    ),
    # Anything else that drives a dam: tailwater, a barometer, evaporation, a second reservoir or a pump.
    "load": LoadKind(
        roles=("load",),
        part="other",
        lags=(0.5, 100 * DAY),
        persists=True,
        seasonal=False,
        is_intermittent=True,  # a pump is off for months, and then on
        stale_after=3 * DAY,
        unfamiliar_margin=1.0,
        unknown_error=0.05,
        network_gain=0.4,
        resolution=None,
    ),
}


def get_load_kind(role: str) -> Kind | None:
    """Return the kind of load for a channel's `role`, or None if that role is not a load."""
    return next((kind for kind, traits in KINDS.items() if role in traits.roles), None)
