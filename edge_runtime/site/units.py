"""The units between which readings can be converted without knowing the instrument."""

from edge_runtime.readings import Values

METRES_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254, "ft": 0.3048}
_PASCALS_PER_UNIT = {
    "Pa": 1.0,
    "hPa": 100.0,
    "mbar": 100.0,
    "kPa": 1e3,
    "bar": 1e5,
    "MPa": 1e6,
    "psi": 6894.757293168,
}
_LITRES_A_SECOND_PER_UNIT = {
    f"{volume}/{duration}": litres / seconds
    for volume, litres in {"l": 1, "m3": 1000, "m³": 1000}.items()
    for duration, seconds in {"s": 1, "min": 60, "h": 3600, "d": 86400}.items()
}
# For each quantity, by unit: the reading at the quantity's zero, and the size of one unit.
_SCALES = [
    *(
        {unit: (0.0, size) for unit, size in sizes.items()}
        for sizes in (METRES_PER_UNIT, _PASCALS_PER_UNIT, _LITRES_A_SECOND_PER_UNIT)
    ),
    {"°C": (0.0, 1.0), "°F": (32.0, 5 / 9), "K": (273.15, 1.0)},
]


def convert_unit(values: Values, source_unit: str, target_unit: str) -> Values | None:
    """Return `values` in `target_unit`, or None unless both units are known and measure the same quantity."""
    for scales in _SCALES:
        if source_unit in scales and target_unit in scales:
            (source_zero, source_size), (target_zero, target_size) = scales[source_unit], scales[target_unit]
            return (values - source_zero) * (source_size / target_size) + target_zero
    return None
