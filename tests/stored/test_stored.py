"""Files from earlier versions must load without loss. The directories next to this file are never changed."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from edge_runtime.model.file import read_model
from edge_runtime.readings import Reading, Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.file import read_site
from edge_runtime.store.store import open_store
from edge_runtime.times import DAY
from export.hub.settings import read_settings
from tests.support.broker import Peer
from tests.support.gateway import as_messages, run_edge_command
from tests.support.hub import HubProcess, read_stored_history


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def old(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "old")


def test_a_gateway_goes_on_with_its_history_release_and_alarm(old, broker, start_gateway):
    options = "--broker", broker.url, "--trust", old / "signing.pub"
    gateway = start_gateway(*options, site=old / "site.toml", state=old / "gateway")
    status, before = gateway.wait_until_scored(1), (old / "scores.csv").read_text().splitlines()
    assert status.model_sha256 == read_model(old / "dam.model").sha256 and status.healthy
    assert gateway.read_scores_csv() == before
    (alert,) = json.loads(run_edge_command("alerts", "--json", "--state", gateway.state).stdout)
    assert (alert["channel"], alert["level"], alert["state"]) == ("crest", "alarm", "acknowledged")
    assert "on my way" in run_edge_command("log", "--state", gateway.state).stdout
    assert "manual: engineer" in run_edge_command("readings", "--state", gateway.state).stdout
    with Peer(broker.port) as logger:
        logger.publish_messages(as_messages([Reading("crest", status.newest_reading + DAY, 90)], status.site))
    gateway.wait_until_scored(len(before))
    assert ",alarm," in gateway.read_scores_csv()[-1]


def test_a_backup_can_still_be_opened_by_the_version_that_wrote_the_database(old):
    run_edge_command("backup", "--state", old / "gateway", "--out", old / "copy")
    original, copy = ((old / name / "gateway.sqlite").read_bytes() for name in ("gateway", "copy"))
    assert copy[60:64] == original[60:64]  # SQLite's user version


def test_the_model_expects_what_it_did(old, broker, start_gateway):
    start_gateway("--broker", broker.url, site=old / "site.toml", state=old / "gateway").stop()
    with open_store(old / "gateway") as store:
        scores = Monitor(read_site(old / "site.toml"), read_model(old / "dam.model")).score_readings(
            store.archive.get_readings()
        )
    before = csv.DictReader(io.StringIO((old / "scores.csv").read_text()))
    expected = [float(row["expected"] or "nan") for row in before]
    assert [score.expected for score in scores] == pytest.approx(expected, abs=1e-3, nan_ok=True)


def test_a_model_of_format_1_draws_the_band_that_it_did(old):
    before = pd.read_csv(old / "scores.csv").dropna(subset="expected")
    with open_store(old / "gateway") as store:
        monitor = Monitor(read_site(old / "site.toml"), read_model(old / "dam.model"))
        scores = pd.DataFrame(monitor.score_readings(store.archive.get_readings())).dropna(subset="expected")
    assert scores[["lower", "upper"]].to_numpy() == pytest.approx(
        before[["lower", "upper"]].to_numpy(), abs=1e-3
    )


@pytest.mark.parametrize(
    "old", [Path(__file__).with_name("format-1")], indirect=True
)  # the figures are its own
def test_a_checkpoint_keeps_its_alarm_until_the_point_comes_back(old):
    monitor = Monitor(read_site(old / "site.toml"), read_model(old / "dam.model"))
    with open_store(old / "gateway") as store:
        monitor.score_readings(store.archive.get_readings(only_loads=True))
        checkpoint = store.checkpoints.get_latest_before()
    monitor.restore_snapshot(checkpoint.snapshot)
    monitor.restore_snapshot(monitor.create_snapshot())
    # The crest had stepped by 20 mm, from an expected 12.4 mm. The third value would raise nothing by itself.
    crest = Series.from_arrays(checkpoint.time + DAY * np.arange(1, 7), [32.3, 32.4, 13.9, 14.0, 12.4, 12.3])
    scores = monitor.score_readings({"crest": crest})
    assert [score.status == "alarm" for score in scores] == [True] * 5 + [False]
    assert "stepped by +20.2 mm" in scores[0].reason


def test_a_hub_goes_on_with_all_that_it_kept(old, broker, start_gateway):
    assert read_settings(old / "hub.toml").page.port == 0
    site = start_gateway("--broker", broker.url, site=old / "site.toml", state=old / "gateway")
    name = site.get_status().site
    site.stop()
    with HubProcess(old, broker.url) as hub, open_store(old / "gateway") as store:
        assert hub.start().read_site_history(name) == read_stored_history(store.database, name)
        assert hub.read_fleet_rows()[name]["alarms"] == 1
