"""Shows how each stage of training scales with the cores, on a simulated dam with ten years of hourly readings.

    python -m benchmarks.stages [--points N] [--device auto|cpu|cuda] [CORES]...

Each run is a new process, confined to that many cores. "parallel speed-up" is that of a plain Python loop in as many
processes: it bounds what a stage can gain, since two virtual cores may share a physical one. It needs Linux.
"""

import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pkgutil import resolve_name
from unittest.mock import patch

import click
import pandas as pd

from edge_runtime.times import HOUR

STAGES = {  # by module, the functions that it calls
    "trainer.pipeline.train": (
        "review_data",
        "fit_points",
        "describe_points",
        "analyse_trends",
        "_fit_zone_forecast",
    ),
    "trainer.clmtkd.recipe": (
        "fit_paths",
        "train_with_forward_validation",
        "combine_teachers",
        "distil_student",
    ),
}
LOOP_LENGTH = 30_000_000


def time_loop(length: int) -> float:
    """Return the seconds that a Python loop of `length` steps takes."""
    started = time.perf_counter()
    sum(index * index for index in range(length))
    return time.perf_counter() - started


def measure_parallel_speed_up(core_count: int) -> float:
    """Return the throughput of `time_loop` in `core_count` processes, over that in one."""
    with ProcessPoolExecutor(core_count) as pool:
        return core_count * time_loop(LOOP_LENGTH) / max(pool.map(time_loop, [LOOP_LENGTH] * core_count))


def time_stages(point_count: int, core_count: int, device: str) -> tuple[dict[str, float], str]:
    """Train on `core_count` cores. Return the wall-clock seconds by stage, and the model's hash."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    from trainer.pipeline.train import Options, train_model
    from trainer.simulate import simulate_dam

    seconds = Counter()

    def add_timer(function):
        def run_timed(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            seconds[function.__name__] += time.perf_counter() - started
            return result

        return run_timed

    dam = simulate_dam("gravity", 10, seed=21, step=HOUR, spacing=HOUR, copies=-(-point_count // 4))
    with ExitStack() as stack:
        for target in (f"{module}.{name}" for module, names in STAGES.items() for name in names):
            stack.enter_context(patch(target, add_timer(resolve_name(target))))
        model = add_timer(train_model)(dam.site, dam.readings, Options(device=device)).model
    return {**seconds, "parallel speed-up": measure_parallel_speed_up(core_count)}, model.sha256


@click.command(help=__doc__)
@click.argument("core_counts", metavar="[CORES]...", nargs=-1, type=click.IntRange(1))
@click.option("--points", default=80, show_default=True)
@click.option("--device", default="cpu", show_default=True)
def main(core_counts: tuple[int, ...], points: int, device: str) -> None:
    columns, hashes = {}, set()
    for core_count in core_counts or (1, len(os.sched_getaffinity(0))):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            columns[core_count], sha256 = pool.submit(time_stages, points, core_count, device).result()
        hashes.add(sha256)
    print(pd.DataFrame(columns).to_string(float_format="{:.1f}".format))
    print("The models are identical." if len(hashes) == 1 else "The models differ.")


if __name__ == "__main__":
    main()
