from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from edge_runtime.model import soil
from edge_runtime.model.factors import VERSION, Factors, build_load_window
from edge_runtime.model.lags import LOAD_MEMORY, SPANS, Load, LoadTrack, compute_span_edges
from edge_runtime.model.tokens import compute_load_changes
from edge_runtime.readings import Series
from edge_runtime.site.loads import KINDS
from edge_runtime.times import DAY, HOUR, YEAR


def make_load(kind="level", **overrides):
    numbers = {"usual": (0, 0, 0, 0, 0), "scale": 1, "low": 0, "high": 10, "spacing": DAY, "jump": 1e9}
    return Load(channel=kind, kind=kind, **numbers | overrides)


FACTORS = Factors(step=DAY, loads=(make_load(),), first=0, last=4 * YEAR, knots=(0, 4 * YEAR))


def build_factor_groups(level, time):
    return FACTORS.build_groups(np.array([time]), np.full((1, SPANS, 1), float(level)))


def test_the_hst_factors_of_a_worked_case():
    groups = build_factor_groups(5, YEAR + YEAR // 4)
    assert groups["level"][0] == pytest.approx([0.5, 0.25, 0.125, 0.0625])
    assert [*groups["thermal year"][0], *groups["thermal half year"][0]] == pytest.approx(
        [1, 0, 0, -1], abs=1e-9
    )
    assert groups["time linear"][0] == pytest.approx([1.25 / 4])
    assert groups["time logarithmic"][0, 0] == pytest.approx(np.log(1 + 4.565625 / 0.3))
    assert groups["level lags"] == pytest.approx(0)


@pytest.mark.parametrize("level", [-1e6, -3, 14, 1e6])
def test_factors_are_bounded_outside_the_trained_range(level):
    assert np.abs(np.hstack(list(build_factor_groups(level, 0).values()))).max() <= 3


def test_each_span_is_the_mean_of_the_daily_readings_in_it():
    values = np.random.default_rng(0).normal(size=500)
    means = LoadTrack(
        make_load("temperature"), Series.from_arrays(np.arange(500) * DAY, values), DAY
    ).compute_span_means(np.array([499 * DAY]))[0]
    days = compute_span_edges(DAY) // DAY
    assert means == pytest.approx([values[::-1][a:b].mean() for a, b in pairwise(days)], abs=1e-4)


def test_the_toe_is_the_lowest_level_that_counts():
    assert (
        LoadTrack(make_load(toe=4), Series.from_arrays([0, DAY], [1, 1]), DAY).compute_span_means(
            np.array([DAY])
        )[0, 0]
        == 4
    )


def test_hourly_rain_totals_equal_daily_ones():
    tracks = [
        LoadTrack(
            make_load("rain", total=True, spacing=step),
            Series.from_arrays(times := np.arange(0, 9 * DAY + 1, step), np.full(len(times), step / HOUR)),
            DAY,
        )
        for step in (HOUR, DAY)
    ]
    assert [track.compute_span_means(np.array([9 * DAY]))[0, 0] for track in tracks] == pytest.approx(
        [24, 24]
    )


@given(
    st.lists(
        st.tuples(st.integers(1, DAY) | st.integers(1, 60 * DAY), st.floats(-50, 50)), min_size=1, max_size=50
    ),
    st.floats(0, 1.2),
    st.sampled_from(list(KINDS)),
    st.sampled_from([0, 12 * HOUR, DAY]),
)
def test_span_means_use_only_readings_within_load_memory(walk, share, kind, lead):
    series = Series.from_arrays(np.cumsum([gap for gap, _ in walk]), [value for _, value in walk])
    time = np.array([int(share * series.times[-1])])
    recent_series = series.slice_period(time[0] - LOAD_MEMORY, time[0])
    recent, complete = (
        LoadTrack(make_load(kind, lead=lead), input_series, DAY).compute_span_means(time)
        for input_series in (recent_series, series)
    )
    assert (recent == complete).all()


def test_a_groups_change_excludes_stale_thermometers():
    current, stale = (
        Series.from_arrays(np.arange(21) * DAY, np.arange(21)),
        Series.from_arrays([0, DAY], [100, 103]),
    )
    edges = np.array([[20 * DAY, 18 * DAY], [DAY, 0], [90 * DAY, 89 * DAY]])
    np.testing.assert_array_equal(
        compute_load_changes([(current, DAY), (stale, DAY)], edges)[:, 0], [2, 2, np.nan]
    )


def test_hourly_readings_match_daily_means_stamped_with_the_start_of_their_day():
    times = np.arange(1, 400 * 24 + 1) * HOUR
    level = 0.05 * times / DAY + np.sin(2 * np.pi * times / DAY)
    daily = Series(np.arange(400) * DAY, level.reshape(-1, 24).mean(axis=1))
    at_nine = np.array([390 * DAY + 9 * HOUR])
    trained = LoadTrack(make_load(lead=15 * HOUR), daily, DAY).compute_span_means(at_nine)
    assert LoadTrack(make_load(lead=15 * HOUR), Series(times, level), DAY).compute_span_means(
        at_nine
    ) == pytest.approx(trained, abs=1e-3)
    assert LoadTrack(make_load(), Series(times, level), DAY).compute_span_means(at_nine) != pytest.approx(
        trained, abs=0.02
    )


def test_a_site_with_no_load_has_only_the_season_and_the_date():
    factors, times = replace(FACTORS, version=VERSION, loads=()), np.array([0, DAY])
    groups = factors.build_groups(times, window := build_load_window([], times))
    assert {name.split()[0] for name, group in groups.items() if group.size} == {
        "constant",
        "thermal",
        "time",
    }
    assert factors.build_sequence(times, window).shape == (2, SPANS, 2)


def test_snow_delays_rain_until_it_melts_and_dry_soil_absorbs_it():
    rain, days = np.array([[0.0, 0, 4]]), np.ones(3)
    assert soil.compute_liquid_water(rain, np.array([[20.0, -20, -20]]), days)[0] == pytest.approx(
        [4, 0, 0], abs=1e-4
    )
    overflow, deficit = soil.simulate_bucket(
        np.array([[3.0, 0, 4]]), np.array([[0, 1e3, 0]]), days, capacity=10
    )
    assert overflow[0] == pytest.approx([0, 0, 4]) and deficit[0] == pytest.approx(0.7)
