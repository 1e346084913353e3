"""Finds runs of one value in a load's history, and separates a frozen gauge from a load at rest."""

import numpy as np

from edge_runtime.readings import Series
from edge_runtime.site.channels import Channel
from edge_runtime.site.loads import KINDS, get_load_kind
from edge_runtime.times import format_duration
from trainer.data_review.finding import DataFinding, compute_harm
from trainer.data_review.flat_runs import MIN_FLAT_COUNT, MIN_FLAT_DURATION, find_flat_runs

# A run is frozen if it lasts this many times as long as any rest, which is the gateway's rule.
FROZEN_DURATION_FACTOR = 2
JUMP_QUANTILE = 0.98  # of a load's changes: a gauge that recovers changes by more, and a resting load by less
FLAT_ERROR, FROZEN_ERROR = 3.0, 10.0  # nominal, in standard deviations, to rank the findings


def review_constant_loads(name: str, channel: Channel, series: Series) -> list[DataFinding]:
    """Return a "dead" finding for each frozen run of the load `name`, and a "flat" one for other long runs.

    A rest is a run that ends without a jump. Rain and pumps, and a level below its `toe`, may rest for any time.
    """
    kind, changes = get_load_kind(channel.role), np.abs(np.diff(series.values))
    if not kind or KINDS[kind].is_intermittent or not changes.any():
        return []
    is_resting = np.append(changes <= np.quantile(changes[changes > 0], JUMP_QUANTILE), False)
    runs = [
        (run, int(np.ptp(series.times[run])))
        for run in find_flat_runs(series, 0)
        if channel.toe is None or series.values[run.start] > channel.toe
    ]
    longest_rest = max((duration for run, duration in runs if is_resting[run.stop - 1]), default=0)
    findings = []
    for run, duration in runs:
        if (count := run.stop - run.start) >= MIN_FLAT_COUNT and duration >= MIN_FLAT_DURATION:
            is_frozen = duration > FROZEN_DURATION_FACTOR * longest_rest
            findings.append(
                DataFinding(
                    channel=name,
                    since=int(series.times[run.start]),
                    until=int(series.times[run.stop - 1]),
                    kind="dead" if is_frozen else "flat",
                    reading_count=count,
                    harm=compute_harm(FROZEN_ERROR if is_frozen else FLAT_ERROR, count, series),
                    description=f"reads exactly {series.values[run.start]:.6g}{channel.suffix} "
                    f"for {format_duration(duration)}",
                )
            )
    return findings
