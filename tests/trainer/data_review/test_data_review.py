"""The review finds planted instrument faults in a simulated dam, and leaves its real behaviour alone."""

import csv
import tomllib
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.errors import DamsightError
from edge_runtime.readings import Series
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.site.file import parse_site, read_site
from edge_runtime.times import DAY, HOUR, YEAR
from trainer import api
from trainer.cli import main
from trainer.data_review import review_data
from trainer.data_review.flat_runs import find_flat_runs
from trainer.data_review.site_entries import write_findings
from trainer.data_review.survey import survey_data
from trainer.dataset.table import build_examples
from trainer.history import read_history
from trainer.history.draft.duplicates import find_duplicates
from trainer.hst.point_fit import fit_points
from trainer.simulate import simulate_dam
from trainer.simulate.dam import START
from trainer.simulate.faults import inject_drift, inject_step

DAM = simulate_dam("gravity", years=7, seed=3)
CREST, DRAIN, LEVEL = (DAM.readings[name] for name in ("crest", "drain", "level"))
MIDDLE = START + 4 * YEAR
# The 18 readings around the highest level of the middle years.
PEAK_INDEX = 250 + int(np.argmax(DAM.truth["drain"].values[250:550]))
FULL_POOL = slice(PEAK_INDEX - 9, PEAK_INDEX + 9)
WANDERING = Series(
    CREST.times, 0.1 * CREST.values + np.random.default_rng(1).normal(0, 0.1, len(CREST)).cumsum()
)


def replace_values(series, indices, values):
    changed = series.values.copy()
    changed[indices] = values
    return Series(series.times, changed)


def remove_period(series, since, duration):
    return series[(series.times < since) | (series.times >= since + duration)]


def restart_after_outage(series, offset):
    """Return `series` plus `offset`, with a nine-month outage after which it restarts at zero."""
    series = remove_period(series, MIDDLE - 270 * DAY, 270 * DAY)
    first_value = series.slice_period(MIDDLE).values[0]
    return inject_step(Series(series.times, series.values - first_value + offset), MIDDLE, -offset)


def review_with(**series_by_name):
    return review_data(DAM.site, DAM.readings | series_by_name)


def list_kinds(review):
    return [(finding.channel, finding.kind) for finding in review.findings]


@pytest.mark.parametrize("kind", ["arch", "gravity", "rockfill"])
def test_a_sound_dam_is_unchanged(kind):
    dam = simulate_dam(kind, years=8, seed=1)
    review = review_data(dam.site, dam.readings)
    assert review.findings == [] and review.site == dam.site


@pytest.mark.parametrize(
    "values",
    [0.01, DRAIN.values[FULL_POOL.start], np.resize([0.01, 0.011, 0.011], 18)],
    ids=["zero", "held", "flicker"],
)
def test_a_dead_weir_is_left_out_with_a_warning(values, caplog):
    review = review_with(drain=replace_values(DRAIN, FULL_POOL, values))
    assert list_kinds(review) == [("drain", "dead")]
    remaining = compute_measurements(review.site, "drain", review.readings)
    assert remaining.times.tolist() == np.delete(DRAIN.times, FULL_POOL).tolist()
    review.log_changes()
    assert "left out: 18 of drain" in caplog.text


def test_a_weir_that_is_dry_at_low_levels_is_dead_only_at_full_pool():
    threshold = np.quantile(DRAIN.values, 0.4)
    weir = Series(DRAIN.times, np.maximum(DRAIN.values - threshold, 0).round(2))
    assert {kind for _, kind in list_kinds(review_with(drain=weir))} == {"flat"}
    dead = [f for f in review_with(drain=replace_values(weir, FULL_POOL, 0)).findings if f.kind == "dead"]
    assert [(finding.since, finding.reading_count) for finding in dead] == [
        (DRAIN.times[FULL_POOL.start], 18)
    ]


@pytest.mark.parametrize(
    "series",
    [
        pytest.param(inject_step(DRAIN, MIDDLE, 30), id="step"),
        pytest.param(
            replace_values(DRAIN, FULL_POOL, DRAIN.values[FULL_POOL] + 90 * np.hanning(18)), id="flood"
        ),
        pytest.param(replace_values(DRAIN, slice(100), 0), id="dry until the water arrives"),
        pytest.param(
            Series(DRAIN.times, inject_drift(DRAIN, MIDDLE, -8).values.clip(0)), id="dries for good"
        ),
        pytest.param(
            remove_period(inject_drift(DRAIN, MIDDLE - YEAR, 6), MIDDLE, 270 * DAY), id="drift in an outage"
        ),
        pytest.param(Series(DRAIN.times, (DRAIN.values / 4).round()), id="coarse resolution"),
        pytest.param(Series(DRAIN.times, np.zeros(len(DRAIN))), id="constant"),
    ],
)
def test_real_behaviour_is_kept(series):
    assert review_with(drain=series).site == DAM.site


def test_a_restart_after_an_outage_becomes_a_shift_that_training_fits():
    review = review_with(crest=restart_after_outage(CREST, 6))
    (finding,) = review.findings
    assert (finding.kind, finding.since) == ("rezero", CREST.slice_period(MIDDLE).times[0])
    examples = build_examples(review.site, review.readings)
    (shift,) = fit_points(examples, torch.device("cpu"))[0].shifts
    assert shift.size == pytest.approx(-6, abs=0.3)


def test_a_small_restart_is_found_where_the_point_never_came_near_zero():
    assert list_kinds(review_with(crest=restart_after_outage(WANDERING, 3))) == [("crest", "rezero")]
    unchanged = remove_period(WANDERING, MIDDLE - 270 * DAY, 270 * DAY)
    assert not review_with(
        crest=Series(unchanged.times, unchanged.values - np.median(unchanged.values))
    ).findings


def test_a_derived_channel_loses_the_readings_of_a_dead_input():
    site = parse_site(DAM.site_text + '[channels.twice]\nrole = "point"\nformula = "2 * drain"\n')
    dead = replace_values(DRAIN, FULL_POOL, 0.01)
    review = review_data(site, DAM.readings | {"drain": dead, "twice": Series(dead.times, 2 * dead.values)})
    assert list_kinds(review) == [("drain", "dead")] and len(review.readings["twice"]) == len(DRAIN) - 18


@given(st.lists(st.sampled_from([0.0, 0.0, 0.0, 1.0, 1.0, 5.0]), min_size=5, max_size=150))
def test_flat_runs_are_flat_long_and_disjoint(values):
    series, previous_stop = Series(np.arange(len(values)) * 2 * HOUR, np.array(values)), 0
    runs = find_flat_runs(series, 1.5)
    for run in runs:
        assert (
            run.start >= previous_stop
            and run.stop - run.start >= 5
            and max(values[run]) < 5 + min(values[run])
        )
        previous_stop = run.stop
    assert bool(runs) == any(np.ptp(values[start : start + 5]) <= 1 for start in range(len(values) - 4))


def test_a_copy_with_missing_readings_is_a_duplicate():
    copy = Series(CREST.times, CREST.values + 400)[np.arange(len(CREST)) % 10 > 0]
    assert find_duplicates({"crest": CREST, "drain": DRAIN, "copy": copy}) == {"copy": "crest"}


@pytest.fixture
def defective_files(tmp_path):
    """A site file with a comment and a calibration, and a history with one defect of each kind."""
    uplift, joint = DAM.readings["uplift"], DAM.readings["joint"]
    noisy_joint = joint.values[200:260] + np.random.default_rng(0).normal(0, 0.5, 60)
    readings = DAM.readings | {
        "drain": replace_values(DRAIN, FULL_POOL, 0.01),
        "crest": restart_after_outage(CREST, 6),
        "uplift": replace_values(uplift, slice(500, 600), uplift.values[500:600] * 1000),
        "joint": replace_values(replace_values(joint, slice(200, 260), noisy_joint), 700, 9.9),
        "level": replace_values(LEVEL, 1000, 0),
    }
    readings["=<b>copy"] = Series(readings["crest"].times, readings["crest"].values + 1)
    text = DAM.site_text.replace(
        "[channels.uplift]", "[channels.uplift]  # in the gallery\ncalibration = [{ scale = 2.0 }]"
    )
    text += '[channels."=<b>copy"]\nrole = "point"\n'
    return replace(DAM, site_text=text, readings=readings).write_files(tmp_path)


def run_check_data(files, *options):
    page = files[0].with_name("review.html")
    arguments = ["check-data", *map(str, files), "--out", str(page), "--charts", "2", *options]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    with page.with_name("review-findings.csv").open(encoding="utf-8") as file:
        return page.read_text("utf-8"), list(csv.DictReader(file))


def test_check_data_lists_each_defect_and_writes_the_chosen_ones(defective_files):
    site_file, history_file = defective_files
    page, rows = run_check_data(defective_files, "--apply", "dead", "--apply", "unit", "--apply", "rezero")
    assert list(rows[0])[:4] == ["channel", "from", "until", "kind"] and rows[0]["from"].endswith("+00:00")
    assert {(row["channel"], row["kind"]) for row in rows if row["kind"] != "gap"} == {
        *(
            ("drain", "dead"),
            ("uplift", "unit"),
            ("joint", "erratic"),
            ("joint", "spike"),
            ("level", "spike"),
        ),
        *(("crest", "rezero"), ("'=<b>copy", "rezero"), ("'=<b>copy", "duplicate")),
    }
    assert ("crest", "gap") in {(row["channel"], row["kind"]) for row in rows}
    assert (harms := [float(row["harm"]) for row in rows]) == sorted(harms, reverse=True)
    assert all(tomllib.loads(row["line"]) for row in rows if row["kind"] != "gap")
    assert page.count("<img") == 2 and "<b>" not in page

    site = read_site(site_file)
    readings = read_history(site, [history_file])
    assert "# in the gallery" in site_file.read_text("utf-8")
    assert compute_measurements(site, "uplift", readings).values == pytest.approx(
        2 * DAM.readings["uplift"].values
    )
    assert {f.kind for f in survey_data(site, readings).findings} == {"erratic", "spike", "duplicate", "gap"}


def test_the_api_uses_no_reading_after_until_and_rejects_an_unknown_choice(defective_files):
    site_file, history_file = defective_files
    site, text, until = api.read_site(site_file), site_file.read_bytes(), date(2017, 6, 30)
    history = api.read_history(site, history_file)
    findings = api.check_data(site, history, until)
    assert findings.equals(api.check_data(site, history[: str(until)]))
    with pytest.raises(DamsightError, match="'unit-0' is neither a kind"):
        api.write_findings(site_file, history, ["erratic", "unit-0"], until)
    assert site_file.read_bytes() == text
    (erratic,) = findings[findings.kind == "erratic"].id
    assert len(api.write_findings(site_file, history, [erratic], until).channels["joint"].exclude) == 1


@pytest.mark.parametrize("read_file", [api.read_site, api.read_model])
def test_a_missing_file_is_a_damsight_error(read_file, tmp_path):
    with pytest.raises(DamsightError, match="absent"):
        read_file(tmp_path / "absent")


def test_a_real_crack_that_stays_closed_for_a_summer_is_not_dead(shared):
    site = read_site(shared / "records/icold/site.toml")
    readings = read_history(site, [shared / "records/icold/history.csv"])
    assert {f.kind for f in review_data(site, readings).findings if f.channel == "C4_C5"} == {"flat"}


@pytest.mark.parametrize("run", [slice(-149, None), slice(900, 1050)], ids=["to the end", "with a recovery"])
def test_a_frozen_level_gauge_is_left_out(run):
    frozen = replace_values(LEVEL, run, LEVEL.values[run.start])
    review = review_with(level=frozen)
    assert list_kinds(review) == [("level", "dead")]
    remaining = compute_measurements(review.site, "level", review.readings)
    assert remaining.times.tolist() == np.delete(LEVEL.times, run).tolist()


def test_a_level_that_rests_at_its_spillway_is_used():
    spilling = Series(LEVEL.times, np.minimum(LEVEL.values, np.quantile(LEVEL.values, 0.7)))
    assert set(list_kinds(review_with(level=spilling))) == {("level", "flat")}


def test_a_restart_after_the_declared_shifts_is_reported_and_added_to_them(tmp_path, caplog):
    (path := tmp_path / "site.toml").write_text(
        DAM.site_text.replace("[channels.crest]", "[channels.crest]\nshifts = [2016-06-01]")
    )
    site = read_site(path)
    review = review_data(site, DAM.readings | {"crest": restart_after_outage(CREST, 40)})
    review.log_changes()
    assert list_kinds(review) == [("crest", "rezero")] and review.site == site
    assert "missing from the point's `shifts`: crest" in caplog.text
    write_findings(path, review.findings, ["rezero"])
    assert read_site(path).channels["crest"].shifts == (
        *site.channels["crest"].shifts,
        review.findings[0].since,
    )


def test_a_conversion_ends_where_the_review_did(tmp_path):
    (path := tmp_path / "site.toml").write_text(DAM.site_text)
    readings = DAM.readings | {"drain": replace_values(DRAIN, slice(500, 700), 1000 * DRAIN.values[500:700])}
    write_findings(path, survey_data(DAM.site, readings, int(DRAIN.times[599])).findings, ["unit"])
    converted = compute_measurements(read_site(path), "drain", readings).values
    assert converted[:600] == pytest.approx(DRAIN.values[:600])
    assert converted[700:].tolist() == DRAIN.values[700:].tolist() != []
