"""One ONNX graph, run by onnxruntime with the settings that suit a gateway."""

from collections.abc import Mapping

import numpy as np

from edge_runtime.errors import ModelError
from edge_runtime.readings import Values

OUTPUT = "output"
TOLERANCE = 1e-4  # outputs are scaled to about one


class Graph:
    """An ONNX inference session that is verified on loading.

    `vectors` holds an example of each input, and the output that torch gave for them. Raises ModelError if the
    graph cannot be loaded or gives a different output.
    """

    def __init__(self, content: bytes, vectors: Mapping[str, np.ndarray]) -> None:
        import onnxruntime  # imported lazily: it takes a third of a gateway's start-up time

        # The key under which a tensor names a file. onnxruntime would read it from the working directory.
        if b"location" in content:
            raise ModelError("the model's graph refers to data outside the file")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # further threads spin while idle
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # they keep a large batch's memory
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelError(
                f"onnxruntime {onnxruntime.__version__} cannot load the model: {error}"
            ) from None
        # A graph may take the batch as its last axis. That axis then has a symbolic name instead of a size.
        self._batch_last = {
            graph_input.name
            for graph_input in self._session.get_inputs()
            if graph_input.shape and isinstance(graph_input.shape[-1], str)
        }
        self.check_vectors(vectors)

    def __call__(self, **inputs: np.ndarray) -> Values:
        """Run the graph. The batch is the first axis of each input and of the result.

        Raises ModelError if the run fails or an output is not finite.
        """
        # A single row runs on another kernel, which rounds differently. Scores must not depend on the batch size.
        row_count = len(next(iter(inputs.values())))
        feed = {}
        for name, values in inputs.items():
            rows = values.repeat(2, axis=0) if row_count == 1 else values
            feed[name] = np.ascontiguousarray(
                np.moveaxis(rows, 0, -1) if name in self._batch_last else rows, np.float32
            )
        try:
            output = self._session.run([OUTPUT], feed)[0][:row_count]
        except Exception as error:
            raise ModelError(f"the model failed to run: {error}") from None
        if not np.isfinite(output).all():
            raise ModelError("the model gave a value that is not a finite number")
        return np.asarray(output, np.float64)

    def check_vectors(self, vectors: Mapping[str, np.ndarray]) -> None:
        """Raise ModelError unless the graph reproduces the output in `vectors`, within `TOLERANCE`."""
        expected_output = vectors[OUTPUT]
        output = self(**{name: values for name, values in vectors.items() if name != OUTPUT})
        if output.shape != expected_output.shape or not np.allclose(
            output, expected_output, rtol=TOLERANCE, atol=TOLERANCE
        ):
            raise ModelError(
                f"the ONNX graph does not give what torch gave, for a batch of {len(expected_output)}"
            )
