"""Rare sequences of commands that must neither crash the server nor change a result."""

import pytest

from conftest import refused


def test_large_rolled_back_savepoints_count_for_nothing(db):
    db.run("CREATE TABLE s (a int) USING stream")
    db.create_query("q", "SELECT count(*), sum(a) FROM s [Range 1 Hour]")
    db.run("""
        DO $$ BEGIN FOR i IN 1..30 LOOP BEGIN
            INSERT INTO s SELECT generate_series(1, 10000);
            IF mod(i, 2) = 0 THEN RAISE EXCEPTION 'undo'; END IF;
        EXCEPTION WHEN raise_exception THEN NULL; END; END LOOP; END $$""")
    assert db.rows("TABLE q") == [(150_000, 15 * 50_005_000)]


def test_failing_subtransactions_do_not_rewrite_the_buffer_each_time(db):
    db.run("CREATE TABLE s (t text) USING stream")
    db.run("""
        DO $$ BEGIN
            INSERT INTO s SELECT md5(g::text) FROM generate_series(1, 2047) g;
            FOR i IN 1..1000 LOOP BEGIN
                INSERT INTO s VALUES ('x');
                RAISE EXCEPTION 'undo';
            EXCEPTION WHEN raise_exception THEN NULL; END; END LOOP; END $$""")
    assert db.value("SELECT count(*) FROM s") == 2047
    assert db.value("SELECT pg_total_relation_size('stream.log')") < 1_000_000


def test_concurrent_index_build_leaves_nothing_behind(db):
    db.run("CREATE TABLE s (a int) USING stream")
    assert "an index is not supported" in refused(db, "CREATE INDEX CONCURRENTLY ON s (a)")
    db.run("INSERT INTO s VALUES (1) ON CONFLICT DO NOTHING")
    assert db.rows("TABLE s") == [(1,)]


def test_vacuum_full_keeps_the_default_of_an_added_column(db):
    db.run("CREATE TABLE s (a int) USING stream; INSERT INTO s VALUES (1)")
    db.run("ALTER TABLE s ADD b int NOT NULL DEFAULT 5, ADD c text DEFAULT 'x'")
    db.run("VACUUM FULL s")
    assert db.rows("TABLE s") == [(1, 5, "x")]


@pytest.mark.parametrize(
    ("key_type", "values"),
    [("int", ["1.1", "1.2", "7"]), ("text", ["1.0", "1.00", "1.00"]), ("numeric", ["1", "2", "1"])],
)
def test_mirror_whose_key_has_another_type(db, key_type, values):
    db.run(f"CREATE TABLE s (k numeric) USING stream; CREATE TABLE m (k {key_type}, count bigint)")
    db.create_query("q", "SELECT k, count(*) FROM s [Rows 2] GROUP BY k", into_table="m")
    for value in values:
        db.run(f"INSERT INTO s VALUES ({value})")
        db.sync()
        assert db.bag("TABLE m") == db.bag(f"SELECT k::{key_type}, count FROM q")


def test_mirror_takes_a_key_too_long_for_an_index(db):
    db.run("CREATE TABLE s (k text) USING stream")
    db.create_query("q", "SELECT k, count(*) FROM s GROUP BY k", into_table="m")
    for _ in range(2):
        db.run("INSERT INTO s SELECT string_agg(md5(g::text), '') FROM generate_series(1, 200) g")
        db.sync()
    assert db.rows("SELECT length(k), count FROM m") == [(6400, 2)]


def test_function_cannot_change_under_a_running_query(db):
    define = "CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 * {}"
    db.run("CREATE TABLE s (a int) USING stream; " + define.format(1))
    db.create_query("q", "SELECT sum(f(a)) FROM s [Rows 2]")
    assert "while continuous query public.q runs" in refused(db, define.format(10))


def test_output_cannot_return_through_a_partition(db):
    db.run("CREATE TABLE p (a int) PARTITION BY LIST (a)")
    db.run("CREATE TABLE s PARTITION OF p DEFAULT USING stream")
    create = "SELECT stream.create_query('q', 'SELECT a FROM s', into_table => 'p')"
    assert "has stream public.s as a partition" in refused(db, create)


def test_logged_query_refuses_an_unlogged_table(db):
    db.run("CREATE TABLE s (a int) USING stream; CREATE UNLOGGED TABLE t (a int)")
    create = "SELECT stream.create_query('q', 'SELECT a FROM s', into_table => 't')"
    assert "is unlogged" in refused(db, create)


def test_view_does_not_wait_for_the_readers_own_resume(db):
    db.run("CREATE TABLE s (a int) USING stream")
    db.create_query("q", "SELECT sum(1 / a) FROM s")
    db.run("INSERT INTO s VALUES (0)")
    db.sync()
    assert "until this transaction ends" in refused(db, "SELECT stream.resume_query('q'); TABLE q")


def test_read_gives_a_row_that_jsonb_cannot_hold_as_a_string(db):
    db.run("CREATE TABLE s (j json) USING stream")
    db.create_query("q", "SELECT j FROM s")
    db.run(r"""INSERT INTO s VALUES ('"\u0000"'), ('1')""")
    db.sync()
    assert db.emitted("q") == [r'{"j":"\u0000"}', {"j": 1}]


def test_stream_list_hides_what_row_security_does(db, new_user):
    reader = new_user()
    db.run(
        "CREATE TABLE s (t int) USING stream WITH (time_column = t); INSERT INTO s VALUES (4711)"
    )
    db.run(f"GRANT SELECT ON s TO {reader.user}")
    assert reader.column("SELECT clock FROM stream.streams") == ["4711"]
    db.run("ALTER TABLE s ENABLE ROW LEVEL SECURITY")
    assert reader.column("SELECT clock FROM stream.streams") == []


def test_function_results_with_stray_upper_bits(db):
    db.run("CREATE TABLE s (i bigint, v int) USING stream")
    db.create_query("q", "SELECT sum(v) AS a, min(hashint8(i)) AS b FROM s [Rows 1000] WHERE v < 0")
    db.run("INSERT INTO s SELECT i, hashint8(i) FROM generate_series(1, 100) i")
    plain = "SELECT sum(hashint8(i)), min(hashint8(i)) FROM generate_series(1, 100) i"
    assert db.rows("TABLE q") == db.rows(plain + " WHERE hashint8(i) < 0")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("CREATE PUBLICATION p FOR TABLE s", "publication is not supported"),
        (
            "MERGE INTO s USING t ON s.a = t.a WHEN MATCHED THEN DELETE",
            "MERGE with UPDATE or DELETE",
        ),
        ("ALTER SCHEMA stream RENAME TO other", "cannot be renamed"),
    ],
)
def test_commands_that_a_stream_cannot_follow(db, command, complaint):
    db.run("CREATE TABLE s (a int) USING stream; CREATE TABLE t (a int)")
    assert complaint in refused(db, command)
