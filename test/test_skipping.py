"""on_error => 'skip', resume_query(skip => true) and stream.errors."""

import pytest


def errors(db, query="q"):
    sql = 'SELECT number, sqlstate, "row" FROM stream.errors WHERE name = %s::regclass ORDER BY 1'
    return db.rows(sql, query)


@pytest.fixture
def s(db):
    db.run("CREATE TABLE s (k int, v int, doc text) USING stream")


def insert(db, *values):
    db.run("INSERT INTO s SELECT 1, v, v::text FROM unnest(%s::int[]) v", list(values))
    db.sync()


def test_rows_at_fault_are_listed_and_the_rest_go_on(db, s):
    db.create_query("q", "SELECT 100 / v AS r FROM s", on_error="SKIP", into_table="log")
    insert(db, 0, 5, 0, 0, 10, 0)
    insert(db, 20)
    assert db.column("TABLE log") == [20, 10, 5]
    assert errors(db) == [(n, "22012", {"v": 0}) for n in (1, 2, 3, 4)]
    assert db.column("SELECT DISTINCT error FROM stream.errors") == ["division by zero"]
    assert (db.status("q").state, db.status("q").rows_skipped) == ("running", 4)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, sum(100 / v) FROM {} GROUP BY k",
        "SELECT k, max(v) FROM {} WHERE 100 / v > 0 GROUP BY k",
        "SELECT k, count(*) FROM {}, generate_series(1, 9, v) GROUP BY k",
        "SELECT k, count(*) FROM {}, parts(v) GROUP BY k",
        "SELECT k, sum(100 / x) FROM {}, unnest(ARRAY[v]) x GROUP BY k",
        "SELECT k, sum(in_sql(v)) FROM {} GROUP BY k",
        "SELECT k, sum(in_plpgsql(v)) FROM {} GROUP BY k",
        "SELECT k, 100 / v AS r FROM {} WHERE k IN (SELECT k FROM t)",
        "SELECT k, v FROM {} JOIN t USING (k) WHERE w / v > 0",
        "SELECT k, v FROM {} JOIN t USING (k) JOIN t u USING (k) WHERE (t.w + u.w) / v > 0",
    ],
)
def test_a_skipped_row_leaves_its_window_without_a_trace(db, s, query):
    db.run("""
        CREATE TABLE t AS SELECT 1 AS k, 100 AS w;
        CREATE FUNCTION in_sql(v int) RETURNS int IMMUTABLE LANGUAGE sql
        AS 'SELECT 100 / x FROM unnest(ARRAY[v]) x';
        CREATE FUNCTION parts(v int) RETURNS SETOF int IMMUTABLE LANGUAGE sql
        AS 'SELECT 100 / x FROM unnest(ARRAY[1, v]) x';
        CREATE FUNCTION in_plpgsql(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN RETURN (SELECT 100 / x FROM unnest(ARRAY[v]) x); END $$""")
    db.create_query("q", query.format("s [Rows 3]"), on_error="skip")
    values = []
    for more in ([5, 0], [0, 2], [4, 6], [1, 0, 3], [7, 2, 2]):
        insert(db, *more)
        values += more
        good = f"(SELECT 1 AS k, unnest(ARRAY{[v for v in values[-3:] if v]}) AS v) s"
        assert db.bag("TABLE q") == db.bag(query.format(good))
    assert db.status("q").rows_skipped == 3


@pytest.mark.parametrize(
    "target", ["100 / sum(v)", "sum(abs(v) * 1e308::float8)", "100 / sum(v) OVER ()"]
)
def test_an_error_that_no_one_row_caused_still_pauses(db, s, target):
    db.create_query("q", f"SELECT {target} FROM s [Rows 5]", on_error="skip")
    insert(db, 1, -1)
    assert (db.status("q").state, errors(db)) == ("paused", [])


def test_an_error_of_circumstance_is_not_skipped(db, s):
    db.run("""CREATE FUNCTION f(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql
              AS 'BEGIN RAISE out_of_memory; END'""")
    db.create_query("q", "SELECT f(v) FROM s", on_error="skip")
    insert(db, 1)
    assert (db.status("q").state, errors(db)) == ("paused", [])


@pytest.mark.parametrize("options", [{}, {"into_table": "mirror"}])
def test_resuming_skips_what_has_been_committed_and_no_more(db, s, options):
    db.create_query("q", "SELECT sum(100 / v) FROM s [Rows 4]", **options)
    for values in ([5], [10, 0], [0]):
        insert(db, *values)
    assert db.status("q").state == "paused"
    db.run("SELECT stream.resume_query('q', skip => true)")
    db.sync()
    assert (db.value("TABLE q"), len(errors(db))) == (30, 2)
    db.restart_worker()
    insert(db, 1, 2, 4, 50)
    assert (db.value("TABLE q"), len(errors(db))) == (177, 2)
    insert(db, 0)
    assert (db.status("q").state, len(errors(db))) == ("paused", 2)


def test_each_is_counted_once_and_the_last_thousand_are_listed(db, s):
    db.run("INSERT INTO s VALUES (0, 0, 'from history')")
    db.create_query("q", "SELECT count(doc::int) FROM s", on_error="skip")
    for first in (1, 1501):
        db.run(
            "INSERT INTO s SELECT 1, 1, 'x' || i FROM generate_series(%s::int, %s + 1499) i",
            first,
            first,
        )
        db.sync()
        db.restart_worker()
    db.run("INSERT INTO s VALUES (1, 1, repeat('x', 100000))")
    db.sync()
    assert db.status("q").rows_skipped == 3002
    listed = [(n, "22P02", {"doc": f"x{n - 1}"}) for n in range(2003, 3002)]
    assert errors(db) == [*listed, (3002, "22P02", None)]


def test_a_tables_first_rows_can_be_skipped(db):
    db.run("CREATE TABLE t AS SELECT unnest(ARRAY[0, 5]) AS v")
    db.create_query("q", "SELECT 100 / v FROM t", on_error="skip")
    db.sync()
    db.restart_worker()
    db.run("DELETE FROM t WHERE v = 0")
    db.sync()
    assert (db.column("TABLE q"), errors(db)) == ([20], [(1, "22012", {"v": 0})])


def test_values_show_only_to_a_role_that_may_read_the_inputs(db, s, new_user):
    user = new_user()
    db.create_query("q", "SELECT count(doc::int) FROM s", on_error="skip")
    db.run("INSERT INTO s VALUES (1, 1, 'secret')")
    db.sync()
    assert errors(user) == []
    db.run(f"GRANT SELECT ON q TO {user.user}")
    assert user.rows('SELECT number, error, "row" FROM stream.errors') == [(1, None, None)]
    db.run(f"GRANT SELECT ON s TO {user.user}")
    assert errors(user) == [(1, "22P02", {"doc": "secret"})]
