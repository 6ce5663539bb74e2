"""stream.create_plan takes the JSON of stream.explain, edited or not, and checks it as a query."""

import copy
import json

import psycopg
import pytest

from conftest import full_text
from test_dump import dump, run_script

SETUP = """
    CREATE TYPE pair AS (a int, b text);
    CREATE TABLE s (ts timestamptz, k int, v numeric(6, 2), t varchar(9), j json,
                    c text COLLATE "C", "Rows" int) USING stream WITH (time_column = 'ts');
    CREATE TABLE dim (k int, label text, j json);
    INSERT INTO dim VALUES (1, 'a1', '{"a": 1}'), (2, 'a2', '[2]'), (NULL, NULL, NULL)"""
ROWS = """
    INSERT INTO s SELECT '2024-01-01'::timestamptz + i * interval '7 hours', nullif(i % 4, 0),
        i % 5, 'a' || i % 3, json_build_object('a', i % 2, 'b', '2024-01-0' || i % 3 + 1),
        'a' || i % 2, i
    FROM generate_series(1, 60) i;
    SELECT stream.advance('s', '2024-01-18 13:00')"""
SUBQUERIES = ", ".join(
    f"(SELECT label FROM dim WHERE dim.k = s.k + {n}) AS l{n}" for n in range(25)
)

# What the oracle's random queries do not have.
QUERIES = [
    "SELECT k, t FROM s Sample(40) [Rows 30]",
    "WITH x AS (SELECT k FROM s Sample(50) [Rows 40]) TABLE x EXCEPT ALL TABLE x",
    "SELECT RStream(Instant(), count(*)) FROM s [Range 2 Weeks Slide 1 Week]",
    'SELECT "Rows", k AS "Instant()" FROM s [Partition By "Rows" % 3, j Rows 2]',
    "SELECT RStream(Instant() + '1 day', label, v) FROM s [Now] LEFT JOIN dim USING (k)",
    "SELECT IStream(to_json(x)::text) FROM (SELECT k AS key, t FROM s [Rows 3]) x",
    "SELECT json_agg(x ORDER BY key)::text FROM (SELECT k AS key FROM s [Rows 9]) x",
    "SELECT to_json(dim)::text, ROW(k, label)::pair::text AS p FROM dim",
    "SELECT (json_each_text(j)).key, (j ->> 'b')::date FROM s",
    "SELECT x.*, n FROM s, json_to_record(j) x (a int, b date), generate_series(1, k) n",
    "SELECT generate_series(1, 2), k FROM s",
    "SELECT k, (SELECT count(*) FROM dim WHERE dim.j::text > s.j::text) FROM s [Rows 9]",
    "SELECT s.v, x.k FROM s [Rows 9], LATERAL (SELECT k FROM dim WHERE k < v"
    " ORDER BY k DESC LIMIT 1 OFFSET 1) x",
    "SELECT label, c FROM s [Rows 9] JOIN dim ON label = c AND label = t",
    "SELECT k, percentile_disc(k / 4.0) WITHIN GROUP (ORDER BY v) FROM s [Rows 20] GROUP BY k",
    "SELECT t, k, v FROM s [Rows 20] ORDER BY k % 2 LIMIT 5",
    "SELECT c FROM s [Rows 20] ORDER BY c USING ~>~ OFFSET 2 FETCH FIRST 3 ROWS WITH TIES",
    "SELECT sum(k) OVER (ORDER BY ts RANGE '1 day' PRECEDING EXCLUDE TIES) FROM s [Rows 9]",
    "SELECT ARRAY(SELECT label FROM dim WHERE dim.k <= s.k ORDER BY k DESC) FROM s [Rows 4]",
    "SELECT x FROM (VALUES (1, 0.1::float8 + 0.2), (2, NULL)) v (k, x) JOIN s [Rows 4] USING (k)",
    "SELECT k, n FROM (SELECT k, rank() OVER (ORDER BY ts DESC) n FROM s) x WHERE n < 4",
    f"SELECT {SUBQUERIES} FROM s [Rows 5]",
    "SELECT k, sum(v) FROM s GROUP BY k HAVING stream.each('Rows 4 Slide 2')",
    "SELECT count(*) FROM s HAVING stream.each('Rows Unbounded Slide 1')",
    "SELECT IStream(count(*)) FROM s [Range Unbounded Slide 1 Day]",
    'SELECT k FROM s [Until "Rows" Passes "Rows" + 5]',
    "SELECT IStream(Instant(), k, v) FROM s [Partition By k Resample 1 Day Linear]",
]


def plan_of(db, name):
    return json.loads(db.value("SELECT stream.explain(%s, 'json')", name))


def create_plan(db, name, plan, **options):
    named = "".join(f", {option} => %s" for option in options)
    db.run(f"SELECT stream.create_plan(%s, %s{named})", name, json.dumps(plan), *options.values())


def step_of(plan, kind):
    return next(step for step in plan["operators"] if step["kind"] == kind)


def contents(db, name):
    columns = db.rows(
        "SELECT attname, format_type(atttypid, atttypmod), attcollation FROM pg_attribute"
        " WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum",
        name,
    )
    return columns, db.bag(f"SELECT _row::text FROM {name} _row")


def test_round_trips(db, new_database):
    """Twice over, and through a dump. A sample goes by the name, so only the schemas differ."""
    db.run(f"{SETUP}; CREATE SCHEMA once; CREATE SCHEMA twice")
    for number, query in enumerate(QUERIES):
        db.create_query(f"q{number}", query)
        db.run("SET DateStyle = 'SQL, DMY'; SET extra_float_digits = 0")
        plan = plan_of(db, f"q{number}")
        db.run("RESET DateStyle; RESET extra_float_digits")
        create_plan(db, f"once.q{number}", plan)
        create_plan(db, f"twice.q{number}", plan_of(db, f"once.q{number}"))
    db.run(ROWS)
    db.sync()
    name = new_database()
    db.run(f"CREATE DATABASE {name}")
    restored = db.another(dbname=name)
    assert run_script(restored, dump(db)) == ""
    restored.sync()
    for number, query in enumerate(QUERIES):
        original = contents(db, f"q{number}")
        assert original[1] or "EXCEPT" in query, query
        assert contents(db, f"once.q{number}") == original, query
        assert contents(restored, f"twice.q{number}") == original, query


def test_same_arguments_as_create_query(db):
    arguments = "SELECT pg_get_function_arguments(%s::regproc)"
    of_query = db.value(arguments, "stream.create_query")
    assert db.value(arguments, "stream.create_plan") == of_query.replace("query text", "plan jsonb")


BY_HAND = {
    "operators": [
        {"step": 30, "kind": "Aggregate", "inputs": [20], "group_by": ["k % 2 odd"]}
        | {"aggregates": ["sum(v) AS total -- of all"]},
        {"step": 10, "kind": "source", "relation": "S", "columns": ["k", "v"]},
        {"step": 15, "kind": "filter", "inputs": [10], "conditions": ["v = 1 OR v > 2", "k > 0"]},
        {"step": 20, "kind": "window", "inputs": [15], "window": "rows 3"},
    ]
}


@pytest.fixture
def stream(db):
    db.run("CREATE TABLE s (k int, v int, secret text) USING stream")


def test_written_by_hand_and_edited(db, stream):
    create_plan(db, "q", BY_HAND, into_table="copy")
    db.run("INSERT INTO s VALUES (1, 9), (1, 1), (1, 2), (2, 3), (0, 1), (3, 4)")
    db.sync()
    assert db.rows("SELECT odd, total FROM copy ORDER BY 1") == [(0, 3), (1, 5)]
    plan = plan_of(db, "q")
    step_of(plan, "window")["window"] = "Rows 4"
    create_plan(db, "q", plan, replace=True)
    db.sync()
    assert db.rows("SELECT odd, total FROM copy ORDER BY 1") == [(0, 3), (1, 14)]


def test_a_source_gives_all_its_columns_unless_it_lists_some(db, stream):
    source = {"step": 1, "kind": "source", "relation": "s"}
    union = {"step": 2, "kind": "union", "inputs": [1, 3]}
    listing = source | {"step": 3, "columns": ["v", "k", "secret"]}
    create_plan(db, "q", {"operators": [source, union, listing]})
    db.run("INSERT INTO s VALUES (1, 2, 'x')")
    db.sync()
    assert db.rows("SELECT k, v, secret FROM q ORDER BY k") == [(1, 2, "x"), (2, 1, "x")]
    db.create_query("total", "SELECT count(*) FROM s")
    assert step_of(plan_of(db, "total"), "source")["columns"] == []


MALFORMED = [
    (15, {"kind": "sieve"}, 'step 15, field "kind"'),
    (15, {"kind": None}, 'step 15, field "kind": it is missing'),
    (15, {"condition": "true"}, 'step 15, field "condition"'),
    (15, {"has_key": True}, 'step 15, field "has_key"'),
    (15, {"inputs": [30]}, "closes a cycle"),
    (15, {"inputs": [15]}, 'step 15, field "inputs": step 15 closes a cycle'),
    (15, {"inputs": [11]}, 'step 15, field "inputs": there is no step 11'),
    (15, {"inputs": [10, 10]}, 'step 15, field "inputs": too many'),
    (15, {"inputs": ["10"]}, 'step 15, field "inputs"'),
    (15, {"step": 10}, 'step 10, field "step": two steps'),
    (15, {"step": 1.5}, 'item 3 of "operators"'),
    (20, {"inputs": [10]}, 'step 15, field "step": no step has it'),
    (15, {"conditions": "k > 0"}, 'step 15, field "conditions": expected an array'),
    (15, {"conditions": []}, 'step 15, field "conditions"'),
    *[
        (15, {"conditions": [text]}, 'step 15, field "conditions"')
        for text in [
            *["", "true, true", "true) OR (true", "true; DROP TABLE s", "true /*", "k = '"],
            *["true FROM s", "true UNION SELECT true", "true AS x", "true ORDER BY 1", "k +"],
            *["EXISTS (TABLE s)", "nothing > 0", "secret = ''", "random() > 0.5", 7],
        ]
    ],
    *[
        (30, {"aggregates": [text]}, 'step 30, field "aggregates"')
        for text in ["*", "v", "1 AS odd", "1 FROM s", "1 GROUP BY 1", "1 LIMIT 1", "DISTINCT 1"]
    ],
    *[
        (20, {"window": text}, 'step 20, field "window"')
        for text in ["", "Rows 0", "Rows 1] JOIN s [Now", "Rows 1 Where true", "Range 5"]
    ],
    *[
        (10, {"relation": text}, 'step 10, field "relation"')
        for text in ["none", "s, s", "s JOIN s", "(TABLE s)", "s [Now]", "generate_series(1, 2)"]
    ],
]


def test_malformed_plans(db, stream):
    create_plan(db, "q", BY_HAND)
    before = db.value("SELECT pg_get_viewdef('q')")
    plans = [([], '"operators"'), ({"operators": []}, '"operators"'), (BY_HAND | {"x": 1}, '"x"')]
    for number, change, message in MALFORMED:
        plan = copy.deepcopy(BY_HAND)
        next(step for step in plan["operators"] if step["step"] == number).update(change)
        plans.append((plan, message))
    for plan, message in plans:
        with pytest.raises(psycopg.Error) as refusal:
            create_plan(db, "q", plan, replace=True)
        assert message in full_text(refusal.value) + (refusal.value.diag.context or ""), plan
    assert db.value("SELECT pg_get_viewdef('q')") == before


def test_a_plan_that_would_grow_too_long(db, stream):
    source = {"step": 1, "kind": "source", "relation": "s", "columns": [f"k /*{'x' * 900_000}*/"]}
    union = {"step": 2, "kind": "union", "inputs": [1] * 100_000}
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="1 MB"):
        create_plan(db, "q", {"operators": [source, union]})


def test_a_field_that_a_row_lacks(db):
    for arguments in "2::smallint, NULL::int", "0::smallint, NULL::int", "1::smallint, ''::text":
        with pytest.raises(psycopg.errors.DatatypeMismatch):
            db.run(f"SELECT stream.field_of(ROW(1), {arguments})")


def test_privileges_and_row_security(db, stream, new_user):
    user = new_user()
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        create_plan(user, "q", BY_HAND)
    db.run(f"""
        GRANT SELECT (k, v) ON s TO {user.user};
        ALTER TABLE s ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON s USING (k <> 2)""")
    user.create_query("original", "SELECT k, v FROM s [Rows 9]")
    plan = plan_of(user, "original")
    assert step_of(plan, "filter")["conditions"] == ["k <> 2"]
    step_of(plan, "filter")["conditions"] = ["10 / (k - 2) <> 0"]
    create_plan(user, "q", plan)
    db.run("INSERT INTO s VALUES (1, 1), (2, 2)")
    db.sync()
    assert user.rows("TABLE q") == [(1, 1)]

    plan = {"operators": [{"step": 1, "kind": "source", "relation": "s", "columns": ["secret"]}]}
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        create_plan(user, "leak", plan)
    db.run("REVOKE EXECUTE ON FUNCTION stream.create_query FROM PUBLIC")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        create_plan(user, "q", plan_of(user, "q"), replace=True)
