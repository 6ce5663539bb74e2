"""Time Nexmark's queries, check their results, and compare with Flink."""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from .. import report
from ..server import running_server
from . import ours
from .example import QUERIES, Input, cached_files, create_schema
from .flink import SELECTS
from .rival import LARGE_STATE, Rival

RATE = 100_000
TARGETS = {"stored": 3.0, "unlogged": 1.5, "durable": 1.0}
LEAST_STORED = 1.5
MEMORY_SHARE = 1 / 3
MB = 1 << 20


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench nexmark", description=__doc__)
    parser.add_argument("queries", nargs="*", help="default: q0 to q22")
    parser.add_argument("--events", type=int, default=2_000_000, help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="runs for each median; default: 3")
    parser.add_argument(
        "--mode", action="append", choices=ours.MODES, help="can be repeated; default: all three"
    )
    parser.add_argument(
        "--flink", type=Path, metavar="DIRECTORY", help="run Flink too, from the jars under this"
    )
    parser.add_argument(
        "--flink-heap",
        action="store_true",
        help=f"find the least heap at which Flink keeps its speed on {', '.join(LARGE_STATE)}",
    )
    arguments = parser.parse_intermixed_args(words)
    arguments.queries = arguments.queries or list(QUERIES)
    arguments.mode = [mode for mode in ours.MODES if mode in (arguments.mode or ours.MODES)]
    if unknown := [name for name in arguments.queries if name not in QUERIES]:
        parser.error(f"no query named {unknown[0]}: choose from q0 to q22")
    if arguments.runs < 1 or arguments.events < 1000:
        parser.error("--runs must be at least 1, and --events at least 1000")
    if arguments.flink:
        if not (jar := next(arguments.flink.absolute().rglob("flink-dist*.jar"), None)):
            parser.error(f"there is no flink-dist jar under {arguments.flink}")
        arguments.flink = jar.parent
    elif arguments.flink_heap:
        parser.error("--flink-heap needs --flink")
    return arguments


def main(words: list[str]) -> None:
    arguments = parse_arguments(words)
    columns = dict.fromkeys(["query", *arguments.mode, "worker s", "peak MB"], 8)
    if arguments.flink:
        columns |= dict.fromkeys(["Flink", "tuning", *(f"× {m}" for m in arguments.mode)], 10)
    if arguments.flink_heap:
        columns |= dict.fromkeys(["Flink MB", "× memory"], 8)

    with ExitStack() as stack:
        server = stack.enter_context(running_server())

        def load(name: str, count: int, rate: int) -> Input:
            connection = stack.enter_context(ours.database(server, name))
            create_schema(connection)
            files = cached_files(count, rate)
            return Input(connection, files, server.cluster.scratch("payload"), rate)

        events = load("events", arguments.events, RATE)
        rival = None
        if arguments.flink:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nexmark-")))
            rival = Rival(stack, arguments.flink, scratch, events, load("sample", 30_000, 1000))

        (version,) = server.row("SHOW server_version")
        print(
            f"PostgreSQL {version}, {os.cpu_count()} cores, {arguments.events:,} events, median of"
            f" {arguments.runs}. Speeds are in thousands of events a second.\n"
        )
        print(report.table_header(columns), flush=True)
        ratios: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for name in arguments.queries:
            runs = {
                mode: [
                    ours.measure(server, events, QUERIES[name], mode) for _ in range(arguments.runs)
                ]
                for mode in arguments.mode
            }
            seconds = {mode: statistics.median(r.seconds for r in runs[mode]) for mode in runs}
            worker = statistics.median(r.worker_seconds for r in runs[arguments.mode[0]])
            peak = max(r.peak_bytes for mode in runs for r in runs[mode]) / MB
            cells = {"query": name, "worker s": f"{worker:.2f}", "peak MB": f"{peak:,.0f}"}
            if rival and name in SELECTS:
                tuning, theirs = rival.best(name, arguments.runs)
                cells["tuning"] = tuning
                for mode in arguments.mode:
                    ratios[mode][name] = theirs / seconds[mode]
                seconds["Flink"] = theirs
                if arguments.flink_heap and name in LARGE_STATE:
                    heap = rival.least_heap_mb(name, tuning, arguments.events)
                    cells["Flink MB"] = f"{heap:,}"
                    ratios["memory"][name] = peak / heap
                cells |= {f"× {what}": f"{r[name]:.2f}" for what, r in ratios.items() if name in r}
            cells |= {side: f"{arguments.events / s / 1000:,.0f}" for side, s in seconds.items()}
            print(report.line([cells.get(column, "") for column in columns], columns), flush=True)
        if ratios:
            print_verdicts(ratios)


def print_verdicts(ratios: dict[str, dict[str, float]]) -> None:
    columns = {"measure": 28, "× Flink": 7, "target": 6, "verdict": 7}

    def verdict(label: str, ratio: float, target: float, ceiling: bool = False) -> None:
        met = ratio <= target if ceiling else ratio >= target
        cells = [label, f"{ratio:.2f}", f"{'≤' if ceiling else '≥'} {target:.2g}"]
        print(report.line([*cells, "met" if met else "missed"], columns))

    print(f"\n{report.table_header(columns)}")
    for what, by_query in ratios.items():
        mean = statistics.geometric_mean(by_query.values())
        verdict(f"{what}, geometric mean", mean, TARGETS.get(what, MEMORY_SHARE), what == "memory")
        if what == "stored":
            worst = min(by_query, key=by_query.__getitem__)
            verdict(f"stored, worst query ({worst})", by_query[worst], LEAST_STORED)
