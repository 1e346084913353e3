"""The linear path alone, in the form in which `expected` is exported."""

import torch
from torch import Tensor, nn


class LinearGraph(nn.Module):
    """A module that computes `expected` from linear `weights` only, with the student's signature."""

    weights: Tensor  # [factor, point]

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", weights)

    def forward(self, factors: Tensor, sequence: Tensor) -> Tensor:
        """Return [sample, 2, point]: the expected value, and zero for the teachers' standard deviation."""
        expected = factors @ self.weights
        return torch.stack([expected, torch.zeros_like(expected)], dim=1)
