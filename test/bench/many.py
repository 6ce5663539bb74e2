"""W5: many queries over one stream, which differ in a filter's constant."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from . import loads
from .checks import WrongResult, digest
from .events import Events
from .queries import TOTALS
from .report import Result, interleave
from .server import Server
from .sides import Heap, Side, Stream
from .throughput import TIMED_ROWS, timed

VALUES = 1000  # v is from 0 to 999


@dataclass
class ManyQueries(Stream):
    """Each query takes its own stretch of v, so that together they take every row."""

    count: int = 1

    def condition(self, number: int) -> str:
        width = VALUES // self.count
        low = number * width
        return f"v = {low}" if width == 1 else f"v >= {low} AND v < {low + width}"

    def create(self) -> None:
        self.server.execute(f"CREATE TABLE {self.table} ({self.events.columns}) USING stream")
        for number in range(self.count):
            query = replace(self.query, clauses=f"WHERE {self.condition(number)} GROUP BY k")
            cql = query.cql(self.table)
            self.server.execute("SELECT stream.create_query(%s, %s)", f"w5_{number}", cql)
        self.settle()

    def check(self, rows: range) -> None:
        parts = (f"SELECT {number}, * FROM w5_{number}" for number in range(self.count))
        plain = (
            f"SELECT v / {VALUES // self.count}, {self.query.select_list}"
            f" FROM ({self.events.select(rows)}) ev GROUP BY 1, k"
        )
        actual, expected = (
            digest(self.server, " UNION ALL ".join(parts)),
            digest(self.server, plain),
        )
        if actual != expected:
            raise WrongResult(f"the views have (rows, hash) {actual}; plain SQL has {expected}")

    def drop(self) -> None:
        self.server.execute(f"DROP TABLE {self.table} CASCADE")
        self.settle()


def w5(server: Server, runs: int) -> Iterator[Result]:
    """100 and 1,000 queries like W1's, each with a filter of its own"""
    rows = range(TIMED_ROWS)
    send = loads.copy(server, Events(), rows)

    def measure(side: Side) -> list[float]:
        with side.installed():
            seconds = timed(side, send)
            if isinstance(side, ManyQueries):
                side.check(rows)
        return [len(rows) / seconds]

    for count, target in ((100, 0.8), (1000, 0.5)):
        sides = [ManyQueries(server, Events(), TOTALS, count=count), Heap(server, Events(), TOTALS)]
        yield Result(f"W5 {count:,} queries", "rows/s", interleave(sides, runs, measure)[0], target)
