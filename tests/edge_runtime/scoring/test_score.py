import csv
import io
import math
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edge_runtime.scoring.score import Score, escape_formula, write_csv
from edge_runtime.times import DAY, HOUR, YEAR, to_iso


@given(st.text(), st.text())
def test_any_name_and_reason_stay_in_their_cells(point, reason):
    score = Score(0, point, -0.0, math.nan, -math.inf, 1 / 3, 2e30, "watch", reason, "step")
    write_csv([score], UTC, file := io.StringIO(newline=""))
    file.seek(0)
    numbers = "0", "", "-inf", "0.333333333333", "2e+30"
    row = (
        "1970-01-01T00:00:00+00:00",
        escape_formula(point),
        *numbers,
        "watch",
        escape_formula(reason),
        "step",
        "",
    )
    assert list(map(tuple, csv.reader(file))) == [Score._fields, row]


@given(
    st.lists(
        st.floats() | st.floats(-1e4, 1e4) | st.integers(-(10**13), 10**13).map(lambda n: n / 1000),
        min_size=5,
        max_size=5,
    )
)
@example([1e-4, 0.99999999999996, 100.0, 1.0000000000005, 99999999999.96])
def test_numbers_are_written_as_format_writes_them(numbers):
    write_csv([Score(0, "P", *numbers, "normal")] * 2, UTC, file := io.StringIO())
    expected = ["" if math.isnan(number) else f"{number:z.12g}" for number in numbers]
    assert [line.split(",")[2:7] for line in file.getvalue().splitlines()[1:]] == [expected] * 2


@pytest.mark.parametrize("zone", ["UTC", "Europe/Zurich", "Australia/Lord_Howe", "Africa/Monrovia"])
def test_each_time_is_written_with_its_own_utc_offset(zone):
    times = [*range(-DAY, 2 * DAY, 5 * HOUR), 50 * YEAR + 1, *range(51 * YEAR, 52 * YEAR, 11 * HOUR)]
    write_csv(
        [Score(time, "P", 0, 0, 0, 0, 0, "normal") for time in times], ZoneInfo(zone), file := io.StringIO()
    )
    assert [line.split(",")[0] for line in file.getvalue().splitlines()[1:]] == [
        to_iso(t, ZoneInfo(zone)) for t in times
    ]
