"""The replicator in this process, against a real PostgreSQL server and a real PgBouncer."""

import shutil
from contextlib import ExitStack

import psycopg
import pytest

from edge_runtime.protocol.messages import encode_readings
from edge_runtime.readings import Reading
from export.hub.postgres import Replicator, connect_to_postgres
from export.hub.postgres_process import ReplicationJob
from export.hub.settings import HubError
from tests.support.hub import HubHarness, build_heartbeat
from tests.support.postgres import PASSWORD, run_pgbouncer, run_postgres_server


@pytest.fixture(scope="module")
def server():
    with run_postgres_server() as running:
        running.execute_statement("CREATE PUBLICATION everything FOR ALL TABLES")  # it requires primary keys
        yield running


@pytest.fixture
def stack(server):
    with ExitStack() as exit_stack:
        yield exit_stack
    server.execute_statement("DROP SCHEMA IF EXISTS damsight CASCADE")


def add_reading(hub, site, time):
    [payload] = encode_readings([Reading("P", time, 1.0)], "mqtt")
    hub.ingest_messages(
        [(f"damsight/{site}/readings", payload), build_heartbeat(site, problems={str(time): "é"})]
    )
    hub.run_until_idle()


def create_hub(stack, directory, site="alto"):
    add_reading(hub := stack.enter_context(HubHarness(directory)), site, 10**12)
    return hub


def replicate(stack, hub, url):
    connection = stack.enter_context(connect_to_postgres(ReplicationJob("", url, PASSWORD, "damsight")))
    replicator = Replicator(connection, "damsight", hub.database)
    while replicator.write_changes():
        pass
    replicator.write_current_state(is_receiving=True, is_caught_up=True)
    return replicator, connection


def test_a_second_hub_is_refused_even_while_the_owner_is_stopped(server, stack, tmp_path):
    replicate(stack, create_hub(stack, tmp_path / "first"), server.url)[1].close()
    server.execute_statement("UPDATE damsight.hub SET leased = '2000-01-01'")
    second = create_hub(stack, tmp_path / "second", "baixo")
    with pytest.raises(HubError, match=r"belongs to the hub in .*first"):
        replicate(stack, second, server.url)
    assert server.fetch_rows("SELECT site FROM damsight.sites") == [("alto",)]
    server.execute_statement("UPDATE damsight.hub SET owner = NULL")
    replicate(stack, second, server.url)
    assert server.fetch_rows("SELECT site FROM damsight.readings ORDER BY 1") == [("alto",), ("baixo",)]


def test_a_restored_backup_takes_over_only_after_the_lease_and_writes_everything(server, stack, tmp_path):
    original = create_hub(stack, tmp_path / "original")
    shutil.copytree(original.state, tmp_path / "backup")
    add_reading(backup := stack.enter_context(HubHarness(tmp_path / "backup")), "alto", 2 * 10**12)
    add_reading(original, "alto", 3 * 10**12)
    replicator, _ = replicate(stack, original, server.url)
    with pytest.raises(HubError, match="belongs to"):
        replicate(stack, backup, server.url)
    server.execute_statement("UPDATE damsight.hub SET leased = '2000-01-01'")
    replicate(stack, backup, server.url)
    assert server.fetch_rows("SELECT count(*) FROM damsight.readings") == [(3,)]
    with pytest.raises(HubError, match="taken over"):
        replicator.write_current_state(is_receiving=True, is_caught_up=True)


def test_a_schema_of_format_1_is_upgraded_with_its_rows(server, stack, tmp_path):
    server.execute_statement(
        """CREATE SCHEMA damsight; SET search_path = damsight;
        CREATE TABLE hub (format integer NOT NULL, version bigint NOT NULL, written timestamptz);
        INSERT INTO hub VALUES (1, 5, now());
        CREATE TABLE log (
            site text NOT NULL, time timestamptz NOT NULL, event text NOT NULL, alert text NOT NULL,
            channel text NOT NULL, level text NOT NULL, person text NOT NULL, note text NOT NULL
        );
        CREATE INDEX log_of_site ON log (site, time);
        INSERT INTO log SELECT 'alto', '2020-01-01', 'old', '', '', '', '', '' FROM generate_series(1, 2)"""
    )
    replicate(stack, create_hub(stack, tmp_path), server.url)
    assert server.fetch_rows("SELECT event FROM damsight.log ORDER BY time") == [
        ("old",),
        ("old",),
        ("problem",),
    ]


def test_a_database_that_is_not_utf8_is_refused(server, stack, tmp_path):
    server.execute_statement("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(HubError, match="encoding LATIN1"):
        replicate(stack, create_hub(stack, tmp_path), server.url.removesuffix("postgres") + "latin")


def test_it_works_through_pgbouncer_in_transaction_mode_and_leaves_no_session_state(server, stack, tmp_path):
    url, hub = stack.enter_context(run_pgbouncer(server)), create_hub(stack, tmp_path)
    replicator, _ = replicate(stack, hub, url)
    other_client = stack.enter_context(psycopg.connect(url, password=PASSWORD, prepare_threshold=None))
    for day in range(1, 9):  # psycopg would prepare a statement at its fifth use
        add_reading(hub, "alto", 10**12 + day * 86_400_000)
        # This open transaction occupies the server connection that the replicator last used.
        state = "SELECT current_setting('search_path'), current_setting('jit'), count(*) FROM pg_prepared_statements"
        assert other_client.execute(state).fetchone() == ('"$user", public', "on", 0)
        assert replicator.write_changes()
        replicator.write_current_state(is_receiving=True, is_caught_up=True)
        other_client.commit()
    assert server.fetch_rows("SELECT count(*) FROM damsight.readings") == [(9,)]
