"""TABLESAMPLE stream.window(...) and stream.to_sql."""

import random
from datetime import timedelta

import psycopg
import pytest
from psycopg import errors

from conftest import T0, wait_until

WINDOWS = [
    "Now",
    "Range 7",
    "Range 10 Slide 4",
    "Range 3 Slide 3 Where v > 30",
    "Rows 5",
    "Rows 6 Slide 4",
    "Rows 8 Range 5",
    "Rows 3 Where note LIKE '%1%'",
    "Partition By k Rows 2",
    "Partition By k, v % 2 Rows 2 Range 9",
    "Partition By k Session 2",
    "Session 2",
]


def window(text, columns="v", relation="s"):
    return f"SELECT {columns} FROM {relation} TABLESAMPLE stream.window($${text}$$)"


@pytest.fixture
def s(db):
    db.run("""
        CREATE TABLE s (t bigint, k int, v int, note text)
        USING stream WITH (time_column = t, idle = '1 second')""")


@pytest.fixture
def filled(db, s):
    db.run("INSERT INTO s SELECT i, i % 3, i, 'n' || i FROM generate_series(1, 20) i")


@pytest.mark.parametrize(
    "options", ["lateness = 0", f"lateness = 4, max_delay = {T0.timestamp():.0f}"]
)
def test_it_agrees_with_continuous_queries(db, frozen, s, options):
    """With late rows, unsorted commits, heartbeats, idle instants and a truncation."""
    db.run(f"ALTER TABLE s SET ({options})")
    one_offs = {}
    for i, text in enumerate(WINDOWS):
        cql = f"SELECT x.t, k, v, note FROM s [{text}] x"
        db.create_query(f"q{i}", cql)
        one_offs[f"q{i}"] = db.value("SELECT stream.to_sql(%s)", cql)
    rng = random.Random(2)
    t = 0
    for step in range(120):
        t += rng.choice([0, 0, 1, 1, 2, 3] if step < 60 else [0, 0, 0, 0, 1])
        db.set_clock(T0 + timedelta(seconds=step * 0.6))
        if step == 80:
            db.run("TRUNCATE s")
        elif rng.random() < 0.25:
            db.run("SELECT stream.advance('s', %s::bigint)", t)
        else:
            rows = ", ".join(
                f"({t - rng.choice([0, 0, 0, 1, 2, 15])}, {rng.randrange(3)},"
                f" {rng.randrange(99)}, 'n{step}')"
                for _ in range(rng.randint(1, 3))
            )
            db.run(f"INSERT INTO s VALUES {rows}")
        if step == 40:
            db.checkpoint()
        if step == 50:
            db.restart_worker()
        db.sync()
        for name, sql in one_offs.items():
            assert db.bag(sql) == db.bag(f"TABLE {name}"), (step, sql)


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("Range 9000", "t > 21000"),
        ("Range Unbounded", "true"),
        ("Where k = 1", "k = 1"),
        ("Rows 7000 Where k = 0", "k = 0 AND t > 9000"),
        ("Partition By k Rows 2", "t > 29994"),
        ("Range 10000 Slide 7000", "t >= 18000 AND t < 28000"),
    ],
)
def test_it_agrees_with_plain_sql(db, s, text, condition):
    db.run("INSERT INTO s SELECT i, i % 3, i, md5(i::text) FROM generate_series(30000, 1, -1) i")
    db.run("ALTER TABLE s DROP v, ADD extra text DEFAULT 'old'; SET work_mem = '64kB'")
    assert db.bag(window(text, "s::text")) == db.bag(f"SELECT s::text FROM s WHERE {condition}")
    assert db.rows(window(text, "count(*)")) == db.rows(f"SELECT count(*) FROM s WHERE {condition}")


def test_arrival_time_runs_by_itself(db, frozen):
    db.run("CREATE TABLE s (v int) USING stream")
    for second in range(5):
        db.set_clock(T0 + timedelta(seconds=second))
        db.run("INSERT INTO s VALUES (%s)", second)
    assert db.column(window("Range 2500 Milliseconds")) == [2, 3, 4]
    db.set_clock(T0 + timedelta(seconds=6))
    assert db.column(window("Range 2500 Milliseconds")) == [4]
    assert db.column(window("Range 5 Seconds Slide 5 Seconds")) == [0, 1, 2, 3, 4]


def test_the_statement_filters_after_the_window(db, filled):
    assert db.column(window("Rows 4") + " WHERE k = 0") == [18]


def test_parameters_rescans_and_changes(db, filled):
    db.run("SET plan_cache_mode = force_generic_plan")
    db.run("PREPARE p(text) AS SELECT count(*) FROM s TABLESAMPLE stream.window($1)")
    assert [db.value(f"EXECUTE p('Rows {n}')") for n in (2, 5)] == [2, 5]
    assert db.rows("""
        SELECT (SELECT count(*) FROM s TABLESAMPLE stream.window('Rows ' || n)),
               (SELECT count(*) FROM s TABLESAMPLE stream.window('Rows 5') WHERE v > 17 + n)
        FROM generate_series(1, 3) n""") == [(1, 2), (2, 1), (3, 0)]
    last_n = "SELECT v FROM s TABLESAMPLE stream.window('Rows ' || n)"
    lateral = f"generate_series(1, 2) n, LATERAL ({last_n}) w"
    assert sorted(db.rows(f"SELECT n, v FROM {lateral}")) == [(1, 20), (2, 19), (2, 20)]
    db.run(f"CREATE TABLE copied AS {window('Rows 3')}")
    db.run("DELETE FROM copied USING s TABLESAMPLE stream.window('Now') WHERE s.v = copied.v")
    assert db.column("TABLE copied") == [18, 19]
    assert "Window: 'Now'::text" in "".join(db.column(f"EXPLAIN {window('Now')}"))


def test_it_reads_commits_under_the_snapshot(db, filled):
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert db.column(window("Range 1")) == [20]
    db.another().run("INSERT INTO s VALUES (21, 0, 21)")
    db.run("INSERT INTO s VALUES (22, 0, 22)")
    assert db.column(window("Range 1")) == [20]
    db.run("COMMIT")
    assert db.column(window("Range 1")) == [22]


def test_trimmed_history_is_an_error_inside_the_window_only(db, filled):
    db.run("ALTER TABLE s SET (retention = '0')")
    db.checkpoint()
    wait_until(lambda: db.value("SELECT count(*) FROM s") == 0, "the history is trimmed")
    db.run("ALTER TABLE s SET (retention = '1 hour')")
    db.run("INSERT INTO s (t, v) VALUES (22, 22), (23, 23); SELECT stream.advance('s', 25)")
    for text in ["Range 5", "Rows 2", "Session 2", "Partition By k Rows 9 Range 5"]:
        assert db.column(window(text)) == [22, 23]
    for text in ["Range 6", "Rows 3", "Session 5", "Partition By k Rows 1", "Rows Unbounded"]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="trimmed inside"):
            db.run(window(text))


def test_the_text_needs_column_privileges(db, filled, new_user):
    user = new_user()
    db.run(f"GRANT SELECT (v) ON s TO {user.user}")
    with pytest.raises(errors.InsufficientPrivilege):
        user.run(window("Range 1"))
    db.run(f"GRANT SELECT (t) ON s TO {user.user}")
    assert user.column(window("Rows 1 Where v < 5")) == [4]
    for text in ["Rows 1 Where k = 1", "Partition By note Rows 1", "Where s IS NULL"]:
        with pytest.raises(errors.InsufficientPrivilege):
            user.run(window(text))


def test_a_view_uses_its_owners_privileges_and_not_its_readers_path(db, filled, new_user):
    user = new_user()
    db.run(f"CREATE VIEW last AS {window('Rows 1 Where length(note) = 2')}")
    db.run(f"GRANT SELECT ON last TO {user.user}")
    user.run("CREATE FUNCTION length(text) RETURNS int RETURN 2")
    user.run("SET search_path = public, pg_catalog")
    assert user.column("TABLE last") == [9]


@pytest.mark.parametrize("policy", ["k = 1", "k IN (SELECT 1)", "EXISTS (SELECT WHERE k = 1)"])
def test_row_security_comes_before_the_window(db, filled, new_user, policy):
    user = new_user()
    db.run(f"""
        GRANT SELECT (t, v) ON s TO {user.user};
        ALTER TABLE s ENABLE ROW LEVEL SECURITY;
        CREATE POLICY p ON s USING ({policy})""")
    assert user.column(window("Rows 2 Where 1 / (v - 20) < 5")) == [16, 19]


def test_only_a_stream_takes_a_window(db):
    db.run("""
        CREATE TABLE parent (v int) PARTITION BY LIST (v);
        CREATE TABLE child PARTITION OF parent DEFAULT USING stream;
        CREATE TABLE plain (v int);
        INSERT INTO parent VALUES (1), (2)""")
    assert db.column(window("Rows 1", relation="child")) == [2]
    with pytest.raises(errors.FeatureNotSupported, match="has partitions"):
        db.run(window("Rows 1", relation="parent"))
    with pytest.raises(errors.WrongObjectType, match="not a stream"):
        db.run(window("Rows 1", relation="plain"))


@pytest.mark.parametrize(
    ("text", "message", "position"),
    [
        ("", "is missing", 1),
        ("Rows many", "number of rows", 6),
        ("Rows 1 Where nope", "does not exist", 14),
        ("Partition By k, nope Rows 1", "does not exist", 17),
        ("Where v", "must be type boolean", 7),
        ("Where true, true", "one condition", 13),
        ("Where sum(v) > 1", "aggregate", 7),
        ("Where v IN (SELECT 1)", "subquery", 13),
        ("Where true) FROM (s", "nothing was opened", 11),
    ],
)
def test_errors_point_into_the_text(db, s, text, message, position):
    with pytest.raises(psycopg.Error, match=message) as caught:
        db.run(window(text))
    assert caught.value.diag.internal_position == str(position)


def test_to_sql_keeps_aliases_and_samples(db, filled):
    def run(cql):
        return db.rows(db.value("SELECT stream.to_sql(%s)", cql))

    assert run("SELECT sum(c) FROM public.s x(a, b, c) [Rows 2 Where x.b > 1 -- why\n];") == [(37,)]
    assert run("SELECT count(*) FROM s Sample(0)") == [(0,)]
    assert run("SELECT count(*) FROM s Sample(100) [Range 6 Where k = 1 OR k = 2]") == [(4,)]


@pytest.mark.parametrize(
    "cql",
    [
        "SELECT v FROM s",
        "SELECT IStream(v) FROM s [Rows 1]",
        "SELECT v FROM (SELECT v FROM s) x [Rows 1]",
        "SELECT count(*) FROM (SELECT DStream(v) FROM s [Rows 1]) x",
    ],
)
def test_to_sql_refuses_what_has_no_spelling(db, s, cql):
    with pytest.raises(errors.FeatureNotSupported, match="no one-off SQL"):
        db.run("SELECT stream.to_sql(%s)", cql)
