"""TRUNCATE of streams that queries read together, or through other queries."""

import random
from datetime import timedelta

import pytest

from conftest import T0, refused

NETWORK = {
    "filtered": "SELECT k, v FROM a WHERE v % 3 > 0",
    "gone": "SELECT DStream(k, v) FROM b [Rows 2]",
    "totals": "SELECT k, sum(v) AS v FROM a GROUP BY k",
    "recent": "SELECT k, count(*) AS v FROM b [Range 4 Seconds] GROUP BY k",
    "pairs": "SELECT count(*), sum(a.v * b.v) FROM a JOIN b USING (k)",
    "windowed": "SELECT k, a.v, b.v AS w FROM a [Range 5 Seconds] LEFT JOIN b [Rows 3] USING (k)",
    "over_derived": "SELECT count(*), max(v) FROM filtered",
    "over_both": "SELECT count(*), sum(f.v + g.v) FROM filtered f JOIN gone g USING (k)",
    "over_views": "SELECT k, t.v, r.v AS w FROM totals t FULL JOIN recent r USING (k)",
    "diamond": "SELECT k, a.v, t.v AS w FROM a [Rows 2] JOIN totals t USING (k)",
    "deep": "SELECT count(*), sum(w) FROM over_views",
}
VIEWS = list(NETWORK)[2:]


def create_network(db, schema, options):
    db.run(f"CREATE SCHEMA {schema}; SET search_path = {schema}")
    for name in "ab":
        db.run(f"CREATE TABLE {name} (ts int, k int, v int) USING stream WITH ({options})")
    for name, query in NETWORK.items():
        db.create_query(name, query)


@pytest.mark.parametrize(
    "options", ["idle = 0", "time_column = ts", "time_column = ts, lateness = 2"]
)
def test_a_truncated_network_goes_on_as_a_new_one_would(db, frozen, options):
    rng = random.Random(1)

    def inserts(start):
        return [
            f"INSERT INTO {{}}.{rng.choice('aab')} VALUES"
            f" ({start + i // 2 + rng.randint(-1, 1)}, {rng.randrange(3)}, {rng.randrange(99)})"
            for i in range(24)
        ]

    create_network(db, "used", options)
    for life, start in enumerate([500, 0, 100], 1):
        fresh = f"fresh{life}"
        create_network(db, fresh, options)
        for number, insert in enumerate(inserts(start)):
            truncate = "TRUNCATE used.a; TRUNCATE used.b;" if number == 0 else ""
            db.run(f"{truncate} {insert.format('used')}; {insert.format(fresh)}")
            if number == 6 and life == 2:
                db.sync()
                db.restart_worker()
            if number % 8 == 7:
                db.sync()
                for view in VIEWS:
                    assert db.bag(f"TABLE used.{view}") == db.bag(f"TABLE {fresh}.{view}"), view
        db.set_clock(T0 + timedelta(seconds=life))

    db.run("SET search_path = used")
    if "time_column" in options:  # a new query takes each view as it is, so they must be level
        db.run("SELECT stream.advance('a', 112), stream.advance('b', 112)")
    for view in VIEWS:
        db.create_query(f"new_{view}", NETWORK[view])
    db.sync()
    for view in VIEWS:
        assert db.bag(f"TABLE new_{view}") == db.bag(f"TABLE {view}"), view


def test_a_reader_emits_the_last_instant_and_then_the_clearing(db, frozen):
    db.run("CREATE TABLE s (ts int) USING stream WITH (time_column = ts)")
    db.create_query("held", "SELECT ts FROM s [Rows 5]")
    db.create_query("counts", "SELECT IStream(Instant() AS at, count(*)) FROM held")
    db.run("INSERT INTO s VALUES (8), (9)")
    db.run("TRUNCATE s; INSERT INTO s VALUES (1), (2)")
    db.sync()
    assert db.rows("TABLE counts") == [(8, 1), (9, 2), (9, 0), (1, 1)]


def test_one_of_two_streams_cannot_be_truncated_alone(db):
    db.run("CREATE TABLE a (v int) USING stream; CREATE TABLE b (v int) USING stream")
    db.create_query("from_a", "SELECT v FROM a")
    db.create_query("q", "SELECT count(*) FROM from_a, b")
    db.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)")
    assert "with stream public.b" in refused(db, "TRUNCATE a")
    assert "with stream public.a" in refused(
        db, "BEGIN; TRUNCATE b; SAVEPOINT p; TRUNCATE a; ROLLBACK TO p; COMMIT"
    )
    assert db.value("TABLE q") == 1


def test_an_old_truncation_of_one_stream_leaves_the_history_of_another(db):
    db.run("CREATE TABLE a (v int) USING stream; CREATE TABLE b (v int) USING stream")
    db.run("INSERT INTO b VALUES (1)")
    db.run("TRUNCATE a; INSERT INTO a VALUES (2)")
    db.create_query("q", "SELECT a.v, b.v AS w FROM a [Rows 5], b [Rows 5]")
    assert db.rows("TABLE q") == [(2, 1)]
