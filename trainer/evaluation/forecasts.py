"""The PKMA paper's comparisons. All networks get the same inputs and training, and correct the same plain forecast."""

import msgspec
import torch
from torch import Tensor, nn

from edge_runtime.model.tokens import STEPS, TOKENS
from edge_runtime.readings import Values
from trainer.evaluation.split import Predictions, Split
from trainer.networks.loop import choose_device
from trainer.pkma.dataset import ForecastDataset
from trainer.pkma.recipe import (
    build_forecast_schedule,
    create_network,
    predict_corrections,
    train_forecast_network,
)
from trainer.settings import Settings

LSTM_WIDTH = 32


class LstmForecaster(nn.Module):
    """An LSTM over the seven time steps, with all tokens concatenated at each step."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(2 * TOKENS, LSTM_WIDTH, batch_first=True)
        self.head = nn.Linear(LSTM_WIDTH, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return one correction per reading, from `tokens` of shape [reading, token, feature]."""
        steps, present = tokens[:, :, :STEPS].flip(2), tokens[:, :, -1:].expand(-1, -1, STEPS)
        output: Tensor = self.head(self.lstm(torch.cat([steps, present], dim=1).mT)[0][:, -1])
        return output[:, 0]


def predict_with_plain_forecast(split: Split) -> Predictions:
    """Return the plain forecast, with no network correction."""
    return _group_by_point(split, split.forecast_dataset.plain)


def predict_with_pkma(split: Split) -> Predictions:
    """Apply PKMA to every point, including those where it lost in validation. Train it first if training skipped it."""
    training, settings = split.trained.forecast_training, split.options.settings
    network = training.network
    if not training.curve:
        network = create_network(settings, split.options.init_from)
        network = _train_network(split, network, split.trained.forecast_dataset, settings)
    return _correct_plain_forecast(split, network, split.forecast_dataset)


def predict_with_lstm(split: Split) -> Predictions:
    """Train an LSTM on PKMA's inputs, and return the plain forecast with its correction."""
    network = _train_network(split, LstmForecaster(), split.trained.forecast_dataset, split.options.settings)
    return _correct_plain_forecast(split, network, split.forecast_dataset)


def predict_without_zones(split: Split) -> Predictions:
    """Train and apply PKMA without the tokens of other points.

    It uses the exported network's settings and initial weights, so the comparison also holds after tuning or
    transfer learning.
    """
    settings = msgspec.convert(split.trained.model.header.provenance["settings"], Settings)
    initial_network = create_network(settings, split.options.init_from)
    network = _train_network(
        split, initial_network, split.trained.forecast_dataset.mask_neighbours(), settings
    )
    return _correct_plain_forecast(split, network, split.forecast_dataset.mask_neighbours())


def _train_network(
    split: Split, network: nn.Module, forecast_dataset: ForecastDataset, settings: Settings
) -> nn.Module:
    return train_forecast_network(
        network,
        forecast_dataset,
        build_forecast_schedule(settings),
        choose_device(split.options.device),
        None,
    ).network


def _correct_plain_forecast(
    split: Split, network: nn.Module, forecast_dataset: ForecastDataset
) -> Predictions:
    return _group_by_point(
        split,
        forecast_dataset.plain
        + forecast_dataset.unit * predict_corrections(network, forecast_dataset.tokens),
    )


def _group_by_point(split: Split, values: Values) -> Predictions:
    columns = split.trained.model.columns
    return {name: values[split.forecast_dataset.columns == columns[name]] for name in split.test}
