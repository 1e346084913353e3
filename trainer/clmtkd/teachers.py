"""The teachers' networks: Transformers that learn the residuals of their linear paths, in one batched computation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_runtime.model.lags import SPANS
from trainer.clmtkd.dataset import sample_rows
from trainer.networks.loop import Schedule, train_network
from trainer.networks.transformer import EncoderLayer, StackedLinear
from trainer.settings import Settings

TOKENS = 4  # each holds the next four spans of every load
MAX_INPUT_NOISE = 0.2  # standard deviation; input noise keeps a teacher's response smooth
HUBER_DELTA = 2.0  # in multiples of `unit`


class Teachers(nn.Module):
    """A stack of teachers, each with one trunk and an output for each point."""

    unit: Tensor  # [point]: the scale of the residuals to learn

    def __init__(self, settings: Settings, channels: int, unit: Tensor) -> None:
        super().__init__()
        self.count, width = settings.teachers, settings.teacher_width
        self.embed = StackedLinear(self.count, SPANS // TOKENS * channels, width)
        self.position = nn.Parameter(0.3 * torch.randn(self.count, width, TOKENS, 1))
        self.layers = nn.ModuleList(
            EncoderLayer(self.count, width, settings.teacher_heads, settings.teacher_hidden)
            for _ in range(settings.teacher_layers)
        )
        self.head = StackedLinear(self.count, width, len(unit), gain=0.05)
        self.register_buffer("unit", unit, persistent=False)

    def forward(self, sequence: Tensor) -> Tensor:
        """[teacher, sample, span, channel] -> [teacher, sample, point]"""
        tokens = torch.unflatten(sequence.flatten(2), 2, (TOKENS, -1))
        x = self.embed(tokens.permute(0, 3, 2, 1)) + self.position
        for layer in self.layers:
            x = layer(x, last_only=layer is self.layers[-1])
        output: Tensor = self.head(x[:, :, -1])
        return output.mT * self.unit

    @torch.no_grad()
    def predict(self, sequence: Tensor) -> Tensor:
        """Return [teacher, sample, point] for one `sequence` [sample, span, channel] that all teachers share,
        without gradients.
        """
        batches = torch.split(sequence, max(32, 2048 // self.count))  # to stay in the cache
        return torch.cat([self(batch.expand(self.count, -1, -1, -1)) for batch in batches], 1)


def train_teachers(
    teachers: Teachers,
    sequence: Tensor,
    targets: Tensor,
    weights: Tensor,
    emphasis: Tensor,
    schedule: Schedule,
    label: str | None,
) -> None:
    """Train `teachers` in place on `targets` [teacher, row, point]. See `sample_rows` for `weights` and `emphasis`."""
    noise_std = (
        MAX_INPUT_NOISE * torch.linspace(0, 1, teachers.count, device=sequence.device)[:, None, None, None]
    )
    members = torch.arange(teachers.count, device=sequence.device)[:, None]

    def compute_loss(batch: int) -> Tensor:
        rows, weight = sample_rows(weights, batch, emphasis)
        inputs = sequence[rows]
        outputs, batch_targets = (
            teachers(inputs + noise_std * torch.randn_like(inputs)),
            targets[members, rows],
        )
        losses = functional.huber_loss(
            outputs / teachers.unit, batch_targets / teachers.unit, reduction="none", delta=HUBER_DELTA
        )
        return (losses * weight).mean(dim=(1, 2)).sum()

    train_network(teachers, compute_loss, schedule, label)
