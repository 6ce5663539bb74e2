"""Cases that measure how fast rows go in: from the first sent until the result has the last."""

import functools
import time
from collections.abc import Callable, Iterator

from . import loads
from .checks import check_arrival_window, check_result
from .events import ROWS_PER_EVENT_SECOND, Events, batches
from .queries import TOTALS, WINDOW, WINDOW_ROWS
from .report import Figures, Result, interleave
from .server import Server
from .sides import Heap, Side, Stream, Trigger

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
    baseline = (stream.server, stream.events, stream.query)
    sides = [stream, Heap(*baseline), Trigger(*baseline)]

    def measure(side: Side) -> list[float]:
        with side.installed():
            if side is stream:
                return [measure_stream(side, load, count)]
            is_trigger = isinstance(side, Trigger)
            return [_rate(side, load, min(count, TRIGGER_MAX_ROWS) if is_trigger else count)]

    return interleave(sides, runs, measure)[0]
