"""The ways to disturb a workload. Each returns once the server takes connections again."""

import contextlib
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psycopg

from conftest import wait_until

from .workload import INJECTED


class Fault(NamedTuple):
    name: str
    crashes: bool
    cause: Callable  # takes the workload and a random generator


def all_faults(db):
    faults = [
        Fault(f"{action} at {point}", action == "crash", partial(inject, point, action))
        for point, actions in db.rows("SELECT name, actions FROM stream.fault_points()")
        for action in actions
    ]
    for victim in VICTIMS:
        for number in (signal.SIGTERM, signal.SIGKILL):
            cause = partial(send_signal, victim, number)
            faults.append(Fault(f"{number.name} to {victim}", number == signal.SIGKILL, cause))
    return [
        *faults,
        Fault("immediate stop", True, partial(restart, "immediate")),
        Fault("fast stop", False, partial(restart, "fast")),
        Fault("SIGKILL to every process", True, kill_server),
    ]


def resume_queries(db):
    """An error in a query pauses it, or is retried: the sync comes after either."""
    db.sync()
    stopped = db.rows("SELECT name::text, error FROM stream.queries WHERE state <> 'running'")
    for name, error in stopped:
        assert INJECTED in error, f"{name} has stopped: {error}"
        db.run("SELECT stream.resume_query(%s)", name)


def await_recovery(db):
    def disconnected():
        with contextlib.suppress(psycopg.Error):
            db.run("SELECT")
        return db.conn.closed

    wait_until(disconnected, "the server crashes")
    db.reconnect()


def provoke(point, workload):
    """The clients reach the other points by themselves."""
    if point == "checkpoint_read":
        workload.db.restart_worker()
        workload.db.sync()
    elif point.startswith(("checkpoint_", "trim_")):
        workload.db.checkpoint()
    elif point == "mirror_emptied":
        workload.recreate_query()
        workload.db.sync()


def inject(point, action, workload, rng):
    db = workload.db

    def fired():
        workload.raise_client_errors()
        try:
            provoke(point, workload)
            return not db.value("SELECT bool_or(armed) FROM stream.fault_points()")
        except psycopg.Error as error:
            if db.conn.closed or INJECTED in str(error):
                return True
            raise

    passes = 0 if point in ("log_spilled", "mirror_emptied") else rng.randrange(8)
    try:
        db.run("SELECT stream.inject_fault(%s, %s, %s)", point, action, passes)
    except psycopg.OperationalError:
        assert action == "crash"
    wait_until(fired, f"{point} is reached")
    if action == "crash":
        await_recovery(db)
    elif db.conn.closed:  # creating a query makes this session a writer too
        db.reconnect()
    if action == "error":
        resume_queries(db)


VICTIMS = {
    "the worker": "backend_type = 'stream_ext worker'",
    "the launcher": "backend_type = 'stream_ext launcher'",
    "a writer": "application_name = 'write'",
}


def send_signal(victim, number, workload, rng):
    db = workload.db
    sql = f"SELECT pid FROM pg_stat_activity WHERE {VICTIMS[victim]}"

    def sent():
        pids = [pid for pid in db.column(sql) if pid in children_of(postmaster_pid(db.cluster))]
        with contextlib.suppress(IndexError, ProcessLookupError):
            os.kill(rng.choice(pids), number)
            return True

    wait_until(sent, f"{victim} runs")
    if number == signal.SIGKILL:
        await_recovery(db)


def restart(mode, workload, rng):
    workload.db.cluster.stop(mode)
    workload.db.cluster.start()
    workload.db.reconnect()


def kill_server(workload, rng):
    cluster = workload.db.cluster
    postmaster = postmaster_pid(cluster)
    os.kill(postmaster, signal.SIGSTOP)  # so that it starts and reaps no more children
    wait_until(lambda: process_state(postmaster) == "T", "the postmaster stands still")
    pids = [*children_of(postmaster), postmaster]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: all(process_state(pid) in ("Z", None) for pid in pids), "all have died")
    # The server would take a zombie that nobody reaps, as in a container, for a running one.
    for lock in (cluster.datadir / "postmaster.pid", *cluster.datadir.parent.glob(".s.*.lock")):
        lock.unlink()
    cluster.start()
    workload.db.reconnect()


def postmaster_pid(cluster):
    return int((cluster.datadir / "postmaster.pid").read_text().split()[0])


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def process_state(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
