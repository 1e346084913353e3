import pytest

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.silence import SilenceDetector
from edge_runtime.readings import Reading
from edge_runtime.times import DAY, HOUR, MINUTE, SECOND, YEAR
from tests.support.alerting import NOW, build_site

SITE = build_site()


class SilenceHarness:
    def __init__(self, spacing=None):
        self.active_alerts, self.silence, self.spacing = (
            ActiveAlerts("dam"),
            SilenceDetector(None, {}, NOW, 0),
            spacing,
        )
        self.now, self.monotonic_ms = NOW, 0

    def receive_readings(self, time, names=SITE.channels):
        readings = [Reading(name, time, 1.0) for name in names]
        self.silence.record_arrivals(self.active_alerts, readings, self.now, self.monotonic_ms)

    def advance_time(self, duration):
        """Advance both clocks by `duration`, run the check, and return the silent channels."""
        self.now, self.monotonic_ms = self.now + duration, self.monotonic_ms + duration
        self.silence.check_timeouts(
            self.active_alerts, SITE, lambda _: self.spacing, self.now, self.monotonic_ms
        )
        return {channel for _, channel in self.active_alerts.open}

    def restart_detector(self, downtime):
        saved = self.silence.serialize_state(self.now, self.monotonic_ms)
        self.now, self.monotonic_ms = self.now + downtime, 5
        self.silence = SilenceDetector(saved, {}, self.now, self.monotonic_ms)


def test_back_fill_from_years_ago_is_no_silence_and_neither_is_a_jump_of_the_clock():
    harness = SilenceHarness(HOUR)
    harness.receive_readings(NOW - 9 * YEAR)
    harness.now += YEAR
    assert harness.advance_time(2 * HOUR) == set()


def test_the_channels_of_a_dead_logger_fall_silent_together_and_clear_when_data_returns():
    harness = SilenceHarness(HOUR)
    for name in ("P1", "P2", "P3"):
        harness.advance_time(20 * SECOND)
        harness.receive_readings(NOW, names=[name])
    harness.advance_time(2 * HOUR)
    harness.receive_readings(NOW, names=["level"])
    assert harness.advance_time(HOUR - 30 * SECOND) == {"P1", "P2", "P3"}
    harness.receive_readings(NOW + HOUR)
    assert harness.advance_time(SECOND) == set()


def test_without_a_model_the_interval_is_learnt_and_survives_a_restart():
    harness = SilenceHarness()
    for hour in range(5):
        harness.receive_readings(NOW + hour * HOUR)
        harness.advance_time(HOUR)
    harness.restart_detector(downtime=HOUR)
    assert harness.advance_time(HOUR - MINUTE) == set()
    assert harness.advance_time(2 * MINUTE) == set(SITE.channels)


def test_timeout_follows_the_upload_interval_of_a_daily_logger():
    harness = SilenceHarness(HOUR)
    for day in range(4):
        silent = harness.advance_time(DAY)
        for hour in range(24):
            harness.receive_readings(NOW + day * DAY + hour * HOUR)
    assert silent
    assert harness.advance_time(2 * DAY) == set()
    assert harness.advance_time(2 * DAY) == set(SITE.channels)


def test_a_slow_back_fill_of_weekly_readings_does_not_shorten_the_interval():
    harness = SilenceHarness()
    for week in range(20):
        harness.receive_readings(week * 7 * DAY)
        harness.advance_time(30 * SECOND)
    assert harness.advance_time(8 * DAY) == set()


def test_a_logger_whose_clock_was_reset_is_silent_though_it_delivers():
    harness = SilenceHarness(HOUR)
    harness.receive_readings(NOW)
    for hour in range(4):
        harness.receive_readings(NOW - 27 * YEAR + hour * HOUR)
        silent = harness.advance_time(HOUR)
    assert silent == set(SITE.channels)
    assert harness.active_alerts.open["silent", "P1"].condition.reason.endswith("check the logger's clock")


def test_startup_grace_period_lets_the_broker_deliver_its_queue():
    harness = SilenceHarness(HOUR)
    harness.receive_readings(NOW)
    harness.restart_detector(downtime=9 * DAY)
    assert harness.advance_time(30 * SECOND) == set()
    harness.receive_readings(NOW + HOUR, names=["level", "P1", "P2"])
    assert harness.advance_time(2 * MINUTE) == {"P3"}


@pytest.mark.parametrize(("deliveries", "silent"), [(20, set()), (60, set(SITE.channels))])
def test_regular_deliveries_override_the_trained_spacing(deliveries, silent):
    harness = SilenceHarness(7 * DAY)
    for _ in range(deliveries):
        harness.advance_time(10 * MINUTE)
        harness.receive_readings(harness.now)
    harness.restart_detector(downtime=MINUTE)
    assert harness.advance_time(2 * HOUR) == silent


def test_the_reason_says_how_long_the_silence_has_lasted_by_now():
    harness = SilenceHarness(HOUR)
    harness.receive_readings(NOW)
    harness.advance_time(4 * HOUR)
    harness.advance_time(3 * DAY)
    assert harness.active_alerts.open["silent", "P1"].condition.reason == "no reading for 3 days"


def test_a_channel_of_unknown_interval_is_a_watch_after_a_day_and_later_an_alarm():
    def get_alert_levels():
        return {alert.condition.level for alert in harness.active_alerts.open.values()}

    harness = SilenceHarness()
    harness.receive_readings(NOW, names=["P1"])
    assert harness.advance_time(0) == harness.advance_time(20 * HOUR) == set()
    assert harness.advance_time(5 * HOUR) == set(SITE.channels) and get_alert_levels() == {"watch"}
    harness.advance_time(6 * DAY)
    harness.receive_readings(harness.now)
    assert "P1" not in harness.advance_time(18 * DAY)  # it seems to be read weekly
    assert "P1" in harness.advance_time(4 * DAY) and get_alert_levels() == {"watch"}
    harness.advance_time(14 * DAY)
    assert get_alert_levels() == {"alarm"}
