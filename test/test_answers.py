"""Answers that incremental engines tend to get wrong, and forms that the oracle cannot model."""

from collections import Counter
from decimal import Decimal

import pytest


@pytest.mark.parametrize("first", ["1e20", "NaN", "Infinity", "-Infinity"])
@pytest.mark.parametrize("type_", ["float4", "float8", "numeric"])
def test_row_that_has_left_leaves_no_trace(db, type_, first):
    db.run(f"CREATE TABLE s (v {type_}) USING stream")
    db.create_query("q", "SELECT sum(v), avg(v), min(v), max(v) FROM s [Rows 2]")
    for value in (first, "1", "1"):
        db.run("INSERT INTO s VALUES (%s)", value)
        db.sync()
    assert db.rows("TABLE q") == [(2, 1, 1, 1)]


def test_bigint_sum_passes_the_range_of_bigint(db):
    db.run("CREATE TABLE s (v bigint) USING stream")
    db.create_query("q", "SELECT sum(v) FROM s [Rows 3]")
    db.run("INSERT INTO s SELECT %s FROM generate_series(1, 5)", 2**63 - 1)
    assert db.value("TABLE q") == 3 * (2**63 - 1)


def test_equal_numerics_share_a_group(db):
    db.run("CREATE TABLE s (v numeric) USING stream")
    db.create_query("q", "SELECT v, count(*) FROM s [Rows 3] GROUP BY v")
    db.run("INSERT INTO s VALUES (1.0), (1.00), (1.5)")
    assert db.rows("TABLE q ORDER BY v") == [(1, 2), (Decimal("1.5"), 1)]
    assert db.value("SELECT count FROM q WHERE v = 1.000") == 2


def test_case_insensitive_collation(db):
    db.run("""
        CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE s (name text COLLATE nocase) USING stream""")
    db.create_query("groups", "SELECT name, count(*) FROM s GROUP BY name")
    db.create_query("partitions", "SELECT name FROM s [Partition By name Rows 1]")
    db.create_query("extremes", "SELECT min(name), count(*) FILTER (WHERE name = 'BOB') FROM s")
    db.create_query("changes", "SELECT IStream(name) FROM s [Rows 1]")
    for name in ("ann", "Bob", "bob"):
        db.run("INSERT INTO s VALUES (%s)", name)
    db.sync()
    assert db.rows("SELECT lower(name), count FROM groups ORDER BY 1") == [("ann", 1), ("bob", 2)]
    assert db.value("SELECT count FROM groups WHERE name = 'BOB'") == 2
    assert db.column("TABLE partitions ORDER BY 1") == ["ann", "bob"]
    assert db.rows("TABLE extremes") == [("ann", 2)]
    assert db.emitted("changes") == [{"name": "ann"}, {"name": "Bob"}]


def test_brackets_that_are_not_windows(db):
    db.run("CREATE TABLE s (a int[], now int) USING stream")
    db.create_query(
        "q",
        """SELECT a[1] AS x, a[now] AS y, ARRAY[now] AS z, '[Now]'::text AS "[Rows 9]"
           FROM s /* [Rows 7] */ [Rows 1] -- [Range 1 Hour]
           WHERE a[now] > 0""",
    )
    db.run("INSERT INTO s VALUES ('{1,2}', 1), ('{3,4}', 2)")
    assert db.rows("TABLE q") == [(3, 4, [2], "[Now]")]


def test_query_runs_under_the_settings_it_was_created_with(db):
    db.run("CREATE TABLE s (ts timestamptz) USING stream")
    db.run("SET TimeZone = 'Asia/Tokyo'")
    db.create_query("tokyo", "SELECT to_char(ts, 'HH24') FROM s [Rows 1]")
    db.run("SET TimeZone = 'UTC'")
    db.create_query("utc", "SELECT to_char(ts, 'HH24') FROM s [Rows 1]")
    db.restart_worker()
    db.run("INSERT INTO s VALUES ('2021-01-01 01:00+00')")
    assert (db.value("TABLE tokyo"), db.value("TABLE utc")) == ("10", "01")


def test_sample_takes_its_share_and_the_same_rows_after_a_restart(db):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("sampled", "SELECT v FROM s Sample(30) [Rows 20000]", into_table="mirror")
    db.run("INSERT INTO s SELECT generate_series(1, 5000)")
    db.checkpoint()
    db.run("INSERT INTO s SELECT generate_series(5001, 10000)")
    db.sync()
    sampled = db.bag("TABLE sampled")
    assert 2700 < sampled.total() < 3300  # over six standard deviations either way
    assert set(sampled.values()) == {1}
    db.restart_worker()
    db.sync()
    assert db.bag("TABLE sampled") == db.bag("TABLE mirror") == sampled


def test_sample_applies_before_the_window(db):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("q", "SELECT count(*) FROM s Sample(30) [Rows 100]")
    db.run("INSERT INTO s SELECT generate_series(1, 2000)")
    assert db.value("TABLE q") == 100


def test_window_over_the_istream_of_an_aggregate(db):
    db.run("CREATE TABLE s (ts int, v int) USING stream WITH (time_column = 'ts')")
    db.create_query(
        "records", "SELECT top FROM (SELECT IStream(max(v) AS top) FROM s) peaks [Range 10]"
    )
    db.run("INSERT INTO s VALUES (1, 5), (2, 3), (4, 8), (6, 9), (6, 10), (7, 2)")
    for clock, tops in [(10, [5, 8, 10]), (11, [8, 10]), (16, [])]:
        db.run("SELECT stream.advance('s', %s::bigint)", clock)
        db.sync()
        assert Counter(db.column("TABLE records")) == Counter(tops)


def test_counters(db):
    db.run("CREATE TABLE s (v int) USING stream")
    db.create_query("q", "SELECT v FROM s WHERE v > 7")
    db.run("INSERT INTO s SELECT generate_series(1, 10)")
    db.sync()
    status = db.status("q")
    assert (status.rows_in, status.rows_out, status.rows_shed) == (10, 3, 0)
