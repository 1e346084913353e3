"""One back-test: a model trained up to an origin, and the later readings on which all methods are scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from edge_runtime.model.file import Model
from edge_runtime.model.header import sum_shifts
from edge_runtime.model.lags import LoadTrack
from edge_runtime.readings import Readings, Series, Times, Values, slice_readings
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.site.file import Site
from trainer.clmtkd.recipe import DistillationResult
from trainer.dataset.loads import compute_coverage_mask
from trainer.dataset.table import Examples
from trainer.evaluation.scoring import ScoringResult, score_after_origin
from trainer.networks.loop import use_seed
from trainer.pipeline.train import Options, TrainingResult, train_model
from trainer.pkma.dataset import ForecastDataset

MAX_TEST_READINGS = 100_000  # of all points together, in one test period
MAX_SAMPLE_PER_POINT, MIN_SAMPLE_PER_POINT = 4000, 200

type Predictions = dict[str, Values]  # by point: one value for each of its readings in `Split.test`


class Rival(NamedTuple):
    """A method to compare. It may train on `Split.past`; after the origin it may read only the loads, unless
    `autoregressive`.
    """

    name: str
    description: str
    predict: Callable[[Split], Predictions]
    autoregressive: bool = False  # reads the points' earlier readings, so it would track a failing dam


@dataclass(frozen=True, eq=False)
class Split:
    """A model trained up to `origin`, and the later readings on which it is tested."""

    site: Site
    readings: Readings  # raw, to the end of the test period
    origin: int  # the training cut-off, inclusive
    options: Options
    trained: TrainingResult

    @classmethod
    def train_until_origin(cls, site: Site, readings: Readings, origin: int, options: Options) -> Split:
        """Train a model on the `readings` up to `origin`. Raises `HistoryError` if there are too few."""
        trained = train_model(site, readings, replace(options, until=origin, trends=False))
        return cls(site, readings, origin, options, trained)

    @property
    def distilled(self) -> DistillationResult:
        """The teachers and the student. Only a model trained by CLMTKD has them."""
        assert self.trained.distilled, "only a model trained by CLMTKD has teachers and a student"
        return self.trained.distilled

    @cached_property
    def measured(self) -> Readings:
        """Every channel's valid readings, calibrated."""
        return {name: compute_measurements(self.site, name, self.readings) for name in self.site.channels}

    @cached_property
    def past(self) -> Readings:
        """The modelled points up to the origin."""
        return {record.name: record.full_series for record in self.trained.examples.records}

    @cached_property
    def test(self) -> Readings:
        """A bounded sample of the modelled points' readings after the origin, at times when the level is known."""
        test_readings = slice_readings({name: self.measured[name] for name in self.past}, self.origin + 1)
        sample_size = int(
            np.clip(MAX_TEST_READINGS // len(self.past), MIN_SAMPLE_PER_POINT, MAX_SAMPLE_PER_POINT)
        )
        for level in self.site.get_channels_with_role("level"):
            test_readings = {
                name: point_series[compute_coverage_mask(self.measured[level], point_series.times)]
                for name, point_series in test_readings.items()
            }
        return {
            name: sample_series(series, sample_size) for name, series in test_readings.items() if len(series)
        }

    @cached_property
    def examples(self) -> Examples:
        """The training examples, with the loads extended through the test period."""
        return replace(
            self.trained.examples, tracks=build_load_tracks(self.site, self.trained.model, self.readings)
        )

    @cached_property
    def scored(self) -> ScoringResult:
        """The scoring core's results for the test period."""
        return score_after_origin(self.site, self.trained.model, self.readings, self.origin, self.test)

    @property
    def forecast_dataset(self) -> ForecastDataset:
        """The zone forecast's inputs for the readings in `test`."""
        return self.scored.forecast_dataset

    def run_rival(self, rival: Rival) -> Predictions:
        """Return `rival`'s predictions.

        The run is seeded, so the result does not depend on which rivals ran before.
        """
        with threadpool_limits(1, "blas"), use_seed(self.options.seed):
            return rival.predict(self)

    @torch.no_grad()
    def to_predictions(self, compute_outputs: Callable[[Times], torch.Tensor]) -> Predictions:
        """Evaluate a network at the test times, and convert its outputs to each point's unit.

        `compute_outputs` returns shape [time, point], on the scale of the point fits' targets.
        """
        times = np.unique(np.concatenate([series.times for series in self.test.values()]))
        table = torch.cat(
            [compute_outputs(chunk).cpu() for chunk in np.array_split(times, len(times) // 2048 + 1)]
        )
        return {
            point_fit.record.name: column[np.searchsorted(times, series.times)].astype(np.float64)
            * point_fit.scale
            + point_fit.mean
            + sum_shifts(point_fit.shifts, series.times)
            for point_fit, column in zip(self.trained.point_fits, table.numpy().T, strict=True)
            if (series := self.test.get(point_fit.record.name))
        }


def sample_series(series: Series, max_count: int) -> Series:
    """Return at most `max_count` readings, selected by a hash of their times.

    The sample favours no hour of the day, and points that are scanned together get the same times.
    """
    if len(series) <= max_count:
        return series
    return series[np.sort(np.argpartition(pd.util.hash_array(series.times), max_count)[:max_count])]


def build_load_tracks(site: Site, model: Model, readings: Readings) -> list[LoadTrack]:
    """Return the model's load tracks, built from `readings` as a gateway builds them."""
    loads = LoadHistory(site, model)
    loads.add_readings(readings)
    return [track for track, _ in loads.get_tracks()]
