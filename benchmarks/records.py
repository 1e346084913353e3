"""Loads the real records for the benchmarks. DAMSIGHT_SHARED is the directory that contains records/."""

import os
import sys
import tomllib
from collections.abc import Iterator, Sequence
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

from edge_runtime.readings import Readings, slice_readings
from edge_runtime.site.file import Site, parse_site
from edge_runtime.times import to_end_millis, to_millis
from trainer.history import read_history

HIGH_WATER_OVERSHOOT = 0.3  # as in records/score_failures


class Case(NamedTuple):
    """One train/test split of one record. `origin` is the last millisecond of the training period."""

    group: str
    record: str
    method: str
    site: Site
    readings: Readings  # up to the end of the test, or for a point up to a real change
    origin: int


def find_records_directory() -> Path:
    """Return the directory of the real records, or exit if it is missing."""
    path = Path(os.environ.get("DAMSIGHT_SHARED", ""), "records")
    if not (path / "score").is_file():
        sys.exit(
            f"There is no {path / 'score'}. Set DAMSIGHT_SHARED to the directory that contains records/."
        )
    return path


def iter_cases(names: Sequence[str] = ()) -> Iterator[Case]:
    """Yield each split of the records in `names`, or of all records if `names` is empty."""
    for file in sorted(find_records_directory().glob("*/case.toml")):
        directory, case = file.parent, tomllib.loads(file.read_text("utf-8"))
        if names and directory.name not in names:
            continue
        site = parse_site((directory / "site.toml").read_text("utf-8").replace('"auxiliary"', '"load"'))
        history = read_history(site, [directory / "history.csv"])
        for first, origin, end in case["splits"]:
            readings = slice_readings(history, last=to_end_millis(end, UTC))
            for point in readings.keys() & set(site.points):
                event = case.get("events", {}).get(point)
                readings[point] = readings[point].slice_period(
                    to_millis(first, UTC), event and to_millis(event, UTC) - 1
                )
            method = case.get("method", "clmtkd")
            yield Case(case["group"], directory.name, method, site, readings, to_end_millis(origin, UTC))


def withhold_high_water(case: Case) -> Case:
    """Return `case` with the points trained only below a level, and tested only above it.

    The test's highest level exceeds that level by `HIGH_WATER_OVERSHOOT` of the trained range.
    """
    level = case.readings[case.site.get_channels_with_role("level")[0]]
    first = min(
        case.readings[point].times[0] for point in case.site.points if len(case.readings.get(point, ()))
    )
    lowest, peak = (
        level.slice_period(first, case.origin).values.min(),
        level.slice_period(case.origin).values.max(),
    )
    threshold = (peak + HIGH_WATER_OVERSHOOT * lowest) / (1 + HIGH_WATER_OVERSHOOT)
    readings = dict(case.readings)
    for point in readings.keys() & set(case.site.points):
        times = readings[point].times
        is_high = level.values[level.find_latest_indices(times).clip(0)] > threshold
        readings[point] = readings[point][is_high == (times > case.origin)]
    return case._replace(group="high water", readings=readings)
