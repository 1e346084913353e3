"""Orders passed to a gateway directly. `scenarios/test_centre.py` sends them through a broker."""

import json
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from edge_runtime.actions import commands
from edge_runtime.actions.action import Result
from edge_runtime.alerts.log import AlertLog
from edge_runtime.cli import main
from edge_runtime.gateway import orders
from edge_runtime.gateway.configure import configure_site
from edge_runtime.protocol.orders import Edit
from edge_runtime.readings import Reading
from edge_runtime.site.file import read_site
from edge_runtime.store.outbox import Priority
from edge_runtime.times import HOUR
from tests.support.gateway import SITE, START, run_edge_command
from tests.support.gateway_harness import GatewayHarness
from tests.support.releases import SigningKey

RAISE_LIMIT_ARGUMENTS = {"edits": [Edit(("channels", "P1", "limits", "high"), "100", "120")], "note": "why"}


@pytest.fixture
def gateway_harness(tmp_path):
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.key = SigningKey(tmp_path / "key")
        yield gateway_harness


def submit_orders(harness, execute_request, *envelopes):
    """Process `envelopes` with `execute_request` as the request handler, and return the published receipts."""
    supervisor = SimpleNamespace(worker=harness.gateway)
    supervisor.recreate_worker = lambda: (
        harness.restart_gateway() or setattr(supervisor, "worker", harness.gateway)
    )
    order_handler = orders.OrderExecutor(supervisor, [harness.key.public_key], execute_request)
    for envelope in envelopes:
        order_handler.execute_order(supervisor.worker, envelope)
    return [json.loads(payload) for payload in harness.pop_published_payloads("receipts", Priority.ALERT)]


def test_an_order_that_fails_half_way_changes_nothing_and_is_not_tried_again(gateway_harness):
    def write_then_fail(request, writer):
        writer.ingest_readings([Reading("P1", START, 1.0)])
        raise KeyError(request.by)

    envelope = gateway_harness.key.sign_order(
        "alto", "duty", "enter", {"channel": "P1", "by": "someone else"}
    )
    first, again = submit_orders(gateway_harness, write_then_fail, envelope, envelope)
    assert first == again and (first["done"], first["answer"]) == (
        False,
        "the gateway could not do that: 'duty'",
    )
    assert not list(gateway_harness.store.archive.iter_raw_readings())
    assert [(e.event, e.by) for _, e in AlertLog(gateway_harness.store.archive).iter_entries()] == [
        ("order refused", "duty")
    ]


def test_invalid_orders_are_rate_limited_and_do_not_block_a_valid_order(gateway_harness):
    valid_order = gateway_harness.key.sign_order("alto", "duty", "enter", {"channel": "P1"})
    receipts = submit_orders(
        gateway_harness, lambda *_: Result("done"), *(b"%d" % number for number in range(100)), valid_order
    )
    assert [receipt["done"] for receipt in receipts] == [False] * orders.MAX_THROTTLED_RECEIPTS_PER_HOUR + [
        True
    ]
    assert (
        len(list(AlertLog(gateway_harness.store.archive).iter_entries()))
        == orders.MAX_THROTTLED_RECEIPTS_PER_HOUR + 1
    )


def test_an_order_does_not_put_into_force_what_someone_has_edited_on_site(gateway_harness, tmp_path):
    (path := tmp_path / "site.toml").write_text(SITE)
    in_force = read_site(path)
    path.write_text(edited := f"{SITE}[page]\nport = 1\n")
    [receipt] = submit_orders(
        gateway_harness,
        lambda *request: configure_site(*request, path, in_force),
        gateway_harness.key.sign_order("alto", "duty", "configure", RAISE_LIMIT_ARGUMENTS),
    )
    assert "edited on site" in receipt["answer"] and path.read_text() == edited


def test_a_gateway_that_is_restored_from_a_backup_carries_out_no_order_twice(
    gateway_harness, tmp_path_factory
):
    backup_directory, executed = tmp_path_factory.mktemp("backup") / "state", []
    run_edge_command(
        "backup", "--state", gateway_harness.store.database.path.parent, "--out", backup_directory
    )
    before = gateway_harness.key.sign_order("alto", "duty", "enter", {"channel": "P1"})
    submit_orders(gateway_harness, lambda *_: executed.append("first") or Result("done"), before)
    with GatewayHarness(backup_directory) as restored:
        restored.key = gateway_harness.key
        orders.get_restore_time(restored.gateway)
        time.sleep(0.01)
        after = gateway_harness.key.sign_order("alto", "duty", "enter", {"channel": "P1"})
        again, _ = submit_orders(
            restored, lambda *_: executed.append("second") or Result("done"), before, after
        )
    assert executed == ["first", "second"] and "restored from a backup" in again["answer"]


@pytest.mark.parametrize(("answer", "state"), [("n", "unacknowledged"), ("y", "shelved")])
def test_a_person_who_shelves_by_a_bare_id_is_shown_what_has_changed(
    gateway_harness, monkeypatch, answer, state
):
    monkeypatch.setattr(commands, "is_interactive", lambda: True)
    for hour, value in enumerate([101.0, 500.0]):
        gateway_harness.ingest_readings([Reading("P1", START + hour * HOUR, value)])
        gateway_harness.run_until_idle()
    [alert] = AlertLog(gateway_harness.store.archive).list_open_alerts()
    arguments = [
        alert.id,
        "--state",
        str(gateway_harness.store.database.path.parent),
        "--for",
        "1h",
        "--note",
        "why",
    ]
    assert "Now: ALARM P1: 500" in CliRunner().invoke(main, ["shelve", *arguments], input=answer).output
    assert [alert.state for alert in AlertLog(gateway_harness.store.archive).list_open_alerts()] == [state]


def test_a_second_acknowledgement_of_a_closed_alert_logs_its_note_once(gateway_harness):
    for hour, value in enumerate([101.0, *[95.0] * 6]):
        gateway_harness.ingest_readings([Reading("P1", START + hour * HOUR, value)])
        gateway_harness.run_until_idle()
    [alert] = [alert for alert in gateway_harness.open_alerts.values() if alert.state == "returned"]
    for note in ("seen", "inspected", "inspected", ""):
        gateway_harness.execute_request("act", verb="acknowledge", ids=[alert.id], by="ana", note=note)
    entries = AlertLog(gateway_harness.store.archive).iter_entries("P1")
    assert [entry.note for _, entry in entries if entry.by] == ["inspected", "seen"]
