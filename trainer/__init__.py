"""The central side: history files, training, evaluation and the simulator."""

import os

import edge_runtime  # noqa: F401  (switches onnxruntime's telemetry off before anything here can load it)

# torch reads this as it is imported. Threads that spin make training many times slower on a busy computer.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
