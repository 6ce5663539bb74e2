"""Multiway joins and bands: their answers where keys are crowded, and what they cost."""

import random

import psycopg
import pytest

from conftest import refused

COLUMNS = "id int, k int, v int, w bigint, n numeric, t text, at timestamp"
SIZE = 60


def random_row(rng):
    v, w, n, t, minute = (rng.randrange(40) for _ in range(5))
    row = rng.randrange(3), v, w, f"{n}.{'0' * rng.randrange(3)}", f"t{t}", f"2024-1-1 0:{minute}"
    return [None if rng.random() < 0.05 else value for value in row]


def joins_of(db, query):
    sql = "SELECT detail FROM stream.operators WHERE name = %s::regclass AND kind = 'join'"
    return db.column(sql, query)


def join_total(db, query, column):
    db.sync()
    sql = f"SELECT sum({column}) FROM stream.operators WHERE name = %s::regclass AND kind = 'join'"
    return db.value(sql, query)


BANDS = [
    "{a} JOIN {b} ON b.v BETWEEN a.v - 1 AND a.v + 2",
    "{a} JOIN {b} ON a.k = b.k AND b.v BETWEEN a.v AND a.w",
    "{a} JOIN {b} ON a.k = b.k AND a.t < b.t",
    "{a} JOIN {b} ON a.v < b.w AND b.v < a.w",
    "{a} JOIN {b} ON a.v > b.v AND a.n > b.n AND a.t <= b.t",
    "{a} LEFT JOIN {b} ON a.n >= b.n * 1.5 AND a.n < b.n * 2",
    "{a} FULL JOIN {b} ON a.k = b.k AND b.at > a.at AND b.at <= a.at + interval '3 minutes'",
    "{a} JOIN {b} USING (k) JOIN {c} ON c.k = b.k AND c.v BETWEEN a.v AND a.v + 1 AND c.t > b.t",
    "{a} WHERE EXISTS (SELECT FROM {b} WHERE b.k = a.k AND b.v BETWEEN a.v + 1 AND a.v + 2)",
]
MULTIWAY = [
    "{a} JOIN {b} USING (v) JOIN {c} ON c.n = b.n",
    "{a}, {b}, {c} WHERE a.k = b.k AND b.v = c.w AND c.t = a.t",
    "{a}, {b}, {c} WHERE a.v = c.v AND b.v = c.v AND a.v = b.v AND a.w + b.w > c.w",
    "{a} WHERE 0 < (SELECT count(*) FROM {b}, {c} WHERE b.v = a.v AND c.w = b.w AND c.k = a.k)",
]


def test_crowded_joins_agree_with_plain_sql(db):
    rng = random.Random(1)
    selects = [f"SELECT a.id, a.n::text, count(*) FROM {f} GROUP BY 1, 2" for f in BANDS + MULTIWAY]
    windows = {s: f"{s} [Rows {SIZE}]" for s in "abc"}
    plain = {s: f"(TABLE {s} ORDER BY id DESC LIMIT {SIZE}) {s}" for s in "abc"}
    for stream in "abc":
        db.run(f"CREATE TABLE {stream} ({COLUMNS}) USING stream")
    for number, select in enumerate(selects):
        db.create_query(f"q{number}", select.format(**windows))
        word = "band" if number < len(BANDS) else "multiway"
        assert any(word in detail for detail in joins_of(db, f"q{number}")), select
    for step in range(12):
        with db.conn.transaction():
            for stream in "abc":
                rows = [(step * 100 + i, *random_row(rng)) for i in range(rng.randrange(50))]
                insert = f"INSERT INTO {stream} VALUES (%s, %s, %s, %s, %s, %s, %s)"
                db.conn.cursor().executemany(insert, rows)
        if step == 6:
            db.checkpoint()
            db.restart_worker()
        for number, select in enumerate(selects):
            assert db.bag(f"TABLE q{number}") == db.bag(select.format(**plain)), select


def test_multiway_join_keeps_no_intermediate_result(db):
    for stream in "abc":
        db.run(f"CREATE TABLE {stream} (k int, v int) USING stream")
    db.create_query(
        "q",
        "SELECT a.v, b.v, c.k FROM a [Rows 1000] JOIN b [Rows 1000] USING (k)"
        " JOIN c [Rows 1000] ON c.v = b.v",
    )
    assert joins_of(db, "q") == ["inner multiway on a.k = b.k and b.v = c.v"]
    memory = []
    for key in "n", "0":  # a and b have a thousand pairs, and then a million
        for stream in "ab":
            db.run(f"INSERT INTO {stream} SELECT {key}, n FROM generate_series(1, 1000) n")
        db.sync()
        memory.append(db.status("q").memory_bytes)
    assert memory[1] < memory[0] * 2
    db.run("INSERT INTO c VALUES (5, 7)")
    assert db.bag("TABLE q") == {(v, 7, 5): 1 for v in range(1, 1001)}


@pytest.mark.parametrize(
    "condition", ["b.v BETWEEN a.v - 1 AND a.v", "a.k = b.k AND a.v >= b.v AND a.v < b.v + 2"]
)
def test_band_costs_as_its_matches(db, condition):
    """Trying every pair would take minutes."""
    rows = 60_000
    db.run("CREATE TABLE a (k int, v int) USING stream; CREATE TABLE b (LIKE a) USING stream")
    db.create_query(
        "q", f"SELECT count(*) FROM a [Rows {rows}] JOIN b [Rows {rows}] ON {condition}"
    )
    for half in range(2):
        for stream in "ab":
            db.run(f"INSERT INTO {stream} SELECT 0, generate_series({half}, {rows - 1}, 2)")
    assert db.value("TABLE q") == 2 * rows - 1


def test_bound_that_overflows_fails_only_where_rows_meet(db):
    db.run("CREATE TABLE a (k int, v int) USING stream; CREATE TABLE b (LIKE a) USING stream")
    db.create_query(
        "q", "SELECT count(*) FROM a [Rows 99] JOIN b [Rows 99] ON a.k = b.k AND b.v < a.v + 1"
    )
    db.run("INSERT INTO a SELECT 1, generate_series(2147483600, 2147483647)")
    db.run("INSERT INTO b VALUES (2, 0)")
    assert db.value("TABLE q") == 0
    db.run("INSERT INTO b VALUES (1, 0)")
    assert "integer out of range" in refused(db, "TABLE q")


def test_bound_does_not_fail_between_a_new_row_and_an_old_one(db):
    db.run("CREATE TABLE a (k int, v int) USING stream; CREATE TABLE b (LIKE a) USING stream")
    db.create_query("q", "SELECT k FROM a [Rows 1] JOIN b [Rows 1] USING (k) WHERE a.v < 10 / b.v")
    for a, b, result in ("1, 0", "1, 5", [1]), ("2, 0", "1, 0", []), ("1, 0", "1, 5", [1]):
        db.run(f"INSERT INTO a VALUES ({a}); INSERT INTO b VALUES ({b})")
        assert db.column("TABLE q") == result


def test_exists_by_equalities_is_one_join(db):
    db.run("CREATE TABLE a (k int, v int) USING stream; CREATE TABLE b (LIKE a) USING stream")
    exists = "EXISTS (SELECT 1 FROM b [Rows 9] WHERE b.k = a.k AND a.v + 1 = b.v AND b.v > 0)"
    db.create_query("q", f"SELECT k, v FROM a [Rows 9] WHERE NOT {exists}")
    assert len(joins_of(db, "q")) == 1
    db.run("INSERT INTO a VALUES (1, 1), (1, -1), (2, 1), (NULL, 1)")
    db.run("INSERT INTO b VALUES (1, 2), (1, 2), (1, 0), (NULL, 2)")
    assert db.bag("TABLE q") == {(1, -1): 1, (2, 1): 1, (None, 1): 1}


def test_equality_with_a_subquery_touches_only_its_matches(db):
    db.run("CREATE TABLE a (v int) USING stream WITH (time_column = 'v')")
    window = "a [Rows 1000]"
    db.create_query("q", f"SELECT IStream(v) FROM {window} WHERE v = (SELECT max(v) FROM {window})")
    db.run("INSERT INTO a SELECT generate_series(1, 500); SELECT stream.advance('a', 500)")
    db.sync()
    assert db.column("TABLE q") == list(range(1, 501))
    assert join_total(db, "q", "rows_out") < 2000


def test_band_index_follows_large_windows(db):
    """Enough rows for a tree of three levels, which then shrinks to nothing."""
    db.run("CREATE TABLE a (id int, low numeric, high numeric, v int)")
    select = "SELECT a.id, count(*) FROM a JOIN a b ON b.v BETWEEN a.low AND a.high GROUP BY 1"
    db.create_query("q", select)
    for step in range(4):
        db.run(
            "INSERT INTO a SELECT n, low, low + abs(hashint4(-n) % 9) ^ 2,"
            " hashint4(n + 9999) % 5000"
            f" FROM generate_series({step * 400}, {step * 400 + 399}) n,"
            " LATERAL (SELECT hashint4(n) % 5000) l (low)"
        )
        db.run(f"DELETE FROM a WHERE id % 11 = {step}")
    for doomed in "id % 5 < 2", "low < 0", "id % 5 < 4", "true":
        db.run(f"DELETE FROM a WHERE {doomed}")
        assert db.bag("TABLE q") == db.bag(select)


def test_sides_are_compact(db):
    rows = 100_000
    db.run("CREATE TABLE a (k int, v int) USING stream; CREATE TABLE b (LIKE a) USING stream")
    db.create_query("q", f"SELECT a.v, b.v FROM a [Rows {rows}] JOIN b [Rows {rows}] USING (k)")
    db.run(f"INSERT INTO a SELECT n, n FROM generate_series(1, {rows}) n")
    assert 8 * rows < join_total(db, "q", "memory_bytes") < 64 * rows


def test_text_is_compact_and_its_room_is_used_again(db):
    rows = 20_000
    db.run("CREATE TABLE a (k int, t text) USING stream; CREATE TABLE b (LIKE a) USING stream")
    db.create_query("q", f"SELECT a.t FROM a [Rows {rows}] JOIN b [Rows 1] USING (k)")
    for _ in range(3):
        db.run(f"INSERT INTO a SELECT n, repeat('x', 135) FROM generate_series(1, {rows}) n")
        assert 135 * rows < join_total(db, "q", "memory_bytes") < 260 * rows


def test_now_window_probes_several_tables_and_is_not_kept(db):
    db.run("CREATE TABLE s (k int, j int) USING stream")
    db.run("CREATE TABLE t AS SELECT 1 k, 'one' x; CREATE TABLE u AS SELECT 2 j, 'two' y")
    db.create_query("q", "SELECT RStream(x, y) FROM t JOIN s [Now] USING (k) JOIN u USING (j)")
    db.run("INSERT INTO s SELECT n, n + 1 FROM generate_series(1, 50000) n")
    db.run("UPDATE u SET y = 'deux'; INSERT INTO s VALUES (1, 2)")
    assert join_total(db, "q", "memory_bytes") < 500_000
    assert db.rows("TABLE q") == [("one", "two"), ("one", "deux")]


SUBQUERIES_IN_ON = [
    "a.i, b.v FROM a LEFT JOIN b ON b.k = a.k AND b.v = (SELECT max(v) FROM c WHERE c.k = a.k)",
    "a.i, b.v FROM a LEFT JOIN b ON b.k = a.k AND b.v IN (SELECT v FROM c)",
    "a.i, b.v FROM a RIGHT JOIN b ON b.k = a.k AND b.v NOT IN (SELECT v FROM c WHERE c.k = 1)",
    "a.i, b.v FROM a LEFT JOIN b ON EXISTS (SELECT FROM c WHERE c.k = a.k AND c.v = b.v)",
    "a.i, b.i FROM a LEFT JOIN b ON a.k = b.k AND (a.v = 1 OR a.v IN (SELECT b.v + c.k FROM c))",
    "a.i, b.i, b.v IN (SELECT v FROM c) FROM a FULL JOIN b"
    " ON a.k = b.k AND b.v IN (SELECT v FROM c) AND a.v < (SELECT avg(v) FROM c)",
    "a.i, u FROM a LEFT JOIN generate_series(a.k, a.v) u ON u + a.k IN (SELECT v FROM c)",
    "i, (SELECT count(c.i) FROM b LEFT JOIN c"
    " ON c.k = b.k AND c.v = (SELECT min(v) FROM b d WHERE d.k = a.k AND d.v >= c.k)) FROM a",
]
SUBQUERIES_IN_VALUES = [
    "* FROM (VALUES ('a', (SELECT count(*) FROM a)), ('b', (SELECT max(v) FROM b)), ('c', 0)) t",
    "i, t.n FROM a, LATERAL (VALUES ((SELECT sum(v) FROM b WHERE b.k = a.k)), (a.v)) t (n)",
]
NESTED_LATERALS = [
    "a.i, u, b.i FROM a, generate_series(a.k, a.v) u LEFT JOIN b ON b.v = u",
    "a.i, b.i, l.n FROM a, b LEFT JOIN LATERAL"
    " (SELECT count(*) n FROM c WHERE c.k = a.k AND c.v = b.v) l ON l.n > 0 WHERE a.v = b.k",
    "a.i, b.i, u FROM a LEFT JOIN (b JOIN generate_series(1, a.v) u ON u = b.v) ON a.k = b.k",
    "a.i, b.i, l.v FROM a LEFT JOIN"
    " (b LEFT JOIN LATERAL (SELECT v FROM c WHERE c.k = a.k) l USING (v)) ON a.k = b.k",
    "i, (SELECT count(c.i) FROM b, generate_series(b.k, a.v) u"
    " LEFT JOIN c ON c.v = u + a.k) FROM a",
]
EQUAL_TO_SUBQUERIES = [
    "i, (SELECT max(v) FROM b) FROM a WHERE v = (SELECT max(v) FROM b)",
    "i FROM a WHERE (SELECT count(*) FROM b WHERE b.k = a.k) = v - 1",
    "i FROM a WHERE k = (SELECT min(k) FROM b) AND (SELECT v FROM c ORDER BY i LIMIT 1) = v",
    "i FROM a WHERE (SELECT min(k) FROM b) = (SELECT min(v) FROM c WHERE c.k = a.k)",
    "i FROM a WHERE v = (SELECT max(v) FROM b) OR k = 1",
    "a.i, b.i FROM a LEFT JOIN b ON a.v = (SELECT max(v) FROM c) AND a.k = b.k",
]
WHOLE_ROWS = [
    "to_jsonb(a), to_jsonb(b) FROM a FULL JOIN b USING (k)",
    "a.i FROM a LEFT JOIN b USING (v) WHERE b IS NULL",
    "a.i, b.i FROM a JOIN b ON a.k = b.k AND a::text < b::text",
    "a.i, e.* FROM a LEFT JOIN b USING (k), jsonb_each_text(to_jsonb(b)) e",
    "a.i, (SELECT count(*) FROM c WHERE to_jsonb(c) @> to_jsonb(b) - 'i')"
    " FROM a LEFT JOIN b USING (v)",
    "a.k, jsonb_agg(b ORDER BY b.i) FROM a LEFT JOIN b USING (v) GROUP BY a.k",
    "count(b), count(DISTINCT b), count(DISTINCT a) FROM a LEFT JOIN b USING (v)",
    "a.i, row_to_json(t)::text FROM a LEFT JOIN (SELECT k, max(v) FROM b GROUP BY k) t USING (k)",
]


@pytest.mark.parametrize(
    "selects",
    [SUBQUERIES_IN_ON, SUBQUERIES_IN_VALUES, NESTED_LATERALS, EQUAL_TO_SUBQUERIES, WHOLE_ROWS],
)
def test_same_answers_as_plain_sql(db, selects):
    rng = random.Random(2)
    windows = ", ".join(f"{s} AS (SELECT * FROM stream_{s} [Rows 6])" for s in "abc")
    plain = ", ".join(f"{s} AS (TABLE stream_{s} ORDER BY i DESC LIMIT 6)" for s in "abc")
    for stream in "abc":
        db.run(f"CREATE TABLE stream_{stream} (i int, k int, v int) USING stream")
    for number, select in enumerate(selects):
        db.create_query(f"q{number}", f"WITH {windows} SELECT {select}")
    for step in range(15):
        for i in range(step * 4, step * 4 + 4):
            values = rng.choices([None, 0, 1, 2, 3, 4], k=2)
            db.run(f"INSERT INTO stream_{rng.choice('abc')} VALUES (%s, %s, %s)", i, *values)
        if step == 9:
            db.checkpoint()
            db.restart_worker()
        for number, select in enumerate(selects):
            expected = db.bag(f"WITH {plain} SELECT t::text FROM (SELECT {select}) t")
            assert db.bag(f"SELECT t::text FROM q{number} t") == expected, select


def test_full_join_refuses_a_subquery_over_both_sides(db):
    db.run("CREATE TABLE s (k int, v int) USING stream")
    query = "SELECT 1 FROM s [Now] a FULL JOIN s [Now] b ON a.k = b.k AND a.v IN (SELECT b.v)"
    with pytest.raises(psycopg.errors.FeatureNotSupported) as caught:
        db.create_query("q", query)
    assert "UNION ALL" in caught.value.diag.message_hint
    assert query[int(caught.value.diag.internal_position) - 1 :].startswith("a.v IN")


def test_pair_that_fails_an_outer_joins_condition_can_be_skipped(db):
    db.run("CREATE TABLE s (k int, v int) USING stream; CREATE TABLE t AS SELECT 2 k, 10 w")
    query = "SELECT v, w FROM s [Rows 2] LEFT JOIN t ON s.k + 1 = t.k AND w / v > 1"
    db.create_query("q", query, on_error="skip")
    db.run("INSERT INTO s VALUES (1, 0), (1, 2)")
    assert db.bag("TABLE q") == {(0, None): 1, (2, 10): 1}
    db.run("INSERT INTO s VALUES (1, 5)")
    assert db.bag("TABLE q") == {(2, 10): 1, (5, 10): 1}
    assert db.status("q").rows_skipped == 1
