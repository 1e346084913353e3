"""Chooses the sensors that represent each of a point's loads (the paper's section 3.2), and fits the effect of each
load.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from edge_runtime.model.header import Forecasting
from edge_runtime.model.tokens import compute_load_changes
from edge_runtime.readings import Readings, Series, Values
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.site.file import Site
from edge_runtime.site.loads import KINDS
from edge_runtime.times import DAY
from trainer.dataset.loads import estimate_spacing
from trainer.dataset.table import Examples
from trainer.hst.outliers import estimate_robust_std
from trainer.hst.point_fit import PointFit
from trainer.hst.regression import fit_ridge
from trainer.pkma.adaptive_gain import AdaptiveGain
from trainer.pkma.recipe import VALIDATION_SHARE
from trainer.pkma.zones import Zoning

MAX_READINGS = 1000  # the latest of each point
_ROLES = KINDS["temperature"].roles

type Depths = tuple[float, ...]


@dataclass(frozen=True)
class ForecastInputSelection:
    """The zone forecast's inputs for each point, and the chosen foundation depths."""

    forecasting: list[Forecasting]  # by point
    depths: Depths  # of the foundation's thermometers
    depth_errors: dict[Depths, float]  # the validation MSE with each choice, over that with none


class Sensors:
    """The site's level and temperature series, grouped by role."""

    def __init__(self, site: Site, readings: Readings, examples: Examples) -> None:
        self._site, self._spacing = site, examples.spacing
        self._level = tuple(site.get_channels_with_role("level"))
        names = [
            name for role in _ROLES for name in site.get_channels_with_role(role) if name in examples.spacing
        ]
        self._series = {name: compute_measurements(site, name, readings) for name in names}
        self._series |= {track.load.channel: track.series for track in examples.tracks}
        self._air, self._water, self._body, self._ground = (
            tuple(name for name in names if site.channels[name].role == role) for role in _ROLES
        )

    def list_depth_choices(self) -> list[Depths]:
        """Return the candidate sets of foundation depths: the empty set, each depth, and each adjacent pair."""
        depths = sorted({self._get_depth(name) for name in self._ground})
        return [(), *((depth,) for depth in depths), *pairwise(depths)]

    def select_sensors(self, point: str, depths: Depths) -> tuple[tuple[str, ...], ...]:
        """Return the channel names of `point` for each load in the forecast's tokens, with foundation thermometers
        at `depths`.

        If no dam thermometer is in the point's group, all of them are used.
        """
        channels = self._site.channels
        body = (
            tuple(name for name in self._body if channels[name].group == channels[point].group) or self._body
        )
        ground = tuple(name for name in self._find_nearest_group(point) if self._get_depth(name) in depths)
        return self._level, self._air, self._water, body, ground

    def compute_changes(self, loads: tuple[tuple[str, ...], ...], series: Series) -> Values:
        """Return the changes [step, load] of `loads` between consecutive readings of `series`, with zero where
        unknown.
        """
        edges = np.column_stack([series.times[1:], series.times[:-1]])
        sensors = ([(self._series[name], self._spacing.get(name, DAY)) for name in names] for names in loads)
        return np.nan_to_num(
            np.hstack([compute_load_changes(load_sensors, edges) for load_sensors in sensors])
        )

    def _get_depth(self, name: str) -> float:
        return self._site.channels[name].depth or 0.0

    def _find_nearest_group(self, point: str) -> tuple[str, ...]:
        channels, groups = self._site.channels, defaultdict(list)
        position = channels[point].position
        for name in self._ground:
            groups[channels[name].group].append(name)
        with_position = [
            name for name in self._ground if position and len(channels[name].position) == len(position)
        ]
        closest = min(
            with_position, key=lambda name: math.dist(position, channels[name].position), default=point
        )
        return tuple(groups.get(channels[closest].group, self._ground))


def choose_inputs(
    site: Site, readings: Readings, examples: Examples, point_fits: list[PointFit], zoning: Zoning
) -> ForecastInputSelection:
    """Choose the foundation depths by validation error, and fit each point's load effects, level gain and error
    scale.
    """
    sensors = Sensors(site, readings, examples)
    latest = {point_fit.record.name: point_fit.record.full_series[-MAX_READINGS:] for point_fit in point_fits}

    def compute_log_error(depths: Depths) -> float:
        errors = [
            _compute_validation_mse(
                sensors.compute_changes(sensors.select_sensors(n, depths), s), np.diff(s.values)
            )
            for n, s in latest.items()
        ]
        return float(np.log(errors).mean())

    choices = sensors.list_depth_choices()
    log_errors = {depths: compute_log_error(depths) for depths in choices} if len(choices) > 1 else {}
    depths = min(log_errors, key=log_errors.__getitem__, default=())
    forecasting = []
    for point_fit, (name, series) in zip(point_fits, latest.items(), strict=True):
        loads, point_changes = sensors.select_sensors(name, depths), np.diff(series.values)
        changes = sensors.compute_changes(loads, series)
        effects = fit_effects(changes, point_changes)
        gain, scale = _fit_adaptive_gain(changes, point_changes, effects)
        forecasting.append(
            Forecasting(
                neighbours=zoning.find_neighbours(name),
                loads=loads,
                effects=tuple(effects.tolist()),
                gain=gain,
                spacing=estimate_spacing(series, 0.5),
                scale=max(scale, point_fit.resolution),
            )
        )
    return ForecastInputSelection(
        forecasting,
        depths,
        {choice: math.exp(value - log_errors[()]) for choice, value in log_errors.items()},
    )


def _fit_adaptive_gain(changes: Values, point_changes: Values, effects: Values) -> tuple[float, float]:
    """Return the final adaptive gain of the level, and the smaller error scale of the fixed gain and the adaptive
    gain.
    """
    adaptive_gain, fixed_gain_std, errors = (
        AdaptiveGain(float(effects[0])),
        estimate_robust_std(point_changes - changes @ effects),
        [],
    )
    level_responses = point_changes - changes[:, 1:] @ effects[1:]
    for rise, response in zip(changes[:, 0].tolist(), level_responses.tolist(), strict=True):
        errors.append(response - adaptive_gain.gain * rise)
        adaptive_gain.update_gain(rise, errors[-1], fixed_gain_std)
    return adaptive_gain.gain, min(fixed_gain_std, estimate_robust_std(np.array(errors)))


def fit_effects(changes: Values, point_changes: Values) -> Values:
    """Return each load's coefficient in a ridge regression of `point_changes` on `changes` [step, load].

    Each load has its own penalty. The intercept absorbs creep, and is not returned.
    """
    change_rms = np.sqrt((changes**2).mean(axis=0)) + 1e-12
    unit = float(np.std(point_changes)) + 1e-12
    design, target = (
        np.column_stack([np.ones(len(point_changes)), changes / change_rms]),
        point_changes / unit,
    )
    membership, counts = torch.eye(design.shape[1]).double(), torch.tensor([len(design)])
    for _ in range(2):  # the second pass has spikes and steps clipped
        rows = torch.from_numpy(np.column_stack([design, target]))[None]
        weights = (
            fit_ridge(rows.mT @ rows, counts, membership, torch.ones_like(membership[:1]), 5)
            .weights[0]
            .numpy()
        )
        residuals = target - design @ weights
        target = (
            target
            - residuals
            + np.clip(residuals, -3 * estimate_robust_std(residuals), 3 * estimate_robust_std(residuals))
        )
    return np.asarray(weights[1:] * unit / change_rms)


def _compute_validation_mse(changes: Values, point_changes: Values) -> float:
    count = int(len(point_changes) * (1 - 2 * VALIDATION_SHARE))
    return (
        float(
            np.var(
                point_changes[count:] - changes[count:] @ fit_effects(changes[:count], point_changes[:count])
            )
        )
        + 1e-20
    )
