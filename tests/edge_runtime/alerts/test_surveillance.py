"""Failure modes, findings and the schedule, on a gateway that is called directly."""

import pytest
from msgspec.structs import replace

from edge_runtime.alerts.schedule import list_due_entries
from edge_runtime.clock import get_system_time
from edge_runtime.commissioning.checks import Checklist
from edge_runtime.errors import DamsightError, SiteError
from edge_runtime.readings import Reading
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR
from edge_runtime.web.views import build_overview
from tests.support.gateway_harness import GatewayHarness
from tests.support.surveillance import ROUTES, SITE

MODE, TOE = ("failure_mode", "internal-erosion"), ("inspection", "toe")
START = get_system_time() - 3 * HOUR


@pytest.fixture
def harness(tmp_path):
    with GatewayHarness(tmp_path, SITE + ROUTES, routes=True) as running:
        yield running


def send_readings(harness, second, **values):
    harness.ingest_readings([Reading(name, START + 1000 * second, value) for name, value in values.items()])
    harness.run_until_idle()


def inspect_item(harness, level, note="sand boil", item="toe", **fields):
    results = [{"item": item, "level": level, "note": note}]
    return harness.execute_request("inspect", by="Ada", results=results, **fields)


def get_mode(harness):
    return build_overview(harness.site, harness.store.archive, get_system_time())["failure_modes"][0]


def test_two_watches_in_the_harmful_direction_make_an_alarm_that_ends_with_them(harness):
    send_readings(harness, 0, weir=12.0, PZ1=5.0)
    assert MODE not in harness.open_alerts, "`total` is derived from `weir`, so it is not independent"
    assert not harness.pop_notifications("duty")
    (watch,) = harness.pop_notifications("geotechnics")
    assert "internal-erosion" in watch.headline and watch.action == "Read daily."

    send_readings(harness, 1, PZ1=12.0)
    (alarm,) = harness.pop_notifications("duty")
    assert alarm.headline.startswith("ALARM Lac Noir: internal-erosion: independent evidence")
    assert alarm.action == "Call the chief engineer." and "watch, weir" in alarm.body
    harness.restart_gateway()
    harness.run_until_idle()
    assert harness.open_alerts[MODE].active and not harness.pop_notifications("duty")

    for second in (2, 2 * HOUR // 1000):  # a limit stays latched for an hour
        send_readings(harness, second, PZ1=5.0)
    assert harness.open_alerts[MODE].state == "returned"


def test_a_departure_in_the_other_direction_is_no_evidence_and_gets_no_action(harness):
    send_readings(harness, 0, weir=0.5, PZ1=0.5)
    send_readings(harness, 1, weir=5.0, PZ1=5.0)
    assert MODE not in harness.open_alerts
    assert harness.open_alerts["behaviour", "weir"].action == ""
    mode = get_mode(harness)
    assert mode["state"] == "unrated" and "weir: watch, in the other direction" in mode["remarks"]


@pytest.mark.parametrize("edited_site", [SITE.replace('"PZ1", ', ""), SITE.partition("[failure_modes")[0]])
def test_an_edit_of_the_failure_mode_disputes_its_alarm_until_a_person_accepts(harness, edited_site):
    send_readings(harness, 0, weir=12.0, PZ1=12.0)
    for _ in range(2):
        harness.restart_gateway(edited_site)
        harness.run_until_idle()
    alert = harness.open_alerts[MODE]
    assert alert.active and alert.disputed
    harness.execute_request("act", by="Ada", note="reviewed", verb="accept", ids=[alert.id])
    assert MODE not in harness.open_alerts


def test_a_finding_adds_to_an_instrument_and_stays_until_a_later_inspection(harness):
    inspect_item(harness, "watch", time=START)
    assert "already" in inspect_item(harness, "watch", time=START)
    assert get_mode(harness)["state"] == "watch"
    send_readings(harness, 0, PZ1=12.0)
    assert get_mode(harness)["state"] == "alarm"
    for time in (START - HOUR, START + DAY):
        assert "stays open" in inspect_item(harness, "normal", "", time=time)
    harness.restart_gateway()
    harness.run_until_idle()
    assert harness.open_alerts[TOE].active

    inspect_item(harness, "normal", "dry again")
    harness.restart_gateway()
    harness.run_until_idle()
    assert TOE not in harness.open_alerts and not harness.open_alerts[MODE].active


def test_a_worse_or_different_finding_is_told_even_if_late_or_shelved(harness):
    inspect_item(harness, "alarm")
    harness.pop_notifications()
    for level, note in (("alarm", "twice as large"), ("emergency", "carries sand")):
        alert_id = harness.open_alerts[TOE].id
        harness.execute_request("act", by="Bo", note=note, verb="shelve", duration=DAY, ids=[alert_id])
        inspect_item(harness, level, note, time=START - DAY)
        message = harness.pop_notifications()[-1]
        assert message.headline.startswith(level.upper()) and note in message.headline
    assert message.action == "Lower the reservoir."

    with pytest.raises(DamsightError, match="later finding"):
        harness.execute_request("close_finding", by="Bo", note="repaired", item="toe", time=START)
    harness.execute_request("close_finding", by="Bo", note="repaired", item="toe")
    assert TOE not in harness.open_alerts


def test_an_invalid_result_hides_no_other_finding(harness):
    results = [{"item": "tow", "level": "normal"}, {"item": "spillway", "level": "alarm", "note": "blocked"}]
    answer = harness.execute_request(
        "inspect", by="Ada", results=[*results, {"item": "toe", "level": "watch"}]
    )
    assert answer["refused"] == ["tow", "toe"] and "is it toe" in answer["message"]
    assert list(harness.open_alerts) == [("inspection", "spillway")]


def test_a_lost_finding_is_raised_again_from_the_log_or_restored_by_the_hub(harness):
    inspect_item(harness, "alarm")
    inspect_item(harness, "alarm", item="weir")
    alarm = harness.open_alerts["inspection", "weir"]
    harness.database.execute("DELETE FROM alerts")
    harness.restart_gateway()
    with harness.gateway.transaction():
        harness.gateway.alert_engine.restore_alert(replace(alarm, news=""))
    harness.run_until_idle()
    assert harness.open_alerts[TOE].active and harness.open_alerts[alarm.key].active


def test_a_reader_raises_a_finding_with_a_reading(harness):
    reading = {"channel": "weir", "value": 5.0, "time": START, "note": "muddy, sand boil at toe"}
    harness.execute_request("round", by="Ada", readings=[reading | {"finding": "alarm"}])
    assert "sand boil" in harness.pop_notifications()[0].headline


def test_a_turbid_flow_outlasts_a_logger_and_ends_by_a_person(harness):
    def enter_reading(second, **fields):
        harness.execute_request(
            "enter", by="Ada", channel="weir", value=5.0, time=START + 1000 * second, **fields
        )
        harness.run_until_idle()

    key = ("turbid", "weir")
    enter_reading(0, state="turbid")
    send_readings(harness, 1, weir=5.0, PZ1=12.0)
    assert harness.open_alerts[key].active and harness.open_alerts[MODE].active
    enter_reading(2)
    assert key not in harness.open_alerts
    with pytest.raises(DamsightError, match="another time"):
        enter_reading(2, state="turbid")

    enter_reading(3, state="turbid")
    harness.execute_request("close_finding", by="Bo", note="after rain", item="weir")
    harness.restart_gateway()
    harness.run_until_idle()
    assert key not in harness.open_alerts


def test_items_and_manual_channels_become_due_and_overdue(harness):
    def list_statuses(days):
        now = START + days * DAY
        return [
            (e.name, e.get_status(now)) for e in list_due_entries(harness.site, harness.store.archive, now)
        ]

    assert list_statuses(0) == [("toe", "overdue"), ("weir", "overdue")]
    inspect_item(harness, "normal", time=START - 2 * DAY)
    send_readings(harness, 0, weir=5.0)
    assert list_statuses(1) == []
    assert list_statuses(6) == [("toe", "overdue"), ("weir", "due")]


def test_check_names_the_points_in_no_failure_mode():
    Checklist(parse_site(SITE), (lines := []).append)
    assert any(line.endswith("in no failure mode: crest") for line in lines)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"PZ1", ', '"PZ9", ', "failure_modes.internal-erosion: `channels` names 'PZ9'"),
        ('["toe"]', '["heel"]', "`inspection_items` names 'heel'"),
        ('{ weir = "up" }', '{ crest = "up" }', "`directions` names 'crest'"),
        ("actions =", 'route = "x"\nactions =', "`route` names 'x'"),
        ("{ watch =", "{ wach =", "internal-erosion.actions: unknown key"),
    ],
)
def test_a_mistake_in_a_failure_mode_is_named(old, new, message):
    with pytest.raises(SiteError, match=message):
        parse_site(SITE.replace(old, new))
