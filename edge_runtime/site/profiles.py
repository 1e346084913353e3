"""The site file's `[profiles.NAME]` tables: channels along a line, and the arithmetic of an inclinometer.

An array's last axis runs over a profile's channels, in the order of `Profile.names`.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, field

from edge_runtime.readings import Values
from edge_runtime.site.channels import Channel
from edge_runtime.site.formula import ProfileCall
from edge_runtime.site.units import METRES_PER_UNIT
from edge_runtime.site.values import Section, Until

MAX_PROFILES = 1000
Accumulation = Literal["incremental", "cumulative"]
Component = Literal["a", "b", "resultant"]


class Profile(Section, frozen=True, dict=True):
    """Channels of one unit, each with its coordinate along `axis` in metres."""

    channels: Annotated[dict[str, float], Meta(min_length=2, max_length=2000)]
    axis: Literal["station", "depth", "elevation"] = "station"
    # By channel: the channel of its B axis, which points 90 degrees clockwise from its A axis.
    paired: dict[str, str] = field(default_factory=dict)
    azimuth: float = 0.0  # of the A axis, in degrees clockwise from north
    base: Until | None = None  # changes are drawn against the last survey up to this time
    readings: Accumulation | None = None  # what the channels of an inclinometer or a shape array measure
    # The dam's section as (station, elevation), from upstream. The channels are then water elevations.
    outline: Annotated[tuple[tuple[float, float], ...], Meta(max_length=2000)] = ()

    def __post_init__(self) -> None:
        numbers = (self.azimuth, *self.channels.values(), *(x for vertex in self.outline for x in vertex))
        if not all(map(math.isfinite, numbers)):
            raise ValueError("the coordinates and `azimuth` must be finite")
        if self.paired and self.paired.keys() != self.channels.keys():
            raise ValueError("`paired` must name a second channel for each of `channels`, and for no other")
        if self.readings and len(set(self.channels.values())) < len(self.channels):
            raise ValueError("with `readings`, no two of `channels` may have the same coordinate")
        if self.outline and len(self.outline) < 3:
            raise ValueError("`outline` needs at least 3 vertices")
        if self.outline and (self.axis != "station" or self.readings or self.paired or self.base):
            raise ValueError('`outline` needs axis = "station", and no `readings`, `paired` or `base`')

    @cached_property
    def names(self) -> list[str]:
        """The channels, from the fixed end: the deepest, the lowest, or the first station."""
        return sorted(self.channels, key=self.channels.__getitem__, reverse=self.axis == "depth")

    @cached_property
    def paired_names(self) -> list[str]:
        """The B-axis channels in the order of `names`, or [] if there are none."""
        return [self.paired[name] for name in self.names if self.paired]

    @cached_property
    def coordinates(self) -> Values:
        """The coordinate of each of `names`."""
        return np.array([self.channels[name] for name in self.names])

    def convert_values(self, values: Values, accumulation: Accumulation | None) -> Values:
        """Convert measured `values` to `accumulation`: sum them from the fixed end, or take their differences."""
        if not self.readings or accumulation in (None, self.readings):
            return values
        if accumulation == "cumulative":
            return np.cumsum(values, axis=-1)
        return np.diff(values, axis=-1, prepend=values[..., :1])

    def check_channels(self, channels: Mapping[str, Channel]) -> None:
        """Raise ValueError unless all of its channels are among the site's `channels`, with one unit."""
        names = [*self.names, *self.paired_names]
        if unknown := [name for name in names if name not in channels]:
            raise ValueError(f"{unknown[0]!r} is not in [channels]")
        if len(units := {channels[name].unit for name in names}) > 1:
            raise ValueError(f"its channels must have one unit, but have {sorted(units)}")
        if self.readings and (unit := units.pop()) not in METRES_PER_UNIT:
            raise ValueError(
                f"with `readings`, the unit must be one of {list(METRES_PER_UNIT)}, not {unit!r}"
            )


class ProfileFormula:
    """A formula that reduces an inclinometer's survey to one number. It has the interface of `Formula`.

    Raises ValueError if `call` names no profile with `readings` in `profiles`.
    """

    def __init__(
        self, call: ProfileCall, profiles: Mapping[str, Profile], channels: Mapping[str, Channel]
    ) -> None:
        if not (profile := profiles.get(call.profile)) or not profile.readings:
            raise ValueError(f"{call.profile!r} must be a profile that has `readings`")
        self._profile, self.inputs = profile, {*profile.names, *profile.paired_names}
        self._is_strain = call.function == "largest_shear_strain"
        self._metres_per_unit = METRES_PER_UNIT[channels[profile.names[0]].unit]
        # All that its result depends on, apart from the readings.
        self.geometry = (
            profile.readings,
            self._metres_per_unit,
            *profile.names,
            *profile.paired_names,
            *profile.coordinates.tolist(),
        )

    def evaluate_inputs(self, inputs: Mapping[str, Values]) -> Values:
        """Return, for each survey, the largest resultant displacement, or the largest shear strain in percent.

        A segment's shear strain is its incremental displacement over its length. The segment below the first
        channel is taken to be as long as the next.
        """
        profile = self._profile
        components = [
            profile.convert_values(
                np.column_stack([inputs[name] for name in names]),
                "incremental" if self._is_strain else "cumulative",
            )
            for names in (profile.names, profile.paired_names)
            if names
        ]
        magnitudes: Values = np.linalg.norm(components, axis=0)
        if self._is_strain:
            lengths = np.abs(np.diff(profile.coordinates))
            magnitudes *= 100 * self._metres_per_unit / np.append(lengths[0], lengths)
        return np.asarray(magnitudes.max(axis=1))
