"""A column can be named by schema and stream, whether or not the stream has a window."""

import pytest

from conftest import refused


@pytest.fixture
def s(db):
    db.run(
        "CREATE TABLE s (k int, v int) USING stream; INSERT INTO s VALUES (1, 5), (1, 7), (2, 9)"
    )


def test_qualified_names(db, s):
    cases = {
        "SELECT public.s.v FROM s [Rows 1]": [(9,)],
        f"SELECT {db.dbname}.public.s.v FROM public.s Sample(100) [Rows 1]": [(9,)],
        "SELECT public.s.* FROM s [Rows 1]": [(2, 9)],
        "SELECT to_jsonb(public.s.*)->>'v' FROM s [Rows 1]": [("9",)],
        "SELECT PUBLIC.S.k, sum(v) FROM s [Rows 2] GROUP BY s.k": [(1, 7), (2, 9)],
        "SELECT v FROM s [Partition By public.s.k Rows 1 Where public.s.v < 7]": [(5,)],
        "SELECT x.v FROM s [Rows 1] JOIN s x [Rows 2] ON x.v < public.s.v": [(7,)],
        # The alias hides only the short name.
        "SELECT (SELECT public.s.v - s.v FROM (SELECT 1 AS v) s) FROM s [Rows 1]": [(8,)],
        # The nearest mention wins.
        "SELECT (SELECT min(public.s.v) FROM s) FROM s [Rows 1]": [(5,)],
        "SELECT DISTINCT (SELECT min(public.s.v) FROM s [Rows 1]) FROM s": [(9,)],
    }
    for number, (query, rows) in enumerate(cases.items()):
        db.create_query(f"q{number}", query)
        assert sorted(db.rows(f"TABLE q{number}")) == rows, query


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT public.s.v FROM s AS s [Rows 1]", "FROM-clause entry"),
        ("SELECT stream.s.v FROM s [Rows 1]", "FROM-clause entry"),
        ("SELECT public.s.w FROM s [Rows 1]", "column s.w does not exist"),
    ],
)
def test_wrong_names(db, s, query, message):
    assert message in refused(db, f"SELECT stream.create_query('q', '{query}')")
