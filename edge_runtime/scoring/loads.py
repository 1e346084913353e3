"""The load readings that the monitor keeps: raw, and screened for the model."""

from collections.abc import Callable

import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.model.lags import LOAD_MEMORY, Load, LoadTrack
from edge_runtime.readings import Readings, Series, slice_readings
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.scoring.detectors.extrapolation import FlaggedReadings
from edge_runtime.scoring.detectors.frozen import find_constant_runs
from edge_runtime.scoring.detectors.jumps import find_impossible, find_jumps, has_heavy_rain
from edge_runtime.scoring.score import Finding
from edge_runtime.site.file import Site

THERMOMETER_JUMP = 15.0  # for those that only the zone forecast reads
_REJECTED_TEXT = "so the model does without it: check the gauge"
_CONSTANT_TEXT = "it has read exactly {} for longer than it ever did in training"
_FLAG_FINDINGS = (  # in the order of the fields of `FlaggedReadings`
    Finding("fault", "spike", f"{{}} cannot be believed after the readings before it, {_REJECTED_TEXT}"),
    Finding("fault", "stuck", f"{_CONSTANT_TEXT}, {_REJECTED_TEXT}"),
    Finding("watch", "stuck", f"{_CONSTANT_TEXT}, which the model believes: check the gauge"),
)


class LoadHistory:
    """Stores the raw load readings, and caches their screened series and tracks."""

    def __init__(self, site: Site, model: Model | None) -> None:
        self._site, self._model = site, model
        self._raw: Readings = {}
        self._model_loads = {load.channel: load for load in model.header.factors.loads} if model else {}
        self._rain_gauges = {name for name, load in self._model_loads.items() if load.kind == "rain"}
        self._screened: dict[str, tuple[Series, FlaggedReadings]] = {}
        self._tracks: dict[str, LoadTrack] = {}

    def add_readings(self, readings: Readings) -> None:
        """Merge the readings of `site.load_inputs` into the history. Other channels are ignored."""
        changed = readings.keys() & self._site.load_inputs
        for name in changed:
            self._raw[name] = self._raw.get(name, Series.from_arrays()).merge_series(readings[name])
        for name, (_, flagged) in list(self._screened.items()) if changed else ():
            may_gain_support = len(flagged.implausible) and changed & self._rain_gauges
            if name in changed or self._site.channels[name].thermometers & changed or may_gain_support:
                del self._screened[name]

    def prune_readings(self, before: int) -> None:
        """Drop the raw readings that no score at or after `before` needs."""
        self._raw = slice_readings(self._raw, before - LOAD_MEMORY)

    def get_measurements(self, name: str) -> Series:
        """Return the valid, calibrated readings of the channel `name`, without screening."""
        return compute_measurements(self._site, name, self._raw)

    def get_accepted_readings(self, name: str) -> Series:
        """Return the measurements of the load `name` that pass screening, including the model file's history."""
        return self._get_screened(name)[0]

    def get_findings(self, name: str, since: int) -> dict[int, Finding]:
        """Return, by time, why readings of the load `name` from `since` on are rejected or suspect."""
        if name not in self._model_loads:
            return {}
        unit, findings = self._site.channels[name].suffix, {}
        for flagged, finding in zip(self._get_screened(name)[1], _FLAG_FINDINGS, strict=True):
            part = flagged.slice_period(since)
            for time, value in zip(part.times.tolist(), part.values.tolist(), strict=True):
                findings[time] = finding._replace(reason=finding.reason.format(f"{value:.6g}{unit}"))
        return findings

    def get_tracks(self) -> list[tuple[LoadTrack, FlaggedReadings]]:
        """Return, for each of the model's loads, the track of its accepted readings and its flagged readings."""
        assert self._model
        factors = self._model.header.factors
        for load in factors.loads:
            series, track = self.get_accepted_readings(load.channel), self._tracks.get(load.channel)
            if not track or track.series is not series:
                self._tracks[load.channel] = LoadTrack(load, series, factors.step, track)
        return [(self._tracks[load.channel], self._get_screened(load.channel)[1]) for load in factors.loads]

    def _get_screened(self, load: str) -> tuple[Series, FlaggedReadings]:
        assert self._model
        if load not in self._screened:
            raw = {
                name: self._raw.get(name, Series.from_arrays()).merge_series(
                    self._model.history.get(name, Series.from_arrays())
                )
                for name in (load, *self._site.channels[load].thermometers)
            }
            series, model_load = compute_measurements(self._site, load, raw), self._model_loads.get(load)
            self._screened[load] = screen_load(series, model_load, self._is_rise_supported)
        return self._screened[load]

    def _is_rise_supported(self, time: int) -> bool:
        return any(
            has_heavy_rain(self.get_accepted_readings(name), self._model_loads[name], time)
            for name in self._rain_gauges
        )


def screen_load(
    series: Series, load: Load | None, has_support: Callable[[int], bool] | None = None
) -> tuple[Series, FlaggedReadings]:
    """Split `series` into accepted and flagged readings.

    `load` is None for a thermometer that `expected` does not use. `has_support(time)` says whether other evidence
    supports a rise of the level at `time`.
    """
    impossible = find_impossible(series, load) if load else np.zeros(len(series), bool)
    frozen, dropped, suspect = find_constant_runs(series, load)
    remaining = series[~(impossible | dropped)]
    jump, is_level = (load.jump, load.kind == "level") if load else (THERMOMETER_JUMP, False)
    is_jump = find_jumps(remaining, jump, is_level, has_support)
    return remaining[~is_jump], FlaggedReadings(
        series[impossible].merge_series(remaining[is_jump]), series[frozen & ~impossible], series[suspect]
    )
