import math

import pytest

from edge_runtime.readings import Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY


def score_values(settings, values, **others):
    """Score `values` as daily readings from 1970-01-01."""
    site = parse_site(
        f'name = "a"\ntimezone = "UTC"\nchannels.T.role = "auxiliary"\n[channels.P]\nrole = "point"\n{settings}'
    )
    return Monitor(site).score_readings(
        {"P": Series.from_arrays([day * DAY for day in range(len(values))], values), **others}
    )


def test_each_entry_counts_from_its_date_until_the_next():
    entries = "calibration = [{ from = 1970-01-02, offset = -5 }, { from = 1970-01-04, scale = 0.1 }]"
    assert [score.measured for score in score_values(entries, [1, 6, 7, 30])] == [1, 1, 2, 3]


def test_a_polynomial_has_its_constant_first():
    assert score_values("calibration = [{ polynomial = [1, 2, 3] }]", [10])[0].measured == 321


def test_a_vibrating_wire_is_corrected_by_the_latest_temperature_and_only_by_a_recent_one():
    entry = (
        'hertz = true, zero = 8000, scale = 0.02, thermometer = "T", thermal = -0.1, zero_temperature = 12'
    )
    results = score_values(
        f"calibration = [{{ {entry} }}]", [3000] * 4, T=Series.from_arrays([0, DAY + 1], [17, -9999])
    )
    assert [score.measured for score in results[:3]] == pytest.approx([0.02 * (9000 - 8000) - 0.1 * 5] * 3)
    assert (results[3].status, results[3].cause) == ("fault", "uncalibrated")


@pytest.mark.parametrize("code", [-9999, -6999, -7999, -999999, -2147483648, 2147483647, math.inf])
def test_error_codes_are_faults_and_trip_no_limit(code):
    results = score_values("limits = { low = 0, high = 10, rate = 3 }", [1, code, 2])
    assert [score.cause for score in results] == ["no_model", "sentinel", "no_model"]


def test_7999_is_a_reading_unless_the_channel_says_otherwise():
    assert score_values("", [7999])[0].status == "unrated"
    assert score_values("sentinels = [7999]", [7999])[0].status == "fault"


def test_range_and_exclusions():
    results = score_values(
        "range = [0, 50]\nexclude = [{ from = 1970-01-03, until = 1970-01-03 }]", [1, 51, 1, 1]
    )
    assert [score.cause for score in results] == ["no_model", "range", "excluded", "no_model"]
