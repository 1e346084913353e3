"""Real training on small, awkward histories."""

import logging
from statistics import geometric_mean

import numpy as np
import pytest
import torch

from edge_runtime.errors import DamsightError, HistoryError
from edge_runtime.readings import Series, slice_readings
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, YEAR, to_iso
from tests.support.scoring import score_after_training, score_dam, transform_series
from tests.support.training import MINIMAL_SETTINGS, train_quick_model
from trainer.baselines import predict_hst
from trainer.simulate import inject_step, simulate_dam, simulate_filling
from trainer.simulate.dam import START
from trainer.simulate.filling import FIRST_DAY


def test_the_model_beats_hst_on_later_years(dam):
    ratios = []
    for name, point_scores in score_dam(dam).groupby("point"):
        hst = predict_hst(
            dam.readings["level"],
            dam.readings[name].slice_period(last=dam.trained_until),
            point_scores.time.to_numpy(),
        )
        ratios.append(
            np.mean((point_scores.expected - point_scores.measured) ** 2)
            / np.mean((hst - point_scores.measured) ** 2)
        )
    assert geometric_mean(ratios) < 0.6 and max(ratios) < 1.5


def test_a_seed_gives_the_same_file_whatever_comes_after_until(dam):
    training_readings = slice_readings(dam.readings, last=dam.trained_until)
    assert train_quick_model(dam.site, training_readings, dam.trained_until).sha256 == dam.model.sha256


def test_a_defective_history_trains_and_is_reported(caplog):
    dam, until, step_time = simulate_dam("gravity", years=6, seed=2), START + 5 * YEAR, START + 3 * YEAR
    clean, times = dam.readings, dam.readings["crest"].times
    text = dam.site_text.replace(
        "[channels.uplift]",
        f"[channels.uplift]\ncalibration = [{{ from = {to_iso(step_time)}, offset = -7 }}]",
    )
    text = text.replace(
        "[channels.drain]", "[channels.drain]\nexclude = [{ from = 2017-01-01, until = 2017-06-30 }]"
    )
    site = parse_site(text + '[channels.dry]\nrole = "point"\n[channels.new]\nrole = "point"\n')
    readings = clean | {
        "crest": Series(
            times, clean["crest"].values + 80 * (np.arange(len(times)) % 70 == 9) * (times < until)
        ),
        "joint": inject_step(clean["joint"], step_time, 1.0),
        "uplift": inject_step(clean["uplift"], step_time, 7),
        "drain": transform_series(clean["drain"], START + 735 * DAY, START + 900 * DAY, lambda v: 40 * v),
        "dry": Series(times, np.full(len(times), 401.5)),
        "new": clean["crest"].slice_period(until - 20 * DAY),
    }
    with caplog.at_level(logging.WARNING):
        model = train_quick_model(site, readings, until, settings=MINIMAL_SETTINGS)
    shifts = {point.name: point.shifts for point in model.header.points if point.shifts}
    assert list(shifts) == ["joint"] and list(model.header.unmodelled) == ["new"]
    assert (
        shifts["joint"][0].size == pytest.approx(1, abs=0.15)
        and abs(shifts["joint"][0].time - step_time) < 10 * DAY
    )
    assert "lasting shift in the history: joint." in caplog.text and "to be modelled: new." in caplog.text

    scores = score_after_training(site, model, readings)
    assert set(scores[scores.point == "new"].cause) == {"no_model"}
    assert set(scores[scores.point == "dry"].status) <= {"normal", "unrated"}
    assert (scores[scores.point != "new"].status == "normal").mean() > 0.9
    errors = (scores.expected - scores.measured).abs().groupby(scores.point).mean()
    assert (errors[["crest", "joint", "uplift", "drain"]] < [0.3, 0.08, 0.25, 0.8]).all()
    assert model.header.points[model.columns["dry"]].zone == ""


def test_a_typing_error_in_the_history_does_not_hide_a_step_in_a_first_filling():
    dam, _ = simulate_filling(6, sizes=(2, 0, 4, 0, 3))
    name, error_time = "crown_low_1", FIRST_DAY + 30 * DAY
    series = transform_series(dam.readings[name], error_time, error_time + DAY - 1, lambda v: v + 9999)
    model = train_quick_model(dam.site, dam.readings | {name: series}, FIRST_DAY + 60 * DAY, method="pkma")
    scores = score_after_training(
        dam.site, model, dam.readings | {name: inject_step(series, FIRST_DAY + 130 * DAY, 2)}
    )
    assert series.values.max() > 9000 and scores[scores.point == name].status.iloc[-1] == "alarm"


def test_the_level_alone_and_a_short_record_are_sufficient():
    dam = simulate_dam("rockfill", years=1, seed=1, spacing=DAY)
    readings = {name: series for name, series in dam.readings.items() if name not in ("air", "rain")}
    model = train_quick_model(dam.site, readings, START + 100 * DAY, settings=MINIMAL_SETTINGS)
    scores = score_after_training(dam.site, model, readings)
    assert [load.kind for load in model.header.factors.loads] == ["level"]
    assert set(scores[scores.time > START + 210 * DAY].status) <= {"unrated", "watch"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda readings: {name: s for name, s in readings.items() if name != "level"},
            "the level, level, has no",
        ),
        (lambda readings: slice_readings(readings, last=START + 15 * DAY), "no point can be modelled; crest"),
        (
            lambda readings: slice_readings(readings, START + 7 * YEAR),
            "no point has a reading up to 2020-12-31",
        ),
    ],
)
def test_an_unusable_history_is_explained(dam, change, message):
    with pytest.raises(HistoryError, match=message):
        train_quick_model(dam.site, change(dam.readings), dam.trained_until)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_asking_for_a_missing_gpu_is_explained(dam):
    with pytest.raises(DamsightError, match="no CUDA GPU"):
        train_quick_model(dam.site, dam.readings, device="cuda")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="this test needs a CUDA GPU")
def test_a_gpu_trains_as_well_as_the_cpu(dam):
    on_gpu = score_after_training(
        dam.site, train_quick_model(dam.site, dam.readings, dam.trained_until, device="cuda"), dam.readings
    )
    on_cpu = score_after_training(
        dam.site, train_quick_model(dam.site, dam.readings, dam.trained_until, device="cpu"), dam.readings
    )
    assert (on_gpu.expected - on_gpu.measured).abs().mean() < 1.3 * (
        on_cpu.expected - on_cpu.measured
    ).abs().mean()
