"""Time one query in a database of its own, so that it has a new worker and an empty log."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..server import Server
from .example import Connection, Input, Query, create_schema, send

MODES = ("stored", "unlogged", "durable")
SYNC = "SELECT stream.sync('1 hour')"
SAMPLE_SECONDS = 0.02


@dataclass
class Run:
    seconds: float = 0
    worker_seconds: float = 0
    peak_bytes: int = 0


def measure(server: Server, events: Input, query: Query, mode: str) -> Run:
    commits = events.commits(query.streams)
    with database(server, "timed") as connection:
        create_schema(connection, unlogged=mode != "durable")

        def load() -> None:
            send(connection, commits)
            events.close_windows(connection, query.streams)

        if mode == "stored":
            load()
        else:
            query.create(connection)
        connection.execute(SYNC)
        connection.execute("CHECKPOINT")
        with _watched(connection) as run:
            if mode == "stored":
                query.create(connection, replay=True)
            else:
                load()
            connection.execute(SYNC)
        events.check(connection, query)
    return run


@contextmanager
def database(server: Server, name: str) -> Iterator[Connection]:
    server.execute(f"CREATE DATABASE {name}")
    with server.cluster.connect(name, prepare_threshold=None) as connection:
        connection.execute("CREATE EXTENSION stream_ext")
        yield connection
    server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def _watched(connection: Connection) -> Iterator[Run]:
    ((pid,),) = connection.execute("SELECT pid FROM stream.worker")
    worker = Path(f"/proc/{pid}")
    run = Run()
    done = threading.Event()

    def sample() -> None:
        while True:
            ended = done.wait(SAMPLE_SECONDS)
            run.peak_bytes = max(run.peak_bytes, _memory(worker))
            if ended:
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    cpu_before, start = _cpu_seconds(worker), time.perf_counter()
    try:
        yield run
        run.seconds = time.perf_counter() - start
        run.worker_seconds = _cpu_seconds(worker) - cpu_before
    finally:
        done.set()
        sampler.join()


def _memory(process: Path) -> int:
    """Its private memory and all the dynamic shared memory that it maps, but no shared_buffers."""
    (private_kb,) = re.findall(r"RssAnon:\s*(\d+)", (process / "status").read_text())
    maps = (process / "maps").read_text()
    segments = re.findall(r"(?m)^(\w+)-(\w+) .* /dev/shm/PostgreSQL", maps)
    return int(private_kb) * 1024 + sum(int(end, 16) - int(start, 16) for start, end in segments)


def _cpu_seconds(process: Path) -> float:
    return int((process / "schedstat").read_text().split()[0]) / 1e9
