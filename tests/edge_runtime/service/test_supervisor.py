"""Bit flips that SQLite's own checks do not detect, and a disk that other files have filled."""

import shutil
from contextlib import closing
from unittest import mock

import pytest

from edge_runtime.alerts.notifier import Notifier
from edge_runtime.clock import Clock
from edge_runtime.gateway import retention
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.readings import Reading
from edge_runtime.service.supervisor import DatabaseSupervisor
from edge_runtime.store.outbox import UPLINK
from edge_runtime.store.store import DATABASE_FILENAME
from edge_runtime.times import HOUR
from tests.support.gateway import START, as_csv, generate_scans, replay_to_csv
from tests.support.gateway_harness import GatewayHarness

BIT_FLIPS = {
    "a score's text": (b"acceleration", b"acc\xe9leration"),
    "a column's name": (b"measured REAL, expected", b"measurad REAL, expected"),
    "the layout's text": (b"CREATE TABLE early", b"CREATE \xd4ABLE early"),
}


@pytest.mark.parametrize(("original", "flipped"), BIT_FLIPS.values(), ids=BIT_FLIPS)
def test_gateway_still_raises_alerts_after_a_bit_flip(tmp_path, original, flipped):
    with GatewayHarness(tmp_path) as gateway_harness:
        gateway_harness.ingest_readings(generate_scans(3))
    content = (tmp_path / DATABASE_FILENAME).read_bytes()
    assert original in content
    (tmp_path / DATABASE_FILENAME).write_bytes(content.replace(original, flipped))

    def create_gateway(database):
        return Gateway(
            gateway_harness.site, tmp_path, database, Clock(), [UPLINK], Notifier({}, lambda: None)
        )

    with closing(DatabaseSupervisor(tmp_path, create_gateway)) as supervisor:
        supervisor.ensure_worker()  # detects the corruption
        supervisor.ensure_worker()
        assert supervisor.get_problems().keys() == {"database"}
        gateway = supervisor.worker
        with gateway.transaction():
            gateway.ingest_readings([Reading(name, START + 9 * HOUR, 200) for name in ("level", "P1")])
            gateway.run_due_work()
        assert gateway.alert_engine.active_alerts.open["behaviour", "P1"].condition.measured == 200


@pytest.mark.parametrize("large", [True, False])
def test_only_a_large_history_is_pruned_when_other_files_fill_the_disk(tmp_path, large):
    readings, full_disk_usage = generate_scans(4000), shutil.disk_usage(tmp_path)._replace(free=0)
    with GatewayHarness(tmp_path, checkpoint_interval=100) as gateway_harness:
        for start in range(0, len(readings), 300):
            gateway_harness.ingest_readings(readings[start : start + 300])
        sizes = {"DISK_RESERVE_BYTES": 20_000, "_MIN_PRUNABLE_BYTES": 400_000 if large else 10**8}
        with (
            mock.patch.multiple(retention, **sizes),
            mock.patch("shutil.disk_usage", return_value=full_disk_usage),
        ):
            gateway_harness.run_until_idle()
        expected, retained_count = (
            replay_to_csv(gateway_harness.site, readings),
            len(gateway_harness.read_scores_csv()) - 1,
        )
        assert (
            (7000 < retained_count < 8000 and gateway_harness.database.bytes_free >= 40_000)
            if large
            else retained_count == 8000
        )
        assert as_csv(gateway_harness.site, gateway_harness.pop_published_scores()) == expected
