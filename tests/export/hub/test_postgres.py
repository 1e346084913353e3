"""A hub process that writes to a real PostgreSQL server."""

import re

from edge_runtime.clock import get_system_time
from edge_runtime.gateway import requests
from edge_runtime.readings import Reading
from edge_runtime.times import DAY, HOUR, to_datetime
from tests.support.broker import Peer, wait_until
from tests.support.gateway import generate_scans
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import PLAIN_SITE, HubProcess, build_heartbeat, drain_outbox
from tests.support.plain import PROJECT
from tests.support.postgres import run_postgres_server

SQL_INJECTION_NAME = "P1'); DROP TABLE scores; --\\t"


def test_it_fills_in_the_past_outlasts_an_outage_and_follows_corrections(broker, tmp_path):
    start = get_system_time() - 5 * DAY
    with (
        run_postgres_server() as server,
        GatewayHarness(tmp_path, PLAIN_SITE) as gateway,
        Peer(broker.port) as uplink,
    ):

        def send_to_hub(readings=(), request=None, **arguments):
            gateway.ingest_readings(readings)
            if request:
                with gateway.gateway.transaction():
                    requests.execute_request(
                        request, {"by": SQL_INJECTION_NAME, "note": "why", **arguments}, gateway.gateway
                    )
            gateway.run_until_idle()
            alarms = {"alarm": 1} if gateway.gateway.annunciator.active_alerts.open else {}
            uplink.publish_messages([*drain_outbox(gateway), build_heartbeat("alto", alerts=alarms)])

        def is_replicated():
            archive = gateway.store.archive
            readings = [
                (to_datetime(r.time), r.channel, r.value, origin) for r, origin in archive.iter_raw_readings()
            ]
            scores = [
                (to_datetime(s.time), s.point, s.measured, None, s.status) for s in archive.iter_scores()
            ]
            return [readings, scores] == [
                sorted(server.fetch_rows(f"SELECT {columns} FROM damsight.{table} WHERE site = 'alto'"))
                for table, columns in (
                    ("readings", "time, channel, value, origin"),
                    ("scores", "time, point, measured, expected, status"),
                )
            ]

        with HubProcess(tmp_path, broker.url) as hub:
            hub.start()
            send_to_hub(generate_scans(50, start))
            hub.wait_for_site("alto", running=True)
        with HubProcess(tmp_path, broker.url, server.settings) as hub:
            hub.start()
            wait_until(is_replicated, "the past")

            server.stop()
            hub.wait_for_status(lambda status: "postgres" in status.problems)
            send_to_hub([*generate_scans(50, start + 50 * HOUR), Reading("P1", start + 100 * HOUR, 101.0)])
            hub.wait_for_site("alto", state="alarm")
            server.start()
            wait_until(is_replicated, "what came during the outage")

            send_to_hub(request="correct", channel="P1", time=start, value=51.5)
            send_to_hub(request="withdraw", channel="P2", time=start + HOUR)
            wait_until(is_replicated, "the corrections")
            corrections = "SELECT channel, new_value, person FROM damsight.corrections ORDER BY time"
            assert server.fetch_rows(corrections) == [
                ("P1", 51.5, SQL_INJECTION_NAME),
                ("P2", None, SQL_INJECTION_NAME),
            ]
            wait_until(
                lambda: server.fetch_rows("SELECT site, state FROM damsight.sites") == [("alto", "alarm")]
            )
            assert hub.wait_for_status(lambda status: status.healthy)

            manual = (PROJECT / "docs/postgresql.md").read_text()
            queries = re.findall(r"^```sql\n((?:--.*\n)*SELECT(?s:.*?))^```", manual, re.M)
            assert len(queries) >= 4
            for query in queries:
                wait_until(lambda: server.fetch_rows(query), query, 20)  # noqa: B023
            columns = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'damsight'"
            described = {line.split("`")[1]: line for line in manual.splitlines() if line.startswith("| `")}
            assert [row for row in server.fetch_rows(columns) if f"`{row[1]}`" not in described[row[0]]] == []
            hub.stop()
