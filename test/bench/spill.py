"""Queries with ten times the state that their budget holds, beside the same in memory."""

import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import loads
from .checks import WrongResult, digest
from .events import Events
from .queries import WINDOW, WINDOW_ROWS, WINDOW_SECONDS
from .report import line, table_header
from .server import Server

COLUMNS = {
    "spill": 30,
    "state MB": 8,
    "budget MB": 9,
    "rows/s in memory": 16,
    "rows/s spilled": 14,
    "ratio": 5,
    "target": 6,
    "verdict": 7,
    "peak RssAnon MB": 15,
    "peak RssFile MB": 15,
}
STATE_PER_BUDGET = 10
SAMPLE_SECONDS = 0.02


@dataclass(frozen=True)
class Case:
    label: str
    events: Events
    # {} is the stream's window, which is full after `fill` rows.
    query: str
    window: str
    fill: int
    timed: int
    target: float | None = None


CASES = [
    # Here the groups fit in the budget. In W3 itself they are twice its size, and spill too.
    Case(
        "W3, 1,000 keys, 120 seconds",
        Events(1000),
        WINDOW.sql("{} x"),
        f"Range {2 * WINDOW_SECONDS} Seconds",
        2 * WINDOW_ROWS,
        1_000_000,
        0.5,
    ),
    Case(
        "W3",
        Events(),
        WINDOW.sql("{} x"),
        f"Range {WINDOW_SECONDS} Seconds",
        WINDOW_ROWS,
        1_000_000,
        0.5,
    ),
    Case(
        "join on random keys",
        Events(4_000_000),
        "SELECT count(*), sum(x.v - y.v) FROM {} x JOIN {} y USING (k)",
        "Rows 1000000",
        1_000_000,
        100_000,
    ),
    Case(
        "GROUP BY random keys",
        Events(4_000_000),
        "SELECT k, count(*), sum(v) FROM {} x GROUP BY k HAVING count(*) > 5",
        "Range Unbounded",
        2_000_000,
        200_000,
    ),
]


def spill(server: Server, runs: int) -> Iterator[str]:
    """a window, a join and a GROUP BY with ten times the state of their memory budget"""
    yield table_header(COLUMNS)
    for case in CASES:
        yield _compare(server, case, runs)


def _compare(server: Server, case: Case, runs: int) -> str:
    """One query runs in memory, and then goes on from there under the budget."""
    options = "WITH (time_column = 'ts')"
    server.execute(f"CREATE TABLE spilling ({case.events.columns}) USING stream {options}")
    cql = case.query.replace("{}", f"spilling [{case.window}]")
    server.execute("SELECT stream.create_query('spilled', %s)", cql)
    rows = range(case.fill + (2 * runs + 1) * case.timed)
    turns = [rows[start : start + case.timed] for start in rows[case.fill :: case.timed]]
    _rate(server, case, rows[: case.fill])
    free = statistics.median(_rate(server, case, turn) for turn in turns[:runs])

    (state,) = server.row("SELECT memory_bytes FROM stream.queries")
    budget = state // STATE_PER_BUDGET
    _reconfigure(server, f"SET stream.max_query_memory = {budget // 1024}")
    # A new worker has no memory left from before, and the first turn is for it to recover.
    server.execute(
        "SELECT stream.checkpoint(); SELECT pg_terminate_backend(pid) FROM stream.worker"
    )
    _rate(server, case, turns[runs])
    with ThreadPoolExecutor(1) as thread:
        (pid,) = server.row("SELECT pid FROM stream.worker")
        rates = thread.submit(lambda: [_rate(server, case, turn) for turn in turns[runs + 1 :]])
        samples = [_resident(pid)]
        while not rates.done():
            time.sleep(SAMPLE_SECONDS)
            samples.append(_resident(pid))
    spilled = statistics.median(rates.result())
    _check(server, case, rows)
    server.execute("DROP TABLE spilling CASCADE")
    _reconfigure(server, "RESET stream.max_query_memory")

    cells = [case.label, f"{state / 1e6:.0f}", f"{budget / 1e6:.1f}"]
    cells += [f"{free:,.0f}", f"{spilled:,.0f}", f"{spilled / free:.2f}"]
    if case.target is None:
        cells += ["", ""]
    else:
        cells += [f"≥ {case.target:g}", "met" if spilled / free >= case.target else "missed"]
    return line(cells + [f"{max(kind) / 1e3:.0f}" for kind in zip(*samples, strict=True)], COLUMNS)


def _reconfigure(server: Server, change: str) -> None:
    server.execute(f"ALTER SYSTEM {change}")
    server.execute("SELECT pg_reload_conf()")


def _rate(server: Server, case: Case, rows: range) -> float:
    send = loads.copy(server, case.events, rows)
    server.execute("CHECKPOINT")
    start = time.perf_counter()
    send("spilling")
    server.execute("SELECT stream.sync(timeout => '10 minutes')")
    return len(rows) / (time.perf_counter() - start)


def _resident(pid: int) -> list[int]:
    status = Path(f"/proc/{pid}/status").read_text()
    return [int(size) for size in re.findall(r"Rss(?:Anon|File):\s*(\d+)", status)]


def _check(server: Server, case: Case, rows: range) -> None:
    (spilled,) = server.row("SELECT spilled_bytes FROM stream.queries")
    if spilled == 0:
        raise WrongResult(f"{case.label}: nothing has spilled")
    held = rows if "Unbounded" in case.window else rows[-case.fill :]
    actual = digest(server, "TABLE spilled")
    expected = digest(server, case.query.replace("{}", f"({case.events.select(held)})"))
    if actual != expected:
        raise WrongResult(f"{case.label} has (rows, hash) {actual}; plain SQL has {expected}")
