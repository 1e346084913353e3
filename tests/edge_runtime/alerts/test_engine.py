"""Alerts inside a Gateway, on a real database."""

import pytest
from msgspec.structs import replace

from edge_runtime.alerts import engine
from edge_runtime.clock import get_system_time
from edge_runtime.readings import Reading
from edge_runtime.service.control import RequestError
from edge_runtime.times import DAY, HOUR, MINUTE
from tests.support.alerting import SITE
from tests.support.gateway import START
from tests.support.gateway_harness import GatewayHarness


def list_open_alerts(gateway_harness):
    return [
        replace(alert, news="", told=True)
        for alert in gateway_harness.gateway.alert_engine.active_alerts.open.values()
    ]


@pytest.mark.parametrize("part", ["broker", "site"])
def test_a_problem_raises_an_alert_only_after_its_grace_period(tmp_path, monkeypatch, part):
    with GatewayHarness(tmp_path, SITE) as gateway_harness:

        def report_problem(minute, problem=None):
            monkeypatch.setattr(engine, "get_monotonic_ms", lambda: minute * MINUTE)
            gateway_harness.gateway.alert_engine.update_problem_alerts({part: problem} if problem else {})
            return [alert.condition.reason for alert in list_open_alerts(gateway_harness)]

        assert report_problem(0, "refused") + report_problem(14, "refused") + report_problem(15) == []
        assert report_problem(16, "refused") == []
        assert report_problem(31, "refused") == [f"{part}: refused"]
        assert report_problem(32) == []


def test_a_restart_keeps_each_alert_as_it_was_and_logs_nothing(tmp_path):
    with GatewayHarness(tmp_path, SITE) as gateway_harness:
        for day, (level, point) in enumerate(
            [(230, 1), (241, 60), (230, 1), (230, 1), (230, 70), (-9999, 60)]
        ):
            gateway_harness.ingest_readings(
                [Reading("level", START + day * DAY, level), Reading("P1", START + day * DAY, point)]
            )
            gateway_harness.run_until_idle()
        before, log = (
            list_open_alerts(gateway_harness),
            list(gateway_harness.gateway.alert_engine.annunciator.alert_log.iter_entries()),
        )
        assert len(before) == 3
        gateway_harness.restart_gateway()
        gateway_harness.run_until_idle()
        assert {alert.id: alert for alert in list_open_alerts(gateway_harness)} == {
            alert.id: alert for alert in before
        }
        assert list(gateway_harness.gateway.alert_engine.annunciator.alert_log.iter_entries()) == log


@pytest.mark.parametrize("channel", ["P1", "level"])
@pytest.mark.parametrize("start", [0, get_system_time() + 3 * DAY], ids=["1970", "ahead"])
def test_misdated_readings_raise_an_alert_until_valid_ones_arrive(tmp_path, channel, start):
    with GatewayHarness(tmp_path, SITE) as gateway_harness:

        def ingest_and_get_levels(*times):
            gateway_harness.ingest_readings([Reading(channel, time, 1) for time in times])
            gateway_harness.run_until_idle()
            return [
                (alert.condition.kind, alert.condition.level) for alert in list_open_alerts(gateway_harness)
            ]

        assert ingest_and_get_levels(start) == [("instrument", "watch")]
        gateway_harness.restart_gateway()
        assert ingest_and_get_levels(start + HOUR, start + 2 * HOUR) == [("instrument", "alarm")]
        assert ingest_and_get_levels(START, START + HOUR, START + 2 * HOUR) == []


def test_the_limits_of_an_auxiliary_channel_count(tmp_path):
    with GatewayHarness(
        tmp_path, SITE + '[channels.sump]\nrole = "auxiliary"\nlimits = { high = 2 }\n'
    ) as gateway_harness:
        gateway_harness.ingest_readings([Reading("sump", START, 3)])
        assert [alert.condition.cause for alert in list_open_alerts(gateway_harness)] == ["limit"]


def test_a_manual_reading_dated_tomorrow_is_refused(tmp_path):
    with GatewayHarness(tmp_path, SITE) as gateway_harness, pytest.raises(RequestError, match="future"):
        gateway_harness.execute_request(
            "enter", channel="P1", time=get_system_time() + 20 * HOUR, value=1, by="duty"
        )
