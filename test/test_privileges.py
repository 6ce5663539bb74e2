"""A query has its owner's privileges, and its results are for those granted them."""

import psycopg
import pytest


@pytest.fixture
def owner(db, new_user):
    """An ordinary role that may read the superuser's stream s."""
    owner = new_user()
    db.run(f"CREATE TABLE s (v int) USING stream; GRANT SELECT ON s TO {owner.user}")
    return owner


def test_functions_and_triggers_run_as_the_owner(db, owner):
    owner.run("""
        CREATE FUNCTION whoami(int) RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN current_user; END';
        CREATE TABLE log (in_query text, in_default text DEFAULT current_user, in_trigger text);
        CREATE FUNCTION sign_row() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.in_trigger := current_user; RETURN NEW; END';
        CREATE TRIGGER sign_row BEFORE INSERT ON log FOR EACH ROW EXECUTE FUNCTION sign_row()""")
    owner.create_query("theirs", "SELECT whoami(v) AS in_query FROM s", into_table="log")
    db.create_query("ours", "SELECT whoami(v) AS in_query FROM s")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    assert db.rows("TABLE log") == [(owner.user,) * 3]
    assert db.column("TABLE ours") == ["postgres"]


def test_query_stops_visibly_when_its_owner_loses_select(db, owner):
    owner.create_query("q", "SELECT v FROM s", into_table="log")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    db.run(f"REVOKE SELECT ON s FROM {owner.user}")
    db.run("INSERT INTO s VALUES (2)")
    db.sync()
    assert owner.status("q").state != "running"
    assert "permission denied" in owner.status("q").error
    assert owner.column("TABLE log") == [1]

    db.run(f"GRANT SELECT ON s TO {owner.user}")
    owner.run("SELECT stream.resume_query('q')")
    owner.sync()
    assert owner.column("TABLE log ORDER BY v") == [1, 2]


def test_output_stops_when_the_owner_loses_insert(db, owner):
    db.run(f"CREATE TABLE log (v int); GRANT INSERT ON log TO {owner.user}")
    owner.create_query("q", "SELECT v FROM s", into_table="log")
    db.run(f"REVOKE INSERT ON log FROM {owner.user}")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    assert "permission denied" in db.status("q").error
    assert db.column("TABLE log") == []


@pytest.mark.parametrize("query", ["SELECT v FROM s", "SELECT v FROM s [Rows 1]"])
def test_results_need_a_grant(db, owner, new_user, query):
    owner.create_query("q", query, notify="changes")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    reader = new_user()
    for read in ("TABLE q", "SELECT * FROM stream.read('q')"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.run(read)
    assert reader.rows("SELECT FROM stream.queries") == []

    owner.run(f"GRANT SELECT ON q TO {reader.user}")
    assert reader.column("TABLE q") == [1]
    assert reader.emitted("q") == [{"v": 1}]


def test_writer_needs_only_insert(db, new_user):
    writer = new_user()
    db.run(f"CREATE TABLE s (v int) USING stream; GRANT INSERT ON s TO {writer.user}")
    db.create_query("total", "SELECT sum(v) FROM s")
    writer.run("INSERT INTO s VALUES (1)")
    writer.copy("COPY s FROM STDIN", "2\n")
    writer.sync()
    assert db.value("TABLE total") == 3
