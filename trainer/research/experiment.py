"""One set of teachers, from which students are distilled in different ways, all else being equal."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.clmtkd.dataset import Dataset
from trainer.clmtkd.distil import Loss, distil_student
from trainer.clmtkd.ensemble import Ensemble, Mixture
from trainer.evaluation.networks import (
    FINAL_STAGE,
    build_extended_dataset,
    predict_with_ensemble,
    predict_with_student,
)
from trainer.evaluation.split import Predictions, Split
from trainer.networks.loop import to_tensor


@dataclass(frozen=True)
class Experiment:
    """A trained ensemble, with the split and the dataset on which its students are compared."""

    split: Split
    dataset: Dataset
    ensemble: Ensemble

    def compute_errors(self, mixture: Mixture) -> Tensor:
        """Return the errors [row, point] of `mixture` in multiples of the networks' `unit`, with NaN where there is
        no reading.
        """
        dataset, networks = self.dataset, self.ensemble.networks
        teacher_errors = networks.predict(dataset.sequence) - dataset.compute_residuals(*self.ensemble.paths)
        errors = (to_tensor(mixture.overall, dataset.device)[:, None] * teacher_errors).sum(
            dim=0
        ) / networks.unit
        return errors.where(dataset.compute_weights(FINAL_STAGE) > 0, torch.nan)

    def predict_with_teachers(self, mixture: Mixture) -> Predictions:
        """Return the test predictions of `mixture` itself, without a student."""
        return predict_with_ensemble(self.split, self.ensemble, mixture, self.dataset)

    def predict_with_student(self, mixture: Mixture, loss: Loss, augment: bool = False) -> Predictions:
        """Distil a student from `mixture` under `loss`, and return its test predictions.

        `augment` adds synthetic loads.
        """
        student = distil_student(
            self.dataset, self.ensemble, mixture, loss, self.split.options.settings, augment=augment
        )
        return predict_with_student(self.split, student, self.dataset)


def build_hybrid_experiment(split: Split) -> Experiment:
    """Return an experiment with the production model's teachers."""
    return Experiment(split, build_extended_dataset(split), split.distilled.ensemble)
