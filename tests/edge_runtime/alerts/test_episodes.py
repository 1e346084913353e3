import pytest

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Action
from edge_runtime.alerts.episodes import EpisodeTracker
from edge_runtime.clock import MAX_SKEW
from edge_runtime.readings import Reading
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR
from tests.support.alerting import NOW, SITE, build_score, build_site
from tests.support.gateway import START
from tests.support.gateway_harness import GatewayHarness


@pytest.fixture
def episodes():
    return EpisodeTracker(ActiveAlerts("dam"), build_site(), model="m1")


def process_scores(episodes, scores):
    """Process `scores` as the engine does, with a dictionary in place of the stored scores."""
    stored = vars(episodes).setdefault("stored", {})
    episodes.process_scores(scores, lambda score: stored.get(score[:2]), NOW, NOW + MAX_SKEW)
    stored |= {score[:2]: score.status for score in scores}


def feed_statuses(episodes, first_day, *statuses):
    """Process one score per day from `first_day` on, and return the events. A status may be followed by its cause."""
    scores = [build_score((first_day + day) * DAY, *status.split()) for day, status in enumerate(statuses)]
    process_scores(episodes, scores)
    return [f"{entry.kind} {entry.event}" for entry in episodes.active_alerts.pop_changes().log]


def get_behaviour_alert(episodes):
    return episodes.active_alerts.open.get(("behaviour", "P1"))


def test_an_episode_is_one_alert(episodes):
    events = feed_statuses(episodes, 0, "normal", "watch", "watch", "alarm", "alarm", "watch", "normal")
    assert events == ["behaviour raised", "behaviour rose", "behaviour fell", "behaviour returned"]
    alert = get_behaviour_alert(episodes)
    assert (alert.since, alert.ended, alert.peak, alert.state) == (DAY, 6 * DAY, "alarm", "returned")
    assert (alert.condition.unit, alert.condition.action) == ("mm", "Read the pendulum by hand.")


@pytest.mark.parametrize("missing", ["fault", "fault excluded", "unrated", "unrated no_model"])
def test_missing_data_never_clears_an_alarm(episodes, missing):
    feed_statuses(episodes, 0, "alarm", *[missing] * 10)
    assert get_behaviour_alert(episodes).active


def test_without_a_model_a_limit_alarm_ends_within_the_limits_and_can_come_again():
    episodes = EpisodeTracker(ActiveAlerts("dam"), build_site())
    events = feed_statuses(episodes, 0, "alarm limit", "unrated no_model", "alarm limit")
    assert events == ["behaviour raised", "behaviour returned", "behaviour recurred"]


@pytest.mark.parametrize("verdict", ["normal", "watch"])
def test_a_new_model_neither_clears_nor_lowers_an_alarm_until_someone_accepts(episodes, verdict):
    feed_statuses(episodes, 0, "alarm")
    episodes.active_alerts.apply_action(
        Action("acknowledge", [get_behaviour_alert(episodes).id], "duty"), NOW
    )
    feed_statuses(episodes, 1)
    episodes.model = "m2"
    assert feed_statuses(episodes, 1, verdict, verdict, "normal") == ["behaviour disputed"]
    assert (get_behaviour_alert(episodes).active, get_behaviour_alert(episodes).condition.level) == (
        True,
        "alarm",
    )
    episodes.active_alerts.apply_action(
        Action("accept", [get_behaviour_alert(episodes).id], "duty", "gauge was re-zeroed"), NOW
    )
    assert feed_statuses(episodes, 4, "normal") == ["behaviour accepted", "behaviour returned"]
    assert get_behaviour_alert(episodes) is None


@pytest.mark.parametrize(
    ("old", "new", "event"),
    [
        ('unit = "mm"', 'unit = "mm"\ndanger = "down"', "disputed"),
        ('unit = "m"', 'unit = "m"\ncalibration = [{ offset = 9 }]', "disputed"),
        ('unit = "mm"', 'unit = "cm"\nsilent_after = "9d"', "fell"),
        ("[channels.P2]", "[channels.P2]\nsmallest = 30", "fell"),
    ],
    ids=["danger", "a load's calibration", "keys that rate nothing", "another point"],
)
def test_only_an_edit_of_its_own_rules_disputes_the_lowering_of_an_alarm(episodes, old, new, event):
    feed_statuses(episodes, 0, "alarm")
    reloaded = EpisodeTracker(episodes.active_alerts, parse_site(SITE.replace(old, new)), model="m1")
    assert feed_statuses(reloaded, 1, "watch") == [f"behaviour {event}"]


def test_a_new_model_that_confirms_an_alarm_may_later_end_it(episodes):
    feed_statuses(episodes, 0, "alarm")
    episodes.model = "m2"
    assert feed_statuses(episodes, 1, "alarm", "normal") == ["behaviour returned"]


def test_a_dated_correction_ends_the_alarm_only_with_the_newest_reading(episodes):
    feed_statuses(episodes, 0, "normal", "alarm", "alarm", "alarm")
    assert feed_statuses(episodes, 0, "normal", "normal", "normal") == []
    assert feed_statuses(episodes, 3, "normal") == ["behaviour returned"]


def test_rescoring_does_not_repeat_an_old_alarm(episodes):
    history = ["normal", "alarm", "watch", "normal", "fault", "normal", "normal", "normal"]
    feed_statuses(episodes, 0, *history)
    episodes.active_alerts.apply_action(
        Action("acknowledge", [get_behaviour_alert(episodes).id], "duty"), NOW
    )
    assert feed_statuses(episodes, 0, *history) == ["behaviour acknowledged"]


def test_an_ended_alarm_among_late_readings_is_notified(episodes):
    feed_statuses(episodes, 9, "normal")
    assert feed_statuses(episodes, 0, "alarm", "alarm", "normal") == [
        "behaviour raised",
        "behaviour returned",
    ]
    assert [(alert.state, alert.news) for alert in episodes.active_alerts.pop_notifications()] == [
        ("returned", "raised")
    ]


def test_invalid_readings_are_a_watch_then_an_alarm_and_do_not_chatter(episodes):
    assert feed_statuses(episodes, 0, "fault", "normal", "fault", "normal", "fault", "fault") == [
        "instrument raised"
    ]
    assert feed_statuses(episodes, 5, "fault") == []  # the same reading, rescored
    assert feed_statuses(episodes, 6, "fault", "normal", "fault", "normal", "normal") == ["instrument rose"]
    assert feed_statuses(episodes, 11, "normal") == ["instrument returned"]


def test_a_watch_that_was_a_spike_says_so_as_it_ends(episodes):
    feed_statuses(episodes, 0, "watch step")
    episodes.active_alerts.pop_notifications()
    feed_statuses(episodes, 1, "normal spike")
    assert [(a.state, a.condition.reason) for a in episodes.active_alerts.pop_notifications()] == [
        ("closed", "because spike")
    ]


def test_an_excluded_period_and_a_missing_model_are_no_alerts(episodes):
    assert feed_statuses(episodes, 0, "fault excluded", "unrated no_model") == []


def test_unfamiliar_loads_are_one_alert_for_all_points(episodes):
    process_scores(
        episodes, [build_score(0, "unrated", "loads_unfamiliar", point) for point in build_site().points]
    )
    for day in (1, 2):  # while one point is still unrated, the others' scores do not make it chatter
        process_scores(
            episodes, [build_score(day * DAY, "normal"), build_score(day * DAY, "unrated", point="P2")]
        )
    assert feed_statuses(episodes, 3, "normal") == ["model raised"]
    process_scores(episodes, [build_score(3 * DAY, "normal", point=point) for point in ("P2", "P3")])
    assert feed_statuses(episodes, 4) == ["model returned"]


def test_a_model_is_old_by_reading_time_until_it_is_replaced(episodes):
    episodes.retraining_due = 2 * DAY
    assert feed_statuses(episodes, 0, "normal", "normal", "normal") == []
    assert feed_statuses(episodes, 3, "normal") == ["model raised"]
    assert feed_statuses(episodes, 4, "normal") == []
    episodes.model, episodes.retraining_due = "m2", 400 * DAY
    assert feed_statuses(episodes, 5, "normal") == ["model returned"]


def test_a_flood_inside_a_back_fill_is_an_alarm_and_an_invalid_load_a_watch(tmp_path):
    with GatewayHarness(tmp_path, SITE) as harness:
        values = [230, 241, 230, 230, -9999]
        harness.ingest_readings([Reading("level", START + day * DAY, x) for day, x in enumerate(values)])
        alerts = {
            (a.condition.kind, a.peak, a.state, a.condition.measured) for a in harness.open_alerts.values()
        }
    assert alerts == {
        ("behaviour", "alarm", "returned", 241),
        ("instrument", "watch", "unacknowledged", -9999),
    }


def test_a_reading_stamped_ahead_does_not_make_a_present_alarm_look_over(episodes):
    ahead = NOW + 20 * HOUR
    process_scores(episodes, [build_score(ahead, "normal")])
    process_scores(episodes, [build_score(NOW, "alarm"), build_score(ahead, "normal")])
    assert get_behaviour_alert(episodes).active
    process_scores(episodes, [build_score(ahead + HOUR, "normal")])
    assert not get_behaviour_alert(episodes).active
