"""Lookups in retained rows by key and by time. Each must agree with a scan, and read far less."""

import random
from datetime import timedelta

import pytest

from conftest import T0, refused

ROWS = 200_000  # 98 chunks
KEYED = "time_column = 't', storage_key = 'k'"


def fill(db, first=0, rows=ROWS, table="s"):
    """Each key is in four rows, far apart."""
    db.run(
        f"INSERT INTO {table} SELECT i %% 50000 * 7919 %% 50000, hashint4(i), i"
        " FROM generate_series(%s::int, %s::int) i",
        first,
        first + rows - 1,
    )


def commit_singly(db, first, count):
    db.run(f"""DO $$ BEGIN FOR i IN {first}..{first + count - 1} LOOP
        INSERT INTO s VALUES (i * 7919 % 1000, i, i); COMMIT; END LOOP; END $$""")


def stream(db, options=KEYED, kind=""):
    db.run(f"CREATE {kind} TABLE s (k int, v int, t bigint) USING stream WITH ({options})")


def nodes(node):
    yield node
    for child in node.get("Plans", []):
        yield from nodes(child)


def analyze(db, sql):
    return db.value(f"EXPLAIN (ANALYZE, BUFFERS, TIMING false, FORMAT json) {sql}")[0]["Plan"]


def buffers(db, sql):
    plan = analyze(db, sql)
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def chunks(db, condition, rows=None, table="s"):
    """How many a lookup reads, once its rows have been compared with a scan's."""
    sql = f"SELECT * FROM {table} WHERE {condition}"
    found = db.rows(sql)
    assert found == db.rows(f"SELECT * FROM {table} WHERE ({condition}) IS TRUE")
    assert rows is None or len(found) == rows
    return sum(node.get("Chunks Read", 0) for node in nodes(analyze(db, sql)) if is_lookup(node))


def is_lookup(node):
    assert node["Node Type"] != "Seq Scan" or node["Relation Name"] == "wanted"
    return node.get("Custom Plan Provider") == "StreamLookup"


def index_entries(db):
    return db.value("SELECT count(*) FROM stream.log WHERE kind IN ('g', 'h', 'j', 'y')")


def restart(db, mode):
    db.cluster.stop(mode)
    db.cluster.start()
    db.reconnect()


def rows_played(db, query):
    """Drops the query, or the next would share its input and its count."""
    db.sync()
    rows = db.status(query).rows_in
    db.run("SELECT stream.drop_query(%s)", query)
    return rows


def test_lookups_in_one_large_commit(db):
    stream(db)
    fill(db)
    chunks(db, "k = 5", 4)
    db.checkpoint()
    assert chunks(db, "k = 5", 4) == 4
    assert chunks(db, "5::bigint = k AND v <> 0", 4) == 4
    assert chunks(db, "k IN (5, NULL, 6, -1, 5)", 8) == 8
    assert chunks(db, "k = ANY ('{}'::smallint[])", 0) == 0
    assert chunks(db, "k = (SELECT NULL::int)", 0) == 0
    assert chunks(db, f"k IN {tuple(range(0, 50000, 50))}", 4000) == 98
    assert chunks(db, "t BETWEEN 2047 AND 2048", 2) == 2
    assert chunks(db, "t > 199990", 9) == chunks(db, "3 >= t", 4) == chunks(db, "t = 9999", 1) == 1
    assert chunks(db, "k = 5 AND t < 50000", 1) == 1

    db.run("SET plan_cache_mode = force_generic_plan")
    db.run("PREPARE q (int) AS SELECT * FROM s WHERE k = $1")
    assert analyze(db, "EXECUTE q (7)")["Chunks Read"] == 4
    db.run("CREATE TABLE wanted AS VALUES (1), (2), (NULL), (-1); ANALYZE wanted")
    for join, rows in [("k = column1", 8), ("t BETWEEN column1 AND column1 + 2", 8)]:
        plan = analyze(db, f"SELECT * FROM wanted JOIN s ON {join}")
        (lookup,) = filter(is_lookup, nodes(plan))
        assert (plan["Actual Rows"], lookup["Actual Loops"]) == (rows, 4)
        assert lookup["Chunks Read"] <= 8

    scan = buffers(db, "TABLE s")
    for window, rows in [("Range 10", 10), ("Rows 10", 10), ("Now", 1), ("Range 9 Slide 9", 9)]:
        sql = f"SELECT * FROM s TABLESAMPLE stream.window('{window}')"
        assert len(db.rows(sql)) == rows
        assert buffers(db, sql) < scan / 4
    for window, rows in [("Range 100000", 2), ("Partition By k Rows 3", 3)]:
        sql = f"SELECT * FROM s TABLESAMPLE stream.window('{window}') WHERE k = 5"
        assert len(db.rows(sql)) == rows
        assert buffers(db, sql) < scan / 4
    last = "SELECT t FROM s TABLESAMPLE stream.window('Rows 3000') WHERE k = 5"
    assert db.rows(last) == db.rows("SELECT t FROM s WHERE k = 5 AND t >= 197000")

    db.run("ALTER TABLE s RESET (storage_key)")
    assert analyze(db, "EXECUTE q (7)")["Node Type"] == "Seq Scan"


@pytest.mark.parametrize("options", [KEYED, "time_column = 't'"])
def test_lookups_in_many_small_commits(db, options):
    stream(db, options)
    db.run("SET synchronous_commit = off")
    for first in range(0, 20000, 500):
        commit_singly(db, first, 500)
        db.checkpoint()
    assert db.value("SELECT count(*) FROM stream.log WHERE kind = 'g'") < 12
    scan = buffers(db, "TABLE s")
    assert chunks(db, "t BETWEEN 7000 AND 7004", 5) == 5
    assert buffers(db, "SELECT * FROM s WHERE t = 7000") < scan / 8
    assert buffers(db, "SELECT * FROM s TABLESAMPLE stream.window('Range 5')") < scan / 4
    if options == KEYED:
        assert 20 <= chunks(db, "k = 77", 20) <= 20 + 64


def test_a_lookup_sees_just_the_rows_of_its_snapshot(db):
    stream(db)
    fill(db)
    db.checkpoint()
    reader = db.another()
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert chunks(reader, "k = 5", 4) == 4
    fill(db, ROWS, 4 * ROWS)
    db.checkpoint()
    assert (chunks(db, "k = 5", 20), chunks(reader, "k = 5", 4)) == (20, 4)

    fill(reader, 0, 50000)
    reader.run("INSERT INTO s VALUES (5, 0, 0); SAVEPOINT a; INSERT INTO s VALUES (5, 1, 0)")
    chunks(reader, "k = 5", 7)
    reader.run("ROLLBACK TO a; DECLARE c CURSOR FOR SELECT * FROM s WHERE k = 5")
    assert reader.run("INSERT INTO s SELECT * FROM s WHERE k = 5").rowcount == 6
    assert len(reader.rows("FETCH ALL c")) == 6
    reader.run("CLOSE c; TRUNCATE s; INSERT INTO s VALUES (5, 0, 0)")
    chunks(reader, "k = 5", 1)
    reader.run("COMMIT")
    assert chunks(db, "k = 5", 1) == 1
    db.checkpoint()
    assert index_entries(db) == 0


def test_the_index_follows_the_key_and_is_trimmed_with_the_rows(db, frozen):
    stream(db, "retention = '1 hour'")
    fill(db, 0, 20000)
    db.checkpoint()
    assert index_entries(db) == 0
    db.run("""ALTER TABLE s SET (storage_key = ' "k" '); ALTER TABLE s RENAME k TO "Key" """)
    db.checkpoint()
    assert db.stream_status("s").storage_key == "Key"
    assert chunks(db, '"Key" = 7919', 1) == 1
    assert "RESET (storage_key)" in refused(db, 'ALTER TABLE s DROP "Key"')

    db.run("ALTER TABLE s SET (storage_key = 'T')")
    chunks(db, "t = 5", 1)
    db.checkpoint()
    assert chunks(db, "t = 5", 1) == chunks(db, "t BETWEEN 5000 AND 5009", 10) == 1

    db.run("ALTER TABLE s ADD c text DEFAULT 'old', SET (storage_key = 'c')")
    db.set_clock(T0 + timedelta(minutes=30))
    db.run("INSERT INTO s (c) SELECT 'new' FROM generate_series(1, 5000)")
    db.checkpoint()
    assert (chunks(db, "c = 'old'", 20000), chunks(db, "c = 'new'", 5000)) == (10, 3)
    db.set_clock(T0 + timedelta(minutes=61))
    db.checkpoint()
    assert (chunks(db, "c = 'old'", 0), chunks(db, "c = 'new'", 5000)) == (0, 3)
    db.set_clock(T0 + timedelta(minutes=91))
    db.checkpoint()
    assert index_entries(db) == 0

    fill(db, 0, 5000)
    for command in ["ALTER TABLE s RESET (storage_key)", "DROP TABLE s"]:
        db.run("ALTER TABLE s SET (storage_key = 'v')")
        db.checkpoint()
        assert index_entries(db) > 0
        db.run(command)
        db.checkpoint()
        assert index_entries(db) == 0


def test_keys_are_equal_as_their_type_and_collation_say(db):
    db.run("""
        CREATE COLLATION caseless
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE s (name varchar, n numeric, f float8, j json, a int[]) USING stream
            WITH (storage_key = 'name');
        INSERT INTO s SELECT 'Key' || i, i - 7, -(i - 7.0::float8)
        FROM generate_series(1, 9000) i""")
    db.checkpoint()
    assert (chunks(db, "name = 'Key7'", 1), chunks(db, "name = 'KEY7'", 0)) == (1, 0)
    assert len(db.rows("SELECT * FROM s WHERE name = 'KEY7' COLLATE caseless")) == 1
    db.run("ALTER TABLE s ALTER name TYPE text COLLATE caseless")
    chunks(db, "name = 'KEY7'", 1)
    for key, condition in [("name", "= 'KEY7'"), ("n", "= 0.00"), ("f", "IN (0, 'NaN')")]:
        db.run(f"ALTER TABLE s SET (storage_key = '{key}')")
        db.checkpoint()
        assert chunks(db, f"{key} {condition}", 1) == 1
    for key, error in [("j", "type json"), ("a", "no array"), ("n, f", "one column")]:
        assert error in refused(db, f"ALTER TABLE s SET (storage_key = '{key}')")


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
def test_times_of_another_type_around_a_change_of_zone(db, kind):
    db.run(f"""SET TimeZone = 'Europe/Berlin';
        CREATE TABLE s (t {kind}) USING stream WITH (time_column = 't');
        INSERT INTO s SELECT generate_series('2023-01-01'::{kind}, '2023-12-31', '3 minutes')""")
    db.checkpoint()
    for other in ["timestamp", "timestamptz", "date"]:
        for time in ["2023-03-26 02:30", "2023-10-29 02:30", "2023-07-01 23:30"]:
            value = f"'{time}'::{other}"
            assert chunks(db, f"t >= {value} AND t < {value} + interval '70 minutes'") <= 2
            assert chunks(db, f"t = {value}") <= 2
        chunks(db, f"t >= 'infinity'::{other}", 0)
        chunks(db, f"t <= '-infinity'::{other}", 0)
    chunks(db, "t > '5000000-01-01'::date", 0)


def test_a_derived_stream_has_a_key_too(db):
    stream(db, "retention = '1 hour'")
    db.create_query("d", "SELECT t, k AS key FROM s", storage_key="KEY")
    fill(db)
    db.checkpoint()
    assert chunks(db, "key = 5", 4, "d") == 4
    db.run("ALTER MATERIALIZED VIEW d RENAME key TO k")
    db.create_query("d", "SELECT t, k FROM s", replace=True)
    assert (db.status("d").storage_key, chunks(db, "k = 5", 4, "d")) == ("k", 4)

    db.run("PREPARE q AS SELECT * FROM d WHERE k = 5; EXECUTE q")
    db.create_query("d", "SELECT t, k FROM s", replace=True, storage_key="t")
    db.checkpoint()
    assert len(db.rows("EXECUTE q")) == 4
    assert chunks(db, "t < 10", 10, "d") == 1
    call = "SELECT stream.create_query('e', 'SELECT k FROM s {}', storage_key => '{}')"
    assert "yields a stream" in refused(db, call.format("[Now]", "k"))
    assert '"v" of stream "e" does not exist' in refused(db, call.format("", "v"))


def test_row_security_holds(db, new_user):
    stream(db)
    fill(db)
    user = new_user()
    db.run(f"""GRANT SELECT ON s TO {user.user}; ALTER TABLE s ENABLE ROW LEVEL SECURITY;
               CREATE POLICY early ON s USING (t < 100000)""")
    db.checkpoint()
    assert chunks(user, "k = 5", 2) == 2
    assert user.rows("SELECT * FROM s WHERE k = 5 AND 1 / (t / 100000 - 1) = 7") == []
    window = "SELECT * FROM s TABLESAMPLE stream.window('Range 150000') WHERE k = 5"
    assert len(user.rows(window)) == 1


def test_the_index_outlasts_a_crash_and_takes_in_prepared_commits(own_db):
    db = own_db
    db.run("ALTER SYSTEM SET max_prepared_transactions = 1")
    restart(db, "fast")
    stream(db)
    db.run("CREATE UNLOGGED TABLE u (LIKE s) USING stream WITH (storage_key = 'k')")
    fill(db)
    fill(db, table="u")
    db.checkpoint()
    assert chunks(db, "k = 5", 4, "u") == 4
    db.run("BEGIN")
    fill(db, ROWS)
    db.run("PREPARE TRANSACTION 'p'")
    restart(db, "immediate")
    assert (chunks(db, "k = 5", 4), chunks(db, "k = 5", 0, "u")) == (4, 0)
    db.run("COMMIT PREPARED 'p'")
    chunks(db, "k = 5", 8)
    db.checkpoint()
    assert (chunks(db, "k = 5", 8), chunks(db, "t = 399999", 1)) == (8, 1)


def test_a_restore_builds_the_index_again(db, admin, new_database):
    stream(db)
    db.create_query("d", "SELECT k, t FROM s WHERE t < 9000", storage_key="k")
    db.create_query("n", "SELECT count(*) FROM s", lazy=True)
    fill(db, 0, 50000)
    db.checkpoint()
    name, path = new_database(), db.cluster.scratch("lookups.dump")
    admin.run(f"CREATE DATABASE {name}")
    db.cluster.run("pg_dump", "-Fc", "-f", path, db.dbname)
    db.cluster.run("pg_restore", "--exit-on-error", "-d", name, path)
    copy = db.another(dbname=name)
    copy.checkpoint()
    assert chunks(copy, "k = 0", 1) == chunks(copy, "k = 0", 1, "d") == 1
    assert chunks(copy, "t = 30000", 1) == 1
    assert (copy.status("n").lazy, copy.value("TABLE n")) == (True, 50000)


def test_backfill_reads_only_the_chunks_that_it_needs(db):
    stream(db)
    fill(db)
    db.checkpoint()
    for name, (query, result, most) in enumerate([
        ("count(*) FROM s WHERE k = 5", 4, 5),
        ("count(*) FROM s [Range 100000] WHERE k IN (5, 6)", 4, 5),
        ("count(*) FROM s [Rows 3 Where k = 5]", 3, 5),
        ("count(*) FROM s [Range 1000]", 1000, 2),
        ("count(*) FROM s [Range 1000 Slide 100]", 1000, 2),
    ]):  # fmt: skip
        db.create_query(f"q{name}", f"SELECT {query}")
        assert db.value(f"TABLE q{name}") == result
        assert rows_played(db, f"q{name}") <= most * 2048
    for name, (query, result) in enumerate([
        ("count(*) FROM s [Rows 100000] WHERE k = 5", 2),
        ("count(*) FROM s a, s b WHERE a.k = 5 AND b.v = a.v AND b.k + 0 = 5", 4),
        ("count(*) FROM (SELECT IStream(t) FROM s [Range 10]) x WHERE t < 1000", 1000),
    ]):  # fmt: skip
        db.create_query(f"whole{name}", f"SELECT {query}")
        assert (db.value(f"TABLE whole{name}"), rows_played(db, f"whole{name}")) == (result, ROWS)
    db.create_query("replayed", "SELECT t FROM s WHERE k = 5", replay=True)
    db.sync()
    assert db.rows("TABLE replayed") == db.rows("SELECT t FROM s WHERE k = 5")
    assert rows_played(db, "replayed") <= 5 * 2048


def test_backfill_by_arrival_starts_within_the_window(db, frozen):
    stream(db, "retention = '1 hour'")
    for minute in range(1, 11):
        fill(db, 0, 100)
        db.set_clock(T0 + timedelta(minutes=minute))
    db.create_query("recent", "SELECT count(*) FROM s [Range 150 Seconds]")
    assert (db.value("TABLE recent"), rows_played(db, "recent")) == (200, 200)


@pytest.mark.parametrize("seed", range(3))
def test_a_shortened_backfill_agrees_with_a_query_that_saw_it_all(db, frozen, seed):
    draw = random.Random(seed)
    stream(db, f"{KEYED}, lateness = {seed * 40}")
    windows = ["Now", "Range 50", "Range 60 Slide 20", "Partition By k Rows 2 Range 90"]
    queries = [f"SELECT k, v FROM s [{window}]" for window in windows]
    queries += [f"SELECT k, v FROM s [{window} Where k = 3]" for window in [*windows, "Rows 4"]]

    def create(prefix):
        with db.conn.transaction():
            for number, query in enumerate(queries):
                db.create_query(f"{prefix}{number}", query)
                db.create_query(f"{prefix}_changes{number}", f"DStream({query})")

    def traffic(start, commits):
        for step in range(start, start + commits):
            for _ in range(draw.choice([1, 1, 3])):
                time = step * 4 + draw.choice([0, 0, 0, 5, -3, -30, -200])
                db.run("INSERT INTO s VALUES (%s, %s, %s)", draw.randrange(6), step, time)
            if draw.random() < 0.2:
                db.run("SELECT stream.advance('s', %s::bigint)", step * 4 - seed * 40)

    create("old")
    traffic(0, 200)
    db.run("SELECT stream.advance('s', %s::bigint)", 805 - seed * 40)
    db.checkpoint()
    emitted = [len(db.emitted(f"old_changes{number}")) for number in range(len(queries))]
    db.run("SET TimeZone = 'Asia/Tokyo'")  # so that they share nothing with the old ones
    create("new")
    db.sync()
    assert db.status("new1").rows_in < db.status("old1").rows_in / 2
    for start in (200, 210, 260):
        traffic(start, 10)
        db.sync()
        for number, query in enumerate(queries):
            one_off = db.bag(db.value("SELECT stream.to_sql(%s)", query))
            assert db.bag(f"TABLE new{number}") == db.bag(f"TABLE old{number}") == one_off, query
            changes = db.emitted(f"old_changes{number}")[emitted[number] :]
            assert sorted(db.emitted(f"new_changes{number}"), key=str) == sorted(changes, key=str)
        db.restart_worker()


def test_an_index_that_is_partly_removed_misses_no_rows_when_its_key_returns(db):
    stream(db)
    for first, rows in [(0, 50000), (50000, 5000)]:
        fill(db, first, rows)
        db.checkpoint()
    holder, reader = db.another(), db.another()
    holder.run("BEGIN; SELECT FROM stream.log WHERE kind = 'g' AND key = 2 FOR UPDATE")
    db.run("ALTER TABLE s RESET (storage_key)")
    removal = db.start(db.checkpoint)
    holder.wait_until_blocked(reader.worker_pid(), "Lock")
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    holder.run("COMMIT")
    removal.result()
    db.run("ALTER TABLE s SET (storage_key = 'k')")
    chunks(reader, "k = 0", 2)


def test_lookups_in_a_partitionwise_join(db):
    db.run("""
        CREATE TABLE s (k int, v int, t bigint) PARTITION BY HASH (k);
        CREATE TABLE wanted (w int) PARTITION BY HASH (w)""")
    for part in range(2):
        bounds = f"FOR VALUES WITH (MODULUS 2, REMAINDER {part})"
        db.run(f"""CREATE TABLE s{part} PARTITION OF s {bounds} USING stream WITH ({KEYED});
                   CREATE TABLE wanted{part} PARTITION OF wanted {bounds}""")
    fill(db, 0, 50000)
    db.run("INSERT INTO wanted VALUES (1), (2), (3), (4); ANALYZE wanted")
    db.checkpoint()
    db.run("SET enable_partitionwise_join = on")
    join = "SELECT w, k FROM wanted JOIN s ON k = w"
    assert analyze(db, join)["Node Type"] == "Append"
    assert sorted(db.rows(join)) == [(key, key) for key in range(1, 5)]


def test_a_one_off_window_by_key_has_the_early_rows_of_trimmed_commits(db, frozen):
    stream(db, f"{KEYED}, lateness = 100, retention = '1 minute'")
    db.run("INSERT INTO s VALUES (5, 0, 1000)")
    db.set_clock(T0 + timedelta(minutes=2))
    db.checkpoint()
    db.run("INSERT INTO s VALUES (6, 0, 1101)")
    assert db.rows("TABLE s") == [(6, 0, 1101)]
    window = "SELECT * FROM s TABLESAMPLE stream.window('Range 10')"
    assert db.rows(f"{window} WHERE k = 5") == db.rows(window) == [(5, 0, 1000)]


@pytest.mark.parametrize("replay", [False, True])
def test_backfill_by_key_from_before_a_truncation(db, replay):
    stream(db, "storage_key = 'k'")
    db.run("INSERT INTO s VALUES (5, 1), (6, 2)")
    with db.conn.transaction():
        db.create_query("q", "SELECT IStream(sum(v)) FROM s WHERE k = 5", replay=replay)
        db.run("SELECT stream.pause_query('q')")
    db.run("INSERT INTO s VALUES (5, 10)")
    db.run("TRUNCATE s")
    db.restart_worker()
    db.run("SELECT stream.resume_query('q')")
    db.sync()
    assert [row["sum"] for row in db.emitted("q")][-2:] == [11, None]
