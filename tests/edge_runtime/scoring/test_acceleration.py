"""Emergencies: a runaway is one at any rate of readings, and jumps, cycles and floods are not."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.readings import Series, slice_readings
from edge_runtime.scoring.acceleration.motion import estimate_motion, parse_velocity
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR, MINUTE
from tests.support.scoring import score_dam

START = 1_600_000_000_000
SITE_TOML = """
name = "slope"
timezone = "UTC"
channels.level = { role = "level" }
channels.rain = { role = "rain" }
[channels.P1]
role = "point"
unit = "mm"
"""
SITE = parse_site(SITE_TOML)
INDICES = np.arange(300)
NOISE = np.random.default_rng(0).normal(0, 0.01, len(INDICES))
# Doubles every four readings from the 200th on, and stops at the 240th.
RUNAWAY = 0.01 * (2 ** ((INDICES - 200).clip(0, 40) / 4) - 1)


def build_readings(values, spacing=DAY, **loads):
    times = START + spacing * np.arange(len(values))
    return {
        name: Series(times, np.asarray(column, float)) for name, column in ({"P1": values} | loads).items()
    }


def find_emergency_indices(readings, site=SITE):
    return [index for index, score in enumerate(Monitor(site).score_readings(readings)) if score.is_emergency]


@pytest.mark.parametrize("spacing", [2 * MINUTE, 15 * MINUTE, HOUR, DAY, 7 * DAY, 30 * DAY])
@pytest.mark.parametrize("scale", [1, -1e4])
def test_a_runaway_is_one_emergency_at_any_rate_and_ends_after_it_stops(spacing, scale):
    indices = find_emergency_indices(build_readings(500 + scale * (NOISE + RUNAWAY), spacing))
    assert 200 < indices[0] < 240 < indices[-1] < 290
    assert indices == list(range(indices[0], indices[-1] + 1))


GLITCHES = {
    "re-zeroing": np.where(INDICES >= 150, -80.0, 0),
    "step in two readings": 30.0 * (INDICES >= 150) + 60.0 * (INDICES >= 151),
    "dropout": np.where(INDICES == 150, -500.0, 0),
    "long dropout": np.where((INDICES >= 140) & (INDICES < 155), -500.0, 0),
    "overflow": np.where(INDICES == 150, 1e308, 0),
}


@pytest.mark.parametrize("creep", [0, 0.02])
@pytest.mark.parametrize("glitch", GLITCHES)
def test_a_glitch_is_no_emergency_and_hides_no_later_one(glitch, creep):
    indices = find_emergency_indices(build_readings(NOISE + creep * INDICES + GLITCHES[glitch] + RUNAWAY))
    assert 200 < indices[0] < 238


def test_a_dropout_does_not_end_an_emergency():
    for dropout_index in range(233, 238):
        values = np.where(dropout_index == INDICES, -500, NOISE + RUNAWAY)
        assert set(range(232, 241)) <= set(find_emergency_indices(build_readings(values)))


@pytest.mark.parametrize(("spacing", "period"), [(DAY, 365), (7 * DAY, 52), (10 * MINUTE, 144)])
def test_a_cycle_is_no_emergency_at_any_starting_phase(spacing, period):
    for phase in np.linspace(0, 2 * np.pi, 12, endpoint=False):
        values = 5 * np.sin(2 * np.pi * INDICES / period + phase) + NOISE
        assert not find_emergency_indices(build_readings(values, spacing))


@pytest.mark.parametrize("spacing", [HOUR, DAY])
def test_the_ordinary_response_to_a_flood_is_no_emergency_but_a_runaway_in_it_is(spacing):
    level = 100 + 0.3 * np.sin(INDICES / 9) + RUNAWAY
    response = 0.6 * np.roll(level, 1) + NOISE / 10
    assert find_emergency_indices(build_readings(response, spacing))
    assert not find_emergency_indices(build_readings(response, spacing, level=level))
    assert find_emergency_indices(build_readings(response + RUNAWAY**2, spacing, level=level))


def test_the_response_to_a_first_storm_is_no_emergency():
    rain = np.diff(RUNAWAY, prepend=0)
    assert not find_emergency_indices(build_readings(NOISE + RUNAWAY, HOUR, rain=rain))


def test_smallest_and_a_rebaseline_apply_and_a_passed_limit_is_stated():
    readings = build_readings(NOISE + RUNAWAY)
    assert not find_emergency_indices(readings, parse_site(SITE_TOML + "smallest = 20"))
    rebaseline = 'rebaseline = [{ from = 2021-05-12, shift = 0, by = "duty", note = "excavation" }]'
    assert find_emergency_indices(readings, parse_site(SITE_TOML + rebaseline))[-1] == 240
    score = Monitor(parse_site(SITE_TOML + "limits = { high = 5 }")).score_readings(readings)[240]
    assert score.is_emergency and score.reason.endswith("is above the fixed limit of 5")


@settings(max_examples=8)
@given(st.lists(st.integers(1, 299), max_size=8, unique=True), st.sampled_from([10 * MINUTE, DAY]))
def test_batches_and_restarts_change_no_score(cuts, spacing):
    readings = build_readings(NOISE + RUNAWAY, spacing, level=100 + np.sin(INDICES))
    snapshot, scores, edges = None, [], START + spacing * np.array([0, *sorted({*cuts, 225, 231}), 300])
    for first, end in pairwise(edges):
        monitor = Monitor(SITE)
        monitor.restore_snapshot(snapshot)
        scores += monitor.score_readings(
            slice_readings(readings, first, end - 1) | {"level": readings["level"]}
        )
        snapshot = monitor.create_snapshot()
    assert [score[7:] for score in scores] == [score[7:] for score in Monitor(SITE).score_readings(readings)]
    assert any(score.is_emergency for score in scores)


def test_with_a_model_a_runaway_is_found_in_the_residual_and_no_other_point_has_one(dam):
    scores, series = score_dam(dam), dam.readings["crest"]
    sigma = ((scores.upper - scores.expected)[scores.point == "crest"] / 1.96).median()
    indices = np.arange(len(series)) - series.times.searchsorted(dam.trained_until + 100 * DAY)
    sizes = 0.25 * (2 ** (indices.clip(0, 20) / 2) - 1)
    scores = score_dam(dam, crest=Series(series.times, series.values + sigma * sizes)[indices <= 20])
    emergencies = scores[scores.cause == "acceleration"]
    assert set(emergencies.point) == {"crest"} and set(emergencies.status) == {"alarm"}
    assert sizes[series.times.searchsorted(emergencies.time.min())] < 12
    assert emergencies.time.max() == series.times[indices == 20].item()


def test_the_motion_of_an_exponential_has_its_velocity_and_doubling_time():
    times = DAY * np.arange(7.0)
    motion = estimate_motion(tuple(times), tuple(-(2 ** (times / DAY / 2))))
    assert (motion.velocity, motion.doubling_time) == pytest.approx((-2, 2 * DAY))
    reason = motion.format_reason(6 * DAY, " mm")
    assert (
        reason.startswith("accelerating at -2 mm/day, doubling every 2 days") and parse_velocity(reason) == -2
    )


def test_a_linear_inverse_velocity_gives_the_time_of_failure():
    times = DAY * np.arange(7.0)
    failure_time = estimate_motion(tuple(times), tuple(-np.log(12 - times / DAY))).failure_time
    assert failure_time.estimate == pytest.approx(12 * DAY, abs=2 * HOUR)
    assert 6 * DAY < failure_time.earliest < 12 * DAY < failure_time.latest


def test_a_steady_or_erratic_movement_gives_no_time_of_failure():
    times = tuple(DAY * np.arange(7.0))
    assert estimate_motion(times, (0, 1, 2, 3, 4, 5, 6)) == (1, None, None)
    assert estimate_motion(times, (0, 2, 1, 4, 3, 4, 8)).failure_time is None
