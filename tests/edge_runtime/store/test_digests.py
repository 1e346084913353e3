from contextlib import closing
from math import inf, nan

from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.protocol.catch_up import compute_digest
from edge_runtime.readings import Reading, Remark
from edge_runtime.scoring.score import Score
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import IN_MEMORY, Database
from edge_runtime.store.digests import Digests, create_digest_tables

NUMBERS = st.sampled_from([0.0, -0.0, 1.0, 0.1, 2.0**63, 1e308, inf, -inf, nan])
ROWS = st.dictionaries(
    st.tuples(st.integers(0, 2), st.sampled_from(["P", "p", "é", "\U0001f30a", "\uff30"])),
    st.tuples(*[NUMBERS] * 5),
    min_size=1,
)


@settings(max_examples=30, derandomize=True)
@given(ROWS)
def test_rows_hashed_in_memory_have_the_digest_of_the_stored_rows(rows):
    with closing(Database(IN_MEMORY, write=True)) as database:
        create_digest_tables(database)
        archive = Archive(database, "alto")
        digests = Digests(database, archive.id)
        scores = archive.put_scores(
            [Score(*key, *numbers, "watch", "why") for key, numbers in sorted(rows.items())], 1
        )
        readings = [Reading(s.point, s.time, s.measured if s.measured == s.measured else 1.0) for s in scores]
        archive.add_readings(readings, "mqtt", 0)
        for table, new_rows in (("readings", readings), ("scores", scores)):
            assert not digests.hash_new_rows(table, new_rows[1:])
            [block] = digests.hash_new_rows(table, new_rows)
            assert digests.get_totals()[table] == compute_digest(digests.get_hashed_rows(block))
        archive.add_remarks([Remark("P", 0, "Ana", "lid stuck")])
        assert not digests.hash_new_rows("readings", readings)
