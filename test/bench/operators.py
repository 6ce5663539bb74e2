"""One case for each operator, at two sizes of window: the cost of a row must not follow them."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from . import loads
from .checks import WrongResult, digest
from .events import ROWS_PER_EVENT_SECOND, Events, batches
from .report import line, table_header
from .server import Server

SIZES = (20_000, 200_000)
TIMED_ROWS = 200_000
MAX_GROWTH = 1.3

COLUMNS = {
    "operator": 30,
    **{f"rows/s at {size:,}": 17 for size in SIZES},
    "ratio": 5,
    "verdict": 7,
    **{f"MB at {size:,}": 13 for size in SIZES},
}


@dataclass(frozen=True)
class OtherEvents(Events):
    """At the same times as Events, with other keys and values."""

    def row(self, i: str) -> str:
        key = f"mod(hashint4({i} + 1000000000) & 2147483647, {self.keys})"
        return f"{key}, mod({i}, 1000), {self.time(i)}"


@dataclass(frozen=True)
class Case:
    """Queries q0, q1 and so on, in which {a} and {b} are the windows and {size} their range."""

    label: str
    queries: list[str]
    # With a number, the groups grow with the window. Otherwise the number of keys does.
    keys: int | None = None
    rows_per_key: int = 1
    # Plain SQL for a query, by its number, where its own text will not do. {all} is all of a.
    plain: dict[int, str] = field(default_factory=dict)
    setup: str = ""

    def events(self, size: int) -> dict[str, Events]:
        keys = self.keys or size // self.rows_per_key
        if any("{b}" in query for query in self.queries):
            return {"a": Events(keys), "b": OtherEvents(keys)}
        return {"a": Events(keys)}


SESSIONS = """
    SELECT k, count(*) FROM (
        SELECT *, count(*) FILTER (WHERE starts) OVER (PARTITION BY k ORDER BY ts) AS session FROM (
            SELECT *, ts - lag(ts) OVER (PARTITION BY k ORDER BY ts) >= '{size}' AS starts
            FROM {all} x) marked) numbered
    GROUP BY k, session HAVING max(ts) + '{size}' <= (SELECT max(ts) FROM {all} x)"""

CASES = {
    "join": Case(
        "equality join of two streams",
        ["SELECT k, x.v, y.v AS w FROM {a} x JOIN {b} y USING (k)"],
    ),
    "three-way": Case(
        "join of three windows",
        ["SELECT k, x.v, y.v AS w, z.ts FROM {a} x JOIN {b} y USING (k) JOIN {a} z USING (k)"],
    ),
    "band": Case(
        "band join, no equality",
        ["SELECT x.v, y.v AS w FROM {a} x JOIN {b} y ON y.k BETWEEN x.k AND x.k + 1"],
        plain={
            0: "SELECT x.v, y.v AS w FROM {a} x CROSS JOIN generate_series(0, 1) step"
            " JOIN {b} y ON y.k = x.k + step"
        },
    ),
    "enrich": Case(
        "[Now] with a table of the size",
        ["SELECT RStream(k, v, name) FROM a [Now] JOIN names USING (k)"],
        plain={0: "SELECT k, v, name FROM {all} x JOIN names USING (k)"},
        setup="INSERT INTO names SELECT k, 'name ' || k FROM generate_series(0, {rows} - 1) k",
    ),
    "left-join": Case(
        "left join", ["SELECT k, x.v, y.v AS w FROM {a} x LEFT JOIN {b} y USING (k)"]
    ),
    "not-exists": Case(
        "NOT EXISTS",
        ["SELECT k, v FROM {a} x WHERE NOT EXISTS (SELECT FROM {b} y WHERE y.k = x.k)"],
    ),
    "distinct": Case("DISTINCT", ["SELECT DISTINCT k FROM {a} x"], rows_per_key=2),
    "except": Case("EXCEPT ALL", ["SELECT k FROM {a} x EXCEPT ALL SELECT k FROM {b} y"]),
    "top-n": Case(
        "top 3 for each of 100 keys",
        [
            "SELECT k, v, place FROM (SELECT k, v,"
            " row_number() OVER (PARTITION BY k ORDER BY v DESC, ts) AS place FROM {a} x) ranked"
            " WHERE place <= 3"
        ],
        keys=100,
    ),
    "window-function": Case(
        "lag() over 10 rows a key",
        ["SELECT k, v - lag(v) OVER (PARTITION BY k ORDER BY ts) AS change FROM {a} x"],
        rows_per_key=10,
    ),
    "count-distinct": Case(
        "count(DISTINCT), 100 keys", ["SELECT k, count(DISTINCT v) FROM {a} x GROUP BY k"], keys=100
    ),
    "stddev": Case("stddev, 100 keys", ["SELECT k, stddev(v) FROM {a} x GROUP BY k"], keys=100),
    "session": Case(
        "Session with a gap of the size",
        ["SELECT RStream(k, count(*)) FROM a [Partition By k Session {size}] GROUP BY k"],
        plain={0: SESSIONS},
    ),
    "network": Case(
        "network of two levels",
        [
            "SELECT k, count(*) AS n, sum(v) AS total FROM {a} x GROUP BY k",
            "SELECT n, count(*), sum(total) FROM q0 GROUP BY n",
        ],
        rows_per_key=10,
    ),
    "sharing": Case(
        "50 queries over one window",
        [f"SELECT k, sum(v) FROM {{a}} x WHERE v >= {least} GROUP BY k" for least in range(50)],
        keys=100,
    ),
}


def header() -> str:
    return table_header(COLUMNS)


def run(server: Server, runs: int, names: list[str]) -> Iterator[str]:
    """The table's lines. The ratio is what a row costs at the greater size over the lesser."""
    for name in names:
        samples = [[_measure(server, CASES[name], size) for size in SIZES] for _ in range(runs)]
        rates = [statistics.median(rate for rate, _ in s) for s in zip(*samples, strict=True)]
        ratio = rates[0] / rates[1]
        cells = [CASES[name].label, *(f"{rate:,.0f}" for rate in rates), f"{ratio:.2f}"]
        cells.append("met" if ratio <= MAX_GROWTH else "missed")
        cells += [f"{memory / 1e6:.1f}" for _, memory in samples[-1]]
        yield line(cells, COLUMNS)


def _span(size: int) -> str:
    return f"{size * 1000 // ROWS_PER_EVENT_SECOND} Milliseconds"


def _measure(server: Server, case: Case, size: int) -> tuple[float, int]:
    """Rows a second into full windows, and the bytes that the queries then hold."""
    streams = case.events(size)
    rows = range(size + TIMED_ROWS // len(streams))
    server.execute("CREATE SCHEMA operators; SET search_path = operators")
    _create(server, case, size)
    send_in_turns(server, streams, rows[:size])
    server.execute("CHECKPOINT")
    seconds = send_in_turns(server, streams, rows[size:])
    (memory,) = server.row("SELECT sum(memory_bytes)::bigint FROM stream.queries")
    _check(server, case, size, rows)
    server.execute("DROP SCHEMA operators CASCADE; RESET search_path")
    return TIMED_ROWS / seconds, memory


def _create(server: Server, case: Case, size: int) -> None:
    server.execute("CREATE TABLE names (k int PRIMARY KEY, name text)")
    server.execute(case.setup.format(rows=size))
    windows = {}
    for stream, events in case.events(size).items():
        options = "WITH (time_column = 'ts')"
        server.execute(f"CREATE TABLE {stream} ({events.columns}) USING stream {options}")
        windows[stream] = f"{stream} [Range {_span(size)}]"
    for number, query in enumerate(case.queries):
        cql = query.format(size=_span(size), **windows)
        server.execute("SELECT stream.create_query(%s, %s)", f"q{number}", cql)


def send_in_turns(server: Server, streams: dict[str, Events], rows: range) -> float:
    """The streams take turns. Returns the seconds until the results have the last row."""
    senders = [
        (stream, loads.copy(server, events, batch))
        for batch in batches(rows, loads.COPY_ROWS)
        for stream, events in streams.items()
    ]
    start = time.perf_counter()
    for stream, send in senders:
        send(stream)
    for stream, events in streams.items():
        server.execute(f"SELECT stream.advance('{stream}', {events.time(str(rows[-1]))})")
    server.execute("SELECT stream.sync(timeout => '10 minutes')")
    return time.perf_counter() - start


def _check(server: Server, case: Case, size: int, rows: range) -> None:
    """A query that reads another is checked over that one's result, itself checked before."""
    streams = case.events(size)
    relations = {"size": _span(size), "all": f"({streams['a'].select(rows)})"}
    for stream, events in streams.items():
        relations[stream] = f"{stream}_window"
        server.execute(f"CREATE UNLOGGED TABLE {stream}_window AS {events.select(rows[-size:])}")
    for number, query in enumerate(case.queries):
        actual = digest(server, f"TABLE q{number}")
        expected = digest(server, case.plain.get(number, query).format(**relations))
        if actual != expected:
            raise WrongResult(
                f"{case.label}: q{number} has (rows, hash) {actual}; plain SQL has {expected}"
            )
