"""Finds where a point's response to the level reverses, which few dams do and faulty readings often cause."""

import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.readings import Values
from edge_runtime.site.file import Site
from trainer.dataset.table import is_flow_unit
from trainer.hst.level_response import build_steady_window

LEVEL_COUNT = 41
MIN_RANGE_SHARE = 0.1  # a reversal is reported if it exceeds this share of the whole response,
MIN_NOISE_MULTIPLE = 0.5  # and this multiple of the band's standard deviation


def describe_reversals(site: Site, model: Model, time: int, levels: Values) -> dict[str, str]:
    """Return, by point, the largest move against the main direction of its steady response to the level at `time`.

    For a flow, that direction is always upwards. The search covers the levels of the point's training and the
    scenario's `levels`. Other loads are as usual.
    """
    factors = model.header.factors
    if not (level := factors.level):
        return {}
    span = level.high - level.low
    scenario_heads = (levels - level.low) / span
    heads = np.linspace(min(0, scenario_heads.min()), max(1, scenario_heads.max()), LEVEL_COUNT)
    times, window = np.full(LEVEL_COUNT, time), build_steady_window(factors, heads)
    outputs = model.graphs["expected"](
        factors=factors.build_matrix(times, window), sequence=factors.build_sequence(times, window)
    )
    descriptions = {}
    for point, output in zip(model.header.points, outputs[:, 0].T, strict=True):
        covered = np.append(scenario_heads, point.heads)
        nearest = np.abs(heads[:, None] - covered).argmin(axis=0)
        rows = slice(nearest.min(), nearest.max() + 1)
        floor = -np.inf if point.floor is None else point.floor - sum(shift.size for shift in point.shifts)
        response = np.maximum(point.mean + point.scale * output[rows], floor)
        is_flow = point.name in site.channels and is_flow_unit(site.channels[point.name].unit)
        is_rising = is_flow or response[-1] >= response[0]
        oriented = response if is_rising else -response
        setbacks = np.maximum.accumulate(oriented) - oriented
        end = int(setbacks.argmax())
        threshold = max(MIN_RANGE_SHARE * np.ptp(response), MIN_NOISE_MULTIPLE * point.noise.total)
        if point.name in site.channels and setbacks[end] > threshold:
            low, high = level.low + span * heads[rows][[oriented[:end].argmax(), end]]
            overall, local = ("rises", "falls") if is_rising else ("falls", "rises")
            expectation = "should rise with the level" if is_flow else f"{overall} with the level overall"
            size = f"{setbacks[end]:.3g}{site.channels[point.name].suffix}"
            descriptions[point.name] = (
                f"{expectation}, but {local} by {size} "
                f"from {low:.1f} to {high:.1f}{site.channels[level.channel].suffix}"
            )
    return descriptions
