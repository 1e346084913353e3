"""An emergency reaches every behaviour and escalation route at once, whatever was done with its alert before."""

from datetime import UTC
from math import nan

import pytest
from msgspec.structs import replace

from edge_runtime.alerts import lifecycle
from edge_runtime.alerts.alert import Action, FailureModeContext, sort_by_severity
from edge_runtime.alerts.dispatch import MAX_EMERGENCY_DELAY_MS, NotificationDebouncer, matches_route
from edge_runtime.alerts.notification import alert_to_dict, compose_notification
from edge_runtime.scoring.acceleration.motion import FailureTime, Motion
from edge_runtime.site.alerts import Alerts, Route
from edge_runtime.times import DAY, HOUR, MINUTE
from tests.edge_runtime.alerts.test_episodes import episodes, get_behaviour_alert, process_scores
from tests.support.alerting import NOW, build_condition, build_score

__all__ = ["episodes"]

ANSWERS = [
    Action("acknowledge", ["id"], "duty"),
    Action("shelve", ["id"], "duty", "known", duration=30 * DAY),
    Action("suspend", ["id"], "duty", "known", limits=True),
]


def build_emergency(velocity=2.0, time=DAY, **overrides):
    fields = {"cause": "acceleration", "reason": f"accelerating at {velocity:+g} mm/day", "measured": 5.0}
    return build_condition(time=time, emergency=True, velocity=velocity, **fields | overrides)


def build_emergency_score(time):
    return build_score(time, "alarm", "acceleration")._replace(reason="accelerating at -1.5e+03 mm/day")


def create_alert(condition):
    return lifecycle.create_alert("dam", condition, NOW)[0]


def answer_alert(alert, action):
    return lifecycle.apply_action(alert, action, NOW)[0]


@pytest.mark.parametrize("action", ANSWERS, ids=lambda action: action.verb)
@pytest.mark.parametrize("observe", [lifecycle.observe_condition, lifecycle.observe_past_condition])
def test_an_emergency_passes_any_earlier_answer(action, observe):
    alert = answer_alert(create_alert(build_condition(measured=5.0)), action)
    alert, event = observe(alert, build_emergency(), NOW + HOUR)
    assert (event, alert.state, alert.is_emergency) == ("rose", "unacknowledged", True)


@pytest.mark.parametrize("action", ANSWERS, ids=lambda action: action.verb)
def test_an_answered_emergency_is_announced_again_once_it_gains_speed(action):
    alert, events = answer_alert(create_alert(build_emergency(2.0)), action), []
    for hour, velocity in enumerate([2.1, 2.5, 3.2], 1):
        alert, event = lifecycle.observe_condition(alert, build_emergency(velocity, DAY + hour * HOUR), NOW)
        events.append(event)
    assert events == ["", "", "rose"]


def test_an_emergency_goes_to_every_behaviour_and_escalation_route():
    routes = [
        Route("duty", ("json://duty",), kinds=("behaviour",), level="alarm"),
        Route("chief", ("json://chief",), escalation=True),
        Route("workshop chief", ("json://workshop",), kinds=("instrument",), escalation=True),
        Route("workshop", ("json://workshop",), kinds=("instrument",)),
    ]
    alarm, emergency = create_alert(build_condition()), create_alert(build_emergency())
    assert [matches_route(route, alarm) for route in routes] == [True, False, False, False]
    assert [matches_route(route, emergency) for route in routes] == [True, True, True, False]


def test_an_emergency_is_not_held_back_after_many_alarms():
    debouncer, alarm = NotificationDebouncer(), create_alert(build_condition())
    for second in range(10):
        debouncer.record_sent([alarm], 1000 * second)
    debouncer.extend_debounce(10_000)
    assert debouncer.compute_delay([alarm], 10 * MINUTE, 10_000) > MINUTE
    debouncer.extend_debounce(10_000 + MAX_EMERGENCY_DELAY_MS)
    emergency = create_alert(build_emergency())
    assert debouncer.compute_delay([alarm, emergency], 10 * MINUTE, 10_000 + MAX_EMERGENCY_DELAY_MS) == 0


def test_an_emergency_repeats_at_a_constant_interval_until_it_is_answered():
    alert, _ = lifecycle.clear_condition(create_alert(build_emergency()), 2 * DAY)
    settings, repeat_count = Alerts(), 0
    for minute in range(1, 601):
        alert, event = lifecycle.apply_timeouts(alert, settings, NOW + minute * MINUTE)
        repeat_count += event == "repeated"
    assert repeat_count == 20
    assert lifecycle.apply_timeouts(answer_alert(alert, ANSWERS[0]), settings, NOW + DAY)[1] == ""


def test_an_emergency_leads_lists_and_messages():
    limit_alarm = create_alert(build_condition(channel="P0", cause="limit"))
    emergency = create_alert(build_emergency())
    acknowledged = answer_alert(emergency, ANSWERS[0])
    assert sort_by_severity([limit_alarm, acknowledged]) == [acknowledged, limit_alarm]
    headline = compose_notification([limit_alarm, emergency], UTC, NOW).headline
    assert headline.startswith("EMERGENCY dam: P1: accelerating at +2 mm/day")
    fields = [alert_to_dict(alert, UTC, NOW) for alert in (emergency, limit_alarm)]
    assert [(item["level"], item["emergency"]) for item in fields] == [("alarm", True), ("alarm", False)]


def test_rescoring_turns_the_latest_alarm_into_an_emergency(episodes):
    process_scores(episodes, [build_score(DAY, "alarm")])
    process_scores(episodes, [build_emergency_score(DAY)])
    condition = get_behaviour_alert(episodes).condition
    assert (condition.emergency, condition.velocity) == (True, -1500)


def test_the_emergency_of_a_point_outside_the_model_can_end(episodes):
    scores = [build_emergency_score(DAY), build_score(2 * DAY, "unrated", "no_model")]
    process_scores(episodes, [score._replace(expected=nan, lower=nan, upper=nan) for score in scores])
    assert get_behaviour_alert(episodes).state == "returned"


def test_a_headline_keeps_the_time_to_failure_and_names_only_a_shared_failure_mode():
    reason = Motion(0.51, 8 * DAY, FailureTime(7 * DAY, 3 * DAY, 17 * DAY)).format_reason(0, " mm")
    alert = replace(
        create_alert(build_emergency(reason=reason, channel="heel_joint", company="alone")),
        news="repeated",
        failure_modes=(FailureModeContext("sliding-on-the-foundation", 2, "", (), ""),),
    )
    assert compose_notification([alert], UTC, NOW).headline == (
        "STILL UNACKNOWLEDGED EMERGENCY dam: heel_joint: accelerating at +0.51 mm/day, doubling every 8 days; "
        "may fail in 7 days, 1970-01-02 00:00 UTC"
    )
    other = replace(create_alert(build_emergency()), news="repeated")
    assert "dam: 2 points accelerating: " in compose_notification([alert, other], UTC, NOW).headline
