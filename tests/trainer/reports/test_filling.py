"""`damsight evaluate --method pkma` on a simulated first filling."""

import pandas as pd
import pytest
from click.testing import CliRunner

from edge_runtime.model.tokens import LOADS, POINT_TOKENS
from tests.support.browser import DESKTOP, PHONE, browser, fits_viewport, open_page  # noqa: F401
from trainer.cli import main as group
from trainer.simulate import simulate_filling


@pytest.fixture(scope="module")
def filling():
    return simulate_filling(seed=0, sizes=(2, 2, 3, 2, 2))


@pytest.fixture(scope="module")
def report_directory(filling, tmp_path_factory):
    directory = tmp_path_factory.mktemp("filling")
    options = [
        "--method",
        "pkma",
        "--research",
        "--origins",
        1,
        "--charts",
        2,
        "--set",
        "forecast_epochs=3",
        "--set",
        "zones=5",
    ]
    arguments = ["evaluate", *filling[0].write_files(directory), "--out", directory / "r.html", *options]
    result = CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return directory


def test_the_papers_comparisons_are_made_and_none_that_needs_teachers(report_directory):
    ratios = pd.read_csv(report_directory / "r-comparison.csv").set_index("method").mse_over_hst
    assert ratios[["LSTM", "attention without zones", "PKMA"]].max() < ratios["last reading"] < 1
    assert ratios["forecast"] <= 1.001 * ratios["PKMA"]  # it uses PKMA only where that wins in validation
    assert "student alone" not in ratios and pd.read_csv(report_directory / "r-teachers.csv").empty


def test_a_point_attends_to_its_loads_and_its_zone(report_directory):
    zones = pd.read_csv(report_directory / "r-zones.csv").set_index("point").zone
    attention = pd.read_csv(report_directory / "r-attention.csv")
    neighbours = set(zones.index[zones == zones["crown_low_1"]]) - {"crown_low_1"}
    assert {"crown_low_2", "crown_low_3"} <= neighbours
    assert set(attention.query("point == 'crown_low_1'").input) - {*POINT_TOKENS, *LOADS} == neighbours
    assert attention.groupby(["point", "asking"]).weight.sum().tolist() == pytest.approx(
        [1] * attention.groupby(["point", "asking"]).ngroups, abs=1e-4
    )
    assert pd.read_csv(report_directory / "r-elbow.csv").query("chosen").zones.tolist() == [5]


def test_the_page_says_that_drift_is_not_checked_and_explains_the_zones(report_directory, browser):  # noqa: F811
    sensitivity = pd.read_csv(report_directory / "r-sensitivity.csv")
    assert set(sensitivity.drift_unknown) == {"not checked"} and sensitivity.step.median() < 1.5
    with open_page(browser, (report_directory / "r.html").as_uri(), DESKTOP) as page:
        assert "slow drift is not checked" in page.inner_text("#verdicts")
        assert "crown_low_1, crown_low_2" in page.inner_text("#zones table")
        assert page.locator("#zones img").count() == 1
        assert page.locator("table.attention").count() == 2
        assert page.locator("#teachers").count() == 0
        page.set_viewport_size(PHONE["viewport"])
        assert fits_viewport(page)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "pkma", "--research", "all"], "needs --method clmtkd"),
        (["--init-from", "MODEL", "--origin", "2019-12-31"], "has seen the test period after 2019-12-31"),
    ],
)
def test_options_that_would_mislead_are_refused_before_any_training(dam, tmp_path, options, message):
    options = [dam.model_file if argument == "MODEL" else argument for argument in options]
    arguments = ["evaluate", dam.site_file, dam.history_file, "--out", tmp_path / "r.html", *options]
    result = CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code != 0 and message in result.output
    assert not list(tmp_path.iterdir())
