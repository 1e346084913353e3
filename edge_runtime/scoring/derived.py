"""The readings of derived channels, made from their inputs' measurements. Training and the gateway share it.

A derived channel has a reading whenever one of its points is read and all its inputs have a valid, current
measurement. So it follows the points, and takes the latest value of each load. From then on it is a channel
like any other.
"""

import numpy as np

from edge_runtime.readings import Readings, Series, Times, Values
from edge_runtime.scoring.calibration import MAX_THERMOMETER_AGE, compute_measurements
from edge_runtime.site.file import Site
from edge_runtime.times import DAY

MAX_LOAD_AGE = 2 * DAY  # a daily load counts until one has been missed


def add_derived_readings(site: Site, raw: Readings) -> Readings:
    """Return `raw` with every derived channel's readings recomputed. A derived channel with none is omitted."""
    derived = {name: derive_readings(site, name, raw) for name in site.derived}
    return {name: series for name, series in (raw | derived).items() if len(series) or name not in derived}


def derive_readings(site: Site, name: str, raw: Readings, accepts_estimates: bool = False) -> Series:
    """Compute the readings of the derived channel `name`.

    The result at a time depends on `raw` from `get_lookback` before that time up to that time. If
    `accepts_estimates`, an input without a recent temperature counts, calibrated with the last known one.
    """
    channel = site.channels[name]
    formula = site.formulas[name]
    raw_inputs = {source: raw.get(source, Series.from_arrays()) for source in formula.inputs}
    if not all(map(len, raw_inputs.values())):
        return Series.from_arrays()
    leading = {source for source in raw_inputs if not site.channels[source].is_load} or set(raw_inputs)
    times = np.unique(np.concatenate([raw_inputs[source].times for source in leading]))
    inputs = {}
    for source, series in raw_inputs.items():
        max_age = _compute_max_ages(series.times, channel.within) if source in leading else MAX_LOAD_AGE
        measurements = compute_measurements(site, source, raw, accepts_estimates)
        inputs[source] = _sample_measurements(series, measurements, max_age, times)
    values = formula.evaluate_inputs(inputs)
    is_finite = np.isfinite(np.stack([values, *inputs.values()])).all(axis=0)
    return Series(times[is_finite], values[is_finite])


def get_source_channels(site: Site, name: str) -> set[str]:
    """Return the channels that the derived channel `name` depends on: its inputs, and their thermometers."""
    inputs = site.get_inputs(name)
    return inputs.union(*(site.channels[source].thermometers for source in inputs))


def get_lookback(site: Site, name: str) -> int:
    """Return the longest time, in milliseconds, over which one reading can affect the derived channel `name`."""
    return max(3 * site.channels[name].within, MAX_LOAD_AGE) + MAX_THERMOMETER_AGE


def _compute_max_ages(times: Times, within: int) -> Times:
    """Limit each reading's validity to half its spacing, so that it is not paired with readings of the next scan."""
    return np.asarray(np.minimum(np.diff(times, prepend=times[0] - 2 * within) // 2, within))


def _sample_measurements(raw: Series, valid: Series, max_age: Times | int, times: Times) -> Values:
    """Return the latest measurement at each time, or NaN where the latest reading is too old or invalid."""
    measured = np.full(len(raw), np.nan)
    measured[np.searchsorted(raw.times, valid.times)] = valid.values
    index = raw.find_latest_indices(times)
    is_current = (index >= 0) & (times <= (raw.times + max_age)[index])
    return np.asarray(np.where(is_current, measured[index], np.nan))
