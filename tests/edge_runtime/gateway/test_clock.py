"""Wrong clocks, in a logger or in the gateway."""

from datetime import UTC, date

import pytest

from edge_runtime import clock
from edge_runtime.readings import Reading
from edge_runtime.times import DAY, HOUR, YEAR, to_millis
from tests.support.gateway import generate_scans, replay_to_csv
from tests.support.gateway_harness import GatewayHarness

NOW = to_millis(date(2031, 6, 1), UTC)
RECENT_READINGS = generate_scans(48, start=NOW - 48 * HOUR)


@pytest.fixture
def set_clock(monkeypatch):
    return lambda time: monkeypatch.setattr(clock, "get_system_time", lambda: time)


@pytest.mark.parametrize(
    ("stamp", "reason"),
    [
        (0, "not set"),
        (-HOUR, "not set"),
        (40 * DAY, "not set"),
        (NOW + 3 * DAY, "future"),
        (NOW + 70 * YEAR, "future"),
    ],
)
def test_a_reading_with_an_invalid_timestamp_is_quarantined_and_later_readings_are_scored(
    tmp_path, set_clock, stamp, reason
):
    set_clock(NOW)
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(RECENT_READINGS[:30])
        assert reason in gateway_harness.ingest_readings([Reading("P1", stamp, 500)])[1][0].reason
        gateway_harness.restart_gateway()
        gateway_harness.ingest_readings(RECENT_READINGS[30:])
        gateway_harness.run_until_idle()
        assert gateway_harness.read_scores_csv() == replay_to_csv(gateway_harness.site, RECENT_READINGS)
        assert gateway_harness.store.quarantine.refused_count == 1


def test_old_stamps_are_ordinary_back_fill(tmp_path):
    readings = generate_scans(5, start=to_millis(date(1958, 1, 1), UTC))
    with GatewayHarness(tmp_path) as gateway_harness:
        assert gateway_harness.ingest_readings(readings) == (readings, [])


@pytest.mark.parametrize("times", [(0, 0), (NOW, 0), (NOW, NOW - 90 * DAY), (NOW + 50 * YEAR, NOW), (0, NOW)])
@pytest.mark.parametrize("restart", [False, True])
def test_scoring_goes_on_while_the_system_clock_is_wrong_or_jumps(tmp_path, set_clock, times, restart):
    set_clock(times[0])
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(RECENT_READINGS[:30])
        set_clock(times[1])
        if restart:
            gateway_harness.restart_gateway()
        gateway_harness.ingest_readings(RECENT_READINGS[30:])
        assert gateway_harness.read_scores_csv() == replay_to_csv(gateway_harness.site, RECENT_READINGS)
        assert bool(gateway_harness.gateway.ingestion.clock_problem) == (times[1] < NOW)


@pytest.mark.parametrize("restart", [False, True])
def test_an_undetectably_slow_system_clock_loses_no_readings(tmp_path, set_clock, restart):
    set_clock(NOW - 30 * DAY)
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(RECENT_READINGS)
        gateway_harness.run_until_idle()
        assert (gateway_harness.score_count, gateway_harness.store.quarantine.early_count) == (
            0,
            len(RECENT_READINGS),
        )
        assert "clock" in gateway_harness.gateway.ingestion.clock_problem
        set_clock(NOW)
        if restart:
            gateway_harness.restart_gateway()
        gateway_harness.run_until_idle()
        assert gateway_harness.read_scores_csv() == replay_to_csv(gateway_harness.site, RECENT_READINGS)
        assert (
            gateway_harness.store.quarantine.early_count,
            gateway_harness.gateway.ingestion.clock_problem,
        ) == (
            0,
            None,
        )
