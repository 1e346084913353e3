"""From raw readings to measurements, by the site file's dated entries. Training and the gateway share it."""

from collections.abc import Iterable, Mapping

import numpy as np

from edge_runtime.readings import Mask, Readings, Series, Times, Values
from edge_runtime.scoring.running_total import compute_rain_amounts
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.times import DAY

MAX_THERMOMETER_AGE = 2 * DAY
NO_TEMPERATURE = Finding("fault", "uncalibrated", "its calibration needs a temperature, and none is recent")

SENTINEL = Finding("fault", "sentinel", "the logger sent an error code instead of a measurement")
EXCLUDED = Finding("fault", "excluded", "the site file excludes this period")


def create_range_fault(channel: Channel, value: float) -> Finding:
    """Return the fault for a `value` outside the channel's `range`."""
    low, high = channel.range
    return Finding("fault", "range", f"{value:.6g} is outside the instrument's range, {low:g} to {high:g}")


def are_error_codes(raw: Values, sentinels: Iterable[float]) -> Mask:
    """Return which `raw` values are infinite or one of `sentinels`."""
    is_error_code = np.isinf(raw)
    for sentinel in sentinels:  # there are few, and for a few readings `isin` takes several times as long
        is_error_code |= raw == sentinel
    return is_error_code


def calibrate_series(
    channel: Channel, raw: Series, thermometers: Mapping[str, Series]
) -> tuple[Values, dict[int, Finding]]:
    """Return the measurements for `raw`, and the faults of the invalid ones by index.

    `thermometers` holds valid measurements by channel, for the thermal correction. A reading without a recent
    temperature is a fault, and its value is an estimate from the last known temperature.
    """
    if channel.total == "running":
        valid = np.isfinite(raw.values) & ~np.isin(raw.values, channel.sentinels)
        for period in channel.exclude:
            valid &= (raw.times < period.since) | (raw.times > period.until)
        raw = Series(raw.times, compute_rain_amounts(raw, valid))
    values = raw.values.copy() if channel.calibration else raw.values
    is_uncalibrated = np.zeros(len(raw), bool)
    starts = [int(np.searchsorted(raw.times, entry.since)) for entry in channel.calibration]
    for entry, start, stop in zip(channel.calibration, starts, [*starts[1:], len(raw)], strict=False):
        part = raw[start:stop]
        with np.errstate(over="ignore", invalid="ignore"):
            digits = part.values**2 / 1000 if entry.hertz else part.values
            value = entry.scale * np.polynomial.polynomial.polyval(digits - entry.zero, entry.polynomial)
        if entry.thermometer:
            thermometer = thermometers.get(entry.thermometer, Series.from_arrays())
            temperature, is_recent = _get_temperature_at(thermometer, part.times, entry.zero_temperature)
            is_uncalibrated[start:stop] = ~is_recent
            value += entry.thermal * (temperature - entry.zero_temperature)
        values[start:stop] = value + entry.offset

    # Later causes overrule earlier ones.
    low, high = channel.range
    faults = dict.fromkeys(np.flatnonzero(is_uncalibrated | np.isnan(values)).tolist(), NO_TEMPERATURE)
    for index in np.flatnonzero((values < low) | (values > high) | np.isinf(values)).tolist():
        faults[index] = create_range_fault(channel, values[index])
    sentinel = are_error_codes(raw.values, channel.sentinels)
    faults.update(dict.fromkeys(np.flatnonzero(sentinel).tolist(), SENTINEL))
    for period in channel.exclude:
        within = (raw.times >= period.since) & (raw.times <= period.until)
        faults.update(dict.fromkeys(np.flatnonzero(within).tolist(), EXCLUDED))
    return np.where(sentinel, raw.values, values) if sentinel.any() else values, faults


def compute_measurements(site: Site, name: str, raw: Readings, accepts_estimates: bool = False) -> Series:
    """Return the valid, calibrated readings of the channel `name`.

    If `accepts_estimates`, those that only lack a recent temperature are included.
    """
    channel, series = site.channels[name], raw.get(name, Series.from_arrays())
    values, faults = calibrate_series(
        channel, series, {t: compute_measurements(site, t, raw) for t in channel.thermometers}
    )
    if accepts_estimates:
        faults = {index: fault for index, fault in faults.items() if fault != NO_TEMPERATURE}
    if not faults:  # a long history is not copied
        return Series(series.times, values)
    return Series(np.delete(series.times, list(faults)), np.delete(values, list(faults)))


def _get_temperature_at(thermometer: Series, times: Times, default: float) -> tuple[Values, Mask]:
    """Return the latest temperature at each of `times`, or `default`, and whether that temperature is recent."""
    if not len(thermometer):
        return np.full(len(times), default), np.zeros(len(times), bool)
    index = thermometer.find_latest_indices(times)
    is_recent = (index >= 0) & (times - thermometer.times[index] <= MAX_THERMOMETER_AGE)
    return np.where(index >= 0, thermometer.values[index], default), is_recent
