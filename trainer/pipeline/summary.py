"""The summary that a training run prints: a table of points, followed by details that would make it too wide."""

import textwrap
from collections import defaultdict
from datetime import UTC, tzinfo
from functools import partial

import pandas as pd

from edge_runtime.model.file import Model
from edge_runtime.scoring.noise import BAND
from edge_runtime.times import to_iso

WIDTH = 100  # characters


def format_summary(model: Model, timezone: tzinfo = UTC) -> str:
    """Return the validation errors, zones, shifts, trends and unmodelled points of `model` as text, with dates in
    `timezone`.
    """
    header = model.header
    names = dict.fromkeys(point.zone for point in header.points if point.zone)
    zones = {name: str(number) for number, name in enumerate(names, 1)}

    def format_date(time: int) -> str:
        return to_iso(time, timezone)[:10]

    rows = [
        {
            "point": point.name,
            "unit": header.channels[point.name][1],
            "HST": f"{(rmse := point.validation_rmse)['hst']:.3g}",
            "linear path": f"{rmse['linear']:.3g}",
            "model": f"{rmse['model']:.3g}",
            "MSE / HST's": f"{(rmse['model'] / rmse['hst']) ** 2:.2f}"
            if rmse["hst"] > point.resolution / 100
            else "-",
            "network": f"{point.network_share:.0%}",
            "band": f"+-{BAND * point.noise.total:.3g}",
            "zone": zones.get(point.zone, ""),
            "forecast": "PKMA" if point.forecasting.wins else "filter",
        }
        for point in header.points
    ]
    table = pd.DataFrame(rows)
    lines = [
        f"RMSE in forward validation, over four origins in the readings up to {format_date(model.trained_until)}:"
    ]
    lines.append(table.loc[:, (table != "").any()].to_string(index=False))
    members = {name: [point.name for point in header.points if point.zone == name] for name in zones}
    lines += _format_section(
        "Zones, whose points move together:",
        [f"{zones[name]} ({name}): {', '.join(points)}" for name, points in members.items()],
    )
    shifts = [
        f"{point.name}: "
        + ", ".join(f"{shift.size:+.3g} on {format_date(shift.time)}" for shift in point.shifts)
        for point in header.points
        if point.shifts
    ]
    lines += _format_section("Lasting shifts, which the model takes as normal:", shifts)
    trends = [
        f"{point.name}: {remark}"
        for point in header.points
        if point.trend and (remark := point.trend.format_remark(header.channels[point.name][1]))
    ]
    lines += _format_section(
        "Trends at equal loads, which the model takes as normal (see `damsight report`):", trends
    )
    unmodelled = defaultdict(list)
    for name, reason in header.unmodelled.items():
        unmodelled[reason].append(name)
    for reason, points in unmodelled.items():
        lines += _format_section(f"Not modelled, as each has {reason}:", points)
    return "\n".join(lines)


def _format_section(heading: str, items: list[str]) -> list[str]:
    wrap = partial(
        textwrap.fill, width=WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )
    return [heading, *map(wrap, items)] if items else []
