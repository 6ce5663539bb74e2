"""Flink in one JVM that listens on 127.0.0.1 only, reading the same events from CSV files."""

import re
import select
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .example import QUERIES, Input, digest

HERE = Path(__file__).parent
SELECTS = dict(re.findall(r"(?ms)^-- (q\d+)\n(.*?);", (HERE / "flink.sql").read_text()))
PARALLELISM = 2
HEAP_MB = 8192
HOSTS = (
    "jobmanager.rpc.address",
    "jobmanager.bind-host",
    "taskmanager.host",
    "taskmanager.bind-host",
    "rest.address",
    "rest.bind-address",
)
SETTINGS = dict.fromkeys(HOSTS, "127.0.0.1") | {
    "rest.bind-port": "0",
    "execution.runtime-mode": "streaming",
    "parallelism.default": str(PARALLELISM),
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "table.local-time-zone": "UTC",
}
MINI_BATCH = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
}
TUNINGS: dict[str, dict[str, str]] = {
    "plain": {},
    "mini-batch": MINI_BATCH,
    "split": MINI_BATCH | {"table.optimizer.distinct-agg.split.enabled": "true"},
}
# Flink breaks ties in no set order, so these are compared by the columns that a tie leaves alone.
UNTIED_COLUMNS = {
    "q9": "id, item_name, expires, extra, price, bid_time",
    "q18": "auction, bidder, date_time",
    "q19": "auction, price, place",
}
# Flink 2.2 gives each of q9's winning bids without retracting the one before.
FINAL_ROWS = {"q9": "SELECT DISTINCT ON (id) * FROM flink ORDER BY id, price DESC, bid_time"}
# Flink drops the last windows of processing time when its input ends.
UNCHECKED = {"q12"}
JAVA_OPENS = ("java.lang", "java.util", "java.time", "java.util.concurrent.atomic")


class Failed(Exception):
    pass


def tunings(name: str) -> list[str]:
    """The settings that can make a difference to the query."""
    sql = SELECTS[name]
    if "DISTINCT" in sql:
        return list(TUNINGS)
    return ["plain", "mini-batch"] if re.search("GROUP BY|JOIN|OVER", sql) else ["plain"]


def write_files(events: Input, directory: Path, condition: str = "true") -> list[str]:
    """Write a file in time order for each of Flink's readers, and return the tables' DDL.

    Times are numbers of milliseconds, which Flink parses much faster than text.
    """
    tables = []
    for source, serial in (("person", "id"), ("auction", "id"), ("bid", "arrival")):
        columns = events.connection.execute(
            "SELECT attname, atttypid::regtype::text FROM pg_attribute"
            " WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum",
            [source],
        )
        values, fields = [], []
        for name, sql_type in columns:
            if sql_type.startswith("timestamp"):
                values.append(f"round(date_part('epoch', {name}) * 1000)::bigint")
                fields += [f"{name}_ms BIGINT", f"{name} AS to_timestamp_ltz({name}_ms, 3)"]
            else:
                values.append(name)
                fields.append(f"{name} {'STRING' if sql_type == 'text' else sql_type}")
        (directory / source).mkdir(parents=True)
        for part in range(PARALLELISM):
            share = f"{condition} AND {serial} % {PARALLELISM} = {part}"
            data = events.export(source, ", ".join(values), share, "csv")
            (directory / source / f"{part}.csv").write_bytes(data)
        tables.append(
            f"CREATE TABLE {source} ({', '.join(fields)}, WATERMARK FOR date_time AS"
            f" CASE WHEN all_reading({PARALLELISM}) THEN date_time - INTERVAL '0.001' SECOND END)"
            f" WITH ('connector' = 'filesystem', 'path' = '{directory / source}', 'format' = 'csv')"
        )
    return tables


class Flink:
    def __init__(self, process: subprocess.Popen[str], scratch: Path) -> None:
        self._process = process
        self._scratch = scratch

    def seconds(self, name: str, tuning: str, tables: list[str], limit: float = 3600) -> float:
        """The job's own run time, without planning it or starting the cluster."""
        sink = "filesystem" if QUERIES[name].into_table else "blackhole"
        milliseconds = self._run(name, tuning, tables, sink, limit)
        shutil.rmtree(self._scratch / sink, ignore_errors=True)
        return milliseconds / 1000

    def check(self, name: str, tuning: str, tables: list[str], events: Input) -> None:
        if name in UNCHECKED:
            return
        self._run(name, tuning, tables, "result", 3600)
        connection = events.connection
        with connection.transaction(force_rollback=True):
            connection.execute(f"CREATE TEMP TABLE flink (LIKE plain.{name})")
            with connection.cursor().copy("COPY flink FROM STDIN") as copy:
                copy.write((self._scratch / "result").read_bytes())
            rows = FINAL_ROWS.get(name, "TABLE flink")
            columns = UNTIED_COLUMNS.get(name, "*")
            actual = digest(connection, f"SELECT {columns} FROM ({rows}) final")
        events.compare(name, actual, columns, who="Flink's ")

    def _run(self, name: str, tuning: str, tables: list[str], sink: str, limit: float) -> int:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        settings = ";".join(f"{k}={v}" for k, v in (SETTINGS | TUNINGS[tuning]).items())
        fields = [settings, sink, str(self._scratch / sink), *tables, SELECTS[name]]
        print("\t".join(fields).replace("\n", " "), file=requests, flush=True)
        if not select.select([answers], [], [], limit)[0]:
            raise Failed(f"Flink took over {limit:.0f} s for {name}")
        if not (answer := answers.readline().strip()).isdigit():
            log = (self._scratch / "log").read_text()
            raise Failed(f"Flink failed on {name}: {answer}\n{log[:2000]}\n...\n{log[-3000:]}")
        return int(answer)


@contextmanager
def running_flink(jars: Path, heap_mb: int = HEAP_MB) -> Iterator[Flink]:
    with (
        tempfile.TemporaryDirectory(prefix="flink-") as scratch,
        open(f"{scratch}/log", "w") as log,
    ):
        classes = f"--class-path={':'.join([scratch, *map(str, sorted(jars.glob('flink-*.jar')))])}"
        compiler = ["javac", classes, "-proc:none", "-nowarn", "-d", scratch]
        subprocess.run([*compiler, HERE / "FlinkJobs.java"], check=True)
        options = [
            f"-Xms{heap_mb}m",
            f"-Xmx{heap_mb}m",
            "-XX:MaxDirectMemorySize=4g",
            "-XX:+UseParallelGC",
            "-XX:+ExitOnOutOfMemoryError",
            "-Djava.net.preferIPv4Stack=true",
            f"-Djava.io.tmpdir={scratch}",
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in JAVA_OPENS),
        ]
        with subprocess.Popen(
            ["java", classes, *options, "FlinkJobs"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process:
            try:
                yield Flink(process, Path(scratch))
            finally:
                process.kill()
