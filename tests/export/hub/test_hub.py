"""A hub that ingests the outbox messages of real gateways."""

import json
import random
import re
import zlib

import msgspec
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge_runtime.alerts.alert import Action, Alert, Condition, LogEntry
from edge_runtime.alerts.log import AlertLog
from edge_runtime.cli import main as edge_group
from edge_runtime.clock import get_system_time
from edge_runtime.protocol.messages import encode_scores
from edge_runtime.protocol.release import Report, UpdateStatus
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.store.archive import Archive
from edge_runtime.times import DAY, HOUR, MINUTE, YEAR
from export.hub.fleet import format_fleet_table, read_fleet
from export.hub.settings import ExpectedSite, HubError, HubSettings
from export.hub.site_source import SiteSource
from tests.support.gateway import START, generate_scans
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import (
    PLAIN_SITE,
    HubHarness,
    advance_hub_clock,
    build_heartbeat,
    build_model_age_fields,
    drain_outbox,
    read_stored_history,
)
from tests.support.releases import run_damsight

TOO_HIGH = Reading("P1", START + 40 * HOUR, 101.0)


@pytest.fixture
def hub(tmp_path):
    with HubHarness(tmp_path / "hub") as gateway_harness:
        yield gateway_harness


@pytest.fixture
def gateway(tmp_path):
    with GatewayHarness(tmp_path, PLAIN_SITE) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(40))
        gateway_harness.run_until_idle()
        yield gateway_harness


def trigger_alarm(gateway):
    gateway.ingest_readings([TOO_HIGH])
    gateway.run_until_idle()
    return drain_outbox(gateway)


def get_active_hub_alerts(hub):
    return sorted(alert.key for alert in hub.hub.active_alerts.open.values() if alert.active)


def test_duplicated_and_reordered_messages_give_the_gateways_data(hub, gateway):
    gateway.ingest_readings([Reading("P2", START + HOUR // 2, 1000.0)])  # late, so that scores are made again
    messages = trigger_alarm(gateway) * 2
    random.Random(0).shuffle(messages)
    for message in messages:
        hub.ingest_messages([message])
        hub.restart_hub()
    assert read_stored_history(hub.database, "alto") == read_stored_history(gateway.database, "alto")
    assert Archive(hub.database, "alto").get_counts()[:2] == (122, 82)
    assert sorted(hub.read_log()) == sorted(
        entry for _, entry in AlertLog(gateway.store.archive).iter_entries()
    )
    assert hub.read_fleet_rows()["alto"].alarms == 1 and not hub.hub.store.quarantine.refused_count


def test_an_alert_that_comes_again_does_not_undo_its_end(hub, gateway):
    raised = trigger_alarm(gateway)
    gateway.ingest_readings(generate_scans(10, TOO_HIGH.time + DAY))
    gateway.run_until_idle()
    hub.ingest_messages([*raised, *drain_outbox(gateway), *raised])
    row = hub.read_fleet_rows()["alto"]
    assert (row.alarms, row.watches) == (0, 1) and row.remarks[0].startswith("over: P1")


def test_an_emergency_leads_the_fleet(hub, gateway, tmp_path):
    (state := tmp_path / "zeta").mkdir()
    with GatewayHarness(
        state, 'name = "zeta"\ntimezone = "UTC"\nchannels.P1 = { role = "point" }'
    ) as failing:
        failing.ingest_readings(
            [Reading("P1", START + day * DAY, day + 1.5 ** (day - 30)) for day in range(45)]
        )
        failing.run_until_idle()
        hub.ingest_messages(drain_outbox(failing))
    hub.ingest_messages(trigger_alarm(gateway))
    rows = read_fleet(hub.hub.store.database)
    assert [(row.site, row.state, row.emergency) for row in rows] == [
        ("zeta", "alarm", True),
        ("alto", "alarm", False),
    ]
    assert format_fleet_table(rows, get_system_time()).splitlines()[1].split()[:2] == ["zeta", "EMERGENCY"]


def test_a_message_counts_only_for_the_site_of_its_topic(hub, gateway):
    messages = [*trigger_alarm(gateway), build_heartbeat("alto")]
    hub.ingest_messages((topic.replace("alto", "baixo"), payload) for topic, payload in messages)
    assert list(hub.read_fleet_rows()) == ["baixo"] and hub.read_fleet_rows()["baixo"].alarms == 0
    assert {r.reason for r in hub.hub.store.quarantine.get_refusals()} == {
        "it names the site 'alto' but came on the topic of 'baixo'"
    }


EDGE_CASE_VALUES = st.sampled_from(
    [None, True, -1, 2**63, 10**30, 1e308, "", "x" * 300, "\0", "nan", [], {}, [[]]]
)


def iter_json_slots(value):
    keys = value if isinstance(value, dict) else range(min(len(value), 12)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from iter_json_slots(value[key])


@pytest.fixture
def samples(gateway):
    update_state = UpdateStatus(release=Report("1", "refused", "worse"))
    return dict(
        [
            *trigger_alarm(gateway),
            build_heartbeat("alto", updates=update_state, heartbeat=1, **build_model_age_fields(1)),
        ]
    )


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_no_value_in_a_message_stops_the_hub_or_its_view(hub, samples, data):
    topic = sorted(samples)[data.draw(st.integers(0, len(samples) - 1))]
    message = json.loads(samples[topic])
    slots = list(iter_json_slots(message))
    container, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    container[key] = data.draw(EDGE_CASE_VALUES)
    hub.ingest_messages([build_heartbeat("alto"), (topic, json.dumps(message).encode())])
    hub.run_periodic_tasks()
    rows = read_fleet(hub.hub.store.database)
    assert "alto" in format_fleet_table(rows, get_system_time())
    assert "alto" in {row.site for row in rows}


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (("damsight/alto/readings", b"{"), "truncated"),
        (("damsight/alto/scores", b'{"format": 2}'), "format"),
        (("damsight/alto/status", b" " * 70_000), "bytes at most"),
        (("damsight/alto/answer", b"{}"), "not compressed"),
        (("damsight/alto/answer", zlib.compress(b" " * 2**25)), "unpacks to more than"),
        (("damsight/alto/log", b'{"format": 1, "log": [[1e99]]}'), "Expected"),
        (build_heartbeat("hub"), "the hub's own"),
        (build_heartbeat("a\x1b[2J"), "printable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_message_is_quarantined_and_the_next_is_stored(hub, message, reason):
    hub.ingest_messages([message, build_heartbeat("baixo")])
    assert (
        list(hub.read_fleet_rows()) == ["baixo"]
        and reason in hub.hub.store.quarantine.get_refusals()[0].reason
    )


def test_a_silent_gateway_is_an_alarm_until_it_is_heard_again(hub):
    hub.ingest_messages([build_heartbeat("alto"), build_heartbeat("slow", heartbeat=HOUR)])
    with advance_hub_clock(14 * MINUTE):
        hub.run_periodic_tasks()
        assert get_active_hub_alerts(hub) == []
    with advance_hub_clock(16 * MINUTE):
        hub.run_periodic_tasks()
        hub.restart_hub()
        hub.ingest_messages(
            [build_heartbeat("alto")], retained=True
        )  # a retained heartbeat does not count as contact
        hub.run_periodic_tasks()
        assert (
            get_active_hub_alerts(hub) == [("contact", "alto")]
            and hub.read_fleet_rows()["alto"].state == "silent"
        )
        hub.ingest_messages([build_heartbeat("alto")])
        hub.run_periodic_tasks()
        assert get_active_hub_alerts(hub) == [] and hub.read_fleet_rows()["alto"].state == "normal"
    assert [entry.event for entry in hub.read_log("hub")] == ["raised", "returned"]
    assert [entry.event for entry in hub.read_log()] == ["gateway silent", "gateway heard again"]
    with advance_hub_clock(3 * HOUR + MINUTE):
        hub.run_periodic_tasks()
    assert ("contact", "slow") in get_active_hub_alerts(hub)


def test_a_gateway_that_cannot_score_is_not_normal(hub):
    hub.ingest_messages([build_heartbeat("alto", problems={"disk": "it is full"})])
    assert hub.read_fleet_rows()["alto"].state == "unrated"


def test_an_expected_gateway_that_never_connects_is_silent(tmp_path):
    with (
        HubHarness(tmp_path, HubSettings(sites={"alto": ExpectedSite(silent_after=MINUTE)})) as hub,
        advance_hub_clock(2 * MINUTE),
    ):
        hub.run_periodic_tasks()
        assert (hub.read_fleet_rows()["alto"].state, hub.read_fleet_rows()["alto"].heard) == ("silent", None)


def test_a_reception_failure_raises_no_silence_alarms(hub):
    hub.ingest_messages([build_heartbeat("alto"), build_heartbeat("baixo")])
    with advance_hub_clock(HOUR):
        hub.run_periodic_tasks("the broker is down", state_duration=HOUR)
        assert get_active_hub_alerts(hub) == [("deaf", "")]
        hub.run_periodic_tasks(state_duration=0)  # the broker has not delivered its queue yet
        assert get_active_hub_alerts(hub) == []


def test_the_recent_error_is_one_for_a_sound_model_forgets_and_follows_a_correction(hub):
    rng = random.Random(0)

    def compute_error_after(hours, spread, revision=1):
        scores = [Score(t * HOUR, "P", rng.gauss(0, spread), 0, -1.96, 1.96, 0, "normal") for t in hours]
        hub.ingest_messages(
            ("damsight/alto/scores", payload) for payload in encode_scores(scores, revision, None)
        )
        hub.run_until_idle()
        return hub.read_fleet_rows()["alto"].error

    assert compute_error_after(range(500), 5) == pytest.approx(5, rel=0.15)
    assert compute_error_after(range(500, 1000), 1) == pytest.approx(1, rel=0.15)
    assert compute_error_after(range(990, 1000), 60, revision=2) > 5
    assert compute_error_after(range(990, 1000), 1, revision=3) == pytest.approx(1, rel=0.15)


def test_a_backlog_defers_the_recent_error_and_not_an_alarm(hub, gateway):
    [payload] = encode_scores([Score(HOUR, "P", 2, 0, -1.96, 1.96, 0, "normal")], 1, None)
    hub.ingest_messages([*trigger_alarm(gateway), ("damsight/alto/scores", payload)])
    hub.run_periodic_tasks(has_backlog=True)
    row = hub.read_fleet_rows()["alto"]
    assert (row.alarms, row.error) == (1, None)
    hub.run_periodic_tasks()
    assert hub.read_fleet_rows()["alto"].error == pytest.approx(2, rel=0.01)


def test_an_open_alarm_has_the_figures_of_the_latest_score(hub, gateway):
    hub.ingest_messages(trigger_alarm(gateway))
    gateway.ingest_readings([Reading("P1", TOO_HIGH.time + HOUR, 100.5)])
    gateway.run_until_idle()
    hub.ingest_messages(message for message in drain_outbox(gateway) if "/alerts/" not in message[0])
    assert "100.5 is above" in hub.read_fleet_rows()["alto"].remarks[0]


def test_a_dam_that_moved_comes_first_and_each_row_says_who_has_it(hub, gateway):
    def build_alert_message(site, kind, level):
        condition = Condition(
            check=kind, channel="T", kind=kind, level=level, time=1, cause="band", reason="why"
        )
        raised = Alert(id="1", site=site, condition=condition, since=1, peak=level, announced=1, reminded=1)
        published = {"format": 1, "record": raised, "log": [LogEntry(1, "raised", "1")]}
        return f"damsight/{site}/alerts/1", msgspec.json.encode(published)

    hub.ingest_messages([*trigger_alarm(gateway), build_alert_message("a broken one", "instrument", "alarm")])
    hub.ingest_messages([build_alert_message("moving", "behaviour", "watch")])
    assert [(row.site, row.handling) for row in hub.read_fleet_rows().values()] == [
        (site, "unacknowledged") for site in ("alto", "moving", "a broken one")
    ]
    with gateway.gateway.transaction():
        [open_alert] = gateway.gateway.annunciator.active_alerts.open.values()
        gateway.gateway.annunciator.apply_action(Action("acknowledge", [open_alert.id], "duty"), 1)
    hub.ingest_messages(drain_outbox(gateway))
    with advance_hub_clock(HOUR):
        hub.run_periodic_tasks()
    table = format_fleet_table(list(hub.read_fleet_rows().values()), get_system_time())
    assert re.search(r"alto +alarm, silent +acknowledged by duty", table) and "alarm (instrument)" in table


def test_no_site_is_normal_while_the_hub_hears_nothing(hub):
    hub.ingest_messages([build_heartbeat("alto")])
    assert [hub.read_fleet_rows(is_receiving)["alto"].state for is_receiving in (True, False)] == [
        "normal",
        "unknown",
    ]


def test_a_release_with_a_wrong_key_does_not_leave_the_last_one_on_the_sites_page(hub):
    updates = UpdateStatus(release=Report("1", "activated"), refusal=Report("2", "refused", "an unknown key"))
    hub.ingest_messages([build_heartbeat("alto", updates=updates)])
    _, checks = SiteSource(
        hub.state, hub.settings.timezone, hub.read_fleet_rows()["alto"].id, None
    ).check_health()
    assert [check[1:3] for check in checks if check.name == "Release"] == [(False, "refused: an unknown key")]


def test_a_forgotten_site_stays_away_until_its_gateway_calls(hub):
    hub.ingest_messages([build_heartbeat("altoo")])
    with advance_hub_clock(HOUR):
        hub.run_periodic_tasks()
        with hub.hub.transaction():
            hub.hub.forget_site("altoo", "duty", "mistyped")
        hub.restart_hub()
        hub.ingest_messages([build_heartbeat("altoo")], retained=True)
        hub.run_periodic_tasks()
    assert (hub.read_fleet_rows(), get_active_hub_alerts(hub)) == ({}, [])
    assert ("site removed", "duty", "mistyped") in [(e.event, e.by, e.note) for e in hub.read_log("altoo")]
    with pytest.raises(HubError, match="no site 'altoo'"):
        hub.hub.forget_site("altoo", "duty", "again")
    hub.ingest_messages([build_heartbeat("altoo")])
    assert list(hub.read_fleet_rows()) == ["altoo"]


def test_the_edge_commands_read_a_site_from_the_hubs_directory(hub, gateway):
    hub.ingest_messages(trigger_alarm(gateway))

    def get_output(command, state, *options):
        return CliRunner().invoke(edge_group, [command, "--state", str(state), *options]).output

    for command in ("scores", "readings", "alerts", "log"):
        assert get_output(command, hub.state, "--site", "alto") == get_output(command, gateway.state)
        assert "is it alto?" in get_output(command, hub.state, "--site", "altoo")
    assert "say which site with --site" in get_output("scores", hub.state)
    assert "The hub itself has no open alerts.\nThe dams' alerts are not" in get_output("alerts", hub.state)
    assert "holds the site 'alto'" in get_output("scores", gateway.state, "--site", "baixo")


def test_a_round_is_checked_against_the_hubs_copy_without_a_key(hub, gateway, tmp_path):
    hub.ingest_messages(drain_outbox(gateway))
    (sheet := tmp_path / "round.csv").write_text("time,P1\n2020-01-03 10:00,50\n")
    arguments = "round", "alto", sheet, "--state", hub.state
    assert "P1 = 50" in run_damsight(*arguments)
    assert "needs --key and --broker" in run_damsight(*arguments, "--save", status=2)


def test_the_fleet_command_puts_the_worst_first(hub, gateway):
    refused = UpdateStatus(release=Report("1", "refused", "it is \x1b[2Jworse"))
    hub.ingest_messages(
        [
            *trigger_alarm(gateway),
            build_heartbeat("a calm one", model="2020-12-31-abcdef12", **build_model_age_fields(YEAR)),
            build_heartbeat("an old one", model="2010-12-31-12345678", **build_model_age_fields(2 * YEAR)),
            build_heartbeat("blind", points={"normal": 1, "unrated": 1}),
            build_heartbeat("refusing", updates=refused),
        ]
    )
    output = run_damsight("fleet", "--state", hub.state)
    rows = [[cell.strip() for cell in line.split("  ") if cell] for line in output.splitlines()[1:6]]
    assert [row[:2] for row in rows] == [
        ["alto", "alarm"],
        *([site, "unknown"] for site in ("refusing", "an old one", "a calm one", "blind")),
    ]
    assert [(row.site, row.state) for row in hub.read_fleet_rows().values()][1:] == [
        ("blind", "unrated"),
        *((site, "normal") for site in ("refusing", "an old one", "a calm one")),
    ]
    assert "above the fixed limit" in rows[0][-1] and "\x1b" not in output and rows[2][-1] == "due"
    assert "it is not running" in output
    assert run_damsight("fleet", "--state", hub.state, "--due").count(" one ") == 1
    assert "of a gateway, not of a hub" in run_damsight("fleet", "--state", gateway.state, status=1)
    assert "no hub has run" in run_damsight("fleet", "--state", hub.state / "none", status=1)
