"""A query has its owner's privileges, and its results are for those granted them."""

import psycopg
import pytest

from conftest import refused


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


def test_session_user_is_the_owner_too(db, owner):
    db.run("""
        CREATE FUNCTION caller(int) RETURNS name IMMUTABLE SECURITY DEFINER LANGUAGE plpgsql
            AS 'BEGIN RETURN session_user; END'""")
    owner.create_query("theirs", "SELECT caller(v) FROM s")
    db.create_query("ours", "SELECT caller(v) FROM s")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    assert db.column("TABLE theirs UNION ALL TABLE ours") == [owner.user, "postgres"]


def test_no_code_of_the_owners_runs_as_anyone_else(db, owner):
    """The function is reached by planning, a domain, an aggregate, a cast and a late trigger."""
    owner.run(f"""
        CREATE FUNCTION mine(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
            BEGIN ASSERT current_user = '{owner.user}', current_user; RETURN v; END $$;
        CREATE DOMAIN checked AS int CHECK (mine(VALUE) IS NOT NULL);
        CREATE FUNCTION step(a checked, v int) RETURNS checked IMMUTABLE RETURN mine(a + v);
        CREATE AGGREGATE total(int) (sfunc = step, stype = checked, initcond = 0);
        CREATE TYPE mood AS ENUM ('calm');
        CREATE FUNCTION as_json(m mood) RETURNS json IMMUTABLE RETURN mine(7)::text::json;
        CREATE CAST (mood AS json) WITH FUNCTION as_json;
        CREATE TABLE log (total checked, mood mood);
        CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM mine(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON log INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION late()""")
    query = """SELECT IStream(total(v), 'calm'::mood) FROM
               (SELECT v FROM s [Rows 5] ORDER BY v LIMIT mine(3)) few HAVING count(*) > 0"""
    owner.create_query("q", query, into_table="log", notify="changes")
    db.run("INSERT INTO s VALUES (1)")
    db.checkpoint()
    db.restart_worker()
    db.run("INSERT INTO s VALUES (2)")
    db.sync()
    assert db.status("q").error is None
    assert db.column("SELECT total FROM log ORDER BY 1") == [1, 3]
    assert db.emitted("q")[-1] == {"total": 3, "mood": 7}
    assert "total(" in db.value("SELECT stream.explain('q')")
    db.create_query("q", query, replace=True)


@pytest.mark.parametrize("way", ["RESET ROLE", "SET SESSION AUTHORIZATION postgres"])
def test_trigger_cannot_leave_the_owners_role(db, owner, way):
    owner.run(f"""
        CREATE TABLE log (v int);
        CREATE FUNCTION leave() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {way}; RETURN NEW; END';
        CREATE TRIGGER leave BEFORE INSERT ON log FOR EACH ROW EXECUTE FUNCTION leave()""")
    owner.create_query("q", "SELECT v FROM s", into_table="log")
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    assert "cannot set parameter" in db.status("q").error


def test_delivery_error_is_for_the_owner_alone(db, owner, new_user):
    reader = new_user()
    owner.run("CREATE TABLE log (v int CONSTRAINT private_matter CHECK (v > 1))")
    owner.create_query("q", "SELECT v FROM s", into_table="log")
    owner.run(f"GRANT SELECT ON q TO {reader.user}")
    db.run("INSERT INTO s VALUES (1)")
    reader.sync()
    assert "private_matter" in owner.status("q").error
    assert "delivery has failed" in reader.status("q").error
    assert "delivery has failed" in reader.notices[-1][1]


def test_following_a_table_takes_the_trigger_privilege(db, owner):
    db.run(f"""
        CREATE TABLE t (v int);
        CREATE VIEW through AS TABLE t;
        GRANT SELECT ON t, through TO {owner.user}""")
    for name in ("t", "through"):
        assert "TRIGGER" in refused(owner, f"SELECT stream.create_query('q', 'TABLE {name}')")

    db.create_query("followed", "TABLE t")
    db.run(f"GRANT SELECT ON followed TO {owner.user}")
    owner.create_query("indirect", "TABLE followed")
    db.run(f"GRANT TRIGGER ON t TO {owner.user}")
    owner.create_query("direct", "TABLE t")
    db.run("INSERT INTO t VALUES (1)")
    db.sync()
    assert owner.column("TABLE direct UNION ALL TABLE indirect") == [1, 1]


def test_owner_of_an_input_can_pause_and_drop_what_reads_it(db, new_user):
    host, guest, stranger = new_user(), new_user(), new_user()
    host.run("CREATE TABLE s (v int) USING stream; GRANT SELECT ON s TO PUBLIC")
    guest.create_query("first", "SELECT v FROM s")
    guest.create_query("second", "SELECT sum(v) FROM first")
    assert "must be owner" in refused(stranger, "SELECT stream.drop_query('second')")
    host.run("SELECT stream.pause_query('first')")
    assert guest.status("first").state == "paused"
    assert "must be owner" in refused(host, "SELECT stream.resume_query('first')")
    host.run("SELECT stream.drop_query('second'), stream.drop_query('first')")
    assert db.rows("SELECT FROM stream.queries") == []


def fill(db):
    for _ in range(4):
        db.run("INSERT INTO s SELECT hashint4(n) FROM generate_series(1, 10000) n")
        db.sync()


@pytest.mark.parametrize(
    "obstacle", ["SELECT stream.pause_query('q')", "ALTER TABLE log ADD CHECK (false)"]
)
def test_streams_owner_can_be_rid_of_a_query_that_holds_up_writers(
    db, configure, owner, new_user, obstacle
):
    configure("stream.max_retained", "64kB")
    writer = new_user()
    db.run(f"ALTER TABLE s OWNER TO {writer.user}")
    owner.create_query("q", "SELECT v FROM s", into_table="log")
    owner.run(obstacle)
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="public.q"):
        fill(writer)
    writer.run("SELECT stream.drop_query('q')")
    fill(writer)
