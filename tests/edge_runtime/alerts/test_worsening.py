"""Worsening conditions, actions on outdated alerts, and incorrect timestamps."""

from unittest import mock

import pytest

from edge_runtime import clock
from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Action, AlertError
from edge_runtime.readings import Reading, slice_readings
from edge_runtime.times import DAY, HOUR, MINUTE, YEAR
from tests.support.alerting import (
    NOW,
    SITE,
    build_condition,
    build_route_toml,
    run_webhook_server,
    sort_by_arrival,
)
from tests.support.gateway_harness import GatewayHarness
from tests.support.updating import UpdateHarness

KEY = ("behaviour", "P1")


@pytest.fixture
def mock_clock():
    """The gateway's clock. A test sets it through `return_value`."""
    with mock.patch.object(clock, "get_system_time", return_value=NOW) as system_time:
        yield system_time


@pytest.fixture
def duty_route():
    with run_webhook_server() as hook:
        yield build_route_toml("duty", hook.url, level="alarm", kinds=["behaviour"])


@pytest.fixture
def gateway_harness(tmp_path, mock_clock, duty_route):
    with GatewayHarness(tmp_path, SITE + duty_route, routes=True) as gateway_harness:
        yield gateway_harness


def send_reading(gateway_harness, timestamp, value, name="P1"):
    """Ingest one reading, and return the headlines of the resulting notifications."""
    gateway_harness.ingest_readings([Reading(name, timestamp, value)])
    return [message.headline for message in gateway_harness.pop_notifications()]


def apply_action(gateway_harness, verb, key=KEY, **overrides):
    result = gateway_harness.execute_request(
        "act",
        **{"verb": verb, "ids": [gateway_harness.open_alerts[key].id], "by": "Ana", "note": "why"}
        | overrides,
    )
    gateway_harness.pop_notifications()
    return result


def list_renotified_departures(verb, *departures):
    """Return the `departures` that are notified, if an operator applies `verb` to an initial drift of 3.6 and to
    each later notification.
    """
    alerts, notified = ActiveAlerts("dam"), []
    for hour, departure in enumerate([3.6, *departures]):
        fields = {"cause": "drift", "measured": 10 + departure, "expected": 10.0, "margin": 0.5}
        alert = alerts.observe_condition(build_condition(time=hour * HOUR, **fields), NOW)
        if alert.state == "unacknowledged":
            notified.append(departure)
            alerts.apply_action(Action(verb, [alert.id], "Ana", "known", DAY), NOW)
    return notified[1:]


@pytest.mark.parametrize("verb", ["acknowledge", "shelve"])
def test_a_handled_alarm_is_notified_again_on_growth_a_step_or_a_change_of_sign(verb):
    assert list_renotified_departures(verb, 70, 120, 520) == [70, 120, 520]
    assert list_renotified_departures(verb, 4, 4.5, 5, 5.5, 6) == [5.5]
    assert list_renotified_departures(verb, 3.7, 4.9) == [4.9]
    assert list_renotified_departures(verb, -3.6) == [-3.6]
    assert list_renotified_departures(verb, *[3.2, 4.0, 3.4, 4.1] * 20) == []


def test_out_of_service_mutes_model_alarms():
    assert list_renotified_departures("suspend", 70, 520, -520) == []


@pytest.mark.parametrize("verb", ["acknowledge", "shelve", "suspend"])
def test_growth_past_a_fixed_limit_is_notified_and_noise_is_not(gateway_harness, verb):
    assert send_reading(gateway_harness, NOW - 9 * HOUR, 240.1, "level")
    alert = gateway_harness.open_alerts["behaviour", "level"]
    apply_action(gateway_harness, verb, alert.key, duration=DAY, seen={alert.id: alert.revision})
    assert [
        send_reading(gateway_harness, NOW - (8 - n) * HOUR, x, "level")
        for n, x in enumerate([240.2, 240.05, 240.15])
    ] == [[]] * 3
    (headline,) = send_reading(gateway_harness, NOW, 260, "level")
    assert headline.startswith("ALARM Lac Noir: level: 260 is above")
    assert gateway_harness.open_alerts["behaviour", "level"].state == "unacknowledged"


def test_limits_are_muted_only_on_request(gateway_harness):
    send_reading(gateway_harness, NOW - HOUR, 51)
    apply_action(gateway_harness, "suspend", limits=True)
    assert send_reading(gateway_harness, NOW, 500) == []


def test_an_action_on_an_alert_that_has_changed_is_refused_with_the_change(gateway_harness):
    send_reading(gateway_harness, NOW - HOUR, 51)
    revisions = {gateway_harness.open_alerts[KEY].id: gateway_harness.open_alerts[KEY].revision}
    send_reading(gateway_harness, NOW, 90)
    with pytest.raises(AlertError, match=r"has changed.*90 is above the fixed limit"):
        apply_action(gateway_harness, "suspend", seen=revisions)
    assert gateway_harness.open_alerts[KEY].state == "unacknowledged"


def test_an_acknowledgement_does_not_undo_a_colleagues_out_of_service(gateway_harness):
    send_reading(gateway_harness, NOW, 51)
    apply_action(gateway_harness, "suspend")
    with pytest.raises(AlertError, match="out of service by Ana"):
        apply_action(gateway_harness, "acknowledge", by="Rui")


@pytest.mark.parametrize(("verb", "over"), [("acknowledge", True), ("acknowledge", False), ("shelve", False)])
def test_a_duplicate_action_is_logged_once(gateway_harness, verb, over):
    for hour, value in enumerate([51, 1, 1] if over else [51]):
        send_reading(gateway_harness, NOW - (9 - 2 * hour) * HOUR, value)
    alert = gateway_harness.open_alerts[KEY]
    for _ in range(2):
        gateway_harness.execute_request(
            "act",
            verb=verb,
            ids=[alert.id],
            by="Ana",
            note="x",
            duration=DAY,
            seen={alert.id: alert.revision},
        )
    assert (
        sum(entry.by == "Ana" for _, entry in gateway_harness.gateway.annunciator.alert_log.iter_entries())
        == 1
    )


@pytest.mark.parametrize("name", ["آرش\u200cپور", "Ana 👩\u200d🔧"])
def test_names_with_joiners_are_accepted(gateway_harness, name):
    send_reading(gateway_harness, NOW, 51)
    assert apply_action(gateway_harness, "acknowledge", by=name, note=name)[0]["by"] == name


@pytest.mark.parametrize("restart", [False, True])
def test_future_timestamps_do_not_mask_a_later_alarm(gateway_harness, restart):
    for hours, value in enumerate([1, 51, 1, 1, 1], 8):
        send_reading(gateway_harness, NOW + hours * HOUR, value)
    assert gateway_harness.open_alerts["ahead", "P1"].condition.kind == "instrument"
    apply_action(gateway_harness, "acknowledge")
    if restart:
        gateway_harness.restart_gateway()
    assert send_reading(gateway_harness, NOW - MINUTE, 51)
    assert gateway_harness.open_alerts[KEY].active and ("ahead", "P1") not in gateway_harness.open_alerts


def test_future_timestamps_do_not_advance_the_gateway_clock(gateway_harness):
    for ahead in (20 * HOUR, 40 * HOUR, 60 * HOUR, 300 * DAY):
        send_reading(gateway_harness, NOW + ahead, 1)
    gateway_harness.restart_gateway()
    assert not gateway_harness.gateway.clock.is_behind and gateway_harness.store.quarantine.early_count == 3
    assert send_reading(gateway_harness, NOW, 60)


def test_a_logger_that_is_stuck_at_one_stamp_is_still_checked(gateway_harness):
    gateway_harness.ingest_readings([Reading("P1", NOW - HOUR, value) for value in (1, 60, 61, 62)])
    assert len(gateway_harness.pop_notifications()) == 1
    assert (
        gateway_harness.open_alerts[KEY].active
        and gateway_harness.open_alerts["invalid", "P1"].condition.level == "alarm"
    )


def test_load_rate_limit_applies_after_a_future_timestamp_and_a_restart(tmp_path, mock_clock, duty_route):
    with GatewayHarness(
        tmp_path, SITE.replace("high = 240", "rate = 1") + duty_route, routes=True
    ) as gateway_harness:
        send_reading(gateway_harness, NOW + 20 * HOUR, 230, "level")
        send_reading(gateway_harness, NOW - HOUR, 230, "level")
        gateway_harness.restart_gateway()
        assert "changed by +5" in send_reading(gateway_harness, NOW, 235, "level")[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [("channels.P1", "channels.crest"), ("high = 50", "high = 99")],
    ids=["renamed", "limit moved"],
)
def test_an_edit_ends_no_alarm_without_a_named_person(gateway_harness, duty_route, old, new):
    send_reading(gateway_harness, NOW - 9 * HOUR, 60)
    gateway_harness.restart_gateway(SITE.replace(old, new) + duty_route)
    later = [Reading("P1", NOW - hours * HOUR, 60) for hours in (7, 5, 3, 1, 0)] * (old == "high = 50")
    gateway_harness.ingest_readings(later[:3])
    assert [message.headline.split()[0] for message in gateway_harness.pop_notifications()] == ["DISPUTED"]
    assert gateway_harness.open_alerts[KEY].active
    apply_action(gateway_harness, "accept")
    gateway_harness.ingest_readings(later[3:])
    gateway_harness.run_until_idle()
    assert KEY not in gateway_harness.open_alerts


def test_a_renamed_point_is_an_alarm_that_it_has_lost_its_model(tmp_path, dam):
    with UpdateHarness(tmp_path, dam.site, first=dam.model) as gateway_harness:
        assert not gateway_harness.open_alerts
        gateway_harness.restart_gateway(dam.site_file.read_text().replace("channels.crest", "channels.top"))
        assert gateway_harness.open_alerts["no_model", "top"].condition.level == "alarm"
        gateway_harness.restart_gateway(dam.site)
        assert not gateway_harness.open_alerts


def test_a_seeding_notifies_one_summary_and_only_open_alarms(gateway_harness):
    days = range(-11 * 365, 0, 7)
    past_limit = {days[50], days[51], days[300], days[-1]}
    for start in range(0, len(days), 40):
        gateway_harness.ingest_readings(
            [
                Reading("P1", NOW + day * DAY, 60 if day in past_limit else 1)
                for day in days[start : start + 40]
            ]
        )
        gateway_harness.ingest_readings([], seconds=2.5)
        if start == 200:
            gateway_harness.restart_gateway()
    headlines = [
        message.headline
        for message in gateway_harness.pop_notifications() + gateway_harness.pop_notifications()
    ]
    assert sorted(headline.split()[0] for headline in headlines) == ["ALARM", "HISTORY"]
    assert any("2 past alarms" in headline for headline in headlines)
    assert gateway_harness.open_alerts[KEY].since == NOW + days[-1] * DAY
    assert (
        sum(
            entry.event == "historical"
            for _, entry in gateway_harness.gateway.annunciator.alert_log.iter_entries()
        )
        == 2
    )


def test_an_alarm_from_while_the_link_was_down_is_no_history(gateway_harness, mock_clock):
    send_reading(gateway_harness, NOW, 1)
    mock_clock.return_value = NOW + YEAR
    gateway_harness.ingest_readings(
        [Reading("P1", NOW + day * DAY, 60 if day == 9 else 1) for day in range(1, 365)]
    )
    assert gateway_harness.pop_notifications()[0].headline.startswith("ALARM (now over)")


def test_retention_warns_first_and_logs_the_dropped_count(tmp_path):
    with GatewayHarness(
        tmp_path, SITE + "[gateway]\nmax_megabytes = 0.4\n", checkpoint_interval=100
    ) as gateway_harness:
        sent_count = 0
        for _ in range(40):
            gateway_harness.ingest_readings(
                [Reading("P1", NOW - YEAR + (sent_count + n) * MINUTE, 1) for n in range(100)]
            )
            gateway_harness.run_until_idle()
            sent_count += 100
        log = [entry for _, entry in gateway_harness.gateway.annunciator.alert_log.iter_entries()][::-1]
        assert [entry.event for entry in log[:3]] == ["raised", "rose", "history dropped"]
        dropped_count = sum(int(entry.note.split()[0]) for entry in log if entry.event == "history dropped")
        assert 0 < dropped_count == sent_count - len(gateway_harness.store.archive.get_readings()["P1"])


def test_one_large_answered_reading_hides_no_later_step():
    assert list_renotified_departures("acknowledge", 500, 10, 10, 10, 300) == [500, 300]


def test_one_large_acknowledged_reading_does_not_mask_later_slow_growth(gateway_harness):
    send_reading(gateway_harness, NOW - 29 * DAY, 900)
    apply_action(gateway_harness, "acknowledge")
    assert not any(send_reading(gateway_harness, NOW - (28 - day) * DAY, 51) for day in range(14))
    assert any(
        send_reading(gateway_harness, NOW - (14 - day) * DAY, 50 + 1.12**day * (1 + day)) for day in range(14)
    )


def test_an_answered_rate_alarm_hides_no_faster_change(tmp_path, mock_clock, duty_route):
    with GatewayHarness(
        tmp_path, SITE.replace("high = 50", "rate = 2") + duty_route, routes=True
    ) as gateway_harness:
        assert not send_reading(gateway_harness, NOW - 2 * DAY, 60) and send_reading(
            gateway_harness, NOW - DAY, 63
        )
        for minutes, value in ((10, 85), (20, 5)):
            apply_action(gateway_harness, "acknowledge")
            assert send_reading(gateway_harness, NOW - DAY + minutes * MINUTE, value)


def test_readings_that_oscillate_around_a_limit_are_notified_once(gateway_harness):
    send_reading(gateway_harness, NOW - HOUR, 50.1)
    for minute in range(1, 9):
        assert send_reading(gateway_harness, NOW - HOUR + minute * MINUTE, 49.9 if minute % 2 else 50.1) == []
        apply_action(gateway_harness, "acknowledge")


def test_suspend_without_a_revision_does_not_mute_a_limit_alarm(gateway_harness):
    send_reading(gateway_harness, NOW - HOUR, 60)
    apply_action(gateway_harness, "suspend")
    assert send_reading(gateway_harness, NOW, 60)


def test_readings_after_a_logger_clock_reset_are_treated_as_current(gateway_harness):
    send_reading(gateway_harness, NOW, 1, "level")
    gateway_harness.ingest_readings([Reading("level", NOW - 27 * YEAR, 250), Reading("P1", NOW, 1)])
    assert gateway_harness.pop_notifications()[0].headline.startswith("ALARM")
    for minutes in (2, 4):
        gateway_harness.ingest_readings([], seconds=40)
        send_reading(gateway_harness, NOW - 27 * YEAR + minutes * MINUTE, 250, "level")
    assert gateway_harness.open_alerts["behaviour", "level"].active


def test_a_reading_from_the_quarantine_ends_no_later_alarm(gateway_harness, mock_clock):
    send_reading(gateway_harness, NOW + 26 * HOUR, 1)
    send_reading(gateway_harness, NOW, 60)
    mock_clock.return_value = NOW + 2 * HOUR
    gateway_harness.restart_gateway()
    gateway_harness.run_until_idle()
    assert gateway_harness.store.quarantine.early_count == 0 and gateway_harness.open_alerts[KEY].active


def test_a_corrected_clock_is_trusted_once_a_sender_agrees(gateway_harness, mock_clock):
    mock_clock.return_value = NOW + 30 * DAY
    send_reading(gateway_harness, NOW + 30 * DAY, 1)
    mock_clock.return_value = NOW
    assert (
        send_reading(gateway_harness, NOW, 60)
        and gateway_harness.open_alerts[KEY].active
        and not gateway_harness.gateway.clock.is_behind
    )


def test_a_thermometer_that_reads_850_is_named_and_no_point_is_in_alarm(tmp_path, dam):
    start = dam.trained_until + 30 * DAY
    rows = sort_by_arrival(dam.site, slice_readings(dam.readings, dam.trained_until + 1, start + 20 * DAY))
    bad = [row for row in rows if row.channel == "air" and row.time > start][:2]
    with UpdateHarness(tmp_path, dam.site, first=dam.model) as gateway_harness:
        gateway_harness.feed_readings(
            [row._replace(value=850) if row in bad else row for row in rows if row.time <= bad[1].time]
        )
        gateway_harness.run_until_idle()
        assert gateway_harness.open_alerts["gauge", "air"].condition.reason.startswith("850")
        gateway_harness.feed_readings([row for row in rows if row.time > bad[1].time])
        gateway_harness.run_until_idle()
        assert ("gauge", "air") not in gateway_harness.open_alerts
        assert "alarm" not in {score.status for score in gateway_harness.store.archive.iter_scores()}
