"""The commands that show and amend the record, and `feed`, against a real gateway and broker."""

import csv
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from edge_runtime.cli import main
from edge_runtime.errors import HistoryError
from edge_runtime.site.file import parse_site
from edge_runtime.store.schema import MIGRATIONS
from edge_runtime.store.store import open_store
from edge_runtime.web.sheet import SheetConventions
from edge_runtime.web.sheet_process import read_upload
from tests.support.gateway import SITE
from tests.support.releases import run_damsight

SHEET = "date,channel,value,reader,remark\n2020-01-01,P1,50,Ana,turbid water\n2020-01-01,P2,dry,Ana,\n"
SIGNATURE_OPTIONS = "--by", "bo", "--note", "a slip"


def run_edge_command(state, *arguments, status=0):
    result = CliRunner().invoke(main, [*map(str, arguments), "--state", str(state)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def read_csv_output(state, *arguments):
    return list(csv.DictReader(run_edge_command(state, *arguments).splitlines()))


def test_a_history_is_fed_a_round_entered_and_readings_amended(broker, start_gateway, tmp_path):
    (sheet := tmp_path / "sheet.csv").write_text(SHEET)
    (site_file := tmp_path / "site.toml").write_text(SITE)
    feed = "feed", site_file, sheet, "--broker", broker.url
    assert "no gateway has confirmed them" in run_damsight(*feed, "--wait", 0.1, status=1)
    gateway = start_gateway("--broker", broker.url)
    state = gateway.state
    assert "has taken all 2 readings" in run_damsight(*feed)
    assert [(r["value"], r["state"], r["by"], r["remark"]) for r in read_csv_output(state, "readings")] == [
        ("50.0", "", "Ana", "turbid water"),
        ("", "dry", "Ana", ""),
    ]
    sheet.write_text(SHEET.replace(",50,", ",51,") + "2020-01-02,P1,52,Bo,\n")
    assert "1 conflict, 1 repeated, 1 backdated" in run_edge_command(state, "round", sheet)
    assert "Stored 1 reading" in run_edge_command(state, "round", sheet, "--save", "--backdated", status=1)
    assert "has set aside 1 " in run_damsight(*feed, status=1)

    assert "plain number" in run_edge_command(state, "enter", "P2", "0_12", status=1)
    run_edge_command(state, "enter", "P1", "-540", "--time", "2020-01-03 09:00:07")
    gateway.wait_until_scored(3)
    run_edge_command(state, "correct", "P1", "54", "--time", "2020-01-03 09:00", *SIGNATURE_OPTIONS)
    run_edge_command(state, "withdraw", "P1", "--time", "2020-01-02", *SIGNATURE_OPTIONS)
    assert [
        (r["value"], r["earlier"]) for r in read_csv_output(state, "readings", "--from", "2020-01-02")
    ] == [
        ("", "52.0"),
        ("54.0", "-540.0"),
    ]
    assert [row["measured"] for row in read_csv_output(state, "scores", "--until", "2020-01-02")] == ["50"]
    gateway.kill()
    assert gateway.start().wait_until_scored(2).healthy
    output = run_edge_command(state, "record", "P1", "--on", "2020-01-03")
    assert "high 100, rate 9 in 12 hours" in output and "said before  alarm at -540" in output
    assert "no reading with an expected value" in run_edge_command(
        state, "rebaseline", "P1", *SIGNATURE_OPTIONS, status=1
    )


def test_a_state_directory_of_format_1_is_read_unchanged_and_migrated_by_its_first_correction(tmp_path):
    state = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/gateway", tmp_path / "state")
    before, scores = read_csv_output(state, "readings"), run_edge_command(state, "scores")
    (manual,) = [row for row in before if row["by"] == "engineer"]
    with open_store(state) as store:
        assert store.database.query_scalar("PRAGMA user_version") == 1
    run_edge_command(state, "correct", manual["channel"], "1.5", "--time", manual["time"], *SIGNATURE_OPTIONS)
    changed = [row for row in read_csv_output(state, "readings") if row not in before]
    assert changed == [manual | {"value": "1.5", "origin": "corrected: bo", "earlier": manual["value"]}]
    with open_store(state) as store:
        assert store.database.query_scalar("PRAGMA user_version") == len(MIGRATIONS)
        assert store.checkpoints.stale_channels.keys() <= {manual["channel"]}
    assert run_edge_command(state, "scores").endswith(scores)


def test_a_workbook_that_exceeds_the_memory_limit_fails_only_the_parser_process(tmp_path):
    import openpyxl

    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD20000"] = "far apart"
    workbook.save(tmp_path / "sparse.xlsx")
    with pytest.raises(HistoryError):
        read_upload(parse_site(SITE), (tmp_path / "sparse.xlsx").read_bytes(), SheetConventions())
