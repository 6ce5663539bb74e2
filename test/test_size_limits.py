"""Large queries and many queries run up to the stated limits, and are refused beyond them."""

import psycopg
import pytest

from conftest import refused


@pytest.fixture(autouse=True)
def stream(db):
    db.run("CREATE TABLE s (v int) USING stream")


def numbers(count, pattern="{}"):
    return ", ".join(pattern.format(n) for n in range(count))


def nested(depth):
    return "SELECT v FROM (" * depth + "SELECT v FROM s" + ") x" * depth


def joined(count):
    joins = "".join(f" JOIN s s{n} [Rows 1] USING (v)" for n in range(1, count))
    return "SELECT v FROM s [Rows 1]" + joins


def scalars(count):
    return "SELECT 1 * " + " * ".join(["(SELECT max(v) FROM s [Rows 1])"] * count)


def reused(times, terms=2):
    uses = " UNION ALL ".join(["TABLE c"] * times)
    return (
        f"WITH c AS (SELECT v FROM s WHERE v IN ({numbers(terms)})) SELECT max(v) FROM ({uses}) u"
    )


def listed(rows):
    return f"SELECT v FROM s JOIN (VALUES {numbers(rows, '({})')}) x (v) USING (v)"


@pytest.mark.parametrize(
    "query, within, beyond, limit",
    [
        (nested, 200, 201, "200 levels"),
        (joined, 128, 129, "128 FROM items"),
        (scalars, 128, 129, "128 FROM items and subqueries"),
        (reused, 1000, 1001, "1000 references"),
        (lambda times: reused(times, terms=20_000), 2, 900, "1000000 terms"),
        (listed, 5000, 21_000, "20000 steps"),
        (lambda terms: reused(1, terms), 100_000, 200_000, "1 MB"),
    ],
    ids=["nesting", "joins", "subqueries", "references", "terms", "steps", "text"],
)
def test_size_of_a_query(db, query, within, beyond, limit):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match=limit):
        db.create_query("q", query(beyond))
    db.create_query("q", query(within))
    db.run("INSERT INTO s VALUES (1)")
    db.sync()
    assert db.column("TABLE q") == [1]


def test_number_of_inputs(db):
    db.run(";".join(f"CREATE TABLE s{n} (v int) USING stream" for n in range(257)))
    reads = [f"TABLE s{n}" for n in range(257)]
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="256 inputs"):
        db.create_query("q", " UNION ALL ".join(reads))
    db.create_query("q", " UNION ALL ".join(reads[1:]))
    db.run("INSERT INTO s256 VALUES (1)")
    db.sync()
    assert db.column("TABLE q") == [1]


def test_chain_of_unions_is_one_step(db):
    db.create_query("q", " UNION ALL ".join(f"SELECT v + {n} FROM s [Rows 1]" for n in range(300)))
    db.run("INSERT INTO s VALUES (1), (0)")
    assert db.column("TABLE q ORDER BY 1") == list(range(300))
    assert db.value("SELECT count(*) FROM stream.operators WHERE kind LIKE 'union%'") == 1


def test_many_columns_of_one_name(db):
    db.create_query("q", f"SELECT {numbers(1500, 'v')}, 7 AS v_3 FROM s [Rows 1]")
    db.run("INSERT INTO s VALUES (1)")
    assert db.rows("SELECT v, v_2, v_3, v_4, v_1501 FROM q") == [(1, 1, 7, 1, 1)]


def test_a_thousand_queries(db, frozen, configure):
    configure("stream.max_queries", "1000")
    db.run("""SELECT stream.create_query('q' || n, 'SELECT v FROM s WHERE v = ' || n)
              FROM generate_series(1, 1000) n""")
    assert "stream.max_queries" in refused(db, "SELECT stream.create_query('more', 'TABLE s')")
    db.create_query("q1", "SELECT v FROM s WHERE v = 1", replace=True)
    db.run("INSERT INTO s SELECT generate_series(1, 1000)")
    db.sync()
    assert db.bag("SELECT state, rows_out FROM stream.queries") == {("running", 1): 1000}

    db.set_clock("2025-01-01")
    db.checkpoint()
    assert db.value("SELECT count(*) FROM stream.log WHERE kind IN ('c', 'o')") == 0
