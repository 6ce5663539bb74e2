"""Ways to send rows. Each builds its payloads beforehand, so that the timed client does little."""

import functools
from collections.abc import Callable
from typing import Protocol

from .events import Events, batches
from .server import Server

COPY_ROWS = 10_000
INSERT_ROWS = 1_000

# Sends the prepared rows to the table of that name.
Sender = Callable[[str], None]


class Load(Protocol):
    def __call__(self, server: Server, events: Events, rows: range, /) -> Sender: ...


def copy(
    server: Server, events: Events, rows: range, copy_format: str = "binary", size: int = COPY_ROWS
) -> Sender:
    payloads = [_copy_payload(server, events, batch, copy_format) for batch in batches(rows, size)]

    def send(table: str) -> None:
        cursor = server.connection.cursor()
        for payload in payloads:
            with cursor.copy(f"COPY {table} FROM STDIN (FORMAT {copy_format})") as stream:
                stream.write(payload)

    return send


text_copy = functools.partial(copy, copy_format="text")


def multi_row_insert(server: Server, events: Events, rows: range) -> Sender:
    values = "SELECT string_agg(format('(%L,%L,%L)', k, v, ts), ',') FROM ({}) ev"
    payloads = [server.row(values.format(events.select(b)))[0] for b in batches(rows, INSERT_ROWS)]

    def send(table: str) -> None:
        for payload in payloads:
            server.execute(f"INSERT INTO {table} VALUES {payload}".encode())

    return send


def single_row_insert(server: Server, events: Events, rows: range, clients: int) -> Sender:
    def send(table: str) -> None:
        script = (
            f"\\set i {rows.start} + :n * {clients} + :client_id\n"
            "\\set n :n + 1\n"
            f"INSERT INTO {table} VALUES ({events.row('CAST(:i AS int)')})"
        )
        server.pgbench(script, len(rows) // clients, clients)

    return send


@functools.cache
def _copy_payload(server: Server, events: Events, rows: range, copy_format: str) -> bytes:
    # By way of a file, since the driver would take the rows one at a time.
    path = server.cluster.datadir.parent / "payload"
    server.execute(f"COPY ({events.select(rows)}) TO '{path}' (FORMAT {copy_format})")
    return path.read_bytes()
