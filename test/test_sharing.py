"""Queries over one window hold its rows once."""

import pytest

from conftest import wait_until

ROWS = 200_000
NOTE_BYTES = 33
SELECT_LISTS = ["count(note), sum(v)", "sum(v), count(note), sum(t)", "count(note)"]


def insert(db, first, last, rows_per_tick):
    db.run(
        "INSERT INTO s SELECT i / %s, hashint8(i) / 2, md5(i::text)"
        " FROM generate_series(%s::int, %s) i",
        *(rows_per_tick, first, last),
    )


def memory(db):
    db.sync()
    db.sync()  # the first queries to run publish their part before the others take theirs
    return int(db.value("SELECT sum(memory_bytes) FROM stream.queries"))


@pytest.fixture
def s(db):
    db.run("CREATE TABLE s (t bigint, v int, note text) USING stream WITH (time_column = t)")


@pytest.mark.parametrize(
    ("window", "rows_per_tick"), [("Range 400000", 1), ("Range 40", 10_000), ("Rows 400000", 100)]
)
def test_queries_share_whenever_they_started(db, s, window, rows_per_tick):
    queries = {f"q{i}": SELECT_LISTS[i % 3] for i in range(9)}

    def create(names):
        for name in names:
            columns = ", ".join(f"{c} AS c{i}" for i, c in enumerate(queries[name].split(", ")))
            db.create_query(name, f"SELECT {columns} FROM s [{window}]")

    def check(first):
        db.sync()
        for name, select_list in queries.items():
            expected = f"SELECT {select_list} FROM s WHERE t >= {first // rows_per_tick}"
            assert db.rows(f"TABLE {name}") == db.rows(expected)

    create(list(queries)[:3])
    insert(db, 0, 77_776, rows_per_tick)
    db.checkpoint()
    db.restart_worker()
    create(list(queries)[3:6])
    insert(db, 77_777, ROWS - 1, rows_per_tick)
    create(list(queries)[6:])
    before = memory(db)
    insert(db, ROWS, 2 * ROWS - 1, rows_per_tick)
    assert ROWS * NOTE_BYTES < memory(db) - before < 2 * ROWS * NOTE_BYTES
    check(0)

    db.checkpoint()
    db.restart_worker()
    insert(db, 2 * ROWS, 3 * ROWS - 1, rows_per_tick)
    assert memory(db) < before + 2 * ROWS * NOTE_BYTES
    check(ROWS)


def test_a_query_that_starts_from_trimmed_history_falls_into_step(db, s):
    query = "SELECT count(note) FROM s [Rows 1000000]"
    db.run("ALTER TABLE s SET (retention = '0')")
    db.create_query("early", query)
    insert(db, 0, 5000, 7)
    db.checkpoint()
    wait_until(lambda: db.value("SELECT count(*) FROM s") == 0, "the history is trimmed")
    db.run("ALTER TABLE s SET (retention = '1 hour')")
    db.create_query("late", query)
    insert(db, 5001, ROWS, 7)
    assert memory(db) < 1.5 * ROWS * NOTE_BYTES


def test_the_survivor_keeps_the_rows_and_the_whole_charge(db, s):
    for name, total in [("survivor", "1"), ("dropped", "1"), ("failing", f"1 / (t - {ROWS})")]:
        db.create_query(name, f"SELECT max(note), sum({total}) FROM s [Rows {ROWS}]")
    insert(db, 0, ROWS - 1, 1)
    memory(db)
    assert db.status("survivor").memory_bytes < 0.7 * ROWS * NOTE_BYTES
    db.run("SELECT stream.drop_query('dropped')")
    insert(db, ROWS, ROWS + 50_000, 1)
    memory(db)
    assert db.status("failing").state == "paused"
    assert db.status("survivor").memory_bytes > ROWS * NOTE_BYTES
    assert db.rows("TABLE survivor") == db.rows("SELECT max(note), count(*) FROM s WHERE t > 50000")


def test_wide_rows_and_repeated_chunks_come_back_whole(db, s):
    db.create_query("q", "SELECT sum(length(note)), sum(v) AS v FROM s [Rows 9000]")
    db.run("""
        INSERT INTO s SELECT 1, i % 2, CASE WHEN i % 5 > 0 THEN repeat('x', i % 1000) END
        FROM generate_series(1, 30000) i""")
    db.sync()
    expected = "SELECT sum(length(note)), sum(v) FROM (TABLE s OFFSET 21000) last"
    assert db.rows("TABLE q") == db.rows(expected)
