"""`damsight report` from a gateway's state, and from the hub's copy of it."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pandas as pd
import pytest
from click.testing import CliRunner

from edge_runtime.alerts.alert import LogEntry
from edge_runtime.readings import Reading
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, to_iso, to_millis
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import PLAIN_SITE, HubHarness, SimulatedUplink, build_heartbeat
from trainer.cli import main
from trainer.reports.periodic.changes import list_record_changes
from trainer.reports.periodic.period import Period

FIRST_OF_THIS_MONTH = datetime.now(UTC).replace(day=1, hour=12, minute=0, second=0, microsecond=0)
MONTH = (FIRST_OF_THIS_MONTH - timedelta(days=1)).replace(day=1)
DAYS = [to_millis(MONTH, UTC) + day * DAY for day in range(-20, (FIRST_OF_THIS_MONTH - MONTH).days)]
TYPO_TIME, LEAK_TIME = DAYS[25], DAYS[-3]


def run_report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def state_root(tmp_path_factory):
    """P1 is mistyped once, which Ana corrects. Later it passes its limit, which Rui acknowledges and raises."""
    directory = tmp_path_factory.mktemp("state")
    (directory / "edge").mkdir()
    with (
        GatewayHarness(directory / "edge", PLAIN_SITE) as gateway_harness,
        HubHarness(directory / "hub") as hub,
    ):
        for day in DAYS:
            p1 = 505 if day == TYPO_TIME else 120 if day >= LEAK_TIME else 50 + day % 7
            gateway_harness.ingest_readings(
                [Reading("level", day, 400 + day % 11), Reading("P1", day, p1), Reading("P2", day, 3)]
            )
            if day == TYPO_TIME:
                gateway_harness.run_until_idle()
                gateway_harness.execute_request(
                    "correct", channel="P1", time=TYPO_TIME, value=50.5, by="Ana", note="a slip"
                )
                gateway_harness.run_until_idle()
        gateway_harness.run_until_idle()
        alert = gateway_harness.open_alerts["behaviour", "P1"]
        gateway_harness.execute_request("act", verb="acknowledge", ids=[alert.id], by="Rui", note="on my way")
        gateway_harness.restart_gateway(PLAIN_SITE.replace("high = 100", "high = 130"))
        gateway_harness.run_until_idle()
        SimulatedUplink(gateway_harness, hub).exchange_heartbeat()
        hub.ingest_messages([build_heartbeat("undescribed")])
    return directory


@pytest.mark.parametrize("source", [["edge"], ["hub", "--site", "alto"]])
def test_the_report_attributes_actions_and_corrections(state_root, tmp_path, source):
    period = "--from", MONTH.date(), "--until", to_iso(int(time.time() * 1000) + DAY)[:10]
    result = run_report(
        "--state", state_root / source[0], *source[1:], *period, "--out", tmp_path / "r.html", "--charts", 1
    )
    assert result.exit_code == 0, result.output
    alerts = pd.read_csv(tmp_path / "r-alerts.csv").query("kind == 'behaviour' and channel == 'P1'")
    assert alerts["first"].iloc[0][:10] == to_iso(TYPO_TIME)[:10] and "120" not in alerts.reason.iloc[0]
    assert "acknowledged by Rui: on my way" in alerts.actions.iloc[-1]
    changes = pd.read_csv(tmp_path / "r-changes.csv").query("channel == 'P1'").set_index("what")
    assert changes.loc["corrected", ["detail", "by"]].tolist() == ["from 505 to 50.5: a slip", "Ana"]
    assert changes.detail.str.contains("100.* to .*130").tolist() == [False, True]
    scores = pd.read_csv(tmp_path / "r-scores.csv").query("point == 'P1'")
    assert (
        scores.measured.max() == 120 and (scores.status == "alarm").sum() == 3
    )  # scored against the limit in force at their time
    page = (tmp_path / "r.html").read_text()
    assert "<b>Acknowledged</b> by Rui" in page and "a slip" in page


def test_the_hub_writes_last_months_report_of_each_site_that_it_can(state_root, tmp_path):
    result = run_report(
        "--state", state_root / "hub", "--all", "--last", "month", "--out", tmp_path, "--charts", 0
    )
    assert result.exit_code == 1 and "undescribed: no report" in result.output
    (points,) = tmp_path.glob(f"alto/{MONTH.date()}-to-*-points.csv")
    assert pd.read_csv(points).status.tolist() == ["alarm", "not checked"]


def test_older_files_extend_the_record_without_restoring_a_corrected_value(state_root, tmp_path):
    rows = [
        f"{to_iso(day)},400,{1000 if day == TYPO_TIME else 60}"
        for day in (*range(DAYS[0] - 400 * DAY, DAYS[0], DAY), TYPO_TIME)
    ]
    (older_file := tmp_path / "older.csv").write_text("\n".join(["time,level,P1", *rows]))
    run_report(
        older_file,
        "--state",
        state_root / "edge",
        "--from",
        MONTH.date(),
        "--out",
        tmp_path / "r.html",
        "--charts",
        0,
    )
    highest = pd.read_csv(tmp_path / "r-extremes.csv").query("channel == 'P1' and kind == 'highest'")
    assert highest[["value", "earlier"]].to_numpy().tolist() == [[120, 60]]


def test_orders_and_interruptions_do_not_count_as_changes():
    events = ["order sent", "order carried out", "problem", "working again"]
    log = [LogEntry(5, event, note="(order 3f2a)") for event in events] + [
        LogEntry(6, "corrected", channel="P1", time=4, by="Ana", note="from 505 to 50.5"),
        LogEntry(7, "site file changed", channel="P1", note="channels.P1.limits.high from 100 to 130"),
        LogEntry(7, "site file changed", note="page.port from 80 to 81"),
    ]
    record = SimpleNamespace(period=Period(0, 9), log=log, site=parse_site(PLAIN_SITE), remarks=[])
    changes = list_record_changes(record)
    assert [change.what for change in changes if change.category == "edit"] == ["corrected", "limits changed"]
    assert len(changes) == 5 and not any(change.what.startswith("order") for change in changes)
