"""A query sees what row security lets its owner see, and stops when that changes."""

import psycopg
import pytest

from conftest import refused

CHANGED = "row security has changed"


@pytest.fixture
def ann(db, new_user):
    """A role that sees its own rows of stream s and table t, with no grant on the column `who`."""
    ann = new_user()
    db.run(f"""
        CREATE TABLE s (v int, who name) USING stream;
        CREATE TABLE t (v int, who name);
        ALTER TABLE s ENABLE ROW LEVEL SECURITY;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON s USING (who = current_user);
        CREATE POLICY own ON t USING (who = current_user);
        GRANT SELECT (v), TRIGGER ON s, t TO {ann.user}""")
    return ann


def add(db, relation, visible_to, *values):
    """Positive values are the role's rows."""
    for value in values:
        who = visible_to.user if value > 0 else "other"
        db.run(f"INSERT INTO {relation} VALUES (%s, %s)", value, who)
    db.sync()


def assert_as_plain_sql(session, query, sql):
    session.sync()
    assert session.bag(f"TABLE {query}") == session.bag(sql) != {}


def test_hidden_rows_take_no_place_in_a_window(db, ann):
    add(db, "s", ann, 1, -1)
    ann.create_query("theirs", "SELECT v FROM s [Rows 2]")
    db.create_query("ours", "SELECT v FROM s [Rows 2]")
    add(db, "s", ann, 2, -2, -3)
    assert ann.column("TABLE theirs ORDER BY v") == [1, 2]
    assert db.column("TABLE ours ORDER BY v") == [-3, -2]
    db.checkpoint()
    db.restart_worker()
    add(db, "s", ann, 3, -4)
    assert ann.column("TABLE theirs ORDER BY v") == [2, 3]


def test_roles_with_the_same_query_see_their_own_rows(db, ann, new_user):
    bob = new_user()
    db.run(f"GRANT SELECT ON s TO {bob.user}")
    for user in (ann, bob):
        user.create_query(user.user, "SELECT sum(v) FROM s [Range 1 Hour]")
    add(db, "s", ann, 1, 2)
    add(db, "s", bob, 10)
    assert [user.value(f"TABLE {user.user}") for user in (ann, bob)] == [3, 10]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT v FROM s WHERE spy(v)",
        "SELECT v FROM s [Range 1 Hour Where spy(v)]",
        "SELECT v FROM s [Partition By spy(v) Rows 5]",
        "SELECT v FROM t WHERE spy(v)",
        "SELECT s.v FROM s JOIN t ON spy(s.v) = spy(t.v)",
        "SELECT v FROM s WHERE EXISTS (SELECT FROM t WHERE spy(t.v) AND t.v = s.v)",
        "SELECT v FROM barrier WHERE spy(v)",
    ],
)
def test_no_function_is_shown_a_hidden_row(db, ann, query):
    db.run(f"""
        CREATE VIEW barrier WITH (security_barrier) AS SELECT v FROM s WHERE v > 0;
        GRANT SELECT ON barrier TO {ann.user}""")
    ann.run("""
        CREATE FUNCTION spy(v int) RETURNS bool IMMUTABLE COST 0.001 LANGUAGE plpgsql AS
        $$ BEGIN IF v < 0 THEN RAISE 'saw %', v; END IF; RETURN true; END $$""")
    add(db, "t", ann, -2)
    ann.create_query("q", query)
    add(db, "t", ann, -1, 1)
    add(db, "s", ann, -1, 1)
    assert ann.status("q").error is None
    assert ann.column("TABLE q") == [1]


def test_table_rows_come_and_go_as_they_change_hands(db, ann):
    add(db, "t", ann, 1, 2, -3)
    ann.create_query("q", "SELECT v FROM t")
    assert_as_plain_sql(ann, "q", "SELECT v FROM t")
    db.run("UPDATE t SET who = CASE WHEN v = 1 THEN 'other' ELSE %s END", ann.user)
    db.sync()
    assert ann.column("TABLE q ORDER BY v") == [-3, 2]


@pytest.mark.parametrize("relation", ["s", "t"])
@pytest.mark.parametrize(
    "policies",
    [
        "CREATE POLICY more ON {0} FOR SELECT USING (v = -1)",
        "CREATE POLICY less ON {0} AS RESTRICTIVE USING (v <> 1)",
        "CREATE POLICY writes ON {0} FOR UPDATE USING (true)",
        "CREATE POLICY others ON {0} TO pg_monitor USING (true)",
        "CREATE POLICY whole ON {0} USING (to_jsonb({0}) ->> 'v' = '-2')",
        "CREATE POLICY member ON {0} USING (pg_has_role('pg_monitor', 'member') OR v = -1)",
        "ALTER POLICY own ON {0} USING (who::text = session_user)",
    ],
)
def test_policies_combine_as_in_plain_sql(db, ann, relation, policies):
    db.run(policies.format(relation))
    ann.create_query("q", f"SELECT v FROM {relation}")
    add(db, relation, ann, 1, 2, -1, -2)
    assert_as_plain_sql(ann, "q", f"SELECT v FROM {relation}")


def test_no_policy_means_no_rows(db, ann):
    db.run("DROP POLICY own ON s")
    ann.create_query("q", "SELECT count(*) FROM s")
    add(db, "s", ann, 1)
    assert ann.value("TABLE q") == 0


def test_policy_follows_the_table_in_its_subquery(db, ann):
    db.run(f"""
        CREATE TABLE deputies (who name, stands_for name);
        ALTER TABLE deputies ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON deputies USING (who = current_user);
        GRANT SELECT, TRIGGER ON deputies TO {ann.user};
        CREATE POLICY deputy ON t USING (EXISTS (SELECT FROM deputies WHERE stands_for = t.who));
        INSERT INTO deputies VALUES ('third', 'other')""")
    ann.create_query("q", "SELECT t.v FROM (VALUES (1)) first, t")
    add(db, "t", ann, 1, -1)
    assert ann.column("TABLE q") == [1]
    db.run("INSERT INTO deputies VALUES (%s, 'other')", ann.user)
    db.sync()
    assert ann.column("TABLE q ORDER BY v") == [-1, 1]
    db.run("DELETE FROM deputies")
    db.sync()
    assert ann.column("TABLE q") == [1]


@pytest.mark.parametrize("invoker, expected", [(False, [-1, 1]), (True, [1])])
def test_view_brings_the_policies_of_its_owner_or_its_invoker(db, ann, new_user, invoker, expected):
    bob = new_user()
    db.run(f"""
        GRANT SELECT ON s TO {bob.user};
        CREATE POLICY bobs ON s TO {bob.user} USING (v = -1)""")
    bob.run(f"""
        CREATE VIEW through WITH (security_invoker = {invoker}) AS SELECT v FROM s;
        GRANT SELECT ON through TO {ann.user}""")
    ann.create_query("q", "SELECT v FROM through [Rows 5]")
    add(db, "s", ann, 1, -1, -2)
    assert ann.column("TABLE q ORDER BY v") == ann.column("TABLE through ORDER BY v") == expected


@pytest.mark.parametrize(
    "relation, condition, reason",
    [
        ("s", "who = current_setting('app.tenant')", "row security of public.s, which uses func"),
        ("t", "current_date > '2000-01-01'", "depends on the time or the session"),
        ("t", "pg_has_role(who, 'member')", "uses function pg_has_role()"),
        ("s", "v IN (SELECT v FROM t)", "uses a subquery"),
        ("t", "v IN (SELECT v FROM t)", "infinite recursion"),
    ],
)
def test_policy_that_cannot_be_maintained_is_refused(db, ann, relation, condition, reason):
    db.run(f"ALTER POLICY own ON {relation} USING ({condition})")
    assert reason in refused(ann, f"SELECT stream.create_query('q', 'SELECT v FROM {relation}')")
    db.create_query("exempt", f"SELECT v FROM {relation}")


@pytest.mark.parametrize(
    "change, undo",
    [
        ("ALTER POLICY own ON s USING (false)", "ALTER POLICY own ON s USING (who = current_user)"),
        ("CREATE POLICY less ON s AS RESTRICTIVE USING (v > 1)", "DROP POLICY less ON s"),
        ("ALTER TABLE s DISABLE ROW LEVEL SECURITY", "ALTER TABLE s ENABLE ROW LEVEL SECURITY"),
        ("GRANT pg_monitor TO {0}", "REVOKE pg_monitor FROM {0}"),
        ("GRANT pg_checkpoint TO {0}", "REVOKE pg_checkpoint FROM {0}"),
        ("ALTER ROLE {0} BYPASSRLS", "ALTER ROLE {0} NOBYPASSRLS"),
        ("ALTER TABLE q OWNER TO postgres", "ALTER TABLE q OWNER TO {0}"),
    ],
)
def test_query_stops_when_what_it_may_see_changes(db, ann, change, undo):
    db.run("""
        CREATE POLICY monitors ON s TO pg_monitor USING (true);
        CREATE POLICY members ON s USING (pg_has_role(current_user, 'pg_checkpoint', 'member'))""")
    ann.create_query("q", "SELECT sum(v) FROM s")
    add(db, "s", ann, 1)
    db.run(change.format(ann.user))
    add(db, "s", ann, 2, -10)
    assert db.status("q").state == "failed"
    assert CHANGED in refused(db, "TABLE q")

    db.run("SELECT stream.resume_query('q')")
    db.restart_worker()
    db.sync()
    assert CHANGED in db.status("q").error

    db.run(undo.format(ann.user))
    db.run("SELECT stream.resume_query('q')")
    db.sync()
    assert ann.value("TABLE q") == 3


def test_query_is_replaced_under_its_owners_new_policy(db, ann):
    db.run("ALTER TABLE s DISABLE ROW LEVEL SECURITY")
    ann.create_query("q", "SELECT sum(v) FROM s")
    add(db, "s", ann, 1, -10)
    db.run("ALTER TABLE s ENABLE ROW LEVEL SECURITY")
    db.sync()
    assert CHANGED in refused(ann, "TABLE q")
    db.create_query("q", "SELECT sum(v) FROM s", replace=True)
    db.sync()
    assert ann.value("TABLE q") == 1


def test_changes_that_do_not_concern_a_query_leave_it_running(db, ann):
    ann.create_query("q", "SELECT sum(v) FROM s")
    add(db, "s", ann, 1)
    db.run(f"""
        CREATE POLICY others ON s TO pg_monitor USING (true);
        CREATE POLICY writes ON s FOR INSERT WITH CHECK (true);
        GRANT pg_checkpoint TO {ann.user};
        ALTER POLICY own ON s RENAME TO mine;
        ALTER TABLE s RENAME who TO whose;
        ALTER TABLE s RENAME TO renamed""")
    db.restart_worker()
    add(db, "renamed", ann, 2, -10)
    assert ann.value("TABLE q") == 3


def test_function_of_a_policy_cannot_change_under_a_query(db, ann):
    define = "CREATE OR REPLACE FUNCTION shown(v int) RETURNS bool IMMUTABLE RETURN v > {}"
    db.run(define.format(0))
    db.run("ALTER POLICY own ON s USING (shown(v))")
    ann.create_query("q", "SELECT v FROM s")
    with pytest.raises(psycopg.errors.ObjectInUse):
        db.run(define.format(5))


def test_other_ways_in_show_no_hidden_row(db, ann):
    db.run(f"GRANT SELECT ON s TO {ann.user}")
    ann.create_query("q", "SELECT v FROM s")
    add(db, "s", ann, 1, -1)
    db.run("ANALYZE")
    assert ann.emitted("q") == [{"v": 1}]
    assert ann.column("SELECT v FROM s TABLESAMPLE stream.window('Rows 1')") == [1]
    assert ann.rows("SELECT FROM stream.streams") == []
    assert ann.rows("SELECT FROM pg_stats WHERE schemaname IN ('stream', 'public')") == []


def test_roles_that_read_and_write_all_data_cannot_reach_the_internal_tables(db, ann):
    db.run(f"GRANT pg_read_all_data, pg_write_all_data TO {ann.user}")
    db.create_query("q", "SELECT v FROM s")
    add(db, "s", ann, -1)
    db.run("ANALYZE")
    internal = """SELECT oid::regclass::text FROM pg_class
                  WHERE relnamespace = 'stream'::regnamespace AND relkind = 'r'"""
    for table in db.column(internal):
        assert ann.rows(f"SELECT FROM {table}") == []
        assert ann.run(f"DELETE FROM {table}").rowcount == 0
    assert "row-level security" in refused(ann, "INSERT INTO stream.log DEFAULT VALUES")
    assert ann.rows("SELECT FROM pg_stats WHERE schemaname = 'stream'") == []
    assert ann.emitted("q") == [{"v": -1}]


def test_partitioned_table_has_its_own_policies(db, ann):
    db.run(f"""
        CREATE TABLE parted (v int, who name) PARTITION BY LIST (who);
        CREATE TABLE part PARTITION OF parted DEFAULT;
        ALTER TABLE parted ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON parted USING (who = current_user);
        GRANT SELECT, TRIGGER ON parted TO {ann.user}""")
    ann.create_query("q", "SELECT v FROM parted")
    add(db, "part", ann, 1, -1)
    assert ann.column("TABLE q") == [1]


def test_skipped_rows_show_nothing_that_is_hidden(db, ann):
    db.run("ALTER POLICY own ON s USING (1 / (v + 1) < 0 OR who = current_user)")
    ann.create_query("q", "SELECT v FROM s", on_error="skip")
    add(db, "s", ann, -1, 1)
    assert ann.column("TABLE q") == [1]
    assert db.column("SELECT row ->> 'who' FROM stream.errors") == ["other"]
    assert ann.rows("SELECT error, row FROM stream.errors") == [(None, None)]
