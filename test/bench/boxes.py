"""Each box beside the CQL that one would write for it. Both are checked against plain SQL."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from .checks import WrongResult, digest
from .events import Events
from .operators import OtherEvents, send_in_turns
from .report import line, table_header
from .server import Server

# The last row is at two seconds, on a boundary of every window here.
ROWS = range(200_001)
STREAMS = {"a": Events(), "b": OtherEvents()}
END = STREAMS["a"].time(str(ROWS[-1]))
COLUMNS = {"box": 16, "box rows/s": 11, "CQL rows/s": 11, "× CQL": 5}


@dataclass(frozen=True)
class Case:
    """The box's call, and CQL by the name of its result. Plain SQL is for the one named q_hot."""

    box: str
    cql: dict[str, str]
    # Empty for a random tenth of the input.
    plain: str
    streams: str = "a"


def _case(kind: str, arguments: str, cql: str, plain: str, streams: str = "a") -> Case:
    return Case(f"box_{kind}('q_hot', 'a', {arguments})", {"q_hot": cql}, plain, streams)


def _windows(size: str, step: str) -> str:
    ends = f"generate_series({END} - interval '2 s', {END}, '{step}') until"
    return f"plain_a JOIN {ends} ON ts < until AND ts >= until - interval '{size}'"


CASES = {
    "filter": _case(
        "filter",
        "'v > 900'",
        "SELECT * FROM a WHERE v > 900",
        "SELECT * FROM plain_a WHERE v > 900",
    ),
    "map": _case(
        "map", "'k, v * 2 AS w'", "SELECT k, v * 2 AS w FROM a", "SELECT k, v * 2 FROM plain_a"
    ),
    "drop": _case("drop", "90", "SELECT * FROM a Sample(10)", ""),
    "group by": Case(
        "box_group_by('q', 'a', ARRAY['cold', 'v < 100', 'hot', 'k < 1000'])",
        {
            "q_cold": "SELECT * FROM a WHERE v < 100",
            "q_hot": "SELECT * FROM a WHERE (v < 100) IS NOT TRUE AND k < 1000",
        },
        "SELECT * FROM plain_a WHERE v >= 100 AND k < 1000",
    ),
    "join": _case(
        "join",
        "'b', 'a.k = b.k', '10 Milliseconds'",
        "SELECT IStream(*) FROM a [Range 10001 Microseconds], b [Range 10001 Microseconds]"
        " WHERE a.k = b.k",
        "SELECT * FROM plain_a a JOIN plain_b b"
        " ON a.k = b.k AND b.ts BETWEEN a.ts - interval '10 ms' AND a.ts + interval '10 ms'",
        streams="ab",
    ),
    "slide": _case(
        "slide",
        "'sum(v)', 'Range 1 Second', '500 ms', 'k'",
        "SELECT RStream(k, sum(v)) FROM a [Range 1 Second Slide 500 ms] GROUP BY k",
        f"SELECT k, sum(v) FROM {_windows('1 s', '500 ms')} GROUP BY k, until",
    ),
    "tumble": _case(
        "tumble",
        "'sum(v)', 'Range 1 Second', 'k'",
        "SELECT RStream(k, sum(v)) FROM a [Range 1 Second Slide 1 Second] GROUP BY k",
        f"SELECT k, sum(v) FROM {_windows('1 s', '1 s')} GROUP BY k, until",
    ),
    "tumble by rows": _case(
        "tumble",
        "'sum(v)', 'Rows 1000'",
        "SELECT RStream(sum(v)) FROM a [Rows 1000 Slide 1000]",
        "SELECT sum(v) FROM (SELECT v, row_number() OVER (ORDER BY ts) - 1 AS n FROM plain_a) x"
        " GROUP BY n / 1000 HAVING count(*) = 1000",
    ),
    "latch": _case(
        "latch",
        "'count(*), sum(v)', 'Range 1 Second', 'k'",
        "SELECT IStream(k, count(*), sum(v)) FROM a [Range Unbounded Slide 1 Second] GROUP BY k",
        f"SELECT k, count(*), sum(v) FROM {_windows('1 day', '1 s')} GROUP BY k, until"
        " HAVING max(ts) >= until - interval '1 s'",
    ),
    "resample": _case(
        "resample",
        "'500 ms', 'previous', 'k'",
        "SELECT k, v, ts FROM IStream(SELECT k, v, Instant() AS ts"
        " FROM a [Partition By k Resample 500 ms Previous]) points",
        "SELECT DISTINCT ON (k, point) k, v, point FROM plain_a JOIN"
        f" generate_series({END} - interval '2 s', {END}, '500 ms') point ON ts <= point"
        " ORDER BY k, point, ts DESC",
    ),
}


def boxes(server: Server, runs: int) -> Iterator[str]:
    """each box beside the equivalent CQL"""
    server.execute("CREATE SCHEMA boxes; SET search_path = boxes")
    for stream, events in STREAMS.items():
        server.execute(f"CREATE UNLOGGED TABLE plain_{stream} AS {events.select(ROWS)}")
        server.execute(f"ANALYZE plain_{stream}")
    yield table_header(COLUMNS)
    for label, case in CASES.items():
        expected = digest(server, case.plain) if case.plain else None
        rates: dict[bool, list[float]] = {True: [], False: []}
        for run in range(runs):
            for as_box in (run % 2 == 0, run % 2 != 0):
                rates[as_box].append(_measure(server, case, as_box, expected))
        box, cql = (statistics.median(rates[as_box]) for as_box in (True, False))
        yield line([label, f"{box:,.0f}", f"{cql:,.0f}", f"{box / cql:.2f}"], COLUMNS)
    server.execute("DROP SCHEMA boxes CASCADE; RESET search_path")


def _measure(server: Server, case: Case, as_box: bool, expected: object) -> float:
    streams = {name: STREAMS[name] for name in case.streams}
    for name, events in streams.items():
        server.execute(f"CREATE TABLE {name} ({events.columns}) USING stream WITH (time_column=ts)")
    if as_box:
        server.execute(f"SELECT stream.{case.box}")
    else:
        for name, cql in case.cql.items():
            server.execute("SELECT stream.create_query(%s, %s)", name, cql)
    server.execute("SELECT stream.sync()")
    server.execute("CHECKPOINT")
    seconds = send_in_turns(server, streams, ROWS)
    if expected is None:
        _check_sample(server)
    elif (actual := digest(server, "TABLE q_hot")) != expected:
        side = case.box if as_box else case.cql["q_hot"]
        raise WrongResult(f"{side} has (rows, hash) {actual}; plain SQL has {expected}")
    server.execute(f"DROP TABLE {', '.join(streams)} CASCADE")
    return len(ROWS) * len(streams) / seconds


def _check_sample(server: Server) -> None:
    (rows,) = server.row("SELECT count(*) FROM q_hot")
    (strays,) = server.row("SELECT count(*) FROM (TABLE q_hot EXCEPT ALL TABLE plain_a) x")
    if strays > 0 or not 0.09 < rows / len(ROWS) < 0.11:
        raise WrongResult(f"the sample has {rows} rows, of which {strays} were never sent")
