"""stream.approximate() on running queries. sql/approximation.sql has its arguments and refusals."""

import random
from datetime import timedelta

import pytest

from conftest import T0, refused
from test_dump import dump, new_copy, run_script  # noqa: F401

STREAM = (
    "CREATE TABLE s (t bigint, k int, v int) USING stream WITH (time_column = 't', idle = '1h')"
)

# Each window, and what it is at a scale of 0.3.
WINDOWS = {
    "Range 100": "Range 30",
    "Range 100 Slide 20": "Range 30 Slide 20",
    "Range 50 Slide 50": "Range 15 Slide 50",
    "Rows 200": "Rows 60",
    "Rows 200 Slide 7": "Rows 60 Slide 7",
    "Partition By k Rows 20": "Partition By k Rows 6",
    "Partition By k Rows 40 Range 60": "Partition By k Rows 12 Range 18",
}
TOTALS = "k, count(*) AS n, sum(v) AS total, min(v) AS least, max(t) AS latest"


def approximate(db, name, **arguments):
    named = "".join(f", {argument} => %s" for argument in arguments)
    db.run(f"SELECT stream.approximate(%s{named})", name, *arguments.values())


def insert_ticks(db, first, last, late=0):
    """About three rows for each tick, in several commits. The same ticks give the same rows."""
    draw = random.Random(first)
    for start in range(first, last, 25):
        rows = [
            f"({t - (draw.randrange(late) if late and draw.random() < 0.2 else 0)},"
            f" {draw.randrange(4)}, {draw.randrange(1000)})"
            for t in range(start, min(start + 25, last))
            for _ in range(draw.randrange(1, 6))
        ]
        db.run(f"INSERT INTO s VALUES {', '.join(rows)}")


def test_scaled_windows_hold_what_smaller_ones_do(db):
    db.run(STREAM)
    for i, (whole, scaled) in enumerate(WINDOWS.items()):
        for name, window in [("whole", whole), ("small", scaled), ("view", whole), ("read", whole)]:
            db.create_query(
                f"{name}{i}",
                f"SELECT {TOTALS} FROM s [{window}] GROUP BY k",
                into_table=f"mirror{i}" if name == "read" else None,
            )
        db.create_query(f"reader{i}", f"SELECT * FROM read{i}")

    def change(**arguments):
        for i in range(len(WINDOWS)):
            approximate(db, f"view{i}", **arguments)
            approximate(db, f"read{i}", **arguments)

    def assert_like(model, skip_slides=False):
        db.sync()
        for i, window in enumerate(WINDOWS):
            like = "whole" if skip_slides and "Range" in window and "Slide" in window else model
            assert db.bag(f"TABLE whole{i}") != db.bag(f"TABLE small{i}")
            for name in ["view", "read", "mirror", "reader"]:
                assert db.bag(f"TABLE {name}{i}") == db.bag(f"TABLE {like}{i}"), (name, window)

    def sharers(name):
        sql = "SELECT queries FROM stream.operators WHERE name = %s::regclass AND kind = 'window'"
        return db.value(sql, name)

    insert_ticks(db, 0, 210, late=8)
    assert_like("whole")
    assert sharers("view0") == 2
    change(window_scale=0.3)
    assert_like("small", skip_slides=True)
    assert sharers("view0") == sharers("whole0") == 1
    for first in (210, 330):
        insert_ticks(db, first, first + 120, late=8)
        assert_like("small")
        db.checkpoint()
        db.restart_worker()
    change()
    insert_ticks(db, 450, 660, late=8)
    assert_like("whole")


def test_windows_shrink_in_arrival_time(db, frozen):
    db.run("CREATE TABLE a (n int) USING stream")
    db.create_query("left", "SELECT DStream(Instant() AS at, n) FROM a [Range 10 Seconds]")
    for second in range(1, 9):
        db.set_clock(T0 + timedelta(seconds=second))
        db.run("INSERT INTO a VALUES (%s)", second)
    db.set_clock(T0 + timedelta(seconds=8.5))
    approximate(db, "left", window_scale=0.5)
    db.set_clock(T0 + timedelta(seconds=10.5))
    approximate(db, "left")
    db.set_clock(T0 + timedelta(seconds=17.5))
    db.sync()
    left = {n: round((at - T0).total_seconds(), 3) for at, n in db.rows('TABLE "left"')}
    assert left == {1: 8.5, 2: 8.5, 3: 8.5, 4: 9, 5: 10, 6: 16, 7: 17}


def test_sampling_covers_the_commits_between_two_calls(db):
    db.run(STREAM)
    db.create_query("kept", "SELECT t, v FROM s")
    db.create_query("recent", "SELECT count(*), sum(v) FROM s [Range 1]")
    db.create_query("of_kept", "SELECT count(*) FROM kept")
    db.run("SELECT stream.pause_query('kept')")
    for t, percent in enumerate([100, 30, 100, 1]):
        approximate(db, "recent", sample=percent)
        with db.conn.transaction():
            db.run("INSERT INTO s SELECT %s, 0, v FROM generate_series(1, 10000) v", t)
            approximate(db, "kept", sample=percent)
    db.run("SELECT stream.resume_query('kept'), stream.advance('s', 10)")
    db.sync()
    counts = db.column("SELECT count(*) FROM kept GROUP BY t ORDER BY t")
    assert counts == [10000, pytest.approx(3000, abs=150), 10000, pytest.approx(100, abs=35)]
    assert db.value("TABLE of_kept") == sum(counts)
    assert db.rows("TABLE recent") == [(0, None)]


REPEATED = {
    "changes": f"SELECT {TOTALS} FROM s [Range 80] GROUP BY k",
    "tumbles": "SELECT RStream(k, sum(v)) FROM s [Range 40 Slide 10] GROUP BY k",
    "pairs": "SELECT IStream(sum(a.t - b.t)) FROM s [Rows 30] a JOIN s [Range 30] b USING (v)",
    "latest": "SELECT * FROM s [Partition By k Rows 9]",
}


def test_recovery_and_restore_give_the_same_results(db, new_copy):  # noqa: F811
    """One database is left alone. The other lags, restarts, and is dumped while it lags."""

    def play(db, number):
        arguments = [{"sample": 60}, {"window_scale": 0.4}, {"window_scale": 0.7, "sample": 35}, {}]
        for name in REPEATED:
            approximate(db, name, **arguments[number % 4])
        insert_ticks(db, 60 * number, 60 * (number + 1), late=20)

    def for_all(db, function):
        db.run(f"SELECT stream.{function}(name) FROM stream.queries")

    def results(db):
        db.sync()
        return {name: (db.messages(name), db.bag(f"TABLE {name}")) for name in REPEATED}

    troubled = new_copy()
    troubled.run("CREATE EXTENSION stream_ext")
    for each in (db, troubled):
        each.run(STREAM)
        for name, query in REPEATED.items():
            each.create_query(name, query, notify="changes")
    for number in range(7):
        play(db, number)
        db.sync()

    play(troubled, 0)
    play(troubled, 1)
    troubled.sync()
    troubled.restart_worker()
    troubled.run("SELECT stream.inject_fault('output_recorded', after => 2)")
    play(troubled, 2)
    troubled.sync()
    for_all(troubled, "resume_query")
    troubled.checkpoint()
    play(troubled, 3)
    troubled.sync()
    for_all(troubled, "pause_query")
    play(troubled, 4)
    play(troubled, 5)
    copy = new_copy()
    assert run_script(copy, dump(troubled)) == ""
    assert copy.status("latest").window_scale == 0.4
    expected = results(db)
    assert all(len(messages) > 10 for messages, _ in expected.values())
    for each in (troubled, copy):
        for_all(each, "resume_query")
        play(each, 6)
        assert results(each) == expected


def test_budget_shrinks_windows_until_the_load_falls(db):
    db.run("CREATE TABLE w (t bigint, k text) USING stream WITH (time_column = 't')")
    for name in ("exact", "tight"):
        db.create_query(name, "SELECT count(DISTINCT k), min(t) FROM w [Range 100000]")
    approximate(db, "tight", memory="4MB")
    for first in range(0, 100000, 20000):
        db.run("INSERT INTO w SELECT t, md5(t::text) FROM generate_series(%s::int, %s::int) t",
               first + 1, first + 20000)  # fmt: skip
        db.sync()
        assert db.status("tight").memory_bytes <= 4 << 20
    assert db.status("exact").memory_bytes > 8 << 20
    scale = db.status("tight").window_scale
    assert 1 / 16 <= scale < 1
    expected = [(100000 * scale, 100001 - 100000 * scale)]
    assert db.rows("TABLE tight") == expected
    db.restart_worker()
    db.sync()
    assert db.rows("TABLE tight") == expected

    db.run("INSERT INTO w VALUES (300000, 'alone')")
    db.sync()
    assert db.status("tight").window_scale == 1


def test_budget_compresses_synopses(db):
    db.run(STREAM)
    calls = "stream.approx_count_distinct(v) AS n, stream.approx_quantile(v, 0.5, 0.001) AS median"
    calls += ", cardinality(stream.reservoir_sample(v, 800)) AS sampled"
    for name, window in [("always", ""), ("recent", "[Range 2]")]:
        db.create_query(name, f"SELECT k, {calls} FROM s {window} GROUP BY k")
    db.create_query("reader", "SELECT * FROM recent")
    fill = "INSERT INTO s SELECT %s, v %% 20, v FROM generate_series(1, 60000) v"
    db.run(fill, 0)
    whole = db.bag("TABLE recent")
    for name in ("always", "recent"):
        budget = db.status(name).memory_bytes * 2 // 3
        approximate(db, name, memory=str(budget))
        db.sync()
        status = db.status(name)
        assert status.memory_bytes <= budget and status.window_scale == 1
        scale = status.synopsis_scale
        assert f"compressed to 1/{1 / scale:g}" in db.value("SELECT stream.explain(%s)", name)
        for _, n, median, sampled in db.rows(f"TABLE {name}"):
            assert n == pytest.approx(3000, rel=3 * 0.02 / scale**0.5)
            assert median == pytest.approx(30000, rel=0.001 / scale + 0.001)
            assert sampled == 800 * scale

    # The result is coarse until the last compressed row has left.
    coarse = db.bag("TABLE recent")
    approximate(db, "recent")
    db.run(fill, 1)
    db.checkpoint()
    db.restart_worker()
    assert db.bag("TABLE recent") == db.bag("TABLE reader") == coarse != whole
    db.run("SELECT stream.advance('s', 2)")
    assert db.bag("TABLE recent") == db.bag("TABLE reader") == whole


def test_query_runs_on_over_a_budget_that_it_cannot_meet(db):
    db.run(STREAM)
    db.create_query("all_at_once", "SELECT v, count(*) FROM s [Range 100] GROUP BY v")
    approximate(db, "all_at_once", memory="64kB")
    db.run("INSERT INTO s SELECT 0, 0, v FROM generate_series(1, 5000) v")
    db.sync()
    status = db.status("all_at_once")
    assert (status.state, status.window_scale) == ("running", 1 / 1024)
    assert status.over_budget
    assert db.value("SELECT count(*) FROM all_at_once") == 5000
    approximate(db, "all_at_once", memory="64MB")
    assert not db.status("all_at_once").over_budget


def test_budget_shrinks_the_windows_of_exact_aggregates_and_of_slides_by_rows(db):
    db.run(STREAM)
    db.create_query(
        "exact",
        "SELECT count(DISTINCT v), percentile_disc(0) WITHIN GROUP (ORDER BY v)"
        " FROM s [Rows 20000]",
    )
    db.run("SELECT stream.box_slide('slid', 's', 'count(*), min(v)', 'Rows 20000', 10000)")
    for name in ("exact", "slid"):
        approximate(db, name, memory="400kB")
    db.run("INSERT INTO s SELECT 0, 0, v FROM generate_series(1, 29999) v")
    db.sync()
    db.run("INSERT INTO s VALUES (1, 0, 30000); SELECT stream.advance('s', 2)")
    db.sync()
    for name in ("exact", "slid"):
        status = db.status(name)
        rows = int(20000 * status.window_scale + 0.5)
        assert (status.over_budget, rows < 20000) == (False, True)
        assert db.rows(f"TABLE {name}")[-1] == (rows, 30001 - rows)


def test_it_cannot_be_prepared(db):
    db.run(STREAM)
    db.create_query("recent", "SELECT count(*) FROM s [Range 100]")
    sql = "BEGIN; SELECT stream.approximate('recent', 0.5); PREPARE TRANSACTION 'later'"
    assert "has called stream.approximate()" in refused(db, sql)
    assert db.status("recent").window_scale == 1
