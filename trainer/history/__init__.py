"""History loading for training, and generation of an initial site file. The reader is `edge_runtime.history`."""

from edge_runtime.history.read import read_history

__all__ = ["read_history"]
