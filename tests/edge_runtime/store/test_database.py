from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.store.database import IN_MEMORY, Database


@pytest.mark.parametrize("count", [0, 1, 49, 50, 51, 170])
def test_many_rows_are_inserted_in_their_order(tmp_path, count):
    rows = [(number % 60, f"{number}") for number in range(count)]
    with closing(Database(tmp_path / "database", write=True)) as database:
        database.execute("CREATE TEMP TABLE pairs (key PRIMARY KEY, value)")
        database.insert_rows("INSERT OR REPLACE INTO pairs", rows)
        assert dict(database.execute("SELECT * FROM pairs")) == dict(rows)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(1, 70), st.tuples(*[st.sampled_from([None, 1, 2.5, "a"])] * 3)), max_size=4
    )
)
def test_columns_that_are_constant_in_some_or_all_rows_are_stored_unchanged(runs):
    rows = [row for count, row in runs for _ in range(count)]
    with closing(Database(IN_MEMORY, write=True)) as database:
        database.execute("CREATE TEMP TABLE triples (a, b, c)")
        database.insert_rows("INSERT INTO triples", rows)
        assert database.execute("SELECT * FROM triples ORDER BY rowid").fetchall() == rows
