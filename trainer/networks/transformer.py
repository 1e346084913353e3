"""Many Transformer encoders as one batched computation.

Each teacher computes what a stack of `torch.nn.TransformerEncoderLayer(norm_first=True)` does at the last token.
Tensors are [teacher, width, token, sample]. The networks are narrow and their sequences short, so with the samples
last every operation runs along long rows, which is several times faster than torch's kernels for the usual order.
"""

import math

import torch
from torch import Tensor, nn

EPSILON = 1e-5  # as in `torch.nn.LayerNorm`


class StackedLinear(nn.Module):
    """One linear layer for each teacher, applied as a batched matrix product. `gain` scales the initial weights."""

    def __init__(self, teachers: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(teachers, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(teachers, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        """[teacher, inputs, ...] -> [teacher, outputs, ...]"""
        return torch.unflatten(torch.baddbmm(self.bias, self.weight, x.flatten(2)), 2, x.shape[2:])


def _apply_layer_norm(x: Tensor) -> Tensor:
    # No gain or bias: the linear map that follows each normalisation has its own.
    centred = x - x.mean(dim=1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(dim=1, keepdim=True) + EPSILON)


class EncoderLayer(nn.Module):
    """One pre-norm Transformer encoder layer for each teacher."""

    def __init__(self, teachers: int, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = StackedLinear(teachers, width, width)
        self.key = StackedLinear(teachers, width, width)
        self.value = StackedLinear(teachers, width, width)
        self.mix = StackedLinear(teachers, width, width)
        self.expand = StackedLinear(teachers, width, hidden)
        self.contract = StackedLinear(teachers, hidden, width)

    def forward(self, x: Tensor, last_only: bool) -> Tensor:
        """Apply the layer to `x`.

        With `last_only`, compute only the last token, which is all that is read from the top layer.
        """
        query_tokens, normalised = slice(-1 if last_only else 0, None), _apply_layer_norm(x)
        attended = self._compute_attention(
            self.query(normalised[:, :, query_tokens]), self.key(normalised), self.value(normalised)
        )
        x = x[:, :, query_tokens] + self.mix(attended)
        result: Tensor = x + self.contract(self.expand(_apply_layer_norm(x)).relu())
        return result

    def _compute_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Compute scaled dot-product attention over the axes [teacher, head, width, query token, key token,
        sample].
        """
        query, key, value = (
            torch.unflatten(projection, 1, (self.heads, -1)) for projection in (query, key, value)
        )
        scores = (query.unsqueeze(4) * key.unsqueeze(3)).sum(dim=2, keepdim=True) / math.sqrt(query.shape[2])
        return (scores.softmax(dim=4) * value.unsqueeze(3)).sum(dim=4).flatten(1, 2)
