"""Prepares a history for replay through the scoring code, as for a gateway that starts on a given date."""

from collections.abc import Iterator

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.model.lags import LOAD_MEMORY
from edge_runtime.readings import Reading, Readings, slice_readings
from edge_runtime.site.file import Site

_BATCH_SIZE = 10_000


def select_readings_since(site: Site, readings: Readings, first: int) -> Readings:
    """Return the readings from the time `first`, and the earlier load readings that their scores need.

    Raise `HistoryError` if there are none.
    """
    if not (selected := slice_readings(readings, first)):
        raise HistoryError("the files hold no readings at or after the date of --from")
    loads = {name: readings[name] for name in readings.keys() & site.load_inputs}
    return selected | slice_readings(loads, first - LOAD_MEMORY)


def iter_in_time_order(site: Site, readings: Readings) -> Iterator[Reading]:
    """Yield all `readings` in time order. At equal times, the points come last."""
    names = sorted(readings, key=lambda name: (site.channels[name].role == "point", name))
    channels = np.repeat(np.arange(len(names), dtype=np.int32), [len(readings[name]) for name in names])
    times = np.concatenate([readings[name].times for name in names])
    values = np.concatenate([readings[name].values for name in names])
    order = np.argsort(times, kind="stable")
    for start in range(0, len(order), _BATCH_SIZE):
        batch = order[start : start + _BATCH_SIZE]
        for channel, time, value in zip(
            channels[batch].tolist(), times[batch].tolist(), values[batch].tolist(), strict=True
        ):
            yield Reading(names[channel], time, value)
