"""A round's sheet on the command line: every row is stored, or listed with the reason why it is not."""

from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from edge_runtime.alerts.log import AlertLog
from edge_runtime.cli import main
from edge_runtime.store.store import open_store

HEADER = "date,channel,value,reader,remark\n"
TODAY = (datetime.now(UTC) - timedelta(days=2)).date()


@pytest.fixture
def run_round(gateway_state, tmp_path):
    def run_command(text, *options):
        (sheet := tmp_path / "sheet.csv").write_text(text)
        arguments = ["round", str(sheet), "--by", "bo", "--state", str(gateway_state), *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run_command


@pytest.fixture
def gateway_state(broker, start_gateway):
    return start_gateway("--broker", broker.url).state


def test_a_sheet_is_stored_or_listed_row_by_row(run_round, gateway_state):
    rows = [f"{TODAY} 08:00,P1,50.5,Ana,", f"{TODAY} 08:00,P2,,Ana,lid stuck", f"{TODAY} 09:00,P1,50,6,Ana"]
    rows += [f"{TODAY} 10:00,P1,5o.5,Ana,", f"{TODAY} 10:00,P9,1.5,Ana,", f"{TODAY} 11:00,P1,50.5,Ana,"]
    rows += [f"{TODAY} 11:00,P1,50.7,Ana,", *(f"2020-13-4{day},P1,50.5,Ana," for day in range(6))]
    for expected_summary in ("Stored 1 reading and 1 remark.", "2 repeated"):
        result = run_round(HEADER + "\n".join(rows) + "\n", "--save")
        summary, unsaved = result.output.split("11 of the readings were not stored:")
        assert result.exit_code == 1 and expected_summary in summary
        for reason in ("'6' in column 'reader'", "'5o.5' is not", "no such channel", "P1 = 50.7", "13-45"):
            assert reason in unsaved
    with open_store(gateway_state) as store:
        assert store.archive.get_series("P1").values.tolist() == [50.5]
        entries = [entry for _, entry in AlertLog(store.archive).iter_entries("P2")]
    assert [(e.by, e.note) for e in entries if e.event == "remarked"] == [("Ana", "lid stuck")]

    # The date order and the decimal mark are chosen by options, and --backdated accepts no typo.
    text = "date;P1;P2\n09/01/2020;40,215;500\n"
    assert "Add --dates." in run_round(text).output
    assert "Add --decimal." in run_round(text.replace(",", "."), "--dates", "day-first").output
    run_round("date,P2\n2020-01-08,50.5\n", "--save", "--backdated")
    output = run_round(text, "--dates", "day-first", "--decimal", ",", "--save", "--backdated").output
    assert "Stored 1 reading." in output and "P2 = 500" in output.split("were not stored:")[1]

    withdrawal = "withdraw", "P1", "--time", "2020-01-09", "--by", "bo", "--note", "wrong date"
    assert CliRunner().invoke(main, [*withdrawal, "--state", str(gateway_state)]).exit_code == 0
    result = run_round("date,P1\n2020-01-09,40.215\n", "--save", "--backdated")
    assert result.exit_code == 1 and "stored and then withdrawn" in result.output
