"""The filter against the same model written out as one Gaussian process, and the independence of its groups."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edge_runtime.model.header import Noise
from edge_runtime.scoring import kalman, noise
from edge_runtime.scoring.grouped_series import GroupedSeries
from edge_runtime.times import DAY, YEAR

NOISE = Noise(
    white=0.3, fading=0.5, wander=0.8, level=0.6, walk=0.4, slope=0.7, gain=0.2, delayed_gain=0.3, pace=0
)


def filter_series(model, times, values, driver, load_error, adapt=False):
    columns, count = noise.as_columns([model]), len(times)
    gaps, changes = np.diff(times, prepend=0.0), np.diff(driver, prepend=driver[0])
    inputs = kalman.FilterInputs(gaps, values, changes, load_error, np.full(count, model.white**2))
    return kalman.run_filter(
        columns,
        kalman.create_state(columns, np.zeros(1)),
        GroupedSeries(np.zeros(count, int), 1),
        inputs,
        adapt,
    )


def build_covariance(model, times, driver, load_error):
    time_differences, years = np.abs(times[:, None] - times), times / YEAR
    total = model.white**2 * np.eye(len(times)) + model.level**2 + model.slope**2 * np.outer(years, years)
    total += model.fading**2 * np.exp(-time_differences / noise.FADING_TIME)
    total += (
        model.wander**2
        * (1 + time_differences / noise.WANDER_TIME)
        * np.exp(-time_differences / noise.WANDER_TIME)
    )
    total += np.outer(load_error, load_error) * np.exp(-time_differences / noise.LOAD_ERROR_TIME)
    # The walk of each gap is added after the move across it, and each change meets the gain of the reading before.
    total += model.walk**2 * np.minimum.outer(years, years)
    before = np.append(0, times[:-1])
    gains, summed = np.exp(-np.abs(before[:, None] - before) / noise.GAIN_TIME), np.tri(len(times))
    fine = np.linspace(times[0], times[-1], 200_001)
    decay = np.exp((fine - times[:, None]).clip(max=0) / noise.DELAY_TIME) * (fine <= times[:, None])
    delayed_driver = decay @ np.diff(np.interp(fine, times, driver), prepend=driver[0])
    for size, signal in ((model.gain, driver), (model.delayed_gain, delayed_driver)):
        weights = summed * np.diff(signal, prepend=signal[0])
        total += size**2 * weights @ gains @ weights.T
    return total


@pytest.fixture(scope="module")
def case():
    random = np.random.default_rng(0)
    times = np.cumsum(random.uniform(0.5, 30, 25)) * DAY
    driver, load_error = np.cumsum(random.normal(size=25)), random.uniform(0, 0.5, 25)
    matrix = build_covariance(NOISE, times, driver, load_error)
    return times, np.linalg.cholesky(matrix) @ random.normal(size=25), driver, load_error, matrix


def test_the_filter_predicts_what_the_gaussian_process_does(case):
    *inputs, matrix = case
    values, outputs = inputs[1], filter_series(NOISE, *inputs)
    for row in range(len(values)):
        weights = np.linalg.solve(matrix[:row, :row], matrix[:row, row])
        assert outputs.predicted[row] == pytest.approx(weights @ values[:row], abs=2e-3)
        assert outputs.variance[row] == pytest.approx(
            matrix[row, row] - weights @ matrix[:row, row], rel=2e-3
        )


def test_the_band_is_the_filters_spread_before_any_reading():
    columns, one = noise.as_columns([NOISE]), np.ones(1)
    first = filter_series(NOISE, 2.0 * YEAR * one, one, one, 0.5 * one)
    assert noise.compute_band_sigma(columns, NOISE.white**2 * one, 0.5 * one, 2 * one) ** 2 == pytest.approx(
        first.variance
    )
    assert noise.compute_band_sigma(columns, NOISE.white**2 * one, 0 * one, one) == pytest.approx(NOISE.total)


def test_a_change_of_the_driver_adds_its_pace_to_the_variance():
    times, zeros = np.array([1.0, 2.0]) * DAY, np.zeros(2)
    without, with_pace = (
        filter_series(replace(NOISE, pace=p), times, zeros, np.array([0.0, 3.0]), zeros) for p in (0, 0.5)
    )
    assert with_pace.variance - without.variance == pytest.approx([0, 1.5**2])


def test_an_outlier_decays_quickly_and_a_step_is_tracked():
    times, zeros = np.arange(1.0, 41) * DAY, np.zeros(40)
    spike, step = (
        filter_series(NOISE, times, 1e6 * rows, zeros, zeros, True)
        for rows in (times == 20 * DAY, times >= 20 * DAY)
    )
    assert np.abs(spike.predicted).max() < 2 and np.abs(spike.predicted[30:]).max() < 0.2
    assert step.predicted[21:] == pytest.approx(1e6, abs=3)


def test_the_scale_is_learnt_where_the_model_is_too_narrow():
    times, zeros = np.arange(1.0, 301) * DAY, np.zeros(300)
    values = np.random.default_rng(0).normal(0, 5 * NOISE.white, 300)
    outputs = filter_series(NOISE, times, values, zeros, zeros, adapt=True)
    sizes = (values - outputs.predicted) / np.sqrt(outputs.variance * outputs.scale)
    assert 0.8 < sizes[100:].std() < 1.4


@settings(max_examples=20)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.integers(0, 99))
def test_a_groups_result_is_independent_of_other_groups(sizes, seed):
    random, count = np.random.default_rng(seed), sum(sizes)
    columns = noise.as_columns([replace(NOISE, wander=0.1 + group, pace=0.1) for group in range(len(sizes))])
    inputs = kalman.FilterInputs(
        random.uniform(0, 9 * DAY, count), *random.normal(0, 9, (3, count)), np.ones(count)
    )
    groups = GroupedSeries(np.repeat(np.arange(len(sizes)), sizes), len(sizes))
    combined_state = kalman.create_state(columns, np.zeros(len(sizes)))
    together = np.array(kalman.run_filter(columns, combined_state, groups, inputs))
    for group, size in enumerate(sizes):
        group_noise, rows = noise.select_columns(columns, [group]), groups.group_indices == group
        state = kalman.create_state(group_noise, np.zeros(1))
        alone = kalman.run_filter(
            group_noise,
            state,
            GroupedSeries(np.zeros(size, int), 1),
            kalman.FilterInputs(*(column[rows] for column in inputs)),
        )
        assert np.array_equal(alone, together[:, rows]) and state.tobytes() == combined_state[group].tobytes()
