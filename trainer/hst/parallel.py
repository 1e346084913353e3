"""Spreads training over the CPU's cores, with a result that does not depend on their number.

Work is cut into batches of a fixed size, and each batch runs on one thread. A library's own threads would change
the order of its sums with their number.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched

import joblib
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

POINTS_PER_BATCH = {"cpu": 8, "cuda": 128}  # by device type: to fit the CPU's cache, and to fill a GPU


@contextmanager
def use_single_threaded_libraries() -> Iterator[None]:
    """Limit torch, BLAS and OpenMP to one thread within the context."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(thread_count)


def map_point_batches[Point, Result](
    function: Callable[[Sequence[Point]], Result],
    points: Sequence[Point],
    device: torch.device,
    label: str | None,
) -> list[Result]:
    """Return `function` of each batch of `points`, in order, computed on one thread for each usable core.

    `label` enables a progress bar.
    """
    batches = list(batched(points, POINTS_PER_BATCH[device.type], strict=False))
    with ThreadPoolExecutor(joblib.cpu_count(), initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return list(tqdm(pool.map(function, batches), label, len(batches), unit="batch", disable=not label))
