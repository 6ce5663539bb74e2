"""Output tables: each row is written once, and a table in trouble stops only its own output."""

import pytest

from conftest import PATIENCE, wait_until


@pytest.fixture(autouse=True)
def stream(db):
    db.run("CREATE TABLE s (v int) USING stream")


def test_existing_table_is_matched_by_name_and_keeps_its_rules(db):
    db.run("""
        CREATE TABLE log (id serial, twice int, note text DEFAULT 'new', v int PRIMARY KEY);
        CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.twice := -NEW.twice; RETURN NEW; END';
        CREATE TRIGGER negate BEFORE INSERT ON log FOR EACH ROW EXECUTE FUNCTION negate()""")
    db.create_query("q", "SELECT v, 2 * v AS twice FROM s", into_table="log")
    db.run("INSERT INTO s VALUES (7)")
    db.sync()
    db.run("SET enable_seqscan = off")
    assert db.rows("SELECT * FROM log WHERE v = 7") == [(1, -14, "new", 7)]


def test_mirror_can_have_a_primary_key(db):
    db.run("CREATE TABLE mirror (v int PRIMARY KEY, count bigint)")
    db.create_query("q", "SELECT v, count(*) FROM s [Rows 3] GROUP BY v", into_table="mirror")
    for v in (1, 1, 2, 2, 3):
        db.run("INSERT INTO s VALUES (%s)", v)
        db.sync()
        assert db.bag("TABLE mirror") == db.bag("TABLE q")
    assert db.rows("TABLE mirror ORDER BY v") == [(2, 2), (3, 1)]


@pytest.mark.parametrize("query", ["SELECT v FROM s", "SELECT v FROM s [Rows 10]"])
def test_locked_table_holds_up_only_its_own_output(db, query):
    db.create_query("held", query, into_table="locked")
    db.create_query("free", query, into_table="unlocked")
    db.sync()
    locker, syncer = db.another(), db.another()
    locker.run("BEGIN; LOCK locked")
    db.run("INSERT INTO s VALUES (1)")
    sync = syncer.start(syncer.sync)
    db.wait_until_blocked(syncer.pid, "Extension")
    db.run("INSERT INTO s VALUES (2)")
    wait_until(lambda: db.column("TABLE unlocked ORDER BY v") == [1, 2], "other output arrives")
    assert not sync.done()

    locker.run("COMMIT")
    sync.result(PATIENCE)
    db.sync()
    assert db.column("TABLE locked ORDER BY v") == [1, 2]


def test_locked_row_of_a_mirror_holds_up_only_that_mirror(db):
    db.create_query("held", "SELECT count(*) FROM s", into_table="locked")
    db.create_query("free", "SELECT count(*) FROM s", into_table="unlocked")
    db.sync()
    locker = db.another()
    locker.run("BEGIN")
    assert locker.column("SELECT * FROM locked FOR UPDATE") == [0]
    for count in (1, 2):
        db.run("INSERT INTO s VALUES (1)")
        wait_until(lambda n=count: db.column("TABLE unlocked") == [n], "other output arrives")
    locker.run("COMMIT")
    db.sync()
    assert db.column("TABLE locked") == [2]


@pytest.mark.parametrize(
    "constraint", ["CHECK (v <> 2)", "UNIQUE (v)", "UNIQUE (v) DEFERRABLE INITIALLY DEFERRED"]
)
def test_failing_table_is_retried_and_gets_each_row_once(db, constraint):
    db.run(f"CREATE TABLE strict (v int, CONSTRAINT picky {constraint})")
    db.create_query("q", "SELECT v FROM s", into_table="strict")
    db.create_query("other", "SELECT v FROM s", into_table="lenient")
    for values in ("(1)", "(2), (2)", "(3)"):
        db.run(f"INSERT INTO s VALUES {values}")
        db.sync()
    assert db.status("q").state == "running"
    assert "picky" in db.status("q").error
    assert db.column("TABLE strict") == [1]
    assert db.column("TABLE q ORDER BY v") == db.column("TABLE lenient ORDER BY v") == [1, 2, 2, 3]

    db.run("ALTER TABLE strict DROP CONSTRAINT picky")
    db.sync()
    assert db.status("q").error is None
    assert db.column("TABLE strict ORDER BY v") == [1, 2, 2, 3]


def test_undelivered_output_outlasts_retention_and_a_restart(db):
    db.run("CREATE TABLE strict (v int CONSTRAINT picky CHECK (v < 0))")
    db.create_query("q", "SELECT v FROM s", into_table="strict", retention="1 millisecond")
    db.run("INSERT INTO s VALUES (1), (2)")
    db.checkpoint()
    db.restart_worker()
    db.checkpoint()
    db.run("ALTER TABLE strict DROP CONSTRAINT picky")
    db.sync()
    assert db.column("TABLE strict ORDER BY v") == [1, 2]


def test_table_stays_when_its_query_is_dropped(db):
    db.create_query("q", "SELECT v FROM s", into_table="log")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    db.run("SELECT stream.drop_query('q')")
    db.run("INSERT INTO s VALUES (2)")
    db.sync()
    assert db.column("TABLE log") == [1]
    assert db.value("SELECT to_regclass('q')") is None
