"""A network that is offered three times what it can take, with and without QoS graphs."""

import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from .listener import CHANNEL, listen
from .report import line, table_header
from .server import Server

COLUMNS = {"qos": 52, "measured": 10, "target": 8, "verdict": 7}
OVERLOAD = 3
COMMITS_PER_SECOND = 100
SECONDS = 20
SECONDS_WITHOUT_GRAPHS = 5  # it takes three times as long to catch up
TOLERATED_MS = 100
DELAY = json.dumps([[0, 1], [TOLERATED_MS / 1000, 1], [1, 0]])
GRAPHS = {
    "random": "delivery => '[[0, 0], [1, 1]]'",
    "value": "value => '[[0, 0], [1, 1]]', value_of => 'v'",
}

# The first row of each commit is an alert. A tenth of the rows have three fifths of the value.
INSERT = """
    INSERT INTO events
    SELECT id, ((hashint8(id) & 65535) / 65536::float8) ^ 8, CASE i WHEN 0 THEN %(commit)s END
    FROM generate_series(0, %(rows)s::int - 1) i,
         LATERAL (SELECT %(commit)s::int * %(rows)s::int8 + i AS id) _"""
QUERIES = {
    "scores": "SELECT id, v, md5(repeat(id::text, 1500)) AS score FROM events",
    "totals": "SELECT id % 100 AS k, count(*) AS n FROM events GROUP BY 1",
    "suspects": "SELECT id, alert FROM events WHERE alert IS NOT NULL",
    "alerts": "SELECT alert FROM suspects",
}


@dataclass(order=True)
class Outcome:
    """The median run is that of the first field."""

    p99_ms: float
    writer_p99_ms: float  # the part of that which passed before the commit returned
    rows_lost: int  # by the outputs that permit no shedding
    rows_kept: float  # by the one that does, as a share
    utility_kept: float


def qos(server: Server, runs: int) -> Iterator[str]:
    """alerts and load shedding at three times a network's capacity"""
    capacity = _capacity(server)
    rows = round(OVERLOAD * capacity / COMMITS_PER_SECOND)
    plain = _offer(server, rows, SECONDS_WITHOUT_GRAPHS, None)
    shed = {
        name: sorted(_offer(server, rows, SECONDS, graph) for _ in range(runs))[runs // 2]
        for name, graph in GRAPHS.items()
    }
    gain = shed["value"].utility_kept / shed["random"].utility_kept

    yield table_header(COLUMNS)
    yield _line("capacity, rows/s", f"{capacity:,.0f}")
    yield _line(f"no graphs: alerts' p99 in {SECONDS_WITHOUT_GRAPHS} s, ms", f"{plain.p99_ms:,.0f}")
    for name, outcome in shed.items():
        on_time = outcome.p99_ms <= TOLERATED_MS
        yield _line(
            f"{name}: alerts' p99, ms", f"{outcome.p99_ms:.0f}", f"≤ {TOLERATED_MS}", on_time
        )
        yield _line(f"{name}: the writer's own p99, ms", f"{outcome.writer_p99_ms:.0f}")
        yield _line(f"{name}: rows that other outputs lost", str(outcome.rows_lost), "0", True)
        yield _line(f"{name}: rows kept", f"{outcome.rows_kept:.0%}")
        yield _line(f"{name}: utility kept", f"{outcome.utility_kept:.0%}")
    yield _line("utility kept by value / at random", f"{gain:.1f}", "≥ 2", gain >= 2)


@contextmanager
def _network(server: Server) -> Iterator[None]:
    server.execute("CREATE TABLE events (id bigint, v float8, alert int) USING stream")
    for name, query in QUERIES.items():
        channel = CHANNEL if name == "alerts" else None
        server.execute("SELECT stream.create_query(%s, %s, notify => %s)", name, query, channel)
    server.execute("SELECT stream.sync()")
    yield
    server.execute("DROP TABLE events CASCADE")


def _capacity(server: Server) -> float:
    """The rows that the network takes in a second, when they come faster than that."""
    rows, commits = 2000, 100
    with _network(server):
        start = time.perf_counter()
        for commit in range(commits):
            server.connection.execute(INSERT, {"commit": commit, "rows": rows})
        server.execute("SELECT stream.sync('10 minutes')")
        return rows * commits / (time.perf_counter() - start)


def _offer(server: Server, rows: int, seconds: int, graph: str | None) -> Outcome:
    """An alert's delay runs from when its commit was due, so a writer's wait is part of it."""
    commits = seconds * COMMITS_PER_SECOND
    written = {}

    with _network(server), listen(server, timeout=60) as payloads, ThreadPoolExecutor(1) as pool:
        if graph is not None:
            server.execute("SELECT stream.set_qos('alerts', delay => %s)", DELAY)
            server.execute(f"SELECT stream.set_qos('scores', {graph})")
            server.execute("SELECT stream.sync()")
        heard = pool.submit(lambda: [(time.perf_counter(), p) for p in islice(payloads, commits)])
        start = time.perf_counter()
        for commit in range(commits):
            time.sleep(max(start + commit / COMMITS_PER_SECOND - time.perf_counter(), 0))
            server.connection.execute(INSERT, {"commit": commit, "rows": rows}, prepare=True)
            written[commit] = time.perf_counter()
        server.execute("SELECT stream.sync('10 minutes')")
        alerts = {json.loads(payload)["row"]["alert"]: at for at, payload in heard.result()}
        counted, kept, shed, utility = server.row("""
            SELECT (SELECT sum(n)::bigint FROM totals), count(*),
                   (SELECT rows_shed FROM stream.queries WHERE name = 'scores'::regclass),
                   sum(v) / (SELECT sum(v) FROM events)
            FROM scores""")

    sent = commits * rows
    lost = sent - counted + commits - len(alerts)
    if lost != 0 or kept + shed != sent:
        raise AssertionError(f"of {sent} rows, {kept} were kept, {shed} shed and {lost} lost")
    return Outcome(_p99_ms(alerts, start), _p99_ms(written, start), lost, kept / sent, utility)


def _p99_ms(times: dict[int, float], start: float) -> float:
    delays = [at - start - commit / COMMITS_PER_SECOND for commit, at in times.items()]
    return 1000 * statistics.quantiles(delays, n=100)[98]


def _line(label: str, measured: str, target: str = "", is_met: bool | None = None) -> str:
    verdict = "" if is_met is None else "met" if is_met else "missed"
    return line([label, measured, target, verdict], COLUMNS)
