"""The example's queries and input, and what plain SQL makes of them."""

import functools
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from ..checks import WrongResult

Connection = psycopg.Connection[Any]

EXAMPLE = Path(__file__).parents[3] / "docs/examples/nexmark"
CACHE = Path(os.environ.get("STREAM_EXT_CACHE", f"/var/tmp/stream_ext-{os.geteuid()}")) / "nexmark"
BID_COLUMNS = "auction, bidder, price, channel, url, date_time, extra"
# Each stream, and the events that it gets.
SOURCES = {"person": "person", "auction": "auction", "bid": "bid", "arriving_bid": "bid"}
COMMIT_EVENTS = 20_000


@dataclass(frozen=True)
class Query:
    name: str
    cql: str
    into_table: str | None

    @property
    def streams(self) -> list[str]:
        return [s for s in SOURCES if re.search(rf"(FROM|JOIN) {s}\b", self.cql)]

    @property
    def result(self) -> str:
        """A SELECT of what must equal the view of this name in expected.sql."""
        if "arriving_bid" in self.streams:
            return f"SELECT bidder, sum(bids)::bigint FROM {self.name} GROUP BY bidder"
        return f"TABLE {self.into_table or self.name}"

    def create(self, connection: Connection, replay: bool = False) -> None:
        call = "SELECT stream.create_query(%s, %s, into_table => %s, replay => %s)"
        connection.execute(call, [self.name, self.cql, self.into_table, replay])


QUERIES = {
    name: Query(name, cql, into_table or None)
    for name, cql, into_table in re.findall(
        r"create_query\('(\w+)', \$\$(.*?)\$\$(?:, into_table => '(\w+)')?\);",
        (EXAMPLE / "queries.sql").read_text(),
        re.DOTALL,
    )
}


def create_schema(connection: Connection, unlogged: bool = False) -> None:
    sql = (EXAMPLE / "schema.sql").read_text()
    connection.execute(sql.replace("CREATE TABLE", "CREATE UNLOGGED TABLE") if unlogged else sql)


def generate(directory: Path, events: int, rate: int) -> None:
    options = [f"--events={events}", f"--rate={rate}"]
    subprocess.run([sys.executable, EXAMPLE / "events.py", directory, *options], check=True)


def cached_files(events: int, rate: int) -> Path:
    version = hashlib.sha256((EXAMPLE / "events.py").read_bytes()).hexdigest()[:8]
    directory = CACHE / f"{events}-{rate}-{version}"
    if not directory.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            generate(Path(scratch, "events"), events, rate)
            Path(scratch, "events").rename(directory)
    return directory


def digest(connection: Connection, select: str) -> Any:
    """The number of rows and a hash of them, whatever their order."""
    summary = f"SELECT count(*), sum(hash_record_extended(r, 0)) FROM ({select}) r"
    return connection.execute(summary).fetchone()


class Input:
    """Generated events, held in the plain tables of a database that has the example's schema."""

    def __init__(self, connection: Connection, files: Path, scratch: Path, rate: int) -> None:
        self.connection = connection
        self._scratch = scratch
        self._commit_span = f"{COMMIT_EVENTS * 1000 // rate} milliseconds"
        connection.execute((EXAMPLE / "expected.sql").read_text())
        tables = {"person": "person", "auction": "auction", "bid": f"arrived_bid ({BID_COLUMNS})"}
        for source, table in tables.items():
            with (
                connection.cursor().copy(f"COPY plain.{table} FROM STDIN (FORMAT csv)") as copy,
                (files / f"{source}.csv").open("rb") as file,
            ):
                while block := file.read(1 << 20):
                    copy.write(block)
            connection.execute(f"CREATE INDEX ON plain.{table.split()[0]} USING brin (date_time)")
        connection.execute("ANALYZE plain.person, plain.auction, plain.arrived_bid")
        connection.execute("SET work_mem = '1GB'; SET jit = off")
        self.first, self.last = connection.execute(
            "SELECT (SELECT min(date_time) FROM plain.person), max(date_time) FROM plain.bid"
        ).fetchall()[0]
        self.expected = functools.cache(self._expected)
        self.payloads = functools.cache(self._payloads)

    def _expected(self, name: str, columns: str = "*") -> Any:
        return digest(self.connection, f"SELECT {columns} FROM plain.{name}")

    def export(self, source: str, columns: str, condition: str, copy_format: str) -> bytes:
        """Some of the events, in their order. By way of a file, as that is much the quickest."""
        table, order = ("arrived_bid", "arrival") if source == "bid" else (source, "id")
        select = f"SELECT {columns} FROM plain.{table} WHERE {condition} ORDER BY {order}"
        self.connection.execute(f"COPY ({select}) TO '{self._scratch}' (FORMAT {copy_format})")
        return self._scratch.read_bytes()

    def _payloads(self, source: str) -> list[bytes]:
        """The data of each binary COPY. No instant is divided between two."""
        spans = self.connection.execute(
            "SELECT since, since + span FROM CAST(%s AS interval) span,"
            " generate_series(%s, %s, span) since",
            [self._commit_span, self.first, self.last],
        )
        columns = BID_COLUMNS if source == "bid" else "*"
        return [
            self.export(source, columns, f"date_time >= '{a}' AND date_time < '{b}'", "binary")
            for a, b in spans
        ]

    def commits(self, streams: list[str]) -> list[tuple[str, bytes]]:
        rounds = zip(*(self.payloads(SOURCES[stream]) for stream in streams), strict=True)
        return [commit for payloads in rounds for commit in zip(streams, payloads, strict=True)]

    def close_windows(self, connection: Connection, streams: list[str]) -> None:
        for stream in streams:
            if stream == "arriving_bid":
                connection.execute("SELECT stream.mock_clock(now() + interval '1 minute')")
            else:
                advance = "SELECT stream.advance(%s, %s + interval '1 minute')"
                connection.execute(advance, [stream, self.last])

    def check(self, connection: Connection, query: Query) -> None:
        errors = connection.execute("SELECT error FROM stream.queries WHERE error IS NOT NULL")
        for (error,) in errors:
            raise WrongResult(f"{query.name}: {error}")
        self.compare(query.name, digest(connection, query.result))

    def compare(self, name: str, actual: object, columns: str = "*", who: str = "") -> None:
        if actual != (expected := self.expected(name, columns)):
            raise WrongResult(f"{who}{name} has (rows, hash) {actual}; plain SQL has {expected}")


def send(connection: Connection, commits: list[tuple[str, bytes]]) -> None:
    cursor = connection.cursor()
    for stream, payload in commits:
        with cursor.copy(f"COPY {stream} FROM STDIN (FORMAT binary)") as copy:
            copy.write(payload)
