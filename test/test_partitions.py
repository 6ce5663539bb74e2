"""Partitioned and unlogged tables as inputs and outputs."""

import random

import pytest

from conftest import PATIENCE, refused

SELECT = "SELECT k, note, v FROM t"


@pytest.fixture
def tree(db):
    """Two levels, and a partition whose columns are in another order."""
    db.run("""
        CREATE TABLE t (gone int, k int, spare text, note text, v int) PARTITION BY RANGE (k);
        ALTER TABLE t DROP gone;
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE mid (v int, note text, spare text, k int);
        ALTER TABLE t ATTACH PARTITION mid FOR VALUES FROM (10) TO (20);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (20) TO (40) PARTITION BY RANGE (k);
        CREATE TABLE high_a PARTITION OF high FOR VALUES FROM (20) TO (30);
        CREATE TABLE high_b PARTITION OF high FOR VALUES FROM (30) TO (40);
        ALTER TABLE t ALTER note SET STORAGE EXTERNAL;
        INSERT INTO t SELECT k, 'x', repeat(k::text, k * 100), -k FROM generate_series(0, 39) k""")
    db.create_query("q", SELECT)


def assert_follows(db):
    db.sync()
    assert db.bag("TABLE q") == db.bag(SELECT)


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO t VALUES (11, 'x', 'a', 1); INSERT INTO mid VALUES (2, 'b', 'x', 12)",
        "UPDATE t SET k = 39 - k; UPDATE high SET k = 59 - k; DELETE FROM mid WHERE k < 15",
        "MERGE INTO t USING (VALUES (3), (13)) m (k) ON t.k = m.k"
        " WHEN MATCHED THEN UPDATE SET k = t.k + 20",
        "TRUNCATE mid; TRUNCATE high",
        "TRUNCATE t",
        "SET session_replication_role = replica; UPDATE t SET k = 39 - k; TRUNCATE low",
        "CREATE TABLE top PARTITION OF t DEFAULT; INSERT INTO t VALUES (50, 'x', 'a', 1)",
        """CREATE TABLE top (note text, k int, v int, spare text) PARTITION BY HASH (v);
           CREATE TABLE top_a PARTITION OF top FOR VALUES WITH (MODULUS 1, REMAINDER 0);
           INSERT INTO top VALUES ('a', 50, 1); ALTER TABLE t ATTACH PARTITION top DEFAULT;
           INSERT INTO top_a VALUES ('b', 51, 2)""",
        "ALTER TABLE t DETACH PARTITION high; DELETE FROM high_a; DROP TABLE high",
        "UPDATE mid SET v = 0; ALTER TABLE t DETACH PARTITION mid; UPDATE mid SET v = 1;"
        " ALTER TABLE t ATTACH PARTITION mid DEFAULT",
        "DROP TABLE high_a, mid",
        "DROP TABLE low, mid, high",
        "BEGIN; SAVEPOINT a; DROP TABLE mid; ROLLBACK TO a; DELETE FROM t WHERE k = 11; COMMIT",
        "ALTER TABLE t DROP spare, ADD extra float DEFAULT random(); UPDATE t SET k = 39 - k",
    ],
)
def test_query_sees_a_change(db, tree, change):
    assert_follows(db)
    db.run(change)
    assert_follows(db)
    db.run("UPDATE t SET v = v + 1")
    db.restart_worker()
    assert_follows(db)


def test_detach_concurrently(db, tree):
    db.run("ALTER TABLE t DETACH PARTITION mid CONCURRENTLY")
    db.run("DELETE FROM mid WHERE k = 11")
    assert_follows(db)


def test_table_with_no_partitions_yet(db):
    db.run("CREATE TABLE t (k int, note text, v int) PARTITION BY LIST (k)")
    db.create_query("q", SELECT)
    db.run("CREATE TABLE one PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a', 2)")
    assert_follows(db)


def test_log_stays_fit_to_reindex(db, frozen, tree):
    db.run("BEGIN; SELECT stream.create_query('again', 'TABLE t'); REINDEX TABLE stream.log; END")
    assert db.value("SELECT count(*) FROM again") == 40


def test_each_level_can_be_read_at_once(db, tree):
    db.create_query("levels", "SELECT k FROM t UNION ALL SELECT k FROM high")
    db.run("ALTER TABLE t DETACH PARTITION high; DELETE FROM high_a; DROP TABLE high_b")
    db.run("CREATE TABLE high_c PARTITION OF high DEFAULT; INSERT INTO high (k) VALUES (99)")
    assert db.column("TABLE levels ORDER BY k") == [*range(20), 99]
    db.run("CREATE SCHEMA other; ALTER TABLE high_a SET SCHEMA other")
    db.run("DROP SCHEMA other CASCADE")
    assert db.column("SELECT name::text FROM stream.queries") == ["q"]


def test_partition_moves_under_concurrent_writes(db, tree):
    def write(session):
        draw = random.Random(1)
        for _ in range(150):
            # PostgreSQL itself deadlocks unless the parent is locked first.
            with session.conn.transaction():
                session.run("LOCK ONLY t IN ACCESS SHARE MODE")
                session.run("UPDATE mid SET v = v + 1 WHERE k = %s", draw.randrange(10, 20))

    other = db.another()
    writes = other.start(write, other)
    while not writes.done():
        db.run("ALTER TABLE t DETACH PARTITION mid")
        db.run("ALTER TABLE t ATTACH PARTITION mid FOR VALUES FROM (10) TO (20)")
    writes.result(PATIENCE)
    assert_follows(db)


def test_what_a_query_could_not_follow_is_refused(db, tree):
    db.run(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing"
    )
    db.run("CREATE TABLE log (LIKE t); CREATE TABLE plain (k int)")
    db.create_query("copy", "SELECT IStream(*) FROM t JOIN plain USING (k)", into_table="log")
    for change, complaint in [
        ("CREATE TABLE n PARTITION OF t DEFAULT USING stream", "is not an ordinary table"),
        ("CREATE FOREIGN TABLE n PARTITION OF t DEFAULT SERVER nowhere", "not an ordinary table"),
        ("CREATE UNLOGGED TABLE n PARTITION OF t DEFAULT", "is unlogged"),
        ("ALTER TABLE high_a SET UNLOGGED", "must stay logged"),
        ("ALTER TABLE mid DISABLE TRIGGER ALL", "cannot switch the triggers"),
        ("ALTER TABLE t ATTACH PARTITION log DEFAULT", "would read its own output"),
        ("CREATE TABLE child () INHERITS (plain)", "cannot inherit from public.plain"),
        ("ALTER TABLE log INHERIT plain", "cannot inherit from public.plain"),
        ("SELECT stream.create_query('n', 'SELECT k FROM ONLY t')", "ONLY on a partitioned table"),
        (
            "SELECT stream.create_query('n', 'SELECT IStream(*) FROM t', into_table => 'low')",
            "would read its own output",
        ),
    ]:
        assert complaint in refused(db, change)
    assert_follows(db)


def test_dropped_or_replaced_query_lets_go_of_the_partitions(db, tree):
    db.sync()
    db.create_query("q", "SELECT k, note, v FROM low", replace=True)
    db.run("CREATE SCHEMA other; ALTER TABLE mid SET SCHEMA other; DROP SCHEMA other CASCADE")
    assert db.value("SELECT count(*) FROM q") == 10
    db.run("SELECT stream.drop_query('q')")
    assert db.value("SELECT count(*) FROM pg_trigger WHERE tgisinternal") == 0


def test_streams_as_partitions(db):
    db.run("""
        CREATE TABLE events (k int, v text) PARTITION BY LIST (k);
        CREATE TABLE a PARTITION OF events FOR VALUES IN (1) USING stream;
        CREATE TABLE b (v text, k int) USING stream;
        ALTER TABLE events ATTACH PARTITION b DEFAULT""")
    create = "SELECT stream.create_query('q', 'SELECT count(*) FROM events [Rows 5]')"
    assert "Read the streams themselves, with UNION ALL" in refused(db, create)
    db.create_query("q", "SELECT k, v FROM a UNION ALL SELECT k, v FROM b")
    db.run("INSERT INTO events VALUES (1, 'x'), (2, 'y')")
    db.copy("COPY events FROM STDIN", "".join(f"{i % 3}\t{i}\n" for i in range(6000)))
    db.sync()
    assert db.bag("TABLE q") == db.bag("TABLE events")
    assert db.rows("SELECT count(*), count(*) FILTER (WHERE k = 1) FROM q") == [(6002, 2001)]


def test_partitioned_mirror_is_refilled(db):
    db.run("""
        CREATE TABLE s (k int) USING stream;
        CREATE TABLE m (k int, count bigint) PARTITION BY LIST (k);
        CREATE TABLE one PARTITION OF m FOR VALUES IN (1)""")
    db.create_query("q", "SELECT k, count(*) FROM s GROUP BY k", into_table="m")
    db.run("CREATE TABLE rest PARTITION OF m DEFAULT; INSERT INTO s VALUES (1), (2)")
    for damage in "TRUNCATE one", "DELETE FROM rest", "DROP TABLE one":
        db.sync()
        db.run(damage)
        db.sync()
        assert db.rows("TABLE m ORDER BY k") == [(1, 1), (2, 1)]


def test_unlogged_table_is_followed_through_a_crash(own_db):
    db = own_db
    db.run("""
        CREATE TABLE t (k int, note text, v int) PARTITION BY LIST (k);
        CREATE TABLE kept PARTITION OF t FOR VALUES IN (1);
        CREATE UNLOGGED TABLE lost PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)""")
    db.create_query("q", SELECT, into_table="mirror")
    db.create_query("alone", "SELECT count(*) FROM lost")
    db.create_query("above", "SELECT count(*) FROM q")
    for mode, rows in ("fast", 4), ("immediate", 3):
        db.run("INSERT INTO t VALUES (1, 'c', 3), (3, 'd', 4)")
        assert_follows(db)
        db.cluster.stop(mode)
        db.cluster.start()
        db.reconnect()
        assert_follows(db)
        assert db.column("TABLE above") == db.column("SELECT count(*) FROM mirror") == [rows]
    assert db.column("TABLE alone") == [0]
    db.run("INSERT INTO lost VALUES (5, 'e', 5)")
    assert db.column("TABLE alone") == [1]
    assert_follows(db)
