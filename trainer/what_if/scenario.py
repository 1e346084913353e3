"""Builds the synthetic loads of a what-if query, including the preceding year that the model's lags need.

All values are measurements, in the site file's units. Rain is an amount per day.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge_runtime.errors import DamsightError
from edge_runtime.model.file import Model
from edge_runtime.model.lags import LOAD_MEMORY, MAX_INTERPOLATED_GAP, Load
from edge_runtime.readings import Readings, Series, Times, Values
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, YEAR, format_duration, to_iso

DEFAULT_WEATHER_DURATION = 7 * DAY  # how long stated weather has lasted, unless the query gives a duration
MAX_PLAN_DURATION = 20 * YEAR
MAX_ANSWER_ROWS = 2_000_000  # time count multiplied by point count


class WhatIfError(DamsightError):
    """The query names a load that the model does not have, or is otherwise invalid."""


class Scenario(NamedTuple):
    """The times to predict, and the synthetic loads that lead up to them."""

    times: Times  # at which to predict
    loads: Readings  # every load of the model, sampled at the model's step
    assumptions: dict[str, str]  # by load: a description of how it was built


def build_stated_scenario(
    site: Site, model: Model, time: int, values: Mapping[str, float], duration: int | None = None
) -> Scenario:
    """Build a scenario in which the loads have had `values` for `duration` milliseconds up to `time`.

    Before that they have their usual values. If `duration` is None, a level or tailwater has always had its value,
    and weather has had it for a week. Raises `WhatIfError` for an unknown load or an impossible value.
    """
    _validate_load_values(site, model, {name: np.array([value]) for name, value in values.items()})
    grid, loads, assumptions = _build_time_grid(model, time, time), {}, {}
    for load in model.header.factors.loads:
        name, usual = load.channel, load.compute_climatology(grid)
        if name not in values:
            loads[name], assumptions[name] = Series(grid, usual), _describe_usual_value(load)
            continue
        effective_duration = (
            duration if duration is not None else None if load.traits.persists else DEFAULT_WEATHER_DURATION
        )
        is_stated = grid > time - max(effective_duration or 2 * LOAD_MEMORY, 1)
        loads[name] = Series(grid, np.where(is_stated, values[name], usual))
        assumptions[name] = "as stated, for a long time"
        if effective_duration is not None:
            assumptions[name] = (
                f"as stated for {format_duration(effective_duration)}, and before that {_describe_usual_value(load)}"
            )
    return Scenario(np.array([time]), loads, assumptions)


def build_planned_scenario(
    site: Site, model: Model, plan: Readings, history: Readings, interval: int | None = None
) -> Scenario:
    """Build a scenario in which each load is interpolated linearly between the rows of `plan`.

    It is evaluated at those rows, or every `interval` milliseconds. Before the plan, a load follows its raw
    `history` or the history in the model, if that reaches the plan's start. Raises `WhatIfError` if the plan has no
    load of the model, has an impossible value, or exceeds `MAX_PLAN_DURATION` or `MAX_ANSWER_ROWS`.
    """
    load_names = {load.channel for load in model.header.factors.loads}
    if not (plan := {name: series for name, series in plan.items() if name in load_names and len(series)}):
        raise WhatIfError(f"the plan holds none of the model's loads: {', '.join(sorted(load_names))}")
    _validate_load_values(site, model, {name: series.values for name, series in plan.items()})
    times = np.unique(np.concatenate([series.times for series in plan.values()]))
    first, last = int(times[0]), int(times[-1])
    if last - first > MAX_PLAN_DURATION:
        raise WhatIfError(
            f"a plan may cover {format_duration(MAX_PLAN_DURATION)}, and this one ends on {to_iso(last)[:10]}"
        )
    time_count = len(times) if interval is None else (last - first) // max(interval, 1) + 2
    if time_count * len(model.header.points) > MAX_ANSWER_ROWS:
        raise WhatIfError(f"the answer would have over {MAX_ANSWER_ROWS:,} rows: ask at longer intervals")
    if interval is not None:
        times = np.union1d(np.arange(first, last, max(interval, 1)), [last])

    grid, loads, assumptions = np.union1d(_build_time_grid(model, first, last), times), {}, {}
    raw_readings = {
        name: history.get(name, Series.from_arrays()).merge_series(
            model.history.get(name, Series.from_arrays())
        )
        for name in site.load_inputs
    }
    for load in model.header.factors.loads:
        name = load.channel
        start = int(plan[name].times[0]) if name in plan else first
        past = _to_daily_rate(
            load, compute_measurements(site, name, raw_readings).slice_period(start - LOAD_MEMORY, start - 1)
        )
        if len(past) and past.times[-1] < start - MAX_INTERPOLATED_GAP:
            past = Series.from_arrays()
        loads[name] = Series(
            grid, _interpolate_load(load, past.merge_series(plan.get(name, Series.from_arrays())), grid)
        )
        before = "at its first value for a long time" if load.traits.persists else _describe_usual_value(load)
        if name in plan:
            assumptions[name] = f"as planned, and before that {'as measured' if len(past) else before}"
        elif len(past):
            after = "staying where it was" if load.traits.persists else _describe_usual_value(load)
            assumptions[name] = f"as measured up to the plan's start, and then {after}"
        else:
            assumptions[name] = _describe_usual_value(load)
    return Scenario(times, loads, assumptions)


def _validate_load_values(site: Site, model: Model, values_by_load: Mapping[str, Values]) -> None:
    loads = {load.channel: load for load in model.header.factors.loads}
    for name, values in values_by_load.items():
        if name not in loads:
            problem = "the model does not use" if name in site.loads else "the site has no load"
            raise WhatIfError(f"{problem} {name!r}: the model's loads are {', '.join(loads) or 'none'}")
        low, high = loads[name].traits.possible
        if invalid_values := [
            value for value in values.tolist() if not (math.isfinite(value) and low <= value <= high)
        ]:
            raise WhatIfError(f"{invalid_values[0]:g} is no possible value of {name}")


def _build_time_grid(model: Model, first: int, last: int) -> Times:
    return np.arange(last, first - LOAD_MEMORY, -model.header.factors.step)[::-1]


def _interpolate_load(load: Load, series: Series, grid: Times) -> Values:
    """Interpolate `series` onto `grid`.

    Outside its span a level keeps its nearest value, and weather has its usual value.
    """
    usual = load.compute_climatology(grid)
    if not len(series):
        return usual
    interpolated = np.interp(grid, series.times, series.values)
    use_interpolated = load.traits.persists | ((grid >= series.times[0]) & (grid <= series.times[-1]))
    return np.asarray(np.where(use_interpolated, interpolated, usual))


def _to_daily_rate(load: Load, measured: Series) -> Series:
    if not load.total or len(measured) < 2:
        return measured
    return Series(measured.times[1:], measured.values[1:] * DAY / np.diff(measured.times))


def _describe_usual_value(load: Load) -> str:
    return "usual for the season" if load.traits.seasonal else "at its long-run mean"
