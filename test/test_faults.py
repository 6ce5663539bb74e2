"""No acknowledged row is lost or doubled, whatever fails under load.

By default each fault happens once. FAULT_CRASHES=500 goes on until the server has crashed that
often, and FAULT_SEED picks another order.
"""

import contextlib
import os
import random
import re

import pytest

from cluster import Cluster
from conftest import Gate, Session, wait_until
from stress.faults import all_faults
from stress.workload import SETTINGS, Workload

CRASHES = int(os.environ.get("FAULT_CRASHES", 0))
SEED = int(os.environ.get("FAULT_SEED", 0))

ROUTINE_LOG_LINE = r".*(the database system is|recovery state|checkpoint \w+:|redo ).*\n"

QUICK = {"shared_buffers": "32MB", "autovacuum_naptime": "1s"}


@pytest.fixture
def workload(request):
    with Cluster(SETTINGS | QUICK) as cluster, contextlib.closing(Session(cluster)) as db:
        db.run("CREATE EXTENSION stream_ext")
        yield Workload(db, SEED, pause=0.005)
        if request.session.testsfailed:
            log = cluster.log_path.read_text(errors="replace")
            print(re.sub(ROUTINE_LOG_LINE, "", log)[-8000:])


def schedule(faults, rng):
    """Every fault once, and then crashes with one milder fault to every three."""
    chosen = rng.sample(faults, len(faults))
    crashes = [fault for fault in faults if fault.crashes]
    milder = [fault for fault in faults if not fault.crashes]
    for _ in range(CRASHES - len(crashes)):
        chosen += [rng.choice(crashes)] + rng.sample(milder, rng.random() < 1 / 3)
    return chosen


def test_faults_under_load(workload):
    rng = random.Random(SEED)
    faults = schedule(all_faults(workload.db), rng)
    crashes = sum(fault.crashes for fault in faults)
    while faults:
        # Several in a row, so that one strikes during the recovery from another.
        count = rng.randint(1, 6)
        burst, faults = faults[:count], faults[count:]
        with workload.running():
            for fault in burst:
                workload.wait_for_commits(rng.choice([0, 5, 20]))
                if rng.random() < 0.25:
                    workload.db.checkpoint()
                print(fault.name)
                fault.cause(workload, rng)
        workload.check()
        print(f"{workload.model.rows} rows are right, with {len(faults)} faults to go")

    log = workload.db.cluster.log_path.read_text(errors="replace")
    assert log.count("database system was interrupted") >= crashes
    assert re.findall(r".*(?:terminated by signal (?!9:)|PANIC|leak).*", log) == []
    print(f"{crashes} crashes, {workload.commits} acknowledged commits, none lost or doubled")


def test_recovery_does_not_repeat_slow_work(db):
    """Its input is far too small to make a checkpoint due."""
    db.run("""
        CREATE TABLE s (v int) USING stream;
        CREATE SEQUENCE calls;
        CREATE FUNCTION slow(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN PERFORM nextval('calls'), pg_sleep(v); RETURN v; END $$""")
    db.create_query("total", "SELECT sum(slow(v)) FROM s")
    db.run("INSERT INTO s VALUES (5)")
    wait_until(lambda: db.rows("SELECT FROM stream.log WHERE kind = 'k'"), "it has a checkpoint")
    db.restart_worker()
    db.sync()
    assert db.value("TABLE total") == 5
    assert db.value("SELECT last_value FROM calls") == 1


def test_writer_that_follows_a_prepared_transaction_commits_durably():
    """With the worker stalled, it falls to the writer to deal with that transaction."""
    settings = SETTINGS | QUICK | {"wal_writer_delay": "10s"}
    with Cluster(settings) as cluster, contextlib.closing(Session(cluster)) as db:
        db.run("CREATE EXTENSION stream_ext; CREATE TABLE s (v int) USING stream")
        gate = Gate(db)
        db.create_query("total", "SELECT sum(gate(v)) FROM s")
        gate.shut()
        db.run("INSERT INTO s VALUES (1)")
        gate.wait_for_worker()
        db.run("BEGIN; INSERT INTO s VALUES (2); PREPARE TRANSACTION 'two'")
        db.run("COMMIT PREPARED 'two'")
        db.run("INSERT INTO s VALUES (3)")
        cluster.stop("immediate")
        cluster.start()
        db.reconnect()
        db.sync()
        assert db.column("TABLE s") == [1, 2, 3]
