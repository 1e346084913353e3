"""Trends on simulated dams, where the truth is known, and on real records."""

from collections import Counter
from datetime import UTC, date

import numpy as np
import pytest

from edge_runtime.readings import Series, slice_readings
from edge_runtime.site.file import read_site
from edge_runtime.times import DAY, YEAR, to_end_millis
from tests.support.trends import evaluate_simulated_dams
from trainer import parallel
from trainer.history import read_history
from trainer.simulate import inject_drift, inject_step, simulate_dam
from trainer.simulate.dam import START, TOE
from trainer.trends import analyse_trends
from trainer.trends import analysis as analysis_module

DAM = simulate_dam("gravity", years=12, seed=5, spacing=7 * DAY)
UPLIFT = DAM.readings["uplift"]  # no creep, and a noise of 0.12 m
AGE = (UPLIFT.times - START) / YEAR


def analyse_uplift(series):
    return analyse_trends(DAM.site, build_readings(series)).points["uplift"]


def build_readings(series):
    return {name: DAM.readings[name] for name in DAM.site.loads} | {"uplift": series}


def test_intervals_cover_the_true_rate_and_stationary_points_are_not_flagged():
    counts = evaluate_simulated_dams(3, "nothing", range(5)) + evaluate_simulated_dams(
        10, "nothing", range(5)
    )
    assert counts["held"] >= 0.88 * counts["points"] > 0
    assert counts["material"] <= 0.06 * counts["still"]
    assert counts["response"] <= 0.03 * counts["points"]


@pytest.mark.parametrize(
    ("course", "pace"),
    [
        (lambda age: 0 * age, "none"),
        (lambda age: -0.2 * age, "steady"),
        (lambda age: 0.1 * np.maximum(age - 8, 0) ** 2, "quickening"),
        (lambda age: -20 * np.exp(-age / 5), "slowing"),
    ],
)
def test_the_rate_and_pace_match_the_injected_trend(course, pace):
    trend = analyse_uplift(Series(UPLIFT.times, UPLIFT.values + course(AGE))).trend
    ages = (np.array([trend.since, trend.until]) - START) / YEAR
    assert trend.rate == pytest.approx(np.diff(course(ages))[0] / 3, abs=0.07)
    assert (trend.pace, trend.material, trend.response) == (pace, pace != "none", "unchanged")


def test_a_shift_and_mistyped_readings_are_no_trend():
    series = inject_step(UPLIFT, START + 10 * YEAR, 1.5)
    series.values[[50, -20, -1]] *= 10
    series.values[300] = 1e300
    analysis = analyse_uplift(series)
    (shift,) = analysis.fit.shifts
    assert abs(shift.time - START - 10 * YEAR) < 15 * DAY and shift.size == pytest.approx(1.5, abs=0.25)
    assert analysis.trend.pace == "none"
    assert analysis.total.lower < 1.5 < analysis.total.upper


def test_a_rising_reservoir_level_is_not_a_trend():
    readings = build_readings(inject_drift(UPLIFT, START, 17 / 60)) | {
        "level": inject_drift(DAM.readings["level"], START, 1.0)
    }
    assert not analyse_trends(DAM.site, readings).points["uplift"].trend.material


def test_sevenfold_seepage_growth_is_material_with_a_stronger_response():
    analysis = analyse_uplift(Series(UPLIFT.times, (UPLIFT.values - TOE) * 7 ** (AGE / 12)))
    early, late = analysis.response.rises
    assert (analysis.trend.material, analysis.trend.response) == (True, "stronger")
    assert late > 3 * early > 0


def test_a_slow_movement_is_material_over_the_long_run():
    dam = simulate_dam("gravity", years=30, seed=2, spacing=14 * DAY)
    readings = dam.readings | {"uplift": inject_drift(dam.readings["uplift"], START, 0.05)}
    analysis = analyse_trends(dam.site, readings).points["uplift"]
    assert analysis.trend.material and 3 * analysis.trend.rate < 0.02 * analysis.fit.load_effect_range


def test_a_point_without_a_trend_says_why():
    for series, reason in [
        (UPLIFT[:60], "under two years"),
        (UPLIFT[::60], "fewer than 12 months"),
        (Series(UPLIFT.times, np.full(len(UPLIFT), 3.0)), "hardly ever change"),
    ]:
        assert reason in analyse_trends(DAM.site, build_readings(series)).skip_reasons["uplift"]
    assert not analyse_trends(DAM.site, {"uplift": UPLIFT}).points
    assert not analyse_trends(DAM.site, slice_readings(DAM.readings, last=START + DAY)).points


def test_real_creep_shows_and_steady_points_do_not(shared):
    material = Counter()
    for name in ("gravity", "dike-6c", "icold"):
        site = read_site(shared / "records" / name / "site.toml")
        trends = analyse_trends(site, read_history(site, [shared / "records" / name / "history.csv"]))
        material.update(point for point, analysis in trends.points.items() if analysis.trend.material)
    assert material.keys() >= {"MV_04", "PZCB2", *(f"EX1_{n}" for n in range(2, 9))}
    assert not material.keys() & {
        "CB2_236_196",
        "CB3_195_161",
        "C4_C5",
        "Seepage",
        "PZ_07",
        "PZ_08",
        "IP7_ud",
    }


def test_the_trends_do_not_depend_on_the_number_of_workers(monkeypatch):
    sequential = analyse_trends(DAM.site, DAM.readings).points
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    monkeypatch.setattr(parallel, "POINTS_PER_TASK", 1)
    monkeypatch.setattr(parallel, "MIN_POINTS_PER_WORKER", 1)
    in_workers = analyse_trends(DAM.site, DAM.readings).points
    assert [(name, a.trend) for name, a in in_workers.items()] == [
        (name, a.trend) for name, a in sequential.items()
    ]


def test_a_dip_that_reverses_a_year_later_is_no_material_trend(shared):
    site = read_site(shared / "records/gravity/site.toml")
    readings = read_history(site, [shared / "records/gravity/history.csv"])
    readings = {name: readings[name] for name in ("level", "EX1_10")}
    past = slice_readings(readings, last=to_end_millis(date(2023, 12, 31), UTC))
    trend = analyse_trends(site, past).points["EX1_10"].trend
    assert (trend.material, trend.pace_label) == (False, "not established")


def test_a_verdict_persists_on_weaker_evidence_than_a_new_one_needs(monkeypatch):
    series = Series(UPLIFT.times, UPLIFT.values - 0.3 * np.minimum(AGE, 10))
    trend = analyse_uplift(series).trend
    assert (trend.material, trend.pace) == (True, "slowing")
    monkeypatch.setattr(analysis_module, "MAX_PERSISTENCE_YEARS", 0)
    assert not analyse_uplift(series).trend.material


def test_a_verdict_ends_once_the_movement_has_stopped():
    assert not analyse_uplift(Series(UPLIFT.times, UPLIFT.values - 0.3 * np.minimum(AGE, 7))).trend.material


def test_a_quickening_is_found_in_a_record_of_three_years():
    counts = evaluate_simulated_dams(3, "quickening, to 10", range(200, 202))
    assert counts["material"] >= counts["quickening"] >= 0.6 * counts["still"] > 0
