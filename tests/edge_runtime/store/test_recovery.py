"""Recovery from one zeroed page, for a root, an interior, a leaf and an overflow page of every table and index."""

import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from unittest import mock

import pytest

from edge_runtime.readings import Amendment, Reading, Remark
from edge_runtime.scoring.score import Score
from edge_runtime.site.channels import Rebaseline
from edge_runtime.store import digests, recovery
from edge_runtime.store.database import PAGE_SIZE, Database
from edge_runtime.store.effective_site import load_rebaselines, save_rebaselines
from edge_runtime.store.log import AlertTable, LogTable
from edge_runtime.store.recovery import recover_database
from edge_runtime.store.store import DATABASE_FILENAME, Store
from edge_runtime.times import HOUR
from tests.support.gateway import START

POINTS = [f"piezometer {number} of the left abutment" for number in range(30)]
DUPLICATED_TABLES = ("sites", "channels", "alerts", "facts", "copies")


def fill_store(store):
    rng, archive = random.Random(0), store.archive
    digests.create_digest_tables(store.database)
    archive.set_loads(["level"])
    for time in range(START, START + 60 * HOUR, HOUR):
        readings = [
            Reading(name, time, rng.choice([0, 1, -70_000, rng.random()])) for name in ["level", *POINTS]
        ]
        store.add_readings(readings, "mqtt", time)
    for time in (START, START + 59 * HOUR):
        archive.put_scores([Score(time, point, 1.5, 1, 0, 2, 1, "normal") for point in POINTS], time)
    archive.apply_amendments([Amendment(POINTS[0], START, START, 1.0, None, "mqtt", "Ana", "why " * 400)])
    archive.add_remarks([Remark(POINTS[1], START, "Ana", "é" * 300, "")])
    store.quarantine.add_early_readings([Reading(POINTS[2], 2 * START, 5.0)])
    store.checkpoints.save_snapshot(START, rng.randbytes(3000))
    for number, point in enumerate(POINTS[:12]):
        AlertTable(archive).put_alert(str(number), rng.randbytes(200 * number))
        LogTable(archive).append_rows([(START, "raised", str(number), point, "", "alarm", None, "", "high")])
        save_rebaselines(store.database, point, [Rebaseline(START, 2.5, "Ana", rng.randbytes(200).hex())])
    AlertTable(archive).delete_alert("3")
    store.outbox.remove_messages(range(30))  # their pages become free, and keep their content


def read_tables(path):
    with (
        closing(Database(path.with_name("empty"), write=True)) as empty,
        closing(sqlite3.connect(path)) as connection,
    ):
        names = [name for (name,) in empty.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {name: set(connection.execute(f"SELECT * FROM {name}")) for name in names}


def list_test_pages(path):
    """Return {page: (table, cell count)} with one page of each type and depth in each tree, and every schema page."""
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT pageno, name, pagetype, path, ncell FROM dbstat"
        pages = {
            (name, page_type, tree_path.count("/"), number * (name == "sqlite_schema")): (
                number,
                (name, cell_count),
            )
            for number, name, page_type, tree_path, cell_count in connection.execute(query)
        }
    freelist_trunk = int.from_bytes(path.read_bytes()[32:36])
    return dict(pages.values()) | {freelist_trunk: ("freelist", 0)}


@pytest.fixture
def path(tmp_path):
    with closing(Database(tmp_path / DATABASE_FILENAME, write=True)) as database, database.transaction():
        fill_store(Store(database, "alto"))
    return tmp_path / DATABASE_FILENAME


def test_one_zeroed_page_loses_no_alert_no_rebaseline_and_no_row_of_another_page(path):
    content, expected, test_pages = path.read_bytes(), read_tables(path), list_test_pages(path)
    page_counts = Counter(name for name, _ in test_pages.values())
    assert page_counts.keys() >= expected.keys() and page_counts["readings"] >= 3 and 0 not in test_pages
    for number, (zeroed_table, cell_count) in test_pages.items():
        start = (number - 1) * PAGE_SIZE
        path.write_bytes(content[:start] + bytes(PAGE_SIZE) + content[start + PAGE_SIZE :])
        shutil.rmtree(recover_database(path))
        for name, rows in read_tables(path).items():
            if zeroed_table == "scores" and name in ("facts", "copies"):  # lost scores are marked as stale
                assert rows >= expected[name]
            elif name != zeroed_table or name in DUPLICATED_TABLES:
                # The last column of `sites` is a cursor, and a site's row is rebuilt from its current readings.
                columns = slice(2) if name == "sites" else slice(None)
                assert {row[columns] for row in rows} == {row[columns] for row in expected[name]}, (
                    number,
                    name,
                )
            else:
                assert len(expected[name] - rows) <= max(1, cell_count) and len(rows) <= len(expected[name])


def test_committed_pages_in_the_write_ahead_log_are_recovered_when_the_header_is_zeroed(path, tmp_path):
    (crashed := tmp_path / "crashed").mkdir()
    with closing(Database(path, write=True)) as database:
        with database.transaction():
            save_rebaselines(database, "P", entries := [Rebaseline(START, 1.0, "Ana", "committed")])
        database.execute("PRAGMA cache_size = 1")  # so that uncommitted pages spill into the log
        with database.transaction():
            save_rebaselines(database, "P", [])
            database.execute("DELETE FROM readings WHERE channel % 2")
            for file in tmp_path.glob(f"{DATABASE_FILENAME}*"):
                shutil.copy(file, crashed)
    with (crashed / DATABASE_FILENAME).open("r+b") as file:
        file.write(bytes(PAGE_SIZE))
    recover_database(crashed / DATABASE_FILENAME)
    with closing(Database(crashed / DATABASE_FILENAME)) as database:
        assert load_rebaselines(database, "P") == entries
        assert database.query_scalar("SELECT count(*) FROM readings") == 60 * 31 - 1


def test_an_interrupted_recovery_leaves_the_database_and_a_full_disk_costs_only_history(path):
    expected = read_tables(path)
    with pytest.raises(KeyboardInterrupt):
        recover_database(path, mock.Mock(side_effect=KeyboardInterrupt))
    assert read_tables(path) == expected
    with mock.patch.object(recovery, "DISK_RESERVE_BYTES", 10**15):
        recover_database(path)
    assert (read_tables(path)["alerts"], read_tables(path)["readings"]) == (expected["alerts"], set())


@pytest.mark.parametrize("seed", range(5))
def test_random_bit_flips_give_a_consistent_database(path, seed):
    rng, content = random.Random(seed), bytearray(path.read_bytes())
    for _ in range(60):
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)
    recover_database(path)
    assert len(read_tables(path)["alerts"]) >= 5
