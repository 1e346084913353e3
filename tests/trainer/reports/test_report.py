"""`damsight evaluate` on a simulated dam with no thermometer, in which most points are an edge case."""

import hashlib
import re
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tomli_w
from click.testing import CliRunner

from edge_runtime.readings import Series
from edge_runtime.times import DAY, YEAR
from tests.support.browser import DESKTOP, PHONE, browser, fits_viewport, open_page  # noqa: F401
from tests.support.training import MINIMAL_ARGUMENTS, MINIMAL_SETTINGS
from trainer.cli import main as group
from trainer.evaluation.backtest import run_backtests
from trainer.pipeline.train import Options
from trainer.reports.formatting import format_ratio
from trainer.reports.page import write_report
from trainer.reports.review import Review
from trainer.settings import Settings
from trainer.simulate import inject_step, simulate_dam
from trainer.simulate.dam import START

SPECIAL_CHARACTER_NAME = '=<b>$x^$ "Ü"</b>{{7*7}}' + "W" * 150


def run_evaluate(*arguments):
    return CliRunner().invoke(group, ["evaluate", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    dam = simulate_dam("rockfill", years=7, seed=3, spacing=7 * DAY)
    core = dam.readings["core"].slice_period(START + YEAR // 2)
    points = {
        "sound": core,
        "moved": inject_step(core, START + int(6.5 * YEAR), 4.0),
        "learnt": inject_step(core, START + int(4.7 * YEAR), 4.0),
        "shifted": inject_step(core, START + 2 * YEAR, 5.0),
        SPECIAL_CHARACTER_NAME: Series(core.times, np.full(len(core), 410.0)),
        "ended": core.slice_period(last=START + 3 * YEAR),
        "late": core.slice_period(START + 6 * YEAR),
        "rare": core[::40],
    }
    site = tomllib.loads(dam.site_text)
    site["channels"] = {"level": site["channels"]["level"]} | dict.fromkeys(points, site["channels"]["core"])
    directory = tmp_path_factory.mktemp("report")
    files = replace(
        dam, site_text=tomli_w.dumps(site), readings={"level": dam.readings["level"]} | points
    ).write_files(directory)
    result = run_evaluate(
        *files,
        "--out",
        directory / "r.html",
        "--origin",
        "2020-06-30",
        "--origin",
        "2018-12-31",
        *MINIMAL_ARGUMENTS,
    )
    assert result.exit_code == 0, result.output
    (directory / "printed").write_text(result.stdout, encoding="utf-8")
    return directory


def test_each_point_gets_the_verdict_that_its_history_calls_for(report_directory):
    verdicts = pd.read_csv(report_directory / "r-verdicts.csv", keep_default_na=False).set_index("point")
    for point, verdict, reason in [
        ("sound", "passes", "^$"),
        ("moved", "review", "in the back-tests, .*on 2021-07-.*Still in alarm at the end[^.]*.$"),
        ("learnt", "review", "has learnt from the readings after 2019-(09|10)-"),
        ("shifted", "review", r"1 lasting shift in the history as normal: \+[45]\.\d\d m around 2017-01"),
        ("ended", "untested", "0 readings in the test periods"),
        ("late", "untested", "Up to 2020-06-30 it had 0 valid readings"),
        ("rare", "not modelled", "needs 20. Only its fixed limits"),
    ]:
        assert verdicts.verdict[point] == verdict and re.search(reason, verdicts.reasons[point]), (
            verdicts.loc[point]
        )
    assert set(verdicts.index[:2]) == {"moved", "learnt"}
    assert verdicts.against_hst[["sound", f"'{SPECIAL_CHARACTER_NAME}"]].tolist() == ["better", "both exact"]
    assert re.search(r"sound +passes", (report_directory / "printed").read_text(encoding="utf-8"))


def test_the_accuracy_can_be_recomputed_from_the_predictions(report_directory):
    predictions = pd.read_csv(report_directory / "r-predictions.csv").query("point == 'sound'")
    accuracy = pd.read_csv(report_directory / "r-accuracy.csv").query("point == 'sound'")
    assert accuracy.method.tolist() == pd.read_csv(report_directory / "r-comparison.csv").method.tolist()
    assert accuracy.method.tolist() == ["HST", "HSTT", "expected", "last reading", "forecast"]
    for row in accuracy.itertuples():
        assert row.mae == pytest.approx(
            (predictions[row.method] - predictions.measured).abs().mean(), rel=1e-5
        )
    assert predictions.time.is_unique and (predictions.time > predictions.origin).all()
    assert sorted(predictions.origin.str[:10].unique()) == ["2018-12-31", "2020-06-30"]


def test_the_headline_is_the_median_and_the_worst_point(report_directory):
    ratios = pd.read_csv(report_directory / "r-verdicts.csv").rated_mse_over_hst
    row = pd.read_csv(report_directory / "r-comparison.csv").set_index("method").loc["expected"]
    assert [row.rated_median, row.rated_worst] == pytest.approx([ratios.median(), ratios.max()])
    assert f"{format_ratio(ratios.median())} <small>worst {format_ratio(ratios.max())}" in (
        report_directory / "r.html"
    ).read_text(encoding="utf-8")


def test_the_smallest_detected_step_lies_between_the_noise_and_the_injected_step(report_directory):
    assert 0.15 < pd.read_csv(report_directory / "r-sensitivity.csv").set_index("point").step["sound"] < 4
    assert 0.3 < pd.read_csv(report_directory / "r-sensitivity.csv").set_index("point").runaway["sound"] < 4


def test_no_cell_is_a_formula(report_directory):
    for path in report_directory.glob("r-*.csv"):
        text = pd.read_csv(path).select_dtypes(exclude=["number", "bool"])
        assert not any(str(cell).startswith(("=", "+", "-", "@")) for cell in text.to_numpy().ravel()), path
    assert f"'{SPECIAL_CHARACTER_NAME}" in set(pd.read_csv(report_directory / "r-parts.csv").point)


def test_the_page_works_offline_and_keeps_names_as_text(report_directory, browser):  # noqa: F811
    with open_page(browser, (report_directory / "r.html").as_uri(), DESKTOP) as page:
        assert "This dam is simulated" in page.inner_text("header")
        assert "there is no temperature" in page.inner_text("#model")
        assert not re.search(r"\b(nan|None|inf)\b", page.inner_text("body"))
        page.locator("#verdicts").get_by_role("link", name=SPECIAL_CHARACTER_NAME, exact=True).click()
        assert page.inner_text("article:target h3").startswith(SPECIAL_CHARACTER_NAME)
        assert page.locator("article img").count() == 10
        assert not page.locator("#teachers, #zones img, table.attention").count()  # only with --research
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 1000)")
        page.set_viewport_size(PHONE["viewport"])
        assert fits_viewport(page)
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 1009})  # A4, within the margins
        assert fits_viewport(page)


def test_a_model_file_is_identified_and_compared_with_the_back_tests(dam, tmp_path):
    options = Options(
        until=dam.trained_until, seed=5, settings=Settings(**MINIMAL_SETTINGS | {"teachers": 1})
    )
    evaluation = run_backtests(dam.site, dam.readings, options, origins=1, seeds=2)
    write_report(Review(evaluation, dam.model), tmp_path / "r.html", max_charted_points=1)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert hashlib.sha256(dam.model_file.read_bytes()).hexdigest() in page
    assert f"teachers is {MINIMAL_SETTINGS['teachers']} in the file, but 1 in the back-tests" in page
    assert page.count("measured against expected, and residuals") == 1
    assert evaluation.predictions.time.max() <= dam.trained_until

    assert set(evaluation.accuracy.seed) == {5, 6}
    comparison = evaluation.comparison.set_index("method")
    assert (
        comparison.best_seed["expected"]
        < comparison.mse_over_hst["expected"]
        < comparison.worst_seed["expected"]
    )
    row = comparison.loc["expected"]
    assert row.rated_median in (row.rated_median_best_seed, row.rated_median_worst_seed)
    assert row.rated_median_best_seed < row.rated_median_worst_seed
    assert comparison.best_seed["HSTT"] == comparison.worst_seed["HSTT"]


def test_no_input_is_overwritten_by_a_table(dam, tmp_path):
    (history := tmp_path / "dam-loads.csv").write_bytes(dam.history_file.read_bytes())
    result = run_evaluate(dam.site_file, history, "--out", tmp_path / "dam.html")
    assert result.exit_code == 2 and "dam-loads.csv is one of the inputs" in result.output


def test_another_dams_model_is_refused_before_any_training(dam, report_directory):
    result = run_evaluate(
        report_directory / "site.toml",
        report_directory / "history.csv",
        "--out",
        report_directory / "x.html",
        "--model",
        dam.model_file,
    )
    assert result.exit_code == 1 and "the model is for the site 'simulated-arch'" in result.output
