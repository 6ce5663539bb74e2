"""An error, or a query that never finishes, stops that query alone."""

import psycopg
import pytest

RATIO = """CREATE OR REPLACE FUNCTION ratio(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql
           AS 'BEGIN RETURN 100 / {}; END'"""


@pytest.fixture
def failed(db):
    """Two queries that have failed on the second of three commits, and one that has not."""
    db.run("CREATE TABLE s (v int) USING stream WITH (retention = '1 millisecond')")
    db.run(RATIO.format("v"))
    db.create_query("ratios", "SELECT ratio(v) FROM s", into_table="ratio_log")
    db.create_query("total", "SELECT sum(ratio(v)) FROM s", into_table="mirror")
    db.create_query("healthy", "SELECT count(*) FROM s")
    for values in ("(5)", "(10), (0), (20)", "(50)"):
        db.run(f"INSERT INTO s VALUES {values}")
    db.sync()


def assert_stopped_before_the_second_commit(db):
    for query in ("ratios", "total"):
        assert db.status(query).state == "paused"
        assert "division by zero" in db.status(query).error
    assert db.column("TABLE ratio_log") == db.column("TABLE mirror") == [20]
    assert db.status("healthy").state == "running"
    assert db.value("TABLE healthy") == 5


def test_error_pauses_just_before_the_instant_that_failed(db, failed):
    assert_stopped_before_the_second_commit(db)
    with pytest.raises(psycopg.Error, match="division by zero"):
        db.run("TABLE total")


def test_worker_does_not_loop_on_the_error(db, failed):
    db.restart_worker()
    db.sync()
    pid = db.worker_pid()
    db.run("SELECT stream.resume_query('ratios'), stream.resume_query('total')")
    db.sync()
    assert_stopped_before_the_second_commit(db)
    assert db.worker_pid() == pid


def test_resumed_query_loses_nothing(db, failed):
    db.checkpoint()
    db.run(RATIO.format("greatest(v, 1)"))
    db.run("SELECT stream.resume_query('ratios'), stream.resume_query('total')")
    db.sync()
    assert (db.status("total").state, db.status("total").error) == ("running", None)
    assert db.column("TABLE ratio_log ORDER BY 1") == [2, 5, 10, 20, 100]
    assert db.column("TABLE total") == db.column("TABLE mirror") == [137]
    assert [message["seq"] for message in db.messages("ratios")] == [1, 2, 3, 4, 5]


def test_earlier_instants_of_the_same_commit_are_delivered(db):
    db.run("CREATE TABLE s (ts int) USING stream WITH (time_column = 'ts')")
    db.create_query("q", "SELECT ts FROM s WHERE 1 / (3000 - ts) >= 0", into_table="log")
    db.run("INSERT INTO s SELECT generate_series(1, 5000)")
    db.sync()
    assert db.status("q").state == "paused"
    assert db.column("TABLE log ORDER BY ts") == list(range(1, 3000))


@pytest.mark.parametrize(
    "type_, value, target, message",
    [
        ("int", 2**31 - 1, "sum(v + 1)", "integer out of range"),
        ("bigint", 2**62, "sum(v)::bigint", "bigint out of range"),
        ("float8", 1e308, "sum(v)", "overflow"),
    ],
)
def test_overflow_is_an_error_as_in_plain_sql(db, type_, value, target, message):
    db.run(f"CREATE TABLE s (v {type_}) USING stream")
    db.create_query("q", f"SELECT IStream({target}) FROM s [Rows 2]")
    db.run("INSERT INTO s VALUES (%s), (%s)", value, value)
    db.sync()
    with pytest.raises(psycopg.DataError, match=message):
        db.run(f"SELECT {target} FROM s")
    assert message in db.status("q").error


def test_rows_that_a_condition_rejects_are_not_evaluated(db):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("by_where", "SELECT sum(100 / v) FROM s WHERE v <> 0")
    db.create_query("by_filter", "SELECT sum(100 / v) FILTER (WHERE v <> 0) FROM s")
    db.create_query("by_case", "SELECT sum(CASE WHEN v <> 0 THEN 100 / v END) FROM s")
    db.create_query("by_having", "SELECT 100 / sum(v) FROM s GROUP BY v HAVING sum(v) <> 0")
    db.run("INSERT INTO s VALUES (0), (4)")
    for view in ("by_where", "by_filter", "by_case", "by_having"):
        assert db.column(f"TABLE {view}") == [25]


@pytest.mark.parametrize("remedy", ["pause_query", "drop_query"])
def test_endless_query_can_be_stopped_at_once(db, gate, remedy):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("endless", "SELECT sum(gate(v)) FROM s")
    db.create_query("healthy", "SELECT sum(v) FROM s")
    gate.shut()
    db.run("INSERT INTO s VALUES (1)")
    gate.wait_for_worker()
    db.run(f"SELECT stream.{remedy}('endless')")
    db.run("INSERT INTO s VALUES (2)")
    db.sync()
    assert db.value("TABLE healthy") == 3
    if remedy == "pause_query":
        gate.open()
        db.run("SELECT stream.resume_query('endless')")
        db.sync()
        assert db.value("TABLE endless") == 3
