"""Joins and subqueries where a naive plan would fail, leak or crash."""

import pytest

from conftest import refused

ROWS = "(1, 0, 1.0), (2, 5, 1.00), (3, 2, 2)"


@pytest.mark.parametrize(
    "select",
    [
        "SELECT i, (SELECT a.n::text) FROM a",
        "SELECT i, t FROM a, LATERAL (SELECT a.n::text AS t) l",
        "SELECT i, t FROM a LEFT JOIN LATERAL unnest(ARRAY[a.n::text]) t ON true",
        "SELECT array_agg(10 / x ORDER BY x) FILTER (WHERE x <> 0) FROM a",
        "SELECT (SELECT array_agg(10 / coalesce(y, 0) ORDER BY y) FROM b WHERE b.i = a.i) FROM a",
        "SELECT i, CASE WHEN x <> 0 THEN (SELECT 10 / a.x) END FROM a",
        "SELECT i FROM a WHERE x = 0 OR EXISTS (SELECT FROM b WHERE b.y = 2 / a.x)",
        "SELECT i, CASE WHEN i <> 1 THEN (SELECT y FROM b WHERE b.i = a.i) END FROM a",
        "SELECT i FROM a WHERE 2 IN (SELECT y FROM b) AND 7 NOT IN (SELECT y FROM b)",
    ],
)
def test_same_answer_as_plain_sql(db, select):
    db.run("CREATE TABLE a (i int, x int, n numeric); CREATE TABLE b (i int, y int)")
    db.create_query("q", select)
    db.run(f"INSERT INTO a VALUES {ROWS}; INSERT INTO b VALUES (1, 1), (1, 2), (2, 3)")
    assert sorted(map(str, db.rows("TABLE q"))) == sorted(map(str, db.rows(select)))


def test_no_expression_sees_a_new_row_beside_an_old_one(db):
    db.run("CREATE TABLE s (k int, x int) USING stream; CREATE TABLE r (k int, y int) USING stream")
    db.create_query(
        "q", "SELECT 1 / (x - y) FROM s [Rows 1] JOIN r [Rows 1] USING (k) WHERE 1 / (y - x) = 1"
    )
    for x, y in (1, 2), (2, 3), (1, 2):
        db.run(f"INSERT INTO s VALUES (1, {x}); INSERT INTO r VALUES (1, {y})")
        assert db.rows("TABLE q") == [(-1,)]


def test_exploding_join_pauses_alone(db, configure):
    configure("stream.max_query_memory", "20MB")
    configure("stream.max_spill", "40MB")
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("q", "SELECT count(*) FROM s [Rows 5000] a, s [Rows 5000] b, s [Rows 5000] c")
    db.create_query("other", "SELECT count(*) FROM s")
    db.run("INSERT INTO s SELECT generate_series(1, 3000)")
    assert db.rows("TABLE other") == [(3000,)]
    assert "stream.max_query_memory" in refused(db, "TABLE q")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("ALTER TABLE t ALTER k TYPE tsvector USING k::tsvector", "cannot alter type"),
        ("ALTER TABLE t DROP k", "other objects depend on it"),
        ("ALTER TABLE t ADD w text", "cannot add a column"),
        ("ALTER TABLE t DISABLE TRIGGER ALL", "cannot switch the triggers"),
        ("ALTER TABLE t ENABLE TRIGGER ALL", "cannot switch the triggers"),
    ],
)
def test_table_cannot_change_behind_a_query(db, command, complaint):
    db.run("CREATE TABLE t (i int, k text); CREATE TABLE s (i int) USING stream")
    db.create_query("q", "SELECT to_jsonb(t) FROM s [Rows 10] JOIN t USING (i)")
    assert complaint in refused(db, command)


def test_query_follows_a_views_change_of_rights(db, new_user):
    user = new_user()
    db.run(f"CREATE TABLE t (i int); CREATE VIEW v AS TABLE t; GRANT SELECT ON v TO {user.user}")
    db.run(f"GRANT TRIGGER ON t TO {user.user}")
    user.create_query("q", "SELECT i FROM v")
    db.sync()
    db.run("ALTER VIEW v SET (security_invoker = true); INSERT INTO t VALUES (42)")
    db.sync()
    assert "permission denied for table t" in refused(user, "TABLE q")


def test_replace_does_not_skip_a_tables_changes(db):
    db.run("CREATE TABLE t (i int)")
    db.create_query("q", "SELECT IStream(i) FROM t")
    db.run("SELECT stream.pause_query('q')")
    db.run("INSERT INTO t VALUES (4)")
    replace = "SELECT stream.create_query('q', 'SELECT IStream(i) FROM t', replace => true)"
    assert "has yet to see some changes" in refused(db, replace)


def test_rows_committed_with_a_new_reader_are_emitted(db):
    db.run("CREATE TABLE s (k int) USING stream")
    db.create_query("keys", "SELECT k FROM s GROUP BY k")
    for k in range(20):
        db.run(
            f"SELECT stream.create_query('new_{k}', 'SELECT IStream(k) FROM keys');"
            f"INSERT INTO s VALUES ({k})"
        )
        db.sync()
        assert db.rows(f"TABLE new_{k}") == [(k,)]


def test_further_instant_empties_now_though_its_row_is_filtered_out(db, frozen):
    db.run("CREATE TABLE s (t int, v int) USING stream WITH (time_column = t)")
    db.create_query("q", "SELECT v FROM s [Now Where v > 0]")
    db.run("INSERT INTO s VALUES (5, 1); SELECT stream.advance('s', 5)")
    assert db.rows("TABLE q") == [(1,)]
    db.run("INSERT INTO s VALUES (5, 0); SELECT stream.advance('s', 5)")
    assert db.rows("TABLE q") == []
    assert db.rows("SELECT v FROM s TABLESAMPLE stream.window('Now Where v > 0')") == []
