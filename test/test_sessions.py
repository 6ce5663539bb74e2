"""Session windows, against sessions worked out in plain SQL."""

import random
from collections import Counter
from datetime import timedelta

import psycopg
import pytest

from conftest import T0

SESSIONS = """
    WITH marked AS (
        SELECT *, (t - lag(t) OVER (PARTITION BY {key} ORDER BY t) < 5) IS NOT TRUE AS starts
        FROM s WHERE {condition}),
    numbered AS (
        SELECT *, count(*) FILTER (WHERE starts) OVER (PARTITION BY {key} ORDER BY t) AS session
        FROM marked)
    SELECT max(t) + 5, {key}, count(*), sum(v), min(note) FROM numbered GROUP BY {key}, session"""


@pytest.fixture
def s(db):
    db.run("""
        CREATE TABLE s (t bigint, k int, v int, note text, one int DEFAULT 1)
        USING stream WITH (time_column = t, idle = '1 hour')""")


@pytest.mark.parametrize(
    ("window", "key", "condition"),
    [
        ("Partition By k Session 5", "k", "true"),
        ("Session 5 Seconds", "one", "true"),
        ("Partition By k Session 5 Where v > 30", "k", "v > 30"),
    ],
)
def test_sessions_match_sql_across_restarts(db, s, window, key, condition):
    db.create_query(
        "q",
        f"SELECT RStream(Instant(), {key}, count(*), sum(v), min(note))"
        f" FROM s [{window}] GROUP BY {key}",
    )
    rng = random.Random(1)
    t = 0
    for step in range(300):
        t += rng.choice([0, 0, 1, 1, 1, 2, 4, 5, 6])
        row = (t, rng.choice([1, 2, None]), rng.randrange(100), f"note {step}")
        db.run("INSERT INTO s VALUES (%s, %s, %s, %s)", *row)
        if step in (100, 200):
            db.checkpoint()
        if step in (100, 230):
            db.restart_worker()
    db.run("SELECT stream.advance('s', 100000)")
    db.sync()
    assert db.bag("TABLE q") == db.bag(SESSIONS.format(key=key, condition=condition))


def test_a_view_shows_a_session_for_one_tick(db, s):
    db.create_query("q", "SELECT t FROM s [Session 5]")
    db.run("INSERT INTO s VALUES (1), (3)")
    for clock, rows in [(7, []), (8, [1, 3]), (9, [])]:
        db.run("SELECT stream.advance('s', %s::bigint)", clock)
        db.checkpoint()
        db.restart_worker()
        db.sync()
        assert sorted(db.column("TABLE q")) == rows


@pytest.mark.parametrize(
    ("commits", "sessions"),
    [
        ([10, 12, 6], {17: [6, 10, 12]}),  # reaches a running session from before
        ([10, 12, 5], {17: [10, 12]}),  # its own session is long over
        ([10, 15, 8], {15: [8, 10], 20: [15]}),  # joins one that ends at the open instant
        ([10, 15, 12], {20: [10, 12, 15]}),  # bridges it to the next
        ([15, 10], {15: [10], 20: [15]}),  # its own session ends at the open instant
        ([10, "15", 8], {15: [10]}),  # that instant has closed
        ([10, "15", 10], {15: [10]}),
        ([10, "15", 12], {15: [10], 17: [12]}),  # starts a later one
    ],
)
def test_a_late_row_enters_only_sessions_that_are_not_final(db, s, commits, sessions):
    db.create_query("q", "SELECT RStream(Instant(), t) FROM s [Session 5]")
    for commit in [*commits, "100"]:
        advances = isinstance(commit, str)
        db.run("SELECT stream.advance('s', %s)" if advances else "INSERT INTO s SELECT %s", commit)
    db.sync()
    assert db.bag("TABLE q") == Counter((end, t) for end, ts in sessions.items() for t in ts)


def test_truncate_forgets_running_sessions(db, s):
    db.create_query("q", "SELECT IStream(t) FROM s [Partition By k Session 5]")
    db.run("INSERT INTO s VALUES (50, 1), (51, 2)")
    db.run("TRUNCATE s")
    db.run("INSERT INTO s VALUES (1, 1)")
    db.run("SELECT stream.advance('s', 100)")
    db.sync()
    assert db.column("TABLE q") == [1]


def test_the_clock_ends_a_session_in_arrival_time(db, frozen):
    db.run("CREATE TABLE clicks (k int) USING stream")
    db.create_query(
        "q", "SELECT IStream(k, count(*)) FROM clicks [Partition By k Session 1 Minute] GROUP BY k"
    )
    for seconds, keys in [(0, [1, 2]), (50, [1]), (100, [])]:
        db.set_clock(T0 + timedelta(seconds=seconds))
        db.run("INSERT INTO clicks SELECT unnest(%s::int[])", keys)
    db.sync()
    assert db.rows("TABLE q") == [(2, 1)]
    db.set_clock(T0 + timedelta(seconds=111))
    db.sync()
    assert db.rows("TABLE q") == [(2, 1), (1, 2)]


@pytest.mark.parametrize(
    "window", ["Session", "Session 0", "Session 5 Slide 1", "Session 5 Rows 2"]
)
def test_malformed_sessions_are_refused(db, s, window):
    with pytest.raises(psycopg.errors.SyntaxError, match="malformed window"):
        db.create_query("q", f"SELECT t FROM s [{window}]")
