"""A simulated CUDA device. It computes on the CPU, and enforces the rules of placement that a real one would.

It finds tensors on the wrong device, and counts transfers. It says nothing about CUDA's kernels or their speed.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trainer.hst import parallel
from trainer.pipeline import train

GPU, CPU = torch.device("cuda"), torch.device("cpu")
# These take tensors of either device after their first argument, whose device the result has.
CROSS_DEVICE_FUNCTIONS = ("__getitem__", "__setitem__", "copy_", "_has_compatible_shallow_copy_type")


def list_tensors(value):
    """Return the tensors in `value`, which may be nested in lists and tuples."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in list_tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def is_on_gpu(tensor):
    return vars(tensor).get("is_on_gpu", False)


class SimulatedGpu(TorchFunctionMode):
    """Marks the tensors that would be on the GPU. `download_count` is the number of copies to the CPU."""

    download_count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name == "__get__" and function.__self__ is Tensor.device:
            return GPU if is_on_gpu(arguments[0]) else CPU
        if name == "__set__" and function.__self__ is Tensor.data:
            arguments[0].is_on_gpu = is_on_gpu(arguments[1])
            return function(*arguments)
        if name == "cpu" or (name == "to" and isinstance(arguments[1], torch.device)):
            self.download_count += name == "cpu" and is_on_gpu(arguments[0])
            copy = arguments[0].clone()
            copy.is_on_gpu = name == "to" and arguments[1] == GPU
            return copy
        is_gpu_result = self._check_placement(name, list_tensors([arguments, list(options.values())]))
        if options.get("device"):
            is_gpu_result, options["device"] = options["device"] == GPU, CPU
        result = function(*arguments, **options)
        for tensor in list_tensors(result):
            tensor.is_on_gpu = is_gpu_result
        return result

    def _check_placement(self, name, tensors):
        """Return whether the function `name` runs on the GPU. Raise RuntimeError if a real one would refuse."""
        if not any(map(is_on_gpu, tensors)):
            return False
        if name in ("numpy", "__array__") or (name.endswith("etitem__") and not is_on_gpu(tensors[0])):
            raise RuntimeError(f"{name} cannot take this tensor from the GPU")
        if name in CROSS_DEVICE_FUNCTIONS:
            return is_on_gpu(tensors[0])
        if any(tensor.dim() and not is_on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on two devices")
        return True


@contextmanager
def simulate_gpu():
    """Yield a `SimulatedGpu`, which training uses within the context."""

    class PoolOnGpu(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            return super().submit(run_on_gpu, function, *arguments)

    def run_on_gpu(function, *arguments):
        with gpu:  # a mode holds for one thread
            return function(*arguments)

    with (
        SimulatedGpu() as gpu,
        patch.object(train, "choose_device", return_value=GPU),
        patch.object(parallel, "ThreadPoolExecutor", PoolOnGpu),
    ):
        yield gpu
