"""The student: a causal, dilated temporal convolutional network (TCN) over a linear path."""

import torch
from torch import Tensor, nn

from edge_runtime.model.lags import SPANS


class Block(nn.Module):
    """A residual, causal convolution with a kernel of two."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Map [sample, 2n, width] to [sample, n, width].

        Only the latest step's output is needed, and the next block's dilation, which is twice this one's, reads
        every second position. So only those positions are computed.
        """
        pairs = torch.unflatten(x, 1, (-1, 2))
        result: Tensor = pairs[:, :, 1] + self.kernel(pairs.flatten(2)).relu()
        return result


class Student(nn.Module):
    """The exported model of `expected`: a linear path plus a TCN that predicts the path's residual."""

    unit: Tensor  # [point]: the scale of the network's output

    def __init__(self, channels: int, width: int, path: nn.Module, unit: Tensor) -> None:
        """Build the network. `path` is a module with the same inputs and outputs as `forward`."""
        super().__init__()
        self.path = path
        self.embed = nn.Linear(channels, width)
        block_count = SPANS.bit_length() - 1  # the dilations are 1, 2, 4 and 8
        self.blocks = nn.Sequential(*(Block(width) for _ in range(block_count)))
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), output := nn.Linear(width, 2 * len(unit))
        )
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias)
        self.register_buffer("unit", unit.clone())

    def run_network(self, sequence: Tensor) -> Tensor:
        """Return [sample, 2, point] in multiples of `unit`: the network's output, and the standard deviation among
        the teachers' networks.
        """
        return torch.unflatten(self.head(self.blocks(self.embed(sequence))[:, 0]), 1, (2, -1))

    def forward(self, factors: Tensor, sequence: Tensor) -> Tensor:
        """Map `factors` [sample, factor] and `sequence` [sample, span, channel] to [sample, (expected, teacher
        std), point].
        """
        path, network = self.path(factors, sequence), self.run_network(sequence) * self.unit
        teacher_std = (path[:, 1] ** 2 + network[:, 1] ** 2).sqrt()
        return torch.stack([path[:, 0] + network[:, 0], teacher_std], dim=1)
