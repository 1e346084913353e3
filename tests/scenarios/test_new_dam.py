"""A simulated new dam's whole path: limits only, then PKMA transferred from another dam, then CLMTKD."""

import random
from types import SimpleNamespace

import msgspec
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from edge_runtime.model.file import read_model
from edge_runtime.readings import group_by_channel, slice_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, to_iso
from edge_runtime.updates.model_repository import ModelRepository
from tests.support.gateway_harness import GatewayHarness
from tests.support.releases import clone_model
from tests.support.scoring import score_after_training, transform_series
from tests.support.training import train_quick_model
from trainer.cli import main as group
from trainer.replay import iter_in_time_order
from trainer.simulate import inject_step, simulate_filling
from trainer.simulate.filling import FIRST_DAY

UNTIL, FAULT = FIRST_DAY + 60 * DAY, FIRST_DAY + 130 * DAY


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    directory, (other, _) = tmp_path_factory.mktemp("new-dam"), simulate_filling(5, sizes=(1, 2, 3, 2, 1))
    earlier = train_quick_model(other.site, other.readings, method="pkma")
    (directory / "other.model").write_bytes(earlier.content)
    dam, zones = simulate_filling(6, sizes=(2, 0, 4, 0, 3))
    arguments = [
        *dam.write_files(directory),
        "--out",
        directory / "new.model",
        "--until",
        to_iso(UNTIL)[:10],
        "--method",
        "pkma",
    ]
    arguments += [
        "--init-from",
        directory / "other.model",
        "--tune",
        "--set",
        "tune_budget=2",
        "--set",
        "forecast_epochs=2",
    ]
    result = CliRunner().invoke(group, ["train", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "\r" not in result.output, "progress bars are for a terminal only"
    model = read_model(directory / "new.model")
    return SimpleNamespace(
        text=dam.site_text, site=dam.site, readings=dam.readings, zones=zones, model=model, earlier=earlier
    )


def score_new_dam(new, site=None, **readings):
    return score_after_training(site or new.site, new.model, new.readings | readings)


def test_limits_apply_without_a_model(new):
    readings = slice_readings(new.readings, last=UNTIL)
    readings["crown_low_1"] = inject_step(readings["crown_low_1"], UNTIL - 10 * DAY, 9)
    scores = pd.DataFrame(Monitor(new.site).score_readings(readings))
    assert set(scores.status) == {"unrated", "alarm"} and set(scores[scores.status == "alarm"].cause) == {
        "rate"
    }


def test_the_transferred_model_starts_from_the_other_dams_weights(new):
    new_weights, earlier_weights = (
        model.read_arrays("weights/forecast")["kind"].ravel() for model in (new.model, new.earlier)
    )
    assert (
        np.corrcoef(new_weights, earlier_weights)[0, 1] > 0.9
        and new.model.header.provenance["init_from"] == new.earlier.sha256
    )


def test_a_rising_level_is_judged_by_the_forecast_and_each_score_says_so(new):
    scores = score_new_dam(new)
    normal = scores[scores.status == "normal"]
    assert len(normal) > 0.9 * len(scores) and normal.reason.str.contains("slow drift is not checked").all()
    last = scores.groupby("point").measured.diff()
    assert ((scores.forecast - scores.measured) ** 2).mean() < 0.7 * (last**2).mean()


@pytest.mark.parametrize("missing", ["first_filling", "rate"])
def test_without_the_declaration_or_the_limits_it_is_unrated(new, missing):
    site = msgspec.structs.replace(new.site, first_filling=None)
    scores = score_new_dam(
        new, site if missing == "first_filling" else parse_site(new.text.replace("rate = 4.0", ""))
    )
    assert "normal" not in set(scores[scores.time > FAULT].status)


@pytest.mark.parametrize(("moved", "company"), [((1,), "alone"), ((1, 2, 3, 4), "zone")])
def test_a_step_is_an_alarm_that_stays_and_names_its_company(new, moved, company):
    text = new.text
    for name, zone in new.zones.items():
        text = text.replace(f"[channels.{name}]", f'[channels.{name}]\nzone = "{zone}"')
    steps = {f"crown_low_{n}": inject_step(new.readings[f"crown_low_{n}"], FAULT, 1.5) for n in moved}
    point_scores = score_new_dam(new, parse_site(text), **steps).query(
        f"point == 'crown_low_1' and time >= {FAULT}"
    )
    assert set(point_scores.status[1:]) == {"alarm"} and point_scores.company.iloc[1] == company


def test_a_spike_raises_no_alarm(new):
    point = transform_series(new.readings["crown_low_1"], FAULT, FAULT, lambda v: v + 2)
    point_scores = score_new_dam(new, crown_low_1=point).query(f"point == 'crown_low_1' and time >= {FAULT}")
    assert point_scores.status.iloc[0] == "watch" and "alarm" not in set(point_scores.status[:20])


def test_a_forecast_uses_its_zones_earlier_readings_and_nothing_at_its_own_time(new):
    replace = msgspec.structs.replace
    points = (replace(p, forecasting=replace(p.forecasting, wins=True)) for p in new.model.header.points)
    new = SimpleNamespace(**vars(new) | {"model": clone_model(new.model, points=tuple(points))})
    baseline = score_new_dam(new)
    other = score_new_dam(
        new, **{n: transform_series(new.readings[n], FAULT, FAULT, lambda v: v + 0.2) for n in new.zones}
    )
    assert baseline[baseline.time <= FAULT].forecast.equals(other[other.time <= FAULT].forecast)
    point = next(point for point in new.model.header.points if point.forecasting.neighbours)
    name = point.forecasting.neighbours[0][0]
    other = score_new_dam(
        new, **{name: transform_series(new.readings[name], FAULT, FAULT, lambda v: v + 0.2)}
    )
    assert not baseline[baseline.point == point.name].forecast.equals(
        other[other.point == point.name].forecast
    )


def test_stale_neighbours_and_thermometers_are_masked(new):
    stale_channels = [
        name
        for name in new.readings
        if name.startswith(("crown_low_", "core_crown_low")) and name != "crown_low_1"
    ]
    errors = [
        (part.forecast - part.measured).abs().mean()
        for readings in (
            {},
            {name: new.readings[name].slice_period(last=UNTIL + 9 * DAY) for name in stale_channels},
        )
        for part in [score_new_dam(new, **readings).query("point == 'crown_low_1'")]
    ]
    assert errors[1] < 1.3 * errors[0]


def test_a_gateway_gives_the_same_scores_however_late_the_neighbours_come(new, tmp_path):
    readings = slice_readings(new.readings, UNTIL + DAY, UNTIL + 40 * DAY)
    readings["crown_low_1"] = inject_step(readings["crown_low_1"], UNTIL + 20 * DAY, 1.5)
    rng, ordered = random.Random(0), list(iter_in_time_order(new.site, readings))
    sent = sorted(ordered, key=lambda r: r.time + (r.channel in new.zones) * rng.random() ** 6 * 5 * DAY)
    ModelRepository(tmp_path).save_initial_model(new.model.content)
    with GatewayHarness(tmp_path, new.site, checkpoint_interval=60) as gateway_harness:
        for start in range(0, len(sent), 70):
            gateway_harness.ingest_readings(sent[start : start + 70], seconds=3)
        gateway_harness.run_until_idle()
        assert list(gateway_harness.store.archive.iter_scores()) == Monitor(
            new.site, new.model
        ).score_readings(group_by_channel(ordered))


def test_after_some_years_clmtkd_takes_over_and_checks_drift(new):
    dam, _ = simulate_filling(6, sizes=(0, 0, 2, 0, 1), days=1000)
    site = msgspec.structs.replace(dam.site, first_filling=new.site.first_filling)
    model = train_quick_model(site, dam.readings, FIRST_DAY + 900 * DAY, init_from=new.model)
    scores = score_after_training(site, model, dam.readings)
    assert model.header.method == "clmtkd" and (scores.status == "normal").mean() > 0.8
    assert not scores.reason.str.contains("not checked").any()
