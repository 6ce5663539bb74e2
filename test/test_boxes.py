"""Each box against a small model, on seeded random rows and through a restart of the worker."""

import itertools
import random
from collections import Counter, defaultdict, namedtuple
from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal

import pytest

from conftest import T0

# `t` is the row's time in seconds, and `x` rises within each stream at that stream's own pace.
Row = namedtuple("Row", "t k v x")
END = 400
AGGREGATES = "count(*) AS n, sum(v) AS total, min(v) AS least, array_agg(v) AS list"


def box(db, kind, *arguments, **options):
    slots = ["%s"] * len(arguments) + [f"{option} => %s" for option in options]
    call = f"SELECT stream.box_{kind}({', '.join(slots)})::text"
    return db.value(call, *arguments, *options.values())


def draw_commits(rng):
    """Few values, so that equal rows meet; gaps; and many rows in some commits."""
    time, x, commits = 0, {"a": 0, "b": 0}, []
    for _ in range(50):
        time += rng.choice([1, 1, 1, 2, 3, 19])
        commits.append({"a": [], "b": []})
        for stream in rng.choices("ab", k=rng.choice([1, 2, 5, 16])):
            x[stream] += rng.choice([0, 0, 0, 1, 2])
            row = Row(time, rng.choice([1, 2, None]), rng.choice([-7, 0, 3, 3, None]), x[stream])
            commits[-1][stream].append(row)
    assert time < END - 20
    return commits


def groups(rows, grouped):
    result = defaultdict(list)
    for row in rows:
        result[(row.k,) if grouped else ()].append(row)
    return result.items()


def summary(rows):
    values = [row.v for row in rows if row.v is not None]
    total, least = (sum(values), min(values)) if values else (None, None)
    return len(rows), total, least, tuple(row.v for row in rows)


def by_rows(rows, grouped, size, step):
    for key, own in groups(rows, grouped):
        for end in range(step, len(own) + 1, step):
            yield *key, *summary(own[max(0, end - size) : end])


def by_time(rows, grouped, size, step, latches=False):
    for (key, own), end in itertools.product(groups(rows, grouped), range(0, END + 1, step)):
        if window := [row for row in own if end - size <= row.t < end]:
            yield *key, *summary([row for row in own if row.t < end] if latches else window)


def resampled(rows, every, linear, max_gap):
    """Of time, key and value."""
    for (k,), own in groups(rows, True):
        readings = list({row.t: row.v for row in own}.items())
        for (t0, v0), (t1, v1) in itertools.pairwise([*readings, (END + 1, None)]):
            points = [point for point in range(t0 + 1, t1) if point % every == 0]
            if t0 % every == 0:
                yield t0, k, v0
            if not linear:
                yield from ((point, k, v0) for point in points[:max_gap])
            elif t1 <= END and len(points) <= max_gap:
                for point in points:
                    if v0 is None or v1 is None:
                        yield point, k, None
                        continue
                    exact = Decimal(v0 * (t1 - point) + v1 * (point - t0)) / (t1 - t0)
                    yield point, k, int(exact.to_integral_value(ROUND_HALF_UP))


def pairs(left, right, distance, within):
    for a, b in itertools.product(left, right):
        near = abs(getattr(a, distance) - getattr(b, distance)) <= within
        if near and a.k is not None and a.k == b.k:
            yield a.k, a.v, a.x, b.k, b.v, b.x


def route(row):
    if row.v is not None and row.v == 0:
        return "zero"
    if row.v is not None and 6 // row.v > 0:
        return "plus"
    return "one" if row.k == 1 else None


def add_boxes(db, a, b, time_column):
    """Returns the expected rows for each SELECT."""
    expected = {}

    def add(kind, arguments, rows, columns="*", **options):
        name = box(db, kind, f"box_{len(expected)}", *arguments, **options)
        expected[f"SELECT {columns} FROM {name}"] = rows
        return name

    passing = [row for row in a if row.v is not None and row.v >= 0]
    derived = add("filter", ["a", "v >= 0 -- not NULL"], [row[1:] for row in passing], "k, v, x")
    add("map", ["a", "k, x * 2 AS twice"], [(row.k, row.x * 2) for row in a])
    add("drop", ["a", 0], [row[1:] for row in a], "k, v, x")
    add("drop", ["a", 100], [])
    routes = ["zero", "v = 0", "Plus", "6 / v > 0", "one", "k = 1"]
    assert box(db, "group_by", "r", ["a", "b"], routes) == "{r_zero,r_plus,r_one}"
    for key in ("zero", "plus", "one"):
        expected[f"SELECT k, v, x FROM r_{key}"] = [row[1:] for row in a + b if route(row) == key]

    for keys, (source, rows) in zip(("k", None), (("a", a), (derived, passing)), strict=True):
        for kind, sizes, model in [
            ("tumble", ["Rows 3"], by_rows(rows, keys, 3, 3)),
            ("slide", ["rows 5", "2"], by_rows(rows, keys, 5, 2)),
            ("slide", ["Rows 1", "Rows 3"], by_rows(rows, keys, 1, 3)),
            ("latch", ["Rows 4"], by_rows(rows, keys, len(rows), 4)),
            ("tumble", ["Range 5 Seconds"], by_time(rows, keys, 5, 5)),
            ("slide", ["Range 10 Seconds", timedelta(seconds=4)], by_time(rows, keys, 10, 4)),
            ("latch", ["Range 5 Seconds"], by_time(rows, keys, 5, 5, latches=True)),
        ]:
            add(kind, [source, AGGREGATES, *sizes], list(model), group_by=keys)

    for method, (source, rows, column) in itertools.product(
        ("linear", "previous"), (("a", a, time_column), (derived, passing, "instant"))
    ):
        for max_gap in (4, 10_000):
            model = list(resampled(rows, 4, method == "linear", max_gap))
            columns = f"seconds({column}), k, v"
            add("resample", [source, "4s", method, "k"], model, columns, max_gap=max_gap)

    both = "k, v, x, k_2, v_2, x_2"
    add("join", ["a", "b", "a.k = b.k", "3 seconds"], list(pairs(a, b, "t", 3)), both)
    add("join", ["a", "a", "input.k = other.k", "0"], list(pairs(a, a, "t", 0)), both)
    add("join", [derived, "b", "input.k = b.k", "1 s"], list(pairs(passing, b, "t", 1)), both)
    add("join", ["a", "b", "a.k = b.k", 2, "x"], list(pairs(a, b, "x", 2)), both)
    add("join", ["a", "b", "a.k = b.k", 0.5, "x, x"], list(pairs(a, b, "x", 0)), both)
    return expected


def frozen_rows(rows):
    return Counter(tuple(tuple(v) if isinstance(v, list) else v for v in row) for row in rows)


@pytest.mark.parametrize(("seed", "time_type"), [(1, None), (2, "int"), (3, "timestamptz")])
def test_boxes_agree_with_their_models(db, seed, time_type):
    commits = draw_commits(random.Random(seed))
    a, b = ([row for commit in commits for row in commit[stream]] for stream in "ab")

    def stamp(seconds):
        return seconds if time_type == "int" else T0 + timedelta(seconds=seconds)

    db.set_clock(T0 - timedelta(seconds=1) if time_type is None else T0 + timedelta(seconds=END))
    options = "WITH (time_column = 'ts')" if time_type else ""
    ts = f"ts {time_type or 'timestamptz'}"
    db.run(f"""
        CREATE TABLE a ({ts}, k int, v int, x int) USING stream {options};
        CREATE TABLE b (k int, x int, v int, {ts}) USING stream {options};
        CREATE FUNCTION seconds(bigint) RETURNS bigint RETURN $1;
        CREATE FUNCTION seconds(timestamptz) RETURNS numeric
            RETURN extract(epoch FROM $1 - '{T0}')""")
    expected = add_boxes(db, a, b, "ts" if time_type else "instant")

    for number, commit in enumerate(commits):
        if time_type is None:
            db.set_clock(stamp((commit["a"] + commit["b"])[0].t) - timedelta(microseconds=1))
        with db.conn.transaction():
            for stream, rows in commit.items():
                insert = f"INSERT INTO {stream} (ts, k, v, x) VALUES (%s, %s, %s, %s)"
                db.conn.cursor().executemany(insert, [(stamp(r.t), *r[1:]) for r in rows])
        if number == 20:
            db.checkpoint()
        if number == 30:
            db.sync()
            db.restart_worker()
    if time_type is None:
        db.set_clock(stamp(END + 0.5))
    else:
        db.run("SELECT stream.advance('a', %s), stream.advance('b', %s)", *[stamp(END)] * 2)
    db.sync()

    assert db.rows("SELECT name::text, error FROM stream.queries WHERE state <> 'running'") == []
    for select, rows in expected.items():
        source = db.status(select.split()[-1]).query
        assert frozen_rows(db.rows(select)) == Counter(rows), source
    assert db.rows("SELECT * FROM stream.late_rows") == []
