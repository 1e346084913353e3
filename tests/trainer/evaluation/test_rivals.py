from dataclasses import replace

import numpy as np
import pytest

from edge_runtime.readings import Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY, HOUR, YEAR
from tests.support.training import SMALL_SETTINGS
from trainer.evaluation.alarms import (
    STEP_DEADLINE_DAYS,
    build_alarm_detector,
    measure_detection_delays,
    measure_sensitivity,
)
from trainer.evaluation.backtest import build_prediction_table
from trainer.evaluation.classic import smooth_load
from trainer.evaluation.parts import PARTS, correct_readings, split_into_parts
from trainer.evaluation.rivals import list_rivals
from trainer.evaluation.split import Split, build_load_tracks, sample_series
from trainer.pipeline.train import Options
from trainer.research.variants import GROUPS
from trainer.settings import Settings
from trainer.simulate import inject_drift, inject_step, simulate_dam
from trainer.simulate.dam import START

ORIGIN, SHIFT_TIME = START + 4 * YEAR, START + 2 * YEAR
OPTIONS = Options(settings=Settings(**SMALL_SETTINGS, best=1, forecast_steps=8))
RIVALS = list_rivals(OPTIONS, research=True)


@pytest.fixture(scope="module")
def split():
    dam = simulate_dam("arch", years=5, seed=2)
    readings = dam.readings | {"uplift": inject_step(dam.readings["uplift"], SHIFT_TIME, 6.0)}
    return Split.train_until_origin(dam.site, readings, ORIGIN, OPTIONS)


@pytest.fixture(scope="module")
def table(split):
    return build_prediction_table(split, RIVALS)


def test_every_rival_predicts_the_crest_and_the_model_beats_hst(table):
    crest = table.query("point == 'crest'")
    mse = {rival.name: ((crest[rival.name] - crest.measured) ** 2).mean() for rival in RIVALS}
    assert max(mse.values()) < crest.measured.var() / 3
    assert mse["expected"] < mse["HST"] / 2 and mse["HSTT"] < mse["HST"]
    assert len(set(mse.values())) >= len(RIVALS) - 1  # the forecast is the plain one, or PKMA


def test_the_networks_follow_a_shift_in_the_history(table):
    uplift = table.query("point == 'uplift'")
    for name in ("student alone", "cluster teacher 1", "expected"):
        assert abs((uplift[name] - uplift.measured).mean()) < 1


def test_only_autoregressive_rivals_read_the_points_after_the_origin(split, table):
    stepped_readings = {
        name: inject_step(split.readings[name], ORIGIN + 1, 100.0) for name in split.site.points
    }
    new_table = build_prediction_table(
        replace(split, readings=split.readings | stepped_readings), RIVALS[::-1]
    )
    assert {rival.name for rival in RIVALS if not new_table[rival.name].equals(table[rival.name])} == {
        rival.name for rival in RIVALS if rival.autoregressive
    }
    assert split.trained.model.trained_until <= ORIGIN < table.time.min()


def test_no_rival_reads_a_load_from_the_future(split, table):
    step_time = ORIGIN + YEAR // 2
    stepped_loads = {name: inject_step(split.readings[name], step_time, 2.0) for name in split.site.loads}
    new_table = build_prediction_table(replace(split, readings=split.readings | stepped_loads), RIVALS)
    assert new_table[new_table.time < step_time].equals(table[table.time < step_time])
    assert not new_table.equals(table)


def test_the_prediction_table_matches_the_gateway_scores(split, table):
    test_readings = {name: split.readings[name].slice_period(ORIGIN + 1) for name in split.site.points}
    scores = Monitor(split.site, split.trained.model).score_readings(split.readings | test_readings)
    gateway_scores = {(s.point, s.time): (s.expected, s.lower, s.forecast, s.status) for s in scores}
    assert all(
        gateway_scores[r.point, r.time] == (r.expected, r.lower, r.forecast, r.status)
        for r in table.itertuples()
    )


def test_the_shipped_forecast_is_pkma_where_that_won_and_else_the_plain_one(split, table):
    for point in split.trained.model.header.points:
        rows = table[table.point == point.name]
        used, other = ("PKMA", "plain forecast")[:: 1 if point.forecasting.wins else -1]
        assert rows.forecast.tolist() == pytest.approx(rows[used].tolist(), abs=1e-5)
        assert rows.forecast.tolist() != pytest.approx(rows[other].tolist(), abs=1e-5)


def test_no_forecast_reads_the_reading_that_it_predicts(split, table):
    step_time = int(split.test["crest"].times[40])
    stepped_readings = {name: inject_step(split.readings[name], step_time, 1.0) for name in split.site.points}
    autoregressive_rivals = [rival for rival in RIVALS if rival.autoregressive]
    new_table, names = (
        build_prediction_table(
            replace(split, readings=split.readings | stepped_readings), autoregressive_rivals
        ),
        [r.name for r in autoregressive_rivals],
    )
    assert new_table.loc[new_table.time <= step_time, names].equals(table.loc[table.time <= step_time, names])


def test_the_last_reading_rival_repeats_the_previous_reading(split, table):
    crest = table.query("point == 'crest'")
    assert crest["last reading"].tolist() == [split.past["crest"].values[-1], *crest.measured[:-1]]


def test_the_student_matches_its_teachers(split, table):
    teacher_predictions = split.run_rival(
        next(rival for rival in GROUPS["clustering"] if rival.name == "teachers, clustered")
    )
    for name, rows in table.groupby("point"):
        assert np.std(rows.expected - teacher_predictions[name]) < 0.25 * np.std(
            rows.expected - rows.measured
        )


def test_the_parts_add_up_to_what_the_core_expects(split):
    model, times = split.trained.model, split.past["uplift"].times
    parts = split_into_parts(model, split.examples.tracks, times).query("point == 'uplift'")
    loads = {name: split.readings[name] for name in split.site.loads}
    scores = Monitor(split.site, model).score_readings(loads | {"uplift": split.past["uplift"]})
    assert parts[list(PARTS)].sum(axis=1).tolist() == pytest.approx([s.expected for s in scores], abs=1e-3)


def test_each_part_tracks_its_factor(split, dam):
    times = split.past["crest"].times
    parts = split_into_parts(split.trained.model, split.examples.tracks, times)
    crest, uplift = (parts.query(f"point == '{name}'") for name in ("crest", "uplift"))
    level, air = (
        split.readings[name].values[split.readings[name].find_latest_indices(times)]
        for name in ("level", "air")
    )
    assert np.corrcoef(crest.level, level)[0, 1] > 0.9
    assert np.corrcoef(crest.thermal, air)[0, 1] < -0.6
    # Four years are too few for five teachers to tell the simulated creep from none, so this model has six.
    tracks = build_load_tracks(dam.site, dam.model, dam.readings)
    creep = split_into_parts(dam.model, tracks, dam.readings["crest"].times).query("point == 'crest'")
    assert creep.irreversible.iloc[0] == 0 and creep.irreversible.iloc[-1] > 1
    assert crest.irreversible.diff().abs().max() < crest.thermal.diff().abs().max() / 5
    assert uplift.irreversible.diff().max() == pytest.approx(6, abs=1)


def test_correction_removes_load_effects_and_preserves_a_departure(split):
    model, tracks, crest = (
        split.trained.model,
        split.examples.tracks,
        split.measured["crest"].slice_period(START + YEAR),
    )
    parts = split_into_parts(model, tracks, crest.times).query("point == 'crest'")
    residuals = (
        correct_readings(model, tracks, inject_step(crest, ORIGIN, 10.0), parts)
        - parts.irreversible.to_numpy()
    )
    before, after = residuals[crest.times < ORIGIN], residuals[crest.times >= ORIGIN]
    assert abs(before.mean()) < 0.3 and before.std() < crest.values.std() / 5
    assert after.mean() == pytest.approx(10, abs=1.5)


def test_the_smallest_fault_is_detected_and_half_of_it_is_not(split):
    detection_limits = measure_sensitivity(
        split.site, split.trained.model, split.readings, ["uplift", "crest"], ORIGIN + 1
    )["crest"]
    detect_alarms = build_alarm_detector(split.site, split.trained.model, split.readings, "crest")
    start_times = [ORIGIN + days * DAY for days in (20, 50, 80)]
    size = detection_limits["step"].size
    assert (
        np.median(measure_detection_delays(detect_alarms, split.test["crest"], "step", size, start_times))
        <= STEP_DEADLINE_DAYS
    )
    assert (
        max(measure_detection_delays(detect_alarms, split.test["crest"], "step", size / 2, start_times))
        > STEP_DEADLINE_DAYS
    )
    assert (
        detection_limits["drift"].size > size / 2
        and detection_limits["drift"].days > detection_limits["step"].days
    )


def test_a_sensitivity_that_cannot_be_measured_says_why(split):
    def get_failure_reasons(series):
        detection_limits = measure_sensitivity(
            split.site, split.trained.model, split.readings | {"crest": series}, ["crest"], ORIGIN + 1
        )["crest"]
        return {limit.unknown for limit in detection_limits.values()}

    assert get_failure_reasons(split.test["crest"][:9]) == {"too few readings"}
    assert get_failure_reasons(
        inject_drift(inject_step(split.test["crest"], ORIGIN, 60.0), ORIGIN, 200.0)
    ) == {"in alarm already"}


def test_the_papers_variants_run_on_the_same_split(split):
    variants = [*GROUPS["losses"], GROUPS["alpha"][0], *GROUPS["clustering"], *GROUPS["raw"]]
    crest = build_prediction_table(split, variants).query("point == 'crest'")
    unexplained = {
        v.name: ((crest[v.name] - crest.measured) ** 2).mean() / crest.measured.var() for v in variants
    }
    assert len(set(unexplained.values())) == len(variants)
    for name, fraction in unexplained.items():
        assert fraction < (1 if name.startswith("raw") else 0.08), name  # 1 is the best constant in hindsight


def test_smoothing_decays_with_its_time_constant_for_uneven_readings():
    means = smooth_load(Series.from_arrays([0, 2 * DAY], [0.0, 1.0]))
    assert means[1, 0] == pytest.approx(1 / (1 + np.exp(-1)), rel=1e-4)  # the older reading weighs 1/e


def test_a_sample_of_hourly_readings_favours_no_hour():
    series = Series.from_arrays(np.arange(24_000) * HOUR, np.zeros(24_000))
    sample = sample_series(series, 1000)
    assert len(sample) == 1000 and (np.diff(sample.times) > 0).all()
    assert np.bincount(sample.times // HOUR % 24, minlength=24).min() > 20
