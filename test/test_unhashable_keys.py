"""Keys that have equality but no hash function give the right results, in far less than n² time."""

import pytest

ROWS = 20_000

QUERIES = [
    "SELECT k, count(*) FROM {s} GROUP BY k",
    "SELECT DISTINCT k, id % 2 AS odd FROM {s}",
    "SELECT a.id, b.id AS other FROM {s} a JOIN {s} b USING (k)",
    "SELECT count(DISTINCT k) FROM {s}",
]


# Equal values of the second type can differ in their bytes.
@pytest.mark.parametrize(
    ("key_type", "key"),
    [("money[]", "ARRAY[(i / 2)::money]"), ("pair", "(1, i / 2 + 0 * x)::pair")],
)
def test_keys_without_a_hash_function(db, key_type, key):
    db.run(f"""
        CREATE TYPE pair AS (price money, amount numeric);
        CREATE TABLE s (id int, k {key_type}) USING stream""")
    for number, query in enumerate(QUERIES):
        db.create_query(f"q{number}", query.format(s=f"s [Rows {ROWS}]"))
    db.create_query("entered", f"SELECT IStream(k) FROM s [Rows {ROWS}]")

    def insert(first, last):
        db.run(f"""
            INSERT INTO s SELECT i, {key}
            FROM generate_series({first}, {last}) i, round(0, i % 2) x""")
        db.sync()

    insert(0, ROWS - 1)
    db.checkpoint()
    db.restart_worker()
    insert(ROWS // 4, ROWS - 1)

    db.run(f"""
        CREATE TABLE held AS SELECT DISTINCT * FROM s WHERE id >= {ROWS // 4};
        INSERT INTO held SELECT * FROM held WHERE id >= {ROWS * 3 // 4}""")
    for number, query in enumerate(QUERIES):
        plain = query.format(s="held")
        assert not db.rows(
            f"(TABLE q{number} EXCEPT ALL {plain}) UNION ALL ({plain} EXCEPT ALL TABLE q{number})"
        )
    assert db.value("SELECT count(*) FROM entered") == ROWS + ROWS // 4
    assert (
        db.value(f"SELECT count FROM q0, (SELECT {ROWS - 1} AS i, 0 AS x) v WHERE k = {key}") == 4
    )
