"""Stream live road traffic through the STREAM papers' congestion query. Run it with `make demo`.

The papers watch five minutes of traffic; this watches three seconds, so that there is no waiting.
"""

import json
import random
import time
from typing import Any

import psycopg

from cluster import Cluster

CONGESTION = """FROM speeds [Range 3 Seconds]
  GROUP BY segment HAVING avg(speed) < 60"""

SETUP = f"""\
CREATE EXTENSION stream_ext;
CREATE TABLE speeds (car int, segment int, speed int) USING stream;

SELECT stream.create_query('congested', $$
  SELECT segment, avg(speed) AS speed {CONGESTION} $$);

SELECT stream.create_query('jams', $$
  SELECT IStream(segment) {CONGESTION} $$, notify => 'jammed');

SELECT stream.create_query('clearings', $$
  SELECT DStream(segment) {CONGESTION} $$, notify => 'cleared');

LISTEN jammed;
LISTEN cleared;"""

SEGMENTS = 8
CARS = 200
TICKS_PER_SECOND = 10
TRAFFIC_SECONDS = 13
# Long enough after the traffic stops for its last reports to leave the window.
TOTAL_SECONDS = 17
# The seconds during which an accident slows each segment. The last outlasts the traffic.
ACCIDENTS = {3: range(1, 6), 6: range(4, 8), 2: range(8, TOTAL_SECONDS)}


def report_speeds(connection: psycopg.Connection[Any], rng: random.Random, second: int) -> None:
    """Have every car report once. Each drives one segment a second."""
    with connection.cursor().copy("COPY speeds FROM STDIN") as copy:
        for car in range(CARS):
            segment = (car + second) % SEGMENTS + 1
            usual_speed = 20 if second in ACCIDENTS.get(segment, ()) else 95
            copy.write_row((car, segment, max(0, round(rng.gauss(usual_speed, 10)))))


def show_view(connection: psycopg.Connection[Any], second: int) -> None:
    rows = connection.execute("SELECT segment, speed FROM congested ORDER BY segment")
    congested = ", ".join(f"segment {segment} at {speed:.0f} km/h" for segment, speed in rows)
    print(f"{second:3} s  congested: {congested or 'none'}", flush=True)


def show_notification(notification: psycopg.Notify) -> None:
    message = json.loads(notification.payload)
    row = json.dumps(message["row"])
    print(f"       NOTIFY {notification.channel}: seq {message['seq']}, row {row}", flush=True)


def run_traffic(connection: psycopg.Connection[Any]) -> None:
    rng = random.Random(1)
    start = time.monotonic()
    for second in range(TOTAL_SECONDS):
        if second == TRAFFIC_SECONDS:
            print("       The cars stop reporting; their rows leave the window by themselves.")
        for tick in range(1, TICKS_PER_SECOND + 1):
            if second < TRAFFIC_SECONDS:
                report_speeds(connection, rng, second)
            else:
                connection.execute("")  # psycopg takes notifications only during a statement
            time.sleep(max(0, start + second + tick / TICKS_PER_SECOND - time.monotonic()))
        show_view(connection, second + 1)


def main() -> None:
    with Cluster() as cluster, cluster.connect() as connection:
        print(SETUP, end="\n\n")
        for statement in SETUP.split(";"):
            connection.execute(statement)
        connection.add_notify_handler(show_notification)
        print(f"{CARS} cars report their speed {TICKS_PER_SECOND} times a second.")
        print("Once a second: SELECT segment, speed FROM congested\n")
        run_traffic(connection)


if __name__ == "__main__":
    main()
