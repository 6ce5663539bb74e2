"""How long a large window takes to come back after a crash, beside a COPY of its rows."""

import functools
import os
import statistics
import time
from collections.abc import Iterator

from . import loads
from .checks import WrongResult
from .events import ROWS_PER_EVENT_SECOND, Events
from .queries import WINDOW, Query
from .report import Result
from .server import Server
from .sides import Heap

ROWS = int(os.environ.get("RECOVERY_ROWS", 10_000_000))
COMMITS_PER_LOOK = 20
TARGET = 2.0
SYNC = "SELECT stream.sync(timeout => '10 minutes')"

EVENTS = Events()
QUERIES = {"aggregate": WINDOW, "all rows": Query("k, v, ts", "")}


def recovery(server: Server, runs: int) -> Iterator[Result]:
    """from a crash until a window of 10,000,000 rows is back, against a COPY of them"""
    copy_ms = statistics.median(_copy_ms(server) for _ in range(runs))
    for name, query in QUERIES.items():
        for stage, samples in _stages(server, query, runs):
            figures = {"stream": statistics.median(samples), "heap": copy_ms}
            yield Result(f"recovery, {name}, {stage}", "ms", figures, TARGET)


def _copy_ms(server: Server) -> float:
    send = loads.copy(server, EVENTS, range(ROWS))
    heap = Heap(server, EVENTS, WINDOW)
    with heap.installed():
        server.execute("CHECKPOINT")
        start = time.perf_counter()
        send(heap.table)
        return (time.perf_counter() - start) * 1000


def _stages(server: Server, query: Query, runs: int) -> Iterator[tuple[str, list[float]]]:
    """Brings the query to each state that is to be recovered, and gives the times."""
    window = f"feed [Range {ROWS * 1000 // ROWS_PER_EVENT_SECOND} Milliseconds]"
    server.execute(f"CREATE TABLE feed ({EVENTS.columns}) USING stream WITH (time_column = 'ts')")
    server.execute("SELECT stream.create_query('recovered', %s)", query.sql(window))
    loads.copy(server, EVENTS, range(ROWS))("feed")
    server.execute(SYNC)
    yield "log alone", [_recovery_ms(server) for _ in range(runs)]
    _check(server, query, ROWS)

    server.execute("SELECT stream.checkpoint()")
    yield "checkpoint", [_recovery_ms(server) for _ in range(runs)]
    _check(server, query, ROWS)

    sent, samples = ROWS, []
    for _ in range(runs):
        server.execute("SELECT stream.checkpoint()")
        sent = _feed_until_checkpoint(server, sent)
        samples.append(_recovery_ms(server))
    _check(server, query, sent)
    yield "next checkpoint due", samples

    server.execute("DROP TABLE feed CASCADE")


def _feed_until_checkpoint(server: Server, sent: int) -> int:
    """That is the worst time to crash, so the worker exits there. Returns the rows now sent."""
    server.execute("SELECT stream.inject_fault('checkpoint_deleted', 'exit', times => 1000)")
    worker = server.row("SELECT pid FROM stream.worker")
    while server.row("SELECT pid FROM stream.worker") == worker:
        for _ in range(COMMITS_PER_LOOK):
            server.execute(f"INSERT INTO feed {EVENTS.select(range(sent, sent + loads.COPY_ROWS))}")
            sent += loads.COPY_ROWS
    return sent


def _digest(server: Server, sql: str) -> object:
    return server.row(f"SELECT count(*), sum(hash_record_extended(r, 0)) FROM ({sql}) r")


@functools.cache
def _expected(server: Server, query: Query, sent: int) -> object:
    return _digest(server, query.sql(f"({EVENTS.select(range(sent - ROWS, sent))}) ev"))


def _check(server: Server, query: Query, sent: int) -> None:
    actual, expected = _digest(server, "TABLE recovered"), _expected(server, query, sent)
    if actual != expected:
        raise WrongResult(f"recovered has (rows, hash) {actual}; plain SQL has {expected}")


def _recovery_ms(server: Server) -> float:
    """The server's start counts, but not its replay of WAL, which a plain table needs too."""
    server.execute("CHECKPOINT")
    server.cluster.stop("immediate")
    start = time.perf_counter()
    server.start()
    server.execute(SYNC)
    return (time.perf_counter() - start) * 1000
