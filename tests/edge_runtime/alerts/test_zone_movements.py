"""One movement of a zone is listed, counted, published, sent and acknowledged as one alert."""

import json
from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Action
from edge_runtime.alerts.forwarding import decode_log, encode_log
from edge_runtime.alerts.justification import Person, ValidReading
from edge_runtime.alerts.notification import compose_notification, group_to_dict
from edge_runtime.alerts.zone_movements import group_zone_movements
from edge_runtime.service.status import build_stored_status
from edge_runtime.site.alerts import Alerts
from edge_runtime.times import MINUTE
from export.hub.fleet import read_open_alerts
from tests.support.alerting import NOW, SITE, build_condition, build_route_toml
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import HubHarness, build_heartbeat, drain_outbox


def observe_point(alerts, name, **overrides):
    fields = {"zone": "heel", "company": "zone", "measured": 3.0, "expected": 1.0} | overrides
    return alerts.observe_condition(build_condition(channel=name, **fields), NOW)


@pytest.fixture
def alerts():
    alerts = ActiveAlerts("dam")
    for name in ("P1", "P2", "P3"):
        observe_point(alerts, name)
    return alerts


def test_a_zones_movement_is_one_entry_that_names_its_points(alerts):
    (group,) = group_zone_movements(alerts.open.values())
    fields = group_to_dict(group, UTC, NOW)
    assert (fields["summary"], fields["points"]) == (
        "3 points in zone heel moved: P1, P2, P3",
        ["P1", "P2", "P3"],
    )
    body = compose_notification(group, UTC, NOW).body
    assert body.startswith("ALARM zone heel at dam") and body.count("ALARM") == 1
    assert all(f"{name} 3, expected 1" in body for name in fields["points"])


@pytest.mark.parametrize(
    "overrides",
    [{"emergency": True}, {"cause": "limit"}, {"company": "alone"}, {"zone": "toe"}, {"level": "watch"}],
)
def test_another_condition_stays_separate(alerts, overrides):
    observe_point(alerts, "P4", **overrides)
    assert [len(group) for group in group_zone_movements(alerts.open.values())] == [3, 1]


def test_one_acknowledgement_covers_the_points_that_have_been_notified(alerts):
    first, *_ = alerts.pop_notifications()
    observe_point(alerts, "P4")
    alerts.apply_action(Action("acknowledge", [first.id], "duty"), NOW)
    assert [alert.state for alert in alerts.open.values()] == [*["acknowledged"] * 3, "unacknowledged"]


def test_a_movement_is_repeated_as_a_whole_when_its_first_point_is_due(alerts):
    alerts.observe_condition(build_condition(channel="P4", zone="heel", company="zone"), NOW + 20 * MINUTE)
    for minute, expected_count in ((0, 4), (31, 4), (51, 0), (92, 4)):
        alerts.apply_timeouts(Alerts(), NOW + minute * MINUTE)
        assert len(alerts.pop_notifications()) == expected_count


def test_a_point_that_joins_later_is_announced_and_logged_with_the_whole_movement(tmp_path):
    with GatewayHarness(
        tmp_path, SITE + build_route_toml("duty", "json://127.0.0.1:9/"), routes=True
    ) as harness:
        for names in (["P1", "P2"], ["P3"]):
            with harness.gateway.transaction():
                for name in names:
                    harness.gateway.annunciator.active_alerts.observe_condition(
                        build_condition(channel=name, zone="heel", company="zone"),
                        harness.gateway.clock.now(),
                    )
            (message,) = harness.pop_notifications()
        assert "3 points in zone heel moved: P1, P2, P3" in message.headline
        entries = harness.gateway.annunciator.alert_log.list_entries_with_events(["zone moved"])
        assert {entry.alert for entry in entries} == {harness.open_alerts["behaviour", "P1"].id}
        assert entries[-1].note == "3 points in zone heel moved: P1, P2, P3"


@pytest.fixture
def moved_zone(tmp_path):
    """Yield a gateway on which 50 points have moved as a zone, its alerts, and a hub that has received them."""
    with GatewayHarness(tmp_path, SITE) as harness, HubHarness(tmp_path / "hub") as hub:
        alerts = harness.gateway.annunciator.active_alerts
        with harness.gateway.transaction():
            for index in range(50):
                observe_point(alerts, f"P{index}")
            alerts.pop_notifications()
        hub.ingest_messages(drain_outbox(harness))
        yield harness, alerts, hub


def test_long_notes_are_split_into_messages_that_a_hosted_broker_takes(moved_zone):
    harness, alerts, hub = moved_zone
    with harness.gateway.transaction():
        ids = [alerts.open["behaviour", "P0"].id]
        alerts.apply_action(Action("acknowledge", ids, "duty", "水" * 2000), NOW + 1)
    messages = drain_outbox(harness)
    entries = harness.gateway.annunciator.alert_log.list_entries_with_events(["acknowledged"])
    log_payloads = list(encode_log(entries))
    assert max(map(len, [*log_payloads, *(payload for _, payload in messages)])) < 128_000
    assert [entry for payload in log_payloads for entry in decode_log(payload)] == entries
    hub.ingest_messages(messages)
    (received,) = read_open_alerts(hub.database).values()
    assert [alert.state for alert in received] == ["acknowledged"] * 50


def test_a_closed_movement_clears_the_topic_of_every_point(moved_zone):
    harness, alerts, _ = moved_zone
    members = list(alerts.open.values())
    with harness.gateway.transaction():
        for alert in members:
            alerts.relax_alert(alert, Person("duty", "inspected"), NOW + 1)
    cleared_ids = {topic.rpartition("/")[2] for topic, payload in drain_outbox(harness) if not payload}
    assert cleared_ids == {alert.id for alert in members}


def test_a_movement_hides_no_alarm_that_the_hub_has_not_received(moved_zone):
    *_, hub = moved_zone
    for version, reported_count, expected_count in (("0.3.0", 2, 2), ("0.2.0", 50, 1), ("0.2.0", 51, 2)):
        fields = {"version": version, "alerts": {"alarm": reported_count}, "time": NOW + reported_count}
        hub.ingest_messages([build_heartbeat("Lac Noir", **fields)])
        assert hub.read_fleet_rows()["Lac Noir"].alarms == expected_count


STEPS = st.tuples(
    st.sampled_from(["P1", "P2", "P3"]), st.sampled_from(["zone", "alone", "emergency", "end", "acknowledge"])
)


@settings(max_examples=8)
@given(st.lists(st.lists(STEPS, min_size=1, max_size=4), min_size=2, max_size=5))
def test_broker_hub_and_counts_have_one_alert_for_each_movement(tmp_path_factory, commits):
    directory, retained = tmp_path_factory.mktemp("zone"), {}
    with GatewayHarness(directory, SITE) as harness, HubHarness(directory / "hub") as hub:
        for time, steps in enumerate([[("P1", "zone"), ("P2", "zone")], *commits]):
            alerts = harness.gateway.annunciator.active_alerts
            with harness.gateway.transaction():
                for name, step in steps:
                    alert = alerts.open.get(("behaviour", name))
                    if step == "end":
                        alerts.clear_condition("behaviour", name, ValidReading(time), NOW + time)
                    elif step == "acknowledge" and alert:
                        alerts.apply_action(Action(step, [alert.id], "duty"), NOW + time)
                    elif step != "acknowledge" and not (step == "alone" and alert and alert.active):
                        fields = {
                            "company": "alone" if step == "alone" else "zone",
                            "emergency": step == "emergency",
                        }
                        condition = build_condition(channel=name, zone="heel", time=time, **fields)
                        alerts.observe_condition(condition, NOW + time)
            messages = drain_outbox(harness)
            hub.ingest_messages(messages)
            retained |= {topic.rpartition("/")[2]: body for topic, body in messages if "/alerts/" in topic}
            groups = group_zone_movements(alerts.open.values())
            assert {id_: json.loads(body)["ids"] for id_, body in retained.items() if body} == {
                group[0].id: [alert.id for alert in group] for group in groups
            }
            status = build_stored_status(harness.store, (), alerts.open.values())
            row, alarm_count = hub.read_fleet_rows()["Lac Noir"], sum(group[0].active for group in groups)
            assert row.alarms == status.alerts.get("alarm", 0) == alarm_count
            assert row.unacknowledged == status.unacknowledged
