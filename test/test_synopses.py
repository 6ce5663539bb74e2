"""The approximate aggregates keep to their stated errors and sizes, and are repeatable."""

import math
import statistics
from collections import Counter

import pytest

from test_dump import dump, new_copy, run_script  # noqa: F401

STREAM = """
    CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
    CREATE TABLE s (t bigint, k int, v float8, word text, mood mood) USING stream
    WITH (time_column = 't')"""
FILL = """
    INSERT INTO s SELECT t - t %% 7 * (t %% 11 = 0)::int, t %% 3, hashint4(t) / 1e6,
                         'é' || floor(1 / (0.001 + abs(hashint4(-t)) / 2147483648.0)),
                         (enum_range(NULL::mood))[1 + t %% 2]
    FROM generate_series(%s::int, %s::int - 1) t"""
COUNTED = """
    stream.approx_count_distinct(v) AS a, stream.approx_count_distinct(word) AS b,
    stream.approx_quantile(v, 0.9) FILTER (WHERE t % 2 = 0) AS c,
    stream.histogram(v, -2000, 2000, 5)::text AS d, stream.approx_count_distinct(mood) AS e"""
SAMPLED = """
    stream.reservoir_sample(t, 20)::text AS f, stream.heavy_hitters(word, 0.1, 100)::text AS g,
    stream.heavy_hitter_shares(word, 0.1, 100)::text AS h, stream.reservoir_sample(mood, 3)::text"""


def test_errors_in_plain_sql(db):
    for size, error in [(30, 0.02), (3000, 0.02), (10000, 0.1)]:
        estimates = db.column(
            "SELECT stream.approx_count_distinct(trial::bigint << 32 | n # trial, %s)"
            " FROM generate_series(1, 60) trial, generate_series(1, %s::int) n GROUP BY trial",
            error,
            size,
        )
        errors = [estimate / size - 1 for estimate in estimates]
        assert math.sqrt(statistics.fmean(e * e for e in errors)) < 1.15 * error
        assert abs(statistics.fmean(errors)) < error / 2

    for error in (0.01, 0.0001):
        for estimate, exact in db.rows(
            "SELECT stream.approx_quantile(v, p / 20.0, %s),"
            " percentile_disc(p / 20.0) WITHIN GROUP (ORDER BY v)"
            " FROM (SELECT sinh(hashint4(n) / 1e8) AS v FROM generate_series(1, 2000) n) numbers,"
            " generate_series(0, 20) p GROUP BY p",
            error,
        ):
            assert estimate == pytest.approx(exact, rel=error)


def test_samples_of_a_window_are_fair(db):
    db.run(STREAM)
    db.create_query(
        "hitters",
        "SELECT stream.heavy_hitters(word, 0.06), stream.heavy_hitter_shares(word, 0.06)"
        " FROM s [Range 20000]",
    )
    db.create_query(
        "samples", "SELECT stream.reservoir_sample(t, 10) FROM s [Rows 20000] GROUP BY t % 200"
    )
    db.run(FILL, 0, 50000)
    shares = dict(db.rows("SELECT word, count(*) / 2e4::float8 FROM s WHERE t >= 30000 GROUP BY 1"))
    ((words, estimates),) = db.rows("TABLE hitters")
    assert words == ["é1", "é2", "é3"]
    for word, estimate in zip(words, estimates, strict=True):
        assert estimate == pytest.approx(shares[word], abs=3 * 0.5 / math.sqrt(2500))

    sampled = [t for sample in db.column("TABLE samples") for t in sample]
    tenths = Counter((t - 30000) // 2000 for t in sampled)
    assert len(sampled) == 2000 and min(sampled) >= 29994
    assert sum((tenths[i] - 200) ** 2 / 200 for i in range(10)) < 21.7  # chi squared, at 1%


def test_memory_hardly_grows_with_the_window(db):
    db.run(STREAM)
    calls = """stream.approx_count_distinct(v, 0.05), stream.approx_quantile(v, 0.5, 0.03),
               stream.histogram(v, 0, 1, 9), stream.heavy_hitters(word, 0.1, 100)"""
    for name, window in [("sliding", "[Rows 100000]"), ("unbounded", "")]:
        db.create_query(name, f"SELECT {calls} FROM s {window}")
    db.run(FILL, 0, 150000)
    db.sync()
    sizes = db.column("SELECT memory_bytes FROM stream.operators WHERE kind = 'aggregate'")
    assert len(sizes) == 2 and max(sizes) < 600_000
    assert db.notices == []


def test_windows_give_what_plain_sql_does_through_a_dump(db, new_copy):  # noqa: F811
    """The copy has other OIDs and another encoding, and takes the later rows in other batches."""
    windows = ["Range 900", "Rows 700", "Range 900 Slide 300", "Partition By k Rows 300"]
    windows += ["Rows Unbounded"]
    db.run(STREAM)
    for i, window in enumerate(windows):
        db.create_query(f"counted{i}", f"SELECT k, {COUNTED} FROM s [{window}] GROUP BY k")
        db.create_query(f"sampled{i}", f"SELECT k, {SAMPLED} FROM s [{window}] GROUP BY k")
    db.run(FILL, 0, 1000)
    db.checkpoint()
    db.run(FILL, 1000, 1200)
    copy = new_copy(options="ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    assert run_script(copy, dump(db)) == ""
    for first in range(1200, 1800, 200):
        db.run(FILL, first, first + 200)
        db.sync()
        copy.run(FILL, first, first + 200)
    for i, window in enumerate(windows):
        plain = f"SELECT k, {COUNTED} FROM s TABLESAMPLE stream.window('{window}') GROUP BY k"
        assert db.bag(f"TABLE counted{i}") == copy.bag(f"TABLE counted{i}") == db.bag(plain)
        assert db.bag(f"TABLE sampled{i}") == copy.bag(f"TABLE sampled{i}")
