"""Alerts for a level beyond the trained range or the record, and for a watch that grows."""

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Action
from edge_runtime.readings import Reading
from edge_runtime.times import DAY
from tests.support.alerting import NOW, SITE, build_condition, build_route_toml
from tests.support.gateway import START
from tests.support.gateway_harness import GatewayHarness
from tests.support.updating import UpdateHarness

KEY = ("high_water", "level")


def test_a_watch_is_announced_again_when_it_grows_but_not_for_noise():
    alerts = ActiveAlerts("site")
    for day, departure in enumerate([2.5, 2.9, 2.2, 12.8, 13.5]):
        condition = build_condition("watch", time=day * DAY, measured=departure, expected=0.0, margin=1.0)
        alert = alerts.observe_condition(condition, NOW)
        if not day:
            alerts.apply_action(Action("acknowledge", [alert.id], "duty"), NOW)
    events = [(entry.event, entry.time // DAY) for entry in alerts.pop_changes().log]
    assert events == [("raised", 0), ("acknowledged", 0), ("rose", 3)]


def test_without_a_model_the_highest_level_on_record_reaches_the_behaviour_routes(tmp_path):
    site = SITE + build_route_toml("duty", "json://127.0.0.1:9/unused", kinds=["behaviour"], level="alarm")
    with GatewayHarness(tmp_path, site, routes=True) as harness:
        days = iter(range(100))

        def send_levels(*levels):
            for level in levels:
                harness.ingest_readings([Reading("level", START + next(days) * DAY, level)])
            harness.run_until_idle()
            return [notification.headline for notification in harness.pop_notifications()]

        assert send_levels(220, 220, 230, 230, 239, *[225] * 30) == []  # the single 239 sets no record
        harness.restart_gateway()
        assert send_levels(230.05, -9999, 229) == []
        (title,) = send_levels(231)
        assert "231 m is 1 m above the highest level on this gateway's record" in title
        assert send_levels(231.2) == [] and len(send_levels(234, 234)) == 1
        send_levels(229, 233)
        assert KEY not in harness.open_alerts


def test_an_accepted_level_beyond_the_trained_range_is_a_behaviour_watch(tmp_path, dam):
    high = dam.model.header.factors.level.high
    start = dam.trained_until + 60 * DAY  # after a gap, so that the first level is accepted
    with UpdateHarness(tmp_path, dam.site, first=dam.model) as harness:
        for day, level in enumerate([high - 1, high + 25, high + 2]):
            harness.feed_readings([Reading("level", start + day * DAY, level)])
            harness.run_until_idle()
            assert (KEY in harness.open_alerts) == (day == 2)
        condition = harness.open_alerts[KEY].condition
        assert (condition.kind, condition.level) == ("behaviour", "watch")
        assert "2 m above the range that the model was trained on, by 6%" in condition.reason
