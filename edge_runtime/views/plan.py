"""Projects the points' positions onto the dam's plan, long section and cross-section."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edge_runtime.readings import Values
from edge_runtime.site.file import Site

# A dam within this angle of a coordinate axis is drawn in the surveyor's own coordinates, which often are chainage
# and offset under other names.
MAX_UNROTATED_ANGLE = math.radians(20)


class Projection(NamedTuple):
    """One drawing, in metres. `north` is the unit vector of north in it, if it is a plan on a map grid."""

    title: str
    x_label: str
    y_label: str
    names: list[str]
    x: Values
    y: Values
    north: tuple[float, float] | None = None


def build_projections(site: Site, names: Iterable[str]) -> list[Projection]:
    """Return the plan of those of `names` that have a position, and the two sections if any has an elevation."""
    positions = {
        name: position
        for name in names
        if len(position := site.channels[name].position) >= 2 and all(map(math.isfinite, position))
    }
    if not positions:
        return []
    coordinates = np.array([(*position, math.nan)[:3] for position in positions.values()])
    plan = Projection(
        "Plan", "chainage, m", "offset, m", list(positions), coordinates[:, 0], coordinates[:, 1]
    )
    if site.coordinates == "east-north":
        plan = _align_with_dam_axis(plan)
    if not (has_elevation := np.isfinite(coordinates[:, 2])).any():
        return [plan]
    section_names = [name for name, position in positions.items() if len(position) == 3]
    elevations = coordinates[has_elevation, 2]
    return [
        plan,
        Projection(
            "Long section", plan.x_label, "elevation, m", section_names, plan.x[has_elevation], elevations
        ),
        Projection(
            "Cross-section", plan.y_label, "elevation, m", section_names, plan.y[has_elevation], elevations
        ),
    ]


def _align_with_dam_axis(plan: Projection) -> Projection:
    """Orient a `plan` of east and north so that x runs along the dam: the line along which positions spread most."""
    positions = np.column_stack([plan.x, plan.y])
    unique_positions = np.unique(positions, axis=0)
    centre = unique_positions.mean(axis=0)
    axis = np.linalg.svd(unique_positions - centre, full_matrices=False)[2][0]
    east, north = (axis * np.sign(axis[np.abs(axis).argmax()])).tolist()
    if east >= math.cos(MAX_UNROTATED_ANGLE):
        return plan._replace(x_label="x (east), m", y_label="y (north), m")
    if north >= math.cos(MAX_UNROTATED_ANGLE):
        return plan._replace(x_label="y (north), m", y_label="x (east), m", x=plan.y, y=plan.x)
    along, across = ((positions - centre) @ direction for direction in ((east, north), (-north, east)))
    return plan._replace(
        x_label="along the axis from the first point, m",
        y_label="across the axis, m",
        x=along - along.min(),
        y=across,
        north=(north, east),
    )
