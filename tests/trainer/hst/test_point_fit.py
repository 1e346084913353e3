"""The linear paths of simulated points: shifts, time terms, and loads of any kind."""

from functools import cache

import msgspec
import numpy as np
import pytest
import torch

from edge_runtime.model.header import sum_shifts
from edge_runtime.readings import Series
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR, YEAR, to_iso
from trainer.dataset.table import build_examples
from trainer.hst.fitter import PathFitter
from trainer.hst.path import Assumptions
from trainer.hst.point_fit import fit_points
from trainer.simulate import inject_drift, inject_step, simulate_dam
from trainer.simulate.dam import START

CPU = torch.device("cpu")
EVENT_TIME, END = START + 2 * YEAR, START + 4 * YEAR


@cache
def simulate_readings():
    return simulate_dam("gravity", years=4, seed=3).readings


def fit_series(series, point="", level="", **extra_loads):
    text = f'name = "x"\ntimezone = "UTC"\n[channels]\nP = {{ role = "point" {point} }}\nrain.role = "rain"\n'
    text += f'level = {{ role = "level" {level} }}\n' + "".join(
        f'{name}.role = "load"\n' for name in extra_loads.keys() - {"gauge"}
    )
    history = {
        "P": series,
        "level": extra_loads.pop("gauge", simulate_readings()["level"]),
        "rain": simulate_readings()["rain"],
    }
    examples = build_examples(parse_site(text), history | extra_loads)
    return fit_points(examples, CPU)[0]


def add_temporary_step(series, days, size, start=EVENT_TIME):
    return inject_step(inject_step(series, start, size), start + days * DAY, -size)


def test_a_step_that_stays_is_a_shift_unless_the_engineer_says_that_there_is_none():
    stepped = inject_step(simulate_readings()["uplift"], EVENT_TIME, 3.0)
    [shift] = (point_fit := fit_series(stepped)).shifts
    assert (
        shift.size == pytest.approx(3, abs=0.3)
        and 0 <= shift.time - EVENT_TIME < 7 * DAY
        and point_fit.has_undeclared_shifts
    )
    assert fit_series(stepped, ", shifts = []").shifts == ()


@pytest.mark.parametrize(
    "change",
    [
        lambda series: add_temporary_step(series, 150, 3.0),
        lambda series: add_temporary_step(add_temporary_step(series, 140, 3.0), 140, 3.0, EVENT_TIME + YEAR),
        lambda series: inject_step(series, END - 120 * DAY, 1.0),
        lambda series: inject_drift(inject_drift(series, EVENT_TIME, 6.0), EVENT_TIME + YEAR // 2, -6.0),
    ],
    ids=["a passing rise", "two wet seasons", "a season that is not over", "a gradual rise"],
)
def test_what_passes_or_comes_slowly_is_no_shift(change):
    assert fit_series(change(simulate_readings()["uplift"])).shifts == ()


def test_a_reset_instrument_is_found_before_a_year_has_passed():
    [shift] = fit_series(inject_step(simulate_readings()["uplift"], END - 120 * DAY, 3.0)).shifts
    assert shift.size == pytest.approx(3, abs=0.3)


def test_a_declared_shift_is_measured_however_small_or_late(caplog):
    late = END - 40 * DAY
    point_fit = fit_series(
        inject_step(simulate_readings()["uplift"], late, 0.6), f", shifts = [{to_iso(late)}, 2040-01-01]"
    )
    assert [(shift.time, shift.size) for shift in point_fit.shifts] == [(late, pytest.approx(0.6, abs=0.2))]
    assert msgspec.json.encode(point_fit.shifts)  # as the model file does
    assert not point_fit.has_undeclared_shifts and "the shift of 2040-01-01 is not learnt" in caplog.text


@pytest.mark.parametrize(("days_ago", "size"), [(400, 2.0), (5, 2.5), (-5, 0.0)])
def test_a_rebaseline_is_measured_once_readings_allow_and_left_to_the_gateway_after_the_record(
    days_ago, size
):
    time = END - days_ago * DAY
    entry = f', rebaseline = [{{ from = {to_iso(time)}, shift = 2.5, by = "engineer", note = "new drain" }}]'
    point_fit = fit_series(inject_step(simulate_readings()["uplift"], time, 2.0), entry)
    assert sum_shifts(point_fit.shifts, np.array([END + YEAR]))[0] == pytest.approx(size, abs=0.2)


def test_each_time_term_is_extrapolated_differently():
    point_fit = fit_series(inject_drift(simulate_readings()["uplift"], START, 1.0))
    knots, regression = (
        point_fit.examples.columns["time knots"],
        PathFitter(point_fit.examples, [point_fit], CPU),
    )
    ahead = (
        np.diff(point_fit.examples.compute_matrix(np.array([END, END + YEAR]))[:, knots], axis=0)[0]
        * point_fit.scale
    )
    rises = {
        term: ahead @ regression.fit_weights(Assumptions(term, wander=False))[-1, 0, knots].numpy()
        for term in ("none", "walk", "local slope", "linear")
    }
    assert rises["linear"] == pytest.approx(1, abs=0.1) and 0.5 < rises["local slope"] < rises["linear"]
    assert rises["none"] == 0 and abs(rises["walk"]) < 0.05


def test_a_pump_is_a_load_with_lags_like_the_others():
    times = simulate_readings()["level"].times
    pump = Series(times, np.repeat(np.random.default_rng(0).integers(0, 2, 100), 25)[: len(times)] * 1.0)
    drawdown = np.convolve(pump.values, np.exp(-np.arange(60) / 8) / 8)[: len(times)]
    uplift = simulate_readings()["uplift"]
    lowered = Series(uplift.times, uplift.values - 2 * np.interp(uplift.times, times, drawdown))
    std_with_pump, std_without_pump = (
        point_fit.folds[-1].errors.values.std()
        for point_fit in (fit_series(lowered, pump=pump), fit_series(lowered))
    )
    assert std_with_pump < 0.25 < std_without_pump / 2


def test_readings_soon_after_a_gap_in_the_level_count_less():
    level = simulate_readings()["level"]
    examples = fit_series(
        simulate_readings()["uplift"], gauge=level[np.abs(level.times - EVENT_TIME + 100 * DAY) > 100 * DAY]
    ).examples
    before, soon, later = examples.compute_certainty(EVENT_TIME + np.array([-210, 5, 300]) * DAY)
    assert before == 1 and soon < 0.05 and later > 0.9


@pytest.mark.parametrize(
    ("point", "floor"),
    [(', unit = "l/s"', 0), (', unit = "m³/d"', 0), (', unit = "mm/d"', None), (", dry = 1.5", 1.5)],
)
def test_a_flow_and_a_piezometer_that_can_be_dry_have_a_floor(point, floor):
    assert fit_series(simulate_readings()["drain"], point).record.floor == floor


@pytest.mark.parametrize(("hour", "level", "lead"), [(0, "", 12), (9, "", 15), (9, ', stamped = "end"', 0)])
def test_a_daily_mean_reaches_past_a_reading_to_the_end_of_its_day(hour, level, lead):
    uplift = simulate_readings()["uplift"]
    point_fit = fit_series(Series(uplift.times + hour * HOUR, uplift.values), level=level)
    assert point_fit.examples.factors.level.lead == lead * HOUR


def test_error_codes_in_the_history_of_any_load_are_left_out_and_a_storm_is_not():
    rain, site = (
        simulate_readings()["rain"],
        'name = "x"\ntimezone = "UTC"\n[channels]\nuplift.role = "point"\n',
    )
    wet, bar = rain.values.copy(), 1 + 0.002 * np.sin(np.arange(len(rain)))
    wet[[100, 200]], bar[300] = (9999, 400), 0
    history = simulate_readings() | {"rain": Series(rain.times, wet), "bar": Series(rain.times, bar)}
    gauge, barometer = build_examples(
        parse_site(site + 'rain.role = "rain"\nbar.role = "load"'), history
    ).factors.loads
    assert gauge.high == 400 and barometer.low > 0.99 and barometer.scale == pytest.approx(0.0014, rel=0.05)
