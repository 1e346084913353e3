"""The main job on two real dams' untouched files, with default settings."""

import subprocess
from statistics import geometric_mean

import numpy as np
import pandas as pd
import pytest

from edge_runtime.site.file import read_site
from tests.support.icold_dam import DEFORMATION, compute_mse_ratio_to_hst, get_year_end
from tests.support.releases import run_damsight
from tests.support.training import MINIMAL_ARGUMENTS
from trainer.history import read_history


def test_the_plain_install_has_no_torch_and_says_which_extra_is_missing(plain):
    result = subprocess.run([plain / "damsight", "train"], capture_output=True, text=True)
    assert result.returncode == 1 and 'pip install ".[train]"' in result.stderr
    assert not [
        path for path in plain.parent.glob("lib/*/site-packages/*") if path.name in ("torch", "pandas")
    ]


@pytest.mark.parametrize("command", ["hub", "fleet", "keygen", "publish", "rollback", "trust"])
def test_the_plain_install_has_the_hub_and_the_release_commands(plain, command, tmp_path):
    module = f"import export.commands.{command}, export.hub.service, export.hub.fleet, export.release.rollout"
    subprocess.run([plain / "python", "-c", module], check=True, cwd=tmp_path, env={})
    arguments = ["--out", tmp_path / "keys"] if command == "keygen" else ["--help"]
    subprocess.run([plain / "damsight", command, *arguments], check=True, capture_output=True, env={})


def test_icold_from_the_workbook_to_a_gateway_of_the_plain_install(
    shared, plain, broker, start_gateway, tmp_path
):
    workbook = shared / "data/icold2022/ThemeA_data_fmt03.xlsx"
    site, model, out = (tmp_path / name for name in ("site.toml", "dam.model", "scores.csv"))
    run_damsight("init", workbook, "--out", site, "--timezone", "UTC")
    run_damsight("train", site, workbook, "--out", model, "--until", "2008-12-31")
    run_damsight("replay", site, model, workbook, "--out", out, "--from", "2009-01-01")
    gateway = start_gateway(
        "--broker", broker.url, "--model", model, site=site, program=[plain / "damsight-edge"]
    )
    run_damsight("feed", site, workbook, "--broker", broker.url, "--from", "2009-01-01")

    readings = read_history(site_config := read_site(site), [workbook])
    gateway.wait_until_scored(
        count := sum(len(readings[name].slice_period(get_year_end(2008))) for name in site_config.points)
    )
    assert gateway.read_scores_csv() == out.read_text().splitlines()
    scores = pd.read_csv(out)
    assert len(scores) == count and np.isfinite(scores[["expected", "lower", "upper", "forecast"]]).all(
        axis=None
    )
    ratios = [
        compute_mse_ratio_to_hst(readings, n, get_year_end(2008), scores[scores.point == n].expected)
        for n in DEFORMATION
    ]
    assert geometric_mean(ratios) < 0.6


def test_belo_montes_piezometer_is_in_alarm_from_the_first_reading_of_its_jump(shared, tmp_path):
    files = [
        shared / "data/belo-monte" / name for name in ("leituras_bvsa.csv", "nivel_dagua_reservatorio.csv")
    ]
    site, model, out = (tmp_path / name for name in ("site.toml", "dam.model", "scores.csv"))
    run_damsight("init", *files, "--out", site)
    run_damsight("train", site, *files, "--out", model, "--until", "2018-10-31", *MINIMAL_ARGUMENTS)
    run_damsight("replay", site, model, *files, "--out", out, "--from", "2018-11-01")
    scores = pd.read_csv(out).query("point == 'PZ-BM-BV-52 Cota Piezométrica' and time < '2020'")
    assert list(scores.status[:2]) == ["normal", "alarm"] and scores.time.iloc[1].startswith("2018-11-12")
    assert set(scores.status[2:]) == {"alarm"}
