"""Views that are left unevaluated until they are read."""

from datetime import timedelta

import psycopg
import pytest

from conftest import T0, refused, wait_until

SUMS = "SELECT k, sum(v) FROM s [Range 1 Minute] GROUP BY k"


@pytest.fixture
def s(db, frozen):
    db.run("CREATE TABLE s (k int, v int) USING stream WITH (retention = '1 minute')")


def test_only_a_read_evaluates_it_and_gives_the_present(db, s):
    db.create_query("eager", SUMS)
    db.create_query("sums", SUMS, lazy=True)
    writer = db.another()
    for total in (1, 2):
        writer.run("INSERT INTO s VALUES (7, 1)")
        db.sync()
        assert (db.status("eager").rows_in, db.status("sums").rows_in) == (total, total - 1)
        assert db.rows("TABLE sums") == [(7, total)]
    assert (db.status("eager").lazy, db.status("sums").lazy) == (False, True)

    writer.run("INSERT INTO s VALUES (8, 5)")
    db.restart_worker()
    assert db.value("SELECT sum FROM sums WHERE k = 8") == 5
    db.set_clock(T0 + timedelta(minutes=2))
    assert db.rows("TABLE sums") == []


def test_it_is_eager_while_another_query_reads_it_and_can_read_one(db, s):
    db.run("CREATE TABLE names (k int, name text); INSERT INTO names VALUES (7, 'old')")
    db.create_query("sums", SUMS, lazy=True)
    db.run("INSERT INTO s VALUES (7, 1)")
    db.create_query("named", "SELECT name, sum FROM sums JOIN names USING (k)", lazy=True)
    db.sync()
    db.run("INSERT INTO s VALUES (7, 2); UPDATE names SET name = 'new'")
    db.sync()
    assert (db.status("sums").lazy, db.status("sums").rows_in) == (False, 2)
    assert db.rows("TABLE named") == [("new", 3)]

    db.run("SELECT stream.drop_query('named'); INSERT INTO s VALUES (7, 4)")
    db.sync()
    assert (db.status("sums").lazy, db.status("sums").rows_in) == (True, 0)
    assert db.rows("TABLE sums") == [(7, 7)]

    db.create_query("sums", SUMS, replace=True)
    db.sync()
    assert (db.status("sums").lazy, db.status("sums").rows_in) == (False, 3)


def test_it_catches_up_before_its_input_piles_up(db, s, configure):
    configure("stream.max_retained", "1MB")
    db.create_query("total", "SELECT count(*), max(v) FROM s", lazy=True)
    fill = "INSERT INTO s SELECT i, hashint4(i) FROM generate_series(1, 50000) i"
    for minute, retained in [(2, 50000), (4, 0), (6, 50000), (8, 0)]:
        db.run(fill)
        db.set_clock(T0 + timedelta(minutes=minute))
        db.checkpoint()
        wait_until(
            lambda rows=retained: db.checkpoint() or db.stream_status("s").retained_rows == rows,
            "the input is trimmed",
        )
    assert db.value("SELECT count FROM total") == 200000


def test_it_holds_up_neither_writers_nor_sync_and_a_read_meets_its_error(db, s, gate, configure):
    configure("stream.max_backlog", "64kB")
    db.create_query("ratio", "SELECT sum(10 / gate(v)) FROM s", lazy=True)
    gate.shut()
    for _ in range(3):
        db.run("INSERT INTO s SELECT hashint4(i), 0 FROM generate_series(1, 30000) i")
    db.sync()
    assert db.status("ratio").state == "running"
    gate.open()
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.run("TABLE ratio")


def test_output_cannot_be_lazy(db, s):
    for query, more in [("TABLE s", ""), (SUMS, ", notify => 'c'"), (SUMS, ", into_table => 't'")]:
        query = query.replace("TABLE", "SELECT * FROM")
        call = f"SELECT stream.create_query('q', '{query}', lazy => true{more})"
        assert "lazy needs a query that yields a relation" in refused(db, call)


def test_the_clock_of_a_query_that_emits_nothing_does_not_pile_up(db, frozen, configure):
    configure("stream.max_retained", "1MB")
    db.run("CREATE TABLE e (t int) USING stream WITH (time_column = 't')")
    db.create_query("rare", "SELECT t FROM e WHERE t = 1")
    db.create_query("total", "SELECT count(*) FROM rare", lazy=True)
    db.sync()
    db.run("DO $$ BEGIN FOR t IN 1..5000 LOOP INSERT INTO e VALUES (t); COMMIT; END LOOP; END $$")
    marks = "SELECT count(*) FROM stream.log WHERE kind = 'm'"
    wait_until(lambda: db.checkpoint() or db.value(marks) < 4000, "the marks are trimmed")
    assert db.value("TABLE total") == 1


def test_a_replacement_tells_nothing_of_what_it_had_not_read(db, s):
    query = "SELECT count(*) FROM s JOIN wanted USING (k)"
    db.run("CREATE TABLE wanted (k int)")
    db.create_query("total", query, lazy=True)
    assert db.value("TABLE total") == 0
    db.run("INSERT INTO wanted VALUES (7); INSERT INTO s VALUES (7, 1)")
    db.create_query("total", query, replace=True, notify="c")
    db.run("INSERT INTO s VALUES (7, 1)")
    db.sync()
    changes = [(message["op"], message["row"]["count"]) for message in db.messages("total")]
    assert changes == [("delete", 1), ("insert", 2)]
