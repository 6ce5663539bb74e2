"""The main job, end to end: congested half-hours of road sensors, from a CSV file."""

import random
from collections import Counter
from datetime import datetime, timedelta

from conftest import Listener

HALF_HOURS = "readings [Range 30 Minutes Slide 30 Minutes] GROUP BY sensor HAVING avg(speed) < 60"

PLAIN_SQL = """
    SELECT date_bin('30 minutes', at, '1970-01-01') + '30 minutes', sensor, avg(speed)
    FROM plain GROUP BY 1, 2 HAVING avg(speed) < 60"""


def traffic_lines():
    """Three sensors for ten days, in time order, with gaps, ties and jams."""
    rng = random.Random(1)
    jammed = {"north": False, "south": False, "ramp": False}
    for minute in range(0, 10 * 24 * 60, 5):
        at = datetime(2015, 9, 1) + timedelta(minutes=minute)
        for sensor in jammed:
            if rng.random() < (0.15 if jammed[sensor] else 0.02):
                jammed[sensor] = not jammed[sensor]
            if rng.random() < 0.7:
                speed = rng.randint(15, 62) if jammed[sensor] else rng.randint(58, 95)
                yield f"{at},{sensor},{speed}\n"


def load(db, table, lines):
    db.copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)", "at,sensor,speed\n" + "".join(lines))


def create_tables(db, lines):
    db.run("CREATE TABLE plain (at timestamp, sensor text, speed int)")
    db.run("CREATE TABLE readings (LIKE plain) USING stream WITH (time_column = 'at')")
    load(db, "plain", lines)


def test_derived_stream_table_and_listener_agree_with_plain_sql(db):
    lines = list(traffic_lines())
    create_tables(db, lines)
    db.create_query(
        "congestion",
        f"SELECT RStream(Instant() AS until, sensor, avg(speed)) FROM {HALF_HOURS}",
        into_table="congestion_log",
        notify="congestion",
    )
    listener = Listener(db, "congestion")
    load(db, "readings", lines)
    db.run("SELECT stream.advance('readings', max(at) + '30 minutes') FROM plain")
    messages = listener.drain()

    expected = db.bag(PLAIN_SQL)
    assert expected.total() > 100
    assert db.bag("TABLE congestion") == expected
    assert db.bag("TABLE congestion_log") == expected
    assert [message["seq"] for message in messages] == list(range(1, expected.total() + 1))
    rows = [message["row"] for message in messages]
    assert Counter((datetime.fromisoformat(r["until"]), r["sensor"], r["avg"]) for r in rows) == (
        Counter((until, sensor, float(avg)) for until, sensor, avg in expected.elements())
    )


def test_view_shows_each_congested_half_hour_in_turn(db):
    lines = list(traffic_lines())
    create_tables(db, lines)
    db.create_query("congested", f"SELECT sensor, avg(speed) FROM {HALF_HOURS}")
    expected = {}
    for until, sensor, avg in db.rows(PLAIN_SQL):
        expected.setdefault(until, {})[sensor] = avg

    start = ""
    for until, averages in sorted(expected.items()):
        load(db, "readings", [line for line in lines if start <= line < str(until)])
        db.run("SELECT stream.advance('readings', %s::timestamp)", until)
        assert dict(db.rows("TABLE congested")) == averages, until
        start = str(until)
