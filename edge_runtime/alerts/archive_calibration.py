"""Calibrates readings of a channel that has no scores, with its thermometer's readings from the archive."""

import numpy as np

from edge_runtime.readings import Series, Values, group_by_channel
from edge_runtime.scoring.calibration import calibrate_series, compute_measurements
from edge_runtime.scoring.running_total import LOOKBACK, trim_history
from edge_runtime.scoring.score import Finding
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive


def calibrate_from_archive(
    site: Site, archive: Archive, name: str, raw: Series, channel: Channel | None = None
) -> tuple[Values, dict[int, Finding]]:
    """Calibrate the `raw` series of channel `name`. Return the values, and the faults by index into `raw`.

    Thermometer readings, and the earlier readings of a running total, are read from `archive`. `channel`
    overrides the site's settings for `name`.
    """
    channel = channel or site.channels[name]
    if (
        channel.total == "running"
        and len(raw)
        and (previous_reading := archive.get_latest_reading(name, int(raw.times[0]) - 1))
    ):
        lead_in_series = trim_history(
            archive.get_series(name, previous_reading.time - LOOKBACK, previous_reading.time)
        )
        values, faults = calibrate_series(channel, lead_in_series.merge_series(raw), {})
        lead_in_count = len(lead_in_series)
        return values[lead_in_count:], {
            index - lead_in_count: fault for index, fault in faults.items() if index >= lead_in_count
        }
    thermometer_readings = (
        archive.get_latest_reading(thermometer, time)
        for thermometer in channel.thermometers
        for time in raw.times.tolist()
    )
    readings = group_by_channel(filter(None, thermometer_readings))
    return calibrate_series(
        channel,
        raw,
        {
            thermometer: compute_measurements(site, thermometer, readings)
            for thermometer in channel.thermometers
        },
    )


def read_valid_measurements(site: Site, archive: Archive, name: str, raw: Series) -> Series:
    """Return the `raw` series of channel `name` calibrated, without its invalid readings."""
    values, faults = calibrate_from_archive(site, archive, name, raw)
    is_valid = np.isfinite(values)
    is_valid[list(faults)] = False
    return Series(raw.times, values)[is_valid]
