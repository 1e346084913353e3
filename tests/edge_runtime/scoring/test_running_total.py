import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.readings import Reading, Series
from edge_runtime.scoring.running_total import LOOKBACK, compute_rain_amounts, trim_history
from edge_runtime.times import DAY, HOUR, MINUTE, SECOND
from tests.support.gateway_harness import GatewayHarness


def make_series(totals, spacing=HOUR):
    return Series(np.arange(len(totals)) * spacing, np.array(totals, float))


@pytest.mark.parametrize(
    ("totals", "rain"),
    [
        ([], []),
        ([812, 812, 815, 820], [0, 0, 3, 5]),
        ([0, 2, 7, 0, 1], [0, 2, 5, 0, 1]),
        ([812, 815, 2, 3], [0, 3, 2, 1]),
        ([812, 811, 812, 811, 814], [0, 0, 0, 0, 2]),
        ([812, -9999, 815], [0, -9999, 3]),
        ([812, 813, 0, 0, 815, 816], [0, 1, 0, 0, 2, 1]),
        ([812, 0, 812, 0, 813], [0, 0, 0, 0, 1]),
        ([812, 400, 813], [0, 0, 1]),
        ([0, 1, 2, 3, 4, 0, 5], [0, 1, 1, 1, 1, 0, 1]),
        ([0, 5, 0, 6], [0, 5, 0, 6]),
    ],
    ids=[
        "empty",
        "grows",
        "midnight",
        "the logger restarts",
        "wavers",
        "an error code",
        "drops out",
        "flickers",
        "drops by half",
        "a daily total drops out",
        "two showers",
    ],
)
def test_amounts(totals, rain):
    totals = np.array(totals, float)
    assert compute_rain_amounts(make_series(totals), totals != -9999).tolist() == rain


def test_a_total_that_restarts_after_each_wet_spell_has_not_dropped_out():
    totals = make_series([0, 1, 16, 31, 0, 0, 0, 30, 32], DAY)
    assert compute_rain_amounts(totals, np.ones(9, bool)).tolist() == [0, 1, 15, 15, 0, 0, 0, 30, 2]


@settings(derandomize=True, database=None, max_examples=50)
@given(st.lists(st.lists(st.integers(0, 40), max_size=6), min_size=1, max_size=5))
def test_a_total_that_restarts_from_zero_gives_back_its_rain(days):
    rain = [amount for day in days for amount in (0, *day)]
    totals = np.concatenate([np.cumsum([0, *day]) for day in days]).astype(float)
    assert compute_rain_amounts(make_series(totals), np.ones(len(totals), bool)).tolist() == rain


@pytest.mark.parametrize("seed", range(3))
def test_a_month_of_earlier_totals_gives_what_the_whole_record_gives(seed):
    random = np.random.default_rng(seed)
    true = random.poisson(0.3, 400)
    totals = (800 + np.cumsum(true)) * (np.r_[1, random.random(399)] > 0.3)
    raw = make_series(totals, DAY // 4)
    expected = compute_rain_amounts(raw, np.ones(400, bool))
    assert expected.sum() == totals.max() - totals[0]
    for index in range(1, 400, 3):
        live = trim_history(raw[:index].slice_period(raw.times[index - 1] - LOOKBACK)).merge_series(
            raw[index : index + 1]
        )
        assert compute_rain_amounts(live, np.ones(len(live), bool))[-1] == expected[index]


def test_a_gateway_applies_the_limit_to_each_increment_and_not_the_total(tmp_path):
    site = """name = "dam"
    timezone = "UTC"
    channels.P = { role = "point" }
    channels.rain = { role = "rain", total = "running", limits = { high = 20 } }"""
    start = int(time.time()) * SECOND - HOUR
    with GatewayHarness(tmp_path, site) as gateway_harness:
        for minute, total in enumerate([812.0, 0.0, 812.0, 815.0, 2.0, 19.0, 30.0]):
            gateway_harness.ingest_readings([Reading("rain", start + minute * MINUTE, total)])
            gateway_harness.run_until_idle()
            assert not gateway_harness.open_alerts
        gateway_harness.ingest_readings([Reading("rain", start + 8 * MINUTE, 55.0)])
        gateway_harness.run_until_idle()
        assert len(gateway_harness.open_alerts) == 1
