"""The things compared: each takes rows in `table` and shows a query's result in `result`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Literal

from .events import Events
from .listener import CHANNEL
from .queries import Query
from .server import Server

Output = Literal["view", "into_table", "notify"]


@dataclass
class Side:
    name: ClassVar[str]
    server: Server
    events: Events
    query: Query

    @property
    def table(self) -> str:
        return f"{self.name}_ev"

    @property
    def result(self) -> str:
        return f"{self.name}_result"

    @contextmanager
    def installed(self) -> Iterator[None]:
        self.create()
        yield
        self.drop()

    def create(self) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        """Wait until the result reflects every committed row."""

    def drop(self) -> None:
        self.server.execute(f"DROP TABLE {self.table} CASCADE")


class Heap(Side):
    """A logged table with no index. It does no query work until the result is checked."""

    name = "heap"

    def create(self) -> None:
        self.server.execute(f"CREATE TABLE {self.table} ({self.events.columns})")
        self.server.execute(f"CREATE VIEW {self.result} AS {self.query.sql(self.table)}")


class Trigger(Side):
    """A table whose statement trigger upserts aggregates: for a window, into 3-second buckets.

    Nothing expires, which flatters it, and so it must be given no more than one window of rows.
    """

    name = "trigger"

    def create(self) -> None:
        keys = {"k": "k"}
        partials = {"n": "count(*)", "total": "sum(v)"}
        merges = ["n = s.n + excluded.n", "total = s.total + excluded.total"]
        finals = "k, n, total, total::numeric / n AS mean FROM summary"
        if self.query.windowed:
            keys["bucket"] = "date_bin('3 seconds', ts, 'epoch')"
            partials |= {"low": "min(v)", "high": "max(v)"}
            merges += ["low = least(s.low, excluded.low)", "high = greatest(s.high, excluded.high)"]
            finals = """k, sum(n) AS n, sum(total) AS total, sum(total) / sum(n) AS mean,
                min(low) AS low, max(high) AS high FROM summary GROUP BY k"""
        columns = ", ".join(f"{value} AS {name}" for name, value in (keys | partials).items())
        key = ", ".join(keys)
        self.server.execute(f"""
            CREATE TABLE {self.table} ({self.events.columns});
            CREATE TABLE summary AS SELECT {columns} FROM {self.table} GROUP BY {key};
            ALTER TABLE summary ADD PRIMARY KEY ({key});
            CREATE VIEW {self.result} AS SELECT {finals};
            CREATE OR REPLACE FUNCTION summarize() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                INSERT INTO summary AS s SELECT {columns} FROM new_rows GROUP BY {key}
                ON CONFLICT ({key}) DO UPDATE SET {", ".join(merges)};
                RETURN NULL;
            END $$;
            CREATE TRIGGER summarize AFTER INSERT ON {self.table}
            REFERENCING NEW TABLE AS new_rows EXECUTE FUNCTION summarize()""")

    def drop(self) -> None:
        self.server.execute("DROP TABLE summary CASCADE")
        super().drop()


@dataclass
class Stream(Side):
    """A stream with one continuous query."""

    name = "stream"
    output: Output = "view"
    event_time: bool = False

    @property
    def query_name(self) -> str:
        return "stream_query" if self.output == "into_table" else self.result

    def create(self) -> None:
        options = "WITH (time_column = 'ts')" if self.event_time else ""
        self.server.execute(
            f"CREATE TABLE {self.table} ({self.events.columns}) USING stream {options}"
        )
        outputs = {
            "view": "",
            "into_table": f", into_table => '{self.result}'",
            "notify": f", notify => '{CHANNEL}'",
        }
        cql = self.query.cql(self.table)
        self.server.execute(
            f"SELECT stream.create_query('{self.query_name}', $${cql}$${outputs[self.output]})"
        )
        self.settle()

    def settle(self) -> None:
        self.server.execute("SELECT stream.sync(timeout => '10 minutes')")

    def drop(self) -> None:
        self.server.execute(f"SELECT stream.drop_query('{self.query_name}')")
        if self.output == "into_table":
            self.server.execute(f"DROP TABLE {self.result}")
        super().drop()
