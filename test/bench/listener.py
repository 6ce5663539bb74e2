"""Clients that LISTEN."""

import multiprocessing
import select
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from multiprocessing.connection import Connection

from .server import Server

CHANNEL = "results"


@contextmanager
def listen(server: Server, timeout: float | None) -> Iterator[Iterator[bytes]]:
    """Give the payloads as they arrive, failing after `timeout` seconds without one."""

    def payloads() -> Iterator[bytes]:
        while True:
            while notification := connection.pgconn.notifies():
                yield notification.extra
            if not select.select([connection], [], [], timeout)[0]:
                raise TimeoutError(f"no notification in {timeout} seconds")
            connection.pgconn.consume_input()

    with server.cluster.connect() as connection:
        connection.execute(f"LISTEN {CHANNEL}")
        yield payloads()


@contextmanager
def listen_in_background(server: Server) -> Iterator[list[bytes]]:
    """Give a list that, after the block, holds what was sent during it.

    The listener is a process, since a thread would take Python's lock from the timed client.
    """

    def collect(pipe: Connection) -> None:
        with listen(server, timeout=None) as payloads:
            pipe.send("listening")
            pipe.send(list(takewhile(bool, payloads)))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=collect, args=[sender])
    process.start()
    sender.close()
    try:
        receiver.recv()
        received: list[bytes] = []
        yield received
        server.execute(f"NOTIFY {CHANNEL}")  # an empty payload marks the end
        received += receiver.recv()
    finally:
        process.kill()
        process.join()
