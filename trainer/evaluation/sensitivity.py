"""Runs the trials of planted steps, drifts and runaways for all points, in worker processes that need no torch."""

from collections.abc import Mapping
from functools import partial
from itertools import batched

import numpy as np
from tqdm import tqdm

from edge_runtime.model.file import Model
from edge_runtime.readings import Readings, slice_readings
from edge_runtime.site.file import Site
from trainer.evaluation.alarms import DetectionLimit, measure_sensitivity
from trainer.evaluation.runaways import measure_runaways
from trainer.parallel import map_in_processes

MAX_WORKERS = 8
POINTS_PER_TASK_BOUNDS = (32, 64)  # fewer waste numpy's overhead, and more take too much memory

# By point: step, drift, runaway.
type DetectionLimits = dict[str, tuple[DetectionLimit, DetectionLimit, DetectionLimit]]


def measure_detection_limits(
    site: Site, readings: Readings, models: Mapping[int, Model], origins: Mapping[str, int], progress: bool
) -> DetectionLimits:
    """Return the detection limits of each point in `origins`, on its `readings` after its origin.

    `models` has the model of each origin. `progress` enables a progress bar.
    """
    task_size, tasks = int(np.clip(-(-len(origins) // 2), *POINTS_PER_TASK_BOUNDS)), []
    for origin, model in models.items():
        for points in batched(
            (point for point in origins if origins[point] == origin), task_size, strict=False
        ):
            inputs = site.load_inputs.union(*(site.channels[point].thermometers for point in points))
            task_readings = slice_readings({point: readings[point] for point in points}, origin + 1)
            task_readings |= {name: readings[name] for name in readings if name in inputs}
            tasks.append((model, task_readings, points, origin + 1))
    results = map_in_processes(partial(_run_trials, site), tasks, MAX_WORKERS)
    progress_bar = tqdm(results, "planted faults", len(tasks), unit="batch", disable=not progress)
    return {point: limits for result in progress_bar for point, limits in result.items()}


def _run_trials(site: Site, task: tuple[Model, Readings, tuple[str, ...], int]) -> DetectionLimits:
    limits, runaways = measure_sensitivity(site, *task), measure_runaways(site, *task)
    return {point: (by_kind["step"], by_kind["drift"], runaways[point]) for point, by_kind in limits.items()}
