"""The response to the level, on simulated weirs that are dry at low levels and dead for a year."""

import numpy as np
import pytest

from edge_runtime.readings import slice_readings
from edge_runtime.site.file import parse_site
from edge_runtime.times import YEAR
from trainer.simulate.dam import START
from trainer.simulate.weir import simulate_weir
from trainer.trends import analyse_trends
from trainer.trends.table import build_trend_table

SEEDS = range(3)


def compute_growing_flow(age):
    return 1.7 * 7 ** (age / 20)


def analyse_weir(compute_flow, seed, years=20):
    dam = simulate_weir(compute_flow, seed=seed, dead_years=(12, 13))
    return analyse_trends(dam.site, slice_readings(dam.readings, last=START + years * YEAR))


@pytest.mark.parametrize("seed", SEEDS)
def test_sevenfold_growth_at_full_pool_is_material_in_every_yearly_report(seed):
    for years in (17, 20):
        trend = analyse_weir(compute_growing_flow, seed, years).points["weir"].trend
        assert (trend.material, trend.response, trend.is_at_full_pool) == (True, "stronger", True)
        assert trend.lower > 0
    full_pool = trend.full_pool
    then, now = compute_growing_flow((np.array([full_pool.since, full_pool.until]) - START) / YEAR)
    assert full_pool.now / full_pool.then == pytest.approx(now / then, rel=0.35)


def test_the_flow_at_full_pool_is_stated_then_and_now():
    dam = simulate_weir(compute_growing_flow)
    trends = analyse_trends(dam.site, dam.readings)
    row = build_trend_table(dam.site, trends).set_index("point").loc["weir"]
    level, truth = dam.readings["level"], dam.truth["weir"]
    levels = np.interp(truth.times, level.times, level.values)
    shape = truth.values / compute_growing_flow((truth.times - START) / YEAR)
    true_shape = np.interp(row.high_level, np.sort(levels), shape[np.argsort(levels)])
    true_flow = true_shape * compute_growing_flow((row.full_pool_until - START) / YEAR)
    assert row.full_pool_now == pytest.approx(true_flow, rel=0.25) and row.rate_at_full_pool
    remark = trends.points["weir"].trend.format_remark("l/s")
    assert "l/s a year at full pool" in remark and f"{row.full_pool_now:.2f} l/s in 2034" in remark


@pytest.mark.parametrize("seed", SEEDS)
def test_a_constant_weir_with_a_dead_year_has_no_verdict(seed):
    trend = analyse_weir(lambda age: np.full_like(age, 5), seed).points["weir"].trend
    assert (trend.material, trend.response, trend.full_pool) == (False, "unchanged", None)


@pytest.mark.parametrize(("seed", "repair_age"), [(0, 15), (1, 15), (0, 17), (2, 17), (3, 17), (3, 19)])
def test_after_a_repair_the_verdict_describes_the_present_regime(seed, repair_age):
    trends = analyse_weir(lambda age: np.where(age < repair_age, compute_growing_flow(age), 2.5), seed)
    trend = trends.points["weir"].trend
    assert (trend.material, trend.response, trend.full_pool.is_sudden) == (False, "weaker", True)
    assert trend.full_pool.now < trend.full_pool.then / 1.8


def test_growth_is_dated_while_the_pool_stays_low_and_dropped_after_a_declared_repair():
    dam = simulate_weir(compute_growing_flow, seed=1)  # its pool stays low from the age of 17 on
    assert analyse_trends(dam.site, dam.readings).points["weir"].trend.until < START + 17 * YEAR
    site = parse_site(dam.site_text.replace("[channels.weir]", "[channels.weir]\nshifts = [2032-06-01]"))
    trend = analyse_trends(site, dam.readings).points["weir"].trend
    assert (trend.material, trend.response) == (False, "unknown")
