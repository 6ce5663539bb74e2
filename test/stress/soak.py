"""Run the workload undisturbed, check its results, and say whether memory and disk stay flat."""

import argparse
import contextlib
import re
import statistics
import sys
import time
from pathlib import Path

from cluster import Cluster
from conftest import Session

from .workload import SETTINGS, Workload

SAMPLE_SECONDS = 5
MEGABYTE = 2**20

# A figure is flat if the last quarter of the run is within this of the second quarter.
TOLERANCE = 1.1
MEMORY_SLACK = 1 * MEGABYTE
DISK_SLACK = 4 * MEGABYTE

# Autovacuum's default minute would make each tooth of the saw a twentieth of the run.
VACUUM_OFTEN = {"autovacuum_naptime": "5s"}

TABLE_BYTES = """
    SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relkind = 'r' AND oid IN"""
TARGETS = "(SELECT into_table FROM stream.queries WHERE kind = %s)"
INTERNAL = "(SELECT oid FROM pg_class WHERE relnamespace = 'stream'::regnamespace)"
CHECKPOINT_BYTES = "SELECT sum(byte_count)::bigint FROM stream.log WHERE kind = 'k'"


def memory_figures(db, worker):
    status = Path(f"/proc/{worker}/status").read_text()
    maps = Path(f"/proc/{worker}/maps").read_text()
    segments = re.findall(r"^(\w+)-(\w+) .* /dev/shm/PostgreSQL\.", maps, re.MULTILINE)
    return {
        "worker's memory": int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024,
        "shared memory": sum(int(end, 16) - int(start, 16) for start, end in segments),
        "queries' state": db.value("SELECT sum(memory_bytes)::bigint FROM stream.queries"),
    }


def disk_figures(db):
    return {
        "log": db.value(f"{TABLE_BYTES} {INTERNAL}"),
        "checkpoints": db.value(CHECKPOINT_BYTES),
        "mirrors": db.value(f"{TABLE_BYTES} {TARGETS}", "relation"),
    }


def soak(db, seconds, pause):
    """Returns the samples of memory, and those of disk."""
    workload = Workload(db, seed=0, pause=pause, message_retention=f"{3 * SAMPLE_SECONDS} s")
    worker = db.worker_pid()
    memory, disk = [], []
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        with workload.running():
            time.sleep(SAMPLE_SECONDS)
        workload.check()
        assert db.worker_pid() == worker, "the worker has restarted"
        memory.append(memory_figures(db, worker))
        disk.append(disk_figures(db))
        figures = memory[-1] | disk[-1]
        shown = ", ".join(f"{name} {size / MEGABYTE:.1f}" for name, size in figures.items())
        print(f"{elapsed:4.0f} s, {workload.model.rows:,} rows; MB: {shown}", flush=True)
    print(f"\nAll results were right, over {workload.commits:,} commits.")
    return memory, disk


def report(samples, slack):
    """Returns whether every figure is flat. The first quarter is for warming up."""
    quarter = max(len(samples) // 4, 1)
    all_flat = True
    for name in samples[0]:
        early, late = (
            statistics.median(sample[name] for sample in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        flat = late <= early * TOLERANCE + slack
        verdict = "flat" if flat else "GROWS"
        print(f"{name:16} {early / MEGABYTE:7.1f} MB, then {late / MEGABYTE:7.1f} MB: {verdict}")
        all_flat &= flat
    return all_flat


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: 20")
    parser.add_argument("--rate", type=float, default=20, help="commits/s a client; default: 20")
    arguments = parser.parse_args()
    if arguments.minutes < 1 or arguments.rate <= 0:
        parser.error("--minutes must be at least 1, and --rate above 0")

    with Cluster(SETTINGS | VACUUM_OFTEN) as cluster, contextlib.closing(Session(cluster)) as db:
        db.run("CREATE EXTENSION stream_ext")
        memory, disk = soak(db, arguments.minutes * 60, 1 / arguments.rate)
    return 0 if report(memory, MEMORY_SLACK) & report(disk, DISK_SLACK) else 1


if __name__ == "__main__":
    sys.exit(main())
