"""The ways in which rows reach a stream, and fail to."""

import random

import psycopg
import pytest


@pytest.fixture
def total(db):
    db.run("CREATE TABLE s (v int CHECK (v > 0)) USING stream")
    db.create_query("total", "SELECT count(*), sum(v) FROM s")


@pytest.mark.parametrize("bad_line", ["oops", "-1"])
def test_failed_copy_counts_for_nothing(db, total, bad_line):
    with pytest.raises((psycopg.DataError, psycopg.IntegrityError)):
        db.copy("COPY s FROM STDIN", "1\n" * 200_000 + bad_line + "\n")
    db.run("INSERT INTO s VALUES (7)")
    db.sync()
    assert db.rows("TABLE total") == [(1, 7)]


def test_rows_of_a_caught_exception_count_for_nothing(db, total):
    db.run("""
        DO $$ BEGIN
            INSERT INTO s VALUES (1);
            BEGIN
                INSERT INTO s VALUES (10);
                INSERT INTO s SELECT generate_series(100000, 0, -1);
            EXCEPTION WHEN check_violation THEN
                INSERT INTO s VALUES (100);
            END;
        END $$""")
    db.sync()
    assert db.rows("TABLE total") == [(2, 101)]


def test_subtransaction_that_fails_inside_an_insert_takes_no_rows_with_it(db, total):
    db.run("""
        CREATE FUNCTION stumble(v int) RETURNS int LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO s VALUES (1000), (0);
        EXCEPTION WHEN check_violation THEN
            RETURN v;
        END $$""")
    db.run("INSERT INTO s SELECT stumble(n) FROM generate_series(1, 4) n")
    db.sync()
    assert db.rows("TABLE total") == [(4, 10)]


def test_transaction_that_fails_at_commit_counts_for_nothing(db, total):
    db.run("CREATE TABLE t (v int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    db.run("BEGIN; INSERT INTO s VALUES (5); INSERT INTO t VALUES (1), (1)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.run("COMMIT")
    db.run("INSERT INTO s VALUES (7)")
    db.sync()
    assert db.rows("TABLE total") == [(1, 7)]


def test_rows_written_by_a_deferred_trigger_count(db, total):
    db.run("""
        CREATE TABLE t (v int);
        CREATE FUNCTION forward() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO s VALUES (NEW.v); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER forward AFTER INSERT ON t INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION forward()""")
    db.run("INSERT INTO t VALUES (3), (4)")
    db.sync()
    assert db.rows("TABLE total") == [(2, 7)]


def test_queries_see_defaults_generated_columns_and_triggers(db):
    db.run("""
        CREATE TABLE s (id int GENERATED ALWAYS AS IDENTITY, v int, note text DEFAULT 'none',
                        twice int GENERATED ALWAYS AS (2 * v) STORED) USING stream;
        CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.v := NEW.v + 1; RETURN NEW; END';
        CREATE TRIGGER bump BEFORE INSERT ON s FOR EACH ROW EXECUTE FUNCTION bump()""")
    db.create_query("recent", "SELECT * FROM s [Rows 5]")
    assert db.rows("INSERT INTO s (v) VALUES (1) RETURNING *") == [(1, 2, "none", 4)]
    db.copy("COPY s (v) FROM STDIN", "4\n")
    assert db.rows("TABLE recent ORDER BY id") == [(1, 2, "none", 4), (2, 5, "none", 10)]


def test_binary_copy(db, total):
    with db.conn.cursor().copy("COPY s FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int4"])
        for v in [*range(1, 3001), None]:
            copy.write_row([v])
    assert db.rows("TABLE total") == [(3001, 4_501_500)]


def test_stream_as_a_partition(db):
    db.run("""
        CREATE TABLE events (kind text, v int) PARTITION BY LIST (kind);
        CREATE TABLE live PARTITION OF events FOR VALUES IN ('live') USING stream;
        CREATE TABLE rest PARTITION OF events DEFAULT""")
    db.create_query("total", "SELECT sum(v) FROM live")
    db.run("INSERT INTO events VALUES ('live', 1), ('other', 10), ('live', 100)")
    db.copy("COPY events FROM STDIN", "live\t1000\nother\t10000\n")
    assert db.value("TABLE total") == 1101
    assert db.value("SELECT sum(v) FROM events") == 11111


def test_stream_holds_its_own_copy_of_a_toasted_value(db):
    db.run("CREATE TABLE s (t text) USING stream")
    db.run("""CREATE TABLE source AS
              SELECT string_agg(md5(n::text), '') AS t FROM generate_series(1, 330000) n""")
    digest = db.value("SELECT md5(t) FROM source")
    db.create_query("latest", "SELECT t FROM s [Rows 1]", into_table="mirror")
    db.run("BEGIN; INSERT INTO s TABLE source; DROP TABLE source; COMMIT")
    db.checkpoint()
    db.restart_worker()
    db.sync()
    for relation in ("s", "latest", "mirror"):
        assert db.column(f"SELECT md5(t) FROM {relation}") == [digest]


def test_stream_and_query_created_in_the_transaction_that_fills_them(db):
    for end, value in [("ROLLBACK", 1), ("COMMIT", 2)]:
        db.run("BEGIN; CREATE TABLE s (v int) USING stream")
        db.create_query("total", "SELECT sum(v) FROM s", into_table="mirror")
        db.run(f"INSERT INTO s VALUES ({value}); {end}")
        db.sync()
    assert db.column("TABLE total") == db.column("TABLE mirror") == [2]
    assert db.column("SELECT name::text FROM stream.queries") == ["total"]


PIECE = 7968


@pytest.mark.parametrize("persistence, log", [("", "log"), ("UNLOGGED", "unlogged_log")])
def test_long_entries_come_back_whole_and_leave_nothing(db, persistence, log):
    db.run(f"CREATE {persistence} TABLE s (b bytea) USING stream")
    # Chunks on either side of one piece, of the least that is cut, and of a further piece.
    sizes = [pieces * PIECE + over for pieces in (1, 8, 9, 40) for over in range(-48, 8, 4)]
    values = [random.Random(size).randbytes(size) for size in sizes]
    for value in values:
        db.run("INSERT INTO s VALUES (%s)", value)
    with db.conn.transaction():
        with db.conn.transaction(force_rollback=True):
            db.run("INSERT INTO s VALUES (%s)", bytes(500_000))
        db.run("INSERT INTO s VALUES (%s), (%s)", *values[-2:])
        assert db.column("TABLE s") == values + values[-2:]
    assert db.column(f"SELECT DISTINCT kind::text FROM stream.{log} ORDER BY 1") == list("CPcp")
    db.run(f"VACUUM FULL stream.{log}")
    db.create_query("q", "SELECT md5(b) FROM s [Rows 100]")
    db.sync()
    assert db.bag("TABLE q") == db.bag("SELECT md5(b) FROM s")
    assert db.column("TABLE s") == values + values[-2:]
    db.run("DROP TABLE s CASCADE")
    db.checkpoint()
    assert db.value(f"SELECT count(*) FROM stream.{log} WHERE relation <> 0") == 0


@pytest.mark.parametrize("distinct", [1, 10, 300, 5000])
def test_repeated_values_are_stored_once_in_a_chunk(db, distinct):
    rows = f"""SELECT i, CASE WHEN i % 7 > 0 THEN repeat(md5(k::text), k % 6) END AS t,
                      md5(k::text)::uuid AS u, (k / 7.0)::numeric AS n, md5(k::text)::name AS name
               FROM generate_series(1, 5000) i, LATERAL (SELECT i * i % 5003 % {distinct}) r(k)"""
    db.run(f"CREATE TABLE plain AS {rows}")
    db.run("CREATE TABLE s (LIKE plain) USING stream")
    db.create_query("q", "SELECT * FROM s [Rows 4000]")
    db.run("INSERT INTO s TABLE plain")
    db.sync()
    assert db.rows("TABLE s") == db.rows("TABLE plain")
    assert db.bag("TABLE q") == db.bag("SELECT * FROM plain WHERE i > 1000")
    stored = db.value("SELECT byte_count FROM stream.log WHERE kind = 'c'")
    assert stored < 5000 * {1: 15, 10: 15, 300: 60, 5000: 170}[distinct]


def test_long_entries_reuse_the_pages_of_trimmed_ones(db):
    db.run("CREATE TABLE s (t text) USING stream WITH (retention = '0')")
    sizes = []
    for _ in range(5):
        db.run("INSERT INTO s SELECT md5(i::text) FROM generate_series(1, 50000) i")
        sizes.append(db.value("SELECT pg_relation_size('stream.log')"))
        db.checkpoint()
        db.run("VACUUM (TRUNCATE false) stream.log")
    assert sizes[0] > 1_000_000 and sizes[-1] < sizes[0] * 2.5
