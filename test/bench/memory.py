"""What a group and a window's row take, by the queries' memory_bytes."""

from collections.abc import Iterator

from . import loads
from .breadth import over
from .checks import check_result
from .events import Events
from .queries import TOTALS, WINDOW, Query
from .report import line, table_header
from .server import Server
from .sides import Stream

COLUMNS = {"memory": 44, "bytes each": 10, "target": 6, "verdict": 7}
GROUP_BYTES = 128
WINDOW_FACTOR = 1.5
ROWS = 2_000_000


def memory(server: Server, runs: int) -> Iterator[str]:
    """the bytes of a group of W1, and of a row in a window"""
    yield table_header(COLUMNS)
    for keys in (100_000, 1_000_000):
        held, groups = _load(Stream(server, Events(keys), TOTALS), ROWS)
        yield _line(f"a group of W1, {keys:,} keys", held / groups, GROUP_BYTES)

    # With few keys, nearly all is the window's. Only a Range uses ts.
    counts = Query("k, count(*), count(v)", "GROUP BY k", windowed=True)
    everything = "{all} x"
    total = Query("count(k) AS keys, sum(v)", "")
    for label, events, query, columns in (
        ("W3", Events(), WINDOW, "k v ts"),
        ("[Range], text keys", Events(100, "text"), counts, "k v ts"),
        ("[Range], uuid and numeric", Events(100, "uuid", "numeric"), counts, "k v ts"),
        ("[Rows]", Events(), over(f"Rows {ROWS}", everything, total), "k v"),
        (
            "[Partition By Rows]",
            Events(),
            over("Partition By k Rows 999", everything, total),
            "k v",
        ),
    ):
        held, _ = _load(Stream(server, events, query, event_time=True), ROWS)
        sizes = " + ".join(f"pg_column_size({column})" for column in columns.split())
        server.execute(f"CREATE TEMP TABLE sample AS {events.select(range(10_000))}")
        (width,) = server.row(f"SELECT avg({sizes})::float8 FROM sample")
        server.execute("DROP TABLE sample")
        yield _line(f"a window's row, {label}", held / ROWS, WINDOW_FACTOR * width)


def _load(stream: Stream, count: int) -> tuple[int, int]:
    """The query's bytes and its view's rows, after that many rows."""
    with stream.installed():
        loads.copy(stream.server, stream.events, range(count))(stream.table)
        stream.settle()
        check_result(stream, range(count))
        held, rows = stream.server.row(
            f"SELECT memory_bytes, (SELECT count(*) FROM {stream.result}) FROM stream.queries"
        )
    return held, rows


def _line(label: str, size: float, target: float) -> str:
    verdict = "met" if size <= target else "missed"
    return line([label, f"{size:.1f}", f"≤ {target:.0f}", verdict], COLUMNS)
