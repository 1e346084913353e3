"""Export a torch module to an ONNX graph, and verify that onnxruntime reproduces its outputs."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from edge_runtime.errors import ModelError
from edge_runtime.model.graph import OUTPUT, Graph

OPSET, IR_VERSION = 18, 10  # what every supported onnxruntime loads
BATCH_SIZES = (1, 2, 7, 64, 300)
TEST_VECTOR_COUNT = 8


@dataclass(frozen=True)
class ExportedGraph:
    """A serialized ONNX graph with its test vectors and weights."""

    content: bytes
    vectors: dict[str, np.ndarray]  # inputs and outputs with which a gateway verifies the graph
    weights: dict[str, np.ndarray]  # for later training


class _BatchLast(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, values: Tensor) -> Tensor:
        output: Tensor = self.module(values.movedim(values.dim() - 1, 0))
        return output


def export_graph(module: nn.Module, inputs: Mapping[str, Tensor], batch_last: bool = False) -> ExportedGraph:
    """Export `module`, and verify it at each of `BATCH_SIZES`. Raises `ModelError` if the outputs differ.

    `inputs` are real examples, in the order of the module's arguments, with the batch as their first axis. With
    `batch_last`, the graph takes its single input with the batch as the last axis, which avoids a transposition if
    the module uses that layout.
    """
    content = _to_onnx((_BatchLast(module) if batch_last else module).eval(), inputs, batch_last)
    vectors = _compute_test_vectors(module, inputs, TEST_VECTOR_COUNT)
    try:
        graph = Graph(content, vectors)
        for size in BATCH_SIZES:
            graph.check_vectors(_compute_test_vectors(module, inputs, size))
    except ModelError as error:
        raise ModelError(f"export failed: {error}") from None
    return ExportedGraph(
        content, vectors, {name: values.numpy() for name, values in module.state_dict().items()}
    )


def _to_onnx(module: nn.Module, inputs: Mapping[str, Tensor], batch_last: bool) -> bytes:
    axes = {name: values.dim() - 1 if batch_last else 0 for name, values in inputs.items()}
    # The tracing exporter takes a tenth of the time of torch's default one, and warns that it is the older.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(rows.movedim(0, axes[name]).contiguous() for name, rows in _sample_rows(inputs, 3).items()),
            buffer := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=[OUTPUT],
            dynamic_axes={name: {axis: "batch"} for name, axis in (axes | {OUTPUT: 0}).items()},
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_model_from_string(buffer.getvalue())
    graph.ir_version = IR_VERSION
    # Tracing drops an unused input, but a gateway feeds them all.
    for name in sorted(inputs.keys() - {used.name for used in graph.graph.input}):
        shape = ["batch", *inputs[name].shape[1:]]
        graph.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    content: bytes = graph.SerializeToString()
    return content


def _sample_rows(inputs: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
    return {name: values[torch.linspace(0, len(values) - 1, count).long()] for name, values in inputs.items()}


@torch.no_grad()
def _compute_test_vectors(
    module: nn.Module, inputs: Mapping[str, Tensor], count: int
) -> dict[str, np.ndarray]:
    rows = _sample_rows(inputs, count)
    return {name: values.numpy() for name, values in (rows | {OUTPUT: module(*rows.values())}).items()}
