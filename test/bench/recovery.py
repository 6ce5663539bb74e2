"""How long a large window takes to come back after a crash, beside a COPY of its rows."""

import os
import statistics
import time
from collections.abc import Iterator

from . import loads
from .checks import WrongResult, digest
from .events import ROWS_PER_EVENT_SECOND, Events, batches
from .queries import WINDOW, Query
from .report import Result
from .server import Server
from .sides import Heap

ROWS = int(os.environ.get("RECOVERY_ROWS", 10_000_000))
# The worst time to crash is just before a checkpoint is due.
FURTHER_WINDOWS = 3
TARGET = 2.0

EVENTS = Events()
QUERIES = {"aggregate": WINDOW, "all rows": Query("k, v, ts", "")}


def recovery(server: Server, runs: int) -> Iterator[Result]:
    """from a crash until a window of 10,000,000 rows is back, against a COPY of them"""
    copy_ms = statistics.median(_copy_ms(server) for _ in range(runs))
    for name, query in QUERIES.items():
        for stage, rows in _stages(server, query):
            expected = digest(server, query.sql(f"({EVENTS.select(rows)}) ev"))
            figures = {"stream": statistics.median(_recovery_ms(server) for _ in range(runs))}
            if (actual := digest(server, "TABLE recovered")) != expected:
                raise WrongResult(f"{name} has (rows, hash) {actual}; plain SQL has {expected}")
            yield Result(f"recovery, {name}, {stage}", "ms", figures | {"heap": copy_ms}, TARGET)


def _copy_ms(server: Server) -> float:
    send = loads.copy(server, EVENTS, range(ROWS))
    heap = Heap(server, EVENTS, WINDOW)
    with heap.installed():
        server.execute("CHECKPOINT")
        start = time.perf_counter()
        send(heap.table)
        return (time.perf_counter() - start) * 1000


def _stages(server: Server, query: Query) -> Iterator[tuple[str, range]]:
    """Brings the query to each state that is to be recovered, and gives the window's rows."""
    window = f"feed [Range {ROWS * 1000 // ROWS_PER_EVENT_SECOND} Milliseconds]"
    server.execute(f"CREATE TABLE feed ({EVENTS.columns}) USING stream WITH (time_column = 'ts')")
    server.execute("SELECT stream.create_query('recovered', %s)", query.sql(window))
    loads.copy(server, EVENTS, range(ROWS))("feed")
    yield "log alone", range(ROWS)

    server.execute("SELECT stream.checkpoint()")
    yield "checkpoint", range(ROWS)

    further = range(ROWS, (1 + FURTHER_WINDOWS) * ROWS)
    for batch in batches(further, loads.COPY_ROWS):
        server.execute(f"INSERT INTO feed {EVENTS.select(batch)}")
    yield f"{FURTHER_WINDOWS} windows later", further[-ROWS:]

    server.execute("DROP TABLE feed CASCADE")


def _recovery_ms(server: Server) -> float:
    """The server's start counts, but not its replay of WAL, which a plain table needs too."""
    sync = "SELECT stream.sync(timeout => '10 minutes')"
    server.execute(sync)
    server.execute("CHECKPOINT")
    server.cluster.stop("immediate")
    start = time.perf_counter()
    server.start()
    server.execute(sync)
    return (time.perf_counter() - start) * 1000
