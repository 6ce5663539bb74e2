"""Cases that measure how long one answer takes."""

import json
import re
import statistics
import time
from collections.abc import Iterator

from . import loads
from .checks import check_result, expected_sql
from .events import Events
from .listener import CHANNEL, listen
from .queries import TOTALS, WINDOW, WINDOW_ROWS
from .report import Result, interleave
from .server import Server
from .sides import Heap, Side, Stream, Trigger

NOTIFIED_ROWS = range(1_000)
# Lets the worker go to sleep between rows, so that waking it is part of the cost.
PAUSE_SECONDS = 0.002


class StoredResult(Heap):
    """The result over a full window, computed beforehand into a table with a primary key."""

    def create(self) -> None:
        rows = expected_sql(self, range(WINDOW_ROWS))
        self.server.execute(f"CREATE TABLE {self.result} AS {rows}")
        self.server.execute(f"ALTER TABLE {self.result} ADD PRIMARY KEY (k)")

    def drop(self) -> None:
        self.server.execute(f"DROP TABLE {self.result}")


def w3r(server: Server, runs: int) -> Iterator[Result]:
    """reading all of W3's view, and one key of it"""
    events, rows = Events(), range(WINDOW_ROWS)
    stream = Stream(server, events, WINDOW, event_time=True)
    heap, trigger = StoredResult(server, events, WINDOW), Trigger(server, events, WINDOW)
    with stream.installed(), heap.installed(), trigger.installed():
        send = loads.copy(server, events, rows)
        for side in (stream, trigger):
            send(side.table)
            side.settle()
            check_result(side, rows)
        server.execute(f"VACUUM ANALYZE {heap.result}, summary")
        server.execute("CHECKPOINT")
        whole, one_key = interleave([stream, heap, trigger], runs, _read_times)
    yield Result("W3r read the whole view", "ms", whole, 2)
    yield Result("W3r read one key", "ms", one_key, 1)


def w4(server: Server, runs: int) -> Iterator[Result]:
    """from a single-row INSERT until a listener hears of W1's new result"""
    events = Events()
    sides = [
        Stream(server, events, TOTALS, "notify"),
        Heap(server, events, TOTALS),
        Trigger(server, events, TOTALS),
    ]
    p50, p99 = interleave(sides, runs, _notify_times)
    yield Result("W4 INSERT to NOTIFY, p50", "ms", p50, 3)
    yield Result("W4 INSERT to NOTIFY, p99", "ms", p99, 5)


def _read_times(side: Side) -> list[float]:
    read = f"SELECT * FROM {side.result}"
    lookup = f"\\set k random(0, {side.events.keys - 1})\n{read} WHERE k = :k"
    return [_mean_ms(side.server, read, 30), _mean_ms(side.server, lookup, 10_000)]


def _mean_ms(server: Server, script: str, transactions: int) -> float:
    # pgbench prints the latency too, but with too few digits for a lookup.
    (rate,) = re.findall(r"^tps = ([\d.]+)", server.pgbench(script, transactions), re.MULTILINE)
    return 1000 / float(rate)


def _notify_times(side: Side) -> list[float]:
    insert = f"INSERT INTO {side.table} VALUES ({side.events.row('%(i)s::int')})"
    if not isinstance(side, Stream):
        message = f"json_build_object('op', 'insert', 'row', {side.table})::text"
        insert += f" RETURNING pg_notify('{CHANNEL}', {message})"

    times = []
    with side.installed(), listen(side.server, timeout=30) as payloads:
        side.server.execute("CHECKPOINT")
        with side.server.cluster.connect(prepare_threshold=0) as writer:
            for i in NOTIFIED_ROWS:
                start = time.perf_counter()
                writer.execute(insert, {"i": i})
                # A group's new row may follow a message that deletes its old one.
                while json.loads(next(payloads))["op"] != "insert":
                    pass
                times.append((time.perf_counter() - start) * 1000)
                time.sleep(PAUSE_SECONDS)
        side.settle()
        check_result(side, NOTIFIED_ROWS)
    return [statistics.median(times), statistics.quantiles(times, n=100)[98]]
