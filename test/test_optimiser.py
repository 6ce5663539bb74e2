"""Conditions change places as the data drifts and steps merge, with no change in what comes out."""

import json

import pytest

# More than the greatest distance between two trials.
PHASE = 70_000


@pytest.fixture(autouse=True)
def inputs(db):
    db.run("CREATE TABLE s (k int, v int, a text, b text) USING stream")


def send(db, rows, values):
    db.run(f"INSERT INTO s SELECT {values} FROM generate_series(1, {rows}) i")
    db.sync()


def measured(db, name="q"):
    """The rows in and out of each condition, in the present order."""
    rows = db.rows(
        "SELECT condition, rows_in, rows_out FROM stream.conditions"
        " WHERE name = %s::regclass ORDER BY step, place",
        name,
    )
    return {condition.strip("()").split()[0]: counts for condition, *counts in rows}


def operators(db, name="q"):
    return json.loads(db.value("SELECT stream.explain(%s, 'json')", name))["operators"]


def filters(db, name="q"):
    return [step["conditions"] for step in operators(db, name) if step["kind"] == "filter"]


def test_the_order_follows_the_data(db):
    db.create_query("q", "SELECT count(*) FROM s WHERE a LIKE 'y%' AND b ~ '^y' AND k > 0")
    rejecting = {"b": "1, 1, 'y', 'n'", "a": "1, 1, 'n', 'y'", "k": "0, 1, 'y', 'y'"}
    for column, values in rejecting.items():
        send(db, PHASE, values)
        before = measured(db)
        assert next(iter(before)) == column
        send(db, 1000, values)
        assert measured(db) == before | {column: [before[column][0] + 1000, before[column][1]]}
    send(db, 7, "1, 1, 'y', 'y'")
    assert db.value("TABLE q") == 7
    assert "1. (k > 0)  (rows=" in db.value("SELECT stream.explain('q')")


def test_the_cheaper_of_two_equal_conditions_goes_first(db):
    db.run("""
        CREATE FUNCTION slow(x text) RETURNS bool IMMUTABLE LEAKPROOF LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.004); RETURN x = ''y''; END'""")
    db.create_query("q", "SELECT count(*) FROM s WHERE slow(a) AND a <> 'n'")
    send(db, 128, "1, 1, 'n'")
    send(db, 1000, "1, 1, 'n'")
    assert list(measured(db).items()) == [("a", [1000, 0]), ("slow(a", [128, 0])]


def test_what_can_fail_meets_the_same_rows_in_every_order(db):
    """b rejects the most and would hide the errors; the division would add some if it led."""
    query = "SELECT k FROM s WHERE k <> 0 AND a <> 'n' AND 10 / v > 1 AND k <> 1 AND b <> 'n'"
    db.create_query("q", query, on_error="skip")
    db.create_query("pauses", query)
    send(
        db,
        PHASE,
        "2, CASE WHEN i % 10 = 0 THEN 0 ELSE 1 + i % 2 * 99 END, "
        "CASE WHEN i % 10 = 0 THEN 'n' ELSE 'y' END, 'n'",
    )
    order = "SELECT condition FROM stream.conditions WHERE name = 'q'::regclass ORDER BY place"
    assert [text[1] for text in db.column(order)] == ["a", "k", "(", "b", "k"]
    assert db.status("pauses").state == "running"
    send(db, 3, "2, 0, 'y', 'n'")
    for _ in "live", "replayed":
        assert db.value("SELECT count(*) FROM stream.errors WHERE name = 'q'::regclass") == 3
        assert "division by zero" in db.status("pauses").error
        db.restart_worker()
        db.sync()


def test_only_what_cannot_fail_moves(db):
    moves = ["v % 7 <> 9", "lower(a) LIKE '%'", "a ~* 'y|n'", "v <> 1.5", "a IN ('y', 'n')"]
    stays = ["v + 1 <> 0", "7 % v <> 9", "a LIKE a", r"a NOT LIKE 'n\'", "v / -1 <> 5", "a ~ a"]
    for number, condition in enumerate(moves + stays):
        db.create_query(f"q{number}", f"SELECT k FROM s WHERE {condition} AND b <> 'n'")
    send(db, 200, "1, 1, 'y', 'n'")
    for number, condition in enumerate(moves + stays):
        assert (next(iter(measured(db, f"q{number}"))) == "b") == (condition in moves), condition


def test_a_chain_of_views_is_one_filter(db):
    db.run("""
        CREATE VIEW first AS SELECT k, v, b FROM s WHERE a <> 'n';
        CREATE VIEW second AS SELECT v, b FROM first WHERE k <> 0""")
    db.create_query("q", "SELECT v FROM second WHERE b <> 'n'")
    db.create_query("failing", "SELECT v FROM (SELECT * FROM s WHERE 1 / v > 0) x WHERE k = 5")
    assert filters(db) == [["a <> 'n'::text", "k <> 0", "b <> 'n'::text"]]
    assert [step["kind"] for step in operators(db)].count("project") == 2
    send(db, 8, "i % 2, i - 1, CASE WHEN i > 2 THEN 'y' END, CASE WHEN i < 7 THEN 'y' END")
    assert db.column("SELECT v FROM q ORDER BY v") == [2, 4]
    assert "division by zero" in db.status("failing").error


def test_nothing_moves_ahead_of_a_barrier(db, new_user):
    user = new_user()
    db.run(f"""
        CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM s WHERE a <> 'hidden';
        GRANT SELECT ON s, barred TO {user.user};
        ALTER TABLE s ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON s USING (a <> 'hidden')""")
    for name in "s", "barred":
        user.create_query(f"over_{name}", f"SELECT k FROM {name} WHERE b <> 'n'")
    send(db, 10_000, "1, 1, CASE WHEN i % 100 = 0 THEN 'hidden' ELSE '' END, 'n'")
    for name in "s", "barred":
        assert measured(user, f"over_{name}") == {"a": [10_000, 9900], "b": [9900, 0]}
    assert new_user().rows("TABLE stream.conditions") == []


def test_state_leaves_out_columns_that_were_needed_only_below(db):
    """Each stores 500 rows, whose column a would take a megabyte."""
    db.run("CREATE TABLE t (k int); INSERT INTO t VALUES (1)")
    grown = "(SELECT IStream(k, v, a) FROM s) x"
    queries = [
        "SELECT v FROM (SELECT v, a FROM s [Rows 999] UNION ALL SELECT v, a FROM s [Rows 998]) x",
        f"SELECT v FROM {grown} LEFT JOIN t USING (k) WHERE a <> ''",
        f"SELECT v, (SELECT max(k) FROM t) FROM {grown} WHERE a <> ''",
        f"SELECT RStream(Instant(), v) FROM {grown} WHERE a <> ''",
    ]
    for number, query in enumerate(queries):
        db.create_query(f"q{number}", query)
    send(db, 500, "1, i, rpad(i::text, 2000, 'x')")
    for number, query in enumerate(queries):
        assert db.value(f"SELECT count(DISTINCT v) FROM q{number}") == 500
        assert sum(step["memory_bytes"] for step in operators(db, f"q{number}")) < 500_000, query


def test_a_window_leaves_out_the_column_of_a_condition_below_it(db):
    db.create_query("q", "SELECT v FROM s [Range 1 Hour] WHERE a = 'y'")
    *_, condition, narrowing, window = operators(db)
    assert (condition["kind"], narrowing["columns"], window["kind"]) == ("filter", ["v"], "window")
    send(db, 2, "1, i, CASE i WHEN 2 THEN 'y' END")
    assert db.column("TABLE q") == [2]
