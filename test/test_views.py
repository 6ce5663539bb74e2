"""What the reader of a window view sees while rows keep arriving."""

from collections import Counter

import pytest

from conftest import PATIENCE


@pytest.fixture
def counts(db):
    db.run("CREATE TABLE s (k int) USING stream")
    db.create_query("counts", "SELECT k, count(*) AS n FROM s GROUP BY k")


def test_reader_sees_its_own_commits_without_sync(db, counts):
    for n in range(1, 201):
        db.run("INSERT INTO s VALUES (1)")
        assert db.value("SELECT n FROM counts WHERE k = 1") == n


def test_reader_waits_for_a_worker_that_is_behind_its_commit(db, gate):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("total", "SELECT sum(gate(v)) FROM s")
    reader = db.another()
    gate.shut()
    reader.run("INSERT INTO s VALUES (5)")
    gate.wait_for_worker()
    total = reader.start(reader.value, "TABLE total")
    db.wait_until_blocked(reader.pid, "Extension")
    gate.open()
    assert total.result(PATIENCE) == 5


def test_uncommitted_rows_are_not_shown(db, counts):
    db.run("INSERT INTO s VALUES (1)")
    db.run("BEGIN; INSERT INTO s VALUES (1), (2)")
    assert db.rows("TABLE counts") == [(1, 1)]


def test_view_shows_the_present_whatever_the_snapshot(db, counts):
    reader = db.another()
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert reader.rows("TABLE counts") == []
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    assert reader.rows("TABLE counts") == [(1, 1)]


@pytest.mark.parametrize("options", ["", "WITH (time_column = 'ts')"], ids=["arrival", "event"])
def test_no_half_applied_transaction(db, options):
    db.run(f"CREATE TABLE s (ts serial, k int, amount int) USING stream {options}")
    db.create_query("balances", "SELECT k, sum(amount) AS balance, count(*) FROM s GROUP BY k")
    writer = db.another()
    transfers = writer.start(
        writer.run,
        """DO $$ BEGIN FOR i IN 1..15 LOOP
               INSERT INTO s (k, amount) SELECT n % 50, 1 FROM generate_series(1, 10000) n;
               INSERT INTO s (k, amount) SELECT 50 + n % 50, -1 FROM generate_series(1, 10000) n;
               COMMIT;
           END LOOP; END $$""",
    )
    sql = "SELECT coalesce(sum(balance), 0), coalesce(sum(count), 0) % 20000 FROM balances"
    while not transfers.done():
        assert db.rows(sql) == [(0, 0)]
    transfers.result()
    db.sync()
    assert db.rows("SELECT sum(balance), sum(count) FROM balances") == [(0, 300000)]


@pytest.mark.parametrize("where", ["", "WHERE k = 1"], ids=["scan", "lookup"])
def test_view_stays_the_same_within_a_statement(db, counts, where):
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    db.run("SELECT pg_advisory_lock(1)")
    reader = db.another()
    read = f"(SELECT n FROM counts {where})"
    rows = reader.start(reader.rows, f"SELECT {read}, pg_advisory_lock(1), {read}")
    db.wait_until_blocked(reader.pid, "Lock")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    db.run("SELECT pg_advisory_unlock(1)")
    assert rows.result(PATIENCE) == [(1, "", 1)]


def test_open_cursor_keeps_its_rows_and_holds_up_nobody(db, counts):
    db.run("INSERT INTO s SELECT generate_series(1, 5000)")
    db.sync()
    reader = db.another()
    reader.run("BEGIN; DECLARE c CURSOR FOR TABLE counts")
    rows = reader.bag("FETCH 10 FROM c")
    db.run("INSERT INTO s SELECT generate_series(1, 10000)")
    db.sync()
    assert db.value("SELECT sum(n) FROM counts") == 15000
    assert rows + reader.bag("FETCH ALL FROM c") == Counter((k, 1) for k in range(1, 5001))


def test_lookups_by_parameter_and_by_join(db, counts):
    db.run("INSERT INTO s VALUES (1), (2), (2), (NULL)")
    db.run("SET plan_cache_mode = force_generic_plan")
    db.run("PREPARE lookup (int) AS SELECT n FROM counts WHERE k = $1")
    found = [db.column(f"EXECUTE lookup({k})") for k in (1, 2, 3, "NULL")]
    assert found == [[1], [2], [], []]
    assert db.column("SELECT n FROM counts WHERE k = 2::bigint") == [2]
    assert db.column("SELECT n FROM counts WHERE k IS NULL") == [1]
    assert db.column(
        "SELECT (SELECT n FROM counts WHERE k = i) FROM generate_series(1, 3) i ORDER BY i"
    ) == [1, 2, None]
