"""Mangled CQL and damaged chunks must give an answer or a proper error, never a crash or a hang.

FUZZ_SEEDS picks the seeds, as in "7" or "100-199".
"""

import os
import random
import re

import psycopg
import pytest
from psycopg import sql

from conftest import log_checksum

first, _, last = os.environ.get("FUZZ_SEEDS", "0").partition("-")
each_seed = pytest.mark.parametrize("seed", range(int(first), int(last or first) + 1))

WINDOWS = [
    "Now",
    "Rows 3",
    "Rows 4 Slide 2",
    "Rows Unbounded",
    "Range 5 Minutes",
    "Range 1 Hour 30 Minutes Preceding",
    "Range Interval '2 days' Slide 1 Day",
    "Range 1 Month Slide 1 Week",
    "Range Unbounded Where v > 1",
    "Partition By k, name Rows 2 Range 10 Seconds Where name <> 'a' AND a[1] > 0",
    "Partition By k % 2 Session 30 Seconds",
    "Range Unbounded Slide 1 Minute",
    "Until v Passes v + 2",
    "Partition By k Resample 1 Minute Linear Limit 5",
]
QUERIES = [
    "SELECT k, avg(v), min(name) FROM {} GROUP BY k HAVING count(*) > 1",
    "SELECT IStream(DISTINCT k, a[1] AS first, Instant()) FROM {} WHERE name LIKE '%]'",
    "RStream(SELECT count(*) FILTER (WHERE v > 0), Instant() FROM {} x)",
    "SELECT k, max(v) FROM s GROUP BY k HAVING stream.each('Rows 3 Slide 2')",
    "SELECT DStream(*) FROM {} AS x LEFT JOIN t USING (k)",
    "SELECT x.k, y.v FROM {} x, {} y WHERE x.k = y.k AND x.v BETWEEN y.v - 1 AND y.v",
    "SELECT x FROM {} x FULL JOIN (SELECT k FROM {}) y ON x.k = y.k",
    "SELECT k FROM {} UNION ALL SELECT k FROM t EXCEPT SELECT v FROM {}",
    "WITH c AS (SELECT k, v FROM {}) SELECT * FROM c WHERE k NOT IN (SELECT v FROM c)",
    "SELECT k, (SELECT max(v) FROM {} y WHERE y.k = t.k) FROM t WHERE EXISTS (TABLE t)",
    "SELECT sum(k) FROM (SELECT IStream(k) FROM {}) q [Rows 2]",
    "SELECT k, e FROM {} x, LATERAL unnest(x.a) WITH ORDINALITY u (e, n)",
    "SELECT DISTINCT ON (k) k, v FROM {} ORDER BY k, v DESC LIMIT 2 OFFSET 1",
    "SELECT * FROM (SELECT k, rank() OVER (PARTITION BY k ORDER BY v) r FROM {}) q WHERE r < 3",
    "SELECT k, grouping(k), array_agg(v ORDER BY v) FROM {} GROUP BY ROLLUP (k)",
    'SELECT ARRAY[v] AS "[Now]", $q$[Rows 1]$q$, U&"k" FROM public.{} /* ] */ -- [',
    "SELECT k FROM s x Sample(30) [Rows 5] JOIN (VALUES (1)) o (k) USING (k)",
]
ODDITIES = [
    *"0 -1 1.5 1e400 2147483648 9223372036854775807 99999999999999999999 NULL $1 0x1F 1_0".split(),
    *"( ) [ ] () [] , ; . * :: ' \" $$ /* -- \\ '' \"\" 'infinity' 'NaN' '1e9 years'".split(" "),
    *"żółć 𝔰 \u00a0 E'\\x' U&'\\d800' B'2' Microseconds Millennia TABLESAMPLE ONLY INTO".split(" "),
    *"stream.in_window('Now') stream.in_window(NULL) stream.emit('istream') Sample".split(),
    "x" * 300,
]
TOKEN = re.compile(r"'[^']*'|\w+|--|/\*|\*/|\$\w*\$|[<>:]+|\S")
VOCABULARY = sorted(set(TOKEN.findall(" ".join(WINDOWS + QUERIES))))


def mangle(rng, text):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 8])):
        at = rng.randrange(len(tokens) + 1)
        end = at + rng.choice([0, 1, 1, 1, 2, 5, 1000])
        donor = TOKEN.findall(rng.choice(WINDOWS + QUERIES))
        depth = rng.choice([1, 1, 2, 50, 3000])
        tokens[at:end] = rng.choice(
            [
                [],
                [rng.choice(VOCABULARY)],
                [rng.choice(ODDITIES)],
                [rng.choice(ODDITIES)],
                donor[rng.randrange(len(donor)) :][: rng.randrange(12)],
                tokens[at:end] * 2,
                [rng.choice(["(", "IStream(", "(SELECT * FROM "])] * depth
                + tokens[at:end]
                + [")"] * depth,
                ["".join(tokens[at:end])[: rng.randrange(1, 6)]],
            ]
        )
    return " ".join(tokens).replace("U & ", "U&")


def random_query(rng):
    """Only some parts are mangled, so that many queries get past the parser."""
    query = rng.choice(QUERIES)
    windows = [rng.choice(WINDOWS) for _ in range(query.count("{}"))]
    if rng.random() < 0.4:
        return query.format(*(f"s [{mangle(rng, window)}]" for window in windows))
    return mangle(rng, query.format(*(f"s [{window}]" for window in windows)))


def attempt(db, statement, *values):
    """The rows, or None after an error that is no crash, timeout or failed assertion."""
    text = sql.SQL(statement).format(*map(sql.Literal, values)).as_string(db.conn)
    try:
        return db.rows(text)
    except psycopg.Error as error:
        assert error.sqlstate not in (None, "57014", "57P02", "XX000"), f"{error}\n{text[:2000]}"
        return None


@pytest.fixture
def inputs(db, frozen):
    db.run("""
        CREATE TABLE t AS SELECT generate_series(1, 3) k;
        CREATE TABLE s (k int, v int, name text, a int[]) USING stream;
        INSERT INTO s SELECT i % 3, nullif(i, 4), chr(96 + i), ARRAY[i, 1]
        FROM generate_series(1, 9) i""")


@each_seed
def test_continuous_queries(db, inputs, seed):
    rng = random.Random(seed)
    created = 0
    for query in (random_query(rng) for _ in range(500)):
        for (one_off,) in attempt(db, "SELECT stream.to_sql({})", query) or []:
            attempt(db, one_off.replace("{", "{{").replace("}", "}}"))
        if attempt(db, "SELECT stream.create_query('q', {}, replay => true)", query):
            created += 1
            db.sync()
            attempt(db, "SELECT q::text FROM q")
            db.run("SELECT stream.explain('q'); SELECT stream.drop_query('q')")
    assert 25 < created < 400


@each_seed
def test_one_off_windows(db, inputs, seed):
    rng = random.Random(seed)
    select = "SELECT count(*) FROM s TABLESAMPLE stream.window({})"
    answers = [attempt(db, select, mangle(rng, rng.choice(WINDOWS))) for _ in range(1500)]
    assert 500 < answers.count(None) < 1400


def damage(rng, chunk):
    """Favours the start, where the header and the directory of columns are."""
    damaged = bytearray(chunk)
    while damaged == chunk:
        at = rng.randrange(rng.choice([8, 64, len(chunk)]))
        count = rng.choice([1, 1, 1, 2, 4])
        start, end, replacement = rng.choice(
            [
                (at, at + 1, [chunk[at] ^ 1 << rng.randrange(8)]),
                (at, at + count, rng.randbytes(count)),
                (at, at + count, [rng.choice([0, 1, 2, 0x7F, 0xFF])] * count),
                (at, at + count, []),
                (at, at, rng.randbytes(count)),
                (at, len(chunk), []),
            ]
        )
        damaged[start:end] = replacement
    return bytes(damaged)


def the_chunk(db, columns, values, rows=9):
    """Makes a stream with one chunk in the log, and returns that."""
    db.run(f"""
        SET synchronous_commit = off;
        CREATE TABLE s (t int, {columns}) USING stream WITH (time_column = t);
        INSERT INTO s SELECT i, {values} FROM generate_series(1, {rows}) i""")
    return db.value("SELECT data FROM stream.log WHERE kind = 'c'")


READS = [
    "SELECT count(s::text) FROM s",
    "SELECT count(s::text) FROM s TABLESAMPLE stream.window('Rows 5')",
]


@each_seed
def test_any_damage_to_a_chunk_is_an_error(db, seed):
    rng = random.Random(seed)
    chunk = the_chunk(db, "n numeric, j jsonb, a text[]", "i / 7.0, to_jsonb(i), ARRAY['x', NULL]")
    for damaged in [None, b""] + [damage(rng, chunk) for _ in range(300)]:
        db.run("UPDATE stream.log SET data = %s", damaged)
        with pytest.raises(psycopg.errors.DataCorrupted):
            db.run(rng.choice(READS))


def test_query_stops_at_a_damaged_chunk_until_it_is_mended(db):
    chunk = the_chunk(db, "n numeric", "i")
    put = "UPDATE stream.log SET data = %s WHERE kind = 'c'"
    db.run(put, chunk[:-9] + b"\xff" * 9)
    db.create_query("q", "SELECT sum(n) FROM s")
    with pytest.raises(psycopg.errors.DataCorrupted):
        db.run("SELECT stream.sync(); TABLE q")
    db.run(put, chunk)
    db.run("SELECT stream.resume_query('q')")
    db.sync()
    assert db.value("TABLE q") == 45


@each_seed
def test_chunk_parser_keeps_within_a_chunk_whose_checksum_fits(db, seed):
    """The types are ones in which any bytes are a value, so only the layout can be wrong."""
    rng = random.Random(seed)
    chunk = the_chunk(
        db,
        "big bigint, short bytea, long bytea, u uuid, same int",
        """nullif(i, 2) * 1e15, nullif(i, 3)::text::bytea,
           CASE i WHEN 5 THEN repeat('x', 130)::bytea END, md5(i::text)::uuid, 7""",
    )
    assert db.value("SELECT checksum FROM stream.log WHERE kind = 'c'") == log_checksum(chunk)
    answers = []
    for damaged in (damage(rng, chunk) for _ in range(700)):
        db.run("UPDATE stream.log SET data = %s, checksum = %s", damaged, log_checksum(damaged))
        answers.append(attempt(db, rng.choice(READS)))
    assert 100 < answers.count(None) < 650


@each_seed
def test_chunk_parser_keeps_within_a_chunk_with_repeats(db, seed):
    rng = random.Random(seed)
    chunk = the_chunk(db, "b bytea", "md5(nullif(i % 4, 0)::text)::bytea", rows=40)
    assert len(chunk) < 300
    answers = []
    for damaged in (damage(rng, chunk) for _ in range(300)):
        db.run("UPDATE stream.log SET data = %s, checksum = %s", damaged, log_checksum(damaged))
        answers.append(attempt(db, rng.choice(READS)))
    assert 30 < answers.count(None) < 290


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM stream.log WHERE kind = 'C'",
        "DELETE FROM stream.log WHERE kind = 'C' AND part = 3",
        "UPDATE stream.log SET data = NULL WHERE kind = 'C' AND part = 3",
        "UPDATE stream.log SET data = data || data WHERE kind = 'C'",
        "UPDATE stream.log SET spill = -1 WHERE kind = 'C'",
        "UPDATE stream.log SET spill = spill - 1 WHERE kind = 'C'",
        "UPDATE stream.log SET spill = 1e12 WHERE kind = 'C'",
    ],
)
def test_damage_to_the_pieces_of_a_long_chunk_is_an_error(db, change):
    db.run("CREATE TABLE s (t text) USING stream")
    db.run("INSERT INTO s SELECT md5(i::text) FROM generate_series(1, 2000) i")
    assert db.run(change).rowcount > 0
    with pytest.raises(psycopg.errors.DataCorrupted):
        db.run("TABLE s")
