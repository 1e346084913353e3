"""What-if on the simulated arch dam, against a gateway's own scores and the simulator's physics."""

import dataclasses
from datetime import UTC, date, timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from edge_runtime.errors import DamsightError
from edge_runtime.site.channels import Calibration, Limits, Rebaseline
from edge_runtime.site.file import parse_site
from trainer import api
from trainer.cli import main
from trainer.what_if import build_stated_scenario, predict_scenario
from trainer.what_if.reversals import describe_reversals
from trainer.what_if.summary import format_answer

FEBRUARY, AUGUST = date(2021, 2, 15), date(2021, 8, 15)


def run_what_if(dam, *arguments):
    command_line = ["what-if", dam.site_file, dam.model_file, *arguments]
    return CliRunner().invoke(main, list(map(str, command_line)), catch_exceptions=False)


def predict_points(dam, loads, on=FEBRUARY, site=None, **options):
    return api.what_if(site or dam.site, dam.model, loads, on, **options).set_index("point")


def replace_channel(site, name, **changes):
    return replace(site, channels=site.channels | {name: replace(site.channels[name], **changes)})


def test_a_plan_of_the_measured_loads_matches_the_gateway_scores(dam):
    history = api.read_history(dam.site, dam.history_file)
    plan = history.loc["2021-03-01":"2021-06-30", ["level", "air", "rain"]]
    answer = api.what_if(dam.site, dam.model, plan, history=history)
    merged = api.replay(dam.site, dam.model, history, since=date(2021, 3, 1)).merge(
        answer, on=["time", "point"]
    )
    assert len(merged) > 80
    assert ((merged.expected_x - merged.expected_y).abs() < 0.15 * (merged.upper_x - merged.lower_x)).all()
    assert (merged.upper_y - merged.lower_y).mean() == pytest.approx(
        (merged.upper_x - merged.lower_x).mean(), rel=0.1
    )


def test_the_crest_moves_downstream_with_the_level_and_with_the_cold(dam):
    def predict_crest(loads, on=FEBRUARY):
        return predict_points(dam, loads, on).expected["crest"]

    assert predict_crest({"level": 457}) > predict_crest({"level": 445}) + 8
    assert predict_crest({"level": 450}) > predict_crest({"level": 450}, AUGUST) + 5
    assert predict_crest({"level": 450, "air": -8}) > predict_crest({"level": 450}) + 0.3


def test_a_response_that_reverses_is_reported_with_its_levels(dam):
    level, names = dam.model.header.factors.level, list(dam.model.columns)

    def predict_with_reversal(factors, sequence):
        """The crest follows the level up to 80% of its range, and then falls."""
        outputs, head = np.zeros((len(factors), 2, len(names))), factors[:, 1]
        outputs[:, 0] = head[:, None]
        outputs[:, 0, names.index("crest")] -= 2 * np.maximum(head - 0.8, 0)
        return outputs

    model = dataclasses.replace(dam.model, graphs=dam.model.graphs | {"expected": predict_with_reversal})
    answer = predict_scenario(
        dam.site, model, build_stated_scenario(dam.site, model, dam.trained_until, {"level": 450}, None)
    )
    size, start = (
        0.2 * model.header.points[names.index("crest")].scale,
        level.low + 0.8 * (level.high - level.low),
    )
    text = f"rises with the level overall, but falls by {size:.3g} mm from {start:.1f} to {level.high:.1f} m"
    assert answer.points.set_index("point").reversal.to_dict() == dict.fromkeys(names, "") | {"crest": text}
    assert f"crest {text}" in format_answer(dam.site, model, answer)
    assert not predict_points(dam, {"level": 450}).reversal["crest"]


def test_a_flow_that_only_falls_with_the_level_is_reported(dam):
    def predict_falling(factors, sequence):
        return np.broadcast_to(-factors[:, 1, None, None], (len(factors), 2, len(dam.model.columns)))

    model = dataclasses.replace(dam.model, graphs=dam.model.graphs | {"expected": predict_falling})
    site = parse_site(dam.site_file.read_text().replace('unit = "mm"', 'unit = "l/s"'))
    reversals = describe_reversals(site, model, dam.trained_until, np.array([450.0]))
    assert reversals.keys() == {"crest", "heel_joint"}
    assert reversals["crest"].startswith("should rise with the level, but falls")


def test_a_brief_flood_has_not_had_its_delayed_effect(dam):
    brief, lasting = (predict_points(dam, {"level": 458}, lasting=time) for time in (timedelta(days=1), None))
    assert brief.expected["uplift"] < lasting.expected["uplift"] - 0.2
    assert set(brief.knowledge) == {"known"}  # the jump is not treated as a gauge fault


def test_loads_outside_the_training_range_are_reported_and_widen_the_band(dam):
    level = dam.model.header.factors.loads[0]
    fractions = (-0.2, 0.03, 0.3, 0.8)
    rows = [
        predict_points(dam, {"level": level.high + fraction * (level.high - level.low)}).loc["crest"]
        for fraction in fractions
    ]
    assert [row.knowledge for row in rows] == ["known", "outside", "outside", "far outside"]
    widths = [row.upper - row.lower for row in rows]
    assert widths == sorted(widths) and widths[2] > 2 * widths[0]
    assert "above the highest that the model knows, by 30% of its range" in rows[2].reason
    assert "do not rely" in rows[3].reason
    assert set(predict_points(dam, {"level": 450}, date(2090, 1, 1)).knowledge) == {"far outside"}


def test_stated_loads_are_measurements_and_limits_are_named(dam):
    baseline = predict_points(dam, {"level": 455})
    site = replace_channel(dam.site, "level", calibration=(Calibration(offset=400),))
    site = replace_channel(site, "crest", limits=Limits(high=round(baseline.expected["crest"]) - 1))
    answer = predict_points(dam, {"level": 455}, site=site)
    assert answer.expected.equals(baseline.expected)
    assert answer.limit["crest"].startswith("past the alarm limit") and not answer.limit["uplift"]


def test_the_band_widens_with_the_years_and_a_rebaseline_moves_expected(dam):
    soon, later = (
        predict_points(dam, {"level": 450}, on).loc["crest"] for on in (FEBRUARY, date(2027, 2, 15))
    )
    assert later.upper - later.lower > 1.1 * (soon.upper - soon.lower)
    site = replace_channel(
        dam.site, "crest", rebaseline=(Rebaseline(dam.trained_until + 1, 2.0, "A", "benign"),)
    )
    assert predict_points(dam, {"level": 450}, site=site).expected["crest"] == pytest.approx(
        soon.expected + 2
    )


def test_the_command_answers_a_plan_in_the_future(dam, tmp_path):
    year = pd.Timestamp.now(UTC).year + 3
    (plan := tmp_path / "plan.csv").write_text(f"date,level\n{year}-03-01,455\n{year}-03-21,440\n")
    result = run_what_if(dam, "--plan", plan, "--every", "1d", "--out", tmp_path / "out.csv")
    assert "level: 440 to 455 m, as planned" in result.output and "air: " in result.output
    uplift = pd.read_csv(tmp_path / "out.csv").query("point == 'uplift'")
    assert len(uplift) == 21 and uplift.expected.is_monotonic_decreasing
    assert "Each load lies within" in run_what_if(dam, "--date", FEBRUARY, "--level", 450).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--level", 450], "give a --date"),
        (
            ["--date", FEBRUARY, "--load", "levle=450"],
            "no load 'levle': the model's loads are level, air, rain",
        ),
        (["--date", FEBRUARY, "--load", "air=cold"], "'cold' is not a number"),
        (["--date", FEBRUARY, "--level", "nan"], "nan is no possible value of level"),
        (["--date", FEBRUARY, "--load", "rain=-1"], "-1 is no possible value of rain"),
        (["--date", FEBRUARY, "--level", 1, "--load", "level=2"], "--load gives it too"),
    ],
)
def test_an_invalid_query_is_rejected_with_a_reason(dam, arguments, message):
    result = run_what_if(dam, *arguments)
    assert result.exit_code and message in result.output


def test_a_plan_without_loads_or_over_20_years_is_rejected(dam):
    days = pd.to_datetime(["2021-01-01", "2060-01-01"])
    for plan, message in (({"crest": [1, 2]}, "none of the model's loads"), ({"level": [1, 2]}, "20 years")):
        with pytest.raises(DamsightError, match=message):
            api.what_if(dam.site, dam.model, pd.DataFrame(plan, days))
