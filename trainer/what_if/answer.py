"""Runs a scenario through the scoring core, so that the result is what a gateway would expect under those loads."""

import dataclasses
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from edge_runtime.model.factors import OVERSHOOT
from edge_runtime.model.file import Model
from edge_runtime.readings import Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.channels import Channel, Limits
from edge_runtime.site.file import Site
from trainer.what_if.reversals import describe_reversals
from trainer.what_if.scenario import Scenario

COVERAGE_LEVELS = ("known", "outside", "far outside")  # of the loads and date by the training data
_RANGE_TOLERANCE = 1e-6  # as a fraction of a load's range


class Answer(NamedTuple):
    """The predictions for a scenario, and the loads that were used. Times are epoch milliseconds."""

    points: pd.DataFrame  # time, point, expected, lower, upper, unit, knowledge, reason, limit, reversal
    loads: pd.DataFrame  # time, load, value, unit, low, high, outside, assumed


def predict_scenario(site: Site, model: Model, scenario: Scenario) -> Answer:
    """Return each modelled point's expected value and 95% band at the times of `scenario`.

    Raises `DamsightError` if `model` does not fit `site`.
    """
    model.check_compatibility(site)
    loads = _build_load_table(site, model, scenario)
    names = [name for name in site.points if name in model.columns]
    monitor = Monitor(_remove_calibrations(site), _disable_load_checks(model))
    # Only readings are scored, so each point gets an invalid placeholder (infinity), from which the core learns
    # nothing.
    placeholder_readings = dict.fromkeys(
        names, Series(scenario.times, np.full(len(scenario.times), math.inf))
    )
    tables = []
    for batch in monitor.iter_batches(scenario.loads | placeholder_readings):
        _, expected, lower, upper, _ = batch.stack_numbers()
        unrated_reasons = {
            row: item.reason for row, item in batch.unrated.items() if item.status == "unrated"
        }
        reasons = [unrated_reasons.get(row, "") for row in range(len(expected))]
        columns = {"expected": expected, "lower": lower, "upper": upper, "reason": reasons}
        tables.append(pd.DataFrame({"time": batch.times, "number": batch.points} | columns))
    table = pd.concat(tables).sort_values(["time", "number"], ignore_index=True)
    table["point"] = np.array(site.points, object)[table["number"]]
    table["unit"] = table["point"].map({name: site.channels[name].unit for name in names})

    range_warnings = table["time"].map(defaultdict(str, _describe_out_of_range_loads(model, loads)))
    in_range, out_of_range, unrated = COVERAGE_LEVELS
    table["knowledge"] = np.select(
        [table["reason"] != "", range_warnings != ""], [unrated, out_of_range], in_range
    )
    table["reason"] = range_warnings.where(range_warnings != "", table["reason"])
    rows = zip(table["point"], table["expected"], table["lower"], table["upper"], strict=True)
    table["limit"] = [
        _describe_exceeded_limit(site.channels[point].limits, *numbers) for point, *numbers in rows
    ]
    level = model.header.factors.level
    levels = loads.loc[loads["load"] == (level and level.channel), "value"].to_numpy()
    reversals = describe_reversals(site, model, int(scenario.times[-1]), levels)
    table["reversal"] = table["point"].map(defaultdict(str, reversals))
    column_order = [
        "time",
        "point",
        "expected",
        "lower",
        "upper",
        "unit",
        "knowledge",
        "reason",
        "limit",
        "reversal",
    ]
    return Answer(table[column_order], loads)


def _remove_calibrations(site: Site) -> Site:
    """Return `site` without calibrations, exclusions or valid ranges, since a scenario's loads are already
    measurements.
    """
    channels = {
        name: replace(channel, calibration=(), exclude=(), range=Channel(channel.role).range, total=False)
        for name, channel in site.channels.items()
    }
    return replace(site, channels=channels)


def _disable_load_checks(model: Model) -> Model:
    """Return `model` without its jump and stuck-value checks, which would reject synthetic loads as gauge faults."""
    factors = model.header.factors
    overrides = {"jump": math.inf, "rest": None, "total": False, "lead": 0, "spacing": factors.step}
    loads = tuple(replace(load, **overrides) for load in factors.loads)
    header = replace(model.header, factors=replace(factors, loads=loads))
    return dataclasses.replace(model, header=header, history={})


def _build_load_table(site: Site, model: Model, scenario: Scenario) -> pd.DataFrame:
    """Return one row per load and time.

    `outside` is the signed distance beyond the training range, as a fraction of that range.
    """
    rows = []
    for load in model.header.factors.loads:
        name, series = load.channel, scenario.loads[load.channel]
        values = series.values[series.find_latest_indices(scenario.times)]
        effective = values if load.toe is None else values.clip(load.toe)
        outside = (effective - effective.clip(load.low, load.high)) / (load.high - load.low)
        outside[np.abs(outside) < _RANGE_TOLERANCE] = 0
        unit = site.channels[name].unit + " a day" * load.total
        rows += [
            (time, name, value, unit.strip(), load.low, load.high, fraction, scenario.assumptions[name])
            for time, value, fraction in zip(
                scenario.times.tolist(), values.tolist(), outside.tolist(), strict=True
            )
        ]
    return pd.DataFrame(rows, columns=["time", "load", "value", "unit", "low", "high", "outside", "assumed"])


def _describe_out_of_range_loads(model: Model, loads: pd.DataFrame) -> dict[int, str]:
    """Return, by time, a text that says which loads lie outside their training range and by how much."""
    levels = {load.channel for load in model.header.factors.loads if load.kind == "level"}
    messages: dict[int, list[str]] = {}
    for time, name, value, unit, low, high, fraction, _ in loads[loads["outside"] != 0].itertuples(
        index=False
    ):
        size = f"{max(value - high, low - value):.3g} {unit}".rstrip()
        side = "above the highest" if fraction > 0 else "below the lowest"
        text = f"{name} is {size} {side} that the model knows, by {abs(fraction):.0%} of its range"
        if name in levels and abs(fraction) > OVERSHOOT:
            text += f", and the model does not follow it beyond {OVERSHOOT:.0%}: do not rely on these figures"
        messages.setdefault(time, []).append(text)
    return {time: "; ".join(texts) for time, texts in messages.items()}


def _describe_exceeded_limit(limits: Limits, expected: float, lower: float, upper: float) -> str:
    """Name the site-file limit that `expected` exceeds or that its band reaches, or return an empty string."""
    tiers = ("alarm", limits.low, limits.high), ("watch", limits.watch_low, limits.watch_high)
    for tier, low, high in tiers:
        if not low <= expected <= high:
            return f"past the {tier} limit of {low if expected < low else high:.12g}"
    for tier, low, high in tiers:
        if lower < low or upper > high:
            return f"the band reaches the {tier} limit of {low if lower < low else high:.12g}"
    return ""
