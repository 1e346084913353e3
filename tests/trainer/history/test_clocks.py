"""Time zones, summer time and clocks that jump."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from edge_runtime.errors import HistoryError

PARIS = "Europe/Paris"


def simulate_logger_lines(start, zone, minutes, count=40):
    """Return the CSV lines of a logger on local time, and the expected values by UTC time."""
    utc_times = [
        datetime.fromisoformat(start).replace(tzinfo=UTC) + timedelta(minutes=minutes * n)
        for n in range(count)
    ]
    lines = [
        f"{utc_time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M},{n}\n" for n, utc_time in enumerate(utc_times)
    ]
    return lines, {f"{utc_time:%Y-%m-%dT%H:%M:%S}": n for n, utc_time in enumerate(utc_times)}


ARRANGEMENTS = {
    "as logged": lambda lines: lines,
    "newest first": lambda lines: lines[::-1],
    "sorted": lambda lines: sorted(lines, key=lambda line: line[:16]),
    "downloaded twice": lambda lines: lines + lines,
    "each row twice": lambda lines: [line for line in lines for _ in range(2)],
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("minutes", [60, 20])
@pytest.mark.parametrize(
    ("start", "zone"),
    [("2020-10-24T20:00", PARIS), ("2020-03-28T20:00", PARIS), ("2018-02-17T22:00", "America/Sao_Paulo")],
)
def test_a_change_of_the_clocks_loses_nothing(read_files, caplog, start, zone, minutes, arrangement):
    lines, expected = simulate_logger_lines(start, zone, minutes)
    text = "Date,PZ1\n" + "".join(ARRANGEMENTS[arrangement](lines))
    assert read_files(text, zone=zone, channels=["PZ1"]) == {"PZ1": expected}
    assert not caplog.messages


def test_repeated_hour_in_long_format(read_files):
    lines, expected = simulate_logger_lines("2020-10-24T20:00", PARIS, 30)
    text = "sensor,time,value\n" + "".join(f"PZ1,{line}Level,{line}" for line in lines)
    assert read_files(text, zone=PARIS) == {"Level": expected, "PZ1": expected}


def test_logger_without_summer_time_is_detected(read_files, caplog):
    lines, expected = simulate_logger_lines("2020-03-28T20:00", "Etc/GMT-1", 60)
    assert read_files("Date,PZ1\n" + "".join(lines), zone=PARIS)["PZ1"] == expected
    assert "line 7: the clocks of Europe/Paris skip 2020-03-29 02:00" in caplog.text


def test_a_stray_row_in_the_missing_hour_is_kept(read_files):
    spring, autumn = (
        simulate_logger_lines(start, PARIS, 60)[0] for start in ("2020-03-28T20:00", "2020-10-24T20:00")
    )
    readings = read_files("Date,PZ1\n2020-03-29 02:00,99\n" + "".join(spring + autumn), zone=PARIS)["PZ1"]
    assert (len(readings), readings["2020-03-29T00:59:59.999"]) == (81, 99)


def test_a_day_without_a_midnight(read_files, caplog):
    readings = read_files(
        "Date,PZ1\n2017-10-14,1\n2017-10-15,2\n", zone="America/Sao_Paulo", channels=["PZ1"]
    )
    assert readings["PZ1"] == {"2017-10-14T03:00:00": 1, "2017-10-15T03:00:00": 2}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("head", "history", "hour"),
    [
        ("Date,PZ1", "", 10),
        ("Date,PZ1", "summer_time = false", 11),
        ("Date,PZ1", 'timezone = "UTC"', 12),
        ("Date,PZ1", 'files = [{ match = "FILE?.*", timezone = "Asia/Tokyo" }]', 3),
        ("Date,PZ1", 'files = [{ match = "*.dat", timezone = "Asia/Tokyo" }]', 10),
        ("Time (UTC),PZ1", "", 12),
        ('"Date Time, GMT-04:00",PZ1', "", 16),
        ("Timezone,Australia/Perth\nDate-and-time,PZ1", 'timezone = "UTC"', 4),
        ("Timezone,Australia/Perth\nDate,PZ1", 'files = [{ match = "*", timezone = "UTC" }]', 12),
    ],
)
def test_time_zone_precedence(read_files, head, history, hour):
    readings = read_files(f"{head}\n2020-07-01 12:00,1\n", zone=PARIS, history=history)
    assert readings["PZ1"] == {f"2020-07-01T{hour:02}:00:00": 1}


def test_unknown_declared_zone_is_rejected(read_files):
    with pytest.raises(HistoryError, match=r"'UTC\+05:30'.*history.files"):
        read_files("Timezone,UTC+05:30\nDate,PZ1\n2020-07-01 12:00,1\n")


def test_joined_exports_keep_their_own_zones(read_files):
    block = "Node ID,1\nTimezone,{}\nDate-and-time,PZ1\n2020-07-01 12:00,1\n"
    readings = read_files(block.format("UTC") + block.format("Asia/Tokyo"))
    assert list(readings["PZ1"]) == ["2020-07-01T03:00:00", "2020-07-01T12:00:00"]


def build_daily_lines(start, count):
    return [f"{date.fromisoformat(start) + timedelta(n)},1\n" for n in range(count)]


def read_daily_lines(read_files, *files):
    readings = read_files(*("Date,PZ1\n" + "".join(lines) for lines in files), channels=["PZ1"])
    return [f"{time[:10]},1\n" for time in readings["PZ1"]]


@pytest.mark.parametrize("wrong", ["1970-01-01", "2000-01-01", "2019-05-05", "2013-02-11", "2099-01-01"])
def test_a_clock_that_jumps_and_comes_back(read_files, caplog, wrong):
    before, after = build_daily_lines("2012-02-01", 10), build_daily_lines("2012-02-14", 10)
    assert read_daily_lines(read_files, before + build_daily_lines(wrong, 3) + after) == before + after
    assert f"line 12: the clock jumps from 2012-02-10 to {wrong} and back, so 3 rows" in caplog.text


@pytest.mark.parametrize(("wrong", "reason"), [("1970-01-01", "reset"), ("2099-01-01", "future")])
def test_a_clock_that_stays_wrong(read_files, caplog, wrong, reason):
    good, bad = build_daily_lines("2012-02-01", 10), build_daily_lines(wrong, 30)
    for files in ([good + bad], [bad + good], [bad, good]):
        assert read_daily_lines(read_files, *files) == good
    assert reason in caplog.text


@pytest.mark.parametrize(
    "lines",
    [
        build_daily_lines("1970-01-01", 800) + build_daily_lines("2010-01-01", 5),
        build_daily_lines("1985-06-01", 1) + build_daily_lines("2010-01-01", 5),
        build_daily_lines("2020-01-01", 366)
        + build_daily_lines("2015-01-01", 365)
        + build_daily_lines("2021-01-01", 20),
        build_daily_lines("2010-01-02", 600)
        + build_daily_lines("2010-01-01", 1)
        + build_daily_lines("2011-08-25", 9),
    ],
    ids=["an old dam", "a zero reading", "years out of order", "a late entry"],
)
def test_unusual_valid_dates_are_kept(read_files, caplog, lines):
    assert read_daily_lines(read_files, lines) == sorted(lines)
    assert not caplog.messages
