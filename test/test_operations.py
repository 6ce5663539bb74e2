"""Administration of databases and tables while workers run."""

import contextlib
import re

import psycopg
import pytest

from cluster import Cluster
from conftest import Session, full_text, wait_until


def start_total(db):
    """Leaves a running total of 3, part of it from before a checkpoint."""
    db.run("CREATE TABLE s (spare text, v int) USING stream")
    db.create_query("total", "SELECT sum(v) FROM s", into_table="mirror")
    db.run("INSERT INTO s (v) VALUES (1)")
    db.checkpoint()
    db.run("INSERT INTO s (v) VALUES (2)")
    db.sync()


def total_after_adding(db, value):
    db.run("INSERT INTO s (v) VALUES (%s)", value)
    db.sync()
    assert db.column("TABLE mirror") == db.column("TABLE total")
    return db.value("TABLE total")


def test_drop_database(admin, db):
    start_total(db)
    worker = db.worker_pid()
    db.close()
    admin.run(f"DROP DATABASE {db.dbname}")
    assert admin.rows("SELECT FROM pg_stat_activity WHERE pid = %s", worker) == []


def test_queries_run_on_after_a_drop_database_that_fails(admin, db):
    start_total(db)
    with pytest.raises(psycopg.errors.ObjectInUse):
        db.run(f"DROP DATABASE {db.dbname}")
    assert total_after_adding(db, 10) == 13


def test_rename_database(admin, db, new_database):
    start_total(db)
    db.close()
    name = new_database()
    admin.run(f"ALTER DATABASE {db.dbname} RENAME TO {name}")
    assert total_after_adding(db.another(dbname=name), 10) == 13


def test_database_as_a_template(admin, db, new_database):
    start_total(db)
    db.close()
    name = new_database()
    admin.run(f"CREATE DATABASE {name} TEMPLATE {db.dbname}")
    assert total_after_adding(db.another(dbname=name), 10) == 13
    assert total_after_adding(db.another(), 100) == 103


def test_drop_extension_and_start_afresh(db):
    start_total(db)
    db.run("DROP EXTENSION stream_ext CASCADE")
    wait_until(lambda: not db.worker_pids(), "the worker has exited")
    assert db.column("TABLE mirror") == [3]
    db.run("DROP TABLE mirror; CREATE EXTENSION stream_ext")
    start_total(db)
    assert total_after_adding(db, 10) == 13


@pytest.mark.parametrize(
    "drop",
    [
        "DROP EXTENSION stream_ext CASCADE",
        "DROP TABLE s CASCADE",
        "SELECT stream.drop_query('total')",
    ],
)
def test_drop_that_is_rolled_back_changes_nothing(db, drop):
    start_total(db)
    db.run(f"BEGIN; {drop}; ROLLBACK")
    assert total_after_adding(db, 10) == 13


def test_drop_owned(db, new_user):
    start_total(db)
    user = new_user()
    db.run(f"GRANT SELECT ON s TO {user.user}")
    user.run("CREATE TABLE theirs (v int) USING stream")
    user.create_query("on_ours", "SELECT count(*) FROM s", into_table="their_mirror")
    user.create_query("on_theirs", "SELECT v FROM theirs")
    db.sync()
    db.run(f"DROP OWNED BY {user.user}; DROP ROLE {user.user}")
    assert total_after_adding(db, 10) == 13
    assert db.column("SELECT name::text FROM stream.queries") == ["total"]


@pytest.mark.parametrize(
    "change, column",
    [
        ("ALTER TABLE s ADD COLUMN extra int", "s (v)"),
        ("ALTER TABLE s DROP COLUMN spare", "s (v)"),
        ("ALTER TABLE s RENAME COLUMN v TO w", "s (w)"),
        ("ALTER TABLE s RENAME TO t", "t (v)"),
        ("CREATE SCHEMA other; ALTER TABLE s SET SCHEMA other", "other.s (v)"),
    ],
)
def test_query_follows_a_change_to_its_stream(db, change, column):
    start_total(db)
    db.run(change)
    db.run(f"INSERT INTO {column} VALUES (10)")
    assert db.value("TABLE total") == 13
    db.restart_worker()
    db.run(f"INSERT INTO {column} VALUES (100)")
    db.sync()
    assert db.column("TABLE total") == db.column("TABLE mirror") == [113]


@pytest.mark.parametrize("change", ["ALTER TABLE s DROP COLUMN v", "DROP TABLE s"])
def test_query_blocks_the_loss_of_its_input(db, change):
    start_total(db)
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.run(change)
    assert total_after_adding(db, 10) == 13


def test_database_without_the_extension_has_no_worker(admin, db):
    start_total(db)
    assert len(db.worker_pids()) == 1
    wait_until(lambda: not admin.worker_pids(), "no worker is in the other database")


@pytest.mark.parametrize(
    "settings, advice",
    [
        ({"shared_preload_libraries": ""}, r"shared_preload_libraries = '.*stream_ext"),
        (
            {"max_worker_processes": "1", "max_logical_replication_workers": "0"},
            "max_worker_processes",
        ),
    ],
    ids=["not preloaded", "no free worker slot"],
)
def test_server_that_cannot_run_a_worker_says_what_to_change(settings, advice):
    with Cluster(settings) as cluster, contextlib.closing(Session(cluster)) as db:
        with pytest.raises(psycopg.Error) as error:
            db.run("CREATE EXTENSION stream_ext")
            db.run("CREATE TABLE s (v int) USING stream")
            db.create_query("total", "SELECT sum(v) FROM s")
            db.run("SELECT stream.sync(timeout => '2 seconds')")
        assert re.search(advice, full_text(error.value))
