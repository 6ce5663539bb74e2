"""Messages on a channel, and catching up on them with stream.read."""

import pytest

from conftest import T0, Listener, wait_until
from oracle.timekinds import to_ticks


@pytest.fixture
def listener(db, frozen):
    db.run("CREATE TABLE s (t text) USING stream")
    return Listener(db, "alerts")


def test_message_arrives_unprompted(db, listener):
    db.create_query("q", "SELECT t, length(t) AS size FROM s", notify="alerts")
    db.run("INSERT INTO s VALUES (%s)", 'say "żółw"\n')
    message = listener.next()
    assert db.messages("q") == [message]
    assert to_ticks(message.pop("instant")) == to_ticks(T0) + 1
    assert message == {
        "query": "public.q",
        "seq": 1,
        "op": "insert",
        "row": {"t": 'say "żółw"\n', "size": 11},
    }


def test_identical_rows_are_separate_messages(db, listener):
    db.create_query("q", "SELECT t FROM s", notify="alerts")
    db.run("INSERT INTO s VALUES ('same'), ('same'), ('same')")
    assert [(m["seq"], m["row"]) for m in listener.drain()] == [
        (seq, {"t": "same"}) for seq in (1, 2, 3)
    ]


def test_relation_reports_net_changes_and_not_its_initial_contents(db, listener):
    db.run("INSERT INTO s VALUES ('a')")
    db.create_query("q", "SELECT max(t) FROM s [Rows 2]", notify="alerts", into_table="mirror")
    assert listener.drain() == []
    assert db.column("TABLE mirror") == ["a"]
    db.run("INSERT INTO s VALUES ('z'), ('b'), ('c')")
    db.run("INSERT INTO s VALUES ('a')")
    assert [(m["seq"], m["op"], m["row"]["max"]) for m in listener.drain()] == [
        (1, "delete", "a"),
        (2, "insert", "c"),
    ]


def test_long_row_is_truncated_on_the_channel_only(db, listener):
    db.create_query("q", "SELECT t FROM s", notify="alerts")
    sizes = range(7800, 8010)  # either side of the limit of NOTIFY, byte by byte
    db.run("INSERT INTO s SELECT repeat('x', n) FROM unnest(%s::int[]) n", list(sizes))
    heard, stored = listener.drain(), db.messages("q")
    assert sorted(len(message["row"]["t"]) for message in stored) == list(sizes)
    assert 0 < sum("truncated" in message for message in heard) < len(sizes)
    for message, whole in zip(heard, stored, strict=True):
        cut = {key: value for key, value in whole.items() if key != "row"} | {"truncated": True}
        assert message in (whole, cut)


def test_notify_rows_false_gives_only_the_last_seq(db, listener):
    db.create_query("q", "SELECT t FROM s", notify="alerts", notify_rows=False)
    db.run("INSERT INTO s VALUES ('a'), ('b'), ('c')")
    assert listener.drain() == [{"query": "public.q", "seq": 3}]
    db.run("INSERT INTO s VALUES ('d')")
    assert listener.drain() == [{"query": "public.q", "seq": 4}]
    assert [message["row"] for message in db.messages("q", after=3)] == [{"t": "d"}]


def test_late_listener_catches_up_in_pages(db):
    db.run("CREATE TABLE s (v int) USING stream WITH (time_column = 'v')")
    db.create_query("q", "SELECT v FROM s", notify="alerts")
    db.run("INSERT INTO s SELECT generate_series(1, 2500)")
    db.run("SELECT stream.advance('s', 2500::bigint)")
    db.sync()
    listener = Listener(db, "alerts")
    db.run("INSERT INTO s VALUES (2501); SELECT stream.advance('s', 2501::bigint)")
    assert [message["seq"] for message in listener.drain()] == [2501]

    page = "SELECT seq, (message -> 'row' ->> 'v')::int FROM stream.read('q', after => %s)"
    pages = [db.rows(page, after) for after in (None, 1000, 2000, 2501)]
    assert [len(rows) for rows in pages] == [1000, 1000, 501, 0]
    assert sum(pages, []) == [(n, n) for n in range(1, 2502)]


def test_restarted_worker_repeats_no_message(db, listener):
    db.create_query("q", "SELECT t FROM s", notify="alerts")
    db.run("INSERT INTO s VALUES ('a')")
    db.sync()
    db.restart_worker()
    db.run("INSERT INTO s VALUES ('b')")
    assert [(m["seq"], m["row"]["t"]) for m in listener.drain()] == [(1, "a"), (2, "b")]


def test_row_is_what_row_to_json_gives(db):
    db.run("CREATE TYPE pair AS (x int, y text); CREATE DOMAIN price AS numeric")
    db.run("CREATE TYPE mood AS ENUM ('so \"so\"')")
    db.run("""CREATE TABLE plain ("a ""b" int2, i int8, b bool, n price, f float8, r float4,
        t varchar, c char(3), u uuid, d date, ts timestamp, tz timestamptz, j json, jb jsonb,
        a int[], m mood, p pair, o oid)""")
    db.run(r"""INSERT INTO plain VALUES
        (-3, -9223372036854775808, true, -0.50, 1e300, '-0', E'\\"\n\x01é', 'a', md5('')::uuid,
         '0044-03-15 BC', '2020-01-01 1:2:3.4', '2020-06-01 UTC', '{"a":  1}', '{"b":[]}',
         '{1,NULL}', 'so "so"', '(1,x)', 4294967295),
        (0, 0, false, 'NaN', '-Infinity', 'Infinity', '', '', NULL, 'infinity', '-infinity',
         'infinity', 'null', '"s"', '{}', NULL, NULL, 0); INSERT INTO plain DEFAULT VALUES""")
    db.run("CREATE TABLE s (LIKE plain) USING stream")
    db.create_query("q", "SELECT * FROM s", notify="alerts")
    with db.cluster.connect(db.dbname) as connection:
        connection.execute("LISTEN alerts")
        heard = []
        connection.add_notify_handler(lambda message: heard.append(message.payload))
        db.run("INSERT INTO s TABLE plain")
        db.sync()
        wait_until(lambda: connection.execute("") and len(heard) == 3, "all three are heard")
    rows = [payload.partition('"row": ')[2][:-1] for payload in heard]
    assert rows == db.column("SELECT row_to_json(plain)::text FROM plain")
