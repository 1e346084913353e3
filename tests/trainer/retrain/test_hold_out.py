from functools import partial

import pytest
from msgspec.structs import replace

from edge_runtime.model.header import Thresholds
from edge_runtime.readings import slice_readings
from edge_runtime.times import YEAR
from export.release.orders import RETRAINING_KEY
from tests.support.releases import clone_model, shift_model
from trainer.retrain.baselines import find_baselines
from trainer.retrain.hold_out import compare_on_hold_out
from trainer.retrain.workspace import Workspace


@pytest.fixture
def compare_models(dam):
    readings = slice_readings(dam.readings, last=dam.trained_until + YEAR)
    return lambda candidate, current=dam.model: compare_on_hold_out(
        dam.site, readings, dam.trained_until + 1, current, candidate
    )


def test_an_equal_model_passes(dam, compare_models):
    hold_out = compare_models(clone_model(dam.model))
    assert (
        hold_out.list_objections() == []
        and hold_out.detected_counts[0] == hold_out.detected_counts[1] > hold_out.injected_count / 2
    )
    assert {departure.share for departure in hold_out.departures.values()} == {0}


def test_an_equally_accurate_but_insensitive_model_fails_on_injected_faults(dam, compare_models):
    unreachable_thresholds = Thresholds(**dict.fromkeys(Thresholds.__struct_fields__, 1000))
    points = [replace(point, thresholds=unreachable_thresholds) for point in dam.model.header.points]
    hold_out = compare_models(clone_model(dam.model, points=tuple(points)))
    assert hold_out.comparison.error_ratio == 1 and "planted faults" in hold_out.list_objections()[-1]


def test_a_point_that_was_not_read_lately_is_guarded_too(dam, compare_models):
    candidate, last = shift_model(dam.model, crest=2), dam.trained_until + YEAR
    readings = slice_readings(dam.readings, last=last) | {
        "crest": dam.readings["crest"].slice_period(last=dam.trained_until)
    }
    hold_out = compare_on_hold_out(dam.site, readings, dam.trained_until + 1, dam.model, candidate)
    assert "crest" not in hold_out.comparison.points and hold_out.list_objections() == []
    assert hold_out.departures["crest"] == pytest.approx(
        compare_models(candidate).departures["crest"], rel=0.05
    )


def test_small_departures_add_up_over_the_years(dam, compare_models):
    first = compare_models(shift_model(dam.model, crest=0.7)).departures["crest"]
    assert 0.2 < first.share < 0.5
    current = clone_model(dam.model, provenance={RETRAINING_KEY: {"carried": {"crest": first.total}}})
    second = compare_models(shift_model(current, crest=0.7), current).departures
    assert second["crest"].share == pytest.approx(2 * first.share) and second["uplift"].share == 0


def test_a_drift_that_the_current_model_already_extrapolates_is_measured_from_the_earliest_model(dam):
    current, readings = (
        shift_model(dam.model, crest=2, uplift=2),
        slice_readings(dam.readings, last=dam.trained_until + YEAR),
    )
    departures = compare_on_hold_out(
        dam.site, readings, dam.trained_until + 1, current, clone_model(current), [(dam.model, ["crest"])]
    ).departures
    assert departures["crest"].peak == 0 and departures["crest"].share > 0.5
    assert departures["uplift"].share == 0


def test_a_baseline_is_the_first_model_or_the_last_whose_drift_was_accepted(dam, tmp_path):
    workspace, models = Workspace(tmp_path), [dam.model]
    for drift in (["crest"], [], ["uplift"]):
        models.append(
            clone_model(
                dam.model, provenance={RETRAINING_KEY: {"replaces": models[-1].sha256, "drift": drift}}
            )
        )
    (directory := workspace.get_site_directory("dam")).mkdir(parents=True)
    for index, model in enumerate(models):
        (directory / f"{index}.model").write_bytes(model.content)
    others = [point for point in dam.model.columns if point not in ("crest", "uplift")]
    arguments = dam.site, models[-1], partial(workspace.read_model_content, "dam")
    assert find_baselines(*arguments) == {models[1].content: ["crest"], models[0].content: others}
    (directory / "0.model").unlink()
    assert find_baselines(*arguments) == {models[1].content: ["crest", *others]}
