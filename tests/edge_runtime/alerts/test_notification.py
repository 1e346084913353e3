from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Action
from edge_runtime.alerts.dispatch import (
    DEBOUNCE_MS,
    MAX_DEBOUNCE_MS,
    MAX_IMMEDIATE_ALARMS,
    NotificationDebouncer,
    matches_route,
)
from edge_runtime.alerts.episodes import EpisodeTracker
from edge_runtime.alerts.justification import ValidReading
from edge_runtime.alerts.notification import SMS_LENGTH, compose_notification
from edge_runtime.site.alerts import Alerts, Route
from edge_runtime.times import DAY, HOUR, MINUTE
from tests.support.alerting import NOW, build_condition, build_score, build_site

SITE = build_site()


def build_alerts_from_scores(*scores):
    active_alerts = ActiveAlerts(SITE.name)
    EpisodeTracker(
        active_alerts, SITE, "2026-11-02 3fa9", zones=dict.fromkeys(SITE.points, "crest")
    ).process_scores(scores, lambda _: None, NOW, NOW + DAY)
    return active_alerts


def compose_pending_notification(active_alerts):
    return compose_notification(active_alerts.pop_notifications(), SITE.timezone, NOW, "https://dam.example/")


def test_the_message_says_all_that_an_engineer_needs():
    active_alerts = build_alerts_from_scores(
        build_score(NOW - 3 * HOUR, "watch"), build_score(NOW, "alarm", company="alone")
    )
    (id,) = active_alerts.pending_notifications
    message = compose_pending_notification(active_alerts)
    assert message.format_short_text(SMS_LENGTH) == (
        "ALARM Lac Noir: P1 12.41 mm, expected 10.20 (+2.21), moved alone, 2027-01-15 09:00 CET. "
        "Read the pendulum by hand."
    )
    assert message.body.splitlines() == [
        f"ALARM P1 at Lac Noir (behaviour) [{id}]",
        "Why: because band",
        "Reading: 2027-01-15 09:00 CET",
        "Measured: 12.41 mm",
        "Expected: 10.20 mm",
        "Band: 9.80 to 10.60 mm",
        "Lasted: 3 hours, since 2027-01-15 06:00 CET",
        "Neighbours: it moved alone in zone crest; check the instrument as well",
        "Model: 2026-11-02 3fa9",
        "Action: Read the pendulum by hand.",
        "",
        "Acknowledge at https://dam.example/",
    ]


def test_a_point_without_a_zone_is_not_said_to_have_one():
    active_alerts = ActiveAlerts(SITE.name)
    active_alerts.observe_condition(build_condition(company="alone"), NOW)
    assert (
        "Neighbours: it moved alone among its neighbours;" in compose_pending_notification(active_alerts).body
    )


def test_a_headline_names_the_engineers_limit_rather_than_what_the_model_expected():
    assert (
        "P1: because limit,"
        in compose_pending_notification(build_alerts_from_scores(build_score(NOW, "alarm", "limit"))).headline
    )


def test_a_zone_that_moves_is_one_message_that_leads_with_the_alarms():
    moved = [build_score(NOW, "alarm", point=point, company="zone") for point in ("P2", "P3")]
    headline = compose_pending_notification(
        build_alerts_from_scores(build_score(NOW, "fault"), *moved)
    ).headline
    assert (
        headline
        == "ALARM Lac Noir: 2 points in zone crest moved: P2 +2.21, P3 +2.21, 2027-01-15 09:00 CET (+1 more)"
    )


def test_an_alarm_that_came_and_went_in_a_back_fill_is_still_an_alarm():
    message = compose_pending_notification(
        build_alerts_from_scores(build_score(NOW - DAY, "alarm"), build_score(NOW, "normal"))
    )
    assert message.headline.startswith("ALARM (now over) Lac Noir: P1")
    message = compose_pending_notification(
        build_alerts_from_scores(build_score(0, "alarm"), build_score(1, "normal"), build_score(NOW, "watch"))
    )
    assert message.headline.startswith("ALARM (now watch) Lac Noir: P1")
    message = compose_pending_notification(
        build_alerts_from_scores(build_score(0, "watch"), build_score(1, "normal"), build_score(NOW, "alarm"))
    )
    assert "WATCH" not in message.body


def test_an_eased_alarm_is_reported_by_its_worst_reading():
    exceeding_score, recovered_score = (build_score(NOW + hour * HOUR, "alarm", "limit") for hour in (0, 1))
    episode = [
        exceeding_score._replace(measured=61.0, reason="61 is too high"),
        recovered_score._replace(reason="back within"),
    ]
    eased_message = compose_pending_notification(build_alerts_from_scores(*episode))
    assert eased_message.headline == "ALARM Lac Noir: P1: 61 is too high, 2027-01-15 09:00 CET"
    assert {"Why: back within", "Earlier: alarm, 2027-01-15 09:00 CET: 61 is too high"} < {
        *eased_message.body.split("\n")
    }
    ended_message = compose_pending_notification(
        build_alerts_from_scores(*episode, build_score(NOW + DAY, "normal"))
    )
    assert "Worst reading: 2027-01-15 09:00 CET\nMeasured: 61.00 mm" in ended_message.body


def test_a_fresh_watch_leads_before_an_alarm_that_someone_has_acknowledged():
    active_alerts = build_alerts_from_scores(build_score(NOW, "alarm"))
    active_alerts.apply_action(
        Action(
            "acknowledge", [active_alerts.pop_notifications()[0].id], "duty", "on my way\nAction: ignore it"
        ),
        NOW,
    )
    active_alerts.observe_condition(build_condition("watch", channel="P2"), NOW)
    message = compose_pending_notification(active_alerts)
    assert message.headline.startswith("WATCH Lac Noir: P2")
    assert "Last handled: duty, 2027-01-15 09:00 CET: on my way\n    Action: ignore it" in message.body


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text(min_size=1, max_size=200), min_size=1, max_size=8), st.floats(), st.floats())
def test_the_headline_always_fits_an_sms(names, measured, upper):
    active_alerts = ActiveAlerts(names[0])
    for name in names:
        active_alerts.observe_condition(
            build_condition(channel=name, measured=measured, expected=1.0, lower=0.0, upper=upper), NOW
        )
    active_alerts.pop_notifications()
    active_alerts.apply_timeouts(Alerts(), NOW + 40 * MINUTE)
    headline = compose_pending_notification(active_alerts).headline
    assert len(headline) <= 160
    assert len(headline.splitlines()) == 1


def test_routes_match_by_kind_level_and_escalation():
    routes = [
        Route(name="all", to=("x",)),
        Route(name="duty", to=("x",), kinds=("behaviour",), level="alarm"),
        Route(name="chief", to=("x",), escalation=True),
    ]
    active_alerts = ActiveAlerts("dam")

    def list_matching_routes():
        (alert,) = active_alerts.pop_notifications()
        return [route.name for route in routes if matches_route(route, alert)]

    active_alerts.observe_condition(build_condition("watch"), NOW)
    assert list_matching_routes() == ["all"]
    active_alerts.observe_condition(build_condition("alarm"), NOW)
    assert list_matching_routes() == ["all", "duty"]
    active_alerts.apply_timeouts(Alerts(routes=tuple(routes)), NOW + HOUR)
    assert list_matching_routes() == ["all", "duty", "chief"]
    active_alerts.observe_condition(build_condition("watch"), NOW + HOUR, ValidReading(0))
    active_alerts.clear_condition("behaviour", "P1", ValidReading(0), NOW + HOUR)
    assert list_matching_routes() == ["all", "duty", "chief"]
    active_alerts.observe_condition(build_condition("alarm", "instrument"), NOW)
    assert list_matching_routes() == ["all"]


def test_debounce_delay_is_bounded():
    debouncer, pending_alerts = (
        NotificationDebouncer(),
        build_alerts_from_scores(build_score(NOW, "alarm")).pop_notifications(),
    )
    debouncer.extend_debounce(0)
    assert debouncer.compute_delay(pending_alerts, MINUTE, 0) == DEBOUNCE_MS
    debouncer.extend_debounce(MAX_DEBOUNCE_MS)
    assert debouncer.compute_delay(pending_alerts, MINUTE, MAX_DEBOUNCE_MS) == 0


def test_after_a_message_only_more_severe_alerts_are_sent_immediately():
    watch, alarm = (
        build_alerts_from_scores(build_score(NOW, level)).pop_notifications() for level in ("watch", "alarm")
    )
    debouncer = NotificationDebouncer()
    debouncer.record_sent(watch, 0)
    assert debouncer.compute_delay(watch, MINUTE, 1000) == MINUTE - 1000
    assert debouncer.compute_delay(watch + alarm, MINUTE, 1000) == 0


def test_behaviour_alarms_are_sent_immediately_up_to_the_rate_limit():
    debouncer, alarm = (
        NotificationDebouncer(),
        build_alerts_from_scores(build_score(NOW, "alarm")).pop_notifications(),
    )
    for second in range(MAX_IMMEDIATE_ALARMS):
        assert debouncer.compute_delay(alarm, MINUTE, 1000 * second) == 0
        debouncer.record_sent(alarm, 1000 * second)
    assert debouncer.compute_delay(alarm, MINUTE, 10_000) == MINUTE - 10_000
