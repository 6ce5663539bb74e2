"""lateness, max_delay and max_jump."""

from datetime import datetime, timedelta

import psycopg
import pytest

from conftest import T0, Listener, refused, wait_until
from oracle.timekinds import TICK, to_ticks


def create(db, options, time_type="bigint", name="s"):
    db.run(
        f"CREATE TABLE {name} (ts {time_type}, v text) USING stream"
        f" WITH (time_column = ts, {options})"
    )


def insert(db, *times, name="s"):
    """One commit for each."""
    for time in times:
        db.run(f"INSERT INTO {name} VALUES (%s)", time)


def emitted(db, query):
    db.sync()
    return [tuple(row.values()) for row in db.emitted(query)]


def one_off(db, window, column="ts"):
    return sorted(db.column(f"SELECT {column} FROM s TABLESAMPLE stream.window('{window}')"))


def clock(db):
    return db.stream_status("s").clock


def after(**length):
    return T0 + timedelta(**length)


def test_rows_wait_for_the_clock_and_come_in_order(db, frozen):
    create(db, "lateness = 5")
    db.create_query("q", "SELECT v FROM s")
    for ts, v in [(10, "c"), (8, "a"), (10, "d"), (12, "f"), (8, "b"), (10, "e")]:
        db.run("INSERT INTO s VALUES (%s, %s)", ts, v)
    db.set_clock(after(minutes=1))
    assert (emitted(db, "q"), one_off(db, "Rows 9"), clock(db)) == ([], [], "7")
    db.checkpoint()
    db.restart_worker()
    db.run("INSERT INTO s VALUES (15, 'g'), (3, 'late')")
    assert emitted(db, "q") == [("late",), *zip("abcde")]
    assert one_off(db, "Rows 2", "v") == ["d", "e"]
    db.run("SELECT stream.advance('s', 12)")
    assert emitted(db, "q")[6:] == [("f",)]


def test_many_waiting_rows_survive_a_checkpoint(db, frozen):
    create(db, "lateness = 100000")
    db.create_query("q", "SELECT ts FROM s WHERE v = md5(ts::text)")
    for part in (2, 0, 1):
        db.run(
            "INSERT INTO s SELECT i, md5(i::text) FROM generate_series(%s, 14999, 3) i ORDER BY 2",
            part,
        )
    db.checkpoint()
    db.restart_worker()
    db.run("SELECT stream.advance('s', 15000)")
    db.sync()
    assert db.column("TABLE q") == list(range(15000))


def test_trimming_keeps_the_rows_that_wait(db, frozen):
    create(db, "lateness = 10, retention = '1 minute'")
    insert(db, 1, 25, 18, 5, 20)
    db.set_clock(after(minutes=2))
    db.checkpoint()
    assert (db.rows("TABLE s"), clock(db)) == ([], "15")
    db.create_query("q", "SELECT ts FROM s [Range 12]")
    assert db.status("q").complete_since == "15"
    insert(db, 22, 37)
    assert sorted(db.column("TABLE q")) == one_off(db, "Range 12") == [18, 20, 22, 25]

    db.run("SELECT stream.advance('s', 40)")
    db.set_clock(after(minutes=4))
    db.checkpoint()
    assert db.value("SELECT count(*) FROM stream.log WHERE kind = 'c'") == 0


def test_truncate_forgets_the_rows_that_wait(db, frozen):
    create(db, "lateness = 10, retention = '1 minute'")
    db.create_query("early", "SELECT ts FROM s [Rows 9]")
    insert(db, 100)
    db.run("TRUNCATE s")
    insert(db, 3)
    for minutes, name in [(0, "later"), (2, "trimmed")]:
        db.set_clock(after(minutes=minutes))
        db.checkpoint()
        db.create_query(name, "SELECT ts FROM s [Rows 9]")
    db.run("SELECT stream.advance('s', 200)")
    assert [db.column(f"TABLE {name}") for name in ("early", "later", "trimmed")] == [[3]] * 3


def test_changing_lateness_changes_only_the_future(db, frozen):
    create(db, "lateness = 10")
    query = "SELECT IStream(Instant() AS at, ts) FROM s"
    db.create_query("live", query)
    insert(db, 20, 12)
    db.run("BEGIN; SAVEPOINT p; ALTER TABLE s RESET (lateness); ROLLBACK TO p; COMMIT")
    assert clock(db) == "10"
    db.run("ALTER TABLE s SET (lateness = 4)")
    insert(db, 13)
    db.run("ALTER TABLE s SET (lateness = 50)")
    insert(db, 30, 14)
    assert clock(db) == "16"
    db.run("ALTER TABLE s RESET (lateness)")
    db.create_query("replayed", query, replay=True)
    expected = [(12, 12), (16, 13), (16, 14), (20, 20), (30, 30)]
    assert emitted(db, "live") == emitted(db, "replayed") == expected


def test_max_delay_ends_windows_of_a_whole_network_on_a_quiet_stream(db, frozen):
    create(db, "lateness = '1 hour', max_delay = '10 seconds'", "timestamptz")
    db.create_query("minutes", "SELECT RStream(count(*)) FROM s [Range 1 Minute Slide 1 Minute]")
    db.create_query("total", "SELECT sum(count) FROM minutes [Range 5 Minutes]")
    insert(db, after(seconds=30), after(seconds=1))
    db.set_clock(after(seconds=70) - TICK)
    assert emitted(db, "minutes") == []
    assert one_off(db, "Range 1 Minute") == [after(seconds=1), after(seconds=30)]
    db.set_clock(after(seconds=70))
    assert (emitted(db, "minutes"), db.value("TABLE total")) == ([(2,)], 2)
    db.set_clock(after(minutes=6, seconds=10))
    assert (emitted(db, "minutes"), db.value("TABLE total")) == ([(2,), (0,)], 0)
    assert clock(db) == "2024-01-01 00:06:00+00"

    db.run("ALTER TABLE s RESET (max_delay)")
    db.set_clock(after(hours=1))
    assert clock(db).startswith("2024-01-01 00:06:00.0")


def test_max_delay_runs_by_the_real_clock_and_then_writes_nothing(db):
    create(db, "max_delay = '100 ms', idle = '200 ms'", "timestamptz")
    db.create_query("left", "SELECT DStream(ts) FROM s [Range 500 Milliseconds]")
    db.create_query("gone", 'SELECT DStream(ts) FROM "left" [Range 100 Milliseconds]', notify="c")
    listener = Listener(db, "c")
    db.run("INSERT INTO s VALUES (clock_timestamp() + '1 second')")
    message = listener.next()
    assert to_ticks(message["instant"]) - to_ticks(message["row"]["ts"]) == 600_000
    assert to_ticks(message["instant"]) + 100_000 <= to_ticks(db.value("SELECT clock_timestamp()"))

    newest = "SELECT max(key) FROM stream.log WHERE kind = 'm'"
    db.sync()
    before, moved_from = db.value(newest), clock(db)
    wait_until(lambda: clock(db) != moved_from, "the clock moves")
    db.sync()
    assert db.value(newest) in (before, None)


def test_max_delay_lets_a_stream_that_never_had_a_row_keep_up(db, frozen):
    create(db, "max_delay = '1 minute'", "timestamptz", "quiet")
    create(db, "idle = 0", "timestamptz")
    db.create_query("q", "SELECT ts FROM s UNION ALL SELECT ts FROM quiet")
    db.create_query("over_q", "SELECT count(*) FROM q [Range 1 Minute]")
    insert(db, T0, after(minutes=2))
    counts = []
    for seconds in (59, 61, 121, 181, 999):
        db.set_clock(after(seconds=seconds))
        db.sync()
        counts.append(db.value("TABLE over_q"))
    assert counts == [0, 1, 0, 1, 1]


def test_max_delay_in_a_query_with_another_delay_or_arrival_time(db, frozen):
    create(db, "max_delay = '10 seconds'", "timestamptz")
    create(db, "max_delay = '20 seconds'", "timestamptz", "slow")
    db.run("CREATE TABLE arrivals (v text) USING stream")
    db.create_query("pairs", "SELECT IStream(v) FROM s [Rows 1] JOIN slow [Rows 1] USING (v)")
    db.create_query("over_pairs", "SELECT count(*) FROM pairs [Range 5 Seconds]")
    db.create_query("mixed", "SELECT count(*) FROM s [Range 20 Seconds], arrivals [Rows 1]")
    for name in ("s", "slow"):
        db.run(f"INSERT INTO {name} VALUES (%s, 'x')", T0)
    db.run("INSERT INTO arrivals VALUES ('x')")
    counts = []
    for seconds in (9, 11, 24, 26, 31):
        db.set_clock(after(seconds=seconds))
        db.sync()
        counts.append((db.value("TABLE over_pairs"), db.value("TABLE mixed")))
    assert counts == [(1, 0), (1, 1), (1, 1), (0, 1), (0, 0)]


def test_max_delay_counts_integer_time_from_the_unix_epoch(db, frozen):
    create(db, "time_unit = '1 ms', max_delay = 250")
    db.set_clock(after(seconds=1))
    assert int(clock(db)) == T0.timestamp() * 1000 + 750


@pytest.mark.parametrize(
    ("start", "readings"),
    [
        ("2024-03-31 00:30Z", ["01:45:00", "03:00:00", "03:30:00"]),
        ("2024-10-27 00:30Z", ["02:30:00", "02:59:59.999999", "02:59:59.999999", "03:00:00"]),
    ],
)
def test_max_delay_follows_local_time_forward_only(db, start, readings):
    start = datetime.fromisoformat(start) + timedelta(minutes=1)
    db.set_clock(start - timedelta(hours=1))
    create(db, "time_zone = 'Europe/Berlin', max_delay = '1 min', max_skew = '1 day'", "timestamp")
    db.create_query("q", "SELECT DStream(Instant() AS at) FROM s [Range 1 Hour]")
    db.create_query("over_q", "SELECT count(*) FROM q")
    insert(db, f"{start:%F} 01:45")
    for step, reading in enumerate(readings):
        db.set_clock(start + step * timedelta(minutes=30))
        db.sync()
        assert clock(db)[11:] == reading
        assert db.value("TABLE over_q") == (reading >= "02:45")
    assert "with max_delay" in refused(db, "ALTER TABLE s SET (time_zone = 'UTC')")


def test_max_jump_refuses_a_row_and_leaves_the_clock(db, frozen):
    create(db, "max_jump = 10, lateness = 2, retention = '1 minute'")
    insert(db, 1000, 5)
    assert "latest time accepted now is 1008" in refused(db, "INSERT INTO s VALUES (1009)")
    db.set_clock(after(minutes=2))
    db.checkpoint()
    with pytest.raises(psycopg.errors.DatetimeFieldOverflow):
        db.copy("COPY s (ts) FROM STDIN", "1001\n99999\n1002\n")
    assert (db.rows("TABLE s"), clock(db)) == ([], "998")

    db.copy("COPY s (ts) FROM STDIN", "".join(f"{ts}\n" for ts in range(1008, 50000, 8)))
    db.run("BEGIN; SELECT stream.advance('s', 70000); INSERT INTO s VALUES (70010); COMMIT")
    db.run("BEGIN; TRUNCATE s; INSERT INTO s VALUES (900000); COMMIT")
    assert "too far ahead" in refused(db, "INSERT INTO s VALUES (900009)")
    db.run("ALTER TABLE s RESET (max_jump)")
    insert(db, 10**9)


def test_max_jump_counts_from_where_max_delay_has_taken_the_clock(db, frozen):
    create(db, "max_jump = '2 minutes', max_delay = '1 minute'", "timestamptz")
    insert(db, T0)
    db.set_clock(after(days=1))
    assert "too far ahead" in refused(db, "INSERT INTO s VALUES ('2024-01-02 00:01:01Z')")
    insert(db, after(days=1, minutes=1))
