"""A teacher built from torch's own layers, as a reference for the stacked teachers."""

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from edge_runtime.model.lags import SPANS
from trainer.clmtkd.teachers import TOKENS, Teachers
from trainer.settings import Settings

SETTINGS = Settings()
CHANNELS, POINTS, ROWS = 5, 6, 640  # as on the ICOLD dam
FEATURES = SPANS // TOKENS * CHANNELS  # of a token


class ReferenceTeacher(nn.Module):
    """One teacher, as it would be written with torch's own layers."""

    def __init__(self, features: int, tokens: int, width: int, heads: int, hidden: int, points: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, heads, hidden, dropout=0, batch_first=True, norm_first=True)
        layer.norm1 = layer.norm2 = nn.LayerNorm(width, elementwise_affine=False)
        self.embed, self.head = nn.Linear(features, width), nn.Linear(width, points)
        self.position = nn.Parameter(0.3 * torch.randn(tokens, width))
        self.encoder = nn.TransformerEncoder(layer, SETTINGS.teacher_layers, enable_nested_tensor=False)

    def forward(self, sequence: Tensor) -> Tensor:
        tokens = sequence.reshape(len(sequence), len(self.position), -1)
        return self.head(self.encoder(self.embed(tokens) + self.position)[:, -1])


def build_stacked_teachers(count: int, device: torch.device) -> Teachers:
    """Return `count` randomly initialised teachers as one batched network on `device`."""
    return Teachers(replace(SETTINGS, teachers=count), CHANNELS, torch.ones(POINTS)).to(device)


def extract_teacher(teachers: Teachers, member: int) -> ReferenceTeacher:
    """Return a `ReferenceTeacher` with the weights of the teacher at index `member`."""

    def copy_weights(weight: Tensor, bias: Tensor, *maps: nn.Module) -> None:
        weight.copy_(torch.cat([linear.weight[member] for linear in maps]))
        bias.copy_(torch.cat([linear.bias[member, :, 0] for linear in maps]))

    sizes = SETTINGS.teacher_width, SETTINGS.teacher_heads, SETTINGS.teacher_hidden
    reference = ReferenceTeacher(FEATURES, TOKENS, *sizes, POINTS).to(teachers.unit.device)
    reference.position.copy_(teachers.position[member, :, :, 0].T)
    pairs = [(reference.embed, teachers.embed), (reference.head, teachers.head)]
    for reference_layer, stacked_layer in zip(reference.encoder.layers, teachers.layers, strict=True):
        attention = reference_layer.self_attn
        copy_weights(
            attention.in_proj_weight,
            attention.in_proj_bias,
            stacked_layer.query,
            stacked_layer.key,
            stacked_layer.value,
        )
        pairs += [
            (attention.out_proj, stacked_layer.mix),
            (reference_layer.linear1, stacked_layer.expand),
            (reference_layer.linear2, stacked_layer.contract),
        ]
    for reference_layer, stacked_layer in pairs:
        copy_weights(reference_layer.weight, reference_layer.bias, stacked_layer)
    return reference


def generate_examples(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return random inputs [row, span, channel] and targets [row, point] that depend on them."""
    inputs = torch.randn(ROWS, SPANS, CHANNELS, device=device)
    return inputs, inputs[:, -POINTS:].sum(dim=2).tanh()
