"""What an operator can see of a busy worker, and do about it."""

import pytest

from conftest import PATIENCE, wait_until

ROWS = 100_000
STOP_AT = 60_000
LOAD = f"INSERT INTO {{}} SELECT generate_series(1, {ROWS})"
STALLING = f"SELECT count(CASE WHEN v = {STOP_AT} THEN gate(v) ELSE v END) FROM {{}}"


@pytest.fixture(autouse=True)
def stream(db, gate):
    db.run("CREATE TABLE s (v int) USING stream")


def progress(db):
    return db.record("SELECT * FROM stream.query_progress WHERE name = 'q'::regclass")


def worker(db):
    return db.record("SELECT * FROM stream.worker")


def assert_partway(db, phase):
    now = progress(db)
    assert (now.phase, now.total, now.unit) == (phase, ROWS, "rows")
    assert STOP_AT / 2 < now.done < STOP_AT
    assert now.backlog_bytes > ROWS


def assert_finishes(db, gate, count=ROWS):
    gate.open()
    db.sync()
    assert db.value("TABLE q") == count
    assert progress(db)[1:] == ("live", 0, 0, "rows", 0)


@pytest.fixture
def in_huge_commit(db, gate):
    db.create_query("q", STALLING.format("s"))
    db.sync()
    gate.shut()
    db.run(LOAD.format("s"))
    gate.wait_for_worker()


def test_worker_says_what_it_is_doing(db, gate, in_huge_commit):
    busy = worker(db)
    assert (busy.pid, busy.state, busy.query) == (db.worker_pid(), "processing", "q")
    assert busy.busy_for.total_seconds() > 0
    assert busy.backlog_bytes > ROWS
    activity = "SELECT state, query FROM pg_stat_activity WHERE pid = %s"
    assert db.rows(activity, busy.pid) == [("active", "processing public.q")]
    assert_partway(db, "live")

    assert_finishes(db, gate)
    wait_until(lambda: worker(db)[1:5] == ("idle", None, None, 0), "the worker rests")
    wait_until(lambda: db.record(activity, busy.pid).state == "idle", "it shows as idle")
    assert worker(db).memory_bytes == db.status("q").memory_bytes > 0


@pytest.mark.parametrize("remedy", ["pause_query", "drop_query"])
def test_query_can_be_stopped_inside_a_huge_commit(db, in_huge_commit, remedy):
    db.create_query("other", "SELECT count(*) FROM s")
    db.run(f"SELECT stream.{remedy}('q')")
    db.sync()
    assert db.value("TABLE other") == ROWS
    if remedy == "pause_query":
        assert progress(db)[1:4] == ("stopped", 0, ROWS)


@pytest.mark.parametrize("slow, quick", [("first", "q"), ("q", "first")])
def test_queries_that_run_together_show_progress_and_can_be_dropped(db, gate, slow, quick):
    for name in ("first", "q"):
        db.create_query(name, STALLING.format("s") if name == slow else "SELECT count(v) FROM s")
    db.sync()
    gate.shut()
    db.run(LOAD.format("s"))
    gate.wait_for_worker()
    assert_partway(db, "live")
    db.run("SELECT stream.drop_query(%s)", slow)
    db.sync()
    assert db.value(f"TABLE {quick}") == ROWS


def test_progress_of_backfill(db, gate):
    db.run(LOAD.format("s"))
    gate.shut()
    db.create_query("q", STALLING.format("s"))
    gate.wait_for_worker()
    assert_partway(db, "backfill")
    assert_finishes(db, gate)


def test_progress_of_recovery_counts_from_the_checkpoint(db, gate):
    db.create_query("q", STALLING.format("s"))
    db.run("INSERT INTO s VALUES (0)")
    db.checkpoint()
    db.run(LOAD.format("s"))
    db.sync()
    gate.shut()
    db.restart_worker()
    gate.wait_for_worker()
    assert_partway(db, "recovery")
    assert_finishes(db, gate, ROWS + 1)


def endless(db):
    db.run("""CREATE OR REPLACE FUNCTION gate(x int) RETURNS int IMMUTABLE LANGUAGE plpgsql
              AS 'BEGIN PERFORM pg_sleep(600); END'""")


def test_query_that_is_loading_shows_progress_and_can_be_dropped(db):
    endless(db)
    db.run("CREATE TABLE t (v int)")
    db.run(LOAD.format("t"))
    db.create_query("q", STALLING.format("t"))
    db.wait_until_blocked(db.worker_pid(), "Timeout")
    now = progress(db)
    assert (now.phase, now.unit, worker(db).state) == ("loading", "bytes", "loading")
    assert 0 < now.done <= now.total
    db.run("SELECT stream.drop_query('q')")
    db.sync()


def test_query_that_is_delivering_can_be_dropped(db):
    endless(db)
    db.run("CREATE TABLE log (v int CHECK (gate(v) > 0))")
    db.create_query("q", "SELECT v FROM s", into_table="log")
    db.run("INSERT INTO s VALUES (1)")
    db.wait_until_blocked(db.worker_pid(), "Timeout")
    assert worker(db)[1:3] == ("delivering", "q")
    db.run("SELECT stream.drop_query('q')")
    db.sync()


def test_wait_events(db, gate, in_huge_commit):
    named = db.conn.info.server_version >= 170000
    event = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
    waiter = db.another()
    future = waiter.start(waiter.sync)
    db.wait_until_blocked(waiter.pid, "Extension")
    assert db.value(event, waiter.pid) == ("StreamSync" if named else "Extension")
    gate.open()
    future.result(PATIENCE)
    idle = "StreamWorkerIdle" if named else "Extension"
    wait_until(lambda: db.value(event, db.worker_pid()) == idle, "the worker rests")


def test_others_see_only_that_the_worker_is_busy(new_user, in_huge_commit):
    stranger = new_user()
    assert worker(stranger)[1:3] == ("processing", None)
    assert stranger.rows("SELECT FROM stream.query_progress") == []


def test_monitoring_role_sees_every_query_and_none_of_the_rows(db, new_user):
    monitor = new_user()
    db.run(f"GRANT pg_monitor TO {monitor.user}")
    db.create_query("q", "SELECT ('secret' || v)::int AS n FROM s")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    assert "secret1" in db.status("q").error
    assert (monitor.status("q").state, monitor.status("q").error) == ("paused", "SQLSTATE 22P02")
    assert progress(monitor).phase == "stopped"
    assert monitor.stream_status("s").retained_rows == 1


def test_cancelling_the_worker_pauses_the_query_that_it_is_on(db, gate, in_huge_commit):
    db.run("SELECT pg_cancel_backend(pid) FROM stream.worker")
    db.sync()
    assert db.status("q").state == "paused"
    db.run("SELECT stream.resume_query('q')")
    assert_finishes(db, gate)
