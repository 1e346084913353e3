"""Runs independent tasks in worker processes, with results that do not depend on the number of workers.

The environment variable LOKY_MAX_CPU_COUNT, which joblib reads, limits that number.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib import import_module
from itertools import batched, chain

import joblib
from threadpoolctl import ThreadpoolController

POINTS_PER_TASK = 12
MIN_POINTS_PER_WORKER = 40  # below this, the worker's imports take longer than it saves


def map_points[Result](
    function: Callable[..., Result], arguments_by_point: Sequence[tuple[object, ...]]
) -> list[Result]:
    """Return `function` of each point's arguments, in order, for work of some tens of milliseconds a point."""
    tasks = list(batched(arguments_by_point, POINTS_PER_TASK, strict=False))
    max_workers = len(arguments_by_point) // MIN_POINTS_PER_WORKER
    return list(chain.from_iterable(map_in_processes(partial(_run_batch, function), tasks, max_workers)))


def map_in_processes[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], max_workers: int
) -> Iterator[Result]:
    """Yield `function` of each of `tasks` in order, computed by up to `max_workers` processes, one for each core.

    With a single worker no process is started. BLAS has one thread in either case, since more would change the order
    of its sums.
    """
    parallel = _create_parallel(min(max_workers, len(tasks)))
    results: Iterator[Result] = parallel(joblib.delayed(_run_task)(function, task) for task in tasks)
    return results


@contextmanager
def run_in_background(
    function: Callable[..., object], argument_lists: Sequence[tuple[object, ...]], point_count: int
) -> Generator[None]:
    """Call `function` with each of `argument_lists` during the context, in the workers that `map_points` uses for
    `point_count` points. If it uses none, the calls run on leaving the context.
    """
    parallel = _create_parallel(point_count // MIN_POINTS_PER_WORKER)
    results = parallel(joblib.delayed(function)(*arguments) for arguments in argument_lists)
    try:
        yield
    finally:
        deque(results, 0)


def preload_workers(module_name: str, point_count: int) -> AbstractContextManager[None]:
    """Return a context during which the workers for `point_count` points start, and import `module_name`.

    That takes a second or two, which the caller can spend on work that uses one core.
    """
    return run_in_background(import_module, [(module_name,)] * joblib.cpu_count(), point_count)


def _create_parallel(max_workers: int) -> joblib.Parallel:
    worker_count = max(min(max_workers, joblib.cpu_count()), 1)
    return joblib.Parallel(worker_count, return_as="generator", max_nbytes=None)


def _run_batch[Result](function: Callable[..., Result], batch: Sequence[tuple[object, ...]]) -> list[Result]:
    return [function(*arguments) for arguments in batch]


def _run_task[Task, Result](function: Callable[[Task], Result], task: Task) -> Result:
    with _find_thread_pools().limit(limits=1, user_api="blas"):
        return function(task)


@cache  # the search takes 30 ms. Unpickling a task's function has already imported the libraries that it needs.
def _find_thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
