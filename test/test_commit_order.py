"""Rows count by when they commit, whatever else is under way."""

import itertools
import threading
from datetime import timedelta

import pytest

from conftest import PATIENCE, T0, wait_until
from oracle.timekinds import TICK


def test_first_to_insert_and_last_to_commit_comes_last(db):
    db.run("CREATE TABLE s (who text) USING stream")
    db.create_query("seen", "SELECT who FROM s")
    db.create_query("latest", "SELECT who FROM s [Rows 1]")
    slow = db.another()
    slow.run("BEGIN; INSERT INTO s VALUES ('slow')")
    db.run("INSERT INTO s VALUES ('quick')")
    db.checkpoint()
    assert db.column("TABLE latest") == ["quick"]

    slow.run("COMMIT")
    db.sync()
    assert db.column("TABLE latest") == ["slow"]
    assert db.emitted("seen") == [{"who": "quick"}, {"who": "slow"}]


def test_worker_that_is_behind_keeps_commit_order_and_times(db, frozen, gate):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("seen", "SELECT IStream(Instant() AS at, gate(v) AS v) FROM s")
    gate.shut()
    db.run("INSERT INTO s VALUES (0)")
    gate.wait_for_worker()
    writers = {v: db.another() for v in (1, 2, 3)}
    for v, writer in writers.items():
        writer.run(f"BEGIN; INSERT INTO s VALUES ({v})")
    for v in (3, 1, 2):
        writers[v].run("COMMIT")
    db.set_clock(T0 + timedelta(minutes=1))
    gate.open()
    db.sync()
    assert db.rows("TABLE seen ORDER BY at") == [
        (T0 + ticks * TICK, v) for ticks, v in [(1, 0), (3, 3), (5, 1), (7, 2)]
    ]


def test_concurrent_commits_are_never_on_adjacent_ticks(db):
    db.run("CREATE TABLE s (writer int, n int) USING stream")
    db.create_query("seen", "SELECT IStream(Instant() AS at, writer, n) FROM s [Now]")
    loop = "DO $$ BEGIN FOR n IN 1..200 LOOP INSERT INTO s VALUES ({}, n); COMMIT; END LOOP; END $$"
    sessions = [db.another() for _ in range(4)]
    for future in [s.start(s.run, loop.format(i)) for i, s in enumerate(sessions)]:
        future.result(PATIENCE)
    db.sync()
    rows = db.rows("TABLE seen ORDER BY at")
    assert min(b[0] - a[0] for a, b in itertools.pairwise(rows)) >= 2 * TICK
    for i in range(4):
        assert [n for _, writer, n in rows if writer == i] == list(range(1, 201))


def test_rows_committed_around_an_open_create_query_count_once(db):
    db.run("CREATE TABLE s (v int) USING stream")
    db.run("INSERT INTO s VALUES (1)")
    straddler, creator = db.another(), db.another()
    straddler.run("BEGIN; INSERT INTO s VALUES (10)")
    creator.run("BEGIN")
    creator.create_query("total", "SELECT count(*), sum(v) FROM s")
    creator.run("INSERT INTO s VALUES (100)")
    db.run("INSERT INTO s VALUES (1000)")
    db.sync()
    creator.run("COMMIT")
    straddler.run("COMMIT")
    db.sync()
    assert db.rows("TABLE total") == [(4, 1111)]


@pytest.mark.parametrize("replay", [False, True])
def test_queries_created_under_load_miss_and_double_nothing(db, replay):
    db.run("CREATE TABLE s (v int) USING stream")
    stop = threading.Event()
    writer = db.another()
    written = []

    def keep_writing():
        while not stop.is_set():
            writer.run("INSERT INTO s VALUES (%s)", len(written))
            written.append(len(written))

    def wait_for_more_rows():
        target = len(written) + 5
        wait_until(lambda: len(written) >= target, "more rows are written")

    future = writer.start(keep_writing)
    starts = []  # how many rows were written before and after each creation
    try:
        for i in range(8):
            wait_for_more_rows()
            before = len(written)
            db.create_query(f"total{i}", "SELECT count(*), sum(v) FROM s", replay=replay)
            db.create_query(f"seen{i}", "SELECT v FROM s", replay=replay)
            starts.append((before, len(written) + 1))
        wait_for_more_rows()
    finally:
        stop.set()
        future.result(PATIENCE)

    db.sync()
    for i, (before, after) in enumerate(starts):
        assert db.rows(f"TABLE total{i}") == [(len(written), sum(written))]
        seen = [row["v"] for row in db.emitted(f"seen{i}")]
        assert seen[0] == 0 if replay else before <= seen[0] <= after
        assert seen == written[seen[0] :]
