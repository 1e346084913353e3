"""SQLite queries and stored-value keys exist only in `edge_runtime/store`."""

import ast
import re

import pytest

from tests.support.plain import PROJECT

SQL = re.compile(
    r"\b(SELECT|PRAGMA|VACUUM) |\b(INSERT|REPLACE) (OR|INTO)\b|DELETE FROM|UPDATE \w+ SET|CREATE TABLE"
)
STORE_ONLY_CALLS = {"StoredValue", "StoredStruct", "query_scalar", "insert_rows"}
POSTGRES_MODULES = "export/hub/postgres*.py"  # their SQL is PostgreSQL's


def find_violations(source, allow_sql=False):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(str(text)) if not allow_sql and SQL.search(text):
                yield node.lineno
            case ast.Call(function):
                name = ast.unparse(function).partition("[")[0]
                if name.rpartition(".")[2] in STORE_ONLY_CALLS or re.search(r"(database|db)\.execute", name):
                    yield node.lineno


@pytest.mark.parametrize(
    "source",
    ['q = f"SELECT {x} FROM log"', 'StoredValue[int]("a", int, 0)', "self._database.executemany(q, rows)"],
)
def test_a_query_or_a_key_is_detected(source):
    assert list(find_violations(source)) == [1]


def test_no_module_outside_the_store_has_a_query_or_a_key():
    assert [
        f"{path.relative_to(PROJECT)}:{line_number}"
        for package in ("edge_runtime", "export", "trainer")
        for path in (PROJECT / package).rglob("*.py")
        if not path.is_relative_to(PROJECT / "edge_runtime/store")
        for line_number in find_violations(path.read_text(), allow_sql=path.match(POSTGRES_MODULES))
    ] == []
