"""Retained history: filling new queries from it, trimming it, and TRUNCATE."""

from datetime import timedelta

import psycopg
import pytest

from conftest import T0

pytestmark = pytest.mark.usefixtures("frozen")


def minutes(count):
    return T0 + timedelta(minutes=count)


def warnings(db):
    return [message for severity, message in db.notices if severity == "WARNING"]


@pytest.fixture
def trimmed(db):
    """A stream that got 1 at minute 0 and 2 at minute 20, and at minute 25 retains only 2."""
    db.run("CREATE TABLE s (v int) USING stream WITH (retention = '10 minutes')")
    db.create_query("hourly", "SELECT sum(v) FROM s [Range 1 Hour]")
    db.create_query("seen", "SELECT v FROM s", retention="10 minutes", into_table="log")
    for v, next_minute in [(1, 20), (2, 25)]:
        db.run("INSERT INTO s VALUES (%s)", v)
        db.sync()
        db.set_clock(minutes(next_minute))
    db.checkpoint()


def test_retention_trims_a_stream_that_has_no_query(db):
    db.run("CREATE TABLE s (v int) USING stream")
    db.run("INSERT INTO s VALUES (1), (2)")
    db.set_clock(minutes(59))
    db.checkpoint()
    assert db.column("TABLE s ORDER BY v") == [1, 2]
    assert db.stream_status("s").retained_rows == 2
    db.set_clock(minutes(61))
    db.checkpoint()
    assert db.column("TABLE s") == []
    assert db.stream_status("s").retained_rows == 0


def test_running_query_keeps_a_window_longer_than_retention(db, trimmed):
    db.restart_worker()
    db.sync()
    assert db.value("TABLE hourly") == 3
    db.set_clock(minutes(61))
    db.sync()
    assert db.value("TABLE hourly") == 2


def test_output_is_trimmed_and_read_says_so(db, trimmed):
    assert db.column("TABLE seen") == [2]
    assert db.column("TABLE log ORDER BY v") == [1, 2]
    assert [message["seq"] for message in db.messages("seen")] == [2]
    assert [message["seq"] for message in db.messages("seen", after=1)] == [2]
    with pytest.raises(psycopg.Error, match="retained"):
        db.messages("seen", after=0)


def test_new_query_warns_only_if_its_window_was_trimmed(db):
    db.run("CREATE TABLE s (v int) USING stream WITH (retention = '10 minutes')")
    db.run("INSERT INTO s VALUES (1)")
    db.set_clock(minutes(20))
    db.run("INSERT INTO s VALUES (2)")
    db.checkpoint()

    db.create_query("short", "SELECT sum(v) FROM s [Range 5 Minutes]")
    assert warnings(db) == []
    db.create_query("long", "SELECT sum(v) FROM s [Range 1 Hour]")
    assert len(warnings(db)) == 1
    db.sync()
    assert db.value("TABLE short") == db.value("TABLE long") == 2
    since = "SELECT complete_since::timestamptz FROM stream.queries WHERE name = 'long'::regclass"
    assert T0 < db.value(since) < minutes(21)


def test_small_window_stays_small_on_disk(db):
    db.run("CREATE TABLE s (v int, t text) USING stream WITH (retention = '1 minute')")
    db.create_query("total", "SELECT count(*) FROM s")
    db.create_query(
        "recent", "SELECT v, t FROM s [Rows 1000]", into_table="mirror", retention="1 minute"
    )
    db.create_query("seen", "SELECT t FROM s", retention="1 minute")
    sizes = []
    for round_ in range(1, 21):  # each writes over 1 MB in all
        db.run("INSERT INTO s SELECT n, md5(random()::text) FROM generate_series(1, 15000) n")
        db.sync()
        db.set_clock(minutes(2 * round_))
        db.checkpoint()
        assert db.stream_status("s").retained_rows <= 15000
        db.run("VACUUM")
        sizes.append(db.value("SELECT pg_database_size(current_database())"))
    assert sizes[-1] - sizes[4] < 4 * 2**20

    db.restart_worker()
    db.sync()
    assert db.value("TABLE total") == 20 * 15000
    assert db.rows("SELECT count(*), min(v) FROM mirror") == [(1000, 14001)]


def test_truncate_clears_history_clock_and_windows(db):
    db.run("CREATE TABLE s (ts int) USING stream WITH (time_column = 'ts')")
    db.create_query("total", "SELECT count(*) FROM s", into_table="mirror")
    db.create_query("recent", "SELECT ts FROM s [Range 10]")
    db.create_query("seen", "SELECT ts FROM s", into_table="log")
    db.run("INSERT INTO s VALUES (1000), (1001); SELECT stream.advance('s', 1001::bigint)")
    db.checkpoint()
    db.run("TRUNCATE s")
    db.sync()
    assert db.column("TABLE s") == db.column("TABLE recent") == []
    assert db.column("TABLE total") == db.column("TABLE mirror") == [0]

    db.run("INSERT INTO s VALUES (5); SELECT stream.advance('s', 5::bigint)")  # not late any more
    db.restart_worker()
    db.sync()
    assert db.column("TABLE recent") == [5]
    assert db.stream_status("s").clock == "5"
    assert db.column("TABLE total") == db.column("TABLE mirror") == [1]
    assert db.column("TABLE log ORDER BY ts") == [5, 1000, 1001]
    assert [message["seq"] for message in db.messages("seen")] == [1, 2, 3]


@pytest.mark.parametrize("end, expected", [("COMMIT", [4]), ("ROLLBACK", [1])])
def test_truncate_is_transactional(db, end, expected):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("recent", "SELECT v FROM s [Rows 10]")
    db.run("INSERT INTO s VALUES (1)")
    db.run(f"BEGIN; INSERT INTO s VALUES (2); TRUNCATE s; INSERT INTO s VALUES (4); {end}")
    db.sync()
    assert db.column("TABLE recent") == db.column("TABLE s") == expected
