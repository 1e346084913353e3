"""The paper's original method: networks on the ten raw factors, with no linear path and no lagged loads.

As in the paper, the end of the training period is used only for validation. The optimiser's parameters come from
`Settings`.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from edge_runtime.model.lags import SPANS
from edge_runtime.readings import Series, Times, Values
from edge_runtime.times import DAY
from trainer.baselines import compute_hst_factors
from trainer.clmtkd.dataset import Dataset, sample_rows
from trainer.clmtkd.distil import build_student_schedule
from trainer.clmtkd.ensemble import Ensemble
from trainer.clmtkd.forward import compute_residual_rms
from trainer.clmtkd.merit import compute_log_mse, compute_merit
from trainer.clmtkd.paths import Paths
from trainer.clmtkd.recipe import build_teacher_schedule
from trainer.clmtkd.student import Student
from trainer.clmtkd.teachers import Teachers
from trainer.evaluation.networks import (
    EARLY_STAGE,
    compute_held_out_error,
    predict_with_student,
    train_without_teachers,
)
from trainer.evaluation.split import Predictions, Split
from trainer.hst.graph import LinearGraph
from trainer.networks.loop import to_tensor, train_network, use_seed
from trainer.research.experiment import Experiment

EPOCH_FACTOR = 4  # times `teacher_epochs`, since these teachers have one stage and no linear path
INTERVAL = 5 * DAY  # of the paper's readings, and so of the steps in a sequence


class RawFactors:
    """HST's ten factors, standardised on `training_times`."""

    def __init__(self, level: Series | None, toe: float | None, training_times: Times) -> None:
        self._hst = partial(compute_hst_factors, level, first=int(training_times[0]), toe=toe)
        self._lowest = self._hst(training_times)[:, 0].min()
        self._mean, self._std = (
            self._compute_factors(training_times).mean(axis=0),
            self._compute_factors(training_times).std(axis=0) + 1e-9,
        )

    def build_sequence(self, times: Times) -> Values:
        """Return the standardised factors [time, step, factor] up to each of `times`, the oldest step first."""
        steps = times[:, None] - INTERVAL * np.arange(SPANS)[::-1]
        standard: Values = (self._compute_factors(steps.ravel()) - self._mean) / self._std
        return standard.reshape(len(times), SPANS, -1)

    def _compute_factors(self, times: Times) -> Values:
        # Powers of H are measured from the lowest level: unlike least squares, a network is sensitive to their
        # origin.
        factors = self._hst(times)
        factors[:, :4] = (factors[:, :1] - self._lowest) ** np.arange(1, 5)
        return factors


class RawDataset(Dataset):
    """A `Dataset` whose sequences are the raw factors, and whose linear path is zero."""

    def __init__(self, split: Split) -> None:
        production_dataset, level = split.distilled.dataset, split.examples.level
        training_times = production_dataset.times[
            production_dataset.compute_weights(EARLY_STAGE).any(dim=1).cpu().numpy()
        ]
        self._factors = (
            RawFactors(level.series, level.load.toe, training_times)
            if level
            else RawFactors(None, None, training_times)
        )
        self.zero_path = torch.zeros_like(split.distilled.ensemble.paths.weights[0])
        super().__init__(split.examples, production_dataset.points, production_dataset.device)

    def build_inputs(self, times: Times) -> tuple[Tensor, Tensor]:
        """Return zeros for the linear path's factors, and the sequence of raw factors at `times`."""
        return self.zero_path.new_zeros(len(times), len(self.zero_path)), to_tensor(
            self._factors.build_sequence(times), self.device
        )

    def compute_weights(self, stage: int, held_out: bool = False) -> Tensor:
        """Return the weights of the paper's single training and validation split, whatever `stage` is."""
        return super().compute_weights(EARLY_STAGE, held_out)

    def sample_synthetic_inputs(self, count: int) -> tuple[Tensor, Tensor]:
        """Return the inputs of the first `count` rows, since the paper uses no synthetic loads."""
        return self.build_inputs(self.times[:count])


@lru_cache(maxsize=1)
def build_raw_experiment(split: Split) -> Experiment:
    """Train teachers on the raw factors that differ only in their initial weights and their batches."""
    settings, dataset = split.options.settings, RawDataset(split)
    readings, weights = (
        dataset.compute_residuals(dataset.zero_path[None])[0],
        dataset.compute_weights(EARLY_STAGE),
    )
    uniform_emphasis, schedule = readings.new_ones(settings.teachers, 1), build_teacher_schedule(settings)
    with use_seed(split.options.seed):
        unit = compute_residual_rms(dataset, readings)
        teachers = Teachers(settings, dataset.sequence.shape[-1], unit).to(dataset.device)

        def compute_loss(batch: int) -> Tensor:
            rows, weight = sample_rows(weights, batch, uniform_emphasis)
            error: Tensor = (teachers(dataset.sequence[rows]) - readings[rows]) / unit
            return (error**2 * weight).mean(dim=(1, 2)).sum()

        def compute_validation_error() -> Tensor:
            return compute_held_out_error(dataset, teachers.predict(dataset.sequence) - readings)

        train_network(
            teachers,
            compute_loss,
            replace(schedule, epochs=EPOCH_FACTOR * schedule.epochs),
            None,
            compute_validation_error,
        )
    errors = (teachers.predict(dataset.sequence) - readings) * dataset.compute_weights(
        EARLY_STAGE, held_out=True
    ).sqrt()
    products = torch.einsum("krp,lrp->pkl", errors, errors)[None].double().cpu().numpy()
    paths = Paths(dataset.zero_path.expand(settings.teachers, -1, -1), readings.new_zeros(settings.teachers))
    merit = compute_merit(compute_log_mse(products))
    return Experiment(split, dataset, Ensemble(teachers, paths, np.ones(len(unit)), products, merit))


def predict_with_raw_student(split: Split) -> Predictions:
    """Train a student on the raw factors without teachers, and return its test predictions."""
    settings, dataset = split.options.settings, RawDataset(split)
    unit = compute_residual_rms(dataset, dataset.compute_residuals(dataset.zero_path[None])[0])
    student = Student(
        dataset.sequence.shape[-1], settings.student_width, LinearGraph(dataset.zero_path), unit
    ).to(dataset.device)
    train_without_teachers(student, dataset, dataset.zero_path, EARLY_STAGE, build_student_schedule(settings))
    return predict_with_student(split, student, dataset)
