"""A machine's temperatures, one commit for each, from a sender whose clock goes back once.

TEMPERATURES_CSV names a file of `timestamp,value` lines to use instead of the generated ones, such
as machine_temperature_system_failure.csv of the Numenta Anomaly Benchmark.
"""

import os
import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest

# The rows in order of arrival, each with the stream's clock after it.
ARRIVALS = """
    CREATE TABLE arrivals AS
    SELECT *, max(at) OVER (ORDER BY n) - interval '{}' AS clock,
           date_bin('30 minutes', at, '1970-01-01') + '30 minutes' AS until
    FROM plain"""

FEED = """
    DO $$ DECLARE r record; BEGIN
        FOR r IN SELECT * FROM plain ORDER BY n LOOP
            INSERT INTO readings VALUES (r.n, r.at, r.value);
            COMMIT;
        END LOOP;
    END $$"""


def temperatures():
    if path := os.environ.get("TEMPERATURES_CSV"):
        return Path(path).read_text()
    rng = random.Random(1)
    minutes = [*range(0, 3 * 1440 + 180, 5), *range(3 * 1440 + 120, 5 * 1440, 5)]
    times = [datetime(2014, 1, 4) + timedelta(minutes=minute) for minute in minutes]
    return "timestamp,value\n" + "".join(f"{at},{rng.uniform(60, 100):.8f}\n" for at in times)


@pytest.mark.parametrize(("lateness", "missed"), [("0", 6), ("20 minutes", 6), ("1 hour", 0)])
def test_results_follow_the_rules_for_late_rows(db, frozen, lateness, missed):
    db.run("CREATE TABLE plain (n serial, at timestamp, value numeric)")
    db.copy("COPY plain (at, value) FROM STDIN (FORMAT csv, HEADER)", temperatures())
    db.run(ARRIVALS.format(lateness))
    db.run(
        "CREATE TABLE readings (LIKE plain) USING stream"
        f" WITH (time_column = at, lateness = '{lateness}')"
    )
    db.create_query("admitted", "SELECT IStream(Instant() AS instant, n) FROM readings")
    db.create_query("expired", "SELECT DStream(Instant(), n) FROM readings [Range 30 Minutes]")
    db.create_query(
        "half_hours",
        "SELECT RStream(Instant() AS until, count(*), avg(value))"
        " FROM readings [Range 30 Minutes Slide 30 Minutes] HAVING count(*) > 0",
    )
    db.run("SET synchronous_commit = off; SET statement_timeout = 0")
    db.run(FEED)
    db.run("SELECT stream.advance('readings', max(at) + '1 hour') FROM plain")
    db.sync()

    assert db.rows("TABLE admitted") == db.rows(
        "SELECT greatest(at, clock), n FROM arrivals ORDER BY 1, 2"
    )
    assert db.bag("TABLE expired") == db.bag(
        "SELECT at + '30 minutes', n FROM arrivals WHERE at + '30 minutes' > clock"
    )
    assert db.bag("TABLE half_hours") == db.bag(
        "SELECT until, count(*), avg(value) FROM arrivals WHERE until >= clock GROUP BY until"
    )
    late = "SELECT row_time::timestamp FROM stream.late_rows WHERE name = %s::regclass"
    assert db.bag(late, "expired") == db.bag(
        "SELECT at FROM arrivals WHERE at + '30 minutes' <= clock"
    )
    assert db.bag(late, "half_hours") == db.bag("SELECT at FROM arrivals WHERE until < clock")
    assert (db.status("half_hours").rows_late, db.status("admitted").rows_late) == (missed, 0)
