from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from edge_runtime.decode.timestamps import parse_timestamp
from edge_runtime.history.table.clock import compute_zone_offsets
from edge_runtime.site.sources import Source
from edge_runtime.times import HOUR, to_millis

TIMESTAMPS = [
    "2011-01-15T12:00",
    "2011-07-15T12:00",
    "2024-01-15T12:00",
    "2024-03-31T01:30",
    "2024-07-15T12:00",
]
WALL_TIMES = np.array([to_millis(datetime.fromisoformat(stamp), UTC) for stamp in TIMESTAMPS])


def test_training_and_the_gateway_agree_on_standard_time_in_every_zone():
    source = Source(topic="logger", format="json", summer_time=False)
    for zone in map(ZoneInfo, sorted(available_timezones())):
        gateway_times = [parse_timestamp(timestamp, source, zone).time for timestamp in TIMESTAMPS]
        assert (
            WALL_TIMES - compute_zone_offsets(WALL_TIMES, zone, summer_time=False).before
        ).tolist() == gateway_times, zone


def test_standard_time_is_winter_time_in_ireland_too():
    assert set(compute_zone_offsets(WALL_TIMES, ZoneInfo("Europe/Dublin"), summer_time=False).before) == {0}
    assert set(compute_zone_offsets(WALL_TIMES, ZoneInfo("Europe/Paris"), summer_time=False).before) == {HOUR}
