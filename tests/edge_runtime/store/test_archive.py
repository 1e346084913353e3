import math
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.protocol import messages
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.store import database as database_module
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database, StoreError
from edge_runtime.store.schema import MIGRATIONS
from edge_runtime.store.stored_values import StoredValue

TEST_VALUE = StoredValue("kept", int, 0)


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "a #1?.sqlite", write=True)) as connection:
        yield connection


def make_score(time, point="P", status="normal"):
    return Score(time, point, 1.0, 2.0, 0.0, 3.0, 1.5, status)


def test_commits_are_synchronous_and_readers_cannot_write(database):
    assert (database.query_scalar("PRAGMA synchronous"), database.query_scalar("PRAGMA journal_mode")) == (
        2,
        "wal",
    )
    with (
        closing(Database(database.path)) as reader,
        pytest.raises(sqlite3.OperationalError, match="readonly"),
    ):
        TEST_VALUE.write_value(reader, 1)


def test_an_older_database_is_migrated_and_a_newer_one_refused(database, monkeypatch):
    TEST_VALUE.write_value(database, 1)
    with monkeypatch.context() as later_release:
        later_release.setattr(database_module, "MIGRATIONS", (*MIGRATIONS, "CREATE TABLE more (a)"))
        with closing(Database(database.path, write=True)) as migrated:
            assert (TEST_VALUE.read_value(migrated), migrated.query_scalar("SELECT count(*) FROM more")) == (
                1,
                0,
            )
    with pytest.raises(StoreError, match="newer damsight"):
        Database(database.path, write=True)


def test_sites_share_a_database_without_mixing(database):
    for site, value in (("a", 1.0), ("b", 2.0)):
        Archive(database, site).add_readings([Reading("P", 5, value)], "mqtt", 0)
    Archive(database, "a").put_scores([make_score(5)], 1)
    other = Archive(database, "b")
    assert (list(other.iter_raw_readings()), list(other.iter_scores())) == (
        [(Reading("P", 5, 2.0), "mqtt")],
        [],
    )


def test_the_highest_revision_wins_in_any_order(database):
    archive = Archive(database, "a")
    for revision, status in ((1, "normal"), (3, "normal"), (2, "alarm")):
        archive.put_scores([make_score(5, status=status)], revision, forwarded=True)
    assert (list(archive.iter_scores()), archive.get_counts()) == ([make_score(5)], (0, 1, 3))


def test_scores_come_by_time_and_point_across_pages_and_for_one_point(database):
    archive = Archive(database, "a")
    scores = [
        make_score(time, point) for time in range(4000) for point in "CAB" if point != "B" or time % 7 == 0
    ]
    with database.transaction():
        archive.put_scores(scores, 1)
    assert list(archive.iter_scores()) == sorted(scores)
    assert archive.get_point_scores("B", 7, 21) == [make_score(time, "B") for time in (7, 14, 21)]
    assert archive.get_point_scores("B", 8, 13) == archive.get_point_scores("D") == []
    assert archive.get_latest_scores() == {
        "A": make_score(3999, "A"),
        "B": make_score(3997, "B"),
        "C": make_score(3999, "C"),
    }


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(
        st.lists(
            st.builds(
                Reading,
                st.sampled_from(["a", "b'\""]),
                st.integers(-3, 9),
                st.sampled_from([0.1, 2, -math.inf]),
            )
        )
    )
)
def test_readings_survive_the_uplink_and_the_first_of_each_time_stays(tmp_path_factory, batches):
    first_readings = {}
    with closing(Database(tmp_path_factory.mktemp("hub") / "db", write=True)) as hub, hub.transaction():
        for batch in batches:
            for payload in messages.encode_readings(batch, "mqtt"):
                Archive(hub, "a").add_readings(*messages.decode_readings(payload), received_at=0)
            for reading in batch:
                first_readings.setdefault(reading[:2], reading)
        archive = Archive(hub, "a")
        assert sorted(reading for reading, _ in archive.iter_raw_readings()) == sorted(
            first_readings.values()
        )
        assert (
            archive.get_counts()[0] == sum(map(len, archive.get_readings().values())) == len(first_readings)
        )
