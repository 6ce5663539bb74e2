"""Ways in which stream processors have failed their users. Other files have more, by topic."""

import contextlib
import os
import re
from pathlib import Path

import psycopg
import pytest

from cluster import Cluster
from conftest import PATIENCE, Listener, Session, wait_until

COPY_ROWS = int(os.environ.get("COPY_ROWS", 2_000_000))
FILL_NOTIFY_QUEUE = "FILL_NOTIFY_QUEUE" in os.environ


@pytest.mark.parametrize(
    "select",
    [
        "SELECT a.k, b.k AS other FROM {a} a LEFT JOIN {b} b ON a.k = b.k",
        "SELECT a.k, b.k AS other FROM {a} a FULL JOIN {b} b ON a.k = b.k",
        "SELECT k FROM {a} a WHERE k NOT IN (SELECT k FROM {b} b)",
        "SELECT k, k NOT IN (SELECT k FROM {b} b) AS absent FROM {a} a",
    ],
)
def test_null_keys_enter_and_leave_as_in_plain_sql(db, select):
    db.run("CREATE TABLE a (n serial, k int) USING stream")
    db.run("CREATE TABLE b (n serial, k int) USING stream")
    db.create_query("q", select.format(a="a [Rows 2]", b="b [Rows 2]"))
    plain = select.format(**{name: f"(TABLE {name} ORDER BY n DESC LIMIT 2)" for name in "ab"})
    for stream, key in zip("aabbbbabaa", [1, None, 2, None, 1, 3, 2, 4, 3, 5], strict=True):
        db.run(f"INSERT INTO {stream} (k) VALUES (%s)", key)
        assert db.bag("TABLE q") == db.bag(plain)


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


@pytest.mark.skipif("SANITIZE" in os.environ, reason="AddressSanitizer holds on to freed memory")
def test_one_huge_copy_into_chained_queries_takes_bounded_memory():
    """The peak counts what a process has touched of the server's buffers, so those are small."""
    settings = dict.fromkeys(
        ["shared_buffers", "maintenance_work_mem", "stream.max_backlog"], "2MB"
    )
    with Cluster(settings) as cluster, contextlib.closing(Session(cluster)) as db:
        db.run("CREATE EXTENSION stream_ext; CREATE TABLE s (v bigint) USING stream")
        db.create_query("doubled", "SELECT v * 2 AS v FROM s")
        db.create_query("shifted", "SELECT v + 1 AS v FROM doubled")
        db.create_query("total", "SELECT count(*), sum(v) FROM shifted", into_table="mirror")
        db.create_query("recent", "SELECT min(v) FROM shifted [Rows 10]")
        db.create_query("sparse", "SELECT v FROM shifted WHERE v % 20 = 1", into_table="tenths")
        db.sync()
        before = {pid: peak_memory(pid) for pid in (db.pid, db.worker_pid())}

        db.run("SET statement_timeout = '1h'")
        db.run(f"COPY s FROM PROGRAM 'seq {COPY_ROWS}'")
        db.run("SELECT stream.sync('1 hour')")
        growth = [peak_memory(pid) - peak for pid, peak in before.items()]
        print(f"the writer and the worker grew by {growth} bytes")
        assert max(growth) < 16 * 2**20
        assert db.rows("TABLE mirror") == [(COPY_ROWS, COPY_ROWS * (COPY_ROWS + 2))]
        assert db.value("TABLE recent") == 2 * (COPY_ROWS - 9) + 1
        assert db.value("SELECT count(*) FROM tenths") == COPY_ROWS // 10


@pytest.mark.parametrize("remedy", ["pause_query", "drop_query"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM s [Rows 300000] a JOIN s [Rows 300000] b ON a.v + b.v < 0",
        "SELECT count(*) FROM s, generate_series(1, 100000 + v)",
    ],
    ids=["join", "function"],
)
def test_overloaded_query_stops_at_once_and_frees_the_writers(db, configure, query, remedy):
    """Either would compute for many minutes."""
    configure("stream.max_backlog", "64kB")
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("overloaded", query)
    db.create_query("healthy", "SELECT count(*) FROM s")
    db.sync()
    db.run("INSERT INTO s SELECT generate_series(1, 300000)")
    writer = db.another()
    held_up = writer.start(writer.run, "INSERT INTO s VALUES (0)")
    db.wait_until_blocked(writer.pid, "Extension")

    db.run("SET statement_timeout = '10s'")
    db.run(f"SELECT stream.{remedy}('overloaded')")
    db.sync()
    held_up.result(PATIENCE)
    db.sync()
    assert db.value("TABLE healthy") == 300_001


@contextlib.contextmanager
def really_full_notify_queue(db):
    sitter = db.another()
    sitter.run("LISTEN filler")
    sitter.run("BEGIN")
    fill = "SELECT pg_notify('filler', repeat(n::text, 7900)) FROM generate_series(0, 9) n"
    with pytest.raises(psycopg.errors.ProgramLimitExceeded):
        while True:
            db.run(fill)
    yield
    sitter.close()


@contextlib.contextmanager
def failing_notifications(db):
    db.run("SELECT stream.inject_fault('channel_notified', times => 1000000)")
    yield
    db.run("SELECT stream.inject_fault(NULL)")


def test_queries_run_on_while_the_notify_queue_is_full():
    """Before PostgreSQL 17 the queue takes 8 GB, so by default an injected error stands for it."""
    with Cluster() as cluster, contextlib.closing(Session(cluster)) as db:
        can_shrink = db.conn.info.server_version >= 170000
        if can_shrink:
            db.run("ALTER SYSTEM SET max_notify_queue_pages = 64")
            cluster.stop()
            cluster.start()
            db.reconnect()
        db.run("CREATE EXTENSION stream_ext; CREATE TABLE s (v int, t text) USING stream")
        db.create_query("q", "SELECT * FROM s", notify="alerts", into_table="copies")
        db.create_query("total", "SELECT count(*) FROM s")
        listener = Listener(db, "alerts")
        full = (
            really_full_notify_queue if can_shrink or FILL_NOTIFY_QUEUE else failing_notifications
        )

        with full(db):
            for v in (1, 2, 3):
                db.run("INSERT INTO s VALUES (%s, repeat('x', 7000))", v)
                db.sync()
            assert db.value("TABLE total") == 3
            assert db.column("SELECT v FROM copies ORDER BY v") == [1, 2, 3]
            assert [message["seq"] for message in db.messages("q")] == [1, 2, 3]
            assert db.status("q").state == "running"
            assert re.search("NOTIFY queue|injected", db.status("q").error)

        def delivered():
            db.run("SELECT stream.sync('10 minutes')")  # the server may have 8 GB to delete
            return db.status("q").error is None

        db.run("RESET statement_timeout")
        wait_until(delivered, "the queue has room")
        assert listener.drain() == db.messages("q")


def test_blocked_channel_skips_messages_before_it_would_stop_writers(db, configure):
    configure("stream.max_retained", "64kB")
    db.run("CREATE TABLE s (t text) USING stream")
    db.create_query("q", "SELECT * FROM s", notify="alerts")
    listener = Listener(db, "alerts")
    with failing_notifications(db):
        for _ in range(20):
            db.run("INSERT INTO s SELECT md5(random()::text) FROM generate_series(1, 300)")
            db.sync()
    heard, kept = listener.drain(), db.messages("q")
    assert 0 < len(heard) < len(kept) == 6000
    assert heard == kept[-len(heard) :]


def test_lack_of_a_worker_slot_shows_in_sql():
    settings = {"max_worker_processes": "1", "max_logical_replication_workers": "0"}
    with Cluster(settings) as cluster, contextlib.closing(Session(cluster)) as db:
        db.run("CREATE EXTENSION stream_ext; CREATE TABLE s (v int) USING stream")
        db.create_query("total", "SELECT sum(v) FROM s")
        assert "worker" in wait_until(lambda: db.status("total").error, "the lack is reported")
