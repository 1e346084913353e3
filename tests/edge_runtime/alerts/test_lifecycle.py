import msgspec
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import MUTED_STATES, Action, Alert, AlertError, sort_by_severity
from edge_runtime.alerts.justification import Recovery, ValidReading
from edge_runtime.alerts.lifecycle import ANNOUNCEMENT_EVENTS
from edge_runtime.site.alerts import Alerts, Route
from edge_runtime.times import DAY, HOUR, MINUTE, YEAR
from tests.support.alerting import NOW, build_condition

KEY = ("behaviour", "P1")
ESCALATION_SETTINGS = Alerts(routes=(Route(name="chief", to=("x",), escalation=True),))


class AlertLifecycleMachine(RuleBasedStateMachine):
    """Applies conditions, clock changes and operator actions in any order."""

    def __init__(self):
        super().__init__()
        self.active_alerts, self.now, self.time = ActiveAlerts("dam"), NOW, 0
        self.level = None  # the true level of the condition
        self.needs_response = False  # an alarm that no operator has responded to

    @property
    def alert(self):
        return self.active_alerts.open.get(KEY)

    @rule(level=st.sampled_from(["watch", "alarm"]))
    def observe_condition(self, level):
        before = self.alert
        self.time += HOUR
        after = self.active_alerts.observe_condition(
            build_condition(level, time=self.time), self.now, ValidReading(self.time)
        )
        assert before is None or after.id == before.id
        muted_at = before.muted if before and before.state in MUTED_STATES else None
        should_announce = self.level is None or (self.level, level) == ("watch", "alarm")
        if should_announce and muted_at in (None, "watch" if level == "alarm" else None):
            assert (after.state, after.news in ANNOUNCEMENT_EVENTS) == ("unacknowledged", True)
            self.needs_response |= level == "alarm"
        else:
            assert (after.state, after.news) == (before.state, before.news)
        self.level = level

    @rule()
    def clear_condition(self):
        self.active_alerts.clear_condition(*KEY, ValidReading(self.time), self.now)
        self.level = None

    @precondition(lambda self: self.alert)
    @rule(verb=st.sampled_from(["acknowledge", "shelve", "suspend", "resume"]), hours=st.integers(1, 48))
    def apply_action(self, verb, hours):
        before = self.alert
        self.active_alerts.pop_changes()
        try:
            self.active_alerts.apply_action(Action(verb, [before.id], "duty", "why", hours * HOUR), self.now)
        except AlertError:
            assert (verb, self.alert) == ("acknowledge" if before.state in MUTED_STATES else "resume", before)
        else:
            if not (log := self.active_alerts.pop_changes().log):  # a repeat of the last action
                assert self.alert == before and before.by == "duty"
                return
            (entry,) = log
            assert (entry.by, entry.note[-3:], entry.at, entry.alert) == ("duty", "why", self.now, before.id)
            self.needs_response = False

    @rule(wait=st.sampled_from([MINUTE, HOUR, DAY, 3 * DAY, -YEAR]))
    def advance_clock(self, wait):
        self.now += wait
        self.active_alerts.apply_timeouts(ESCALATION_SETTINGS, self.now)
        if (alert := self.alert) and alert.state == "shelved":
            assert alert.acted - HOUR <= self.now < alert.shelved_until
        if self.needs_response and wait >= HOUR:
            assert alert.escalated
        if self.needs_response and wait >= DAY:
            assert alert.news

    @rule()
    def pop_notifications(self):
        self.active_alerts.pop_notifications()

    @rule()
    def restore_from_json(self):
        stored_alerts = self.active_alerts.pending_notifications | {
            alert.id: alert for alert in self.active_alerts.open.values()
        }
        active_alerts = ActiveAlerts(
            "dam", msgspec.json.decode(msgspec.json.encode([*stored_alerts.values()]), type=list[Alert])
        )
        assert (active_alerts.open, active_alerts.pending_notifications) == (
            self.active_alerts.open,
            self.active_alerts.pending_notifications,
        )
        self.active_alerts = active_alerts

    @invariant()
    def check_condition_has_alert_at_its_level(self):
        assert self.level == (self.alert.condition.level if self.alert and self.alert.active else None)

    @invariant()
    def check_alarm_awaits_operator(self):
        assert not self.needs_response or self.alert.state in ("unacknowledged", "returned")

    @invariant()
    def check_state_matches_condition(self):
        if alert := self.alert:
            assert alert.state in MUTED_STATES or alert.active == (alert.state != "returned")
            assert (alert.shelved_until is not None) == (alert.state == "shelved")


TestAlertLifecycle = AlertLifecycleMachine.TestCase
TestAlertLifecycle.settings = settings(
    max_examples=120, stateful_step_count=25, derandomize=True, deadline=None
)


def raise_alert(level="alarm", kind="behaviour"):
    active_alerts = ActiveAlerts("dam")
    alert = active_alerts.observe_condition(build_condition(level, kind), NOW)
    active_alerts.pop_notifications()
    return active_alerts, alert


def test_an_alarm_is_repeated_then_escalated_and_then_repeated_ever_more_slowly():
    active_alerts, _ = raise_alert()
    notifications = []
    for minute in range(1, 4 * 24 * 60):
        active_alerts.apply_timeouts(ESCALATION_SETTINGS, NOW + minute * MINUTE)
        notifications += [(minute / 60, alert.news) for alert in active_alerts.pop_notifications()]
    later = [(hour, "repeated") for hour in (3, 7, 15, 31, 55, 79)]
    assert notifications == [(0.5, "repeated"), (1, "escalated"), *later]


def test_an_alarm_is_not_escalated_without_an_escalation_route():
    active_alerts, _ = raise_alert()
    active_alerts.apply_timeouts(Alerts(), NOW + DAY)
    assert [alert.news for alert in active_alerts.pop_notifications()] == ["repeated"]


def test_a_watch_is_notified_once():
    active_alerts, _ = raise_alert("watch")
    active_alerts.apply_timeouts(ESCALATION_SETTINGS, NOW + YEAR)
    assert active_alerts.pop_notifications() == []


def test_a_watch_that_rises_is_escalated_by_the_time_since_it_rose():
    active_alerts, _ = raise_alert("watch")
    active_alerts.observe_condition(build_condition("alarm"), NOW + DAY)
    active_alerts.apply_timeouts(ESCALATION_SETTINGS, NOW + DAY + MINUTE)
    assert [(alert.news, alert.escalated) for alert in active_alerts.pop_notifications()] == [("rose", False)]


def test_a_fault_that_outlasts_its_shelving_is_notified_again():
    active_alerts, alert = raise_alert(kind="instrument")
    active_alerts.apply_action(Action("shelve", [alert.id], "duty", "cable ordered", DAY), NOW)
    active_alerts.pop_notifications()
    active_alerts.apply_timeouts(ESCALATION_SETTINGS, NOW + DAY - 1)
    assert active_alerts.pop_notifications() == []
    active_alerts.apply_timeouts(ESCALATION_SETTINGS, NOW + DAY)
    assert [(a.id, a.news, a.state) for a in active_alerts.pop_notifications()] == [
        (alert.id, "unshelved", "unacknowledged")
    ]


@pytest.mark.parametrize(
    ("level", "kind", "waits"),
    [("alarm", "behaviour", True), ("watch", "behaviour", False), ("alarm", "instrument", False)],
)
def test_only_a_behaviour_alarm_needs_acknowledgement_after_it_ends(level, kind, waits):
    active_alerts, _ = raise_alert(level, kind)
    active_alerts.clear_condition(kind, "P1", ValidReading(1), NOW)
    assert [alert.state for alert in active_alerts.open.values()] == ["returned"] * waits


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"by": "  "}, "your name"),
        ({"by": "duty\nroot"}, "your name"),
        ({"note": "x" * 2001}, "up to 2000"),
        ({"note": "\x1b[2J"}, "printable"),
        ({"note": ""}, "say why"),
        ({"duration": 0}, "up to 90 days"),
        ({"duration": YEAR}, "up to 90 days"),
        ({"verb": "accept"}, "nothing to accept"),
    ],
)
def test_a_wrong_action_is_refused(change, expected_error):
    active_alerts, alert = raise_alert()
    fields = {"verb": "shelve", "ids": [alert.id], "by": "duty", "note": "why", "duration": HOUR} | change
    with pytest.raises(AlertError, match=expected_error):
        active_alerts.apply_action(Action(**fields), NOW)


def test_a_channels_name_in_place_of_an_id_is_answered_with_the_id():
    active_alerts, alert = raise_alert()
    with pytest.raises(AlertError, match=f"that is a channel, so give its alert's id: {alert.id}"):
        active_alerts.apply_action(Action("acknowledge", ["P1"], "duty"), NOW)


def test_a_new_gross_alarm_is_listed_before_an_old_slight_one_and_after_one_past_a_limit():
    active_alerts, band = ActiveAlerts("dam"), {"expected": 0.0, "lower": -1.0, "upper": 1.0}
    cases = [("old", 1.1, "band"), ("alike", 1.3, "band"), ("gross", -90.0, "band"), ("past", 0.5, "limit")]
    alerts = [
        active_alerts.observe_condition(
            build_condition(time=day * DAY, channel=name, measured=value, cause=cause, **band), NOW
        )
        for day, (name, value, cause) in enumerate(cases)
    ]
    assert [alert.condition.channel for alert in sort_by_severity(alerts)] == [
        "past",
        "gross",
        "old",
        "alike",
    ]


def test_one_unknown_id_refuses_the_whole_action():
    active_alerts, alert = raise_alert()
    with pytest.raises(AlertError, match="no open alert has the id 'nope'"):
        active_alerts.apply_action(Action("acknowledge", [alert.id, "nope"], "duty"), NOW)
    assert active_alerts.open[KEY].state == "unacknowledged"


@pytest.mark.parametrize("verb", ["acknowledge", "shelve", "suspend"])
def test_a_handled_alarm_is_notified_again_on_each_limit_crossing(verb):
    active_alerts, alert = raise_alert()
    notifications = []
    for hour, cause in enumerate(["drift", "rate", "rate", "limit", "limit", "drift", "rate", "limit"], 1):
        revisions = {alert.id: active_alerts.open[KEY].revision}
        active_alerts.apply_action(Action(verb, [alert.id], "duty", "known", DAY, revisions), NOW)
        new_condition = build_condition(
            time=hour * HOUR, cause=cause, measured=1.0, excess=float(cause == "limit")
        )
        active_alerts.observe_condition(new_condition, NOW)
        notifications += [
            (hour, notified_alert.state)
            for notified_alert in active_alerts.pop_notifications()
            if notified_alert.news == "rose"
        ]
    assert notifications == [(hour, "unacknowledged") for hour in (2, 4, 7, 8)]


def test_an_alarm_is_neither_ended_nor_lowered_without_a_justification():
    active_alerts, _ = raise_alert()
    alert = active_alerts.open[KEY]
    assert active_alerts.observe_condition(build_condition("watch"), NOW) == alert
    for fields in ({"ended": 1}, {"state": "closed"}, {"condition": build_condition("watch")}):
        with pytest.raises(AssertionError, match="without a justification"):
            active_alerts.update_alert(msgspec.structs.replace(alert, **fields))
    with pytest.raises(AssertionError, match="needs a ValidReading or a Person"):
        active_alerts.relax_alert(alert, Recovery(NOW), NOW)
    active_alerts.relax_alert(alert, ValidReading(1, 12.5), NOW)
    assert active_alerts.pop_changes().log[-1].note == "a valid reading of 12.5"


def test_a_source_cannot_change_the_alert_of_another_check():
    active_alerts, _ = raise_alert()
    with pytest.raises(AssertionError, match="check='behaviour'"):
        active_alerts.restrict_to_checks(["silent"]).clear_condition(*KEY, ValidReading(1), NOW)
    assert active_alerts.open[KEY].active
