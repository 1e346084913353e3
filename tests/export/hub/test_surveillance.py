"""Findings and photos at the hub, and in a report from its copy."""

import os

import pytest
from click.testing import CliRunner

from edge_runtime.clock import get_system_time
from edge_runtime.photos import JPEG_SIGNATURE
from edge_runtime.readings import Reading
from edge_runtime.store.archive import Archive
from edge_runtime.store.photos import PhotoTable
from edge_runtime.store.sites import read_description
from edge_runtime.times import DAY, to_iso
from edge_runtime.web.views import build_overview
from export.hub.disk import enforce_size_limit
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import HubHarness, SimulatedUplink
from tests.support.surveillance import SITE
from trainer.cli import main

NOW, PHOTO = get_system_time(), JPEG_SIGNATURE + os.urandom(50_000)


@pytest.fixture
def hub(tmp_path):
    """PZ1 is on watch, the weir has not been read for ten days, and an inspection found a wet area."""
    (tmp_path / "edge").mkdir()
    with GatewayHarness(tmp_path / "edge", SITE) as gateway, HubHarness(tmp_path / "hub") as running:
        gateway.ingest_readings([Reading("weir", NOW - 10 * DAY, 0.5), Reading("PZ1", NOW - DAY, 12.0)])
        results = [{"item": "toe", "level": "watch", "note": "wet <i>area"}]
        gateway.execute_request("inspect", by="Ada", results=results, time=NOW - 2 * DAY)
        gateway.execute_request("photo", by="Ada", item="toe", time=NOW - 2 * DAY, content=PHOTO)
        gateway.run_until_idle()
        SimulatedUplink(gateway, running).exchange_heartbeat()
        yield running


def test_the_hub_shows_the_failure_mode_and_the_photo_until_its_disk_is_full(hub):
    archive = Archive(hub.database, "Lac Noir")
    overview = build_overview(read_description(hub.database, "Lac Noir"), archive, NOW)
    assert [(mode["state"], len(mode["evidence"])) for mode in overview["failure_modes"]] == [("alarm", 2)]
    ((photo_id,),) = overview["finding_photos"].values()
    assert PhotoTable(archive).read_photo(photo_id) == PHOTO
    with hub.hub.transaction():
        enforce_size_limit(hub.database, hub.hub.intake, 1, float("inf"), NOW)
    assert PhotoTable(archive).read_photo(photo_id) is None
    assert any("1 of the oldest photos" in entry.note for entry in hub.read_log("Lac Noir"))


def test_the_report_opens_with_the_failure_modes(hub, tmp_path):
    arguments = ["report", "--state", hub.state, "--site", "Lac Noir", "--out", tmp_path / "report.html"]
    arguments += ["--from", to_iso(NOW - 20 * DAY)[:10]]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    modes, _, rest = (tmp_path / "report.html").read_text().partition("2. Summary")
    modes = modes.partition("1. Failure modes")[2]
    assert "Call the chief engineer." in modes and "wet &lt;i&gt;area (Ada)" in modes
    assert "PZ1, watch since" in modes and "weir, watch" not in modes
    assert "<dt>Overdue</dt><dd>weir" in " ".join(rest.split())
