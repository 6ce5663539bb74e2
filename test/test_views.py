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


def test_cursors_of_many_ages_keep_their_rows(db, counts):
    """The store renumbers its versions within the first few."""
    reader = db.another()
    reader.run("BEGIN")
    for age in range(1, 21):
        db.run("INSERT INTO s SELECT generate_series(%s::int, 600)", age)
        db.sync()
        for twin in "ab":
            reader.run(f"DECLARE {twin}{age} CURSOR FOR TABLE counts")
        if age % 3 == 0:
            reader.run(f"CLOSE a{age}; CLOSE b{age}")
    for age in (age for age in range(1, 21) if age % 3):
        expected = Counter((k, min(k, age)) for k in range(1, 601))
        assert reader.bag(f"FETCH ALL a{age}") == reader.bag(f"FETCH ALL b{age}") == expected


@pytest.mark.parametrize("window", ["Rows {}", "Partition By one Rows {} Range 1 Hour"])
def test_rows_of_every_width_and_number_of_copies(db, window):
    columns = """(n int, b bool, i2 int2, i8 int8, o oid, t text, u uuid, a float8[], d interval,
        one int DEFAULT 1)"""
    db.run(f"CREATE TABLE plain {columns}; CREATE TABLE s {columns} USING stream")
    db.run("""INSERT INTO plain
        SELECT n, nullif(n % 3, 2)::bool, (1::int2 << n % 16) # -(n % 2)::int2,
               (1::int8 << n / 2 % 64) # -(n % 2), (1::int8 << n % 32)::oid,
               nullif(repeat('x', CASE WHEN n % 20 = 0 THEN n * n ELSE n END), 'xxx'),
               md5(n::text)::uuid, array_fill(n / 3.0, ARRAY[n % 20]), n * interval '1.5 days'
        FROM generate_series(0, 300) n,
             generate_series(1, CASE WHEN n BETWEEN 253 AND 257 THEN n ELSE 1 END)""")
    size = db.value("SELECT count(*) FROM plain")
    db.create_query("recent", f"SELECT * FROM s [{window.format(size)}]")
    text = "SELECT r::text FROM {} r"
    for order in "n", "n DESC":
        db.run(f"INSERT INTO s SELECT * FROM plain ORDER BY {order}")
        assert db.bag(text.format("recent")) == db.bag(text.format("plain"))
        db.checkpoint()
        db.restart_worker()
        db.sync()
        assert db.bag(text.format("recent")) == db.bag(text.format("plain"))


def test_memory_goes_with_the_rows(db):
    db.run("CREATE TABLE s (t text) USING stream")
    db.create_query("recent", "SELECT repeat(t, 200) FROM s [Rows 20000]")
    db.run("INSERT INTO s SELECT n FROM generate_series(10001, 30000) n")
    db.sync()
    assert db.status("recent").memory_bytes > 20_000_000
    db.run("INSERT INTO s SELECT '' FROM generate_series(1, 20000)")
    db.sync()
    assert db.status("recent").memory_bytes < 5_000_000


def test_group_is_compact(db):
    groups = 300_000
    db.run("CREATE TABLE s (k int, v int) USING stream")
    db.create_query("totals", "SELECT k, count(*), sum(v), avg(v) FROM s GROUP BY k")
    db.run(f"INSERT INTO s SELECT n, n % 1000 FROM generate_series(1, {groups}) n")
    db.sync()
    assert 64 * groups < db.status("totals").memory_bytes < 128 * groups


def test_gaps_are_closed_unless_a_reader_has_the_rows(db):
    db.run("CREATE TABLE s (k int, t text) USING stream; CREATE TABLE plain (LIKE s)")
    query = "SELECT k, count(*), repeat(max(t), 40) FROM {} GROUP BY k"
    db.create_query("totals", query.format("s"))

    def change(condition):
        db.run(
            "WITH r AS (INSERT INTO plain SELECT n, n + 10000 FROM generate_series(1, 20000) n"
            f" WHERE {condition} RETURNING *) INSERT INTO s TABLE r"
        )
        db.sync()
        return db.status("totals").memory_bytes

    at_first = change("true")
    assert change("n % 8 > 0") < 1.15 * at_first
    before = db.bag(query.format("plain"))
    reader = db.another()
    reader.run("BEGIN; DECLARE c CURSOR FOR TABLE totals")
    first = reader.bag("FETCH 1 FROM c")
    change("n % 8 < 7")
    assert first + reader.bag("FETCH ALL FROM c") == before
    reader.run("COMMIT")
    change("n % 3 = 0")
    assert db.bag("TABLE totals") == db.bag(query.format("plain"))
    lookups = "SELECT (SELECT count FROM totals WHERE k = n) FROM generate_series(1, 20000) n"
    assert db.bag(lookups) == db.bag("SELECT count(*) FROM plain GROUP BY k")


@pytest.mark.parametrize("rows", [1, 2, 40])
def test_partition_window_holds_rows_of_every_width(db, rows):
    """Keys that are equal may differ, as 1.0 and 1.00 do, and each row keeps its own."""
    db.run("CREATE TABLE s (n int, k text, d numeric, u uuid, t text) USING stream")
    db.run("CREATE TABLE plain (LIKE s)")
    db.create_query("recent", f"SELECT * FROM s [Partition By k, d Rows {rows}]")
    latest = (
        "SELECT n, k, d::text, u, t FROM (SELECT *, rank() OVER (PARTITION BY k, d ORDER BY n DESC)"
        f" FROM plain) r WHERE rank <= {rows}"
    )
    for step in range(5):
        if step == 3:
            db.run("TRUNCATE s, plain")
        db.run(
            "WITH r AS (INSERT INTO plain SELECT n, nullif(n %% 3, 0), round(n %% 2, n %% 5),"
            " md5(nullif(n %% 7, 0)::text)::uuid, repeat('t', (n * n %% 61) * (n %% 59))"
            " FROM generate_series(%s::int, %s::int) n RETURNING *) INSERT INTO s TABLE r",
            step * 300,
            step * 300 + 299,
        )
        db.sync()
        if step % 2 == 1:
            db.checkpoint()
            db.restart_worker()
        assert db.bag("SELECT n, k, d::text, u, t FROM recent") == db.bag(latest)


def test_row_of_a_partition_window_is_compact(db):
    rows = 400_000
    db.run("CREATE TABLE s (k int, v int) USING stream")
    db.create_query("totals", "SELECT count(k), sum(v) FROM s [Partition By k Rows 999]")
    db.run(f"INSERT INTO s SELECT n % 1000, n % 999 FROM generate_series(1, {rows}) n")
    db.sync()
    assert 3 * rows < db.status("totals").memory_bytes < 12 * rows
