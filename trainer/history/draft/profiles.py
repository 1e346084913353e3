"""Propose profiles and their derived points: for tables by depth, and for markers with survey coordinates."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from edge_runtime.history import vocabulary
from edge_runtime.history.table.series import Table
from edge_runtime.site.units import METRES_PER_UNIT
from edge_runtime.times import to_datetime
from trainer.history.draft.discovery import DiscoveredChannel
from trainer.history.draft.roles import drop_invalid_values

_DEPTH_TOKEN = re.compile(r"-?\d+(?:[.,]\d+)?")
_INCREMENTAL = vocabulary.compile_keyword_pattern("incr[a-z]* deviation tilt")
_AXIS_PATTERNS = {
    "a": re.compile(r"\b(?:a|y)\b"),
    "b": re.compile(r"\b(?:b|x)\b"),  # x is 90 degrees clockwise from y, as B is from A
}
_MAP_AXIS = re.compile(r"(?i)(.+?)[ _-]+(east|north)(?:ing)?(?:[ _-]*[(\[]?m?m[)\]]?)?")
_DISPLACEMENT_UNITS = ("mm", "cm", "in")
MIN_MARKER_SPACING = 1.0  # metres; values that are closer together are displacements, not coordinates

type Keys = dict[str, object]


@dataclass
class Proposal:
    """What `init` adds to a site file: keys by channel, which may be a new one, and profiles, with notes to print."""

    channels: dict[str, Keys] = field(default_factory=lambda: defaultdict(dict))
    profiles: dict[str, Keys] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class _Family(NamedTuple):
    """The channels of one instrument and one quantity, by depth in metres."""

    instrument: str
    quantity: str
    heading: str
    channels: dict[float, DiscoveredChannel]


def propose_profiles(tables: list[Table], channels: list[DiscoveredChannel], zone: tzinfo) -> Proposal:
    """Return the profiles among `channels`, which were discovered in `tables`. Dates are written in `zone`."""
    points = {c.name: c for c in channels if c.role == "point" and len(drop_invalid_values(c.series))}
    proposal, families_by_instrument = Proposal(), defaultdict(list)
    for family in _find_families(tables, points):
        families_by_instrument[family.instrument].append(family)
    for instrument, families in families_by_instrument.items():
        a_axes, b_axes = (
            [family for family in families if pattern.search(vocabulary.normalize_text(family.quantity))]
            for pattern in _AXIS_PATTERNS.values()
        )
        pairs = [
            (a, b)
            for a, b in zip(a_axes, b_axes, strict=False)
            if a is not b and a.channels.keys() == b.channels.keys() and _get_units(a) == _get_units(b)
        ]
        groups = [*pairs, *((family,) for family in families if not any(family in pair for pair in pairs))]
        for group in groups:
            name = f"{instrument} {group[0].quantity}".strip() if len(groups) > 1 else instrument
            _propose_depth_profile(proposal, name, group, zone)
    _propose_survey_markers(proposal, points, zone)
    return proposal


def _find_families(tables: list[Table], points: dict[str, DiscoveredChannel]) -> Iterator[_Family]:
    families: dict[tuple[str, str], _Family] = {}
    for table in tables:
        name_columns = [table.description.columns[index] for index in table.description.find_columns("name")]
        depth_column = next((c for c in name_columns if vocabulary.is_depth_heading(c.heading)), None)
        if not depth_column:
            continue
        scale = METRES_PER_UNIT.get(depth_column.unit or vocabulary.extract_unit(depth_column.heading), 1.0)
        extracted_points = [extracted for extracted in table.extracted_series if extracted.name in points]
        # An instrument's name may hold numbers too, so the depth is the end of the name that leaves the fewest names.
        splits = min(
            ([_split_at_depth(extracted.sensor, end) for extracted in extracted_points] for end in (-1, 0)),
            key=lambda candidates: len({(before, after) for before, _, after in candidates}),
        )
        for extracted, (before, depth, after) in zip(extracted_points, splits, strict=True):
            instrument, rest = (before, after) if before else (after or table.default_name, "")
            heading = "" if vocabulary.is_generic_value_heading(extracted.heading) else extracted.heading
            key = instrument, f"{rest} {heading}".strip()
            if math.isfinite(depth):
                family = families.setdefault(key, _Family(*key, extracted.heading, {}))
                family.channels[round(abs(depth) * scale, 4)] = points[extracted.name]
    return (
        family for family in families.values() if len(family.channels) > 1 and len(_get_units(family)) == 1
    )


def _split_at_depth(sensor: str, end: int) -> tuple[str, float, str]:
    """Split `sensor` at its first number if `end` is 0, or at its last if it is -1. Without one, the depth is NaN."""
    tokens = sensor.split()
    if not (indices := [index for index, token in enumerate(tokens) if _DEPTH_TOKEN.fullmatch(token)]):
        return sensor, math.nan, ""
    index = indices[end]
    return " ".join(tokens[:index]), float(tokens[index].replace(",", ".")), " ".join(tokens[index + 1 :])


def _get_units(family: _Family) -> set[str]:
    return {channel.unit for channel in family.channels.values()}


def _propose_depth_profile(proposal: Proposal, name: str, axes: tuple[_Family, ...], zone: tzinfo) -> None:
    """Add the profile `name`. If it measures displacement, zero it at its first survey and add its derived points."""
    by_depth, (unit,) = dict(sorted(axes[0].channels.items())), _get_units(axes[0])
    profile: Keys = {
        "axis": "depth",
        "channels": {channel.name: depth for depth, channel in by_depth.items()},
    }
    if len(axes) > 1:
        profile["paired"] = {
            channel.name: axes[1].channels[depth].name for depth, channel in by_depth.items()
        }
    proposal.profiles[name] = profile
    is_incremental = bool(_INCREMENTAL.search(vocabulary.normalize_text(axes[0].heading)))
    is_unlabelled = not unit and (len(axes) > 1 or not axes[0].quantity or is_incremental)
    if unit not in _DISPLACEMENT_UNITS and not is_unlabelled:
        proposal.notes.append(f"Profile {name!r}: {len(by_depth)} depths.")
        return
    profile["readings"] = "incremental" if is_incremental else "cumulative"
    base_times = []
    for channel in (channel for family in axes for channel in family.channels.values()):
        base = drop_invalid_values(channel.series)[:1]
        base_times.append(base.times.item())
        proposal.channels[channel.name] |= {"unit": unit or "mm", "zone": name}
        if zero := base.values.item():
            proposal.channels[channel.name]["calibration"] = [{"zero": zero, "note": "base survey"}]
    for quantity, derived_unit in (("displacement", unit or "mm"), ("shear strain", "%")):
        proposal.channels[f"{name} largest {quantity}"] |= {
            "role": "point",
            "unit": derived_unit,
            "formula": f"largest_{quantity.replace(' ', '_')}('{name}')",
            "danger": "up",
        }
    proposal.notes.append(
        f"Profile {name!r}: an inclinometer of {len(by_depth)} depths, taken as {profile['readings']} displacement in "
        f"{unit or 'mm, since no unit is given'}, and zeroed at its base survey of "
        f"{to_datetime(min(base_times), zone):%Y-%m-%d}. Check `readings`"
        f"{', and set `azimuth` to that of its A axis' * (len(axes) > 1)}."
    )


def _propose_survey_markers(proposal: Proposal, points: dict[str, DiscoveredChannel], zone: tzinfo) -> None:
    """Add a resultant for each pair of an east and a north channel, and a profile if they are coordinates."""
    axes_by_marker: dict[str, dict[str, DiscoveredChannel]] = defaultdict(dict)
    for name, channel in points.items():
        if match := _MAP_AXIS.fullmatch(name):
            axes_by_marker[match[1]][match[2].lower()] = channel
    markers, origins, base_times = [], [], []
    for marker, axes in axes_by_marker.items():
        units = {channel.unit for channel in axes.values()}
        if len(axes) < 2 or len(units) > 1 or not units <= {*METRES_PER_UNIT, ""}:
            continue
        east, north = (drop_invalid_values(axes[axis].series)[:1] for axis in ("east", "north"))
        origin = east.values.item(), north.values.item()
        # Without a unit, only map coordinates are certain to be no pair of instruments, such as two weirs.
        if units == {""} and not all(re.search("(?i)(?:east|north)ing", c.name) for c in axes.values()):
            continue
        terms = (
            f"{axes[axis].name!r} {-value:+}" for axis, value in zip(("east", "north"), origin, strict=True)
        )
        proposal.channels[f"{marker} resultant"] |= {
            "role": "point",
            "unit": axes["east"].unit,
            "formula": f"hypot({', '.join(terms)})",
            "danger": "up",
        }
        proposal.notes.append(
            f"'{marker} resultant' is the horizontal distance from the marker's first survey."
        )
        if units <= {"m", ""}:
            markers.append(axes)
            origins.append(origin)
            base_times.append(max(east.times.item(), north.times.item()))
    if len(markers) < 2 or len({axes["east"].unit for axes in markers}) > 1:
        return
    positions = np.array(origins)
    order = positions[:, np.ptp(positions, axis=0).argmax()].argsort()
    spacings = np.hypot(*np.diff(positions[order], axis=0).T)
    if spacings.min() >= MIN_MARKER_SPACING:
        stations = np.append(0, spacings.cumsum()).round(1).tolist()
        proposal.profiles["survey markers"] = {
            "base": to_datetime(max(base_times), zone).date(),
            "channels": {
                markers[index]["north"].name: station for index, station in zip(order, stations, strict=True)
            },
            "paired": {axes["north"].name: axes["east"].name for axes in markers},
        }
