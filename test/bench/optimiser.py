"""A filter whose best order of conditions changes with the data."""

import statistics
import time
from collections.abc import Iterator

from .checks import WrongResult
from .report import line, table_header
from .server import Server

COLUMNS = {"optimiser": 28, "rows/s": 10, "filter ms": 9, "tests for each row": 18}
ROWS = 400_000
TESTED = "a", "b", "c"
CONDITIONS = [f"{column} ~ 'yes.*[0-9]{{3}}$'" for column in TESTED]

# A sum can overflow, so no condition moves past this one.
SIDES = {
    "reordered": " AND ".join(CONDITIONS),
    "held in the written order": " AND n + 1 > 0 AND ".join(CONDITIONS),
}


def optimiser(server: Server, runs: int) -> Iterator[str]:
    """three conditions, each of which in turn rejects 99% of the rows"""
    yield table_header(COLUMNS)
    samples: dict[str, list[tuple[float, float, float]]] = {label: [] for label in SIDES}
    for _ in range(runs):
        for label, condition in SIDES.items():
            samples[label].append(_measure(server, condition))
    for label, figures in samples.items():
        rate, cost, tests = map(statistics.median, zip(*figures, strict=True))
        yield line([label, f"{rate:,.0f}", f"{cost:,.0f}", f"{tests:.2f}"], COLUMNS)


def _measure(server: Server, condition: str) -> tuple[float, float, float]:
    server.execute("CREATE TABLE drift (n int, a text, b text, c text) USING stream")
    query = f"SELECT count(*) FROM drift WHERE {condition}"
    server.execute("SELECT stream.create_query('passed', %s)", query)
    server.execute("SELECT stream.sync()")
    start = time.perf_counter()
    for rejecting in TESTED:
        values = ", ".join(
            f"CASE WHEN {column == rejecting} AND n % 100 > 0 THEN 'no ' ELSE 'yes ' END || n + 100"
            for column in TESTED
        )
        server.execute(f"INSERT INTO drift SELECT n, {values} FROM generate_series(1, {ROWS}) n")
    server.execute("SELECT stream.sync('5 minutes')")
    seconds = time.perf_counter() - start
    rows = ROWS * len(TESTED)
    if (passed := server.row("TABLE passed")[0]) != rows // 100:
        raise WrongResult(f"{passed} rows passed, not {rows // 100}")
    (cost,) = server.row("SELECT cost_ms FROM stream.operators WHERE kind = 'filter'")
    (tests,) = server.row("SELECT sum(rows_in)::int FROM stream.conditions WHERE condition ~ '~'")
    server.execute("DROP TABLE drift CASCADE")
    return rows / seconds, cost, tests / rows
