"""Runs tasks on Dask. A task whose worker dies is rescheduled, and a task that fails does not affect the others."""

# mypy: allow-untyped-calls

import logging
import math
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import joblib
from distributed import Client, Future, LocalCluster

from trainer.retrain.workspace import RetrainError

_WORKER_TIMEOUT_SECONDS = 120  # without any worker, at the start or after the last one has died
_POLL_SECONDS = 0.2


@contextmanager
def _start_local_cluster(workers: int) -> Iterator[LocalCluster]:
    """Run a TLS cluster on loopback.

    Dask always opens unauthenticated HTTP ports, so those are ephemeral and have no routes.
    """
    no_routes: dict[str, list[str]] = {
        f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")
    }
    with (
        dask.config.set(no_routes),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            # Training starts a thread for each core that `joblib.cpu_count` reports, so the workers divide them.
            env={"LOKY_MAX_CPU_COUNT": str(max(1, joblib.cpu_count() // workers))},
            host="127.0.0.1",
            security=True,  # otherwise any local user could submit code to the workers
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def connect_to_cluster(scheduler: str | None, workers: int | None, tasks: int) -> Iterator[Client]:
    """Yield a client of the Dask `scheduler`, or if that is None, of a local cluster with at most `workers` and
    `tasks` workers.

    Raise `RetrainError` if the connection fails or no worker appears within `_WORKER_TIMEOUT_SECONDS`.
    """
    with ExitStack() as stack:
        try:
            address = scheduler or stack.enter_context(
                _start_local_cluster(min(tasks, workers or os.cpu_count() or 1))
            )
            client = stack.enter_context(Client(address, set_as_default=False))
            client.wait_for_workers(1, _WORKER_TIMEOUT_SECONDS)
        except (OSError, ValueError, TypeError) as error:
            raise RetrainError(f"there is no Dask worker to train on: {error}") from None
        yield client


def _run_pickled_job(payload: bytes) -> Any:
    """Unpickle and run a (function, job) pair in a worker's task thread.

    Dask itself would unpickle it in the event loops of the scheduler and the worker. That imports torch, and can
    block a loop until its connections time out.
    """
    work, job = pickle.loads(payload)
    return work(job)


def run_in_parallel[J, R](
    client: Client, work: Callable[[J], R], names: Iterable[str], prepare: Callable[[str], J]
) -> Iterator[tuple[str, R | BaseException]]:
    """Run `work(prepare(name))` for each of `names`, and yield (name, result or exception) in order of completion.

    Only a few jobs are prepared ahead of the workers, since each holds a dam's whole history. If the
    cluster has no worker for `_WORKER_TIMEOUT_SECONDS`, the remaining jobs fail with `RetrainError`.
    """
    running: dict[Future[R], str] = {}
    deadline = math.inf

    def collect_result() -> tuple[str, R | BaseException]:
        nonlocal deadline
        while not (future := next((candidate for candidate in running if candidate.done()), None)):
            timeout_time = time.monotonic() + _WORKER_TIMEOUT_SECONDS
            deadline = math.inf if client.nthreads() else min(deadline, timeout_time)
            if time.monotonic() >= deadline:
                future, name = running.popitem()
                future.cancel()
                return name, RetrainError(
                    f"the Dask cluster has had no worker for {_WORKER_TIMEOUT_SECONDS} s"
                )
            time.sleep(_POLL_SECONDS)
        name = running.pop(future)
        try:
            return name, future.result()
        except Exception as error:
            return name, error

    for name in names:
        try:
            job = prepare(name)
        except Exception as error:
            yield name, error
            continue
        with warnings.catch_warnings():
            # The warning recommends `scatter`, but scattered data is lost if its worker dies.
            warnings.filterwarnings("ignore", "Sending large graph")
            future = client.submit(_run_pickled_job, pickle.dumps((work, job)), pure=False)
        running[future] = name
        while len(running) > sum(client.nthreads().values()):
            yield collect_result()
    while running:
        yield collect_result()
