from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from edge_runtime.times import DAY, HOUR, MINUTE
from tests.support.decoding import build_source_toml, create_decoder, parse_millis

PZ1 = "damsight/alto/in/PZ1"
PARIS = ZoneInfo("Europe/Paris")


def decode_time(stamp, settings="", timezone="UTC"):
    decode_message = create_decoder(
        build_source_toml("t", "default", f'channel = "PZ1"\n{settings}'), timezone
    )
    (reading,) = decode_message("t", {"time": stamp, "value": 1}).readings
    return reading.time


@pytest.mark.parametrize(
    "stamp",
    [
        1717239600.123,
        1717239600123,
        1717239600123.0,
        1717239600123456,
        1717239600123456789,
        1.717239600123e18,
        "1717239600123",
        "1717239600.123",
        "1.717239600123e9",
        "2024-06-01T11:00:00.123456789Z",
        "2024-06-01t11:00:00.123z",
        "2024-06-01T13:00:00.123+0200",
        "2024-06-01 11:00:00.123",
        "2024/06/01 11:00:00.123 UTC",
        "20240601T110000.123Z",
    ],
)
def test_all_timestamp_formats_give_same_time(stamp):
    assert decode_time(stamp) == 1717239600123


def test_whole_seconds():
    assert decode_time(1717239600) == decode_time("1717239600") == 1717239600000


def test_explicit_epoch_unit_overrides_auto_detection():
    assert decode_time(1_500_000_000, 'epoch = "ms"') == parse_millis("1970-01-18T08:40:00Z")


@pytest.mark.parametrize("stamp", ["1970-01-01T00:00:05Z", "2106-02-07T06:28:15Z"])
def test_implausible_time_is_passed_through(stamp):
    assert decode_time(stamp) == parse_millis(stamp)


@pytest.mark.parametrize(
    ("stamp", "settings"),
    [
        ("2024-06-01T13:00:00", ""),
        ("2024-06-01T12:00:00", 'timezone = "Etc/GMT-1"'),
        ("2024-06-01T12:00:00", "summer_time = false"),
        ("2024-06-01T11:00:00", 'timezone = "Europe/Dublin"\nsummer_time = false'),
        ("2024-06-01T11:00:00Z", 'timezone = "Asia/Tokyo"'),
        ("2024-06-01T13:00:00Z", "ignore_offset = true"),
        ("01/06/2024 13:00", 'time_format = "%d/%m/%Y %H:%M"'),
        ("1 Jun 2024 13:00", 'time_format = "%d %b %Y %H:%M"'),
    ],
)
def test_the_zone_is_the_sources_or_else_the_sites(stamp, settings):
    assert decode_time(stamp, settings, "Europe/Paris") == parse_millis("2024-06-01T11:00:00Z")


def build_dst_end_readings(step=10 * MINUTE, value=lambda index: index):
    """Return the expected readings around the end of daylight saving time, and the logger's record for each."""
    times = range(parse_millis("2024-10-26T23:00:00Z"), parse_millis("2024-10-27T03:00:00Z"), step)
    expected = [("PZ1", time, float(value(index))) for index, time in enumerate(times)]
    local = [f"{datetime.fromtimestamp(time / 1000, PARIS):%Y-%m-%dT%H:%M:%S}" for time in times]
    return expected, [
        {"time": stamp, "value": reading[2]} for stamp, reading in zip(local, expected, strict=True)
    ]


@pytest.mark.parametrize("step", [MINUTE, 10 * MINUTE, HOUR])
@pytest.mark.parametrize("delay", [-30_000, 2000, 20 * MINUTE, 7 * DAY])
def test_repeated_hour_resolves_live_late_and_duplicate_readings(step, delay):
    decode_message, (expected, records) = (
        create_decoder(timezone="Europe/Paris"),
        build_dst_end_readings(step),
    )
    for reading, record in zip(expected, records, strict=True):
        assert decode_message(PZ1, record, reading[1] + delay).readings == [reading]
    for reading, record in zip(expected, records, strict=True):
        assert decode_message(PZ1, record, reading[1] + 8 * DAY).readings == [reading]


def test_repeated_hour_with_constant_value():
    expected, records = build_dst_end_readings(value=lambda _: 5)
    decode_live, decode_late = (
        create_decoder(timezone="Europe/Paris"),
        create_decoder(timezone="Europe/Paris"),
    )
    assert [
        decode_live(PZ1, r, t[1] + 900).readings[0] for t, r in zip(expected, records, strict=True)
    ] == expected
    assert decode_late(PZ1, records, expected[-1][1] + DAY).readings == expected


def test_repeated_hour_with_restart_before_every_reading():
    for reading, record in zip(*build_dst_end_readings(), strict=True):
        assert create_decoder(timezone="Europe/Paris")(PZ1, record, reading[1] + 2000).readings == [reading]


def test_the_missing_hour_loses_nothing():
    records = [{"time": f"2024-03-31T0{hour}:30:00", "value": hour} for hour in (1, 2, 3)]
    times = [reading.time for reading in create_decoder(timezone="Europe/Paris")(PZ1, records).readings]
    assert times == [
        parse_millis("2024-03-31T00:30:00Z"),
        parse_millis("2024-03-31T01:29:59.999Z"),
        parse_millis("2024-03-31T01:30:00Z"),
    ]


def test_a_date_stays_on_a_day_that_has_no_midnight():
    assert decode_time("2018-11-04", timezone="America/Sao_Paulo") == parse_millis(
        "2018-11-04T01:00:00-02:00"
    )


@pytest.mark.parametrize(
    ("stamp", "settings", "expected"),
    [
        ("2024-12-31T24:00:00Z", "", "2025-01-01T00:00:00Z"),
        ("2024-03-31 24:00", "", "2024-04-01T00:00:00+02:00"),
        ("2024-06-01T24:00:00.000-03:00", "", "2024-06-02T00:00:00-03:00"),
        ("24/06/2024 24:00:00", 'time_format = "%d/%m/%Y %H:%M:%S"', "2024-06-25T00:00:00+02:00"),
        ("2024-06-01T10:24:00Z", "", "2024-06-01T10:24:00Z"),
    ],
)
def test_24_hours_is_the_end_of_the_day(stamp, settings, expected):
    assert decode_time(stamp, settings, "Europe/Paris") == parse_millis(expected)


@pytest.mark.parametrize("stamp", ["2024-06-01T24:00:01Z", "2024-06-01T24:30:00Z", "9999-12-31T24:00:00Z"])
def test_nothing_comes_after_24_hours(stamp):
    assert "is not a valid time" in create_decoder()(PZ1, {"time": stamp, "value": 1}).refusals[0]
