"""The content of the evaluation report: the back-tests' results, and the properties of the model under review."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from edge_runtime.model.file import Model
from edge_runtime.model.lags import LoadTrack
from edge_runtime.readings import Series
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.scoring.detectors.company import resolve_zones
from trainer.dataset.loads import compute_coverage_mask
from trainer.evaluation.attention import compute_attention_maps
from trainer.evaluation.backtest import Evaluation
from trainer.evaluation.parts import correct_readings, split_into_parts
from trainer.evaluation.split import build_load_tracks, sample_series
from trainer.reports.verdicts import Verdict, assess_points

MAX_PART_ROWS = 100_000  # of all points together
_CORRECTED_COLUMNS = ["time", "point", "measured", "corrected"]


@dataclass(frozen=True)
class Review:
    """An evaluation together with the model under review, from which the report's tables are computed."""

    evaluation: Evaluation
    supplied_model: Model | None = None  # the model file to be signed off

    @property
    def model(self) -> Model:
        """The model under review: `supplied_model`, or else that of the last back-test."""
        return self.supplied_model or self.evaluation.first_seed_backtests[-1].model

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """The verdict on each point, the most urgent first."""
        return assess_points(self.evaluation, self.model, is_supplied=bool(self.supplied_model))

    @cached_property
    def tracks(self) -> list[LoadTrack]:
        """The model's load tracks over the full history."""
        return build_load_tracks(self.evaluation.site, self.model, self.evaluation.readings)

    @property
    def _level(self) -> Series | None:
        return self.tracks[0].series if self.model.header.factors.level else None

    @cached_property
    def parts(self) -> pd.DataFrame:
        """The decomposition of expected, from the start of training to the end of the test periods."""
        factors, level = self.model.header.factors, self._level
        last = max(factors.last, int(self.evaluation.predictions["time"].max()))
        grid = np.linspace(factors.first, last, self._rows_per_point).astype(np.int64)
        times = np.unique(
            grid
            if level is None
            else level.times[level.find_latest_indices(grid[compute_coverage_mask(level, grid)])]
        )
        return split_into_parts(self.model, self.tracks, times)

    @cached_property
    def corrected(self) -> pd.DataFrame:
        """The readings, or a sample of them, minus the effects of the loads."""
        site, level, tables = self.evaluation.site, self._level, []
        for name, parts in self.parts.groupby("point", sort=False):
            series = compute_measurements(site, str(name), self.evaluation.readings).slice_period(
                int(parts["time"].min())
            )
            series = series if level is None else series[compute_coverage_mask(level, series.times)]
            if series := sample_series(series, self._rows_per_point):
                corrected_values = correct_readings(self.model, self.tracks, series, parts)
                tables.append(
                    pd.DataFrame(
                        dict(
                            zip(
                                _CORRECTED_COLUMNS,
                                (series.times, name, series.values, corrected_values),
                                strict=True,
                            )
                        )
                    )
                )
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_CORRECTED_COLUMNS)

    @cached_property
    def zones(self) -> pd.DataFrame:
        """Each point's zone, sorted by zone with unzoned points last.

        The site file overrides the model, as on a gateway.
        """
        site, points = self.evaluation.site, {point.name: point for point in self.model.header.points}
        rows = [
            (name, zone, "PKMA" if points[name].forecasting.wins else "plain")
            for name, zone in resolve_zones(site, self.model).items()
            if name in points
        ]
        rows.sort(key=lambda row: (not row[1], row[1]))
        return pd.DataFrame(rows, columns=["point", "zone", "forecast"])

    @cached_property
    def attention(self) -> pd.DataFrame:
        """The attention weights of the model's forecast network."""
        return compute_attention_maps(self.evaluation.site, self.model, self.evaluation.readings)

    @property
    def _rows_per_point(self) -> int:
        return int(np.clip(MAX_PART_ROWS // len(self.model.header.points), 200, 1500))

    @cached_property
    def effective_loads(self) -> list[Series]:
        """Each load as the model receives it: rain per day, and the level clipped at the toe."""

        def compute_effective_load(track: LoadTrack) -> Series:
            times = track.series.times[:: len(track.series) // 20_000 + 1]
            return Series(
                times,
                track.compute_span_means(times)[:, 0] * track.load.scale
                + track.load.compute_climatology(times),
            )

        return [compute_effective_load(track) for track in self.tracks]

    @cached_property
    def loads(self) -> pd.DataFrame:
        """The training range of each load, and the fraction of its later readings outside that range."""
        rows = []
        for track, series in zip(self.tracks, self.effective_loads, strict=True):
            load, later_values = (
                track.load,
                pd.Series(series.slice_period(self.model.trained_until + 1).values),
            )
            tolerance = 1e-4 * load.scale
            is_outside = ~later_values.between(load.low - tolerance, load.high + tolerance)
            unit = self.evaluation.site.channels[load.channel].unit
            rows.append(
                (
                    load.channel,
                    load.kind,
                    unit,
                    load.low,
                    load.high,
                    later_values.min(),
                    later_values.max(),
                    is_outside.mean(),
                )
            )
        return pd.DataFrame(
            rows, columns=["load", "kind", "unit", "low", "high", "later_low", "later_high", "later_outside"]
        )

    @property
    def differences(self) -> dict[str, tuple[Any, Any]]:
        """The training options in which the model differs from the back-tests, as (model, back-test) values by
        name.

        Any difference makes the back-tests less representative of the model.
        """

        def get_training_config(model: Model) -> dict[str, Any]:
            header = model.header
            loads = ", ".join(load.channel for load in header.factors.loads)
            provenance = {"method": header.method} | {
                key: header.provenance.get(key) for key in ("damsight", "init_from")
            }
            return {**provenance, **header.provenance.get("settings", {}), "loads": loads}

        reviewed_config, backtest_config = (
            get_training_config(self.model),
            get_training_config(self.evaluation.first_seed_backtests[-1].model),
        )
        return {
            key: (reviewed_config.get(key), value)
            for key, value in backtest_config.items()
            if reviewed_config.get(key) != value
        }
