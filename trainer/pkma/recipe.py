"""Trains the zone forecast: first on the early readings, with validation on the later ones, then on all readings."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from edge_runtime.errors import ModelError
from edge_runtime.model.file import Model
from edge_runtime.model.header import Forecasting
from edge_runtime.model.tokens import MAX_TOKEN_VALUE, STEPS
from edge_runtime.readings import Values
from edge_runtime.times import DAY
from trainer.networks.loop import Schedule, build_continuation_schedule, to_tensor, train_network, use_seed
from trainer.pkma.attention import HEADS, ZoneAttention
from trainer.pkma.dataset import ForecastDataset, augment_batch
from trainer.pkma.jaya import minimise_cost
from trainer.settings import Settings

VALIDATION_SHARE = 0.2  # the latest readings
MAX_MSE_RATIO = 0.95  # to the plain forecast in validation, for the network to be used
MIN_VALIDATION_READINGS = 200  # of all points together; with fewer, an improvement is often chance
PRIOR_PSEUDO_READINGS = 20  # shrinks a point's MSE towards that of all points
FINE_TUNING_RATE_FACTOR = 0.3  # scales the learning rate when starting from another model
_BATCH_SIZE_RANGE, _LEARNING_RATE_RANGE = (16, 512), (3e-4, 3e-2)


@dataclass(frozen=True)
class ForecastTrainingResult:
    """A trained zone forecast network and its validation results."""

    network: nn.Module
    errors: Values  # of the validation rows, which are the last, in local units
    curve: list[float]  # the validation loss at the start and after each epoch; empty if training was skipped

    @property
    def epochs(self) -> int:
        """The number of epochs until the validation loss was within 2% of its minimum."""
        return int(np.argmax(np.array(self.curve) <= 1.02 * min(self.curve))) if self.curve else 0


def build_forecast_schedule(settings: Settings) -> Schedule:
    """Return the zone forecast's training schedule from `settings`."""
    return Schedule(
        epochs=settings.forecast_epochs,
        steps=settings.forecast_steps,
        batch=settings.forecast_batch,
        learning_rate=settings.forecast_learning_rate,
        early_stopping_epochs=max(3, settings.forecast_epochs // 3),
    )


def has_forecast_weights(model: Model) -> bool:
    """Return whether `model` holds a trained `ZoneAttention`. One of format 1 has another network."""
    return bool(np.any(model.read_arrays("weights/forecast").get("readout", 0)))


def can_network_win(points: list[Forecasting], forecast_dataset: ForecastDataset, settings: Settings) -> bool:
    """Return whether training is worthwhile: some of `points` are read often, and enough readings validate it.

    The network sees only earlier rounds. Once those are a week old, they add nothing to the plain forecast's filter.
    """
    is_frequent = any(point.spacing <= settings.forecast_max_spacing * DAY for point in points)
    return is_frequent and VALIDATION_SHARE * len(forecast_dataset.times) >= MIN_VALIDATION_READINGS


def create_network(settings: Settings, initial_model: Model | None) -> ZoneAttention:
    """Return a network, with the weights of `initial_model` if it has them.

    Raise `ModelError` if those are incompatible.
    """
    network = ZoneAttention(settings.forecast_heads)
    if not initial_model or not has_forecast_weights(initial_model):
        return network
    try:
        weights = initial_model.read_arrays("weights/forecast")
        network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"the earlier model's weights do not fit this damsight: {error}") from None
    return network


def adapt_settings_for_transfer(settings: Settings, initial_model: Model) -> Settings:
    """Return `settings` with the head count of `initial_model`, which its weights require, and a reduced learning
    rate. They are unchanged if it has no weights to start from.
    """
    if not has_forecast_weights(initial_model):
        return settings
    heads = initial_model.header.provenance["settings"]["forecast_heads"]
    rate = settings.forecast_learning_rate * FINE_TUNING_RATE_FACTOR
    return msgspec.structs.replace(settings, forecast_heads=heads, forecast_learning_rate=rate)


@torch.no_grad()
def predict_corrections(network: nn.Module, tokens: Tensor) -> Values:
    """Return the output [sample] of `network` for `tokens`, computed in batches without gradients."""
    device = next(network.parameters()).device
    return np.asarray(
        torch.cat([network(batch.to(device)) for batch in torch.split(tokens, 1024)]).cpu().double().numpy()
    )


def train_forecast_network(
    network: nn.Module,
    forecast_dataset: ForecastDataset,
    schedule: Schedule,
    device: torch.device,
    label: str | None,
    train_on_validation: bool = True,
) -> ForecastTrainingResult:
    """Train `network`, which may be any module from tokens to one number, with early stopping on the latest rows.

    With `train_on_validation`, training then continues on all rows. `label` enables a progress bar.
    """
    network.to(device)
    tokens, target = forecast_dataset.tokens.to(device), to_tensor(forecast_dataset.target, device)
    training_count = max(
        1,
        int(
            np.searchsorted(forecast_dataset.times, np.quantile(forecast_dataset.times, 1 - VALIDATION_SHARE))
        ),
    )
    sample_limit, curve = training_count, []

    def compute_loss(batch: int) -> Tensor:
        rows = torch.randint(sample_limit, (batch,), device=device)
        inputs, batch_targets = augment_batch(tokens[rows], target[rows])
        return functional.huber_loss(network(inputs), batch_targets, delta=2.0)

    def compute_validation_loss() -> Tensor:
        errors = forecast_dataset.target[training_count:] - predict_corrections(
            network, tokens[training_count:]
        )
        curve.append(float(np.mean(np.minimum(errors**2, MAX_TOKEN_VALUE**2))))
        return torch.tensor(curve[-1])

    compute_validation_loss()
    train_network(network, compute_loss, schedule, label, compute_validation_loss)
    errors = forecast_dataset.target[training_count:] - predict_corrections(network, tokens[training_count:])
    if train_on_validation:
        sample_limit = len(tokens)
        train_network(
            network, compute_loss, build_continuation_schedule(schedule), label and f"{label}, all readings"
        )
    return ForecastTrainingResult(network.cpu(), errors, curve)


def tune_settings(
    forecast_dataset: ForecastDataset,
    settings: Settings,
    initial_model: Model | None,
    device: torch.device,
    progress: bool,
) -> Settings:
    """Return `settings` with the batch size, learning rate and head count that minimise the validation loss.

    Every trial has the same seed.
    """
    seed = int(torch.randint(2**31, ()))

    def decode_settings(position: Values) -> Settings:
        batch, rate = (
            low * (high / low) ** x
            for (low, high), x in zip((_BATCH_SIZE_RANGE, _LEARNING_RATE_RANGE), position, strict=False)
        )
        heads = settings.forecast_heads if initial_model else HEADS[round(position[2] * (len(HEADS) - 1))]
        return msgspec.structs.replace(
            settings, forecast_batch=round(batch), forecast_learning_rate=float(rate), forecast_heads=heads
        )

    def compute_cost(position: Values) -> float:
        bar.update()
        with use_seed(seed):
            trial = decode_settings(position)
            return min(
                train_forecast_network(
                    create_network(trial, initial_model),
                    forecast_dataset,
                    build_forecast_schedule(trial),
                    device,
                    None,
                    False,
                ).curve
            )

    initial_values = settings.forecast_batch, settings.forecast_learning_rate
    start = [
        math.log(x / low, high / low)
        for (low, high), x in zip((_BATCH_SIZE_RANGE, _LEARNING_RATE_RANGE), initial_values, strict=True)
    ]
    start.append(HEADS.index(settings.forecast_heads) / (len(HEADS) - 1))
    with tqdm(total=settings.tune_budget, desc="tuning", unit="trial", disable=not progress) as bar:
        return decode_settings(
            minimise_cost(compute_cost, np.array(start), settings.tune_budget, np.random.default_rng(seed))
        )


def apply_validation_results(
    points: list[Forecasting], forecast_dataset: ForecastDataset, forecast_training: ForecastTrainingResult
) -> list[Forecasting]:
    """Return `points` with their latest forecasts in `recent`, and with `wins` set where the network beat the plain
    forecast in validation.
    """
    first = len(forecast_dataset.times) - len(forecast_training.errors)
    squares = np.minimum(
        np.array([forecast_dataset.target[first:], forecast_training.errors]) ** 2, MAX_TOKEN_VALUE**2
    )
    prior_squares = PRIOR_PSEUDO_READINGS * squares.sum(axis=1) / max(squares.shape[1], 1)
    results = []
    for column, point in enumerate(points):
        point_squares = squares[:, forecast_dataset.columns[first:] == column]
        plain, network = point_squares.sum(axis=1) + prior_squares
        wins = bool(
            len(forecast_training.errors) >= MIN_VALIDATION_READINGS
            and point_squares.shape[1]
            and network < MAX_MSE_RATIO * plain
        )
        last = np.flatnonzero(forecast_dataset.columns == column)[-(STEPS + 1) :]
        recent = zip(
            *(
                array[last].tolist()
                for array in (forecast_dataset.times, forecast_dataset.values, forecast_dataset.plain)
            ),
            strict=True,
        )
        results.append(msgspec.structs.replace(point, wins=wins, recent=tuple(recent)))
    return results


@torch.no_grad()
def compute_attention_map(network: ZoneAttention, forecast_dataset: ForecastDataset, column: int) -> Values:
    """Return the attention weights [query token, token] of the point at `column`, as a mean over the heads and its
    readings.

    The query tokens are the first tokens.
    """
    tokens = forecast_dataset.tokens[torch.tensor(forecast_dataset.columns == column)]
    return np.asarray(network.compute_attention_weights(tokens).mean(dim=0).double().numpy())
