"""After any command on a query's objects, it keeps running or the command has been refused."""

import contextlib

import pytest

from conftest import Session, refused, wait_until


class Network:
    """A stream and a table, under a mirrored view, a derived stream and a view of the view."""

    def __init__(self, db):
        self.db = db
        db.conn.prepare_threshold = None  # the results' columns change
        db.run("""
            CREATE DOMAIN amount AS int;
            CREATE TABLE s (k int, v amount, spare varchar(5)) USING stream;
            CREATE TABLE t (spare int, k int PRIMARY KEY, name varchar(9));
            INSERT INTO t VALUES (0, 1, 'a')""")
        db.create_query(
            "q",
            "SELECT name, v, count(*) AS n FROM s JOIN t USING (k) GROUP BY name, v",
            into_table="mirror",
        )
        db.create_query("d", "SELECT RStream(v) FROM s [Now] JOIN t USING (k)", into_table="log")
        db.create_query("top", "SELECT sum(n)::int FROM q")
        names = ["s", "t", "q", "d", "top", "mirror", "log"]
        self.oids = {name: db.value("SELECT %s::regclass::oid", name) for name in names}
        self.count = 0
        self.step()

    def name(self, original):
        return self.db.value("SELECT %s::oid::regclass::text", self.oids[original])

    def column(self, table, number):
        sql = "SELECT attname FROM pg_attribute WHERE attrelid = %s AND attnum = %s"
        return self.db.value(sql, self.oids[table], number)

    def step(self):
        """Changes both inputs, and checks every result."""
        db = self.db
        self.count += 1
        label = f"n{self.count}"
        db.run(f"UPDATE {self.name('t')} SET {self.column('t', 3)} = '{label}'")
        db.run(f"INSERT INTO {self.name('s')} VALUES (1, 5)")
        db.sync()
        assert db.column("SELECT error FROM stream.queries") == [None] * 3
        for result in "q", "mirror":
            assert [row[:3] for row in db.rows(f"TABLE {self.name(result)}")] == [
                (label, 5, self.count)
            ]
        for result in "d", "log":
            assert db.value(f"SELECT count(*) FROM {self.name(result)}") == self.count
        assert db.column(f"TABLE {self.name('top')}") == [self.count]

    def step_through_restart(self):
        self.step()
        self.db.restart_worker()
        self.step()


@pytest.fixture
def network(db):
    return Network(db)


@pytest.mark.parametrize(
    "commands",
    [
        [
            "ALTER TABLE t ADD extra int DEFAULT 3",
            "ALTER TABLE t ADD noise float DEFAULT random()",
            "ALTER TABLE t ALTER spare TYPE bigint",
            "ALTER TABLE t DROP spare",
            "ALTER TABLE t RENAME name TO label",
            "ALTER TABLE s ALTER spare TYPE text",
            "ALTER TABLE s ADD extra int DEFAULT 3, ADD CHECK (k > 0), ALTER k SET NOT NULL",
            "ALTER TABLE s DROP spare",
            "ALTER TABLE mirror ADD note text",
            "ALTER TABLE mirror ALTER n TYPE numeric",
            "ALTER TABLE log ADD id serial",
            "ALTER MATERIALIZED VIEW top RENAME sum TO total",
        ],
        [
            "ALTER TABLE t RENAME TO t2",
            "ALTER TABLE mirror RENAME TO mirror2",
            "ALTER MATERIALIZED VIEW q RENAME TO q2",
            "CREATE SCHEMA other; ALTER TABLE t2 SET SCHEMA other",
            "ALTER TABLE log SET SCHEMA other",
            "ALTER MATERIALIZED VIEW d SET SCHEMA other",
            "ALTER SCHEMA public RENAME TO elsewhere",
            "ALTER DOMAIN elsewhere.amount RENAME TO quantity",
        ],
        [
            "VACUUM FULL",
            "REFRESH MATERIALIZED VIEW q; REFRESH MATERIALIZED VIEW CONCURRENTLY d",
            "VACUUM (FREEZE, ANALYZE)",
            "CLUSTER t USING t_pkey",
            "CLUSTER stream.log USING log_pkey",
            "REINDEX SCHEMA stream",
            "REINDEX SCHEMA CONCURRENTLY stream",
            "REINDEX TABLE CONCURRENTLY mirror",
            "ALTER TABLE t SET LOGGED; ALTER TABLE s SET LOGGED",
            "ALTER TABLE t DISABLE TRIGGER USER; ALTER TABLE mirror DISABLE TRIGGER ALL",
            "ALTER MATERIALIZED VIEW q SET (fillfactor = 50), ALTER n SET STATISTICS 5",
            "CREATE TABLE twin (LIKE t INCLUDING ALL); INSERT INTO twin VALUES (0, 1, 'z')",
        ],
    ],
    ids=["columns", "names", "storage"],
)
def test_queries_keep_running(db, network, commands):
    for command in commands:
        db.run(command)
        network.step()
    network.step_through_restart()


def test_commands_that_would_break_a_query_are_refused(db, network):
    for command, complaint in [
        ("ALTER TABLE t ALTER name TYPE text", "cannot alter type"),
        ("ALTER TABLE s ALTER k TYPE bigint", "cannot alter type"),
        ("ALTER TABLE t DROP name", "other objects depend on it"),
        ("ALTER TABLE t SET UNLOGGED", "must stay logged"),
        ("ALTER TABLE s SET UNLOGGED", "rewrites the table"),
        ("ALTER TABLE mirror DROP n", 'has no column "n"'),
        ("ALTER TABLE log RENAME v TO w", 'has no column "v"'),
        ("ALTER TABLE log ALTER v TYPE date USING NULL", "is of type date"),
        ("ALTER TABLE log SET UNLOGGED", "is unlogged"),
        ("ALTER MATERIALIZED VIEW q RENAME n TO m", 'has no column "m"'),
        (
            "ALTER MATERIALIZED VIEW q SET ACCESS METHOD heap",
            "is not supported on continuous query",
        ),
        ("REFRESH MATERIALIZED VIEW q WITH NO DATA", "continuous query"),
        ("DROP TABLE t", "other objects depend on it"),
        ("DROP TABLE mirror", "other objects depend on it"),
        ("DROP MATERIALIZED VIEW q", "other objects depend on it"),
        ("DROP EXTENSION stream_ext", "other objects depend on it"),
    ]:
        assert complaint in refused(db, command), command
    network.step_through_restart()


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("DROP TABLE t CASCADE", []),
        ("DROP DOMAIN amount CASCADE", []),
        ("DROP SCHEMA public CASCADE", []),
        ("DROP TABLE log CASCADE", ["q", "top"]),
        ("ALTER TABLE t DROP name CASCADE", ["d"]),
        ("DROP MATERIALIZED VIEW q CASCADE", ["d"]),
    ],
)
def test_cascade_takes_the_queries_and_all_they_stored(db, network, command, left):
    captures = "SELECT count(*) FROM pg_trigger WHERE tgname ^@ 'stream_capture'"
    db.run(command)
    db.checkpoint()
    assert db.column("SELECT name::text FROM stream.queries ORDER BY 1") == left
    assert db.value(captures) == (2 if left else 0)
    assert not db.rows("""
        SELECT DISTINCT relation FROM stream.log WHERE relation <> 0
        EXCEPT SELECT oid FROM pg_class EXCEPT SELECT unnest(log_ids) FROM stream.definitions""")


def test_new_owners(db, network, new_user):
    first, second = new_user().user, new_user().user
    db.run("; ".join(f"ALTER TABLE {name} OWNER TO {first}" for name in network.oids))
    network.step()
    db.run(f"REASSIGN OWNED BY {first} TO {second}; DROP OWNED BY {first}; DROP ROLE {first}")
    network.step_through_restart()
    db.run(f"DROP OWNED BY {second}")
    db.sync()
    assert db.rows("TABLE stream.queries") == []


def test_domain_constraint_is_checked_against_a_window_view(db):
    db.run("""
        CREATE DOMAIN amount AS int;
        CREATE TABLE s (v amount) USING stream WITH (retention = '1 millisecond')""")
    db.create_query("q", "SELECT v FROM s [Rows 1000]")
    db.run("INSERT INTO s SELECT generate_series(0, 999) / 2")
    wait_until(lambda: db.checkpoint() or not db.rows("TABLE s"), "only the view has the rows")
    assert 'of table "q" contains values that violate' in refused(
        db, "ALTER DOMAIN amount ADD CHECK (VALUE <> 321)"
    )
    db.run("ALTER DOMAIN amount ADD CHECK (VALUE < 500); ALTER DOMAIN amount SET NOT NULL")
    db.run("INSERT INTO s VALUES (499)")
    assert db.value("SELECT count(*) FROM q WHERE v = 499") == 3


def test_domain_that_a_query_casts_to_cannot_be_tightened(db):
    db.run("""
        CREATE DOMAIN amount AS int; CREATE DOMAIN price AS amount;
        CREATE TABLE s (v int) USING stream""")
    db.create_query("q", "SELECT sum(v::price) FROM s [Rows 10]")
    for change in "ADD CHECK (VALUE > 0)", "SET NOT NULL":
        assert "while continuous query public.q casts" in refused(
            db, f"ALTER DOMAIN amount {change}"
        )


def test_databases_run_side_by_side(admin, db, new_database):
    """The copies have the same OIDs, so only the database tells their shared state apart."""
    Network(db)
    db.close()
    names = [new_database() for _ in range(2)]
    for name in names:
        admin.run(f"CREATE DATABASE {name} TEMPLATE {db.dbname}")
    with contextlib.ExitStack() as stack:
        sessions = [
            stack.enter_context(contextlib.closing(Session(admin.cluster, name)))
            for name in [db.dbname, *names]
        ]
        for rows, session in enumerate(sessions):
            session.run("INSERT INTO s SELECT 1, 5 FROM generate_series(1, %s)", rows)
        assert [session.value("TABLE top") for session in sessions] == [1, 2, 3]
        admin.run(f"DROP DATABASE {names[0]} WITH (FORCE)")
        sessions[0].run("INSERT INTO s VALUES (1, 5); DROP EXTENSION stream_ext CASCADE")
        wait_until(lambda: not sessions[0].worker_pids(), "the worker has exited")
        sessions[2].run("INSERT INTO s VALUES (1, 5)")
        assert sessions[2].value("TABLE top") == 4


def test_analyze_in_an_event_trigger_does_not_allow_a_rewrite(db):
    db.run("""
        CREATE TABLE s (v int) USING stream;
        CREATE TABLE t ();
        CREATE FUNCTION tidy() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN ANALYZE t; END';
        CREATE EVENT TRIGGER tidy ON ddl_command_start EXECUTE FUNCTION tidy()""")
    assert "rewrites the table" in refused(db, "ALTER TABLE s ALTER v TYPE bigint")
