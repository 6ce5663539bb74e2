"""The continuous queries under test, each with the plain SQL that says what it must return."""

from dataclasses import dataclass

from .events import ROWS_PER_EVENT_SECOND

WINDOW_SECONDS = 60
WINDOW_ROWS = WINDOW_SECONDS * ROWS_PER_EVENT_SECOND


@dataclass(frozen=True)
class Query:
    select_list: str
    clauses: str
    windowed: bool = False
    is_stream: bool = False

    def cql(self, stream: str) -> str:
        select_list = f"IStream({self.select_list})" if self.is_stream else self.select_list
        window = f"[Range {WINDOW_SECONDS} Seconds]" if self.windowed else ""
        return f"SELECT {select_list} FROM {stream} {window} {self.clauses}"

    def sql(self, relation: str) -> str:
        return f"SELECT {self.select_list} FROM {relation} {self.clauses}"


TOTALS = Query("k, count(*) AS n, sum(v) AS total, avg(v) AS mean", "GROUP BY k")
WINDOW = Query(f"{TOTALS.select_list}, min(v) AS low, max(v) AS high", "GROUP BY k", windowed=True)
# Passes one row in a hundred.
FILTER = Query("k, v", "WHERE v < 10", is_stream=True)
