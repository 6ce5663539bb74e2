"""Lookups in retained rows, each beside a scan that finds the same."""

import os
import statistics
import struct
import time
from collections.abc import Iterator

from .checks import WrongResult
from .loads import COPY_ROWS
from .report import line, table_header
from .server import Server

ROWS = int(os.environ.get("LOOKUP_ROWS", 100_000_000))
COMMITS = int(os.environ.get("LOOKUP_COMMITS", 500_000))
KEYS = 1_000_000
COLUMNS = {"lookup": 52, "rows": 8, "ms": 9, "scan ms": 9, "× faster": 8}
CREATE = """CREATE TABLE kept (k int, t bigint) USING stream
            WITH (time_column = 't', storage_key = 'k', retention = '1 day')"""

# Each is a label, what follows FROM, and the same rows as a condition.
Case = tuple[str, str, str]


def lookup(server: Server, runs: int) -> Iterator[str]:
    """by key and by time in 100,000,000 retained rows, against a scan"""
    yield table_header(COLUMNS)
    for size, load, last in (
        (f"{ROWS:,} rows", _copy, (ROWS - 1) // COPY_ROWS),
        (f"{COMMITS:,} commits", _commit_singly, COMMITS - 1),
    ):
        server.execute(CREATE)
        load(server)
        server.execute("SELECT stream.checkpoint()")
        cases = _cases(last)
        (scan_ms, _) = _time(server, _count(f"kept WHERE ({cases[0][2]}) IS TRUE"), 1)
        counts = ", ".join(f"count(*) FILTER (WHERE {condition})" for _, _, condition in cases)
        for (label, source, _), expected in zip(
            cases, server.row(f"SELECT {counts} FROM kept"), strict=True
        ):
            ms, found = _time(server, _count(source), runs)
            if found != expected:
                raise WrongResult(f"{label} finds {found} rows; a scan finds {expected}")
            figures = [f"{found:,}", f"{ms:.2f}", f"{scan_ms:,.0f}", f"{scan_ms / ms:,.0f}"]
            yield line([f"{size}: {label}", *figures], COLUMNS)
        server.execute("DROP TABLE kept")


def _cases(last: int) -> list[Case]:
    keys = [i * 7919 % KEYS for i in range(1, 11)]
    conditions = {
        "one key": f"k = {keys[0]}",
        "ten keys": f"k IN {tuple(keys)}",
        "a key that is absent": "k = -1",
        "a range of time": f"t BETWEEN {last // 2} AND {last // 2 + 1}",
    }
    return [(label, f"kept WHERE {test}", test) for label, test in conditions.items()] + [
        ("a one-off window", "kept TABLESAMPLE stream.window('Range 2')", f"t > {last - 2}")
    ]


def _count(source: str) -> str:
    return f"SELECT count(*) FROM {source}"


def _time(server: Server, sql: str, runs: int) -> tuple[float, int]:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        (count,) = server.row(sql)
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times), count


def _copy(server: Server) -> None:
    """Keys are scattered, and go round. The rows of a commit share a time."""
    header, trailer = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
    keys = [struct.pack("!hiii", 2, 4, i * 7919 % KEYS, 8) for i in range(KEYS)]
    cursor = server.connection.cursor()
    for commit, first in enumerate(range(0, ROWS, COPY_ROWS)):
        stamp = struct.pack("!q", commit)
        rows = stamp.join(keys[first % KEYS : first % KEYS + min(COPY_ROWS, ROWS - first)]) + stamp
        with cursor.copy("COPY kept FROM STDIN (FORMAT binary)") as stream:
            stream.write(header + rows + trailer)


def _commit_singly(server: Server) -> None:
    server.execute("SET synchronous_commit = off")
    server.execute(f"""DO $$ BEGIN FOR i IN 0..{COMMITS - 1} LOOP
        INSERT INTO kept VALUES (i::bigint * 7919 % {KEYS}, i); COMMIT; END LOOP; END $$""")
    server.execute("RESET synchronous_commit")
