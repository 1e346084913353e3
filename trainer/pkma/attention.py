"""Multi-head attention across the input variables (the paper's section 2.3), over a linear path.

A gateway runs this network for every reading, so it is kept cheap. The only query is the token of the point's own
errors, and each head uses a slice of the embedding as both its keys and its values. Internally the sample is the
last axis, so that every operation runs along long rows.
"""

import math

import torch
from torch import Tensor, nn

from edge_runtime.model.tokens import FEATURES, FIXED_TOKEN_COUNT, NEIGHBOURS, STEPS, TOKENS

WIDTH, HIDDEN = 12, 24
HEADS = (1, 2, 3, 4, 6)  # those that divide the width
ABSENT_TOKEN_BIAS = -1e4  # added to an absent token's score, so that its weight is zero


class ZoneAttention(nn.Module):
    """The zone forecast's network. No weight is specific to a point or a neighbour, so it transfers to any dam."""

    kinds: Tensor  # [token]
    shares: Tensor  # [head, width]: assigns features to heads round-robin, and scales the dot products

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.register_buffer("kinds", torch.arange(TOKENS).clamp(max=FIXED_TOKEN_COUNT), persistent=False)
        shares = torch.eye(heads).repeat(1, WIDTH // heads) / math.sqrt(WIDTH // heads)
        self.register_buffer("shares", shares, persistent=False)
        self.embed = nn.Linear(FEATURES, WIDTH, bias=False)
        self.kind = nn.Parameter(0.3 * torch.randn(FIXED_TOKEN_COUNT + 1, WIDTH))
        self.query = nn.Linear(WIDTH, WIDTH)
        self.hidden = nn.Linear(3 * WIDTH, HIDDEN)
        self.readout = nn.Parameter(torch.zeros(1, HIDDEN))
        self.path = nn.Parameter(torch.zeros(FIXED_TOKEN_COUNT + 1, STEPS))

    def compute_attention_weights(self, tokens: Tensor) -> Tensor:
        """Map `tokens` [sample, token, feature] to weights [sample, query token, token], as a mean over the heads."""
        return self._compute_attention(_move_sample_axis_last(tokens))[2].mean(dim=1).T[:, None]

    def forward(self, tokens: Tensor) -> Tensor:
        """Predict the plain forecast's error [sample], in multiples of its local scale, from `tokens` [sample,
        token, feature].
        """
        tokens = _move_sample_axis_last(tokens)
        x, attended, _ = self._compute_attention(tokens)
        hidden = _apply_linear(self.hidden, torch.cat([x[:2].flatten(0, 1), attended])).relu()
        zone = _sum_first_axis(tokens[-NEIGHBOURS:])
        linear = torch.cat([tokens[:FIXED_TOKEN_COUNT].flatten(0, 1), zone / zone[-1:].clamp(min=1)])
        path = nn.functional.pad(self.path, (0, FEATURES - STEPS)).reshape(1, -1)
        return (self.readout @ hidden + path @ linear)[0]

    def _compute_attention(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the embedding [token, width, sample], the output [width, sample], and the weights [token, head,
        sample].
        """
        heads = len(self.shares)
        # A token's kind enters by its last feature, which is one if it is present. That saves an addition.
        kinds = nn.functional.pad(self.kind[self.kinds, :, None], (FEATURES - 1, 0))
        x = torch.bmm(self.embed.weight + kinds, tokens).relu()
        products = x * _apply_linear(self.query, x[0])
        scores = torch.bmm(self.shares.expand(TOKENS, -1, -1), products) + ABSENT_TOKEN_BIAS * (
            1 - tokens[:, -1:]
        )
        weights = scores.flatten(1).T.softmax(dim=1).T
        attended = _sum_first_axis(x.reshape(TOKENS, WIDTH // heads, -1) * weights[:, None]).reshape(
            WIDTH, -1
        )
        return x, attended, weights.reshape(TOKENS, heads, -1)


def _move_sample_axis_last(tokens: Tensor) -> Tensor:
    return tokens.permute(1, 2, 0).contiguous()


def _sum_first_axis(x: Tensor) -> Tensor:
    """Sum over the first of three axes, as a matrix product, which onnxruntime computes several times faster."""
    return (x.new_ones(1, x.shape[0]) @ x.flatten(1)).reshape(x.shape[1:])


def _apply_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    return torch.addmm(layer.bias[:, None], layer.weight, x)
