"""What PostgreSQL 16, 17 and 18 add. Each test is skipped on a server that is too old for it."""

import contextlib
import re
import subprocess

import pytest

from cluster import Cluster
from conftest import Session, refused

MAJOR = int(re.search(r"\d+", subprocess.getoutput("pg_config --version"))[0])


def since(major):
    return pytest.mark.skipif(major > MAJOR, reason=f"needs PostgreSQL {major}")


def case(major, *values):
    return pytest.param(*values, marks=since(major))


def check_against_plain_select(db, columns, rows, select):
    """The query over [Rows 3] must equal the SELECT over the last three rows, after each row."""
    db.run(f"""
        CREATE TABLE s (id serial, {columns}) USING stream;
        CREATE VIEW last_rows AS SELECT * FROM s ORDER BY id DESC LIMIT 3""")
    db.create_query("q", select.format(s="s [Rows 3]"))
    for row in rows:
        db.run(f"INSERT INTO s VALUES (DEFAULT, {row})")
        expected = db.bag(f"SELECT r::text FROM ({select.format(s='last_rows')}) r")
        assert db.bag("SELECT q::text FROM q") == expected


@pytest.mark.parametrize(
    "select",
    [
        # Since 16 the parser marks the columns that an outer join can set to NULL.
        "SELECT a.k, b.k AS bk, count(b.k) FROM {s} a LEFT JOIN {s} b ON a.k = b.k + 1"
        " WHERE b.k IS DISTINCT FROM 7 GROUP BY a.k, b.k",
        "SELECT k, (SELECT b.id + 1) AS next FROM {s} a FULL JOIN {s} b USING (k)",
        # Since 18 it refers to grouping expressions through a range table entry.
        "SELECT k + 1 AS next, grouping(k + 1), count(*) FROM {s} GROUP BY ROLLUP (k + 1)"
        " HAVING k + 1 > 2 OR count(*) > 1",
        "SELECT k, (SELECT count(*) FROM {s} b WHERE b.k <= a.k) FROM {s} a GROUP BY k",
        "SELECT k, rank() OVER (ORDER BY k) FROM {s} GROUP BY k",
        case(16, "SELECT JSON_OBJECT('k': k, 'j': j ABSENT ON NULL), JSON_ARRAY(k, j) FROM {s}"),
        case(16, "SELECT j::text IS JSON OBJECT AS is_object, count(*) FROM {s} GROUP BY 1"),
        case(16, "SELECT JSON_ARRAYAGG(k ORDER BY id) FROM {s}"),
        case(16, "SELECT JSON_ARRAYAGG(j ORDER BY id RETURNING jsonb) FROM {s}"),
        case(16, "SELECT JSON_OBJECTAGG(id: k WITH UNIQUE KEYS)::jsonb AS o FROM {s}"),
        case(16, "SELECT k, any_value(k * 2) FROM {s} GROUP BY k"),
        case(16, "SELECT k + 1_000 + 0x10 AS k FROM (SELECT * FROM {s})"),
        case(17, "SELECT JSON_VALUE(j, '$.a' RETURNING int) FROM {s}"),
        case(17, "SELECT JSON_QUERY(j, '$.*' WITH WRAPPER), count(*) FROM {s} GROUP BY 1"),
        case(17, "SELECT id FROM {s} WHERE JSON_EXISTS(j, '$.a ? (@ > $k)' PASSING k AS k)"),
        case(17, "SELECT JSON_SCALAR(k), JSON_SERIALIZE(j::json), JSON(j::text) FROM {s}"),
        case(18, "SELECT min(j::text::bytea), max(j::text::bytea) FROM {s}"),
    ],
)
def test_query_tree(db, select):
    rows = ["""1, '{"a": 5}'""", "2, '[1]'", "2, NULL", """3, '{"a": 1}'""", "NULL, '{}'", "1, '7'"]
    check_against_plain_select(db, "k int, j jsonb", rows, select)


@since(17)
def test_a_null_document_does_not_take_the_default_of_the_row_before(db):
    db.run("CREATE TABLE s (j jsonb) USING stream")
    db.create_query("q", "SELECT JSON_VALUE(j, '$.a' RETURNING int DEFAULT -1 ON EMPTY) FROM s")
    db.run("""INSERT INTO s VALUES ('{}'), (NULL), ('{"a": 5}')""")
    db.sync()
    assert db.column("TABLE q") == [-1, None, 5]


@since(17)
def test_infinite_intervals_enter_and_leave_sums(db):
    lengths = ["1 day", "infinity", "infinity", "2 hours", "1 mon", "3 sec", "-infinity"]
    rows = [f"'{length}'" for length in lengths + ["1 day"] * 3]
    check_against_plain_select(db, "v interval", rows, "SELECT sum(v), avg(v), max(v) FROM {s}")


@since(17)
def test_sum_of_opposite_infinities_is_an_error(db):
    db.run("CREATE TABLE s (v interval) USING stream")
    db.create_query("q", "SELECT sum(v) FROM s")
    db.run("INSERT INTO s VALUES ('infinity'), ('-infinity')")
    assert "interval out of range" in refused(db, "TABLE q")


@since(17)
def test_infinite_lengths_of_time(db):
    db.run("CREATE TABLE s (v int) USING stream WITH (retention = 'infinity')")
    db.run("INSERT INTO s VALUES (1)")
    db.create_query("q", "SELECT v FROM s", retention="infinity", replay=True)
    db.run("SELECT stream.sync('infinity')")
    assert db.column("TABLE s") == db.column("TABLE q") == [1]
    assert "negative" in refused(db, "ALTER TABLE s SET (retention = '-infinity')")
    window = "SELECT stream.to_sql($$SELECT v FROM s [Range '{}']$$)"
    assert "1000 years at most" in refused(db, window.format("infinity"))
    assert "more than zero" in refused(db, window.format("-infinity"))


@since(17)
def test_transaction_timeout_spares_the_worker():
    settings = {"transaction_timeout": "500ms"}
    with Cluster(settings) as cluster, contextlib.closing(Session(cluster)) as db:
        db.run("SET transaction_timeout = 0")
        db.run("""
            CREATE EXTENSION stream_ext;
            CREATE TABLE s (v int) USING stream;
            CREATE FUNCTION slow(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_sleep(0.7); RETURN v; END'""")
        db.create_query("q", "SELECT slow(v) FROM s")
        db.run("INSERT INTO s VALUES (1)")
        db.sync()
        assert db.column("TABLE q") == [1]


@since(17)
def test_login_trigger_is_not_for_the_worker(db):
    db.run("""
        CREATE TABLE s (v int) USING stream;
        CREATE FUNCTION turn_away() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE $$no entry$$; END';
        CREATE EVENT TRIGGER turn_away ON login EXECUTE FUNCTION turn_away()""")
    db.create_query("q", "SELECT count(*) FROM s")
    db.restart_worker()
    db.run("INSERT INTO s VALUES (1)")
    assert db.value("TABLE q") == 1


@since(17)
def test_maintenance_by_another_role_loses_nothing(db, new_user):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("q", "SELECT v FROM s")
    db.run("INSERT INTO s VALUES (1); ALTER TABLE s ADD w int DEFAULT 7")
    db.sync()
    user = new_user()
    db.run(f"GRANT MAINTAIN ON s, q TO {user.user}")
    for command in ("ANALYZE s, q", "VACUUM s, q", "VACUUM FULL s, q"):
        user.run(command)
    assert user.notices == []
    assert "must be owner" in refused(user, "REFRESH MATERIALIZED VIEW q")
    assert "must be owner" in refused(user, "SELECT stream.pause_query('q')")
    assert (db.rows("TABLE s"), db.rows("TABLE q")) == ([(1, 7)], [(1,)])


@since(17)
def test_partitions_take_the_method_of_their_parent(db):
    db.run("""
        CREATE TABLE p (k int, t int) PARTITION BY LIST (k) USING stream;
        CREATE TABLE one PARTITION OF p FOR VALUES IN (1) WITH (time_column = t);
        CREATE TABLE two PARTITION OF p FOR VALUES IN (2) USING heap WITH (fillfactor = 50);
        INSERT INTO p VALUES (1, 5), (2, 6)""")
    db.create_query("q", "SELECT IStream(k, Instant()) FROM one", replay=True)
    db.sync()
    assert db.column("SELECT name::text FROM stream.streams") == ["one"]
    assert db.rows("TABLE p ORDER BY k") == [(1, 5), (2, 6)]
    assert db.rows("TABLE q") == [(1, 5)]
    assert "an index is not supported" in refused(db, "CREATE INDEX ON p (k)")
    db.run("DROP TABLE one CASCADE; CREATE INDEX ON p (k)")


@pytest.mark.parametrize("kind", [case(17, "STORED"), case(18, "VIRTUAL")])
def test_generated_column_keeps_its_expression_while_it_is_read(db, kind):
    db.run(f"""
        CREATE TABLE p (k int, g int GENERATED ALWAYS AS (k) {kind}) PARTITION BY LIST (k);
        CREATE TABLE t PARTITION OF p DEFAULT""")
    db.create_query("q", "SELECT sum(g) FROM t")
    change = "ALTER TABLE {} ALTER g SET EXPRESSION AS (k + 1)"
    for table in ("p", "t"):
        assert "while continuous query public.q reads it" in refused(db, change.format(table))
    db.run("SELECT stream.drop_query('q')")
    db.create_query("q", "SELECT sum(g) FROM p")
    for table in ("p", "t"):
        assert "while continuous query public.q reads it" in refused(db, change.format(table))
    db.run("SELECT stream.drop_query('q')")
    db.run(change.format("p"))


@since(18)
def test_virtual_columns_are_computed(db):
    db.run("""
        CREATE TABLE s (v int, twice int GENERATED ALWAYS AS (v * 2) VIRTUAL) USING stream;
        CREATE TABLE t (k int, next int GENERATED ALWAYS AS (k + 1) VIRTUAL);
        INSERT INTO t VALUES (1)""")
    db.create_query("parts", "SELECT twice FROM s [Partition By twice Rows 1 Where twice < 6]")
    db.create_query("rows", "SELECT s::text, t::text FROM s JOIN t ON twice = next")
    db.run("INSERT INTO s VALUES (1), (2), (2), (3); INSERT INTO t VALUES (5)")
    one_off = "s TABLESAMPLE stream.window('Partition By twice Rows 1 Where twice < 6')"
    assert db.column(f"SELECT twice FROM {one_off} ORDER BY 1") == [2, 4]
    assert db.column("SELECT twice FROM s") == [2, 4, 4, 6]
    assert db.column("TABLE parts ORDER BY 1") == [2, 4]
    assert db.rows("TABLE rows ORDER BY 1") == [("(1,2)", "(1,2)"), ("(3,6)", "(5,6)")]


@since(18)
def test_time_column_cannot_be_virtual(db):
    create = "CREATE TABLE s (v int, t int GENERATED ALWAYS AS (v)) USING stream"
    assert "Declare it STORED" in refused(db, f"{create} WITH (time_column = t)")


@since(18)
def test_not_null_constraints(db):
    db.run("CREATE TABLE s (v int) USING stream; INSERT INTO s VALUES (NULL)")
    db.run("ALTER TABLE s ADD CONSTRAINT present NOT NULL v NOT VALID")
    assert "violates not-null" in refused(db, "INSERT INTO s VALUES (NULL)")
    assert "contains null" in refused(db, "ALTER TABLE s VALIDATE CONSTRAINT present")
    db.create_query("q", "SELECT count(*) FROM s WHERE v IS NULL")
    assert db.value("TABLE q") == db.value("SELECT count(*) FROM s WHERE v IS NULL") == 1
