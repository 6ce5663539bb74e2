"""The examples of docs/clients.md, with real drivers."""

import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conftest import PATIENCE

CHECKOUT = Path(__file__).parent.parent
EXAMPLES = CHECKOUT / "docs/examples/clients"
CLIENTS = {
    "psycopg": [sys.executable, EXAMPLES / "client.py"],
    "node-postgres": [CHECKOUT / "scripts/with-node", "node", EXAMPLES / "client.js"],
}


@contextlib.contextmanager
def following(command, env):
    """Gives a function that waits for the next alert, as (seq, sensor, value)."""

    def next_alert():
        seq, row = reader.submit(process.stdout.readline).result(PATIENCE).split(" ", 1)
        return int(seq), json.loads(row)["sensor"], json.loads(row)["value"]

    with (
        ThreadPoolExecutor(1) as reader,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            yield next_alert
        finally:
            process.kill()


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_client_inserts_listens_and_catches_up(db, client):
    env = db.cluster.env | {"PGDATABASE": db.dbname}
    db.run((EXAMPLES / "schema.sql").read_text())
    subprocess.run([*client, "send", "Żerań's kiln", "95.5"], env=env, check=True)

    with following([*client, "follow", "0"], env) as next_alert:
        assert next_alert() == (1, "Żerań's kiln", 95.5)
        db.run("INSERT INTO readings VALUES ('cool', 20), ('live', 91)")
        assert next_alert() == (2, "live", 91)
        db.run("INSERT INTO readings VALUES (repeat('too long', 2000), 92), ('next', 93)")
        assert [next_alert(), next_alert()] == [(3, "too long" * 2000, 92), (4, "next", 93)]

    # It misses more than stream.read gives at once, and rows go on arriving as it catches up.
    db.run("INSERT INTO readings SELECT 'missed', 100 + n FROM generate_series(5, 2500) n")
    db.sync()
    with following([*client, "follow", "4"], env) as next_alert:
        for seq in range(5, 2501):
            assert next_alert() == (seq, "missed", 100 + seq)
            if seq % 500 == 0:
                db.run("INSERT INTO readings VALUES ('meanwhile', %s)", seq)
        for n in range(1, 6):
            assert next_alert() == (2500 + n, "meanwhile", 500 * n)
        db.run("INSERT INTO readings VALUES ('last', 99)")
        assert next_alert() == (2506, "last", 99)
