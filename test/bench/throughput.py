"""Cases that measure how fast rows go in: from the first sent until the result has the last."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import get_args

from . import loads
from .checks import check_arrival_window, check_messages, check_result
from .events import ROWS_PER_EVENT_SECOND, Events, batches
from .listener import listen_in_background
from .queries import FILTER, TOTALS, WINDOW, WINDOW_ROWS
from .report import Figures, Result, interleave
from .server import Server
from .sides import Heap, Output, Side, Stream, Trigger

TIMED_ROWS = 2_000_000
# The trigger is several times slower in bulk, and shows its rate on fewer rows.
TRIGGER_MAX_ROWS = 500_000


def w1(server: Server, runs: int) -> Iterator[Result]:
    """count, sum and avg for each of 10,000 keys, by COPY"""
    stream = Stream(server, Events(), TOTALS)
    yield Result("W1 binary COPY", "rows/s", _compare(stream, runs, loads.copy), 1.25)
    yield Result("W1 text COPY", "rows/s", _compare(stream, runs, loads.text_copy), 1.1)


def w2(server: Server, runs: int) -> Iterator[Result]:
    """the same by single-row INSERT, from 1 and 8 clients"""
    stream = Stream(server, Events(), TOTALS)
    for label, clients, count in (("1 client", 1, 6_000), ("8 clients", 8, 16_000)):
        load = functools.partial(loads.single_row_insert, clients=clients)
        # Commit rates drift with the disk, so these take more and shorter turns.
        figures = _compare(stream, 3 * runs, load, count)
        yield Result(f"W2 INSERT, {label}", "commits/s", figures, 0.9)


def w3(server: Server, runs: int) -> Iterator[Result]:
    """W1 with min and max over a full, expiring 60-second window, in event time"""
    stream = Stream(server, Events(), WINDOW, event_time=True)
    figures = _compare(stream, runs, loads.copy, measure_stream=_rate_in_event_window)
    yield Result("W3 window, event time", "rows/s", figures, 1.0)


def w3_arrival(server: Server, runs: int) -> Iterator[Result]:
    """W3 in arrival time, where each run first spends a minute filling the window"""
    stream = Stream(server, Events(), WINDOW)
    figures = _compare(stream, runs, loads.copy, measure_stream=_rate_in_arrival_window)
    yield Result("W3 window, arrival time", "rows/s", figures, 1.0)


def interfaces(server: Server, runs: int) -> Iterator[Result]:
    """a filter and W1 through each output, by COPY and by INSERT; W1 with other keys"""
    inputs: list[tuple[str, loads.Load, int]] = [
        ("COPY", loads.copy, 500_000),
        ("multi-row INSERT", loads.multi_row_insert, 100_000),
    ]
    for query_name, query in (("filter", FILTER), ("aggregate", TOTALS)):
        for output in get_args(Output):
            stream = Stream(server, Events(), query, output)
            measure = _rate_with_listener if output == "notify" else _rate
            for load_name, load, count in inputs:
                figures = _compare(stream, runs, load, count, measure)
                yield Result(f"{query_name}, {load_name} to {output}", "rows/s", figures)

    for label, events in (
        ("10 keys", Events(keys=10)),
        ("1,000,000 keys", Events(keys=1_000_000)),
        ("text key", Events(key_type="text")),
    ):
        figures = _compare(Stream(server, events, TOTALS), runs, loads.copy)
        yield Result(f"W1 binary COPY, {label}", "rows/s", figures)


def timed(side: Side, send: loads.Sender) -> float:
    side.server.execute("CHECKPOINT")
    start = time.perf_counter()
    send(side.table)
    side.settle()
    return time.perf_counter() - start


def _rate(side: Side, load: loads.Load, count: int) -> float:
    rows = range(count)
    seconds = timed(side, load(side.server, side.events, rows))
    check_result(side, rows)
    return count / seconds


def _rate_with_listener(side: Side, load: loads.Load, count: int) -> float:
    with listen_in_background(side.server) as payloads:
        rate = _rate(side, load, count)
    check_messages(side, range(count), payloads)
    return rate


def _rate_in_event_window(side: Side, load: loads.Load, count: int) -> float:
    rows = range(WINDOW_ROWS + count)
    load(side.server, side.events, rows[:WINDOW_ROWS])(side.table)
    side.settle()
    seconds = timed(side, load(side.server, side.events, rows[WINDOW_ROWS:]))
    check_result(side, rows)
    return count / seconds


def _rate_in_arrival_window(side: Side, load: loads.Load, count: int) -> float:
    # One second more than the window holds, so that rows are already leaving.
    fill = range(WINDOW_ROWS + ROWS_PER_EVENT_SECOND)
    newest = range(fill.stop, fill.stop + count)
    senders = [load(side.server, side.events, batch) for batch in batches(fill, loads.COPY_ROWS)]
    send_timed = load(side.server, side.events, newest)
    start = time.monotonic()
    for sent, send in enumerate(senders):
        time.sleep(
            max(0, start + sent * loads.COPY_ROWS / ROWS_PER_EVENT_SECOND - time.monotonic())
        )
        send(side.table)
    side.settle()
    seconds = timed(side, send_timed)
    check_arrival_window(side, range(newest.stop), newest, loads.COPY_ROWS)
    return count / seconds


def _compare(
    stream: Stream,
    runs: int,
    load: loads.Load,
    count: int = TIMED_ROWS,
    measure_stream: Callable[[Side, loads.Load, int], float] = _rate,
) -> Figures:
    """Time the stream beside the baselines, each run on empty tables."""
    sides = [stream, Heap(stream.server, stream.events, stream.query)]
    if not stream.query.is_stream:
        sides.append(Trigger(stream.server, stream.events, stream.query))

    def measure(side: Side) -> list[float]:
        with side.installed():
            if side is stream:
                return [measure_stream(side, load, count)]
            is_trigger = isinstance(side, Trigger)
            return [_rate(side, load, min(count, TRIGGER_MAX_ROWS) if is_trigger else count)]

    return interleave(sides, runs, measure)[0]
