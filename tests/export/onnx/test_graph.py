import pytest
import torch

from edge_runtime.errors import ModelError
from export.onnx.graph import export_graph


class BatchDependentModule(torch.nn.Module):
    """A module whose output for large batches differs from that of its traced graph."""

    def forward(self, x):
        return 2 * x + (0.01 if not torch.compiler.is_exporting() and len(x) > 100 else 0)


def test_a_mismatch_at_one_batch_size_fails_the_export():
    with pytest.raises(ModelError, match=r"export failed.*batch of 300"):
        export_graph(BatchDependentModule(), {"x": torch.randn(50, 3)})
