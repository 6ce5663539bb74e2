"""A prepared transaction's rows count at COMMIT PREPARED, once, and hold nothing up until then."""

import contextlib
import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from cluster import Cluster
from conftest import PATIENCE, Session, refused, serial, wait_until


@pytest.fixture(scope="module")
def cluster():
    with Cluster({"max_prepared_transactions": "8"}) as cluster:
        yield cluster


@pytest.fixture
def db(cluster):
    name = f"test_{next(serial)}"
    with cluster.connect() as admin:
        admin.execute(f"CREATE DATABASE {name}")
    with contextlib.closing(Session(cluster, name)) as session:
        session.run("CREATE EXTENSION stream_ext; CREATE TABLE s (v int) USING stream")
        session.create_query("total", "SELECT count(*), sum(v) FROM s")
        session.create_query("each", "SELECT v FROM s", into_table="log")
        yield session
        session.close()
    with cluster.connect() as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def prepare(db, sql, name="p"):
    db.run(f"BEGIN; {sql}; PREPARE TRANSACTION '{name}'")


def crash(db):
    db.cluster.stop("immediate")
    db.cluster.start()
    db.reconnect()


def assert_rows(db, values):
    db.sync()
    assert db.column("TABLE s") == db.column("TABLE each") == db.column("TABLE log") == values
    assert db.rows("TABLE total") == [(len(values), sum(values) if values else None)]


def test_rows_count_in_the_order_of_commit_prepared(db):
    prepare(db, "INSERT INTO s VALUES (1)", "first")
    prepare(db, "INSERT INTO s VALUES (2)", "second")
    db.run("INSERT INTO s VALUES (3)")
    assert_rows(db, [3])
    other = db.another()
    other.run("COMMIT PREPARED 'second'")
    assert other.rows("TABLE total") == [(2, 5)]
    db.run("INSERT INTO s VALUES (4)")
    db.run("COMMIT PREPARED 'first'")
    assert db.rows("TABLE total") == [(4, 10)]
    assert_rows(db, [3, 2, 4, 1])


def test_rollback_prepared_leaves_nothing(db):
    entries = "SELECT count(*) FROM stream.log WHERE relation <> 0"
    db.sync()
    before = db.value(entries)
    prepare(db, "INSERT INTO s SELECT generate_series(1, 5000)")
    db.run("ROLLBACK PREPARED 'p'")
    assert_rows(db, [])
    assert db.value(entries) == before


def test_failed_prepare_leaves_nothing(db):
    prepare(db, "INSERT INTO s VALUES (1)")
    assert "already in use" in refused(
        db, "BEGIN; INSERT INTO s VALUES (2); PREPARE TRANSACTION 'p'"
    )
    db.run("COMMIT PREPARED 'p'")
    assert_rows(db, [1])


def test_savepoints_truncation_and_many_rows(db):
    db.run("INSERT INTO s VALUES (-1)")
    db.sync()
    prepare(
        db,
        """INSERT INTO s VALUES (-2); TRUNCATE s; INSERT INTO s SELECT generate_series(1, 5000);
        SAVEPOINT a; INSERT INTO s SELECT generate_series(1, 5000); ROLLBACK TO a""",
    )
    db.run("COMMIT PREPARED 'p'")
    assert db.rows("TABLE total") == db.rows("SELECT count(*), sum(v) FROM s") == [(5000, 12502500)]


def test_streams_and_tables_change_at_one_instant(db):
    db.run("CREATE UNLOGGED TABLE u (v int) USING stream; CREATE TABLE t (v int)")
    db.create_query("q", "SELECT RStream(v) FROM s [Now] JOIN u [Now] USING (v) JOIN t USING (v)")
    prepare(db, "INSERT INTO s VALUES (7); INSERT INTO u VALUES (7); INSERT INTO t VALUES (7)")
    db.run("COMMIT PREPARED 'p'")
    db.sync()
    assert db.column("TABLE q") == [7]


def test_writer_that_waited_for_a_prepared_row_comes_after_it(db):
    db.run("CREATE TABLE t (v int); INSERT INTO t VALUES (0)")
    db.create_query("q", "SELECT IStream(v) FROM t")
    other = db.another()
    for _ in range(20):
        prepare(db, "UPDATE t SET v = v + 1")
        update = other.start(other.run, "UPDATE t SET v = v + 1")
        db.wait_until_blocked(other.pid, "Lock")
        db.run("COMMIT PREPARED 'p'")
        update.result(PATIENCE)
    db.sync()
    assert db.column("TABLE q") == list(range(1, 41))


def test_concurrent_sessions(db):
    def write(first):
        session = db.another()
        for v in range(first, first + 40):
            prepare(session, f"INSERT INTO s VALUES ({v})", first)
            session.run(f"{'COMMIT' if v % 4 else 'ROLLBACK'} PREPARED '{first}'")
            assert (v,) in session.rows("TABLE s") or v % 4 == 0

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(write, (0, 40, 80)))
    db.sync()
    assert db.column("TABLE log ORDER BY v") == [v for v in range(120) if v % 4]


def test_queries_are_created_paused_and_dropped_at_commit_prepared(db):
    prepare(db, "SELECT stream.create_query('q', 'SELECT v FROM s'); INSERT INTO s VALUES (1)")
    assert_rows(db, [])
    db.run("COMMIT PREPARED 'p'")
    db.sync()
    assert db.column("TABLE q") == [1]

    prepare(db, "SELECT stream.pause_query('q')")
    db.run("COMMIT PREPARED 'p'")
    db.run("INSERT INTO s VALUES (2)")
    db.sync()
    assert db.column("TABLE q") == [1]

    prepare(db, "SELECT stream.drop_query('q')")
    db.run("COMMIT PREPARED 'p'")
    assert_rows(db, [1, 2])


def test_commands_take_account_of_a_commit_that_has_no_ticket_yet(db):
    db.run("CREATE TABLE t (v int); CREATE TABLE fresh (v bigint) USING stream")
    db.create_query("q", "SELECT IStream(v) FROM t")
    prepare(db, "INSERT INTO t VALUES (1); INSERT INTO fresh VALUES (NULL)")
    db.sync()
    holder, committer = db.another(), db.another()
    holder.run("BEGIN; LOCK stream.unlogged_log IN SHARE MODE")  # giving tickets locks both logs
    commit = committer.start(committer.run, "COMMIT PREPARED 'p'")
    db.wait_until_blocked(committer.pid, "Lock")
    replace = "SELECT stream.create_query('q', 'SELECT IStream(-v AS v) FROM t', replace => true)"
    assert "yet to see some changes" in refused(db, replace)
    assert "changing time_column" in refused(db, "ALTER TABLE fresh SET (time_column = 'v')")
    holder.run("COMMIT")
    commit.result(PATIENCE)
    db.sync()
    assert db.column("TABLE q") == [1]


def test_extension_is_dropped_with_rows_unwritten(db):
    prepare(db, "INSERT INTO s VALUES (1); DROP EXTENSION stream_ext CASCADE")
    db.run("COMMIT PREPARED 'p'")
    wait_until(lambda: not db.worker_pids(), "the worker has exited")


def test_prepared_transactions_outlive_a_crash(db):
    db.run("CREATE UNLOGGED TABLE u (v int) USING stream")
    db.create_query("lost", "SELECT count(*) FROM u")
    prepare(db, "INSERT INTO s VALUES (1); INSERT INTO u VALUES (1)", "kept")
    prepare(db, "INSERT INTO s VALUES (2)", "undone")
    crash(db)
    db.run("INSERT INTO s VALUES (3)")
    assert_rows(db, [3])
    db.run("ROLLBACK PREPARED 'undone'")
    db.run("COMMIT PREPARED 'kept'")
    crash(db)
    assert_rows(db, [3, 1])
    assert db.column("TABLE lost") == [0]


@pytest.mark.parametrize(
    ("point", "action"),
    [
        ("log_ticketed", "exit"),
        ("log_ticketed", "crash"),
        ("log_written", "crash"),
        ("log_committed", "crash"),
    ],
)
def test_failure_between_the_commit_and_its_ticket(db, point, action):
    db.sync()
    prepare(db, "INSERT INTO s VALUES (1)")
    db.run("SELECT stream.inject_fault(%s, %s)", point, action)
    bystander = db.another()  # the server is restarting once it has ended this session too

    def disconnected():
        with contextlib.suppress(psycopg.OperationalError):
            bystander.run("SELECT")
        return bystander.conn.closed

    with contextlib.suppress(psycopg.OperationalError):
        db.run("COMMIT PREPARED 'p'")
    if action == "crash":
        wait_until(disconnected, "the server restarts")
    db.reconnect()
    assert db.column("TABLE s") == [1]
    assert_rows(db, [1])


def test_crashes_under_load(db):
    """Sessions contend for a few rows of a joined table, with one phase or two."""
    db.run("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (0, 0), (1, 0)")
    db.run("CREATE TABLE ledger (v int)")
    db.create_query("counts", "SELECT IStream(k, n) FROM t")
    values = itertools.count()

    def write(session, seed):
        draw = random.Random(seed)
        with contextlib.suppress(psycopg.OperationalError):
            for v in values:
                work = f"""INSERT INTO s VALUES ({v}); INSERT INTO ledger VALUES ({v});
                           UPDATE t SET n = n + 1 WHERE k = {draw.randrange(2)}"""
                if draw.random() < 0.3:
                    session.run(work)
                else:
                    prepare(session, work, v)
                    session.run(f"{draw.choice(['COMMIT', 'COMMIT', 'ROLLBACK'])} PREPARED '{v}'")

    for crashes in range(int(os.environ.get("TWO_PHASE_CRASHES", "2"))):
        with ThreadPoolExecutor(3) as threads:
            writers = [threads.submit(write, db.another(), 3 * crashes + i) for i in range(3)]
            goal = 100 * (crashes + 1)
            wait_until(lambda n=goal: db.value("SELECT count(*) FROM ledger") > n, "rows come")
            crash(db)
            for writer in writers:
                writer.result(PATIENCE)
        for name in db.column("SELECT gid FROM pg_prepared_xacts"):
            db.run(f"COMMIT PREPARED '{name}'")
        db.sync()
        assert db.bag("TABLE log") == db.bag("TABLE s") == db.bag("TABLE ledger")
        for k, n in db.rows("TABLE t"):
            assert db.column("SELECT n FROM counts WHERE k = %s", k) == list(range(1, n + 1))
