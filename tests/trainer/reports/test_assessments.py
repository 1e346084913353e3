"""The engineer's assessment and recommendations: recorded, printed, and carried into later reports."""

import pandas as pd
import pytest
from click.testing import CliRunner

from edge_runtime.cli import main as edge_main
from edge_runtime.readings import Reading
from edge_runtime.times import DAY, YEAR
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import PLAIN_SITE
from trainer.cli import main

READING_TIMES = range(50 * YEAR, 54 * YEAR, 30 * DAY)  # 2020 to 2023


def invoke(program, *arguments):
    return CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)


def run_report(directory, year, *arguments):
    period = "--from", f"{year}-01-01", "--until", f"{year}-12-31"
    return invoke(main, "report", *arguments, *period, "--out", directory / "r.html", "--charts", 0)


def read_statements(directory):
    return pd.read_csv(directory / "r-assessments.csv").fillna("")[["what", "id", "text"]].to_numpy().tolist()


@pytest.fixture
def files(tmp_path):
    (tmp_path / "site.toml").write_text(PLAIN_SITE)
    rows = (f"{pd.Timestamp(time, unit='ms')},400,50" for time in READING_TIMES)
    (tmp_path / "history.csv").write_text("\n".join(["time,level,P1", *rows]))
    return tmp_path / "site.toml", tmp_path / "history.csv", "--by", "Ana"


def test_a_report_from_files_carries_open_recommendations(tmp_path, files):
    statements = "--assessment", "<b>Sound.", "--recommend", "Clean the drain.", "--recommend", "Add a weir."
    for _ in range(2):  # a repeated command adds nothing
        assert "Recommendation R2 is recorded" in run_report(tmp_path, 2021, *files, *statements).output
    assert len((tmp_path / "site-assessments.jsonl").read_text().splitlines()) == 3
    assert "&lt;b&gt;Sound." in (tmp_path / "r.html").read_text()

    run_report(tmp_path, 2022, *files, "--close", "r1", "Cleaned in May.")
    assert read_statements(tmp_path) == [
        ["recommended", "R2", "Add a weir."],
        ["recommended", "R1", "Clean the drain."],
        ["recommendation closed", "R1", "Cleaned in May."],
    ]
    run_report(tmp_path, 2023, *files)
    assert read_statements(tmp_path) == [["recommended", "R2", "Add a weir."]]
    assert "still open" in (tmp_path / "r.html").read_text()
    run_report(tmp_path, 2020, *files)
    assert not read_statements(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--close", "R7", "Done."], "'R7' is not an open recommendation"), (["--assessment", " "], "empty")],
)
def test_nothing_is_recorded_if_one_statement_is_invalid(tmp_path, files, arguments, message):
    result = run_report(tmp_path, 2021, *files, "--recommend", "Add a weir.", *arguments)
    assert result.exit_code and message in result.output
    assert not (tmp_path / "site-assessments.jsonl").exists()


def test_a_damaged_log_is_named_and_kept(tmp_path, files):
    (log_file := tmp_path / "site-assessments.jsonl").write_text('\n{"at": "noon"}\n')
    result = run_report(tmp_path, 2021, *files, "--assessment", "Sound.")
    assert (
        result.exit_code
        and "site-assessments.jsonl, line 2" in result.output
        and "noon" in log_file.read_text()
    )


def test_a_gateway_logs_them_for_its_reports(tmp_path):
    with GatewayHarness(tmp_path, PLAIN_SITE) as gateway_harness:
        gateway_harness.ingest_readings([Reading("P1", time, 50) for time in READING_TIMES])
        gateway_harness.run_until_idle()
    for *arguments, note, message in [
        ("assess", "--for", "2021-12-31", "Sound.", "assessment is recorded"),
        ("recommend", "--for", "2021-12-31", "Clean the drain.", "R1 is recorded"),
        ("close-recommendation", "R1", "--time", "2022-05-01", "Cleaned.", "R1 is closed"),
        ("close-recommendation", "R1", "Again.", "the open ones are none"),
    ]:
        assert (
            message
            in invoke(edge_main, *arguments, "--note", note, "--by", "Ana", "--state", tmp_path).output
        )
    for year, expected_ids in ((2021, ["", "R1", "R1"]), (2022, ["R1", "R1"]), (2023, [])):
        run_report(tmp_path, year, "--state", tmp_path)
        assert [row[1] for row in read_statements(tmp_path)] == expected_ids
    assert (
        "nothing was recorded" in run_report(tmp_path, 2021, "--state", tmp_path, "--assessment", "x").output
    )
